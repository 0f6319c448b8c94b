"""Assign: a category for every image, from a new cut or from the earlier categories, and with the run's decisions."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from distcat.cluster.graph import Archive
from distcat.cluster.job import Job
from distcat.methods.assignments import Assignments, find, most_common
from distcat.methods.decisions import Entry, decide, entry_of
from distcat.methods.divided import vectors_of
from distcat.methods.multilevel import renumber
from distcat.methods.placement import place
from distcat.storage.rows import without_cache
from distcat.storage.tables import Table

_LEVELS = ("coarser", "normal", "finer")


@dataclass(frozen=True)
class _Placing:
    job: Job
    archive: Archive
    journal: list[Entry]
    nodes: np.ndarray  # Where the images that have edges are among the kept ones.
    before: np.ndarray  # Where each kept image was in the earlier assignments, or -1.


def assign(
    job: Job,
    files: pd.DataFrame,
    archive: Archive,
    cut: Table | None,
    earlier: Assignments | None,
    journal: list[Entry],
) -> Assignments:
    """Without a `cut`, the earlier categories stand, and only the new images are placed."""
    usable = files.loc[files["status"] == "ok", ["image", "keeper"]].drop_duplicates("image")
    contents, keepers = usable["image"].to_numpy(), usable["keeper"].to_numpy()
    ids = np.sort(keepers[contents == keepers])
    before = earlier.places_of_groups(contents, keepers) if earlier else np.full(len(ids), -1)
    copies, copy_of = _copies(contents, keepers, ids, earlier, before)
    unplaced = replace(Assignments.plain(ids, np.full(len(ids), -1)), copies=copies, copy_of=copy_of)
    placing = _Placing(job, archive, journal, find(ids, archive.edges.images.ids), before)
    if cut:
        return _with_followers(placing, _from_cut(placing, unplaced, cut), earlier)
    assert earlier
    return _grown(placing, unplaced, earlier)


def _copies(
    contents: np.ndarray, keepers: np.ndarray, ids: np.ndarray, earlier: Assignments | None, before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An image that leaves stays a copy of its group, so that what was decided of it holds for the others."""
    copies, copy_of = contents[contents != keepers], keepers[contents != keepers]
    if earlier:
        known = np.concatenate([earlier.ids, earlier.copies])
        gone = known[find(np.sort(contents), known) < 0]
        kept_now = np.zeros(len(earlier.ids), np.uint64)
        kept_now[before[before >= 0]] = ids[before >= 0]
        heirs = kept_now[earlier.places(gone)]
        copies, copy_of = np.append(copies, gone[heirs > 0]), np.append(copy_of, heirs[heirs > 0])
    return np.sort(copies), copy_of[np.argsort(copies)]


def _from_cut(placing: _Placing, unplaced: Assignments, cut: Table) -> Assignments:
    """Images without features make a last category of their own or, where k was given, join the largest."""
    found, count, nodes = cut.summary(), len(unplaced.ids), placing.nodes
    is_k_given = isinstance(placing.job.settings.cut.k, int)
    blank = 0 if is_k_given else int(found["labels"].max(initial=-1)) + 1
    labels, sure, stray = np.full(count, blank), np.zeros(count, np.float32), np.ones(count, np.float32)
    labels[nodes], sure[nodes], stray[nodes] = found["labels"], found["confidence"], found["outlier_score"]
    return replace(
        unplaced,
        labels=labels,
        confidence=sure,
        outlier_score=stray,
        cut=cut.name,
        levels={level: int(found[level]) for level in _LEVELS if level in found},
        blank=blank if is_k_given or count > len(nodes) else -1,
    )


def _with_followers(placing: _Placing, found: Assignments, earlier: Assignments | None) -> Assignments:
    """Where a person's categories have taken most of one of the cut's, its others may join them by their edges."""
    decided = decide(found, placing.journal)
    is_own, size = entry_of(decided.labels) >= 0, found.labels.max() + 1
    was_seen = (placing.before >= 0) & (earlier.follows[placing.before] < 0) if earlier else ~is_own
    taken = np.bincount(found.labels[is_own], minlength=size)
    left = np.bincount(found.labels[~is_own & was_seen], minlength=size)
    is_open = (taken > left)[found.labels] & ~is_own & (decided.moved_by < 0)
    if not is_open[placing.nodes].any():
        return found
    with placing.job.stage("assign"), threadpool_limits(1), without_cache():
        images, guides = _placed(placing, np.where(is_open, -1, decided.labels))
    joins = (guides >= 0) & is_own[guides]
    found.follows[images[joins]] = decided.labels[guides[joins]]
    found.guides[images[joins]] = found.ids[guides[joins]]
    return found


