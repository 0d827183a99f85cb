"""Virtual views, and what reading through a view costs."""

import asyncio
import gc
import http.server
import os
import pickle
import threading
import weakref

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from capped import run_capped
from support import BYTES, create, files, ramp, run_python, sharded, spec_at

CHUNKS_ONLY = {"recheck_cached_metadata": False}  # For counting reads.


def cost(work):
    """What the work adds to the file store's metrics."""

    def totals():
        metrics = tl.experimental_collect_matching_metrics("/tensorstore/kvstore/file/", True)
        return {m["name"].rpartition("/")[2]: m["values"][0]["value"] for m in metrics}

    before = totals()
    work()
    return {name: total - before[name] for name, total in totals().items()}


def test_each_needed_chunk_is_touched_once(path):
    array = create(path, [40, 40, 40], [10, 10, 10], [BYTES, "zstd"], **CHUNKS_ONLY)
    array[...] = ramp(40, 40, 40)
    for view, chunks in [
        (array.vindex[[1, 35, 2, 36, 3], [0, 39, 1, 38, 2], 5], 2),
        (array.oindex[[39, 0, 38], ::25, [5, 15, 5]], 8),
        (array[tl.d[0, 1].diagonal][:, 3], 4),
        (array[ramp(40, 40) == 1], 4),
        (array[None][0:9, 0, 0, 0], 1),
        (array.astype("float32").T[::-20, 0, 0], 2),
    ]:
        assert cost(lambda: view.read().result())["read"] == chunks  # noqa: B023
        assert cost(lambda: view.write(7).result())["write"] == chunks  # noqa: B023
    assert cost(lambda: tl.downsample(array, [2, 5, 4], "mean").read().result())["read"] == 64


def test_a_window_of_56_trillion_voxels_costs_what_a_small_one_does(tmp_path):
    costs = []
    for name, shape in ("small", [256] * 3), ("huge", [34432, 39552, 41408]):
        array = create(
            tmp_path / name, shape, [128] * 3, sharded([32] * 3, [BYTES, "zstd"]), "uint8"
        )
        corner = np.array(shape) // 256 * 128
        window = tuple(slice(start - 20, start + 20) for start in corner)
        array[window] = values = ramp(40, 40, 40, dtype="uint8")
        view = tl.open(tmp_path / name, **CHUNKS_ONLY).result()[window]
        costs.append(cost(lambda: np.testing.assert_array_equal(view.read().result(), values)))  # noqa: B023
        assert not array.storage_statistics(query_not_stored=True).result().not_stored
        assert array[corner[0] + 64 :].storage_statistics(query_not_stored=True).result().not_stored
    assert array.size > 56e12
    assert costs[0] == costs[1]


def test_only_the_needed_bytes_are_read(path):
    array = create(path, [64, 256, 256], [64, 256, 256], **CHUNKS_ONLY)
    array[...] = ramp(64, 256, 256)
    assert cost(lambda: array[5, 7].read().result())["bytes_read"] == 512


@pytest.mark.parametrize("method", ["stride", "mean", "min", "max", "median", "mode"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "float32", "bfloat16"])
def test_large_downsamplings_equal_those_of_tensorstore(path, dtype, method):
    array = create(path, [70, 90, 301], [32, 25, 100], dtype=dtype)
    array[...] = (
        np.random.default_rng(0).integers(0, 16, array.shape).astype(array.dtype.numpy_dtype)
    )
    small = tl.open(
        path, context=tl.Context({"memory_limit": {"total_bytes_limit": 300_000}})
    ).result()
    theirs = ts.array(array.read().result())[3:, :, 1:]
    for factors in [2, 2, 2], [1, 3, 4], [70, 7, 1]:
        expected = ts.downsample(theirs, factors, method).read().result()
        for ours in array, small:
            np.testing.assert_array_equal(
                tl.downsample(ours[3:, :, 1:], factors, method).read().result(), expected
            )


