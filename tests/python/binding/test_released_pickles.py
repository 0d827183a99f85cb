"""Pickles that release 2e5936a wrote still load, and public names keep their modules.

released_pickles.json is what this file prints when it runs with that release. Pickles that hold a
path have protocol 0, which is text, so that the folder can be replaced.
"""

import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl

RELEASED = Path(__file__).with_name("released_pickles.json")
ROWS = [[1, 2, 3], [4, 5, 6]]


def examples(folder):
    group = tl.open_group(folder, create=True).result()
    group.attrs["title"] = "scan"
    codec = tl.CodecSpec({"driver": "zarr3", "codecs": ["gzip"]})
    group.create_array("a", dtype="int16", shape=[2, 3], fill_value=7, codec=codec)[...] = ROWS
    array = tl.open(f"{folder}/a").result()
    context = tl.Context({"cache_pool": {"total_bytes_limit": 1000}})
    transform = tl.IndexTransform(input_shape=[4, 5])[[0, 2], 1:]
    return {
        "array": array,
        "view": array[1, ::2],
        "cast": array.astype("float32"),
        "array in memory": tl.array(ROWS).label["y", "x"],
        "numpy view": tl.array(ROWS).np,
        "spec": array.spec(),
        "bound spec": array.spec(retain_context=True),
        "open mode": tl.OpenMode(create=True),
        "store": array.kvstore,
        "store spec": array.kvstore.spec(),
        "key range": tl.KvStore.KeyRange("a", "b"),
        "read result": tl.KvStore.ReadResult("value", b"x"),
        "group": group,
        "attributes": group.attrs,
        "context": context,
        "context spec": context.spec,
        "schema": tl.Schema(dtype="float32", shape=[2], fill_value=1.5),
        "layout": array.chunk_layout,
        "grid": array.chunk_layout.read_chunk,
        "codec": array.codec,
        "transform": transform,
        "output map": transform.output[1],
        "method": tl.OutputIndexMethod.array,
        "domain": tl.IndexDomain(shape=[2], labels=["x"]),
        "dim": tl.Dim(1, 5, label="x"),
        "expression": tl.d["x"][1:3].translate_to[0],
        "unit": tl.Unit("4nm"),
        "dtype": tl.bfloat16,
        "error": tl.NotFoundError("gone"),
        "warning": tl.ConversionWarning("rounded"),
    }


def modules():
    named = {name: getattr(tl, name) for name in tl.__all__}
    return {name: x.__module__ for name, x in named.items() if getattr(x, "__name__", "") == name}


def observed(value):
    if isinstance(value, tl.TensorStore):
        return value.dtype, value.domain, value.read().result().tolist()
    if isinstance(value, tl.NumpyView):
        return np.asarray(value).tolist()
    if isinstance(value, tl.Group):
        return dict(value.attrs), observed(value["a"])
    if isinstance(value, tl.KvStore):
        return value.url, sorted(value.list().result())
    if isinstance(value, tl.Context):
        return value["cache_pool"].to_json()
    return dict(value) if isinstance(value, tl.Attributes | dict) else (type(value), repr(value))


@pytest.fixture(scope="module")
def released():
    return json.loads(RELEASED.read_text())


def test_pickles_load(released, tmp_path):
    expected = examples(str(tmp_path))
    assert released["pickles"].keys() == expected.keys()
    for name, text in released["pickles"].items():
        loaded = pickle.loads(text.replace("FOLDER", str(tmp_path)).encode("latin-1"))
        assert observed(loaded) == observed(expected[name]), name


def test_functions_and_classes_are_where_pickles_look_for_them(released):
    assert released["modules"].items() <= modules().items()


def dump(value, folder):
    protocol = 0 if folder.encode() in pickle.dumps(value) else 4
    return pickle.dumps(value, protocol).decode("latin-1").replace(folder, "FOLDER")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pickles = {name: dump(value, folder) for name, value in examples(folder).items()}
    print(json.dumps({"pickles": pickles, "modules": modules()}, indent=1))
