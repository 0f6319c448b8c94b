"""How surely an image belongs to its category, and how unlike the rest of the archive it is."""

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.graph import Matches

NEAREST = 5  # the neighbours that an outlier score looks at
_BLOCK = 1 << 16  # rows handled at once, which bounds the copies of the edges


def confidence(graph: csr_array, labels: np.ndarray) -> np.ndarray:
    """(n,) from 0 to 1, and 0 for an image without edges.

    An image is doubtful when its best matches lie in other categories, and so is every member of a category where
    that is common. The result is the share of its squared edge weights that stays at home, times its category's mean.
    """
    at_home = np.zeros(len(labels))
    for start in range(0, len(labels), _BLOCK):
        edges, own = graph[start : start + _BLOCK].tocoo(), labels[start : start + _BLOCK]
        weights = np.square(edges.data, dtype=np.float64)
        kept = np.bincount(edges.row, weights * (own[edges.row] == labels[edges.col]), len(own))
        at_home[start : start + _BLOCK] = kept / np.maximum(np.bincount(edges.row, weights, len(own)), 1e-30)
    return at_home * np.bincount(labels, at_home)[labels] / np.bincount(labels)[labels]


def outlier_scores(matches: Matches) -> np.ndarray:
    """(n,) from 0 to 1, rising with the mean squared distance to an image's nearest neighbours.

    The archive's median image scores 1/17, and one at twice that scores 1/2. An image without neighbours scores 1.
    """
    real = matches.neighbours[:, :NEAREST] >= 0
    linked, scores = real.any(axis=1), np.ones(len(real))
    if linked.any():
        remoteness = np.mean(np.square(matches.distances[linked, :NEAREST], dtype=float), axis=1, where=real[linked])
        scores[linked] = 1 - 1 / (1 + (remoteness / max(2 * np.median(remoteness), 1e-6)) ** 4)
    return scores
