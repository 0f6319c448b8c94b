"""A finished result: its row for each file, and the tables that a snapshot names for it."""

import io
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.features import unsupported
from distcat.methods.assignments import Assignments, find
from distcat.methods.confidence import is_weak
from distcat.methods.decisions import Categories, Entry, settle
from distcat.results.history import applied_drafts, history
from distcat.settings import Settings
from distcat.storage.edges import Edges
from distcat.storage.images import Images, with_features
from distcat.storage.journal import Shown
from distcat.storage.keys import digest
from distcat.storage.snapshot import Snapshot
from distcat.storage.space import Encoding
from distcat.storage.tables import Store, Table, write_arrays


def default_name(number: int) -> str:
    return f"category_{number:03}"


@dataclass(frozen=True)
class Result:
    """`pointer` is what run.json says of it."""

    store: Store
    pointer: dict[str, Any]

    def table(self, role: str) -> Table:
        return self.store.table(self.pointer["tables"][role])

    @cached_property
    def settings(self) -> Settings:
        return Settings.model_validate(self.pointer["settings"])

    @cached_property
    def features(self) -> Table:
        return with_features(self.table("features"), self.table("model"))

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.settings, self.features, *map(self.table, ("codebook", "weights", "words")))

    @cached_property
    def edges(self) -> Edges:
        return Edges(self.table("edges"), Images.kept(self.features, self.files))

    @property
    def index(self) -> Table | None:
        return self.table("index") if "index" in self.pointer["tables"] else None

    @cached_property
    def files(self) -> pd.DataFrame:
        """A row for each file, in order of path, with the columns that extract, dedupe and `with_categories` give."""
        return pd.read_parquet(io.BytesIO(self.table("result").summary()["files"].tobytes()))

    @cached_property
    def usable(self) -> pd.DataFrame:
        """The files that are ok. A person's word makes a moved one certain."""
        files = self.files[self.files["status"] == "ok"]
        return files.assign(confidence=files["confidence"].mask(files["moved"], 1.0))

    @cached_property
    def assignments(self) -> Assignments:
        arrays = self.table("result").load("assignments", 0)
        fields = json.loads(arrays.pop("fields").tobytes())
        fields |= {name: _by_number(fields.get(name, {})) for name in ("numbers", "suggestions", "suggested_for")}
        return Assignments(**(fields | arrays))

    @cached_property
    def names(self) -> dict[int, str]:
        """Only those that a person gave."""
        return _by_number(self._words["names"])

    @cached_property
    def suggested(self) -> dict[int, list[str]]:
        """Of the categories that no person has named: a name, and then its alternatives."""
        return _by_number(self._words.get("suggested", {}))

    @cached_property
    def names_in_words(self) -> dict[int, str]:
        """A person's, or else the suggested one."""
        return {number: words[0] for number, words in self.suggested.items()} | self.names

    @cached_property
    def all_names(self) -> dict[int, str]:
        names = self.names_in_words
        return {n: names.get(n) or default_name(n) for n in np.unique(self.usable["category"]).tolist()}

    @property
    def not_in_force(self) -> list[str]:
        """The decisions that do not hold, in words."""
        return self._words["not_in_force"]

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._words["history"]

    @property
    def applied_drafts(self) -> dict[str, int]:
        return self._words["applied_drafts"]

    @cached_property
    def _words(self) -> dict[str, Any]:
        return json.loads(self.table("result").load("words", 0)["json"].tobytes())

    @cached_property
    def shown(self) -> Shown:
        ids, first = np.unique(self.usable["image"].to_numpy(), return_index=True)
        return Shown(ids, self.usable["category"].to_numpy(np.int32)[first])

    @property
    def report(self) -> str:
        """What an edits.json calls this state of the run."""
        return f"{self.shown.key}-{self.pointer['decisions']}"

    @cached_property
    def nodes(self) -> np.ndarray:
        """For each of `files`, where its best copy is among the images that have edges, or -1."""
        places = find(self.edges.images.ids, self.files["keeper"].to_numpy())
        return np.where(self.files["status"] == "ok", places, -1)

    @cached_property
    def kept_files(self) -> np.ndarray:
        """Where in `files` each image that has edges is."""
        kept = self.files.loc[
            (self.files["status"] == "ok") & (self.files["duplicate_of"] == ""), "image"
        ].sort_values()
        return kept.index.to_numpy()[find(kept.to_numpy(), self.edges.images.ids)]


