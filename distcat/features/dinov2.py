"""DINOv2's patch tokens as local features, and their mean with its class token as the whole-image vector."""

import os
from typing import Any

import numpy as np
from PIL import Image

from distcat.features.record import Features
from distcat.settings import PATCH, FeatureSettings


class Dinov2:
    """Runs a graph from `prepare_model` on the calling thread. Several threads may share one instance."""

    def __init__(self, settings: FeatureSettings, model: bytes) -> None:
        self._session = one_thread_session(model)
        self._settings = settings
        self._width = self._session.get_outputs()[0].shape[-1]
        self._projection = _projection(self._width, settings.dimensions)
        grid, late = settings.side // PATCH, late_patches(settings)
        self._positions = ((np.stack([late % grid, late // grid], axis=1) + 0.5) / (grid * 2**0.5)).astype(np.float32)
        self._centre_weights = np.exp(-4 * _remoteness(grid)[late])

    def __call__(self, pixels: np.ndarray) -> Features:
        """Features of (h, w, 3) uint8 RGB pixels, with the patches most like the class token first."""
        square = squash(pixels, self._settings.side)
        if _blank(square):
            descriptors = np.zeros((0, self._projection.shape[1]), np.int8)
            return Features(descriptors, np.zeros((0, 2), np.float32), np.zeros(self._width, np.float16))
        tokens = self.tokens(square)
        class_token, patches = tokens[0], tokens[1:]
        kept = np.argsort(-patches @ class_token, kind="stable")[: self._settings.max_features]
        projected = patches[kept] @ self._projection
        descriptors = np.round(projected * (127 / np.abs(projected).max(axis=1, keepdims=True))).astype(np.int8)
        # Mostly the patches' mean, weighted towards the centre: it tells scenes apart better than the class token does.
        mean = self._centre_weights @ patches
        vector = mean / np.linalg.norm(mean) + 0.25 * class_token
        return Features(descriptors, self._positions[kept], (vector / np.linalg.norm(vector)).astype(np.float16))

    def tokens(self, square: np.ndarray) -> np.ndarray:
        """(1 + patches, width) of unit length: the class token, then the late patches row by row."""
        tokens = self._session.run(None, {"pixels": square})[0][0]
        return tokens / np.linalg.norm(tokens, axis=1, keepdims=True)


def one_thread_session(model: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def squash(pixels: np.ndarray, side: int) -> np.ndarray:
    """The whole image as a square."""
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC))


def late_patches(settings: FeatureSettings) -> np.ndarray:
    """The numbers, row by row, of the patches that go through the whole network."""
    return np.sort(np.argsort(_remoteness(settings.side // PATCH), kind="stable")[: settings.late_patches])


def _remoteness(grid: int) -> np.ndarray:
    """Each patch's squared distance from the centre, where the middle of an edge has 1."""
    squares = (2 * np.arange(grid) - grid + 1) ** 2
    return ((squares[:, None] + squares) / grid**2).ravel().astype(np.float32)


def _blank(square: np.ndarray) -> bool:
    """Whether the image is one colour, give or take the rounding of a lossy format."""
    extremes = (
        square.min(axis=0).min(axis=0),
        square.max(axis=0).max(axis=0),
    )  # many times faster than both axes at once
    return bool((extremes[1] - extremes[0]).max() <= 2)


def _projection(width: int, dimensions: int) -> np.ndarray:
    """(width, dimensions), random and orthogonal: as good as PCA here, with nothing to fit to an archive."""
    # NumPy promises that RandomState's stream never changes, so images added later meet the same matrix.
    noise = np.random.RandomState(0).standard_normal((width, dimensions))
    left, _, right = np.linalg.svd(noise, full_matrices=False)
    return (left @ right).astype(np.float32)
