"""Lists of names, such as classes or a vocabulary, typed on the command line or saved in a file."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable

from distcat.errors import UsageError
from distcat.sources.columns import named
from distcat.sources.lists import as_text, read_bytes
from distcat.sources.walking import shown
from distcat.storage.urls import absolute, has_suffix, scheme

Names = str | os.PathLike[str] | Iterable[str]

MAX_NAME = 200  # characters
_MAX_BYTES = 8 << 20
_HEADERS = (
    re.compile(r"(class|label|category)?names?"),
    re.compile(r"labels?|class(es)?|categor(y|ies)|words?|vocabulary"),
)


def one_line(name: str) -> str:
    """Without control characters, runs of spaces or what UTF-8 cannot hold."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", name.encode(errors="replace").decode()).strip()


def tidy(name: str) -> str:
    """On one line, and without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return unicodedata.normalize("NFC", re.sub(r"""(^|;)'(?=["\s]*[=+\-@])""", r"\1", one_line(name)))


def folded(name: str) -> str:
    """Equal for spellings of one name, such as `Sea lion` and `sea_lion`."""
    return " ".join(name.replace("_", " ").casefold().split())


def read_names(given: Names, what: str, most: int) -> list[str]:
    """From a file, a text such as "cat, dog" or a list. The first spelling of each is kept."""
    if isinstance(given, os.PathLike) or (isinstance(given, str) and _is_file(given)):
        given = _from_file(absolute(given), what)
    elif isinstance(given, str):
        if "/" in given and os.path.isdir(given):  # noqa: PTH112
            raise UsageError(f"{given} is a folder, not a list of {what}. Give a folder of images to --examples.")
        given = re.split(r"[,;\n]", given)
    names: dict[str, str] = {}
    for name in filter(None, (tidy(str(name)) for name in given)):
        names.setdefault(folded(name), name)
    if not names:
        raise UsageError(f"No {what} are given. Name them, as in cat,dog, or give a file with one on each line.")
    if len(names) > most:
        raise UsageError(f"There are {len(names):,} {what}, and the limit is {most:,}. Give fewer.")
    check_lengths(names.values())
    return list(names.values())


def check_lengths(names: Iterable[str]) -> None:
    if len(longest := max(names, key=len, default="")) > MAX_NAME:
        raise UsageError(f"A name has at most {MAX_NAME} characters. Shorten the one that begins {longest[:40]!r}.")


def _is_file(text: str) -> bool:
    is_there = os.path.isfile(absolute(text))  # noqa: PTH113 (Path's raises for a long name)
    return is_there or bool(scheme(text)) or has_suffix(text, (".txt", ".csv", ".tsv", ".lst"))


def _from_file(url: str, what: str) -> list[str]:
    """One on each line, or all on one line, or in a table's column with a header such as `class`."""
    text = as_text(url, read_bytes(url, _MAX_BYTES))
    if text.lstrip().startswith(("[", "{", "<")):
        raise UsageError(f"{shown(url)} is not a plain list of {what}. Save it as text, with one on each line.")
    top = "".join(text.strip().splitlines()[:3])
    separator = max(",;\t", key=top.count)
    try:
        lines = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise UsageError(f"{shown(url)} is not valid CSV ({error}). Check its quotes.") from None
    rows = [[cell.strip() for cell in line] for line in lines if "".join(line).strip()]
    rows = [row for row in rows if not row[0].startswith(("#", "```"))]
    for place, row in enumerate(rows[:2]):  # A header has at most a title above it.
        is_last_name = place > 0 and place == len(rows) - 1
        if (columns := named(row, _HEADERS)) and not is_last_name:
            return [cell for below in rows[place + 1 :] for cell in below[columns[0] : columns[0] + 1]]
    filled = [list(filter(None, row)) for row in rows]
    if len(filled) > 1 and (several := next((row for row in filled if len(row) > 1), None)):
        raise UsageError(
            f"Cannot tell which are the {what} in {shown(url)}: a line holds both {several[0]!r} and {several[1]!r}. "
            "Put one on each line, in quotes if it has a comma, or head their column with `name`."
        )
    return [cell for row in filled for cell in row]
