"""A normalised cut of micro-clusters that also hears their vectors (after Ng, Jordan and Weiss, 2002)."""

import numpy as np

from distcat.methods.codebook import fit_kmeans
from distcat.methods.cuts import MAX_DENSE, leading_eigenvectors, micro_clusters, normalised_cuts
from distcat.methods.groups import Groups, unit_rows

MICRO_CLUSTERS = 1000  # which a dense solver takes in a fraction of a second
RESTARTS = 5  # of k-means
COMPONENTS = 128  # of the vectors, which keeps k-means quick


def spectral_cut(groups: Groups, k: int, seed: int) -> np.ndarray:
    """Labels of k categories: k-means on the groups' spectral embedding, joined with their smoothed vectors."""
    coarse = micro_clusters(groups.weights, int(np.clip(4 * k, MICRO_CLUSTERS, MAX_DENSE)), seed)
    if not 2 * k <= coarse.max() + 1 <= MAX_DENSE:
        return normalised_cuts(groups.weights, k, seed)
    groups = groups.joined(coarse)
    centred = groups.sums - np.outer(groups.sizes / groups.sizes.sum(), groups.sums.sum(axis=0))
    directions = unit_rows(groups.weights @ _principal(unit_rows(centred), seed))
    points = np.hstack([unit_rows(leading_eigenvectors(groups.weights, k)), directions])
    return fit_kmeans(points, k, seed, weights=groups.sizes, n_init=RESTARTS).labels_[coarse]


def _principal(rows: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    left, lengths, _ = randomized_svd(rows, min(COMPONENTS, *rows.shape), n_iter=2, random_state=seed)
    return left * lengths
