"""Saving and loading trees, beside the safetensors library, TensorStore and zarr-python."""

import json
import os
from collections import OrderedDict, namedtuple

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import tensorlith as ts
import tensorstore
import zarr
from support import files
from trees import FAST, assert_same, weights

FORMATS = ["model", "model.safetensors"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("model", {}),
        ("model", {"compress": True}),
        ("model.safetensors", {}),
        ("model.safetensors", {"max_shard_size": "1KB"}),
    ],
)
def test_a_tree_of_everything(tmp_path, name, options):
    big = weights(701, 603)
    tree = {
        "layers": [{"w": big, "tied": big}, {"w": big.T, "some": big[::-3, 5::2]}, {}],
        "repeated": np.broadcast_to(np.arange(3), (4, 3)),
        "scalars": (np.float64(1.5), np.array(7, "i1"), np.True_),
        "empty": OrderedDict(array=np.zeros((0, 3), "f2"), dict={}, list=[], tuple=()),
        "zeros": np.zeros((300, 300)),
        "state": {0: namedtuple("Moments", "mean count")(weights(5), 3), -1: None},
        "values": [2**80, 1.0, -0.0, 1e-320, float("nan"), -float("inf"), "é\0", True, "tensor"],
    }
    ts.save(tree, tmp_path / name, attrs={"note": "x"}, **options)
    loaded = ts.load(tmp_path / name)
    assert_same(loaded, tree)
    assert list(loaded) == list(tree)
    assert loaded["layers"][0]["w"].flags.writeable
    assert loaded["layers"][0]["w"] is loaded["layers"][0]["tied"]
    group = tmp_path if name.endswith("safetensors") else tmp_path / name
    assert ts.open_group(group).result().attrs["note"] == "x"
    assert not list(tmp_path.rglob("*.__lock"))
    for empty in ({}, [], {"step": 1}):
        ts.save(empty, tmp_path / name, **options)
        assert ts.load(tmp_path / name) == empty
        assert len(files(tmp_path)) == 1


def test_zarr_takes_every_fixed_type(tmp_path):
    tree = {name: np.ones(300, ts.dtype(name).numpy_dtype) for name in ts._dtype.NAMES}
    tree = {name: array for name, array in tree.items() if not array.dtype.hasobject}
    tree["text"], tree["time"] = np.array(["a", "bcdéfgh"] * 200), np.arange(200).astype("M8[s]")
    tree["struct"] = np.ones(200, "i2,f8")
    for compress in (False, True):
        ts.save(tree, tmp_path / "all", compress=compress, context=FAST)
        assert_same(ts.load(tmp_path / "all"), tree)
    ts.save({"big": np.arange(3, dtype=">i4")}, tmp_path / "all")
    assert ts.load(tmp_path / "all")["big"].tolist() == [0, 1, 2]


NAMES = ["", ".", "..", "../../up", "/abs", "a/b", "a%2Fb", "zarr.json", "c", "__x", "x.__lock"]
NAMES += [".saving", "~", "a\0b", 'a\\b\n"', "é☃", "A", "a", "x" * 999, "x" * 1000, "|zip:"]


@pytest.mark.parametrize("name", FORMATS)
def test_odd_names_stay_inside(tmp_path, name):
    flat = {key: np.full(2, i) for i, key in enumerate(NAMES)}
    for tree in (flat, {key: {"k": value} for key, value in flat.items()}):
        ts.save(tree, tmp_path / "a" / "b" / name, context=FAST)
        assert_same(ts.load(tmp_path / "a" / "b" / name), tree)
        assert all(file.startswith(f"a/b/{name}") for file in files(tmp_path))
        assert ts.load(tmp_path / "a" / "b" / name, keys=["a\0b"]).keys() == {"a\0b"}


