"""Reading, writing and resizing stored arrays."""

import time

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from support import BYTES, create, files, ramp, sharded, spec_at

LAYOUTS = {
    "raw": [BYTES],
    "transposed": [{"name": "transpose", "configuration": {"order": [2, 0, 1]}}, BYTES],
    "big-endian": [{"name": "bytes", "configuration": {"endian": "big"}}],
    "blosc": [BYTES, {"name": "blosc", "configuration": {"blocksize": 20000, "cname": "zstd"}}],
    "checksum": [BYTES, "blosc", "crc32c"],
    "raw-shard": sharded([32, 40, 64]),
    "zstd-shard": sharded([8, 16, 16], [BYTES, "zstd"], index_location="start"),
}


@pytest.mark.parametrize("codecs", LAYOUTS.values(), ids=LAYOUTS)
def test_windows_of_large_chunks(path, codecs):
    values = ramp(100, 170, 200)
    array = create(path, values.shape, [64, 80, 128], codecs)
    array[...] = values
    time.sleep(0.05)  # Files are cached only once their times can be trusted.
    rng = np.random.default_rng(0)
    for _ in range(60):
        starts = rng.integers(0, values.shape)
        where = tuple(
            slice(a, min(n, a + rng.choice([1, 3, 50, 200])), rng.choice([1, 1, 2, 31]))
            for a, n in zip(starts, values.shape, strict=True)
        )
        order = rng.choice(["C", "F"])
        got = array[where].read(order=order).result()
        assert got.flags[f"{order}_CONTIGUOUS"]
        np.testing.assert_array_equal(got, values[where])


@pytest.mark.parametrize("name", ["raw", "raw-shard", "zstd-shard"])
def test_an_open_array_sees_what_others_write(path, name):
    array = create(path, [64, 80, 128], [64, 80, 128], LAYOUTS[name])
    other = ts.open(spec_at(path)).result()
    for round in range(1, 12):
        values = np.roll(ramp(64, 80, 128), round) // (round % 3 * 50 + 1)
        other[...] = values
        for pause in 0, 0.04 * (round % 2), 0:
            time.sleep(pause)
            np.testing.assert_array_equal(
                array[40:43, 50:60, 70:99].read().result(), values[40:43, 50:60, 70:99]
            )


def test_sources_of_any_strides_broadcast(path):
    array = create(path, [6, 7, 8], [4, 4, 4])
    big = ramp(16, 14, 6)
    for source in (
        big.T[:, ::2, ::-2],
        big[0, 0, 0],
        big[:7, :1, 0],
        big[0, :8, 0].astype(">u2"),
        [[[7]]],
    ):
        array[...] = source
        np.testing.assert_array_equal(array.read().result(), np.broadcast_to(source, array.shape))
    array[1, ..., None, ::-3] = [1, 2, 3]
    assert array[1, 6, 1::3].read().result().tolist() == [3, 2, 1]


def test_read_fills_the_callers_array(path):
    array = create(path, [6, 8], [4, 4])
    array[...] = ramp(6, 8)
    whole = np.zeros((16, 6), "uint16")
    out = whole[::-2].T
    assert array.read(out=out).result() is out
    np.testing.assert_array_equal(out, ramp(6, 8))
    assert not whole[::2].any()
    with pytest.raises(ValueError, match=r"shape \{16, 6\}, but the array has \{6, 8\}"):
        array.read(out=whole).result()
    with pytest.raises(TypeError, match="int16"):
        array.read(out=np.zeros((6, 8), "int16"))
    with pytest.raises(TypeError, match="read-only"):
        array.read(out=np.broadcast_to(np.uint16(0), (6, 8)))


@pytest.mark.parametrize("codecs", [[BYTES], sharded([2])], ids=["chunk", "shard"])
def test_chunks_of_the_fill_value_are_not_stored(path, codecs):
    array = create(path, [12], [4], codecs, "float32")
    array[...] = [0, 0, 0, 0, -0.0, 0, 0, 0, 1, 0, 0, 0]
    assert files(path) == ["c/1", "c/2", "zarr.json"]
    array[8] = 0
    assert files(path) == ["c/1", "zarr.json"]
    with pytest.raises(FileNotFoundError, match=r'^NOT_FOUND: .*c/0"'):
        tl.open(spec_at(path, fill_missing_data_reads=False)).result().read().result()
    tl.open(spec_at(path, store_data_equal_to_fill_value=True)).result()[...] = 0
    assert len(files(path)) == 4


