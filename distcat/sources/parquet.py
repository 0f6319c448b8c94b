"""Parquet files that hold their images, as Hugging Face data sets do. They are read a row group at a time.

An image is a member named COLUMN/ROW, then /NAME where the file gives one. Its `offset` is its row, and its `span` its
place in a cell that holds a list of images.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distcat.sources import archives
from distcat.sources.archives import PARQUET_PACKING, DamagedArchive, Member
from distcat.sources.columns import LABEL_HEADERS, PATH_HEADERS, named
from distcat.sources.exclusions import LEFT_OUT
from distcat.storage.retries import describe

_IMAGE_HEADERS = (re.compile(r"(image|img|photo|picture)s?"), re.compile(r"(image|img)(bytes|data)|jpe?g|png|webp"))
_LABEL_HEADERS = (*LABEL_HEADERS, re.compile(r"cls|finelabel"))
_BATCH_BYTES, _BATCH_ROWS = 8 << 20, 64
_SNIFFED = 16  # values of a column

IsImage = Callable[[bytes], bool]  # by a file's first bytes


@contextmanager
def opened(location: str) -> Iterator[pq.ParquetFile]:
    with archives.opened(location, block=1 << 20) as file, _damage():
        # With a buffer, pages are read as they are needed, and not a whole column of a row group at once.
        yield pq.ParquetFile(file, buffer_size=4 << 20, pre_buffer=False)


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, UnicodeDecodeError, OSError) as error:
        # Arrow reports bad pages as bare OSErrors. Those of the storage have a class, a number or a cause.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno or error.__cause__):
            raise
        raise DamagedArchive(" ".join(describe(error).split())) from None


def embeds_files(file: pq.ParquetFile) -> bool:
    """Whether the footer alone shows a Hugging Face column with its files' bytes in it."""
    if not file.num_row_groups:
        return False
    chunks = map(file.metadata.row_group(0).column, range(file.metadata.num_columns))
    counts = (chunk.statistics for chunk in chunks if chunk.path_in_schema.endswith(".bytes") and chunk.is_stats_set)
    return any(count.physical_type == "BYTE_ARRAY" and count.num_values for count in counts)


def holds_images(location: str, is_image: IsImage) -> bool:
    """False for a list of paths, and for a file that cannot be told from one."""
    with suppress(DamagedArchive), opened(location) as file:
        return embeds_files(file) or bool(_image_columns(file, is_image))
    return False


def index(location: str, is_image: IsImage, left_out: Callable[[str], str]) -> tuple[list[Member], str]:
    """As `archives.index`, with neither members nor a problem for a file that holds no images.

    One column is taken, the likeliest of those for which `left_out` gives no reason. Each other is one member.
    """
    members: list[Member] = []
    try:
        with opened(location) as file:
            columns = _image_columns(file, is_image)
            if columns and file.metadata.num_rows > archives.MAX_MEMBERS:
                return [], archives.TOO_MANY
            taken = next((column for column in columns if not left_out(column)), None)
            for column in columns:
                if column != taken:
                    reason = left_out(column) or f"{LEFT_OUT}the images are taken from the column {taken}"
                    members.append(Member(column, 0, "column", 0, 0, "", reason))
            for member in _members(file, taken, is_image) if taken else ():
                if len(members) > archives.MAX_MEMBERS:
                    return [], archives.TOO_MANY
                members.append(member)
    except DamagedArchive as error:
        return members, f"damaged Parquet file ({error})"
    return members, ""


