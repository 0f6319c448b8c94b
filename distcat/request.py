"""What a caller asks for, checked against the run that is already there."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from distcat.errors import UsageError
from distcat.presets import resolve
from distcat.settings import Settings
from distcat.storage.exclusions import Exclusions, stored_pattern
from distcat.storage.folder import Folder
from distcat.storage.record import Record, check_usable, is_study, read_record, require_record
from distcat.storage.urls import PublicNames, absolute

REPLACING = (
    "If a source has moved, is empty or is gone for good, name all the present ones and give --replace-sources: "
    "to `distcat add` to keep the categories, or to `distcat run` to sort the archive again."
)


@dataclass(frozen=True)
class Request:
    """All that the driver needs. `sources` may hold secrets, and so is never stored; `record` holds none."""

    folder: Folder
    sources: list[str] = field(repr=False)
    record: Record
    job: str = field(default_factory=lambda: uuid.uuid4().hex)
    afresh: bool = False  # Give up the places that `add` gave.

    @property
    def settings(self) -> Settings:
        return Settings.model_validate(self.record.settings)

    @property
    def exclusions(self) -> Exclusions:
        return Exclusions(self.record.exclude, self.record.include_clutter)


def request_run(
    folder: Folder,
    sources: Sequence[str],
    preset: str | None,
    *changes: Mapping[str, Any],
    replace_sources: bool = False,
    afresh: bool = False,
    exclude: Sequence[str] | None = None,
    include_clutter: bool | None = None,
) -> Request:
    """`exclude` and `include_clutter` replace what the run remembers, unless they are None."""
    record, given = read_record(folder), _by_stored_name(sources)
    check_usable(folder)
    if is_study(folder):
        raise UsageError(f"{folder} holds a study. Resume it by its `distcat study` command, or give -o a new folder.")
    if replace_sources and not given:
        raise UsageError("--replace-sources needs every source that the run is to have. Name them.")
    settings = resolve(preset, *changes, earlier=record.settings if record else None).model_dump(mode="json")
    if record is None:
        if not given:
            raise UsageError(f"{folder} holds no run to resume. Name the images: `distcat run SOURCE -o {folder}`.")
        new = Record(list(given), settings, include_clutter=False)
        return _request(folder, _leaving_out(new, exclude, include_clutter), given)
    record = _leaving_out(record, exclude, include_clutter)
    if replace_sources:
        record = _with_sources(record, given)
    if given and not set(record.sources) <= given.keys() <= {*record.sources, *record.added}:
        raise UsageError(
            f"{folder} holds a run of other sources ({', '.join(record.sources)}). "
            f"Give -o a new folder, or bring more images into this run with `distcat add {folder} SOURCE`. "
            f"{REPLACING}"
        )
    adding = record.adding and settings == record.settings and not afresh
    return replace(_request(folder, replace(record, settings=settings, adding=adding), given), afresh=afresh)


def request_add(
    folder: Folder,
    sources: Sequence[str],
    *,
    replace_sources: bool = False,
    exclude: Sequence[str] = (),
    include_clutter: bool | None = None,
) -> Request:
    """`exclude` joins the patterns that the run remembers."""
    record, given = require_record(folder), _by_stored_name(sources)
    if record.result is None:
        raise UsageError(f"{folder} has no result to add to yet. Finish it first: `distcat run -o {folder}`.")
    if not given:
        raise UsageError("There is nothing to add. Name a folder, file, pattern or URL.")
    settings = record.result["settings"]
    record = _leaving_out(record, [*record.exclude, *exclude], include_clutter)
    if replace_sources:
        record = _with_sources(record, given)
    added = [*record.added, *(name for name in given if name not in record.sources + record.added)]
    return _request(folder, replace(record, settings=settings, added=added, adding=True), given)


def _leaving_out(record: Record, exclude: Sequence[str] | None, include_clutter: bool | None) -> Record:
    if exclude is not None:
        record = replace(record, exclude=list(dict.fromkeys(stored_pattern(text) for text in exclude if text.strip())))
    return record if include_clutter is None else replace(record, include_clutter=include_clutter)


def _with_sources(record: Record, given: dict[str, str]) -> Record:
    return replace(record, sources=list(given), added=[], redacted=[], adding=False)


def _by_stored_name(sources: Sequence[str]) -> dict[str, str]:
    if not all(map(str, sources)):
        raise UsageError("A source is an empty string. Give a folder, file, pattern or URL.")
    names = PublicNames()
    return {names(source): source for source in map(absolute, sources)}


def _request(folder: Folder, record: Record, given: dict[str, str]) -> Request:
    if missing := [name for name in record.redacted if name not in given]:
        raise UsageError(
            f"The run does not keep the password or signature in the URL of {missing[0]}. "
            "Name the sources again, with it and in the same order."
        )
    redacted = [name for name, source in given.items() if name != source]
    sources = [given.get(name, name) for name in record.sources + record.added]
    return Request(folder, sources, replace(record, redacted=redacted))
