"""Each image's nearest neighbours, by tasks over blocks: by IVF partitions where that pays, and otherwise exact."""

import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from distcat.cluster import partitions
from distcat.cluster.job import Job, joined
from distcat.cluster.shuffle import Order, run_orders
from distcat.methods.neighbours import nearest, nearest_of_both
from distcat.storage.images import Images
from distcat.storage.space import BLOCK, Space
from distcat.storage.tables import Arrays, Table

FEW_QUERIES = 8192  # An estimate of where comparing them with every image costs as much as making the partitions.

_Block = tuple[np.ndarray, np.ndarray]  # Queries, and the candidates for them.


@dataclass(frozen=True)
class Found:
    """Queries and neighbours are places in `images`."""

    table: Table
    images: Images
    queries: np.ndarray  # ascending
    neighbours: np.ndarray  # (queries, count), nearest first, -1 where there are no more
    distances: np.ndarray
    order: np.ndarray | None = None  # The rows partition by partition, where partitions were used.


def search(job: Job, stage: str, table: Table, space: Space, images: Images, queries: np.ndarray, count: int) -> Found:
    """The `count` nearest of all the images, for each of one or more queries."""
    is_divided = len(images) > partitions.EXACT_IMAGES and len(queries) > FEW_QUERIES
    if is_divided:
        is_query = np.bincount(queries, minlength=len(images)) > 0
        passes: list[list[_Block]] = [[]]
        for partition in partitions.divide(job, stage, space, images):
            passes[0] += _blocks(partition.members[is_query[partition.members]], partition.candidates)
    else:
        parts = np.array_split(np.arange(len(images)), math.ceil(len(images) / partitions.EXACT_IMAGES))
        passes = [_blocks(queries, part, 512 if len(images) <= 4 * BLOCK else BLOCK) for part in parts]
    blocks = [block for one_pass in passes for block in one_pass]

    def order(chunk: int) -> Order:
        asking, candidates = blocks[chunk]
        rows = images.rows[np.concatenate([candidates, asking])]
        return Order(chunk, rows, partial(_search, space, asking, candidates, count), len(asking))

    batches = {chunk: asking for chunk, (asking, _) in enumerate(blocks)}
    todo = job.planned(table, batches, "images" if len(passes) == 1 else "searches")
    run_orders(job, stage, table, space.columns, len(images), map(order, todo))

    asked = np.concatenate([asking for asking, _ in passes[0]])  # Each pass has the same queries in the same order.
    chunks_of_passes = np.arange(len(blocks)).reshape(len(passes), -1).tolist()
    found = (joined(table, chunks, asked) for chunks in chunks_of_passes)
    neighbours, distances = reduce(nearest_of_both, ((part["neighbours"], part["distances"]) for part in found))
    return Found(table, images, queries, neighbours, distances, np.searchsorted(queries, asked) if is_divided else None)


def _blocks(queries: np.ndarray, candidates: np.ndarray, step: int = BLOCK) -> list[_Block]:
    parts = np.array_split(queries, math.ceil(len(queries) / step)) if len(queries) else []
    return [(part, candidates) for part in parts]


def _search(space: Space, queries: np.ndarray, candidates: np.ndarray, count: int, arrays: Arrays) -> Arrays:
    """The arrays hold the candidates, then the queries."""
    vectors = space.vectors({name: array[len(candidates) :] for name, array in arrays.items()})
    neighbours, distances = nearest(vectors, queries, space.blocks(arrays, candidates), count)
    return {"neighbours": neighbours, "distances": distances}
