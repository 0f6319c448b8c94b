"""What finding copies needs of an image: a signature to search by, and a small picture to compare."""

import functools

import cv2
import numpy as np

SIGNATURE_LENGTH = 192
SQUARE = 48  # side of the square that the signature describes
GRID = 4
BANDWIDTH = 1.6
PROOF_PIXELS = 40_000


def fingerprint(pixels: np.ndarray) -> tuple[np.ndarray, bytes]:
    """The int8 signature and the proof of (h, w, 3) uint8 RGB pixels. A blank image's signature is all zeros."""
    height, width, _ = pixels.shape
    scale = min((PROOF_PIXELS / (height * width)) ** 0.5, 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    proof = cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
    return _signature(small), proof


def _signature(pixels: np.ndarray) -> np.ndarray:
    square = cv2.resize(pixels, (SQUARE, SQUARE), interpolation=cv2.INTER_AREA).astype(np.float32)
    layout = cv2.resize(square, (GRID, GRID), interpolation=cv2.INTER_AREA)
    layout -= layout.mean(axis=(0, 1))
    if np.abs(layout).max() < 0.1:
        return np.zeros(SIGNATURE_LENGTH, np.int8)
    turns = np.stack([np.rot90(layout, turn).ravel() for turn in range(4)]) / np.linalg.norm(layout)
    frequencies, phases = _waves(turns.shape[1])
    signature = np.cos(turns @ frequencies + phases).sum(axis=0)
    return np.round(signature * (127 / np.abs(signature).max())).astype(np.int8)


@functools.cache
def _waves(length: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.RandomState(0)
    return random.normal(0, BANDWIDTH, (length, SIGNATURE_LENGTH)), random.uniform(0, 2 * np.pi, SIGNATURE_LENGTH)
