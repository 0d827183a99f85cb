"""Zarr's filters, further codecs and rectilinear grids, and metadata as other programs write it."""

import json
import lzma
import pickle

import numcodecs
import numpy as np
import pytest
import tensorlith as tl
import zarr
from support import BYTES, assert_same_bits, create, files, grid, ramp, sharded, spec_at

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs", "ignore:Combining a")

LZMA_CHAIN = [{"id": lzma.FILTER_DELTA, "dist": 4}, {"id": lzma.FILTER_LZMA2, "preset": 1}]
FILTERS = [
    ("<i4", "delta", {"dtype": "<i4"}),
    ("<u1", "delta", {"dtype": "|u1"}),
    ("<i8", "delta", {"dtype": "<i8", "astype": "<i2"}),
    ("<f4", "delta", {"dtype": "<f4"}),
    ("<f8", "delta", {"dtype": "<f8", "astype": "<f4"}),
    ("<f4", "fixedscaleoffset", {"dtype": "<f4", "astype": "<i2", "offset": 3.3, "scale": 7}),
    ("<f8", "fixedscaleoffset", {"dtype": "<f8", "astype": "<u2", "offset": -1, "scale": 0.3}),
    ("<i4", "fixedscaleoffset", {"dtype": "<i4", "astype": "<i2", "offset": 50, "scale": 3}),
    ("<f2", "fixedscaleoffset", {"dtype": "<f2", "offset": 0.1, "scale": 3}),
    ("<f4", "quantize", {"dtype": "<f4", "digits": 2}),
    ("<f8", "quantize", {"dtype": "<f8", "digits": -1}),
    ("<f2", "bitround", {"keepbits": 3}),
    ("<f4", "bitround", {"keepbits": 7}),
    ("<f8", "bitround", {"keepbits": 0}),
    ("|b1", "packbits", {}),
    ("<f8", "astype", {"decode_dtype": "<f8", "encode_dtype": "<f2"}),
    ("<i2", "astype", {"decode_dtype": "<i2", "encode_dtype": "<f8"}),
]
COMPRESSORS = [
    *[(name, {}) for name in ["adler32", "crc32", "crc32c", "fletcher32", "lz4", "lzma", "zlib"]],
    *[(name, {}) for name in ["blosc", "bz2", "gzip", "zstd"]],
    ("crc32", {"location": "end"}),
    ("crc32c", {"location": "start"}),
    ("shuffle", {"elementsize": 2}),
    ("lzma", {"format": lzma.FORMAT_ALONE, "preset": 1 | lzma.PRESET_EXTREME}),
    ("lzma", {"format": lzma.FORMAT_RAW, "filters": LZMA_CHAIN}),
    ("lzma", {"check": lzma.CHECK_SHA256}),
]
ONLY_V2 = [
    (">i4", "delta", {"dtype": ">i4", "astype": "<i2"}),
    ("<f8", "quantize", {"dtype": "<f8", "astype": ">f4", "digits": 1}),
    ("<M8[s]", "delta", {"dtype": "<i8"}),
]
CASES = [*FILTERS, *[("<u2", *case) for case in COMPRESSORS]]


def named(name, **configuration):
    return {"name": name, "configuration": configuration}


def read(path):
    return tl.open(path).result().read().result()


def exchange(tmp_path, driver, metadata, dtype, rng):
    """Both sides write the same values under one metadata. All four readings must agree."""
    data = (
        (rng.random((33, 41)) * 120).astype(dtype) if dtype != "|b1" else rng.random((33, 41)) < 0.5
    )
    for name in "ab":
        spec = spec_at(tmp_path / name, driver, metadata=metadata)
        store = tl.create(spec, dtype=dtype, shape=data.shape, fill_value=data[0, 0]).result()
    store[...] = data
    zarr.open_array(tmp_path / "a")[...] = data
    expected = zarr.open_array(tmp_path / "a")[...].astype(store.dtype.numpy_dtype)
    assert_same_bits(read(tmp_path / "a"), expected)
    assert_same_bits(zarr.open_array(tmp_path / "b")[...].astype(expected.dtype), expected)
    assert_same_bits(tl.open(store.spec()).result()[3:, 7].read().result(), expected[3:, 7])
    assert tl.open(spec).result().codec == store.codec


