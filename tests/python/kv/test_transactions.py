"""Transactions on arrays and stores. Where TensorStore does the same, it runs the same test."""

import asyncio
import gc
import json
import os
import pickle
import subprocess
import threading
import warnings

import numpy as np
import pytest
import tensorlith as tl
import tensorstore
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from services import Service
from support import create, files, grid, python_command, ramp, run_python, sharded, spec_at

both = pytest.mark.parametrize("ts", [tl, tensorstore], ids=["ours", "peer"])


def in_memory(ts, shape=(4, 4), chunk=(2, 2), **options):
    spec = {"driver": "zarr3", "kvstore": "memory://", "metadata": {"chunk_grid": grid(*chunk)}}
    return ts.open(spec, create=True, shape=shape, dtype="int32", **options).result()


def values(array):
    return array.read().result().tolist()


def count(metric):
    (found,) = tl.experimental_collect_matching_metrics(f"/tensorstore/kvstore/{metric}", True)
    return found["values"][0]["value"]


def state(txn):
    return txn.open, txn.aborted, txn.commit_started, txn.future.done()


@both
def test_the_states_of_a_transaction(ts):
    array, txn = in_memory(ts), ts.Transaction(atomic=True)
    bound = array.with_transaction(txn)
    assert (state(txn), txn.atomic) == ((True, False, False, False), True)
    assert (
        bound[0].transaction is bound.kvstore.transaction is bound.astype("int8").transaction is txn
    )
    assert array.transaction is None
    with pytest.raises(ValueError, match="Error aligning"):
        bound.write(np.zeros(3, "int32")).result()
    bound[0, 0] = 5
    with pytest.raises(ValueError, match="bound transaction"):
        pickle.dumps(bound)
    txn.commit_sync()
    txn.commit_sync()
    txn.abort()
    assert state(txn) == (False, False, True, True)
    assert values(bound.with_transaction(None)[0, :2]) == [5, 0]
    for use in bound.read, lambda: bound.write(1):
        with pytest.raises(ValueError, match=r"Transaction not open \(commit already started\)"):
            use().result()


@both
def test_aborting(ts):
    array = in_memory(ts)
    with pytest.raises(KeyError), ts.Transaction() as txn:
        array.with_transaction(txn)[...] = 1
        raise KeyError
    assert state(txn) == (False, True, False, True)
    with pytest.raises(ValueError, match="CANCELLED: Transaction aborted"):
        txn.commit_sync()
    with pytest.raises(ValueError, match=r"Transaction not open \(aborted\)"):
        array.with_transaction(txn).read().result()

    txn = ts.Transaction()
    array.with_transaction(txn)[...] = 1
    del txn
    gc.collect()
    assert not array.read().result().any()


@both
def test_waiting_for_the_outcome_commits(ts):
    array, txn = in_memory(ts), ts.Transaction()
    array.with_transaction(txn)[...] = 1
    outcome = txn.future
    del txn
    assert not outcome.done()
    outcome.result()
    assert array.read().result().all()


@both
def test_a_commit_waits_for_the_writes_that_were_started(ts):
    array = in_memory(ts, (64, 8), (8, 8))

    async def write():
        async with ts.Transaction() as txn:
            return [array.with_transaction(txn)[i].write(i) for i in range(64)]

    asyncio.run(write())
    assert values(array[:, 0]) == list(range(64))


@both
@pytest.mark.parametrize("atomic", [False, True])
def test_repeatable_reads(ts, atomic):
    array = in_memory(ts)
    for disturbed in (3, 3), (1, 1):
        txn = ts.Transaction(atomic=atomic, repeatable_read=True)
        bound = array.with_transaction(txn)
        bound[0, 3] = bound[0, 0].read().result() + 1 + disturbed[0]
        array[disturbed] = 9
        error = txn.commit_async().exception()
        assert (error is None) if disturbed == (3, 3) else "ABORTED" in str(error)
    assert values(array[0]) == [0, 0, 0, 4]


@both
def test_a_second_read_of_a_changed_key_ends_the_transaction(ts):
    store, txn = ts.KvStore.open("memory://").result(), ts.Transaction(repeatable_read=True)
    assert store.with_transaction(txn).read("a").result().state == "missing"
    store["a"] = "1"
    with pytest.raises(ValueError, match=r"ABORTED: .*Generation mismatch"):
        store.with_transaction(txn).read("a").result()
    assert txn.aborted


