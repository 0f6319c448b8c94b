"""The worker's half of extraction where the user brings the vectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distcat.cluster.extraction import Extraction, Fact
from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.errors import DistcatError
from distcat.sources.embeddings import Embeddings, Span, vector_hash
from distcat.sources.reading import Unreadable
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.rows import take
from distcat.storage.tables import Arrays, Table

_TASK_ROWS = 32 * SHARD_ROWS


def stage_vectors(job: Job, embeddings: Embeddings, table: Table, rows: np.ndarray) -> Table:
    """Copy the shards that hold these rows into the run, since a Parquet file cannot be read a row at a time."""
    staged = table.with_arrays({"vectors": np.zeros(embeddings.length, np.float16)})
    spans, shards = embeddings.spans(), np.unique(rows // SHARD_ROWS)
    parts = np.split(shards, np.searchsorted(shards, [span.start // SHARD_ROWS for span in spans[1:]]))
    work = [partial(_stage, embeddings, staged, span, own) for span, own in zip(spans, parts, strict=True) if len(own)]
    job.cluster.run("extract", (Task(copy, 0) for copy in work))
    return staged


def _stage(embeddings: Embeddings, staged: Table, span: Span, wanted: np.ndarray) -> None:
    for shard, vectors in embeddings.vectors(span):
        if shard in wanted:
            staged.write_shard("vectors", shard, np.pad(vectors, [(0, SHARD_ROWS - len(vectors)), (0, 0)]))


def copy_vectors(job: Job, work: Extraction, files: pd.DataFrame) -> None:
    """Extraction without pictures. There is little to do for a file, so a task takes many shards, as an Arrow table."""
    table = pa.Table.from_pandas(files[["row", "key", "problem", "vector", "vector_row"]], preserve_index=False)
    starts = np.unique(files["row"].to_numpy() // _TASK_ROWS, return_index=True)[1].tolist()
    # A slice would be pickled with all that it is a slice of.
    parts = (table[start:stop].take(np.arange(stop - start)) for start, stop in pairwise([*starts, len(table)]))
    job.cluster.run("extract", (Task(partial(_copy, work, part), len(part)) for part in parts))


def _copy(work: Extraction, files: pa.Table) -> None:
    work({shard: list(own) for shard, own in groupby(files.to_pylist(), lambda file: file["row"] // SHARD_ROWS)})


@dataclass(frozen=True, kw_only=True)
class GivenExtraction(Extraction):
    """Without pictures, an image's content is its vector."""

    staged: Table
    has_pictures: bool

    def _contents(self, files: list[dict[str, Any]]) -> Iterator[bytes | Unreadable]:
        if self.has_pictures:
            return super()._contents(files)
        return (b"" for _ in files)

    def _fill(
        self,
        files: list[dict[str, Any]],
        contents: Iterator[bytes | Unreadable],
        arrays: Arrays,
        packs: dict[str, list],
    ) -> list[Fact]:
        facts = super()._fill(files, contents, arrays, packs) if self.has_pictures else list(map(_fact, files))
        held = [file for file, fact in zip(files, facts, strict=True) if fact.has_image]
        vectors = take({"vectors": self.staged}, np.array([file["vector_row"] for file in held], int))["vectors"]
        if list(map(vector_hash, vectors)) != [file["vector"] for file in held]:
            raise DistcatError("The embeddings changed while they were read. Give the same command again.")
        places = [file["row"] % SHARD_ROWS for file in held]
        arrays["vectors"][places], arrays["counts"][places] = vectors, 1
        return facts


def _fact(file: dict[str, Any]) -> Fact:
    if file["problem"]:
        return Fact(file["row"], file["key"], reason=file["problem"])
    return Fact(file["row"], file["key"], "ok", hash=file["vector"], has_image=True, count=1)