@pytest.mark.parametrize("method", ["mean", "min", "max"])
@pytest.mark.parametrize(
    "dtype", ["bool", "int4", "uint8", "int16", "int64", "uint64", "float16", "float64"]
)
def test_large_windows_are_reduced_in_pieces(path, dtype, method):
    tight = tl.Context({"memory_limit": {"total_bytes_limit": 30_000}})
    array = create(path, [50, 41, 67], [8, 15, 20], dtype=dtype)
    rng, of = np.random.default_rng(0), array.dtype.numpy_dtype
    if of.kind in "iu":
        values = rng.integers(np.iinfo(of).min, np.iinfo(of).max, array.shape, of, endpoint=True)
    else:
        values = rng.integers(0 if dtype == "bool" else -8, 8, array.shape).astype(of)
    array[...] = values
    theirs = ts.array(values).translate_by[-9][-6:]
    for factors in [17, 19, 23], [100, 100, 100], [1, 64, 128], [50, 41, 2]:
        expected = ts.downsample(theirs, factors, method).read().result()
        for ours in array, tl.open(path, context=tight).result():
            view = tl.downsample(ours.translate_by[-9][-6:], factors, method)
            np.testing.assert_array_equal(view.read().result(), expected)


def test_large_windows_of_floats():
    def reduced(values, method):
        return tl.downsample(tl.array(values), [100, 50], method).read().result().tolist()

    values = np.full((100, 100), 0.1, "float32")
    assert reduced(values, "mean") == [[values[0, 0]] * 2]
    assert reduced(values * [[1 + 2j] * 50 + [-4j] * 50], "mean") == [
        [values[0, 0].item() * factor for factor in (1 + 2j, -4j)]
    ]
    values[3, 4], values[5, 6], values[7, 80] = np.nan, -2, 5
    assert (reduced(values, "min")[0][0], reduced(values, "max")[0][1]) == (-2, 5)


def counted(values, factors, method):
    """Windows of over 2 MiB, with what sorting them would take, are then counted."""
    tight = tl.Context({"memory_limit": {"total_bytes_limit": 1 << 20}})
    return tl.downsample(tl.array(values, context=tight), factors, method).read().result()


@pytest.mark.parametrize("method", ["median", "mode"])
@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int4",
        "int8",
        "uint16",
        "int32",
        "int64",
        "uint64",
        "float8_e5m2",
        "bfloat16",
        "float16",
        "float32",
        "float64",
    ],
)
def test_counted_windows_equal_those_of_tensorstore(dtype, method):
    rng, of, shape = np.random.default_rng(0), tl.dtype(dtype).numpy_dtype, (2, 450, 301)
    if dtype.startswith(("int", "uint")) and dtype != "int4":
        values = rng.integers(np.iinfo(of).min, np.iinfo(of).max, shape, of, endpoint=True)
    else:
        values = rng.uniform(-8, 7, shape).astype(of)
    values[1] = values[1, 0, rng.integers(0, 300, shape[1:])]
    values[0, 7, :50] = values[0, 400, :50]  # Fifty values tie among the distinct ones.
    expected = ts.downsample(ts.array(values), [1, 500, 300], method).read().result()
    assert counted(values, [1, 500, 300], method).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_counted_windows_treat_nan_and_zeros_as_sorted_ones_do(dtype):
    nan, inf = np.nan, np.inf
    rows = [
        [nan] * 5,
        [-nan, nan, nan, 2, 1],
        [-0.0] * 5,
        [0, -0.0, -1, -1, 0],
        [-inf, inf] * 2 + [inf],
    ]
    rows = np.array([*rows, [0, -0.0, 1, 1, 2], [-nan, -nan, -3, -2, -1]], dtype)
    for method in "median", "mode":
        expected = tl.downsample(tl.array(rows), [1, 5], method).read().result()
        found = counted(np.tile(rows, 22_000), [1, 110_000], method)
        np.testing.assert_array_equal(found, expected)
        assert np.signbit(found[2, 0])


@pytest.mark.parametrize("dtype", ["complex64", "datetime64[s]", "S7", "object"])
def test_the_counted_mode_of_other_types(dtype):
    numbers = np.random.default_rng(0).permutation(140_000) + 100_000
    numbers[:9] = [150_000, 130_000, 170_000] * 3
    numbers[9:][np.isin(numbers[9:], numbers[:3])] = [1, 2, 3]
    values = numbers.astype(str).astype(dtype) if dtype == "object" else numbers.astype(dtype)
    assert counted(values, [len(values)], "mode").tolist() == values[1:2].tolist()


