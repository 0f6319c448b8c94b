"""A published result as the page sees it, under the edits that have come since."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from distcat.methods.assignments import find
from distcat.results.history import history, to_redo, to_undo
from distcat.results.report import columns
from distcat.results.report.write import CONTENTS, LOST_LISTED
from distcat.results.result import Result, load_result
from distcat.results.standing import Standing
from distcat.storage.folder import Folder
from distcat.storage.keys import digest
from distcat.storage.snapshot import Snapshot
from distcat.storage.tables import Arrays, Store


@dataclass(frozen=True)
class View:
    now: Standing
    contents: dict[str, Any]  # of the static report
    files: np.ndarray  # For each of the page's images, its row of the result's files,
    places: np.ndarray  # and where its best copy is in the assignments.

    @classmethod
    def of(cls, folder: Folder, snapshot: Snapshot) -> "View | None":
        """None where the report is missing, or is not this result's."""
        result, contents = load_result(Store(folder, snapshot.adopted), snapshot), {}
        with suppress(ValueError):
            contents = json.loads(folder.read(CONTENTS) or b"")
        if contents.get("report") != result.report:
            return None
        files = np.flatnonzero(result.files["status"] == "ok")
        places = find(result.assignments.ids, result.files["keeper"].to_numpy()[files])
        view = cls(Standing.of(result, for_undoing=True), contents, files, places)
        view.version, view.now.shown  # noqa: B018 (so that the next edit need not wait for them)
        return view

    @property
    def result(self) -> Result:
        return self.now.result

    def under(self, now: Standing) -> "View":
        return replace(self, now=now)

    @cached_property
    def version(self) -> str:
        """An edit names the one that its page showed."""
        return digest(self.contents["ids"], self.contents["images"], self.now.categories.numbers, len(self.now.journal))

    def numbers(self, files: np.ndarray) -> list[int]:
        """The page's numbers for these rows of the result's files."""
        return find(self.files, files).tolist()

    def state(self, since: "View | None" = None) -> dict[str, Any]:
        """The report's contents as they would be now. Given an earlier view, only the images that have changed."""
        categories, journal, cut = self.now.categories, self.now.journal, self.result.assignments.cut
        nearest = {number: near for number, _, near, _ in self.contents["categories"]}
        numbers, placement = np.unique(categories.numbers).tolist(), self._placement
        if since:
            differs = [values != since._placement[name] for name, values in placement.items()]
            changed = np.flatnonzero(np.any(differs, axis=0)).astype("<i4")
            placement = {"changed": changed} | {name: values[changed] for name, values in placement.items()}
        return ({} if since else self.contents) | {
            "version": self.version,
            "categories": columns.categories(numbers, categories.names, categories.suggested, nearest),
            "nextNumber": categories.assignments.next_number,
            "notInForce": categories.decided.not_in_force[:LOST_LISTED],
            "history": history(journal, cut),
            "undo": to_undo(journal, cut),
            "redo": to_redo(journal),
            "placement": columns.encoded(placement),
        }

    @cached_property
    def _placement(self) -> Arrays:
        decided = self.now.categories.decided
        known = self.now.categories.numbers, decided.confidence, decided.moved_by >= 0, decided.is_discarded
        return columns.placement(*(values[self.places] for values in known))
