"""Each image's nearest neighbours, by tasks over blocks: exact in a small archive, by coarse cells in a large one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from distcat.methods.neighbours import learn_cells, nearest, nearest_cells
from distcat.stages.job import Job, Selection, joined, piece_task
from distcat.stages.supply import Order, run_orders
from distcat.storage.outputs import SHARD_ROWS, Arrays, Output, digest
from distcat.storage.rows import Columns, take

EXACT_IMAGES = 32_768
CELL_IMAGES = 2048  # on average
PROBES = 12  # An image is a candidate for the images of this many cells, its nearest.
_BLOCK = 2048
_SAMPLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Space:
    """Where images are points: `vectors` turns rows of the `columns` into float32 coordinates."""

    columns: Columns
    vectors: Callable[[Arrays], np.ndarray]

    def blocks(self, arrays: Arrays, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(numbers), _BLOCK):
            block = slice(start, start + _BLOCK)
            yield numbers[block], self.vectors({name: array[block] for name, array in arrays.items()})


@dataclass(frozen=True)
class Found:
    neighbours: np.ndarray  # (queries, count), nearest first, -1 where there are no more
    distances: np.ndarray
    order: np.ndarray  # The queries, from 0, such that those with candidates in common lie together.


def search(job: Job, stage: str, output: Output, space: Space, images: Selection, count: int, first: int = 0) -> Found:
    """The `count` nearest of all the images, for each image from `first` on."""
    everyone = np.arange(len(images))
    cells = [(everyone, everyone)] if len(images) <= EXACT_IMAGES else _cells(job, stage, output, space, images)
    step = 512 if len(images) <= 4 * _BLOCK else _BLOCK
    blocks = [
        (queries, candidates)
        for members, candidates in cells
        if len(asking := members[members >= first])
        for queries in np.array_split(asking, math.ceil(len(asking) / step))
    ]

    def order(piece: int) -> Order:
        queries, candidates = blocks[piece]
        return Order(piece, images.rows[candidates], partial(_search, space, queries, candidates, count), len(queries))

    todo = job.unfinished(output, {piece: len(queries) for piece, (queries, _) in enumerate(blocks)})
    run_orders(job, stage, output, space.columns, len(images), map(order, todo))
    asked = np.concatenate([queries for queries, _ in blocks]) - first
    return Found(**joined(output, range(len(blocks)), asked), order=asked)


def cells_output(job: Job, output: Output) -> Output:
    return job.store.output("cells", digest(output.path))


def _search(space: Space, queries: np.ndarray, candidates: np.ndarray, count: int, arrays: Arrays) -> Arrays:
    places = np.searchsorted(candidates, queries)
    vectors = space.vectors({name: array[places] for name, array in arrays.items()})
    neighbours, distances = nearest(vectors, queries, space.blocks(arrays, candidates), count)
    return {"neighbours": neighbours, "distances": distances}


def _cells(
    job: Job, stage: str, output: Output, space: Space, images: Selection
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each cell's members, and the candidates for them, which include them. Both ascend."""
    cells = cells_output(job, output)

    def learn() -> Arrays:
        width = space.vectors(take(space.columns, images.rows[:1])).shape[1]
        wanted = math.ceil(len(images) / CELL_IMAGES)
        size = min(max(64 * wanted, 10_000), _SAMPLE_BYTES // (4 * width))
        sample = space.vectors(take(space.columns, images.rows[:size]))  # In order of hash, the first are a fair draw.
        with threadpool_limits(1):
            return {"centres": learn_cells(sample, wanted, job.settings.seed)}

    cells.once(learn)
    by_row = np.argsort(images.rows)
    batches = dict(enumerate(np.array_split(by_row, math.ceil(len(images) / (64 * SHARD_ROWS))), start=1))
    todo = job.unfinished(cells, {piece: len(batch) for piece, batch in batches.items()})
    rows = {piece: images.rows[batches[piece]] for piece in todo}
    job.cluster.run(stage, (piece_task(cells, n, partial(_probe, cells, space, rows[n]), len(rows[n])) for n in todo))

    probes = joined(cells, batches, by_row)["probes"]
    entries = np.argsort(probes.T.ravel(), kind="stable")  # By cell, then by how near the cell is to the image.
    lists = np.split(entries, np.flatnonzero(np.diff(probes.T.ravel()[entries])) + 1)
    found = []
    for listed in lists:
        members = listed[listed < len(images)]
        found.append((members, np.sort(listed[: max(2 * PROBES * CELL_IMAGES, len(members))] % len(images))))
    return found


def _probe(cells: Output, space: Space, rows: np.ndarray) -> Arrays:
    centres = cells.summary()["centres"]
    blocks = space.blocks(take(space.columns, rows), rows)
    return {"probes": np.concatenate([nearest_cells(vectors, centres, PROBES) for _, vectors in blocks])}