@pytest.mark.parametrize(("dtype", "name", "options"), CASES + ONLY_V2, ids=str)
def test_version_2_agrees_with_zarr_python(tmp_path, dtype, name, options):
    rng = np.random.default_rng(list(f"{dtype}{name}{options}".encode()))
    compressor, its_options = COMPRESSORS[rng.integers(len(COMPRESSORS))]
    metadata = {
        "dtype": dtype,
        "chunks": rng.integers(17, 40, 2).tolist(),
        # numcodecs scrambles a chunk in Fortran order when it rounds its bits.
        "order": "C" if name == "bitround" else str(rng.choice(["C", "F"])),
        "filters": [{"id": name, **options}],
        "compressor": None if compressor == "shuffle" else {"id": compressor, **its_options},
    }
    exchange(tmp_path, "zarr", metadata, dtype, rng)


@pytest.mark.parametrize(("dtype", "name", "options"), CASES, ids=str)
def test_version_3_agrees_with_zarr_python(tmp_path, dtype, name, options):
    rng = np.random.default_rng(list(f"{dtype}{name}{options}".encode()))
    codecs, chunk = [named(f"numcodecs.{name}", **options)], rng.integers(17, 40, 2)
    metadata = {"chunk_grid": grid(*chunk), "codecs": codecs}
    if rng.random() < 0.5:
        metadata = {"chunk_grid": grid(*2 * chunk), "codecs": sharded(chunk, codecs)}
    exchange(tmp_path, "zarr3", metadata, dtype, rng)


@pytest.mark.parametrize("dtype", ["<u2", "<U3"])
def test_a_compressor_follows_a_shard(tmp_path, dtype):
    metadata = {"chunk_grid": grid(16, 16), "codecs": [*sharded([4, 8]), "zstd", "crc32c"]}
    exchange(tmp_path, "zarr3", metadata, dtype, np.random.default_rng(1))
    store = tl.open(tmp_path / "b").result()
    expected = store.read().result()
    store[5:20, 3] = expected[5:20, 3] = expected[0, 1]
    assert_same_bits(zarr.open_array(tmp_path / "b")[...], expected)


def test_filters_come_before_the_byte_order_and_the_shard(tmp_path):
    codecs = [
        named("scale_offset", offset=1, scale=4),
        named("cast_value", data_type="int16"),
        named("transpose", order=[1, 0]),
        *sharded([2, 2], ["delta", named("bytes", endian="big")]),
    ]
    data = np.array([[1.5, 2], [3, -1]], "f4")
    store = create(tmp_path, (2, 2), (2, 2), codecs, "float32")
    store[...] = data
    assert (tmp_path / "c/0/0").read_bytes()[:8] == np.array([2, 6, -4, -12], ">i2").tobytes()
    assert_same_bits(read(tmp_path), data)


NAN_AS_9 = {"encode": [["NaN", 9]], "decode": [[9, "NaN"]]}


@pytest.mark.parametrize(
    ("dtype", "options", "values", "expected"),
    [
        ("f8", {}, [0.5, 1.5, -2.5], [0, 2, -2]),
        ("f8", {"rounding": "nearest-away"}, [0.5, 1.4, -2.5], [1, 1, -3]),
        ("f4", {"rounding": "towards-zero"}, [1.9, -1.9], [1, -1]),
        ("f4", {"rounding": "towards-positive"}, [1.1, -1.9], [2, -1]),
        ("f4", {"rounding": "towards-negative"}, [1.9, -1.1], [1, -2]),
        ("f4", {"out_of_range": "clamp"}, [300, -300], [127, -128]),
        ("i8", {"out_of_range": "wrap"}, [130, -(2**62) - 129], [-126, 127]),
        ("f4", {"scalar_map": NAN_AS_9}, [np.nan, 3], [np.nan, 3]),
        ("f8", {"data_type": "float16", "rounding": "towards-zero"}, [2051, 1e-9], [2050, 0]),
        ("f8", {"data_type": "float16", "out_of_range": "clamp"}, [1e9], [np.inf]),
        ("u8", {"data_type": "int64"}, [2**63 - 1], [2**63 - 1]),
        ("f4", {}, [127.6], None),
        ("f4", {"out_of_range": "clamp"}, [np.nan], None),
        ("f8", {"data_type": "float32"}, [1e300], None),
    ],
)
def test_cast_value(tmp_path, dtype, options, values, expected):
    codec = named("cast_value", **{"data_type": "int8", **options})
    store = create(tmp_path, [len(values)], [4], [codec], dtype)
    if expected is None:
        with pytest.raises(ValueError, match="does not fit"):
            store[...] = values
    else:
        store[...] = values
        assert_same_bits(read(tmp_path), np.array(expected, dtype))