@pytest.mark.parametrize(
    ("ts", "url"), [(tl, "memory://"), (tl, "file://"), (tensorstore, "memory://")]
)
def test_keys(ts, url, tmp_path):
    store = ts.KvStore.open(f"{url}{tmp_path}/").result()
    for key in "a", "b/1", "b/2", "c":
        store[key] = key
    with ts.Transaction() as txn:
        bound = store.with_transaction(txn)
        del bound["a"]
        bound["b/3"] = "dropped"
        bound.delete_range(ts.KvStore.KeyRange("b/", "b0")).result()
        (bound / "b/")["4"] = "new"
        store["b/5"] = "added meanwhile"
        assert sorted(bound.list().result()) == [b"b/4", b"c"]
        assert (bound["b/4"], "b/5" in bound, "b/4" in store) == (b"new", False, False)
    assert sorted(store.list().result()) == [b"b/4", b"c"]

    txn = ts.Transaction()
    seen = store.read("c").result().stamp.generation
    store.with_transaction(txn).write("c", "mine", if_equal=seen).result()
    store["c"] = "theirs"
    with pytest.raises(ValueError, match=r"ABORTED: .*Generation mismatch"):
        txn.commit_sync()
    assert store["c"] == b"theirs"


def test_many_listings_and_deleted_ranges():
    store = tl.KvStore.open("memory://top/").result()
    rng = np.random.default_rng(0)
    model = {b"%d/%d/old" % (i % 30, i) for i in range(400)}
    for key in model:
        store[key] = b""
    with tl.Transaction() as transaction:
        inside = store.with_transaction(transaction)
        for turn in range(900):
            first = b"%d/%d" % (rng.integers(30), rng.integers(40))
            end = first + b"9" if turn % 100 else first[:1] + b"1"
            if turn % 4 == 0 and first < end:
                inside.delete_range(tl.KvStore.KeyRange(first, end)).result()
                model = {key for key in model if not first <= key < end}
            model.add(key := first + b"/%d" % turn)
            inside[key] = b""
            listed = inside.list(tl.KvStore.KeyRange(first, first + b"9")).result()
            assert sorted(listed) == sorted(k for k in model if first <= k < first + b"9")
        assert set(inside.list().result()) == model
    assert set(store.list().result()) == model


@both
def test_changes_to_keys_apply_in_call_order(ts):
    for _ in range(50):
        store = ts.KvStore.open("memory://").result()
        with ts.Transaction() as txn:
            bound = store.with_transaction(txn)
            pending = [
                bound.write("d/gone", bytes(100_000)),
                bound.delete_range(ts.KvStore.KeyRange("", "")),
                bound.write("d/k", bytes(100_000)),
                (bound / "d/").write("k", b"last"),
                bound.read("d/k"),
            ]
        assert pending[-1].result().value == b"last"
        assert store.list().result() == [b"d/k"]
        assert store["d/k"] == b"last"


def test_a_key_is_deleted_only_after_the_values_are_stored(tmp_path):
    store = tl.KvStore.open(f"{tmp_path.as_uri()}/").result()
    store["a"] = b"the only copy"
    (tmp_path / "b" / "obstacle").mkdir(parents=True)
    with pytest.raises(ValueError, match="Is a directory"), tl.Transaction() as txn:
        bound = store.with_transaction(txn)
        bound["b"] = bound["a"]
        del bound["a"]
    assert store["a"] == b"the only copy"


@pytest.mark.parametrize("shapes", [((4,), (4, 4)), ((4, 4), (4,))])
def test_chunks_give_way_to_folders_and_back(shapes, path):
    for shape in shapes:
        with tl.Transaction() as txn:
            options = {"dtype": "uint16", "shape": shape, "delete_existing": True}
            layout = tl.ChunkLayout(chunk_shape=[2] * len(shape))
            array = tl.create(path, chunk_layout=layout, transaction=txn, **options).result()
            array[...] = ramp(*shape)
        assert np.array_equal(zarr.open_array(path)[...], ramp(*shape))


@both
def test_an_array_joins_the_transaction_of_its_store(ts):
    txn = ts.Transaction()
    store = ts.KvStore.open("memory://", transaction=txn).result()
    options = {"kvstore": store, "create": True, "shape": [2], "dtype": "int32"}
    with pytest.raises(ValueError, match="Inconsistent transactions"):
        ts.open({"driver": "zarr3"}, transaction=ts.Transaction(), **options).result()
    assert ts.open({"driver": "zarr3"}, **options).result().transaction is txn


