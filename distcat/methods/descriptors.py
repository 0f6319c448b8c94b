"""Stored descriptors as the unit vectors that the methods compare."""

import numpy as np


def unit_vectors(descriptors: np.ndarray, *, binary: bool) -> np.ndarray:
    """(..., D) stored descriptors to float32 rows of unit length. Rows of zeros stay zero.

    Bits become equal steps up or down, so the dot product of two rows is 1 - 2 * Hamming distance / bits.
    """
    if binary:
        bits = np.unpackbits(descriptors, axis=-1).astype(np.float32)
        return (2 * bits - 1) * np.float32(bits.shape[-1] ** -0.5)
    rows = descriptors.astype(np.float32)
    rows /= np.sqrt(np.maximum(np.einsum("...d,...d->...", rows, rows), np.float32(1e-24)))[..., None]
    return rows
