"""How surely an image belongs to its category, and how unlike the rest of the archive it is."""

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.graph import Matches
from distcat.methods.multilevel import membership
from distcat.settings import CutSettings


def confidence(graph: csr_array, matches: Matches, labels: np.ndarray) -> np.ndarray:
    """(n,) from 0 to 1: the share of an image's edge weight that stays in its category."""
    members = membership(labels, labels.max() + 1)
    return (graph @ members * members).sum(axis=1) / np.maximum(graph.sum(axis=1), 1e-12)


def outlier_scores(matches: Matches, settings: CutSettings) -> np.ndarray:
    """(n,) from 0 to 1."""
    nearest = np.where(matches.neighbours >= 0, matches.distances, np.inf)[:, :5]
    return np.minimum(nearest**2 / 2, 1).mean(axis=1) if nearest.size else np.ones(len(nearest), np.float32)
