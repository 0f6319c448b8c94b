"""Index: a large archive's vectors once more, a partition to a file, so that one search reads only the nearest."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from distcat.cluster import partitions
from distcat.cluster.job import Job
from distcat.cluster.shuffle import Order, run_orders
from distcat.methods.neighbours import nearest_partitions
from distcat.storage.images import Images
from distcat.storage.keys import Recipe
from distcat.storage.space import Encoding
from distcat.storage.tables import Arrays, Table

INDEX = Recipe("index", 1, ("seed",))


def index(job: Job, images: Images, encoding: Encoding, earlier: Table | None = None) -> Table | None:
    """An `earlier` one stands while it is whole. Chunk 0 is written last, and chunk n + 1 holds partition n."""
    if earlier and _is_whole(earlier):
        return earlier
    if len(images) <= partitions.EXACT_IMAGES:
        return None
    table = job.table(INDEX, encoding.weights.name, images.key)
    if not _is_whole(table):
        with job.stage("index"):
            divided = partitions.divide(job, "index", encoding.space, images)
            members = {chunk: partition.members for chunk, partition in enumerate(divided, 1)}
            todo = job.planned(table, members)
            orders = (Order(n, images.rows[members[n]], partial(_numbered, members[n]), len(members[n])) for n in todo)
            run_orders(job, "index", table, encoding.columns, len(images), orders)
            table.finish(0, {"centres": np.stack([partition.centre for partition in divided]), "ids": images.ids})
    return table


def partitions_near(table: Table, head: Arrays, vector: np.ndarray) -> Iterator[tuple[Arrays, np.ndarray]]:
    """The stored rows and the ids of each partition's images, from the nearest outwards. `head` is chunk 0."""
    for partition in nearest_partitions(vector[None], head["centres"], len(head["centres"]))[0].tolist():
        arrays = table.summary(partition + 1)
        yield arrays, head["ids"][arrays.pop("numbers")]


def _is_whole(table: Table) -> bool:
    return table.has() and len(table.finished()) > len(table.summary()["centres"])


def _numbered(numbers: np.ndarray, arrays: Arrays) -> Arrays:
    return arrays | {"numbers": numbers}
