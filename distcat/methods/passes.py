"""Passes over a divided graph. Each part is worked on alone, and gives back a value for each image or each group."""

import math
from functools import partial

import numpy as np
from scipy.sparse import coo_array, csr_array

from distcat.methods import cuts, multilevel
from distcat.methods.divided import Graph, Subgraph


def micro_clusters(graph: Graph, count: int, seed: int) -> np.ndarray:
    """(n,) labels of about `count` small groups, each within one part."""
    labels, first = np.zeros(graph.size, np.int32), 0
    for images, own in graph.map(partial(_micro_clusters, math.ceil(count / len(graph.loaders)), seed)):
        labels[images] = first + own
        first += own.max() + 1
    return labels


def contract(graph: Graph, labels: np.ndarray) -> csr_array:
    """The graph between groups, each of which lies within one part."""
    parts, size = graph.map(_contract, labels), labels.max() + 1
    weights = np.concatenate([part.data for part in parts])
    ends = tuple(np.concatenate([part.coords[axis] for part in parts]) for axis in (0, 1))
    return csr_array((weights, ends), shape=(size, size))


def gather(graph: Graph) -> csr_array:
    """The whole matrix."""
    everyone = np.arange(graph.size, dtype=np.int32)
    if np.array_equal((first := graph.loaders[0]()).images, everyone):
        return first.matrix
    return contract(graph, everyone)


def vote(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """Each image joins the group that its edges weigh most. Groups may die out."""
    return graph.of_each_image(_vote, labels)


def _micro_clusters(count: int, seed: int, part: Subgraph) -> tuple[np.ndarray, np.ndarray]:
    return part.images, cuts.micro_clusters(part.inner, count, seed)


def _contract(part: Subgraph, labels: np.ndarray) -> coo_array:
    return multilevel.contract(part.matrix, labels[part.nodes]).tocoo()


def _vote(part: Subgraph, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return part.images, multilevel.vote(part.matrix, labels[part.nodes], np.arange(part.owned))[: part.owned]