def test_an_argument_error_writes_nothing(path):
    array = create(path, [8, 8], [2, 2])
    for error, attempt in [
        (ValueError, lambda: array[4:9].write(1)),
        (ValueError, lambda: array.write(np.ones((3, 8), "uint16"))),
        (ValueError, lambda: array[[0, 3, 8]].write(1)),
        (
            ValueError,
            lambda: array.write(create(path.parent / "wide", [8, 8], [8, 8], dtype="int32")),
        ),
        (TypeError, lambda: array.write(np.ones((8, 8), "float32"))),
        (OverflowError, lambda: array.write(70000)),
        (IndexError, lambda: array[-1].write(1)),
        (IndexError, lambda: array[2:4][5].write(1)),
    ]:
        with pytest.raises(error):
            attempt().result()
    assert files(path) == ["zarr.json"]


@pytest.mark.parametrize("damage", ["truncated", "extended", "emptied"])
@pytest.mark.parametrize("stage", [None, "zstd", "gzip", "blosc", "crc32c", "shard"])
def test_a_damaged_chunk_is_an_error_that_names_it(path, stage, damage):
    codecs = sharded([50, 700]) if stage == "shard" else [BYTES, stage] if stage else [BYTES]
    array = create(path, [390, 700], [400, 700], codecs)
    array[...] = ramp(390, 700)
    chunk = path / "c/0/0"
    data = chunk.read_bytes()
    chunk.write_bytes(
        {"truncated": data[:-9], "extended": data + b"x" * 2**21, "emptied": b""}[damage]
    )
    for attempt in array.read, array[0, :4].read, lambda: array[0, 0].write(1):
        with pytest.raises(ValueError, match=f'^(FAILED_PRECONDITION|DATA_LOSS): .*"{chunk}"'):
            attempt().result()
    array[...] = 3
    assert array[0, 0].read().result() == 3


def test_a_partial_read_never_bypasses_a_checksum(path):
    array = create(path, [600, 600], [600, 600], [BYTES, "crc32c"])
    array[...] = 1
    with open(path / "c/0/0", "r+b") as chunk:
        chunk.seek(700_000)
        chunk.write(b"\xff")
    with pytest.raises(ValueError, match=r"^DATA_LOSS: "):
        array[0, 0].read().result()


def test_a_dangling_link_is_not_an_absent_chunk(path):
    array = create(path, [4], [4])
    (path / "c").mkdir()
    (path / "c/0").symlink_to("not-fetched")
    with pytest.raises(ValueError, match="symbolic link"):
        array.read().result()


def test_overlapping_writes_apply_in_call_order(path):
    array = create(path, [40, 40], [8, 8], [BYTES, "zstd"])
    expected, rng, writes = np.zeros((40, 40), "uint16"), np.random.default_rng(1), []
    for value in range(1, 400):
        where = tuple(slice(*sorted(rng.integers(0, 41, 2))) for _ in range(2))
        expected[where] = value
        writes.append(array[where].write(value))
    for write in writes:
        write.result()
    np.testing.assert_array_equal(array.read().result(), expected)


@pytest.mark.parametrize("budget", [200_000, 2**28])
@pytest.mark.parametrize("codecs", LAYOUTS.values(), ids=LAYOUTS)
def test_an_array_streams_into_another(tmp_path, codecs, budget):
    values = ramp(70, 90, 140, dtype="uint8")
    source = create(tmp_path / "source", values.shape, [9, 50, 33], [BYTES, "zstd"], "uint8")
    source[...] = values
    context = tl.Context({"memory_limit": {"total_bytes_limit": budget}})
    target = create(tmp_path / "target", [100, 100, 150], [64, 80, 128], codecs, context=context)
    expected = np.zeros(target.shape, "uint16")
    for where, part in [
        (np.s_[20:90, 95:5:-1, 3:143], ...),
        (np.s_[::2, 3, ::5], np.s_[7, :50, :30]),
    ]:
        target[where] = source[part]
        expected[where] = values[part]
        np.testing.assert_array_equal(target.read().result(), expected)


