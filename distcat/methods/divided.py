"""The graph and the vectors in parts, so that no process needs the whole of either. A small archive's have one part."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from scipy.sparse import csr_array

Part = TypeVar("Part")
Value = TypeVar("Value")

_MOST_THREADS = 4  # Each holds a part, with some hundreds of megabytes of work on it.

Blocks = Iterable[tuple[np.ndarray, np.ndarray]]  # images' numbers and their vectors, a block at a time


class Spread(Protocol):
    """Makes each call, here or on workers, with the shared arrays as its arguments."""

    def __call__(self, calls: Sequence[Callable[..., Any]], *shared: np.ndarray) -> list[Any]: ...


def here(calls: Sequence[Callable[..., Any]], *shared: np.ndarray) -> list[Any]:
    return [call(*shared) for call in calls]


def on_threads(calls: Sequence[Callable[..., Any]], *shared: np.ndarray) -> list[Any]:
    """For a command that starts no cluster. NumPy and Arrow do most of the work without the GIL."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        return list(threads.map(lambda call: call(*shared), calls))


@dataclass(frozen=True)
class Divided(Generic[Part]):
    """Of `size` images, each in one part."""

    size: int
    loaders: Sequence[Callable[[], Part]]
    spread: Spread = here

    def map(self, function: Callable[..., Value], *shared: np.ndarray) -> list[Value]:
        """`function(part, *shared)` for each part."""
        return self.spread([partial(_applied, function, load) for load in self.loaders], *shared)

    def of_each_image(self, function: Callable[..., tuple[np.ndarray, np.ndarray]], *shared: np.ndarray) -> np.ndarray:
        """(size,) from a function that gives its part's images and a value for each."""
        parts = self.map(function, *shared)
        values = np.zeros(self.size, parts[0][1].dtype)
        for images, own in parts:
            values[images] = own
        return values


@dataclass(frozen=True)
class Subgraph:
    """Some images with all their edges. `nodes` are the `owned` ones, and then the others that those have edges to.

    The matrix is square, with a row and a column for each of `nodes`. Only the owned ones' rows are filled.
    """

    nodes: np.ndarray
    owned: int
    matrix: csr_array

    @classmethod
    def of(cls, rows: csr_array, start: int, images: np.ndarray) -> "Subgraph":
        """From some rows of a symmetric matrix, from `start` on. `images` says which image each column is."""
        owned, is_other = rows.shape[0], np.zeros(rows.shape[1], bool)
        is_other[rows.indices] = True
        is_other[start : start + owned] = False
        columns = np.append(np.arange(start, start + owned), np.flatnonzero(is_other))
        renumbered = np.zeros(rows.shape[1], np.int32)
        renumbered[columns] = np.arange(len(columns))
        starts = np.pad(rows.indptr, (0, len(columns) - owned), "edge")
        return cls(
            images[columns], owned, csr_array((rows.data, renumbered[rows.indices], starts), (len(columns),) * 2)
        )

    @property
    def images(self) -> np.ndarray:
        return self.nodes[: self.owned]

    @property
    def inner(self) -> csr_array:
        """The edges among the owned images."""
        return self.matrix if self.owned == len(self.nodes) else self.matrix[: self.owned, : self.owned]


Graph: TypeAlias = Divided[Subgraph]
Vectors: TypeAlias = Divided[Blocks]


def graph_of(matrix: csr_array) -> Graph:
    size = matrix.shape[0]
    return Divided(size, [lambda: Subgraph(np.arange(size), size, matrix)])


def vectors_of(size: int, read: Callable[[], Blocks]) -> Vectors:
    return Divided(size, [read])


def _applied(function: Callable[..., Value], load: Callable[[], Any], *shared: np.ndarray) -> Value:
    return function(load(), *shared)
