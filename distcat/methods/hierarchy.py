"""Categories of any size, at any level: normalised cuts into small pieces, then a tree of merges."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.cuts import normalised_cuts
from distcat.methods.merging import merge_pieces
from distcat.methods.multilevel import contract, membership, renumber, vote

SAME_CATEGORY = 12.0  # the evidence above which a merge joins two parts of one category
LEVEL_STEP = 3  # the factor in evidence from one level to the next, and the largest in their numbers of categories
FORCED_SIZE_POWER = 1.25
MAX_DIRECT = 50_000  # images; above this a tree that is not blurred answers alone, so that another k stays quick
CLEARLY_BETTER = 0.55  # the tree replaces the direct cut when it severs this share as much for each pair kept
BLURRED = 0.1  # a tree that severs more of the close ties has found no borders, and has grown one huge group


@dataclass(frozen=True)
class Hierarchy:
    """A tree over m pieces.

    pieces: (n,) each image's piece.
    merges: (m - 1, 2) in order, the piece that stays and the one that joins it.
    counts: (3,) the categories that the coarser, normal and finer thresholds leave.
    """

    pieces: np.ndarray
    merges: np.ndarray
    counts: np.ndarray


def build_hierarchy(graph: csr_array, vectors: Iterable[tuple[np.ndarray, np.ndarray]], seed: int) -> Hierarchy:
    """`vectors` yields blocks of images' numbers and their float16 unit vectors. It is empty where there are none."""
    nodes = graph.shape[0]
    # Enough pieces that few span two categories, and few enough that each one's ties are more than noise.
    count = int(max(min(nodes / 5, 4 * nodes**0.5), nodes / 64, min(nodes, 3)))
    pieces = normalised_cuts(graph, count, seed)
    # In float64 these sums are exact, so the blocks' order cannot matter.
    parts = (membership(pieces[numbers], count).T @ block.astype(np.float64) for numbers, block in vectors)
    sums = sum(parts, start=next(parts, np.zeros((count, 0)))).astype(np.float32)
    ties = contract(close_ties(graph), pieces)
    merges, evidence = merge_pieces(ties, np.bincount(pieces), sums)
    groups = [count - _merges_to_keep(evidence, SAME_CATEGORY * LEVEL_STEP**step) for step in (-1, 0, 1)]
    # Past the normal level each merge joins what differs, and misplaces its smaller side. So the small go sooner there,
    # or bursts of one scene would keep categories to themselves while large classes had to share one.
    natural, normal = merges[: count - groups[1]], _merged(np.arange(count), merges, groups[1])
    sums = membership(normal, groups[1]).T @ sums
    forced = merge_pieces(contract(ties, normal), np.bincount(normal[pieces]), sums, FORCED_SIZE_POWER)[0]
    merges = np.vstack([natural, np.delete(np.arange(count, dtype=np.int32), natural[:, 1])[forced]])
    return Hierarchy(pieces, merges, np.array([_voted(pieces, merges, graph, k).max() + 1 for k in groups]))


def levels(hierarchy: Hierarchy) -> dict[str, int]:
    """The number of categories at each granularity. They differ wherever the number of images allows."""
    coarser, normal, finer = hierarchy.counts.tolist()
    if normal == 1:  # No border stands out, and one category would sort nothing. This is the usual rule of thumb.
        normal = round((len(hierarchy.pieces) / 2) ** 0.5)
    return {
        "coarser": max(min(coarser, normal * 3 // 4), normal // LEVEL_STEP, min(normal - 1, 2), 1),
        "normal": normal,
        "finer": min(max(finer, normal * 5 // 4 + 1), normal * LEVEL_STEP, len(hierarchy.pieces)),
    }


def split(hierarchy: Hierarchy, graph: csr_array, k: int, seed: int) -> np.ndarray:
    """(n,) labels of exactly k categories, 1 <= k <= n.

    Where categories are of like size, one normalised cut places their borders better than a series of merges. Where
    they are not, it runs through the large ones, which shows in the close ties that it severs.
    """
    if k > len(hierarchy.merges) + 1:
        return normalised_cuts(graph, k, seed)
    merged = cut_tree(hierarchy, graph, k)
    severed = _severed(graph, merged)
    if severed <= BLURRED and graph.shape[0] > MAX_DIRECT:
        return merged
    direct = normalised_cuts(graph, k, seed)
    is_better = severed / _pairs(merged) <= CLEARLY_BETTER * _severed(graph, direct) / _pairs(direct)
    return merged if severed <= BLURRED and is_better else direct


def cut_tree(hierarchy: Hierarchy, graph: csr_array, k: int) -> np.ndarray:
    """(n,) labels of exactly k of the tree's groups, for k up to the number of pieces.

    A group whose members all vote to leave was no category, so one more merge is undone in its place.
    """
    groups = k
    for _ in range(8):
        labels = _voted(hierarchy.pieces, hierarchy.merges, graph, groups)
        if (missing := k - 1 - labels.max()) == 0:
            return labels
        groups = np.clip(groups + missing, k, len(hierarchy.merges) + 1)
    return _merged(hierarchy.pieces, hierarchy.merges, k)


def close_ties(graph: csr_array) -> csr_array:
    """The weights to the fourth power, which leaves mostly the pairs that rank each other among their first few."""
    return csr_array((graph.data**4, graph.indices, graph.indptr), shape=graph.shape)


def _merges_to_keep(evidence: np.ndarray, threshold: float) -> int:
    """The run of merges, from the first, with the most support. No one merge counts for more than 1 either way."""
    support = np.log(np.clip(evidence / threshold, 1 / np.e, np.e))
    return int(np.append(0, support.cumsum()).argmax())


def _merged(pieces: np.ndarray, merges: np.ndarray, k: int) -> np.ndarray:
    groups = np.arange(len(merges) + 1)
    for kept, gone in merges[: len(groups) - k][::-1].tolist():
        groups[gone] = groups[kept]
    return renumber(groups)[pieces]


def _voted(pieces: np.ndarray, merges: np.ndarray, graph: csr_array, k: int) -> np.ndarray:
    return renumber(vote(graph, _merged(pieces, merges, k), np.arange(len(pieces))))


def _severed(graph: csr_array, labels: np.ndarray) -> float:
    """The share of the close ties that runs between categories."""
    between = contract(close_ties(graph), labels).tocoo()
    return between.data[between.row != between.col].sum() / max(between.data.sum(), 1e-30)


def _pairs(labels: np.ndarray) -> float:
    """Of images that are kept together."""
    return np.square(np.bincount(labels), dtype=float).sum()
