"""The graph and the vectors as the cut takes them: on the driver while they are small, and else in workers' parts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from distcat.cluster import partitions
from distcat.cluster.job import Job
from distcat.methods.confidence import confidence, outlier_scores, remoteness
from distcat.methods.divided import Divided, Graph, Subgraph, Vectors, graph_of, vectors_of
from distcat.methods.graph import similarity_matrix
from distcat.storage import matrix
from distcat.storage.edges import Edges, Shortlists
from distcat.storage.index import Index
from distcat.storage.keys import Recipe
from distcat.storage.space import Encoding, Space
from distcat.storage.tables import Table

MATRIX = Recipe("matrix", 1, ("cut.method", "cut.similarity"))


@dataclass(frozen=True)
class Archive:
    """The images that are sorted, and all that is known of them."""

    encoding: Encoding
    edges: Edges
    index: Index | None

    @cached_property
    def centred(self) -> Space:
        return self.encoding.space.centred(self.edges.images)

    def graph(self, job: Job, stage: str) -> Graph:
        """A part has images that lie near each other, so that most of their edges stay within it."""
        size, spread = len(self.edges.images), job.spread(stage)
        if self.index is None or size <= matrix.BLOCK_ROWS:
            return graph_of(similarity_matrix(self.edges.read(), job.settings.cut))
        images = np.argsort(self.index.homes(), kind="stable").astype(np.int32)
        table, starts = job.table(MATRIX, self.edges.table.name, images), matrix.block_bounds(size)[:-1]
        if missing := sorted(set(range(len(starts))) - table.finished()):
            numbers, scratch = np.argsort(images).astype(np.int32), table.scratch("shuffle")
            blocks = matrix.row_blocks(self.edges, job.settings.cut, numbers, size, scratch, spread)
            spread([partial(_write_part, table, part, blocks[part], starts[part]) for part in missing], images)
            scratch.clear()
        return Divided(size, [partial(_read_part, table, part) for part in range(len(starts))], spread)

    def vectors(self, job: Job, stage: str) -> Vectors:
        """Centred on the archive."""
        images, space = self.edges.images, self.centred
        if self.index is None or len(images) <= matrix.BLOCK_ROWS:
            return vectors_of(len(images), partial(space.read, images))
        reader, others = partitions.reader_of(job, self.index, space), self.index.others
        loaders = [partial(reader.blocks, span) for span in self.index.spans(matrix.BLOCK_ROWS // 2)]
        if len(others):
            loaders.append(partial(space.read, images[others], others))
        return Divided(len(images), loaders, job.spread(stage))

    def judge(self, job: Job, stage: str, graph: Graph, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each image's confidence and outlier score."""
        sure = confidence(graph, self.vectors(job, stage), labels).astype(np.float32)
        edges = self.edges.divided(job.spread(stage)) if len(graph.loaders) > 1 else self.edges.divided()
        return sure, outlier_scores(edges.of_each_image(_remoteness)).astype(np.float32)


def _remoteness(part: Shortlists) -> tuple[np.ndarray, np.ndarray]:
    return part.images, remoteness(part.matches)


def _write_part(table: Table, part: int, rows: Callable[[], csr_array], start: int, images: np.ndarray) -> None:
    subgraph = Subgraph.of(rows(), start, images)
    edges = {"weights": subgraph.matrix.data, "ends": subgraph.matrix.indices, "starts": subgraph.matrix.indptr}
    table.finish(part, edges | {"nodes": subgraph.nodes, "owned": np.array(subgraph.owned)})


def _read_part(table: Table, part: int) -> Subgraph:
    stored = table.summary(part)
    edges = csr_array((stored["weights"], stored["ends"], stored["starts"]), (len(stored["nodes"]),) * 2)
    return Subgraph(stored["nodes"], int(stored["owned"]), edges)
