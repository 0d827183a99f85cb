"""One rank of a training job. Arguments: TASK FOLDER STORE RANK SIZE."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import tensorlith as ts
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tensorlith.dcp import StorageReader, StorageWriter
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

task, folder, store = sys.argv[1], Path(sys.argv[2]), ts.KvStore.Spec(json.loads(sys.argv[3]))
rank, size = map(int, sys.argv[4:])
dist.init_process_group("gloo", f"file://{folder}/{task}-{size}", rank=rank, world_size=size)
manager = ts.CheckpointManager(store, keep_last=2)


def new_state(seed):
    """Its rows divide unevenly, and some ranks have none of the second layer."""
    torch.manual_seed(seed)
    layers = [nn.Embedding(101, 8), nn.Linear(8, 1), nn.Linear(1, 8), nn.BatchNorm1d(8)]
    model = nn.Sequential(*layers, nn.Linear(8, 101))
    model[4].weight = model[0].weight
    fully_shard(model, mesh=init_device_mesh("cpu", (size,)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 + seed)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    return {"model": model, "optimizer": optimizer, "schedule": schedule}


def train(state):
    torch.manual_seed(rank)
    tokens = torch.randint(101, (16,))
    nn.functional.cross_entropy(state["model"](tokens), tokens).backward()
    state["optimizer"].step()
    state["optimizer"].zero_grad()
    state["schedule"].step()


def gathered(state):
    """Through PyTorch alone."""
    tree = {name: part.state_dict() for name, part in state.items()}
    return torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda t: t.full_tensor() if isinstance(t, DTensor) else t.clone(), tree
    )


def note(state, step):
    whole = gathered(state)
    if not rank:
        torch.save(whole, folder / f"{step}.pt")
    dist.barrier()


def check(state, step):
    expected = torch.load(folder / f"{step}.pt")
    torch.testing.assert_close(gathered(state), expected, rtol=0, atol=0)


def die_in_a_save():
    state = new_state(0)
    for step in (1, 2, 3):
        train(state)
        note(state, step)
        manager.wait()
        saving = manager.save_async(step, {**state, "step": step})
        if step == 3 and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(ValueError, match="Another rank has died"):
        saving.result(60)


def resume():
    state, step = new_state(5), manager.latest()
    assert manager.load(out=state)["step"] == step
    check(state, step)
    if size > 1:
        train(state)
        note(state, step + 1)
        manager.save(step + 1, {**state, "step": step + 1})


def with_dcp():
    state, fresh = new_state(0), new_state(5)
    train(state)
    model, optimizer = get_state_dict(state["model"], state["optimizer"])
    saved = {"model": model, "optimizer": optimizer, "odd": {1, 2}, "step": 7}
    dcp.save(saved, storage_writer=StorageWriter(store / "dcp"))
    model, optimizer = get_state_dict(fresh["model"], fresh["optimizer"])
    loaded = {"model": model, "optimizer": optimizer, "odd": set(), "step": 0}
    dcp.load(loaded, storage_reader=StorageReader(store / "dcp"))
    assert (loaded["odd"], loaded["step"]) == ({1, 2}, 7)
    assert loaded["optimizer"]["param_groups"] == saved["optimizer"]["param_groups"]
    whole = ts.load(store / "dcp", framework="torch")
    assert whole["model"]["4.weight"] is whole["model"]["0.weight"]
    for name, moments in saved["optimizer"]["state"].items():
        assert torch.equal(
            optimizer["state"][name]["exp_avg"].to_local(), moments["exp_avg"].to_local()
        )
        assert torch.equal(whole["model"][name], saved["model"][name].full_tensor())
    ts.save({"model": state["model"]}, store / "ours")
    model = new_state(6)["model"].state_dict()
    dcp.load({"model": model}, storage_reader=StorageReader(store / "ours"))
    assert torch.equal(model["4.weight"].full_tensor(), whole["model"]["4.weight"])
    dcp.save(state, checkpoint_id=folder / "numbered")
    for path in store / "dcp", folder / "numbered":  # Parameters by name, and by number.
        fresh = new_state(7)
        ts.load(path, out={"model": fresh["model"], "optimizer": fresh["optimizer"]})
        for ours, theirs in zip(*(s["model"].parameters() for s in (fresh, state)), strict=True):
            moments = fresh["optimizer"].state[ours], state["optimizer"].state[theirs]
            assert torch.equal(*(moment["exp_avg"].to_local() for moment in moments))


def on_a_grid():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    values = torch.arange(77.0).reshape(7, 11)
    ways = [[a, b] for a in (Shard(0), Shard(1), Replicate()) for b in (Shard(0), Replicate())]
    tree = [distribute_tensor(values, mesh, way) for way in ways]
    torch.manual_seed(0)
    layer = nn.Linear(6, 12)
    expected = layer.weight.detach().clone()
    fully_shard(parallelize_module(layer, mesh["tensor"], ColwiseParallel()), mesh=mesh["data"])
    ts.save({"ways": tree, "layer": layer, f"seed-{rank}": torch.tensor(rank)}, store / "grid")
    whole = ts.load(store / "grid", framework="torch")
    assert all(torch.equal(one, values) for one in whole["ways"])
    assert torch.equal(whole["layer"]["weight"], expected) and whole["seed-3"] == 3
    out = [distribute_tensor(0 * values, mesh, way) for way in reversed(ways)]
    layer.weight.detach().zero_()
    ts.load(store / "grid", keys=["ways", "layer"], out={"ways": out, "layer": layer})
    assert all(torch.equal(one.full_tensor(), values) for one in out)
    assert torch.equal(layer.weight.full_tensor(), expected)
    partial = DTensor.from_local(values, mesh, [Partial(), Replicate()])
    for wrong, message in [
        ({"seed": torch.tensor(rank)}, "differs between ranks 0 and 1"),
        ({"table": (torch.arange(1 << 20) == 70001) * (rank == 3)}, "between ranks 0 and 3"),
        ({"loss": rank}, 'In "loss"'),
        ({"odd": {1} if rank == 2 else 1}, "set is no tensor"),
        ({"odd": torch.eye(2).to_sparse() if rank == 2 else 1}, "sparse"),
        ({"sum": partial}, "redistribute"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ts.save(wrong, store / "grid", group=True)
    ts.save({"w": values, "v": -values}, store / "grid", group=dist.group.WORLD)
    assert torch.equal(ts.load(store / "grid", framework="torch")["v"], -values)


globals()[task]()
sys.stdout.flush()
os._exit(0)  # Tearing down the group would wait for a rank that has died.