def test_a_base_that_changes_between_passes_is_an_error():
    offsets = iter([0] * 10 + [1 << 20] * 10)

    def fill(domain, array, params):
        array[...] = np.arange(100_000) + next(offsets)

    layout = tl.ChunkLayout(read_chunk_shape=[100_000])
    base = tl.virtual_chunked(fill, dtype="uint32", shape=[1_000_000], chunk_layout=layout)
    with pytest.raises(ValueError, match=r"ABORTED.*changed between two passes"):
        tl.downsample(base, [1_000_000], "median").read().result()


@pytest.mark.parametrize(
    ("method", "side", "expected"), [("max", 1100, 200), ("median", 600, 7), ("mode", 600, 7)]
)
def test_a_window_need_not_fit_in_memory(path, method, side, expected):
    create(path, [side] * 3, [100] * 3, dtype="uint8", fill_value=7)[:100, :100, :100] = 200
    view = f"tl.downsample(tl.open({str(path)!r}).result(), [{side}] * 3, {method!r})"
    run_capped({method: f"result = {view}.read().result().item()"})[method].assert_gave(expected)


def test_a_mean_over_time_reads_each_chunk_once(path):
    create(path, [5000, 16, 16], [500, 16, 16], [BYTES, "zstd"])[...] = values = ramp(5000, 16, 16)
    tight = tl.Context({"memory_limit": {"total_bytes_limit": 1 << 20}})
    view = tl.downsample(tl.open(path, context=tight, **CHUNKS_ONLY).result(), [5000, 1, 1], "mean")
    expected = values.mean(0, keepdims=True).round()
    assert cost(lambda: np.testing.assert_array_equal(view.read().result(), expected))["read"] == 10


def test_a_large_cast_goes_block_by_block(path):
    array = create(path, [100, 200, 300], [32, 64, 64])
    values = ramp(100, 200, 300)
    array.astype("float64").T[...] = values.T + 0.75
    np.testing.assert_array_equal(array.astype("float32")[::-1].read().result(), values[::-1])


def test_an_array_shares_numpys_memory_and_lets_go_of_it():
    values = ramp(2000, 700)
    alive, array = weakref.ref(values), tl.array(values)
    array[1:] = array[:1999]
    array[:, 1:] = values[:, :-1]
    np.testing.assert_array_equal(values[1:, 1:], ramp(2000, 700)[:-1, :-1])
    tl.array(values, copy=True)[...] = 0
    assert values.all()
    del values, array
    gc.collect()
    assert alive() is None


def test_a_stack_checks_before_it_writes_and_opens_specs_late(tmp_path):
    first = create(tmp_path / "a", [4], [2])
    with pytest.raises(ValueError, match="missing layer"):
        tl.overlay([first, tl.array(ramp(2)).translate_to[5]])[...] = 1
    with pytest.raises(ValueError, match="read-only"):
        tl.concat([first, tl.array(ramp(2), write=False)], 0)[...] = 1
    assert files(tmp_path / "a") == ["zarr.json"]
    both = tl.stack([first, spec_at(tmp_path / "b", schema={"domain": {"shape": [4]}})])
    both[0] = 3
    with pytest.raises(FileNotFoundError, match="Layer 1"):
        both.read().result()
    create(tmp_path / "b", [4], [4])[...] = 4
    assert pickle.loads(pickle.dumps(both))[:, 1].read().result().tolist() == [3, 4]


