"""Write the report. Its data files are named for what they hold, so one that is there already is not made again."""

import base64
import json
import posixpath
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jinja2 import Environment, FileSystemLoader

from distcat.results.edits_file import MOST_PARTS
from distcat.results.report import columns, evidence
from distcat.results.report.account import account
from distcat.results.report.members import DOUBTFUL, TYPICAL, showcase, surest_first
from distcat.results.report.relations import relations
from distcat.results.result import Result
from distcat.sources.names import MAX_NAME
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.folder import Folder
from distcat.storage.images import THUMBNAILS
from distcat.storage.journal import ensure_run_id
from distcat.storage.keys import digest
from distcat.storage.overlap import overlapped
from distcat.storage.rows import by_shard, take_packed
from distcat.storage.tables import Arrays, Table

EXPLAINED = 500  # The largest categories, whose typical and doubtful members have their agreeing features drawn.
COVERED = 120  # The largest categories, whose cards' thumbnails are also gathered in one file, to open quickly.
FEW_SHARDS = 32  # Up to here, the shards themselves load as quickly.
SPLIT_IN_PAGE = 250_000  # files. A larger run is split by `distcat review` or `distcat edit`.
LOST_LISTED = 200
DATA = "report/data"
CONTENTS = "report/contents.json"  # What index.html holds, for `distcat review`.
_LIMITS = {"typical": TYPICAL, "doubtful": DOUBTFUL, "name": MAX_NAME, "shardRows": SHARD_ROWS, "parts": MOST_PARTS}


class _DataFiles:
    """Scripts, since a page opened from disk may load those, and may not fetch JSON."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._found = folder, set(folder.names(DATA))
        self._wanted: set[str] = set()

    def add(self, kind: str, key: str, make: Callable[[], object]) -> str:
        name = f"{kind}-{key}.js"
        if name not in self._found:
            self._folder.write(f"{DATA}/{name}", f'receive("{name}",{json.dumps(make())})\n'.encode())
        self._wanted.add(name)
        return name

    def add_columns(self, kind: str, arrays: Arrays) -> str:
        return self.add(kind, digest(*arrays.values()), partial(columns.encoded, arrays))

    def delete_stale(self) -> None:
        overlapped(self._folder.delete, (f"{DATA}/{name}" for name in self._found - self._wanted))


def write_report(result: Result) -> None:
    folder, files = result.store.folder, result.files
    data, (best, nearest) = _DataFiles(folder), relations(result)
    is_usable = (files["status"] == "ok").to_numpy()
    images = files.loc[is_usable, ["row", "found", "category", "moved", "discarded", "confidence", "outlier_score"]]
    shards = _shards(data, result, files.loc[is_usable, ["row", "path", "width", "height", "size", "image"]])

    # An image's place in the order is the pipeline's, wherever a person has moved it.
    ordered = surest_first(images.assign(is_kept=files["duplicate_of"] == ""))
    # Chosen before edits, so that an edit leaves these files as they are.
    unedited = ordered.assign(category=ordered["found"])
    covers, explained = showcase(unedited, COVERED)["row"].to_numpy(), showcase(unedited, EXPLAINED).index
    promoted = showcase(ordered[~(ordered["moved"] | ordered["discarded"])], EXPLAINED).index.difference(explained)

    placement = columns.placement(*(images[name] for name in ("category", "confidence", "moved", "discarded")))
    ids = {"id": files["image"].to_numpy()[is_usable].astype("<u8")}
    contents = {
        "run": ensure_run_id(folder),
        "report": result.report,
        "location": str(folder),
        "account": account(files),
        "categories": columns.categories(result.all_names, result.names, result.suggested, nearest),
        "nextNumber": result.assignments.next_number,
        "hasPictures": result.pointer["summary"]["pictures"],
        "weak": result.pointer["summary"]["weak"],
        "notInForce": result.not_in_force[:LOST_LISTED],
        "history": result.history,
        "appliedDrafts": result.applied_drafts,
        "limits": _LIMITS,
        "images": data.add_columns("images", columns.of_images(files, is_usable, best)),
        "placement": data.add_columns("placement", placement),
        "ids": data.add_columns("ids", ids),
        "shards": shards,
        "covers": _covers(data, result, covers, shards) if len(shards) > FEW_SHARDS else None,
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


def _in_base64(pictures: dict[int, bytes]) -> dict[int, str]:
    return {row: base64.b64encode(picture).decode() for row, picture in pictures.items()}


def _shards(data: _DataFiles, result: Result, images: pd.DataFrame) -> dict[int, str]:
    """The key of each shard's files."""
    images, features = images.sort_values("row", kind="stable"), result.features
    table = pa.Table.from_pandas(images, preserve_index=False)

    def add(part: tuple[int, np.ndarray]) -> tuple[int, str]:
        shard, places = part
        return shard, _shard_files(data, features, shard, table.slice(places[0], len(places)))

    return dict(overlapped(add, by_shard(images["row"].to_numpy())))


def _shard_files(data: _DataFiles, features: Table, shard: int, files: pa.Table) -> str:
    """Two, so that a search of the paths need not load the thumbnails. They depend on these rows alone."""
    numbers = {name: files[name].to_numpy() for name in ("row", "width", "height", "size", "image")}
    paths = files["path"].to_pylist()
    key = digest(features.name, paths, *numbers.values())

    def facts() -> dict[int, list]:
        found: dict[int, list] = {}
        sizes = (numbers[name].tolist() for name in ("width", "height", "size"))
        for row, path, *known in zip(numbers["row"].tolist(), paths, *sizes, strict=True):
            found.setdefault(row, [[], *known])[0].append(path)
        return found

    def thumbnails() -> dict[int, str]:
        pack = features.load_pack(THUMBNAILS, shard)
        return _in_base64({row: pack[row % SHARD_ROWS] for row in numbers["row"].tolist()})

    data.add(f"facts{shard}", key, facts)
    data.add(f"shard{shard}", key, thumbnails)
    return key


def _neighbours(data: _DataFiles, result: Result, is_usable: np.ndarray, ids: object) -> str | None:
    """What the page needs to split a category by itself."""
    if len(is_usable) > SPLIT_IN_PAGE:
        return None
    key = digest(result.edges.table.name, ids)
    return data.add("neighbours", key, lambda: columns.encoded(columns.neighbours(result, is_usable)))


def _covers(data: _DataFiles, result: Result, rows: np.ndarray, shards: dict[int, str]) -> str:
    rows = np.sort(rows)
    key = digest(rows, [shards[shard] for shard in np.unique(rows // SHARD_ROWS).tolist()])
    return data.add("covers", key, lambda: _in_base64(take_packed(result.features, THUMBNAILS, rows)))


def _evidence(data: _DataFiles, result: Result, places: pd.Index, best: np.ndarray) -> str | None:
    if not result.settings.match.enabled:
        return None
    chosen = np.sort(places[best[places] >= 0][: evidence.pair_limit(result)])
    if not len(chosen):
        return None
    images, matches = result.files.iloc[chosen], result.files.iloc[best[chosen]]
    pairs = [part[name].tolist() for part in (images, matches) for name in ("row", "hash")]
    key = digest(pairs, result.features.name, result.settings.model_dump(include={"seed", "match"}))
    return data.add("evidence", key, partial(evidence.agreements, result, images, matches))
