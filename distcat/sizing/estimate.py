"""What a job will take, from the costs of a sample of its files, and the refusal of one that cannot fit."""

import math
import os
import shutil
import time
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from rich.filesize import decimal as size

from distcat.cluster import partitions, search, shuffle
from distcat.cluster.extraction import stored_weights
from distcat.cluster.job import Job
from distcat.cluster.tasks import Task
from distcat.errors import DistcatError, UsageError
from distcat.features.backbones import backbone_of, prepare
from distcat.features.decoding import IMAGE_SUFFIXES
from distcat.methods.ivf import LIST_IMAGES
from distcat.progress import clock
from distcat.settings import Settings
from distcat.sizing.gpu_sample import gpu_costs
from distcat.sizing.sample import Costs, FileCosts, ImageCosts, learning_costs, measure
from distcat.stages import match
from distcat.stages.extract import count_unsettled, feature_table
from distcat.storage import rows
from distcat.storage.folder import Folder
from distcat.storage.matrix import BLOCK_ROWS
from distcat.storage.tables import Damaged

_TASKS, _TASK_FILES = 8, 48  # The sample: a task for each worker thread, up to this many, so that they compete.

# From benchmarks.scale and benchmarks.large. An edge is an image and one of its candidates.
_DRIVER_BYTES, _DRIVER_FILE_BYTES, _DRIVER_EDGE_BYTES = 560e6, 800, 34
_DRIVER_BLOCK_BYTES, _DRIVER_BLOCK_IMAGES = 450e6, 65_536  # What it works on in blocks stops growing there.
_DRIVER_EDGE_SECONDS = 3e-6
_SHORT_TASK_BYTES = 120e6  # Tasks are short while the features fit the cache.
_STORED_FILE_BYTES, _STORED_EDGE_BYTES = 600, 36
_MOST_PICTURE_BYTES = 48_000  # A file's two thumbnails, at the very most.
_MOST_FEATURE_BYTES = 400


@dataclass(frozen=True)
class Estimate:
    """Sizes are in bytes, and are what the job adds to the run."""

    files: int
    to_extract: int
    threads: int  # 0 for an `add` that has no file to read, and so needs no sample.
    seconds: float
    storage: int
    passing_storage: int  # At most this much more is held for a while.
    driver_memory: int
    worker_memory: int
    gpus: int = 0
    gpu_worker_memory: int = 0

    def __str__(self) -> str:
        if not self.threads:
            return f"Files:   {self.files:,}, of which none is new"
        transient = f", and up to {size(self.passing_storage)} more for a while" if self.passing_storage else ""
        gpus = f"\nGPUs:    {self.gpus:,}, each with a worker of about {size(self.gpu_worker_memory)}" * bool(self.gpus)
        return (
            f"Files:   {self.files:,}, of which {self.to_extract:,} are still to extract\n"
            f"Time:    about {clock(self.seconds)} on {self.threads:,} worker threads\n"
            f"Storage: about {size(self.storage)}{transient}\n"
            f"Memory:  about {size(self.driver_memory)} for the driver, and {size(self.worker_memory)} for each worker"
            f"{gpus}"
        )


def dry_run(job: Job, listing: pd.DataFrame, adding: bool, started: float) -> Estimate:
    if backbone_of(job.settings.features).is_given:
        raise UsageError("--dry-run measures a backbone's work, and a run with embeddings has none. Leave it out.")
    files, new = len(listing), _to_extract(job, listing)
    if adding and not new:
        return Estimate(files, 0, 0, round(time.monotonic() - started, 1), 0, 0, 0, 0)
    needs = _estimate(job, listing, new, adding, _model(job), started, times_gpus=True)
    _refuse_misfit(job, needs)
    return needs


