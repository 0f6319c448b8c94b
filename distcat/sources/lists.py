"""Lists of paths and tables of labels, as people and spreadsheets save them."""

import csv
import io
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from distcat.errors import UsageError
from distcat.sources import archives, parquet
from distcat.sources.columns import LABEL_HEADERS, PATH_HEADERS, named
from distcat.sources.walking import shown
from distcat.storage.retries import describe, with_retries
from distcat.storage.urls import (
    PublicNames,
    absolute,
    escape,
    filesystem,
    has_suffix,
    is_plain,
    is_web,
    scheme,
    unescape,
)

MAX_LIST_BYTES = 1 << 30
_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", *archives.PARQUET)
_FILE_NAME = re.compile(r".*\.[a-z][a-z0-9]{1,4}|\w+://.+", re.I | re.S)
_SEPARATORS = "\t;,|"
_TOP = 50  # lines in which the header or the first path is looked for


class _Line(NamedTuple):
    number: int
    cells: list[str]


def is_list(location: str) -> bool:
    return has_suffix(location, _SUFFIXES)


def read_paths(url: str) -> list[str]:
    """The locations in a list, in order and once each: absolute and escaped, with any secrets still in them."""
    url = absolute(url)
    header, lines = _read(url, labelled=False)
    column = _path_column(url, header, lines)
    return list(dict.fromkeys(escape(locate(url, cell)) for line in lines if (cell := _cell(line, column))))


def read_labels(url: str, *, is_source: bool = False) -> dict[str, str]:
    """Each image's label by its `path`. An image with an empty label has none.

    Where the file is the run's first source, its order numbers the URLs that differ only in a secret, as in the run.
    """
    url = absolute(url)
    header, lines = _read(url, labelled=True)
    paths = _path_column(url, header, lines)
    column = _label_column(url, header, lines, paths)
    labels: dict[str, tuple[str, int]] = {}
    names = PublicNames()
    for line in lines:
        if not (cell := _cell(line, paths)):
            continue
        location = locate(url, cell)
        path = escape(names(location)) if is_source else shown(location)
        if label := unicodedata.normalize("NFC", " ".join(_cell(line, column).split())):
            earlier, number = labels.setdefault(path, (label, line.number))
            if earlier != label:
                cause = f"line {number} labels {path} {earlier!r}, and line {line.number} labels it {label!r}"
                by_path = ", or name each as the table's `path` does" if path != escape(location) else ""
                raise _refusal(url, cause, f"Keep one of the two{by_path}")
    if not labels:
        raise _refusal(url, "it holds no labels", "Give it a `path` column, and fill in a `label` column")
    return {path: label for path, (label, _) in labels.items()}


def _refusal(url: str, cause: str, remedy: str) -> UsageError:
    return UsageError(f"Cannot use {shown(url)}: {cause}. {remedy}.")


def _cell(line: _Line, column: int) -> str:
    return line.cells[column] if column < len(line.cells) else ""


def read_bytes(url: str, limit: int) -> bytes:
    fs, path = filesystem(url)
    try:
        if (with_retries(fs.info, path).get("size") or 0) > limit:
            size = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
            raise _refusal(url, f"it is larger than the limit of {size}", "Split it")
        return with_retries(fs.cat_file, path)
    except OSError as error:
        raise _refusal(url, describe(error), "Check the path and its permissions") from None


def as_text(url: str, data: bytes) -> str:
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise _refusal(url, "it is not text", "Save it as CSV in UTF-8, or as Parquet with the suffix .parquet")
    return text


