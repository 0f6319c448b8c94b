"""Kernel ridge regression on unit vectors, with a Gaussian kernel."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

from distcat.methods.groups import unit_rows

RIDGE = 0.1


@dataclass(frozen=True)
class KernelRidge:
    points: np.ndarray  # (m, V) of unit length
    coefficients: np.ndarray  # (m, T)
    mean: np.ndarray  # (T,) what it gives far from all the points
    sharpness: np.ndarray  # The kernel is exp(sharpness * (cosine - 1)).

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return _kernel(unit_rows(vectors), self.points, self.sharpness) @ self.coefficients + self.mean


def fit_kernel_ridge(vectors: np.ndarray, targets: np.ndarray, sharpness: float = 1.5) -> KernelRidge:
    points, mean, stored = unit_rows(vectors), targets.mean(axis=0), np.array(sharpness, np.float32)
    gram = _kernel(points, points, stored)
    gram[np.diag_indices(len(points))] += RIDGE
    return KernelRidge(points, solve(gram, targets - mean, assume_a="pos", overwrite_a=True), mean, stored)


def _kernel(one: np.ndarray, other: np.ndarray, sharpness: np.ndarray) -> np.ndarray:
    return np.exp(sharpness * (one @ other.T - 1))
