"""PyTorch's and JAX's tensors are read and filled truly, or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorlith as ts
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VALUES = np.arange(1, 5, dtype="f4").reshape(2, 2)


class Tagged(torch.Tensor):
    """A subclass with elements of its own."""


@pytest.fixture
def checkpoint(tmp_path):
    ts.save({"weight": VALUES, "bias": VALUES[0]}, tmp_path / "m")
    return tmp_path / "m"


def hollow_tensors():
    freed = torch.zeros(3, 2)[1:]
    freed.untyped_storage().resize_(0)
    with FakeTensorMode():
        fake = torch.zeros(2, 2)
    return [
        fake,
        freed,
        torch.empty(2, 2, device="meta"),
        torch.eye(2).to_sparse(),
        torch.eye(2).to_sparse_csr(),
        torch.eye(2).to_mkldnn(),
        torch.quantize_per_tensor(torch.eye(2), 0.1, 0, torch.qint8),
        torch.nested.nested_tensor([torch.zeros(2), torch.zeros(2)]),
        torch.masked.masked_tensor(torch.eye(2), torch.eye(2).bool()),
        torch.nn.UninitializedParameter(),
    ]


def assert_not_read(tensor, path):
    store = ts.create("memory://", dtype="f4", shape=[2, 2]).result()
    for take in (store.write, store.append, ts.array, lambda t: ts.save({"w": t}, path)):
        with pytest.raises(TypeError):
            take(tensor)


def assert_not_filled(tensor, checkpoint):
    store, bias = ts.array(VALUES), np.zeros(2, "f4")
    for fill in (
        lambda: store.read(out=tensor),
        lambda: ts.read_many([store[0], store[1]], out=tensor),
        lambda: ts.load(checkpoint, out={"bias": bias, "weight": tensor}),
    ):
        with pytest.raises(TypeError, match="Cannot fill"):
            fill()
    assert not bias.any()


def test_tensors_without_elements_of_their_own(checkpoint):
    for tensor in hollow_tensors():
        assert_not_read(tensor, checkpoint)
        assert_not_filled(tensor, checkpoint)
    jax.jit(lambda traced: assert_not_read(traced, checkpoint))(VALUES)
    torch.vmap(lambda row: assert_not_read(row, checkpoint) or row)(torch.zeros(3, 2, 2))


def test_tensors_that_can_only_be_read(checkpoint):
    pairs = torch.complex(torch.zeros(2, 2), torch.from_numpy(VALUES))
    for tensor, expected in [
        (pairs.conj(), VALUES * -1j),
        (pairs.conj().imag, -VALUES),
        (torch.ones(2).expand(2, 2), np.ones((2, 2))),
        (torch.arange(3.0).unfold(0, 2, 1), [[0, 1], [1, 2]]),
        (jnp.asarray(VALUES), VALUES),
    ]:
        if isinstance(tensor, jax.Array):  # To `load` it is a template.
            with pytest.raises(TypeError, match="Cannot fill"):
                ts.array(VALUES).read(out=tensor)
        else:
            assert_not_filled(tensor, checkpoint)
        store = ts.array(np.zeros((2, 2), "c8"))
        store[...] = tensor
        np.testing.assert_array_equal(store, expected)
        np.testing.assert_array_equal(ts.array(tensor), expected)


def test_parameters_and_subclasses(checkpoint):
    for tensor in (torch.nn.Parameter(torch.zeros(2, 2)), torch.zeros(2, 2).as_subclass(Tagged)):
        assert ts.load(checkpoint, out={"weight": tensor}, device="cpu")["weight"] is tensor
        np.testing.assert_array_equal(ts.array(tensor), VALUES)
        ts.array(-VALUES).read(out=tensor).result()
        assert tensor.tolist() == (-VALUES).tolist()
    store = ts.array(np.zeros(2, "u1"))
    store[...] = [torch.tensor(3), jnp.int32(4)]
    assert store.np[...].tolist() == [3, 4]
    with pytest.raises(TypeError, match="safely"):
        store[...] = torch.tensor([3, 300])


def test_modules_and_devices(checkpoint):
    model = torch.nn.Linear(2, 2)
    with pytest.raises(TypeError, match="Cannot fill"):
        ts.load(checkpoint, out=model.named_parameters())
    with pytest.raises(TypeError, match="no effect"):
        ts.load(checkpoint, out=model.state_dict(), device="cuda:1")
    ts.load(checkpoint, out=model.state_dict(), device=torch.device("cpu"))
    assert model.weight.tolist() == VALUES.tolist()


def test_tied_weights(tmp_path):
    model = torch.nn.Sequential(*(torch.nn.Linear(900, 900, bias=False) for _ in range(2)))
    ts.save(model.state_dict(), tmp_path / "m")
    last = model[1].weight.clone()
    model[1].weight = model[0].weight
    ts.load(tmp_path / "m", out=model.state_dict())
    assert torch.equal(model[0].weight, last)


def test_a_sharded_model(checkpoint, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model = fully_shard(torch.nn.Linear(2, 2), mesh=init_device_mesh("cpu", (1,)))
        ts.load(checkpoint, out=model.state_dict())
        assert model.weight.full_tensor().tolist() == VALUES.tolist()
        ts.save(model, checkpoint / "model.safetensors")
        assert ts.load(checkpoint / "model.safetensors")["weight"].tolist() == VALUES.tolist()
        store = ts.array(VALUES.copy())
        for use in (store.write, lambda tensor: store.read(out=tensor)):
            with pytest.raises(TypeError, match="DTensor"):
                use(model.weight)
    finally:
        dist.destroy_process_group()


def test_a_tied_weight_that_the_file_has_once(tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(2, 2), torch.nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    ts.save({"0.weight": VALUES}, tmp_path / "model.safetensors")
    ts.load(tmp_path / "model.safetensors", out=model.state_dict())
    np.testing.assert_array_equal(model[1].weight.detach(), VALUES)
