"""A vector in the image-text model's space for every image: the model's own for a sample, and mapped for the rest."""

import math
from functools import partial

import numpy as np

from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.methods.assignments import find
from distcat.methods.coverage import POOL, medoids
from distcat.methods.regression import KernelRidge, fit_kernel_ridge
from distcat.results.language.embedding import embed, embedded, has_own_vectors
from distcat.results.result import Result
from distcat.settings import Settings
from distcat.sources.reading import can_read, to_address
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.images import Images
from distcat.storage.keys import Recipe
from distcat.storage.rows import by_shard
from distcat.storage.snapshot import keep_text_table, require_snapshot
from distcat.storage.space import Space
from distcat.storage.tables import Arrays, Table

MAP = Recipe("map", 1, ("seed", "features.text_model"))
SHARE, FEWEST, MOST = 1 / 8, 1024, 3072  # of the images, in the sample
_MOST_FITTED = 6144  # The sample grows with each `add`, and fitting takes its square in memory.
_SHARDS_PER_TASK = 32
_WATCHED = 4  # of the originals that were away, which each search looks for


def multimodal_space(result: Result, settings: Settings) -> Space | None:
    """None until `map_images` has been called for the result's images."""
    if has_own_vectors(result, settings):
        return _space(result.features)
    fitted = _map_table(result, settings)
    if not fitted.has() or _is_back(result, fitted):
        return None
    mapped = _mapped_table(fitted)
    return _space(mapped) if result.edges.images.shards <= mapped.finished() else None


def map_images(job: Job, result: Result) -> Space:
    if space := multimodal_space(result, job.settings):
        return space
    folder, images = job.store.folder, result.edges.images
    fitted = _map_table(result, job.settings)
    if fitted.has() and _is_back(result, fitted):
        _mapped_table(fitted).clear()
        fitted.clear()
    if not fitted.has():
        _fit(job, result, fitted)
    mapped = _mapped_table(fitted)
    keep_text_table(folder, "map", fitted.name)
    keep_text_table(folder, "mapped", mapped.name)
    with job.stage("map"):
        mapped.write_metadata(max(images.shards) + 1)
        shards = {shard: images[places] for shard, places in by_shard(images.rows)}
        todo = job.unfinished(mapped, {shard: len(own) for shard, own in shards.items()})
        work = partial(_write_shards, fitted, mapped, result.encoding.space)
        starts = range(0, len(todo), _SHARDS_PER_TASK)
        batches = [{shard: shards[shard] for shard in todo[at : at + _SHARDS_PER_TASK]} for at in starts]
        job.cluster.run("map", (Task(partial(work, batch), sum(map(len, batch.values()))) for batch in batches))
    return _space(mapped)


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
    table.save("ridge", 0, vars(fit_kernel_ridge(space.of(images[places]), vectors)))
    table.save("sample", 0, {"ids": images.ids[places], "vectors": vectors.astype(np.float16)})
    table.save("images", 0, {"ids": images.ids})
    table.finish(0, {"row": np.zeros(vectors.shape[1], np.float16), "away": away})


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
        uncovered = np.flatnonzero(find(job.store.table(earlier).load("images", 0)["ids"], images.ids) < 0)
    pool, count = uncovered[:POOL], math.ceil(size * len(uncovered) / len(images))
    return pool[medoids(result.encoding.space.of(images[pool]), count, job.settings.seed)] if count else pool


def _write_shards(fitted: Table, mapped: Table, space: Space, shards: dict[int, Images]) -> None:
    ridge, sample = KernelRidge(**fitted.load("ridge", 0)), fitted.load("sample", 0)
    for shard, images in shards.items():
        in_sample = find(sample["ids"], images.ids)
        vectors = ridge(space.of(images))
        vectors[in_sample >= 0] = sample["vectors"][in_sample[in_sample >= 0]]
        rows = mapped.blank_shard("multimodal")
        rows[images.rows % SHARD_ROWS] = vectors
        mapped.write_shard("multimodal", shard, rows)
        mapped.finish(shard, {})


def _map_table(result: Result, settings: Settings) -> Table:
    images = result.edges.images
    return result.store.table(MAP.table_name(settings, result.encoding.weights.name, images.key, images.rows))


def _mapped_table(fitted: Table) -> Table:
    return fitted.scratch("mapped").with_arrays({"multimodal": fitted.summary()["row"]})


def _space(table: Table) -> Space:
    return Space(table, {"multimodal": table}, _as_float32)


def _as_float32(arrays: Arrays) -> np.ndarray:
    return arrays["multimodal"].astype(np.float32)
