"""Opening a run of format 1. A job or an edit migrates it for good, and other commands do so in memory.

The features, the codebook, the words and the index stay where they are. Each step may be repeated, and run.json comes
last, so a migration that is killed starts again.
"""

import io
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distcat.errors import DistcatError
from distcat.features.decoding import RAW_SUFFIXES
from distcat.methods.assignments import Assignments, find, no_ids
from distcat.methods.decisions import Entry, Statement, settle
from distcat.results.result import default_name, pack_files, store_result
from distcat.results.statements import statements
from distcat.settings import Settings
from distcat.stages import extract
from distcat.stages.encode import WORDS, lacking_words, write_words
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.edges import Shortlists, write_edges
from distcat.storage.folder import Folder, Overlay
from distcat.storage.images import Images, file_keys, image_ids, reserve_shards, with_features
from distcat.storage.journal import keep_shown, read_shown, write_entry
from distcat.storage.keys import digest
from distcat.storage.manifest import read_manifest, write_manifest
from distcat.storage.overlap import overlapped
from distcat.storage.rows import by_shard
from distcat.storage.snapshot import FORMAT, Snapshot, read_snapshot, write_snapshot
from distcat.storage.space import Encoding
from distcat.storage.tables import Damaged, Store, Table

_ROUNDS = "edits/applied.json"
_VERSIONS = dict.fromkeys(["codebook", "words", "weights", "shortlist", "edges"], 1)
_WORTH_ANOTHER_TRY = "truncated or damaged", "not an image", "the decoder did not finish"


def opened(folder: Folder) -> tuple[Store, Snapshot | None]:
    """The run in the present format, without a write to it."""
    snapshot = read_snapshot(folder)
    if snapshot is None or snapshot.format < FORMAT:
        migrate(folder := Overlay(folder.url))
        snapshot = read_snapshot(folder)
    return Store(folder, snapshot.adopted if snapshot else {}), snapshot


def migrate(folder: Folder) -> None:
    """For the holder of the lease. Without run.json, it still saves the edits."""
    snapshot = read_snapshot(folder)
    if snapshot and snapshot.format == FORMAT:
        return
    journal, manifest = _journal(folder), read_manifest(folder)
    manifest = None if manifest is None or "row" not in manifest else _completed(manifest[~manifest["removed"]])
    if snapshot:
        store, old = Store(folder, _adopted(snapshot)), _old_result(folder, snapshot)
        known = old[0] if manifest is None and old else manifest
        for name in set(store.adopted.values()):
            if name.startswith("features"):
                _convert_markers(store.table(name), known)
        pointer, is_published = None, True
        if old and snapshot.result:
            pointer, is_published = _result(store, snapshot.result, *old, journal)
        snapshot = replace(snapshot, result=pointer, is_published=is_published, format=FORMAT)
        snapshot = replace(snapshot, adopted=dict(store.adopted))
    for entry in journal:
        write_entry(folder, entry)
    if manifest is not None:
        write_manifest(folder, manifest.drop(columns=["row", "removed"]))
    if snapshot:
        write_snapshot(folder, snapshot)


def _completed(files: pd.DataFrame) -> pd.DataFrame:
    return files.assign(modified=0, label="")


def _adopted(snapshot: Snapshot) -> dict[str, str]:
    adopted = {}
    for given in snapshot.settings, (snapshot.result or {}).get("settings", snapshot.settings):
        settings = Settings.model_validate(given)
        for name in "features", "model":
            first_version = replace(extract.recipe(name, settings), version=(1, 1))
            adopted[first_version.table_name(settings)] = f"{name}-{digest(given['features'])}"
    return adopted


