"""What finding copies needs of an image: a signature to search by, and a small picture to compare."""

import functools

import numpy as np
from PIL import Image

from distcat.methods.opencv import cv2

SIGNATURE_LENGTH = 192
SKETCH_SIDE = 32
BANDWIDTH = 1.3  # the larger, the faster two signatures part as their pictures differ
OUTLINE_BANDWIDTH = 2.0  # larger, as an outline has no colours to tell pictures apart by
PROOF_PIXELS = 24_000  # about 7 KB of JPEG for a photograph
PLAIN_PROOF_PIXELS = 120_000  # documents and drawings differ in small things

_TO_LUMA_CHROMA = np.array([[0.30, 0.59, 0.11], [1.00, -0.84, -0.16], [-0.34, -0.66, 1.00]], np.float32)
# (5, SKETCH_SIDE): soft cells, whose contents a crop changes little.
_CELLS = np.exp(-0.5 * ((np.linspace(-0.5, 0.5, SKETCH_SIDE) - np.linspace(-0.35, 0.35, 5)[:, None]) / 0.12) ** 2)
_CELLS = (_CELLS / _CELLS.sum(axis=1, keepdims=True)).astype(np.float32)
_SLOPES = np.array(np.gradient(np.eye(SKETCH_SIDE), axis=0), np.float32)  # as a matrix, which is far quicker to apply


def fingerprint(pixels: np.ndarray) -> tuple[np.ndarray, bytes]:
    """The int8 signature and the verification thumbnail of (h, w, 3) uint8 RGB pixels.

    A blank image's signature is all zeros.
    The thumbnail is one byte that gives a side, a raw grey square of that side, and a JPEG.
    """
    cv2.setNumThreads(1)  # each core already has a worker
    small = _shrink(pixels)
    square = cv2.GaussianBlur(cv2.resize(small, (2 * SKETCH_SIDE,) * 2, interpolation=cv2.INTER_AREA), (5, 5), 0)
    square = cv2.resize(square, (SKETCH_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    sketch = cv2.cvtColor(square, cv2.COLOR_RGB2GRAY)
    return _signature(square), bytes([SKETCH_SIDE]) + sketch.tobytes() + jpeg.tobytes()


def _shrink(pixels: np.ndarray) -> np.ndarray:
    height, width, _ = pixels.shape
    plain = _plain(pixels)
    scale = min(((PLAIN_PROOF_PIXELS if plain else PROOF_PIXELS) / (height * width)) ** 0.5, 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    if plain:  # averaging over boxes is faster, but moves a thin line by an amount that depends on the crop
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _plain(pixels: np.ndarray) -> bool:
    """Whether most of the picture is flat, as in a screenshot, or as light and colourless as paper."""
    red, green, blue = cv2.split(np.ascontiguousarray(pixels[::8]))
    flat, paper = green[:, 1:] == green[:, :-1], np.minimum(np.minimum(red, green), blue) > 140
    return int(max(np.count_nonzero(flat), np.count_nonzero(paper))) > 0.75 * green.size


def outline(sketch: np.ndarray) -> np.ndarray:
    """A signature of a thumbnail's grey square that a mirror, another exposure or the loss of colour leaves alone."""
    sketch = cv2.resize(sketch[5:-5, 5:-5], sketch.shape)  # captions lie at the edges
    if np.ptp(sketch) < 1:
        return np.zeros(SIGNATURE_LENGTH, np.int8)
    even = cv2.equalizeHist(sketch.astype(np.uint8)) / np.float32(2) + (sketch - sketch.mean()) * (37 / sketch.std())
    return _embedded(np.concatenate([_layouts(even[None]), _layouts(even[None, :, ::-1])]), OUTLINE_BANDWIDTH)


def _signature(square: np.ndarray) -> np.ndarray:
    if (square == square[0, 0]).all():
        return np.zeros(SIGNATURE_LENGTH, np.int8)
    planes = np.tensordot(_TO_LUMA_CHROMA, square.astype(np.float32), (1, 2))
    tint = (_CELLS @ planes @ _CELLS.T).mean(axis=(1, 2)) / [85, 43, 43]
    return _embedded(np.column_stack([_layouts(planes), [tint] * 4]), BANDWIDTH)


def _layouts(planes: np.ndarray) -> np.ndarray:
    """Where the tones and the edges lie, with a row for each quarter turn. The first plane is the brightness."""
    colour = _CELLS @ planes @ _CELLS.T
    down, across = _SLOPES @ planes[0], planes[0] @ _SLOPES.T
    edges = np.sqrt(_CELLS @ np.abs([across, (across + down) * 0.707, down, (across - down) * 0.707]) @ _CELLS.T)
    strength, tint = edges.mean(axis=0, keepdims=True), colour.mean(axis=(1, 2), keepdims=True)
    maps = np.concatenate(
        [_unit(colour - tint), 0.7 * _unit(strength - strength.mean()), 0.7 * _unit(edges - strength)]
    )
    return maps.take(_turns(maps.shape))


@functools.cache
def _turns(shape: tuple[int, ...]) -> np.ndarray:
    """(4, size) where the maps' values lie at each quarter turn. The last four maps are of edges, which turn too."""
    turns = [np.arange(np.prod(shape)).reshape(shape)]
    for _ in range(3):
        turns.append(np.rot90(turns[-1], axes=(1, 2))[[*range(shape[0] - 4), -2, -1, -4, -3]])
    return np.reshape(turns, (4, -1))


def _embedded(layouts: np.ndarray, bandwidth: float) -> np.ndarray:
    """Random Fourier features (Rahimi and Recht, 2007), summed over the layouts.

    The cosine of two such sums is about a Gaussian of the distance between their nearest layouts.
    """
    angles = layouts @ _frequencies(len(layouts[0]), bandwidth)
    signature = np.concatenate([np.cos(angles), np.sin(angles)], axis=1).sum(axis=0)
    return np.round(signature * (127 / np.abs(signature).max())).astype(np.int8)


def _unit(maps: np.ndarray) -> np.ndarray:
    return maps / (np.linalg.norm(maps) + 0.5)  # what is only noise stays small


@functools.cache
def _frequencies(length: int, bandwidth: float) -> np.ndarray:
    return np.random.RandomState(0).normal(0, bandwidth, (length, SIGNATURE_LENGTH // 2))
