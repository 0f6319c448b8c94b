"""categories.csv, categories.parquet and similarity.npz. Workers make their parts, and the driver joins them."""

import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import csr_array

from distcat.cluster.job import write_chunk
from distcat.methods.divided import Spread
from distcat.results.csv_text import as_csv
from distcat.results.result import Result, read_files_part, stated_confidence
from distcat.storage.matrix import row_blocks
from distcat.storage.packed import as_parquet
from distcat.storage.tables import Arrays, Table

COLUMNS = ["path", "status", "reason", "category", "name", "confidence", "outlier_score", "duplicate_of"]
COLUMNS += ["version_of", "duplicate_kind", "width", "height", "exif_time", "name_source", "other_names", "discarded"]

_Names = Mapping[str, Mapping[int, str]]  # For each column of text about a category, its value by number.


def published_table(result: Result) -> pd.DataFrame:
    return _as_published(result.files, _names(result))


def write_table(result: Result, spread: Spread) -> None:
    folder, stored, names = result.store.folder, result.table("result"), _names(result)
    calls = [partial(_table_part, stored, names, part) for part in range(len(result.file_table.parts))]
    scratch = stored.scratch("table")
    if is_stored := len(calls) > 1:  # The parts wait in the run until they are wanted.
        spread([partial(write_chunk, scratch, part, call) for part, call in enumerate(calls)])
        calls = [partial(scratch.summary, part) for part in range(len(calls))]
    loaders = iter(calls)
    first = next(loaders)()
    schema = pq.read_schema(pa.BufferReader(first["parquet"]))
    with (
        folder.open("categories.parquet") as parquet,
        folder.open("categories.csv") as csv,
        pq.ParquetWriter(parquet, schema) as writer,
    ):
        for part in chain([first], (load() for load in loaders)):
            csv.write(part["csv"].data)
            writer.write_table(pq.ParquetFile(pa.BufferReader(part["parquet"])).read())
    if is_stored:
        scratch.clear()


def write_similarity(result: Result, spread: Spread) -> None:
    """As `scipy.sparse.save_npz` would, with a row and a column for each row of the table."""
    size, scratch = len(result.brief), result.table("result").scratch("similarity")
    shuffle, numbers = scratch.scratch("shuffle"), result.kept_files.astype(np.int32)
    blocks = row_blocks(result.edges, result.settings.cut, numbers, size, shuffle, spread)
    load: Callable[[str, int], Arrays] = scratch.load
    if len(blocks) == 1:
        load = partial(_part_in_memory, _matrix_part(blocks[0]))
    else:
        spread([partial(_store_matrix_part, scratch, part, block) for part, block in enumerate(blocks)])
        shuffle.clear()
    parts = range(len(blocks))
    starts = np.append(0, np.concatenate([load("counts", part)["counts"] for part in parts]).cumsum())
    small = {"indptr": starts, "shape": np.array([size, size]), "format": np.array(b"csr"), "_is_array": np.array(True)}
    with result.store.folder.open("similarity.npz") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in small.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
        for name, kind in {"indices": "<i4", "data": "<f4"}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": kind, "fortran_order": False, "shape": (int(starts[-1]),)}
                np.lib.format.write_array_header_1_0(member, header)
                for part in parts:
                    member.write(load(name, part)[name].astype(kind, copy=False).data)
    if len(blocks) > 1:
        scratch.clear()


def _matrix_part(block: Callable[[], csr_array]) -> Arrays:
    rows = block()
    return {"data": rows.data, "indices": rows.indices, "counts": np.diff(rows.indptr).astype(np.int64)}


def _store_matrix_part(scratch: Table, part: int, block: Callable[[], csr_array]) -> None:
    """A file for each array, since the driver wants one array of all the parts at a time."""
    for name, array in _matrix_part(block).items():
        scratch.save(name, part, {name: array})


def _part_in_memory(arrays: Arrays, name: str, part: int) -> Arrays:
    return arrays


def _table_part(stored: Table, names: _Names, part: int) -> Arrays:
    table = _as_published(read_files_part(stored, part), names)
    files = {"csv": as_csv(table, ("name", "other_names"), header=part == 0), "parquet": as_parquet(table)}
    return {kind: np.frombuffer(data, np.uint8) for kind, data in files.items()}


def _names(result: Result) -> _Names:
    return {
        "name": result.all_names,
        "name_source": dict.fromkeys(result.suggested, "suggested") | dict.fromkeys(result.names, "user"),
        "other_names": {number: "; ".join(words[1:]) for number, words in result.suggested.items()},
    }


def _as_published(files: pd.DataFrame, names: _Names) -> pd.DataFrame:
    numbers = files.loc[files["status"] == "ok", ["category", "width", "height"]].astype("Int64")
    categories, places = np.unique(files["category"], return_inverse=True)
    texts = {
        column: pd.Series([values.get(number, "") for number in categories.tolist()]).array.take(places)
        for column, values in names.items()
    }
    table = files.assign(**numbers, **texts, confidence=stated_confidence(files))
    return table[COLUMNS].round({"confidence": 4, "outlier_score": 4})
