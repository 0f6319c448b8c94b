"""The image-text model's own vectors, for the few images that are worth its cost. None is computed twice."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from distcat.cluster.extraction import PASSES, decode_seconds, stored_weights
from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.errors import DistcatError
from distcat.features.decoding import BadImage, decode, looks_like_image
from distcat.features.isolation import isolated
from distcat.features.siglip import ImageTower
from distcat.features.siglip_model import prepare_tower
from distcat.methods.assignments import find
from distcat.results.result import Result
from distcat.settings import Settings
from distcat.sources.reading import ANY_TIME, Unreadable, is_sequential, read_files, to_address
from distcat.storage.images import Images, content_hash
from distcat.storage.keys import Recipe, digest
from distcat.storage.overlap import overlapped
from distcat.storage.rows import take
from distcat.storage.snapshot import keep_text_table
from distcat.storage.tables import Table

EMBEDDED = Recipe("embedded", 1, ("features.text_model",))
_TASK_IMAGES = 16


def has_own_vectors(result: Result, settings: Settings) -> bool:
    """Whether the run's backbone has given every image this model's vector, as that of `best` does."""
    is_same_model = result.settings.features.text_model == settings.features.text_model
    return is_same_model and "multimodal" in result.features.zarr_arrays


def own_vectors(images: Images, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return wanted, take(images.columns("multimodal"), images.rows[wanted])["multimodal"].astype(np.float32)


def embedded(job: Job, result: Result) -> tuple[np.ndarray, np.ndarray]:
    """The places among the result's images, in order, of those that have a vector, and their float32 vectors."""
    table = job.table(EMBEDDED)
    chunks = overlapped(table.summary, sorted(table.finished()))
    if not chunks:
        return np.zeros(0, int), np.zeros((0, 0), np.float32)
    ids, vectors = (np.concatenate([chunk[name] for chunk in chunks]) for name in ("ids", "vectors"))
    places, first = np.unique(find(result.edges.images.ids, ids), return_index=True)
    return places[places >= 0], vectors[first[places >= 0]].astype(np.float32)


def embed(job: Job, result: Result, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `embedded`, for the images at the `wanted` places. Those whose originals cannot be read are left out."""
    wanted = np.unique(wanted)
    if has_own_vectors(result, job.settings):
        return own_vectors(result.edges.images, wanted)
    lacking = np.setdiff1d(wanted, embedded(job, result)[0])
    failures = _compute(job, result.files.iloc[result.kept_files[lacking]]) if len(lacking) else []
    if 2 * len(failures) > len(wanted):
        signed = " A URL's secret is not kept: sort such a source with --preset best." * ("://" in failures[0])
        raise DistcatError(
            f"The image-text model needs originals, and {len(failures):,} of the {len(wanted):,} that it asked for "
            f"cannot be used, such as {failures[0]}. Put them back, or update the run with "
            f"`distcat add {job.store.folder}`.{signed}"
        )
    if failures:
        job.progress.note(f"Originals that cannot be used: {len(failures):,}, such as {failures[0]}.", logging.WARNING)
    places, vectors = embedded(job, result)
    is_wanted = np.isin(places, wanted)
    return places[is_wanted], vectors[is_wanted]


def _compute(job: Job, files: pd.DataFrame) -> list[str]:
    """Returns the files that could not be used, with their reasons."""
    table = job.table(EMBEDDED)
    weights = np.frombuffer(prepare_tower(job.settings.features.text_model, "image"), np.uint8)
    with job.stage("embed"):
        keep_text_table(job.store.folder, "embedded", table.name)
        tower = table.scratch("tower")
        tower.save("weights", 0, {"onnx": weights})
        job.progress.count(len(files), "images")
        files = files.assign(address=files["path"].map(to_address), stamp=ANY_TIME)
        files = files.sort_values(["container", "offset", "image"])
        work = partial(_embed_files, table, tower, decode_seconds())
        tasks = (Task(partial(work, batch.to_dict("records")), len(batch)) for batch in _batches(files))
        failures = job.cluster.run("embed", tasks)
        tower.clear()
    return [failure for own in failures for failure in own]


def _batches(files: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """A compressed tar can be read from its start alone, and so is shared by few tasks."""
    streams = [container for container in files["container"].unique() if container and is_sequential(container)]
    for stream, part in files.groupby(files["container"].where(files["container"].isin(streams), "")):
        step = max(_TASK_IMAGES, math.ceil(len(part) / PASSES) if stream else 0)
        yield from (part[start : start + step] for start in range(0, len(part), step))


def _embed_files(table: Table, model: Table, seconds: float, files: list[dict[str, Any]]) -> list[str]:
    tower, vectors, failures = _load_tower(model), {}, []
    with closing(read_files(files, looks_like_image)) as contents:  # type: ignore[type-var]
        for file, data in zip(files, contents, strict=True):
            try:
                if isinstance(data, Unreadable):
                    raise BadImage(data.reason)
                if content_hash(data) != file["hash"]:
                    raise BadImage("changed since it was listed")
                vectors[file["image"]] = tower(isolated(decode, data, tower.side, seconds=seconds).pixels)
            except BadImage as error:
                failures.append(f"{file['path']}: {error}")
    if vectors:  # A chunk is numbered by its images, so that no two jobs write different ones under one number.
        ids = np.array(list(vectors), np.uint64)
        table.finish(int(digest(ids), 16), {"ids": ids, "vectors": np.array(list(vectors.values()), np.float16)})
    return failures


@lru_cache(maxsize=1)
def _load_tower(model: Table) -> ImageTower:
    return ImageTower(stored_weights(model))