@pytest.mark.parametrize(
    "codec", [named("scale_offset", scale=200), named("delta", astype="i1")], ids=str
)
def test_an_integer_that_overflows_is_refused(tmp_path, codec):
    store = create(tmp_path, [2], [2], [codec], "int16")
    store[...] = [-3, 100]
    with pytest.raises(ValueError, match="does not fit"):
        store[1] = 300
    assert read(tmp_path).tolist() == [-3, 100]


@pytest.mark.skipif(not hasattr(zarr.codecs, "ScaleOffset"), reason="zarr-python is too old")
@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", "<i2"])
def test_scale_offset_agrees_with_zarr_python(tmp_path, dtype):
    codec = named("scale_offset", offset=5, scale=3 if dtype == "<i2" else 0.37)
    exchange(tmp_path, "zarr3", {"codecs": [codec]}, dtype, np.random.default_rng(2))


def rectilinear(*dimensions):
    return named("rectilinear", kind="inline", chunk_shapes=list(dimensions))


@pytest.mark.parametrize("codecs", [[BYTES], ["zstd"], sharded([2, 1, 3])], ids=str)
def test_a_rectilinear_array_follows_its_model(tmp_path, codecs):
    rng = np.random.default_rng(3)
    metadata = {"chunk_grid": rectilinear([2, [4, 2], 6], [[1, 2], 3], 3), "codecs": codecs}
    model = np.full((15, 5, 7), 9, "u2")
    spec = spec_at(tmp_path, metadata=metadata)
    store = tl.create(spec, dtype="u2", shape=model.shape, fill_value=9).result()
    earlier = tl.open(tmp_path).result()
    for _ in range(12):
        box = tuple(slice(rng.integers(n), n, rng.integers(1, 3)) for n in model.shape)
        store.np[box] = model[box] = rng.integers(100, size=model[box].shape)
        points = tuple(rng.integers(n, size=9) for n in model.shape)
        assert_same_bits(store.vindex[points].read().result(), model[points])
        shape = rng.integers(1, 30, 3)
        store = store.resize(exclusive_max=shape).result()
        kept = tuple(map(slice, np.minimum(shape, model.shape)))
        model, old = np.full(shape, 9, "u2"), model
        model[kept] = old[kept]
        assert_same_bits(read(tmp_path), model)
    assert earlier.resize(exclusive_max=shape).result().shape == model.shape
    if "rectilinear_chunks" in zarr.config.get("array"):
        with zarr.config.set({"array.rectilinear_chunks": True}):
            theirs = zarr.open_array(tmp_path)
            assert_same_bits(theirs[...], model)
            theirs[...] = model + 1
        assert_same_bits(read(tmp_path), model + 1)


def test_rectilinear_chunks_have_their_own_sizes(tmp_path):
    spec = spec_at(tmp_path, metadata={"chunk_grid": rectilinear([1, 3]), "codecs": [BYTES]})
    store = tl.create(spec, dtype="u2", shape=[4]).result().resize(exclusive_max=[12]).result()
    store[...] = data = ramp(12)
    stored = [(tmp_path / name).read_bytes() for name in files(tmp_path)[:-1]]
    assert stored == [part.tobytes() for part in np.split(data, [1, 4, 7, 10])]


V2 = {"zarr_format": 2, "shape": [2], "chunks": [2], "dtype": "|u1", "order": "C"}
V2 |= {"compressor": None, "filters": None, "fill_value": 7}
V3 = {"zarr_format": 3, "node_type": "array", "shape": [2], "data_type": "uint8", "fill_value": 7}
V3 |= {"chunk_grid": grid(2), "chunk_key_encoding": {"name": "default"}, "codecs": [BYTES]}
STRINGS = {"dtype": "|O", "filters": [{"id": "vlen-utf8"}]}


