import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from distcat.methods.locality import neighbourhood_order
from tests.methods.test_hierarchy import archive, shortlists


@given(images=st.integers(1, 400), width=st.integers(1, 5), seed=st.integers(0, 99))
def test_every_image_has_one_place(images, width, seed):
    neighbours = np.random.default_rng(seed).integers(-1, images, (images, width), np.int32)
    assert sorted(neighbourhood_order(neighbours)) == list(range(images))


def test_a_run_of_images_needs_few_others():
    neighbours = shortlists(np.random.default_rng(0).permutation(archive([400] * 10)[0])).neighbours

    def held(order):
        return sum(len(np.unique(neighbours[batch])) for batch in np.split(order, 20))

    assert 4 * held(neighbourhood_order(neighbours)) < held(np.arange(4000))
