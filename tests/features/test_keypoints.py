import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from distcat.errors import UsageError
from distcat.features.descriptors import DESCRIPTORS
from distcat.features.detectors import DETECTORS, Points
from distcat.features.keypoints import Keypoints
from distcat.methods.descriptors import unit_vectors
from distcat.settings import Descriptor, Detector, FeatureSettings

PHOTO = cv2.resize(data.astronaut(), (160, 160), interpolation=cv2.INTER_AREA)
GREY = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)
ALL = get_args(Detector)
each_detector = pytest.mark.parametrize("detector", ALL)
each_descriptor = pytest.mark.parametrize("descriptor", get_args(Descriptor))


def extractor(detectors="sift", descriptor="sift", side=160, max_features=40):
    return Keypoints(
        FeatureSettings(
            kind="keypoints", detectors=detectors, descriptor=descriptor, side=side, max_features=max_features
        )
    ).describe


@each_detector
@each_descriptor
def test_any_descriptor_works_on_any_detector_in_silence(detector, descriptor, capfd):
    extract = extractor(detector, descriptor)
    found, blank = extract(PHOTO), extract(np.full((50, 60, 3), 90, np.uint8))
    assert 30 <= len(found.descriptors) == len(found.positions) <= 40
    assert found.positions.dtype == np.float32
    assert 0 <= found.positions.min() < found.positions.max() <= 0.5**0.5
    assert blank.descriptors.shape == (0, found.descriptors.shape[1])
    assert blank.descriptors.dtype == found.descriptors.dtype
    assert capfd.readouterr() == ("", "")


@each_descriptor
def test_a_descriptor_finds_its_own_point_in_a_shifted_picture(descriptor):
    frames = DETECTORS["orb"](GREY, 60).frames
    frames = frames[frames[:, :2].min(axis=1) > 20]
    describe, binary = DESCRIPTORS[descriptor].describe, descriptor in ("brief", "orb", "freak")
    before = unit_vectors(describe(GREY, Points(frames)), binary=binary)
    after = unit_vectors(describe(GREY[8:, 16:].copy(), Points(frames[::-1] - (16, 8, 0, 0))), binary=binary)[::-1]
    gaps = np.linalg.norm(frames[(after @ before.T).argmax(axis=1), :2] - frames[:, :2], axis=1)
    assert np.mean(gaps < 3) > 0.9


@each_descriptor
def test_points_of_any_size_are_described_at_the_corners(descriptor):
    for size in (1, 7, 30, 120):
        frames = np.array([(x, y, size, 45) for x in (0, 159) for y in (0, 159)], float)
        assert len(DESCRIPTORS[descriptor].describe(GREY, Points(frames))) == 4


@pytest.mark.parametrize(
    ("detector", "descriptor"),
    [("sift", "rootsift"), ("sift", "orb"), ("orb", "sift"), ("fast", "freak"), ("hessian_affine", "sift")],
)
def test_matches_survive_a_quarter_turn_at_the_turned_positions(detector, descriptor):
    extract, binary = extractor(detector, descriptor), descriptor in ("orb", "freak")
    upright, turned = extract(PHOTO), extract(np.rot90(PHOTO))
    scores = unit_vectors(upright.descriptors, binary=binary) @ unit_vectors(turned.descriptors, binary=binary).T
    x, y = upright.positions.T
    gaps = np.linalg.norm(turned.positions[scores.argmax(axis=1)] - np.column_stack([y, 0.5**0.5 - x]), axis=1)
    assert np.mean(gaps < 0.03) > 0.5


@pytest.mark.parametrize("detector", ["sift", "surf", "star", "hessian_affine"])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_strongest_blob_comes_first(detector, sign):
    y, x = np.mgrid[:200, :200]
    blobs = sum(height * np.exp(-((x - at) ** 2 + (y - 90) ** 2) / 32) for at, height in [(70, 50), (130, 120)])
    first = DETECTORS[detector]((128 + sign * blobs).astype(np.uint8), 10).frames[0]
    assert first[:2] == pytest.approx((130, 90), abs=3)


def test_rootsift_is_the_root_of_sift():
    plain, root = (extractor(descriptor=name)(PHOTO).descriptors for name in ("sift", "rootsift"))
    assert unit_vectors(root, binary=False) == pytest.approx(np.sqrt(plain / plain.sum(axis=1)[:, None]), abs=0.002)


def test_detectors_take_turns_and_fill_what_one_leaves():
    both = extractor("fast+sift")(PHOTO).positions
    assert np.array_equal(both[::2], extractor("sift")(PHOTO).positions[:20])
    assert np.array_equal(both[1::2], extractor("fast")(PHOTO).positions[:20])
    assert len(extractor("sift", max_features=700)(PHOTO).positions) < 350
    assert len(extractor("sift+fast", max_features=700)(PHOTO).positions) == 700


@pytest.mark.parametrize("descriptor", ["sift", "surf", "freak"])
def test_threads_and_earlier_pictures_change_nothing(descriptor):
    pictures = [PHOTO[:100], PHOTO[60:]] * 2
    alone = [extractor(ALL, descriptor)(picture).descriptors for picture in pictures[:2]] * 2
    with ThreadPoolExecutor(4) as pool:
        for found, expected in zip(pool.map(extractor(ALL, descriptor), pictures), alone, strict=True):
            assert np.array_equal(found.descriptors, expected)


@given(st.integers(1, 70), st.integers(1, 160), st.sampled_from(get_args(Descriptor)), st.integers(28, 160))
def test_pictures_of_any_shape_give_features_inside_the_frame(height, width, descriptor, side):
    found = extractor(ALL, descriptor, side)(PHOTO[:height, :width])
    assert len(found.descriptors) == len(found.positions) <= 40
    assert (found.positions >= 0).all()
    assert (found.positions <= np.array([width, height]) / np.hypot(width, height) + 0.02).all()


def test_one_pixel_gives_no_features():
    assert extractor(ALL)(PHOTO[:1, :1]).descriptors.shape == (0, 128)


def test_a_missing_extra_is_named_with_its_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "mahotas", None)
    with pytest.raises(UsageError, match=r"mahotas.*\[papers\]"):
        extractor(descriptor="surf")


def test_more_detectors_than_features_are_refused():
    with pytest.raises(UsageError, match="max_features"):
        extractor("sift+fast+orb", max_features=2)
