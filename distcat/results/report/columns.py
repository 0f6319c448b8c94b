"""What the page knows of every image, as arrays. It numbers the usable files from 0, in the table's order."""

import base64
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from distcat.results.report.members import in_steps
from distcat.results.result import Result
from distcat.storage.tables import Arrays

NEIGHBOURS = 10
_MOVED, _DISCARDED = 1, 2  # as in page/model.js

Column: TypeAlias = pd.Series | np.ndarray


def page_numbers(is_usable: np.ndarray) -> np.ndarray:
    """The page's number for each file, and a last -1 for none."""
    return np.append(np.cumsum(is_usable) - 1, -1).astype("<i4")


def of_images(files: pd.DataFrame, is_usable: np.ndarray, best: np.ndarray) -> Arrays:
    """What no edit changes. `copies` and `keepers` have a row for each duplicate alone."""
    numbers, copies = page_numbers(is_usable), np.flatnonzero(files["duplicate_row"] >= 0)
    return {
        "row": files["row"].to_numpy()[is_usable].astype("<i4"),
        "outlier": in_steps(files["outlier_score"].to_numpy()[is_usable]),
        "match": numbers[best[is_usable]],
        "copies": numbers[copies],
        "keepers": numbers[files["duplicate_row"].to_numpy()[copies]],
    }


def placement(category: Column, confidence: Column, moved: Column, discarded: Column) -> Arrays:
    """What edits change."""
    marks = np.asarray(moved, "u1") * _MOVED + np.asarray(discarded, "u1") * _DISCARDED
    return {"category": np.asarray(category, "<i4"), "confidence": in_steps(confidence), "marks": marks}


def neighbours(result: Result, is_usable: np.ndarray) -> Arrays:
    """Each image's nearest, row after row, padded with -1."""
    numbers = np.append(page_numbers(is_usable)[result.kept_files], -1)
    nearest = result.edges.read().neighbours[:, :NEIGHBOURS]
    found = np.full((int(is_usable.sum()), nearest.shape[1]), -1, "<i4")
    found[numbers[:-1]] = numbers[nearest]
    return {"nearest": found}


def categories(
    numbers: Iterable[int], names: dict[int, str], suggested: dict[int, list[str]], nearest: dict[int, list]
) -> list[list[Any]]:
    return [[number, names.get(number, ""), nearest.get(number, []), suggested.get(number, [])] for number in numbers]


def encoded(arrays: Arrays) -> dict[str, list[str]]:
    return {name: [array.dtype.name, base64.b64encode(array.tobytes()).decode()] for name, array in arrays.items()}
