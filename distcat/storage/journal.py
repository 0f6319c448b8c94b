"""The run's edits/ folder: the journal of decisions, and what each report showed."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distcat.errors import DistcatError
from distcat.methods.decisions import Entry, Statement
from distcat.storage.folder import Folder
from distcat.storage.keys import digest
from distcat.storage.overlap import overlapped
from distcat.storage.tables import read_arrays, write_arrays

_JOURNAL = "edits/journal"
_SHOWN = "edits/assignments"


def read_journal(folder: Folder, at_least: int = 0) -> list[Entry]:
    """Every entry, in order. `at_least` is how many the snapshot knows of."""
    numbers = {int(name) for name in folder.names(_JOURNAL) if name.isdigit()}

    def read(number: int) -> Entry:
        if number not in numbers:
            return Entry(number, is_lost=True)
        if (arrays := read_arrays(folder, f"{_JOURNAL}/{number}")) is None:
            raise DistcatError(
                f"{folder}/{_JOURNAL}/{number} is damaged. It holds edits made to this run: restore it, "
                "or move it away to go on without them."
            )
        fields = json.loads(arrays["fields"].tobytes())
        ids = iter(np.split(arrays["ids"], arrays["ends"]))
        statements = [Statement(**own, members=next(ids), moved=next(ids)) for own in fields.pop("statements")]
        return Entry(**fields, statements=statements)

    return overlapped(read, range(max(max(numbers, default=-1) + 1, at_least)))


def write_entry(folder: Folder, entry: Entry) -> None:
    fields = vars(entry) | {"statements": [dict(vars(statement)) for statement in entry.statements]}
    ids = [own.pop(name) for own in fields["statements"] for name in ("members", "moved")]
    arrays = {
        "fields": np.frombuffer(json.dumps(fields).encode(), np.uint8),
        "ids": np.concatenate([np.zeros(0, np.uint64), *ids]),
        "ends": np.cumsum([len(part) for part in ids], dtype=np.int64),
    }
    write_arrays(folder, f"{_JOURNAL}/{entry.number}", arrays, durable=True)


@dataclass(frozen=True)
class Shown:
    """The category number that a report gave each image, in order of id."""

    ids: np.ndarray
    numbers: np.ndarray

    @cached_property
    def key(self) -> str:
        return digest(self.ids, self.numbers)


def read_shown(folder: Folder, key: str) -> Shown | None:
    arrays = read_arrays(folder, f"{_SHOWN}/{key}")
    return None if arrays is None else Shown(arrays["hashes"], arrays["labels"])


def keep_shown(folder: Folder, shown: Shown) -> None:
    """Each one is kept, as edits to its report may arrive at any time."""
    if read_shown(folder, shown.key) is None:
        write_arrays(folder, f"{_SHOWN}/{shown.key}", {"hashes": shown.ids, "labels": shown.numbers}, durable=True)
