"""Learning visual words, and finding the word of each descriptor."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from distcat.methods.descriptors import unit_vectors
from distcat.methods.som import train_som, winners
from distcat.settings import CodebookSettings


def learn_codebook(sample: np.ndarray, settings: CodebookSettings, seed: int, *, binary: bool) -> np.ndarray:
    """(m, D) stored descriptors to at most m words, as `unit_vectors` gives them. Binary words are bit patterns."""
    words = LEARNERS[settings.method](unit_vectors(sample, binary=binary), min(settings.words, len(sample)), seed)
    return unit_vectors(np.packbits(words > 0, axis=1) if binary else words, binary=binary)


def import_learners() -> None:
    """A slow import, for a driver to make while it waits for extraction."""
    import_module("sklearn.cluster")


def nearest_words(descriptors: np.ndarray, codebook: np.ndarray, *, binary: bool) -> np.ndarray:
    """(m, D) stored descriptors to (m,) uint16: nearest by angle, or by Hamming distance for bits."""
    return winners(unit_vectors(descriptors, binary=binary), codebook).astype(np.uint16)


def fit_kmeans(
    rows: np.ndarray, k: int, seed: int, *, in_batches: bool = False, weights: np.ndarray | None = None, **options: Any
) -> Any:
    """scikit-learn's k-means, fitted on one thread: with more, the order of its sums varies, and so its result.

    A caller's limit would miss the library's threads where it is first imported here.
    """
    from sklearn.cluster import KMeans, MiniBatchKMeans
    from sklearn.exceptions import ConvergenceWarning

    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return (MiniBatchKMeans if in_batches else KMeans)(k, random_state=seed, **options).fit(
            rows, sample_weight=weights
        )


def kmeans(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    return fit_kmeans(rows, size, seed, init="random", n_init=1, max_iter=30).cluster_centers_


def minibatch(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    model = fit_kmeans(
        rows,
        size,
        seed,
        in_batches=True,
        init="random",
        init_size=size,
        n_init=1,
        batch_size=max(4096, 2 * size),
        max_iter=3,
        max_no_improvement=None,
        reassignment_ratio=0,
        compute_labels=False,
    )
    return model.cluster_centers_


def random_descriptors(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(rows, size, replace=False)


def random_noise(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Uniform over the range of the descriptors' values."""
    return np.random.default_rng(seed).uniform(rows.min(), rows.max(), (size, rows.shape[1]))


LEARNERS: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    "minibatch": minibatch,
    "kmeans": kmeans,
    "som": train_som,
    "random_descriptors": random_descriptors,
    "random_noise": random_noise,
}
