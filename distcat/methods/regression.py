"""Kernel ridge regression on unit vectors, with a Gaussian kernel."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

from distcat.methods.groups import unit_rows

SHARPNESS = 1.5  # The kernel is exp(SHARPNESS * (cosine - 1)).
RIDGE = 0.1


@dataclass(frozen=True)
class KernelRidge:
    points: np.ndarray  # (m, V) of unit length
    coefficients: np.ndarray  # (m, T)
    mean: np.ndarray  # (T,) what it gives far from all the points

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return _kernel(unit_rows(vectors), self.points) @ self.coefficients + self.mean


def fit_kernel_ridge(vectors: np.ndarray, targets: np.ndarray) -> KernelRidge:
    points, mean = unit_rows(vectors), targets.mean(axis=0)
    gram = _kernel(points, points)
    gram[np.diag_indices(len(points))] += RIDGE
    return KernelRidge(points, solve(gram, targets - mean, assume_a="pos", overwrite_a=True), mean)


def _kernel(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.exp(SHARPNESS * (one @ other.T - 1))
