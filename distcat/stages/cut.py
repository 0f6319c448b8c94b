"""Cut: from the gathered edges to categories, on the driver."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from distcat.cluster.job import Job
from distcat.errors import UsageError
from distcat.features.backbones import backbone_of
from distcat.methods.categorisers import categorise_vectors, check_size, silhouette_k
from distcat.methods.confidence import confidence, outlier_scores
from distcat.methods.cuts import eigengap, normalised_cuts
from distcat.methods.graph import similarity_matrix
from distcat.methods.groups import Blocks
from distcat.methods.hierarchy import Hierarchy, build_hierarchy, levels, split
from distcat.settings import Settings
from distcat.storage.edges import Edges
from distcat.storage.keys import Recipe
from distcat.storage.rows import without_cache
from distcat.storage.space import Encoding, Space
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


def cut(job: Job, encoding: Encoding, edges: Edges) -> Table:
    """Each image's `labels`, from the largest category down, `confidence` and `outlier_score`.

    A hierarchy adds the number of categories at each granularity, as `coarser`, `normal` and `finer`.
    """
    images = edges.images

    def compute() -> Arrays:
        check_cut(job.settings, len(images), "different images with features")
        if len(images) < 2:
            none = np.zeros(len(images), np.float32)
            return {"labels": none.astype(np.int32), "confidence": none, "outlier_score": none}
        with job.stage("cut"), threadpool_limits(1), without_cache():
            vectors = partial(encoding.space.centred(images).read, images)
            matrix = similarity_matrix(edges.matches, job.settings.cut)
            labels, counts = _labels(job, edges, encoding.space, matrix, vectors())
            labels = _by_size(labels)
            return {
                "labels": labels.astype(np.int32),
                "confidence": confidence(matrix, vectors, labels).astype(np.float32),
                "outlier_score": outlier_scores(edges.matches).astype(np.float32),
            } | {level: np.array(count) for level, count in counts.items()}

    return job.table(CUT, edges.table.name).once(compute)


def _labels(job: Job, edges: Edges, space: Space, matrix: csr_array, blocks: Blocks) -> tuple[np.ndarray, dict]:
    settings, seed, distance = job.settings.cut, job.settings.seed, job.settings.encode.distance
    counts: dict[str, int] = {}
    into: Callable[..., np.ndarray]
    own_choice: Callable[[], int | None] = partial(eigengap, matrix, seed)
    if settings.method == "hierarchy":
        stored = job.table(TREE, edges.table.name).once(lambda: vars(build_hierarchy(matrix, blocks, seed)))
        tree = Hierarchy(**stored.summary())
        counts = levels(tree)
        into, own_choice = partial(split, tree, matrix, seed=seed), lambda: counts[settings.granularity]
    elif settings.method == "ncut":
        into = partial(normalised_cuts, matrix, seed=seed)
    else:
        into = partial(categorise_vectors, space.of(edges.images), settings=settings, distance=distance, seed=seed)
    if settings.finds_own_k:
        return into(None), counts
    into = cache(into)
    if settings.k == "silhouette":
        sample = space.of(edges.images[:_SILHOUETTE_IMAGES])
        return into(silhouette_k(sample, lambda k: into(k)[: len(sample)], distance, seed)), counts
    return into(own_choice() if settings.k == "auto" else settings.k), counts


def _by_size(labels: np.ndarray) -> np.ndarray:
    """Number the categories from the largest down, and equal ones by their first member."""
    _, first, members, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -sizes)))[members]
