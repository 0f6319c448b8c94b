"""Algorithm 1: how well two images' local features agree under one similarity transform.

The steps themselves are compiled, in spatial_kernel.py, where comments give the paper's line numbers.
"""

import numpy as np

from distcat.methods import spatial_kernel as steps
from distcat.methods.lanes import LANES
from distcat.settings import MatchSettings


def spatial_scores(
    descriptors: np.ndarray,
    positions: np.ndarray,
    counts: np.ndarray,
    queries: np.ndarray,
    candidates: np.ndarray,
    seeds: np.ndarray,
    settings: MatchSettings,
    *,
    binary: bool,
) -> np.ndarray:
    """(Q, N) float32 scores of each query's candidates: lower is better, and padding gets inf.

    descriptors (M, F, D), positions (M, F, 2) and counts (M,) hold M images, padded to F features. queries (Q,) and
    candidates (Q, N) index them, with -1 for padding. A score depends on the two images, the query's seed and the
    settings alone.
    """
    gains, _ = _match(descriptors, positions, counts, queries, candidates, seeds, settings, binary)
    if settings.score == "inlier_mass":
        gains /= np.maximum(counts[queries], 1)[:, None]
    return np.where(candidates >= 0, _worst_score(settings) - gains, np.inf).astype(np.float32)


def has_evidence(scores: np.ndarray, settings: MatchSettings) -> np.ndarray:
    """False where no transform was found at all."""
    return scores < _worst_score(settings)


def agreeing_features(
    descriptors: np.ndarray,
    positions: np.ndarray,
    counts: np.ndarray,
    seed: int,
    settings: MatchSettings,
    *,
    binary: bool,
) -> np.ndarray:
    """(m, 2) pairs of a feature of image 0 and one of image 1: the best transform's inliers, the best first."""
    gains, work = _match(descriptors, positions, counts, np.array([0]), np.array([[1]]), [seed], settings, binary)
    if not gains.any():
        return np.empty((0, 2), np.int64)
    a, b, c, d = work.transform
    table = np.s_[: counts[1], : counts[0]]
    landed = complex(a, b) * (work.xs[table] + 1j * work.ys[table]) + complex(c, d)
    inlier = abs(landed - positions[0, : counts[0]] @ [1, 1j]) <= settings.tolerance
    features = np.flatnonzero(inlier.any(axis=0))
    keys = work.keys[inlier.argmax(axis=0)[features], features]
    return np.column_stack([features, keys % steps.FEATURES])[np.argsort(-keys, kind="stable")]


def _worst_score(settings: MatchSettings) -> float:
    """Algorithm 1 counts each missing inlier at the largest possible distance, 2."""
    return 2.0 * settings.inliers if settings.score == "algorithm1" else 1.0


def _match(
    descriptors: np.ndarray,
    positions: np.ndarray,
    counts: np.ndarray,
    queries: np.ndarray,
    candidates: np.ndarray,
    seeds: np.ndarray | list[int],
    settings: MatchSettings,
    binary: bool,
) -> tuple[np.ndarray, steps.Workspace]:
    """Each pair's best gain, and the last pair's tables."""
    _, features, length = descriptors.shape
    work = _workspace(features, length * 8 if binary else length, settings.matches)
    encoding = steps.BITS if binary else steps.SIGNED if descriptors.dtype == np.int8 else steps.UNSIGNED
    if settings.score == "algorithm1":
        measure, keep = steps.HAMMING if binary else steps.EUCLIDEAN, settings.inliers
    else:
        measure, keep = steps.COSINE, features
    images = _frozen(descriptors.view(np.uint8), np.uint8), _frozen(positions, np.float32), _frozen(counts, np.int64)
    gains = np.zeros(candidates.shape)
    for query, row, seed, found in zip(queries, _frozen(candidates, np.int64), seeds, gains, strict=True):
        draws = np.random.default_rng(seed).integers(1 << 16, size=(settings.iterations, 4))
        steps.best_gains(work, *images, int(query), row, draws, encoding, measure, settings.tolerance, keep, found)
    return gains / steps.ONE, work


def _frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    """One layout, type and access for every caller, so that the kernel compiles once."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _workspace(features: int, length: int, depth: int) -> steps.Workspace:
    width, pairs = -(-features // LANES) * LANES, -(-length // 4) * 2

    def table(dtype: type, *shape: int) -> np.ndarray:
        """Aligned, since a vector that straddles two cache lines costs two loads."""
        size = int(np.prod(shape))
        memory: np.ndarray = np.zeros(size + LANES, dtype)
        return memory[-memory.ctypes.data // 4 % LANES :][:size].reshape(shape)

    packed = table(np.int32, width, pairs)
    return steps.Workspace(
        rows=packed.view(np.int16),
        pairs=packed,
        scales=table(np.float32, width),
        query_pairs=table(np.int32, width // LANES * pairs, LANES),
        query=table(np.float32, 3, width),
        keys=table(np.int32, depth, width),
        xs=table(np.float32, depth, width),
        ys=table(np.float32, depth, width),
        gains=table(np.int32, depth, width),
        inliers=table(np.int32, 1, width),
        transform=np.zeros(4, np.float32),
    )
