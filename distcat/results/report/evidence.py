"""Why an image is where it is: the features on which it agrees with its best match."""

import numpy as np
import pandas as pd

from distcat.features.backbones import backbone_of
from distcat.results.result import Result
from distcat.storage.images import LOCAL_FEATURES
from distcat.storage.rows import row_bytes, take

_LINES = 24  # More would hide the pictures.
_FEATURE_BYTES = 256 * 2**20


def pair_limit(result: Result) -> int:
    """How many pairs' features may be held at once."""
    return _FEATURE_BYTES // (2 * row_bytes(dict.fromkeys(LOCAL_FEATURES, result.features)))


def agreements(result: Result, images: pd.DataFrame, matches: pd.DataFrame) -> dict[int, dict]:
    """By each image's row: how many features agree with its match's, and the best as x, y, x, y.

    Positions are in thousandths of each picture's width and height.
    """
    from distcat.methods.spatial import agreeing_features

    settings, both = result.settings, pd.concat([images, matches])
    held = take(dict.fromkeys(LOCAL_FEATURES, result.features), both["row"].to_numpy(), keep=False)
    backbone = backbone_of(settings.features).load()
    frames = np.array(
        [backbone.frame(settings.features, *size) for size in both[["width", "height"]].to_numpy().tolist()]
    )
    scales = 1000 * np.linalg.norm(frames, axis=1, keepdims=True) / frames
    seeds = images["keeper"].to_numpy() ^ np.uint64(settings.seed)
    found = {}
    for place, (row, seed) in enumerate(zip(images["row"], seeds, strict=True)):
        pair = [place, place + len(images)]
        descriptors, positions, counts = (held[name][pair] for name in LOCAL_FEATURES)
        features = agreeing_features(
            descriptors, positions, counts, seed, settings.match, binary=settings.features.binary
        )
        ends = [positions[side, features[:_LINES, side]] * scales[pair[side]] for side in (0, 1)]
        found[row] = {"count": len(features), "lines": np.hstack(ends).round().astype(int).tolist()}
    return found
