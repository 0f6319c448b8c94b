"""How well a table's categories agree with known classes."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.methods.metrics import agreement
from distcat.sources.archives import file_name, is_parquet, split_member
from distcat.sources.exclusions import clutter_reason
from distcat.sources.lists import read_labels
from distcat.sources.walking import shown
from distcat.storage.texts import is_among, places_of
from distcat.storage.urls import absolute, escape, scheme, unescape

Labels = str | os.PathLike[str] | Mapping[Any, Any]
Note = Callable[[str], None]

_GIVE_LABELS = "Give --labels FILE.csv."
_NAMED = 5  # groups of alike labels, in a note


def evaluate(
    table: pd.DataFrame,
    labels: Labels | None,
    note: Note,
    files: Callable[[], pd.DataFrame] = pd.DataFrame,
    first_source: str = "",
) -> dict[str, Any]:
    """Without labels, an image's class is its data set's label, or else its folder. One with no category is wrong.

    `files` loads the result's files, which have those labels.
    """
    classes, categories = known_classes(table, labels, note, files, first_source)
    if alike := _alike(classes.unique()):
        examples = "; ".join(" and ".join(map(repr, group)) for group in alike[:_NAMED])
        more = f"; and {len(alike) - _NAMED:,} more" if len(alike) > _NAMED else ""
        note(f"Warning: labels that differ only in case or punctuation count as different classes: {examples}{more}.")
    found = categories.fillna(-1).to_numpy(int)
    counts = {"images": len(found), "classes": classes.nunique(), "categories": categories.nunique()}
    return agreement(pd.factorize(classes)[0], found) | counts | {"uncategorised": int((found < 0).sum())}


def known_classes(
    table: pd.DataFrame, labels: Labels | None, note: Note, files: Callable[[], pd.DataFrame], first_source: str
) -> tuple[pd.Series, pd.Series]:
    """The class of each labelled file, and its `category` in the table."""
    named = None if labels is None or isinstance(labels, Mapping) else shown(absolute(labels))
    may_be_own = labels is None or (named and is_parquet(named))
    if may_be_own and len(own := _own_labels(table, files, named)):
        classes, categories = _labelled(table, own)
        if unlabelled := int(((table["status"] == "ok") & ~is_among(table["path"], own.index.to_series())).sum()):
            note(f"Images that have no label, and are not counted: {unlabelled:,}.")
    elif labels is None:
        classes, categories = _by_folder(table, note)
    elif isinstance(labels, Mapping):
        given = {escape(absolute(unescape(os.fspath(path)))): str(label) for path, label in labels.items()}
        classes, categories = _labelled(table, pd.Series(given, dtype=str))
    else:
        classes, categories = _labelled(table, read_labels(absolute(labels), is_source=named == first_source))
    return classes, categories


def _own_labels(table: pd.DataFrame, files: Callable[[], pd.DataFrame], container: str | None) -> pd.Series:
    """The labels that WebDataset shards and Parquet files hold: all of them, or those of one."""
    if not table["path"].str.startswith(("tar://", "parquet://")).any() or "label" not in (rows := files()):
        return pd.Series(dtype=str)
    rows = rows[(rows["label"] != "") & (rows["status"] != "skipped")]
    rows = rows[rows["container"] == container] if container else rows
    return rows.set_index("path")["label"]


def _by_folder(table: pd.DataFrame, note: Note) -> tuple[pd.Series, pd.Series]:
    failed = table["path"][table["status"] == "failed"]
    clutter = [path for path in failed if clutter_reason(file_name(path))]  # ._cat.jpg is no image of a cat
    images = table[(table["status"] != "skipped") & ~table["path"].isin(clutter)]
    classes = images["path"].map(folder_of)
    archives = [name for name in classes.unique() if "/" in name]
    series = {re.sub(r"\d+", "", name) for name in archives}
    tars = images["path"].str.startswith("tar://").any()
    if any(map(is_parquet, archives)) or (tars and len(series) < len(archives)):
        raise UsageError(
            f"The images lie in shards, such as {archives[0]}, with no .cls files or label column to give their "
            f"classes. {_GIVE_LABELS}"
        )
    if classes.nunique() == 1:
        raise UsageError(f"All the images lie in one folder, so folders cannot be their classes. {_GIVE_LABELS}")
    if archives:
        note(f"Images at the top of an archive have the archive as their class, such as {archives[0]}.")
    return classes, images["category"]


def folder_of(path: str) -> str:
    """The name of the folder that a file lies in, so that train/cat and test/cat are one class; or else its archive."""
    container, name = split_member(path) or ("", path)
    return container if is_parquet(container) else PurePosixPath(name.split("://")[-1]).parent.name or container


def _alike(labels: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for label in sorted(labels):
        # A sign and a decimal point tell numbers apart.
        key = re.sub(r"(?!^-\d|(?<=\d)\.\d)[\W_]", "", unicodedata.normalize("NFC", label).casefold())
        groups[key or label].append(label)
    return [group for group in groups.values() if len(group) > 1]


def _labelled(table: pd.DataFrame, given: pd.Series) -> tuple[pd.Series, pd.Series]:
    """`given` has each path's label."""
    named, paths = pd.Series(given.index, dtype=str), table["path"]
    rows = places_of(named, paths)
    if (lost := rows < 0).any():  # One side may name a file through a link.
        either = pd.concat([paths, paths.map(_resolved)])
        rows = np.where(lost, places_of(named, either), rows)
        rows[rows < 0] = places_of(named[rows < 0].map(_resolved), either)
        rows = np.where(rows < 0, -1, rows % len(paths))
    if (rows < 0).all():
        raise UsageError(
            f"No labelled file is in the run: the labels name {next(iter(named), 'nothing')}, and the run has "
            f"{table['path'].iloc[0]}. Relative paths start from the labels file's own folder."
        )
    categories = table["category"].astype("Int64").array.take(rows, allow_fill=True)
    return given, pd.Series(categories, given.index)


def _resolved(path: str) -> str:
    """Also with its accents composed, since macOS takes both forms for one name."""
    return path if scheme(path) else unicodedata.normalize("NFC", escape(os.path.realpath(unescape(path))))
