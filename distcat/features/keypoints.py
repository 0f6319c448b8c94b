"""Classical local features: any descriptor on the points of any detectors."""

from importlib.util import find_spec

import numpy as np

from distcat.errors import UsageError
from distcat.features.backbones import Backbone, Features
from distcat.features.descriptors import DESCRIPTORS
from distcat.features.detectors import DETECTORS
from distcat.methods.opencv import cv2, require_contrib
from distcat.settings import FeatureSettings

EXTRA_PACKAGES = {"surf": "mahotas", "hessian_affine": "pyhesaff"}
FROM_CONTRIB = ("star", "harris_laplace", "brief", "freak")
MIN_SIDE = 16  # pixels: a narrower picture holds no descriptor's window
MAX_ENLARGEMENT = 2


class Keypoints(Backbone):
    """Extracts the features of one picture at a call, from any thread."""

    def __init__(self, settings: FeatureSettings, model: bytes = b"") -> None:
        for name in (*settings.detectors, settings.descriptor):
            if name in FROM_CONTRIB:
                require_contrib(name)
            if name in EXTRA_PACKAGES and not find_spec(EXTRA_PACKAGES[name]):
                raise UsageError(
                    f"{name} needs the package {EXTRA_PACKAGES[name]}, from distcat's `papers` extra. In a checkout, "
                    "run `pip install '.[papers]'`; without one, `pip install 'distcat[papers] @ git+URL'` with the "
                    "repository's URL."
                )
        super().__init__(settings, model)
        self._detectors = [detect for name, detect in DETECTORS.items() if name in settings.detectors]
        self._describer = DESCRIPTORS[settings.descriptor]
        if settings.max_features < len(self._detectors):
            raise UsageError(
                f"{len(self._detectors)} detectors cannot share {settings.max_features} features: "
                "raise features.max_features, or name fewer detectors."
            )

    @staticmethod
    def prepare(settings: FeatureSettings) -> bytes:
        Keypoints(settings)  # Refuses settings that cannot work here.
        return b""

    def describe(self, pixels: np.ndarray) -> Features:
        """(h, w, 3) uint8 RGB to features, strongest first. Several detectors take turns."""
        cv2.setNumThreads(1)
        grey = _scaled(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), self.settings.side)
        limit = self.settings.max_features
        rows = [np.empty((0, self._describer.width), self._describer.dtype)]
        places, ranks = [np.empty((0, 2))], [np.empty(0, int)]
        if min(grey.shape) >= MIN_SIDE and np.ptp(grey):
            found = [detect(grey, limit) for detect in self._detectors]
            for points, share in zip(found, _shares([len(points.frames) for points in found], limit), strict=True):
                if share:
                    rows.append(self._describer.describe(grey, points.take(slice(share))))
                    places.append(points.frames[:share, :2])
                    ranks.append(np.arange(share))
        descriptors, order = np.concatenate(rows), np.argsort(np.concatenate(ranks), kind="stable")
        order = order[np.ptp(descriptors, axis=1)[order] != 0]  # a flat patch gives a constant row
        positions = np.concatenate(places)[order] / np.hypot(*grey.shape)
        return Features(descriptors[order], positions.astype(np.float32), np.empty(0, np.float16))


def _scaled(grey: np.ndarray, side: int) -> np.ndarray:
    factor = min(side / max(grey.shape), MAX_ENLARGEMENT)
    height, width = (max(1, round(length * factor)) for length in grey.shape)
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)


def _shares(counts: list[int], limit: int) -> np.ndarray:
    """Equal shares of the limit, where what one detector leaves goes to the others."""
    _, turns = np.nonzero(np.arange(limit)[:, None] < counts)
    return np.bincount(turns[:limit], minlength=len(counts))
