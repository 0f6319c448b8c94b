"""The listing of a run with embeddings: each file has its `vector` and `vector_row`, or a problem."""

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.memory import release_freed
from distcat.sources.embeddings import PREFIX, Embeddings
from distcat.sources.exclusions import LEFT_OUT
from distcat.sources.listing import COLUMNS, Spread
from distcat.storage.texts import concatenated, is_among, places_of

_MISSING, _REPEATED = f"{PREFIX}no row has this path", f"{PREFIX}several rows have this path"
_UNWANTED = f"{LEFT_OUT}not named as an image, and has no embedding"
_STRAY = f"{LEFT_OUT}has an embedding, but is not among the sources"
_NAMELESS = f"{PREFIX}rows with no path"


def list_embeddings(embeddings: Embeddings, spread: Spread) -> pd.DataFrame:
    """A row for each path of the file, in the file's order."""
    rows = concatenated(spread(embeddings.index, embeddings.spans()))
    is_repeated, is_nameless = rows["path"].duplicated(keep=False), rows["path"] == ""
    if (is_repeated | is_nameless).any():
        rows.loc[is_repeated, "problem"] = _REPEATED
        rows.loc[is_nameless, ["path", "problem"]] = embeddings.location, _NAMELESS
        rows = rows.drop_duplicates("path", ignore_index=True)
    release_freed()
    rows["vector"] = rows["vector"].where(rows["problem"] == "", "")
    if (rows["problem"] != "").all():
        path, problem = rows[["path", "problem"]].iloc[0]
        raise UsageError(f"No row of {embeddings.location} can be used ({path}: {problem}). Compute them again.")
    blanks = {str: pd.Series("", rows.index, str), "int64": pd.Series(0, rows.index)}  # Shared by their columns.
    unknown = {name: blanks[kind] for name, kind in COLUMNS.items() if name not in rows}
    return rows.assign(**unknown | {"stamp": rows["vector"]})


def with_embeddings(listing: pd.DataFrame, rows: pd.DataFrame, suffixes: tuple[str, ...]) -> pd.DataFrame:
    """The sources' files with their rows, and then the rows that have no file. `suffixes` are those of images."""
    places = places_of(listing["path"], rows["path"])
    if not (found := places >= 0).any():
        raise UsageError(
            f"No file of the sources has an embedding: the embeddings name {rows['path'].iloc[0]}, and the sources "
            f"have {listing['path'].iloc[0]}. Relative paths start from the embeddings file's own folder."
        )
    own = rows.iloc[places].set_axis(listing.index)
    is_image = listing["path"].str.lower().str.endswith(suffixes)
    problems = own["problem"].where(found, np.where(is_image, _MISSING, _UNWANTED))
    problems = listing["problem"].where(listing["problem"] != "", problems)
    files = listing.assign(problem=problems, vector=own["vector"].where(problems == "", ""))
    strays = rows.drop(index=places[found]).assign(problem=_STRAY, vector="", stamp="")
    return pd.concat([files.assign(vector_row=own["vector_row"]), strays], ignore_index=True)


def without_embeddings(known: pd.DataFrame) -> pd.DataFrame:
    """An earlier listing as the sources alone gave it."""
    known = known[known["problem"] != _STRAY]
    is_own = known["problem"].str.startswith(PREFIX) | (known["problem"] == _UNWANTED)
    return known.assign(problem=known["problem"].mask(is_own, ""))


def have_changed(known: pd.DataFrame, listing: pd.DataFrame) -> bool:
    """Whether an image may have another vector than it had: under its path or, as its size suggests, a new one."""
    before, now = (files.loc[files["vector"] != "", ["path", "size", "vector"]] for files in (known, listing))
    both = before.merge(now, on=["path", "size"])
    gone = before[~is_among(before["vector"], now["vector"])]
    come = now[~is_among(now["vector"], before["vector"])]
    return bool((both["vector_x"] != both["vector_y"]).any() or gone["size"].isin(come["size"]).any())


def check_complete(known: pd.DataFrame, listing: pd.DataFrame, location: str) -> None:
    """A file of only the new rows would have `add` drop the archive."""
    had = known["vector"] != ""
    has_path = is_among(known["path"], listing["path"][listing["vector"] != ""])
    is_kept = has_path | is_among(known["vector"], listing["vector"])
    if 2 * (lost := int((had & ~is_kept).sum())) > had.sum():
        raise UsageError(
            f"{location} lacks {lost:,} of the run's {had.sum():,} embeddings. Give one file with the earlier rows "
            "and the new ones, or sort it afresh with `distcat run`."
        )
