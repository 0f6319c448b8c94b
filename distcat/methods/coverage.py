"""A few images that stand for many."""

import numpy as np

from distcat.methods.codebook import fit_kmeans
from distcat.methods.groups import principal_axes

POOL = 16_384  # The most images to choose among. The first by id are a random sample.


def medoids(vectors: np.ndarray, count: int, seed: int, weights: np.ndarray | None = None) -> np.ndarray:
    """The image nearest the centre of each k-means cluster, from the heaviest cluster down: `count` at the most."""
    if count >= len(vectors):
        return np.arange(len(vectors)) if weights is None else np.argsort(-weights, kind="stable")
    # The leading principal components hold what tells images apart, and make k-means several times quicker.
    centred = vectors - vectors.mean(axis=0)
    points = centred @ principal_axes(centred)
    start = "k-means++" if count * len(points) < 2**23 else "random"
    found = fit_kmeans(points, count, seed, weights=weights, init=start, n_init=1, max_iter=10)
    remoteness = np.linalg.norm(points - found.cluster_centers_[found.labels_], axis=1)
    order = np.lexsort((remoteness, found.labels_))
    clusters, first = np.unique(found.labels_[order], return_index=True)
    return order[first][np.argsort(-np.bincount(found.labels_, weights)[clusters], kind="stable")]
