"""A vector in the image-text model's space for every image: the model's own for a sample, and mapped for the rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from distcat.cluster.job import Job, chunk_task
from distcat.cluster.tasks import Task
from distcat.methods.assignments import find
from distcat.methods.coverage import POOL, medoids
from distcat.methods.groups import unit_rows
from distcat.methods.regression import KernelRidge, fit_kernel_ridge
from distcat.results.language.embedding import embed, embedded, has_own_vectors, own_vectors
from distcat.results.result import Result
from distcat.settings import Settings
from distcat.sources.reading import can_read, to_address
from distcat.storage.images import Images
from distcat.storage.keys import Recipe
from distcat.storage.overlap import overlapped
from distcat.storage.snapshot import keep_text_table, require_snapshot
from distcat.storage.space import BLOCK, Space
from distcat.storage.tables import Arrays, Table

MAP = Recipe("map", 1, ("seed", "features.text_model"))
SHARE, FEWEST, MOST = 1 / 6, 1024, 3072  # of the images, in the sample
_SHARPNESS = 0.7  # of the kernel
_MOST_FITTED = 6144  # The sample grows with each `add`, and fitting takes its square in memory.
_WATCHED = 4  # of the originals that were away, which each search looks for


@dataclass(frozen=True)
class Mapped:
    """A chunk has the `places` of its images, and their vectors less the `origin` as int8 `steps` of a `scale`."""

    table: Table
    chunks: int
    origin: np.ndarray

    def stored(self) -> Iterator[Arrays]:
        for start in range(0, self.chunks, 16):
            yield from overlapped(self.table.summary, range(start, min(start + 16, self.chunks)))

    def read(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Places among the images, in the order of their rows, with their vectors."""
        return ((chunk["places"], chunk["steps"] * chunk["scale"][:, None] + self.origin) for chunk in self.stored())

    def first(self, count: int) -> np.ndarray:
        """The vectors of the first images."""
        parts = [(places[places < count], vectors[places < count]) for places, vectors in self.read()]
        places, vectors = map(np.concatenate, zip(*parts, strict=True))
        return vectors[np.argsort(places)]


def mapped_vectors(result: Result, settings: Settings) -> Mapped | None:
    """None until `map_images` has been called for the result's images."""
    fitted = _map_table(result, settings)
    if not fitted.has() or _is_back(result, fitted):
        return None
    mapped = _mapped(result, fitted)
    return mapped if len(mapped.table.finished()) == mapped.chunks else None


def map_images(job: Job, result: Result) -> Mapped:
    if mapped := mapped_vectors(result, job.settings):
        return mapped
    folder, images = job.store.folder, result.edges.images
    fitted, is_own = _map_table(result, job.settings), has_own_vectors(result, job.settings)
    if fitted.has() and _is_back(result, fitted):
        _mapped(result, fitted).table.clear()
        fitted.clear()
    if is_own:
        fitted.once(lambda: {"origin": result.encoding.weights.summary()["multimodal_mean"], "away": np.zeros(0, int)})
    elif not fitted.has():
        _fit(job, result, fitted)
    mapped = _mapped(result, fitted)
    keep_text_table(folder, "map", fitted.name)
    keep_text_table(folder, "mapped", mapped.table.name)
    with job.stage("map"):
        blocks = np.array_split(np.argsort(images.rows), mapped.chunks)
        compute = partial(_map_chunk, fitted, None if is_own else result.encoding.space)

        def task(chunk: int) -> Task:
            places = blocks[chunk]
            return chunk_task(mapped.table, chunk, partial(compute, images[places], places), len(places))

        job.cluster.run("map", map(task, job.unfinished(mapped.table, dict(enumerate(map(len, blocks))))))
    return mapped


def sample_of(job: Job, result: Result) -> np.ndarray:
    """The ids of the images that have the model's own vector among the mapped ones."""
    return _map_table(result, job.settings).load("sample", 0)["ids"]


def sample_size(images: int) -> int:
    return min(images, max(FEWEST, min(MOST, math.ceil(images * SHARE))))


def _fit(job: Job, result: Result, table: Table) -> None:
    images, space = result.edges.images, result.encoding.space
    with job.stage("sample"):
        sample = _sample(job, result)
    unused = np.setdiff1d(sample, embed(job, result, sample)[0])[:_WATCHED]
    away = np.array([place for place in unused if not _is_readable(result, place)], int)
    places, vectors = (known[:_MOST_FITTED] for known in embedded(job, result))
    table.save("ridge", 0, vars(fit_kernel_ridge(space.of(images[places]), vectors, _SHARPNESS)))
    table.save("sample", 0, {"ids": images.ids[places], "vectors": vectors.astype(np.float16)})
    table.finish(0, {"origin": vectors.mean(axis=0), "away": away, "ids": images.ids})


def _is_back(result: Result, fitted: Table) -> bool:
    """Whether an original of the sample, which could not be read when the map was fitted, can be now."""
    return any(_is_readable(result, place) for place in fitted.summary()["away"])


def _is_readable(result: Result, place: int) -> bool:
    file = result.files.iloc[result.kept_files[place]].to_dict()
    return not can_read(file | {"address": to_address(file["path"])})


def _sample(job: Job, result: Result) -> np.ndarray:
    """The images that stand for all. After an `add`, the new ones get their share, beside the earlier sample."""
    images = result.edges.images
    size, uncovered = sample_size(len(images)), np.arange(len(images))
    if size == len(images):
        return uncovered
    earlier = require_snapshot(job.store.folder).text_tables.get("map")
    if earlier and job.store.table(earlier).has() and len(embedded(job, result)[0]) >= size / 2:
        covered = job.store.table(earlier).summary().get("ids", images.ids[:0])
        uncovered = np.flatnonzero(find(covered, images.ids) < 0)
    pool, count = uncovered[:POOL], math.ceil(size * len(uncovered) / len(images))
    return pool[medoids(result.encoding.space.of(images[pool]), count, job.settings.seed)] if count else pool


def _map_chunk(fitted: Table, space: Space | None, images: Images, places: np.ndarray) -> Arrays:
    """Without a `space` to map from, the images have the model's own vectors among their features."""
    origin = fitted.summary()["origin"]
    if space:
        ridge, sample = KernelRidge(**fitted.load("ridge", 0)), fitted.load("sample", 0)
        own, in_sample = sample["vectors"] - origin, find(sample["ids"], images.ids)
        # Regression draws a vector towards the mean, and that of a rare subject most. It would lose every search.
        vectors = unit_rows(ridge(space.of(images)) - origin) * np.linalg.norm(own, axis=1).mean()
        vectors[in_sample >= 0] = own[in_sample[in_sample >= 0]]
    else:
        vectors = own_vectors(images, np.arange(len(images)))[1] - origin
    scale = np.abs(vectors).max(axis=1).clip(min=1e-9) / 127
    return {"places": places, "steps": np.round(vectors / scale[:, None]).astype(np.int8), "scale": scale}


def _map_table(result: Result, settings: Settings) -> Table:
    images = result.edges.images
    return result.store.table(MAP.table_name(settings, result.encoding.weights.name, images.key, images.rows))


def _mapped(result: Result, fitted: Table) -> Mapped:
    return Mapped(fitted.scratch("mapped"), math.ceil(len(result.edges.images) / BLOCK), fitted.summary()["origin"])
