"""Reading chosen rows of per-image Zarr arrays: a whole chunk at a time, unless few of its long rows are wanted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import product

import numpy as np
import zict

from distcat.memory import release_freed
from distcat.storage import chunks
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.overlap import overlapped
from distcat.storage.tables import Arrays, Table

CACHE_BYTES = 256 * 2**20  # Decoded chunks that each process keeps.
_FEW_ROWS = 8  # of a chunk. An estimate of where a request for each costs as much as reading them all.

Columns = Mapping[str, Table]  # The name of each array, and the table that holds it.

_cache: zict.LRU = zict.LRU(CACHE_BYTES, {}, weight=lambda _, chunk: chunk.nbytes)


def by_shard(rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each shard that the rows touch, with the indices into `rows` that lie in it."""
    order = np.argsort(rows, kind="stable")
    shards, starts = np.unique(rows[order] // SHARD_ROWS, return_index=True)
    return zip(shards.tolist(), np.split(order, starts[1:]), strict=False)


def allocate(columns: Columns, count: int) -> Arrays:
    blanks = {name: table.blank_shard(name) for name, table in columns.items()}
    return {name: np.empty((count, *blank.shape[1:]), blank.dtype) for name, blank in blanks.items()}


def record_type(arrays: Arrays) -> np.dtype:
    """For a row of each of the arrays, side by side."""
    return np.dtype([(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])


def as_records(arrays: Arrays, rows: np.ndarray) -> np.ndarray:
    records = np.empty(len(rows), record_type(arrays))
    for name, array in arrays.items():
        records[name] = array[rows]
    return records


def row_bytes(columns: Columns) -> int:
    return sum(array.nbytes for array in allocate(columns, 1).values())


def take(columns: Columns, rows: np.ndarray, *, keep: bool = True) -> Arrays:
    """The given rows of each column, in the order given. A sample of a large archive need not `keep` its chunks."""
    taken, shards = allocate(columns, len(rows)), list(by_shard(rows))
    outgrowing = {name for name, table in columns.items() if _outgrow_cache(table.zarr_arrays[name], len(shards))}

    def copy(part: tuple[str, int, np.ndarray]) -> None:
        name, shard, places = part
        table, within = columns[name], rows[places] % SHARD_ROWS
        if name in outgrowing and len(places) <= _FEW_ROWS and _key(table, name, shard) not in _cache:
            taken[name][places] = table.read_rows(name, shard, within)
        else:
            taken[name][places] = _chunk(table, name, shard, keep)[within]

    missing = []
    for (name, table), (shard, places) in product(columns.items(), shards):
        if _key(table, name, shard) in _cache:  # What is cached goes first, before reading the rest pushes it out.
            copy((name, shard, places))
        else:
            missing.append((name, shard, places))
    overlapped(copy, missing)
    return taken


def take_packed(table: Table, name: str, rows: np.ndarray) -> dict[int, bytes]:
    """The given rows of a pack."""

    def pick(part: tuple[int, np.ndarray]) -> dict[int, bytes]:
        pack = table.load_pack(name, part[0])
        return {row: pack[row % SHARD_ROWS] for row in rows[part[1]].tolist()}

    return {row: item for picked in overlapped(pick, by_shard(rows)) for row, item in picked.items()}


@contextmanager
def without_cache() -> Iterator[None]:
    """For where a process's memory peaks, and it reads no chunk twice."""
    _cache.clear()
    release_freed()
    yield
    _cache.clear()


def _outgrow_cache(description: bytes, count: int) -> bool:
    """Whether so many chunks have long rows, and would be gone from the cache before they are wanted again."""
    return chunks.has_long_rows(description) and count * chunks.size(description) > CACHE_BYTES


def _key(table: Table, name: str, shard: int) -> tuple[str, str, str, int]:
    return table.visit, table.path, name, shard


def _chunk(table: Table, name: str, shard: int, keep: bool) -> np.ndarray:
    with suppress(KeyError):
        return _cache[_key(table, name, shard)]
    chunk = table.read_shard(name, shard)
    if keep:
        _cache[_key(table, name, shard)] = chunk
    return chunk
