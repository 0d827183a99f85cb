"""`store.np` follows NumPy."""

import itertools

import numpy as np
import pytest
import tensorlith as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import ramp

positions = st.integers(-4, 3)
ends = st.none() | st.integers(-7, 7)
terms = st.one_of(
    positions,
    st.builds(slice, ends, ends, st.sampled_from([None, 1, 2, 5, -1, -2])),
    st.sampled_from([None, ..., True, False, np.int8(1), np.array(-1)]),
    st.lists(positions, max_size=2),
    arrays.arrays("int32", st.sampled_from([(1,), (2,), (3, 1), (1, 2)]), elements=positions),
    arrays.arrays(bool, st.sampled_from([(4,), (5,), (4, 4), (4, 5)])),
)


def stored(values):
    layout = tl.ChunkLayout(chunk_shape=[3] * values.ndim)
    array = tl.create(
        "memory://", dtype=values.dtype, shape=values.shape, chunk_layout=layout
    ).result()
    array[...] = values
    return array.translate_by[-2]


@settings(max_examples=settings().max_examples * 4)
@given(
    st.lists(st.sampled_from([4, 4, 5]), max_size=4), terms | st.lists(terms, max_size=4).map(tuple)
)
def test_reading_and_assigning(shape, key):
    values = ramp(*shape)
    view = stored(values).np
    try:
        expected = values[key]
    except IndexError:
        with pytest.raises(IndexError):
            view[key]
        return
    got = view[key]
    assert type(got) is type(expected)
    np.testing.assert_array_equal(got, expected, strict=True)
    view[key] = values[key] = expected + 1000.0
    np.testing.assert_array_equal(view, values)


def test_it_looks_like_an_ndarray():
    store = stored(ramp(3, 4))
    view = store.np
    assert (len(view), view.shape, view.ndim, view.size, view.dtype) == (
        3,
        (3, 4),
        2,
        12,
        np.dtype("uint16"),
    )
    assert [row.tolist() for row in view] == ramp(3, 4).tolist()
    view[0] = store[0].astype("float64")
    assert view[0, -1] == view[-1, -1] == 12


@pytest.mark.parametrize("key", [-1, np.s_[:-1], np.s_[-2:]])
def test_a_negative_index_on_the_plain_store_points_to_it(key):
    with pytest.raises(IndexError, match=r"store\.np"):
        tl.array([1, 2, 3])[key]


@pytest.mark.parametrize("step", [None, -1, 2, 2**63, -(10**30)])
def test_slices_take_numbers_of_any_size(step):
    values, view = ramp(5), stored(ramp(5)).np
    huge = [None, 2, 2**63 - 1, -(2**63), 10**30, -(10**30)]
    for start, stop in itertools.product(huge, huge):
        assert view[start:stop:step].tolist() == values[start:stop:step].tolist()


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (np.s_[0, -5], IndexError, "index -5 is out of bounds for axis 1 with size 4"),
        (np.s_[[0, 3]], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        (np.ones(2, bool), IndexError, "did not match axis 0 with size 3"),
        (np.s_[::0], ValueError, "step cannot be zero"),
        (np.s_[[0, 0] : [1, 1]], TypeError, "slice indices"),
        (1.5, IndexError, "valid indices"),
    ],
)
def test_a_bad_index_raises_what_numpy_raises(key, error, message):
    with pytest.raises(error):
        ramp(3, 4)[key]
    with pytest.raises(error, match=message):
        stored(ramp(3, 4)).np[key]
