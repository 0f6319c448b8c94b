"""run.json: what a run was asked for, and the tables of its current result. Writing it is what changes the run."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from distcat.errors import DistcatError, UsageError
from distcat.storage.folder import Folder

FORMAT = 2
MARKER = ".distcat"  # A folder that holds this file is distcat's own, and is never scanned for images.
_RUN_MARK = b"A distcat run. distcat does not scan a folder that holds this file.\n"
JOURNAL = "edits/journal"
_STUDY = "store/study"
_NAME, _COPY = "run.json", "store/snapshot.json"


@dataclass(frozen=True)
class Snapshot:
    """`settings` is the latest request. `result` names the latest finished result, and the settings that gave it."""

    sources: list[str]
    settings: dict[str, Any]
    added: list[str] = field(default_factory=list)  # Sources that came by `distcat add`.
    redacted: list[str] = field(default_factory=list)  # Sources whose URL was given with a secret, since taken out.
    exclude: list[str] = field(default_factory=list)
    include_clutter: bool | None = None  # None in a run of format 1, which keeps the clutter that it has.
    adding: bool = False  # An `add` has begun and not ended.
    afresh: bool = False  # So has a run that gives up the places that `add` gave.
    versions: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    result: dict[str, Any] | None = None
    is_published: bool = True  # The tables and the report that users open are those of `result`.
    previous: list[str] = field(default_factory=list)  # The tables that the result before it reached.
    adopted: dict[str, str] = field(default_factory=dict)  # As `Store` takes it.
    text_model: str = ""  # The one last given to `name`, `search` or `classify`, in place of the setting.
    text_tables: dict[str, str] = field(default_factory=dict)  # What those commands have computed, by its role.
    embeddings: str = ""  # The user's Parquet file, or the name of the run's table that holds a DataFrame's rows.
    format: int = FORMAT

    @property
    def decisions(self) -> int:
        """How many of the journal's entries the result includes."""
        return self.result["decisions"] if self.result else 0

    @property
    def reach(self) -> set[str]:
        """The tables of the result, of the one before it, of the image-text model, and of given embeddings."""
        return {*tables_of(self.result), *self.previous, *self.text_tables.values(), self.embeddings} - {""}


def tables_of(result: dict[str, Any] | None) -> list[str]:
    return sorted({*result["tables"].values(), *result["reach"]}) if result else []


def mark(folder: Folder) -> None:
    folder.write(MARKER, _RUN_MARK)


def is_run(folder: Folder) -> bool:
    """A copy of a run made with `cp run/*` has lost its marker, and is a run all the same."""
    return folder.read(MARKER) == _RUN_MARK or folder.exists("store/manifest") or folder.exists(_COPY)


def mark_study(folder: Folder) -> None:
    folder.write(_STUDY, b"")


def is_study(folder: Folder) -> bool:
    return folder.exists(_STUDY)


def read_snapshot(folder: Folder) -> Snapshot | None:
    """From run.json or, where that is missing or damaged, from its copy."""
    damage = None
    for name in _NAME, _COPY:
        if (data := folder.read(name)) is None:
            continue
        try:
            fields = json.loads(data)
            if fields["format"] > FORMAT and is_run(folder):
                raise DistcatError(
                    f"{folder} was written by a newer distcat (format {fields['format']}; this one reads up to "
                    f"{FORMAT}). Upgrade distcat to open it."
                )
            return Snapshot(**fields)
        except (ValueError, TypeError, KeyError) as error:
            damage = damage or f"{folder}/{name} is damaged ({error})"
    if damage and is_run(folder):  # Otherwise the file is another program's.
        raise DistcatError(
            f"{damage}, and has no whole copy. Delete that file, and run `distcat run SOURCE... -o {folder}` with the "
            "run's options and every one of its sources, also those that `add` brought. Your edits are kept."
        )
    return None


def require_snapshot(folder: Folder) -> Snapshot:
    snapshot = read_snapshot(folder)
    if snapshot is None:
        raise UsageError(f"{folder} is not a distcat run. Start one with `distcat run SOURCE -o {folder}`.")
    return snapshot


def has_entry(folder: Folder, number: int) -> bool:
    return folder.exists(f"{JOURNAL}/{number}")


def has_later_edits(folder: Folder, snapshot: Snapshot) -> bool:
    """Whether the journal holds an entry that the result does not include yet, as `review` leaves it for a while."""
    return snapshot.result is not None and has_entry(folder, snapshot.decisions)


def write_snapshot(folder: Folder, snapshot: Snapshot) -> None:
    data = json.dumps(asdict(snapshot), indent=2).encode() + b"\n"
    for name in _COPY, _NAME:  # The copy first, so that it is never the older.
        folder.write(name, data, durable=True)


def keep_text_table(folder: Folder, role: str, name: str) -> None:
    """Spare this table from clean-up, in place of the last one of its role. For the holder of the lease."""
    snapshot = require_snapshot(folder)
    if snapshot.text_tables.get(role) != name:
        write_snapshot(folder, replace(snapshot, text_tables=snapshot.text_tables | {role: name}))


def check_usable(folder: Folder) -> None:
    """Refuse a folder that holds anything but a run."""
    names = folder.contents() - {MARKER}
    if names and not is_run(folder):
        raise UsageError(
            f"{folder} holds other files (such as {min(names)}), and distcat writes only into a folder of its own. "
            "Give -o a new or empty folder."
        )
