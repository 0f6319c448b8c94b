"""A Parquet file of `path` and `embedding`, read a few rows at a time."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distcat.errors import UsageError
from distcat.sources import parquet
from distcat.sources.archives import DamagedArchive
from distcat.sources.lists import locate
from distcat.sources.walking import shown
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.retries import describe

MAX_LENGTH = 16_384
PREFIX = "embedding: "  # of a reason
_SPAN_ROWS = 8192  # A task takes row groups until it has this many rows.
_SNIFFED = 4096  # rows, whose commonest length is the file's


@dataclass(frozen=True)
class Span:
    """The row groups of one task. Its rows are numbered from `start`, which is the first row of a shard."""

    groups: tuple[int, ...]
    start: int


@dataclass(frozen=True)
class Embeddings:
    location: str
    length: int
    has_pictures: bool  # The run has sources too.

    def spans(self) -> list[Span]:
        spans, groups, start, rows = [], [], 0, 0
        with _opened(self.location) as file:
            for group in range(file.num_row_groups):
                groups.append(group)
                rows += file.metadata.row_group(group).num_rows
                if rows >= _SPAN_ROWS or group == file.num_row_groups - 1:
                    spans.append(Span(tuple(groups), start))
                    groups, start, rows = [], start + (rows // SHARD_ROWS + 1) * SHARD_ROWS, 0
        return spans

    def index(self, span: Span) -> pd.DataFrame:
        """Each row's `path`, `problem`, `vector` (a hash) and `vector_row`."""
        paths, problems, hashes = [], [], []
        for table in self._shards(span):
            vectors, reasons = _unit_vectors(table["embedding"].combine_chunks(), self.length)
            paths += [shown(locate(self.location, path)) if path else "" for path in table["path"].to_pylist()]
            problems += reasons
            hashes += [vector_hash(vector) for vector in vectors]
        texts = pd.DataFrame({"path": paths, "problem": problems, "vector": hashes}, dtype=str)
        return texts.assign(vector_row=span.start + np.arange(len(texts)))

    def vectors(self, span: Span) -> Iterator[tuple[int, np.ndarray]]:
        """Each shard's number, and its rows at unit length."""
        for shard, table in enumerate(self._shards(span), span.start // SHARD_ROWS):
            yield shard, _unit_vectors(table["embedding"].combine_chunks(), self.length)[0]

    def _shards(self, span: Span) -> Iterator[pa.Table]:
        with _opened(self.location) as file:
            held = None  # A batch may end with its row group.
            for batch in file.iter_batches(SHARD_ROWS, span.groups, ["path", "embedding"], use_threads=False):
                table = pa.Table.from_batches([batch])
                held = table if held is None else pa.concat_tables([held, table])
                if len(held) >= SHARD_ROWS:
                    yield held[:SHARD_ROWS]
                    held = held[SHARD_ROWS:]
            if held is not None and len(held):
                yield held


def vector_hash(vector: np.ndarray) -> str:
    return hashlib.sha256(vector.tobytes()).hexdigest()[:32]


def vector_length(location: str) -> int:
    """The commonest among the first rows that have a vector."""
    lengths: list[int] = []
    with _opened(location) as file:
        for batch in file.iter_batches(SHARD_ROWS, columns=["embedding"], use_threads=False):
            lengths += filter(None, pc.list_value_length(batch["embedding"]).to_pylist())
            if len(lengths) >= _SNIFFED:
                break
    if not lengths:
        raise _refusal(location, "it holds no vectors")
    if not 2 <= (length := int(np.bincount(lengths).argmax())) <= MAX_LENGTH:
        raise UsageError(f"The embeddings have length {length:,}. Give ones of 2 to {MAX_LENGTH:,} numbers.")
    return length


def _unit_vectors(lists: pa.Array, length: int) -> tuple[np.ndarray, list[str]]:
    """(n, length) float16, and each row's problem. A row that has one is all zeros."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    vectors = np.zeros((len(lists), length))
    values = lists.filter(lengths == length).flatten().to_numpy(zero_copy_only=False)
    vectors[lengths == length] = values.reshape(-1, length)
    largest = np.abs(vectors).max(axis=1)
    causes = {
        "it is empty": lengths == 0,
        f"its length is not {length:,}": lengths != length,
        "it has a value that is missing or not finite": ~np.isfinite(largest),
        "it is all zeros": largest == 0,
    }
    problems = np.select(list(causes.values()), [PREFIX + cause for cause in causes], "")
    is_usable, units = problems == "", np.zeros(vectors.shape, np.float16)
    scaled = vectors[is_usable] / largest[is_usable, None]  # Their squares neither overflow nor vanish.
    units[is_usable] = scaled / np.linalg.norm(scaled, axis=1, keepdims=True)
    return units, problems.tolist()


@contextmanager
def _opened(location: str) -> Iterator[pq.ParquetFile]:
    try:
        with parquet.opened(location) as file:
            _check_columns(location, file.schema_arrow)
            yield file
    except (OSError, DamagedArchive) as error:
        raise _refusal(location, describe(error).rstrip(".")) from None


def _check_columns(location: str, schema: pa.Schema) -> None:
    if not schema.names.count("path") == schema.names.count("embedding") == 1:
        raise _refusal(location, f"its columns are {', '.join(schema.names[:10])}")
    path, embedding = schema.field("path").type, schema.field("embedding").type
    if "string" not in str(path.value_type if pa.types.is_dictionary(path) else path) or pa.types.is_nested(path):
        raise _refusal(location, f"its paths are {path}")
    number = getattr(embedding, "value_type", pa.null())
    if not (pa.types.is_nested(embedding) and (pa.types.is_floating(number) or pa.types.is_integer(number))):
        raise _refusal(location, f"its embeddings are {embedding}")


def _refusal(location: str, cause: str) -> UsageError:
    return UsageError(
        f"Cannot read embeddings from {shown(location)}: {cause}. Give --embeddings a Parquet file with a column "
        "`path` of text, and a column `embedding` of lists of numbers."
    )
