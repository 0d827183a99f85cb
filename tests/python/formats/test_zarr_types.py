"""Strings, times and structs in Zarr: exchanged with zarr-python, and through our own API."""

import base64
import json
import pickle
import subprocess

import numpy as np
import pytest
import tensorlith as tl
import tensorstore
import zarr
from support import BYTES, COMMAND, assert_same_bits, files, grid, sharded, spec_at
from zarr.dtype import VariableLengthBytes

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

DRIVERS = {2: "zarr", 3: "zarr3"}
PAIR = np.dtype([("id", "<i2"), ("name", "<U3")])
NESTED = np.dtype([("when", "<M8[s]"), ("pair", PAIR), ("tag", "S2"), ("x", "<f8")])
SHAPED = np.dtype([("a", ">u2"), ("b", ">f4", (2, 3)), ("c", "<i4")])
FIXED = ["S1", "S7", "V4", "V40", "U1", "U9", "M8[ns]", "M8[10ms]", "m8[D]", PAIR, NESTED]
WORDS = ["", "a", "né", "日本語", "\U0001f600x", "zero\0inside", "long " * 40]


def values_of(dtype, shape, rng):
    if dtype in (str, bytes):
        words = WORDS if dtype is str else [b"\0\xff", *(word.encode() for word in WORDS)]
        return np.array(words, object)[rng.integers(len(words), size=shape)]
    dtype = np.dtype(dtype)
    if dtype.names:
        records = np.empty(shape, dtype)
        for name in dtype.names:
            records[name] = values_of(dtype[name].base, (*shape, *dtype[name].shape), rng)
        return records
    if dtype.kind == "U":
        return values_of(str, shape, rng).astype(dtype)
    if dtype.kind in "SV":
        return np.frombuffer(rng.bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    return rng.integers(1, 30000, shape).astype(dtype)


def assert_same(got, expected):
    if expected.dtype == object:
        assert got.tolist() == expected.tolist()
    else:
        assert_same_bits(np.asarray(got).astype(expected.dtype), expected)


def random_box(shape, rng):
    return tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False))) for n in shape)


def read(spec):
    return tl.open(spec).result().read().result()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", [*FIXED, ">U5", ">m8[us]", str, bytes], ids=str)
def test_both_sides_edit_an_array_of_zarr_python(tmp_path, version, dtype):
    rng = np.random.default_rng(1)
    if dtype is NESTED and version == 2:
        pytest.skip("zarr-python cannot write or open this")
    for trial in range(3):
        shape, chunk = rng.integers(1, 9, 2).tolist(), rng.integers(1, 4, 2).tolist()
        is_void = np.dtype(dtype).kind == "V"  # zarr-python cannot shard these.
        shards = [2 * n for n in chunk] if version == 3 and trial == 1 and not is_void else None
        theirs = zarr.create_array(
            tmp_path / str(trial),
            shape=shape,
            chunks=chunk,
            shards=shards,
            dtype=VariableLengthBytes() if dtype is bytes else dtype,
            order="F" if version == 2 and trial == 1 else None,
            zarr_format=version,
            fill_value=values_of(dtype, (1,), rng)[0] if trial or is_void else None,
        )
        ours = tl.open(spec_at(tmp_path / str(trial), DRIVERS[version])).result()
        assert ours.dtype == tl.dtype(dtype)
        model = theirs[...].astype(object if dtype in (str, bytes) else dtype)
        assert_same(ours.read().result(), model)
        for writer in (theirs, ours, theirs, ours):
            box = random_box(shape, rng)
            writer[box] = model[box] = values_of(dtype, model[box].shape, rng)
            assert_same(theirs[...], model)
            assert_same(ours.read().result(), model)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dtype", [*FIXED, str, bytes], ids=str)
def test_a_created_array_keeps_its_type_and_fill_value(tmp_path, version, dtype):
    data = values_of(dtype, (6, 3), np.random.default_rng(2)).copy()
    data[4:] = fill = data[0, 1]
    layout = tl.ChunkLayout(chunk_shape=[2, 2])
    options = {"dtype": dtype, "shape": data.shape, "fill_value": fill, "chunk_layout": layout}
    store = tl.create(spec_at(tmp_path / "a", DRIVERS[version]), **options).result()
    store[...] = data
    assert len(files(tmp_path / "a")) <= 5
    assert_same(store.fill_value, data[0, 1, ...])
    assert_same(tl.open(store.spec(), **options).result().np[::-1, -1], data[::-1, -1])
    assert_same(
        pickle.loads(pickle.dumps(store)).vindex[[5, 0], 1].read().result(), data[[5, 0], 1]
    )
    assert pickle.loads(pickle.dumps(store.dtype)) == store.dtype == tl.dtype(store.dtype.name)
    # Older versions of zarr-python read no "struct", and none reads a nested one of version 2.
    if (
        dtype is not NESTED
        if version == 2
        else not data.dtype.names or hasattr(zarr.dtype, "Struct")
    ):
        assert_same(zarr.open_array(tmp_path / "a")[...], data)

    target = json.dumps(spec_at(tmp_path / "b", DRIVERS[5 - version]))
    subprocess.run([COMMAND, "copy", tmp_path / "a", target], check=True)
    assert_same(read(tmp_path / "b"), data)
    info = subprocess.check_output([COMMAND, "info", "--json", tmp_path / "b"])
    assert json.loads(info)["dtype"] == store.dtype.name

    store = store.resize(exclusive_max=[1, 3]).result().resize(exclusive_max=[6, 3]).result()
    data[1:] = fill
    assert_same(store.read().result(), data)


