"""Groups of images as the cut sees them: the edge weight between them, their sizes and their summed vectors."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.divided import Blocks, Vectors
from distcat.methods.multilevel import contract, membership
from distcat.methods.neighbours import nearest


@dataclass(frozen=True)
class Groups:
    """weights: (m, m), with a group's inner weight on the diagonal. sizes: (m,). sums: (m, V)."""

    weights: csr_array
    sizes: np.ndarray
    sums: np.ndarray

    def __len__(self) -> int:
        return len(self.sizes)

    def joined(self, labels: np.ndarray) -> "Groups":
        members = membership(labels, labels.max() + 1).T
        return Groups(contract(self.weights, labels), members @ self.sizes, members @ self.sums)


def summed_vectors(labels: np.ndarray, vectors: Vectors) -> np.ndarray:
    """(m, V) sum of each label's vectors."""
    parts = vectors.map(_summed, labels)
    sums = np.zeros((labels.max() + 1, max(own.shape[1] for _, own in parts)))
    for met, own in parts:
        if len(met):
            sums[met] += own
    return sums.astype(np.float32)


def _summed(blocks: Blocks, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, and their sums. Sums of float16 values are exact in float64, so order cannot matter."""
    sums: dict[int, np.ndarray] = {}
    for numbers, block in blocks:
        met, places = np.unique(labels[numbers], return_inverse=True)
        added = membership(places, len(met)).T @ block.astype(np.float16).astype(float)
        for label, own in zip(met.tolist(), added, strict=True):
            sums[label] = sums.get(label, 0) + own
    return np.fromiter(sums, int), np.array(list(sums.values()), ndmin=2)


def balanced_mean(vectors: np.ndarray, power: int) -> np.ndarray:
    """The mean, where each image counts in inverse to how many are like it, by their cosines to this power.

    The plain mean lies inside a category that fills most of an archive, and centring would leave only its details.
    """
    directions = unit_rows(vectors.astype(np.float32))
    alike = ((directions @ directions.T).clip(min=0) ** power).sum(axis=1)
    return np.average(vectors, axis=0, weights=1 / np.maximum(alike, 1)).astype(np.float32)


def nearest_others(points: np.ndarray, count: int) -> np.ndarray:
    """(m, count) the numbers of each point's nearest."""
    numbers = np.arange(len(points))
    blocks = ((block, points[block]) for block in np.array_split(numbers, len(points) // 1024 + 1))
    return nearest(points, numbers, blocks, count)[0]


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Rows of zeros stay zero."""
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), np.float32(1e-12))


def principal_axes(centred: np.ndarray, count: int = 128) -> np.ndarray:
    """(V, count) the directions in which the rows vary most, or all that they span."""
    rows, width = centred.shape
    if rows < width:
        return np.linalg.svd(centred, full_matrices=False)[2][:count].T
    return np.linalg.eigh(centred.T @ centred)[1][:, -count:]
