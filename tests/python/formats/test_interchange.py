"""Random arrays pass between tensorlith, TensorStore and zarr-python, in both directions."""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import tensorlith as tl
import tensorstore as ts
import zarr
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_bits, files, grid, spec_at

STANDARD = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
EXTENDED = [
    *("bfloat16", "int2", "int4", "float4_e2m1fn", "float8_e3m4", "float8_e4m3fn"),
    *("float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
]
one_of = st.sampled_from


def codec(name, **options):
    return {"name": name, "configuration": options} if options else {"name": name}


@st.composite
def blosc_options(draw, shuffles):
    cname = draw(one_of(["blosclz", "lz4", "lz4hc", "zlib", "zstd"]))
    return {"cname": cname, "clevel": draw(one_of([0, 1, 5])), "shuffle": draw(one_of(shuffles))}


@st.composite
def v3_codecs(draw, chunk, depth=0):
    codecs = []
    if len(chunk) > 1 and draw(st.integers(0, 2)) == 0:
        order = draw(st.permutations(range(len(chunk))))
        codecs.append(codec("transpose", order=order))
        chunk = [chunk[d] for d in order]
    if chunk and depth < 2 and draw(st.integers(0, 2)) == 0:
        inner = [draw(one_of([n for n in range(1, size + 1) if size % n == 0])) for size in chunk]
        index = [codec("bytes", endian=draw(one_of(["little", "little", "big"])))]
        options = {
            "chunk_shape": inner,
            "codecs": draw(v3_codecs(inner, depth + 1)),
            "index_codecs": index + draw(one_of([[], [codec("crc32c")]])),
            "index_location": draw(one_of(["start", "end"])),
        }
        return [*codecs, codec("sharding_indexed", **options)]
    codecs.append(codec("bytes", endian=draw(one_of(["little", "big"]))))
    stages = st.one_of(
        st.just(codec("crc32c")),
        st.builds(codec, st.just("gzip"), level=st.integers(0, 9)),
        st.builds(codec, st.just("zstd"), level=st.integers(-3, 5), checksum=st.booleans()),
        blosc_options(["noshuffle", "shuffle", "bitshuffle"]).map(
            lambda o: codec("blosc", typesize=2, **o)
        ),
    )
    return codecs + draw(st.lists(stages, max_size=2))


@st.composite
def v2_metadata(draw, chunk, name):
    dtype = np.dtype(name).newbyteorder(draw(one_of("<>"))).str if name in STANDARD else name
    compressors = st.one_of(
        st.none(),
        st.fixed_dictionaries(
            {"id": one_of(["zlib", "gzip", "bz2", "zstd"]), "level": one_of([1, 6])}
        ),
        blosc_options([-1, 0, 1, 2]).map(lambda options: {"id": "blosc", **options}),
    )
    return {
        "dtype": dtype,
        "chunks": chunk,
        "order": draw(one_of("CF" if len(chunk) > 1 else "C")),
        "dimension_separator": draw(one_of("./")),
        "compressor": draw(compressors),
    }


@st.composite
def region(draw, shape):
    terms = []
    for size in shape:
        start, stop = sorted(draw(st.integers(0, size)) for _ in range(2))
        step = draw(one_of([1, 1, 1, 2, 3, -1, -2]))
        forward = slice(start, stop, step)
        backward = slice(stop - 1, start - 1, step) if start else slice(None, None, step)
        choices = [slice(None), forward if step > 0 else backward]
        terms.append(draw(one_of(choices + ([start] if start < size else []))))
    return tuple(terms)


@st.composite
def cases(draw):
    rank = draw(one_of([0, 1, 1, 2, 2, 2, 3, 3, 4]))
    shape = [draw(st.integers(1, 40 if rank < 3 else 9)) for _ in range(rank)]
    chunk = [draw(one_of([1, 2, 3, 4, 6, 8, 12, 36] if rank < 3 else [2, 3, 4, 6])) for _ in shape]
    name = draw(one_of(STANDARD * 2 + EXTENDED))
    driver = draw(one_of(["zarr", "zarr3", "zarr3"]))
    if driver == "zarr":
        metadata = draw(v2_metadata(chunk, name))
    else:
        keys = codec(draw(one_of(["default", "v2"])), separator=draw(one_of("./")))
        metadata = {
            "chunk_grid": grid(*chunk),
            "chunk_key_encoding": keys,
            "codecs": draw(v3_codecs(chunk)),
        }
    fills = [None, 1] + ([np.nan, -np.inf, -0.0] if name in STANDARD[9:] else [])
    options = {"dtype": name, "shape": shape, "fill_value": draw(one_of(fills))}
    regions = draw(st.lists(region(shape), min_size=2, max_size=5))
    return driver, metadata, options, regions, draw(st.integers(0, 2**32))


def random_values(rng, dtype, shape):
    """Mostly from a few values, so that some chunks equal the fill value."""
    high = 2 if dtype.name in ("bool", "int2") else rng.choice([2, 7])
    return np.asarray(
        rng.integers(0, high, shape) if rng.random() < 0.8 else np.ones(shape)
    ).astype(dtype)


def zarr_python_can(metadata, options):
    """It lacks the extended types, and misplaces data under a transpose or a big-endian index."""
    text = json.dumps(metadata)
    outer = metadata.get("codecs", [])
    unusual_shard = "sharding" in text and (
        text.count("sharding") > 1
        or len(outer) > 1
        or '"index_codecs": [{"name": "bytes", "configuration": {"endian": "big"' in text
    )
    return options["dtype"] in STANDARD and not unusual_shard


def open_with_zarr_python(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return zarr.open_array(folder, mode="r+")


def exchange(case, folder, creator, write):
    driver, metadata, options, regions, seed = case
    rng = np.random.default_rng(seed)
    creator.open(spec_at(folder, driver, metadata=metadata), create=True, **options).result()
    dtype = tl.dtype(options["dtype"]).numpy_dtype
    fill = options["fill_value"]
    expected = (
        np.zeros(options["shape"], dtype)
        if fill is None
        else np.full(options["shape"], fill, dtype)
    )
    for where in regions[1:]:
        expected[where] = values = random_values(rng, dtype, expected[where].shape)
        write(spec_at(folder, driver), where, values)
    return expected


def write_with(library):
    def write(spec, where, values):
        library.open(spec).result()[where].write(values).result()

    return write


@given(cases())
def test_we_write_what_the_peers_read_and_store_what_tensorstore_stores(case):
    driver, metadata, options, regions, _ = case
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        expected = exchange(case, ours, tl, write_with(tl))
        exchange(case, theirs, ts, write_with(ts))
        assert_same_bits(ts.open(spec_at(ours, driver)).result().read().result(), expected)
        if zarr_python_can(metadata, options):
            assert_same_bits(np.asarray(open_with_zarr_python(ours)[...], expected.dtype), expected)
        for folder in ours, theirs:
            array = tl.open(folder).result()
            assert_same_bits(array.read().result(), expected)
            assert_same_bits(array[regions[0]].read().result(), np.asarray(expected[regions[0]]))
        assert files(ours) == files(theirs)
        key = "zarr.json" if driver == "zarr3" else ".zarray"
        assert json.loads(Path(ours, key).read_text()) == json.loads(Path(theirs, key).read_text())


@given(cases().filter(lambda case: zarr_python_can(case[1], case[2])))
def test_we_read_what_zarr_python_writes(case):
    def write(spec, where, values):
        array = open_with_zarr_python(spec["kvstore"]["path"])
        whole = np.array(array[...])  # It has no negative steps.
        whole[where] = values
        array[...] = whole

    with tempfile.TemporaryDirectory() as folder:
        expected = exchange(case, folder, tl, write)
        got = tl.open(folder).result().read().result()
        # zarr-python drops a chunk of 0.0 although the fill value is -0.0.
        np.testing.assert_array_equal(got, expected, strict=True)


@given(st.lists(one_of([1, 3, 50, 700, 1024, 5000, 10**6]), max_size=6), one_of(["zarr", "zarr3"]))
def test_automatic_chunks_are_those_of_tensorstore(shape, driver):
    def metadata(library):
        spec = {"driver": driver, "kvstore": "memory://"}
        array = library.open(spec, create=True, dtype="uint8", shape=shape).result()
        return array.kvstore["zarr.json" if driver == "zarr3" else ".zarray"]

    assert metadata(tl) == metadata(ts)


def test_rank_32(path):
    shape = [2] + [1] * 29 + [3, 2]
    values = np.arange(12, dtype="int8").reshape(shape)
    codecs = [codec("sharding_indexed", chunk_shape=[1] * 32)]
    metadata = {"chunk_grid": grid(*[1] * 30, 2, 2), "codecs": codecs}
    tl.create(spec_at(path, metadata=metadata), dtype="int8", shape=shape).result()[...] = values
    assert_same_bits(tl.open(path).result().read().result(), values)
    assert_same_bits(zarr.open_array(path)[...], values)