def test_a_bound_store_in_place_of_a_spec_keeps_its_transaction(tmp_path):
    with tl.Transaction() as txn:
        store = tl.KvStore.open(f"{tmp_path.as_uri()}/", transaction=txn).result()
        assert tl.open_group(store, create=True).result().transaction is txn
        tl.create(store / "a/", shape=[2], dtype="int32").result()[...] = 5
        assert not files(tmp_path)
    assert zarr.open_group(tmp_path)["a"][...].tolist() == [5, 5]


def test_a_listing_is_a_repeatable_read():
    store, txn = tl.KvStore.open("memory://").result(), tl.Transaction(repeatable_read=True)
    assert store.with_transaction(txn).list().result() == []
    store["a"] = "1"
    with pytest.raises(ValueError, match=r"ABORTED: .*since they were listed"):
        txn.commit_sync()


@both
@pytest.mark.parametrize("driver", ["zarr3", "zarr", "n5"])
def test_creating_and_resizing(ts, driver, path):
    spec = ts.Spec(spec_at(path, driver))
    spec.update(context=ts.Context())
    layout = ts.ChunkLayout(chunk_shape=[4])
    with ts.Transaction() as txn:
        options = {"shape": [6], "dtype": "uint16", "chunk_layout": layout, "transaction": txn}
        ts.open(spec, create=True, **options).result()[...] = ramp(6)
        assert values(ts.open(spec, transaction=txn).result()) == ramp(6).tolist()
        assert not path.exists()
    array = ts.open(spec).result()
    with ts.Transaction() as txn:
        grown = array.with_transaction(txn).resize(exclusive_max=[9]).result()
        grown[8] = 7
        assert (array.resolve().result().shape, grown.shape) == ((6,), (9,))
        assert values(grown[5:]) == [6, 0, 0, 7]
    assert values(array.resolve().result()[5:]) == [6, 0, 0, 7]


@pytest.mark.parametrize("atomic", [False, True])
def test_shrinking_and_replacing(atomic):
    context = tl.Context()
    array = in_memory(tl, (8,), (3,), context=context)
    array[...] = 1
    with tl.Transaction(atomic=atomic) as txn:
        bound = array.with_transaction(txn)
        bound[3:5] = 2
        bound = bound.resize(exclusive_max=[4]).result()
        assert bound.spec().to_json()["metadata"]["shape"] == [4]
        assert values(bound.resize(exclusive_max=[7]).result()) == [1, 1, 1, 2, 0, 0, 0]
        assert values(array) == [1] * 8
    assert values(array) == [1, 1, 1, 2, 0, 0, 0]
    with tl.Transaction(atomic=atomic) as txn:
        array.with_transaction(txn)[0] = 5
        new = in_memory(tl, (2,), (1,), context=context, delete_existing=True, transaction=txn)
        new[1] = 3
        assert values(array[:2]) == [1, 1]
    assert array.kvstore.list().result() == [b"c/1", b"zarr.json"]
    assert values(new.with_transaction(None)) == [0, 3]


@both
def test_an_array_that_is_created_twice(ts):
    context, txn = ts.Context(), ts.Transaction()
    in_memory(ts, context=context, transaction=txn)
    in_memory(ts, context=context)
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        txn.commit_sync()


def test_chunks_are_not_committed_to_another_array():
    context, txn = tl.Context(), tl.Transaction()
    in_memory(tl, context=context).with_transaction(txn)[...] = 1
    new = in_memory(tl, chunk=(4, 4), context=context, delete_existing=True)
    with pytest.raises(ValueError, match="now describes another array"):
        txn.commit_sync()
    assert new.kvstore.list().result() == [b"zarr.json"]


def test_an_array_that_was_never_committed_takes_no_write():
    txn = tl.Transaction()
    array = in_memory(tl, transaction=txn)
    txn.abort()
    with pytest.raises(FileNotFoundError):
        array.with_transaction(None)[...] = 1


@pytest.mark.parametrize("driver", ["zarr3", "zarr", "n5"])
def test_attributes_merge_unless_they_are_the_same(driver, path):
    array = tl.create(spec_at(path, driver), shape=[4], dtype="uint8").result()
    first, second, third = (array.with_transaction(tl.Transaction()) for _ in range(3))
    first.attrs.update(a=1, same=0)
    second.attrs.update(b=2, same=0)
    second.resize(exclusive_max=[9]).result()
    third.attrs["a"] = 3
    assert (dict(array.attrs), dict(first.attrs)) == ({}, {"a": 1, "same": 0})
    first.transaction.commit_sync()
    second.transaction.commit_sync()
    with pytest.raises(ValueError, match=r'ABORTED: .*changed "a"'):
        third.transaction.commit_sync()
    assert dict(array.attrs) == {"a": 1, "b": 2, "same": 0}
    assert tl.open(path).result().shape == (9,)


