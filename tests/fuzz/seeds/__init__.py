"""Each module's `seeds(folder)` yields inputs for the fuzzer of its name; `folder` is scratch."""

import ml_dtypes  # noqa: F401  It gives NumPy the names of its types.
import numpy as np
import tensorlith as ts


def bundle(files, head=b""):
    """Joins a mapping of names to bytes into one input, as bundle.c splits it."""
    return head + b"".join(b"\n--8<-- %s\n%s" % (k.encode(), v) for k, v in files.items())


def stored(spec, values, **options):
    """The files of a new array that holds `values`."""
    array = ts.create({"kvstore": "memory://", **spec}, shape=values.shape, **options).result()
    array.write(values).result()
    return keys_of(array.kvstore)


def keys_of(store, prefix=""):
    return {prefix + key.decode(): store[key] for key in store.list().result()}


def ramp(*shape, dtype="uint16"):
    return (np.arange(np.prod(shape)) // 3 % 100).astype(dtype).reshape(shape)


def files_in(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