@pytest.mark.parametrize(
    ("tree", "name", "options", "message"),
    [
        (np.zeros(1), "m", {}, "is a dict, a list or a tuple"),
        ({"a": {"b": {1, 2}}}, "m", {}, "'a.b': set is no tensor"),
        ({1.5: 1}, "m", {}, "no str or int"),
        ({"a": np.array([None])}, "m", {}, "'a': it holds objects"),
        ({"a": np.ma.zeros(1)}, "m", {}, "mask"),
        ({"\ud800": 1}, "m", {}, "surrogates"),
        ({"a.b": np.zeros(1), "a": {"b": np.ones(1)}}, "m", {}, 'Two tensors have the name "a.b"'),
        ({1: 1, "1": 2}, "m", {}, 'Two entries have the name "1"'),
        ({"a": ts.Piece(np.zeros(1), [2], [0])}, "m", {}, "Only a save in parts"),
        ({}, "m", {"attrs": {"tensorlith": 1}}, "attrs"),
        ({}, "m", {"max_shard_size": 5}, "needs a path that ends"),
        ({}, "m", {"compres": True}, "unexpected keyword"),
        ({}, "m.safetensors", {"compress": True}, "Only Zarr"),
        ({}, "m.safetensors", {"attrs": {"step": 1}}, "a string"),
        ({"__metadata__": np.zeros(1)}, "m.safetensors", {}, "reserves that name"),
        ({"a": np.zeros(1, "c16")}, "m.safetensors", {}, "no type for complex128"),
        ({"a": np.zeros(3, ml_dtypes.float4_e2m1fn)}, "m.safetensors", {}, '"a"'),
    ],
)
def test_what_is_refused_writes_nothing(tmp_path, tree, name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ts.save(tree, tmp_path / name, **options)
    assert not os.listdir(tmp_path)


def test_the_deepest_tree(tmp_path):
    tree = np.zeros(1)
    for _ in range(32):
        tree = {"a": tree}
    ts.save(tree, tmp_path / "m", context=FAST)
    assert_same(ts.load(tmp_path / "m"), tree)
    with pytest.raises(ValueError, match="deeper than"):
        ts.save([tree], tmp_path / "m")


@pytest.mark.parametrize("name", FORMATS)
def test_choosing_what_to_load(tmp_path, name):
    path, w = tmp_path / name, weights(600, 400)
    tree = {"net": [{"w": w, "n": np.arange(3)}, {"w": -w}], "net.extra": w[0], "step": 5}
    ts.save(tree, path)
    assert_same(ts.load(path, keys=["step"]), {"step": 5})
    assert_same(ts.load(path, keys=["net.1"]), {"net": {1: {"w": -w}}})
    assert ts.load(path, keys="net").keys() == {"net", "net.extra"}
    assert ts.load(path, keys=[]) == {}
    for index in (np.s_[:, -50:], np.s_[7], np.s_[::-2, [3, 1]], np.s_[5:5], np.s_[3, 4]):
        assert_same(ts.load(path, slices={"net.0.w": index})["net"][0]["w"], w[index])
    half = ts.load(path, dtype=ml_dtypes.bfloat16)["net"][0]
    assert_same(half, {"w": w.astype(ml_dtypes.bfloat16), "n": np.arange(3)})
    assert ts.load(path, dtype={"net.0.n": "u1"})["net"][0]["n"].dtype == "u1"
    out = np.zeros((100, 600)).T
    loaded = ts.load(
        path, out={"net": [{"w": out}]}, slices={"net.0.w": np.s_[:, :100]}, dtype="f8"
    )
    assert loaded["net"][0]["w"] is out
    assert_same(out, w[:, :100].astype("f8"))
    for options, error, message in [
        ({"keys": ["ne"]}, FileNotFoundError, 'nothing called "ne"'),
        ({"slices": {"w": 0}}, KeyError, "`slices` has 'w'"),
        ({"slices": {"net.extra": 400}}, IndexError, "net.extra"),
        ({"out": {"net.1.w": out}}, ValueError, "has shape"),
        ({"out": {"net.extra": np.zeros(400)}}, TypeError, "has type"),
        ({"framework": "other"}, ValueError, "framework"),
        ({"framework": "numpy", "device": "cuda"}, ValueError, "no device"),
    ]:
        with pytest.raises(error, match=message):
            ts.load(path, **options)


@pytest.mark.parametrize("name", FORMATS)
def test_training_goes_on_after_the_copy(tmp_path, name):
    w = weights(1000, 1000)
    saving = ts.save_async({"w": w}, tmp_path / name)
    saving.copy.result()
    w[:] = 0
    saving.result()
    assert_same(ts.load(tmp_path / name), {"w": weights(1000, 1000)})


@pytest.mark.parametrize("compress", [False, True])
def test_other_libraries_read_the_zarr(tmp_path, compress):
    rng = np.random.default_rng(1)
    plain = {"f4": weights(515, 333), "f2": weights(70000, dtype="f2"), "tiny": weights(3)}
    plain |= {"noise": rng.integers(0, 256, 5000, "u1"), "zeros": np.zeros(999), "one": weights()}
    tree = {"plain": plain, "bf16": weights(1024, 512, dtype=ml_dtypes.bfloat16)}
    ts.save(tree, tmp_path / "m", compress=compress)
    group = zarr.open_group(tmp_path / "m", mode="r")
    for name, array in plain.items():
        assert_same(group["plain"][name][...], array)
    for name, array in [("bf16", tree["bf16"]), *((f"plain/{k}", v) for k, v in plain.items())]:
        store = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{tmp_path}/m/{name}"})
        assert store.result().read().result().tobytes() == array.tobytes()
    size = sum(file.stat().st_size for file in (tmp_path / "m" / "bf16").iterdir())
    assert tree["bf16"].nbytes / size > (1.45 if compress else 0.99)


def test_a_copy_of_a_checkpoint_is_one(tmp_path):
    tree = {"a": {"zeros": np.zeros((600, 300)), "w": weights(4, 3)}, "step": 3}
    ts.save(tree, tmp_path / "m")
    ts.copy(tmp_path / "m", tmp_path / "copy.zarr")
    assert_same(ts.load(tmp_path / "copy.zarr"), tree)
    (tmp_path / "m" / "a" / "w" / "c.0.0").unlink()
    with pytest.raises(ValueError, match="missing"):
        ts.copy(tmp_path / "m", tmp_path / "damaged.zarr")


def test_damage_is_an_error(tmp_path):
    path = tmp_path / "m"
    ts.save({"w": np.zeros(10)}, path)
    (path / "w" / "c.0").write_bytes(b"\1" + (path / "w" / "c.0").read_bytes()[1:])
    with pytest.raises(ValueError, match=r"DATA_LOSS.*w/c\.0.*checksum"):
        ts.load(path)
    (path / "w" / "c.0").unlink()
    with pytest.raises(ValueError, match="chunk is missing"):
        ts.load(path)
    (path / "w" / "zarr.json").unlink()
    with pytest.raises(ValueError, match=r"DATA_LOSS.*zarr\.json\" is missing"):
        ts.load(path)
    root = (path / "zarr.json").read_text()
    (path / "zarr.json").write_text(root.replace('"version":1', '"version":3'))
    for call in (lambda: ts.load(path), lambda: ts.save({}, path)):
        with pytest.raises(ValueError, match="version 3 of the checkpoint layout"):
            call()
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        ts.load(tmp_path / "nothing")


# The library's name for each type in a header, and when it writes.
TYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32",
    "I32": "int32", "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16",
    "F32": "float32", "F64": "float64", "C64": "complex64", "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu", "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz", "F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
}  # fmt: skip


