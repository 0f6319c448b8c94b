"""An index table: a large archive's vectors once more, so that images that lie near each other are read together.

Chunk n + 1 holds partition n as `records`, list by list, so that a list is one range of bytes. Chunk 0 is written last,
and has the images' `ids`, their partitions as `homes`, and those partitions' `centres` and `sizes`. That of format 1
has an array for each column and no lists, and serves `similar` until a job replaces it.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat

import numpy as np

from distcat.methods.assignments import find
from distcat.methods.ivf import Lists, Quantiser
from distcat.storage.images import Images
from distcat.storage.npz import values_start
from distcat.storage.overlap import overlapped
from distcat.storage.rows import allocate, as_records, record_type
from distcat.storage.space import Space
from distcat.storage.tables import Arrays, Damaged, Table

_GAP_BYTES = 2**18  # Between two wanted lists, this much costs less to read than a further request does.
_HELD_BYTES = 2**25  # of lists that are read at once
_EXTENT = np.dtype([("chunk", "<i4"), ("start", "<i8"), ("stop", "<i8"), ("checksum", "<u4")])  # of a list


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
        stored = self.table.summary(number + 1)
        return self._present(stored.get("records", stored))

    def blocks(self, partitions: Iterable[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for images, arrays in map(self.partition, partitions):
            yield from self.space.blocks(arrays, images)

    def lists(self, wanted: np.ndarray) -> Lists:
        """`wanted` ascend. In a large archive, a task wants a few lists from each of many partitions."""
        extents = self.table.load("extents", 0)["extents"][wanted]
        kind = record_type(allocate(self.space.columns, 0) | {"numbers": np.zeros(0, np.int32)})
        for batch in _runs(np.cumsum(extents["stop"] - extents["start"]) // _HELD_BYTES):
            ranges = overlapped(partial(_read_lists, self.table, kind), _close_together(extents[batch]))
            for number, records in zip(wanted[batch].tolist(), chain.from_iterable(ranges), strict=True):
                images, arrays = self._present(records)
                if len(images):
                    yield number, images, self.space.vectors(arrays)

    def _present(self, stored: np.ndarray | Arrays) -> tuple[np.ndarray, Arrays]:
        places = self.places()[stored["numbers"]]
        rows = np.flatnonzero(places >= 0)
        return places[rows], {name: stored[name][rows] for name in self.space.columns}


def _runs(values: np.ndarray) -> list[np.ndarray]:
    """The places of each run of equal values."""
    return np.split(np.arange(len(values)), np.flatnonzero(np.diff(values)) + 1) if len(values) else []


def _close_together(extents: np.ndarray) -> list[np.ndarray]:
    """The lists that one request reads."""
    before, after = extents[:-1], extents[1:]
    is_apart = (after["chunk"] != before["chunk"]) | (after["start"] - before["stop"] > _GAP_BYTES)
    return np.split(extents, np.flatnonzero(is_apart) + 1)


def _read_lists(table: Table, kind: np.dtype, extents: np.ndarray) -> list[np.ndarray]:
    chunk, first, last = int(extents["chunk"][0]), int(extents["start"][0]), int(extents["stop"][-1])
    data, lists = memoryview(table.summary_range(chunk, first, last)), []
    for _, start, stop, checksum in extents.tolist():
        if zlib.crc32(own := data[start - first : stop - first]) != checksum:
            raise Damaged(table, chunk)
        lists.append(np.frombuffer(own, kind))
    return lists


def write_lists(table: Table, chunk: int, arrays: Arrays, lists: np.ndarray, centres: np.ndarray) -> Arrays:
    """Store the centres and extents of a partition's lists, given each row's list. Returns the chunk's marker."""
    records, sizes = as_records(arrays, np.argsort(lists, kind="stable")), np.bincount(lists)
    bounds = values_start("records", records) + records.itemsize * np.append(0, sizes.cumsum())
    checksums = [zlib.crc32(own.tobytes()) for own in np.split(records, sizes.cumsum()[:-1])]
    extents = np.array(list(zip(repeat(chunk), bounds, bounds[1:], checksums)), _EXTENT)
    table.save("lists", chunk, {"centres": centres, "extents": extents})
    return {"records": records}


def write_quantiser(table: Table, partitions: np.ndarray) -> None:
    """Join what `write_lists` stored for the partitions with these centres."""
    stored = overlapped(partial(table.load, "lists"), range(1, len(partitions) + 1))
    lists = [own["centres"] for own in stored]
    table.save("quantiser", 0, vars(Quantiser(partitions, np.vstack(lists), np.cumsum([0, *map(len, lists)]))))
    table.save("extents", 0, {"extents": np.concatenate([own["extents"] for own in stored])})


@lru_cache(maxsize=1)
def read_quantiser(table: Table) -> Quantiser:
    return Quantiser(**table.load("quantiser", 0))
