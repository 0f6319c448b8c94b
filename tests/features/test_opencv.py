"""What is left of OpenCV after pip has installed or removed another of its builds."""

import os
import types

import pytest
from skimage import data

from distcat.errors import DistcatError
from distcat.features.descriptors import DESCRIPTORS
from distcat.features.detectors import DETECTORS
from distcat.features.keypoints import FROM_CONTRIB, Keypoints
from distcat.methods.opencv import cv2
from distcat.settings import FeatureSettings
from tests.archives import cli

REMEDY = "pip install opencv-contrib-python-headless"


def test_without_contrib_each_choice_works_or_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(cv2, "xfeatures2d", types.ModuleType("cv2.xfeatures2d"))
    choices = [(name, "sift") for name in DETECTORS] + [("sift", name) for name in DESCRIPTORS]
    for detector, descriptor in choices:
        settings = FeatureSettings(kind="keypoints", detectors=(detector,), descriptor=descriptor, side=128)
        if {detector, descriptor} & set(FROM_CONTRIB):
            with pytest.raises(DistcatError, match=f"contrib modules.*{REMEDY}"):
                Keypoints.prepare(settings)
        else:
            assert len(Keypoints(settings).describe(data.astronaut()).descriptors)


@pytest.mark.parametrize("source", ["", "raise ImportError('libGL.so.1: cannot open shared object file')"])
def test_an_opencv_that_is_empty_or_does_not_load_is_named_with_its_remedy(archive, tmp_path, source):
    (tmp_path / "cv2.py").write_text(source)
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = cli("run", archive, "-o", tmp_path / "run", env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 1
    assert REMEDY in done.stderr and "Traceback" not in done.stderr
