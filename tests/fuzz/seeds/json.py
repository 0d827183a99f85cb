"""Specs and metadata as tensorlith writes them."""

import tensorlith as ts


def seeds(folder):
    ts.create(folder / "a.zarr", dtype="float32", shape=[10, 20]).result()
    yield (folder / "a.zarr/zarr.json").read_bytes()
