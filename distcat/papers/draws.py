"""Which files each repeat of a study works on."""

import os
import posixpath
import zlib

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.features.decoding import IMAGE_SUFFIXES
from distcat.papers.plan import Draw
from distcat.storage.urls import redact

Classes = dict[str, np.ndarray]  # Each class's name and paths, both in order.


def named_as_images(listing: pd.DataFrame) -> pd.DataFrame:
    """Leaves out hidden files. `place` is the path from the folder that holds them all, through any archive."""
    places = listing["path"].str.replace(r"(?s)^(?:zip|tar)://(.*?)::(.*)", r"\2/\1", regex=True)
    places = places.str.replace(r"^\w+://", "", regex=True).str.lstrip("/")
    images = listing.assign(place=places)[places.str.lower().str.endswith(tuple(IMAGE_SUFFIXES))]
    top = os.path.commonprefix(images["place"].tolist()).rfind("/") + 1  # noqa: RUF071
    images = images.assign(place=images["place"].str[top:])
    return images[~images["place"].str.contains(r"(?:^|/)(?:\.|__MACOSX/)")].sort_values("place")


def find_classes(listing: pd.DataFrame, source: str) -> Classes:
    """An image's folder is its class, so train/cat and test/cat are one. An image beside the class folders has none."""
    images = named_as_images(listing)
    folders = images["place"].map(posixpath.dirname)
    folders = folders[folders != ""]
    # A level that divides nothing, as in cat/images and dog/images, names no classes.
    while len(folders) and (above := folders.map(posixpath.dirname)).ne("").all():
        if above.nunique() < folders.nunique():
            break
        folders = above
    members = images["path"][folders.index].groupby(folders.map(posixpath.basename))
    if members.ngroups < 2:
        raise UsageError(
            f"A study needs two classes or more, and {redact(source)} has fewer. "
            "Give --images a folder with a subfolder of images for each class."
        )
    return {str(name): paths.to_numpy() for name, paths in members}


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
