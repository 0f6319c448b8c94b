"""Embeddings in memory, a DataFrame or a mapping, as the Parquet file that workers read."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distcat.errors import UsageError
from distcat.sources import archives
from distcat.storage.urls import absolute, escape, unescape

SCHEMA = pa.schema({"path": pa.string(), "embedding": pa.list_(pa.float32())})
GROUP_ROWS = 2048


def as_parquet(given: pd.DataFrame | Mapping[Any, Any]) -> bytes:
    """Relative paths start from the working folder."""
    buffer = io.BytesIO()
    try:
        columns = (given["path"], given["embedding"]) if isinstance(given, pd.DataFrame) else (given, given.values())
        paths, vectors = map(list, columns)
        with pq.ParquetWriter(buffer, SCHEMA) as writer:
            for start in range(0, len(paths), GROUP_ROWS):
                part = slice(start, start + GROUP_ROWS)
                rows = {"path": list(map(_path, paths[part])), "embedding": list(map(_vector, vectors[part]))}
                writer.write_table(pa.table(rows, schema=SCHEMA))
    except (KeyError, AttributeError, TypeError, ValueError, pa.ArrowException) as error:
        raise UsageError(
            f"Cannot use these embeddings ({type(error).__name__}: {error}). Give a Parquet file, a DataFrame with "
            "the columns `path` and `embedding`, or a mapping of paths to vectors."
        ) from None
    return buffer.getvalue()


def _path(given: Any) -> str:
    if pd.isna(given) or not (path := os.fspath(given)):
        return ""
    return path if archives.split_member(path) else escape(absolute(unescape(path)))


def _vector(given: Any) -> np.ndarray:
    """None or NaN gives an empty one."""
    vector = np.asarray(given, np.float32)
    return vector if vector.ndim else np.zeros(0, np.float32)