def test_an_array_created_at_a_plain_path_can_grow(path):
    with tl.Transaction(atomic=True) as txn:
        array = tl.create(path, shape=[1], dtype="int32", transaction=txn).result()
        array.append([7]).result().resize(exclusive_max=[3]).result()
    assert zarr.open_array(path)[...].tolist() == [0, 7, 0]


def test_two_appends_do_not_share_a_range():
    array = in_memory(tl, (1,), (4,))
    first, second = (array.with_transaction(tl.Transaction()) for _ in range(2))
    first.append(np.int32(1)).result()
    second.append(np.int32(2)).result()
    first.transaction.commit_sync()
    with pytest.raises(ValueError, match="ABORTED"):
        second.transaction.commit_sync()
    assert values(array) == [0, 1]


LAYOUTS = {
    "shards": (
        "zarr3",
        {"metadata": {"chunk_grid": grid(4, 6, 4, 1), "codecs": sharded([2, 3, 2, 1])}},
    ),
    "n5": ("n5", {"metadata": {"blockSize": [4, 4, 4, 1]}}),
    "volume": ("neuroglancer_precomputed", {"scale_metadata": {"chunk_size": [4, 4, 2]}}),
}
for hashing in "identity", "murmurhash3_x86_128":
    sharding = {"@type": "neuroglancer_uint64_sharded_v1", "hash": hashing}
    sharding |= {"preshift_bits": 0, "minishard_bits": 1, "shard_bits": 2}
    scale = {"chunk_size": [2, 4, 2], "sharding": sharding, "encoding": "compressed_segmentation"}
    scale["compressed_segmentation_block_size"] = [2, 2, 2]
    LAYOUTS[hashing] = "neuroglancer_precomputed", {"scale_metadata": scale}
SHAPE = (7, 9, 5, 1)


def indices(size):
    ends = st.integers(0, size - 1)
    spans = st.tuples(ends, ends, st.integers(1, 2)).map(
        lambda t: list(range(min(t[:2]), max(t[:2]) + 1, t[2]))
    )
    as_slice = spans.map(lambda s: slice(s[0], s[-1] + 1, s[1] - s[0] if s[1:] else 1))
    return st.just(slice(0, size)) | as_slice | st.lists(ends, min_size=1, max_size=3, unique=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=25)
@given(
    steps=st.lists(st.tuples(st.integers(0, 2), *map(indices, SHAPE)), max_size=8),
    atomic=st.booleans(),
)
def test_every_format_beside_a_model(layout, steps, atomic):
    """Two handles write in a transaction, and a third, which has a cache, reads outside."""
    driver, members = LAYOUTS[layout]
    context = tl.Context({"cache_pool": {"total_bytes_limit": 1 << 20}})
    spec = {"driver": driver, "kvstore": "memory://", **members}
    outside = tl.create(spec, shape=SHAPE, dtype="uint32", context=context).result()
    before = np.zeros(SHAPE, "uint32")
    outside[:4] = before[:4] = ramp(4, *SHAPE[1:])
    model = before.copy()
    with tl.Transaction(atomic=atomic) as txn:
        handles = (
            outside.with_transaction(txn),
            tl.open(spec, context=context, transaction=txn).result(),
        )
        for number, (who, *index) in enumerate(steps):
            mesh = np.ix_(*(np.arange(n)[i] for n, i in zip(SHAPE, index, strict=True)))
            if who < 2:
                model[mesh] = ramp(*model[mesh].shape) * (number % 3)
                handles[who].oindex[tuple(index)] = model[mesh]
            assert values(handles[who % 2].oindex[tuple(index)]) == model[mesh].tolist()
            assert values(outside.oindex[tuple(index)]) == before[mesh].tolist()
        assert values(handles[0]) == model.tolist()
    assert values(outside) == model.tolist()


