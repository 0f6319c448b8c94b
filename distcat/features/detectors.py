"""Keypoint detectors. Each takes a grey picture and a limit, and returns at most that many points."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from distcat.methods.opencv import cv2
from distcat.settings import Detector

# A descriptor's window is this many sizes wide, as OpenCV's SIFT has it. Other detectors' scales are converted.
WINDOW = 6
SURF_WINDOW = 20  # in SURF's own scales
PATCH_SIZE = 4  # of dense and random patches
STAR_MARGIN = 48  # pixels along each edge where STAR finds nothing
HESSIAN_MARGIN = 40  # pixels added to each edge, since pyhesaff drops a point whose patch leaves the picture
HESSIAN_THRESHOLD = 2.0  # its default of 16 / 3 finds nothing on smooth objects


@dataclass(frozen=True)
class Points:
    """frames: (m, 4) x, y, size in pixels and angle in degrees, strongest first.

    sift: (m, 128) uint8, where the detector yields SIFT descriptors on its way.
    """

    frames: np.ndarray
    sift: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.frames[rows], None if self.sift is None else self.sift[rows])


def _strongest(points: Points, strength: np.ndarray, limit: int) -> Points:
    return points.take(np.lexsort((*points.frames.T, -strength))[:limit])


def _frames(found: Sequence[cv2.KeyPoint]) -> np.ndarray:
    # OpenCV marks "no orientation" by -1: such points are described upright.
    return np.array([(*point.pt, point.size, max(point.angle, 0)) for point in found]).reshape(-1, 4)


def _ranked(found: Sequence[cv2.KeyPoint], limit: int, sift: np.ndarray | None = None) -> Points:
    return _strongest(Points(_frames(found), sift), np.array([point.response for point in found]), limit)


def _blob_contrast(grey: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """How far the mean brightness of each blob is from that of a box twice as wide."""
    sums = cv2.integral(grey, sdepth=cv2.CV_64F)
    centres, ends = frames[:, :2].round().astype(int), grey.shape[::-1]

    def mean(reach: np.ndarray) -> np.ndarray:
        left, top = np.clip(centres - reach, 0, ends).T
        right, bottom = np.clip(centres + reach + 1, 0, ends).T
        total = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return total / np.maximum((right - left) * (bottom - top), 1)

    radius = np.ceil(frames[:, 2:3] / 2).astype(int)
    return np.abs(mean(radius) - mean(2 * radius))


def sift(grey: np.ndarray, limit: int) -> Points:
    found, descriptors = cv2.SIFT.create(limit).detectAndCompute(grey, None)
    return _ranked(found, limit, descriptors.astype(np.uint8) if found else None)


def surf(grey: np.ndarray, limit: int) -> Points:
    from mahotas.features.surf import interest_points

    y, x, scale, strength, _ = interest_points(grey).T
    frames = np.column_stack([x, y, scale * SURF_WINDOW / WINDOW, np.zeros_like(x)])
    return _strongest(Points(frames), strength, limit)


def fast(grey: np.ndarray, limit: int) -> Points:
    return _ranked(cv2.FastFeatureDetector.create().detect(grey), limit)


def star(grey: np.ndarray, limit: int) -> Points:
    """The study's parameters, which set no threshold. OpenCV reports a wrong response for dark blobs."""
    # A picture smaller than the study's 256 pixels is mirrored, so that it loses no larger a share to the margin.
    pad = max(0, STAR_MARGIN - STAR_MARGIN * min(grey.shape) // 256)
    found = cv2.xfeatures2d.StarDetector.create(maxSize=30, responseThreshold=0).detect(np.pad(grey, pad, "reflect"))
    frames = _frames(found) - (pad, pad, 0, 0)
    return _strongest(Points(frames), _blob_contrast(grey, frames), limit)


def orb(grey: np.ndarray, limit: int) -> Points:
    # ORB mirrors the picture's edges itself, so its default 31-pixel margin only loses points.
    points = _ranked(cv2.ORB.create(limit, edgeThreshold=4).detect(grey), limit)
    return Points(points.frames / (1, 1, WINDOW, 1))


def _grid(grey: np.ndarray, step: float, limit: int) -> Points:
    """Patches of a regular grid in an order seeded by the pixels, so that any first few cover the picture."""
    axes = [(np.arange(cells := max(1, int(length / step))) + 0.5) * length / cells for length in grey.shape]
    order = np.random.default_rng(zlib.crc32(grey.tobytes())).permutation(len(axes[0]) * len(axes[1]))[:limit]
    row, column = np.divmod(order, len(axes[1]))
    return Points(np.column_stack([axes[1][column], axes[0][row], np.tile((PATCH_SIZE, 0), (len(order), 1))]))


def dense(grey: np.ndarray, limit: int) -> Points:
    """The finest grid that the limit allows, down to a step of 4 pixels."""
    return _grid(grey, max(4, (grey.size / limit) ** 0.5), limit)


def random(grey: np.ndarray, limit: int) -> Points:
    """A random draw from a fine grid, as in the study."""
    return _grid(grey, 2, limit)


def hessian_affine(grey: np.ndarray, limit: int) -> Points:
    """Its SIFT descriptors are of the affine-normalised patches, each turned to its dominant gradient.

    pyhesaff reports no response, and the descriptors of its own `rotation_invariance` fail a quarter turn.
    """
    import pyhesaff

    padded = np.pad(grey, HESSIAN_MARGIN, "edge")
    ellipses, _ = pyhesaff.detect_feats_in_image(padded, threshold=HESSIAN_THRESHOLD)
    places = ellipses[:, :2] - HESSIAN_MARGIN
    ellipses = ellipses[((places >= 0) & (places < grey.shape[::-1])).all(axis=1)]
    if not len(ellipses):
        return Points(np.empty((0, 4)))
    x, y, a, _, d, angle = (ellipses - (HESSIAN_MARGIN, HESSIAN_MARGIN, 0, 0, 0, 0)).T
    frames = np.column_stack([x, y, 2 * np.sqrt(a * d) / pyhesaff.get_hesaff_default_params()["mrSize"], angle])
    kept = np.argsort(-_blob_contrast(grey, frames), kind="stable")[:limit]
    patches = pyhesaff.extract_patches(padded, ellipses[kept])
    frames, middle = frames[kept], (patches.shape[1] - 1) / 2
    frames[:, 3] = _dominant_angles(patches)
    turned = [
        cv2.warpAffine(
            patch, cv2.getRotationMatrix2D((middle, middle), turn, 1), patch.shape, borderMode=cv2.BORDER_REFLECT
        )
        for patch, turn in zip(patches, frames[:, 3], strict=True)
    ]
    return Points(frames, pyhesaff.extract_desc_from_patches(np.rint(turned).astype(np.uint8)))


def _dominant_angles(patches: np.ndarray, bins: int = 36) -> np.ndarray:
    """Lowe's orientation, in degrees: the peak of each square patch's centre-weighted histogram of gradients."""
    count, side, _ = patches.shape
    down, across = (slope.reshape(count, -1) for slope in np.gradient(patches, axis=(1, 2)))
    strength, angle = cv2.cartToPolar(across, down, angleInDegrees=True)
    bell = cv2.getGaussianKernel(side, side / 6)
    cells = np.rint(angle * (bins / 360)).astype(int) % bins + bins * np.arange(count)[:, None]
    votes = np.bincount(cells.ravel(), (strength * (bell @ bell.T).ravel()).ravel(), count * bins).reshape(count, bins)
    for _ in range(6):
        votes = votes + np.roll(votes, 1, axis=1) + np.roll(votes, -1, axis=1)
    return votes.argmax(axis=1) * (360 / bins)


def harris_laplace(grey: np.ndarray, limit: int) -> Points:
    points = _ranked(cv2.xfeatures2d.HarrisLaplaceFeatureDetector.create().detect(grey), limit)
    return Points(points.frames / (1, 1, 3, 1))  # OpenCV gives six sigmas as the size, and two for SIFT


DETECTORS: dict[Detector, Callable[[np.ndarray, int], Points]] = {
    "sift": sift,
    "surf": surf,
    "fast": fast,
    "star": star,
    "orb": orb,
    "dense": dense,
    "random": random,
    "hessian_affine": hessian_affine,
    "harris_laplace": harris_laplace,
}
