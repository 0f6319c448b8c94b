import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from distcat.methods.ivf import Quantiser, learn_lists, learn_partitions, nearest_in_lists, nearest_partition
from distcat.methods.neighbours import nearest, nearest_of_both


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


def test_an_images_partition_is_its_nearest_whatever_its_batch():
    vectors = np.random.default_rng(0).normal(size=(500, 40)).astype(np.float32)
    centres = learn_partitions(vectors, 20, seed=0)
    homes = nearest_partition(vectors, centres)
    assert (homes == cdist(vectors, centres).argmin(axis=1)).mean() > 0.98
    assert (homes == np.concatenate([nearest_partition(vector[None], centres) for vector in vectors])).all()


def test_partitions_that_lie_near_each_other_follow_each_other():
    random = np.random.default_rng(0)
    vectors = (100 * np.eye(4)[random.integers(4, size=2000)] + random.normal(size=(2000, 4))).astype(np.float32)
    assert np.count_nonzero(np.diff(learn_partitions(vectors, 40, seed=0).argmax(axis=1))) == 3


@given(st.integers(1, 9), st.integers(0, 99))
def test_a_search_in_lists_equals_the_search_of_the_lists_that_each_query_probes(probes, seed):
    vectors, numbers = np.random.default_rng(seed).normal(size=(600, 6)).astype(np.float32), np.arange(600)
    lists, centres = learn_lists(vectors, seed)
    probed, reaches = Quantiser(centres[:2], centres, np.array([0, 2, len(centres)])).probes(vectors[:40], probes)
    nearest_first = np.argsort(cdist(vectors[:40], centres))[:, :probes]
    np.testing.assert_array_equal(probed[:, : len(centres)], nearest_first)

    def read(wanted):
        return ((number, numbers[lists == number], vectors[lists == number]) for number in wanted)

    _, distances = nearest_in_lists(vectors[:40], numbers[:40], (probed, 0 * reaches.clip(max=1)), read, 7)
    allowed = (lists[None, :, None] == probed[:, None]).any(axis=2) & (numbers != numbers[:40, None])
    np.testing.assert_allclose(distances, np.sort(np.where(allowed, cdist(vectors[:40], vectors), np.inf))[:, :7], 1e-3)


@given(st.integers(2, 40), st.integers(1, 12), st.integers(0, 99))
def test_two_searches_join_into_the_search_of_all(size, count, seed):
    vectors, numbers = np.random.default_rng(seed).integers(0, 999, (size, 6)).astype(np.float32), np.arange(size)
    blocks = [(part, vectors[part]) for part in np.array_split(numbers, 2)]
    joined = nearest_of_both(*(nearest(vectors, numbers, [block], count) for block in blocks))
    np.testing.assert_array_equal(joined, nearest(vectors, numbers, blocks, count))


def test_lists_that_lie_far_beyond_a_querys_candidates_are_not_read():
    random, numbers, asked = np.random.default_rng(0), np.arange(2000), set()
    vectors = (50 * np.eye(4)[numbers % 4] + random.normal(size=(2000, 4))).astype(np.float32)
    lists, centres = learn_lists(vectors, 0)

    def read(wanted):
        asked.update(wanted.tolist())
        return ((number, numbers[lists == number], vectors[lists == number]) for number in wanted)

    probes = Quantiser(centres[:1], centres, np.array([0, len(centres)])).probes(vectors[::4], len(centres))
    found, _ = nearest_in_lists(vectors[::4], numbers[::4], probes, read, 50)
    assert len(asked) < len(centres) / 2
    assert (found % 4 == 0).all()


def test_no_partition_takes_in_the_categories_that_outnumber_the_partitions():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(1000, 256))[random.integers(1000, size=12_000)] + random.normal(0, 0.4, (12_000, 256))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    sizes = np.bincount(nearest_partition(vectors, learn_partitions(vectors[:3200], 100, seed=0)))
    assert sizes.max() < 3 * sizes.mean()
