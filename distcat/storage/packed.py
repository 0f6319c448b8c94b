"""A long table held as Parquet files of some rows each, which are compressed and can be read in part."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distcat.storage.keys import digest

PART_ROWS = 2**17


@dataclass(frozen=True)
class Packed:
    parts: Sequence[bytes]

    @classmethod
    def of(cls, frame: pd.DataFrame, order: np.ndarray | None = None) -> "Packed":
        """Its rows in this order, or as they are."""
        spans = (slice(start, start + PART_ROWS) for start in range(0, max(len(frame), 1), PART_ROWS))
        return cls([as_parquet(frame.iloc[span if order is None else order[span]]) for span in spans])

    @cached_property
    def key(self) -> str:
        return digest(*(np.frombuffer(part, np.uint8) for part in self.parts))

    @cached_property
    def spans(self) -> list[slice]:
        """Each part's rows."""
        sizes = (pq.read_metadata(pa.BufferReader(part)).num_rows for part in self.parts)
        return list(starmap(slice, pairwise(accumulate(sizes, initial=0))))

    def beside(self, frame: pd.DataFrame) -> "Packed":
        """Further columns for its rows, in the same parts."""
        return Packed([as_parquet(frame.iloc[span]) for span in self.spans])

    def read(self, columns: list[str] | None = None) -> pd.DataFrame:
        return pd.concat([from_parquet(part, columns) for part in self.parts], ignore_index=True)

    def rows(self, places: np.ndarray, columns: list[str] | None = None) -> pd.DataFrame:
        """As `read().iloc[places]`."""
        wanted, found = np.unique(places), list[pd.DataFrame]()
        for part, span in zip(self.parts, self.spans, strict=True):
            if len(own := wanted[(wanted >= span.start) & (wanted < span.stop)]) or not found:
                found.append(from_parquet(part, columns).iloc[own - span.start].set_axis(own))
        return pd.concat(found).loc[places]


def as_parquet(frame: pd.DataFrame) -> bytes:
    return frame.to_parquet(index=False, compression="zstd", compression_level=1)


def from_parquet(data: bytes, columns: list[str] | None = None) -> pd.DataFrame:
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False).to_pandas()
