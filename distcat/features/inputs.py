"""Pictures at the sizes that the PyTorch backbone reads. Making them needs neither PyTorch nor the weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distcat.features.dinov2 import PATCH, Dinov2, is_blank, resize
from distcat.settings import FeatureSettings


class Input(NamedTuple):
    frame: tuple[int, int]  # the picture's shape, as `Dinov2.frame` gives it
    pixels: np.ndarray | None  # None for a blank picture
    square: np.ndarray | None  # for the image-text model, if there is one


@dataclass(frozen=True)
class Resizer:
    settings: FeatureSettings
    patch: int  # pixels along a patch's side
    side: int | None  # of the only square that the network reads; None if it reads any grid of patches
    text_model_side: int | None

    def __call__(self, pixels: np.ndarray) -> Input:
        frame = Dinov2.frame(self.settings, pixels.shape[1], pixels.shape[0])
        resized = resize(pixels, 1, 1, self.side) if self.side else resize(pixels, *frame, self.patch)
        square = resize(pixels, 1, 1, self.text_model_side) if self.text_model_side else None
        return Input(frame, None if is_blank(resized) else resized, square)

    @property
    def typical_bytes(self) -> int:
        side = self.side or self.settings.side // PATCH * self.patch
        return 3 * (side**2 + (self.text_model_side or 0) ** 2)
