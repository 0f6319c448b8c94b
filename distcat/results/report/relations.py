"""What the report shows of the graph: each image's best match, and each category's nearest others."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from distcat.methods.divided import Spread, here
from distcat.methods.graph import ranked
from distcat.methods.multilevel import membership
from distcat.results.result import Result
from distcat.settings import CutSettings
from distcat.storage.edges import Shortlists

_NEAREST = 6

Nearest = dict[int, list[tuple[int, float]]]


def relations(result: Result, spread: Spread = here) -> tuple[np.ndarray, Nearest]:
    """For each row of the result's files, the row of its best match or -1. And the nearest categories.

    Both come from one pass over the shortlists, so that an edit need not build the matrix.
    """
    numbers, files = list(result.all_names), result.kept_files
    labels, size = result.brief["category"].to_numpy(np.int32)[files], numbers[-1] + 1
    best, between = np.full(len(files) + 1, -1), csr_array((size, size))
    for images, own, weights in result.edges.divided(spread).map(partial(_of_part, result.settings.cut, size), labels):
        best[images] = np.where(own >= 0, files[own], -1)
        between += weights
    return best[result.nodes], _nearest(between + between.T, numbers)


def _of_part(
    settings: CutSettings, size: int, part: Shortlists, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, csr_array]:
    """Its images, their best matches, and the weight of their edges between categories."""
    weights, neighbours = ranked(part.matches, settings), part.matches.neighbours
    places = np.arange(len(weights) + 1, dtype=np.int32)
    best = np.where(weights.any(axis=1), neighbours[places[:-1], weights.argmax(axis=1)], -1)
    members = membership(labels[part.images], size).astype(float)
    edges = csr_array((weights.ravel(), labels[neighbours].ravel(), places * weights.shape[1]), shape=members.shape)
    return part.images, best, members.T.tocsr() @ edges


def _nearest(edges: csr_array, numbers: list[int]) -> Nearest:
    """For each category, the others that its images have most edge weight to, relative to the two's whole weight."""
    between, whole = edges.tocoo(), edges.sum(axis=1)
    strength = between.data / np.sqrt(whole[between.row] * whole[between.col])
    links = pd.DataFrame({"one": between.row, "other": between.col, "strength": strength.round(5)})
    links = links[links["one"] != links["other"]].sort_values(["strength", "other"], ascending=[False, True])
    nearest: Nearest = {number: [] for number in numbers}
    for one, other, value in links.groupby("one").head(_NEAREST).itertuples(index=False):
        nearest[one].append((other, value))
    return nearest
