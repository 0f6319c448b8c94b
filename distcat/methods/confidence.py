"""How surely an image belongs to its category, and how unlike the rest of the archive it is."""

import numpy as np
from scipy.special import expit

from distcat.methods import fitted
from distcat.methods.divided import Blocks, Graph, Subgraph, Vectors
from distcat.methods.graph import Matches
from distcat.methods.groups import nearest_others, summed_vectors, unit_rows

NEAREST = 5  # the neighbours that an outlier score looks at
RIVALS = 16  # the categories nearest to an image's own that it is compared with, which keeps the cost per image flat
_BLOCK = 1 << 16  # rows handled at once, which bounds the copies of the edges


def confidence(graph: Graph, vectors: Vectors, labels: np.ndarray) -> np.ndarray:
    """(n,) from 0 to 1, and 0 for an image without edges.

    It is high where the image's vector and its matches both point to its category, and that is usual in the category.
    The vectors are centred on the archive.
    """
    if not labels.any():  # One category says nothing of any image.
        return np.zeros(len(labels))
    stays = graph.of_each_image(_at_home, labels, np.ones(len(labels), np.int8))
    stays_for_two_steps = graph.of_each_image(_at_home, labels, stays)
    sure = np.sqrt(stays_for_two_steps) * expit(_margins(vectors, labels) / fitted.SOFTNESS)
    return sure * np.sqrt(np.bincount(labels, sure) / np.bincount(labels))[labels]


def is_weak(confidences: np.ndarray) -> bool:
    """Whether the images are, on average, more likely out of place than in it."""
    return bool(len(confidences) > 1 and confidences.mean() < 0.5)


def _at_home(part: Subgraph, labels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean value that one step of a walk on the squared weights meets, counting 0 in other categories."""
    labels, values, met = labels[part.nodes], values[part.nodes], np.zeros(part.owned)
    for start in range(0, part.owned, _BLOCK):
        rows = slice(start, min(start + _BLOCK, part.owned))
        edges, own = part.matrix[rows].tocoo(), labels[rows]
        weights = np.square(edges.data, dtype=np.float64)
        kept = np.bincount(edges.row, weights * values[edges.col] * (own[edges.row] == labels[edges.col]), len(own))
        met[rows] = kept / np.maximum(np.bincount(edges.row, weights, len(own)), 1e-30)
    return part.images, met


def _margins(vectors: Vectors, labels: np.ndarray) -> np.ndarray:
    """An image's cosine with the rest of its category, less that with the nearest other, or with none at all."""
    sums = summed_vectors(labels, vectors)
    rivals = nearest_others(unit_rows(sums), min(RIVALS, len(sums) - 1))
    return vectors.of_each_image(_margins_of, labels, sums, rivals)


def _margins_of(
    blocks: Blocks, labels: np.ndarray, sums: np.ndarray, rivals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    directions, images, margins = unit_rows(sums), [np.zeros(0, np.int32)], [np.zeros(0)]
    for numbers, block in blocks:
        own = labels[numbers]
        rest, block = unit_rows(sums[own] - block), unit_rows(block)
        other = np.empty(len(block), np.float32)
        for label in np.unique(own):  # Not a matrix product, which BLAS rounds by a row's place in the block.
            members = own == label
            cosines = np.vecdot(block[members, None], directions[rivals[label]])
            other[members] = cosines.max(axis=1, initial=fitted.UNRELATED)
        images.append(numbers)
        margins.append(np.vecdot(block, rest) - other)
    return np.concatenate(images), np.concatenate(margins)


def remoteness(matches: Matches) -> np.ndarray:
    """The mean squared distance to each image's nearest neighbours, and infinity where it has none."""
    real = matches.neighbours[:, :NEAREST] >= 0
    linked, remote = real.any(axis=1), np.full(len(real), np.inf)
    remote[linked] = np.mean(np.square(matches.distances[linked, :NEAREST], dtype=float), axis=1, where=real[linked])
    return remote


def outlier_scores(remote: np.ndarray) -> np.ndarray:
    """(n,) from 0 to 1, given every image's remoteness. The median image scores 1/17, and one at twice that 1/2."""
    known = remote[np.isfinite(remote)]
    return 1 - 1 / (1 + (remote / max(2 * np.median(known) if len(known) else 0, 1e-6)) ** 4)
