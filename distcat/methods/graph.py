"""From each image's scored shortlist to the sparse similarity matrix."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from distcat.methods import fitted
from distcat.settings import CutSettings

_BLOCK = 1 << 16  # shortlists ranked at once, which bounds the sort's memory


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

    def __getitem__(self, rows: slice | np.ndarray) -> "Matches":
        return Matches(self.neighbours[rows], self.distances[rows], None if self.scores is None else self.scores[rows])


def ranked(matches: Matches, settings: CutSettings) -> np.ndarray:
    """(n, N) float32 weight of each candidate: higher is better, and padding gets 0. Rows are independent."""
    real = matches.neighbours >= 0
    costs = match_costs(matches, settings)
    if settings.similarity == "distance":
        return _from_distances(costs)
    if settings.method == "hierarchy":
        reach = np.maximum(real.sum(axis=1, keepdims=True, dtype=np.float32) * fitted.REACH, 1)
        weights = np.exp(-_ranks(costs) / reach)
    else:
        weights = costs.shape[1] / _ranks(costs)  # Equation 1
    return np.where(np.isfinite(costs), weights, 0)


def match_costs(matches: Matches, settings: CutSettings) -> np.ndarray:
    """(n, N) what candidates are ranked by: lower is better, and inf for padding and without evidence.

    The paper takes the spatial score. The hierarchy takes the vectors' distance times a power of that score. A
    product needs no common scale, and where few features agree every score is near the worst, so distance decides.
    """
    known = matches.neighbours >= 0
    if matches.scores is None:
        return np.where(known, matches.distances, np.inf)
    if settings.method != "hierarchy":
        return np.where(known, matches.scores, np.inf)
    known &= np.isfinite(matches.scores)
    costs = np.full(known.shape, np.inf, np.float32)
    return np.multiply(matches.distances, matches.scores**fitted.SPATIAL_POWER, out=costs, where=known)


def similarity_matrix(matches: Matches, settings: CutSettings) -> csr_array:
    """(n, n) and symmetric."""
    directed = directed_graph(matches, settings, len(matches.neighbours))
    return both_directions(directed, directed.T, settings)


def both_directions(outward: csr_array, inward: csr_array, settings: CutSettings) -> csr_array:
    """The paper takes the larger. The hierarchy takes the mean, so that a match that one side wants counts for half."""
    if settings.method != "hierarchy":
        return outward.maximum(inward)
    both = outward + inward
    both.data /= 2
    return both


def directed_graph(matches: Matches, settings: CutSettings, size: int) -> csr_array:
    """A row for each shortlist, with its candidates' weights, and a column for each of `size` images."""
    neighbours, weights = matches.neighbours, np.empty(matches.neighbours.shape, np.float32)
    for start in range(0, len(neighbours), _BLOCK):
        weights[start : start + _BLOCK] = ranked(matches[start : start + _BLOCK], settings)
    kept = weights > 0
    starts = np.append(0, kept.sum(axis=1).cumsum()).astype(np.int32 if kept.size < 2**30 else np.int64)
    directed = csr_array((weights[kept], neighbours[kept], starts), shape=(len(weights), size))
    directed.sort_indices()
    return directed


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
