"""Reading without a copy."""

import gc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl
from safetensors.numpy import save_file
from support import BYTES, assert_same_bits, create, ramp, sharded, spec_at
from weights import entry, raw_file

VALUES = ramp(6, 50, 70)
VIEWS = [..., 2, (slice(4, 0, -2), None, slice(3, 40, 5), 69), (1, 2, 3), slice(2, 2)]


def mapped(array):
    return array.read(copy=False).result()


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def stored_as(kind, folder):
    if kind == "safetensors":
        save_file({"a": ramp(3, dtype="float64"), "w": VALUES}, folder / "m.safetensors")
        return tl.open_group(folder).result()["w"]
    if kind.startswith("npy"):
        np.save(folder / "m.npy", np.asarray(VALUES, order=kind[-1]))
        return tl.open(folder / "m.npy").result()
    transposed = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}
    codecs = sharded([8, 64, 80], [transposed, BYTES]) if kind == "shard" else [BYTES]
    array = create(folder, [16, 200, 200], [8, 128, 160], codecs)[9:15, 70:120, 85:155]
    array.write(VALUES).result()
    return array.translate_to[0]


@pytest.mark.parametrize("kind", ["safetensors", "npy C", "npy F", "zarr", "shard"])
def test_views_lie_in_the_file(tmp_path, kind):
    array = stored_as(kind, tmp_path)
    for index in VIEWS:
        assert_same_bits(mapped(array[index]), VALUES[index])
    assert_same_bits(mapped(array[tl.d[1, 2].diagonal][:50]), VALUES.diagonal(0, 1, 2).T)
    view = mapped(array.T)
    del array
    gc.collect()
    assert is_mapped(tmp_path)
    assert_same_bits(view, VALUES.T)
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    del view
    assert not is_mapped(tmp_path)


def test_a_view_keeps_the_values_of_a_replaced_chunk(path):
    array = create(path, [100], [100])
    array.write(ramp(100)).result()
    view = mapped(array)
    array.write(7).result()
    assert_same_bits(view, ramp(100))
    assert (mapped(array) == 7).all()


def test_a_field(path):
    metadata = {"dtype": [["x", "<i2"], ["y", "<f4", [2]]], "compressor": None, "chunks": [5]}
    array = tl.create(spec_at(path, "zarr", metadata=metadata, field="y"), shape=[5, 2]).result()
    array.write(ramp(5, 2, dtype="float32")).result()
    assert_same_bits(mapped(array[1:]), ramp(5, 2, dtype="float32")[1:])


def test_the_error_says_why(tmp_path):
    def written(name, codecs, dtype="uint16"):
        array = create(tmp_path / name, [8, 4], [4, 4], codecs, dtype)
        array[:2].write("a" if dtype == "ustring" else 1).result()
        return array

    (tmp_path / "p.safetensors").write_bytes(raw_file({"w": entry("F4", [2])}, b"1"))
    np.save(tmp_path / "big.npy", ramp(4, dtype=">u2"))
    np.save(tmp_path / "old.npy", ramp(4))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "old.npy", "a.npy")
    old, plain = tl.open(tmp_path / "old.npy").result(), written("plain", [BYTES])
    np.save(tmp_path / "old.npy", ramp(2))
    short = written("short", [BYTES])
    (tmp_path / "short/c/0/0").write_bytes(b"12")
    cases = [
        (written("zstd", [BYTES, {"name": "zstd"}])[0], "compressed or encoded, by zstd"),
        (written("sum", [BYTES, {"name": "crc32c"}])[0], "checksum"),
        (written("text", [{"name": "vlen-utf8"}], "ustring")[0], "not stored as they lie"),
        (written("shard", sharded([2, 4]))[2], "chunk is not stored"),
        (written("inner", sharded([2, 4]))[:4], "several chunks"),
        (plain, "several chunks along stored dimension 0"),
        (plain[5], "chunk is not stored"),
        (plain[[1, 0, 1]], "indexed by an array"),
        (plain.astype("int32"), '"cast" driver'),
        (short[0], "truncated"),
        (old, "changed since it was opened"),
        (tl.open(tmp_path / "big.npy").result(), "big-endian"),
        (tl.open(tmp_path / "a.zip").result(), "not a local file"),
        (tl.open_group(tmp_path / "p.safetensors").result()["w"], "packed, in 4 bits"),
    ]
    for array, message in cases:
        with pytest.raises(ValueError, match=message):
            mapped(array)
    with pytest.raises(TypeError, match="`out` needs a copy"):
        plain.read(copy=False, out=np.empty((8, 4), "uint16"))
