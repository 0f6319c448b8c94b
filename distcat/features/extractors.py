"""The extractor that the settings name."""

from collections.abc import Callable

import numpy as np

from distcat.features.record import Features
from distcat.settings import FeatureSettings

Extractor = Callable[[np.ndarray], Features]


def prepare(settings: FeatureSettings) -> bytes:
    """What workers need beside the settings: the network, where there is one."""
    if settings.kind == "keypoints":
        return b""
    from distcat.features.dinov2_model import prepare_model

    return prepare_model(settings)


def make_extractor(settings: FeatureSettings, model: bytes) -> Extractor:
    if settings.kind == "keypoints":
        from distcat.features.keypoints import Keypoints

        return Keypoints(settings)
    from distcat.features.dinov2 import Dinov2
    from distcat.features.dinov2_central import CentralDinov2

    return CentralDinov2(settings, model) if settings.late_patches else Dinov2(settings, model)
