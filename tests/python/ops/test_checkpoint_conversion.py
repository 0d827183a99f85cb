"""Copy and diff know a checkpoint, in any format, as save and load do."""

import json
import os

import ml_dtypes
import numpy as np
import pytest
import tensorlith as tl
from copies import copy, step
from safetensors import safe_open
from safetensors.numpy import load_file
from support import files, ramp
from weight_files import assert_same_tree, write_dcp, write_orbax, write_torch

TREE = {
    "model": {"z.w": ramp(40, 30).astype("f4") / 7, "odd ü": np.zeros(3, "f4"), "ids": ramp(9)},
    "groups": [{"lr": 0.1}, {"lr": 0.2, "mask": np.array([True, False])}],
    "step": 7,
}
NAMES = ["groups.1.mask", "model.ids", "model.odd ü", "model.z.w"]
QUICK = tl.Context({"file_io_sync": False})


def save(path, tree):
    tl.save(tree, path, context=QUICK)
    return path


WRITERS = {
    "zarr": save,
    "a.safetensors": save,
    "a.pt": write_torch,
    "dcp": write_dcp,
    "orbax": write_orbax,
}


@pytest.mark.parametrize("source", WRITERS)
def test_any_checkpoint_converts(tmp_path, source):
    path = WRITERS[source](tmp_path / source, TREE)
    for target in tmp_path / "b.safetensors", tmp_path / "b.zarr":
        copy(path, target)
        assert_same_tree(tl.load(target), TREE)
        report = tl.diff(path, target)
        assert report["equal"]
        assert sorted(pair["name"] for pair in report["arrays"]) == NAMES
    assert sorted(load_file(tmp_path / "b.safetensors")) == NAMES


