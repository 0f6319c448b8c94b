"""Joining pieces into a tree, the most alike first. Only linked groups are compared, so the work is near-linear."""

import heapq

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.neighbours import nearest

LINKS = 32  # the strongest links kept for each piece
LARGE = 400  # images
FAINT = 1e-12  # the weight of a link made up between groups that have none

# Without vectors, every pair counts as this far apart and this spread out, as loose groups of photographs are.
USUAL_GAP, USUAL_SPREAD = 0.25, 0.6


class _Groups:
    """The groups so far, each known by one of its pieces."""

    def __init__(self, ties: csr_array, sizes: np.ndarray, sums: np.ndarray) -> None:
        self.sizes = sizes.astype(np.float64)
        self.means = sums / sizes[:, None].astype(np.float32)
        self.links: dict[int, dict[int, float]] = {piece: {} for piece in range(len(sizes))}
        for piece in self.links:
            row = slice(*ties.indptr[piece : piece + 2])
            others, weights = ties.indices[row], ties.data[row]
            for place in np.argsort(-weights, kind="stable")[: LINKS + 1]:
                if others[place] != piece and weights[place] > 0:
                    self._link(piece, int(others[place]), float(weights[place]))

    def best_partner(self, group: int, size_power: float) -> tuple[float, int]:
        """The highest affinity of a linked group, and that group.

        Affinity is the tie for each image of the smaller side, over how far apart and how spread out the two are.
        Tight groups are views of one thing, so a thin tie joins them; loose ones overlap, so they need a thick one.
        """
        links = self.links[group]
        others, ties = np.fromiter(links, int), np.fromiter(links.values(), float)
        smaller, larger, gap, spread = self._compare(group, others)
        affinities = ties / (smaller**size_power * larger**0.3 * gap * spread**4)
        return float(affinities.max()), int(others[affinities.argmax()])

    def evidence(self, group: int, other: int) -> float:
        """How strongly two linked groups seem one category. Unlike affinity, it has one threshold at every size.

        Only a group's rim has ties to the outside, so a large group needs fewer for each image, and readily takes in
        a small one. That allowance stops growing, or a few stray ties would join any two groups that are large enough.
        """
        smaller, larger, gap, spread = self._compare(group, np.array([other]))
        allowance = np.minimum(larger, LARGE) / np.sqrt(np.minimum(smaller, LARGE))
        return (self.links[group][other] / smaller * allowance / (gap**2 * spread**4)).item()

    def merge(self, kept: int, gone: int) -> None:
        self.sizes[kept] += self.sizes[gone]
        self.means[kept] += (self.means[gone] - self.means[kept]) * (self.sizes[gone] / self.sizes[kept])
        for other, weight in self.links.pop(gone).items():
            del self.links[other][gone]
            if other != kept:
                self._link(kept, other, weight + self.links[kept].get(other, 0))

    def link_islands(self) -> None:
        """Give each group a faint link to the nearest other."""
        groups = np.fromiter(self.links, int)
        blocks = ((block, self.means[block]) for block in np.array_split(groups, len(groups) // 1024 + 1))
        for group, other in zip(self.links, nearest(self.means[groups], groups, blocks, 1)[0].flat, strict=True):
            self._link(group, int(other), FAINT)

    def _compare(self, group: int, others: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each pair's smaller and larger size, the squared distance between its means, and its summed variances."""
        own, sizes = self.sizes[group], self.sizes[others]
        gap, spread = USUAL_GAP, USUAL_SPREAD
        if self.means.shape[1]:
            mean, means = self.means[group], self.means[others]
            squares = np.einsum("gv,gv->g", means, means) + mean @ mean
            gap = squares - 2 * (means @ mean)
            spread = np.maximum(2 - squares, gap / 4)  # Tightness says nothing for two groups that lie far apart.
        return np.minimum(own, sizes), np.maximum(own, sizes), np.maximum(gap, 1e-4), np.maximum(spread, 1e-4)

    def _link(self, group: int, other: int, weight: float) -> None:
        self.links[group][other] = self.links[other][group] = weight


def merge_pieces(
    ties: csr_array, sizes: np.ndarray, sums: np.ndarray, size_power: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """The (m - 1, 2) merges, each as the piece that stays and the one that joins it, and the evidence for each.

    ties: (m, m) weight between pieces. sizes: (m,) their images. sums: (m, V) of their images' unit vectors.
    The higher `size_power`, the sooner small groups merge.
    """
    groups = _Groups(ties, sizes, sums)
    merges: list[tuple[int, int]] = []
    evidence = []
    # An offer is a group's best partner, and the two sizes: it is stale once either has changed.
    offers: list[tuple[float, int, int, float, float]] = []

    def offer(group: int) -> None:
        if groups.links[group]:
            affinity, other = groups.best_partner(group, size_power)
            heapq.heappush(offers, (-affinity, group, other, groups.sizes[group], groups.sizes[other]))

    while len(groups.links) > 1:
        if merges or not any(groups.links.values()):
            groups.link_islands()
        for group in groups.links:
            offer(group)
        while offers:
            _, group, other, size, other_size = heapq.heappop(offers)
            if group not in groups.links or groups.sizes[group] != size:
                continue
            if other in groups.links and groups.sizes[other] == other_size:
                group, other = (group, other) if size >= other_size else (other, group)
                merges.append((group, other))
                evidence.append(groups.evidence(group, other))
                groups.merge(group, other)
            offer(group)
    return np.array(merges, np.int32).reshape(-1, 2), np.array(evidence)
