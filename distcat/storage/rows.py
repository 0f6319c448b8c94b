"""Reading chosen rows of per-image Zarr arrays, a whole chunk at a time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import zict

from distcat.storage.outputs import SHARD_ROWS, Arrays, Output, overlapped

CACHE_BYTES = 256 * 2**20  # Decoded chunks that each process keeps.

Columns = Mapping[str, Output]  # The name of each array, and the output that holds it.

_cache: zict.LRU = zict.LRU(CACHE_BYTES, {}, weight=lambda _, chunk: chunk.nbytes)


def by_shard(rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each shard that the rows touch, with the indices into `rows` that lie in it."""
    order = np.argsort(rows, kind="stable")
    shards, starts = np.unique(rows[order] // SHARD_ROWS, return_index=True)
    return zip(shards.tolist(), np.split(order, starts[1:]), strict=False)


def allocate(columns: Columns, count: int) -> Arrays:
    blanks = {name: output.blank_chunk(name) for name, output in columns.items()}
    return {name: np.empty((count, *blank.shape[1:]), blank.dtype) for name, blank in blanks.items()}


def row_bytes(columns: Columns) -> int:
    return sum(array.nbytes for array in allocate(columns, 1).values())


def take(columns: Columns, rows: np.ndarray) -> Arrays:
    """The given manifest rows of each column, in the order given."""
    taken = allocate(columns, len(rows))

    def copy(name: str, part: tuple[int, np.ndarray]) -> None:
        shard, places = part
        taken[name][places] = _chunk(columns[name], name, shard)[rows[places] % SHARD_ROWS]

    parts = list(by_shard(rows))
    for name, output in columns.items():
        missing = []
        for part in parts:  # What is cached goes first, before reading the rest pushes it out.
            copy(name, part) if _key(output, name, part[0]) in _cache else missing.append(part)
        overlapped(partial(copy, name), missing)
    return taken


def take_packed(output: Output, name: str, rows: np.ndarray) -> dict[int, bytes]:
    """The given manifest rows of a pack."""

    def pick(part: tuple[int, np.ndarray]) -> dict[int, bytes]:
        pack = output.load_pack(name, part[0])
        return {row: pack[row % SHARD_ROWS] for row in rows[part[1]].tolist()}

    return {row: item for picked in overlapped(pick, by_shard(rows)) for row, item in picked.items()}


def drop_cache() -> None:
    _cache.clear()


def _key(output: Output, name: str, shard: int) -> tuple[str, str, str, int]:
    return output.visit, output.path, name, shard


def _chunk(output: Output, name: str, shard: int) -> np.ndarray:
    with suppress(KeyError):
        return _cache[_key(output, name, shard)]
    chunk = _cache[_key(output, name, shard)] = output.read_chunk(name, shard)
    return chunk
