"""A result's images under a journal, which may be longer than the one that was published."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distcat.methods.decisions import Categories, Entry, Replay, settle
from distcat.results.result import Result, default_name
from distcat.storage.journal import Shown, read_journal

_CHECKPOINTS, _CHECKPOINT_IMAGES = 30, 5_000_000  # at most; and in all of them together, at 18 bytes each


@dataclass(frozen=True)
class Standing:
    result: Result
    journal: list[Entry]
    replay: Replay

    @classmethod
    def of(cls, result: Result, *, for_undoing: bool = False) -> "Standing":
        checkpoints = min(_CHECKPOINTS, _CHECKPOINT_IMAGES // len(result.assignments.ids)) if for_undoing else 0
        journal = read_journal(result.store.folder, result.pointer["decisions"])
        return cls(result, journal, Replay(result.assignments, checkpoints))

    def after(self, entry: Entry) -> "Standing":
        return replace(self, journal=[*self.journal, entry])

    @cached_property
    def categories(self) -> Categories:
        return settle(self.result.assignments, self.journal, self.replay)

    @cached_property
    def shown(self) -> Shown:
        """What a report would show now."""
        ids = self.result.shown.ids
        return Shown(ids, self.categories.numbers[self.result.assignments.places(ids)].astype(np.int32))

    def name(self, number: int) -> str:
        suggested = self.categories.suggested.get(number, [default_name(number)])
        return self.categories.names.get(number) or suggested[0]

    def members(self, number: int) -> np.ndarray:
        """The ids of a category's images, without their copies and without those that are discarded."""
        return self.result.assignments.ids[(self.categories.numbers == number) & ~self.categories.decided.is_discarded]
