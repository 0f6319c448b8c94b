"""Long columns of text, where pandas would make a Python object of every value, or copy them many times."""

import os
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distcat.memory import release_freed
from distcat.storage.urls import PLAIN


def places_of(texts: pd.Series, among: pd.Series) -> np.ndarray:
    """Where each text first is among the others, or -1."""
    return pc.index_in(_column(texts), _column(among)).fill_null(-1).to_numpy(zero_copy_only=False)


def is_among(texts: pd.Series, among: pd.Series) -> np.ndarray:
    return places_of(texts, among) >= 0


def are_plain(texts: pd.Series) -> pd.Series:
    """`is_plain` for each."""
    return texts.str.fullmatch(PLAIN.pattern) & (os.sep == "/")


def each_distinct(texts: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """As `texts.map(change)`, for a column that repeats a few values. Missing ones stay so."""
    places, distinct = texts.factorize()
    changed = pd.Series([change(text) for text in distinct], dtype=str)
    return pd.Series(changed.array.take(places, allow_fill=True), texts.index)


def linked_places(links: pd.Series, paths: pd.Series) -> np.ndarray:
    """The same for a column such as `duplicate_of`, which is empty for most files."""
    linking, places = np.flatnonzero(links != ""), np.full(len(links), -1, np.int32)
    if len(linking):
        ends = links.iloc[linking]
        named = np.flatnonzero(places_of(paths, ends) >= 0)
        places[linking] = np.append(named, -1)[places_of(ends, paths.iloc[named])]
    return places


def concatenated(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Each column in one piece, since Arrow joins a column's pieces anew for every `take`. It empties the list."""
    if len(frames) == 1:
        return frames.pop()
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    table = pa.concat_tables(tables, promote_options="permissive")  # It matches the columns by name.
    frames.clear()
    table = table.combine_chunks()
    release_freed()
    return table.to_pandas()


def _column(texts: pd.Series) -> pa.Array | pa.ChunkedArray:
    return pa.array(texts, pa.large_string())