def put(path, metadata, prefix=""):
    key = ".zarray" if metadata["zarr_format"] == 2 else "zarr.json"
    (path / key).write_text(prefix + json.dumps(metadata), "utf-8")


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({**V2, "written_by": {"name": "x"}}, [7, 7]),
        ({**V2, "dtype": "|b1", "fill_value": 0}, [False, False]),
        ({**V2, "dtype": "<U2", "fill_value": 0}, ["", ""]),
        ({**V2, "dtype": "|S3", "fill_value": "YQ=="}, [b"a", b"a"]),
        ({**V2, **STRINGS, "fill_value": 0}, ["0", "0"]),
        ({**V2, **STRINGS, "fill_value": None}, ["", ""]),
        ({**V3, "attributes": {"limit": float("nan")}, "note": 1}, [7, 7]),
        ({**V3, "extra": {"must_understand": False}}, [7, 7]),
        ({**V3, "data_type": "bool", "fill_value": 0}, [False, False]),
        ({**V3, "data_type": "r16", "fill_value": [1, 2]}, [b"\1\2", b"\1\2"]),
        (
            {**V3, "data_type": "bytes", "fill_value": [255], "codecs": ["vlen-bytes"]},
            [b"\xff"] * 2,
        ),
        ({**V3, "shape": [1, 1], "chunk_grid": grid(1, 1), "dimension_names": ["x", "x"]}, [[7]]),
    ],
    ids=str,
)
def test_unusual_metadata_is_read(tmp_path, metadata, expected):
    put(tmp_path, metadata, prefix="\ufeff")
    assert read(tmp_path).tolist() == expected


def test_blosc_may_have_trailing_bytes(tmp_path):
    put(tmp_path, {**V2, "compressor": {"id": "blosc"}})
    (tmp_path / "0").write_bytes(numcodecs.Blosc().encode(b"\1\2") + bytes(16))
    assert read(tmp_path).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({**V2, "dtype": "|O", "filters": [{"id": "pickle"}]}, '"pickle" is not supported'),
        ({**V2, "compressor": {"id": "grib"}}, '"grib" is not supported'),
        ({**V2, "dtype": "|O"}, "needs the filter"),
        ({**V2, "filters": STRINGS["filters"]}, "must be the first filter"),
        ({**V2, "filters": [{"id": "delta", "dtype": "|u1", "axis": 1}]}, "axis"),
        ({**V2, "dtype": "<U999999999999"}, "An element must have"),
        ({**V2, "dtype": [["a", "|u1"], ["a", "|u1"]]}, "Two fields"),
        ({**V3, "codecs": [BYTES, "numcodecs.pickle"]}, "numcodecs.pickle"),
        ({**V3, "codecs": ["delta", BYTES]}, '"delta"'),
        ({**V3, "codecs": ["numcodecs.delta", *sharded([1], index_codecs=[BYTES])]}, "after"),
        ({**V3, "data_type": "string", "fill_value": ""}, "vlen-utf8"),
        ({**V3, "data_type": "optional"}, '"optional"'),
        ({**V3, "offsets": {"must_understand": True}}, '"offsets"'),
        ({**V3, "chunk_grid": rectilinear([1])}, "cover only 1"),
        ({**V3, "chunk_grid": rectilinear([2, [1, 10**15]])}, "limit"),
        (
            {**V3, "chunk_grid": rectilinear([1, 2]), "codecs": sharded([2], index_codecs=[BYTES])},
            "divide",
        ),
    ],
    ids=str,
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, metadata, message):
    put(tmp_path, metadata)
    (tmp_path / "0").write_bytes(pickle.dumps([1, 2]))
    with pytest.raises(ValueError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("dtype", ["<i2", ">u2", "<f4", ">f4", ">f8", "<c16", ">c8", "|S3"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_parts_of_shuffled_chunks(path, dtype, order):
    rng = np.random.default_rng(5)
    size = np.dtype(dtype).itemsize
    data = np.frombuffer(rng.bytes(70 * 90 * size), dtype).reshape(70, 90)
    zarr.create_array(
        path,
        data=data,
        chunks=(45, 50),
        zarr_format=2,
        order=order,
        filters=[numcodecs.Shuffle(size)],
        compressors=numcodecs.Zlib(1) if order == "C" else None,
        config={"write_empty_chunks": True},  # Its look for fill values warns of signalling NaNs.
    )
    array = tl.open(path).result()
    expected = data.astype(data.dtype.newbyteorder("="))
    for rows in np.s_[:, 3:68, 7:8, ::-1, [5, 60, 2]]:
        for columns in np.s_[:, 9:84, ::3, 8:9]:
            for layout in "CF":
                got = array[rows, columns].read(order=layout).result()
                assert got.tobytes() == expected[rows, columns].tobytes()
