"""A finished result: its row for each file, and the tables that a snapshot names for it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.features import unsupported
from distcat.memory import release_freed
from distcat.methods.assignments import Assignments, find
from distcat.methods.confidence import is_weak
from distcat.methods.decisions import Categories, Entry, settle
from distcat.results.history import applied_drafts, history
from distcat.settings import Settings
from distcat.storage.edges import Edges
from distcat.storage.images import Images, with_features
from distcat.storage.journal import Shown
from distcat.storage.keys import digest
from distcat.storage.packed import Packed, from_parquet
from distcat.storage.snapshot import Snapshot
from distcat.storage.space import Encoding
from distcat.storage.tables import Arrays, Store, Table, write_arrays
from distcat.storage.texts import linked_places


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
        return Edges(self.table("edges"), Images.kept(self.features, self.brief))

    @property
    def index(self) -> Table | None:
        return self.table("index") if "index" in self.pointer["tables"] else None

    @cached_property
    def file_table(self) -> Packed:
        """A row for each file, in order of path, with the columns that the scan, extract and dedupe give."""
        return Packed([part["files"].tobytes() for part in self._parts()])

    @cached_property
    def _placed(self) -> Packed:
        return Packed([part["placed"].tobytes() for part in self._parts()])

    def _parts(self) -> Iterator[Arrays]:
        table = self.table("result")
        return (table.load(f"files-{part}", 0) for part in range(int(table.summary()["parts"])))

    @cached_property
    def files(self) -> pd.DataFrame:
        """The file table with the columns of `placed`: about 400 bytes a file."""
        return pd.concat([self.file_table.read(), self._placed.read()], axis=1)

    @cached_property
    def brief(self) -> pd.DataFrame:
        """The few columns of `files` that publishing needs whole."""
        return pd.concat([read_brief(self.file_table), self._placed.read()], axis=1)

    @cached_property
    def is_usable(self) -> np.ndarray:
        return (self.brief["status"] == "ok").to_numpy()

    @cached_property
    def usable(self) -> pd.DataFrame:
        """The files that are ok."""
        files = self.files[self.files["status"] == "ok"]
        return files.assign(confidence=stated_confidence(files))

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
        return {n: names.get(n) or default_name(n) for n in np.unique(self.brief["category"][self.is_usable]).tolist()}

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
        ids, first = np.unique(self.brief["image"].to_numpy()[self.is_usable], return_index=True)
        return Shown(ids, self.brief["category"].to_numpy(np.int32)[self.is_usable][first])

    @property
    def report(self) -> str:
        """What an edits.json calls this state of the run."""
        return f"{self.shown.key}-{self.pointer['decisions']}"

    @cached_property
    def nodes(self) -> np.ndarray:
        """For each of `files`, where its best copy is among the images that have edges, or -1."""
        places = find(self.edges.images.ids, self.brief["keeper"].to_numpy())
        return np.where(self.is_usable, places, -1)

    @cached_property
    def kept_files(self) -> np.ndarray:
        """Where in `files` each image that has edges is."""
        kept = np.flatnonzero(self.is_usable & (self.brief["duplicate_row"] < 0))
        ids = self.brief["image"].to_numpy()[kept]
        order = np.argsort(ids)
        return kept[order[find(ids[order], self.edges.images.ids)]]


def pack_files(files: pd.DataFrame) -> Packed:
    """In order of path, and with `duplicate_row`: the row that `duplicate_of` names, or -1."""
    release_freed()
    order = files["path"].argsort().to_numpy(np.int32)
    rows = np.append(np.argsort(order), -1).astype(np.int32)[linked_places(files["duplicate_of"], files["path"])]
    release_freed()
    return Packed.of(files.drop(columns=["address", "signed"], errors="ignore").assign(duplicate_row=rows), order)


def read_brief(file_table: Packed) -> pd.DataFrame:
    return file_table.read(["status", "image", "keeper", "row", "count", "duplicate_row"]).astype(
        {"status": "category"}
    )


def read_files_part(result_table: Table, part: int) -> pd.DataFrame:
    """Some rows of `Result.files`."""
    stored = result_table.load(f"files-{part}", 0)
    return pd.concat([from_parquet(stored[name].tobytes()) for name in ("files", "placed")], axis=1)


def stated_confidence(files: pd.DataFrame) -> pd.Series:
    """A person's word makes a moved image certain."""
    return files["confidence"].mask(files["moved"], 1.0)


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
    file_table: Packed,
    assignments: Assignments,
    journal: list[Entry],
    edges: Edges | None = None,
) -> Result:
    """Apply the journal, and write the result's own table. `pointer` tells of the other tables and the settings."""
    categories = settle(assignments, journal)
    brief = read_brief(file_table)
    columns = placed(brief, categories)
    brief, beside = pd.concat([brief, columns], axis=1), file_table.beside(columns)
    fields = dict(vars(categories.assignments))
    arrays = {name: fields.pop(name) for name, value in list(fields.items()) if isinstance(value, np.ndarray)}
    words: dict[str, object] = {"names": categories.names, "suggested": categories.suggested}
    words |= {"history": history(journal, assignments.cut), "applied_drafts": applied_drafts(journal)}
    parts = {
        "assignments": arrays | {"fields": _as_json(fields)},
        "words": {"json": _as_json(words | {"not_in_force": categories.decided.not_in_force})},
    }
    for number, (files, further) in enumerate(zip(file_table.parts, beside.parts, strict=True)):
        parts[f"files-{number}"] = {"files": np.frombuffer(files, np.uint8), "placed": np.frombuffer(further, np.uint8)}
    parts["done"] = {"parts": np.array(len(beside.parts))}
    table = store.table(f"result-{digest(*(array for part in parts.values() for array in part.values()))}")
    for name, part in parts.items():  # The places that `add` gave cannot be computed again.
        write_arrays(store.folder, f"{table.path}/{name}/0", part, durable=True)
    own = {"summary": _summary(file_table, brief, categories), "tables": pointer["tables"] | {"result": table.name}}
    cut = pointer["settings"]["cut"]
    own["matrix"] = digest(pointer["tables"]["edges"], file_table.key, cut["method"], cut["similarity"])
    result = Result(store, pointer | own | {"decisions": len(journal)})
    # As the cached properties would load them, without a second copy.
    vars(result).update(file_table=file_table, _placed=beside, brief=brief, assignments=categories.assignments)
    if edges:
        vars(result)["edges"] = edges
    return result