def test_a_ragged_overlay_reads_and_writes_the_layer_on_top():
    rng = np.random.default_rng(0)
    places = [(0, 0, 40, 40), *rng.integers([0, 0, 1, 1], [30, 30, 11, 11], (60, 4)).tolist()]
    held = [np.full((h, w), i, "int32") for i, (_, _, h, w) in enumerate(places)]
    expected = np.zeros((40, 40), "int32")
    for i, (y, x, h, w) in enumerate(places):
        expected[y : y + h, x : x + w] = i
    layers = [tl.array(a).translate_to[p[:2]] for a, p in zip(held, places, strict=True)]
    view = tl.overlay(layers)
    for index in np.s_[...], np.s_[3:33:7, 38:2:-3], np.s_[17], np.s_[[5, 30, 9], 2:]:
        np.testing.assert_array_equal(view[index].read().result(), expected[index])
    view[...] = -1
    assert [(a < 0).sum() for a in held] == [(expected == i).sum() for i in range(len(held))]
    with pytest.raises(ValueError, match="missing layer"):
        tl.overlay(layers[1:]).read().result()


def test_a_job_on_a_mosaic_reads_each_tile_a_few_times(tmp_path):
    """The edges of these 100 tiles cut the plane into some 20,000 cells."""
    rng = np.random.default_rng(0)
    tile = create(tmp_path / "tile", [128, 128], [128, 128], [BYTES, "zstd"])
    tile[...] = 1
    corners = np.indices((10, 10)).reshape(2, -1).T * 100 + rng.integers(0, 25, (100, 2))
    mosaic = tl.overlay([tile.translate_to[y, x] for y, x in corners.tolist()])[25:1000, 25:1000]
    assert cost(lambda: tl.copy(mosaic, tmp_path / "b", chunks=1000))["read"] < 2000
    assert tl.open(tmp_path / "b").result().read().result().all()


def test_layers_that_were_opened_apart_keep_their_own_resources():
    layers = [tl.create("memory://a", dtype="uint8", shape=[1]).result() for _ in range(100)]
    for i, layer in enumerate(layers):
        layer[...] = i
    spec = tl.concat(layers + layers, 0).spec(retain_context=True)
    assert tl.open(spec).result().read().result().tolist() == [*range(100)] * 2


def positions(domain, chunk, parameters):
    chunk[...] = np.add.outer(100 * np.array(list(domain[0])), np.array(list(domain[1])))


def grid_of(read=None, write=None, **options):
    layout = tl.ChunkLayout(chunk_shape=[4, 3], inner_order=[1, 0])
    return tl.virtual_chunked(
        read, write, dtype="int32", shape=[10, 10], chunk_layout=layout, **options
    )


EXPECTED = np.add.outer(100 * np.arange(10), np.arange(10))


def test_functions_compute_only_the_chunks_that_are_read():
    asked = []

    def read(domain, chunk, parameters):
        asked.append((domain.origin, chunk.shape, chunk.flags.f_contiguous))
        positions(domain, chunk, parameters)

    np.testing.assert_array_equal(grid_of(read)[7:, [9, 4]].read().result(), EXPECTED[7:, [9, 4]])
    assert sorted(asked) == [
        ((4, 3), (4, 3), True),
        ((4, 9), (4, 1), True),
        ((8, 3), (2, 3), True),
        ((8, 9), (2, 1), True),
    ]
    copied = pickle.loads(pickle.dumps(grid_of(positions)[2].astype("float32")))
    np.testing.assert_array_equal(copied.read().result(), EXPECTED[2])


def test_a_partial_write_is_merged_and_retried():
    held, conditions = np.zeros((10, 10), "int32"), []
    stamp = tl.KvStore.TimestampedStorageGeneration

    def read(domain, chunk, parameters):
        chunk[...] = held[domain.index_exp]
        return stamp(str(len(conditions)))

    def write(domain, chunk, parameters):
        conditions.append(parameters.if_equal)
        if len(conditions) == 1:
            held[0, 0] = 8  # Someone else got in first.
            return stamp()
        held[domain.index_exp] = chunk
        return stamp("new")

    grid_of(read, write)[1, 1] = 5
    assert (conditions, held[0, 0], held[1, 1]) == ([b"0", b"1"], 8, 5)
    with pytest.raises(ValueError, match="chunk-aligned"):
        grid_of(None, write)[1, 1] = 5


