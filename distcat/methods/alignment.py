"""Laying one picture over another that may be a resized, cropped or quarter-turned copy of it.

A placement is (2, 2): the scales, then the shifts, in x and y. With both pictures running from -0.5 to 0.5,
the point p of the first lies at scale * p + shift in the second.
"""

from collections.abc import Iterator

import numpy as np

from distcat.methods.compiled import kernel, subroutine
from distcat.methods.opencv import cv2

UNMOVED = np.array([[1.0, 1.0], [0.0, 0.0]])
MAX_CHANGE = 0.5  # of a scale or a shift, which bounds how much a crop may take
OVERHANG = 0.0035  # of a side: reducing by a whole factor pads a picture by up to this much
MIN_SIDE = 12  # pixels, under which there is too little to compare


def inverse(placement: np.ndarray) -> np.ndarray:
    scale, shift = placement
    return np.array([1 / scale, -shift / scale])


def turned(placement: np.ndarray, turns: int) -> np.ndarray:
    """The placement once both pictures have made these quarter turns, anticlockwise."""
    for _ in range(turns % 4):
        placement = placement[:, ::-1] * [[1, 1], [1, -1]]
    return placement


def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    size = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(plane.astype(np.float32), (size, size), sigma, borderType=cv2.BORDER_REPLICATE)


