"""The features that a run of format 1 holds. Its queries and added images must be described in the same way."""

import numpy as np

from distcat.features.dinov2 import PATCH, Dinov2
from distcat.settings import FeatureSettings


class CentralDinov2(Dinov2):
    """The picture is squashed to a square, and only the `late_patches` nearest its centre come out of the network."""

    @classmethod
    def frame(cls, settings: FeatureSettings, width: int, height: int) -> tuple[int, int]:
        return settings.side // PATCH, settings.side // PATCH

    def positions(self, columns: int, rows: int) -> np.ndarray:
        return super().positions(columns, rows)[late_patches(self.settings)]

    def pooled(self, class_token: np.ndarray, patches: np.ndarray) -> np.ndarray:
        remoteness = _remoteness(self.settings.side // PATCH)[late_patches(self.settings)]
        mean = np.exp(-4 * remoteness) @ patches
        return mean / np.linalg.norm(mean) + 0.25 * class_token


def late_patches(settings: FeatureSettings) -> np.ndarray:
    """The numbers, row by row, of the patches that go through the whole network."""
    return np.sort(np.argsort(_remoteness(settings.side // PATCH), kind="stable")[: settings.late_patches])


def _remoteness(grid: int) -> np.ndarray:
    """Each patch's squared distance from the centre, where the middle of an edge has 1."""
    squares = (2 * np.arange(grid) - grid + 1) ** 2
    return ((squares[:, None] + squares) / grid**2).ravel().astype(np.float32)
