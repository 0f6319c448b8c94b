"""edits.json, as the report saves it or a person writes it."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Annotated, Any

import pandas as pd
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from distcat.errors import UsageError
from distcat.sources.archives import opened
from distcat.sources.names import MAX_NAME, one_line
from distcat.storage.keys import digest
from distcat.storage.retries import describe
from distcat.storage.urls import absolute, escape, redact, unescape

MAX_BYTES = 64 << 20
MOST_PARTS = 20  # of one split
IMAGE_ID = re.compile(r"id:([0-9a-f]{16})")  # What stands for a path in the files that the report saves.

Edits = str | os.PathLike[str] | Mapping[str, Any]


def _tidy(name: str) -> str:
    name = one_line(name)
    if len(name) > MAX_NAME:
        raise ValueError(f"a name has at most {MAX_NAME} characters")
    return name


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("true and false are not category numbers")
    return value


def _not_blank(destination: int | str) -> int | str:
    if destination == "":
        raise ValueError("a move needs a category's number or name, and this one is empty")
    return destination


Name = Annotated[str, AfterValidator(_tidy)]
Number = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_boolean)]
CategoryOrImage = Annotated[Number | str, Field(union_mode="left_to_right")]  # so that "5" is a number


class EditsFile(BaseModel):
    """`report` says whose category numbers these are. Without it, they are the current table's."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    run: Annotated[str, Field(max_length=64)] | None = None
    report: Annotated[str, Field(pattern=r"^[0-9a-f]{20}-\d{1,9}$")] | None = None
    draft: Annotated[str, Field(max_length=64)] | None = None  # Tells one browser's edits to a report from another's.
    revision: Number = 0  # of that draft
    names: dict[Number, Name] = {}
    merges: list[Annotated[list[Number], Field(min_length=2)]] = []
    moves: dict[str, Annotated[Number | Name, AfterValidator(_not_blank)]] = {}
    splits: dict[Number, Annotated[int, Field(ge=2, le=MOST_PARTS)]] = {}
    parts: dict[Number, list[str]] = {}  # Splits as they were previewed: the images of each new category.
    discard: list[CategoryOrImage] = []
    restore: list[CategoryOrImage] = []
    take_back: list[Number] = []

    @property
    def digest(self) -> str:
        """A key that a later distcat adds does not change it."""
        first_keys = self.model_dump(mode="json", include={"report", "names", "merges", "moves"})
        return digest(first_keys | self.model_dump(mode="json", exclude_defaults=True))

    @property
    def categories(self) -> set[int]:
        """The numbers that it cites."""
        cited = [*self.names, *chain(*self.merges), *self.moves.values(), *self.splits, *self.discard, *self.restore]
        return {number for number in cited if isinstance(number, int)}

    @property
    def images(self) -> list[str]:
        """The paths and ids that it cites."""
        cited = [*self.moves, *chain(*self.parts.values()), *self.discard, *self.restore]
        return list(dict.fromkeys(image for image in cited if isinstance(image, str)))


def refusal(cause: str, remedy: str) -> UsageError:
    return UsageError(f"Cannot apply the edits: {cause}. {remedy}. Nothing was changed.")


def read_edits(edits: Edits) -> EditsFile:
    fields = edits if isinstance(edits, Mapping) else _load(absolute(edits))
    if isinstance(fields, Mapping):
        keys = (re.sub(r"[ -]", "_", str(key).strip().lower()) for key in fields)
        fields = _once_each(pair for pair in zip(keys, fields.values(), strict=True) if pair[1] is not None)
    try:
        return EditsFile.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = " > ".join(str(part)[:200] for part in first["loc"][:2]) or "the top level"
        example = '{"names": {"3": "cats"}, "merges": [[3, 7]], "moves": {"photos/a.jpg": 3}}'
        cause = "there is no such key" if first["type"] == "extra_forbidden" else first["msg"]
        raise refusal(f"at {place}: {cause}", f"Write them as {example}") from None


def _load(location: str) -> object:
    try:
        with opened(location, seekable=False) as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise refusal(f"{redact(location)} cannot be read ({describe(error)})", "Check the path") from None
    if len(data) > MAX_BYTES:
        raise refusal(f"{redact(location)} is larger than the limit of {MAX_BYTES >> 20} MiB", "Split it")
    try:
        return json.loads(data, object_pairs_hook=_once_each)
    except UsageError:
        raise
    except (ValueError, RecursionError) as error:
        raise refusal(f"{redact(location)} is not JSON ({error})", "Correct it, and save it as UTF-8") from None


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) != value:
            raise refusal(f"{key!r} is given twice, with different values", "Keep one of the two")
    return fields


def _composed(path: str) -> str:
    """macOS may store é as two characters, and a keyboard types one."""
    return unicodedata.normalize("NFC", path)


def find_paths(given: Iterable[str], paths: pd.Series) -> dict[str, int]:
    """The index in `paths` of each path that is there, given whole, from the working folder, or by its ending."""
    index = dict(zip(paths, paths.index, strict=True))
    by_name: defaultdict[str, list[str]] = defaultdict(list)
    found = {}
    for text in given:
        whole = text if text in index else escape(absolute(unescape(text.strip())))
        if whole in index:
            found[text] = index[whole]
            continue
        if not by_name:
            for path in index:
                by_name[_composed(path.rpartition("/")[2])].append(path)
        ending = "/" + _composed(text).strip().replace("\\", "/").removeprefix("./")
        named = by_name.get(ending.rpartition("/")[2], [])
        fitting = [path for path in named if f"/{_composed(path)}".endswith(ending)]
        if len(fitting) > 1:
            raise refusal(f"{text} could be {fitting[0]} or {fitting[1]}", "Give more of its path")
        if fitting:
            found[text] = index[fitting[0]]
    return found
