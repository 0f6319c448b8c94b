"""Categories of any size, at any level: normalised cuts into small pieces, then a tree of merges."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.cuts import normalised_cuts
from distcat.methods.graph import Matches
from distcat.methods.merging import merge_pieces
from distcat.methods.multilevel import contract, membership, renumber, vote

SAME_CATEGORY = 8.0  # the evidence above which a merge joins two parts of one category
LEVEL_STEP = 3  # the factor in evidence from one level to the next, and the largest in their numbers of categories
MAX_DIRECT = 50_000  # images; above this the tree alone answers, so that another k stays quick
CLEARLY_BETTER = 0.6  # the tree replaces the direct cut when it does at most this share of the damage


@dataclass(frozen=True)
class Hierarchy:
    """pieces: (n,) each image's piece, of m. merges (m - 1, 2) and evidence (m - 1,) come from `merge_pieces`."""

    pieces: np.ndarray
    merges: np.ndarray
    evidence: np.ndarray


def build_hierarchy(graph: csr_array, matches: Matches, vectors: np.ndarray, seed: int) -> Hierarchy:
    """`vectors` is (n, V) of unit length, and V may be 0."""
    nodes = graph.shape[0]
    count = int(max(min(nodes / 5, 3 * nodes**0.5), nodes / 64, min(nodes, 3)))
    pieces = normalised_cuts(graph, count, seed)
    sums = np.zeros((count, vectors.shape[1]), np.float32)
    for start in range(0, nodes, step := 1 << 16):
        sums += membership(pieces[start : start + step], count).T @ vectors[start : start + step].astype(np.float32)
    return Hierarchy(pieces, *merge_pieces(contract(close_ties(graph), pieces), np.bincount(pieces), sums))


def levels(hierarchy: Hierarchy) -> dict[str, int]:
    """The number of categories at each granularity. They differ wherever the number of images allows."""
    coarser, normal, finer = (
        1 + int(np.sum(hierarchy.evidence < SAME_CATEGORY * LEVEL_STEP**step)) for step in (-1, 0, 1)
    )
    return {
        "coarser": max(min(coarser, normal * 3 // 4), normal // LEVEL_STEP, min(normal - 1, 2), 1),
        "normal": normal,
        "finer": min(max(finer, normal * 5 // 4 + 1), normal * LEVEL_STEP, len(hierarchy.pieces)),
    }


def split(hierarchy: Hierarchy, graph: csr_array, k: int, seed: int) -> np.ndarray:
    """(n,) labels of exactly k categories, 1 <= k <= n.

    Where categories are of like size, one normalised cut places their borders better than a series of merges. Where
    they are not, it runs through the large ones, which shows in how many close ties it severs.
    """
    if k > len(hierarchy.merges) + 1:
        return normalised_cuts(graph, k, seed)
    nodes = graph.shape[0]
    merged = vote(graph, merged_to(hierarchy, k), np.arange(nodes))
    if nodes > MAX_DIRECT:
        return merged
    direct = normalised_cuts(graph, k, seed)
    return merged if _damage(graph, merged) <= CLEARLY_BETTER * _damage(graph, direct) else direct


def merged_to(hierarchy: Hierarchy, k: int) -> np.ndarray:
    """(n,) labels after the merges that leave k groups."""
    groups = np.arange(len(hierarchy.merges) + 1)
    for kept, gone in hierarchy.merges[: len(groups) - k][::-1].tolist():
        groups[gone] = groups[kept]
    return renumber(groups)[hierarchy.pieces]


def close_ties(graph: csr_array) -> csr_array:
    """The weights to the fourth power, which leaves mostly the pairs that rank each other among their first few."""
    return csr_array((graph.data**4, graph.indices, graph.indptr), shape=graph.shape)


def _damage(graph: csr_array, labels: np.ndarray) -> float:
    """The close ties severed, for each pair of images kept together."""
    ties = close_ties(graph).tocoo()
    return ties.data[labels[ties.row] != labels[ties.col]].sum() / np.square(np.bincount(labels), dtype=float).sum()
