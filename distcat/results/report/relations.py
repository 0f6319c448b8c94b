"""What the report shows of the graph: each image's best match, and each category's nearest others."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from distcat.methods.graph import ranked_blocks
from distcat.methods.multilevel import membership
from distcat.results.edited import Edited

_NEAREST = 6

Nearest = dict[int, list[tuple[int, float]]]


def relations(run: Edited) -> tuple[np.ndarray, Nearest]:
    """For each row of the result's files, the row of its best match or -1. And the nearest categories.

    Both come from one pass over the shortlists, a block at a time, so that an edit need not build the whole matrix.
    """
    result, size = run.result, run.numbers[-1] + 1
    matches, file_of_node = result.graph.matches, np.append(result.file_of_node, -1)
    labels = run.images["category"].reindex(file_of_node, fill_value=0).to_numpy(np.int32)
    best, between = np.full(len(file_of_node), -1), csr_array((size, size))
    for rows, weights in ranked_blocks(matches, result.settings.cut):
        candidates, places = file_of_node[matches.neighbours[rows]], np.arange(len(weights) + 1, dtype=np.int32)
        weights[(candidates < 0) | (file_of_node[rows, None] < 0)] = 0
        best[rows] = np.where(weights.any(axis=1), candidates[places[:-1], weights.argmax(axis=1)], -1)
        ties = weights.ravel(), labels[matches.neighbours[rows]].ravel(), places * weights.shape[1]
        members = membership(labels[rows], size).astype(float)
        between += members.T.tocsr() @ csr_array(ties, shape=members.shape)
    return best[result.files["node"]], _nearest(between + between.T, run.numbers)


def _nearest(ties: csr_array, numbers: list[int]) -> Nearest:
    """For each category, the others that its images have most edge weight to, relative to the two's whole weight."""
    between, whole = ties.tocoo(), ties.sum(axis=1)
    strength = between.data / np.sqrt(whole[between.row] * whole[between.col])
    links = pd.DataFrame({"one": between.row, "other": between.col, "strength": strength.round(5)})
    links = links[links["one"] != links["other"]].sort_values(["strength", "other"], ascending=[False, True])
    nearest: Nearest = {number: [] for number in numbers}
    for one, other, value in links.groupby("one").head(_NEAREST).itertuples(index=False):
        nearest[one].append((other, value))
    return nearest