def _members(file: pq.ParquetFile, column: str, is_image: IsImage) -> Iterator[Member]:
    schema = file.schema_arrow
    plain = [field.name for field in schema if not (pa.types.is_nested(field.type) or _holds_bytes(field.type))]
    label, path = (next((plain[at] for at in named(plain, headers)), "") for headers in (_LABEL_HEADERS, PATH_HEADERS))
    classes = _class_names(schema, label)
    for number, row in enumerate(_rows(file, [name for name in (column, label, path) if name])):
        value: Any = row.get(label)
        is_unlabelled = value is None or value == -1 or value != value  # Hugging Face's mark, or NaN
        text = "" if is_unlabelled else classes.get(value, str(value))
        for place, (data, name) in enumerate(_cells(row[column])):
            problem = ""
            if len(data) > archives.MAX_BYTES:
                problem = archives.TOO_LARGE
            elif not is_image(data[:4096]):
                problem = "its bytes are not an image" if data else "a row with no image bytes"
            own = archives.file_name(str(name or row.get(path) or "").replace("\\", "/"))
            name = f"{column}/{number}{f'.{place}' if place else ''}{f'/{own}' if own else ''}"
            yield Member(
                name, len(data), archives.checksum(data), number, place, PARQUET_PACKING + column, problem, label=text
            )


def _class_names(schema: pa.Schema, column: str) -> dict[int, str]:
    """What Hugging Face's numbers stand for."""
    with suppress(KeyError, TypeError, ValueError):
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
        return dict(enumerate(map(str, names)))
    return {}


def _image_columns(file: pq.ParquetFile, is_image: IsImage) -> list[str]:
    """The likeliest first."""
    columns = []
    for name in (field.name for field in file.schema_arrow if _holds_bytes(field.type)):
        values = (data[:4096] for row in _rows(file, [name]) for data, _ in _cells(row[name]) if data)
        if any(is_image(head) or named([name], _IMAGE_HEADERS) for head in islice(values, _SNIFFED)):
            columns.append(name)
    return list(dict.fromkeys([*(columns[at] for at in named(columns, _IMAGE_HEADERS)), *columns]))


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _holds_bytes(kind.field("bytes").type)
    if hasattr(kind, "value_type"):  # a list or a dictionary
        return _holds_bytes(kind.value_type)
    return not pa.types.is_nested(kind) and "binary" in str(kind)


def _cells(value: Any) -> list[tuple[bytes, str | None]]:
    """The content and name of each file in a value. A value with none gives one that is empty."""
    if isinstance(value, list):
        return [cell for item in value for cell in _cells(item)] or [(b"", None)]
    if isinstance(value, dict):
        return [(data, value.get("path")) for data, _ in _cells(value["bytes"])]
    return [(value or b"", None)]


def _rows(file: pq.ParquetFile, columns: list[str], first_group: int = 0) -> Iterator[dict[str, Any]]:
    for group in range(first_group, file.num_row_groups):
        about = file.metadata.row_group(group)
        size = min(max(_BATCH_BYTES * about.num_rows // max(about.total_byte_size, 1), 1), _BATCH_ROWS)
        for batch in file.iter_batches(size, row_groups=[group], columns=columns, use_threads=False):
            yield from batch.to_pylist()


def read_member(location: str, name: str) -> bytes:
    """Empty where the file has no such image."""
    found = re.fullmatch(r"(.+?)/(\d+)(?:\.(\d+))?(?:/.*)?", name, re.S)
    with opened(location) as file:
        if not (found and any(field.name == found[1] and _holds_bytes(field.type) for field in file.schema_arrow)):
            return b""
        return Cursor(file, found[1]).read(int(found[2]), int(found[3] or 0))


class Cursor:
    """Reads one column's images. Rows asked for in order cost one pass over their row groups."""

    def __init__(self, file: pq.ParquetFile, column: str) -> None:
        self._file, self._column = file, column
        sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
        self._starts = list(accumulate(sizes, initial=0))
        self._rows: Iterator[dict[str, Any]] | None = None
        self._at = -1  # the row that `_cells` is from
        self._cells: list[tuple[bytes, str | None]] = []

    def read(self, row: int, place: int) -> bytes:
        """Empty where the file has no such image."""
        group = bisect_right(self._starts, row) - 1
        if self._rows is None or not self._starts[group] - 1 <= self._at <= row:
            self._rows, self._at = _rows(self._file, [self._column], group), self._starts[group] - 1
        if row != self._at:
            with _damage():
                found = next(islice(self._rows, row - self._at - 1, None), {})
            self._at, self._cells = row, _cells(found.get(self._column))
        return self._cells[place][0] if place < len(self._cells) else b""
