"""Images as points, which the searches compare."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from distcat.methods.groups import balanced_mean, unit_rows
from distcat.methods.weighting import MULTIMODAL_WEIGHT, count_words, image_vectors
from distcat.settings import EncodeSettings, Settings
from distcat.storage.images import Images
from distcat.storage.rows import Columns, take
from distcat.storage.tables import Arrays, Table

BLOCK = 2048  # vectors made at once
MEAN_IMAGES = 2048  # A balanced mean is taken of this many, which are all compared with each other.
_READ = 1 << 14  # rows read at once


@dataclass(frozen=True)
class Space:
    """`vectors` turns rows of the `columns` into float32 coordinates. `table` is the one that defines them."""

    table: Table
    columns: Columns
    vectors: Callable[[Arrays], np.ndarray]

    def of(self, images: Images) -> np.ndarray:
        return self.vectors(take(self.columns, images.rows))

    def blocks(self, arrays: Arrays, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers, a block at a time, with the vectors of the arrays' rows in the same places."""
        for start in range(0, len(numbers), BLOCK):
            block = slice(start, min(start + BLOCK, len(numbers)))
            yield numbers[block], self.vectors({name: array[block] for name, array in arrays.items()})

    def read(self, images: Images, numbers: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The images' `numbers` or else their places, a block at a time, with their vectors. A shard is read once."""
        for places in np.array_split(np.argsort(images.rows), len(images) // _READ + 1):
            yield from self.blocks(
                take(self.columns, images.rows[places]), places if numbers is None else numbers[places]
            )

    def origin(self, images: Images) -> np.ndarray:
        sample = take(self.columns, images.rows[:MEAN_IMAGES], keep=len(images) <= _READ)
        return balanced_mean(self.vectors(sample), power=1)

    def centred(self, images: Images) -> "Space":
        """With its origin amid the images, so that a cosine says what two have in common beyond the rest."""
        return self.about(self.origin(images))

    def about(self, origin: np.ndarray) -> "Space":
        return Space(self.table, self.columns, lambda arrays: self.vectors(arrays) - origin)


@dataclass(frozen=True)
class Encoding:
    """What was learned from the archive, and each image's visual words."""

    settings: Settings
    features: Table
    codebook: Table
    weights: Table
    words: Table

    @cached_property
    def columns(self) -> Columns:
        own = {name: self.features for name in ("counts", "vectors", "multimodal") if name in self.features.zarr_arrays}
        if "descriptors" not in self.features.zarr_arrays:
            return own
        return {
            "words": self.words.with_arrays({"words": np.zeros(self.settings.features.max_features, np.uint16)})
        } | own

    @cached_property
    def space(self) -> Space:
        return Space(self.weights, self.columns, partial(_vectors, self.weights.summary(), self.settings.encode))


def _vectors(learned: Arrays, settings: EncodeSettings, arrays: Arrays) -> np.ndarray:
    whole = arrays.get("vectors", np.zeros((len(arrays["counts"]), 0), np.float16))
    if "mean" in learned:
        whole = unit_rows(whole - learned["mean"])
    if "multimodal" in arrays:
        multimodal = unit_rows(arrays["multimodal"] - learned["multimodal_mean"])
        whole = np.hstack([whole, MULTIMODAL_WEIGHT * multimodal])
    if "words" not in arrays:
        return whole
    histograms = count_words(arrays["words"], arrays["counts"], int(learned["size"]))
    return image_vectors(histograms, whole, learned["weights"], settings)
