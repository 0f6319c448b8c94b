"""The worker's half of dedupe."""

import numpy as np

from distcat.methods.descriptors import unit_vectors
from distcat.methods.duplicates import same_picture
from distcat.storage.outputs import Arrays, Output
from distcat.storage.rows import take_packed


def signature_vectors(arrays: Arrays) -> np.ndarray:
    return unit_vectors(arrays["signatures"], binary=False)


def check_pairs(features: Output, pairs: np.ndarray) -> Arrays:
    """For each pair of manifest rows, whether their pixels agree."""
    proofs = take_packed(features, "proofs", np.unique(pairs))
    return {"same": np.array([same_picture(proofs[first], proofs[second]) for first, second in pairs.tolist()])}
