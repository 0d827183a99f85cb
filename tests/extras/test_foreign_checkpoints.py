"""What PyTorch and Orbax really write loads as they would load it."""

import subprocess
import sys

import numpy as np
import pytest
import tensorlith as tl
from weight_files import assert_same_tree

torch = pytest.importorskip("torch")


def as_numpy(tree):
    if isinstance(tree, dict):
        return {key: as_numpy(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(map(as_numpy, tree))
    return tree.detach().numpy() if isinstance(tree, torch.Tensor) else tree


def trained():
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last), torch.nn.BatchNorm2d(4)
    )
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    model(torch.rand(2, 3, 5, 5)).square().sum().backward()
    optimizer.step()
    cube = torch.rand(5, 6, 7)
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedule": schedule.state_dict(),
        "parameters": dict(model.named_parameters()),
        "views": [cube.permute(2, 0, 1), cube[1:, ::2, 3], cube[0, 0].expand(3, 7), cube[:0]],
        "random": [torch.get_rng_state(), np.random.RandomState(0).get_state()],
        "generator": np.random.default_rng(0).bit_generator.state,
    }


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_state(tmp_path, protocol, zipped):
    state = trained()
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(state, tmp_path / "a.pt", **options)
    tl.copy(tmp_path / "a.pt", tmp_path / "a.safetensors")
    for name in "a.pt", "a.safetensors":
        assert_same_tree(tl.load(tmp_path / name), as_numpy(state))


def test_every_type(tmp_path):
    names = (
        "uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 "
        "complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
        "float8_e8m0fnu float4_e2m1fn_x2"
    )
    bits = torch.arange(96, dtype=torch.uint8).reshape(3, 32)
    tensors = {name: bits.clone().view(getattr(torch, name))[1:] for name in names.split()}
    torch.save(tensors, tmp_path / "a.pt")
    for name, loaded in tl.load(tmp_path / "a.pt", framework="torch").items():
        assert loaded.dtype == tensors[name].dtype
        assert torch.equal(loaded.view(torch.uint8), bits[1:])


def test_a_file_without_checksums(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": torch.ones(9000)}, tmp_path / "a.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same_tree(tl.load(tmp_path / "a.pt"), {"w": np.ones(9000, "f4")})


def test_a_whole_module_is_named(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "a.pt")
    with pytest.raises(NotImplementedError, match=r"torch\.nn\.modules\.linear\.Linear"):
        tl.load(tmp_path / "a.pt")


RANK = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
mesh, w = init_device_mesh("cpu", (2,)), torch.arange(35.0).reshape(5, 7)
places = {"rows": Shard(0), "columns": Shard(1), "all": Replicate()}
model = {name: distribute_tensor(w, mesh, [place]) for name, place in places.items()}
model["one row"] = distribute_tensor(w[:1], mesh, [Shard(0)])
dcp.save({"model": model, "groups": [{"lr": 0.1}], "mask": w > 3}, checkpoint_id=f"{folder}/ck")
dist.destroy_process_group()
"""


def test_a_distributed_checkpoint_of_two_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, rank]) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    w = np.arange(35, dtype="f4").reshape(5, 7)
    model = {"rows": w, "columns": w, "all": w, "one row": w[:1]}
    wanted = {"model": model, "groups": [{"lr": 0.1}], "mask": w > 3}
    assert_same_tree(tl.load(tmp_path / "ck"), wanted)


def test_a_step_of_orbax(tmp_path):
    ocp = pytest.importorskip("orbax.checkpoint")
    jnp = pytest.importorskip("jax.numpy")
    w = np.arange(6).reshape(2, 3).astype(jnp.bfloat16)
    plain = {"step": 3, "lr": 0.5, "none": None, "empty": {}, "host": [np.ones(2)]}
    with ocp.CheckpointManager(tmp_path) as manager:
        items = {
            "state": ocp.args.StandardSave({"w": jnp.asarray(w)} | plain),
            "text": ocp.args.PyTreeSave({"name": "model", "w": w}),
            "config": ocp.args.JsonSave({"sizes": [1, 2]}),
        }
        manager.save(1, args=ocp.args.Composite(**items))
    wanted = {"state": {"w": w} | plain, "text": {"name": "model", "w": w}}
    assert_same_tree(tl.load(tmp_path / "1"), wanted | {"config": {"sizes": [1, 2]}})
    assert_same_tree(tl.load(tmp_path / "1/state"), wanted["state"])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_an_optimizer_takes_its_state_from_a_distributed_checkpoint(tmp_path):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    model = torch.nn.Linear(2, 3)
    old, new = (torch.optim.Adam(model.parameters()) for _ in range(2))
    model(torch.rand(2)).sum().backward()
    old.step()
    dcp.save({"optimizer": old.state_dict()}, checkpoint_id=tmp_path / "ck")
    new.load_state_dict(tl.load(tmp_path / "ck", framework="torch")["optimizer"])
    for parameter in model.parameters():
        assert torch.equal(new.state[parameter]["exp_avg"], old.state[parameter]["exp_avg"])
    dcp_to_torch_save(tmp_path / "ck", tmp_path / "a.pt")  # PyTorch leaves them strings.
    assert list(torch.load(tmp_path / "a.pt")["optimizer"]["state"]) == ["0", "1"]
