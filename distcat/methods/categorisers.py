"""Categories straight from the images' vectors: the methods of the study's Table 4, and k by silhouette."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distcat.errors import UsageError
from distcat.methods.codebook import fit_kmeans
from distcat.settings import CutMethod, CutSettings, Distance

MEMORY_LIMIT = 4 * 2**30  # bytes
CORE_SIZE = 5  # DBSCAN: images within the radius of a core image, itself included
SILHOUETTE_SAMPLE = 3000
SILHOUETTE_MAX_K = 256


@dataclass(frozen=True)
class Request:
    vectors: np.ndarray
    k: int
    distance: Distance
    threshold: float
    seed: int


def pair_distances(vectors: np.ndarray, distance: Distance) -> np.ndarray:
    """(n, n) true distances between rows of `image_vectors`. Hamming is a count of bits."""
    pairs = vectors @ vectors.T
    if distance in ("cosine", "correlation"):
        np.subtract(1, pairs, out=pairs)
    else:
        squares = pairs.diagonal().copy()
        pairs *= -2
        pairs += squares[:, None] + squares
    np.maximum(pairs, 0, out=pairs)
    np.fill_diagonal(pairs, 0)
    return np.sqrt(pairs, out=pairs) if distance == "euclidean" else pairs


def kmeans(request: Request) -> np.ndarray:
    return fit_kmeans(request.vectors, request.k, request.seed, n_init=5).labels_


def birch(request: Request) -> np.ndarray:
    """Leaves are a tenth as wide as the data, or narrower if that leaves fewer than k. Ward's linkage joins them."""
    from sklearn.cluster import AgglomerativeClustering, Birch

    vectors = request.vectors.astype(np.float64)  # a leaf's radius is a difference of large sums
    for radius in np.sqrt(vectors.var(axis=0).sum()) * np.logspace(-1, -8, 8):
        tree = Birch(threshold=radius, n_clusters=None).fit(vectors)
        used, leaves = np.unique(tree.labels_, return_inverse=True)
        if len(used) > request.k:
            return AgglomerativeClustering(request.k).fit_predict(tree.subcluster_centers_[used])[leaves]
        if len(used) == request.k:
            break
    return leaves


def dbscan(request: Request) -> np.ndarray:
    """The radius is the smallest that makes half of the images core images. Each noise image is its own category."""
    from sklearn.cluster import DBSCAN

    pairs = pair_distances(request.vectors, request.distance)
    core = min(CORE_SIZE, len(pairs))
    radius = max(float(np.median(np.partition(pairs, core - 1, axis=1)[:, core - 1])), 1e-6)
    labels = DBSCAN(radius, min_samples=core, metric="precomputed").fit_predict(pairs)
    noise = labels < 0
    labels[noise] = labels.max() + 1 + np.arange(noise.sum())
    return labels


def _average_linkage(request: Request) -> tuple[np.ndarray, float]:
    """The tree, and the largest distance between two images."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    pairs = squareform(pair_distances(request.vectors, request.distance), checks=False)
    return linkage(pairs, "average"), float(pairs.max())


def agglomerative(request: Request) -> np.ndarray:
    """HIERAR1: average linkage down to k groups."""
    from scipy.cluster.hierarchy import fcluster

    tree, _ = _average_linkage(request)
    tree[:, 2] = np.arange(len(tree))  # merges of equal height would otherwise give fewer than k
    return fcluster(tree, len(tree) - request.k + 0.5, "distance") - 1


def agglomerative_distance(request: Request) -> np.ndarray:
    """HIERAR2: average linkage up to a share of the largest distance."""
    from scipy.cluster.hierarchy import fcluster

    tree, largest = _average_linkage(request)
    return fcluster(tree, request.threshold * largest, "distance") - 1


@dataclass(frozen=True)
class Categoriser:
    """A method, with its peak memory in bytes for each pair of images and each number in the vectors."""

    run: Callable[[Request], np.ndarray]
    per_pair: int
    per_number: int
    takes_k: bool = True

    def memory(self, images: int, width: int) -> int:
        return self.per_pair * images**2 + self.per_number * images * width


CATEGORISERS: dict[CutMethod, Categoriser] = {
    "kmeans": Categoriser(kmeans, 0, 12),
    "birch": Categoriser(birch, 8, 56),
    "dbscan": Categoriser(dbscan, 16, 4, takes_k=False),
    "agglomerative": Categoriser(agglomerative, 12, 4),
    "agglomerative_distance": Categoriser(agglomerative_distance, 12, 4, takes_k=False),
}


def categorise_vectors(
    vectors: np.ndarray, k: int | None, settings: CutSettings, distance: Distance, seed: int
) -> np.ndarray:
    """(n, D) rows of `image_vectors` to (n,) labels from 0: k of them, or one for each distinct row if that is fewer.

    k is None for the methods that find their own number.
    """
    method = CATEGORISERS[settings.method]
    if method.takes_k and k is None:
        raise UsageError(f"{settings.method} needs a number of categories: give -k, or set cut.k=silhouette.")
    groups = _distinct_rows(vectors, k if k and method.takes_k else 2)
    if groups < 2:
        return np.zeros(len(vectors), np.int64)
    return method.run(Request(vectors, groups, distance, settings.threshold, seed)).astype(np.int64)


def _distinct_rows(vectors: np.ndarray, enough: int) -> int:
    seen = set()
    for row in vectors:
        seen.add((row + 0).tobytes())  # adding 0 makes -0.0 equal 0.0
        if len(seen) == enough:
            break
    return len(seen)


def check_size(images: int, width: int, method: CutMethod) -> None:
    """Refuse a method that would need more than MEMORY_LIMIT for `images` vectors of `width` numbers."""
    if method in CATEGORISERS and (needed := CATEGORISERS[method].memory(images, width)) > MEMORY_LIMIT:
        fitting = "kmeans or hierarchy" if CATEGORISERS["kmeans"].memory(images, width) <= MEMORY_LIMIT else "hierarchy"
        raise UsageError(
            f"{method} would need about {needed / 2**30:,.1f} GiB for {images:,} images, and the limit is "
            f"{MEMORY_LIMIT // 2**30} GiB: set cut.method to {fitting}."
        )


def silhouette_k(vectors: np.ndarray, cut: Callable[[int], np.ndarray], distance: Distance, seed: int) -> int:
    """The k for which `cut(k)` has the best mean silhouette on a sample of the images.

    Tries at most 20 values: a geometric ladder from 2 to SILHOUETTE_MAX_K, then twice the values around the best.
    """
    from sklearn.metrics import silhouette_score

    rows = np.random.default_rng(seed).permutation(len(vectors))[:SILHOUETTE_SAMPLE]
    top = _distinct_rows(vectors, min(max(2, len(rows) // 2), SILHOUETTE_MAX_K))
    if len(rows) < 3 or top < 2:
        return 1
    pairs = pair_distances(vectors[rows], distance)
    scores: dict[int, float] = {}
    low, high = 2, top
    for rungs in (10, 7, 7):
        for k in sorted(set(np.geomspace(low, high, rungs).round().astype(int).tolist()) - set(scores)):
            labels = cut(k)[rows]
            scorable = 1 < len(np.unique(labels)) < len(rows)
            scores[k] = silhouette_score(pairs, labels, metric="precomputed") if scorable else -1
        best = max(sorted(scores), key=scores.__getitem__)
        low = max((k for k in scores if k < best), default=best)
        high = min((k for k in scores if k > best), default=best)
    return best
