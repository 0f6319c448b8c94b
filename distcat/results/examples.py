"""Labelled images, from a folder of class folders, a table of labels or the moves that a person made."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from distcat.errors import UsageError
from distcat.features.decoding import BadImage, NotAnImage, looks_like_image
from distcat.results.describing import Describer
from distcat.results.evaluate import folder_of
from distcat.results.result import Result
from distcat.sources.exclusions import Exclusions
from distcat.sources.lists import is_list, read_labels
from distcat.sources.names import check_lengths, tidy
from distcat.sources.reading import read_files, read_url
from distcat.sources.scanning import list_sources
from distcat.sources.walking import shown
from distcat.storage.images import content_hash, image_ids
from distcat.storage.urls import absolute

Given = str | os.PathLike[str] | Mapping[Any, Any]

MOST_OUTSIDE = 10_000  # examples that are not in the archive. This process extracts their features.


@dataclass(frozen=True)
class Example:
    path: str
    label: str
    keeper: int = 0  # The id of its kept copy, if it is in the archive,
    vector: np.ndarray | None = None  # and otherwise its vector.


def read_examples(result: Result, sources: Iterable[Given]) -> tuple[list[Example], list[str]]:
    """The examples, and the files among them that cannot be used, with their reasons."""
    usable = result.usable
    keepers = usable["keeper"].tolist()
    by_path = dict(zip(usable["path"].tolist(), keepers, strict=True))
    by_id = dict(zip(usable["image"].tolist(), keepers, strict=True))
    inside, outside = [], []
    for example, file in (pair for source in sources for pair in _labelled(source)):
        if example.path in by_path:
            inside.append(replace(example, keeper=by_path[example.path]))
        else:
            outside.append((example, file))
    if len(outside) > MOST_OUTSIDE:
        raise UsageError(
            f"{len(outside):,} examples are not in the run, such as {outside[0][0].path}, and the limit is "
            f"{MOST_OUTSIDE:,}. Give fewer, or bring them in with `distcat add`."
        )
    check_lengths(example.label for example in [*inside, *(example for example, _ in outside)])
    found = list(_identified(result, outside, by_id))
    return inside + [one for one in found if isinstance(one, Example)], [one for one in found if isinstance(one, str)]


def _labelled(source: Given) -> list[tuple[Example, dict | None]]:
    """With the row of the listing, for a file that was found in a folder."""
    if isinstance(source, Mapping):
        labels = {shown(absolute(path)): str(label) for path, label in source.items() if not pd.isna(label)}
    elif is_list(absolute(source)):
        labels = read_labels(absolute(source)).to_dict()
    else:
        return _in_folders(absolute(source))
    return [(Example(path, tidy(label)), None) for path, label in labels.items() if tidy(label)]


def _in_folders(location: str) -> list[tuple[Example, dict | None]]:
    """A file's class is the folder directly below `location` that holds it, however deep. In an archive, its own."""
    listing = list_sources(
        [location],
        spread=lambda function, items: list(map(function, items)),
        known=None,
        run_folder="",
        exclusions=Exclusions(),
        is_image=looks_like_image,
    )
    root, found = shown(location).rstrip("/") + "/", []
    for file in listing[listing["problem"] == ""].to_dict("records"):
        path = file["path"]
        folders = path.removeprefix(root).split("/")[:-1]
        label = "".join(folders[:1]) if path.startswith(root) else folder_of(path)
        if tidy(label):
            found.append((Example(path, tidy(label)), file))
    if not found:
        raise UsageError(
            f"{shown(location)} holds no folders of examples. Give it a folder for each class, such as cat/ and dog/, "
            "or give a CSV file of paths and labels."
        )
    return found


def _identified(
    result: Result, outside: list[tuple[Example, dict | None]], by_id: dict[int, int]
) -> Iterator[Example | str]:
    """Examples at other paths than the run's. A copy of one of its images counts as that image."""
    describer = Describer(result)

    def identify(example: Example, data: object) -> Example | str:
        if not isinstance(data, bytes):
            return f"{example.path}: {getattr(data, 'reason', data)}"
        if keeper := by_id.get(int(image_ids([content_hash(data)])[0])):
            return replace(example, keeper=keeper)
        try:
            return replace(example, vector=result.encoding.space.vectors(describer(data))[0])
        except (NotAnImage, BadImage) as error:
            return f"{example.path}: {error}"

    listed = [file for _, file in outside if file]
    with closing(read_files(listed, looks_like_image)) as contents, ThreadPoolExecutor(os.cpu_count()) as threads:  # type: ignore[type-var]
        read = ((example, next(contents) if file else read_url(example.path)) for example, file in outside)
        while batch := list(islice(read, 16)):
            yield from threads.map(identify, *zip(*batch, strict=True))
