"""What the report shows of the graph: each image's best match, and each category's nearest others."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from distcat.methods.assignments import find
from distcat.methods.graph import ranked_blocks
from distcat.methods.multilevel import membership
from distcat.results.result import Result

_NEAREST = 6

Nearest = dict[int, list[tuple[int, float]]]


def relations(result: Result) -> tuple[np.ndarray, Nearest]:
    """For each row of the result's files, the row of its best match or -1. And the nearest categories.

    Both come from one pass over the shortlists, a block at a time, so that an edit need not build the whole matrix.
    """
    numbers, matches, files = list(result.all_names), result.edges.matches, result.kept_files
    labels, size = result.files["category"].to_numpy(np.int32)[files], numbers[-1] + 1
    best, between = np.full(len(files) + 1, -1), csr_array((size, size))
    for rows, weights in ranked_blocks(matches, result.settings.cut):
        candidates, places = files[matches.neighbours[rows]], np.arange(len(weights) + 1, dtype=np.int32)
        best[rows] = np.where(weights.any(axis=1), candidates[places[:-1], weights.argmax(axis=1)], -1)
        edges = weights.ravel(), labels[matches.neighbours[rows]].ravel(), places * weights.shape[1]
        members = membership(labels[rows], size).astype(float)
        between += members.T.tocsr() @ csr_array(edges, shape=members.shape)
    of_each_file = best[find(result.edges.images.ids, result.files["keeper"].to_numpy())]
    return of_each_file, _nearest(between + between.T, numbers)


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