def test_a_flat_model_converts(tmp_path):
    model = TREE["model"] | {"a/b": ramp(2)}
    copy(write_torch(tmp_path / "a.pt", model), tmp_path / "b.safetensors")
    with safe_open(tmp_path / "b.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}
    for part in step("begin", tmp_path / "b.safetensors", tmp_path / "c")["parts"]:
        step("part", tmp_path / "b.safetensors", tmp_path / "c", part=part)
    step("finish", tmp_path / "b.safetensors", tmp_path / "c")
    assert_same_tree(tl.load(tmp_path / "c"), model)


def test_the_tree_survives_a_format_that_does_not_load(tmp_path):
    copy(write_torch(tmp_path / "a.pt", TREE), tmp_path / "v2", format="zarr2")
    assert tl.diff(tmp_path / "a.pt", tmp_path / "v2")["equal"]
    copy(tmp_path / "v2", tmp_path / "v3", format="zarr3")
    assert_same_tree(tl.load(tmp_path / "v3"), TREE)


@pytest.mark.parametrize("source", ["zarr", "a.pt"])
@pytest.mark.parametrize("target", ["b.zarr", "b.safetensors"])
def test_dtype_rounds_floats_and_leaves_the_rest(tmp_path, source, target):
    path = WRITERS[source](tmp_path / source, TREE)
    copy(path, tmp_path / target, dtype="bfloat16")
    loaded = tl.load(tmp_path / target)
    assert_same_tree(loaded, tl.load(path, dtype="bfloat16"))
    assert (loaded["model"]["z.w"].dtype, loaded["model"]["ids"].dtype) == (
        ml_dtypes.bfloat16,
        TREE["model"]["ids"].dtype,
    )


def test_a_float_that_would_overflow_is_an_error(tmp_path):
    path = write_torch(tmp_path / "a.pt", {"w": np.array([1e30], "f4")})
    for options in {}, {"max_shard_size": 1}:
        with pytest.raises((ValueError, IndexError), match=r'"w".*e\+30'):
            copy(path, tmp_path / "b.safetensors", dtype="float16", **options)
    assert os.listdir(tmp_path) == ["a.pt"]


@pytest.mark.parametrize("source", ["zarr", "a.pt"])
def test_entries_are_excluded_by_name(tmp_path, source):
    path = WRITERS[source](tmp_path / source, TREE)
    for target in tmp_path / "b.zarr", tmp_path / "b.safetensors":
        copy(path, target, exclude=["groups.0", "model.z", "step"])
        model = {name: TREE["model"][name] for name in ("odd ü", "ids")}
        assert_same_tree(tl.load(target), {"model": model, "groups": {1: TREE["groups"][1]}})


def test_a_dict_of_a_checkpoint_is_one_too(tmp_path):
    save(tmp_path / "a", {"state": TREE, "other": ramp(2)})
    copy(tmp_path / "a/state", tmp_path / "b.safetensors")
    assert_same_tree(tl.load(tmp_path / "b.safetensors"), TREE)
    assert tl.diff(tmp_path / "a/state", tmp_path / "b.safetensors")["equal"]


def test_a_copy_is_sharded_as_a_save_is(tmp_path):
    source = write_torch(tmp_path / "a.pt", TREE)
    target = tmp_path / "copied/model.safetensors"
    report = copy(source, target, max_shard_size="1KB")
    tl.save(TREE, tmp_path / "saved/model.safetensors", max_shard_size=1000)
    assert files(target.parent) == files(tmp_path / "saved")
    index = json.loads(target.with_suffix(".safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) == 2
    assert_same_tree(tl.load(target), TREE)
    for entry in report["arrays"]:
        assert tl.open(entry["spec"]).result().shape == tuple(entry["shape"])
    with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*index"):
        copy(source, target, max_shard_size=1)
    copy(source, target, max_shard_size="1GB", overwrite=True)
    assert files(target.parent) == ["model.safetensors"]
    with pytest.raises(ValueError, match=r'needs a path that ends in "\.safetensors"'):
        copy(source, tmp_path / "b.zarr", max_shard_size=1)


def test_plain_values_are_compared(tmp_path):
    same = {"w": ramp(2), "nan": float("nan"), "one": 1}
    a = same | {"step": 1, "o": [{"lr": 0.1}], "seed": 2**100, "flag": True, "gone": "x"}
    b = same | {"step": 2, "o": [{"lr": 0.5}], "seed": 2**100 + 1, "flag": 1, "new": None}
    paths = save(tmp_path / "a", a), write_torch(tmp_path / "b.pt", b | {"one": 1.0})
    report = tl.diff(*paths)
    assert (report["equal"], report["only_in_a"], report["only_in_b"]) == (False, ["gone"], ["new"])
    assert [tuple(entry.values()) for entry in report["values"]] == [
        ("step", 1, 2),
        ("o.0.lr", 0.1, 0.5),
        ("seed", 2**100, 2**100 + 1),
        ("flag", True, 1),
    ]
    assert [entry["name"] for entry in tl.diff(*paths, atol=0.5)["values"]] == ["step", "flag"]


def test_a_tied_name_is_compared(tmp_path):
    w = ramp(4)
    tied = save(tmp_path / "tied", {"embed": w, "head": w})
    assert not (tied / "head").exists()
    assert tl.diff(tied, write_torch(tmp_path / "same.pt", {"embed": w, "head": w}))["equal"]
    other = write_torch(tmp_path / "other.pt", {"embed": w, "head": w + 1})
    for report in tl.diff(tied, other), tl.diff(other, tied):
        assert [pair["name"] for pair in report["arrays"] if not pair["equal"]] == ["head"]


@pytest.mark.parametrize("source", ["a", "a.safetensors"])
@pytest.mark.parametrize("target", ["b", "b.safetensors"])
@pytest.mark.parametrize("excluded", ["body", "body.embed", "body/embed"])
def test_a_tie_takes_over_an_excluded_tensor(tmp_path, source, target, excluded):
    w, bias = ramp(4), ramp(2)
    rest = {"head": {"w": w, "bias": bias}, "z": {"third": w}}
    tl.save({"body": {"embed": w}, **rest}, tmp_path / source)
    copy(tmp_path / source, tmp_path / target, exclude=[excluded])
    loaded = tl.load(tmp_path / target)
    assert not loaded.pop("body", None)
    assert_same_tree(loaded, rest)
    assert loaded["head"]["w"] is loaded["z"]["third"]
    assert tl.diff(tmp_path / source, tmp_path / target, exclude=[excluded])["equal"]


def test_a_tensor_is_excluded_with_its_ties(tmp_path):
    w = ramp(4)
    tied = save(tmp_path / "tied", {"body": {"embed": w}, "head": w, "bias": ramp(2)})
    copy(tied, tmp_path / "b", exclude=["body", "head"])
    assert list(tl.load(tmp_path / "b")) == ["bias"]


def test_safe_mode_follows_links_only_to_the_caches_blobs(tmp_path):
    repo, shared = tmp_path / "models--a--b", tmp_path / "blobs/ab" / ("ab" * 32)
    tl.save(TREE, repo / "blobs/model.safetensors", max_shard_size=1000)
    snapshot = repo / "snapshots/main"
    snapshot.mkdir(parents=True)
    for blob in (repo / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    assert_same_tree(tl.load(snapshot, safe=True), TREE)
    blob = next((repo / "blobs").glob("*-00001-*"))
    shared.parent.mkdir(parents=True)
    blob.rename(shared)
    blob.symlink_to(shared)
    assert_same_tree(tl.load(snapshot, safe=True), TREE)
    for outside in tmp_path / "blobs/secret", repo / "secret", repo / "blobs-old":
        blob.resolve().rename(outside)
        blob.unlink()
        blob.symlink_to(outside)
        with pytest.raises(ValueError, match="leads outside"):
            tl.load(snapshot, safe=True)


def test_bfloat16_converts_as_it_does_through_float64():
    halves = np.arange(1 << 16, dtype="u4") << 16
    singles = (halves[:, None] | np.array([0, 1, 0x7FFF, 0x8000, 0x8001], "u4")).view("f4")
    narrow = tl.array(singles).astype("bfloat16").read().result()
    for source, dtype in (singles, "bfloat16"), (narrow, "float32"):
        direct = tl.array(source).astype(dtype).read().result()
        slow = tl.array(source).astype("float64").astype(dtype).read().result()
        assert direct.tobytes() == slow.tobytes()


@pytest.mark.parametrize("source", ["a", "a.safetensors"])
def test_a_tie_takes_over_in_a_copy_in_parts(tmp_path, source):
    w, places = ramp(4), (tmp_path / source, tmp_path / "b")
    tl.save({"body": {"embed": w}, "head": {"w": w}}, places[0])
    for part in step("begin", *places, exclude=["body"])["parts"]:
        step("part", *places, part=part, exclude=["body"])
    step("finish", *places, exclude=["body"])
    assert_same_tree(tl.load(places[1]), {"head": {"w": w}})
    assert not (places[1] / "body").exists()
