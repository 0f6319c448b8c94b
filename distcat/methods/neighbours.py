"""Nearest neighbours by Euclidean distance, a block at a time, and the IVF partitions that narrow a large search."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from distcat.methods.codebook import fit_kmeans
from distcat.methods.compiled import kernel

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
        lengths = np.einsum("nd,nd->n", vectors, vectors)
        _keep_nearest(doubled @ vectors.T, lengths, block.astype(np.int32), own.astype(np.int32), numbers, costs)
    squared = costs + np.einsum("qd,qd->q", queries, queries)[:, None]
    return numbers, np.sqrt(squared.clip(min=0))


def nearest_of_both(one: Nearest, other: Nearest) -> Nearest:
    """What `nearest` gives for two sets of candidates together, from what it gave for each."""
    numbers, distances = np.hstack([one[0], other[0]]), np.hstack([one[1], other[1]])
    best = np.lexsort((numbers, distances))[:, : one[0].shape[1]]
    return np.take_along_axis(numbers, best, 1), np.take_along_axis(distances, best, 1)


def learn_partitions(sample: np.ndarray, partitions: int, seed: int) -> np.ndarray:
    options: dict[str, Any] = {
        "init": "random",
        "n_init": 1,
        "batch_size": 4096,
        "max_iter": 10,
        "compute_labels": False,
    }
    return fit_kmeans(sample, partitions, seed, in_batches=True, **options).cluster_centers_


def nearest_partitions(vectors: np.ndarray, centres: np.ndarray, count: int) -> np.ndarray:
    """Each vector's nearest partitions, nearest first.

    The arithmetic is on whole numbers: BLAS rounds a row by its place in the batch, and file order must not matter.
    """
    scale = _EXACT_LENGTH / 2 / max(float(np.linalg.norm(centres, axis=1).max()), 1e-9)
    rounded = np.round(centres * scale)
    cost = np.einsum("cd,cd->c", rounded, rounded) - 2 * (np.round(vectors * scale) @ rounded.T)
    return np.argsort(cost, axis=1, kind="stable")[:, :count].astype(np.int32)


@kernel
def _keep_nearest(
    products: np.ndarray,
    lengths: np.ndarray,
    block: np.ndarray,
    own: np.ndarray,
    numbers: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Insert a block into each query's sorted list. Few candidates get in, so this is mostly one comparison each."""
    last = costs.shape[1] - 1
    for query in range(len(own)):
        worst = costs[query, last]
        for candidate in range(len(block)):
            cost = products[query, candidate] + lengths[candidate]
            if cost < worst and block[candidate] != own[query]:
                place = last
                while place and cost < costs[query, place - 1]:
                    costs[query, place], numbers[query, place] = costs[query, place - 1], numbers[query, place - 1]
                    place -= 1
                costs[query, place], numbers[query, place] = cost, block[candidate]
                worst = costs[query, last]
