"""Nearest neighbours by Euclidean distance, a block at a time, and the coarse cells that narrow a large search."""

from collections.abc import Iterable

import numpy as np

_EXACT_LENGTH = 2000  # Rounded vectors no longer than this have dot products that float32 holds exactly.

Nearest = tuple[np.ndarray, np.ndarray]  # numbers and distances


def nearest(
    queries: np.ndarray, own: np.ndarray, blocks: Iterable[tuple[np.ndarray, np.ndarray]], count: int
) -> Nearest:
    """The `count` nearest candidates of each query, nearest first, as (Q, count) numbers and distances.

    `blocks` yields the candidates' ascending numbers and their vectors. `own` has each query's own number, which it is
    never given. Where candidates run out, the number is -1 and the distance infinite.
    """
    numbers = np.full((len(queries), count), -1, np.int32)
    costs = np.full((len(queries), count), np.inf, np.float32)  # Squared distance, less the query's squared length.
    doubled = -2 * queries
    for block, vectors in blocks:
        cost = doubled @ vectors.T
        cost += np.einsum("nd,nd->n", vectors, vectors)
        place = np.searchsorted(block, own).clip(max=len(block) - 1)
        inside = np.flatnonzero(block[place] == own)
        cost[inside, place[inside]] = np.inf
        best = _smallest(cost, count)
        costs = np.hstack([costs, np.take_along_axis(cost, best, 1)])
        numbers = np.hstack([numbers, block[best].astype(np.int32)])
        best = _smallest(costs, count)
        costs, numbers = np.take_along_axis(costs, best, 1), np.take_along_axis(numbers, best, 1)
    order = np.lexsort((numbers, costs))
    costs, numbers = np.take_along_axis(costs, order, 1), np.take_along_axis(numbers, order, 1)
    squared = costs + np.einsum("qd,qd->q", queries, queries)[:, None]
    return np.where(np.isfinite(costs), numbers, -1), np.sqrt(squared.clip(min=0))


def nearest_of_both(one: Nearest, other: Nearest) -> Nearest:
    """What `nearest` gives for two sets of candidates together, from what it gave for each."""
    numbers, distances = np.hstack([one[0], other[0]]), np.hstack([one[1], other[1]])
    best = np.lexsort((numbers, distances))[:, : one[0].shape[1]]
    return np.take_along_axis(numbers, best, 1), np.take_along_axis(distances, best, 1)


def learn_cells(sample: np.ndarray, cells: int, seed: int) -> np.ndarray:
    from sklearn.cluster import MiniBatchKMeans

    fit = MiniBatchKMeans(cells, init="random", n_init=1, batch_size=4096, max_iter=10)
    return fit.set_params(random_state=seed, compute_labels=False).fit(sample).cluster_centers_


def nearest_cells(vectors: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    """Each vector's nearest cells, nearest first.

    The arithmetic is on whole numbers: BLAS rounds a row by its place in the batch, and file order must not matter.
    """
    scale = _EXACT_LENGTH / 2 / max(float(np.linalg.norm(centres, axis=1).max()), 1e-9)
    rounded = np.round(centres * scale)
    cost = np.einsum("cd,cd->c", rounded, rounded) - 2 * (np.round(vectors * scale) @ rounded.T)
    return np.argsort(cost, axis=1, kind="stable")[:, :count].astype(np.int32)


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, min(count, values.shape[1]) - 1, axis=1)[:, :count]
