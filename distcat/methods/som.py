"""Kohonen's self-organising map in its batch form, on unit vectors."""

import numpy as np
from scipy import sparse

from distcat.methods.descriptors import unit_vectors

EPOCHS = 12
LAST_RADIUS = 0.3  # the neighbourhood's sigma in grid steps
ROWS_PER_NEIGHBOURHOOD = 100  # enough for a steady mean, so the early, wide epochs need few rows
BLOCK = 2**22  # products held at once


def winners(rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """(m,) the nearest of the unit-length nodes to each row."""
    best = np.empty(len(rows), np.intp)
    step = max(1, BLOCK // len(nodes))
    for start in range(0, len(rows), step):
        best[start : start + step] = (rows[start : start + step] @ nodes.T).argmax(axis=1)
    return best


def train_som(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """(size, D) nodes of a square grid, row by row; the last row may be short. `size` is at most len(rows).

    Each epoch sets every node to the mean of the rows, weighted by a Gaussian of the grid distance to their winners.
    """
    rng = np.random.default_rng(seed)
    side = int(np.ceil(np.sqrt(size)))
    nodes = rng.choice(rows, size, replace=False)
    steps = np.subtract.outer(np.arange(side), np.arange(side))
    for radius in np.geomspace(max(side / 2, LAST_RADIUS), LAST_RADIUS, EPOCHS):
        wanted = int(ROWS_PER_NEIGHBOURHOOD * size / (2 * np.pi * radius**2))
        batch = rows if wanted >= len(rows) else rng.choice(rows, wanted, replace=False)
        won = (np.ones(len(batch), np.float32), (winners(batch, nodes), np.arange(len(batch))))
        sums = sparse.csr_array(won, shape=(side * side, len(batch))) @ batch
        # The Gaussian is separable. Cutting its tail keeps slow subnormal numbers out of the products.
        kernel = (np.exp(-0.5 * (steps / radius) ** 2) * (np.abs(steps) <= 4 * radius)).astype(np.float32)
        sums = (kernel @ (kernel @ sums.reshape(side, -1)).reshape(side, side, -1)).reshape(side * side, -1)[:size]
        reached = sums.any(axis=1)
        nodes[reached] = unit_vectors(sums[reached], binary=False)
    return nodes