def test_strings_fields_and_documents(tmp_path):
    text = tl.create(spec_at(tmp_path / "s"), shape=[3], dtype="ustring").result()
    record = {"dtype": [["x", "<i2"], ["y", "<i4", [2]]], "shape": [3], "chunks": [3]}
    x = tl.create(spec_at(tmp_path / "r", "zarr", metadata=record, field="x")).result()
    y = tl.open(spec_at(tmp_path / "r", "zarr", field="y")).result()
    document = {"driver": "json", "kvstore": f"file://{tmp_path}/d.json"}
    with tl.Transaction() as txn:
        for i, word in enumerate(["one", "two"]):
            text.with_transaction(txn)[i] = word
            x.with_transaction(txn)[i] = i + 1
            y.with_transaction(txn)[i, i] = i + 5
        tl.open({**document, "json_pointer": "/a"}, transaction=txn).result().write(1).result()
        tl.open({**document, "json_pointer": "/b"}).result().write(2).result()
        assert values(text.with_transaction(txn)) == ["one", "two", ""]
        assert values(x.with_transaction(txn)) == [1, 2, 0]
    assert (values(text), values(x)) == (["one", "two", ""], [1, 2, 0])
    assert values(y) == [[5, 0], [0, 6], [0, 0]]
    assert json.loads((tmp_path / "d.json").read_text()) == {"a": 1, "b": 2}


@both
def test_views_and_copies(ts):
    a, b = in_memory(ts), in_memory(ts)
    with ts.Transaction() as txn:
        ts.stack([a, b], transaction=txn).astype("int8")[:, 0] = 4
        with pytest.raises(ValueError, match="Transaction mismatch"):
            ts.stack([a.with_transaction(txn), b])
        with pytest.raises(NotImplementedError, match="does not support transactions"):
            ts.array([1]).with_transaction(txn).write(2).result()
        assert values(ts.downsample(a.with_transaction(txn), [2, 2], "mean")) == [[2, 2], [0, 0]]
        b[3] = a.with_transaction(txn)[0]
        b.with_transaction(txn)[1] = a[0]
        assert values(b[:, 0]) == [0, 0, 0, 4]
    assert values(b[:, 0]) == [4, 0, 0, 4]


def test_many_views_at_once():
    array, txn = in_memory(tl), tl.Transaction()
    array.with_transaction(txn)[0] = 3
    assert tl.read_many([array[0, :1], array.with_transaction(txn)[0, :1]]).result().tolist() == [
        [0],
        [3],
    ]


def test_functions_are_called_at_the_commit():
    stored, calls = np.arange(4), []

    def read(domain, chunk, parameters):
        chunk[...] = stored[domain.index_exp]

    def write(domain, chunk, parameters):
        calls.append(domain.origin)
        stored[domain.index_exp] = chunk

    layout = tl.ChunkLayout(chunk_shape=[2])
    with tl.Transaction() as txn:
        array = tl.virtual_chunked(
            read, write, dtype="int64", shape=[4], chunk_layout=layout, transaction=txn
        )
        array[2] = 7
        array[2] = 8
        assert (values(array), calls) == ([0, 1, 8, 3], [])
    assert (stored.tolist(), calls) == ([0, 1, 8, 3], [(2,)])


def test_what_cannot_be_atomic_is_refused_before_anything_is_written(moto, path, monkeypatch):
    local, txn = create(path, [2], [1]), tl.Transaction(atomic=True)
    local.with_transaction(txn)[0] = 1
    with pytest.raises(ValueError, match="one file system"):
        in_memory(tl).with_transaction(txn)[0] = 1
    with pytest.raises(ValueError, match="as single atomic transaction"):
        txn.commit_sync()
    assert files(path) == ["zarr.json"]

    spec = {
        "driver": "zarr3",
        "kvstore": Service("moto", moto, monkeypatch).spec(),
        "metadata": {"chunk_grid": grid(2)},
    }
    remote = tl.create(spec, shape=[4], dtype="int8").result()
    with tl.Transaction(atomic=True) as txn:
        remote.with_transaction(txn)[0] = 1
        remote[1] = 2
    with pytest.raises(ValueError, match="OCDBT"), tl.Transaction(atomic=True) as txn:
        remote.with_transaction(txn)[...] = 3
    assert values(remote) == [1, 2, 0, 0]


def test_an_atomic_transaction_reaches_through_adapters():
    context = tl.Context()
    layers = [{"base": "memory://a/", "prefix": "x"}, {"base": "memory://b/", "prefix": "y"}]
    store = tl.KvStore.open({"driver": "kvstack", "layers": layers}, context=context).result()
    with tl.Transaction(atomic=True) as txn:
        store.with_transaction(txn)["x1"] = store.with_transaction(txn)["y2"] = "v"
        assert store.list().result() == []
    assert tl.KvStore.open("memory://", context=context).result().list().result() == [
        b"a/1",
        b"b/2",
    ]


