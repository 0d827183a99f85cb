"""What cannot be read or filled truly is a TypeError. tests/extras has PyTorch and JAX."""

import sys
import types
from collections import namedtuple

import numpy as np
import pytest
import tensorlith as ts
from foreign import Foreign, Unversioned
from numpy.lib.stride_tricks import as_strided

VALUES = np.arange(1.0, 7).reshape(2, 3)


class Copying(Foreign):
    """It exports a copy, and does not say so."""

    def __dlpack__(self, **options):
        return self.inner.copy().__dlpack__(**options)


class Immutable(Foreign):
    __module__ = "jaxlib._jax"


class Tensor(Foreign):
    """As much of PyTorch's tensor as the guard asks for."""

    __torch_dispatch__ = object()
    is_meta = is_nested = is_quantized = negated = False
    is_cpu, is_cuda, layout, stored_bytes = True, False, "strided", 48
    is_dense = True
    shape, dtype, device = (2, 3), "torch.float64", "cpu"

    def __init__(self, **flags):
        super().__init__(np.zeros((2, 3)))
        vars(self).update(flags)

    def detach(self):
        return self

    cpu = resolve_conj = resolve_neg = untyped_storage = detach

    def is_neg(self):
        return self.negated

    is_conj = is_neg

    def stride(self):
        return 3, 1

    def numel(self):
        return 6

    def is_contiguous(self):
        return self.is_dense

    def data_ptr(self):
        return self.inner.ctypes.data

    def storage_offset(self):
        return 0

    def element_size(self):
        return 8

    def nbytes(self):
        return self.stored_bytes


class Wrapper(Tensor):
    __torch_dispatch__ = object()


@pytest.fixture(autouse=True)
def stand_in_for_torch(monkeypatch):
    torch = types.SimpleNamespace(Tensor=Tensor, strided="strided", to_dlpack=Tensor.__dlpack__)
    monkeypatch.setitem(sys.modules, "torch", torch)


@pytest.fixture
def checkpoint(tmp_path):
    tree = {"a": VALUES, "b": -VALUES, "row": VALUES[0] * 10, "step": 7, "more": {"betas": (1, 2)}}
    ts.save(tree, tmp_path / "m", context=ts.Context({"file_io_sync": False}))
    return tmp_path / "m"


HOLLOW = [
    (Wrapper(), "does not hold its own elements"),
    (Tensor(is_meta=True), "no memory"),
    (Tensor(layout="sparse"), "sparse"),
    (Tensor(is_quantized=True), "quantized"),
    (Tensor(stored_bytes=40), "freed"),
    (Tensor(stored_bytes=40, is_dense=False), "freed"),
    (Foreign(VALUES, device=10), "CPU"),
]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        *HOLLOW,
        (Tensor(negated=True), "negative view"),
        (as_strided(np.zeros(3), (2, 3), (0, 8)), "share memory"),
        (Foreign(as_strided(np.zeros(4), (2, 3), (8, 8))), "share memory"),
        (np.frombuffer(bytes(48)).reshape(2, 3), "read-only"),
        (Unversioned(np.zeros((2, 3))), "read-only"),
        (Immutable(np.zeros((2, 3))), "read-only"),
        (ts.array(np.zeros((2, 3))), "read-only"),
        (np.float64(0), "read-only"),
        (Copying(np.zeros((2, 3))), "exports a copy"),
        (np.ma.zeros((2, 3)), "mask"),
    ],
)
def test_targets(checkpoint, out, message):
    store, other = ts.array(VALUES), np.zeros((2, 3))
    for fill in (
        lambda: store.read(out=out),
        lambda: ts.read_many([store[0], store[1]], out=out),
        lambda: ts.load(checkpoint, out={"a": other, "b": out}),
    ):
        with pytest.raises(TypeError, match=message):
            fill()
    assert not other.any()


@pytest.mark.parametrize(("source", "message"), HOLLOW)
def test_sources(tmp_path, source, message):
    store = ts.create("memory://", dtype="f8", shape=[2, 3]).result()
    piece = ts.Piece(source, (2, 3), (0, 0))
    for take in (
        store.write,
        store.append,
        ts.array,
        lambda source: store.write([source]),
        lambda source: store.np.__setitem__(..., source),
        lambda source: ts.save({"w": source}, tmp_path / "m"),
        lambda _: ts.save({"w": piece}, tmp_path / "m", staging="s", part=0, parts=1),
    ):
        with pytest.raises(TypeError, match=message):
            take(source)
    assert store.resolve().result().shape == (2, 3)
    assert not list(tmp_path.iterdir())


def test_true_targets_are_filled(checkpoint):
    store = ts.array(VALUES)
    for out in (Tensor(), Foreign(np.zeros((6, 4))[::-2, ::3].T)):
        assert ts.read_many([store[1], store[0]], out=out).result() is out
        np.testing.assert_array_equal(out.inner, VALUES[::-1])
        assert ts.load(checkpoint, out={"a": out})["a"] is out
        np.testing.assert_array_equal(out.inner, VALUES)


