"""The shortlists with their scores, gathered on the driver: all that the cut needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distcat.methods.graph import Matches
from distcat.settings import Settings
from distcat.stages.encode import encode, is_encoded
from distcat.stages.job import Job, Selection
from distcat.stages.match import match
from distcat.stages.search import search
from distcat.stages.space import Space
from distcat.storage.outputs import Output, digest


@dataclass(frozen=True)
class Graph:
    """After `add`, the nodes are the earlier nodes and then the new images. Otherwise, the images themselves.

    The matches are nearly all of its size, and are read when first used.
    """

    output: Output
    nodes: Selection
    node_of: np.ndarray  # For each image of the selection that the graph is stored under.
    learned_from: int  # How many nodes, the first, the codebook and the weights were learned from.

    @cached_property
    def matches(self) -> Matches:
        arrays = self.output.load("matches", 0)
        return Matches(arrays["neighbours"], arrays["distances"], arrays.get("scores"))

    @property
    def founders(self) -> Selection:
        return self.nodes[: self.learned_from]

    @property
    def later_rows(self) -> np.ndarray:
        return self.nodes.rows[self.learned_from :]

    def store(self, matches: Matches) -> None:
        self.output.save("matches", 0, {name: array for name, array in vars(matches).items() if array is not None})
        nodes = {"rows": self.nodes.rows, "seeds": self.nodes.seeds, "counts": self.nodes.counts}
        self.output.finish(0, {**nodes, "node_of": self.node_of, "learned_from": np.array(self.learned_from)})


def stored_graph(features: Output, output: Output) -> Graph:
    arrays = output.summary()
    nodes = Selection(features, arrays["rows"], arrays["seeds"], arrays["counts"])
    return Graph(output, nodes, arrays["node_of"], int(arrays["learned_from"]))


def build_graph(job: Job, images: Selection) -> Graph:
    """Runs the codebook, encode, shortlist and match stages, as far as they are not done."""
    output = images.output("graph", job.settings)
    if not output.has():
        matches = find_matches(job, encode(job, images), images) if len(images) else _no_matches(job.settings)
        Graph(output, images, np.arange(len(images)), len(images)).store(matches)
    graph = stored_graph(images.features, output)
    if len(graph.nodes) and not is_encoded(graph.founders, graph.later_rows, job.settings):
        encode(job, graph.founders, graph.later_rows)  # A piece was lost since, and `similar` needs it.
    return graph


def find_matches(job: Job, space: Space, images: Selection, first: int = 0) -> Matches:
    """Shortlist and match for the images from `first` on."""

    def output(stage: str) -> Output:
        whole = images.output(stage, job.settings)
        return job.store.output(stage, digest(whole.path, first)) if first else whole

    with job.stage("shortlist"):
        found = search(job, "shortlist", output("shortlist"), space, images, job.settings.shortlist.size, first)
    scores = match(job, output("match"), images, found) if job.settings.match.enabled else None
    return Matches(found.neighbours, found.distances, scores)


def _no_matches(settings: Settings) -> Matches:
    none = np.zeros((0, settings.shortlist.size), np.float32)
    return Matches(none.astype(np.int32), none, none if settings.match.enabled else None)
