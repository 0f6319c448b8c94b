"""What the stages share: the job, the images that they work on, and the keys of their outputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from distcat.cluster.tasks import Cluster, Task
from distcat.errors import DistcatError
from distcat.memory import release_freed
from distcat.progress import Progress
from distcat.settings import Settings
from distcat.storage.outputs import Arrays, Damaged, Output, Store, digest, overlapped
from distcat.storage.rows import Columns

Value = TypeVar("Value")

_WORDS = {"seed": True, "codebook": True}
_SHORTLIST = {**_WORDS, "encode": True, "shortlist": True}
_GRAPH = {**_SHORTLIST, "match": True}

# The settings that each output depends on, beside the features and the images selected.
DEPENDS_ON: dict[str, dict] = {
    "dedupe": {"dedupe": True},
    "codebook": _WORDS,
    "words": _WORDS,
    "weights": {**_WORDS, "encode": True},
    "shortlist": _SHORTLIST,
    "index": _SHORTLIST,
    "match": _GRAPH,
    "graph": _GRAPH,
    "tree": {**_GRAPH, "cut": {"similarity"}},
    "cut": {**_GRAPH, "cut": True},
}


@dataclass(frozen=True)
class Selection:
    """Images numbered from 0. A stage that sees them in this order alone cannot be swayed by names or file order."""

    features: Output
    rows: np.ndarray  # in the manifest
    seeds: np.ndarray  # uint64, from the content hash
    counts: np.ndarray  # local features

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | np.ndarray) -> "Selection":
        return Selection(self.features, self.rows[index], self.seeds[index], self.counts[index])

    @cached_property
    def key(self) -> str:
        return digest(self.features.path, self.rows)

    def columns(self, *names: str) -> Columns:
        return dict.fromkeys(names, self.features)

    def output(self, stage: str, settings: Settings) -> Output:
        key = digest(self.key, settings.model_dump(include=DEPENDS_ON[stage]))
        return Store(self.features.folder, self.features.visit).output(stage, key)


@dataclass(frozen=True)
class Job:
    store: Store
    settings: Settings
    cluster: Cluster
    progress: Progress

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Shows the stage's progress, and hands back the memory that it has freed."""
        with self.progress.stage(name):
            yield
            release_freed()

    def unfinished(self, output: Output, sizes: Mapping[int, int], unit: str = "images") -> list[int]:
        """Which of the pieces are still to do. Starts the count of progress, given the units in each piece."""
        finished = output.finished()
        self.progress.count(sum(sizes.values()), unit, done=sum(sizes[piece] for piece in finished & sizes.keys()))
        return [piece for piece in sizes if piece not in finished]

    def planned(self, output: Output, batches: Mapping[int, np.ndarray], unit: str = "images") -> list[int]:
        """As `unfinished`, given each piece's members. Pieces that an earlier job made up of others are discarded."""
        path, plan = f"{output.path}/plan", digest(*batches.values()).encode()
        if output.folder.read(path) != plan:
            output.clear()
            output.folder.write(path, plan)
        return self.unfinished(output, {piece: len(batch) for piece, batch in batches.items()}, unit)


def piece_task(output: Output, piece: int, compute: Callable[[], Arrays], size: int) -> Task:
    return Task(partial(write_piece, output, piece, compute), size)


def write_piece(output: Output, piece: int, compute: Callable[[], Arrays]) -> None:
    if not output.has(piece):  # Dask runs a task again if its worker dies before reporting.
        output.finish(piece, compute())


def joined(output: Output, pieces: Iterable[int], places: np.ndarray) -> Arrays:
    """The pieces' summaries as whole arrays, whose rows, taken end to end, belong at `places`."""
    summaries = overlapped(output.summary, pieces)
    order = np.argsort(places)
    return {name: np.concatenate([summary.pop(name) for summary in summaries])[order] for name in list(summaries[0])}


def healing(progress: Progress, work: Callable[[], Value]) -> Value:
    """Do the work, and each time that it meets a damaged piece, have that piece computed again."""
    met: set[tuple[str, int]] = set()
    while True:
        try:
            return work()
        except Damaged as damage:
            damage.mark()
            if (damage.output.path, damage.piece) in met:
                raise DistcatError(f"{damage} It was written again, and is still damaged: check the storage.") from None
            met.add((damage.output.path, damage.piece))
            progress.note(f"Piece {damage.piece} of {damage.output.path} is missing or damaged. Computing it again.")
