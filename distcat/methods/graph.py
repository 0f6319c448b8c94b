"""From each image's scored shortlist to the sparse similarity matrix."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from distcat.settings import CutSettings


@dataclass(frozen=True)
class Matches:
    """Each image's shortlist.

    neighbours: (n, N) int32, the nearest first, padded with -1.
    distances: (n, N) float32, between the images' vectors.
    scores: (n, N) float32 spatial scores, inf without evidence; None when the spatial stage is off.
    """

    neighbours: np.ndarray
    distances: np.ndarray
    scores: np.ndarray | None


def ranked(matches: Matches, settings: CutSettings) -> np.ndarray:
    """(n, N) float32 weight of each candidate: higher is better, and padding gets 0. Rows are independent."""
    real = matches.neighbours >= 0
    costs = np.where(real, matches.distances if matches.scores is None else matches.scores, np.inf)
    if settings.similarity == "distance":
        return _from_distances(costs)
    return np.where(np.isfinite(costs), np.float32(costs.shape[1]) / _ranks(costs), np.float32(0))


def similarity_matrix(matches: Matches, settings: CutSettings) -> csr_array:
    """(n, n) and symmetric: S(i, j) = max(S(i, j), S(j, i))."""
    weights = ranked(matches, settings)
    kept = weights > 0
    starts = np.append(0, kept.sum(axis=1).cumsum()).astype(np.int32)
    directed = csr_array((weights[kept], matches.neighbours[kept], starts), shape=(len(weights),) * 2)
    directed.sort_indices()
    return directed.maximum(directed.T)


def _ranks(costs: np.ndarray) -> np.ndarray:
    """1 for each row's lowest cost. Ties keep the shortlist's order."""
    ranks = np.empty(costs.shape, np.float32)
    np.put_along_axis(ranks, np.argsort(costs, axis=1, kind="stable"), np.arange(1, costs.shape[1] + 1), axis=1)
    return ranks


def _from_distances(costs: np.ndarray) -> np.ndarray:
    """A Gaussian of each cost, as wide as its row's mean."""
    known = np.isfinite(costs)
    width = np.sum(costs, axis=1, where=known, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    return np.exp(-np.square(costs / np.maximum(width, 1e-12))).astype(np.float32)
