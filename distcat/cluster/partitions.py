"""Building an index: the driver learns partitions from a sample, and workers fill them and divide them into lists."""

import math
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from distcat.cluster.job import Job, chunk_task, joined
from distcat.cluster.shuffle import Order, run_orders
from distcat.methods.ivf import learn_lists, learn_partitions, nearest_partition
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.images import Images
from distcat.storage.index import Index, Reader, write_lists, write_quantiser
from distcat.storage.rows import take
from distcat.storage.space import Space
from distcat.storage.tables import Arrays, Table

EXACT_IMAGES = 32_768  # Up to here, every image is compared with every other.
PARTITION_IMAGES = 2048  # on average, up to about a million images
_OVERSIZE = 4  # A partition of this many times the average, as of many equal vectors, is stored as several.
_SAMPLE_BYTES = 128 * 2**20
_TASK_ROWS = 256 * SHARD_ROWS


def build_index(job: Job, stage: str, table: Table, space: Space, images: Images) -> Index:
    """Its chunks that are stored already are kept."""
    learned = table.scratch("centres").once(partial(_learn, job, stage, space, images))
    centres, homes = learned.summary()["centres"], _homes(job, stage, learned, space, images)
    partitions, origins = _members(homes, math.ceil(_OVERSIZE * len(images) / len(centres)))
    members = dict(enumerate(partitions, 1))

    def order(chunk: int) -> Order:
        own = members[chunk]
        return Order(chunk, images.rows[own], partial(_in_lists, table, chunk, space, own, job.settings.seed), len(own))

    run_orders(job, stage, table, space.columns, len(images), map(order, job.planned(table, members)))
    write_quantiser(table, centres[origins])
    for number, own in enumerate(partitions):
        homes[own] = number
    table.finish(0, {"centres": centres[origins], "sizes": np.bincount(homes), "ids": images.ids, "homes": homes})
    return Index(table, images)


def partition_count(images: int) -> int:
    """Every image is compared with every centre, so past a million their number and their size grow alike."""
    return math.ceil(images / max(PARTITION_IMAGES, PARTITION_IMAGES * (images / 2**20) ** 0.5))


def reader_of(job: Job, index: Index, space: Space) -> Reader:
    return Reader(index.table, space, job.share(index.places))


def _learn(job: Job, stage: str, space: Space, images: Images) -> Arrays:
    count = partition_count(len(images))
    width = space.of(images[:1]).shape[1]
    drawn = images[: max(min(max(32 * count, 10_000), _SAMPLE_BYTES // (4 * width)), 4 * count)]  # Ids are random.
    batches = np.array_split(np.argsort(drawn.rows), min(math.ceil(len(images) / _TASK_ROWS), len(drawn)))
    sample = np.empty((len(drawn), width), np.float32)
    read = job.spread(stage)([partial(space.of, drawn[batch]) for batch in batches])
    for batch in batches:
        sample[batch] = read.pop(0)
    with threadpool_limits(1):
        return {"centres": learn_partitions(sample, count, job.settings.seed)}


def _homes(job: Job, stage: str, learned: Table, space: Space, images: Images) -> np.ndarray:
    table, by_row = learned.scratch("homes"), np.argsort(images.rows)
    batches = dict(enumerate(np.array_split(by_row, math.ceil(len(images) / _TASK_ROWS))))
    work = ((n, partial(_place, learned, space, images.rows[batches[n]])) for n in job.planned(table, batches))
    job.cluster.run(stage, (chunk_task(table, n, place, len(batches[n])) for n, place in work))
    return joined(table, batches, by_row)["homes"]


def _place(learned: Table, space: Space, rows: np.ndarray) -> Arrays:
    centres = learned.summary()["centres"]
    blocks = space.blocks(take(space.columns, rows), rows)
    return {"homes": np.concatenate([nearest_partition(vectors, centres) for _, vectors in blocks])}


def _members(homes: np.ndarray, most: int) -> tuple[list[np.ndarray], list[int]]:
    """The images of each stored partition, and the learned one that it is, or is a part of."""
    partitions, origins = [], []
    by_home = np.argsort(homes, kind="stable").astype(np.int32)
    for origin, own in enumerate(np.split(by_home, np.bincount(homes).cumsum())):
        for start in range(0, len(own), most):
            partitions.append(own[start : start + most])
            origins.append(origin)
    return partitions, origins


def _in_lists(table: Table, chunk: int, space: Space, numbers: np.ndarray, seed: int, arrays: Arrays) -> Arrays:
    lists, centres = learn_lists(space.vectors(arrays), seed)
    return write_lists(table, chunk, arrays | {"numbers": numbers}, lists, centres)
