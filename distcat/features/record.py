"""What every kind of extractor returns for one image."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Features:
    """An image with nothing to describe has no rows, but keeps the widths and types.

    descriptors: (m, D) int8 or uint8, with binary descriptors as packed bits.
    positions: (m, 2) float32, x and y from the top left, in diagonals of the frame that the extractor saw.
    vector: (V,) float16 of unit length describing the whole image; V is 0 where the extractor has none.
    """

    descriptors: np.ndarray
    positions: np.ndarray
    vector: np.ndarray