def _read(url: str, *, labelled: bool) -> tuple[_Line | None, list[_Line]]:
    """The header, if there is one, and the lines of data."""
    data = read_bytes(url, MAX_LIST_BYTES)
    if archives.is_parquet(url):
        return _read_parquet(url, data, labelled)
    text = as_text(url, data)
    separator = _separator(url, text, labelled)
    lines = [line for line in _split(url, text, separator) if any(line.cells) and not _is_comment(url, line)]
    start = next((at for at, line in enumerate(lines[:_TOP]) if _names_a_file(url, line)), None)
    above = lines[: _TOP if start is None else start]
    header = next((line for line in reversed(above) if named(line.cells, PATH_HEADERS + LABEL_HEADERS)), None)
    if header and len(header.cells) == 1 and _exists(url, name := header.cells[0]):
        inside = locate(url, name) + "/"
        if not any(locate(url, line.cells[0]).startswith(inside) for line in lines[:_TOP]):
            cause = f"in line {header.number}, {name!r} could be a header or the folder of that name"
            raise _refusal(url, cause, f"Write `path` for a header, or `./{name}` for the folder")
    if header:  # A table joined from several files repeats its header.
        return header, [line for line in lines if line.number > header.number and line.cells != header.cells]
    # Above the first file stand titles, headers of unknown names, or files that are missing and have no suffix.
    return None, [line for at, line in enumerate(lines) if at >= (start or 0) or _is_bare_path(line)]


def _read_parquet(url: str, data: bytes, labelled: bool) -> tuple[_Line, list[_Line]]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if not labelled and parquet.embeds_files(file):
            raise _refusal(url, "it holds images, not their paths", "Give it as a source of its own")
        names = [f.name for f in file.schema_arrow if not pa.types.is_nested(f.type) and "binary" not in str(f.type)]
        # A Hugging Face image column without its bytes names the files.
        structs = [field for field in file.schema_arrow if pa.types.is_struct(field.type)]
        names += [f"{field.name}.path" for field in structs if {"bytes", "path"} <= {part.name for part in field.type}]
        table = file.read(names).flatten()
        names = [name.removesuffix(".path") for name in table.column_names]
        columns = [column.cast(pa.string()).fill_null("").to_pylist() for column in table.columns]
    except (pa.ArrowException, OSError) as error:
        raise _refusal(url, f"it is not a whole Parquet file ({error})", "Save it again") from None
    return _Line(0, names), [_Line(number, list(cells)) for number, cells in enumerate(zip(*columns, strict=True), 1)]


