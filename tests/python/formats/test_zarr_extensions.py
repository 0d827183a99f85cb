"""Zarr's registered codecs and types, and those of numcodecs that need another package."""

import itertools
import json

import imagecodecs.numcodecs
import ml_dtypes
import numcodecs
import numpy as np
import pcodec
import pytest
import tensorlith as tl
import zarr
import zfpy
from pcodec import DeltaSpec, ModeSpec
from support import BYTES, assert_same_bits, grid, sharded, spec_at

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs")

REVERSIBLE = {"name": "zfp", "configuration": {"mode": "reversible"}}
BIG = {"name": "bytes", "configuration": {"endian": "big"}}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def named(name, **configuration):
    return {"name": name, "configuration": configuration}


def read(path):
    return tl.open(path).result().read().result()


def write(path, data, codecs, chunks=None, **more):
    metadata = {"codecs": codecs, "chunk_grid": grid(*(chunks or data.shape)), **more}
    spec = spec_at(path, "zarr3", metadata=metadata)
    store = tl.create(spec, dtype=data.dtype, shape=data.shape).result()
    store[...] = data
    tl.open(spec).result()
    tl.open(store.spec()).result()
    return store


def only_chunk(path):
    (chunk,) = (p for p in path.rglob("*") if p.is_file() and p.name != "zarr.json")
    return chunk


def one_chunk_v2(path, like, stored, compressor):
    metadata = {"zarr_format": 2, "shape": like.shape, "chunks": like.shape, "order": "C"}
    metadata |= {"dtype": like.dtype.str, "fill_value": 0, "compressor": compressor}
    path.mkdir(exist_ok=True)
    (path / ".zarray").write_text(json.dumps(metadata))
    (path / ".".join("0" * like.ndim)).write_bytes(stored)
    return path


def smooth(rng, shape, dtype):
    walk = np.cumsum(rng.normal(size=shape).ravel()).reshape(shape)
    return (walk if np.dtype(dtype).kind == "f" else np.abs(walk) * 3).astype(dtype)


def pcodec_samples(rng, dtype):
    count = int(rng.integers(600, 1500))
    noise = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    yield noise
    yield noise[: rng.integers(1, 8)]
    yield np.resize(noise[:37], count)
    yield np.full(257, noise[0])
    yield smooth(rng, count, dtype)
    yield (np.sin(np.arange(count) / 9) * 50 + 60).astype(dtype)
    if dtype.kind == "f":
        odd = [np.nan, -np.inf, np.inf, -0.0, np.finfo(dtype).max]
        yield np.append(rng.integers(-900, 900, count) * 0.1, odd).astype(dtype)