def check_fit(job: Job, listing: pd.DataFrame, model: bytes | None, adding: bool) -> None:
    """Refuse a job that cannot fit. Only one whose upper bounds do not fit pays for a sample."""
    settings, files = job.settings, len(listing)
    if backbone_of(settings.features).is_given:  # There is no backbone to sample.
        stored = int(files * 2 * (settings.features.embedding_length or 0) + _graph_bytes(settings, files, files))
        new = _to_extract(job, listing)
        memory = _driver_memory(settings, files, files) if new else 0
        return _refuse_misfit(job, Estimate(files, new, 0, 0, stored * new // files, 0, memory, 0))
    has_memory = _driver_memory(settings, files, files) <= _memory_allowed(job)[0]

    def surely_fits(new: int) -> bool:
        if not new:  # A detached driver may have come to a smaller worker than the one that extracted.
            return has_memory or not job.cluster.host
        each = _MOST_PICTURE_BYTES + settings.features.max_features * _MOST_FEATURE_BYTES
        return has_memory and new * each + _graph_bytes(settings, files, files) <= _free_space(job.store.folder)

    if not (surely_fits(files) or surely_fits(new := _to_extract(job, listing))):
        model = _model(job) if model is None else model
        _refuse_misfit(job, _estimate(job, listing, new, adding, model, time.monotonic()))


def _model(job: Job) -> bytes:
    stored = feature_table(job.store, job.settings, "model")
    return stored_weights(stored) if stored.has() else prepare(job.settings.features)


def _estimate(
    job: Job, listing: pd.DataFrame, new: int, adding: bool, model: bytes, started: float, times_gpus: bool = False
) -> Estimate:
    settings, files = job.settings, len(listing)
    threads = sum(job.cluster.connect().nthreads().values()) or 1  # An adaptive cluster may have let all go again.
    file, costs, measuring_seconds, worker_bytes, descriptors = _sampled(job, listing, model, threads)
    gpu = gpu_costs(job, listing, model) if times_gpus and new else None
    learn_seconds, learning = learning_costs(descriptors, settings)
    images = files * file.images
    edges, held = images * min(settings.shortlist.size, images), images * costs.local_bytes
    compared = images if images <= partitions.EXACT_IMAGES else search.PROBES * LIST_IMAGES
    each_image = costs.encode_seconds + compared * (costs.search_seconds + costs.dedupe_seconds)
    searched = new / files if adding else 1  # An `add` searches for its new images alone, and learns no codebook.
    extracting = threads * gpu.seconds(new, threads) if gpu else new * file.extract_seconds
    spread = extracting + searched * (images * each_image + edges * costs.match_seconds)
    sample = 0 if adding else min(settings.codebook.max_sample, settings.codebook.share * images * costs.descriptors)
    on_driver = sample * min(settings.codebook.words, sample) * learn_seconds + edges * _DRIVER_EDGE_SECONDS
    pictures = new * (file.feature_bytes + file.thumbnail_bytes * 4 / 3)  # The report has them in Base64.
    models = len(model) + (gpu.stored_bytes if gpu else 0)
    measuring_seconds += gpu.measuring_seconds if gpu else 0
    in_task = 2 * min(held, match.TASK_BYTES) if held > rows.CACHE_BYTES else min(2 * held, _SHORT_TASK_BYTES)
    starting = time.monotonic() - started - measuring_seconds - learning  # A job lists and loads all this too.
    return Estimate(
        files=files,
        to_extract=new,
        threads=threads,
        seconds=round(float(starting + spread / threads + on_driver), 1),
        storage=int(pictures + _graph_bytes(settings, files, images) + (models if new == files else 0)),
        passing_storage=int(shuffle.COPY_LIMIT * held) if held > rows.CACHE_BYTES else 0,
        driver_memory=_driver_memory(settings, files, images),
        worker_memory=int(worker_bytes + min(held, rows.CACHE_BYTES) + in_task),
        gpus=gpu.gpus if gpu else 0,
        gpu_worker_memory=gpu.worker_bytes if gpu else 0,
    )


def _refuse_misfit(job: Job, needs: Estimate) -> None:
    folder, (allowed, refusal) = job.store.folder, _memory_allowed(job)
    if needs.storage > (free := _free_space(folder)):
        raise DistcatError(
            f"The run needs about {size(needs.storage)}, and the disk that holds {folder} has {size(int(free))} free. "
            "Free some space, or give -o a larger disk or a bucket."
        )
    if needs.driver_memory > allowed:
        raise DistcatError(
            f"The driver needs about {size(needs.driver_memory)} of memory for {needs.files:,} files, and {refusal}, "
            "or lower shortlist.size."
        )


def _memory_allowed(job: Job) -> tuple[int, str]:
    """The driver's limit in bytes, and what to say to a job that is over it."""
    limit, host = _memory_limit(), job.cluster.host
    if host and (usable := host.usable_memory()) and usable < limit:
        return usable, (
            f"its worker may use {size(usable)} before Dask stops it. Raise the workers' memory limit, "
            "drive the job without --detach"
        )
    return limit, f"its machine allows {size(limit)}. Drive the job from a larger machine"


def _sampled(job: Job, listing: pd.DataFrame, model: bytes, threads: int) -> Costs:
    """Files that are named as images are sampled apart from the rest, so that a few among many are still met."""
    named = listing["path"].str.lower().str.endswith(tuple(IMAGE_SUFFIXES))
    tasks, wanted = [], min(threads, _TASKS)
    for part in (part for part in (listing[named], listing[~named]) if len(part)):
        drawn = part.sample(min(len(part), wanted * _TASK_FILES), random_state=0).sort_index().to_dict("records")
        count = math.ceil(len(drawn) / _TASK_FILES)
        for files in (drawn[start::count] for start in range(count)):
            tasks.append((Task(partial(measure, files, job.settings, model), len(files)), len(part) / count))
    job.progress.count(sum(task.size for task, _ in tasks), "files")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # The model, since a dry run stores nothing.
        found = job.cluster.run("sample", (task for task, _ in tasks))
    of_files, of_images, measuring, memory, descriptors = zip(*found, strict=True)
    stands_for = np.array([files for _, files in tasks])
    file = FileCosts(*np.average(of_files, 0, stands_for))
    image = ImageCosts(*np.average(of_images, 0, stands_for * [costs.images for costs in of_files] + 1e-9))
    return Costs(file, image, sum(measuring) / min(threads, len(tasks)), max(memory), np.concatenate(descriptors))


def _to_extract(job: Job, listing: pd.DataFrame) -> int:
    """A renamed file counts, since only reading it shows that it is known."""
    try:
        return count_unsettled(job, listing)
    except Damaged:
        return len(listing)


def _graph_bytes(settings: Settings, files: int, images: float) -> float:
    words, edges = 2 * settings.features.max_features, _STORED_EDGE_BYTES * min(settings.shortlist.size, images)
    indexed = words + 2 * backbone_of(settings.features).vector_width if images > partitions.EXACT_IMAGES else 0
    return files * _STORED_FILE_BYTES + images * (words + indexed + edges)


def _driver_memory(settings: Settings, files: int, images: float) -> int:
    held = min(images, BLOCK_ROWS) if settings.cut.method == "hierarchy" else images  # Workers have a larger graph.
    edges = held * min(settings.shortlist.size, images)
    blocks = _DRIVER_BLOCK_BYTES * min(images / _DRIVER_BLOCK_IMAGES, 1)
    return int(_DRIVER_BYTES + blocks + files * _DRIVER_FILE_BYTES + edges * _DRIVER_EDGE_BYTES)


def _free_space(folder: Folder) -> float:
    if not folder.is_local:
        return math.inf
    usage = shutil.disk_usage(next(path for path in Path(folder.url, "store").parents if os.path.exists(path)))  # noqa: PTH110 (Path's raises without permission)
    return usage.free if usage.total else math.inf  # Some mounts, such as those of buckets, tell no size.


def _memory_limit() -> int:
    from distributed.system import memory_limit

    return memory_limit()
