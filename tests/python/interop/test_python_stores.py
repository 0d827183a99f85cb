"""Stores written in Python: zarr-python's, fsspec's mappers, and plain mappings."""

import asyncio
import collections
import concurrent.futures
import gc
import pickle
import shutil
import signal
import threading
import time
import weakref

import fsspec
import numpy as np
import pytest
import tensorlith as tl
import xarray as xr
import zarr
from mocks import Reply, ranged
from support import ramp, run_python
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, WrapperStore, ZipStore

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Duplicate name")

SHARDED = {"chunk_layout": tl.ChunkLayout(read_chunk_shape=[4, 4], write_chunk_shape=[8, 16])}
KINDS = ["memory", "local", "path", "fsspec", "mapper-local", "mapper-memory", "dict", "mapping"]


def make(kind, folder, for_writing_by_zarr=False):
    in_memory = f"memory://{folder}"
    return {
        "memory": MemoryStore,
        "local": lambda: LocalStore(folder),
        "path": lambda: StorePath(MemoryStore(), "deep/down"),
        "fsspec": lambda: FsspecStore.from_url(in_memory),
        "mapper-local": lambda: fsspec.get_mapper(str(folder), auto_mkdir=for_writing_by_zarr),
        "mapper-memory": lambda: fsspec.get_mapper(in_memory),
        "dict": dict,
        "mapping": collections.UserDict,
    }[kind]()


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    yield make(request.param, tmp_path / "store")
    fsspec.filesystem("memory").store.clear()


def for_zarr(store):
    if not isinstance(store, dict | collections.UserDict):
        return store
    wrap = zarr.core.buffer.cpu.Buffer.from_bytes
    return MemoryStore({key: wrap(value) for key, value in store.items()})


def create(store, **options):
    return tl.create(store, shape=[16, 32], dtype="uint16", **options).result()


@pytest.mark.parametrize("layout", [{}, SHARDED], ids=["chunks", "shards"])
def test_zarr_reads_what_we_write(store, layout):
    values, array = ramp(16, 32), create(store, **layout)
    array.write(values).result()
    array[3:9, 5] = values[3:9, 5] = 7
    array[8:, 16:] = values[8:, 16:] = 0
    np.testing.assert_array_equal(zarr.open_array(for_zarr(store), mode="r")[:], values)
    np.testing.assert_array_equal(tl.open(store).result().np[1:14:6, ::9], values[1:14:6, ::9])
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        create(store)
    assert not create(store, delete_existing=True).np[:].any()


@pytest.mark.parametrize("kind", KINDS[:6])
def test_we_see_what_zarr_writes_meanwhile(kind, tmp_path):
    store = make(kind, tmp_path / "store", for_writing_by_zarr=True)
    theirs = zarr.create_array(store, shape=(16, 32), chunks=(4, 4), shards=(8, 16), dtype="u2")
    context = tl.Context({"cache_pool": {"total_bytes_limit": 1 << 20}})
    handles = [tl.open(store).result(), tl.open(store, context=context).result()]
    for values in ramp(16, 32), ramp(16, 32)[::-1], np.ones((16, 32)):
        theirs[:] = values
        for ours in handles:
            np.testing.assert_array_equal(ours.np[5, 2:7], values[5, 2:7])


def test_keys_ranges_conditions_and_listings(store):
    values = tl.KvStore.open(store).result()
    for key in "a", "b/c/d", "b/e", "bb":
        values[key] = key * 5
    values["empty"] = b""
    assert values.list().result() == [b"a", b"b/c/d", b"b/e", b"bb", b"empty"]
    assert values.list(tl.KvStore.KeyRange("b/", "b0")).result() == [b"b/c/d", b"b/e"]
    for span in slice(2, 5), slice(-4, None), slice(3, None), slice(4, 4):
        assert values.read("b/e", byte_range=span).result().value == (b"b/e" * 5)[span]
    assert (values["empty"], "b" in values, "a/b" in values) == (b"", False, False)
    seen = values.read("a").result().stamp.generation
    assert values.write("a", "one", if_equal=seen).result().generation
    assert not values.write("a", "two", if_equal=seen).result().generation
    assert values["a"] == b"one"
    del values["missing"]
    values.delete_range(tl.KvStore.KeyRange("b/", "c")).result()
    assert values.list().result() == [b"a", b"empty"]


