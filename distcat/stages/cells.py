"""The coarse cells that divide a large archive, so that an image is compared with a bounded number of others."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from distcat.methods.neighbours import learn_cells, nearest_cells
from distcat.stages.job import Job, Selection, joined, piece_task
from distcat.stages.space import Space
from distcat.storage.outputs import SHARD_ROWS, Arrays, Output
from distcat.storage.rows import take

EXACT_IMAGES = 32_768  # Up to here, comparing with every image costs no more than cells do.
CELL_IMAGES = 2048  # on average
PROBES = 12  # An image is a candidate for the images of this many cells, its nearest.
_SAMPLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Cell:
    centre: np.ndarray
    members: np.ndarray
    candidates: np.ndarray  # For the members, and including them. Both ascend.


def cell_count(images: Selection) -> int:
    return math.ceil(len(images) / CELL_IMAGES)


def cells_output(searched: Output) -> Output:
    return searched.derived("cells")


def divide(job: Job, stage: str, searched: Output, space: Space, images: Selection) -> list[Cell]:
    """The `cell_count` cells of the search whose output is `searched`. Some may be empty."""
    output, count = cells_output(searched), cell_count(images)

    def learn() -> Arrays:
        width = space.vectors(take(space.columns, images.rows[:1])).shape[1]
        size = max(min(max(64 * count, 10_000), _SAMPLE_BYTES // (4 * width)), count)
        sample = space.vectors(take(space.columns, images.rows[:size]))  # In order of hash, the first are a fair draw.
        with threadpool_limits(1):
            return {"centres": learn_cells(sample, count, job.settings.seed)}

    centres = output.once(learn)["centres"]
    by_row = np.argsort(images.rows)
    batches = dict(enumerate(np.array_split(by_row, math.ceil(len(images) / (64 * SHARD_ROWS))), start=1))
    todo = job.unfinished(output, {piece: len(batch) for piece, batch in batches.items()})
    rows = {piece: images.rows[batches[piece]] for piece in todo}
    job.cluster.run(stage, (piece_task(output, n, partial(_probe, output, space, rows[n]), len(rows[n])) for n in todo))

    probes = joined(output, batches, by_row)["probes"].T.ravel()
    entries = np.argsort(probes, kind="stable")  # By cell, then by how near the cell is to the image.
    cells = []
    for centre, listed in zip(centres, np.split(entries, np.bincount(probes, minlength=count).cumsum()), strict=False):
        members = listed[listed < len(images)]
        candidates = listed[: max(2 * PROBES * CELL_IMAGES, len(members))] % len(images)
        cells.append(Cell(centre, members, np.sort(candidates)))
    return cells


def _probe(output: Output, space: Space, rows: np.ndarray) -> Arrays:
    centres = output.summary()["centres"]
    blocks = space.blocks(take(space.columns, rows), rows)
    return {"probes": np.concatenate([nearest_cells(vectors, centres, PROBES) for _, vectors in blocks])}
