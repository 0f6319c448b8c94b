"""Figure 1 of the spatial matching paper: thumbnails, joined to their best matches and framed by category."""

import io

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.manifold import smacof

from distcat.methods.graph import similarity_matrix
from distcat.papers.trials import Outcome
from distcat.storage.images import THUMBNAILS
from distcat.storage.rows import take_packed

MOST_IMAGES = 200  # The first in order of id, which are a fair draw.
EDGES = 3  # drawn from each image
_LAYOUT_EDGES = 6
_CELLS_PER_IMAGE = 2.5


def draw_match_graph(axes: Axes, outcome: Outcome) -> None:
    axes.set_axis_off()
    images, settings = outcome.edges.images, outcome.trial.settings
    if len(images) < 2:
        return
    labels = outcome.cut.summary()["labels"]
    weights = similarity_matrix(outcome.edges.read(), settings.cut)[:MOST_IMAGES, :MOST_IMAGES].toarray()
    side = int(np.ceil(np.sqrt(_CELLS_PER_IMAGE * len(weights))))
    places = _layout(_strongest(weights, _LAYOUT_EDGES), side, settings.seed)

    ends = np.argwhere(_strongest(weights, EDGES))
    widths = 0.3 + weights[tuple(ends.T)] / max(weights.max(), 1e-9)
    axes.add_collection(LineCollection(list(places[ends]), linewidths=widths, colors="0.45"))
    rows = images.rows[:MOST_IMAGES]
    thumbnails = take_packed(images.features, THUMBNAILS, rows)
    for row, place, label in zip(rows.tolist(), places, labels, strict=False):
        picture = Image.open(io.BytesIO(thumbnails[row]))
        box = OffsetImage(np.asarray(picture), zoom=390 / side / max(picture.size))  # A cell is 540 / side points wide.
        frame = {"edgecolor": colormaps["tab10"](label % 10), "linewidth": 2.5}
        axes.add_artist(AnnotationBbox(box, tuple(place), pad=0.05, bboxprops=frame))
    axes.set(xlim=(-0.5, side - 0.5), ylim=(-0.5, side - 0.5), aspect="equal")


def _strongest(weights: np.ndarray, count: int) -> np.ndarray:
    return (weights > 0) & (np.argsort(np.argsort(-weights, axis=1, kind="stable"), axis=1) < count)


def _layout(linked: np.ndarray, side: int, seed: int) -> np.ndarray:
    """(n, 2) cells of a square grid, one for each image, about as far apart as they are along the edges."""
    steps = shortest_path(csr_array(linked), directed=False, unweighted=True)
    steps = np.minimum(steps, steps[np.isfinite(steps)].max() + 1)
    free = smacof(steps, n_init=4, random_state=seed)[0]
    free = (free - free.min(axis=0)) / np.maximum(np.ptp(free, axis=0), 1e-9) * (side - 1)
    cells = np.indices((side, side)).reshape(2, -1).T
    return cells[linear_sum_assignment(cdist(free, cells, "sqeuclidean"))[1]]
