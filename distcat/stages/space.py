"""Images as points, which the searches compare."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from distcat.storage.outputs import Arrays
from distcat.storage.rows import Columns

BLOCK = 2048  # vectors made at once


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
