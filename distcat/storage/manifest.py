"""Every file that the run has ever seen, with the row that holds its features. Rows are never reused."""

import io
import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from distcat.errors import DistcatError
from distcat.storage.folder import Folder
from distcat.storage.outputs import SHARD_ROWS, seal, unseal

_NAME = "store/manifest"
_IDENTITY = ["path", "size", "stamp", "problem"]  # When any of these changes, the file is a new one.
_SMALL_JOB_SHARDS = 16  # A few files go into part-filled shards, so that several workers have something to do.


def read_manifest(folder: Folder) -> pd.DataFrame | None:
    """The columns of a listing but `address`, with `row` and `removed`, in the order of the rows."""
    sealed = folder.read(_NAME)
    if sealed is None and not folder.names("store/outputs"):
        return None
    data = unseal(sealed)
    if data is None:
        raise LostManifest(
            f"The list of files in {folder} is missing or damaged. `distcat run -o {folder}` rebuilds it."
        )
    manifest = pd.read_parquet(io.BytesIO(data))
    return manifest if "label" in manifest else manifest.assign(modified=0, label="")  # Format 1 has neither.


class LostManifest(DistcatError):
    """Without the manifest, nothing says which file a stored row came from."""


def write_manifest(folder: Folder, manifest: pd.DataFrame) -> None:
    folder.write(_NAME, seal(manifest.drop(columns="address").to_parquet(index=False)))


def updated(manifest: pd.DataFrame | None, listing: pd.DataFrame, again: Collection[int]) -> pd.DataFrame:
    """The manifest after a new listing. New and changed files, and the rows named in `again`, get new rows."""
    if manifest is None:
        return _numbered(listing, first_shard=0)
    live = manifest[~manifest["removed"] & ~manifest["row"].isin(again)]
    listed = listing.merge(live[[*_IDENTITY, "row"]], on=_IDENTITY, how="left")
    known = listed["row"].notna()
    kept = listed[known].astype({"row": np.int64}).assign(removed=False)
    gone = manifest[~manifest["row"].isin(kept["row"])].assign(removed=True, address="")
    new = _numbered(listed[~known], first_shard=shard_count(manifest))
    return pd.concat([kept, gone, new]).sort_values("row", ignore_index=True)


def shard_count(manifest: pd.DataFrame) -> int:
    return int(manifest["row"].max()) // SHARD_ROWS + 1


def _numbered(files: pd.DataFrame, first_shard: int) -> pd.DataFrame:
    filled = min(max(math.ceil(len(files) / _SMALL_JOB_SHARDS), 16), SHARD_ROWS)
    shards, places = np.divmod(np.arange(len(files), dtype=np.int64), filled)
    return files.assign(row=(first_shard + shards) * SHARD_ROWS + places, removed=False).reset_index(drop=True)
