"""Modules, optimizers and JAX's trees in one process."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorlith as ts
import torch
import torch.distributed.checkpoint as dcp
import transformers
from tensorlith.dcp import StorageReader, StorageWriter


def test_a_model_with_a_head_and_its_base(tmp_path):
    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 1, "vocab_size": 16, "n_positions": 4}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    saved = transformers.GPT2LMHeadModel(config).bfloat16()
    saved.save_pretrained(tmp_path / "head")
    saved.transformer.save_pretrained(tmp_path / "base")
    for name in ("head", "base"):
        for model in (transformers.GPT2LMHeadModel(config), transformers.GPT2Model(config)):
            ts.load(tmp_path / name, out=model.state_dict(), dtype="float32")
            assert torch.equal(model.base_model.wte.weight, saved.lm_head.weight.float())
    model = transformers.GPT2ForSequenceClassification(config)
    assert ts.load(tmp_path / "base", out=model, strict=False) == (model, ["score.weight"], [])
    assert torch.equal(model.transformer.wte.weight, saved.lm_head.weight.float())
    ts.save(saved, tmp_path / "head" / "model.safetensors", attrs={"format": "pt"})
    again = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "head")
    assert torch.equal(again.lm_head.weight.float(), saved.lm_head.weight.float())


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adafactor, torch.optim.SGD])
def test_training_resumes_bit_for_bit(tmp_path, kind):
    def new_state():
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
        return {"model": model, "optimizer": kind(model.parameters(), lr=0.1)}

    def train(state):
        state["optimizer"].zero_grad()
        state["model"](torch.arange(6.0).reshape(2, 3)).pow(3).sum().backward()
        state["optimizer"].step()

    first, second = new_state(), new_state()
    train(first)
    ts.save(first | {"model": torch.compile(first["model"], backend="eager")}, tmp_path / "m")
    for _ in range(2):  # The optimizer's state is empty only the first time.
        ts.load(tmp_path / "m", out=second)
    for state in (first, second):
        train(state)
    for part in first:
        ours, theirs = first[part].state_dict(), second[part].state_dict()
        torch.testing.assert_close(
            ours.get("state", ours), theirs.get("state", theirs), rtol=0, atol=0
        )
    with pytest.raises(KeyError, match=r"has 'model\.1\.weight', which `out` lacks"):
        ts.load(tmp_path / "m", out={"model": second["model"][:1]})


def test_random_keys_and_donated_arrays(tmp_path):
    tree = {"key": jax.random.split(jax.random.key(3, impl="rbg")), "w": jnp.ones(1 << 22)}
    saving = ts.save_async(tree, tmp_path / "m")
    jax.jit(lambda w: w * 2, donate_argnums=0)(tree["w"]).block_until_ready()
    saving.result()
    like = jax.eval_shape(lambda: {"key": tree["key"], "w": jnp.ones(1 << 22)})
    for loaded in (ts.load(tmp_path / "m", framework="jax"), ts.load(tmp_path / "m", out=like)):
        assert (loaded["key"] == tree["key"]).all() and (loaded["w"] == 1).all()
    np.testing.assert_array_equal(ts.load(tmp_path / "m")["key"], jax.random.key_data(tree["key"]))
    with pytest.raises(TypeError, match="has keys of threefry2x32, but the tensor of rbg"):
        ts.load(tmp_path / "m", out=like | {"key": jax.random.split(jax.random.key(0))})


def test_a_step_as_a_number_and_moments_of_another_model(tmp_path):
    ts.save({"step": 5}, tmp_path / "m")
    step = ts.load(tmp_path / "m", out=jax.eval_shape(lambda: {"step": jnp.int32(0)}))["step"]
    assert isinstance(step, jax.Array) and (step.dtype, step) == (jnp.int32, 5)
    wide, narrow = (torch.nn.Linear(3, n) for n in (5, 4))
    wide(torch.ones(3)).sum().backward()
    optimizer = torch.optim.Adam(wide.parameters())
    optimizer.step()
    ts.save(optimizer, tmp_path / "m")
    with pytest.raises(ValueError, match=r"has shape \(5, 3\), but its parameter"):
        ts.load(tmp_path / "m", out=torch.optim.Adam(narrow.parameters()))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("writer", [dcp.FileSystemWriter, StorageWriter])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_training_resumes_from_what_dcp_saved(tmp_path, writer, kind):
    def new_state(milestone):
        model = torch.nn.Linear(3, 4)
        optimizer = kind(model.parameters(), lr=0.1)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [milestone])
        return {"model": model, "optimizer": optimizer, "schedule": schedule, "seen": {1: 0}}

    def train(state):
        for _ in range(2):
            state["optimizer"].zero_grad()
            state["model"](torch.arange(3.0)).pow(2).sum().backward()
            state["optimizer"].step()
            state["schedule"].step()

    first, second = new_state(3), new_state(9)
    train(first)
    dcp.save(first | {"seen": {1: 5, 2: 6}}, storage_writer=writer(tmp_path / "m"))
    ts.load(tmp_path / "m", out={"model": second["model"]})
    ts.load(tmp_path / "m", out=second)
    for state in (first, second):
        train(state)
    assert torch.equal(first["model"].weight, second["model"].weight)
    assert second["schedule"].get_last_lr() == [0.1 * 0.1]
    assert second["seen"] == {1: 5, 2: 6}
    assert ts.load(tmp_path / "m", keys=["schedule"])["schedule"]["milestones"] == {3: 1}
    with pytest.raises(NotImplementedError, match=r'"seen\.1" has a key whose type was not saved'):
        ts.load(tmp_path / "m")
    seen = {"seen": {"1": 0}}
    dcp.load(seen, storage_reader=StorageReader(tmp_path / "m"))
    assert seen == {"seen": {"1": 5}}


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_what_dcp_pickled_is_not_passed_off_as_a_state(tmp_path):
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=np.float64(0.1))
    dcp.save({"o": optimizer}, storage_writer=StorageWriter(tmp_path / "m"))
    with pytest.raises(TypeError, match=r"'o\.param_groups\.0\.lr' is pickled"):
        ts.load(tmp_path / "m", out={"o": optimizer})


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_dcp_stores_tied_weights_once(tmp_path):
    weight = torch.arange(6.0)
    state = {"model": {"head": weight, "embed": weight.detach(), "half": weight[:3]}}
    dcp.save(state, storage_writer=StorageWriter(tmp_path / "m"))
    assert sorted(p.parent.name for p in (tmp_path / "m").glob("*/*/c.0")) == ["embed", "half"]
    loaded = {"model": {name: torch.zeros_like(t) for name, t in state["model"].items()}}
    dcp.load(loaded, storage_reader=StorageReader(tmp_path / "m"))
    torch.testing.assert_close(loaded, state, rtol=0, atol=0)


def test_a_template_needs_only_its_own_entries_rebuilt(tmp_path):
    saved, model, path = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), tmp_path / "last.ckpt"
    odd = {"hparams": argparse.Namespace(), "log": [1, torch.float16]}
    torch.save({"state_dict": saved.state_dict(), "epoch": 3, **odd}, path)
    assert ts.load(path, out={"state_dict": model}) == {"state_dict": model, "epoch": 3}
    assert torch.equal(model.weight, saved.weight)
    for out, name in [
        ({"state_dict": model.state_dict()}, "hparams"),  # The result would be all of it.
        ({"state_dict": model, "hparams": 0}, "hparams"),
        ({"state_dict": model, "log": []}, "log.1"),
        ({"hparams": model}, "hparams"),
        ({"hparams": torch.amp.GradScaler("cpu")}, "hparams"),
    ]:
        with pytest.raises(NotImplementedError, match=f"{name}' is .* not rebuilt"):
            ts.load(path, out=out)


def test_extra_state_takes_the_stored_form(tmp_path):
    class Calibrated(torch.nn.Linear):
        scales = None

        def get_extra_state(self):
            return self.scales

        def set_extra_state(self, scales):
            self.scales = scales

    saved, model = (torch.nn.Sequential(Calibrated(2, 2)) for _ in range(2))
    for scales in {"of": torch.arange(3.0), "steps": [1, 2]}, torch.ones(2), torch.ones(5):
        saved[0].scales = scales
        ts.save(saved, tmp_path / "m")
        ts.load(tmp_path / "m", out=model)
        torch.testing.assert_close(model[0].scales, scales)