def _grown(placing: _Placing, unplaced: Assignments, earlier: Assignments) -> Assignments:
    before, nodes = placing.before, placing.nodes
    grown = replace(
        earlier,
        ids=unplaced.ids,
        copies=unplaced.copies,
        copy_of=unplaced.copy_of,
        labels=np.where(before >= 0, earlier.labels[before], -1),
        follows=np.where(before >= 0, earlier.follows[before], -1),
        guides=earlier.guides[before],
        confidence=np.where(before >= 0, earlier.confidence[before], np.float32(0)),
        outlier_score=np.where(before >= 0, earlier.outlier_score[before], np.float32(1)),
    )
    decided = np.where(before >= 0, decide(grown, placing.journal).labels, -1)
    have_left = np.bincount(before[before >= 0], minlength=len(earlier.ids)) == 0
    has_changed = (before[nodes] < 0).any() or have_left.any()
    if has_changed and len(nodes):
        with placing.job.stage("assign"), threadpool_limits(1), without_cache():
            grown = _joined(grown, decided, *_placed(placing, decided))
            _judge(placing, grown)
    if has_changed:
        grown = replace(grown, levels={})  # They were those of another archive.
    return _with_blanks(grown, decided)


def _with_blanks(grown: Assignments, decided: np.ndarray) -> Assignments:
    """New images without features go where most of the earlier ones are, or start a category."""
    if not len(blanks := np.flatnonzero(grown.labels < 0)):
        return grown
    fellows = np.flatnonzero((grown.labels == grown.blank) & (decided >= 0))
    guides = fellows[decided[fellows] == most_common(decided[fellows])]
    grown = _joined(grown, decided, blanks, np.full(len(blanks), guides[0] if len(guides) else -1))
    return replace(grown, blank=int(grown.labels[blanks[0]]))


def _placed(placing: _Placing, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The images that have edges and no label, and for each the nearest member of the category that it joins.

    Those that start the n-th new category have -n in place of a member.
    """
    nodes, edges, settings = placing.nodes, placing.archive.edges, placing.job.settings
    start, is_old = np.full(len(nodes), -1), labels[nodes] >= 0
    _, first, start[is_old] = np.unique(labels[nodes][is_old], return_index=True, return_inverse=True)
    new = np.flatnonzero(~is_old)
    space, matches = placing.archive.centred, edges.of(new)
    vectors = vectors_of(len(new), partial(space.read, edges.images[new]))
    placed = place(matches, start, vectors, settings.cut, settings.seed)[new]

    candidates = matches.neighbours
    is_fellow = (candidates >= 0) & (start[candidates] == placed[:, None])
    any_member = np.append(np.flatnonzero(is_old)[first], 0)[placed.clip(max=len(first))]
    guides = np.where(is_fellow.any(axis=1), candidates[np.arange(len(new)), is_fellow.argmax(axis=1)], any_member)
    return nodes[new], np.where(placed < len(first), nodes[guides], len(first) - 1 - placed)


def _joined(grown: Assignments, decided: np.ndarray, images: np.ndarray, guides: np.ndarray) -> Assignments:
    """With the images in their guides' categories, or in new ones."""
    started = guides[guides < 0]
    grown.labels[images[guides < 0]] = grown.next_number - 1 - started
    images, guides = images[guides >= 0], guides[guides >= 0]
    is_own = entry_of(decided[guides]) >= 0
    grown.labels[images] = np.where(is_own, grown.labels[guides], decided[guides])
    grown.follows[images] = np.where(is_own, decided[guides], -1)
    grown.guides[images] = grown.ids[guides]
    return replace(grown, next_number=grown.next_number - int(started.min(initial=0)))


def _judge(placing: _Placing, grown: Assignments) -> None:
    """Fill in each image's confidence and outlier score."""
    job, archive, nodes = placing.job, placing.archive, placing.nodes
    judged = archive.judge(job, "assign", archive.graph(job, "assign"), renumber(grown.labels[nodes]))
    grown.confidence[nodes], grown.outlier_score[nodes] = judged
