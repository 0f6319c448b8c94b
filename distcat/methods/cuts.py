"""Normalised cuts (Shi and Malik, 2000) in near-linear time: coarsen the graph, cut it spectrally, then refine.

Nothing dense is larger than MAX_DENSE squared, whatever the numbers of nodes and groups.
"""

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from distcat.methods.multilevel import coarsen, contract, refine, renumber

MIN_DENSE, MAX_DENSE = 800, 4000  # nodes of the graph that is cut spectrally
NODES_PER_GROUP = 4  # what the spectral cut gets, within those limits


def normalised_cuts(graph: csr_array, k: int, seed: int) -> np.ndarray:
    """(n,) labels of exactly k groups, 1 <= k <= n, for a symmetric graph with weights of at least 0.

    Nodes without edges say nothing about the cut. They join the smallest group, unless k leaves no other way.
    """
    linked = graph.sum(axis=1) > 0
    count = int(linked.sum())
    labels = np.zeros(len(linked), np.int32)
    if k >= count:
        labels[np.argsort(~linked, kind="stable")] = np.minimum(np.arange(len(linked)), k - 1)
        return labels
    labels[linked] = _cut_linked(_subgraph(graph, linked), k, seed)
    labels[~linked] = np.bincount(labels[linked]).argmin()
    return labels


def micro_clusters(graph: csr_array, count: int, seed: int) -> np.ndarray:
    """(n,) labels of up to `count` small, well-knit groups, or of the graph's components where those are more.

    Nodes without edges join the smallest group.
    """
    linked = graph.sum(axis=1) > 0
    labels = np.zeros(len(linked), np.int32)
    if not linked.any():
        return labels
    graph = _subgraph(graph, linked)
    count = max(count, _components(graph)[0])
    found = np.arange(graph.shape[0])
    for groups in coarsen(graph, count, 3 * count // 4, seed)[1]:
        found = groups[found]
    labels[linked] = found
    labels[~linked] = np.bincount(found).argmin()
    return labels


def leading_eigenvectors(graph: csr_array, k: int) -> np.ndarray:
    """(n, k), of the normalised graph.

    The solver is dense, so it finds every repeat of an eigenvalue, as a graph in several components needs.
    """
    return linalg.eigh(_normalised(graph), driver="evd", overwrite_a=True)[1][:, -k:]


def cut_value(graph: csr_array, labels: np.ndarray) -> float:
    """The sum, over groups, of the share of a group's edge weight that leaves it."""
    between = contract(graph, renumber(labels))
    volumes = between.sum(axis=1)
    return float(np.sum(1 - between.diagonal()[volumes > 0] / volumes[volumes > 0]))


def eigengap(graph: csr_array, seed: int) -> int:
    """The number of groups after which the normalised graph's eigenvalues fall most."""
    graph = _subgraph(graph, graph.sum(axis=1) > 0)
    nodes = graph.shape[0]
    if nodes < 4:
        return 1
    size = int(np.clip(nodes // 10, 2 * MIN_DENSE, MAX_DENSE))
    components = _components(graph)[0]
    if components >= size // 2:
        return components
    coarse = coarsen(graph, size, size // 2, seed)[0][-1]
    values = linalg.eigvalsh(_normalised(coarse))[::-1]
    gaps = -np.diff(values[: max(components, len(values) // 2) + 1])
    return int(gaps[components - 1 :].argmax()) + components


def _subgraph(graph: csr_array, kept: np.ndarray) -> csr_array:
    return graph if kept.all() else graph[kept][:, kept]


def _components(graph: csr_array) -> tuple[int, np.ndarray]:
    """Strong components are the same on a symmetric graph, and need no transposed copy."""
    return connected_components(graph if graph.data.all() else graph > 0, connection="strong")


def _cut_linked(graph: csr_array, k: int, seed: int) -> np.ndarray:
    count, components = _components(graph)
    if count >= k:  # any grouping of whole components cuts nothing: keep the largest apart
        places = np.argsort(np.argsort(-np.bincount(components), kind="stable"))
        return np.minimum(places[components], k - 1)
    if 2 * k > MAX_DENSE:
        graphs, groups = coarsen(graph, k, k, seed)
        labels = refine(graphs[-1], np.arange(k))
    else:
        size = int(np.clip(NODES_PER_GROUP * k, MIN_DENSE, MAX_DENSE))
        graphs, groups = coarsen(graph, size, 3 * size // 4, seed)
        labels = refine(graphs[-1], _spectral_cut(graphs[-1], k))
    for finer, group in zip(graphs[-2::-1], groups[::-1], strict=True):
        labels = refine(finer, labels[group])
    return labels


def _normalised(graph: csr_array) -> np.ndarray:
    weights = graph.toarray().astype(np.float32)
    scales = weights.sum(axis=1) ** -0.5
    return weights * scales * scales[:, None]


def _spectral_cut(graph: csr_array, k: int) -> np.ndarray:
    """The k leading eigenvectors, turned so that each points at one group, by pivoted QR."""
    vectors = leading_eigenvectors(graph, k)
    anchors = linalg.qr(vectors.T, mode="r", pivoting=True)[1][:k]
    left, _, right = linalg.svd(vectors[anchors].T)
    labels = (vectors @ (left @ right)).argmax(axis=1)
    labels[anchors] = np.arange(k)
    return labels
