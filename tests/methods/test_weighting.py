from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist

from distcat.methods.weighting import count_words, fit_weights, image_vectors
from distcat.settings import EncodeSettings, Weighting

COUNTS = np.random.default_rng(0).poisson(np.linspace(0.4, 1.8, 10), (30, 10)).astype(np.float32)
TFIDF = COUNTS * np.log(1 + 30 / (COUNTS > 0).sum(axis=0))
FORMULAS = {
    "none": COUNTS,
    "l1": COUNTS / COUNTS.sum(axis=1)[:, None],
    "l2": COUNTS / np.linalg.norm(COUNTS, axis=1)[:, None],
    "sbin": COUNTS > 0,
    "tfidf": TFIDF,
    "tfidf2": COUNTS * np.log(1 + COUNTS.sum() / COUNTS.sum(axis=0)),
    "tfnorm": COUNTS / COUNTS.sum(axis=1)[:, None],
    "tfidfnorm": TFIDF / TFIDF.sum(axis=1)[:, None],
}


def encode(counts, whole=None, fit_on=None, **options):
    settings = EncodeSettings(**options)
    weights = fit_weights(csr_array(counts if fit_on is None else fit_on), settings)
    return image_vectors(csr_array(counts), np.empty((len(counts), 0)) if whole is None else whole, weights, settings)


def test_padding_is_not_counted_and_the_words_stay_untouched():
    words = np.array([[2, 0, 2], [1, 1, 1], [3, 0, 0]], np.uint16)
    histograms = count_words(words, np.array([3, 0, 1], np.uint16), 4)
    assert histograms.toarray().tolist() == [[1, 0, 2, 0], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert words[0].tolist() == [2, 0, 2]


@pytest.mark.parametrize("weighting", get_args(Weighting))
def test_each_weighting_follows_its_formula(weighting):
    expected = FORMULAS[weighting].astype(float)
    assert encode(COUNTS, weighting=weighting) == pytest.approx(expected, rel=1e-5)
    assert encode(COUNTS, weighting=weighting, unit_variance=True) == pytest.approx(
        expected / expected.std(axis=0), 1e-5
    )


def test_words_are_dropped_before_an_image_is_normalised():
    counts = np.array([[9, 3, 0, 4], [9, 4, 1, 3]], np.float32)
    expected = np.array([[0, 0.6, 0, 0.8], [0, 0.8, 0, 0.6]])
    assert encode(counts, weighting="l2", drop_frequent=0.25, drop_rare=0.25) == pytest.approx(expected)


@pytest.mark.parametrize(("distance", "factor"), [("cosine", 2), ("correlation", 2), ("hamming", 8)])
def test_squared_euclidean_distance_is_the_named_one_over_the_kept_words(distance, factor):
    kept = FORMULAS["sbin"][:, np.argsort(COUNTS.sum(axis=0))[:8]].astype(float)
    vectors = encode(COUNTS, weighting="sbin", distance=distance, drop_frequent=0.2)
    assert pdist(vectors, "sqeuclidean") == pytest.approx(factor * pdist(kept, distance), abs=1e-5)


def test_the_histogram_joins_a_whole_image_vector_at_its_weight():
    counts = np.array([[3, 4], [0, 0]], np.float32)
    vectors = encode(counts, np.eye(2, dtype=np.float16), weighting="l2", histogram_weight=0.75)
    assert vectors == pytest.approx(np.array([[0.8, 0, 0.36, 0.48], [0, 1, 0, 0]]))


@pytest.mark.filterwarnings("error")
@given(
    st.integers(0, 99),
    st.sampled_from(get_args(Weighting)),
    st.booleans(),
    st.sampled_from(["euclidean", "cosine", "correlation"]),
    st.sampled_from([0, 0.3]),
)
def test_a_row_is_finite_and_depends_on_its_own_image_alone(seed, weighting, scaled, distance, rate):
    counts = np.random.default_rng(seed).poisson(rate, (6, 5)).astype(np.float32)
    options = {"weighting": weighting, "unit_variance": scaled, "distance": distance, "fit_on": counts[:3]}
    together = encode(counts, **options)
    assert together.dtype == np.float32
    assert np.isfinite(together).all()
    assert np.array_equal(together, np.concatenate([encode(row[None], **options) for row in counts]))
