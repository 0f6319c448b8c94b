"""Write the report. Its data files are named for what they hold, so one that is there already is not made again."""

import base64
import json
import posixpath
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from jinja2 import Environment, FileSystemLoader

from distcat.results.report import evidence
from distcat.results.report.account import account
from distcat.results.report.members import DOUBTFUL, TYPICAL, showcase, surest_first
from distcat.results.report.relations import relations
from distcat.results.result import Result
from distcat.sources.names import MAX_NAME
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.folder import Folder
from distcat.storage.images import THUMBNAILS
from distcat.storage.keys import digest
from distcat.storage.overlap import overlapped
from distcat.storage.rows import by_shard, take_packed

EXPLAINED = 500  # The largest categories, whose typical and doubtful members have their agreeing features drawn.
COVERED = 120  # The largest categories, whose cards' thumbnails are also gathered in one file, to open quickly.
FEW_SHARDS = 32  # Up to here, the shards themselves load as quickly.
_LOST_LISTED = 200
_DATA = "report/data"


class _DataFiles:
    """Scripts, since a page opened from disk may load those, and may not fetch JSON."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._found = folder, set(folder.names(_DATA))
        self._wanted: set[str] = set()

    def add(self, kind: str, key: str, make: Callable[[], object]) -> str:
        name = f"{kind}-{key}.js"
        if name not in self._found:
            self._folder.write(f"{_DATA}/{name}", f'receive("{name}",{json.dumps(make())})\n'.encode())
        self._wanted.add(name)
        return name

    def delete_stale(self) -> None:
        overlapped(self._folder.delete, (f"{_DATA}/{name}" for name in self._found - self._wanted))


def write_report(result: Result) -> None:
    folder = result.store.folder
    data, (best, nearest) = _DataFiles(folder), relations(result)
    # An image's place in the order is the pipeline's, wherever a person has moved it.
    ordered = surest_first(result.files[result.files["status"] == "ok"])
    unedited = ordered.assign(category=ordered["found"])
    shards = _shards(data, result, result.usable)
    # Chosen before edits, so that an edit leaves these files as they are.
    covers = showcase(unedited, COVERED)["row"].to_numpy()
    explained = showcase(unedited, EXPLAINED)
    promoted = showcase(ordered[~ordered["moved"]], EXPLAINED).index.difference(explained.index)
    columns = _columns(ordered, best)
    content = {
        "report": result.report,
        "title": posixpath.basename(str(folder).rstrip("/")),
        "location": str(folder),
        "account": account(result.files),
        "categories": [
            [number, result.names.get(number, ""), nearest[number], result.suggested.get(number, [])]
            for number in result.all_names
        ],
        "weak": result.pointer["summary"]["weak"],
        "notInForce": result.not_in_force[:_LOST_LISTED],
        "limits": {"typical": TYPICAL, "doubtful": DOUBTFUL, "name": MAX_NAME, "shardRows": SHARD_ROWS},
        "images": data.add("images", digest(*columns.values()), lambda: _encoded(columns)),
        "shards": shards,
        "covers": _covers(data, result, covers, shards) if len(shards) > FEW_SHARDS else None,
        "evidence": [name for part in (explained.index, promoted) if (name := _evidence(data, result, part, best))],
    }
    pages = Environment(loader=FileSystemLoader(Path(__file__).parent / "page"), autoescape=True)
    page = pages.get_template("index.html").render(content=content)
    folder.write("report/index.html", page.encode(errors="backslashreplace"))
    data.delete_stale()


def _columns(ordered: pd.DataFrame, best: np.ndarray) -> dict[str, np.ndarray]:
    """The page numbers images in this order. Shares are in ten-thousandths, as the table rounds them."""
    kept = pd.Index(ordered["path"]).get_indexer(ordered["duplicate_of"])
    columns = {
        "row": ordered["row"],
        "file": ordered[["row"]].sort_index().groupby("row").cumcount()[ordered.index],
        "category": ordered["category"],
        "confidence": (ordered["confidence"] * 1e4).round(),
        "outlier": (ordered["outlier_score"] * 1e4).round(),
        "moved": ordered["moved"],
        "keeper": np.where(kept < 0, np.arange(len(kept)), kept),
        "match": ordered.index.get_indexer(best[ordered.index]),
    }
    return {name: np.asarray(values).astype("<i4") for name, values in columns.items()}


def _encoded(items: dict) -> dict:
    return {key: base64.b64encode(value).decode() for key, value in items.items()}


def _shards(data: _DataFiles, result: Result, images: pd.DataFrame) -> dict[int, str]:
    """A file for each shard, with the paths, id, width, height, size and thumbnail of each of its images."""
    images, features = images.sort_values("row", kind="stable"), result.features
    columns = [pa.array(images[name]) for name in ("row", "path", "width", "height", "size", "hash")]

    def add(part: tuple[int, np.ndarray]) -> tuple[int, str]:
        shard, places = part
        rows, *facts, hashes = (column[places[0] : places[-1] + 1].to_pylist() for column in columns)

        def make() -> dict[int, list]:
            pack = features.load_pack(THUMBNAILS, shard)
            pictures = _encoded({row: pack[row % SHARD_ROWS] for row in rows})
            entries: dict[int, list] = {}
            for row, content, path, *known in zip(rows, hashes, *facts, strict=True):
                entries.setdefault(row, [[], content[:16], *known, pictures[row]])[0].append(path)
            return entries

        return shard, data.add(f"shard{shard}", digest(features.name, rows, facts, hashes), make)

    return dict(overlapped(add, by_shard(images["row"].to_numpy())))


def _covers(data: _DataFiles, result: Result, rows: np.ndarray, shards: dict[int, str]) -> str:
    rows = np.sort(rows)
    key = digest(rows, [shards[shard] for shard in np.unique(rows // SHARD_ROWS).tolist()])
    return data.add("covers", key, lambda: _encoded(take_packed(result.features, THUMBNAILS, rows)))


def _evidence(data: _DataFiles, result: Result, places: pd.Index, best: np.ndarray) -> str | None:
    if not result.settings.match.enabled:
        return None
    chosen = np.sort(places[best[places] >= 0][: evidence.pair_limit(result)])
    if not len(chosen):
        return None
    images, matches = result.files.iloc[chosen], result.files.iloc[best[chosen]]
    pairs = [part[name].tolist() for part in (images, matches) for name in ("row", "hash")]
    key = digest(pairs, result.features.name, result.settings.model_dump(include={"seed", "match"}))
    return data.add("evidence", key, partial(evidence.agreements, result, images, matches))
