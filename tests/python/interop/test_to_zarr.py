"""`tensorlith.xarray.to_zarr` beside `Dataset.to_zarr`."""

import concurrent.futures
import json

import dask
import dask.array
import numpy as np
import pytest
import tensorlith as ts
import tensorlith.dask
import xarray as xr
import zarr
from schedulers import through_pickles
from tensorlith.xarray import to_zarr
from tensorlith.zarr import Store

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PACKED = {"rain": {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1, "chunks": (2, 2)}}


def days(first, count):
    steps = np.arange(first, first + count)
    rain = steps[:, None] + np.array([0.25, np.nan, 7.5])
    variables = {
        "rain": (("time", "station"), rain, {"units": "mm"}),
        "wait": ("time", (steps + 1).astype("m8[h]").astype("m8[ns]")),
        "is_wet": ("time", steps % 2 == 0),
        "height": ((), 2.0),
    }
    coords = {
        "time": np.datetime64("2020-01-01", "ns") + steps.astype("m8[D]"),
        "station": np.array(["Oslo", "Kyōto", ""], object),
    }
    return xr.Dataset(variables, coords, {"last": int(steps[-1])})


def changed(first, count):
    return days(first, count)[["rain"]].drop_vars("station") + 100


def opened(store, **options):
    return xr.open_zarr(store, chunks=None, decode_timedelta=True, **options).load()


def contents(url):
    store = Store(url).kvstore
    return {key.decode(): store[key] for key in store.list().result()}


def without_compressors(members):
    if "codecs" in members:
        kept = ("bytes", "vlen-utf8", "sharding_indexed")
        members["codecs"] = [codec for codec in members["codecs"] if codec["name"] in kept]
    return members


def documents(url):
    """The names of the chunks, and the metadata but for Zarr v3's compressors, which are ours."""
    return {
        key: json.loads(value, object_hook=without_compressors)
        if key.endswith(".json") or ".z" in key
        else None
        for key, value in contents(url).items()
    }


STORIES = {
    "append": [
        (days(0, 3), {"encoding": PACKED}),
        (days(3, 2), {"append_dim": "time"}),
        (days(5, 3).transpose("station", "time"), {"mode": "a-", "append_dim": "time"}),
    ],
    "dask in v2": [
        (days(0, 4).chunk(time=2), {"zarr_format": 2, "encoding": PACKED}),
        (days(4, 3).chunk(time=2), {"append_dim": "time"}),
    ],
    "regions of shards": [
        (days(0, 6), {"encoding": {"rain": {"chunks": (1, 3), "shards": (4, 3)}}}),
        (changed(1, 2), {"region": {"time": slice(1, 3)}}),
        (changed(3, 2), {"region": {"time": "auto"}}),
    ],
    "replace and add": [
        (days(0, 6), {}),
        (days(2, 2)[["is_wet"]], {"mode": "w"}),
        (days(2, 2)[["rain"]], {"mode": "a"}),
        (days(0, 1), {"group": "a/b"}),
    ],
}


@pytest.mark.parametrize("step", ["", "|ocdbt:"])
@pytest.mark.parametrize("story", STORIES)
def test_it_stores_what_xarray_does(tmp_path, story, step):
    ours, theirs = f"{tmp_path}/ours{step}", tmp_path / "theirs"
    for dataset, options in STORIES[story]:
        to_zarr(dataset, ours, **options)
        dataset.to_zarr(theirs, **options)
    assert documents(ours) == documents(theirs)
    xr.testing.assert_identical(opened(Store(ours) if step else ours), opened(theirs))
    if step:  # The first version of a database is empty.
        assert len(ts.ocdbt.log(tmp_path / "ours")["versions"]) == len(STORIES[story]) + 1


@pytest.mark.parametrize("story", [name for name in STORIES if "v2" not in name])
def test_icechunk_reads_each_write_as_one_commit(tmp_path, story):
    icechunk = pytest.importorskip("icechunk", minversion="2")
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    repo = icechunk.Repository.create(icechunk.local_filesystem_storage(str(ours)))
    for number, (dataset, options) in enumerate(STORIES[story]):
        to_zarr(dataset, ours, message=f"Step {number}", **options)
        dataset.to_zarr(theirs, **options)
    xr.testing.assert_identical(opened(repo.readonly_session("main").store), opened(theirs))
    messages = [commit.message for commit in repo.ancestry(branch="main")][-2::-1]
    assert messages == [f"Step {number}" for number in range(len(STORIES[story]))]
    assert not json.loads(contents(ours)["zarr.json"]).get("consolidated_metadata")