def test_an_array_can_be_shifted_onto_itself(path):
    context = tl.Context({"memory_limit": {"total_bytes_limit": 4000}})
    array = create(path, [5000], [100], context=context)
    array[...] = ramp(5000)
    array[150:] = tl.open(path).result()[:4850]
    np.testing.assert_array_equal(array[150:].read().result(), ramp(4850))


@pytest.mark.parametrize("codecs", [[BYTES], sharded([2, 2])], ids=["chunk", "shard"])
def test_what_a_resize_cuts_off_does_not_come_back(path, codecs):
    array = create(path, [10, 10], [4, 4], codecs, fill_value=7)
    array[...] = ramp(10, 10) + 100
    assert array.resize(exclusive_max=[5, 3]).result().shape == (5, 3)
    assert files(path) == ["c/0/0", "c/1/0", "zarr.json"]
    assert array.resize(exclusive_max=[12, None]).result().shape == (12, 3)
    array.resize(exclusive_max=[None, 12]).result()
    array[11, 11] = 1  # The old handle follows.
    expected = np.full((12, 12), 7)
    expected[:5, :3], expected[11, 11] = ramp(10, 10)[:5, :3] + 100, 1
    np.testing.assert_array_equal(ts.open(spec_at(path)).result().read().result(), expected)


def test_resize_options(path):
    array = create(path, [8, 8], [4, 4])
    array[...] = 1
    for cause, attempt in [
        ("expand_only", lambda: array.resize(exclusive_max=[4, 8], expand_only=True)),
        ("shrink_only", lambda: array.resize(exclusive_max=[9, 8], shrink_only=True)),
        ("explicit lower", lambda: array.resize(inclusive_min=[1, None])),
        ("explicit upper", lambda: array[:4].resize(exclusive_max=[6, None])),
        ("resize_tied_bounds", lambda: array[:4].resize(exclusive_max=[None, 6])),
    ]:
        with pytest.raises(ValueError, match=cause):
            attempt().result()
    array[:4].resize(
        exclusive_max=[None, 2], resize_tied_bounds=True, resize_metadata_only=True
    ).result()
    assert tl.open(path).result().shape == (8, 2)
    assert len(files(path)) == 5


def test_a_stale_handle_spares_what_another_appended(path):
    stale = create(path, [3], [8])
    tl.open(path).result().resize(exclusive_max=[6]).result()[3:] = 2
    stale[...] = 1
    assert tl.open(path).result().read().result().tolist() == [1, 1, 1, 2, 2, 2]
    rechecking = tl.open(spec_at(path, recheck_cached_metadata=True)).result()
    stale.resize(exclusive_max=[9]).result()
    assert rechecking.resolve().result().shape == (9,)


@pytest.mark.parametrize("shuffle", [None, "shuffle", "bitshuffle"])
@pytest.mark.parametrize("shape", [(64, 256, 512), (37, 501, 503)])
def test_a_huge_chunk_is_read_in_parts(tmp_path, shape, shuffle):
    values = (np.arange(np.prod(shape), dtype="uint32") // 3).astype("uint16").reshape(shape)
    options = {"cname": "lz4", "clevel": 5, "shuffle": shuffle, "typesize": 2, "blocksize": 0}
    codecs = [BYTES, {"name": "blosc", "configuration": options}][: 2 if shuffle else 1]
    array = create(tmp_path, shape, shape, codecs=codecs, dtype="uint16")
    array[...] = values
    for index in np.s_[:], np.s_[3:, 1:, ::-2], np.s_[:, 7], np.s_[[30, 2, 11], 5:]:
        assert np.array_equal(array.np[index], values[index])


def test_results_that_are_held_are_never_reused():
    array = tl.array(np.arange(40 * 5000).reshape(40, 5000))
    held = {}
    for number in range(200):
        row, width = number % 40, 2000 + 500 * (number % 6)
        held[number % 7] = row, array[row, :width].read().result()
        for row, result in held.values():
            assert np.array_equal(result, 5000 * row + np.arange(len(result)))
