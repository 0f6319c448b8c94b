import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from distcat.storage.npz import read_npz, values_start

KINDS = arrays.scalar_dtypes() | arrays.unicode_string_dtypes() | arrays.byte_string_dtypes()
ARRAYS = arrays.arrays(KINDS, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))


@settings(max_examples=100)
@given(st.dictionaries(st.text("ab_", min_size=1), ARRAYS | ARRAYS.map(np.transpose)), st.binary(max_size=4))
def test_arrays_are_read_as_numpy_reads_them(held, following):
    np.savez(file := io.BytesIO(), **held)
    found = read_npz(file.getvalue() + following)
    assert list(found) == list(held)
    for name, expected in np.load(io.BytesIO(file.getvalue())).items():
        own = found[name]
        assert (own.dtype, own.shape, own.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
        assert own.flags.writeable and own.flags.aligned


def test_an_array_may_hold_an_archive():
    np.savez(inner := io.BytesIO(), other=np.arange(3))
    np.savez(file := io.BytesIO(), first=np.frombuffer(inner.getvalue(), np.uint8), second=np.arange(2))
    found = read_npz(file.getvalue())
    assert found["first"].tobytes() == inner.getvalue() and found["second"].tolist() == [0, 1]


@given(st.text("ab_", min_size=1), arrays.arrays(KINDS | arrays.array_dtypes(allow_subarrays=True), 3))
def test_an_array_is_found_where_its_values_start(name, array):
    np.savez(file := io.BytesIO(), **{name: array})
    assert file.getvalue()[values_start(name, array) :].startswith(array.tobytes())
