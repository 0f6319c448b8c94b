"""Running tasks that each need scattered rows of the per-image arrays.

While the arrays fit a worker's cache, or a task needs much of every chunk that it touches, it reads the chunks itself.
Past that, each task would read the whole archive. So the rows are first shuffled: every chunk is read once, and each
task gets a copy of the rows that it needs. Tasks that follow IVF partitions share few rows, which keeps the copy small.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from distcat.cluster.job import Job, chunk_task
from distcat.cluster.tasks import Task
from distcat.storage import rows as stored
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.rows import Columns, allocate, row_bytes, take
from distcat.storage.tables import Arrays, Table

COPY_LIMIT = 6  # The copy is made in waves, each at most this many times the size of the arrays.
_GROUP_ROWS = 2**17  # The most that one task shuffles. It carries a list of them, and Dask warns of one over 10 MB.
_WASTE_LIMIT = 4  # Copy when reading chunks would bring in more than this many rows for each one needed.


@dataclass(frozen=True)
class Order:
    """One chunk of a table: `compute` is given the `rows` of each column, in that order."""

    chunk: int
    rows: np.ndarray
    compute: Callable[[Arrays], Arrays]
    size: int


def run_orders(job: Job, stage: str, table: Table, columns: Columns, images: int, orders: Iterable[Order]) -> None:
    """Compute the chunks. `images` is how many rows there are to draw on."""

    def task(order: Order, read: Callable[[], Arrays]) -> Task:
        return chunk_task(table, order.chunk, partial(_fill, order.compute, read), order.size)

    def direct(orders: Iterable[Order]) -> None:
        job.cluster.run(stage, (task(order, partial(take, columns, order.rows)) for order in orders))

    size = row_bytes(columns)
    if images * size <= stored.CACHE_BYTES:
        return direct(orders)
    group_rows = max(1, min(stored.CACHE_BYTES // size, _GROUP_ROWS) // SHARD_ROWS) * SHARD_ROWS
    for wave in _waves(orders, COPY_LIMIT * images):
        touched = SHARD_ROWS * sum(len(np.unique(order.rows // SHARD_ROWS)) for order in wave)
        if touched <= _WASTE_LIMIT * (images + sum(len(order.rows) for order in wave)):
            direct(wave)
            continue
        copy = table.scratch("shuffle", group_rows, [order.chunk for order in wave], *(order.rows for order in wave))
        groups = set(np.unique(np.concatenate([order.rows for order in wave]) // group_rows).tolist())
        job.cluster.run(
            stage, (_shuffle_task(copy, columns, wave, group, group_rows) for group in groups - copy.finished())
        )
        readers = (partial(_collect, copy, columns, order.chunk, order.rows // group_rows) for order in wave)
        job.cluster.run(stage, map(task, wave, readers))
        copy.clear()
    return None


def _waves(orders: Iterable[Order], limit: int) -> Iterator[list[Order]]:
    wave: list[Order] = []
    held = 0
    for order in orders:
        if wave and held + len(order.rows) > limit:
            yield wave
            wave, held = [], 0
        wave.append(order)
        held += len(order.rows)
    if wave:
        yield wave


def _fill(compute: Callable[[Arrays], Arrays], read: Callable[[], Arrays]) -> Arrays:
    return compute(read())


def _shuffle_task(copy: Table, columns: Columns, wave: list[Order], group: int, group_rows: int) -> Task:
    wanted = {order.chunk: order.rows[order.rows // group_rows == group] for order in wave}
    return chunk_task(copy, group, partial(_split, copy, columns, group, wanted), 0)


def _split(copy: Table, columns: Columns, group: int, wanted: dict[int, np.ndarray]) -> Arrays:
    held = np.unique(np.concatenate(list(wanted.values())))
    arrays = take(columns, held)
    for chunk, rows in wanted.items():
        if len(rows):
            places = np.searchsorted(held, rows)
            copy.save(f"for-{chunk}", group, {name: array[places] for name, array in arrays.items()})
    return {}


def _collect(copy: Table, columns: Columns, chunk: int, groups: np.ndarray) -> Arrays:
    arrays = allocate(columns, len(groups))
    for group in np.unique(groups).tolist():
        for name, part in copy.load(f"for-{chunk}", group).items():
            arrays[name][groups == group] = part
    return arrays
