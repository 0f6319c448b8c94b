"""Write the report: its page, and the data files that the page loads."""

import json
import posixpath
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader

from distcat.methods.divided import Spread, here
from distcat.results.edits_file import MOST_PARTS
from distcat.results.report import columns, evidence
from distcat.results.report.account import account
from distcat.results.report.data_files import DATA, DataFiles, in_base64
from distcat.results.report.members import DOUBTFUL, TYPICAL, showcase, surest_first
from distcat.results.report.relations import relations
from distcat.results.report.shards import write_shards
from distcat.results.result import Result
from distcat.sources.names import MAX_NAME
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.folder import Folder
from distcat.storage.images import THUMBNAILS
from distcat.storage.journal import ensure_run_id
from distcat.storage.keys import digest
from distcat.storage.rows import take_packed
from distcat.storage.tables import Arrays

EXPLAINED = 500  # The largest categories, whose typical and doubtful members have their agreeing features drawn.
COVERED = 120  # The largest categories, whose cards' thumbnails are also gathered in one file, to open quickly.
FEW_SHARDS = 32  # Up to here, the shards themselves load as quickly.
SPLIT_IN_PAGE = 250_000  # files. A larger run is split by `distcat review` or `distcat edit`.
LOST_LISTED = 200
CONTENTS = "report/contents.json"  # What index.html holds, for `distcat review`.
_LIMITS = {"typical": TYPICAL, "doubtful": DOUBTFUL, "name": MAX_NAME, "shardRows": SHARD_ROWS, "parts": MOST_PARTS}


def write_report(result: Result, spread: Spread = here) -> None:
    folder, files, is_usable = result.store.folder, result.brief, result.is_usable
    data, (best, nearest) = DataFiles(folder, folder.names(DATA)), relations(result, spread)
    shards_of = digest(result.features.name, result.file_table.key)
    shards = write_shards(data, result, spread, _earlier_shards(folder, shards_of))
    covers, explained, promoted = _showcases(result)

    def add_columns(kind: str, arrays: Arrays) -> str:
        return data.add(kind, digest(*arrays.values()), partial(columns.encoded, arrays))

    edited = (files[name].to_numpy()[is_usable] for name in ("category", "confidence", "moved", "discarded"))
    placement, ids = columns.placement(*edited), {"id": files["image"].to_numpy()[is_usable].astype("<u8")}
    contents = {
        "run": ensure_run_id(folder),
        "report": result.report,
        "cut": result.assignments.cut,
        "location": str(folder),
        "account": account(result),
        "categories": columns.categories(result.all_names, result.names, result.suggested, nearest),
        "nextNumber": result.assignments.next_number,
        "hasPictures": result.pointer["summary"]["pictures"],
        "weak": result.pointer["summary"]["weak"],
        "notInForce": result.not_in_force[:LOST_LISTED],
        "history": result.history,
        "appliedDrafts": result.applied_drafts,
        "limits": _LIMITS,
        "images": add_columns("images", columns.of_images(files, is_usable, best)),
        "placement": add_columns("placement", placement),
        "ids": add_columns("ids", ids),
        "shards": shards,
        "shardsOf": shards_of,
        "covers": _covers(data, result, files["row"].to_numpy()[covers], shards) if len(shards) > FEW_SHARDS else None,
        "evidence": [name for part in (explained, promoted) if (name := _evidence(data, result, part, best))],
    }
    contents["neighbours"] = _neighbours(data, result, is_usable, contents["ids"])
    # An open page looks for this file, to learn whether the run has changed.
    contents["stamp"] = data.add("stamp", digest(contents), lambda: True)
    folder.write(CONTENTS, json.dumps(contents).encode())
    folder.write("report/index.html", page(folder, contents, is_live=False))
    data.delete_stale()


def page(folder: Folder, contents: dict[str, Any], *, is_live: bool) -> bytes:
    """The one page: it keeps a draft in the browser or, live, sends each edit to `distcat review`."""
    pages = Environment(loader=FileSystemLoader(Path(__file__).parent / "page"), autoescape=True)
    title = posixpath.basename(str(folder).rstrip("/"))
    text = pages.get_template("index.html").render(contents=contents, title=title, is_live=is_live)
    return text.encode(errors="backslashreplace")


def _earlier_shards(folder: Folder, shards_of: str) -> dict[int, str]:
    with suppress(ValueError, KeyError):
        contents = json.loads(folder.read(CONTENTS) or b"")
        if contents["shardsOf"] == shards_of:
            return {int(shard): key for shard, key in contents["shards"].items()}
    return {}


def _showcases(result: Result) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The files on the cards, those that are explained, and those that edits have brought forward."""
    files, usable = result.brief, np.flatnonzero(result.is_usable)
    # An image's place in the order is the pipeline's, wherever a person has moved it.
    ordered = usable[surest_first(files["confidence"].to_numpy()[usable], files["outlier_score"].to_numpy()[usable])]
    is_kept = files["duplicate_row"].to_numpy() < 0

    def shown(ordered: np.ndarray, column: str, categories: int) -> np.ndarray:
        return ordered[showcase(files[column].to_numpy()[ordered], is_kept[ordered], categories)]

    # Chosen before edits, so that an edit leaves these files as they are.
    covers, explained = shown(ordered, "found", COVERED), shown(ordered, "found", EXPLAINED)
    unmoved = ordered[~(files["moved"] | files["discarded"]).to_numpy()[ordered]]
    return covers, explained, np.setdiff1d(shown(unmoved, "category", EXPLAINED), explained)


def _neighbours(data: DataFiles, result: Result, is_usable: np.ndarray, ids: object) -> str | None:
    """What the page needs to split a category by itself."""
    if len(is_usable) > SPLIT_IN_PAGE:
        return None
    key = digest(result.edges.table.name, ids)
    return data.add("neighbours", key, lambda: columns.encoded(columns.neighbours(result, is_usable)))


def _covers(data: DataFiles, result: Result, rows: np.ndarray, shards: dict[int, str]) -> str:
    rows = np.sort(rows)
    key = digest(rows, [shards[shard] for shard in np.unique(rows // SHARD_ROWS).tolist()])
    return data.add("covers", key, lambda: in_base64(take_packed(result.features, THUMBNAILS, rows)))


def _evidence(data: DataFiles, result: Result, places: np.ndarray, best: np.ndarray) -> str | None:
    if not result.settings.match.enabled:
        return None
    chosen = np.sort(places[best[places] >= 0][: evidence.pair_limit(result)])
    if not len(chosen):
        return None
    both = result.file_table.rows(np.append(chosen, best[chosen]), ["row", "hash", "keeper", "width", "height"])
    images, matches = both[: len(chosen)], both[len(chosen) :]
    pairs = [part[name].tolist() for part in (images, matches) for name in ("row", "hash")]
    key = digest(pairs, result.features.name, result.settings.model_dump(include={"seed", "match"}))
    return data.add("evidence", key, partial(evidence.agreements, result, images, matches))
