"""The edges table: each image's shortlist, with its distances and spatial scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distcat.methods.graph import Matches
from distcat.storage.images import Images
from distcat.storage.tables import Arrays, Table


@dataclass(frozen=True)
class Edges:
    """The table's key follows from the images, so its rows cannot be read as those of others."""

    table: Table
    images: Images

    @cached_property
    def matches(self) -> Matches:
        """Nearly all of the driver's memory, and so read when first used."""
        return self.read()

    def read(self) -> Matches:
        arrays = self.table.summary()
        return Matches(arrays["neighbours"], arrays["distances"], arrays.get("scores"))


def as_arrays(matches: Matches) -> Arrays:
    return {name: array for name, array in vars(matches).items() if array is not None}


@dataclass(frozen=True)
class Inherited:
    """The earlier edges, as the present images take them over."""

    edges: Edges
    places: np.ndarray  # Each present image's place among the earlier ones, or -1. No two have the same.
    is_whole: bool  # The images are the earlier ones.

    def lacking(self) -> np.ndarray:
        """The images that need a shortlist: the new ones, and those that have lost most of theirs."""
        is_lacking, is_gone = self.places < 0, self._now() < 0
        is_gone[-1] = False
        if is_gone.any():
            neighbours = self.edges.read().neighbours
            has_lost_most = 2 * is_gone[neighbours].sum(axis=1) > (neighbours >= 0).sum(axis=1)
            is_lacking |= has_lost_most[self.places]
        return np.flatnonzero(is_lacking)

    def renumbered(self) -> Matches:
        """The earlier edges among the present images. The rows of those that inherit none are to be replaced."""
        arrays = self.edges.table.summary()
        arrays = {name: arrays.pop(name)[self.places] for name in list(arrays)}
        neighbours = arrays["neighbours"] = self._now()[arrays["neighbours"]]
        gapped = np.flatnonzero((neighbours < 0).any(axis=1))
        order = np.argsort(neighbours[gapped] < 0, axis=1, kind="stable")
        for array in arrays.values():
            array[gapped] = np.take_along_axis(array[gapped], order, axis=1)
        return Matches(neighbours, arrays["distances"], arrays.get("scores"))

    def _now(self) -> np.ndarray:
        """Each earlier image's present place, or -1. A last -1 serves the padding of shortlists."""
        places = np.full(len(self.edges.images) + 1, -1, np.int32)
        places[self.places[self.places >= 0]] = np.flatnonzero(self.places >= 0)
        return places
