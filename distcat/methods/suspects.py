"""Which labels are likely to be wrong, by the normalised margin of confident learning (Northcutt et al., 2021).

Each class is scored by the labels of an image's neighbours and by the class's mean, never by the image's own label.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.divided import Blocks
from distcat.methods.groups import unit_rows

SHARPNESS = 10.0  # A cosine with a class's mean, in logits.
SMOOTHING = 0.02  # added to a class's share of the neighbours' votes


def suspicion(
    matrix: csr_array, vectors: Callable[[], Blocks], images: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of an image and a label: the likeliest other label, and the log odds of that against the given."""
    shape = matrix.shape[0], int(labels.max()) + 1
    given = (csr_array((np.ones(len(labels)), (images, labels)), shape) > 0).astype(np.float32)
    sums = sum(given[numbers].T @ unit_rows(block) for numbers, block in vectors())
    lengths = np.square(sums).sum(axis=1)
    pairs = csr_array((np.ones(len(images), bool), (images, np.arange(len(images)))), (shape[0], len(images)))
    others, margins = np.zeros(len(images), int), np.zeros(len(images))
    for numbers, block in vectors():
        own, votes = given[numbers].toarray(), (matrix[numbers] @ given).toarray()
        products = unit_rows(block) @ np.transpose(sums)
        cosines = (products - own) / np.sqrt(np.maximum(lengths - 2 * own * products + own, 1e-2))
        shares = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-12)
        rows, places = pairs[numbers].nonzero()
        logits = (SHARPNESS * cosines + np.log(shares + SMOOTHING))[rows]
        at_label = np.arange(len(rows)), labels[places]
        support, logits[at_label] = logits[at_label], -np.inf
        others[places], margins[places] = logits.argmax(axis=1), logits.max(axis=1) - support
    return others, margins
