"""The files of torch.save, as written here with Python's own pickle and zipfile."""

import argparse
import collections
import json
import os
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
import tensorlith as tl
from sites import Site
from support import assert_same_bits, ramp
from weight_files import (
    Global,
    Storage,
    archive_of,
    as_tensors,
    assert_same_tree,
    claimed,
    tensor,
    torch_bytes,
    write_torch,
)

TYPES = ["f4", "f8", "f2", "i8", "i1", "?", "c8", "u2", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
TREE = {
    "model": collections.OrderedDict(
        (f"layers.{i}.w", ramp(3, 5).astype(dtype)) for i, dtype in enumerate(TYPES)
    ),
    "state": {0: {"step": np.array(3, "f4")}, -1: {}},
    "groups": [{"lr": 0.1, "betas": (0.9, 1.0), "fused": None, "amsgrad": False}],
    "empty": np.zeros((0, 4), "f4"),
    "numbers": [-1, 255, 65535, -(2**31), 2**63 - 1, -(2**63), 2**127 + 5, -(2**64), -0.0],
    "special": [float("inf"), float("nan")],
    "é/\0": "ü\0",
}
LAYOUTS = {
    "zip": {},
    "protocol 5": {"protocol": 5},
    "deflated": {"compression": zipfile.ZIP_DEFLATED},
    "big-endian": {"byteorder": "big"},
    "legacy": {"legacy": True},
    "legacy 4": {"legacy": True, "protocol": 4},
}


def written(tmp_path, value, **options):
    (tmp_path / "m.pt").write_bytes(torch_bytes(value, **options))
    return tmp_path / "m.pt"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["m.pt", "last.ckpt"])
def test_the_tree_loads(tmp_path, layout, name):
    path = write_torch(tmp_path / name, TREE, **LAYOUTS[layout])
    loaded = tl.load(path)
    assert_same_tree(loaded, TREE)
    assert list(loaded) == list(TREE)
    array = tl.open_group(path).result()["model.layers.0.w"]
    for again in array, tl.open(array.url).result(), pickle.loads(pickle.dumps(array)):
        assert_same_bits(again.read().result(), TREE["model"]["layers.0.w"])
    with pytest.raises(ValueError, match=r'is a group, not an array.*"empty"'):
        tl.open(path).result()


def views_of(base):
    cube = base[:24000].reshape(20, 30, 40)
    return {
        "whole": base,
        "offset": base[7:1007].reshape(10, 100),
        "permuted": cube.transpose(2, 0, 1),
        "sliced": cube[3:17:2, :, 5:9],
        "sliced and permuted": cube[:, ::7, 1::3].T,
        "one wide": cube[:, 4:5].transpose(1, 2, 0),
        "expanded": np.broadcast_to(cube[0, 0], (6, 5, 40)),
        "overlapping": np.lib.stride_tricks.sliding_window_view(base[:300], 20),
        "element": cube[1, 2, 3, ...],
    }


@pytest.mark.parametrize("layout", ["zip", "legacy", "big-endian", "deflated"])
def test_views_of_one_storage(tmp_path, serve, layout):
    base = np.random.default_rng(0).random(30000, "f4")
    views = views_of(base)
    path = written(tmp_path, {k: tensor(v, base) for k, v in views.items()}, **LAYOUTS[layout])
    assert path.stat().st_size < 1.1 * base.nbytes
    for place in path, f"{Site(tmp_path, serve).url}/m.pt":
        assert_same_tree(tl.load(place), views)
        group = tl.open_group(place).result()
        for name, view in views.items():
            for index in [(..., slice(None, None, -3)), ([0, 0, -1],)] if view.ndim else []:
                assert_same_bits(group[name].np[index], view[index])


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_numpy_arrays_and_python_collections(tmp_path, protocol):
    arrays = {
        "c": ramp(20, 30),
        "f": np.asfortranarray(ramp(3, 4)),
        "big": ramp(5).astype(">f8"),
        "none": np.zeros((2, 0)),
        "best": np.float64(0.25),
    }
    others = {
        "size": Global("torch.Size")((2, 3)),
        "milestones": collections.Counter({30: 1}),
        "state": collections.defaultdict(dict, {1: 2}),
        "old": Global("collections.OrderedDict")([["a", 1]]),
        "parameter": Global("torch._utils._rebuild_parameter")(tensor(ramp(2)), True, None),
    }
    plain = {"size": (2, 3), "milestones": {30: 1}, "state": {1: 2}, "old": {"a": 1}}
    loaded = tl.load(written(tmp_path, arrays | others, protocol=protocol))
    assert_same_tree(loaded, arrays | plain | {"parameter": ramp(2)})


