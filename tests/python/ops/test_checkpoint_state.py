"""Tied weights, objects with a state, and checkpoints that do not quite fit `out`."""

import json
from collections import Counter, OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest
import safetensors.numpy
import tensorlith as ts
from support import files
from trees import FAST, assert_same, weights

W = weights(6, 4)


@pytest.mark.parametrize("name", ["m", "m.safetensors"])
def test_tied_weights_are_stored_once(tmp_path, name):
    path, big = tmp_path / name, weights(200, 100)
    tree = {"embed": big, "head": [{"w": big[:]}], "row": big[0], "turned": big[:4, :4].T}
    ts.save_async(tree, path, context=FAST).result()
    assert sum((tmp_path / file).stat().st_size for file in files(tmp_path)) < 1.1 * big.nbytes
    loaded = ts.load(path)
    assert_same(loaded, tree)
    assert loaded["head"][0]["w"] is loaded["embed"]
    assert_same(ts.load(path, keys="head"), {"head": [{"w": big}]})
    assert_same(ts.load(path, slices={"embed": 3}), tree | {"embed": big[3]})
    assert_same(ts.load(path, dtype={"head.0.w": "f8"})["head"][0]["w"], big.astype("f8"))
    apart = {"embed": np.zeros_like(big), "head.0.w": np.zeros_like(big)}
    ts.load(path, out=apart)
    assert_same(apart, {"embed": big, "head.0.w": big})
    for copy in ("copy.zarr", "copy.safetensors"):
        ts.copy(path, tmp_path / copy)
        assert_same(ts.load(tmp_path / copy), tree)
    ts.save({"embed": W}, path, context=FAST)
    assert_same(ts.load(path), {"embed": W})


def test_only_ties_need_the_second_layout(tmp_path):
    for tree, version in [({"a": W, "b": W.copy()}, 1), ({"a": W, "b": W}, 2)]:
        ts.save(tree, tmp_path / "m", context=FAST)
        root = json.loads((tmp_path / "m" / "zarr.json").read_text())
        assert root["attributes"]["tensorlith"]["version"] == version
    root["attributes"]["tensorlith"]["tree"]["dict"][1][1] = {"tied": "b"}
    (tmp_path / "m" / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(ValueError, match='"b" is tied to "b", which is no stored tensor'):
        ts.load(tmp_path / "m")


def test_what_is_missing_or_left_over(tmp_path):
    ts.save({"net": {"w": W, "old": W[0]}, "step": 3}, tmp_path / "m", context=FAST)
    out = {"net": {"w": np.zeros_like(W), "new": np.ones(2)}, "epoch": 1}
    with pytest.raises(TypeError, match="'epoch'"):
        ts.load(tmp_path / "m", out=out)
    tree, missing, unexpected = ts.load(tmp_path / "m", out=out, strict=False)
    assert (sorted(missing), unexpected) == (["epoch", "net.new"], ["net.old"])
    assert_same(tree, {"net": {"w": W, "new": np.ones(2)}, "epoch": 1, "step": 3})
    with pytest.raises(ValueError, match="has shape"):
        ts.load(tmp_path / "m", out={"net.w": np.zeros(3, "f4")}, strict=False)
    with pytest.raises(TypeError, match="needs `out`"):
        ts.load(tmp_path / "m", strict=False)


class Sampler:
    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_objects_with_a_state(tmp_path):
    state = {"order": np.arange(5), "seen": [1, (2, 3)]}
    tree = {"data": Sampler(**state), "other": {"w": W}, "step": 4}
    ts.save(tree, tmp_path / "m", context=FAST)
    fresh = Sampler()
    assert ts.load(tmp_path / "m", out={"data": fresh}) == {"data": fresh, "step": 4}
    assert_same(fresh.state, state)
    with pytest.raises(KeyError, match=r"has 'other\.w', which `out` lacks"):
        ts.load(tmp_path / "m", out={"data": fresh, "other": {}})
    with pytest.raises(KeyError, match="'absent'"):
        ts.load(tmp_path / "m", out={"absent": fresh})


def test_a_named_tuple_that_is_stored_by_its_fields(tmp_path):
    ts.save({"count": 2, "mean": W}, tmp_path / "m", context=FAST)
    out = namedtuple("Moments", "mean count")(np.zeros_like(W), 0)
    loaded = ts.load(tmp_path / "m", out=out, strict=False).tree
    assert (type(loaded), loaded.count) == (type(out), 2)
    assert_same(loaded.mean, W)


def test_a_base_model_and_one_with_a_head(tmp_path):
    path, tied = tmp_path / "model.safetensors", np.zeros_like(W)
    safetensors.numpy.save_file({"wte.weight": W, "LayerNorm.gamma": W[0]}, path)
    out = {"base.wte.weight": tied, "base.LayerNorm.weight": np.zeros(4, "f4"), "head": tied}
    ts.load(path, out=out)
    assert_same(list(out.values()), [W, W[0], W])
    safetensors.numpy.save_file({"base.w": W, "head.b": W[0]}, path)
    assert_same(ts.load(path, out={"w": tied * 0})["base.w"], W)
    safetensors.numpy.save_file({"student.w": W, "teacher.w": -W}, path)
    with pytest.raises(KeyError, match="'w', which is no tensor"):
        ts.load(path, out={"w": tied})


def test_more_files_than_are_synced_one_by_one(tmp_path):
    tree = {f"w{i}": np.full(3, i) for i in range(400)}
    ts.save(tree, tmp_path / "m")
    assert_same(ts.load(tmp_path / "m"), tree)


def test_plain_values_beside_an_object(tmp_path):
    plain = {"losses": [1, 2, 3], "best": {"loss": 0.5}, "rng": ("mt", np.arange(3), 624)}
    tree = {"data": Sampler(order=np.arange(2), rate=np.float64(0.5)), "step": np.array(7), **plain}
    ts.save(tree | {"rng-1": W}, tmp_path / "m", context=FAST)
    out = {"data": Sampler(rate=0.1), "step": 0, "losses": [0], "best": {}}
    out["rng"] = ("mt", np.zeros(3, int), 0)
    for found in (ts.load(tmp_path / "m", out=out), out):
        assert_same({key: found[key] for key in (*plain, "step")}, plain | {"step": 7})
    assert type(out["data"].state["rate"]) is np.float64 and out["data"].state["rate"] == 0.5


@pytest.mark.parametrize("empty", [Counter, OrderedDict, lambda: defaultdict(int)])
def test_any_dict_of_plain_values_takes_all_that_is_stored(tmp_path, empty):
    plain = {"seen": {"a": 1, "b": 2}, "below": {"seen": {"c": 3}}}
    ts.save({"data": Sampler(at=1), "sizes": (4, 5), **plain}, tmp_path / "m", context=FAST)
    seen = empty()
    seen["a"] = 7
    out = {"data": Sampler(), "seen": seen, "below": {"seen": empty()}, "sizes": []}
    for found in (ts.load(tmp_path / "m", out=out), out):
        assert {key: found[key] for key in plain} == plain
        assert found["seen"] is seen and found["sizes"] == [4, 5]
