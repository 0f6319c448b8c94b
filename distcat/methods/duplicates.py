"""Grouping altered copies of a picture under the best of them."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from distcat.methods import alignment

CANDIDATES = 5  # neighbours by signature to check for each image
MIN_SIMILARITY = 0.6  # cosine of two signatures under which the pair is not checked
MAX_ROUNDS = 12  # of further checks; each reaches about CANDIDATES times as many copies as the last
LIMITS = (
    0.42,  # pixels that any neighbourhood moves by: compression adds noise, but only a changed scene moves edges
    0.65,  # error in any neighbourhood, as a share of the contrast there
    1.1,  # the same against the error elsewhere: compression touches a whole picture, an edit only one place
    12,  # levels by which a neighbourhood's brightness or colour differs
)


def same_picture(proof_a: bytes, proof_b: bytes) -> bool:
    """Whether one proof is the other resized, recompressed, cropped or quarter-turned, and differs in nothing else."""
    if proof_a == proof_b:
        return True
    cv2.setNumThreads(1)  # each core already has a worker
    (sketch_a, jpeg_a), (sketch_b, jpeg_b) = map(_unpack, sorted((proof_a, proof_b)))  # either order, one verdict
    for turn, placement in alignment.rough_placements(sketch_a, sketch_b):
        a, b = (np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)) for jpeg in (jpeg_a, jpeg_b))
        shared = alignment.shared_part(a, cv2.rotate(b, 3 - turn) if turn else b, placement)
        if shared and _only_noise(*shared):
            return True
    return False


def _unpack(proof: bytes) -> tuple[np.ndarray, np.ndarray]:
    side, content = proof[0], np.frombuffer(proof, np.uint8, offset=1)
    return content[: side * side].reshape(side, side).astype(np.float32), content[side * side :]


def _only_noise(a: np.ndarray, b: np.ndarray) -> bool:
    return all(found <= limit for found, limit in zip(_differences(a, b), LIMITS, strict=True))


def _differences(a: np.ndarray, b: np.ndarray) -> Iterator[float]:
    """Each measure in LIMITS, of two aligned (h, w, 3) pictures in luma and chroma."""
    luma_a, luma_b = alignment.blur(a[..., 0], 0.8), alignment.blur(b[..., 0], 0.8)
    mean, error = (luma_a + luma_b) / 2, luma_a - luma_b
    # Resampling filters differ in sharpness, which shows as a multiple of the Laplacian.
    bend = cv2.Laplacian(mean, -1)
    error -= bend * (np.vdot(bend, error) / (np.vdot(bend, bend) + 1)) + error.mean()
    slopes = [cv2.Sobel(mean, -1, x, 1 - x, ksize=1, scale=0.5) for x in (0, 1)]
    yield max(_peak(cv2.blur(error * g, (21, 21)) / (cv2.blur(g * g, (21, 21)) + 10)) for g in slopes)
    local, contrast = (np.sqrt(np.abs(cv2.blur(e, (5, 5)))) for e in (error**2, slopes[0] ** 2 + slopes[1] ** 2))
    yield _peak(cv2.blur(local, (21, 21)) / (3 + cv2.blur(contrast, (21, 21))))
    yield _peak(local / (2 + 3 * error.std() + 0.2 * contrast))
    yield _peak(cv2.blur(cv2.subtract(a, b, dtype=cv2.CV_32F), (11, 11)))


def _peak(values: np.ndarray) -> float:
    return float(np.abs(values[2:-2, 2:-2]).max())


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
