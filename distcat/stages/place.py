"""Place: put new images into a finished result, by the same shortlist and match, and leave the rest as it is."""

from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from distcat.methods.graph import Matches, similarity_matrix
from distcat.methods.placement import place
from distcat.stages.cut import Categories, judged
from distcat.stages.dedupe import Groups
from distcat.stages.encode import centred_space, encode
from distcat.stages.graph import Graph, find_matches, grown_output
from distcat.stages.job import Job, Selection
from distcat.storage.outputs import SHARD_ROWS


def place_new(job: Job, groups: Groups, earlier: pd.DataFrame, graph: Graph, categories: Categories) -> None:
    """Store the grown graph and its categories, where a later run of the grown archive finds them done.

    `earlier` has the `path`, `hash` and `node` of the result's files.
    """
    images, old = groups.images, graph.nodes
    # A copy of an image that has a node shares that node, even if it is now the better copy.
    known = groups.files.loc[groups.files["image"] >= 0, ["hash", "image"]].merge(
        earlier.loc[earlier["node"] >= 0, ["hash", "node"]].drop_duplicates("hash"), on="hash"
    )
    node_of = known.groupby("image")["node"].min().reindex(range(len(images)), fill_value=-1).to_numpy(copy=True)
    new = images[node_of < 0]
    node_of[node_of < 0] = len(old) + np.arange(len(new))
    parts = zip((old.rows, old.seeds, old.counts), (new.rows, new.seeds, new.counts), strict=True)
    grown = Graph(job.settings, Selection(images.features, *map(np.concatenate, parts)), node_of, graph.learned_from)

    started = 0
    if len(new):
        # Every image of the later shards is encoded, since a shard is encoded once and any may become a node.
        later = groups.files["row"][groups.files["count"] > 0].to_numpy()
        later = later[later // SHARD_ROWS > grown.founders.rows.max() // SHARD_ROWS]
        space = encode(job, grown.founders, np.union1d(later, grown.later_rows))
        found = find_matches(job, space, grown.nodes, first=len(old))
        with job.stage("place"), threadpool_limits(1):
            matches = _stacked(graph.read_matches(), found)
            grown.store(matches)
            labels = np.concatenate([categories.labels, np.full(len(new), -1, np.int32)])
            space = centred_space(grown.founders, job.settings)
            labels = place(matches, labels, space.read(new.rows), job.settings.cut, job.settings.seed)
            started = labels.max() - categories.labels.max()
            matrix, vectors = similarity_matrix(matches, job.settings.cut), partial(space.read, grown.nodes.rows)
            # The hierarchy's levels were those of the smaller archive.
            categories = judged(matches, matrix, vectors, labels, np.zeros(0, int))
            grown.output("cut").finish(0, vars(categories))
    grown_output(job.settings, images).finish(0, grown.layout())
    came, left = (pd.Index(a["path"]).get_indexer(b["path"]) < 0 for a, b in permutations([earlier, groups.files]))
    job.progress.note(
        f"New files: {came.sum():,}. Files gone: {left.sum():,}. "
        f"New images, not counting copies: {len(new):,}. New categories: {started:,}."
    )


def _stacked(first: Matches, second: Matches) -> Matches:
    lists = zip(vars(first).values(), vars(second).values(), strict=True)
    return Matches(*(None if a is None else np.vstack([a, b]) for a, b in lists))  # type: ignore[arg-type]
