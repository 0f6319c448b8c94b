"""Place: put new images into a finished result, by the same shortlist and match, and leave the rest as it is."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from distcat.methods.graph import Matches, similarity_matrix
from distcat.methods.placement import place
from distcat.stages.cut import Categories, judged
from distcat.stages.dedupe import Groups
from distcat.stages.encode import encode
from distcat.stages.graph import Graph, find_matches
from distcat.stages.job import Job, Selection
from distcat.storage.outputs import SHARD_ROWS


def place_new(job: Job, groups: Groups, earlier: pd.DataFrame, graph: Graph, categories: Categories) -> None:
    """Store the enlarged graph under the key of the enlarged archive, and its categories.

    A later run of that archive then finds them done. `earlier` has the `hash`, `row` and `node` of the result's files.
    """
    images, old = groups.images, len(graph.nodes)
    if images.output("graph", job.settings).has():
        return
    # A copy of an image that has a node shares that node, even if it is now the better copy.
    known = groups.files[groups.files["image"] >= 0].merge(
        earlier.loc[earlier["node"] >= 0, ["hash", "node"]], on="hash"
    )
    node_of = known.groupby("image")["node"].min().reindex(range(len(images)), fill_value=-1).to_numpy(copy=True)
    new = images[node_of < 0]
    node_of[node_of < 0] = old + np.arange(len(new))
    parts = zip(
        (graph.nodes.rows, graph.nodes.seeds, graph.nodes.counts), (new.rows, new.seeds, new.counts), strict=True
    )
    nodes, matches = Selection(images.features, *map(np.concatenate, parts)), graph.matches
    graph = Graph(images.output("graph", job.settings), nodes, node_of, graph.learned_from)

    if len(new):
        # Every image of the later shards is encoded, since a shard is encoded once and any may become a node.
        later = groups.files["row"][groups.files["count"] > 0].to_numpy()
        later = later[later // SHARD_ROWS > graph.founders.rows.max() // SHARD_ROWS]
        space = encode(job, graph.founders, np.union1d(later, graph.later_rows))
        found = find_matches(job, space, graph.nodes, first=old)
        with job.stage("place"), threadpool_limits(1):
            lists = zip(vars(matches).values(), vars(found).values(), strict=True)
            matches = Matches(*(None if a is None else np.vstack([a, b]) for a, b in lists))  # type: ignore[arg-type]
            labels = np.concatenate([categories.labels, np.full(len(new), -1, np.int32)])
            labels = place(matches, labels, job.settings.cut, job.settings.seed)
            categories = judged(matches, similarity_matrix(matches, job.settings.cut), labels, categories.level_counts)
        nodes.output("cut", job.settings).finish(0, vars(categories))
    graph.store(matches)
