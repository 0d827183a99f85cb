"""Views in views work up to a limit, and are refused beyond it."""

import numpy as np
import pytest
import tensorlith as ts
from support import create, run_python

# In a process of its own, since the failure is a crash. Reads are large, so that each level splits
# its work, which takes the most stack.
NEST = """
import sys, threading, numpy as np, tensorlith as ts
view = ts.open(sys.argv[1]).result()
def wrap(view, i):
    one = ts.array(np.ones(1, view.dtype.numpy_dtype))
    return {
        "concat": lambda: ts.concat([view[: view.shape[0] - 1], one], 0),
        "cast": lambda: view.astype("i8" if view.dtype == ts.int32 else "i4"),
        "downsample": lambda: ts.downsample(view, [1], "mean"),
    }[sys.argv[2 + i % (len(sys.argv) - 2)]]()
try:
    for depth in range(5000):
        view = wrap(view, depth)
except ValueError as error:
    assert "nested too deeply" in str(error), error
view.schema, view.spec()
assert (view.read().result() == 1).all() and view[7].read().result() == 1
del view
print(depth)
"""


@pytest.mark.parametrize(
    ("kinds", "depth"),
    [("concat", 200), ("downsample", 66), ("cast downsample", 66), ("concat cast", 100)],
)
def test_the_deepest_view_is_read_and_the_next_is_refused(path, kinds, depth):
    create(path, [300_000], [100_000], dtype="int32")[...] = 1
    run = run_python(NEST, path, *kinds.split())
    assert (run.returncode, run.stdout.strip()) == (0, str(depth)), run.stderr


def test_a_layer_that_is_opened_later_counts_too():
    spec = ts.array(np.ones(4, "i4")).spec().to_json()
    for _ in range(60):
        spec = {
            "driver": "downsample",
            "base": spec,
            "downsample_factors": [1],
            "downsample_method": "mean",
        }
    view = ts.concat([ts.Spec(spec)], 0)
    for _ in range(19):
        view = ts.concat([view], 0)
    assert view.read().result().tolist() == [1] * 4
    with pytest.raises(ValueError, match="nested too deeply"):
        ts.concat([view], 0)
