"""Nearest neighbours by Euclidean distance, a block at a time."""

from collections.abc import Iterable

import numpy as np

from distcat.methods.compiled import kernel

_STEP = 512  # queries at once, whose products then stay in the cache

Nearest = tuple[np.ndarray, np.ndarray]  # numbers and distances


class Search:
    """The nearest candidates so far. `own` has each query's own number, which it is never given."""

    def __init__(self, queries: np.ndarray, own: np.ndarray, count: int) -> None:
        self._queries, self._own = queries, own.astype(np.int32)
        self._numbers = np.full((len(queries), count), -1, np.int32)
        self._costs = np.full((len(queries), count), np.inf, np.float32)  # Squared distances, less the query's length.

    def compare(self, block: np.ndarray, vectors: np.ndarray, askers: np.ndarray | None = None) -> None:
        """Offer candidates, by their numbers and vectors, to these queries or to all."""
        askers = np.arange(len(self._queries)) if askers is None else askers
        block, doubled, lengths = block.astype(np.int32), -2 * vectors.T, np.einsum("nd,nd->n", vectors, vectors)
        for start in range(0, len(askers), _STEP):
            some = askers[start : start + _STEP]
            products = self._queries.take(some, axis=0) @ doubled
            _keep_nearest(products, lengths, block, some, self._own, self._numbers, self._costs)

    def found(self) -> Nearest:
        squared = self._costs + np.einsum("qd,qd->q", self._queries, self._queries)[:, None]
        return self._numbers, np.sqrt(squared.clip(min=0))


def nearest(
    queries: np.ndarray, own: np.ndarray, blocks: Iterable[tuple[np.ndarray, np.ndarray]], count: int
) -> Nearest:
    """The `count` nearest candidates of each query, nearest first, as (Q, count) numbers and distances.

    `blocks` yields the candidates' numbers and vectors. Where they run out, the number is -1 and the distance infinite.
    """
    search = Search(queries, own, count)
    for block, vectors in blocks:
        search.compare(block, vectors)
    return search.found()


def nearest_of_both(one: Nearest, other: Nearest) -> Nearest:
    """What `nearest` gives for two sets of candidates together, from what it gave for each."""
    numbers, distances = np.hstack([one[0], other[0]]), np.hstack([one[1], other[1]])
    best = np.lexsort((numbers, distances))[:, : one[0].shape[1]]
    return np.take_along_axis(numbers, best, 1), np.take_along_axis(distances, best, 1)


@kernel
def _keep_nearest(
    products: np.ndarray,
    lengths: np.ndarray,
    block: np.ndarray,
    askers: np.ndarray,
    own: np.ndarray,
    numbers: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Insert a block into each query's sorted list. Few candidates get in."""
    last = costs.shape[1] - 1
    for row in range(len(askers)):
        query = askers[row]
        worst = costs[query, last]
        is_met = False
        for candidate in range(len(block)):  # Without a branch, this takes many at a time.
            is_met |= products[row, candidate] + lengths[candidate] < worst
        if not is_met:
            continue
        for candidate in range(len(block)):
            cost = products[row, candidate] + lengths[candidate]
            if cost < worst and block[candidate] != own[query]:
                place = last
                while place and cost < costs[query, place - 1]:
                    costs[query, place], numbers[query, place] = costs[query, place - 1], numbers[query, place - 1]
                    place -= 1
                costs[query, place], numbers[query, place] = cost, block[candidate]
                worst = costs[query, last]
