"""Helpers for tests that save and load checkpoints."""

import numpy as np
import tensorlith as ts

FAST = ts.Context({"file_io_sync": False})


def weights(*shape, dtype="f4", seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) / 50).astype(dtype)


def assert_same(found, expected):
    if isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()
    elif isinstance(expected, dict):
        assert type(found) is dict
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        assert isinstance(expected, type(found))
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(found) == repr(expected)


def bare(folder, name):
    """A store that, like a bucket, has no atomic commits."""
    return {"driver": "kvstack", "layers": [{"base": f"file://{folder}/"}], "path": name}
