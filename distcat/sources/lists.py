"""Lists of paths and tables of labels, as people and spreadsheets save them."""

import csv
import io
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distcat.errors import UsageError
from distcat.sources import archives, parquet
from distcat.sources.columns import LABEL_HEADERS, PATH_HEADERS, named
from distcat.sources.lines import Line, Lines
from distcat.sources.walking import shown
from distcat.storage.retries import describe, with_retries
from distcat.storage.texts import are_plain, each_distinct, places_of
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


def is_list(location: str) -> bool:
    return has_suffix(location, _SUFFIXES)


def read_paths(url: str) -> list[str]:
    """The locations in a list, in order and once each: absolute and escaped, with any secrets still in them."""
    url = absolute(url)
    header, lines = _read(url, labelled=False)
    cells = lines.column(_path_column(url, header, lines))
    return _located(url, cells[cells != ""], escape).unique().tolist()


def read_labels(url: str, *, is_source: bool = False) -> pd.Series:
    """Each image's label by its `path`. An image with an empty label has none.

    Where the file is the run's first source, its order numbers the URLs that differ only in a secret, as in the run.
    """
    url, names = absolute(url), PublicNames()
    header, lines = _read(url, labelled=True)
    paths = _path_column(url, header, lines)
    labels = each_distinct(lines.column(_label_column(url, header, lines, paths)), _tidy)
    rows = pd.DataFrame({"number": lines.numbers, "cell": lines.column(paths), "label": labels})
    rows = rows[rows["cell"] != ""]
    rows = rows.assign(path=_located(url, rows["cell"], lambda at: escape(names(at)) if is_source else shown(at)))
    rows = rows[rows["label"] != ""]
    if not len(rows):
        raise _refusal(url, "it holds no labels", "Give it a `path` column, and fill in a `label` column")
    first = places_of(rows["path"], rows["path"])
    if len(differing := np.flatnonzero(rows["label"].array != rows["label"].array[first])):
        one, other = rows.iloc[first[differing[0]]], rows.iloc[differing[0]]
        cause = f"line {one.number} labels {one.path} {one.label!r}, and line {other.number} labels it {other.label!r}"
        by_path = ", or name each as the table's `path` does" if other.path != escape(locate(url, other.cell)) else ""
        raise _refusal(url, cause, f"Keep one of the two{by_path}")
    return rows[first == np.arange(len(rows))].set_index("path")["label"]


def _located(url: str, cells: pd.Series, written: Callable[[str], str]) -> pd.Series:
    """The location that each cell means, as `written`. That leaves a plain path as it is."""
    return cells.where(is_kept := are_plain(cells), cells[~is_kept].map(lambda cell: written(locate(url, cell))))


def _tidy(label: str) -> str:
    return unicodedata.normalize("NFC", " ".join(label.split()))


def _refusal(url: str, cause: str, remedy: str) -> UsageError:
    return UsageError(f"Cannot use {shown(url)}: {cause}. {remedy}.")


def _cell(line: Line, column: int) -> str:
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


def _read(url: str, *, labelled: bool) -> tuple[Line | None, Lines]:
    """The header, if there is one, and the lines of data."""
    data = read_bytes(url, MAX_LIST_BYTES)
    if archives.is_parquet(url):
        return _read_parquet(url, data, labelled)
    text = as_text(url, data)
    lines = _split(url, text, _separator(url, text, labelled))
    lines = lines[np.bincount(lines.filled()[0], minlength=len(lines)) > 0]
    lines = lines.without(lines.column(0).str.startswith(("#", "sep=")), partial(_is_comment, url))
    top = list(lines[:_TOP])
    start = next((at for at, line in enumerate(top) if _names_a_file(url, line)), None)
    header = next((line for line in reversed(top[:start]) if named(line.cells, PATH_HEADERS + LABEL_HEADERS)), None)
    if header and len(header.cells) == 1 and _exists(url, name := header.cells[0]):
        inside = locate(url, name) + "/"
        if not any(locate(url, line.cells[0]).startswith(inside) for line in top):
            cause = f"in line {header.number}, {name!r} could be a header or the folder of that name"
            raise _refusal(url, cause, f"Write `path` for a header, or `./{name}` for the folder")
    if header:  # A table joined from several files repeats its header.
        lines = lines[lines.numbers > header.number]
        return header, lines.without(lines.column(0) == header.cells[0], lambda line: line.cells == header.cells)
    # Above the first file stand titles, headers of unknown names, or files that are missing and have no suffix.
    return None, lines.without(pd.Series(np.arange(len(lines)) < (start or 0)), lambda line: not _is_bare_path(line))


