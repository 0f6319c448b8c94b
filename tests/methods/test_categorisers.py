import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

from distcat.errors import UsageError
from distcat.methods.categorisers import categorise_vectors, check_size, pair_distances, silhouette_k
from distcat.methods.weighting import fit_weights, image_vectors
from distcat.settings import CutSettings, EncodeSettings

WITH_K = ["kmeans", "birch", "agglomerative"]
WITHOUT_K = ["dbscan", "agglomerative_distance"]
TABLE_4 = [
    ("sbin", "birch", "hamming"),
    ("tfidf", "kmeans", "euclidean"),
    ("none", "agglomerative", "correlation"),
    ("none", "agglomerative_distance", "cosine"),
    ("sbin", "dbscan", "correlation"),
    ("none", "kmeans", "euclidean"),
    ("none", "birch", "euclidean"),
    ("sbin", "agglomerative", "cosine"),
    ("none", "dbscan", "correlation"),
    ("tfidf", "birch", "euclidean"),
    ("tfidf", "agglomerative", "correlation"),
    ("none", "agglomerative_distance", "correlation"),
    ("tfidf", "dbscan", "cosine"),
]


def topics(count, weighting="none", distance="euclidean"):
    """Vectors, classes and word counts of 30 images a topic."""
    rng = np.random.default_rng(0)
    classes = np.arange(30 * count) % count
    counts = rng.poisson(np.where(np.arange(20 * count) // 20 == classes[:, None], 8, 0.02)).astype(np.float32)
    settings, histograms = EncodeSettings(weighting=weighting, distance=distance), csr_array(counts)
    vectors = image_vectors(histograms, np.empty((len(counts), 0)), fit_weights(histograms, settings), settings)
    return vectors, classes, counts


def categorise(vectors, method, k=None, distance="euclidean", **options):
    return categorise_vectors(
        vectors, k if method in WITH_K else None, CutSettings(method=method, **options), distance, 0
    )


@pytest.mark.parametrize(("weighting", "method", "distance"), TABLE_4)
def test_every_row_of_table_4_finds_plain_topics(weighting, method, distance):
    vectors, classes, _ = topics(4, weighting, distance)
    labels = categorise(vectors, method, 4, distance)
    grouped = np.bincount(labels)[labels] > 1
    assert grouped.mean() >= (0.5 if method == "dbscan" else 1)
    assert adjusted_rand_score(classes[grouped], labels[grouped]) == 1


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "correlation", "hamming"])
def test_pair_distances_are_the_true_ones(distance):
    vectors, _, counts = topics(2, "sbin", distance)
    expected = squareform(pdist((counts > 0).astype(float), distance)) * (40 if distance == "hamming" else 1)
    assert pair_distances(vectors, distance) == pytest.approx(expected, abs=1e-5)


def test_hierar2_cuts_at_a_share_of_the_largest_true_distance():
    vectors, _, counts = topics(3, distance="cosine")
    pairs = pdist(counts, "cosine")
    expected = fcluster(linkage(pairs, "average"), 0.09 * pairs.max(), "distance")
    assert 3 < expected.max() < 80
    assert (
        adjusted_rand_score(expected, categorise(vectors, "agglomerative_distance", None, "cosine", threshold=0.09))
        == 1
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", WITH_K + WITHOUT_K)
@given(images=st.integers(1, 70), k=st.integers(1, 20), width=st.integers(1, 6), scale=st.sampled_from([1e-4, 1, 1e3]))
def test_ties_and_copies_still_give_k_labels_from_zero(method, images, k, width, scale):
    vectors = (np.random.default_rng(images).integers(0, 2, (images, width)) * scale).astype(np.float32)
    labels = categorise(vectors, method, k)
    distinct, copy_of = np.unique(vectors, axis=0, return_inverse=True)
    assert set(labels) == set(range(min(k, len(distinct)) if method in WITH_K else labels.max() + 1))
    if method != "dbscan":  # where equal rows may each be noise
        assert len(set(zip(copy_of, labels, strict=True))) == len(distinct)


def test_birch_narrows_its_leaves_until_there_are_k():
    vectors = np.array([[0], [0.01], [0.02], [100], [100.5]], np.float32)
    assert adjusted_rand_score(categorise(vectors, "birch", 3), [0, 0, 0, 1, 2]) == 1


def test_a_method_that_needs_k_asks_for_it():
    with pytest.raises(UsageError, match="-k"):
        categorise(np.eye(3, dtype=np.float32), "kmeans")


@pytest.mark.parametrize("method", ["birch", "agglomerative", *WITHOUT_K])
def test_quadratic_methods_refuse_a_large_archive_and_name_one_that_fits(method):
    check_size(9000, 1024, method)
    with pytest.raises(UsageError, match="kmeans or hierarchy"):
        check_size(100_000, 1024, method)


def test_only_the_graph_methods_take_millions_of_images():
    check_size(5_000_000, 1024, "hierarchy")
    with pytest.raises(UsageError, match="to hierarchy"):
        check_size(5_000_000, 1024, "kmeans")


@pytest.mark.parametrize("count", [2, 7, 13])
def test_silhouette_finds_the_number_of_topics_in_few_cuts(count):
    vectors, tried = topics(count, distance="cosine")[0], []

    def cut(k):
        tried.append(k)
        return categorise(vectors, "agglomerative", k, "cosine")

    assert silhouette_k(vectors, cut, "cosine", 0) == count
    assert len(tried) == len(set(tried)) <= 20


@pytest.mark.parametrize("vectors", [np.eye(2), np.ones((9, 2))])
def test_silhouette_gives_one_category_where_it_is_undefined(vectors):
    assert silhouette_k(vectors, lambda k: categorise(vectors, "kmeans", k), "euclidean", 0) == 1
