"""The latest listing of the sources. It spares the next scan work, and nothing is lost with it."""

import io

import pandas as pd

from distcat.storage.folder import Folder
from distcat.storage.tables import seal, unseal

_NAME = "store/manifest"


def read_manifest(folder: Folder) -> pd.DataFrame | None:
    """The columns of a listing but `address`. None where it is missing or damaged."""
    data = unseal(folder.read(_NAME))
    return None if data is None else pd.read_parquet(io.BytesIO(data))


def write_manifest(folder: Folder, listing: pd.DataFrame) -> None:
    folder.write(_NAME, seal(listing.drop(columns="address", errors="ignore").to_parquet(index=False)))
