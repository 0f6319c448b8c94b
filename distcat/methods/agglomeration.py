"""Agglomerative clustering of groups, the most alike first. Only linked groups are compared, so it is near-linear."""

import heapq
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.groups import Groups, nearest_others, unit_rows
from distcat.methods.multilevel import renumber

LINKS = 64  # the strongest links kept for each group at the start, which bounds the memory
FAINT = 1e-12  # the weight of a link made up between groups that have none

# The affinity of one group to others, from the edge weights to them, its volume, theirs, and their vectors' cosines.
Linkage = Callable[[np.ndarray, float, np.ndarray, np.ndarray], np.ndarray]


def average_linkage(weights: np.ndarray, volume: float, volumes: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """Paris (Bonald and others, 2018). Large groups merge last, so sizes come out even."""
    return weights / (volume * volumes)


def conductance_linkage(weights: np.ndarray, volume: float, volumes: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """The normalised cut between the two groups, times their cosine's odds. Neither factor prefers any size."""
    cosines = cosines.clip(0.01, 0.99)
    return (weights / volume + weights / volumes) * cosines / (1 - cosines)


def agglomerate(groups: Groups, linkage: Linkage, links: csr_array | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The (m - 1, 2) merges, each as the group that stays and the one that joins it, and the affinity of each.

    `links` stands in for the groups' weights between them, but not in their volumes.
    """
    forest = _Forest(groups, groups.weights if links is None else links)
    merges: list[tuple[int, int]] = []
    affinities = []
    # An offer is a group's best partner, and the two sizes: it is stale once either has changed.
    offers: list[tuple[float, int, int, int, int]] = []

    def offer(group: int) -> None:
        if forest.links[group]:
            affinity, other = forest.best_partner(group, linkage)
            heapq.heappush(offers, (-affinity, group, other, forest.sizes[group], forest.sizes[other]))

    while len(forest.links) > 1:
        if merges or not any(forest.links.values()):
            forest.link_islands()
        for group in forest.links:
            offer(group)
        while offers:
            cost, group, other, size, other_size = heapq.heappop(offers)
            if group not in forest.links or forest.sizes[group] != size:
                continue
            if other in forest.links and forest.sizes[other] == other_size:
                group, other = (group, other) if size >= other_size else (other, group)
                merges.append((group, other))
                affinities.append(-cost)
                forest.merge(group, other)
            offer(group)
    return np.array(merges, np.int32).reshape(-1, 2), np.array(affinities)


def cut_tree(merges: np.ndarray, k: int) -> np.ndarray:
    """(m,) labels of the k groups that the first m - k merges leave."""
    labels = np.arange(len(merges) + 1)
    for kept, gone in merges[: len(labels) - k][::-1].tolist():
        labels[gone] = labels[kept]
    return renumber(labels)


class _Forest:
    """The groups so far, each known by the number of one that it started from."""

    def __init__(self, groups: Groups, links: csr_array) -> None:
        self.sizes = groups.sizes.astype(int).tolist()
        self.volumes = np.maximum(groups.weights.sum(axis=1, dtype=float), FAINT**0.5)
        self.sums, self.directions = groups.sums.copy(), unit_rows(groups.sums)
        self.links: dict[int, dict[int, float]] = {group: {} for group in range(len(groups))}
        for group in self.links:
            row = slice(*links.indptr[group : group + 2])
            others, weights = links.indices[row], links.data[row]
            strongest = np.argsort(-weights, kind="stable")[: LINKS + 1]
            for other, weight in zip(others[strongest].tolist(), weights[strongest].tolist(), strict=True):
                if other != group and weight > 0:
                    self._link(group, other, weight)

    def best_partner(self, group: int, linkage: Linkage) -> tuple[float, int]:
        """The highest affinity of a linked group, and that group."""
        links = self.links[group]
        others, weights = np.fromiter(links, int), np.fromiter(links.values(), float)
        cosines = self.directions[others] @ self.directions[group]
        affinities = linkage(weights, self.volumes[group], self.volumes[others], cosines)
        return float(affinities.max()), int(others[affinities.argmax()])

    def merge(self, kept: int, gone: int) -> None:
        self.sizes[kept] += self.sizes[gone]
        self.volumes[kept] += self.volumes[gone]
        self.sums[kept] += self.sums[gone]
        self.directions[kept] = unit_rows(self.sums[kept])
        for other, weight in self.links.pop(gone).items():
            del self.links[other][gone]
            if other != kept:
                self._link(kept, other, weight + self.links[kept].get(other, 0))

    def link_islands(self) -> None:
        """Give each group a faint link to the nearest other."""
        groups = np.fromiter(self.links, int)
        for group, other in zip(self.links, groups[nearest_others(self.directions[groups], 1)].flat, strict=True):
            self._link(group, int(other), FAINT)

    def _link(self, group: int, other: int, weight: float) -> None:
        self.links[group][other] = self.links[other][group] = weight
