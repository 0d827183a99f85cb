"""`Loader` with PyTorch and JAX."""

import jax
import ml_dtypes
import numpy as np
import pytest
import tensorlith as ts
import torch
from support import create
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


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_share_a_rank_and_resume(start, tmp_path):
    array = create(tmp_path, (205,), (10,))
    array[...] = np.arange(205, dtype="uint16")

    def batches(rank, done=0):
        loader = ts.Loader(array, 8, rank=rank, world_size=2, buffer_size=9000)
        next(iter(loader))  # The parent is reading ahead when the workers start.
        loader.set_epoch(4, done)
        workers = DataLoader(loader, None, num_workers=2, multiprocessing_context=start)
        assert len(workers) == 13
        return [batch.tolist() for batch in workers]

    first = batches(0)
    assert batches(0, 5) == first[5:]
    assert [len(batch) for batch in first] == [8] * 12 + [7]
    if start == "fork":
        assert {row for batch in first + batches(1) for row in batch} == set(range(205))
