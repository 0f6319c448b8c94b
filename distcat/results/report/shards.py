"""The report's two files for each shard: its images' paths and sizes, and apart from those their thumbnails.

The table is in order of path, so the rows of a large one are first shuffled to the tasks that have their shards.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from distcat.methods.divided import Spread
from distcat.results.report.data_files import DataFiles, file_name, in_base64
from distcat.results.result import Result, read_files_part
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.images import THUMBNAILS
from distcat.storage.keys import digest
from distcat.storage.overlap import overlapped
from distcat.storage.packed import as_parquet, from_parquet
from distcat.storage.rows import by_shard
from distcat.storage.segments import Segment, read_each, segments_by_reader, write_segments
from distcat.storage.tables import Table

TASK_SHARDS = 1024
_NUMBERS = ["row", "width", "height", "size", "image"]


def write_shards(data: DataFiles, result: Result, spread: Spread, earlier: dict[int, str]) -> dict[int, str]:
    """The key of each shard's files. `earlier` are those of a report of the same files, if there is one."""
    keys = earlier if earlier and _names(earlier) <= data.found else _written(data, result, spread)
    data.wanted |= _names(keys)
    return keys


def _names(keys: dict[int, str]) -> set[str]:
    return {file_name(f"{kind}{shard}", key) for shard, key in keys.items() for kind in ("facts", "shard")}


def _written(data: DataFiles, result: Result, spread: Spread) -> dict[int, str]:
    stored, parts = result.table("result"), list(range(len(result.file_table.parts)))
    if len(parts) == 1:
        return _write(data, result.features, partial(_usable, stored, 0))
    scratch, found = stored.scratch("shuffle"), defaultdict(list)
    spread([partial(_send, stored, scratch, part, TASK_SHARDS) for part in parts])
    for name in data.found:
        if shard := re.match(r"(?:facts|shard)(\d+)-", name):
            found[int(shard[1]) // TASK_SHARDS].append(name)
    calls = [
        partial(_write, DataFiles(data.folder, found[task]), result.features, partial(_receive, scratch, segments))
        for task, segments in sorted(segments_by_reader(scratch, parts).items())
    ]
    keys = {shard: key for own in spread(calls) for shard, key in own.items()}
    scratch.clear()
    return keys


def _usable(stored: Table, part: int) -> pd.DataFrame:
    files = read_files_part(stored, part)
    return files.loc[files["status"] == "ok", ["path", *_NUMBERS]]


def _send(stored: Table, scratch: Table, part: int, task_shards: int) -> None:
    files = _usable(stored, part)
    by_task = files.groupby(files["row"] // (task_shards * SHARD_ROWS))
    write_segments(scratch, part, ((task, np.frombuffer(as_parquet(own), np.uint8)) for task, own in by_task))


def _receive(scratch: Table, segments: list[Segment]) -> pd.DataFrame:
    return pd.concat([from_parquet(data.tobytes()) for data in read_each(scratch, segments)])


def _write(data: DataFiles, features: Table, read: Callable[[], pd.DataFrame]) -> dict[int, str]:
    images = read().sort_values("row", kind="stable")
    table = pa.Table.from_pandas(images, preserve_index=False)

    def add(part: tuple[int, np.ndarray]) -> tuple[int, str]:
        shard, places = part
        return shard, _shard_files(data, features, shard, table.slice(places[0], len(places)))

    return dict(overlapped(add, by_shard(images["row"].to_numpy())))


def _shard_files(data: DataFiles, features: Table, shard: int, files: pa.Table) -> str:
    numbers = {name: files[name].to_numpy() for name in _NUMBERS}
    paths = files["path"].to_pylist()
    key = digest(features.name, paths, *numbers.values())

    def facts() -> dict[int, list]:
        found: dict[int, list] = {}
        sizes = (numbers[name].tolist() for name in ("width", "height", "size"))
        for row, path, *known in zip(numbers["row"].tolist(), paths, *sizes, strict=True):
            found.setdefault(row, [[], *known])[0].append(path)
        return found

    def thumbnails() -> dict[int, str]:
        pack = features.load_pack(THUMBNAILS, shard)
        return in_base64({row: pack[row % SHARD_ROWS] for row in numbers["row"].tolist()})

    data.add(f"facts{shard}", key, facts)
    data.add(f"shard{shard}", key, thumbnails)
    return key
