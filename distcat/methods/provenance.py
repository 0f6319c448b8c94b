"""Whether one picture was made from another, by resampling it and saving the result.

Saving rounds each block's cosine coefficients to whole steps. So a picture differs from its source by errors that are
spread evenly over one step. It differs by more from a worse copy of itself, and by less from a faithful one.
"""

from functools import lru_cache

import numpy as np
from PIL import Image
from scipy.fft import dct

from distcat.methods.confirmation import Box, corners_in, redrawn, shared_box
from distcat.methods.opencv import cv2

WINDOW = 256  # pixels a side that are examined
SLACK = 1.0  # levels that rounding the pixels, and another program's resampling, may add
FITS, MAY_FIT = 0.2, 0.5  # misfits: most copies lie under the first, and nearly all under the second
POOR_STEP = 14  # about that of JPEG quality 40
SHARPER = 1.15  # a gain in contrast that neither resampling nor noise gives
REQUANTISED = 1.6  # the gain that rounding a JPEG's coefficients to other steps may give
BANDS = 8  # of frequency, up to the finest that the coarser picture can show

_COSINES = dct(np.eye(8, dtype=np.float32), axis=0, norm="ortho")
_FILTERS = (Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BILINEAR, Image.Resampling.NEAREST)
_STEPS = np.arange(4, 256)
_SIZES = np.arange(512)[:, None]
_NOT_ZERO = (_SIZES > _STEPS / 2).astype(np.float32)
_ON_STEP = np.cos(2 * np.pi * _SIZES / _STEPS).astype(np.float32) * _NOT_ZERO


def misfit(image: Image.Image, steps: np.ndarray, source: Image.Image, placement: np.ndarray) -> float:
    """How badly the first picture fits having been made from `source`, in which it lies at `placement`; 0 at best.

    `steps`: (8, 8) as its file gives them.
    """
    if (box := _busiest(image, shared_box(image, placement))) is None:
        return np.inf
    own = _blocks(image.crop(box))
    first, *others = (_blocks(redrawn(image, box, source, placement, method)) for method in _FILTERS)
    # Whichever filter resampled it is near a blend of these.
    changes = np.stack(others, axis=-1) - first[..., None]
    blend = np.linalg.lstsq(changes.reshape(-1, len(others)), (own - first).ravel(), rcond=1e-3)[0]
    coefficients = _transform(own)
    errors = np.abs(coefficients - _transform(first + changes @ blend))
    earlier = np.maximum(steps, _earlier_steps(coefficients))
    return min(_misfit(coefficients, errors, steps), _misfit(coefficients, errors, earlier))


def coarseness(image: Image.Image) -> float:
    """The typical step of the coarsest JPEG that the picture has been, whatever it has been saved as since."""
    box = _busiest(image, (0, 0, *image.size))
    return float(np.median(_earlier_steps(_transform(_blocks(image.crop(box))))[:3, :3])) if box else 1


def gains(coarse: Image.Image, fine: Image.Image, placement: np.ndarray) -> tuple[float, float]:
    """How many times as strongly each picture shows what the other does, in the band of frequencies where that is most.

    It is the slope of a regression on the other's spectrum, less three standard errors. Noise and artefacts are not
    in the other picture, and so do not raise it.
    """
    if (box := _busiest(coarse, shared_box(coarse, placement))) is None:
        return 1, 1
    corners = np.reshape(box, (2, 2))
    size = corners[1] - corners[0]
    a, b = _spectrum(coarse, corners, size), _spectrum(fine, corners_in(coarse, box, fine, placement), size)
    order, starts = _bands(*size.tolist())
    a, b, counts = a.take(order), b.take(order), np.diff(starts, append=len(order))
    shared, *powers = (np.add.reduceat(terms, starts) for terms in (a * b, a * a, b * b))
    power = np.array(powers) + counts * SLACK**2  # so that a band with nothing in it has no gain
    slopes = shared / power[::-1]
    errors = np.sqrt(np.maximum(power / power[::-1] - slopes**2, 0) / counts)
    first, second = (slopes - 3 * errors).max(axis=1)
    return float(first), float(second)


