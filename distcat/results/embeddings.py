"""The vectors that a run compares its images by, for each file not discarded. A copy has that of the one to keep."""

import os
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distcat.errors import UsageError
from distcat.results.export_folder import real
from distcat.results.output_file import output_file
from distcat.results.result import Result
from distcat.results.revising import require_features
from distcat.sources import parquet
from distcat.sources.archives import DamagedArchive
from distcat.sources.embeddings_table import GROUP_ROWS, SCHEMA
from distcat.storage.snapshot import require_snapshot
from distcat.storage.urls import absolute

_MARK = {b"distcat": b"embeddings"}


def embeddings_frame(result: Result) -> pd.DataFrame:
    parts = [pd.DataFrame({"path": paths, "embedding": list(vectors)}) for paths, vectors in _blocks(result)]
    return pd.concat(parts).sort_index()


def export_embeddings(result: Result, location: str | os.PathLike[str]) -> int:
    """Returns the number of rows."""
    if real(absolute(location)) == real(require_snapshot(result.store.folder).embeddings or "/"):
        raise UsageError(f"The run reads its embeddings from {os.fspath(location)}. Give a new name.")
    schema, count = SCHEMA.with_metadata(_MARK), 0
    with output_file(location, ".parquet", _is_export) as file, pq.ParquetWriter(file, schema) as writer:
        for paths, vectors in _blocks(result):
            lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            writer.write_table(pa.table([pa.array(paths), lists], SCHEMA.names).cast(schema))
            count += len(paths)
    return count


def _blocks(result: Result) -> Iterator[tuple[pd.Series, np.ndarray]]:
    """In the order in which the images are stored, so that each shard is read once."""
    require_features(result)
    images, nodes = result.edges.images, result.nodes
    files = np.flatnonzero((nodes >= 0) & ~result.files["discarded"].to_numpy())
    if not len(files):
        raise UsageError("Every image that has a vector is discarded. Restore some with `distcat edit`.")
    files = files[np.argsort(images.rows[nodes[files]], kind="stable")]
    for start in range(0, len(files), GROUP_ROWS):
        part = files[start : start + GROUP_ROWS]
        yield result.files["path"].iloc[part], result.encoding.space.of(images[nodes[part]])


def _is_export(location: str) -> bool:
    with suppress(DamagedArchive), parquet.opened(location) as file:
        return file.schema_arrow.names == SCHEMA.names and _MARK.items() <= (file.schema_arrow.metadata or {}).items()
    return False
