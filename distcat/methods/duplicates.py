"""Grouping altered copies of a picture under the best of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntFlag

import numpy as np

from distcat.methods import alignment
from distcat.methods.opencv import cv2

CANDIDATES = 5  # neighbours by signature to check for each image
MIN_SIMILARITY = 0.6  # cosine of two signatures under which the pair is not checked
MAX_ROUNDS = 24  # of further checks; every two reach about CANDIDATES times as many copies as the last
FEW = 16  # look-alikes that are all compared with each other, since their signatures do not tell them apart
LIMITS = (
    0.42,  # pixels that any neighbourhood moves by: compression adds noise, but only a changed scene moves edges
    0.65,  # error in any neighbourhood, as a share of the contrast there
    1.1,  # the same against the error elsewhere: compression touches a whole picture, an edit only one place
    12,  # levels by which a neighbourhood's brightness or colour differs
)


class Verdict(IntFlag):
    """What is known of a pair of images."""

    DIFFERENT = 0
    ALIKE = 1  # The thumbnails agree.
    VERSIONS = 2
    KEEP_FIRST = 4  # The originals show that the second can go.
    KEEP_SECOND = 8
    UNREAD = 16  # An original could not be read.


KEEP_EITHER = Verdict.KEEP_FIRST | Verdict.KEEP_SECOND

Judged = tuple[np.ndarray, np.ndarray]  # (p, 2) pairs, and (p,) their verdicts


@dataclass(frozen=True)
class Grouping:
    best: np.ndarray  # (n,) each image's copy to keep, or itself. Each was confirmed directly against that copy.
    main: np.ndarray  # (n,) the kept image that stands for all the versions of each image
    unread: np.ndarray  # how many pairs could not be confirmed for want of an original


def has(verdicts: np.ndarray, flags: Verdict) -> np.ndarray:
    return verdicts & int(flags) != 0


def copy_placement(first: bytes, second: bytes) -> tuple[int, np.ndarray] | None:
    """The quarter turns of the second thumbnail, and where the first then lies in it, if they differ in nothing else.

    Either may be resized, recompressed or cropped. This proposes a copy: only the originals can confirm it.
    """
    if first == second:
        return 0, alignment.UNMOVED
    cv2.setNumThreads(1)  # each core already has a worker
    (sketch_a, jpeg_a), (sketch_b, jpeg_b) = unpack(first), unpack(second)
    for turn, placement in alignment.rough_placements(sketch_a, sketch_b):
        a, b = (np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)) for jpeg in (jpeg_a, jpeg_b))
        shared = alignment.shared_part(a, cv2.rotate(b, 3 - turn) if turn else b, placement)
        if shared and _only_noise(*shared[:2]):
            return turn, shared[2]
    return None


def unpack(thumbnail: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The grey square and the JPEG."""
    side, content = thumbnail[0], np.frombuffer(thumbnail, np.uint8, offset=1)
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
    known: Judged, screened: Judged, check: Callable[[np.ndarray], np.ndarray], quality: np.ndarray
) -> Grouping:
    """Confirm as few pairs as will group the copies: about one for each copy.

    known: verdicts that are final. screened: those of the thumbnails alone. check: gives the final verdicts of further
    pairs, each with its lower index first. quality: (n,) unique, higher for the copy that is likelier the original.
    """
    n = len(quality)
    pairs, verdicts = (np.concatenate(parts).astype(np.int64) for parts in zip(known, screened, strict=True))
    settled = _codes(np.vstack([known[0], screened[0][~has(screened[1], Verdict.ALIKE)]]), n)
    best, rank = _assign(pairs, verdicts, quality)
    for _ in range(MAX_ROUNDS):
        roots = _roots(pairs[has(verdicts, Verdict.ALIKE)], rank)
        with_roots = np.setdiff1d(_codes(np.column_stack([roots, np.arange(n)]), n), settled)
        # An image meets its root first. Most copies go to it, and then need no comparing with each other.
        others = np.vstack([best[pairs], _crowds(best), _among_few(roots, best)])
        others = others[~np.isin(others, np.divmod(with_roots, n)).any(axis=1)]
        codes = np.union1d(with_roots, np.setdiff1d(_codes(others, n), settled))
        if not len(codes):
            break
        further = np.column_stack(np.divmod(codes, n))
        found = check(further)
        settled = np.concatenate([settled, codes])
        pairs, verdicts = np.vstack([pairs, further[found > 0]]), np.concatenate([verdicts, found[found > 0]])
        best, rank = _assign(pairs, verdicts, quality)
    # A copy that is not kept ranks last, so that the main version is a kept one.
    linked = pairs[has(verdicts, Verdict.VERSIONS | KEEP_EITHER)]
    main = _roots(linked, np.argsort(np.lexsort((-quality, best != np.arange(n)))))
    return Grouping(best, main, has(verdicts, Verdict.UNREAD).sum())


def _codes(pairs: np.ndarray, n: int) -> np.ndarray:
    """A number for each pair of two different images."""
    return np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1).astype(np.int64) @ [n, 1]


def _assign(pairs: np.ndarray, verdicts: np.ndarray, quality: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's best confirmed copy that is itself kept, and its rank among those likely to be a group's source."""
    first, second = has(verdicts, Verdict.KEEP_FIRST), has(verdicts, Verdict.KEEP_SECOND)
    decided = np.vstack([pairs[first & ~second], pairs[second & ~first, ::-1]])
    wins, losses = (np.bincount(side, minlength=len(quality)) for side in decided.T)
    edges = np.vstack([pairs[first], pairs[second, ::-1]])
    rank = np.argsort(np.lexsort((-quality, -wins, losses)))  # the order in which images take their copies
    best, keeping = list(range(len(quality))), set()
    for kept, extra in edges[np.argsort(rank[edges[:, 0]], kind="stable")].tolist():
        if best[kept] == kept and best[extra] == extra and extra not in keeping:
            best[extra] = kept
            keeping.add(kept)
    # Among those that beat the likeliest, quality has misled. The order of hashes is as good as quickselect's draw.
    return np.array(best, np.int64), np.argsort(np.lexsort((-quality * (wins == 0), -wins, losses)))


def _roots(pairs: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """For every image, the one of the lowest rank that a chain of pairs leads to."""
    from scipy.sparse import coo_array, csgraph

    n, order = len(rank), np.argsort(rank)
    _, parts = csgraph.connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (n, n)), directed=False)
    _, firsts = np.unique(parts[order], return_index=True)
    return order[firsts][parts]


def _among_few(roots: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Every pair of kept images that share a root, where those are few."""
    kept = np.flatnonzero(best == np.arange(len(best)))
    kept = kept[np.bincount(roots[kept])[roots[kept]] <= FEW]
    kept = kept[np.argsort(roots[kept])]
    pairs = (np.column_stack([kept[:-step], kept[step:]]) for step in range(1, FEW))
    return np.vstack([part[roots[part[:, 0]] == roots[part[:, 1]]] for part in pairs])


def _crowds(best: np.ndarray) -> np.ndarray:
    """Pairs among the largest groups, whose members fill each other's candidates and so see no other copy.

    There are at most as many pairs as those groups have members.
    """
    sizes = np.bincount(best)
    crowds = np.flatnonzero(sizes > CANDIDATES)
    crowds = crowds[np.argsort(-sizes[crowds], kind="stable")][: int((2 * sizes[crowds].sum()) ** 0.5)]
    return crowds[np.stack(np.triu_indices(len(crowds), 1), axis=1)]