@pytest.mark.parametrize("name", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_pcodec_in_every_mode_and_delta_encoding(name, rng):
    dtype = np.dtype(name)
    modes = [ModeSpec.auto(), ModeSpec.classic(), ModeSpec.try_dict()]
    if dtype.kind == "f":
        modes += [ModeSpec.try_float_mult(0.1), ModeSpec.try_float_quant(5)]
    else:
        modes += [ModeSpec.try_int_mult(7)]
    deltas = [DeltaSpec.auto(), DeltaSpec.no_op(), DeltaSpec.try_lookback()]
    deltas += [DeltaSpec.try_consecutive(1), DeltaSpec.try_consecutive(7)]
    deltas += [DeltaSpec.try_conv1(3), DeltaSpec.try_conv1(6)] if dtype.itemsize < 8 else []
    for data in pcodec_samples(rng, dtype):
        metadata = {"zarr_format": 2, "shape": data.shape, "chunks": data.shape, "order": "C"}
        metadata |= {"dtype": dtype.str, "fill_value": 0, "compressor": {"id": "pcodec"}}
        store = tl.KvStore.open("memory://").result()
        store[".zarray"] = json.dumps(metadata)
        array = tl.open({"driver": "zarr"}, kvstore=store).result()
        for mode, delta in itertools.product(modes, deltas):
            pages = pcodec.PagingSpec.equal_pages_up_to(int(rng.choice([300, 1 << 18])))
            config = pcodec.ChunkConfig(int(rng.integers(13)), mode, delta, pages, True)
            store["0"] = pcodec.standalone.simple_compress(data, config)
            assert_same_bits(array.read().result(), data)


@pytest.mark.parametrize("version", [2, 3])
def test_pcodec_is_read_and_copied_but_not_written(tmp_path, version, rng):
    data = smooth(rng, (20, 30), "f4")
    options = {"compressors": numcodecs.PCodec()}
    if version == 3:
        options = {"serializer": named("numcodecs.pcodec", level=4), "compressors": None}
    zarr.create_array(tmp_path / "a", data=data, chunks=(8, 30), zarr_format=version, **options)
    store = tl.open(tmp_path / "a").result()
    assert_same_bits(tl.open(store.spec()).result().read().result(), data)
    with pytest.raises(Exception, match="pcodec can be read but not written"):
        store[0, 0] = 1
    with pytest.raises(Exception, match="pcodec can be read but not written"):
        tl.create(
            spec_at(tmp_path / "b", store.spec().to_json()["driver"]), schema=store.schema
        ).result()
    assert not (tmp_path / "b").exists()
    tl.copy(tmp_path / "a", tmp_path / "c.zarr", format=f"zarr{version}")
    copied = tl.open(tmp_path / "c.zarr").result()
    copied[0, 0] = data[0, 0]
    assert_same_bits(copied.read().result(), data)


ZFPY = [{}, {"tolerance": 0.01}, {"mode": 2, "rate": 9.5}, {"mode": 3, "precision": 20}]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
@pytest.mark.parametrize("shape", [(23,), (5, 9), (3, 1, 10), (5, 2, 6, 7)])
def test_zfpy_gives_the_same_bytes_and_values(tmp_path, dtype, shape, rng):
    data = smooth(rng, shape, dtype)
    for i, options in enumerate(ZFPY):
        if "tolerance" in options and data.dtype.kind == "i":
            continue
        peer = numcodecs.ZFPY(**options)
        stored = peer.encode(data)
        path = one_chunk_v2(tmp_path / f"v2.{i}", data, stored, peer.get_config())
        assert_same_bits(read(path), peer.decode(stored))
        write(tmp_path / f"v3.{i}", data, [named("numcodecs.zfpy", **options)])
        assert only_chunk(tmp_path / f"v3.{i}").read_bytes() == stored


def test_zfpy_in_fortran_order_is_read_by_zarr_python(tmp_path, rng):
    data = smooth(rng, (9, 14, 3), "f8")
    metadata = {"compressor": {"id": "zfpy"}, "order": "F", "chunks": [5, 8, 2]}
    spec = spec_at(tmp_path, "zarr", metadata=metadata)
    tl.create(spec, dtype="float64", shape=data.shape).result()[...] = data
    assert_same_bits(zarr.open_array(tmp_path)[...], data)


@pytest.mark.parametrize(
    ("mode", "key", "value"),
    [
        ("fixed_accuracy", "tolerance", 0.05),
        ("fixed_precision", "precision", 14),
        ("fixed_rate", "rate", 6),
    ],
)
def test_zfp_stores_the_stream_without_a_header(tmp_path, mode, key, value, rng):
    data = smooth(rng, (6, 7, 9), "f4")
    store = write(tmp_path, data, [named("zfp", mode=mode, **{key: value})])
    stored = zfpy.compress_numpy(data, write_header=False, **{key: value})
    assert only_chunk(tmp_path).read_bytes() == stored
    expected = zfpy.decompress_numpy(zfpy.compress_numpy(data, **{key: value}))
    assert_same_bits(store.read().result(), expected)


@pytest.mark.parametrize(
    "dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "bfloat16", "int4", "uint2"]
)
def test_reversible_zfp_keeps_every_type(tmp_path, dtype, rng):
    data = rng.integers(-40000, 40000, (9, 10))
    data = (abs(data) if dtype in ("u4", "u8") else data).astype(dtype)
    write(tmp_path, data, sharded([4, 5], [REVERSIBLE, {"name": "crc32c"}]), (8, 10))
    assert np.array_equal(read(tmp_path), data)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.float32([1, np.nan]), {"mode": "fixed_rate", "rate": 8}, "NaN and infinities"),
        (np.int32([1, 1 << 30]), {"mode": "fixed_rate", "rate": 8}, r"below 2\^30"),
        (np.uint32([1, 1 << 31]), {"mode": "reversible"}, r"below 2\^31"),
        (np.int32([1, 2]), {"mode": "fixed_accuracy", "tolerance": 1}, "within a tolerance"),
        (np.bool_([1, 0]), {"mode": "reversible"}, "does not take the type bool"),
        (np.ones((1,) * 5), {"mode": "reversible"}, "at most 4 dimensions"),
        (np.ones(2), {"mode": "fixed_rate", "rate": -1}, '"rate" must be'),
        (np.ones(2), {"mode": "fixed_rate"}, "rate"),
    ],
)
def test_zfp_refuses_what_it_would_garble(tmp_path, values, options, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path, values, [named("zfp", **options)])


