"""Categories of any size, at any level: a normalised cut of micro-clusters, and trees of merges that check it."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import rel_entr

from distcat.methods import fitted, passes
from distcat.methods.agglomeration import agglomerate, average_linkage, conductance_linkage, cut_tree
from distcat.methods.cuts import normalised_cuts
from distcat.methods.divided import Graph, Vectors
from distcat.methods.groups import Groups, summed_vectors
from distcat.methods.multilevel import contract
from distcat.methods.spectral import MICRO_CLUSTERS, spectral_cut

MICRO_SIZE = 64  # A large archive gets more micro-clusters, of this many images on average.
LEVEL_STEP = 3  # the factor in affinity from one level to the next, and the largest in their numbers of categories
FEWEST_PARTS = 10  # of two images or more, so that a tiny archive can still have several categories


@dataclass(frozen=True)
class Hierarchy:
    """All that does not depend on k.

    micro: (n,) each image's micro-cluster, of m.
    sums: (m, V) of their images' vectors.
    merges: (m - 1, 2) their tree by average linkage.
    affinities: of the merges that then join a level of that tree by conductance linkage, in order.
    """

    micro: np.ndarray
    sums: np.ndarray
    merges: np.ndarray
    affinities: np.ndarray


def build_hierarchy(graph: Graph, vectors: Vectors, seed: int) -> Hierarchy:
    """The vectors are centred on the archive, also where the graph is of a part of it."""
    images = graph.size
    # Past a million images they grow, since the driver holds them and the edges between them.
    count = min(images // MICRO_SIZE, int(16 * images**0.5))
    micro = passes.micro_clusters(graph, max(MICRO_CLUSTERS, count), seed)
    sums = summed_vectors(micro, vectors)
    groups = _groups(graph, micro, sums)
    merges, _ = agglomerate(groups, average_linkage)
    # Enough parts that few span two categories, and few enough that each one's edges are more than noise.
    most = max(images // 5, min(images // 2, FEWEST_PARTS))
    parts = np.clip(min(most, max(4 * images**0.5, images / MICRO_SIZE)), 1, len(groups))
    _, affinities = agglomerate(groups.joined(cut_tree(merges, int(parts))), conductance_linkage)
    return Hierarchy(micro, sums, merges, affinities)


def natural_count(hierarchy: Hierarchy, factor: float = 1) -> int:
    """The groups that are left when no two have the affinity of one category, times `factor`."""
    is_border = np.append(hierarchy.affinities, 0) < fitted.SAME_CATEGORY * factor
    return len(is_border) - int(is_border.argmax())


def levels(hierarchy: Hierarchy) -> dict[str, int]:
    """The number of categories at each granularity. They differ wherever the number of images allows."""
    coarser, normal, finer = (natural_count(hierarchy, LEVEL_STEP**step) for step in (-1, 0, 1))
    images = len(hierarchy.micro)
    if normal == 1:  # No border stands out, and one category would sort nothing. This is the usual rule of thumb.
        normal = round((images / 2) ** 0.5)
    return {
        "coarser": max(min(coarser, normal * 3 // 4), normal // LEVEL_STEP, min(normal - 1, 2), 1),
        "normal": normal,
        "finer": min(max(finer, normal * 5 // 4 + 1), normal * LEVEL_STEP, images),
    }


def split(hierarchy: Hierarchy, graph: Graph, k: int, seed: int) -> np.ndarray:
    """(n,) labels of exactly k categories, 1 <= k <= n."""
    if k == 1:
        return np.zeros(graph.size, np.int32)
    if 2 * k > len(hierarchy.sums):
        return normalised_cuts(passes.gather(graph), k, seed)
    groups = _groups(graph, hierarchy.micro, hierarchy.sums)
    labels = spectral_cut(groups, k, seed)

    # k-means finds round categories. Average linkage follows chains, such as the views of an object that turns.
    chained = cut_tree(hierarchy.merges, k)
    if _severed(groups, chained) < fitted.SEPARATED and _surprise(groups, chained) > _surprise(groups, labels):
        labels = chained

    # Both would sooner cut through a large category than keep a small one apart. Merging without regard to size would
    # not, but where k is far above the natural number, it spends k on strays.
    if k < fitted.OVERSHOOT * natural_count(hierarchy):
        regrouped = _regrouped(groups, labels, k)
        if _severed(groups, regrouped) < fitted.CLEANER * _severed(groups, labels):
            labels = regrouped
    return _polished(graph, labels[hierarchy.micro])


def _groups(graph: Graph, micro: np.ndarray, sums: np.ndarray) -> Groups:
    return Groups(passes.contract(graph, micro), np.bincount(micro), sums)


def _regrouped(groups: Groups, labels: np.ndarray, k: int) -> np.ndarray:
    """The categories divided into parts and merged again without regard to size, with a head start for their own."""
    within, _ = agglomerate(groups, average_linkage, _scaled_across(groups.weights, labels, 0))
    divided = np.column_stack([labels, cut_tree(within, min(round(fitted.PARTS * k), len(groups)))])
    distinct, parts = np.unique(divided, axis=0, return_inverse=True)
    groups = groups.joined(parts)
    merges, _ = agglomerate(
        groups, conductance_linkage, _scaled_across(groups.weights, distinct[:, 0], 1 / fitted.MARGIN)
    )
    return cut_tree(merges, k)[parts]


def _scaled_across(graph: csr_array, labels: np.ndarray, factor: float) -> csr_array:
    """The graph, with its edges between categories multiplied by `factor`."""
    edges = graph.tocoo(copy=True)
    edges.data[labels[edges.row] != labels[edges.col]] *= factor
    return edges.tocsr()


def _kept_shares(groups: Groups, labels: np.ndarray) -> tuple[float, float]:
    """The share of the edge weight that lies within categories, and the share that would by chance."""
    between = contract(groups.weights, labels).astype(float)
    volumes = between.sum(axis=1) / between.sum()
    return min(between.diagonal().sum() / between.sum(), 1), min(volumes @ volumes, 1)


def _surprise(groups: Groups, labels: np.ndarray) -> float:
    """How unlikely it is that chance keeps so much weight within categories (Traag and others, 2015)."""
    kept, by_chance = _kept_shares(groups, labels)
    return rel_entr(kept, by_chance) + rel_entr(1 - kept, 1 - by_chance)


def _severed(groups: Groups, labels: np.ndarray) -> float:
    """The weight between categories, as a share of what chance would put there. One huge category gains nothing."""
    kept, by_chance = _kept_shares(groups, labels)
    return (1 - kept) / max(1 - by_chance, 1e-12)


def _polished(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """Each image joins the category that its edges weigh most, but a category that all would leave stays as it was."""
    voted = passes.vote(graph, labels)
    while len(lost := np.setdiff1d(labels, voted)):
        voted = np.where(np.isin(labels, lost), labels, voted)
    return voted
