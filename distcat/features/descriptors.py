"""Keypoint descriptors. Each takes a grey picture and m > 0 points, and returns a row for every point."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distcat.features.detectors import SURF_WINDOW, WINDOW, Points
from distcat.methods.opencv import cv2
from distcat.settings import Descriptor

_thread = threading.local()


def _padded(grey: np.ndarray, frames: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Mirror the edges, for the libraries that drop a point whose window leaves the picture."""
    margin = int(reach) + 4
    moved = np.add(frames, (margin, margin, 0, 0))
    return cv2.copyMakeBorder(grey, margin, margin, margin, margin, cv2.BORDER_REFLECT_101), moved


def _compute(
    extractor: cv2.Feature2D, grey: np.ndarray, frames: np.ndarray, octaves: np.ndarray | int = 0
) -> np.ndarray:
    """Each OpenCV class reads `octave` in its own way, and some reorder the points: `class_id` holds the row."""
    levels = np.broadcast_to(octaves, len(frames)).tolist()
    points = [
        cv2.KeyPoint(x, y, size, angle, 0, levels[row], row) for row, (x, y, size, angle) in enumerate(frames.tolist())
    ]
    kept, rows = extractor.compute(grey, points)
    return rows[np.argsort([point.class_id for point in kept])].astype(np.uint8)


def sift(grey: np.ndarray, points: Points) -> np.ndarray:
    """Points of other detectors are described on the sharpest level, as in the study: it tells scenes apart better."""
    return _compute(cv2.SIFT.create(), grey, points.frames) if points.sift is None else points.sift


def rootsift(grey: np.ndarray, points: Points) -> np.ndarray:
    """Square roots of the L1-normalised SIFT, at OpenCV's length of 512."""
    rows = sift(grey, points).astype(np.float32)
    roots = np.sqrt(rows / np.maximum(rows.sum(axis=1, keepdims=True), 1))
    return np.rint(512 * roots).clip(0, 255).astype(np.uint8)


def surf(grey: np.ndarray, points: Points) -> np.ndarray:
    from mahotas.features.surf import descriptors

    scale = np.maximum(points.frames[:, 2] * WINDOW / SURF_WINDOW, 1)
    grey, frames = _padded(grey, points.frames, 16 * scale.max())
    table = np.column_stack([frames[:, 1], frames[:, 0], scale, np.ones((len(scale), 2))])
    rows = descriptors(grey, table, descriptor_only=True)
    return np.rint(127 * rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-6)).astype(np.int8)


def brief(grey: np.ndarray, points: Points) -> np.ndarray:
    return _compute(cv2.xfeatures2d.BriefDescriptorExtractor.create(), *_padded(grey, points.frames, 28))


def orb(grey: np.ndarray, points: Points) -> np.ndarray:
    extractor = cv2.ORB.create(edgeThreshold=0)  # it mirrors the edges itself
    level = np.log(points.frames[:, 2] * WINDOW / extractor.getPatchSize()) / np.log(extractor.getScaleFactor())
    return _compute(extractor, grey, points.frames, np.rint(level).clip(0, extractor.getNLevels() - 1).astype(int))


def freak(grey: np.ndarray, points: Points) -> np.ndarray:
    if not hasattr(_thread, "freak"):  # building its pattern costs more than describing a picture
        _thread.freak = cv2.xfeatures2d.FREAK.create()
    return _compute(_thread.freak, *_padded(grey, points.frames, 3.5 * max(7, points.frames[:, 2].max())))


@dataclass(frozen=True)
class Describer:
    describe: Callable[[np.ndarray, Points], np.ndarray]
    width: int
    dtype: type[np.integer] = np.uint8


DESCRIPTORS: dict[Descriptor, Describer] = {
    "sift": Describer(sift, 128),
    "rootsift": Describer(rootsift, 128),
    "surf": Describer(surf, 64, np.int8),
    "brief": Describer(brief, 32),
    "orb": Describer(orb, 32),
    "freak": Describer(freak, 64),
}
