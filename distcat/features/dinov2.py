"""DINOv2's patch tokens as local features, and its class token with their mean as the whole-image vector."""

import os
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from distcat.features.backbones import BACKBONES, Backbone, Features
from distcat.settings import FeatureSettings

PATCH = BACKBONES["dinov2"].patch  # pixels along a patch's side
PATCH_WEIGHT = 0.4  # The length of the patches' mean beside the class token's 1. Scenes need it, and breeds do not.
LONGEST = 3  # A very long picture may have this many times the patches of a square one.


class Dinov2(Backbone):
    """Runs a graph from `prepare_model` on the calling thread. Several threads may share one instance."""

    def __init__(self, settings: FeatureSettings, model: bytes) -> None:
        super().__init__(settings, model)
        self._session = one_thread_session(model)
        self._width = self._session.get_outputs()[0].shape[-1]
        self._projection = projection(self._width, settings.dimensions)

    @staticmethod
    def prepare(settings: FeatureSettings) -> bytes:
        from distcat.features.dinov2_model import prepare_model

        return prepare_model(settings)

    def describe(self, pixels: np.ndarray) -> Features:
        """Features of (h, w, 3) uint8 RGB pixels, with the patches most like the class token first."""
        columns, rows = self.frame(self.settings, pixels.shape[1], pixels.shape[0])
        resized = resize(pixels, columns, rows)
        if is_blank(resized):
            descriptors = np.zeros((0, self._projection.shape[1]), np.int8)
            return Features(descriptors, np.zeros((0, 2), np.float32), np.zeros(self._width, np.float16))
        kept, descriptors, vector = self.reduced(self.tokens(resized))
        return Features(descriptors.astype(np.int8), self.positions(columns, rows)[kept], vector.astype(np.float16))

    def reduced(self, tokens: Any, library: ModuleType = np) -> tuple[Any, Any, Any]:
        """The numbers of the patches to keep, their descriptors, and the vector. The `library` is NumPy or PyTorch."""
        class_token, patches = tokens[0], tokens[1:]
        kept = library.argsort(-patches @ class_token, stable=True)[: self.settings.max_features]
        projected = patches[kept] @ self._projection
        descriptors = (projected * (127 / library.amax(abs(projected), 1)[:, None])).round()
        return kept, descriptors, _unit(self.pooled(class_token, patches))

    @classmethod
    def frame(cls, settings: FeatureSettings, width: int, height: int) -> tuple[int, int]:
        """The columns and rows of patches: about as many as the square of `side` has, in the picture's own shape."""
        side, aspect = settings.side // PATCH, max(width, height) / min(width, height)
        short = round(side / aspect**0.5)
        long = round(side**2 / max(short, 1))
        if short < side // 2:  # A strip would be left too thin to make anything out.
            short = side // 2
            long = min(round(short * aspect), LONGEST * side**2 // short)
        return (long, short) if width >= height else (short, long)

    def positions(self, columns: int, rows: int) -> np.ndarray:
        """(patches, 2) their centres, row by row."""
        row, column = np.divmod(np.arange(columns * rows), columns)
        return ((np.column_stack([column, row]) + 0.5) / np.hypot(columns, rows)).astype(np.float32)

    def pooled(self, class_token: np.ndarray, patches: np.ndarray) -> np.ndarray:
        return class_token + PATCH_WEIGHT * _unit(patches.mean(0))

    def tokens(self, resized: np.ndarray) -> np.ndarray:
        """(1 + patches, width) of unit length: the class token, then the patches row by row."""
        tokens = self._session.run(None, {"pixels": resized})[0][0]
        return tokens / np.linalg.norm(tokens, axis=1, keepdims=True)


def one_thread_session(model: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def resize(pixels: np.ndarray, columns: int, rows: int, patch: int = PATCH) -> np.ndarray:
    """The whole image, in so many patches."""
    return np.asarray(Image.fromarray(pixels).resize((columns * patch, rows * patch), Image.Resampling.BICUBIC))


def _unit(vector: Any) -> Any:
    return vector / (vector @ vector) ** 0.5


def is_blank(pixels: np.ndarray) -> bool:
    """Whether the image is one colour, give or take the rounding of a lossy format."""
    # One axis at a time is many times faster than both at once.
    darkest, brightest = pixels.min(axis=0).min(axis=0), pixels.max(axis=0).max(axis=0)
    return bool((brightest - darkest).max() <= 2)


def projection(width: int, dimensions: int) -> np.ndarray:
    """(width, dimensions), random and orthogonal: as good as PCA here, with nothing to fit to an archive."""
    # NumPy promises that RandomState's stream never changes, so images added later meet the same matrix.
    noise = np.random.RandomState(0).standard_normal((width, dimensions))
    left, _, right = np.linalg.svd(noise, full_matrices=False)
    return (left @ right).astype(np.float32)
