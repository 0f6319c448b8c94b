"""Match: independent tasks score each query's candidates by the spatial agreement of their local features."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from distcat.methods.locality import neighbourhood_order
from distcat.settings import Settings
from distcat.stages import cells
from distcat.stages.job import Job, Selection, joined
from distcat.stages.search import Found
from distcat.stages.supply import Order, run_orders
from distcat.storage import rows as stored
from distcat.storage.outputs import Arrays, Output
from distcat.storage.rows import row_bytes

LOCAL_FEATURES = ("descriptors", "positions", "counts")
TASK_BYTES = 320 * 2**20  # The most features that a task holds.
_TASK_PRODUCTS = 4e9  # Multiplications in a task's descriptor distances, where its reading costs nothing.


def match(job: Job, output: Output, images: Selection, found: Found) -> np.ndarray:
    """The raw score of each candidate of the last images, which `found` is about. Lower is better."""
    with job.stage("match"):
        columns = images.columns(*LOCAL_FEATURES)
        size, first = row_bytes(columns), len(images) - len(found.order)
        products = found.neighbours.shape[1] * float(images.counts.mean()) * size
        # Where the features outgrow the cache, a long task is cheaper: more of its queries share their candidates.
        step = int(np.clip(_TASK_PRODUCTS / products, 32, 512)) if len(images) * size <= stored.CACHE_BYTES else 8192
        asked = found.order if first or len(images) > cells.EXACT_IMAGES else neighbourhood_order(found.neighbours)
        spans = (asked[start : start + step] for start in range(0, len(asked), step))
        batches = [batch for span in spans for batch in _halved(span, found.neighbours, TASK_BYTES // size)]

        def order(piece: int) -> Order:
            queries, candidates = batches[piece] + first, found.neighbours[batches[piece]]
            held = np.union1d(queries, candidates[candidates >= 0])
            places = np.where(candidates >= 0, np.searchsorted(held, candidates), -1).astype(np.int32)
            compute = partial(_score, job.settings, np.searchsorted(held, queries), places, images.seeds[queries])
            return Order(piece, images.rows[held], compute, len(queries))

        todo = job.planned(output, dict(enumerate(batches)))
        run_orders(job, "match", output, columns, len(images), map(order, todo))
        return joined(output, range(len(batches)), asked)["scores"]


def score(
    settings: Settings, arrays: Arrays, queries: np.ndarray, candidates: np.ndarray, seeds: np.ndarray
) -> np.ndarray:
    """Score pairs of rows of the arrays. A pair that no transform fits scores infinity."""
    from distcat.methods.spatial import has_evidence, spatial_scores

    local = arrays["descriptors"], arrays["positions"], arrays["counts"]
    seeds = seeds ^ np.uint64(settings.seed)
    scores = spatial_scores(*local, queries, candidates, seeds, settings.match, binary=settings.features.binary)
    return np.where(has_evidence(scores, settings.match), scores, np.inf).astype(np.float32)


def _score(
    settings: Settings, queries: np.ndarray, candidates: np.ndarray, seeds: np.ndarray, arrays: Arrays
) -> Arrays:
    return {"scores": score(settings, arrays, queries, candidates, seeds)}


def _halved(queries: np.ndarray, neighbours: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """The queries in batches that each need no more than `limit` images."""
    if len(queries) == 1 or len(queries) + len(np.unique(neighbours[queries])) <= limit:
        yield queries
    else:
        for half in np.array_split(queries, 2):
            yield from _halved(half, neighbours, limit)