def test_a_lone_tensor_is_called_data(tmp_path):
    assert_same_tree(tl.load(written(tmp_path, tensor(ramp(3)))), {"data": ramp(3)})


def test_nothing_is_called(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(NotImplementedError, match=r"made by posix\.mkdir.*state_dict"):
        tl.load(written(tmp_path, Payload()))
    with pytest.raises(NotImplementedError, match=r'"a\.0" is an object made by posix\.mkdir'):
        tl.load(written(tmp_path, {"a": [Payload()]}))
    assert not (tmp_path / "made").exists()


SOME = Storage(np.ones(4, "f4"))


@pytest.mark.parametrize(
    ("value", "what"),
    [
        (argparse.Namespace(lr=1), "made by argparse.Namespace"),
        ({1, 2}, "a set"),
        (b"x", "a bytes object"),
        ({(1, 2): 3}, "a key that is no string or integer"),
        (np.array(["a"]), "NumPy array of something else"),
        (Global("torch.float32"), "torch.float32"),
        (claimed(SOME, 0, (4,), (1,), {"neg": True}), "conjugated or negated"),
        (Global("torch._utils._rebuild_sparse_tensor")(), "_rebuild_sparse_tensor"),
    ],
)
def test_what_is_not_rebuilt_is_named_and_can_be_left_out(tmp_path, value, what):
    path = written(tmp_path, {"w": tensor(ramp(3)), "other": value, "epoch": 2})
    with pytest.raises(NotImplementedError, match=f'"other" is .*{what}.*"keys"'):
        tl.load(path)
    for job in lambda: tl.copy(path, tmp_path / "m.safetensors"), lambda: tl.diff(path, path):
        with pytest.raises(NotImplementedError, match=f'"other" is .*{what}.*"exclude"'):
            job()
    assert tl.verify(path)["ok"]
    tl.copy(path, tmp_path / "m.safetensors", exclude="other")
    for loaded in tl.load(path, keys=["w", "epoch"]), tl.load(tmp_path / "m.safetensors"):
        assert_same_tree(loaded, {"w": ramp(3), "epoch": 2})


def repeated(levels):
    value = [1] * 10
    for _ in range(levels):
        value = [value] * 10
    return value


def holding_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"w": claimed(SOME, 1, (4,), (1,))}, '"w".*truncated'),
        ({"w": claimed(SOME, 0, (2,), (2**61,))}, '"w".*truncated'),
        ({"w": claimed(SOME, 3, (2,), (-1,))}, '"w".*strides are invalid'),
        ({"w": claimed(SOME, 0, (2**40,), (0,))}, "claim 4398046511104 bytes"),
        ({"a.b": tensor(ramp(1)), "a": {"b": tensor(ramp(1))}}, 'Two tensors have the name "a.b"'),
        (repeated(12), "repeats its values"),
        (holding_itself(), "contains itself"),
    ],
)
@pytest.mark.parametrize("legacy", [False, True])
def test_false_claims_are_refused(tmp_path, value, message, legacy):
    with pytest.raises(ValueError, match=f"m.pt.*{message}"):
        tl.load(written(tmp_path, value, legacy=legacy))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x04\x8e" + b"\xff" * 7 + b"\x0f.", "truncated"),
        (b"\x80\x02Nr\xff\xff\xff\xff.", "memo is too large"),
        (b"\x80\x02h\x05.", "not in its memo"),
        (b"\x80\x02N(R.", "lacks its operands"),
        (b"\x80\x02\x82\x01.", "opcode 0x82"),
        (b"\x80\x02cos\nsy\x1bstem\n.", "control character"),
    ],
)
def test_a_damaged_pickle(tmp_path, data, message):
    (tmp_path / "m.pt").write_bytes(archive_of(data))
    with pytest.raises(ValueError, match=f"m.pt.*{message}"):
        tl.load(tmp_path / "m.pt")


