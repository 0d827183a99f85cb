"""DLPack, with NumPy as the other side. tests/extras has PyTorch and JAX."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import tensorlith as ts
from foreign import Foreign, Unversioned


def stored(values):
    spec = {"driver": "zarr3", "kvstore": "memory://"}
    store = ts.open(spec, create=True, dtype=values.dtype, shape=values.shape).result()
    store[...] = values
    return store


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("shape", [(), (0, 3), (4, 6)])
def test_both_ways(dtype, shape):
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    store = stored(values)
    for source in (store, Unversioned(store)):
        np.testing.assert_array_equal(np.from_dlpack(source), values, strict=True)
    out = Foreign(np.ones(shape[::-1], dtype).T)
    assert store.read(out=out).result() is out
    np.testing.assert_array_equal(out.inner, values)
    for kind in (Foreign, Unversioned):
        other = stored(np.ones_like(values))
        other[...] = kind(out.inner)
        np.testing.assert_array_equal(other.read().result(), values)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_types_that_numpy_refuses(name):
    values = (2.0 ** np.arange(6)).astype(getattr(ml_dtypes, name))
    other = stored(np.ones_like(values))
    other[...] = Foreign(stored(values))
    assert other.read().result().tobytes() == values.tobytes()


def test_a_view_with_an_offset_and_negative_strides():
    store, memory = stored(np.arange(6.0).reshape(2, 3)), np.zeros((4, 6))
    store.read(out=Foreign(memory[3:1:-1, 1::2], device=3)).result()  # As if pinned.
    assert memory[3:1:-1, 1::2].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert memory.sum() == 15


def test_refusals():
    store, fixed = stored(np.arange(3.0)), np.zeros(3)
    fixed.flags.writeable = False
    for out in (Foreign(fixed), Unversioned(np.zeros(3)), store):
        with pytest.raises(TypeError, match="read-only"):
            store.read(out=out)
    with pytest.raises(TypeError, match="CPU"):
        store.read(out=Foreign(np.zeros(3), device=2))
    with pytest.raises(TypeError, match="CPU"):
        store.write(Foreign(np.zeros(3), device=2))
    with pytest.raises(TypeError, match="float32"):
        store.read(out=Foreign(np.zeros(3, "f4")))
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(store, copy=False)
    with pytest.raises(BufferError, match="int4"):
        np.from_dlpack(stored(np.zeros(2, ml_dtypes.int4)))


def test_memory_is_given_back():
    values = np.arange(3.0)
    watch = weakref.ref(values)
    capsule = ts._native.dlpack_export(values, "float64", True)
    del values
    assert watch() is not None
    del capsule
    gc.collect()
    assert watch() is None
