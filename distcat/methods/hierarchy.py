"""Categories of any size, at any level: normalised cuts into small pieces, then a tree of merges."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.cuts import eigengap, normalised_cuts
from distcat.methods.graph import Matches


@dataclass(frozen=True)
class Hierarchy:
    """counts: (3,) the coarser, normal and finer numbers of categories."""

    counts: np.ndarray


def build_hierarchy(graph: csr_array, matches: Matches, vectors: np.ndarray, seed: int) -> Hierarchy:
    k = eigengap(graph, seed)
    return Hierarchy(np.clip([k // 2, k, 2 * k], 1, graph.shape[0]))


def levels(hierarchy: Hierarchy) -> dict[str, int]:
    return dict(zip(("coarser", "normal", "finer"), hierarchy.counts.tolist(), strict=True))


def split(hierarchy: Hierarchy, graph: csr_array, k: int, seed: int) -> np.ndarray:
    return normalised_cuts(graph, k, seed)
