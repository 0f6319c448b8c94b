"""The lines of a list or a table. A file may have millions, so they are held as Arrow arrays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


class Line(NamedTuple):
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Lines:
    """Each has its number in the file, and any number of cells."""

    numbers: np.ndarray
    cells: pa.LargeListArray

    @classmethod
    def of(cls, numbers: Iterable[int], rows: Sequence[Sequence[str]]) -> "Lines":
        return cls(np.fromiter(numbers, np.int64, len(rows)), pa.array(rows, pa.large_list(pa.large_string())))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Lines":
        places = np.arange(len(self))[chosen]
        return Lines(self.numbers[places], self.cells.take(places))

    def __iter__(self) -> Iterator[Line]:
        return map(Line, self.numbers.tolist(), self.cells.to_pylist())

    def line(self, place: int) -> Line:
        return Line(int(self.numbers[place]), self.cells[place].as_py())

    def stripped(self) -> "Lines":
        """Without the white space around each cell."""
        cells = pc.utf8_trim_whitespace(self.cells.values)
        return Lines(self.numbers, pa.LargeListArray.from_arrays(self.cells.offsets, cells))

    def without(self, suspected: pd.Series, test: Callable[[Line], bool]) -> "Lines":
        """But for those that pass the test, which only the `suspected` ones take."""
        is_dropped = suspected.to_numpy(bool, copy=True)
        is_dropped[is_dropped] = [test(line) for line in self[is_dropped]]
        return self[~is_dropped]

    def column(self, at: int) -> pd.Series:
        """Empty where a line is too short."""
        places = pa.array(self.cells.offsets.to_numpy()[:-1] + at, mask=self.widths <= at)
        return self.cells.values.take(places).fill_null("").to_pandas()

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.cells.offsets)

    def filled(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each cell that is not empty, its line's place and its column."""
        cells = np.flatnonzero(pc.binary_length(self.cells.values))
        places = np.repeat(np.arange(len(self)), self.widths)[cells]
        return places, cells - self.cells.offsets.to_numpy()[places]