def _read_parquet(url: str, data: bytes, labelled: bool) -> tuple[Line, Lines]:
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
    return Line(0, names), Lines.of(count(1), list(zip(*columns, strict=True)))


def _split(url: str, text: str, separator: str) -> Lines:
    stream = io.StringIO(text, newline="")
    if not separator:
        return Lines.of(count(1), [(_unquoted(line.strip()),) for line in stream])
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    numbers, rows = [1], []
    try:
        for cells in reader:
            rows.append(tuple(cells))  # The garbage collector would visit lists again and again.
            numbers.append(reader.line_num + 1)
    except csv.Error as error:
        raise _refusal(url, f"line {numbers[-1]} is not valid CSV ({error})", "Check its quotes") from None
    return Lines.of(numbers, rows).stripped()


def _unquoted(line: str) -> str:
    is_quoted = len(line) > 1 and line[0] == line[-1] and line[0] in "\"'"
    return line[1:-1].replace('""', '"') if is_quoted else line


def _separator(url: str, text: str, labelled: bool) -> str:
    """The separator under which the first lines make most sense, or "" for one path a line."""
    top = [line for line in text[:65536].splitlines() if line.strip()][:_TOP]

    def sense(separator: str) -> tuple[int, int, int]:
        rows = csv.reader(top, delimiter=separator, skipinitialspace=True) if separator else ([line] for line in top)
        lines = [Line(0, [cell.strip().strip('"') for cell in row]) for row in rows]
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


def _is_comment(url: str, line: Line) -> bool:
    first = line.cells[0]
    is_remark = f"{first} ".startswith("# ") and not any(line.cells[1:])
    return (is_remark or first.startswith("sep=")) and not _exists(url, first)


def _is_bare_path(line: Line) -> bool:
    return len(line.cells) == 1 and "/" in line.cells[0] and " " not in line.cells[0]


def _exists(url: str, cell: str) -> bool:
    return bool(cell) and not scheme(url) and not scheme(cell) and os.path.lexists(locate(url, cell))


def _is_file_name(url: str, cell: str) -> bool:
    return bool(_FILE_NAME.fullmatch(cell)) or _exists(url, cell)


def _names_a_file(url: str, line: Line) -> bool:
    # A header may say "images" beside a folder of that name.
    return not named(line.cells, PATH_HEADERS) and any(_is_file_name(url, cell) for cell in line.cells)


def _only(url: str, columns: list[int], line: Line, what: str) -> int:
    if len(columns) == 1:
        return columns[0]
    choices = " and ".join(repr(shown(_cell(line, column))) for column in columns)
    cause = f"{choices} could each be the {what}" if columns else f"no column holds the {what}"
    where = f"in line {line.number}, " if line.number else ""
    raise _refusal(url, where + cause, f"Name one column `{what}` in a header line")


def _path_column(url: str, header: Line | None, lines: Lines) -> int:
    if not lines:
        raise _refusal(url, "it names no files", "Write one path on each line")
    columns = named(header.cells, PATH_HEADERS) if header else []
    if not columns:
        top = lines[:_TOP]
        columns = np.unique(top.filled()[1]).tolist()
        if len(columns) > 1:
            # A label may be a folder's name, so files count before anything else that exists.
            tests = (_FILE_NAME.fullmatch, lambda cell: _exists(url, cell))
            fits = (
                [at for at in columns if 2 * sum(bool(test(_cell(line, at))) for line in top) > len(top)]
                for test in tests
            )
            columns = next(filter(None, fits), [])
    return _only(url, columns, header or lines.line(0), "path")


def _label_column(url: str, header: Line | None, lines: Lines, paths: int) -> int:
    places, filled = lines.filled()
    if header and len(long := places[filled >= len(header.cells)]):
        cause = f"line {lines.numbers[long[0]]} has more cells than the header"
        raise _refusal(url, cause, "Put quotes around a name or label that holds the separator")
    columns = (header and named(header.cells, LABEL_HEADERS)) or np.unique(filled[filled != paths]).tolist()
    return _only(url, columns, header or lines.line(int(lines.widths.argmax())), "label")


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
