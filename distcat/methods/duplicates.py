"""Grouping altered copies of a picture under the best of them."""

from collections.abc import Callable

import cv2
import numpy as np

CANDIDATES = 6  # neighbours by signature to check for each image
MIN_SIMILARITY = 0.95  # cosine of two signatures under which the pair is not checked
MAX_ROUNDS = 12  # of further checks; each reaches about CANDIDATES times as many copies as the last


def same_picture(proof_a: bytes, proof_b: bytes) -> bool:
    """Whether two proofs show one picture."""
    a, b = (
        cv2.resize(
            cv2.imdecode(np.frombuffer(proof, np.uint8), cv2.IMREAD_COLOR), (48, 48), interpolation=cv2.INTER_AREA
        )
        for proof in (proof_a, proof_b)
    )
    return any(cv2.norm(a, np.rot90(b, turn).copy(), cv2.NORM_INF) < 16 for turn in range(4))


def group_copies(
    candidates: np.ndarray, confirmed: np.ndarray, check: Callable[[np.ndarray], np.ndarray], quality: np.ndarray
) -> np.ndarray:
    """(n,) the index of each image's best copy, or its own. Each was confirmed directly against that copy.

    candidates: (p, 2) pairs with close signatures. confirmed: (p,) their verdicts. check: gives the verdicts of
    (q, 2) further pairs. quality: (n,) unique, higher for the better copy.
    """
    # From here on an image is its rank, 0 for the best, and a pair holds the better image first.
    order = np.argsort(quality)[::-1]
    rank = np.argsort(order)
    pairs = np.sort(rank[np.asarray(candidates, np.int64).reshape(-1, 2)], axis=1)
    same = pairs[np.asarray(confirmed, bool)]
    n = len(order)
    tried = pairs @ [n, 1]
    best = _assign(same, n)
    for _ in range(MAX_ROUNDS):
        wanted = np.sort(np.concatenate([best[pairs], _with_roots(same, n), _crowds(best)]), axis=1)
        codes = np.setdiff1d(wanted[wanted[:, 0] != wanted[:, 1]] @ [n, 1], tried)
        if not len(codes):
            break
        further = np.stack(np.divmod(codes, n), axis=1)
        tried = np.concatenate([tried, codes])
        found = further[np.asarray(check(order[further]), bool)]
        same, pairs = np.concatenate([same, found]), np.concatenate([pairs, found])
        best = _assign(same, n)
    return order[best[rank]]


def _assign(same: np.ndarray, n: int) -> np.ndarray:
    """Each image goes to the best of its confirmed copies that is itself kept."""
    best = list(range(n))
    for better, worse in same[np.argsort(same[:, 0])].tolist():
        if best[better] == better and best[worse] == worse:
            best[worse] = better
    return np.array(best, np.int64)


def _with_roots(same: np.ndarray, n: int) -> np.ndarray:
    """Every image paired with the best one that a chain of confirmed pairs leads to."""
    from scipy.sparse import coo_array, csgraph

    _, parts = csgraph.connected_components(coo_array((np.ones(len(same)), tuple(same.T)), (n, n)), directed=False)
    _, roots = np.unique(parts, return_index=True)
    return np.stack([roots[parts], np.arange(n)], axis=1)


def _crowds(best: np.ndarray) -> np.ndarray:
    """Pairs among the largest groups, whose members fill each other's candidates and so see no other copy.

    There are at most as many pairs as those groups have members.
    """
    sizes = np.bincount(best)
    crowds = np.flatnonzero(sizes > CANDIDATES)
    crowds = crowds[np.argsort(-sizes[crowds], kind="stable")][: int((2 * sizes[crowds].sum()) ** 0.5)]
    return crowds[np.stack(np.triu_indices(len(crowds), 1), axis=1)]
