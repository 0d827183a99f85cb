"""Metadata as netCDF-C 4.9 and 4.10 and GDAL 3.10 and 3.13 store it, and odd encoder options."""

import json
import zlib

import numcodecs
import numpy as np
import pytest
import tensorlith as tl
import zarr
from support import BYTES, create, ramp, sharded, spec_at

VALUES = ramp(12, dtype="float32")


def edit(path, **members):
    """Replaces members of a JSON file, or with `...` removes them."""
    merged = json.loads(path.read_text()) | members
    path.write_text(json.dumps({key: value for key, value in merged.items() if value is not ...}))


def zarr2(path, chunk=None, **members):
    path.mkdir()
    usual = {"zarr_format": 2, "shape": [12], "chunks": [12], "dtype": "<f4", "order": "C"}
    (path / ".zarray").write_text(json.dumps(usual | {"compressor": None} | members))
    if chunk is not None:
        (path / "0").write_bytes(chunk)
    return tl.open(path).result()


def assert_usable(path, expected):
    """It reads, reopens from its spec, is copied with its codec, and takes a partial write."""
    array = tl.open(path).result()
    for same in array, tl.open(array.spec()).result():
        np.testing.assert_array_equal(same.read().result(), expected)
    tl.copy(path, path.with_name("copy"), codec="keep", lossy=True)
    np.testing.assert_array_equal(tl.open(path.with_name("copy")).result(), expected)
    array[:2] = expected[:2]
    np.testing.assert_array_equal(tl.open(path).result(), expected)


@pytest.mark.parametrize("size", [0, "0"])
@pytest.mark.parametrize("dtype", ["<f8", ">i2", "<u1"])
def test_netcdf_shuffles_whole_elements(tmp_path, size, dtype):
    values = VALUES.astype(dtype)
    planes = values.view("u1").reshape(12, -1).T.tobytes()
    filters = [{"id": "shuffle", "elementsize": size}]
    compressor = {"id": "zlib", "level": "4"}
    path = tmp_path / "a"
    zarr2(path, zlib.compress(planes), dtype=dtype, filters=filters, compressor=compressor)
    assert_usable(path, values)
    assert zlib.decompress((path / "0").read_bytes()) == planes


def test_netcdf_leaves_a_checksum_after_the_shuffled_elements(tmp_path):
    values, path = VALUES.astype("<f8"), tmp_path / "a"
    checksum = bytes(numcodecs.Fletcher32().encode(values))[-4:]
    chunk = values.view("u1").reshape(12, 8).T.tobytes() + checksum
    filters = [{"id": "fletcher32"}, {"id": "shuffle", "elementsize": "0"}]
    zarr2(path, chunk, dtype="<f8", filters=filters)
    assert_usable(path, values)
    assert (path / "0").read_bytes() == chunk


def test_with_sorted_members_an_element_size_of_zero_is_no_shuffle(tmp_path):
    """As zarr-python 2 and the first release of tensorlith store it."""
    zarr2(tmp_path / "a", VALUES.tobytes(), filters=[{"elementsize": 0, "id": "shuffle"}])
    assert_usable(tmp_path / "a", VALUES)


@pytest.mark.parametrize("consolidate", [zarr.consolidate_metadata, "ours"])
def test_the_meaning_of_zero_survives_rewritten_metadata(tmp_path, consolidate):
    group = tl.open_group(tmp_path, create=True, driver="zarr").result()
    planes = VALUES.view("u1").reshape(12, 4).T.tobytes()
    array = zarr2(
        tmp_path / "a", planes, filters=[{"id": "shuffle", "elementsize": 0}], fill_value=0
    )
    array.resize(exclusive_max=[13]).result()
    group.consolidate() if consolidate == "ours" else consolidate(tmp_path)
    np.testing.assert_array_equal(tl.open_group(tmp_path).result()["a"][:12], VALUES)


def test_a_new_array_never_has_the_ambiguous_element_size(tmp_path):
    metadata = {"filters": [{"id": "shuffle", "elementsize": 0}], "compressor": None}
    spec = spec_at(tmp_path, "zarr", metadata=metadata)
    tl.create(spec, dtype="float32", shape=[12]).result()[...] = VALUES
    assert json.loads((tmp_path / ".zarray").read_text())["filters"][0]["elementsize"] == 1
    assert (tmp_path / "0").read_bytes() == VALUES.tobytes()


@pytest.mark.parametrize(
    ("codec", "option", "stored", "meant"),
    [
        ("blosc", "shuffle", "BIT", 2),
        ("blosc", "shuffle", "NONE", 0),
        ("blosc", "shuffle", True, 1),
        ("blosc", "cname", "lizard", "lz4"),
        ("blosc", "blocksize", -1, 0),
        ("zlib", "level", 12, 9),
        ("bz2", "level", "4", 4),
        ("zstd", "level", 30, 22),
        ("zstd", "level", "fast", 1),
        ("zstd", "checksum", "NO", None),
        ("zstd", "checksum", "YES", True),
        ("lz4", "acceleration", [], 1),
        ("lzma", "preset", 77, 9),
        ("lzma", "filters", [{"id": 12345}], None),
    ],
)
def test_encoder_options_of_zarr2(tmp_path, codec, option, stored, meant):
    peer, path = numcodecs.get_codec({"id": codec}), tmp_path / "a"
    compressor = {"id": codec, option: stored}
    array = zarr2(path, bytes(peer.encode(VALUES)), compressor=compressor)
    assert array.codec.to_json()["compressor"].get(option) == meant
    assert_usable(path, VALUES)
    assert bytes(peer.decode((path / "0").read_bytes())) == VALUES.tobytes()
    array.resize(exclusive_max=[13]).result()
    assert json.loads((path / ".zarray").read_text())["compressor"] == compressor
    with pytest.raises(ValueError, match=r"compressor"):
        tl.Spec(spec_at(tmp_path / "new", "zarr", metadata={"compressor": compressor}))


