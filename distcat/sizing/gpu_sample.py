"""What extraction costs where GPUs run the network."""

import time
import warnings
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import pandas as pd
import psutil

from distcat.cluster.gpu_extraction import (
    WAITING_BYTES,
    decode_shards,
    describe_shards,
    shards_in_a_task,
)
from distcat.cluster.gpu_weights import checkpoints_like
from distcat.cluster.gpus import ONE_GPU, GpuModel, engage
from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.features.backbones import is_checkpoint
from distcat.features.inputs import Resizer
from distcat.settings import Settings
from distcat.sizing.sample import scratch_extraction
from distcat.storage.chunks import SHARD_ROWS


class GpuCosts(NamedTuple):
    gpus: int
    stored_bytes: int
    decode_seconds: float  # of one thread, for a file
    describe_seconds: float  # of one GPU worker, for a file
    measuring_seconds: float
    worker_bytes: int

    def seconds(self, files: int, threads: int) -> float:
        """A GPU worker's thread decodes whenever it has nothing to describe."""
        shared = (self.decode_seconds + self.describe_seconds) / threads
        return files * max(shared, self.describe_seconds / self.gpus)


def gpu_costs(job: Job, listing: pd.DataFrame, weights: bytes) -> GpuCosts | None:
    """None where the job would use no GPU."""
    settings = job.settings.features

    def model() -> GpuModel:  # It is sent, since a dry run stores nothing.
        return GpuModel(job.store.visit, settings, partial(dict, checkpoints_like(settings, weights)))

    if not (gpus := engage(job.cluster, job.progress, settings, model)):
        return None
    files = listing.sample(min(len(listing), SHARD_ROWS), random_state=0).sort_index().to_dict("records")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            task = Task(partial(_measure, files, job.settings, weights, gpus.model, gpus.resizer), 0, ONE_GPU)
            [measured] = job.cluster.run("sample", [task])
    finally:
        gpus.release()
    stored = 0 if is_checkpoint(weights) else sum(map(len, gpus.model.checkpoints().values()))
    return GpuCosts(gpus.count, stored, *measured)


def _measure(
    files: list[dict[str, Any]], settings: Settings, weights: bytes, model: GpuModel, resizer: Resizer
) -> tuple[float, float, float, int]:
    began = time.perf_counter()
    with scratch_extraction(settings, weights) as work:
        files = [{**file, "row": row, "key": 0} for row, file in enumerate(files)]
        decode_shards(work, resizer, {0: files[:1]})  # Starts the decoder.
        started = time.perf_counter()
        [decoded] = decode_shards(work, resizer, {0: files})
        decoding = (time.perf_counter() - started) / len(files)
        inputs = dict(enumerate(islice(cycle(decoded.inputs.values()), SHARD_ROWS)))
        shards = [replace(decoded, number=number, inputs=inputs) for number in range(shards_in_a_task(resizer))]
        for _ in range(2):  # The first loads the kernels.
            started = time.perf_counter()
            describe_shards(work.features, model, shards)
        each_picture = (time.perf_counter() - started) / (len(shards) * SHARD_ROWS)
    describing = each_picture * len(decoded.inputs) / len(files)
    return decoding, describing, time.perf_counter() - began, psutil.Process().memory_info().rss + WAITING_BYTES