def test_async_functions_and_functions_that_use_other_arrays(path):
    stored = create(path, [10, 10], [5, 5], dtype="int32")
    stored[...] = grid_of(positions)

    async def read(domain, chunk, parameters):
        await asyncio.sleep(0)
        chunk[...] = await stored[domain].read()

    async def main():
        inner = grid_of(read)
        outer = grid_of(lambda domain, chunk, _: tl.array(chunk).write(inner[domain]).commit)
        return await asyncio.gather(*(outer[i % 10].read() for i in range(700)))

    np.testing.assert_array_equal(asyncio.run(main()), np.tile(EXPECTED, (70, 1)))


def test_a_function_may_read_its_own_array():
    """The chain is longer than the calls that one array usually has under way."""

    async def main():
        async def read(domain, chunk, parameters):
            i = domain[0].inclusive_min
            chunk[...] = i + (await sums[i - 1].read() if i else 0)

        layout = tl.ChunkLayout(chunk_shape=[1])
        sums = tl.virtual_chunked(read, dtype="int64", shape=[45], chunk_layout=layout)
        return await asyncio.wait_for(sums[44].read(), 60)

    assert asyncio.run(main()) == sum(range(45))


def test_the_functions_of_many_arrays_may_all_wait_before_they_read_a_stored_one(path):
    stored = create(path, [1 << 20], [1 << 18], dtype="uint8")
    stored[...] = 3
    arrays, chunks = 30, 24

    async def main():
        barrier = asyncio.Barrier(arrays * chunks)

        async def read(domain, chunk, parameters):
            is_first = await barrier.wait() == 0
            chunk[...] = (await stored.read()).max() if is_first else await stored[0].read()

        options = {
            "dtype": "uint8",
            "shape": [chunks],
            "chunk_layout": tl.ChunkLayout(chunk_shape=[1]),
        }
        reads = [tl.virtual_chunked(read, **options).read() for _ in range(arrays)]
        return await asyncio.wait_for(asyncio.gather(*reads), 60)

    np.testing.assert_array_equal(asyncio.run(main()), np.full((arrays, chunks), 3))


def test_what_a_function_raises_comes_back_as_it_was():
    def read(domain, chunk, parameters):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine") as caught:
        tl.downsample(grid_of(read), [2, 2], "max")[0, 0].read().result()
    assert caught.value.__notes__ == ["Raised for the chunk { [0, 4), [0, 3) }"]


def test_functions_work_in_a_forked_child():
    done = run_python("""
        import os, tensorlith as tl
        a = tl.virtual_chunked(lambda domain, chunk, _: chunk.fill(4), dtype="int8", shape=[2])
        a.read().result()
        if os.fork() == 0:
            os._exit(int(a.read().result(timeout=30).sum()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert done.stdout == "8\n", done.stderr


def test_a_memory_store_refuses_to_be_pickled():
    array = tl.create("memory://", dtype="int8", shape=[1]).result()
    for thing in (
        array,
        array.astype("int16"),
        tl.stack([array]),
        array.kvstore,
        array.spec(retain_context=True),
    ):
        with pytest.raises(TypeError, match="come back empty"):
            pickle.dumps(thing)


def test_metrics_reach_a_pushgateway(monkeypatch):
    received = []

    class Gateway(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            received.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        pushed = tl.experimental_push_metrics_to_prometheus(
            f"http://127.0.0.1:{server.server_port}", "a/b"
        )
        assert pushed.result(timeout=30) == 200
    assert received[0][0] == "/metrics/job@base64/YS9i"
    assert b"\ntensorstore_kvstore_file_bytes_read " in received[0][1]


def test_labels_cannot_drive_a_terminal():
    shown = repr(tl.IndexDomain(shape=[1], labels=["é\x9b2J\u202e\x7f"]))
    assert shown.isprintable() and "é" in shown


@pytest.mark.parametrize("method", ["mean", "max", "median", "mode"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_channels_that_come_last_are_downsampled_apart(method, dtype):
    values = np.random.default_rng(1).integers(0, 99, (13, 75, 3)).astype(dtype)
    ours, theirs = (
        library.downsample(library.array(values)[1:, 2:], [2, 3, 1], method).read().result()
        for library in (tl, ts)
    )
    assert np.array_equal(ours, theirs)
