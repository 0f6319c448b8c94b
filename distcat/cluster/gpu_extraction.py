"""Extraction with GPUs. Any worker decodes and resizes a shard, and a GPU worker describes several at a time."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from distcat.cluster.extraction import Extraction, Fact, as_marker, write_parts
from distcat.cluster.gpu_weights import stored_gpu_model
from distcat.cluster.gpus import ONE_GPU, GpuModel, Gpus, GpusGone, engage
from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.features.decoding import Picture
from distcat.features.inputs import Input, Resizer
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.overlap import overlapped
from distcat.storage.tables import Arrays, Table

# Pictures share a batch only with those of their own shape, so it takes many to fill the batches.
_TASK_BYTES = 90_000_000  # of pixels, for one task of a GPU worker
_TASKS_AHEAD = 8  # for each GPU
WAITING_BYTES = _TASKS_AHEAD * _TASK_BYTES  # The most pixels that wait for a GPU, in its worker's memory.

Files = dict[int, list[dict[str, Any]]]  # by shard


@dataclass(frozen=True)
class DecodedShard:
    number: int
    facts: list[Fact]
    inputs: dict[int, Input]  # by place in the shard

    def __sizeof__(self) -> int:
        """For Dask, which paces transfers and spills to disk by it."""
        return sum(array.nbytes for own in self.inputs.values() for array in own[1:] if array is not None)


@dataclass(frozen=True, kw_only=True)
class _Decoding(Extraction):
    """Writes all of a shard but its features and its marker, and passes the rest `on`."""

    resizer: Resizer
    on: Callable[[DecodedShard], None]
    inputs: dict[int, Input] = field(default_factory=dict)  # of the shard in hand

    def _add_features(self, pictures: dict[int, Picture], arrays: Arrays) -> None:
        self.inputs.update((place, self.resizer(picture.pixels)) for place, picture in pictures.items())

    def _store(self, shard: int, facts: list[Fact], arrays: Arrays, packs: dict[str, list]) -> None:
        write_parts(self.features, shard, {"signatures": arrays["signatures"]}, packs)
        self.on(DecodedShard(shard, facts, dict(self.inputs)))
        self.inputs.clear()


def decode_shards(work: Extraction, resizer: Resizer, files: Files) -> list[DecodedShard]:
    decoded: list[DecodedShard] = []
    _Decoding(**vars(work), resizer=resizer, on=decoded.append)(files)
    return decoded


def describe_shards(features: Table, model: GpuModel, *parts: list[DecodedShard]) -> None:
    """On a GPU worker."""
    from distributed import get_worker

    shards = [shard for part in parts for shard in part]
    found = model.backbone(get_worker().address).of_inputs([own for shard in shards for own in shard.inputs.values()])
    ends = np.cumsum([0, *(len(shard.inputs) for shard in shards)])

    def store(number: int) -> None:
        shard = shards[number]
        arrays = {name: features.blank_shard(name) for name in features.zarr_arrays if name != "signatures"}
        for name, values in found.items():
            arrays[name][list(shard.inputs)] = values[ends[number] : ends[number + 1]]
        write_parts(features, shard.number, arrays, {})
        facts = [replace(fact, count=int(arrays["counts"][fact.row % SHARD_ROWS])) for fact in shard.facts]
        features.finish(shard.number, as_marker(facts))

    overlapped(store, range(len(shards)))


def _decode_and_describe(work: Extraction, resizer: Resizer, model: GpuModel, files: Files) -> None:
    _Decoding(**vars(work), resizer=resizer, on=lambda shard: describe_shards(work.features, model, [shard]))(files)


def extract_on_gpus(
    job: Job,
    work: Extraction,
    batches: list[list[int]],
    files_of: Callable[[list[int]], Files],
    meanwhile: Callable[[], None] | None,
) -> list[list[int]]:
    """Returns the batches of shards that are left to CPUs: all where there is no GPU, and some if the GPUs leave."""
    model = partial(stored_gpu_model, work.model, work.settings)
    while gpus := engage(job.cluster, job.progress, work.settings, model, meanwhile):
        try:
            _run(job, gpus, _tasks(work, gpus, batches, files_of))
            return []
        except GpusGone:
            job.progress.note("Every GPU worker has left.", logging.WARNING)
            finished = work.features.finished()
            batches = [left for batch in batches if (left := [shard for shard in batch if shard not in finished])]
    return batches


def _run(job: Job, gpus: Gpus, tasks: Iterator[Task]) -> None:
    try:
        job.cluster.run("extract", tasks, lambda: _TASKS_AHEAD * gpus.present())
    finally:
        gpus.release()


def shards_in_a_task(resizer: Resizer) -> int:
    return max(int(_TASK_BYTES / (SHARD_ROWS * resizer.typical_bytes)), 1)


def _tasks(
    work: Extraction, gpus: Gpus, batches: list[list[int]], files_of: Callable[[list[int]], Files]
) -> Iterator[Task]:
    most = shards_in_a_task(gpus.resizer)
    for group in _groups(batches, most):
        parts = [files_of(batch) for batch in group]
        size = sum(len(files) for part in parts for files in part.values())
        if len(group[0]) > most:  # Of a large compressed tar, whose pixels would not fit in memory.
            yield Task(partial(_decode_and_describe, work, gpus.resizer, gpus.model, parts[0]), size, ONE_GPU)
        else:
            decoding = [Task(partial(decode_shards, work, gpus.resizer, part)) for part in parts]
            yield Task(partial(describe_shards, work.features, gpus.model), size, ONE_GPU, {"decode": decoding})


def _groups(batches: list[list[int]], most: int) -> Iterator[list[list[int]]]:
    """Runs of batches with at most so many shards. A longer batch is alone."""
    group: list[list[int]] = []
    for batch in batches:
        if group and sum(map(len, group)) + len(batch) > most:
            yield group
            group = []
        group.append(batch)
    if group:
        yield group