@pytest.mark.parametrize(
    "rounding",
    [
        {"id": "bitround", "keepbits": "20"},
        {"id": "bitround", "keepbits": 40},
        {"id": "bitround"},
        {"id": "quantize", "digits": "all", "dtype": "<f4"},
    ],
)
def test_the_precision_of_a_rounding_filter(tmp_path, rounding):
    array = zarr2(tmp_path / "a", VALUES.tobytes(), filters=[rounding])
    for same in array, tl.open(array.spec()).result():
        same[3:] = VALUES[3:]
        np.testing.assert_array_equal(same, VALUES)


@pytest.mark.parametrize(
    "codec",
    [
        {"id": "lzma", "format": "raw"},
        {"id": "shuffle", "elementsize": "wide"},
        {"id": "crc32", "location": "middle"},
    ],
)
def test_an_option_that_decoding_needs_is_never_guessed(tmp_path, codec):
    with pytest.raises(ValueError, match=list(codec)[1]):
        zarr2(tmp_path / "a", compressor=codec)


@pytest.mark.parametrize("in_shard", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gzip", {"level": 12}),
        ("zstd", {"level": "3", "checksum": "NO"}),
        ("blosc", {"cname": "lz4", "clevel": 11, "shuffle": "BIT", "typesize": "4"}),
    ],
)
def test_encoder_options_of_zarr3(tmp_path, name, options, in_shard):
    def chain(last):
        return sharded([4], [BYTES, last]) if in_shard else [BYTES, last]

    odd = chain({"name": name, "configuration": options})
    create(tmp_path / "a", [12], [12], chain({"name": name}), "float32")[...] = VALUES
    if in_shard:
        odd[0]["configuration"]["index_codecs"] = [BYTES, {"name": "crc32c"}]
    edit(tmp_path / "a/zarr.json", codecs=odd)
    assert_usable(tmp_path / "a", VALUES)
    with pytest.raises(ValueError, match=name):
        create(tmp_path / "new", [12], [12], odd, "float32")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gzip", {"level": "5", "useZlib": "false"}),
        ("bzip2", {"blockSize": 900}),
        ("lz4", {"blockSize": -1}),
        ("blosc", {"cname": None, "clevel": 99, "shuffle": "BYTE"}),
    ],
)
def test_encoder_options_of_n5(tmp_path, kind, options):
    spec = spec_at(tmp_path / "a", "n5", metadata={"compression": {"type": kind}})
    tl.create(spec, dtype="float32", shape=[12]).result()[...] = VALUES
    edit(tmp_path / "a/attributes.json", compression={"type": kind} | options)
    assert_usable(tmp_path / "a", VALUES)


def test_encoder_options_of_a_volume(tmp_path):
    values, path = ramp(4, 3, 2, 1, dtype="uint8"), tmp_path / "a"
    spec = spec_at(path, "neuroglancer_precomputed", scale_metadata={"encoding": "png"})
    tl.create(spec, dtype="uint8", shape=values.shape).result()[...] = values
    (scale,) = json.loads((path / "info").read_text())["scales"]
    edit(path / "info", scales=[scale | {"png_level": "best"}])
    assert_usable(path, values)


@pytest.mark.parametrize(
    "codecs", [..., [{"name": "endian", "configuration": {"endian": "little"}}]]
)
def test_uncompressed_arrays_of_gdal(tmp_path, codecs):
    create(tmp_path / "a", [12], [12], dtype="float32")[...] = VALUES
    edit(tmp_path / "a/zarr.json", codecs=codecs, fill_value=None)
    assert_usable(tmp_path / "a", VALUES)


@pytest.mark.parametrize(
    ("dtype", "stored", "meant"),
    [
        (">S1", "x", b"x"),
        ("|S128", "N/A", b"N/A"),
        ("|S128", "none", b"none"),
        ("|S128", "missing", b"missing"),
        ("|S128", "YWJj", b"abc"),
        ("|S128", "/w==", b"\xff"),
        ("|S4", "////", b"\xff\xff\xff"),
    ],
)
def test_fill_values_as_text_or_base64(tmp_path, dtype, stored, meant):
    array = zarr2(tmp_path / "a", dtype=dtype, fill_value=stored)
    assert array.read().result().tolist() == [meant] * 12


@pytest.mark.parametrize(
    ("dtype", "one"), [("float4_e2m1fn", 0x02), ("float6_e2m3fn", 0x08), ("float6_e3m2fn", 0x0C)]
)
def test_unused_bits_of_small_floats_are_ignored(tmp_path, dtype, one):
    array = create(tmp_path, [2], [2], [{"name": "bytes"}], dtype)
    (tmp_path / "c").mkdir()
    (tmp_path / "c/0").write_bytes(bytes([one, one | 0xC0]))
    assert array.read().result().view("u1").tolist() == [one, one]
    assert array[1].read().result().astype("f4") == 1
    with pytest.raises(ValueError, match="unused bits"):
        array.read(copy=False).result()
