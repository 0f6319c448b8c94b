"""An order of the images in which a run of them has many candidates in common."""

import numpy as np
from scipy.sparse import csr_array

from distcat.methods.multilevel import vote

GROUP_IMAGES = 128  # on average
_ROUNDS = 6


def neighbourhood_order(neighbours: np.ndarray) -> np.ndarray:
    """A permutation of the images, from their (n, N) shortlists padded with -1.

    Groups grow from the first images, which in order of hash are a fair draw, and a vote then smooths them. It only
    counts, so a job that resumes on another machine finds the same order, and can keep its finished tasks.
    """
    images = np.arange(len(neighbours))
    groups = np.append(np.where(images < len(images) // GROUP_IMAGES, images + 1, 0), 0)  # The last is for the padding.
    for _ in range(_ROUNDS):
        waiting = images[groups[:-1] == 0]
        offers = groups[neighbours[waiting]]
        groups[waiting] = offers[np.arange(len(waiting)), (offers > 0).argmax(axis=1)]
    real = neighbours >= 0
    links = csr_array((np.ones(real.sum(), np.float32), (real.nonzero()[0], neighbours[real])), (len(images),) * 2)
    return np.argsort(vote(links + links.T, groups[:-1], images), kind="stable")
