"""Where a checkpoint's tensors lie: in mappings of its files, in shared blocks, or on a GPU."""

import gc
import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorlith as ts
from gpus import OnGpu, run_with_driver
from support import ramp


def mappings_of(path):
    return Path("/proc/self/maps").read_text().count(str(path))


@pytest.mark.parametrize("options", [{}, {"max_shard_size": 3000}])
def test_without_a_copy_each_file_is_mapped_once(options, tmp_path):
    path, w = tmp_path / "m.safetensors", ramp(40, 30)
    tree = {"w": w, "tied": w, "more": [w + 1, np.float64(2), w[:0]], "step": 7}
    ts.save(tree, path, **options)
    loaded = ts.load(path, copy=False)
    np.testing.assert_equal(loaded, tree)
    assert 1 <= mappings_of(tmp_path) <= len(list(tmp_path.glob("*.safetensors")))
    loaded["w"] += 5
    assert loaded["tied"][0, 0] == w[0, 0] + 5
    part = ts.load(path, copy=False, keys="w", slices={"w": np.s_[3:, ::-2]})["w"]
    ts.save({"w": w * 0}, path)
    assert np.array_equal(part, w[3:, ::-2])
    assert np.array_equal(loaded["more"][0], w + 1)
    del loaded, part
    gc.collect()
    assert mappings_of(tmp_path) == 0


def test_unaligned_tensors_are_copied(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}}).encode()
    header += b" " * ((1 - len(header)) % 4)
    path = tmp_path / "old.safetensors"
    path.write_bytes(
        len(header).to_bytes(8, "little") + header + np.arange(3, dtype="f4").tobytes()
    )
    w = ts.load(path, copy=False)["w"]
    assert (w.tolist(), w.flags.aligned) == ([0, 1, 2], True)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("m", {}, ValueError, "without a copy: its chunks have a checksum"),
        ("m.safetensors", {"dtype": "f2"}, ValueError, "without a copy"),
        ("m.safetensors", {"out": {"w": np.zeros(3)}}, TypeError, "need a copy"),
    ],
)
def test_what_cannot_be_mapped_is_refused(name, options, error, message, tmp_path):
    ts.save({"w": np.ones(3)}, tmp_path / name)
    with pytest.raises(error, match=message):
        ts.load(tmp_path / name, copy=False, **options)


def test_a_kept_tensor_holds_little_else(tmp_path):
    sizes = [10, 5000, 300_000, 1_100_000] * 16
    ts.save([np.full(size, i, "u1") for i, size in enumerate(sizes)], tmp_path / "m.safetensors")
    for i, tensor in enumerate(ts.load(tmp_path / "m.safetensors")):
        assert tensor.min() == tensor.max() == i
        assert tensor.base.nbytes <= max(16 * tensor.nbytes, 64)


@pytest.mark.parametrize("name", ["m", "m.safetensors"])
def test_a_cold_load_reads_ahead_to_the_end_of_its_files(name, tmp_path):
    tree = [ramp(size, dtype="u1") for size in (3, 5_000_001, 700, 1_300_000)]
    ts.save(tree, tmp_path / name)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert all(map(np.array_equal, ts.load(tmp_path / name), tree))


def through_a_gpu(folder):
    values = {"big": ramp(1500, 1000, dtype="f4"), "scalar": np.array(3), "none": ramp(0, 2)}
    for name, options in ("m", {"compress": True}), ("m.safetensors", {}):
        path = f"{folder}/{name}"
        for save in ts.save, lambda *a, **k: ts.save_async(*a, **k).result():
            save({k: OnGpu(v, ordinal=len(k) % 2) for k, v in values.items()}, path, **options)
            np.testing.assert_equal(ts.load(path), values)
        out = {
            "big": OnGpu(np.zeros((1500, 333))),
            "scalar": np.array(0),
            "none": OnGpu(ramp(0, 2)),
        }
        ts.load(path, out=out, slices={"big": np.s_[:, 2::3]}, dtype="f8")
        assert np.array_equal(out["big"].get(), values["big"][:, 2::3])
        assert out["scalar"] == 3

    ts.save({"a": ramp(4, 4), "b": ramp(2, 4) + 50}, path)
    whole = OnGpu(np.zeros((4, 4), "u2"))
    ts.load(
        path, out={"a": whole, "b": whole.view(lambda m: m[2:]), "tied": whole.view(np.asarray)}
    )
    assert np.array_equal(whole.get(), [*ramp(2, 4), *ramp(2, 4) + 50])
    with pytest.raises(TypeError, match="dense in C order"):
        ts.load(path, out={"a": whole.view(np.transpose)})
    whole.memory.flags.writeable = False
    with pytest.raises(TypeError, match="must be writable"):
        ts.load(path, out={"a": whole})
    with pytest.raises(ValueError, match="Cannot open GPU 2: CUDA error 101: invalid device"):
        ts.load(path, out={"a": OnGpu(ramp(4, 4), ordinal=2)})

    piece = ts.Piece(OnGpu(ramp(2, 4)), shape=(4, 4), origin=(2, 0))
    for part, own in enumerate([ts.Piece(ramp(2, 4) + 9, shape=(4, 4), origin=(0, 0)), piece]):
        ts.save({"w": own}, f"{folder}/parts", staging="s", part=part, parts=2)
    ts.finalize(f"{folder}/parts", "s")
    assert np.array_equal(ts.load(f"{folder}/parts")["w"], [*ramp(2, 4) + 9, *ramp(2, 4)])


def test_tensors_on_a_gpu_go_through_its_driver(tmp_path):
    run_with_driver(through_a_gpu, tmp_path)


def test_tensors_that_together_are_too_large_for_the_cache(tmp_path):
    """They are streamed into targets that start and end anywhere in a cache line."""
    values = np.arange(9 * 1_000_003, dtype="uint32").reshape(9, -1)
    path, filled = tmp_path / "m.safetensors", np.zeros_like(values)
    unsynced = ts.Context({"file_io_sync": False})
    ts.save({f"w{i}": values[i] for i in range(9)}, path, context=unsynced)
    ts.load(path, out={f"w{i}": filled[i] for i in range(9)})
    assert np.array_equal(filled, values)