def test_a_target_that_is_the_arrays_own_memory():
    memory = np.arange(1_000_000)
    ts.array(memory)[::-1].read(out=memory).result()
    np.testing.assert_array_equal(memory, np.arange(1_000_000)[::-1])
    ts.concat([ts.array(memory)[1:], ts.array(memory)[:1]], 0).read(out=memory).result()
    np.testing.assert_array_equal(memory, np.roll(np.arange(1_000_000)[::-1], -1))
    rows = np.arange(6).reshape(2, 3)
    ts.read_many([ts.array(rows)[1], ts.array(rows)[0]], out=rows).result()
    assert rows.tolist() == [[3, 4, 5], [0, 1, 2]]


def test_requests_that_would_be_ignored(checkpoint):
    store, out = ts.array(VALUES), np.zeros((2, 3))
    for attempt, message in [
        (lambda: store.read(out=out, order="F"), "not in that order"),
        (lambda: store.read(copy=False, order="F"), "needs a copy"),
        (lambda: store.__dlpack__(stream=1), "stream"),
        (lambda: ts.load(checkpoint, keys="a", out={"a": out}, device="cuda"), "no effect"),
        (lambda: ts.load(checkpoint, keys="a", out={"a": out}, framework="jax"), "no effect"),
    ]:
        with pytest.raises(TypeError, match=message):
            attempt()
    assert not out.any()
    assert store.read(out=out, order="C").result() is out


def test_an_array_over_repeated_memory_is_not_written_through():
    repeated = as_strided(np.zeros(3), (2, 3), (0, 8))
    assert not ts.array(repeated).writable
    own = ts.array(repeated, write=True)
    own[...] = VALUES
    np.testing.assert_array_equal(own, VALUES)
    tensor = Tensor()
    ts.array(tensor, copy=False)[...] = VALUES
    np.testing.assert_array_equal(tensor.inner, VALUES)
    with pytest.raises(ValueError, match="avoid copy"):
        ts.array(Copying(VALUES), copy=False)


def test_entries_that_cannot_be_filled(checkpoint, tmp_path):
    a, model = np.zeros((2, 3)), types.SimpleNamespace(state_dict=dict)
    np.savez(tmp_path / "a.npz", a=a)
    with np.load(tmp_path / "a.npz") as lazy:
        for out, message in [
            (model, r"state_dict\(\)"),
            ({"a": a, "b": model}, r"'b' in `out`.*state_dict\(\)"),
            (iter([("a", a)]), "must be a dict"),
            (a, "must be a dict"),
            ({"a": a, "b": 0}, "'b' in `out`: no plain value .* a tensor does"),
            ({"a": a.tolist()}, "no plain value"),
            ({"a": ts.Piece(a, (2, 3), (0, 0))}, "Piece"),
            ({"more.betas": (0, 0), "more": {"betas": (0, 0)}}, "two entries"),
            (types.MappingProxyType({"a": a, "step": 0}), "cannot be changed"),
            (lazy, "copies"),
        ]:
            with pytest.raises(TypeError, match=message):
                ts.load(checkpoint, out=out)
    assert not a.any()


def test_plain_values_are_replaced(checkpoint, tmp_path):
    out = {"a": np.zeros((2, 3)), "b": None, "step": 0, "more": {"betas": (0, 0)}}
    loaded = ts.load(checkpoint, out=out)
    assert (out["step"], out["more"], out["b"]) == (7, {"betas": (1, 2)}, None)
    np.testing.assert_array_equal(loaded["b"], -VALUES)
    state = namedtuple("State", "w name")(np.ones(2), "adam")
    ts.save(state, tmp_path / "tuple")
    assert ts.load(tmp_path / "tuple", out=state)[0] is state.w


def test_targets_that_overlap_get_one_whole_value(checkpoint):
    tied = np.zeros((2, 3))
    ts.load(checkpoint, out={"a": tied, "b": Foreign(tied), "row": tied[1]})
    np.testing.assert_array_equal(tied, -VALUES)
    woven = np.zeros((2, 6))
    ts.load(checkpoint, out={"a": woven[:, ::2], "b": woven[:, 1::2]})
    np.testing.assert_array_equal(woven, np.stack([VALUES, -VALUES], -1).reshape(2, 6))
    ts.load(checkpoint, out={"a": woven[:, ::2], "b": woven[::-1, ::2]})
    np.testing.assert_array_equal(woven[::-1, ::2], -VALUES)
    shifted = np.zeros((3, 3))
    with pytest.raises(TypeError, match="'a' and 'b' overlap in part"):
        ts.load(checkpoint, out={"a": shifted[:2], "b": shifted[1:]})
    assert not shifted.any()


def test_a_tied_target_is_stored_under_one_name(checkpoint):
    tied = np.zeros((2, 3))
    for other in (np.zeros((2, 3)), tied.reshape(3, 2), tied.view("i8")):
        with pytest.raises(KeyError, match="'head', which is no tensor"):
            ts.load(checkpoint, out={"a": tied, "head": other})
    with pytest.raises(KeyError, match=r"'net\.a', which is no tensor .*; there is 'a'"):
        ts.load(checkpoint, out={"net": {"a": tied, "b": tied}})
    assert not tied.any()
    ts.load(checkpoint, out={"a": tied, "head": Foreign(tied)})
    np.testing.assert_array_equal(tied, VALUES)


def test_saving_a_model_asks_for_its_state(tmp_path):
    model = types.SimpleNamespace(state_dict=dict)
    for tree in (model, {"model": model}):
        with pytest.raises(TypeError, match=r"state_dict\(\)"):
            ts.save(tree, tmp_path / "m")
