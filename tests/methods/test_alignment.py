import numpy as np
import pytest
from skimage import data

from distcat.methods import alignment
from distcat.methods.opencv import cv2


def plane(pixels):
    return alignment.blur(cv2.resize(pixels, (32, 32), interpolation=cv2.INTER_AREA), 1)


def plain_refine(a, b, placement):
    system = np.empty((4, 5))
    for _ in range(8):
        alignment._normal_equations(a, b, placement, system)
        damping = 1e-4 * np.trace(system) + 1
        step = np.linalg.solve(system[:, :4] + damping * np.eye(4), system[:, 4]).reshape(2, 2)
        placement = placement + step * placement[0]
        if np.abs(placement - alignment.UNMOVED).max() > alignment.MAX_CHANGE:
            return None
        if np.abs(step).max() * max(a.shape) < 0.1:
            break
    return placement


@pytest.mark.parametrize("crop", [np.s_[:, :], np.s_[20:, :-30], np.s_[:-40, 10:]])
def test_the_compiled_steps_agree_with_the_plain_ones(crop):
    a, b = plane(data.camera()[crop]), plane(data.camera())
    found = alignment.refine(a, b, alignment.UNMOVED)
    assert np.allclose(found, plain_refine(a, b, alignment.UNMOVED), atol=1e-5)
    assert np.allclose(found[0] * 512, data.camera()[crop].shape[::-1], rtol=0.02)
    assert alignment.UNMOVED.tolist() == [[1, 1], [0, 0]]


def test_steps_that_stray_give_no_placement():
    ramp = np.tile(np.arange(32, dtype=np.float32), (32, 1))
    assert plain_refine(ramp + 100, ramp, alignment.UNMOVED) is None
    assert alignment.refine(ramp + 100, ramp, alignment.UNMOVED) is None
