"""The example that feeds PyTorch from forked workers."""

import runpy

import numpy as np
import pytest
import tensorlith as tl
from support import ROOT, create

EXAMPLE = str(ROOT / "examples/data_loader.py")

# JAX warns of every fork once another test has started it.
pytestmark = pytest.mark.filterwarnings("ignore:os.fork.. was called:RuntimeWarning")


def test_forked_workers_read_the_right_crops(tmp_path, capsys, monkeypatch):
    data = np.random.default_rng(1).integers(0, 999, (40, 50, 60), "uint16")
    volume = create(tmp_path, data.shape, (16, 16, 16))
    volume[...] = data
    tl.read_many([volume[:4], volume[20:24]]).result()  # The parent has threads and mappings.
    monkeypatch.setattr("sys.argv", [EXAMPLE, str(tmp_path)])
    example = runpy.run_path(EXAMPLE, run_name="__main__")
    corners = example["Crops"](volume, 16, 256).corners
    mean = np.mean([data[z : z + 16, y : y + 16, x : x + 16] for z, y, x in corners])
    assert capsys.readouterr().out.count(f"8 batches, mean {mean:.6f}\n") == 2


def test_it_makes_its_own_volume(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [EXAMPLE])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "epoch 1: 8 batches, mean 127." in capsys.readouterr().out
