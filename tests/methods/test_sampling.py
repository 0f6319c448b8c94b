import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcat.methods.sampling import sample_sizes
from distcat.settings import CodebookSettings


@given(
    st.lists(st.integers(0, 4096), max_size=40),
    st.sampled_from(["samplep", "samplei"]),
    st.floats(1e-6, 1),
    st.integers(2, 5000),
)
def test_the_sample_is_bounded_repeatable_and_never_needlessly_empty(counts, sampling, share, most):
    counts = np.array(counts, np.uint16)
    settings = CodebookSettings(sampling=sampling, share=share, max_sample=most)
    sizes = sample_sizes(counts, settings, 1)
    assert (sizes <= counts).all()
    assert counts.any() <= sizes.sum() <= most
    assert np.array_equal(sizes, sample_sizes(counts, settings, 1))


def test_samplep_gives_every_descriptor_the_same_chance():
    sizes = sample_sizes(np.array([1000, 0, 9000]), CodebookSettings(share=0.2), 0)
    assert sizes.sum() == 2000
    assert sizes == pytest.approx([200, 0, 1800], abs=40)


def test_samplei_thins_images_by_their_count_over_the_mean():
    counts = np.array([8, 40, 100, 52, 300])  # the mean is 100
    assert sample_sizes(counts, CodebookSettings(sampling="samplei"), 0).tolist() == [8, 32, 50, 38, 30]


def test_samplei_draws_a_share_of_the_images():
    sizes = sample_sizes(np.full(100, 40), CodebookSettings(sampling="samplei", share=0.3), 0)
    assert sorted(sizes) == [0] * 70 + [20] * 30


def test_billions_of_descriptors_can_be_sampled():
    assert sample_sizes(np.full(2_000_000, 4096, np.uint16), CodebookSettings(), 0).sum() == 30_000
