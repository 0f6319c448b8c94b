"""Cut: from the edges to categories. Workers coarsen a large graph, and the driver cuts what is left."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from distcat.cluster.graph import Archive
from distcat.cluster.job import Job
from distcat.errors import UsageError
from distcat.features.backbones import backbone_of
from distcat.methods.categorisers import categorise_vectors, check_size, silhouette_k
from distcat.methods.cuts import eigengap, normalised_cuts
from distcat.methods.divided import Graph
from distcat.methods.hierarchy import Hierarchy, build_hierarchy, levels, split
from distcat.methods.passes import gather
from distcat.settings import Settings
from distcat.storage.keys import Recipe
from distcat.storage.rows import without_cache
from distcat.storage.tables import Arrays, Table

TREE = Recipe("tree", 1, ("seed", "cut.similarity"))
CUT = Recipe("cut", 1, ("seed", "cut"))
_SILHOUETTE_IMAGES = 5000


def check_cut(settings: Settings, images: int, what: str) -> None:
    """Refuse a cut that so many images cannot have."""
    if isinstance(k := settings.cut.k, int) and k > max(images, 1):
        raise UsageError(
            f"Cannot make {k:,} categories from {images:,} {what}. Make -k (the setting cut.k) smaller, or auto."
        )
    if not settings.cut.on_graph:
        width = settings.codebook.words + backbone_of(settings.features).widest_vector
        check_size(images, settings.features.embedding_length or width, settings.cut.method)


def cut(job: Job, archive: Archive) -> Table:
    """Each image's `labels`, from the largest category down, `confidence` and `outlier_score`.

    A hierarchy adds the number of categories at each granularity, as `coarser`, `normal` and `finer`.
    """
    images = archive.edges.images

    def compute() -> Arrays:
        check_cut(job.settings, len(images), "different images with features")
        if len(images) < 2:
            none = np.zeros(len(images), np.float32)
            return {"labels": none.astype(np.int32), "confidence": none, "outlier_score": none}
        with job.stage("cut"), threadpool_limits(1), without_cache():
            graph = archive.graph(job, "cut")
            labels, counts = _labels(job, archive, graph)
            labels = _by_size(labels).astype(np.int32)
            sure, stray = archive.judge(job, "cut", graph, labels)
            found = {"labels": labels, "confidence": sure, "outlier_score": stray}
            return found | {level: np.array(count) for level, count in counts.items()}

    return job.table(CUT, archive.edges.table.name).once(compute)


def _labels(job: Job, archive: Archive, graph: Graph) -> tuple[np.ndarray, dict]:
    settings, seed, distance = job.settings.cut, job.settings.seed, job.settings.encode.distance
    edges, space, matrix = archive.edges, archive.encoding.space, cache(partial(gather, graph))
    counts: dict[str, int] = {}
    into: Callable[..., np.ndarray]
    if settings.method == "hierarchy":
        table = job.table(TREE, edges.table.name)
        tree = Hierarchy(
            **table.once(lambda: vars(build_hierarchy(graph, archive.vectors(job, "cut"), seed))).summary()
        )
        counts, into = levels(tree), partial(split, tree, graph, seed=seed)
    elif settings.method == "ncut":
        into = partial(normalised_cuts, matrix(), seed=seed)
    else:
        into = partial(categorise_vectors, space.of(edges.images), settings=settings, distance=distance, seed=seed)
    if settings.finds_own_k:
        return into(None), counts
    into = cache(into)
    if settings.k == "silhouette":
        sample = space.of(edges.images[:_SILHOUETTE_IMAGES])
        return into(silhouette_k(sample, lambda k: into(k)[: len(sample)], distance, seed)), counts
    if settings.k == "auto":
        return into(counts[settings.granularity] if counts else eigengap(matrix(), seed)), counts
    return into(settings.k), counts


def _by_size(labels: np.ndarray) -> np.ndarray:
    """Number the categories from the largest down, and equal ones by their first member."""
    _, first, members, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -sizes)))[members]
