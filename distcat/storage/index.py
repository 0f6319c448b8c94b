"""An index table: a large archive's vectors once more, so that images that lie near each other are read together.

Chunk n + 1 holds partition n, list by list. Chunk 0 is written last, and has the images' `ids`, their partitions as
`homes`, and those partitions' `centres` and `sizes`. That of format 1 has no lists, and serves `similar` until a job
replaces it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from distcat.methods.assignments import find
from distcat.methods.ivf import Lists, Quantiser
from distcat.storage.images import Images
from distcat.storage.space import Space
from distcat.storage.tables import Arrays, Table


@dataclass(frozen=True)
class Index:
    """As seen from the present images, some of which may have come or gone since it was made."""

    table: Table
    images: Images

    @cached_property
    def _head(self) -> Arrays:
        head = self.table.summary()
        head["places"] = find(self.images.ids, head.pop("ids")).astype(np.int32)
        return head

    @property
    def centres(self) -> np.ndarray:
        return self._head["centres"]

    @property
    def places(self) -> np.ndarray:
        """Where each of its images is among the present ones, or -1."""
        return self._head["places"]

    @cached_property
    def others(self) -> np.ndarray:
        """The present images that it lacks."""
        return np.flatnonzero(np.bincount(self.places + 1, minlength=len(self.images) + 1)[1:] == 0)

    @property
    def changes(self) -> int:
        return len(self.others) + int((self.places < 0).sum())

    def homes(self) -> np.ndarray:
        """Each present image's partition, or -1."""
        homes = np.full(len(self.images), -1, np.int32)
        homes[self.places[self.places >= 0]] = self._head["homes"][self.places >= 0]
        return homes

    def spans(self, images: int) -> list[range]:
        """The partitions, in runs of about so many images."""
        sizes = self._head["sizes"]
        starts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // images, prepend=-1)).tolist()
        return list(map(range, starts, [*starts[1:], len(sizes)]))


@dataclass(frozen=True)
class Reader:
    """What a task needs of an index. `places` gives that of `Index`."""

    table: Table
    space: Space
    places: Callable[[], np.ndarray]

    def partition(self, number: int) -> tuple[np.ndarray, Arrays]:
        """Its present images, and their stored rows."""
        arrays = self.table.summary(number + 1)
        places = self.places()[arrays.pop("numbers")]
        if (places >= 0).all():
            return places, arrays
        return places[places >= 0], {name: rows[places >= 0] for name, rows in arrays.items()}

    def blocks(self, partitions: Iterable[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for images, arrays in map(self.partition, partitions):
            yield from self.space.blocks(arrays, images)

    def lists(self, wanted: np.ndarray) -> Lists:
        starts = read_quantiser(self.table).starts
        for partition in np.unique(np.searchsorted(starts, wanted, "right") - 1).tolist():
            images, arrays = self.partition(partition)
            lists = starts[partition] + arrays["lists"]
            rows = np.flatnonzero(find(wanted, lists) >= 0)
            vectors = self.space.vectors({name: array[rows] for name, array in arrays.items()})
            numbers, cuts = np.unique(lists[rows], return_index=True)
            yield from zip(
                numbers.tolist(), np.split(images[rows], cuts[1:]), np.split(vectors, cuts[1:]), strict=False
            )


@lru_cache(maxsize=1)
def read_quantiser(table: Table) -> Quantiser:
    return Quantiser(**table.load("quantiser", 0))
