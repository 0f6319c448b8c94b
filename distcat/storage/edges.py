"""The shortlist and edges tables: each image's candidates, with their distances and then their spatial scores.

Chunk n + 1 holds part n, which is any number of the images. Chunk 0 has the parts' sizes, and is written last.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from distcat.methods.divided import Divided, Spread, here
from distcat.methods.graph import Matches
from distcat.storage.images import Images
from distcat.storage.tables import Arrays, Table


@dataclass(frozen=True)
class Shortlists:
    """Of some of the images. They and their neighbours are places among all."""

    images: np.ndarray
    matches: Matches

    def __getitem__(self, rows: np.ndarray) -> "Shortlists":
        return Shortlists(self.images[rows], self.matches[rows])

    @classmethod
    def joined(cls, parts: Sequence["Shortlists"]) -> "Shortlists":
        arrays = [part.arrays() for part in parts]
        return cls.from_arrays({name: np.concatenate([own[name] for own in arrays]) for name in arrays[0]})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Shortlists":
        return cls(arrays["images"], Matches(arrays["neighbours"], arrays["distances"], arrays.get("scores")))

    def arrays(self) -> Arrays:
        held = {name: array for name, array in vars(self.matches).items() if array is not None}
        return held | {"images": self.images.astype(np.int32)}

    def renumbered(self, places: np.ndarray) -> "Shortlists":
        """Given each image's new place, or -1 where it is gone. Gaps move to the end of a shortlist."""
        places = np.append(places, -1).astype(np.int32)  # The last serves the padding.
        arrays = self[places[self.images] >= 0].arrays()
        images, neighbours = places[arrays.pop("images")], places[arrays["neighbours"]]
        arrays["neighbours"], gapped = neighbours, np.flatnonzero((neighbours < 0).any(axis=1))
        order = np.argsort(neighbours[gapped] < 0, axis=1, kind="stable")
        for array in arrays.values():
            array[gapped] = np.take_along_axis(array[gapped], order, axis=1)
        return self.from_arrays(arrays | {"images": images})


@dataclass(frozen=True)
class Edges:
    """The table's key follows from the images, so its rows cannot be read as those of others."""

    table: Table
    images: Images

    @cached_property
    def sizes(self) -> list[int]:
        return self.table.summary()["sizes"].tolist()

    @property
    def loaders(self) -> list[Callable[[], Shortlists]]:
        return [partial(read_part, self.table, part) for part in range(len(self.sizes))]

    def divided(self, spread: Spread = here) -> Divided[Shortlists]:
        return Divided(len(self.images), self.loaders, spread)

    def of(self, images: np.ndarray) -> Matches:
        """Of these images, which ascend."""
        is_wanted = np.bincount(images, minlength=len(self.images)) > 0
        found = Shortlists.joined(self.divided().map(lambda part: part[is_wanted[part.images]]))
        return found.matches[np.argsort(found.images)]

    def check(self) -> None:
        """Raises where a part is damaged."""
        for load in self.loaders:
            load()

    def read(self) -> Matches:
        """Of all the images: 12 bytes for each candidate."""
        return self.of(np.arange(len(self.images)))


@lru_cache(maxsize=1)
def read_part(table: Table, part: int) -> Shortlists:
    return Shortlists.from_arrays(table.summary(part + 1))


def write_part(table: Table, part: int, shortlists: Shortlists) -> int:
    """Returns its size."""
    table.finish(part + 1, shortlists.arrays())
    return len(shortlists.images)


def finish_edges(table: Table, sizes: Sequence[int]) -> None:
    table.finish(0, {"sizes": np.array(sizes)})


def write_edges(table: Table, images: Images, shortlists: Shortlists) -> Edges:
    """As a single part."""
    edges, sizes = Edges(table, images), [write_part(table, 0, shortlists)]
    finish_edges(table, sizes)
    vars(edges)["sizes"] = sizes  # It spares a request.
    return edges


@dataclass(frozen=True)
class Inherited:
    """The earlier edges, as the present images take them over."""

    edges: Edges
    places: np.ndarray  # Each present image's place among the earlier ones, or -1. No two have the same.
    is_whole: bool  # The images are the earlier ones.

    @cached_property
    def now(self) -> np.ndarray:
        """Each earlier image's present place, or -1."""
        places = np.full(len(self.edges.images), -1, np.int32)
        places[self.places[self.places >= 0]] = np.flatnonzero(self.places >= 0)
        return places

    @cached_property
    def lacking(self) -> np.ndarray:
        """The images that need a shortlist: the new ones, and those that have lost most of theirs."""
        is_lacking = self.places < 0
        if (self.now < 0).any():
            is_lacking |= self.edges.divided().of_each_image(_has_lost_most, self.now < 0)[self.places]
        return np.flatnonzero(is_lacking)


def _has_lost_most(part: Shortlists, is_gone: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    real = part.matches.neighbours >= 0
    return part.images, 2 * (is_gone[part.matches.neighbours] & real).sum(axis=1) > real.sum(axis=1)
