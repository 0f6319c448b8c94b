from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import threadpool_info, threadpool_limits

from distcat.methods.codebook import learn_codebook, minibatch, nearest_words
from distcat.methods.descriptors import unit_vectors
from distcat.settings import CodebookSettings

METHODS = get_args(CodebookSettings.model_fields["method"].annotation)


def noise(rows, width=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (rows, width), np.uint8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@given(rows=st.integers(1, 40), distinct=st.integers(1, 40), words=st.integers(2, 30), binary=st.booleans())
def test_any_sample_gives_repeatable_unit_words(method, rows, distinct, words, binary):
    sample, settings = noise(distinct)[np.arange(rows) % distinct], CodebookSettings(method=method, words=words)
    codebook = learn_codebook(sample, settings, 3, binary=binary)
    assert codebook.shape == (min(rows, words), 128 if binary else 16)
    assert codebook.dtype == np.float32
    assert np.linalg.norm(codebook, axis=1) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(codebook, learn_codebook(sample, settings, 3, binary=binary))


@pytest.mark.parametrize("method", ["minibatch", "kmeans", "som"])
def test_learned_words_fit_better_than_drawn_ones_and_those_better_than_noise(method):
    rng = np.random.default_rng(0)
    sample = (rng.normal(0, 20, (30, 32))[rng.integers(30, size=5000)] + rng.normal(0, 12, (5000, 32))).astype(np.int8)

    def error(method):
        codebook = learn_codebook(sample, CodebookSettings(method=method, words=64), 0, binary=False)
        return 1 - (unit_vectors(sample, binary=False) @ codebook.T).max(axis=1).mean()

    assert error(method) / 0.8 < error("random_descriptors") < error("random_noise")


@pytest.mark.parametrize("method", METHODS)
def test_binary_descriptors_go_to_the_word_with_the_fewest_differing_bits(method):
    sample = noise(200)
    codebook = learn_codebook(sample, CodebookSettings(method=method, words=20), 0, binary=True)
    assert len(np.unique(np.abs(codebook))) == 1
    differing = np.bitwise_count(sample[:, None] ^ np.packbits(codebook > 0, axis=1)).sum(axis=2)
    assert np.array_equal(
        differing[np.arange(200), nearest_words(sample, codebook, binary=True)], differing.min(axis=1)
    )


def test_every_word_of_the_largest_codebook_can_be_found():
    words = noise(65_535)
    found = nearest_words(words[::-300], unit_vectors(words, binary=False), binary=False)
    assert found.dtype == np.uint16
    assert np.array_equal(found, np.arange(65_535)[::-300])


def test_no_descriptors_give_no_words():
    assert nearest_words(noise(0), unit_vectors(noise(4), binary=True), binary=True).shape == (0,)


def test_learning_keeps_to_one_thread_whatever_the_caller_allows(monkeypatch):
    seen, real = [], MiniBatchKMeans.fit

    def fit(*arguments, **options):
        seen.extend(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp")
        return real(*arguments, **options)

    monkeypatch.setattr(MiniBatchKMeans, "fit", fit)
    with threadpool_limits(2, "openmp"):
        minibatch(noise(100).astype(np.float32), 4, 0)
    assert set(seen) == {1}
