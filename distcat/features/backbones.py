"""What every backbone offers, and the table of those that there are. Nothing else asks which one a run uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from distcat.settings import FeatureSettings


class Features(NamedTuple):
    """Of one picture. One with nothing to describe has no rows, but keeps the widths and types.

    descriptors: (m, D) int8 or uint8, with binary descriptors as packed bits.
    positions: (m, 2) float32, x and y from the top left, in diagonals of the frame that the backbone saw.
    vector: (V,) float16 of unit length describing the whole image; V is 0 where the backbone has none.
    """

    descriptors: np.ndarray
    positions: np.ndarray
    vector: np.ndarray


class Backbone:
    """Pictures are (h, w, 3) uint8 RGB. A picture's features must not depend on the others of its batch."""

    def __init__(self, settings: "FeatureSettings", model: bytes) -> None:
        self.settings = settings

    @staticmethod
    def prepare(settings: "FeatureSettings") -> bytes:
        """The `model` that workers need beside the settings. Runs on the driver, and may download."""
        return b""

    @classmethod
    def frame(cls, settings: "FeatureSettings", width: int, height: int) -> tuple[int, int]:
        """The shape in which it sees a picture of this size."""
        return width, height

    def describe(self, pixels: np.ndarray) -> Features:
        raise NotImplementedError

    def __call__(self, pictures: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """`descriptors`, `positions`, `counts` and any `vectors`, with a row for each picture and padded with zeros.

        A backbone with an image-text model adds that model's vectors, as `multimodal`.
        """
        found = [self.describe(pixels) for pixels in pictures]

        def padded(local: np.ndarray) -> np.ndarray:
            return np.pad(local, [(0, self.settings.max_features - len(local)), (0, 0)])

        arrays = {
            "descriptors": np.stack([padded(features.descriptors) for features in found]),
            "positions": np.stack([padded(features.positions) for features in found]),
            "counts": np.array([len(features.descriptors) for features in found], np.int32),
        }
        if len(found[0].vector):
            arrays["vectors"] = np.stack([features.vector for features in found])
        return arrays


@dataclass(frozen=True)
class Entry:
    """What is known of a backbone without importing it."""

    location: str
    version: int  # Raise it when the same picture and settings come to give other features.
    reads: tuple[str, ...]  # of the feature settings, beside `kind`, `side` and `max_features`
    patch: int = 1  # `side` is a multiple of this.
    vector_width: int = 0  # with its default model
    widest_vector: int = 0  # with any
    is_given: bool = False  # The user brings the vectors, and there are no local features.
    has_gpu_form: bool = False  # `TorchBackbone` gives its features too.

    def load(self) -> type[Backbone]:
        return resolve_name(f"distcat.features.{self.location}")


_NETWORK = ("model", "precision", "dimensions", "late_patches", "position_grid")
BACKBONES = {
    "dinov2": Entry("dinov2:Dinov2", 1, _NETWORK, patch=14, vector_width=384, widest_vector=1536, has_gpu_form=True),
    "dinov2_central": Entry(
        "dinov2_central:CentralDinov2", 1, _NETWORK, patch=14, vector_width=384, widest_vector=1536
    ),
    "dinov2_siglip": Entry(
        "dinov2_siglip:Dinov2Siglip",
        1,
        (*_NETWORK, "text_model"),
        patch=14,
        vector_width=1152,
        widest_vector=2688,
        has_gpu_form=True,
    ),
    "keypoints": Entry("keypoints:Keypoints", 1, ("detectors", "descriptor")),
    "embeddings": Entry("embeddings:GivenVectors", 1, ("embedding_length",), is_given=True),
}


def given_vectors(length: int) -> dict[str, object]:
    """The settings for embeddings that the user brings."""
    return {"features.kind": "embeddings", "features.embedding_length": length, "match.enabled": False}


def backbone_of(settings: "FeatureSettings") -> Entry:
    is_central = settings.kind == "dinov2" and settings.late_patches
    return BACKBONES["dinov2_central" if is_central else settings.kind]


def prepare(settings: "FeatureSettings") -> bytes:
    return backbone_of(settings).load().prepare(settings)


def is_checkpoint(model: bytes) -> bool:
    """Whether a prepared model is for PyTorch: a safetensors file, whose JSON header follows its 8-byte length."""
    return model[8:10] == b'{"'


def make_backbone(settings: "FeatureSettings", model: bytes) -> Backbone:
    if is_checkpoint(model):
        from distcat.features.cuda import torch_backbone

        return torch_backbone(settings, {"model": model}, "cpu")
    return backbone_of(settings).load()(settings, model)
