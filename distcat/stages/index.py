"""Index: a large archive's vectors once more, a cell to a file, so that one search reads only the nearest cells."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from distcat.methods.neighbours import nearest_cells
from distcat.stages import cells
from distcat.stages.encode import stored_space
from distcat.stages.job import Job, Selection
from distcat.stages.supply import Order, run_orders
from distcat.storage.outputs import Arrays, Output


def build_index(job: Job, images: Selection) -> None:
    """Piece 0 holds the centres, and is written last. Piece n + 1 holds cell n."""
    output = images.output("index", job.settings)
    if len(images) <= cells.EXACT_IMAGES or len(output.finished()) > cells.cell_count(images):
        return
    with job.stage("index"):
        space = stored_space(images, job.settings)
        divided = cells.divide(job, "index", images.output("shortlist", job.settings), space, images)
        members = {piece: cell.members for piece, cell in enumerate(divided, 1)}
        todo = job.planned(output, members)
        orders = (Order(n, images.rows[members[n]], partial(_numbered, members[n]), len(members[n])) for n in todo)
        run_orders(job, "index", output, space.columns, len(images), orders)
        output.finish(0, {"centres": np.stack([cell.centre for cell in divided])})


def cells_near(index: Output, vector: np.ndarray) -> Iterator[tuple[Arrays, np.ndarray]]:
    """The stored rows and the numbers of each cell's images, from the nearest cell outwards."""
    centres = index.summary()["centres"]
    for cell in nearest_cells(vector[None], centres, len(centres))[0].tolist():
        arrays = index.summary(cell + 1)
        yield arrays, arrays.pop("numbers")


def _numbered(numbers: np.ndarray, arrays: Arrays) -> Arrays:
    return arrays | {"numbers": numbers}
