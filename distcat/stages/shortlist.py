"""Shortlist: each image's nearest others by their vectors, which are its candidates for matching."""

import numpy as np

from distcat.cluster.job import Job
from distcat.cluster.search import Question, search
from distcat.methods.graph import Matches
from distcat.storage.edges import Edges, Inherited, Shortlists, write_edges
from distcat.storage.images import Images
from distcat.storage.index import Index
from distcat.storage.keys import Recipe
from distcat.storage.space import Encoding

SHORTLIST = Recipe("shortlist", 1, ("seed", "shortlist"))


def shortlist(
    job: Job, images: Images, encoding: Encoding, index: Index | None, inherited: Inherited | None = None
) -> Edges:
    """For the images that inherit no edges."""
    if inherited and inherited.is_whole:
        return Edges(inherited.edges.table, images)
    queries = inherited.lacking if inherited else np.arange(len(images))
    table = job.table(SHORTLIST, encoding.weights.name, images.key, queries, index and index.table.name)
    size = job.settings.shortlist.size
    if not len(queries):
        nothing = Matches(np.zeros((0, size), np.int32), np.zeros((0, size), np.float32), None)
        return write_edges(table, images, Shortlists(queries, nothing))
    with job.stage("shortlist"):
        return search(job, "shortlist", table, Question(encoding.space, images, queries, size), index)
