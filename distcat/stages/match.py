"""Match: independent tasks score each query's candidates by the spatial agreement of their local features."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from distcat.cluster.job import Job, joined
from distcat.cluster.search import Found
from distcat.cluster.shuffle import Order, run_orders
from distcat.methods.graph import Matches
from distcat.methods.locality import neighbourhood_order
from distcat.settings import Settings
from distcat.storage import rows as stored
from distcat.storage.edges import Edges, Inherited, as_arrays
from distcat.storage.images import LOCAL_FEATURES
from distcat.storage.keys import Recipe
from distcat.storage.rows import row_bytes
from distcat.storage.tables import Arrays, Table

EDGES = Recipe("edges", 1, ("seed", "match"))
TASK_BYTES = 320 * 2**20  # The most features that a task holds.
_TASK_PRODUCTS = 4e9  # Multiplications in a task's descriptor distances, where its reading costs nothing.


def match(job: Job, found: Found, inherited: Inherited | None = None) -> Edges:
    """The edges of all the images: those that they inherit, and those that were found."""
    if inherited and inherited.is_whole:
        return Edges(inherited.edges.table, found.images)
    table = job.table(EDGES, found.table.name, *([inherited.edges.table.name, inherited.places] if inherited else []))

    def gather() -> Arrays:
        scores = _scores(job, table.scratch("match"), found) if job.settings.match.enabled else None
        new = as_arrays(Matches(found.neighbours, found.distances, scores))
        if not inherited:
            return new
        arrays = as_arrays(inherited.renumbered())
        for name, array in arrays.items():
            array[found.queries] = new[name]
        return arrays

    return Edges(table.once(gather), found.images)


def _scores(job: Job, table: Table, found: Found) -> np.ndarray:
    if not len(found.queries):
        return found.distances
    with job.stage("match"):
        images, columns = found.images, found.images.columns(*LOCAL_FEATURES)
        size = row_bytes(columns)
        products = found.neighbours.shape[1] * float(images.counts.mean()) * size
        # Where the features outgrow the cache, a long task is cheaper: more of its queries share their candidates.
        step = int(np.clip(_TASK_PRODUCTS / products, 32, 512)) if len(images) * size <= stored.CACHE_BYTES else 8192
        asked = _near_ones_together(found)
        spans = (asked[start : start + step] for start in range(0, len(asked), step))
        batches = [batch for span in spans for batch in _halved(span, found.neighbours, TASK_BYTES // size)]

        def order(chunk: int) -> Order:
            queries, candidates = found.queries[batches[chunk]], found.neighbours[batches[chunk]]
            held = np.union1d(queries, candidates[candidates >= 0])
            places = np.where(candidates >= 0, np.searchsorted(held, candidates), -1).astype(np.int32)
            compute = partial(score, job.settings, np.searchsorted(held, queries), places, images.ids[queries])
            return Order(chunk, images.rows[held], compute, len(queries))

        todo = job.planned(table, dict(enumerate(batches)))
        run_orders(job, "match", table, columns, len(images), map(order, todo))
        return joined(table, range(len(batches)), asked)["scores"]


def score(settings: Settings, queries: np.ndarray, candidates: np.ndarray, ids: np.ndarray, arrays: Arrays) -> Arrays:
    """The `scores` of pairs of the arrays' rows. Lower is better, and a pair that no transform fits has infinity."""
    from distcat.methods.spatial import has_evidence, spatial_scores

    local = arrays["descriptors"], arrays["positions"], arrays["counts"]
    seeds = ids ^ np.uint64(settings.seed)
    scores = spatial_scores(*local, queries, candidates, seeds, settings.match, binary=settings.features.binary)
    return {"scores": np.where(has_evidence(scores, settings.match), scores, np.inf).astype(np.float32)}


def _near_ones_together(found: Found) -> np.ndarray:
    """The rows of `found`, so that a task's queries share their candidates."""
    if found.order is not None:
        return found.order
    if len(found.queries) < len(found.images):
        return np.argsort(found.neighbours[:, 0], kind="stable")
    return neighbourhood_order(found.neighbours)


def _halved(queries: np.ndarray, neighbours: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """The queries in batches that each need no more than `limit` images."""
    if len(queries) == 1 or len(queries) + len(np.unique(neighbours[queries])) <= limit:
        yield queries
    else:
        for half in np.array_split(queries, 2):
            yield from _halved(half, neighbours, limit)