def test_a_copy_to_lossy_zfp_needs_consent(tmp_path, rng):
    source = write(tmp_path / "a", smooth(rng, (8, 8), "f4"), [BYTES])
    lossy = {"codecs": [named("zfp", mode="fixed_accuracy", tolerance=0.1)]}
    with pytest.raises(ValueError, match='"zfp" may change values'):
        tl.copy(source, tmp_path / "b.zarr", codec=lossy)
    tl.copy(source, tmp_path / "c.zarr", codec={"codecs": [REVERSIBLE]})
    assert_same_bits(read(tmp_path / "c.zarr"), source.read().result())


IMAGECODECS = [
    imagecodecs.numcodecs.Lzf(),
    imagecodecs.numcodecs.Lzf(header=False),
    imagecodecs.numcodecs.Lz4h5(blocksize=512),
    imagecodecs.numcodecs.Bitshuffle(itemsize=2, blocksize=64),
    imagecodecs.numcodecs.Szip(169, 8, 16, 37),
    imagecodecs.numcodecs.Szip(141, 16, 32, 32),
]


@pytest.mark.parametrize("peer", IMAGECODECS, ids=repr)
def test_codecs_of_imagecodecs(tmp_path, peer, rng):
    data = smooth(rng, (32, 37), "u2")
    stored = bytes(peer.encode(data.tobytes()))
    assert_same_bits(read(one_chunk_v2(tmp_path, data, stored, peer.get_config())), data)
    with pytest.raises(ValueError, match=r"cut short|are expected"):
        read(one_chunk_v2(tmp_path, data, stored[: len(stored) // 2], peer.get_config()))


@pytest.mark.parametrize(("dtype", "width", "line"), [("<u2", 37, 37), ("<f8", 5, 100)])
def test_szip_with_the_options_of_netcdf(tmp_path, dtype, width, line, rng):
    data = smooth(rng, (20, width), dtype)
    stored = imagecodecs.numcodecs.Szip(169, 8, 8 * data.itemsize, line).encode(data.tobytes())
    codec = {"id": "szip", "mask": "32", "pixels-per-block": 8}
    assert_same_bits(read(one_chunk_v2(tmp_path, data, stored, codec)), data)


@pytest.mark.parametrize(
    ("dtype", "first", "last"),
    [
        *[("bool", 0, 0), ("uint2", 0, 1), ("int4", 0, 3), ("int4", 1, 2), ("uint4", 0, 3)],
        *[("float6_e2m3fn", 0, 5), ("int16", 2, 11), ("uint64", 1, 61), ("complex64", 16, 31)],
    ],
)
@pytest.mark.parametrize("padding", ["none", "first_byte", "last_byte"])
def test_packbits(tmp_path, dtype, first, last, padding, rng):
    size = 4 if dtype == "complex64" else np.dtype(dtype).itemsize
    kept = rng.integers(0, 2, (42 if dtype == "complex64" else 21, last - first + 1), "u1")
    bits = np.zeros((len(kept), 8 * size), "u1")
    bits[:, first : last + 1] = kept
    if dtype.startswith("int"):
        bits[:, last + 1 : int(dtype[3:])] = kept[:, -1:]
    data = np.packbits(bits, bitorder="little").view(dtype).reshape(3, 7)
    codec = named("packbits", first_bit=first, last_bit=last, padding_encoding=padding)
    write(tmp_path, data, [codec])
    body, count = np.packbits(kept, bitorder="little").tobytes(), bytes([-kept.size % 8])
    expected = {"none": body, "first_byte": count + body, "last_byte": body + count}
    assert only_chunk(tmp_path).read_bytes() == expected[padding]
    assert_same_bits(read(tmp_path), data)


def test_reshape_between_transposes(tmp_path, rng):
    data = smooth(rng, (4, 6, 5), "i2")
    steps = [named("transpose", order=[1, 0, 2]), named("reshape", shape=[2, -1, [1, 2]])]
    write(tmp_path, data, [*steps, named("transpose", order=[2, 0, 1]), BIG])
    expected = data.transpose(1, 0, 2).reshape(2, 3, 20).transpose(2, 0, 1)
    assert only_chunk(tmp_path).read_bytes() == expected.astype(">i2").tobytes()
    assert_same_bits(read(tmp_path), data)


def test_reshape_gives_zfp_its_dimensions(tmp_path, rng):
    data = smooth(rng, (1, 5, 1, 2, 3), "f8")
    write(tmp_path, data, [named("reshape", shape=[[0, 1], [2, 3, 4]]), REVERSIBLE])
    expected = zfpy.compress_numpy(data.reshape(5, 6), write_header=False)
    assert only_chunk(tmp_path).read_bytes() == expected


@pytest.mark.parametrize("shape", [[5, -1], [-1, -1], [[1], [0]], [[1], 4], [[2]], [0], 24])
def test_a_reshape_that_does_not_fit(tmp_path, shape):
    with pytest.raises(ValueError, match="reshape"):
        write(tmp_path, np.ones((4, 6)), [named("reshape", shape=shape), BYTES])


def test_n5_default_shares_blocks_with_n5(tmp_path, rng):
    data = smooth(rng, (5, 7), "u2")
    metadata = {"blockSize": [4, 3], "compression": {"type": "gzip"}}
    n5 = tl.create(spec_at(tmp_path, "n5", metadata=metadata), dtype="uint16", shape=[5, 7])
    n5.result()[...] = data
    inner = [named("transpose", order=[1, 0]), BIG, named("gzip", level=1)]
    metadata = {"zarr_format": 3, "node_type": "array", "shape": [5, 7], "data_type": "uint16"}
    metadata |= {"chunk_grid": grid(4, 3), "chunk_key_encoding": named("v2", separator="/")}
    metadata |= {"fill_value": 9, "codecs": [named("n5_default", codecs=inner)]}
    (tmp_path / "zarr.json").write_text(json.dumps(metadata))
    store = tl.open(spec_at(tmp_path, "zarr3")).result()
    assert_same_bits(store.read().result(), data)
    store[1:, 2:4] = data[1:, 2:4] = 7
    assert_same_bits(n5.result().read().result(), data)

    cropped = numcodecs.GZip().encode(np.array([1, 2], ">u2"))
    (tmp_path / "0/0").write_bytes(np.array([2, 1, 2], ">u4").tobytes() + cropped)
    assert store[:2, :3].read().result().tolist() == [[1, 2, 9], [9, 9, 9]]
    write(tmp_path / "new", data, metadata["codecs"], (4, 3))
    assert_same_bits(read(tmp_path / "new"), data)
    with pytest.raises(ValueError, match="reverses the dimensions"):
        write(tmp_path / "bad", data, [named("n5_default", codecs=[BIG])])


def test_conditional_follows_the_header_of_each_chunk(tmp_path, rng):
    data = np.arange(500, dtype="u2")
    inner = [named("numcodecs.shuffle", elementsize=2), named("zstd", level=1)]
    store = write(tmp_path, data, [BYTES, named("conditional", codecs=inner, header_bits=16)])
    chunk = only_chunk(tmp_path)
    shuffle, zstd = numcodecs.Shuffle(2), numcodecs.Zstd()
    assert chunk.read_bytes()[:2] == b"\3\0"
    assert bytes(shuffle.decode(zstd.decode(chunk.read_bytes()[2:]))) == data.tobytes()
    for mask, body in enumerate([data, shuffle.encode(data), zstd.encode(data)]):
        chunk.write_bytes(bytes([mask, 0]) + bytes(body))
        assert_same_bits(store.read().result(), data)
    for header in (b"\4\0", b"\0\1"):
        chunk.write_bytes(header + data.tobytes())
        with pytest.raises(ValueError, match="a codec that is not listed"):
            store.read().result()
    store[...] = noise = rng.integers(0, 1 << 16, 500, "u2")
    assert chunk.read_bytes() == b"\0\0" + noise.tobytes()


def test_conditional_around_long_strings(tmp_path):
    words = np.array(["a" * 300_000, "b"], object)
    spec = spec_at(tmp_path, "zarr3", metadata={"codecs": [named("conditional", codecs=["zstd"])]})
    tl.create(spec, dtype=str, shape=[2]).result()[...] = words
    assert read(tmp_path).tolist() == words.tolist()


@pytest.mark.parametrize("name", ["uint2", "uint4", "float8_e4m3"])
def test_narrow_types_convert_as_in_ml_dtypes(tmp_path, name):
    every = np.arange({"uint2": 4, "uint4": 16}.get(name, 256), dtype="u1").view(name)
    store = write(tmp_path, every, [BYTES])
    assert json.loads((tmp_path / "zarr.json").read_text())["data_type"] == name
    assert store.dtype == getattr(tl, name) and only_chunk(tmp_path).read_bytes() == every.tobytes()
    assert_same_bits(store.read().result(), every)
    np.testing.assert_array_equal(store.astype("float32").read().result(), every.astype("f4"))
    others = np.linspace(0, 3.9, 77, dtype="f4")
    assert_same_bits(tl.array(others).astype(name).read().result(), others.astype(name))
    if name.startswith("uint"):
        with pytest.raises(OverflowError, match=name):
            store[0] = len(every)


@pytest.mark.parametrize(("name", "dtype"), [("float32", "c8"), ("float64", "c16")])
def test_other_names_of_complex_numbers(tmp_path, name, dtype):
    data = np.array([1 + 2j, -3j], dtype)
    write(tmp_path, data, [BYTES], data_type=f"complex_{name}")
    assert json.loads((tmp_path / "zarr.json").read_text())["data_type"] == f"complex_{name}"
    assert_same_bits(read(tmp_path), data)


@pytest.mark.parametrize(
    ("part", "codec", "stored"),
    [
        ("float16", BIG, "3c00c000"),
        ("bfloat16", BYTES, "803f00c0"),
        ("float8_e4m3", BYTES, "38c0"),
        ("float4_e2m1fn", {"name": "packbits"}, "c2"),
    ],
)
def test_narrow_complex_numbers_are_pairs(tmp_path, part, codec, stored):
    metadata = {"data_type": f"complex_{part}", "fill_value": [0.5, -1.5], "codecs": [codec]}
    spec = spec_at(tmp_path, "zarr3", metadata={**metadata, "chunk_grid": grid(1)})
    store = tl.create(spec, shape=[2]).result()
    scalar = getattr(ml_dtypes, part, np.float16)
    store[:1] = np.array([(1, -2)], [("real", scalar), ("imag", scalar)])
    assert only_chunk(tmp_path).read_bytes().hex() == stored
    kept = json.loads((tmp_path / "zarr.json").read_text())
    assert (kept["data_type"], kept["fill_value"]) == (f"complex_{part}", [0.5, -1.5])
    assert tl.open(store.spec()).result().read().result()["real"].tolist() == [1, 0.5]
    assert tl.open({**spec, "field": "imag"}).result().read().result().tolist() == [-2, -1.5]
