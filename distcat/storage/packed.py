"""A long table held as Parquet files of some rows each, which take a fifth of the memory and can be read in part."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

PART_ROWS = 2**17


@dataclass(frozen=True)
class Packed:
    parts: Sequence[bytes]

    @classmethod
    def of(cls, frame: pd.DataFrame, order: np.ndarray | None = None) -> "Packed":
        """Its rows in this order, or as they are."""
        order = np.arange(len(frame)) if order is None else order
        starts = range(0, max(len(order), 1), PART_ROWS)
        return cls([as_parquet(frame.iloc[order[start : start + PART_ROWS]]) for start in starts])

    def read(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        return pd.concat([from_parquet(part, columns) for part in self.parts], ignore_index=True)

    def rows(self, places: np.ndarray, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """As `read().iloc[places]`."""
        wanted, found, start = np.unique(places), [], 0
        for part in self.parts:
            stop = start + pq.read_metadata(pa.BufferReader(part)).num_rows
            if len(own := wanted[(wanted >= start) & (wanted < stop)]) or not found:
                found.append(from_parquet(part, columns).iloc[own - start].set_axis(own))
            start = stop
        return pd.concat(found).loc[places]


def as_parquet(frame: pd.DataFrame) -> bytes:
    return frame.to_parquet(index=False, compression="zstd", compression_level=1)


def from_parquet(data: bytes, columns: Iterable[str] | None = None) -> pd.DataFrame:
    return pq.ParquetFile(pa.BufferReader(data)).read(columns and list(columns), use_threads=False).to_pandas()
