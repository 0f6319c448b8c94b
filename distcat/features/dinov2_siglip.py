"""DINOv2's features, and beside them SigLIP's vector, which knows what a picture shows in words."""

import io
from collections.abc import Sequence

import numpy as np

from distcat.features.backbones import Backbone, is_checkpoint, make_backbone
from distcat.features.dinov2 import Dinov2
from distcat.features.siglip import ImageTower
from distcat.settings import FeatureSettings


class Dinov2Siglip(Backbone):
    """Its model holds both networks, and the vocabulary's vectors, so that a detached driver can name categories."""

    def __init__(self, settings: FeatureSettings, model: bytes) -> None:
        parts = np.load(io.BytesIO(model))
        super().__init__(settings, model)
        first = parts["dinov2"].tobytes()
        self._patches = make_backbone(settings, first) if is_checkpoint(first) else Dinov2(settings, first)
        self._tower = ImageTower(parts["siglip"].tobytes())

    @staticmethod
    def prepare(settings: FeatureSettings) -> bytes:
        from distcat.features.siglip_model import prepare_tower
        from distcat.vocabulary import stored_vectors

        graphs = Dinov2.prepare(settings), prepare_tower(settings.text_model, "image", settings.precision)
        dinov2, siglip = (np.frombuffer(graph, np.uint8) for graph in graphs)
        np.savez(model := io.BytesIO(), dinov2=dinov2, siglip=siglip, vocabulary=stored_vectors(settings.text_model))
        return model.getvalue()

    @classmethod
    def frame(cls, settings: FeatureSettings, width: int, height: int) -> tuple[int, int]:
        return Dinov2.frame(settings, width, height)

    def __call__(self, pictures: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        multimodal = np.array([self._tower(pixels) for pixels in pictures], np.float16)
        return self._patches(pictures) | {"multimodal": multimodal}


def vocabulary_in(model: bytes) -> np.ndarray:
    return np.load(io.BytesIO(model))["vocabulary"]
