"""Cut: from the gathered graph to categories, on the driver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from distcat.errors import UsageError
from distcat.memory import release_freed
from distcat.methods.categorisers import categorise_vectors, check_size, silhouette_k
from distcat.methods.confidence import confidence, outlier_scores
from distcat.methods.cuts import eigengap, normalised_cuts
from distcat.methods.graph import Matches, similarity_matrix
from distcat.methods.groups import Blocks
from distcat.methods.hierarchy import Hierarchy, build_hierarchy, levels, split
from distcat.settings import Settings
from distcat.stages.encode import centred_space, stored_space
from distcat.stages.graph import Graph
from distcat.stages.job import Job
from distcat.storage.rows import drop_cache, take

_LEVELS = ("coarser", "normal", "finer")
_SILHOUETTE_IMAGES = 5000
_WHOLE_VECTOR = 1536  # No network's class token is longer.


@dataclass(frozen=True)
class Categories:
    """A value for each node of the graph."""

    labels: np.ndarray
    confidence: np.ndarray
    outlier_score: np.ndarray
    level_counts: np.ndarray  # The number of categories at each granularity; empty where there is no hierarchy.

    @property
    def levels(self) -> dict[str, int]:
        return dict(zip(_LEVELS, self.level_counts.tolist(), strict=False))


def check_cut(settings: Settings, images: int, what: str) -> None:
    """Refuse a cut that so many images cannot have."""
    if isinstance(k := settings.cut.k, int) and k > max(images, 1):
        raise UsageError(
            f"Cannot make {k:,} categories from {images:,} {what}. Make -k (the setting cut.k) smaller, or auto."
        )
    if not settings.cut.on_graph:
        whole = _WHOLE_VECTOR if settings.features.kind == "dinov2" else 0
        check_size(images, settings.codebook.words + whole, settings.cut.method)


def cut(job: Job, graph: Graph) -> Categories:
    """Categories are numbered from the largest down."""
    output = graph.output("cut")
    if output.has():
        return Categories(**output.summary())
    check_cut(job.settings, len(graph.nodes), "different images with features")
    with job.stage("cut"), threadpool_limits(1), _without_cache():
        if len(graph.nodes) < 2:
            none = np.zeros(len(graph.nodes), np.float32)
            categories = Categories(none.astype(np.int32), none, none, np.zeros(0, int))
        else:
            vectors = partial(centred_space(graph.founders, job.settings).read, graph.nodes.rows)
            matrix = similarity_matrix(graph.matches, job.settings.cut)
            labels, counts = _labels(job, graph, matrix, vectors())
            categories = judged(graph.matches, matrix, vectors, _by_size(labels), counts)
        output.finish(0, vars(categories))
        return categories


@contextmanager
def _without_cache() -> Iterator[None]:
    """The driver's memory peaks from here on, and it reads no chunk twice."""
    drop_cache()
    release_freed()
    yield
    drop_cache()


def judged(
    matches: Matches, matrix: csr_array, vectors: Callable[[], Blocks], labels: np.ndarray, counts: np.ndarray
) -> Categories:
    """The labels with each node's confidence and outlier score."""
    sure, stray = confidence(matrix, vectors, labels), outlier_scores(matches)
    return Categories(labels.astype(np.int32), sure.astype(np.float32), stray.astype(np.float32), counts)


def _labels(job: Job, graph: Graph, matrix: csr_array, blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    def vectors(count: int | None = None) -> np.ndarray:
        space = stored_space(graph.founders, job.settings)
        return space.vectors(take(space.columns, graph.nodes.rows[:count]))

    settings, seed, distance = job.settings.cut, job.settings.seed, job.settings.encode.distance
    counts = np.zeros(0, int)
    into: Callable[..., np.ndarray]
    own_choice: Callable[[], int | None] = partial(eigengap, matrix, seed)
    if settings.method == "hierarchy":
        tree = Hierarchy(**graph.output("tree").once(lambda: vars(build_hierarchy(matrix, blocks, seed))))
        counts = np.array([levels(tree)[level] for level in _LEVELS])
        into, own_choice = partial(split, tree, matrix, seed=seed), lambda: levels(tree)[settings.granularity]
    elif settings.method == "ncut":
        into = partial(normalised_cuts, matrix, seed=seed)
    else:
        into = partial(categorise_vectors, vectors(), settings=settings, distance=distance, seed=seed)
    if settings.finds_own_k:
        return into(None), counts
    into = cache(into)
    if settings.k == "silhouette":
        sample = vectors(_SILHOUETTE_IMAGES)
        return into(silhouette_k(sample, lambda k: into(k)[: len(sample)], distance, seed)), counts
    return into(own_choice() if settings.k == "auto" else settings.k), counts


def _by_size(labels: np.ndarray) -> np.ndarray:
    """Number the categories from the largest down, and equal ones by their first member."""
    _, first, members, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -sizes)))[members]
