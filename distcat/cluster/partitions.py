"""The IVF partitions that divide a large archive, so that an image is compared with a bounded number of others."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from distcat.cluster.job import Job, chunk_task, joined
from distcat.methods.neighbours import learn_partitions, nearest_partitions
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.images import Images
from distcat.storage.rows import take
from distcat.storage.space import Space
from distcat.storage.tables import Arrays, Table

EXACT_IMAGES = 32_768  # Up to here, comparing with every image costs no more than partitions do.
PARTITION_IMAGES = 2048  # on average
PROBES = 12  # An image is a candidate for the images of this many partitions, its nearest.
_SAMPLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Partition:
    centre: np.ndarray
    members: np.ndarray
    candidates: np.ndarray  # For the members, and including them. Both ascend.


def divide(job: Job, stage: str, space: Space, images: Images) -> list[Partition]:
    """Some may be empty."""
    count = math.ceil(len(images) / PARTITION_IMAGES)

    def learn() -> Arrays:
        width = space.of(images[:1]).shape[1]
        size = max(min(max(64 * count, 10_000), _SAMPLE_BYTES // (4 * width)), count)
        with threadpool_limits(1):  # In order of id, the first images are a fair draw.
            return {"centres": learn_partitions(space.of(images[:size]), count, job.settings.seed)}

    centres = space.table.scratch("centres", images.key, job.settings.seed).once(learn)
    table, by_row = centres.scratch("probes"), np.argsort(images.rows)
    batches = dict(enumerate(np.array_split(by_row, math.ceil(len(images) / (64 * SHARD_ROWS)))))
    rows = {chunk: images.rows[batches[chunk]] for chunk in job.planned(table, batches)}
    job.cluster.run(stage, (chunk_task(table, n, partial(_probe, centres, space, rows[n]), len(rows[n])) for n in rows))

    probes = joined(table, batches, by_row)["probes"].T.ravel()
    entries = np.argsort(probes, kind="stable")  # By partition, then by how near the partition is to the image.
    lists = np.split(entries, np.bincount(probes, minlength=count).cumsum())
    partitions = []
    for centre, listed in zip(centres.summary()["centres"], lists, strict=False):
        members = listed[listed < len(images)]
        candidates = listed[: max(2 * PROBES * PARTITION_IMAGES, len(members))] % len(images)
        partitions.append(Partition(centre, members, np.sort(candidates)))
    return partitions


def _probe(learned: Table, space: Space, rows: np.ndarray) -> Arrays:
    centres = learned.summary()["centres"]
    blocks = space.blocks(take(space.columns, rows), rows)
    return {"probes": np.concatenate([nearest_partitions(vectors, centres, PROBES) for _, vectors in blocks])}
