"""Whether two pictures are versions of one: mirrored, lighter or darker, recoloured or captioned."""

import numpy as np

from distcat.methods import alignment
from distcat.methods.duplicates import unpack
from distcat.methods.opencv import cv2

MIN_SIMILARITY = 0.6  # cosine of two outlines under which the pair is not checked
SIDE = 128  # pixels, at which the two are compared
MIN_ROUGH = 0.6  # correlation of the two sketches' detail
MIN_SKETCHED = 0.975  # correlation that half of the sketches' cells must reach
MIN_AGREEMENT, MIN_AGREEING = 0.95, 0.65  # a cell's correlation, and the share of cells that must reach it
MIN_MEDIAN = 0.99  # of the cells' correlations: a scene that has moved agrees well everywhere, but nowhere so well


def are_versions(proof_a: bytes, proof_b: bytes) -> bool:
    """Most of their detail must lie in the same places, whatever its contrast."""
    (sketch_a, jpeg_a), (sketch_b, jpeg_b) = unpack(proof_a), unpack(proof_b)
    rough_a, rough_b = _levelled(sketch_a), _levelled(sketch_b)
    fits = [float(np.vdot(rough_a, _posed(rough_b, pose))) for pose in range(8)]
    pose = int(np.argmax(fits))
    if fits[pose] <= MIN_ROUGH * np.linalg.norm(rough_a) * np.linalg.norm(rough_b):
        return False
    sketch_b, rough_b = _posed(sketch_b, pose), _posed(rough_b, pose)
    if _sketches_agree(sketch_a, sketch_b) and _pictures_agree(jpeg_a, jpeg_b, pose, None):
        return True
    cropped = alignment.refine(rough_a, rough_b, alignment.UNMOVED)
    if cropped is None or alignment.overhang(cropped) > 0.01 or np.abs(cropped - alignment.UNMOVED).max() < 0.001:
        return False
    is_likely = _sketches_agree(*alignment.overlay(sketch_a, sketch_b, cropped))
    return is_likely and _pictures_agree(jpeg_a, jpeg_b, pose, cropped)


def _sketches_agree(a: np.ndarray, b: np.ndarray) -> bool:
    found = _correlations(a, b, 4)
    return bool(len(found) and np.mean(found > MIN_SKETCHED) >= 0.5)


def _pictures_agree(jpeg_a: np.ndarray, jpeg_b: np.ndarray, pose: int, rough: np.ndarray | None) -> bool:
    first, second = _square(jpeg_a), _posed(_square(jpeg_b), pose)
    if pose < 4 and _are_pages_of_one_kind(first, second):
        return False
    a, b = (cv2.cvtColor(square, cv2.COLOR_BGR2GRAY) for square in (first, second))
    if rough is not None:
        placement = alignment.refine(_levelled(a), _levelled(b), rough)
        if placement is None or alignment.overhang(placement) > alignment.OVERHANG:
            return False
        a, b = alignment.overlay(a, b, placement)
    darker, lighter = sorted((a, b), key=np.mean)
    return _mostly_agree(a, b) or _mostly_agree(_toned(darker, lighter), lighter)


def _mostly_agree(a: np.ndarray, b: np.ndarray) -> bool:
    found = _correlations(a, b, 16)
    return bool(len(found) >= 6 and np.mean(found > MIN_AGREEMENT) >= MIN_AGREEING and np.median(found) >= MIN_MEDIAN)


def _correlations(a: np.ndarray, b: np.ndarray, cell: int) -> np.ndarray:
    """Of the two pictures' detail, in each square of `cell` pixels where either has some."""
    a, b = _detail(a), _detail(b)
    centres = (slice(cell // 2, None, cell),) * 2
    both, first, second = (cv2.blur(product, (cell, cell))[centres] for product in (a * b, a * a, b * b))
    return (both / np.sqrt(np.abs(first * second) + 1e-3))[np.maximum(first, second) > 4]


def _posed(plane: np.ndarray, pose: int) -> np.ndarray:
    """Four quarter turns, and then the same of its mirror image."""
    mirrored = cv2.flip(plane, 1) if pose >= 4 else plane
    return cv2.rotate(mirrored, 3 - pose % 4) if pose % 4 else mirrored


def _square(jpeg: np.ndarray) -> np.ndarray:
    return cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _detail(plane: np.ndarray) -> np.ndarray:
    return alignment.blur(plane, 0.8) - alignment.blur(plane, 3)


def _levelled(plane: np.ndarray) -> np.ndarray:
    """The detail at one contrast everywhere, so that a caption weighs no more than the rest."""
    detail = _detail(plane)
    return 40 * detail / np.sqrt(alignment.blur(detail**2, 3) + 4)


def _toned(plane: np.ndarray, lighter: np.ndarray) -> np.ndarray:
    """With the other's histogram, and so with the same highlights burnt out."""
    own, wanted = (np.bincount(levels.ravel(), minlength=256).cumsum() for levels in (plane, lighter))
    return np.interp(own, wanted, np.arange(256))[plane]


def _are_pages_of_one_kind(a: np.ndarray, b: np.ndarray) -> bool:
    """With the same paper and ink, a few other marks make another document: two invoices are not versions."""
    darkest = np.minimum.reduce(cv2.split(a)).astype(np.float32)
    paper = np.median(darkest)
    ink = np.abs(darkest - paper) > 20
    if paper < 170 or not 0 < ink.mean() < 0.4:
        return False
    return bool(np.median(cv2.absdiff(a, b)[ink].max(axis=1)) < 6)
