"""Which files each repeat of a study works on."""

import zlib

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.features.decoding import IMAGE_SUFFIXES
from distcat.results.evaluate import folder_of
from distcat.storage.urls import escape, redact
from distcat.study.plan import Draw

Classes = dict[str, np.ndarray]  # Each class's name and paths, both in order.


def named_as_images(listing: pd.DataFrame) -> pd.DataFrame:
    return listing[listing["path"].str.lower().str.endswith(tuple(IMAGE_SUFFIXES))].sort_values("path")


def find_classes(listing: pd.DataFrame, source: str) -> Classes:
    """An image's folder is its class. Images that lie beside the class folders have none."""
    paths, top = named_as_images(listing)["path"], escape(redact(source)).rstrip("/")
    paths = paths[paths.map(lambda path: path.rpartition("/")[0] != top).astype(bool)]
    classes = {str(name): members.to_numpy() for name, members in paths.groupby(paths.map(folder_of))}
    if len(classes) < 2:
        raise UsageError(
            f"A study needs two classes or more, and {redact(source)} has {len(classes)}. "
            "Give --images a folder with a subfolder of images for each class."
        )
    return classes


def fitted(draw: Draw, classes: Classes) -> Draw:
    """The draw, asking for no more than there is."""
    largest = max(map(len, classes.values()))
    return Draw(
        classes=min(draw.classes or len(classes), len(classes)), per_class=min(draw.per_class or largest, largest)
    )


def drawn(classes: Classes, draw: Draw, seed: int) -> pd.Series:
    """The class of each drawn path. Under one seed a smaller draw lies within a larger, so they share features."""
    names = list(classes)
    parts = []
    for name in (names[place] for place in np.random.default_rng(seed).permutation(len(names))[: draw.classes]):
        paths = np.random.default_rng([seed, zlib.crc32(name.encode())]).permutation(classes[name])[: draw.per_class]
        parts.append(pd.Series(name, index=paths))
    return pd.concat(parts)
