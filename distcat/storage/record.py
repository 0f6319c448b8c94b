"""run.json: what a run was asked for, and the pointer to its current result."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from distcat.errors import DistcatError, UsageError
from distcat.storage.folder import Folder

FORMAT = 2
MARKER = ".distcat"  # A folder that holds this file is distcat's own, and is never scanned for images.
_RUN_MARK = b"A distcat run. distcat does not scan a folder that holds this file.\n"
_STUDY = "store/study"


@dataclass(frozen=True)
class Record:
    """`settings` is the latest request. `result` names the latest finished result, and the settings that gave it."""

    sources: list[str]
    settings: dict[str, Any]
    added: list[str] = field(default_factory=list)  # Sources that came by `distcat add`.
    redacted: list[str] = field(default_factory=list)  # Sources whose URL was given with a secret, since taken out.
    exclude: list[str] = field(default_factory=list)
    include_clutter: bool | None = None  # None in a run of format 1, which keeps the clutter that it has.
    adding: bool = False  # An `add` has begun and not ended.
    versions: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    result: dict[str, Any] | None = None
    format: int = FORMAT


def mark(folder: Folder) -> None:
    folder.write(MARKER, _RUN_MARK)


def is_run(folder: Folder) -> bool:
    """A copy of a run made with `cp run/*` has lost its marker, and is a run all the same."""
    return folder.read(MARKER) == _RUN_MARK or folder.exists("store/manifest")


def mark_study(folder: Folder) -> None:
    folder.write(_STUDY, b"")


def is_study(folder: Folder) -> bool:
    return folder.exists(_STUDY)


def read_record(folder: Folder) -> Record | None:
    data = folder.read("run.json") if is_run(folder) else None
    if data is None:
        return None
    try:
        fields = json.loads(data)
        if fields["format"] > FORMAT:
            raise DistcatError(
                f"{folder} was written by a newer distcat (format {fields['format']}; this one reads up to {FORMAT}). "
                "Upgrade distcat to open it."
            )
        return Record(**fields | {"format": FORMAT})  # Written again, it may hold what only this format has.
    except (ValueError, TypeError, KeyError) as error:
        raise DistcatError(
            f"{folder}/run.json is damaged ({error}). Delete that file and repeat the first `distcat run` command: "
            "finished work is kept."
        ) from error


def require_record(folder: Folder) -> Record:
    record = read_record(folder)
    if record is None:
        raise UsageError(f"{folder} is not a distcat run. Start one with `distcat run SOURCE -o {folder}`.")
    return record


def write_record(folder: Folder, record: Record) -> None:
    folder.write("run.json", json.dumps(asdict(record), indent=2).encode() + b"\n")


def check_usable(folder: Folder) -> None:
    """Refuse a folder that holds anything but a run."""
    names = folder.contents() - {MARKER}
    if names and not is_run(folder):
        raise UsageError(
            f"{folder} holds other files (such as {min(names)}), and distcat writes only into a folder of its own. "
            "Give -o a new or empty folder."
        )
