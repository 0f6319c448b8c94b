"""The symmetric similarity matrix in blocks of rows. An edge is shuffled to the block of each of its ends."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.divided import Spread
from distcat.methods.graph import both_directions, ranked
from distcat.settings import CutSettings
from distcat.storage.edges import Edges, Shortlists
from distcat.storage.segments import read_segments, segments_by_reader, write_segments
from distcat.storage.tables import Table

BLOCK_ROWS = 2**17  # at the most
_EDGE = np.dtype([("start", "<i4"), ("end", "<i4"), ("weight", "<f4")])


def block_bounds(size: int) -> list[int]:
    return np.linspace(0, size, max(-(-size // BLOCK_ROWS), 1) + 1).astype(int).tolist()


def row_blocks(
    edges: Edges, settings: CutSettings, numbers: np.ndarray, size: int, scratch: Table, spread: Spread
) -> list[Callable[[], csr_array]]:
    """What makes each block of a (size, size) matrix, in which image i has row and column `numbers[i]`.

    They read `scratch`, which the caller clears when it has called them.
    """
    bounds = block_bounds(size)
    if len(bounds) == 2:
        held = np.concatenate(edges.divided().map(partial(_listed, settings), numbers))
        return [partial(_rows, lambda: held, settings, 0, size, size)]
    parts = list(range(len(edges.sizes)))
    send = partial(_send, scratch, settings, bounds)
    spread([partial(send, part, load) for part, load in zip(parts, edges.loaders, strict=True)], numbers)
    segments = segments_by_reader(scratch, parts)
    return [
        partial(_rows, partial(read_segments, scratch, segments[block], _EDGE), settings, start, stop, size)
        for block, (start, stop) in enumerate(pairwise(bounds))
    ]


def _listed(settings: CutSettings, part: Shortlists, numbers: np.ndarray) -> np.ndarray:
    weights = ranked(part.matches, settings)
    kept = weights > 0
    listed = np.empty(kept.sum(), _EDGE)
    listed["start"] = np.repeat(numbers[part.images], kept.sum(axis=1))
    listed["end"], listed["weight"] = numbers[part.matches.neighbours[kept]], weights[kept]
    return listed


def _send(
    table: Table,
    settings: CutSettings,
    bounds: list[int],
    chunk: int,
    load: Callable[[], Shortlists],
    numbers: np.ndarray,
) -> None:
    write_segments(table, chunk, _by_block(_listed(settings, load(), numbers), bounds))


def _by_block(listed: np.ndarray, bounds: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    block_of = np.repeat(np.arange(len(bounds) - 1, dtype=np.uint16), np.diff(bounds))
    first, second = block_of[listed["start"]], block_of[listed["end"]]
    crossing = np.flatnonzero(first != second)
    blocks, edges = np.append(first, second[crossing]), np.append(np.arange(len(listed)), crossing)
    by_block = np.split(edges[np.argsort(blocks, kind="stable")], np.bincount(blocks).cumsum())
    return ((block, listed.take(own)) for block, own in enumerate(by_block) if len(own))


def _rows(read: Callable[[], np.ndarray], settings: CutSettings, start: int, stop: int, size: int) -> csr_array:
    listed = read()

    def directed(row: str, column: str) -> csr_array:
        own = (listed[row] >= start) & (listed[row] < stop)
        return csr_array((listed["weight"][own], (listed[row][own] - start, listed[column][own])), (stop - start, size))

    return both_directions(directed("start", "end"), directed("end", "start"), settings)