def test_deleting_a_folder_s_name_spares_its_keys(tmp_path):
    values = tl.KvStore.open(LocalStore(tmp_path)).result()
    values["a/b"] = b"kept"
    del values["a"]
    assert values["a/b"] == b"kept"


def test_a_condition_notices_another_program():
    values = tl.KvStore.open(mapping := {"a": b"one"}).result()
    seen = values.read("a").result().stamp.generation
    mapping["a"] = b"two"
    assert not values.write("a", "new", if_equal=seen).result().generation
    assert values.read("a", if_not_equal=seen).result().value == b"two"


@pytest.mark.parametrize("kind", ["memory", "local", "mapper-local", "mapping"])
def test_concurrent_partial_writes_lose_nothing(kind, tmp_path):
    create(store := make(kind, tmp_path), **SHARDED)

    def write(row):
        own = make(("local", "mapper-local")[row % 2], tmp_path) if "local" in kind else store
        array = tl.open(own).result()
        for column in range(4):
            array[row, column] = row + 1
            assert array.np[row, column] == row + 1

    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        list(threads.map(write, range(6)))
    assert tl.open(store).result().np[:6, :4].tolist() == [[row + 1] * 4 for row in range(6)]


@pytest.fixture
def dataset():
    return xr.Dataset({"rain": (("y", "x"), ramp(6, 8) / 4)}, {"x": np.arange(8)}, {"by": "us"})


@pytest.mark.filterwarnings("error::zarr.errors.ZarrUserWarning")
def test_groups_and_jobs(store, dataset, tmp_path):
    dataset.to_zarr(tmp_path / "in.zarr", consolidated=False)
    tl.copy(tmp_path / "in.zarr", store)
    xr.testing.assert_identical(xr.open_zarr(for_zarr(store), consolidated=False), dataset)
    xr.testing.assert_identical(xr.open_dataset(store, engine="tensorlith"), dataset)
    assert sorted(tl.open_group(store).result()) == ["rain", "x"]
    assert tl.verify(store)["ok"]
    tl.copy({"driver": "auto", "kvstore": tl.KvStore.Spec(store)}, tmp_path / "out.zarr")
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "out.zarr", consolidated=False), dataset)


def test_nested_specs_and_checkpoints():
    store, values = MemoryStore(), ramp(16, 32)
    for spec in {"kvstore": store, "path": "a"}, {"kvstore": {"driver": "ocdbt", "base": store}}:
        create({"driver": "zarr3", **spec}).write(values).result()
        np.testing.assert_array_equal(tl.open({"driver": "zarr3", **spec}).result().np[:], values)
    np.testing.assert_array_equal(zarr.open_array(store, path="a")[:], values)
    tl.save({"w": values}, saved := {})
    np.testing.assert_array_equal(tl.load(saved)["w"], values)


def test_zip_archives(dataset, tmp_path):
    with ZipStore(tmp_path / "a.zip", mode="w") as archive:
        create(archive, **SHARDED).write(ramp(16, 32)).result()
    archive = ZipStore(tmp_path / "a.zip", mode="r")
    np.testing.assert_array_equal(tl.open(archive).result().np[5], ramp(16, 32)[5])
    np.testing.assert_array_equal(zarr.open_array(archive, mode="r")[:], ramp(16, 32))
    archive.close()
    mapper = fsspec.get_mapper("zip://", fo=str(tmp_path / "a.zip"))
    np.testing.assert_array_equal(tl.open(mapper).result().np[5, 3], ramp(16, 32)[5, 3])
    dataset.to_zarr(tmp_path / "d/data", consolidated=False)
    options = {"fo": shutil.make_archive(tmp_path / "d", "zip", tmp_path / "d")}
    ours = xr.open_dataset("zip://data", engine="tensorlith", storage_options=options)
    xr.testing.assert_identical(ours, dataset)


