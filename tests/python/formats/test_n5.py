"""N5: exchange with TensorStore, and what other writers leave."""

import json
import struct
import tempfile

import imagecodecs
import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, files, ramp, spec_at
from volumes import described

TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMPRESSIONS = [
    {"type": "raw"},
    {"type": "gzip"},
    {"type": "gzip", "useZlib": True, "level": 2},
    {"type": "bzip2", "blockSize": 1},
    {"type": "xz", "preset": 0},
    {"type": "zstd", "level": 1},
    {"type": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1},
]


def by_hand(path, shape, block, dtype="uint16", **members):
    path.mkdir(exist_ok=True)
    metadata = {"dimensions": shape, "blockSize": block, "dataType": dtype, **members}
    (path / "attributes.json").write_text(json.dumps(metadata))


def put_block(path, key, values, encode=bytes):
    (path / key).parent.mkdir(parents=True, exist_ok=True)
    header = struct.pack(f">HH{values.ndim}I", 0, values.ndim, *values.shape)
    body = values.astype(values.dtype.newbyteorder(">")).tobytes("F")
    (path / key).write_bytes(header + encode(body))


@settings(max_examples=50)
@given(st.data())
def test_both_libraries_edit_one_array(data):
    shape = data.draw(st.lists(st.integers(1, 20), max_size=3))
    metadata = {
        "dimensions": shape,
        "blockSize": [data.draw(st.integers(n // 3 + 1, n + 3)) for n in shape],
        "dataType": data.draw(st.sampled_from([*TYPES, "float32", "float64"])),
        "compression": data.draw(st.sampled_from(COMPRESSIONS)),
    }
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    model = np.zeros(shape, metadata["dataType"])
    with tempfile.TemporaryDirectory() as folder:
        spec = spec_at(folder, "n5", metadata=metadata)
        libraries = data.draw(st.permutations([tl, ts]))
        arrays = [library.open(spec, open=True, create=True).result() for library in libraries]
        assert described(arrays[0]) == described(arrays[1])
        for array in arrays * 2:
            box = tuple(slice(*sorted(random.integers(-n, 2 * n, 2).clip(0, n))) for n in shape)
            values = random.integers(0, data.draw(st.sampled_from([1, 100])), model[box].shape)
            model[box] = values
            order = data.draw(st.sampled_from("CF"))
            array[box].write(np.array(values, model.dtype, order=order)).result()
            for reader in arrays:
                assert_same_bits(reader.read(order=order).result(), model)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "uint8", "shape": [3000, 4000]},
        {"dtype": "float32", "shape": [5, 6], "dimension_units": ["4nm", None]},
        {"dtype": "int16", "shape": [5], "metadata": {"units": ["s"], "note": {"a": 1}}},
        {"dtype": "int16", "shape": [5], "metadata": {"resolution": [2.5], "axes": ["t"]}},
    ],
)
def test_new_metadata_is_that_of_tensorstore(options):
    options = dict(options)
    spec = {"driver": "n5", "kvstore": "memory://", "metadata": options.pop("metadata", {})}
    ours, theirs = (library.open(spec, create=True, **options).result() for library in (tl, ts))
    assert ours.kvstore["attributes.json"] == theirs.kvstore["attributes.json"]
    assert described(ours) == described(theirs)
    assert ours.url == theirs.url
    assert tl.Spec(spec).schema.to_json() == ts.Spec(spec).schema.to_json()


def test_cropped_blocks_are_read_edited_and_outgrown(path):
    by_hand(path, [5, 3], [4, 4], compressionType="raw", note="kept")
    model = ramp(5, 3)
    put_block(path, "0/0", model[:4])
    put_block(path, "1/0", model[4:])
    array = tl.open(path).result()
    assert_same_bits(array.read().result(), model)
    array = array.resize(exclusive_max=[7, 4]).result()
    model = np.pad(model, [(0, 2), (0, 1)])
    assert_same_bits(array.vindex[[4, 6], [2, 3]].read().result(), model[[4, 6], [2, 3]])
    array[5, 1] = model[5, 1] = 77
    assert_same_bits(array.read().result(), model)
    array = array.resize(exclusive_max=[3, 2]).result().resize(exclusive_max=[7, 4]).result()
    assert_same_bits(array.read().result(), np.pad(model[:3, :2], [(0, 4), (0, 2)]))
    assert files(path) == ["0/0", "attributes.json"]
    assert json.loads((path / "attributes.json").read_text())["note"] == "kept"


def test_attributes_may_change_under_a_handle(path):
    by_hand(path, [5], [4], compression={"type": "raw"}, note=1)
    array = tl.open(path).result()
    by_hand(path, [5], [4], compression={"type": "raw"}, note=2)
    assert array.resize(exclusive_max=[9]).result().spec().to_json()["metadata"]["note"] == 2


def test_foreign_uses_of_the_conventional_members_are_read(path):
    compression = {"type": "blosc", "cname": "lz4", "nthreads": 1}
    by_hand(path, [2], [2], compression=compression, axes=[{"name": "x"}], units="nm")
    array = tl.open(tl.open(path).result().spec()).result()
    assert (array.domain.labels, array.dimension_units) == (("",), (None,))


def test_lz4_has_the_framing_of_java(path):
    values = np.concatenate([np.arange(500) // 50, np.random.default_rng(0).integers(0, 256, 301)])
    values = values.astype("uint8")
    by_hand(path, [801], [801], "uint8", compression={"type": "lz4", "blockSize": 256})
    array = tl.open(path).result()
    array.write(values).result()
    stream, decoded = (path / "0").read_bytes()[8:], b""
    while stream:
        magic, method, stored, size, _ = struct.unpack("<8sBIII", stream[:21])
        body, stream = stream[21 : 21 + stored], stream[21 + stored :]
        assert magic == b"LZ4Block" and size <= 256
        decoded += {0x10: bytes, 0x20: lambda b: imagecodecs.lz4_decode(b, out=256)}[method](body)
    assert (decoded, size) == (values.tobytes(), 0)
    assert_same_bits(array.read().result(), values)
    put_block(path, "0", values[::-1], imagecodecs.lz4_encode)  # As z5 writes it.
    assert_same_bits(array.read().result(), values[::-1])


def test_refusals_say_why(path):
    with pytest.raises(ValueError, match="fill_value not supported"):
        tl.create(spec_at(path, "n5"), shape=[2], dtype="int8", fill_value=1).result()
    with pytest.raises(ValueError, match="not supported by N5: bool"):
        tl.create(spec_at(path, "n5"), shape=[2], dtype="bool").result()
    by_hand(path, [2], [2], compression={"type": "jpeg"})
    with pytest.raises(ValueError, match=r'attributes\.json.*"jpeg" is not supported'):
        tl.open(path).result()
    (path / "attributes.json").write_text('{"n5": "4.0.0"}')
    with pytest.raises(ValueError, match="is a group"):
        tl.open(path).result()