def test_that_is_every_type_of_the_library():
    header = json.dumps({"x": {"dtype": "?", "shape": [], "data_offsets": [0, 0]}}).encode()
    with pytest.raises(safetensors.SafetensorError) as caught:
        safetensors.deserialize(len(header).to_bytes(8, "little") + header)
    assert set(str(caught.value).split("expected one of")[1].split("`")[1::2]) == set(TYPES)


@pytest.mark.parametrize("code", TYPES)
def test_both_ways_with_the_library(tmp_path, code):
    dtype, path = ts.dtype(TYPES[code]).numpy_dtype, tmp_path / "m.safetensors"
    bits = {"BOOL": 1, "F4": 4}.get(code, 6 if code.startswith("F6_") else 8)
    raw = np.random.default_rng(0).integers(0, 2**bits, (1027, 12 * dtype.itemsize), "u1")
    array, stored = raw.view(dtype), raw
    if bits in (4, 6):
        spread = np.unpackbits(raw.reshape(-1, 1), axis=1, count=bits, bitorder="little")
        stored = np.packbits(spread, bitorder="little")
    ts.save({"odd": np.ones(3, "u1"), "x": np.asfortranarray(array)}, path, context=FAST)
    found = dict(safetensors.deserialize(path.read_bytes()))["x"]
    assert (found["dtype"], found["shape"]) == (code, [1027, 12])
    assert bytes(found["data"]) == stored.tobytes()
    if bits != 6:  # It reads those, but cannot write them.
        name, shape = (f"{dtype}_x2", [1027, 6]) if bits == 4 else (str(dtype), [1027, 12])
        spec = safetensors.TensorSpec(
            dtype=name, shape=shape, data_ptr=stored.ctypes.data, data_len=stored.nbytes
        )
        safetensors.serialize_file({"x": spec}, path)
    assert_same(ts.load(path)["x"], array)


