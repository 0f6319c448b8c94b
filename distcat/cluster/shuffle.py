"""Running tasks that each need scattered rows of the per-image arrays.

While the arrays fit a worker's cache, or a task needs much of every chunk that it touches, it reads the chunks itself.
Past that, each task would read the whole archive. So the rows are first shuffled: every chunk is read once, and each
task gets a copy of the rows that it needs. Tasks that follow an index share few rows, which keeps the copy small.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from distcat.cluster.job import Job, chunk_task
from distcat.cluster.tasks import Task
from distcat.methods.assignments import distinct
from distcat.storage import rows as stored
from distcat.storage.chunks import SHARD_ROWS
from distcat.storage.rows import Columns, allocate, as_records, record_type, row_bytes, take
from distcat.storage.segments import Segment, read_segments, segments_by_reader, write_segments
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
        needs = {order.chunk: np.sort(order.rows) for order in wave}
        groups = np.unique(np.concatenate([np.unique(rows // group_rows) for rows in needs.values()])).tolist()
        todo = sorted(set(groups) - copy.finished())
        job.cluster.run(stage, (_shuffle_task(copy, columns, needs, group, group_rows) for group in todo))
        segments = segments_by_reader(copy, groups)
        readers = (partial(_collect, copy, columns, segments[order.chunk], order.rows) for order in wave)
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


def _shuffle_task(copy: Table, columns: Columns, needs: dict[int, np.ndarray], group: int, group_rows: int) -> Task:
    """`needs` are each order's rows, ascending."""
    ends = group * group_rows, (group + 1) * group_rows
    wanted = {chunk: rows[slice(*rows.searchsorted(ends))] for chunk, rows in needs.items()}
    return Task(partial(_split, copy, columns, group, {n: rows for n, rows in wanted.items() if len(rows)}), 0)


def _split(copy: Table, columns: Columns, group: int, wanted: dict[int, np.ndarray]) -> None:
    held = distinct(*wanted.values())
    arrays = take(columns, held)
    records = ((chunk, as_records(arrays, np.searchsorted(held, rows))) for chunk, rows in wanted.items())
    write_segments(copy, group, records)


def _collect(copy: Table, columns: Columns, segments: list[Segment], rows: np.ndarray) -> Arrays:
    records = read_segments(copy, segments, record_type(allocate(columns, 0)))
    places = np.searchsorted(np.sort(rows), rows)
    return {name: records[name][places] for name in columns}
