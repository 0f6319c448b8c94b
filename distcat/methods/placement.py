"""Putting new images among existing categories."""

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.graph import Matches
from distcat.methods.multilevel import membership
from distcat.settings import CutSettings


def place(graph: csr_array, matches: Matches, labels: np.ndarray, settings: CutSettings, seed: int) -> np.ndarray:
    """Labels for every image. Those of -1 are the new ones; the others never change."""
    new, placed = labels < 0, labels.copy()
    placed[new] = (graph[new][:, ~new] @ membership(labels[~new], labels.max() + 1)).argmax(axis=1)
    return placed
