"""What the features table's markers say of each row, and how that is joined to a listing.

These tables are the most that the driver holds, so a column is copied at most once, and text never becomes objects.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from distcat.methods.assignments import find
from distcat.methods.divided import Spread, here
from distcat.storage.images import image_ids
from distcat.storage.overlap import overlapped
from distcat.storage.tables import Table
from distcat.storage.texts import concatenated

_TASK_SHARDS = 1024
_OF_THE_IMAGE = ["row", "reason", "width", "height", "count", "signed", "exif_time", "raw", "plain"]
_SAME_ID = "other content has the same 64-bit id; changing any byte of the file mends that"


def read_facts(features: Table, shards: Sequence[int], spread: Spread = here) -> pd.DataFrame:
    """The fields of `Fact` and the `image` id, for one or more finished shards."""
    batches = (shards[start : start + _TASK_SHARDS] for start in range(0, len(shards), _TASK_SHARDS))
    return concatenated(spread([partial(_read, features, batch) for batch in batches]))


def unsettled(keys: np.ndarray, facts: pd.DataFrame | None, decode_seconds: float) -> np.ndarray:
    """Which files have to be read: the new ones, those worth another try, and those whose image has been lost."""
    if facts is None:
        return np.ones(len(keys), bool)
    is_settled = np.where(facts["status"] == "ok", _holders(facts) >= 0, facts["final_up_to"] >= decode_seconds)
    return ~np.append(is_settled, False)[_latest(keys, facts)]


def with_facts(listing: pd.DataFrame, keys: np.ndarray, facts: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The files, and which of the facts tell of them or hold their images. It takes the columns out of `facts`."""
    own = _latest(keys, facts)
    is_usable = (facts["status"] == "ok").to_numpy()[own]
    holders = np.where(is_usable, _holders(facts)[own], own)
    sources = dict.fromkeys(["status", "hash", "image"], own) | dict.fromkeys(_OF_THE_IMAGE, holders)
    files = listing.assign(**{name: _taken(facts.pop(name), rows, listing.index) for name, rows in sources.items()})

    shared = files.loc[is_usable & _is_repeated(files["image"]), ["image", "hash"]].sort_values("hash")
    if len(clashing := shared.index[shared["hash"] != shared.groupby("image")["hash"].transform("first")]):
        files.loc[clashing, ["status", "reason"]] = "failed", _SAME_ID
    is_used = np.zeros(len(facts), bool)
    is_used[own] = is_used[holders] = True
    return files, is_used


def _read(features: Table, shards: Sequence[int]) -> pd.DataFrame:
    markers = overlapped(features.summary, shards)
    facts = pa.table({name: np.concatenate([marker[name] for marker in markers]) for name in markers[0]}).to_pandas()
    return facts.assign(image=image_ids(facts["hash"])).astype(dict.fromkeys(["width", "height", "count"], np.int32))


def _latest(keys: np.ndarray, facts: pd.DataFrame) -> np.ndarray:
    """The last of the facts about each key, or -1."""
    known, from_the_end = np.unique(facts["key"].to_numpy()[::-1], return_index=True)
    return np.append(len(facts) - 1 - from_the_end, -1)[find(known, keys)]


def _holders(facts: pd.DataFrame) -> np.ndarray:
    """For each fact, the first that holds an image of the same hash, or -1."""
    holders = np.where(facts["has_image"], np.arange(len(facts), dtype=np.int32), -1)
    if len(shared := np.flatnonzero(_is_repeated(facts["image"]) & (facts["hash"] != ""))):
        contents = facts["hash"].iloc[shared].factorize()[0]
        holding = holders[shared] >= 0
        held, first = np.unique(contents[holding], return_index=True)
        holders[shared] = np.append(shared[holding][first], -1)[find(held, contents)]
    return holders


def _is_repeated(ids: pd.Series) -> np.ndarray:
    """By sorting, which takes a fraction of the memory that pandas' hash table does."""
    ordered = np.sort(ids.to_numpy())
    return find(ordered[1:][ordered[1:] == ordered[:-1]], ids.to_numpy()) >= 0


def _taken(column: pd.Series, rows: np.ndarray, index: pd.Index) -> pd.Series:
    """Not a copy where the rows are all in their order, as they are in a new run."""
    is_whole = len(rows) == len(column) and (np.diff(rows) == 1).all()
    return pd.Series(column.array if is_whole else column.array.take(rows), index, copy=False)
