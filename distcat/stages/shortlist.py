"""Shortlist: each image's nearest others by their vectors, which are its candidates for matching."""

import numpy as np

from distcat.cluster.job import Job
from distcat.cluster.search import Found, search
from distcat.storage.edges import Inherited
from distcat.storage.images import Images
from distcat.storage.keys import Recipe
from distcat.storage.space import Encoding

SHORTLIST = Recipe("shortlist", 1, ("seed", "shortlist"))


def shortlist(job: Job, images: Images, encoding: Encoding, inherited: Inherited | None = None) -> Found:
    """For the images that inherit no edges."""
    queries, size = inherited.lacking() if inherited else np.arange(len(images)), job.settings.shortlist.size
    table = job.table(SHORTLIST, encoding.weights.name, images.key, queries)
    if not len(queries):
        return Found(table, images, queries, np.zeros((0, size), np.int32), np.zeros((0, size), np.float32))
    with job.stage("shortlist"):
        return search(job, "shortlist", table, encoding.space, images, queries, size)
