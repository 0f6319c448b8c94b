"""Any number of synthetic records, whose categories have the spread and the overlap of the ten sets' classes.

A category's vectors are Gaussian, with a real class's mean and covariance. Each of its local features is that of a
random member of the class. When the classes run out they are used again, with their coordinates shuffled and flipped
about the mean of all, which keeps the distances between them.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import run_folder, sort
from benchmarks.commands import result_of
from benchmarks.data import SETS, draw
from distcat.methods.groups import unit_rows
from distcat.storage.rows import take

CATEGORY_IMAGES = 1000  # on average
MEMBERS = 32  # of each class, whose local features are kept
POOLED = 0.2  # The share of a covariance that is that of all classes, since a small class spans few directions.


@dataclass(frozen=True)
class Classes:
    """The real images' vectors and classes, and some members' local features as (classes, MEMBERS, features, ...)."""

    vectors: np.ndarray
    labels: np.ndarray
    descriptors: np.ndarray
    positions: np.ndarray


def real_features(keep: Path, name: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Of a set's run in `keep`, as `accuracy` leaves it: its images' features, and their classes."""
    pairs = draw(name, 0)
    folder = run_folder(keep, "default", name, pairs)
    if not (folder / "run/run.json").exists():
        sort(pairs, folder)
    result, labels = result_of(folder / "run"), pd.read_csv(folder / "labels.csv", dtype=str, index_col="path")
    images = result.edges.images
    features = take(images.columns("vectors", "descriptors", "positions", "counts"), images.rows)
    return features, labels["label"][result.files["path"][result.kept_files]].to_numpy()


def fit(keep: Path) -> Path:
    """Returns the file that `load` reads."""
    if not (file := keep / "classes.npz").exists():
        classes = []
        for features, labels in (real_features(keep, name) for name in SETS):
            for members in (np.flatnonzero(labels == label) for label in np.unique(labels)):
                some = np.resize(members, MEMBERS)
                classes.append(
                    [features["vectors"][members], features["descriptors"][some], features["positions"][some]]
                )
        vectors, descriptors, positions = zip(*classes, strict=True)
        labels = np.repeat(np.arange(len(vectors)), list(map(len, vectors)))
        np.savez(file, vectors=np.vstack(vectors), labels=labels, descriptors=descriptors, positions=positions)
    return file


@cache
def load(file: Path) -> "Model":
    return Model(Classes(**np.load(file)))


def planted(images: int) -> np.ndarray:
    """Each record's category. The largest is 25 times the smallest."""
    shares = np.geomspace(1, 25, max(images // CATEGORY_IMAGES, 2))
    rng = np.random.default_rng(0)
    return rng.choice(len(shares), images, p=rng.permutation(shares) / shares.sum())


class Model:
    def __init__(self, real: Classes) -> None:
        self._real, vectors = real, real.vectors.astype(np.float32)
        members = [vectors[real.labels == label] for label in range(len(real.descriptors))]
        self._centre, self._means = vectors.mean(axis=0), np.stack([own.mean(axis=0) for own in members])
        self._spreads = [_spread(own - mean) for own, mean in zip(members, self._means, strict=True)]
        self._pooled = _spread(vectors - self._means[real.labels])

    def vectors(self, categories: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rounds, classes = np.divmod(categories, len(self._means))
        vectors = self._means[classes] - self._centre + POOLED**0.5 * _gaussian(self._pooled, len(classes), rng)
        for label in np.unique(classes):
            members = np.flatnonzero(classes == label)
            vectors[members] += (1 - POOLED) ** 0.5 * _gaussian(self._spreads[label], len(members), rng)
        return unit_rows(self._centre + _turned(vectors, rounds)).astype(np.float16)

    def local_features(self, categories: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The descriptors and the positions."""
        rounds, classes = np.divmod(categories, len(self._means))
        features = np.arange(self._real.descriptors.shape[2])
        drawn = classes[:, None], rng.integers(MEMBERS, size=(len(classes), len(features))), features
        return _turned(self._real.descriptors[drawn], rounds), self._real.positions[drawn]


def _spread(deviations: np.ndarray) -> np.ndarray:
    """A square root of their covariance."""
    return np.linalg.qr(deviations, mode="r") / np.float32(max(len(deviations) - 1, 1) ** 0.5)


def _gaussian(spread: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((count, len(spread)), np.float32) @ spread


def _turned(rows: np.ndarray, rounds: np.ndarray) -> np.ndarray:
    for number in np.unique(rounds):
        rng, width = np.random.default_rng(number), rows.shape[-1]
        order, signs = rng.permutation(width), rng.choice(np.int8([-1, 1]), width)
        rows[rounds == number] = rows[rounds == number][..., order] * signs
    return rows
