"""Each image's nearest neighbours, by tasks over blocks: by coarse cells where that pays, and otherwise exact."""

import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from distcat.methods.neighbours import nearest, nearest_of_both
from distcat.stages import cells
from distcat.stages.job import Job, Selection, joined
from distcat.stages.space import BLOCK, Space
from distcat.stages.supply import Order, run_orders
from distcat.storage.outputs import Arrays, Output

FEW_QUERIES = 8192  # An estimate of where comparing them with every image costs as much as making the cells.

_Block = tuple[np.ndarray, np.ndarray]  # Queries, and the candidates for them.


@dataclass(frozen=True)
class Found:
    neighbours: np.ndarray  # (queries, count), nearest first, -1 where there are no more
    distances: np.ndarray
    order: np.ndarray  # The queries, from 0: cell by cell, where cells were used.


def search(job: Job, stage: str, output: Output, space: Space, images: Selection, count: int, first: int = 0) -> Found:
    """The `count` nearest of all the images, for each image from `first` on."""
    everyone = np.arange(len(images))
    if len(images) > cells.EXACT_IMAGES and len(images) - first > FEW_QUERIES:
        divided = cells.divide(job, stage, output, space, images)
        asking = ((cell.members[cell.members >= first], cell.candidates) for cell in divided)
        passes = [[block for queries, candidates in asking for block in _blocks(queries, candidates)]]
    else:
        parts = np.array_split(everyone, math.ceil(len(images) / cells.EXACT_IMAGES))
        passes = [_blocks(everyone[first:], part, 512 if len(images) <= 4 * BLOCK else BLOCK) for part in parts]
    blocks = [block for one_pass in passes for block in one_pass]

    def order(piece: int) -> Order:
        queries, candidates = blocks[piece]
        rows = images.rows[np.concatenate([candidates, queries])]
        return Order(piece, rows, partial(_search, space, queries, candidates, count), len(queries))

    batches = {piece: queries for piece, (queries, _) in enumerate(blocks)}
    todo = job.planned(output, batches, "images" if len(passes) == 1 else "searches")
    run_orders(job, stage, output, space.columns, len(images), map(order, todo))
    # Each pass has the same queries in the same order.
    asked = np.concatenate([queries for queries, _ in passes[0]]) - first
    found = (joined(output, pieces, asked) for pieces in np.arange(len(blocks)).reshape(len(passes), -1).tolist())
    return Found(*reduce(nearest_of_both, ((part["neighbours"], part["distances"]) for part in found)), asked)


def _blocks(queries: np.ndarray, candidates: np.ndarray, step: int = BLOCK) -> list[_Block]:
    parts = np.array_split(queries, math.ceil(len(queries) / step)) if len(queries) else []
    return [(part, candidates) for part in parts]


def _search(space: Space, queries: np.ndarray, candidates: np.ndarray, count: int, arrays: Arrays) -> Arrays:
    """The arrays hold the candidates, then the queries."""
    vectors = space.vectors({name: array[len(candidates) :] for name, array in arrays.items()})
    neighbours, distances = nearest(vectors, queries, space.blocks(arrays, candidates), count)
    return {"neighbours": neighbours, "distances": distances}
