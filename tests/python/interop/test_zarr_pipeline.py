"""`tensorlith.zarr.Pipeline` beside zarr-python's own. `ZARR_SEEDS=2000` compares more."""

import contextlib
import dataclasses
import functools
import logging
import os
import pickle
import subprocess
import sys

import dask.array
import numcodecs
import numpy as np
import pytest
import tensorlith as ts
import xarray as xr
import zarr
from tensorlith.zarr import Pipeline, Store
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec
from zarr.core.codec_pipeline import BatchedCodecPipeline
from zarr.storage import LocalStore, MemoryStore

SEEDS = int(os.environ.get("ZARR_SEEDS", "16"))
DTYPES = "bool", "u1", "i2", ">i4", "u8", "f2", "f4", ">f8", "c8", "M8[s]"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def ours():
    return zarr.config.set({"codec_pipeline.path": "tensorlith.zarr.Pipeline"})


@pytest.fixture
def engine_only(monkeypatch):
    """Fails a test in which our pipeline hands work back to zarr-python."""
    for name in "read", "write":

        def checked(self, *args, original=getattr(BatchedCodecPipeline, name), **options):  # noqa: B008
            assert not isinstance(self, Pipeline)
            return original(self, *args, **options)

        monkeypatch.setattr(BatchedCodecPipeline, name, checked)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_values(rng, shape, dtype):
    """Often all zero, so that chunks become empty."""
    return np.asarray(rng.integers(0, pick(rng, [1, 2, 100]), shape)).astype(dtype)


def random_options(rng):
    rank, dtype = int(rng.integers(1, 4)), np.dtype(pick(rng, DTYPES))
    chunks = tuple(rng.integers(1, 5, rank).tolist())
    fills = [0, 1, None, *[np.nan] * (dtype.kind == "f")]
    options = {
        "shape": tuple(rng.integers(1, 10, rank).tolist()),
        "chunks": chunks,
        "dtype": dtype,
        "fill_value": pick(rng, fills),
        "config": {"write_empty_chunks": rng.random() < 0.3},
    }
    separator, order = pick(rng, "./"), pick(rng, "CF")
    if rng.random() < 0.3:
        compressors = [None, numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.LZ4()]
        return options | {
            "zarr_format": 2,
            "order": order,
            "compressors": pick(rng, compressors),
            "filters": pick(rng, [None, [numcodecs.Shuffle(dtype.itemsize)]]),
            "chunk_key_encoding": {"name": "v2", "separator": separator},
        }
    options["config"]["order"] = order
    if rng.random() < 0.5:
        options["shards"] = tuple((chunks * rng.integers(1, 4, rank)).tolist())
    return options | {
        "filters": pick(rng, [None, [TransposeCodec(order=rng.permutation(rank).tolist())]]),
        "serializer": BytesCodec(endian=pick(rng, ["little", "big"])),
        "compressors": pick(rng, [None, ZstdCodec(), BloscCodec(), [GzipCodec(), Crc32cCodec()]]),
        "chunk_key_encoding": {"name": pick(rng, ["default", "v2"]), "separator": separator},
    }


def random_term(rng, size, kinds):
    start, stop = sorted(rng.integers(0, size + 1, 2).tolist())
    return {
        "all": slice(None),
        "int": int(rng.integers(-size, size)),
        "slice": slice(min(start, size - 1), max(stop, start + 1), pick(rng, [1, 1, 2, 3, 5])),
        "list": rng.permutation(size)[: rng.integers(1, size + 1)],
        "repeats": rng.integers(-size, size, rng.integers(1, 7)),
        "sorted": np.sort(rng.integers(0, size, 4))[:: pick(rng, [1, -1])],
        "mask": (rng.random(size) < 0.5) | (np.arange(size) == start % size),
    }[pick(rng, kinds)]


