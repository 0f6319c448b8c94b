"""Each image's nearest neighbours, by tasks over blocks: in the lists of an index where there is one, or else exact."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from distcat.cluster import partitions
from distcat.cluster.job import Job, joined
from distcat.cluster.shuffle import Order, run_orders
from distcat.cluster.tasks import Task
from distcat.methods.graph import Matches
from distcat.methods.ivf import LIST_IMAGES, nearest_in_lists
from distcat.methods.neighbours import Nearest, nearest, nearest_of_both
from distcat.storage import matrix
from distcat.storage.edges import Edges, Shortlists, finish_edges, write_edges, write_part
from distcat.storage.images import Images
from distcat.storage.index import Index, Reader, read_quantiser
from distcat.storage.space import BLOCK, Space
from distcat.storage.tables import Arrays, Table

PROBES = 32  # The lists that a query is compared with, unless its shortlist is long.
FEW_QUERIES = 8192  # An estimate of where comparing them with every image costs as much as making an index.
_TASK_QUERIES, _TASK_BYTES = 32_768, 128 * 2**20  # of their vectors

_Pass = tuple[np.ndarray, Callable[..., Arrays]]  # The images whose rows it needs before the queries', and its work.


@dataclass(frozen=True)
class Question:
    """The `count` nearest of all the images in this space, for one or more queries, which are ascending places."""

    space: Space
    images: Images
    queries: np.ndarray
    count: int
    probes: int = PROBES

    @property
    def needs_index(self) -> bool:
        return len(self.images) > partitions.EXACT_IMAGES and len(self.queries) > FEW_QUERIES

    def task_queries(self) -> int:
        return min(_TASK_QUERIES, _TASK_BYTES // self.space.of(self.images[:1]).nbytes)


def search(job: Job, stage: str, table: Table, question: Question, index: Index | None) -> Edges:
    """The queries' shortlists: nearest first, and -1 where there are no more."""
    if table.has_all_parts():
        return Edges(table, question.images)
    if index and question.needs_index and not index.changes:
        finish_edges(table, _partition_by_partition(job, stage, table, question, index))
        return Edges(table, question.images)
    found = _in_passes(job, stage, table.scratch("passes"), question, index)
    return write_edges(table, question.images, Shortlists(question.queries, Matches(*found, None)))


def gathered(job: Job, stage: str, table: Table, question: Question) -> Shortlists:
    """What `search` finds, on the driver. It makes an index of its own where that pays."""
    if not question.needs_index:
        return Shortlists(question.queries, Matches(*_in_passes(job, stage, table, question, None), None))
    index = partitions.build_index(job, stage, table.scratch("index"), question.space, question.images)
    return Shortlists.joined([load() for load in search(job, stage, table.scratch("found"), question, index).loaders])


def _partition_by_partition(job: Job, stage: str, table: Table, question: Question, index: Index) -> list[int]:
    """A task's queries lie near each other, and so probe the same lists. Returns the parts' sizes."""
    spans = index.spans(min(question.task_queries(), math.ceil(len(question.images) / 8)))
    homes = index.homes()[question.queries]
    asked = np.bincount(homes, minlength=len(index.centres))
    spans = [span for span in spans if asked[span].any()]
    sizes = [int(asked[span].sum()) for span in spans]
    is_query = job.share(np.bincount(question.queries, minlength=len(question.images)) > 0)
    work = partial(_search_span, table, _Probing.of(job, question, index), is_query)
    by_span = np.split(question.queries[np.argsort(homes, kind="stable")], np.cumsum(sizes[:-1], dtype=int))
    todo = job.planned(table, dict(enumerate(by_span, 1)))
    job.cluster.run(stage, (Task(partial(work, n - 1, spans[n - 1]), sizes[n - 1]) for n in todo))
    return sizes


def _in_passes(job: Job, stage: str, table: Table, question: Question, index: Index | None) -> Nearest:
    """All the queries meet a part of the images in each pass: those of the index, and then the others."""
    space, images, queries, count = question.space, question.images, question.queries, question.count
    passes: list[_Pass] = []
    if index:
        probing = _Probing.of(job, question, index)
        passes = [(queries[:0], partial(_search_lists, probing, span)) for span in index.spans(matrix.BLOCK_ROWS)]
    others = index.others if index else np.arange(len(images))
    for part in _split(others, partitions.EXACT_IMAGES):
        passes.append((part, partial(_search_exactly, space, part, count)))
    batches = _split(queries, 512 if len(images) <= 4 * BLOCK else BLOCK)

    def order(chunk: int) -> Order:
        (candidates, work), asking = passes[chunk // len(batches)], batches[chunk % len(batches)]
        return Order(chunk, images.rows[np.concatenate([candidates, asking])], partial(work, asking), len(asking))

    todo = job.planned(table, dict(enumerate(batches * len(passes))), "images" if len(passes) == 1 else "searches")
    run_orders(job, stage, table, space.columns, len(images), map(order, todo))
    chunks_of_passes = np.arange(len(passes) * len(batches)).reshape(len(passes), -1).tolist()
    found = (joined(table, chunks, queries) for chunks in chunks_of_passes)
    return reduce(nearest_of_both, ((part["neighbours"], part["distances"]) for part in found))


def _split(places: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(places, math.ceil(len(places) / most)) if len(places) else []


@dataclass(frozen=True)
class _Probing:
    reader: Reader
    count: int
    probes: int

    @classmethod
    def of(cls, job: Job, question: Question, index: Index) -> "_Probing":
        probes = max(question.probes, 16 * question.count // LIST_IMAGES)
        return cls(partitions.reader_of(job, index, question.space), question.count, probes)

    def nearest(self, queries: np.ndarray, vectors: np.ndarray, within: range | None = None) -> Nearest:
        """In the lists of all partitions, or of those `within`."""
        quantiser = read_quantiser(self.reader.table)
        lists, distances = quantiser.probes(vectors, self.probes)
        if within:
            lists[(lists < quantiser.starts[within.start]) | (lists >= quantiser.starts[within.stop])] = -1
        return nearest_in_lists(vectors, queries, (lists, distances), self.reader.lists, self.count)


def _search_span(table: Table, probing: _Probing, is_query: Callable[[], np.ndarray], part: int, span: range) -> None:
    images, vectors = map(np.concatenate, zip(*probing.reader.blocks(span), strict=True))
    asking = is_query()[images]
    images, vectors = images[asking], vectors[asking]
    write_part(table, part, Shortlists(images, Matches(*probing.nearest(images, vectors), None)))


def _search_lists(probing: _Probing, span: range, queries: np.ndarray, arrays: Arrays) -> Arrays:
    neighbours, distances = probing.nearest(queries, probing.reader.space.vectors(arrays), span)
    return {"neighbours": neighbours, "distances": distances}


def _search_exactly(space: Space, candidates: np.ndarray, count: int, queries: np.ndarray, arrays: Arrays) -> Arrays:
    """The arrays hold the candidates, then the queries."""
    vectors = space.vectors({name: array[len(candidates) :] for name, array in arrays.items()})
    neighbours, distances = nearest(vectors, queries, space.blocks(arrays, candidates), count)
    return {"neighbours": neighbours, "distances": distances}
