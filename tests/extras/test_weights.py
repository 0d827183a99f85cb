"""Checkpoints and DLPack with PyTorch and JAX, and real models from the Hugging Face Hub."""

from concurrent.futures import ThreadPoolExecutor, wait

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import tensorlith as ts
import torch

TYPES = ["bool", "uint8", "int32", "float16", "bfloat16", "float32", "complex64"]
TYPES += ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
FORMATS = ["model", "model.safetensors"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU")


def bits(tensor):
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return tensor.dtype, tensor.shape, flat.view(torch.uint8).numpy().tobytes()


def stored(values):
    spec = {"driver": "zarr3", "kvstore": "memory://"}
    store = ts.open(spec, create=True, dtype=values.dtype, shape=values.shape).result()
    store[...] = values
    return store


@pytest.mark.parametrize("name", TYPES)
def test_dlpack(name):
    values = (2.0 ** np.arange(6).reshape(2, 3)).astype(ts.dtype(name).numpy_dtype)
    tensor = torch.from_dlpack(stored(values)[...])
    assert bits(tensor) == (getattr(torch, name), (2, 3), values.tobytes())
    out = torch.empty((3, 2), dtype=tensor.dtype).T
    assert stored(values).read(out=out).result() is out
    assert bits(out) == bits(tensor)
    array = jnp.from_dlpack(stored(values))
    for source in (out, array):
        other = stored(np.zeros_like(values))
        other[...] = source
        assert other.read().result().tobytes() == values.tobytes()
    with pytest.raises(TypeError, match="read-only"):
        other.read(out=array)


def test_lazy_signs_are_not_lost(tmp_path):
    conjugate = torch.tensor([1 + 2j]).conj()
    store = stored(np.zeros(1, "f4"))
    store[...] = conjugate.imag
    assert store.read().result() == -2
    ts.save([conjugate, conjugate.imag], tmp_path / "m")
    assert [array.item() for array in ts.load(tmp_path / "m")] == [1 - 2j, -2]


@pytest.mark.parametrize("name", FORMATS)
def test_torch_types(tmp_path, name):
    tree = {type_: torch.arange(1.0, 9).reshape(2, 4).to(getattr(torch, type_)) for type_ in TYPES}
    tree["pairs"] = torch.arange(250, 256, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    tree["scalar"] = torch.tensor(1.5, dtype=torch.bfloat16)
    tree["empty"] = torch.empty((0, 2), dtype=torch.bfloat16)
    expected = {key: bits(tensor) for key, tensor in tree.items()}
    ts.save(tree, tmp_path / name)
    if name.endswith(".safetensors"):
        theirs = safetensors.torch.load_file(tmp_path / name)
        assert {key: bits(tensor) for key, tensor in theirs.items()} == expected
        safetensors.torch.save_file(tree, tmp_path / name)
    loaded = ts.load(tmp_path / name, framework="torch")
    assert {key: bits(tensor) for key, tensor in loaded.items()} == expected
    for refused in (torch.eye(2).to_sparse(), torch.empty(2, device="meta")):
        with pytest.raises(TypeError, match="Cannot save 'x'"):
            ts.save({"x": refused}, tmp_path / name)


def train(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(2, 5, device=model.weight.device)).square().sum().backward()
    optimizer.step()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", FORMATS)
def test_training_resumes(tmp_path, name, device):
    model, resumed = (torch.nn.Linear(5, 3, device=device) for _ in range(2))
    optimizer, other = (torch.optim.AdamW(m.parameters()) for m in (model, resumed))
    train(model, optimizer)
    ts.save(
        {"model": dict(model.named_parameters()), "adam": optimizer.state_dict()}, tmp_path / name
    )
    out = {"model": dict(resumed.named_parameters())}
    other.load_state_dict(ts.load(tmp_path / name, out=out, framework="torch")["adam"])
    train(model, optimizer)
    train(resumed, other)
    assert bits(resumed.weight) == bits(model.weight)


@pytest.mark.parametrize("name", FORMATS)
def test_jax(tmp_path, name):
    tree = {"w": jnp.arange(6, dtype=jnp.bfloat16), "more": [jnp.int4(-3), jnp.float32(2)]}
    if name.endswith(".safetensors"):
        del tree["more"][0]
    ts.save(tree | {"wide": np.array([2**40])}, tmp_path / name)
    loaded = ts.load(tmp_path / name, keys=list(tree), device=jax.devices()[0])
    for found, expected in zip(jax.tree.leaves(loaded), jax.tree.leaves(tree), strict=True):
        assert isinstance(found, jax.Array)
        assert found.devices() == {jax.devices()[0]}
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
    with pytest.raises(TypeError, match="'wide': JAX would narrow int64"):
        ts.load(tmp_path / name, framework="jax")


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


@needs_gpu
@pytest.mark.parametrize("name", FORMATS)
def test_a_gpu_is_filled_with_little_host_memory(tmp_path, name):
    tree = {f"w{i}": torch.randn(4096, 4096, device="cuda").bfloat16() for i in range(64)}
    ts.save(tree, tmp_path / name)
    torch.ones(1).to("cuda")
    seen = [resident_bytes()]
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(ts.load, tmp_path / name, device="cuda")
        while not wait([loading], 0.005).done:
            seen.append(resident_bytes())
    loaded = loading.result()
    assert all(torch.equal(loaded[key], tree[key]) for key in tree)
    print(f"Host memory grew by {(max(seen) - seen[0]) >> 20} MiB for 2048 MiB")
    assert len(seen) > 2
    assert max(seen) - seen[0] < 256 << 20


@needs_gpu
def test_pinned_memory():
    values = np.arange(6, dtype=ts.bfloat16.numpy_dtype)
    pinned, other = torch.empty(6, dtype=torch.bfloat16, pin_memory=True), stored(0 * values)
    stored(values).read(out=pinned).result()
    other[...] = pinned
    assert pinned.cuda().tolist() == other.read().result().tolist() == list(range(6))
    with pytest.raises(TypeError, match="CPU"):
        other.read(out=pinned.cuda())


@pytest.mark.parametrize(
    ("model", "ratio"),
    [("distilbert/distilgpt2", 1.1), ("HuggingFaceTB/SmolLM2-135M-Instruct", 1.45)],
)
def test_real_models(tmp_path, download, model, ratio):
    import transformers

    folder = download(model)
    theirs = safetensors.torch.load_file(f"{folder}/model.safetensors")
    ours = ts.load(folder, framework="torch")
    assert ours.keys() == theirs.keys()
    assert all(bits(ours[name]) == bits(theirs[name]) for name in theirs)

    ts.save(ours, tmp_path / "zarr", compress=True)
    size = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert sum(tensor.nbytes for tensor in ours.values()) / size >= ratio
    back = ts.load(tmp_path / "zarr", framework="torch")
    assert all(bits(back[name]) == bits(theirs[name]) for name in theirs)

    transformers.AutoConfig.from_pretrained(folder).save_pretrained(tmp_path / "again")
    ts.save(back, tmp_path / "again" / "model.safetensors", max_shard_size="100MB")
    outputs = []
    for source in (folder, tmp_path / "again"):
        network = transformers.AutoModelForCausalLM.from_pretrained(source)
        with torch.no_grad():
            outputs.append(network(torch.tensor([[464, 3139, 286, 4881, 318]])).logits)
    assert outputs[0].std() > 0
    assert bits(outputs[0]) == bits(outputs[1])