@lru_cache(maxsize=16)
def _bands(width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """A spectrum's places in the order of their bands, without the lowest, and where each band starts among them."""
    bands = (BANDS * np.hypot(np.arange(width) / width, np.arange(height)[:, None] / height)).astype(np.uint8)
    places = [np.flatnonzero(bands == band) for band in range(1, BANDS)]
    return np.concatenate(places), np.cumsum([0, *map(len, places[:-1])])


def _spectrum(image: Image.Image, corners: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The lowest `size` cosine coefficients of the brightness between two corners, which need not be whole pixels.

    Resampling the picture first would itself soften it.
    """
    factor = max(int(((corners[1] - corners[0]) / size).min() / 4), 1)  # too small to touch these frequencies
    start, stop = np.floor(corners[0]), np.ceil(corners[1])
    part = image.reduce(factor, tuple(map(int, (*start, *stop))))  # type: ignore[arg-type]
    cosines = []
    for pixels, count, low, high in zip(part.size, size, *(corners - start) / factor, strict=True):
        places = ((np.arange(pixels) + 0.5 - low) / (high - low)).clip(0, 1)
        taper = np.sin(np.pi * np.minimum(4 * np.minimum(places, 1 - places), 0.5)) ** 2  # a Tukey window
        waves = np.cos(np.outer(np.arange(count, dtype=np.float32), np.pi * places.astype(np.float32)))
        cosines.append(waves * (taper * np.sqrt(2 * count) / (high - low)).astype(np.float32))
    plane = np.asarray(part.convert("F"))
    return cosines[1] @ (plane - plane.mean()) @ cosines[0].T


def _misfit(coefficients: np.ndarray, errors: np.ndarray, steps: np.ndarray) -> float:
    kept = np.abs(coefficients) > steps / 2 + SLACK
    if not kept.any():
        return np.inf
    too_large = _rms((np.maximum(errors - steps / 2 - SLACK, 0) / (steps + 2 * SLACK))[kept])
    too_small = np.log(12**-0.5 / (_rms((errors / steps)[kept]) + 1e-6)) if steps.max() > 1 else 0
    return 3 * too_large + max(float(too_small), 0)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _busiest(image: Image.Image, within: Box) -> Box | None:
    """The window with the most fine detail, on the grid of the picture's blocks."""
    left, top = (-(-edge // 8) * 8 for edge in within[:2])
    right, bottom = (edge // 8 * 8 for edge in within[2:])
    width, height = min(right - left, WINDOW), min(bottom - top, WINDOW)
    if min(width, height) < 8:
        return None
    detail = cv2.convertScaleAbs(cv2.Laplacian(np.asarray(image.convert("L"))[top:bottom, left:right], cv2.CV_16S))
    sums = cv2.integral(np.asarray(Image.fromarray(detail).reduce(8), np.float32) ** 2)
    rows, columns = height // 8, width // 8
    totals = sums[rows:, columns:] - sums[:-rows, columns:] - sums[rows:, :-columns] + sums[:-rows, :-columns]
    down, across = (8 * int(place) for place in np.unravel_index(totals.argmax(), totals.shape))
    return left + across, top + down, left + across + width, top + down + height


def _blocks(image: Image.Image) -> np.ndarray:
    """(blocks, 8, 8) of brightness."""
    plane = np.asarray(image.convert("F"))
    return plane.reshape(image.height // 8, 8, image.width // 8, 8).swapaxes(1, 2).reshape(-1, 8, 8)


def _transform(blocks: np.ndarray) -> np.ndarray:
    return _COSINES @ (blocks - 128) @ _COSINES.T


def _earlier_steps(coefficients: np.ndarray) -> np.ndarray:
    """(8, 8) steps whose multiples the coefficients still lie near; 1 where there are none."""
    sizes = np.abs(coefficients).round().clip(max=511).astype(int).reshape(-1, 64)
    counts = np.bincount((sizes + 512 * np.arange(64)).ravel(), minlength=64 * 512).reshape(64, 512).astype(np.float32)
    number = counts @ _NOT_ZERO + 1
    agreement = counts @ _ON_STEP / number  # (frequencies, steps)
    is_found = (agreement - 0.7 / np.sqrt(number)).max(axis=1).reshape(8, 8) > 0.4
    steps = np.where(is_found, _STEPS[agreement.argmax(axis=1)].reshape(8, 8), 1)
    # A frequency that is too rare to tell has at least the steps of the lower ones. The mean's say nothing of it.
    lower = steps.copy()
    lower[0, 0] = 1
    return np.where(is_found, steps, np.maximum.accumulate(np.maximum.accumulate(lower, axis=0), axis=1))