def test_empty_storage_options_choose_fsspec_too(dataset, tmp_path):
    dataset.to_zarr(tmp_path / "d", consolidated=False)
    ours = xr.open_dataset(f"local://{tmp_path}/d", engine="tensorlith", storage_options={})
    xr.testing.assert_identical(ours, dataset)


def test_http(dataset, tmp_path, serve):
    pytest.importorskip("aiohttp")
    dataset.to_zarr(tmp_path / "d", encoding={"rain": {"chunks": (2, 2), "shards": (6, 8)}})
    broken = set()

    def respond(request):
        file = tmp_path / request.path.lstrip("/")
        if request.headers.get("X-Key") != "1" or request.path in broken:
            return Reply(500)
        return ranged(request, file.read_bytes()) if file.is_file() else Reply(404)

    url, options = f"{serve(respond).url}/d", {"headers": {"X-Key": "1"}}
    ours = xr.open_dataset(url, engine="tensorlith", storage_options=options)
    xr.testing.assert_identical(ours, dataset)
    rain = tl.open(FsspecStore.from_url(f"{url}/rain", options, read_only=True)).result()
    assert rain.np[3, 3] == dataset.rain[3, 3]
    broken.add("/d/rain/c/0/0")
    with pytest.raises(ValueError, match=r"c/0/0.*500"):
        rain.np[3, 3]


@pytest.mark.parametrize("wrapper", ["dir", "simplecache", "blockcache", "reference"])
def test_a_failing_server_under_a_wrapper_is_no_missing_shard(wrapper, tmp_path, serve):
    pytest.importorskip("aiohttp")
    folder = tmp_path / "a"
    zarr.create_array(folder, shape=[8], dtype="uint8", chunks=[1], shards=[4])[:4] = 7
    failing = {"/c/0"}

    def respond(request):
        file = folder / request.path.lstrip("/")
        if request.path in failing:
            return Reply(503)
        return ranged(request, file.read_bytes()) if file.is_file() else Reply(404)

    url = serve(respond).url
    if wrapper == "reference":
        keys = {key: [f"{url}/{key}"] for key in ("zarr.json", "c/0")}
        store = fsspec.get_mapper("reference://", fo=keys, remote_protocol="http")
    elif wrapper == "dir":
        store = fsspec.filesystem("dir", path=url, fs=fsspec.filesystem("http")).get_mapper()
    else:
        options = {wrapper: {"cache_storage": str(tmp_path / "cache")}}
        store = fsspec.get_mapper(f"{wrapper}::{url}", **options)
    array = tl.open({"driver": "zarr3", "kvstore": store}).result()
    with pytest.raises(ValueError, match="c/0"):
        array.np[0]
    failing.clear()
    assert (array.np[0], array.np[4]) == (7, 0)


@pytest.mark.parametrize(
    ("origin", "target"), [("", ""), ("/g", ""), ("/g/a", ""), ("", "/g"), ("", "/g/a")]
)
@pytest.mark.parametrize("source", [str, LocalStore, fsspec.get_mapper])
def test_a_copy_onto_its_source_under_another_name_is_refused(source, origin, target, tmp_path):
    zarr.create_group(tmp_path).create_array("g/a", data=np.arange(6), chunks=[2])
    before = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    target = WrapperStore(LocalStore(f"{tmp_path}{target}"))
    with pytest.raises(ValueError, match="the source"):
        tl.copy(source(f"{tmp_path}{origin}"), target, overwrite=True)
    assert zarr.open_group(tmp_path)["g/a"][:].tolist() == list(range(6))
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == before


def test_a_twin_of_a_member_replaces_its_group(tmp_path):
    zarr.create_group(tmp_path / "g").create_array("a", data=np.arange(6), chunks=[2])
    zarr.create_array(tmp_path / "a", data=np.arange(6) + 1, chunks=[2])
    source, target = (WrapperStore(LocalStore(tmp_path / name)) for name in "ag")
    tl.copy(source, target, overwrite=True)
    assert zarr.open_array(tmp_path / "g")[:].tolist() == list(range(1, 7))
    assert not [path for path in tmp_path.glob("g/a/**/*") if path.is_file()]


