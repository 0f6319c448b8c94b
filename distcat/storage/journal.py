"""The run's edits/ folder: its id, the journal of decisions, and what each report showed."""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distcat.errors import DistcatError
from distcat.methods.decisions import Entry, Statement
from distcat.storage.folder import Folder
from distcat.storage.keys import digest
from distcat.storage.overlap import overlapped
from distcat.storage.snapshot import JOURNAL
from distcat.storage.tables import read_arrays, write_arrays

_SHOWN = "edits/assignments"
_ID = "edits/id.js"  # A string in JSON, and so also a script: a report loads it to learn that it lies in its run.
_ID_LISTS = ("discarded", "restored", "displaced", "left_behind")


def read_run_id(folder: Folder) -> str | None:
    """What tells a run, with its copies, from another of the same images."""
    with suppress(ValueError):
        return json.loads(folder.read(_ID) or b"null")
    return None


def ensure_run_id(folder: Folder) -> str:
    """For the holder of the lease."""
    if not (run := read_run_id(folder)):
        folder.write(_ID, json.dumps(run := uuid.uuid4().hex).encode(), durable=True)
    return run


def read_journal(folder: Folder, at_least: int = 0) -> list[Entry]:
    """Every entry, in order. `at_least` is how many the snapshot knows of."""
    numbers = {int(name) for name in folder.names(JOURNAL) if name.isdigit()}

    def read(number: int) -> Entry:
        if number not in numbers:
            return Entry(number, is_lost=True)
        if (arrays := read_arrays(folder, f"{JOURNAL}/{number}")) is None:
            raise DistcatError(
                f"{folder}/{JOURNAL}/{number} is damaged. It holds edits made to this run: restore it, "
                "or move it away to go on without them."
            )
        fields = json.loads(arrays["fields"].tobytes())
        ids = iter(np.split(arrays["ids"], arrays["ends"]))
        statements = [
            Statement(**own, members=next(ids), moved=next(ids), confidence=arrays.get(f"confidence{place}"))
            for place, own in enumerate(fields.pop("statements"))
        ]
        fields |= {name: arrays[name] for name in _ID_LISTS if name in arrays}
        return Entry(**fields, statements=statements)

    return overlapped(read, range(max(max(numbers, default=-1) + 1, at_least)))


def write_entry(folder: Folder, entry: Entry) -> None:
    fields = vars(entry) | {"statements": [dict(vars(statement)) for statement in entry.statements]}
    ids = [own.pop(name) for own in fields["statements"] for name in ("members", "moved")]
    confidences: dict[str, Any] = {
        f"confidence{place}": own.pop("confidence") for place, own in enumerate(fields["statements"])
    }
    lists: dict[str, Any] = {name: fields.pop(name) for name in _ID_LISTS}
    arrays = {name: values for name, values in (confidences | lists).items() if values is not None and len(values)} | {
        "fields": np.frombuffer(json.dumps(fields).encode(), np.uint8),
        "ids": np.concatenate([np.zeros(0, np.uint64), *ids]),
        "ends": np.cumsum([len(part) for part in ids], dtype=np.int64),
    }
    write_arrays(folder, f"{JOURNAL}/{entry.number}", arrays, durable=True)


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
