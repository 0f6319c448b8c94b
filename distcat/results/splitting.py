"""Splitting a category: a normalised cut of the stored edges among its images."""

from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from distcat.errors import UsageError
from distcat.methods.assignments import find
from distcat.methods.cuts import normalised_cuts
from distcat.methods.graph import similarity_matrix
from distcat.results.edits_file import MOST_PARTS
from distcat.results.result import Result
from distcat.results.standing import Standing


def split(result: Result, members: np.ndarray, count: int) -> np.ndarray:
    """The part of each of these ids, from the largest part down. An image without features stays in part 0."""
    nodes = find(result.edges.images.ids, members)
    linked = nodes[nodes >= 0]
    if not 2 <= count <= MOST_PARTS:
        raise UsageError(f"A split makes 2 to {MOST_PARTS} parts, not {count}.")
    if count > len(linked):
        raise UsageError(f"Cannot make {count} parts of {len(linked):,} different images with features. Ask for fewer.")
    own = result.edges.of(linked)
    within = replace(own, neighbours=find(linked, own.neighbours.ravel()).astype(np.int32).reshape(len(linked), -1))
    with threadpool_limits(1):
        labels = normalised_cuts(similarity_matrix(within, result.settings.cut), count, result.settings.seed)
    parts = np.zeros(len(members), int)
    parts[nodes >= 0] = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
    return parts


def preview(result: Result, category: int, count: int) -> pd.DataFrame:
    if category not in result.all_names:
        raise UsageError(f"There is no category {category!r}. Use a number in the table's `category` column.")
    members = Standing.of(result).members(category)
    parts, places = split(result, members, count), find(members, result.usable["keeper"].to_numpy())
    return result.usable.loc[places >= 0, ["path"]].assign(part=parts[places[places >= 0]])