def _convert_markers(features: Table, known: pd.DataFrame | None) -> None:
    """Give each row its file's key. A row that no `known` file has was taken out, and is no image any more."""
    known = pd.DataFrame(columns=["row", "path", "size", "stamp", "problem"]) if known is None else known
    files = pd.DataFrame({"key": file_keys(known), "path": known["path"].to_numpy()}, known["row"].to_numpy())

    def convert(shard: int) -> None:
        with suppress(Damaged):
            marker = features.summary(shard)
            if "key" in marker:
                return
            is_known = files.index.get_indexer(marker["row"]) >= 0
            marker = {name: values[is_known] for name, values in marker.items()}
            own = files.loc[marker["row"]]
            is_misread = np.array([text.startswith(_WORTH_ANOTHER_TRY) for text in marker["reason"]], bool)
            again = marker.pop("passing") | is_misread
            marker |= {"key": own["key"].to_numpy(np.uint64), "final_up_to": np.where(again, -np.inf, np.inf)}
            features.finish(shard, marker | {"has_image": marker["status"] == "ok"} | _guessed(own["path"]))

    overlapped(convert, features.finished())
    if features.finished():
        reserve_shards(features, int(files.index.max()) // SHARD_ROWS + 1 if len(files) else 0)


def _guessed(paths: pd.Series) -> dict[str, np.ndarray]:
    """The facts that format 1 did not note."""
    names = [path.lower() for path in paths.tolist()]
    return {
        "exif_time": np.full(len(names), np.datetime64("NaT", "s")),
        "raw": np.array([name.endswith(tuple(RAW_SUFFIXES)) for name in names], bool),
        "plain": np.array([name.endswith((".jpg", ".jpeg")) for name in names], bool),
    }


def _old_result(folder: Folder, snapshot: Snapshot) -> tuple[pd.DataFrame, dict[str, np.ndarray]] | None:
    """Its files, and the layout of its graph. None where there is none, or it is damaged."""
    with suppress(Damaged):
        if snapshot.result:
            table = Store(folder).table(f"result-{snapshot.result['key']}")
            return _completed(pd.read_parquet(io.BytesIO(table.summary()["files"].tobytes()))), table.load("layout", 0)
    return None


def _old_tables(settings: dict[str, Any], layout: dict[str, np.ndarray]) -> dict[str, str]:
    """The tables' names, as format 1 made them. The graph had the training set first, and then what `add` brought."""
    features, trained = digest(settings["features"]), int(layout["learned_from"])
    sections = ["seed", "codebook", "encode", "shortlist", "match", "cut"]

    def name(kind: str, last_section: str, rows: np.ndarray) -> str:
        read = {section: settings[section] for section in sections[: sections.index(last_section) + 1]}
        return f"{kind}-{digest(digest(f'store/outputs/features-{features}', rows), read)}"

    reads = {"codebook": "codebook", "words": "codebook", "weights": "encode", "index": "shortlist", "cut": "cut"}
    names = {kind: name(kind, section, layout["rows"][:trained]) for kind, section in reads.items()}
    graph = name("graph", "match", layout["rows"])
    if trained < len(layout["rows"]):
        graph = f"graph-{digest(f'store/outputs/{graph}', trained)}"
    return names | {"graph": graph, "features": f"features-{features}", "model": f"model-{features}"}


def _result(
    store: Store, old: dict[str, Any], files: pd.DataFrame, layout: dict[str, np.ndarray], journal: list[Entry]
) -> tuple[dict[str, Any], bool]:
    """The new pointer, and whether the published table is the result's. It may add an entry to the journal."""
    names, settings = _old_tables(old["settings"], layout), Settings.model_validate(old["settings"])
    graph, cut = store.table(names.pop("graph")), names.pop("cut").partition("-")[2]
    files = _with_keepers(files)
    assignments = _assignments(files, settings, cut, old["summary"]["levels"])
    published = _published(store.folder, files)
    if published is not None and not _agrees(published, files, assignments, journal):
        journal.append(_as_published(published, files, len(journal), cut))

    names["edges"] = f"edges-{digest(graph.name, assignments.ids)}"
    store.adopted[WORDS.table_name(settings, names["codebook"])] = names["words"]  # type: ignore[index]
    with suppress(Damaged):  # The next job makes the graph again, and keeps the categories.
        _convert_graph(store, names, settings, graph, files, layout)
    if not store.table(names["index"]).has():
        del names["index"]
    pointer = {"settings": old["settings"], "versions": _VERSIONS, "tables": names, "reach": [], "unconfirmed": True}
    result = store_result(
        store,
        pointer,
        pack_files(files.drop(columns=["node", "category", "confidence", "outlier_score"])),
        assignments,
        journal,
    )
    keep_shown(store.folder, result.shown)
    return result.pointer, published is not None


def _with_keepers(files: pd.DataFrame) -> pd.DataFrame:
    """An altered copy of format 1 was never confirmed, so it is only a version until the next job."""
    files = files.assign(image=image_ids(files["hash"]), **_guessed(files["path"]))
    kept = files["duplicate_of"].where(files["duplicate_of"] != "", files["path"])
    keepers = files["image"].to_numpy()[pd.Index(files["path"]).get_indexer(kept)]
    is_altered = keepers != files["image"]
    kept = kept.mask(is_altered, files.groupby("hash")["path"].transform("first"))
    is_extra = kept != files["path"]
    return files.assign(
        keeper=keepers,
        duplicate_of=kept.where(is_extra, ""),
        duplicate_kind=np.where(is_extra, "identical", ""),
        version_of=files["duplicate_of"].where(is_altered, ""),
    )


def _assignments(files: pd.DataFrame, settings: Settings, cut: str, levels: dict[str, int]) -> Assignments:
    usable = files[files["status"] == "ok"].drop_duplicates("image").sort_values("image")
    kept, copies = usable[usable["image"] == usable["keeper"]], usable[usable["image"] != usable["keeper"]]
    featureless = kept["category"][kept["node"] < 0]
    return replace(
        Assignments.plain(kept["image"].to_numpy(), kept["category"].to_numpy()),
        confidence=kept["confidence"].to_numpy(np.float32),
        outlier_score=kept["outlier_score"].to_numpy(np.float32),
        copies=copies["image"].to_numpy(),
        copy_of=copies["keeper"].to_numpy(),
        cut=cut,
        levels=levels,
        blank=int(featureless.iloc[0]) if len(featureless) else 0 if isinstance(settings.cut.k, int) else -1,
    )


def _convert_graph(
    store: Store, names: dict[str, str], settings: Settings, graph: Table, files: pd.DataFrame, layout: dict
) -> None:
    """Put the edges in order of id, without the images that have left, and list which images have words."""
    features = with_features(store.table(names["features"]), store.table(names["model"]))
    nodes, images = Images(features, layout["seeds"], layout["rows"], layout["counts"]), Images.kept(features, files)
    if (index := store.table(names["index"])).has():
        index.finish(0, index.summary() | {"ids": nodes.ids[: int(layout["learned_from"])]})
    encoding = Encoding(settings, features, *(store.table(names[role]) for role in ("codebook", "weights", "words")))
    words = encoding.columns["words"]
    encoded = dict(by_shard(nodes.rows))
    overlapped(lambda shard: words.finish(shard, {"rows": nodes.rows[encoded.get(shard, [])]}), words.finished())
    if len(images):
        write_words(encoding.codebook, words, settings.features.binary, lacking_words(words, images))
    kept = files[files["image"].isin(images.ids)].drop_duplicates("image").sort_values("image")
    places = np.full(len(nodes), -1)
    places[kept["node"].to_numpy()] = np.arange(len(kept))
    shortlists = Shortlists.from_arrays(graph.summary() | {"images": np.arange(len(nodes))})
    write_edges(store.table(names["edges"]), images, shortlists.renumbered(places))


def _journal(folder: Folder) -> list[Entry]:
    """An entry for each round of edits, made as if it were applied now to the categories that its report showed."""
    try:
        rounds = json.loads(folder.read(_ROUNDS) or "[]")
    except ValueError as error:
        raise DistcatError(
            f"{folder}/{_ROUNDS} is damaged ({error}). It holds the edits made to this run: restore it, "
            "or move it away to go on without them."
        ) from None
    journal: list[Entry] = []
    for number, edits in enumerate(rounds):
        key, _, seen = edits["report"].partition("-")
        if (shown := read_shown(folder, key)) is None:
            journal.append(Entry(number, is_lost=True))
            continue
        base = replace(Assignments.plain(shown.ids, shown.numbers), cut=edits["cut"], next_number=edits["first_new"])
        names = {int(category): name for category, name in edits["names"].items()}
        moves = {int(image, 16): to for image, to in edits["moves"].items()}
        now = settle(base, journal)
        stated = statements(names, edits["merges"], moves, shown, int(seen), now)
        journal.append(Entry(number, stated, int(seen), edits["cut"], edits["file"]))
    return journal


def _published(folder: Folder, files: pd.DataFrame) -> pd.DataFrame | None:
    """The `category` and `name` of each usable file in the table that format 1 wrote, if that is of these files."""
    with suppress(ValueError, OSError):
        table = pd.read_parquet(io.BytesIO(folder.read("categories.parquet") or b""))
        if all(table[column].tolist() == files[column].tolist() for column in ("path", "status")):
            return table.loc[table["status"] == "ok", ["category", "name"]].astype({"category": np.int64})
    return None


def _agrees(published: pd.DataFrame, files: pd.DataFrame, assignments: Assignments, journal: list[Entry]) -> bool:
    categories = settle(assignments, journal)
    numbers = categories.numbers[find(assignments.ids, files["keeper"][published.index].to_numpy())]
    named = published.drop_duplicates().itertuples(index=False)
    same_names = all(name == (categories.names.get(number) or default_name(number)) for number, name in named)
    return same_names and np.array_equal(numbers, published["category"])


def _as_published(published: pd.DataFrame, files: pd.DataFrame, number: int, cut: str) -> Entry:
    """Format 1 carried edits to a new cut by other rules. Its categories stand as it left them, until the next cut."""
    stated = []
    for (category, name), members in published.groupby(["category", "name"]):
        ids = np.unique(files["image"][members.index].to_numpy())
        stated.append(Statement("named", ids, no_ids(), "" if name == default_name(category) else name, int(category)))
    return Entry(number, stated, cut=cut, is_provisional=True)
