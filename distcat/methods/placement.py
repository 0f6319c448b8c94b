"""Putting new images among existing categories, or into new ones."""

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components

from distcat.methods.divided import Vectors, graph_of
from distcat.methods.graph import Matches, directed_graph
from distcat.methods.hierarchy import build_hierarchy, natural_count, split
from distcat.methods.multilevel import contract, membership, renumber, vote
from distcat.settings import CutSettings

MIN_MEMBERS = 5  # the fewest images that start a category
APART = (
    0.25  # they start one when their edge weights to every old category are under this share of what members would have
)


def place(matches: Matches, labels: np.ndarray, vectors: Vectors, settings: CutSettings, seed: int) -> np.ndarray:
    """Labels for every image. The new ones have -1, and the others never change. New categories follow the old.

    `matches` and `vectors` are the new images'. The vectors are numbered from 0, and centred on the archive.
    Old images' shortlists do not name new ones, so only what the new images say counts.
    """
    new, old, known = np.flatnonzero(labels < 0), np.flatnonzero(labels >= 0), labels.max() + 1
    if not len(new):
        return labels
    rows = directed_graph(matches, settings.model_copy(update={"method": "hierarchy"}), len(labels))
    to_old, among_new = rows[:, old], rows[:, new]
    starts = rows.indptr[np.searchsorted(new, np.arange(len(labels) + 1))]
    wishes = csr_array((rows.data, rows.indices, starts), shape=(len(labels),) * 2)  # The old images' rows are empty.
    batch = graph_of((among_new + among_new.T) / 2)
    hierarchy = build_hierarchy(batch, vectors, seed)
    groups = split(hierarchy, batch, natural_count(hierarchy), seed)

    placed = labels.copy()
    placed[new] = known + groups
    if known:
        categories = membership(labels[old], known)
        groups = vote(wishes, placed, new)[new]  # sheds the images that were only passing through a group
        weights = to_old @ categories
        groups = _without_splinters(groups, among_new, weights)
        apart = _stand_apart(groups, _sharpened(among_new), _sharpened(to_old) @ categories, categories.sum(axis=0))
        # In a large batch an image may name only new ones, and then follows the rest of its group.
        of_group = (membership(groups, groups.max() + 1).T @ weights).argmax(axis=1)[groups]
        placed[new] = np.where(
            apart[groups], groups, np.where(weights.sum(axis=1) > 0, weights.argmax(axis=1), of_group)
        )
        placed = vote(wishes, placed, new[~apart[groups]])
    placed[placed >= known] = known + renumber(placed[placed >= known])
    return placed


def _sharpened(graph: csr_array) -> csr_array:
    """Large only where an image ranks another among its first few."""
    return graph.power(3)


def _without_splinters(groups: np.ndarray, among: csr_array, to_categories: csr_array) -> np.ndarray:
    """A group too small to start a category joins another, if it is tied more to that than to any old category."""
    for _ in range(MIN_MEMBERS):
        counts, between = np.bincount(groups), contract(among, groups)
        between = between - diags_array(between.diagonal())
        to_old = (membership(groups, len(counts)).T @ to_categories).max(axis=1).toarray()
        is_new = np.arange(len(counts)) >= to_categories.shape[1]
        splinters = np.flatnonzero(is_new & (counts < MIN_MEMBERS) & (between.max(axis=1).toarray() > to_old))
        joins = csr_array((np.ones(len(splinters)), (splinters, between.argmax(axis=1)[splinters])), between.shape)
        joined = connected_components(joins, directed=False)[1]
        groups = np.unique(joined, return_index=True)[1][joined[groups]]  # The lowest number, so a category's stays.
    return groups


def _stand_apart(groups: np.ndarray, among: csr_array, to_categories: csr_array, sizes: np.ndarray) -> np.ndarray:
    """For each group of new images, whether it is a category of its own.

    Were it part of an old category, its images would name each old member about as often as they name each other.
    """
    members, counts = membership(groups, groups.max() + 1), np.bincount(groups)
    for_each_fellow = (members.T @ among @ members).diagonal() / np.maximum(counts - 1, 1)
    for_each_member = (members.T @ to_categories / sizes).max(axis=1).toarray()
    return (counts >= MIN_MEMBERS) & (for_each_member < APART * for_each_fellow)
