"""Match: independent tasks score each query's candidates by the spatial agreement of their local features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from distcat.cluster.job import Job
from distcat.cluster.shuffle import Order, run_orders
from distcat.methods.assignments import distinct
from distcat.methods.locality import neighbourhood_order
from distcat.settings import Settings
from distcat.storage import rows as stored
from distcat.storage.edges import Edges, Inherited, Shortlists, finish_edges, read_part, write_part
from distcat.storage.images import LOCAL_FEATURES
from distcat.storage.keys import Recipe
from distcat.storage.overlap import overlapped
from distcat.storage.rows import row_bytes
from distcat.storage.tables import Arrays, Table

EDGES = Recipe("edges", 1, ("seed", "match"))
TASK_BYTES = 320 * 2**20  # The most features that a task holds.
PART_IMAGES = 65_536  # Smaller parts of the edges are joined, so that many an `add` leaves few.
_TASK_PRODUCTS = 4e9  # Multiplications in a task's descriptor distances, where its reading costs nothing.

_Source = Callable[..., Shortlists]  # Given where the earlier images are now, and which have new shortlists.


@dataclass(frozen=True)
class _Batch:
    """A task's queries, as rows of one part of the shortlists."""

    part: int
    rows: np.ndarray


def match(job: Job, found: Edges, inherited: Inherited | None = None) -> Edges:
    """The edges of all the images: those that they inherit, and those that were found."""
    if inherited.is_whole if inherited else not job.settings.match.enabled:
        return found
    table = job.table(EDGES, found.table.name, *([inherited.edges.table.name, inherited.places] if inherited else []))
    if not table.has_all_parts():
        with job.stage("match"):
            sources, sizes, shared = _new(job, table.scratch("match"), found), found.sizes, []
            if inherited:
                sources = [partial(_inherit, load) for load in inherited.edges.loaders] + sources
                sizes = inherited.edges.sizes + sizes
                shared = [inherited.now, np.bincount(inherited.lacking, minlength=len(found.images)) > 0]
            parts = (np.cumsum(sizes) - sizes) // PART_IMAGES
            groups = [[sources[n] for n in own] for _, own in groupby(range(len(sources)), parts.__getitem__)]
            writes = [partial(_write, table, part, group) for part, group in enumerate(groups)]
            finish_edges(table, job.spread("match")(writes, *shared))
    return Edges(table, found.images)


def score(settings: Settings, queries: np.ndarray, candidates: np.ndarray, ids: np.ndarray, arrays: Arrays) -> Arrays:
    """The `scores` of pairs of the arrays' rows. Lower is better, and a pair that no transform fits has infinity."""
    from distcat.methods.spatial import has_evidence, spatial_scores

    local = arrays["descriptors"], arrays["positions"], arrays["counts"]
    seeds = ids ^ np.uint64(settings.seed)
    scores = spatial_scores(*local, queries, candidates, seeds, settings.match, binary=settings.features.binary)
    return {"scores": np.where(has_evidence(scores, settings.match), scores, np.inf).astype(np.float32)}


def _new(job: Job, table: Table, found: Edges) -> list[_Source]:
    """Score the shortlists into `table`. Returns what gives each part of them with its scores."""
    if not job.settings.match.enabled:
        return [partial(_unscored, load) for load in found.loaders]
    images, columns = found.images, found.images.columns(*LOCAL_FEATURES)
    batches = list(_batches(job, found))

    def order(chunk: int) -> Order:
        own = read_part(found.table, batches[chunk].part)[batches[chunk].rows]
        compute = partial(_score_batch, job.settings, found.table, batches[chunk], images.ids[own.images])
        return Order(chunk, images.rows[_held(own)], compute, len(own.images))

    todo = job.planned(table, {chunk: batch.rows for chunk, batch in enumerate(batches)})
    run_orders(job, "match", table, columns, len(images), map(order, todo))
    chunks: list[dict[int, np.ndarray]] = [{} for _ in found.sizes]
    for chunk, batch in enumerate(batches):
        chunks[batch.part][chunk] = batch.rows
    return [partial(_scored, load, table, own) for load, own in zip(found.loaders, chunks, strict=True)]


def _batches(job: Job, found: Edges) -> Iterator[_Batch]:
    if not sum(found.sizes):
        return
    images = found.images
    size = row_bytes(images.columns(*LOCAL_FEATURES))
    products = job.settings.shortlist.size * float(images.counts.mean()) * size
    # Where the features outgrow the cache, a long task is cheaper: more of its queries share their candidates.
    step = int(np.clip(_TASK_PRODUCTS / products, 32, 512)) if len(images) * size <= stored.CACHE_BYTES else 8192
    for part, load in enumerate(found.loaders):
        asked = _near_ones_together(shortlists := load(), len(images)).astype(np.int32)
        for start in range(0, len(asked), step):
            for rows in _halved(asked[start : start + step], shortlists, TASK_BYTES // size):
                yield _Batch(part, rows)


def _near_ones_together(part: Shortlists, images: int) -> np.ndarray:
    """The part's rows, so that a task's queries share their candidates. An index has put them so already."""
    if (np.diff(part.images) < 0).any():
        return np.arange(len(part.images))
    if len(part.images) < images:
        return np.argsort(part.matches.neighbours[:, 0], kind="stable")
    return neighbourhood_order(part.matches.neighbours)


def _halved(rows: np.ndarray, part: Shortlists, limit: int) -> Iterator[np.ndarray]:
    """The rows in batches that each need no more than `limit` images."""
    if len(rows) == 1 or len(_held(part[rows])) <= limit:
        yield rows
    else:
        for half in np.array_split(rows, 2):
            yield from _halved(half, part, limit)


def _held(own: Shortlists) -> np.ndarray:
    """The queries and their candidates."""
    return distinct(own.images, own.matches.neighbours[own.matches.neighbours >= 0])


def _score_batch(settings: Settings, shortlists: Table, batch: _Batch, ids: np.ndarray, arrays: Arrays) -> Arrays:
    own = read_part(shortlists, batch.part)[batch.rows]
    held, candidates = _held(own), own.matches.neighbours
    places = np.where(candidates >= 0, np.searchsorted(held, candidates), -1).astype(np.int32)
    return score(settings, np.searchsorted(held, own.images), places, ids, arrays)


def _unscored(load: Callable[[], Shortlists], *shared: np.ndarray) -> Shortlists:
    return load()


def _scored(
    load: Callable[[], Shortlists], table: Table, chunks: dict[int, np.ndarray], *shared: np.ndarray
) -> Shortlists:
    part = load()
    scores = np.empty_like(part.matches.distances)
    for rows, summary in zip(chunks.values(), overlapped(table.summary, chunks), strict=True):
        scores[rows] = summary["scores"]
    return Shortlists(part.images, replace(part.matches, scores=scores))


def _inherit(load: Callable[[], Shortlists], now: np.ndarray, has_new: np.ndarray) -> Shortlists:
    part = load().renumbered(now)
    return part[~has_new[part.images]]


def _write(table: Table, part: int, sources: list[_Source], *shared: np.ndarray) -> int:
    return write_part(table, part, Shortlists.joined([source(*shared) for source in sources]))
