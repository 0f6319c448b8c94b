"""Images as points, which the searches compare."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from distcat.storage.outputs import Arrays
from distcat.storage.rows import Columns, take

BLOCK = 2048  # vectors made at once
_READ = 1 << 14  # rows read at once


@dataclass(frozen=True)
class Space:
    """`vectors` turns rows of the `columns` into float32 coordinates."""

    columns: Columns
    vectors: Callable[[Arrays], np.ndarray]

    def blocks(self, arrays: Arrays, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers, a block at a time, with the vectors of the arrays' rows in the same places."""
        for start in range(0, len(numbers), BLOCK):
            block = slice(start, min(start + BLOCK, len(numbers)))
            yield numbers[block], self.vectors({name: array[block] for name, array in arrays.items()})

    def read(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Places in the manifest `rows`, a block at a time, with their vectors. Each chunk is read once."""
        for places in np.array_split(np.argsort(rows), len(rows) // _READ + 1):
            yield from self.blocks(take(self.columns, rows[places]), places)