def test_shards_as_other_programs_expect_them(tmp_path):
    tree = {"a": {"x": weights(100), "y": weights(50)}, "big": weights(999), "z": weights(1)}
    ts.save(tree, tmp_path / "model.safetensors", max_shard_size=600, attrs={"format": "pt"})
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    names = [f"model-0000{i}-of-00003.safetensors" for i in (1, 1, 2, 3)]
    assert index["weight_map"] == dict(zip(["a.x", "a.y", "big", "z"], names, strict=True))
    assert index["metadata"]["total_size"] == 4600
    assert_same(safetensors.numpy.load_file(tmp_path / names[0])["a.y"], tree["a"]["y"])
    assert safetensors.safe_open(tmp_path / names[2], "np").metadata() == {"format": "pt"}
    for path in (tmp_path, tmp_path / "model.safetensors.index.json"):
        assert_same(ts.load(path), tree)


def test_a_file_that_another_program_has_edited(tmp_path):
    path = tmp_path / "m.safetensors"
    ts.save({"a": weights(2)}, path)
    assert safetensors.safe_open(path, "np").metadata() is None
    ts.save({"a": {"b": weights(2)}}, path)
    edited = {"a.b": weights(2), "added": weights(3)}
    safetensors.numpy.save_file(edited, path, safetensors.safe_open(path, "np").metadata())
    assert_same(ts.load(path.rename(tmp_path / "renamed.bin")), edited)


def test_zarr_that_has_the_metadata_of_safetensors_is_no_checkpoint(tmp_path):
    ts.save({"a": {"w": np.ones(2)}}, tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match="It is Zarr, but no checkpoint"):
        ts.load(f"{tmp_path}/m.safetensors|virtual_zarr:")


def test_a_lost_chunk_does_not_pass_for_no_checkpoint(tmp_path):
    ts.save({"w": np.zeros(2)}, tmp_path / "m")
    (tmp_path / "m" / "w" / "c.0").unlink()
    with pytest.raises(ValueError, match=r"DATA_LOSS.*w/c\.0") as caught:
        ts.load(tmp_path / "m")
    assert not isinstance(caught.value, FileNotFoundError)