MISTAKES = {
    "exists": (days(0, 1), {}),
    "mode": (days(0, 1), {"mode": "x"}),
    "append with w": (days(3, 1), {"mode": "w", "append_dim": "time"}),
    "no such dimension": (days(3, 1).rename(time="day"), {"append_dim": "day"}),
    "other size": (days(3, 1).isel(station=[0]), {"append_dim": "time"}),
    "encoding again": (days(3, 1), {"append_dim": "time", "encoding": PACKED}),
    "unknown encoding": (days(0, 1), {"mode": "w", "encoding": {"rain": {"colour": 1}}}),
    "chunks overlap": (days(3, 4).chunk(time=2), {"append_dim": "time"}),
    "region's size": (changed(0, 2), {"region": {"time": slice(0, 1)}}),
    "outside the region": (days(0, 1), {"region": {"time": slice(0, 1)}}),
    "not in the index": (changed(9, 1), {"region": "auto"}),
    "new in r+": (days(0, 3).rename(rain="snow"), {"mode": "r+"}),
    "attribute": (days(0, 1).assign_attrs(bad=object()), {"mode": "w"}),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_xarrays_error_and_changes_nothing(path, mistake):
    days(0, 3)[["rain", "height"]].to_zarr(path, encoding=PACKED)
    before, (dataset, options) = contents(path), MISTAKES[mistake]
    with pytest.raises(Exception) as ours:
        to_zarr(dataset, path, **options)
    assert contents(path) == before
    with pytest.raises(Exception) as theirs:
        dataset.to_zarr(path, **options)
    assert ours.type is theirs.type
    if ours.type is not FileExistsError:  # Which names the store.
        # Dimensions are given in the order in which the store lists them.
        assert str(ours.value).partition("{")[0] == str(theirs.value).partition("{")[0]


def failing(dataset):
    def block(values, block_id=None):
        if block_id[0]:
            raise OSError("The second block fails")
        return values

    lazy = dataset.chunk(time=1)
    return lazy.assign(rain=lazy.rain.copy(data=lazy.rain.data.map_blocks(block, dtype=float)))


def test_a_failed_task_leaves_the_old_dataset(path):
    to_zarr(days(0, 1), zarr.storage.LocalStore(path), atomic=True)
    before, pipeline = contents(path), zarr.config.get("codec_pipeline.path")
    for options in {"mode": "w"}, {"append_dim": "time"}:
        with pytest.raises(OSError, match="second block"):
            to_zarr(failing(days(1, 2)), path, **options)
        assert contents(path) == before
    assert zarr.config.get("codec_pipeline.path") == pipeline


@pytest.mark.parametrize("group", [None, "linked"])
def test_replacing_does_not_empty_a_linked_folder(path, tmp_path, group):
    to_zarr(days(0, 1), path)
    to_zarr(days(1, 1), tmp_path / "other")
    (path / "linked").symlink_to(tmp_path / "other")
    before = contents(path)
    with pytest.raises(ValueError, match="linked' is a link"):
        to_zarr(days(2, 1), path, "w", group=group)
    assert contents(path) == before


def test_a_dataset_can_replace_its_own_source(path):
    to_zarr(days(0, 4).chunk(time=1), path)
    to_zarr(xr.open_zarr(path)[["rain"]] + 1, path, "w")
    xr.testing.assert_equal(opened(path).rain, days(0, 4).rain + 1)


@pytest.mark.parametrize("step", ["", "|ocdbt:", "|icechunk:"])
def test_appends_at_once_lose_nothing(path, step):
    url = f"{path}{step}"
    to_zarr(days(0, 1)[["rain"]], url, encoding={"rain": {"chunks": (4, 3)}})
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: to_zarr(days(n, 1)[["rain"]], url, append_dim="time"), [1, 2, 3]))
    xr.testing.assert_equal(opened(Store(url)).sortby("time"), days(0, 4)[["rain"]])


def test_a_database_is_found_by_its_folder(path):
    to_zarr(days(0, 1), f"{path}|ocdbt:")
    to_zarr(days(1, 2), path, "w")
    xr.testing.assert_identical(opened(Store(f"{path}|ocdbt:@v2/")), days(0, 1))
    xr.testing.assert_identical(xr.open_dataset(path, engine="tensorlith").rain, days(1, 2).rain)


def test_several_writes_join_the_callers_transaction(path):
    with ts.Transaction(atomic=True) as txn:
        to_zarr(days(0, 1), path, transaction=txn)
        to_zarr(days(1, 1), Store(path, txn), append_dim="time")
        assert not contents(path)
    xr.testing.assert_identical(opened(path), days(0, 2))

    txn = ts.Transaction(atomic=True)
    with pytest.raises(OSError, match="second block"):
        to_zarr(failing(days(2, 2)), path, "w", transaction=txn)
    assert txn.aborted


