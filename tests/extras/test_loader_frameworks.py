"""`Loader` with PyTorch and JAX."""

import subprocess

import jax
import ml_dtypes
import numpy as np
import pytest
import tensorlith as ts
import torch
from support import create, python_command
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


@pytest.mark.parametrize(("framework", "kind"), [("torch", torch.Tensor), ("jax", jax.Array)])
def test_batches_are_tensors_that_stay_valid(framework, kind):
    values = np.arange(200).astype(ml_dtypes.bfloat16)
    loader = ts.Loader(ts.array(values), 16, framework=framework, indices=True, buffer_size=1)
    for batch, rows in [*loader, *loader]:
        assert isinstance(batch, kind)
        assert "bfloat16" in str(batch.dtype)
        assert batch.tolist() == rows.tolist()


def numbers(folder):
    array = create(folder, (205,), (10,))
    array[...] = np.arange(205, dtype="uint16")
    return array


def listed(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize(
    ("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_workers_share_a_rank_count_epochs_and_resume(start, persistent, tmp_path):
    loader = ts.Loader(numbers(tmp_path), 8, rank=0, world_size=2, buffer_size=9000)
    next(iter(loader))  # The parent is reading ahead when the workers start.
    loader.set_epoch(4)
    options = {"multiprocessing_context": start, "persistent_workers": persistent}
    workers = DataLoader(loader, None, num_workers=2, **options)
    fourth, fifth = listed(workers), listed(workers)
    assert (len(workers), loader.epoch, fourth != fifth) == (13, 6, True)
    assert [len(batch) for batch in fourth] == [8] * 12 + [7]
    with pytest.raises(RuntimeError, match="run ahead"):
        loader.state_dict()
    loader.load_state_dict(loader.state_dict(taken=5))
    assert listed(workers) == fifth[5:]
    assert loader.state_dict(taken=2)["batch"] == 7
    loader.set_epoch(4)
    next(iter(workers))
    assert listed(workers) == fifth
    loader.set_epoch(4)
    assert sorted(np.concatenate(fourth)) == sorted(np.concatenate(list(loader)))


RANK = """
import sys, pytest, numpy as np, tensorlith as ts, torch.distributed as dist
early = ts.Loader(ts.array(np.arange(20)), 4)
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)
print(*np.concatenate(list(ts.Loader(ts.array(np.arange(20)), 4))))
pytest.raises(RuntimeError, iter, early)
dist.barrier()
"""


def test_the_ranks_of_a_job_split_the_rows_unasked(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [python_command(RANK, tmp_path / "store", rank) for rank in range(2)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    shares = [rank.communicate(timeout=120)[0].splitlines()[-1].split() for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert sorted(map(int, shares[0] + shares[1])) == list(range(20))
