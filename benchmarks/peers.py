"""The peers' accuracy: the baseline with k given, and HDBSCAN and EVoC without, all on the baseline's class tokens.

The tokens come from our float32 graph, which gives PyTorch's in less time (see `network`). They and the figures are
kept in a folder, since no change to distcat moves them.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from zict import File

from benchmarks import baseline
from benchmarks.data import Pairs
from distcat.features.dinov2 import Dinov2
from distcat.features.dinov2_model import prepare_model
from distcat.methods.metrics import agreement
from distcat.settings import FeatureSettings
from distcat.storage.keys import digest


def measure_peers(pairs: Pairs, seed: int, folder: Path) -> dict[str, float]:
    from evoc import EVoC

    kept = folder / f"peers-{digest([str(file) for file, _ in pairs], seed)}.json"
    if kept.exists():
        return json.loads(kept.read_text())
    classes, names = pd.factorize(np.array([label for _, label in pairs]))
    tokens = class_tokens([file for file, _ in pairs], folder)
    points = baseline.reduced(tokens, seed)
    found = {
        "HDBSCAN": baseline.categorise(points, None),
        "EVoC": baseline.without_noise(tokens, EVoC(random_state=seed).fit_predict(tokens)),
    }
    row = {"baseline": agreement(classes, baseline.categorise(points, len(names)))["accuracy"]}
    row |= {peer: agreement(classes, labels)["ari"] for peer, labels in found.items()}
    kept.write_text(json.dumps(row))
    return row


def class_tokens(files: list[Path], folder: Path) -> np.ndarray:
    kept, network = _kept_tokens(folder), _network()
    keys = {file: "/".join(file.parts[-3:]) for file in files}
    missing = [file for file in files if keys[file] not in kept]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda file: network.tokens(baseline.crop(file))[0].tobytes(), missing)
        kept.update(zip(map(keys.get, missing), found, strict=True))
    return np.array([np.frombuffer(kept[keys[file]], np.float32) for file in files])


@cache
def _kept_tokens(folder: Path) -> File:
    folder.mkdir(parents=True, exist_ok=True)
    return File(folder / "tokens")


@cache
def _network() -> Dinov2:
    settings = FeatureSettings(model=baseline.MODEL, precision="float32")
    return Dinov2(settings, prepare_model(settings))