def rough_placements(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The quarter turns of `b` under which two small grey float32 squares agree, each with its placement."""
    soft_a, soft_b = blur(a, 2.5), blur(b, 2.5)
    turned = np.stack([np.rot90(soft_b, turn) for turn in range(4)])
    distances = np.linalg.norm((turned - soft_a).reshape(4, -1), axis=1)
    for turn in np.argsort(distances)[: np.count_nonzero(distances <= 2 * distances.min() + len(a))]:
        placement = refine(soft_a, turned[turn], UNMOVED)
        if placement is None:
            continue
        sharp_b = np.rot90(b, turn).copy()
        placement = refine(blur(a, 1), blur(sharp_b, 1), placement)
        if placement is not None and overhang(placement) < 0.01:
            part_a, part_b = overlay(a, sharp_b, placement)
            # Cropped squares sample the picture at other places, and so agree less well.
            share = min(np.abs(placement - UNMOVED).max() / 2, 0.05)
            if blur(part_a - part_b, 1).std() < 1.8 + share * part_a.std():
                yield int(turn), placement


def shared_part(a: np.ndarray, b: np.ndarray, rough: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """What two BGR pictures both show, aligned, as luma and chroma at the coarser one's resolution; and the placement.

    None unless one lies within the other: frames from a moving camera each show something that the other lacks.
    """
    size = np.minimum(_size(a), _size(b) * rough[0])
    if size.min() < MIN_SIDE:
        return None
    a, b = _resampled(a, size), _resampled(b, size / rough[0])
    placement = refine(blur(a[..., 0], 1.2), blur(b[..., 0], 1.2), rough)
    if placement is None or overhang(placement) > OVERHANG:
        return None
    parts = overlay(a, b, placement)
    return (*parts, placement) if _size(parts[0]).min() >= MIN_SIDE // 2 else None


def _size(picture: np.ndarray) -> np.ndarray:
    return np.array(picture.shape[1::-1])


def _resampled(picture: np.ndarray, size: np.ndarray) -> np.ndarray:
    if (size / _size(picture)).min() < 0.8:  # overlaying takes up a smaller difference without aliasing
        picture = cv2.resize(picture, size.round().astype(int).tolist(), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(picture, cv2.COLOR_BGR2YCrCb)


def overhang(placement: np.ndarray) -> float:
    """How far the inner picture sticks out of the outer one, as a share of a side."""
    scale, shift = placement
    beyond = np.array([scale / 2 + shift, scale / 2 - shift]) - 0.5
    return min(beyond.max(), -beyond.min())


@subroutine
def _pixel_map(size_a: int, size_b: int, scale: float, shift: float) -> tuple[float, float, int, int]:
    """On one axis, pixel p of `a` lies at step * p + origin in `b`, clear of both borders for start <= p < stop."""
    step = scale * size_b / size_a
    origin = (shift + 0.5 - scale / 2) * size_b + step / 2 - 0.5
    start = max(int(np.ceil((0.5 - origin) / step)), 1)
    return step, origin, start, min(int((size_b - 1.5 - origin) // step) + 1, size_a - 1)


def overlay(a: np.ndarray, b: np.ndarray, placement: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    step, origin, start, stop = map(np.array, zip(*map(_pixel_map, _size(a), _size(b), *placement), strict=True))
    matrix = np.column_stack([np.diag(step), origin + step * start])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(b, matrix, (stop - start).tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return a[start[1] : stop[1], start[0] : stop[0]], moved


def refine(a: np.ndarray, b: np.ndarray, placement: np.ndarray) -> np.ndarray | None:
    """Gauss-Newton steps on the squared difference of two planes (Lucas and Kanade, 1981). None if they stray."""
    placement = np.array(placement, order="C")
    return placement if _descend(a, b, placement, np.empty((4, 5))) else None


@kernel
def _descend(a: np.ndarray, b: np.ndarray, placement: np.ndarray, system: np.ndarray) -> bool:
    """Moves `placement`, and says whether it stayed within bounds."""
    for _ in range(8):
        _normal_equations(a, b, placement, system)
        _solve_damped(system)
        longest = 0.0
        for axis in range(2):
            scale, stretch, shift = placement[0, axis], system[axis, 4], system[2 + axis, 4]
            placement[0, axis] += stretch * scale
            placement[1, axis] += shift * scale
            if abs(placement[0, axis] - 1) > MAX_CHANGE or abs(placement[1, axis]) > MAX_CHANGE:
                return False
            longest = max(longest, abs(stretch), abs(shift))
        if longest * max(a.shape[0], a.shape[1]) < 0.1:
            break
    return True


@subroutine
def _solve_damped(system: np.ndarray) -> None:
    """Gauss-Jordan elimination, which leaves the step in the last column. A positive definite J'J needs no pivoting."""
    # The damping holds still what a plain picture leaves open.
    damping = 1e-4 * (system[0, 0] + system[1, 1] + system[2, 2] + system[3, 3]) + 1
    for i in range(4):
        pivot = system[i, i] + damping
        for j in range(i + 1, 5):
            system[i, j] /= pivot
            for other in range(4):
                if other != i:
                    system[other, j] -= system[other, i] * system[i, j]


@subroutine
def _normal_equations(a: np.ndarray, b: np.ndarray, placement: np.ndarray, system: np.ndarray) -> None:
    """Fills (4, 5) with J'J beside J'(a - b), where J is how `a` changes with each number of a placement."""
    height, width = a.shape
    step_x, origin_x, start_x, stop_x = _pixel_map(width, b.shape[1], placement[0, 0], placement[1, 0])
    step_y, origin_y, start_y, stop_y = _pixel_map(height, b.shape[0], placement[0, 1], placement[1, 1])
    system[:] = 0
    for y in range(start_y, stop_y):
        row = step_y * y + origin_y
        top = int(row)
        down = row - top
        for x in range(start_x, stop_x):
            column = step_x * x + origin_x
            left = int(column)
            upper = b[top, left] + (column - left) * (b[top, left + 1] - b[top, left])
            lower = b[top + 1, left] + (column - left) * (b[top + 1, left + 1] - b[top + 1, left])
            dx, dy = (a[y, x + 1] - a[y, x - 1]) / 2.0, (a[y + 1, x] - a[y - 1, x]) / 2.0
            error = a[y, x] - upper - down * (lower - upper)
            terms = dx * (x + 0.5 - width / 2), dy * (y + 0.5 - height / 2), dx * width, dy * height, error
            for i in range(4):
                for j in range(5):
                    system[i, j] += terms[i] * terms[j]