@pytest.mark.parametrize("dtype", [*FIXED[1:], SHAPED], ids=str)
def test_views_take_any_type(dtype):
    data = values_of(dtype, (4, 6), np.random.default_rng(3))
    store = tl.array(data.astype(tl.dtype(dtype).numpy_dtype), dtype)
    assert_same(tl.concat([store, store.T.T], 0).read().result(), np.concatenate([data, data]))
    assert_same(tl.downsample(store, [2, 3], "stride").read().result(), data[::2, ::3])
    doubled = tl.array(data.repeat(2, 0), dtype)
    assert_same(tl.downsample(doubled, [2, 1], "mode").read().result(), data)
    assert_same(read(store.spec().to_json()), data)


def test_conversions_keep_values_or_fail():
    words = tl.array(np.array(["né", "\U0001f600", ""], "U2"), "U2")
    assert words.astype(str).astype("U7").read().result().tolist() == ["né", "\U0001f600", ""]
    assert tl.array([b"a\0b"], "S5").astype(bytes).read().result().tolist() == [b"a\0b"]
    times = np.array(["1969-12-31T23:59:59", "NaT", "2024-02-29T12:00"], "M8[s]")
    for unit in ["M8[D]", "M8[ns]", "M8[7m]", "int64"]:
        assert_same_bits(tl.array(times).astype(unit).read().result(), times.astype(unit))
    for source, dtype in [(words, "U1"), (tl.array([2**62], "M8[s]"), "M8[ns]")]:
        with pytest.raises(ValueError, match="does not fit"):
            source.astype(dtype).read().result()
    with pytest.raises(ValueError, match="Explicit data type conversion"):
        tl.array(np.zeros(3, "M8[D]")).write(tl.array(times)).result()


@pytest.mark.parametrize("order", "CF")
def test_fields_agree_with_tensorstore(tmp_path, order):
    metadata = {"shape": [5, 4], "chunks": [2, 3], "order": order, "compressor": None}
    data = values_of(SHAPED, (5, 4), np.random.default_rng(4))
    data[4] = data[0, 0]
    metadata |= {
        "dtype": SHAPED.descr,
        "fill_value": base64.b64encode(data[0, 0].tobytes()).decode(),
    }
    spec = spec_at(tmp_path, "zarr", metadata=metadata)
    tl.create({**spec, "field": "b"}).result()
    whole = tl.open(spec).result()
    whole[:4] = data[:4]
    for name in SHAPED.names:
        ours, theirs = (lib.open({**spec, "field": name}).result() for lib in (tl, tensorstore))
        assert ours.schema.to_json() == theirs.schema.to_json()
        assert ours.spec().to_json() == theirs.spec().to_json()
        assert_same(theirs.read().result(), data[name])
        assert_same(ours[1:, 2].read().result(), data[name][1:, 2])
    raw = tl.open(spec_at(tmp_path, "zarr", open_as_void=True)).result()
    assert (raw.dtype, raw.shape) == (tl.byte, (5, 4, SHAPED.itemsize))
    assert raw.read().result().tobytes() == data.tobytes()
    raw[1] = raw[4]
    data[1] = data[4]
    assert_same(whole.read().result(), data)
    with pytest.raises(ValueError, match='field "d" is not in'):
        tl.open(spec_at(tmp_path, "zarr", field="d")).result()


BIG = {"name": "bytes", "configuration": {"endian": "big"}}


@pytest.mark.parametrize("codecs", [[BYTES], [BIG, "zstd"], sharded([2]), [*sharded([2]), "gzip"]])
def test_a_write_to_one_field_keeps_the_others(tmp_path, codecs):
    data = values_of(NESTED, (7,), np.random.default_rng(5))
    spec = spec_at(tmp_path, metadata={"chunk_grid": grid(4), "codecs": codecs})
    whole = tl.create(spec, dtype=NESTED, shape=[7]).result()
    whole[...] = data
    for name in NESTED.names:
        field = tl.open(spec_at(tmp_path, field=name)).result()
        field[...] = data[name] = np.zeros(7, NESTED[name]) if name == "x" else data[name][::-1]
        assert_same(field.read().result(), data[name])
        assert_same(whole.read().result(), data)
    assert read(spec_at(tmp_path, open_as_void=True)).shape == (7, NESTED.itemsize)
    field.resize(exclusive_max=[1]).result().resize(exclusive_max=[7]).result()
    data[1:] = whole.fill_value
    assert_same(whole.read().result(), data)


def test_only_the_stored_dimensions_of_a_field_can_grow(tmp_path):
    spec = spec_at(tmp_path, "zarr", field="b", metadata={"dtype": SHAPED.descr})
    field = tl.create(spec, shape=[4, 2, 3]).result()
    assert field.resize(exclusive_max=[6, None, None]).result().shape == (6, 2, 3)
    assert tl.open(tmp_path).result().shape == (6,)
    with pytest.raises(ValueError, match="dimension 2"):
        field.resize(exclusive_max=[6, None, 4]).result()


def test_tensorstore_reads_a_field_of_our_struct(tmp_path):
    data = values_of([("x", "<u2"), ("y", "<f4")], (5,), np.random.default_rng(6))
    spec = spec_at(tmp_path, metadata={"codecs": [BIG]})
    tl.create(spec, dtype=data.dtype, shape=[5]).result()[...] = data
    assert_same(tensorstore.open(spec_at(tmp_path, field="y")).result().read().result(), data["y"])


def test_long_strings_outgrow_the_first_guess(tmp_path):
    data = np.array(["x" * 700000, "y"], object)
    for name in ["blosc", "bz2", "gzip", "lz4", "lzma", "zstd"]:
        spec = spec_at(tmp_path / name, "zarr", metadata={"compressor": {"id": name}})
        tl.create(spec, dtype=str, shape=[2]).result()[...] = data
        assert_same(read(tmp_path / name), data)
