"""How well categories and neighbours agree with known classes."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching


def agreement(classes: np.ndarray, categories: np.ndarray) -> dict[str, float]:
    """Hungarian accuracy, NMI, ARI, Sivic's measure and H(class | category) in bits, for n > 0 images.

    An image of category -1 counts as wrong. It matches no class in the accuracy and Sivic's measure, and has the
    largest possible entropy. For NMI and ARI it stands alone, and both shrink by the share of such images.
    """
    from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

    _, truth, class_sizes = np.unique(classes, return_inverse=True, return_counts=True)
    placed = categories >= 0
    _, found, sizes = np.unique(categories[placed], return_inverse=True, return_counts=True)
    table = sparse.coo_array((np.ones(len(found)), (truth[placed], found)), shape=(len(class_sizes), len(sizes)))
    table.sum_duplicates()

    overlaps = np.zeros(len(class_sizes))
    np.maximum.at(overlaps, table.row, table.data / (class_sizes[table.row] + sizes[table.col] - table.data))
    bits = table.data @ np.log2(sizes[table.col] / table.data) + (~placed).sum() * np.log2(max(len(class_sizes), 2))
    apart = np.where(placed, categories, -1 - np.arange(len(categories)))
    ari = adjusted_rand_score(truth, apart)
    return {
        "accuracy": _matched(table) / len(truth),
        "nmi": float(normalized_mutual_info_score(truth, apart) * placed.mean()),
        "ari": float(min(ari, ari * placed.mean())),
        "sivic": float(overlaps.mean()),
        "conditional_entropy": float(bits / len(truth)),
    }


def _matched(table: sparse.coo_array) -> float:
    """The most images that a one-to-one pairing of classes and categories gets right."""
    # A spare column for each class lets it go unpaired. Every edge gains 1, since a weight of 0 means no edge.
    edges = sparse.hstack([table + table.sign(), sparse.eye_array(table.shape[0])], format="csr")
    return float(edges[min_weight_full_bipartite_matching(edges, maximize=True)].sum() - table.shape[0])


def retrieval_curve(neighbours: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """(N,) the share of images that have one of their own class among their first 1, 2, ... N neighbours.

    neighbours: (n, N) row numbers, best first, padded with -1. This is Figure 2 of the spatial matching paper.
    """
    _, truth = np.unique(classes, return_inverse=True)
    hits = (neighbours >= 0) & (truth[neighbours] == truth[:, None])
    return np.logical_or.accumulate(hits, axis=1).mean(axis=0)