@pytest.mark.parametrize("count", [10, 3 << 20])
def test_a_changed_byte_is_found(tmp_path, count):
    data = bytearray(torch_bytes(as_tensors({"w": np.ones(count, "f4")})))
    data[data.index(np.ones(10, "f4").tobytes()) + 4 * count - 9] ^= 1
    path = tmp_path / "m.pt"
    path.write_bytes(data)
    for job in (
        lambda: tl.load(path),
        lambda: tl.load(path, slices={"w": np.s_[:2]}),
        lambda: tl.copy(path, tmp_path / "m.safetensors"),
    ):
        with pytest.raises(ValueError, match=r"DATA_LOSS.*CRC"):
            job()
    assert [finding["array"] for finding in tl.verify(path)["damaged"]] == ["w"]


@pytest.mark.parametrize("legacy", [False, True])
def test_an_incomplete_or_replaced_file(tmp_path, legacy):
    path = write_torch(tmp_path / "m.pt", {"w": ramp(100)}, legacy=legacy)
    array = tl.open_group(path).result()["w"]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="changed since it was opened"):
        array.read().result()
    with pytest.raises(ValueError, match=r"m.pt.*(cut short|truncated)"):
        tl.load(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    for job in lambda: tl.load(path), lambda: tl.open_group(path).result():
        with pytest.raises(ValueError, match="Git LFS"):
            job()


def test_a_sharded_model(tmp_path, serve):
    tensors = {"a.w": ramp(4, 3), "b.w": ramp(2), "c": ramp(5)}
    files = dict(zip(tensors, ["p-1.bin", "p-2.bin", "p-1.bin"], strict=True))
    for file in set(files.values()):
        write_torch(tmp_path / file, {k: v for k, v in tensors.items() if files[k] == file})
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": files}))
    for place in tmp_path, index, f"{Site(tmp_path, serve).url}/":
        assert_same_tree(tl.load(place), tensors)
        assert list(tl.open_group(place).result()) == list(tensors)
    (tmp_path / "p-2.bin").unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=r"p-2\.bin.*missing"):
        tl.load(tmp_path)


def test_safe_mode_refuses_only_compression(tmp_path):
    assert_same_tree(tl.load(write_torch(tmp_path / "a.pt", TREE), safe=True), TREE)
    with pytest.raises(ValueError, match=r"safe mode.*compressed"):
        tl.load(write_torch(tmp_path / "b.pt", TREE, **LAYOUTS["deflated"]), safe=True)


def test_a_file_that_is_only_named_so(tmp_path):
    tl.save({"w": ramp(3)}, tmp_path / "m.safetensors")
    (tmp_path / "m.safetensors").rename(tmp_path / "m.bin")
    tl.save({"w": ramp(3)}, tmp_path / "folder")
    (tmp_path / "folder").rename(tmp_path / "folder.pt")
    for name in "m.bin", "folder.pt":
        assert_same_tree(tl.load(tmp_path / name), {"w": ramp(3)})
        assert list(tl.open_group(tmp_path / name).result()) == ["w"]


def test_a_zipped_file_is_not_mapped_because_of_its_checksums(tmp_path):
    with pytest.raises(ValueError, match="have a checksum, which would go unchecked"):
        tl.load(write_torch(tmp_path / "a.pt", {"w": ramp(4)}), copy=False)