def test_a_write_that_fails_half_way_aborts_the_transaction(path):
    source, txn = create(path, [4], [2]), tl.Transaction()
    source[...] = 1
    (path / "c/1").write_bytes(b"x")
    # A small budget makes the copy go block by block, in order.
    spec = {"driver": "zarr3", "kvstore": "memory://", "memory_limit": {"total_bytes_limit": 64}}
    layout = tl.ChunkLayout(chunk_shape=[2])
    target = tl.create(spec, shape=[4], dtype="int32", chunk_layout=layout).result()
    with pytest.raises(ValueError, match="truncated"):
        target.with_transaction(txn)[...] = source
    with pytest.raises(ValueError, match="truncated"):
        txn.commit_sync()
    assert not any(values(target))


def test_a_reader_never_sees_half_a_commit_in_memory():
    array, stop = in_memory(tl, (64,), (1,)), threading.Event()

    def write():
        for value in range(1, 100):
            with tl.Transaction(atomic=True) as txn:
                array.with_transaction(txn)[...] = value
        stop.set()

    writer = threading.Thread(target=write)
    writer.start()
    while not stop.is_set():
        assert len(set(values(array))) == 1
    writer.join()


@pytest.mark.parametrize("way", ["transaction", "futures"])
def test_a_shard_that_is_written_plane_by_plane(way, path):
    array, data = create(path, [64, 32, 32], [64, 32, 32], sharded([8, 8, 8])), ramp(64, 32, 32)
    before = count("file/write")
    if way == "transaction":
        with tl.Transaction() as txn:
            for z in range(64):
                array.with_transaction(txn)[z] = data[z]
        assert count("file/write") - before == 1
    else:
        # The first write waits for its source, so all the others queue up behind it.
        gate = threading.Event()
        slow = tl.virtual_chunked(lambda *_: gate.wait() and None, dtype="uint16", shape=[32, 32])
        writes = [array[0].write(slow), *(array[z].write(data[z]) for z in range(64))]
        gate.set()
        assert [write.result() for write in writes] == [None] * 65
        assert count("file/write") - before == 2
    assert np.array_equal(tensorstore.open(spec_at(path)).result().read().result(), data)


def test_merged_writes_keep_their_own_outcomes(path):
    array, gate = create(path, [4], [4]), threading.Event()
    first = array[0].write(
        tl.virtual_chunked(lambda *_: gate.wait() and None, dtype="uint16", shape=[])
    )
    writes = [array[1].write(1), array[2].write([2, 2]), array[2].write(3), array[3].write(4)]
    writes[2].cancel()
    gate.set()
    first.result()
    assert "Error aligning" in str(writes[1].exception())
    assert (writes[0].result(), writes[3].result(), values(array)) == (None, None, [0, 1, 0, 4])


def hold_up(array):
    """Starts a write to the first step, behind which others queue up until the gate is set."""
    gate = threading.Event()
    shape = array.shape[1:]
    slow = tl.virtual_chunked(lambda *_: gate.wait() and None, dtype="uint16", shape=shape)
    return gate, array[0].write(slow)


def test_writes_from_arrays_are_merged(path):
    array, data = create(path, [64, 32, 32], [64, 32, 32], sharded([8, 8, 8])), ramp(64, 32, 32)
    source = create(f"{path}-source", [64, 32, 32], [1, 32, 32])
    source.write(data).result()
    before = count("file/write")
    gate, first = hold_up(array)
    writes = [array[z].write([source[z], tl.array(data[z]), data[z]][z % 3]) for z in range(64)]
    gate.set()
    assert [write.result() for write in [first, *writes]] == [None] * 65
    assert count("file/write") - before == 2
    assert np.array_equal(array.read().result(), data)


def test_a_queued_copy_within_an_array_sees_the_writes_before_it(path):
    array = create(path, [4], [4])
    gate, first = hold_up(array)
    writes = [array[1].write(7), array[2].write(array[1]), array[3].write(array[2])]
    gate.set()
    assert [write.result() for write in [first, *writes]] == [None] * 4
    assert values(array) == [0, 7, 7, 7]


