"""The inverted file that narrows a large search: partitions, which are stored, and the short lists within them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import leaves_list, ward

from distcat.methods.codebook import fit_kmeans
from distcat.methods.groups import unit_rows
from distcat.methods.multilevel import membership, renumber
from distcat.methods.neighbours import Nearest, Search, nearest

LIST_IMAGES = 128  # on average
_TOO_FAR = 1.1  # A list is dropped where its centre is this many times as far as the query's last candidate.
_FIRST_LISTS = 2
_CHOICE = 12  # A query chooses its lists from this many times as many,
_FEWEST_PARTITIONS = 24  # and from at least so many of its nearest partitions.
_ITERATIONS = 6  # of each k-means
_EXACT_LENGTH = 2000  # Rounded vectors no longer than this have dot products that float32 holds exactly.

Lists = Iterable[tuple[int, np.ndarray, np.ndarray]]  # A list's number, its images' numbers, and their vectors.


@dataclass(frozen=True)
class Quantiser:
    """The centres of the partitions and of the lists. Partition p has the lists from starts[p] to starts[p + 1]."""

    partitions: np.ndarray
    lists: np.ndarray
    starts: np.ndarray

    def probes(self, queries: np.ndarray, count: int) -> Nearest:
        """(Q, count) each query's nearest lists, padded with -1, and the distances to their centres."""
        nobody, numbers = np.full(len(queries), -1), np.arange(len(self.lists))
        blocks = ((block, self.partitions[block]) for block in _runs(len(self.partitions), 512))
        near = max(math.ceil(_CHOICE * count * len(self.partitions) / len(self.lists)), _FEWEST_PARTITIONS)
        search = Search(queries, nobody, count)
        for partition, askers in _askers(nearest(queries, nobody, blocks, near)[0]).items():
            own = slice(*self.starts[partition : partition + 2])
            search.compare(numbers[own], self.lists[own], askers)
        return search.found()


def nearest_in_lists(
    queries: np.ndarray, own: np.ndarray, probes: Nearest, read: Callable[[np.ndarray], Lists], count: int
) -> Nearest:
    """As `nearest`, with each query's candidates from the lists that it probes. `read` is told which are wanted.

    After its first lists, a query drops those that lie far beyond the candidates that it has by then.
    """
    search, (lists, distances) = Search(queries, own, count), probes
    for some in slice(_FIRST_LISTS), slice(_FIRST_LISTS, None):
        is_near = distances[:, some] <= _TOO_FAR * search.found()[1][:, -1:]
        askers = _askers(np.where(is_near, lists[:, some], -1))
        for number, block, vectors in read(np.fromiter(askers, int)):
            search.compare(block, vectors, askers[number])
    return search.found()


def _askers(probes: np.ndarray) -> dict[int, np.ndarray]:
    """For each number that is probed, in order, the queries that do."""
    entries = np.argsort(probes, axis=None, kind="stable")[(probes < 0).sum() :]
    wanted, starts = np.unique(probes.flat[entries], return_index=True)
    return dict(zip(wanted.tolist(), np.split(entries // max(probes.shape[1], 1), starts[1:]), strict=False))


def learn_partitions(sample: np.ndarray, partitions: int, seed: int) -> np.ndarray:
    """Their centres, in an order in which neighbours tend to be near each other.

    The k-means is spherical: all centres have one length. Where categories outnumber partitions, a short centre would
    be the nearest for every category that has none of its own, and take in a large part of the archive.
    """
    length = np.linalg.norm(sample, axis=1).max()
    centres = length * unit_rows(np.random.default_rng(seed).choice(sample, partitions, replace=False))
    for _ in range(_ITERATIONS):
        homes = np.concatenate([nearest_partition(sample[block], centres) for block in _runs(len(sample), 2048)])
        is_used = np.bincount(homes, minlength=partitions) > 0
        centres[is_used] = length * unit_rows(membership(homes, partitions).T @ sample)[is_used]
    return centres[leaves_list(ward(centres))] if partitions > 1 else centres


def learn_lists(vectors: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Of one partition: each vector's list, and the lists' centres. None is empty."""
    fitted = fit_kmeans(
        vectors, math.ceil(len(vectors) / LIST_IMAGES), seed, init="random", n_init=1, max_iter=_ITERATIONS
    )
    return renumber(fitted.labels_), fitted.cluster_centers_[np.unique(fitted.labels_)]


def nearest_partition(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The arithmetic is on whole numbers: BLAS rounds a row by its place in the batch, which file order decides."""
    scale = _EXACT_LENGTH / 2 / max(float(np.linalg.norm(centres, axis=1).max()), 1e-9)
    rounded = np.round(centres * scale)
    costs = np.round(vectors * scale) @ (-2 * rounded.T)
    costs += np.einsum("cd,cd->c", rounded, rounded)
    return costs.argmin(axis=1).astype(np.int32)


def _runs(size: int, step: int) -> list[np.ndarray]:
    return np.array_split(np.arange(size), math.ceil(size / step))
