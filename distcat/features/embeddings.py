"""Embeddings that the user brings: a backbone with no model and no local features."""

from collections.abc import Sequence

import numpy as np

from distcat.features.backbones import Backbone


class GivenVectors(Backbone):
    """Extraction fills in the `vectors` from the user's file. Each counts as its image's one feature."""

    def __call__(self, pictures: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        shape = len(pictures), self.settings.embedding_length or 0
        return {"counts": np.ones(len(pictures), np.int32), "vectors": np.zeros(shape, np.float16)}
