"""Whether two pictures differ only as compression and resizing make them, at the coarser one's full resolution."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np
from PIL import Image

from distcat.methods import alignment
from distcat.methods.opencv import cv2

ALIGNING_PIXELS = 500_000
TILE = 1024  # pixels a side that are compared at a time
CELL = 8  # pixels a side over which the largest error is taken
FAINT = 48  # levels of contrast, to which a picture with less is amplified
MAX_SHADE = 6  # levels by which the mean brightness of 16 x 16 pixels may differ
MAX_BIAS = 2  # levels by which the whole picture's mean brightness or colour may differ

Box = tuple[int, int, int, int]


def exact_placement(a: Image.Image, b: Image.Image, rough: np.ndarray) -> np.ndarray | None:
    """The placement to a small part of a pixel. An edge that lies that close to a whole pixel is put on it."""
    size = np.minimum(a.size, b.size * rough[0])
    size *= min((ALIGNING_PIXELS / size.prod()) ** 0.5, 1)
    placement = alignment.refine(_soft(a, size), _soft(b, size / rough[0]), rough)
    if placement is None:
        return None
    edges = _edges(placement) * b.size
    is_whole = np.abs(edges - edges.round()) < 0.1 / size * b.size * rough[0]
    low, high = np.where(is_whole, edges.round(), edges) / b.size
    return np.array([high - low, (high + low - 1) / 2])


def _soft(image: Image.Image, size: np.ndarray) -> np.ndarray:
    small = image.convert("L").resize(np.maximum(size.round(), 1).astype(int).tolist(), Image.Resampling.BICUBIC)
    return alignment.blur(np.asarray(small), 1.2)


def _edges(placement: np.ndarray) -> np.ndarray:
    """Left and top, then right and bottom, of the first picture, where the second runs from 0 to 1."""
    scale, shift = placement
    return np.array([shift - scale / 2, shift + scale / 2]) + 0.5


def shared_box(image: Image.Image, placement: np.ndarray) -> Box:
    """The whole pixels of the first picture that lie within the second."""
    low, high = (_edges(alignment.inverse(placement)) * image.size).clip(0, image.size)
    return *np.ceil(low - 0.25).astype(int).tolist(), *np.floor(high + 0.25).astype(int).tolist()


def redrawn(
    image: Image.Image, box: Box, other: Image.Image, placement: np.ndarray, method: int = Image.Resampling.LANCZOS
) -> Image.Image:
    """That box of the first picture, as resampled from the second."""
    corners = corners_in(image, box, other, placement)
    return other.resize((box[2] - box[0], box[3] - box[1]), method, corners.ravel().tolist())


def corners_in(image: Image.Image, box: Box, other: Image.Image, placement: np.ndarray) -> np.ndarray:
    """Left and top, then right and bottom, of that box of the first picture, in the second's pixels."""
    low, high = _edges(placement)
    return ((low + np.reshape(box, (2, 2)) / image.size * (high - low)) * other.size).clip(0, other.size)


def margins(a: Image.Image, b: Image.Image, placement: np.ndarray) -> tuple[bool, bool]:
    """Whether the first shows a margin that the second lacks, and the reverse. Under a pixel of the coarser is none."""
    low, high = _edges(placement)
    beyond = np.array([-low, high - 1]) * np.minimum(b.size, a.size / placement[0])
    return bool(beyond.max() > 0.75), bool(beyond.min() < -0.75)


def density(a: Image.Image, b: Image.Image, placement: np.ndarray) -> float:
    """How many of the second's pixels span one of the first's."""
    return float(np.prod(b.size * placement[0] / a.size) ** 0.5)


def same_content(a: Image.Image, b: Image.Image, placement: np.ndarray) -> bool:
    """Compression and resampling err all over a picture, most where it has contrast. An edit errs in one place."""
    if density(a, b, placement) < 1:
        a, b, placement = b, a, alignment.inverse(placement)
    tiles = [_cells(a.crop(box), redrawn(a, box, b, placement)) for box in _tiles(shared_box(a, placement))]
    measures = np.concatenate(tiles, axis=1)
    # In a faint picture, such as a mask of class numbers, one level may be all the content.
    luma, contrast, chroma, colourfulness, *means = measures * max(FAINT / max(measures[[1, 3]].max(), 1), 1)
    return bool(
        _is_noise(luma, contrast, floor=2, ceiling=9)
        and _is_noise(chroma, colourfulness, floor=4, ceiling=13)
        and np.abs(means[0]).max() <= MAX_SHADE
        and np.abs(np.mean(means, axis=1)).max() <= MAX_BIAS
    )


def _is_noise(errors: np.ndarray, contrast: np.ndarray, floor: float, ceiling: float) -> bool:
    """Whether no cell errs far more than the busy cells do, or more than JPEG does at quality 30. All in levels."""
    expected = np.sqrt(np.minimum(contrast, 150) + 15)
    expected *= np.quantile((errors / expected)[contrast >= contrast.max() / 4], 0.75)
    return bool((errors <= np.minimum(floor + 0.02 * contrast + 2.2 * expected, ceiling + 0.06 * contrast)).all())


def _tiles(box: Box) -> Iterator[Box]:
    """They overlap, so that no difference is cut in two."""
    spans = []
    for start, stop in (box[0::2], box[1::2]):
        cuts = np.linspace(start, stop, -(-(stop - start) // TILE) + 1).astype(int).tolist()
        spans.append([(max(low - 2 * CELL, start), high) for low, high in pairwise(cuts)])
    return ((left, top, right, bottom) for (left, right), (top, bottom) in product(*spans))


def _cells(a: Image.Image, b: Image.Image) -> np.ndarray:
    """(7, cells): the error and the contrast of luma, the same of chroma, and the mean difference in each plane."""
    first, second = (cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2YCrCb) for image in (a, b))
    differences = cv2.split(cv2.subtract(first, second, dtype=cv2.CV_32F))
    error = _blurred(differences[0], 1)
    # Resampling filters differ in sharpness, which shows as a multiple of the Laplacian.
    bend = _blurred(cv2.Laplacian(cv2.add(first[..., 0], second[..., 0], dtype=cv2.CV_32F), -1, scale=0.5), 1)
    error -= bend * np.clip(np.vdot(bend, error) / (np.vdot(bend, bend) + 1), -0.5, 0.5)
    tint = np.maximum(*(np.abs(_blurred(plane, 2.5)) for plane in differences[1:]))
    # The lesser contrast counts, so that a mark on plain paper does not excuse itself.
    contrast = np.minimum(
        *(_peaks(image, 24) - 255.0 + _peaks(cv2.bitwise_not(image), 24) for image in (first, second))
    )
    means = [cv2.blur(plane, (16, 16), borderType=cv2.BORDER_CONSTANT)[::CELL, ::CELL] for plane in differences]
    maps = [_peaks(np.abs(error)), contrast[..., 0], _peaks(tint), contrast[..., 1:].max(axis=2), *means]
    return np.stack(maps).reshape(len(maps), -1)


def _blurred(plane: np.ndarray, sigma: float) -> np.ndarray:
    """With nothing beyond the border, whose pixels are the least alike after a crop."""
    return cv2.GaussianBlur(plane, (2 * round(2.5 * sigma) + 1,) * 2, sigma, borderType=cv2.BORDER_CONSTANT)


def _peaks(plane: np.ndarray, side: int = CELL) -> np.ndarray:
    """The largest value in a square about each cell."""
    return cv2.dilate(plane, np.ones((side, side), np.uint8), anchor=((side - CELL) // 2,) * 2)[::CELL, ::CELL]
