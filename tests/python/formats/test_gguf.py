"""GGUF files, against the `gguf` package."""

import struct

import gguf
import numpy as np
import pytest
import tensorlith as tl
from sites import Site
from support import assert_same_bits, ramp
from weight_files import assert_same_tree, random_blocks, write_gguf

LEGACY = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
KINDS = [*LEGACY, *(f"Q{bits}_K" for bits in range(2, 7)), "MXFP4", "IQ4_NL", "IQ4_XS"]
PLAIN = {dtype: ramp(2, 3, 4).astype(dtype) for dtype in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}


def dequantized(blocks, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, kind)


def assert_same_values(found, wanted):
    """Bit for bit, but for which NaN it is."""
    assert_same_bits(*(np.where(np.isnan(v), np.float32("nan"), v) for v in (found, wanted)))


@pytest.mark.parametrize("kind", KINDS)
def test_blocks_read_as_floats(tmp_path, serve, kind):
    blocks = random_blocks(kind, (3, 100, 768))
    path = write_gguf(tmp_path / "m.gguf", {"first": ramp(3).astype("f4"), "w": blocks})
    wanted = dequantized(*blocks)
    assert_same_values(tl.load(path, safe=True)["w"], wanted)
    for place in path, f"{Site(tmp_path, serve).url}/m.gguf":
        array = tl.open_group(place).result()["w"]
        for index in np.s_[1, 7:9], np.s_[:, ::-9, 250:300], np.s_[2, [99, 0], [767, 31]]:
            assert_same_values(array.np[index], wanted[index])
        assert_same_values(array.T.read().result(), wanted.T)
    raw = tl.open_group({"driver": "gguf", "kvstore": str(path), "raw": True}).result()
    assert_same_bits(raw["w"].read(copy=False).result(), blocks[0])
    assert raw["first"].dtype == tl.float32


def test_a_tensor_of_many_slabs(tmp_path):
    blocks = random_blocks("Q4_K", (1100, 2816))
    path = write_gguf(tmp_path / "m.gguf", {"w": blocks})
    assert_same_values(tl.load(path)["w"], dequantized(*blocks))


def describe_model(writer):
    writer.add_custom_alignment(128)
    writer.add_int8("small", -3)
    writer.add_uint64("large", 2**64 - 1)
    writer.add_float32("epsilon", 0.25)
    writer.add_bool("flag", True)
    writer.add_array("tokens", [f"tökén {i}" for i in range(6000)])
    writer.add_array("nested", [[1, 2], [3]])


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_metadata_and_plain_tensors(tmp_path, order):
    tensors = {name: values.copy() for name, values in PLAIN.items()}
    path = write_gguf(tmp_path / "unnamed", tensors, describe_model, endianess=order)
    assert_same_tree(tl.load(path), PLAIN)
    assert dict(tl.open_group(path).result().attrs) == {
        "general.architecture": "llama",
        "general.alignment": 128,
        "small": -3,
        "large": 2**64 - 1,
        "epsilon": 0.25,
        "flag": True,
        "tokens": [f"tökén {i}" for i in range(6000)],
        "nested": [[1, 2], [3]],
    }


def test_another_type_has_only_its_bytes(tmp_path):
    blocks = random_blocks("IQ2_XS", (2, 256))
    path = write_gguf(tmp_path / "m.gguf", {"w": blocks})
    with pytest.raises(NotImplementedError, match=r'"w".*IQ2_XS.*"raw"'):
        tl.load(path)
    spec = {"driver": "gguf", "kvstore": str(path), "tensor": "w", "raw": True}
    assert_same_bits(tl.open(spec).result().read().result(), blocks[0])


def test_the_first_file_of_a_split_model_stands_for_all(tmp_path):
    write_gguf(tmp_path / "m.gguf", PLAIN, split_max_tensors=3)
    first, second, third = sorted(tmp_path.iterdir())
    assert_same_tree(tl.load(first), PLAIN)
    assert list(tl.load(third)) == ["i8"]
    second.unlink()
    with pytest.raises(ValueError, match=r"00002-of-00003.*missing"):
        tl.load(first)
    with pytest.raises(ValueError, match="first of 3 files"):
        tl.load(first.rename(tmp_path / "m.gguf"))


def text(value):
    return struct.pack("<Q", len(value)) + value


def one_tensor(shape, kind, offset=0, name=b"w"):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


@pytest.mark.parametrize(
    ("counts", "rest", "message"),
    [
        ((2**60, 0), b"", "truncated"),
        ((0, 1), struct.pack("<Q", 2**60), "truncated"),
        ((0, 1), text(b"k") + struct.pack("<IIQ", 9, 0, 2**60), "an array claims"),
        ((0, 1), text(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 20, "nested"),
        ((0, 1), text(b"general.alignment") + struct.pack("<II", 4, 0), "general.alignment"),
        ((1, 0), one_tensor([2**40, 2**40], 2), "truncated"),
        ((1, 0), one_tensor([4], 0, 2**64 - 8), "truncated"),
        ((1, 0), one_tensor([33], 2), "no multiple of the 32"),
        ((2, 0), one_tensor([1], 0) * 2, "Two tensors have the name"),
        ((2, 0), one_tensor([200], 0) + one_tensor([200], 0, name=b"v"), "overlap"),
    ],
)
def test_false_claims_are_refused(tmp_path, counts, rest, message):
    (tmp_path / "m.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, *counts) + rest + bytes(900))
    with pytest.raises(ValueError, match=f"m.gguf.*{message}"):
        tl.load(tmp_path / "m.gguf")
