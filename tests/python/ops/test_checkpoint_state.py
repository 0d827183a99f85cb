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


Moments = namedtuple("Moments", "mu nu count")
Reordered = namedtuple("Reordered", "count nu mu")


def moments():
    return Moments(np.full(2, 1.0), np.full(2, 2.0), np.full(2, 3.0))


@pytest.mark.parametrize("name", ["ck", "ck.safetensors"])
@pytest.mark.parametrize("keys", [None, ["opt.0", "opt.1", "opt.2"]])
def test_named_tuples_are_matched_by_field(tmp_path, name, keys):
    ts.save({"opt": moments()}, tmp_path / "first")
    ts.copy(tmp_path / "first", tmp_path / name)
    plain = ts.load(tmp_path / name)["opt"]
    assert type(plain) is tuple
    assert [entry[0] for entry in plain] == [1, 2, 3]
    out = Reordered(*np.zeros((3, 2)))
    ts.load(tmp_path / name, out={"opt": out}, keys=keys)
    assert (out.mu[0], out.nu[0], out.count[0]) == (1, 2, 3)
    renamed = namedtuple("Renamed", "mu variance count")(*np.zeros((3, 2)))
    with pytest.raises(KeyError, match=r"opt\.variance"):
        ts.load(tmp_path / name, out={"opt": renamed}, keys=keys)


def test_a_plain_tuple_fills_a_named_one_by_position(tmp_path):
    ts.save(tuple(moments()), tmp_path / "ck")
    out = Reordered(*np.zeros((3, 2)))
    ts.load(tmp_path / "ck", out=out)
    assert (out.count[0], out.mu[0]) == (1, 3)


def test_an_object_does_not_get_reordered_fields(tmp_path):
    class Holder:
        def state_dict(self):
            return {"opt": Reordered(*np.zeros((3, 2)))}

        def load_state_dict(self, state):
            raise AssertionError

    ts.save({"opt": moments()}, tmp_path / "ck")
    with pytest.raises(TypeError, match="'opt' has the fields"):
        ts.load(tmp_path / "ck", out=Holder())


def test_the_deepest_named_tuples_load(tmp_path):
    box, tree = namedtuple("Box", "inner"), 1
    for level in range(32):
        tree = box(tree) if level < 12 else {"a": tree}
    ts.save(tree, tmp_path / "ck")
    assert ts.load(tmp_path / "ck") == tree
    for _ in range(13):
        tree = box(1 if isinstance(tree, dict) else tree)
    with pytest.raises(ValueError, match="limit of 12"):
        ts.save(tree, tmp_path / "ck")


@pytest.mark.parametrize("name", ["a.pt", "a.pth", "a.bin", "a.gguf", "a.npz"])
def test_no_folder_gets_the_name_of_another_programs_file(tmp_path, name):
    with pytest.raises(NotImplementedError, match="only read"):
        ts.save({"step": 1}, tmp_path / name)
    assert not list(tmp_path.iterdir())
    ts.save({"step": 1}, tmp_path / "ck")
    (tmp_path / "ck").rename(tmp_path / name)
    ts.save({"step": 2}, tmp_path / name)
    assert ts.load(tmp_path / name) == {"step": 2}


def test_errors_name_a_file_as_it_was_given(tmp_path):
    np.savez(tmp_path / "a.npz", w=np.ones(2))
    with pytest.raises(FileNotFoundError, match=r'a\.npz": It has nothing called'):
        ts.load(tmp_path / "a.npz", keys=["v"])