def random_selection(rng, array):
    """The name of one of zarr-python's indexers, and a key for it."""
    shape, basic = array.shape, ["all", "int", "slice"]
    kind = pick(rng, ["basic", "orthogonal", "orthogonal", "coordinate", "mask", "block"])
    if kind == "mask":
        mask = rng.random(shape) < 0.3
        mask.flat[rng.integers(mask.size)] = True
        return kind, mask
    if kind == "coordinate":
        points = pick(rng, [(1,), (7,), (2, 3)])
        return kind, tuple(rng.integers(-size, size, points) for size in shape)
    if kind == "block":
        extents = array.shards or array.chunks
        firsts = [int(rng.integers(-(-s // e))) for s, e in zip(shape, extents, strict=True)]
        return kind, tuple(pick(rng, [at, slice(at, None)]) for at in firsts)
    kinds = basic if kind == "basic" else [*basic, "list", "repeats", "sorted", "mask"]
    return kind, tuple(random_term(rng, size, kinds) for size in shape)


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file())


def assert_same(got, expected):
    assert type(got) is type(expected)
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_indexing_agrees_with_zarr_python(tmp_path, seed, engine_only, monkeypatch):
    rng = np.random.default_rng(seed)
    options, name = random_options(rng), pick(rng, ["a", "c/0", "7"])
    unsynced = Store(tmp_path / "ours", context=ts.Context({"file_io_sync": False}))
    reference = options
    if zarr.__version__.startswith("3.1."):
        # That release fails to write lists of positions to a shard, and leaves it to an unstable
        # sort which value a repeated position gets.
        reference = options | {"chunks": options.get("shards", options["chunks"]), "shards": None}
        monkeypatch.setattr(np, "argsort", functools.partial(np.argsort, kind="stable"))
    theirs = zarr.create_array(tmp_path / "theirs", name=name, **reference)
    with ours():
        mine = zarr.create_array(pick(rng, [tmp_path / "ours", unsynced]), name=name, **options)
    for _ in range(8):
        if rng.random() < 0.15:
            shape = tuple(np.maximum(theirs.shape + rng.integers(-2, 4, theirs.ndim), 1).tolist())
            theirs.resize(shape), mine.resize(shape)
        kind, key = random_selection(rng, theirs)
        expected = getattr(theirs, f"get_{kind}_selection")(key)
        got = getattr(mine, f"get_{kind}_selection")(key)
        assert_same(got, expected)
        assert got.flags.f_contiguous == expected.flags.f_contiguous
        values = random_values(rng, pick(rng, [(), *[expected.shape] * 3]), theirs.dtype)
        values = values if values.ndim else values[()]
        for array in theirs, mine:
            getattr(array, f"set_{kind}_selection")(key, values)
    assert_same(mine[...], theirs[...])
    stored = [zarr.open_array(tmp_path / each, path=name)[...] for each in ("ours", "theirs")]
    assert_same(*stored)
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs")


def test_a_write_after_growth_keeps_the_rest_of_its_chunk(path, engine_only):
    with ours():
        array = zarr.create_array(path, shape=[10], chunks=[8], dtype="i4")
    array[:] = 1
    array.append(np.full(12, 2, "i4"))
    array[8:10] = 3
    assert array[:].tolist() == [1] * 8 + [3] * 2 + [2] * 12


@pytest.mark.parametrize("shards", [None, [8]])
def test_what_a_shrink_cut_off_returns_only_as_in_zarr_python(path, engine_only, shards):
    options = {"shape": [8], "chunks": [4], "shards": shards, "dtype": "i4"}
    theirs = zarr.create_array(path / "theirs", **options)
    with ours():
        mine = zarr.create_array(path / "mine", **options)
    for array in theirs, mine:
        array[:] = 7
        array.resize([2])
        array[:] = 1
        array.resize([8])
    assert mine[:].tolist() == theirs[:].tolist()
    assert shards or mine[:].tolist() == [1, 1] + [0] * 6


def test_a_whole_write_does_not_read_the_chunks_at_the_edge(path, engine_only):
    with ours():
        array = zarr.create_array(path, shape=[10, 3], chunks=[8, 2], dtype="i4")
    array[...] = 1
    (path / "c/1/1").write_bytes(b"damaged")
    array[...] = 2
    assert (array[...] == 2).all()


def test_out_buffers_of_any_layout_are_filled(path, engine_only):
    values = np.arange(24.0).reshape(4, 6)
    with ours():
        array = zarr.create_array(path, data=values, chunks=[3, 4])
    room = np.zeros((6, 8))
    out = zarr.core.buffer.cpu.NDBuffer(room[::-1, ::2].T)
    array.get_basic_selection(..., out=out)
    assert_same(room[::-1, ::2].T, values)
    assert not room[:, 1::2].any()


@dataclasses.dataclass(frozen=True)
class Reversed(GzipCodec):
    """Stands under gzip's name, but stores other bytes."""

    def __init__(self, **options):
        super().__init__(**options)

    async def _encode_single(self, chunk, spec):
        return spec.prototype.buffer.from_bytes(chunk.to_bytes()[::-1])

    _decode_single = _encode_single


class Subclass(LocalStore):
    pass


NUMBERS = np.array([1, 255, 0, 7, 3], "u1")
RECORDS = np.array([(1, 2.5)] * 5, [("a", "i2"), ("b", "f4")])


@pytest.mark.parametrize(
    ("values", "options", "reason"),
    [
        (np.array(list("abcde"), "T"), {}, "type"),
        (RECORDS, {"zarr_format": 2}, "type"),
        (np.array(5), {"chunks": ()}, "shape ()"),
        (NUMBERS, {"zarr_format": 2, "filters": [numcodecs.Delta("u1")]}, "codec 'delta'"),
        (NUMBERS, {"compressors": Reversed()}, "codec 'gzip'"),
        (NUMBERS, {"store": lambda _: MemoryStore()}, "MemoryStore"),
        (NUMBERS, {"store": Subclass}, "Subclass"),
    ],
)
def test_the_rest_is_left_to_zarr_python(path, caplog, values, options, reason):
    options = {"chunks": [2], "store": LocalStore} | options
    options["store"] = options["store"](path)
    with ours(), caplog.at_level(logging.DEBUG, "tensorlith"):
        array = zarr.create_array(shape=values.shape, dtype=values.dtype, **options)
        array[...] = values
        np.testing.assert_array_equal(array[...], values)
    assert sum(reason in line and "zarr-python handles" in line for line in caplog.messages) == 2


def outcome(act):
    try:
        return np.asarray(act()).tolist()
    except Exception as error:
        return type(error), str(error)


def damaged(array):
    (array.store.root / "c/0/0").write_bytes(b"damaged")
    return array


def assign(array, key, values):
    array[key] = values
    return array[...]


def limited(array):
    with zarr.config.set({"codec_pipeline.max_decompressed_nbytes": 3}):
        return array[...]


def without_a_chunk(array):
    array[:2] = 0
    with zarr.config.set({"array.read_missing_chunks": False}):
        return zarr.open_array(array.store)[...]


@pytest.mark.parametrize(
    "act",
    [
        lambda a: assign(zarr.open_array(a.store, mode="r"), ..., 1),
        lambda a: assign(zarr.open_array(Store(a.store.root), mode="r"), ..., 1),
        lambda a: damaged(a)[...],
        lambda a: assign(damaged(a), (0, 0), 1),
        lambda a: assign(a, ..., np.arange(4)),
        lambda a: assign(a, np.s_[:1, :2], np.ones((3, 3), "i2")),
        lambda a: assign(a, ..., np.full((4, 4), 2.75)),
        lambda a: assign(a, ..., dask.array.ones((4, 4), dtype="i2")),
        lambda a: assign(a, np.s_[2:2], 1),
        limited,
        without_a_chunk,
    ],
)
def test_odd_calls_end_as_they_do_with_zarr_python(path, act):
    outcomes = []
    for pipeline in contextlib.nullcontext, ours:
        with pipeline():
            values = np.arange(16, dtype="i2").reshape(4, 4)
            array = zarr.create_array(path, data=values, chunks=[2, 4], overwrite=True)
            outcomes.append(outcome(lambda array=array: act(array)))
    assert outcomes[0] == outcomes[1]


def test_a_relative_root_follows_the_working_folder(tmp_path, monkeypatch, engine_only):
    for number in 1, 2:
        zarr.create_array(tmp_path / f"{number}/a", data=np.array([number]))
    monkeypatch.chdir(tmp_path / "1")
    with ours():
        array = zarr.open_array("a")
    assert array[0] == 1
    monkeypatch.chdir(tmp_path / "2")
    assert array[0] == 2


def test_arrays_pickle_and_compare_after_use(path, engine_only):
    with ours():
        array = zarr.create_array(path, data=np.arange(6), chunks=[4])
    twin = pickle.loads(pickle.dumps(array))
    assert twin == array and twin[5] == 5


def test_xarray_and_dask_go_through_the_engine(path, engine_only):
    data = xr.Dataset({"a": (("y", "x"), np.arange(60.0).reshape(6, 10))}, {"x": np.arange(10)})
    with ours():
        data.chunk(y=4).to_zarr(path)
        xr.testing.assert_identical(xr.open_zarr(path), data)
    xr.testing.assert_identical(xr.open_zarr(path), data)


def test_the_configuration_finds_the_pipeline_without_an_import():
    code = "import zarr; print(type(zarr.zeros(1)._async_array.codec_pipeline))"
    env = os.environ | {"ZARR_CODEC_PIPELINE__PATH": "tensorlith.zarr.Pipeline"}
    found = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert "tensorlith.zarr.Pipeline" in found
