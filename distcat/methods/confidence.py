"""How surely an image belongs to its category, and how unlike the rest of the archive it is."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from distcat.methods import fitted
from distcat.methods.graph import Matches
from distcat.methods.groups import Blocks, nearest_others, summed_vectors, unit_rows

NEAREST = 5  # the neighbours that an outlier score looks at
RIVALS = 16  # the categories nearest to an image's own that it is compared with, which keeps the cost per image flat
_BLOCK = 1 << 16  # rows handled at once, which bounds the copies of the edges


def confidence(graph: csr_array, vectors: Callable[[], Blocks], labels: np.ndarray) -> np.ndarray:
    """(n,) from 0 to 1, and 0 for an image without edges.

    It is high where the image's vector and its matches both point to its category, and that is usual in the category.
    The vectors are centred on the archive.
    """
    if not labels.any():  # One category says nothing of any image.
        return np.zeros(len(labels))
    stays_for_two_steps = _at_home(graph, labels, _at_home(graph, labels, np.ones(len(labels))))
    sure = np.sqrt(stays_for_two_steps) * expit(_margins(vectors, labels) / fitted.SOFTNESS)
    return sure * np.sqrt(np.bincount(labels, sure) / np.bincount(labels))[labels]


def is_weak(confidences: np.ndarray) -> bool:
    """Whether the images are, on average, more likely out of place than in it."""
    return bool(len(confidences) > 1 and confidences.mean() < 0.5)


def _at_home(graph: csr_array, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean value that one step of a walk on the squared weights meets, counting 0 in other categories."""
    met = np.zeros(len(labels))
    for start in range(0, len(labels), _BLOCK):
        edges, own = graph[start : start + _BLOCK].tocoo(), labels[start : start + _BLOCK]
        weights = np.square(edges.data, dtype=np.float64)
        kept = np.bincount(edges.row, weights * values[edges.col] * (own[edges.row] == labels[edges.col]), len(own))
        met[start : start + _BLOCK] = kept / np.maximum(np.bincount(edges.row, weights, len(own)), 1e-30)
    return met


def _margins(vectors: Callable[[], Blocks], labels: np.ndarray) -> np.ndarray:
    """An image's cosine with the rest of its category, less that with the nearest other, or with none at all."""
    sums = summed_vectors(labels, vectors())
    directions = unit_rows(sums)
    rivals = nearest_others(directions, min(RIVALS, len(sums) - 1))
    margins = np.zeros(len(labels))
    for numbers, block in vectors():
        own = labels[numbers]
        rest, block = unit_rows(sums[own] - block), unit_rows(block)
        others = [np.vecdot(block, directions[rival]) for rival in rivals[own].T]
        margins[numbers] = np.vecdot(block, rest) - np.max(others, axis=0, initial=fitted.UNRELATED)
    return margins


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
