"""What the stages share: the job, and the ways of running a table's chunks as tasks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from distcat.cluster.tasks import Cluster, Task
from distcat.errors import DistcatError
from distcat.memory import release_freed
from distcat.methods.divided import Spread, here
from distcat.progress import Progress
from distcat.settings import Settings
from distcat.storage.keys import Recipe, digest
from distcat.storage.overlap import overlapped, together
from distcat.storage.rows import without_cache
from distcat.storage.tables import Arrays, Damaged, Store, Table

Value = TypeVar("Value")


@dataclass(frozen=True)
class Job:
    store: Store
    settings: Settings
    cluster: Cluster
    progress: Progress
    reached: set[str] = field(default_factory=set)  # The tables that its stages have asked for, which clean-up keeps.

    def table(self, recipe: Recipe, *inputs: object) -> Table:
        table = self.store.table(recipe.table_name(self.settings, *inputs))
        self.reached.add(table.name)
        return table

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Shows the stage's progress, and hands back the memory that it has freed."""
        with self.progress.stage(name):
            yield
            release_freed()

    def spread(self, stage: str) -> Spread:
        """Several calls become tasks. One alone is made here, and so starts no cluster."""

        def spread(calls: Sequence[Callable[..., Any]], *shared: np.ndarray) -> list[Any]:
            if len(calls) <= 1:
                return here(calls, *shared)
            self.progress.count(len(calls), "parts")
            loaders = list(map(self.share, shared))
            return self.cluster.run(stage, (Task(partial(_with_shared, call, loaders)) for call in calls))

        return spread

    def share(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """What loads the array, for tasks to carry in its place. It is stored until the job cleans up."""
        table = self.store.table(f"shared-{digest(array, array.shape, array.dtype.str)}")
        return partial(_load_shared, table.once(lambda: {"array": array}))

    def unfinished(self, table: Table, sizes: Mapping[int, int], unit: str = "images") -> list[int]:
        """Which of the chunks are still to do. Starts the count of progress, given the units in each chunk."""
        return self._left(table.finished(), sizes, unit)

    def planned(self, table: Table, batches: Mapping[int, np.ndarray], unit: str = "images") -> list[int]:
        """As `unfinished`, given each chunk's members. Chunks that an earlier job made up of others are discarded."""
        path, plan = f"{table.path}/plan", digest(*batches.values()).encode()
        stored, finished = together(partial(table.folder.read, path), table.finished)
        if stored != plan:
            overlapped(table.forget, finished)
            finished = set()
            table.folder.write(path, plan)
        return self._left(finished, {chunk: len(batch) for chunk, batch in batches.items()}, unit)

    def _left(self, finished: set[int], sizes: Mapping[int, int], unit: str) -> list[int]:
        self.progress.count(sum(sizes.values()), unit, done=sum(sizes[chunk] for chunk in finished & sizes.keys()))
        return [chunk for chunk in sizes if chunk not in finished]


@lru_cache(maxsize=4)
def _load_shared(table: Table) -> np.ndarray:
    return table.summary()["array"]


def _with_shared(call: Callable[..., Value], loaders: list[Callable[[], np.ndarray]]) -> Value:
    with without_cache():  # These tasks are the largest, and read no chunk twice.
        return call(*(load() for load in loaders))


def chunk_task(table: Table, chunk: int, compute: Callable[[], Arrays], size: int) -> Task:
    return Task(partial(write_chunk, table, chunk, compute), size)


def write_chunk(table: Table, chunk: int, compute: Callable[[], Arrays]) -> None:
    """Dask runs a task again if its worker dies before reporting, and it then writes the same once more."""
    table.finish(chunk, compute())


def joined(table: Table, chunks: Iterable[int], places: np.ndarray) -> Arrays:
    """The chunks' summaries as whole arrays, whose rows, taken end to end, are put in the order of `places`."""
    summaries = overlapped(table.summary, chunks)
    order = np.argsort(places)
    return {name: np.concatenate([summary.pop(name) for summary in summaries])[order] for name in list(summaries[0])}


def healing(progress: Progress, work: Callable[[], Value]) -> Value:
    """Do the work, and each time that it meets a damaged chunk, have its table's damaged chunks computed again."""
    met: Counter[str] = Counter()
    while True:
        try:
            return work()
        except Damaged as damage:
            damage.mark()
            met[damage.table.name] += 1
            if met[damage.table.name] > 2:
                raise DistcatError(f"{damage} It was written again, and is still damaged: check the storage.") from None
            progress.note(f"Chunk {damage.chunk} of {damage.table.path} is missing or damaged. Computing it again.")
