"""Why an image is where it is: its best match, and the features on which the two agree."""

from dataclasses import replace

import numpy as np
import pandas as pd

from distcat.methods.graph import ranked
from distcat.results.result import Result
from distcat.stages.match import LOCAL_FEATURES
from distcat.storage.rows import row_bytes, take

_LINES = 24  # More would hide the pictures.
_BLOCK = 65_536  # nodes ranked at a time
_FEATURE_BYTES = 256 * 2**20


def best_matches(result: Result) -> np.ndarray:
    """For each row of the result's files, the row of its best match; -1 without one."""
    matches, file_of_node = result.graph.matches, np.append(result.file_of_node, -1)
    best = np.full(len(file_of_node), -1)
    for start in range(0, len(matches.neighbours), _BLOCK):
        block = slice(start, min(start + _BLOCK, len(matches.neighbours)))
        part = replace(matches, **{name: array[block] for name, array in vars(matches).items() if array is not None})
        candidates = file_of_node[part.neighbours]
        weights = np.where(candidates >= 0, ranked(part, result.settings.cut), 0)
        best[block] = np.where(weights.any(axis=1), candidates[np.arange(len(weights)), weights.argmax(axis=1)], -1)
    return best[result.files["node"]]


def pair_limit(result: Result) -> int:
    """How many pairs' features may be held at once."""
    return _FEATURE_BYTES // (2 * row_bytes(result.graph.nodes.columns(*LOCAL_FEATURES)))


def agreements(result: Result, images: pd.DataFrame, matches: pd.DataFrame) -> dict[int, dict]:
    """By each image's manifest row: how many features agree with its match's, and the best as x, y, x, y.

    Positions are in thousandths of each picture's width and height.
    """
    from distcat.methods.spatial import agreeing_features

    settings, nodes, both = result.settings, result.graph.nodes, pd.concat([images, matches])
    held = take(nodes.columns(*LOCAL_FEATURES), both["row"].to_numpy())
    frames = (
        np.ones((len(both), 2)) if settings.features.kind == "dinov2" else both[["width", "height"]].to_numpy(float)
    )
    scales = 1000 * np.linalg.norm(frames, axis=1, keepdims=True) / frames
    seeds = nodes.seeds[images["node"]] ^ np.uint64(settings.seed)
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
