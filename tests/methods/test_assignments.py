from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from distcat.methods import assignments

IDS = st.lists(st.integers(0, 9) | st.integers(2**64 - 4, 2**64 - 1))


@given(IDS, IDS, st.integers(1, 9))
def test_each_id_is_found_at_its_first_place_or_not_at_all(held, wanted, at_once):
    held = sorted(held)
    with patch.object(assignments, "_FOUND_AT_ONCE", at_once):
        found = assignments.find(np.array(held, np.uint64), np.array(wanted, np.uint64))
    assert found.tolist() == [held.index(one) if one in held else -1 for one in wanted]


@given(IDS, IDS)
def test_distinct_values_come_once_and_in_order(some, more):
    found = assignments.distinct(np.array(some, np.uint64), np.array(more, np.uint64))
    assert found.tolist() == sorted({*some, *more})