def test_ctrl_c_ends_a_program_whose_store_does_not_answer():
    source = """
        import asyncio, signal, threading, tensorlith as tl, zarr
        from tensorlith._future import _exit
        _exit.GRACE_SECONDS = 0.1
        signal.alarm(60)
        called = threading.Event()
        class Stalled(zarr.storage.MemoryStore):
            async def set(self, key, value):
                called.set()
                await asyncio.Event().wait()
        tl.KvStore.open(Stalled()).result().write("key", b"value")
        called.wait()
        raise KeyboardInterrupt"""
    assert run_python(source).returncode == -signal.SIGINT


def test_errors_name_the_key_and_the_exception():
    class Broken(collections.UserDict):
        def __setitem__(self, key, value):
            if key.startswith("c/"):
                raise OSError("the tape is stuck")
            super().__setitem__(key, value)

    with pytest.raises(ValueError, match=r'Broken-\w+/c/0/0".*OSError: the tape is stuck'):
        create(Broken()).write(1).result()
    with pytest.raises(ValueError, match=r"zarr\.json.*read-only"):
        create(MemoryStore(read_only=True))
    with pytest.raises(FileNotFoundError):
        tl.open(MemoryStore()).result()
    with pytest.raises(ValueError, match="is gone"):
        tl.open("python://dict-0/").result()


def test_many_requests_are_in_flight_on_few_threads():
    count, waiting, threads = 200, [], []

    class Gathering(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            if key.startswith("c/"):
                waiting.append(key)
                async with asyncio.timeout(60):
                    while len(waiting) < count:
                        await asyncio.sleep(0.01)
                threads.append(threading.active_count())
            return await super().get(key, prototype, byte_range)

    zarr.create_array(store := MemoryStore(), data=ramp(count), chunks=(1,))
    before = threading.active_count()
    np.testing.assert_array_equal(tl.open(Gathering(store)).result().np[:], ramp(count))
    assert max(threads) < before + 5


def test_a_store_lasts_as_long_as_what_uses_it():
    store = collections.UserDict()
    alive, array = weakref.ref(store), create(store)
    array.write(3).result()
    spec = array.spec()
    del store, array
    gc.collect()
    assert tl.open(spec).result().np[0, 0] == 3
    stack = tl.stack([spec, spec])
    del spec
    gc.collect()
    assert stack.np[1, 0, 0] == 3
    del stack
    deadline = time.monotonic() + 60
    while alive() is not None:
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.01)


def test_pickling(tmp_path):
    arrays = [create(make(kind, tmp_path / kind)) for kind in ("local", "mapper-local")]
    source = """
        import pickle, sys
        for array in pickle.loads(bytes.fromhex(sys.argv[1])):
            array[1] = 5"""
    done = run_python(source, pickle.dumps(arrays).hex())
    assert done.returncode == 0, done.stderr
    assert [array.np[1, 0] for array in pickle.loads(pickle.dumps(arrays))] == [5, 5]
    with pytest.raises(TypeError, match="writes would go to a copy"):
        pickle.dumps(create(MemoryStore()))


@pytest.mark.parametrize("store", ["zarr.storage.LocalStore", "fsspec.get_mapper"])
def test_fork_and_writes_that_nobody_waits_for(store, tmp_path):
    source = f"""
        import fsspec, multiprocessing, sys, tensorlith as tl, zarr
        layout = tl.ChunkLayout(chunk_shape=[1, 1])
        array = tl.create({store}(sys.argv[1]), shape=[2, 50], dtype="uint8", chunk_layout=layout)
        array = array.result()
        child = multiprocessing.get_context("fork").Process(target=lambda: array[0].write(1))
        child.start()
        child.join()
        array[1].write(2)"""
    done = run_python(source, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert zarr.open_array(tmp_path)[:].tolist() == [[1] * 50, [2] * 50]
