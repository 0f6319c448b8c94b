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
from distcat.storage.outputs import Arrays, Output

OF_GRAPH = ("graph", "tree", "cut")  # The stages whose outputs have a value for each node.


@dataclass(frozen=True)
class Graph:
    """After `add`, the nodes are the earlier nodes and then the new images. Otherwise, the images themselves.

    All that has a value for each node is stored under the nodes' key, and so cannot be read in another order.
    """

    settings: Settings
    nodes: Selection
    node_of: np.ndarray  # For each of the archive's present images.
    learned_from: int  # How many nodes, the first, the codebook and the weights were learned from.

    @cached_property
    def matches(self) -> Matches:
        """Nearly all of the graph's size, and so read when first used."""
        return self.read_matches()

    @property
    def founders(self) -> Selection:
        return self.nodes[: self.learned_from]

    @property
    def later_rows(self) -> np.ndarray:
        return self.nodes.rows[self.learned_from :]

    def output(self, stage: str) -> Output:
        """For a stage in OF_GRAPH."""
        output = self.nodes.output(stage, self.settings)
        return output.derived(stage, self.learned_from) if len(self.later_rows) else output

    def read_matches(self) -> Matches:
        arrays = self.output("graph").summary()
        return Matches(arrays["neighbours"], arrays["distances"], arrays.get("scores"))

    def store(self, matches: Matches) -> None:
        self.output("graph").finish(0, {name: array for name, array in vars(matches).items() if array is not None})

    def layout(self) -> Arrays:
        nodes = {"rows": self.nodes.rows, "seeds": self.nodes.seeds, "counts": self.nodes.counts}
        return {**nodes, "node_of": self.node_of, "learned_from": np.array(self.learned_from)}


def laid_out(settings: Settings, features: Output, layout: Arrays) -> Graph:
    nodes = Selection(features, layout["rows"], layout["seeds"], layout["counts"])
    return Graph(settings, nodes, layout["node_of"], int(layout["learned_from"]))


def fresh_graph(settings: Settings, images: Selection) -> Graph:
    return Graph(settings, images, np.arange(len(images)), len(images))


def grown_output(settings: Settings, images: Selection) -> Output:
    """Where `add` leaves the layout of the graph that it has grown to hold these images."""
    return images.output("graph", settings).derived("grown")


def build_graph(job: Job, images: Selection) -> Graph:
    """Runs the codebook, encode, shortlist and match stages, as far as they are not done."""
    graph = _grown(job, images) or fresh_graph(job.settings, images)
    if not graph.output("graph").has():
        graph.store(find_matches(job, encode(job, images), images) if len(images) else _no_matches(job.settings))
    if len(graph.nodes) and not is_encoded(graph.founders, graph.later_rows, job.settings):
        encode(job, graph.founders, graph.later_rows)  # A piece was lost since, and `similar` needs it.
    return graph


def _grown(job: Job, images: Selection) -> Graph | None:
    if not (grown := grown_output(job.settings, images)).has():
        return None
    graph = laid_out(job.settings, images.features, grown.summary())
    if graph.output("graph").has():
        return graph
    job.progress.note("The graph that `add` grew is damaged. Sorting all the images afresh.")
    grown.clear()
    return None


def find_matches(job: Job, space: Space, images: Selection, first: int = 0) -> Matches:
    """Shortlist and match for the images from `first` on."""

    def output(stage: str) -> Output:
        whole = images.output(stage, job.settings)
        return whole.derived(stage, first) if first else whole

    with job.stage("shortlist"):
        found = search(job, "shortlist", output("shortlist"), space, images, job.settings.shortlist.size, first)
    scores = match(job, output("match"), images, found) if job.settings.match.enabled else None
    return Matches(found.neighbours, found.distances, scores)


def _no_matches(settings: Settings) -> Matches:
    none = np.zeros((0, settings.shortlist.size), np.float32)
    return Matches(none.astype(np.int32), none, none if settings.match.enabled else None)
