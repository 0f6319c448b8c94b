"""The run's edits/ folder: every round of edits, and the assignments whose category numbers they use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from distcat.errors import DistcatError
from distcat.storage.folder import Folder
from distcat.storage.outputs import digest, read_arrays, write_arrays

_ROUNDS = "edits/applied.json"
_ASSIGNMENTS = "edits/assignments"


@dataclass(frozen=True)
class Assignment:
    """The category of each different image, by the first 64 bits of its content hash, in ascending order."""

    hashes: np.ndarray
    labels: np.ndarray

    @cached_property
    def key(self) -> str:
        return digest(self.hashes, self.labels)


class Round(BaseModel):
    """The edits made to one report. Its numbers are that report's, and stand for the images that it showed there."""

    report: str  # An assignment's key, a hyphen, and how many rounds that report included.
    names: dict[int, str]
    merges: list[list[int]]
    moves: dict[str, int | str]  # From a hash to a number, or to the name of a category to make.
    first_new: int  # The number of the first category that it makes.
    cut: str  # Stays the same through `add`, as category numbers do.
    file: str  # A digest of the edits as they were given.
    replaced: list[str] = []  # Earlier names that it did away with.


_rounds = TypeAdapter(list[Round])


def read_rounds(folder: Folder) -> list[Round]:
    data = folder.read(_ROUNDS)
    try:
        return [] if data is None else _rounds.validate_json(data)
    except ValidationError as error:
        raise DistcatError(
            f"{folder}/{_ROUNDS} is damaged ({error.errors()[0]['msg']}). It holds the edits made to this run: "
            "restore it, or move it away to go on without them."
        ) from None


def write_rounds(folder: Folder, rounds: list[Round]) -> None:
    folder.write(_ROUNDS, _rounds.dump_json(rounds, indent=1))


def read_assignment(folder: Folder, report: str) -> Assignment | None:
    arrays = read_arrays(folder, f"{_ASSIGNMENTS}/{report.partition('-')[0]}")
    return None if arrays is None else Assignment(**arrays)


def keep_assignment(folder: Folder, assignment: Assignment) -> None:
    """Each one that a report has shown is kept, as edits to that report may arrive at any time."""
    if read_assignment(folder, assignment.key) is None:
        arrays = {"hashes": assignment.hashes, "labels": assignment.labels}
        write_arrays(folder, f"{_ASSIGNMENTS}/{assignment.key}", arrays)
