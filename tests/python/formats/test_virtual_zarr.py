"""Safetensors models as Zarr, beside zarr-python and TensorStore."""

import json
import subprocess
import urllib.parse

import fsspec
import numpy as np
import pytest
import tensorlith as tl
import tensorstore
import zarr
from safetensors.numpy import save_file
from support import COMMAND, assert_same_bits, ramp
from weights import NAMES, TYPES, entry, random_bits, raw_file, write_shards

SHARDS = [
    {"rows": ramp(3 * 1733, 1024), "scalar": np.array(2.5), "empty": ramp(0, 3)},
    {"flags": ramp(3, 5) % 3 == 0, "wide": ramp(2, 6_000_000, dtype="uint8")},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("a model"), SHARDS).parent


def references(*args):
    return json.loads(subprocess.check_output([COMMAND, "refs", *args], timeout=60))


def test_the_store_is_a_zarr_group(model):
    root = tl.open_group(f"{model}|virtual_zarr:").result()
    assert (root.driver, dict(root.attrs)) == ("zarr3", {"format": "np"})
    assert list(root) == sorted(SHARDS[0] | SHARDS[1])
    for name, values in (SHARDS[0] | SHARDS[1]).items():
        assert_same_bits(root[name].read().result(), values)
    assert_same_bits(root["rows"][1700:1800, 5].read().result(), SHARDS[0]["rows"][1700:1800, 5])
    assert root["rows"].chunk_layout.read_chunk.shape == (1733, 1024)
    store = root.kvstore
    assert sorted((store / "wide/").list().result()) == [
        *(b"c/0/0", b"c/0/1", b"c/1/0", b"c/1/1", b"zarr.json")
    ]
    for key in ["rows/c/3/0", "rows/c/01/0", "rows/c/0", "rows/c/0/0/", "%72ows/zarr.json", "rows"]:
        assert store.read(key).result().state == "missing"
    with pytest.raises(NotImplementedError, match="only reads"):
        root["flags"].write(True).result()


def test_tensorstore_reads_every_type(tmp_path):
    tensors = {name: random_bits(name, (3, 4)) for name in TYPES}
    save_file(tensors, tmp_path / "m.safetensors")
    store = tl.KvStore.open(
        {"driver": "virtual_zarr", "base": f"{tmp_path}/m.safetensors"}
    ).result()
    theirs = tensorstore.KvStore.open("memory://").result()
    for key in store.list().result():
        theirs[key] = store[key]
    for name, values in tensors.items():
        array = tensorstore.open({"driver": "zarr3"}, kvstore=theirs / f"{name}/").result()
        assert_same_bits(array.read().result(), values)


def test_odd_names_are_escaped(tmp_path):
    save_file({name: np.array(i) for i, name in enumerate(NAMES)}, tmp_path / "m.safetensors")
    root = tl.open_group(f"{tmp_path}|virtual_zarr:").result()
    found = {
        "" if k == "%" else urllib.parse.unquote(k): v.read().result() for k, v in root.items()
    }
    assert found == {name: i for i, name in enumerate(NAMES)}


def test_packed_tensors_show_their_bytes(tmp_path):
    header = {"rows": entry("F4", [2, 4], [0, 4]), "odd": entry("F6_E2M3", [4, 1], [4, 7])}
    (tmp_path / "m.safetensors").write_bytes(raw_file(header, bytes(range(7))))
    root = tl.open_group(f"{tmp_path}|virtual_zarr:").result()
    assert root["rows"].read().result().tolist() == [[0, 1], [2, 3]]
    assert root["odd"].read().result().tolist() == [4, 5, 6]
    assert root["odd"].attrs["safetensors"] == {"dtype": "F6_E2M3", "shape": [4, 1]}


def test_a_replaced_model_is_an_error(tmp_path):
    save_file({"w": ramp(4)}, tmp_path / "m.safetensors")
    array = tl.open(f"{tmp_path}|virtual_zarr:w").result()
    save_file({"a": ramp(2), "w": ramp(4)}, tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match="changed since it was opened"):
        array.read().result()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_zarr_python_reads_the_references(model):
    refs = references(model)
    store = tl.KvStore.open(f"{model}|virtual_zarr:").result()
    assert sorted(key.encode() for key in refs["refs"]) == sorted(store.list().result())
    files = fsspec.filesystem("reference", fo=refs, remote_protocol="file", asynchronous=True)
    root = zarr.open_group(zarr.storage.FsspecStore(files, read_only=True, path=""), mode="r")
    assert sorted(root.array_keys()) == sorted(SHARDS[0] | SHARDS[1])
    for name, values in (SHARDS[0] | SHARDS[1]).items():
        assert_same_bits(np.asarray(root[name][...]), values)
