"""Index: a large archive's vectors once more, a partition to a file, so that a search reads only the nearest."""

from distcat.cluster import partitions
from distcat.cluster.job import Job
from distcat.storage.images import Images
from distcat.storage.index import Index
from distcat.storage.keys import Recipe
from distcat.storage.space import Encoding
from distcat.storage.tables import Table

INDEX = Recipe("index", 3, ("seed",))


def index(job: Job, images: Images, encoding: Encoding, earlier: Table | None = None) -> Index | None:
    """An `earlier` one stands while few images have come or gone."""
    if len(images) <= partitions.EXACT_IMAGES:
        return None
    if earlier and earlier.has_all_parts() and (kept := Index(earlier, images)).changes <= partitions.EXACT_IMAGES:
        return kept
    table = job.table(INDEX, encoding.weights.name, images.key)
    if table.has_all_parts():
        return Index(table, images)
    with job.stage("index"):
        return partitions.build_index(job, "index", table, encoding.space, images)
