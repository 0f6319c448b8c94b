"""How well a table's categories agree with known classes."""

import os
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from distcat.errors import UsageError
from distcat.methods.metrics import agreement
from distcat.storage.lists import read_labels
from distcat.storage.urls import absolute, escape, scheme, unescape

Labels = str | os.PathLike[str] | Mapping[Any, Any]


def evaluate(table: pd.DataFrame, labels: Labels | None) -> dict[str, Any]:
    """Without labels, an image's folder is its class. A labelled image with no category counts as wrong."""
    if labels is None:
        images = table[table["status"] != "skipped"]
        classes, categories = images["path"].map(folder_of), images["category"]
    else:
        classes, categories = _labelled(table, labels)
    found = categories.fillna(-1).to_numpy(int)
    counts = {"images": len(found), "classes": classes.nunique(), "categories": categories.nunique()}
    if labels is None and counts["classes"] == 1:
        raise UsageError(
            "All the images lie in one folder, so folders cannot be their classes. Give --labels FILE.csv."
        )
    return agreement(pd.factorize(classes)[0], found) | counts | {"uncategorised": int((found < 0).sum())}


def folder_of(path: str) -> str:
    """The name of the folder that a file lies in, so that train/cat and test/cat are one class."""
    member, _, container = path.partition("::") if scheme(path) in ("zip", "tar") else (path, "", "")
    return PurePosixPath(member.split("://")[-1]).parent.name or container


def _labelled(table: pd.DataFrame, labels: Labels) -> tuple[pd.Series, pd.Series]:
    if isinstance(labels, Mapping):
        given = {escape(absolute(unescape(os.fspath(path)))): str(label) for path, label in labels.items()}
    else:
        given = read_labels(absolute(labels))
    classes, categories = pd.Series(given, dtype=str), table.set_index("path")["category"]
    if not classes.index.isin(categories.index).all():  # One side may name a file through a link.
        categories = pd.concat([categories, categories.rename(index=_resolved)])
        classes = classes.rename(index=lambda path: path if path in categories.index else _resolved(path))
        categories = categories[~categories.index.duplicated()]
    if not classes.index.isin(categories.index).any():
        raise UsageError(
            f"No labelled file is in the run: the labels name {next(iter(given), 'nothing')}, and the run has "
            f"{table['path'].iloc[0]}. Relative paths start from the labels file's own folder."
        )
    return classes, categories.reindex(classes.index)


def _resolved(path: str) -> str:
    return path if scheme(path) else escape(os.path.realpath(unescape(path)))
