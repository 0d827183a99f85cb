"""Handles whose array is replaced, deleted or shrunk; and what deleting and shrinking leave."""

import json
import shutil
import time

import numpy as np
import pytest
import tensorlith as ts
import zarr
from mocks import Proxy, Reply
from services import Service
from support import create, files, ramp, run_python, spec_at


def make(store, dtype="uint8", shape=(8,), chunk=4, driver="zarr3", **options):
    layout = ts.ChunkLayout(chunk_shape=[chunk])
    spec = {"driver": driver, "kvstore": store}
    return ts.create(spec, dtype=dtype, shape=shape, chunk_layout=layout, **options).result()


def by_delete_existing(path):
    make(str(path), "uint16", chunk=2, delete_existing=True)[...] = 300


def by_copy(path):
    make(f"{path}.source", "uint16", chunk=2)[...] = 300
    ts.copy(f"{path}.source", path, overwrite=True)


def by_zarr_python(path):
    zarr.create_array(path, data=np.full(8, 300, "u2"), chunks=(2,), overwrite=True)


def write_in_transaction(array):
    with ts.Transaction() as transaction:
        array.with_transaction(transaction)[:4] = 9


USES = {
    "read": lambda a: a.read().result(),
    "read of one": lambda a: a[1].read().result(),
    "write": lambda a: a[:4].write(9).result(),
    "partial write": lambda a: a[1].write(9).result(),
    "append": lambda a: a.append(np.uint8([9])).result(),
    "cast": lambda a: a.astype("f4").read().result(),
    "concat": lambda a: ts.concat([a, a], 0).read().result(),
    "source": lambda a: ts.array(np.zeros(8, "u1")).write(a).result(),
    "read_many": lambda a: ts.read_many([a[:2], a[2:4].translate_to[0]]).result(),
    "no copy": lambda a: a[:4].read(copy=False).result(),
    "statistics": lambda a: a.storage_statistics(query_fully_stored=True).result(),
    "read in a transaction": lambda a: a.with_transaction(ts.Transaction()).read().result(),
    "write in a transaction": write_in_transaction,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("replace", [by_delete_existing, by_copy, by_zarr_python])
def test_a_handle_of_a_replaced_array_fails(path, replace, use):
    old = make(str(path))
    old[...] = 1
    if "read" in use:
        time.sleep(0.03)  # Until file times can be trusted, so that the quickest path is taken.
    for _ in range(3):
        assert old[1].read().result() == 1
    replace(path)
    with pytest.raises(ValueError, match="describes another array"):
        USES[use](old)
    assert zarr.open_array(path)[...].tolist() == [300] * 8


@pytest.mark.parametrize("store", ["memory", "ocdbt", "kvstack"])
@pytest.mark.parametrize("driver", ["zarr3", "zarr", "n5"])
def test_in_each_store_and_format(tmp_path, driver, store):
    spec = {
        "memory": "memory://a/",
        "ocdbt": {"driver": "ocdbt", "base": f"file://{tmp_path}/"},
        "kvstack": {"driver": "kvstack", "layers": [{"base": f"file://{tmp_path}/"}]},
    }[store]
    options = {"driver": driver, "context": ts.Context()}
    old = make(spec, **options)
    old[...] = 1
    new = make(spec, "uint16", delete_existing=True, **options)
    for use in "read", "write":
        with pytest.raises(ValueError, match="describes another array"):
            USES[use](old)
    assert not new.read().result().any()


def test_a_tensor_of_a_replaced_checkpoint(path):
    ts.save({"w": np.ones(8, "f4")}, path)
    old = ts.open_group(path).result()["w"]
    ts.save({"w": np.ones(8, "i4")}, path)
    with pytest.raises(ValueError, match="describes another array"):
        old.read().result()


def test_a_deleted_array_is_neither_read_as_fill_nor_written(path):
    old = make(str(path))
    old[...] = 1
    shutil.rmtree(path)
    for use in "read", "write":
        with pytest.raises(ts.NotFoundError, match=r"zarr\.json"):
            USES[use](old)
    assert not path.exists()


def test_what_another_handle_cut_off_is_out_of_reach(path):
    first = make(str(path))
    first[...] = 1
    second = ts.open(path).result()
    first.resize(exclusive_max=[3]).result()
    for use in "read", "write":
        with pytest.raises(ValueError, match="now ends at 3"):
            USES[use](second)
    second[:3] = 2
    first.resize(exclusive_max=[12]).result()
    first.attrs["name"] = "still the same array"
    assert second.read().result().tolist() == [2, 2, 2, 0, 0, 0, 0, 0]


def test_a_write_that_is_overtaken_fails(path):
    target = create(path, [8], [4])

    def read(domain, out, params):
        shutil.rmtree(path, ignore_errors=True)
        out[...] = 1

    with pytest.raises(ValueError, match="does not exist"):
        target.write(ts.virtual_chunked(read, dtype="uint16", shape=[8])).result()


def test_rechecking_can_be_turned_off(path):
    create(path, [8], [4])[...] = ramp(8)
    trusting = ts.open(spec_at(path, recheck_cached_metadata=False)).result()
    (path / "zarr.json").unlink()
    assert np.array_equal(trusting.read().result(), ramp(8))


@pytest.mark.parametrize("codec", ["zstd", "blosc", "gzip"])
@pytest.mark.parametrize("version", [2, 3])
def test_metadata_that_zarr_python_respells_is_the_same_array(path, version, codec):
    group = ts.open_group(path, create=True, driver={2: "zarr", 3: "zarr3"}[version]).result()
    metadata = {"compressor": {"id": codec}} if version == 2 else {"codecs": [codec]}
    old = group.create_array("a", dtype="uint16", shape=[8], metadata=metadata)
    old[...] = ramp(8)
    zarr.consolidate_metadata(path)
    assert np.array_equal(ts.open_group(path).result()["a"].read().result(), ramp(8))
    theirs = zarr.open_array(path / "a")
    theirs.resize(12)
    theirs.attrs["x"] = 1
    assert np.array_equal(old.read().result(), ramp(8))


@pytest.fixture
def bucket(gcs, monkeypatch):
    with Proxy(gcs) as proxy:
        yield proxy, Service("gcs", gcs, monkeypatch).spec(via=proxy)


def is_about(request, name):
    return name in request.path or name in request.query.get("name", "")


def test_a_bucket_is_asked_at_most_once_a_second(bucket):
    proxy, store = bucket
    old = make(store, shape=[64], chunk=1)
    start, sent = time.monotonic(), len(proxy.log)
    while time.monotonic() < start + 1.2:
        for future in [old[i].write(1) for i in range(4)] + [old[i].read() for i in range(4)]:
            future.result()
    looks = sum(is_about(request, "zarr.json") for request in proxy.log[sent:])
    assert 1 <= looks <= time.monotonic() - start + 1

    # As another process would, which this one does not hear of.
    metadata = json.loads(old.kvstore["zarr.json"]) | {"data_type": "int8"}
    old.kvstore["zarr.json"] = json.dumps(metadata)
    time.sleep(1)
    for future in [old[i].write(9) for i in range(8, 40)] + [old[i].read() for i in range(8)]:
        with pytest.raises(ValueError, match="describes another array"):
            future.result()
    assert old.kvstore.list().result() == [b"c/0", b"c/1", b"c/2", b"c/3", b"zarr.json"]


def test_a_process_notices_at_once_what_it_replaced_in_a_bucket(bucket):
    old = make(bucket[1])
    make(bucket[1], "uint16", delete_existing=True)
    with pytest.raises(ValueError, match="describes another array"):
        old[:4] = 9


def test_a_shrink_that_fails_on_its_metadata_erases_nothing(bucket):
    proxy, store = bucket
    array = make(store)
    array[...] = 7
    proxy.intercept = lambda request, forward: (
        Reply(403) if request.method != "GET" and is_about(request, "zarr.json") else forward()
    )
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        array.resize(exclusive_max=[2]).result()
    assert array.read().result().tolist() == [7] * 8


def test_a_shrink_that_cannot_erase_says_what_is_left(bucket):
    proxy, store = bucket
    array = make(store)
    array[...] = 7
    proxy.intercept = lambda r, forward: Reply(403) if r.method == "DELETE" else forward()
    with pytest.raises(ValueError, match="has its new shape, but values beyond it remain"):
        array.resize(exclusive_max=[4]).result()
    assert array.read().result().tolist() == [7] * 4


def test_an_append_during_a_shrink_leaves_no_hole(bucket):
    proxy, store = bucket
    array = make(store)
    array[...] = 7
    other = ts.open(array.spec()).result()

    def append_first(request, forward):
        if request.method == "DELETE":
            proxy.intercept = lambda request, forward: forward()
            other.append(np.uint8([1, 2, 3, 4])).result()
        return forward()

    proxy.intercept = append_first
    array.resize(exclusive_max=[4]).result()
    assert (
        ts.open({"driver": "zarr3", "kvstore": store}).result().read().result().tolist() == [7] * 4
    )


@pytest.mark.parametrize(
    ("driver", "name"), [("zarr", "0"), ("zarr", "2024"), ("n5", "2024"), ("zarr3", "c/1")]
)
def test_delete_existing_spares_files_that_are_named_like_chunks(tmp_path, driver, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=f"ALREADY_EXISTS.*{name}.*belongs to no array"):
        make(str(tmp_path), driver=driver, delete_existing=True)
    assert files(tmp_path) == [name]


def test_such_a_file_stops_the_deletion_of_another_format_too(path):
    old = make(str(path))
    old[...] = 1
    (path / "0").write_text("mine")
    with pytest.raises(ValueError, match="belongs to no array"):
        make(str(path), driver="zarr", delete_existing=True)
    assert old.read().result().all()


@pytest.mark.parametrize("again", [{"delete_existing": True}, {"open": True}, {}])
def test_the_next_creation_finishes_an_interrupted_deletion(bucket, again):
    proxy, store = bucket
    make(store, driver="zarr")[...] = 7

    def keep_a_chunk(request, forward):
        is_batch = request.path.startswith("/batch/")
        is_single = request.method == "DELETE" and request.path.endswith("/1")
        return Reply(403) if is_batch or is_single else forward()

    proxy.intercept = keep_a_chunk
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        make(store, driver="zarr", delete_existing=True)
    proxy.intercept = lambda request, forward: forward()
    new = make(store, driver="zarr", **again)
    assert new.kvstore.list().result() == [b".zarray"]


def test_delete_existing_needs_no_room_for_its_record(path):
    old = make(str(path))
    old[...] = 7
    old.attrs["history"] = "x" * 5000
    source = """
        import resource, sys, tensorlith as ts
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        ts.create(sys.argv[1], dtype="uint8", shape=[3], delete_existing=True).result()
        """
    done = run_python(source, path)
    assert done.returncode == 0, done.stderr
    assert files(path) == ["zarr.json"]
    assert ts.open(path).result().np[...].tolist() == [0, 0, 0]


def test_a_listing_that_is_denied_is_named_and_changes_nothing(bucket):
    proxy, store = bucket
    array = make(store)
    array[...] = 7
    proxy.intercept = lambda r, forward: Reply(403) if "prefix" in r.query else forward()
    with pytest.raises(ValueError, match=f"PERMISSION_DENIED.*Error listing.*{store['path']}"):
        array.resize(exclusive_max=[4]).result()
    assert array.resolve().result().np[...].tolist() == [7] * 8