def _split(url: str, text: str, separator: str) -> Iterator[_Line]:
    stream = io.StringIO(text, newline="")
    if not separator:
        for number, line in enumerate(map(str.strip, stream), 1):
            is_quoted = len(line) > 1 and line[0] == line[-1] and line[0] in "\"'"
            yield _Line(number, [line[1:-1].replace('""', '"') if is_quoted else line])
        return
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield _Line(number, [cell.strip() for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise _refusal(url, f"line {number} is not valid CSV ({error})", "Check its quotes") from None


def _separator(url: str, text: str, labelled: bool) -> str:
    """The separator under which the first lines make most sense, or "" for one path a line."""
    top = [line for line in text[:65536].splitlines() if line.strip()][:_TOP]

    def sense(separator: str) -> tuple[int, int, int]:
        rows = csv.reader(top, delimiter=separator, skipinitialspace=True) if separator else ([line] for line in top)
        lines = [_Line(0, [cell.strip().strip('"') for cell in row]) for row in rows]
        width = Counter(len(line.cells) for line in lines).most_common(1)[0][1] if lines else 0
        return (
            any(len(line.cells) > 1 and named(line.cells, PATH_HEADERS) for line in lines),
            sum(any(_exists(url, cell) for cell in line.cells) for line in lines),
            width
            + sum(any(_FILE_NAME.fullmatch(cell) for cell in line.cells) for line in lines)
            # Left whole, "a.jpg,b.jpg" and "s3://b/a.jpg,cat" look like names too.
            - sum(
                bool(re.search(rf"\.[a-zA-Z]\w{{2,3}}\"?[{_SEPARATORS}]|\t", c)) for line in lines for c in line.cells
            ),
        )

    present = [separator for separator in _SEPARATORS if any(separator in line for line in top)]
    return max(present or [""] if labelled else ["", *present], key=sense)


def _is_comment(url: str, line: _Line) -> bool:
    first = line.cells[0]
    is_remark = f"{first} ".startswith("# ") and not any(line.cells[1:])
    return (is_remark or first.startswith("sep=")) and not _exists(url, first)


def _is_bare_path(line: _Line) -> bool:
    return len(line.cells) == 1 and "/" in line.cells[0] and " " not in line.cells[0]


def _exists(url: str, cell: str) -> bool:
    return bool(cell) and not scheme(url) and not scheme(cell) and os.path.lexists(locate(url, cell))


def _is_file_name(url: str, cell: str) -> bool:
    return bool(_FILE_NAME.fullmatch(cell)) or _exists(url, cell)


def _names_a_file(url: str, line: _Line) -> bool:
    # A header may say "images" beside a folder of that name.
    return not named(line.cells, PATH_HEADERS) and any(_is_file_name(url, cell) for cell in line.cells)


def _only(url: str, columns: list[int], line: _Line, what: str) -> int:
    if len(columns) == 1:
        return columns[0]
    choices = " and ".join(repr(shown(_cell(line, column))) for column in columns)
    cause = f"{choices} could each be the {what}" if columns else f"no column holds the {what}"
    where = f"in line {line.number}, " if line.number else ""
    raise _refusal(url, where + cause, f"Name one column `{what}` in a header line")


def _filled(lines: list[_Line]) -> list[int]:
    return sorted({at for line in lines for at, cell in enumerate(line.cells) if cell})


def _path_column(url: str, header: _Line | None, lines: list[_Line]) -> int:
    if not lines:
        raise _refusal(url, "it names no files", "Write one path on each line")
    columns = named(header.cells, PATH_HEADERS) if header else []
    if not columns:
        top = lines[:_TOP]
        columns = _filled(top)
        if len(columns) > 1:
            # A label may be a folder's name, so files count before anything else that exists.
            tests = (_FILE_NAME.fullmatch, lambda cell: _exists(url, cell))
            fits = (
                [at for at in columns if 2 * sum(bool(test(_cell(line, at))) for line in top) > len(top)]
                for test in tests
            )
            columns = next(filter(None, fits), [])
    return _only(url, columns, header or lines[0], "path")


def _label_column(url: str, header: _Line | None, lines: list[_Line], paths: int) -> int:
    if header:
        width = max(_filled([header])) + 1
        if long := next((line for line in lines if any(line.cells[max(width, len(header.cells)) :])), None):
            cause = f"line {long.number} has more cells than the header"
            raise _refusal(url, cause, "Put quotes around a name or label that holds the separator")
    columns = (header and named(header.cells, LABEL_HEADERS)) or [at for at in _filled(lines) if at != paths]
    return _only(url, columns, header or max(lines, key=lambda line: len(line.cells)), "label")


def locate(url: str, cell: str) -> str:
    """The location that a cell means, from the folder of the list at `url`."""
    if is_plain(cell):
        return cell
    if member := archives.split_member(cell):
        return archives.member_url(locate(url, member[0]), unescape(member[1]))
    if scheme(cell):
        return absolute(unescape(cell))
    if "\\" not in cell:
        return _join(url, cell)
    # A backslash is part of a name, an escape, or Windows' separator: whichever exists.
    readings = [_join(url, reading) for reading in (unescape(cell), cell, cell.replace("\\", "/"))]
    return next(filter(os.path.lexists, readings), readings[0 if "/" in cell else 2])


def _join(url: str, path: str) -> str:
    if re.match(r"/|~/|[A-Za-z]:/", path):
        return absolute(path)
    folder = (url.partition("?")[0] if is_web(url) else url).rpartition("/")[0]
    if not scheme(url):
        return absolute(f"{folder}/{path}")
    protocol, _, rest = folder.partition("://")
    return f"{protocol}://{posixpath.normpath(f'{rest}/{path}')}"
