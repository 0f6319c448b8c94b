import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from distcat.methods.neighbours import learn_partitions, nearest, nearest_of_both, nearest_partitions


@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 15), st.integers(0, 99))
def test_a_search_in_blocks_equals_the_full_matrix(size, count, block, seed):
    vectors, numbers = np.random.default_rng(seed).normal(size=(size, 6)).astype(np.float32), np.arange(size)
    blocks = [(numbers[start : start + block], vectors[start : start + block]) for start in range(0, size, block)]
    neighbours, distances = nearest(vectors, numbers, blocks, count)

    full, real = cdist(vectors, vectors) + np.diag(np.full(size, np.inf)), min(count, size - 1)
    np.testing.assert_allclose(distances[:, :real], np.sort(full)[:, :real], atol=1e-3)
    np.testing.assert_allclose(np.take_along_axis(full, neighbours[:, :real], 1), distances[:, :real], atol=1e-3)
    assert (neighbours[:, real:] == -1).all()
    assert np.isinf(distances[:, real:]).all()


def test_an_images_cells_are_its_nearest_whatever_its_batch():
    vectors = np.random.default_rng(0).normal(size=(500, 40)).astype(np.float32)
    centres = learn_partitions(vectors, 20, seed=0)
    cells = nearest_partitions(vectors, centres, 3)
    assert (cells[:, 0] == cdist(vectors, centres).argmin(axis=1)).mean() > 0.98
    assert (cells == np.vstack([nearest_partitions(vector[None], centres, 3) for vector in vectors])).all()


@given(st.integers(2, 40), st.integers(1, 12), st.integers(0, 99))
def test_two_searches_join_into_the_search_of_all(size, count, seed):
    vectors, numbers = np.random.default_rng(seed).integers(0, 999, (size, 6)).astype(np.float32), np.arange(size)
    blocks = [(part, vectors[part]) for part in np.array_split(numbers, 2)]
    joined = nearest_of_both(*(nearest(vectors, numbers, [block], count) for block in blocks))
    np.testing.assert_array_equal(joined, nearest(vectors, numbers, blocks, count))