def load_result(store: Store, snapshot: Snapshot) -> Result:
    if snapshot.result is None:
        raise UsageError(
            f"{store.folder} has no result yet. See `distcat status {store.folder}`, "
            f"and `distcat run -o {store.folder}` to finish it."
        )
    return Result(store, snapshot.result)


def store_result(
    store: Store,
    pointer: dict[str, Any],
    files: pd.DataFrame,
    assignments: Assignments,
    journal: list[Entry],
    edges: Edges | None = None,
) -> Result:
    """Apply the journal, and write the result's own table. `pointer` tells of the other tables and the settings."""
    categories = settle(assignments, journal)
    files = with_categories(files, categories)
    fields = dict(vars(categories.assignments))
    arrays = {name: fields.pop(name) for name, value in list(fields.items()) if isinstance(value, np.ndarray)}
    words: dict[str, object] = {"names": categories.names, "suggested": categories.suggested}
    words |= {"history": history(journal, assignments.cut), "applied_drafts": applied_drafts(journal)}
    parts = {
        "assignments": arrays | {"fields": _as_json(fields)},
        "words": {"json": _as_json(words | {"not_in_force": categories.decided.not_in_force})},
        "done": {"files": np.frombuffer(files.to_parquet(index=False), np.uint8)},
    }
    table = store.table(f"result-{digest(*(array for part in parts.values() for array in part.values()))}")
    for name, part in parts.items():  # The places that `add` gave cannot be computed again.
        write_arrays(store.folder, f"{table.path}/{name}/0", part, durable=True)
    own = {"summary": _summary(files, categories), "tables": pointer["tables"] | {"result": table.name}}
    result = Result(store, pointer | own | {"decisions": len(journal)})
    vars(result)["files"] = files  # As the cached properties would load them, without a second copy.
    if edges:
        vars(result)["edges"] = edges
    return result


def with_categories(files: pd.DataFrame, categories: Categories) -> pd.DataFrame:
    """`found` is the category before any decision. It and `category` are -1 unless `status` is ok."""
    files = files.drop(columns=["address", "signed"], errors="ignore").sort_values("path", ignore_index=True)
    assignments = categories.assignments
    places = np.where(files["status"] == "ok", find(assignments.ids, files["keeper"].to_numpy()), -1)
    return files.assign(
        found=np.append(assignments.labels, -1)[places],
        category=np.append(categories.numbers, -1)[places],
        moved=np.append(categories.decided.moved_by >= 0, False)[places],
        discarded=np.append(categories.decided.is_discarded, False)[places],
        confidence=np.append(categories.decided.confidence, np.nan)[places],
        outlier_score=np.append(assignments.outlier_score, np.nan)[places],
    )


def _summary(files: pd.DataFrame, categories: Categories) -> dict[str, Any]:
    statuses, reasons, assignments = files["status"].value_counts(), files["reason"], categories.assignments
    kinds = reasons[reasons.str.startswith(unsupported.PREFIX)].str.removeprefix(unsupported.PREFIX)
    featureless = files.loc[(files["status"] == "ok") & (files["count"] == 0), "keeper"].to_numpy()
    count = len(np.unique(categories.numbers))
    return {
        "files": len(files),
        **{status: int(statuses.get(status, 0)) for status in ("ok", "skipped", "failed")},
        "duplicates": int((files["duplicate_of"] != "").sum()),
        "discarded": int(files["discarded"].sum()),
        "categories": count,
        "named": len(categories.names) + len(categories.suggested),
        "pictures": bool(files["width"].any()),
        "levels": {level: found + (len(featureless) > 0) for level, found in assignments.levels.items()},
        "edited": count != len(np.unique(assignments.labels)),
        "weak": is_weak(assignments.confidence[~np.isin(assignments.ids, featureless)]),
        "unsupported": kinds.value_counts().sort_index().to_dict(),
    }


def _by_number(stored: dict[str, Any]) -> dict[int, Any]:
    return {int(number): value for number, value in stored.items()}


def _as_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