def test_queued_appends_are_merged_and_keep_their_own_outcomes(path):
    array, data = create(path, [1, 32, 32], [64, 32, 32], sharded([1, 8, 8])), ramp(70, 32, 32)
    before = count("file/write")
    gate, first = hold_up(array)
    appends = [array.append(frame) for frame in data[:30]]
    misfit, cancelled = array.append(data[0, :5]), array.append(data[0])
    appends += [array.append(data[30:69]), array.append(data[69])]
    cancelled.cancel()
    gate.set()
    first.result()
    assert [one.result().shape[0] for one in appends] == [*range(2, 32), 70, 71]
    assert "extent 5" in str(misfit.exception())
    assert count("file/write") - before == 4  # The first write, the metadata and two shards.
    assert np.array_equal(tensorstore.open(spec_at(path)).result()[1:].read().result(), data)


def test_a_merged_append_that_fails_names_its_own_positions(path):
    array = create(path, [1], [2])
    (path / "c/1/obstacle").mkdir(parents=True)
    gate, first = hold_up(array)
    appends = [array.append(value) for value in range(1, 6)]
    gate.set()
    first.result()
    assert [one.exception() is None for one in appends] == [True, False, False, True, True]
    assert "Positions [3, 4) of dimension 0 were added" in str(appends[2].exception())
    grown = appends[-1].result()
    assert (values(grown[:2]), values(grown[4:])) == ([0, 1], [4, 5])


def test_a_queued_copy_has_read_its_source_once_that_is_free(path):
    array, source = create(path, [4], [4]), create(f"{path}-source", [1], [1])
    gate, first = hold_up(array)
    source.write(5).result()
    copies = [array[index].write(source[0]) for index in (1, 2, 3)]
    gate.set()
    for one in copies:
        one.copy.result()
    source.write(6).result()
    assert [write.result() for write in [first, *copies]] == [None] * 4
    assert values(array) == [0, 5, 5, 5]


def test_queued_appends_along_different_dimensions(path):
    array = create(path, [1, 2], [8, 8])
    gate, first = hold_up(array)
    rows = [array.append([1, 2]), array.append([3, 4])]
    column = array.append([5, 6, 7], axis=1)
    gate.set()
    assert [one.result().shape for one in [*rows, column]] == [(2, 2), (3, 2), (3, 3)]
    assert (first.result(), values(column.result())) == (None, [[0, 0, 5], [1, 2, 6], [3, 4, 7]])


