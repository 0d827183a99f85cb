"""PyTorch's tensors in a mapping, and on a stand-in for a GPU."""

import contextlib
from unittest import mock

import safetensors.torch
import tensorlith as ts
import torch
from gpus import run_with_driver
from tensorlith._interop import _tensors


def test_a_mapped_model_trains_without_changing_its_file(tmp_path):
    path, model = tmp_path / "m.safetensors", torch.nn.Linear(8, 4).bfloat16()
    safetensors.torch.save_model(model, path)
    before = path.read_bytes()
    other = torch.nn.Linear(8, 4, device="meta")
    other.load_state_dict(ts.load(path, framework="torch", copy=False), assign=True)
    assert torch.equal(other.weight, model.weight)
    other.weight.detach().zero_()
    assert path.read_bytes() == before


def through_a_gpu(folder):
    """Tensors on the CPU pass for those of the stand-in, whose memory has every bit flipped."""
    path, empty, export = f"{folder}/m", torch.empty, _tensors.export
    values = torch.randn(50, 30).bfloat16()
    ts.save({"w": values}, path)
    with (
        mock.patch("torch.empty", lambda *a, device, **k: empty(*a, **k)),
        mock.patch("torch.cuda.device", contextlib.nullcontext),
        mock.patch.object(_tensors, "cuda_ordinal", lambda tensor: 0),
        mock.patch.object(_tensors, "export", lambda tensor, stream: export(tensor)),
    ):
        loaded = ts.load(path, device="cuda")["w"]
        ts.save({"w": torch.nn.Parameter(loaded)}, f"{folder}/again.safetensors")
    assert torch.equal(~loaded.view(torch.int16), values.view(torch.int16))
    assert torch.equal(ts.load(f"{folder}/again.safetensors", framework="torch")["w"], values)


def test_device_cuda_goes_through_the_driver(tmp_path):
    run_with_driver(through_a_gpu, tmp_path)