def placed(files: pd.DataFrame, categories: Categories) -> pd.DataFrame:
    """For each file. `found` is the category before any decision. It and `category` are -1 unless `status` is ok."""
    assignments = categories.assignments
    places = np.where(files["status"] == "ok", find(assignments.ids, files["keeper"].to_numpy()), -1)
    columns = {
        "found": np.append(assignments.labels, -1)[places],
        "category": np.append(categories.numbers, -1)[places],
        "moved": np.append(categories.decided.moved_by >= 0, False)[places],
        "discarded": np.append(categories.decided.is_discarded, False)[places],
        "confidence": np.append(categories.decided.confidence, np.nan)[places],
        "outlier_score": np.append(assignments.outlier_score, np.nan)[places],
    }
    return pd.DataFrame(columns, files.index, copy=False)


def _summary(file_table: Packed, files: pd.DataFrame, categories: Categories) -> dict[str, Any]:
    reasons, widths = (column for _, column in file_table.read(["reason", "width"]).items())
    statuses, assignments = files["status"].value_counts(), categories.assignments
    kinds = reasons[reasons.str.startswith(unsupported.PREFIX)].str.removeprefix(unsupported.PREFIX)
    featureless = files.loc[(files["status"] == "ok") & (files["count"] == 0), "keeper"].to_numpy()
    count = len(np.unique(categories.numbers))
    return {
        "files": len(files),
        **{status: int(statuses.get(status, 0)) for status in ("ok", "skipped", "failed")},
        "duplicates": int((files["duplicate_row"] >= 0).sum()),
        "discarded": int(files["discarded"].sum()),
        "categories": count,
        "named": len(categories.names) + len(categories.suggested),
        "pictures": bool(widths.any()),
        "levels": {level: found + (len(featureless) > 0) for level, found in assignments.levels.items()},
        "edited": count != len(np.unique(assignments.labels)),
        "weak": is_weak(assignments.confidence[~np.isin(assignments.ids, featureless)]),
        "unsupported": kinds.value_counts().sort_index().to_dict(),
    }


def _by_number(stored: dict[str, Any]) -> dict[int, Any]:
    return {int(number): value for number, value in stored.items()}


def _as_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