def test_pending_data_spills_to_disk(path, tmp_path):
    done = run_python(
        """
        import resource, sys, numpy as np, tensorlith as tl
        context = {"memory_limit": {"total_bytes_limit": 8 << 20}, "file_io_sync": False}
        layout = tl.ChunkLayout(chunk_shape=[2, 1 << 20])
        array = tl.create(sys.argv[1], shape=[192, 1 << 20], dtype="uint8", chunk_layout=layout,
                          context=tl.Context(context)).result()
        row = np.ones(1 << 20, "uint8")
        before = resource.getrusage(0).ru_maxrss
        with tl.Transaction() as txn:
            for i in range(192):
                array.with_transaction(txn)[i] = row * i
            print((resource.getrusage(0).ru_maxrss - before) >> 10)
        assert array[:, 5].read().result().tolist() == list(range(192))
        """,
        path,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 64


def test_a_write_that_cannot_spill_aborts_the_transaction(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    context = tl.Context({"memory_limit": {"total_bytes_limit": 1}})
    array = in_memory(tl, (2, 25_000), (2, 25_000), context=context)
    txn = tl.Transaction(atomic=True)
    bound = array.with_transaction(txn)
    bound.kvstore["key"] = b"fits in memory"
    with pytest.raises(ValueError, match="align"):
        bound[0].write([1, 2, 3]).result()
    assert txn.open
    assert "TMPDIR" in str(bound[0].write(np.arange(25_000, dtype="int32")).exception())
    assert "TMPDIR" in str(txn.commit_async().exception())
    assert "key" not in array.kvstore


def test_overwritten_data_gives_its_room_on_disk_back(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    array = in_memory(
        tl, (2, 25_000), (2, 25_000), context=tl.Context({"memory_limit": {"total_bytes_limit": 1}})
    )
    with tl.Transaction() as txn:
        for i in range(100):
            array.with_transaction(txn)[i % 2] = np.arange(25_000, dtype="int32") + i
        descriptors = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
        (spill,) = (fd for fd in descriptors if os.path.realpath(fd).startswith(f"{tmp_path}/"))
        assert os.stat(spill).st_size < 5 * 100_000
    assert np.array_equal(array.read().result(), np.arange(25_000) + np.array([[98], [99]]))


def test_a_forked_child_cannot_use_its_parents_transaction(path):
    done = run_python(
        """
        import os, sys, tensorlith as tl
        array = tl.create(sys.argv[1], shape=[2], dtype="uint8").result()
        txn = tl.Transaction()
        array.with_transaction(txn)[0] = 1
        if not os.fork():
            print(array.with_transaction(txn).write(2).exception(), txn.commit_async().exception())
            print(array.read().result(), flush=True)
            os._exit(0)
        os.wait()
        txn.commit_async()  # Exit waits for it.
        """,
        path,
    )
    assert done.stdout.count("parent process") == 2
    assert "[0 0]" in done.stdout
    assert values(tl.open(path).result()) == [1, 0]


@pytest.mark.parametrize("bound", [False, True])
def test_copying_a_range_of_keys(bound, tmp_path):
    source = tl.KvStore.open(f"{tmp_path}/").result()
    target, txn = tl.KvStore.open("memory://to/").result(), tl.Transaction() if bound else None
    for key in "a", "b", "c/d":
        source[key] = key * 3
    source.experimental_copy_range_to(
        target.with_transaction(txn), tl.KvStore.KeyRange("b")
    ).result()
    if txn:
        assert target.list().result() == []
        txn.commit_sync()
    assert {key: target[key] for key in target.list().result()} == {
        b"b": b"bbb",
        b"c/d": b"c/d" * 3,
    }


def dataset(url, **options):
    group = tl.open_group(url, create=True, **options).result()
    for name, labels, shape in ("t", ["time"], [0]), ("v", ["x", "time"], [3, 0]):
        layout = tl.ChunkLayout(chunk_shape=[2] * len(shape))
        domain = tl.IndexDomain(labels=labels, shape=shape)
        group.create_array(name, dtype="int32", domain=domain, chunk_layout=layout)
    group.consolidate()
    return group


@pytest.mark.parametrize("driver", ["zarr3", "zarr"])
def test_a_group_in_a_transaction(driver, path):
    with tl.Transaction(atomic=True) as txn:
        group = dataset(path, driver=driver, transaction=txn)
        group.attrs["title"] = "x"
        group.append({"t": 5, "v": [1, 2, 3]}, "time")
        assert (list(group), group["v"].transaction, path.exists()) == (["t", "v"], txn, False)
    outside = tl.open_group(path).result()
    with tl.Transaction(atomic=True) as txn:
        tl.open_group(path, transaction=txn).result().create_group("sub")
        assert list(outside) == ["t", "v"]
    assert list(outside) == ["sub", "t", "v"]
    with warnings.catch_warnings(action="error"):
        for consolidated in True, False:
            peer = zarr.open_group(path, use_consolidated=consolidated)
            assert (sorted(peer), peer.attrs["title"]) == (["sub", "t", "v"], "x")
            assert peer["v"][...].tolist() == [[1], [2], [3]]


def test_an_append_to_a_group_is_all_or_nothing(path):
    group = dataset(path)
    for data, message in [
        ({"t": 1, "v": [1, 2]}, "extent 2 in dimension 0"),
        ({"t": [1, 2], "v": [1, 2, 3]}, "would not line up"),
    ]:
        with pytest.raises(ValueError, match=message):
            group.append(data, "time")
    with pytest.raises(ValueError, match="'t' has no dimension 'x'"):
        group.append({"t": 1}, "x")
    assert (group["t"].shape, group["v"].shape) == ((0,), (3, 0))
    group.append({"t": 1}, "time")
    with pytest.raises(ValueError, match="would not line up"):
        group.append({"t": 1, "v": [1, 2, 3]}, "time")


def test_processes_append_to_a_group_at_once(path):
    dataset(path)
    source = """
        import sys, tensorlith as tl
        group = tl.open_group(sys.argv[1]).result()
        for step in range(int(sys.argv[2]), 45, 3):
            group.append({"t": step, "v": [step] * 3}, "time")
        """
    workers = [subprocess.Popen(python_command(source, path, first)) for first in range(3)]
    assert [worker.wait(120) for worker in workers] == [0] * 3
    peer = zarr.open_consolidated(path)
    assert sorted(peer["t"][...]) == list(range(45))
    assert (peer["v"][...] == peer["t"][...]).all()