def test_a_store_without_atomic_commits_is_written_key_by_key():
    store = zarr.storage.MemoryStore()
    with pytest.raises(ValueError, match="single atomic transaction"):
        to_zarr(days(0, 2), store, atomic=True)
    to_zarr(days(0, 2).chunk(time=1), store)
    xr.testing.assert_identical(opened(store), days(0, 2))


@pytest.mark.parametrize("atomic", [None, False])
def test_it_works_under_a_scheduler_that_pickles(path, atomic):
    with dask.config.set(scheduler=through_pickles):
        to_zarr(days(0, 2).chunk(time=1), path, atomic=atomic)
    xr.testing.assert_identical(opened(path), days(0, 2))


def test_a_cluster_computes_the_blocks(path):
    import distributed

    def on_a_worker(values):
        distributed.get_worker()
        return 2 * values

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.Client(processes=False, n_workers=1, **local):
        lazy = days(0, 3)[["rain"]].chunk(time=1).persist()
        twice = lazy.rain.data.map_blocks(on_a_worker, meta=np.empty((0, 0)))
        lazy["twice"] = lazy.rain.dims, twice.rechunk((3, 1), method="p2p")
        to_zarr(lazy, path, encoding={"rain": {"dtype": "f4"}})
    xr.testing.assert_equal(opened(path).twice, 2 * days(0, 3).rain)


def test_a_clusters_workers_store_the_chunks_of_one_commit(tmp_path, monkeypatch):
    import distributed

    icechunk = pytest.importorskip("icechunk", minversion="2")
    ours, theirs, workers = tmp_path / "ours.icechunk", tmp_path / "theirs", []
    prepare = ts.Transaction.prepare

    def on_a_worker(transaction):
        workers.append(distributed.get_worker())
        return prepare(transaction)

    def named(first, count):
        names = np.array([f"day {first + n}" for n in range(count)], np.dtypes.StringDType())
        return days(first, count).assign(name=("time", names))

    shards = {"rain": {"chunks": (1, 3), "shards": (4, 3)}, "name": {"chunks": 2, "shards": 4}}
    story = [
        (named(0, 3).chunk(time=2), {"encoding": PACKED}),
        (named(3, 4).chunk(time=(1, 2, 1)), {"append_dim": "time"}),
        (changed(2, 2).chunk(time=2), {"region": {"time": "auto"}}),
        (named(9, 6).chunk(time=4), {"mode": "w", "encoding": shards}),
        (named(0, 1).chunk(time=1), {"group": "a/b"}),
    ]
    monkeypatch.setattr(ts.Transaction, "prepare", on_a_worker)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.Client(processes=False, n_workers=1, **local):
        for number, (dataset, options) in enumerate(story):
            workers.clear()
            to_zarr(dataset, ours, message=f"{number}", **options)
            assert len(workers) >= len(dataset.chunks["time"])
            with dask.config.set(scheduler="sync"):
                dataset.to_zarr(theirs, **options)
            repo = icechunk.Repository.open(icechunk.local_filesystem_storage(str(ours)))
            group, store = options.get("group"), repo.readonly_session("main").store
            xr.testing.assert_identical(opened(store, group=group), opened(theirs, group=group))
        with pytest.raises(OSError, match="second block"):
            to_zarr(failing(days(0, 2)), ours, "w")
    assert [commit.message for commit in repo.ancestry(branch="main")][:-1] == list("43210")


@pytest.mark.parametrize("step", ["", "|ocdbt:"])
def test_a_message_that_the_store_cannot_keep_is_refused(path, step):
    with pytest.raises(ValueError, match="in an Icechunk repository"):
        to_zarr(days(0, 1), f"{path}{step}", message="A day")
    assert not contents(path)
    array = ts.create(f"{path}{step}", dtype="int64", shape=[1]).result()
    with pytest.raises(ValueError, match="in Icechunk"):
        tensorlith.dask.to_store([1], array, message="One")


@pytest.mark.parametrize("service", ["minio"], indirect=True)
@pytest.mark.parametrize("is_bare", [True, False])
def test_a_bucket(service, is_bare):
    url = service.spec() if is_bare else {"driver": "ocdbt", "base": service.spec()}
    to_zarr(days(0, 2).chunk(time=1), url)
    to_zarr(days(2, 1), url, append_dim="time")
    xr.testing.assert_identical(opened(Store(url)), days(0, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compute": False}, "one commit"),
        ({"storage_options": {"anon": True}}, "spec"),
        ({"atomic": True, "transaction": ts.Transaction()}, "options of the Transaction"),
        ({"atomic": False, "message": "A day"}, "names a commit"),
    ],
)
def test_options_that_cannot_hold_are_refused(path, options, message):
    with pytest.raises(TypeError, match=message):
        to_zarr(days(0, 1), path, **options)
