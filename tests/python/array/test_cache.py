"""The read cache. Where TensorStore does the same, it runs the same test."""

import time

import numpy as np
import pytest
import tensorlith as tl
import tensorstore
from mocks import Reply, ranged
from support import create, ramp, sharded, spec_at

both = pytest.mark.parametrize("ts", [tl, tensorstore], ids=["ours", "peer"])


def pool(ts, limit=1 << 24):
    return ts.Context({"cache_pool": {"total_bytes_limit": limit}})


def count(metric):
    found = tl.experimental_collect_matching_metrics(f"/tensorstore/kvstore/{metric}", True)
    return found[0]["values"][0]["value"]


def first(array):
    return int(array[0].read().result())


@both
@pytest.mark.parametrize("codecs", [None, sharded([2])], ids=["chunks", "shards"])
def test_each_bound_on_staleness(ts, codecs, path):
    writer, context = create(path, [8], [4], *([codecs] if codecs else [])), pool(ts)

    def reader(bound):
        return ts.open(spec_at(path), recheck_cached_data=bound, context=context).result()

    writer[...] = 1
    always, never, at_open = reader(True), reader(False), reader("open")
    assert first(never) == 1
    writer[...] = 2
    assert [first(never), first(at_open), first(reader(time.time() - 60))] == [1, 1, 1]
    assert [first(reader("open")), first(never)] == [2, 2]
    writer[...] = 3
    assert [first(never), first(always), first(never)] == [2, 3, 3]
    writer[...] = 4
    assert first(reader(time.time())) == 4
    always[0] = 5
    assert first(never) == 5
    assert first(ts.open(spec_at(path), recheck_cached_data=False).result()) == 5


@both
def test_cached_metadata(ts, path):
    writer, context = create(path, [8], [4]), pool(ts)
    reader = ts.open(spec_at(path), context=context).result()
    writer.resize(exclusive_max=[9]).result()
    stale = ts.open(spec_at(path), recheck_cached_metadata=False, context=context).result()
    assert stale.shape == (8,)
    assert ts.open(spec_at(path), context=context).result().shape == (9,)
    stale.resize(exclusive_max=[10]).result()
    assert reader.resolve().result().shape == (10,)


def test_a_separate_pool_for_metadata_spares_its_reads(path):
    create(path, [8], [4])[...] = 1
    context = tl.Context({"cache_pool#small": {"total_bytes_limit": 1 << 20}})
    spec = spec_at(path, metadata_cache_pool="cache_pool#small", recheck_cached_metadata=False)
    tl.open(spec, context=context).result()
    before = count("file/read")
    array = tl.open(spec, context=context).result()
    assert count("file/read") == before
    assert (first(array), first(array), count("file/read") - before) == (1, 1, 2)


@pytest.mark.parametrize("way", ["plain", "queued", "transaction"])
def test_a_write_leaves_the_other_chunks_cached(path, way):
    array = create(path, [40, 8], [1, 8], context=pool(tl), recheck_cached=False)
    expected = ramp(40, 8) + 1
    array[...] = expected
    array.read().result()
    expected[[0, 7]] = 0
    with tl.Transaction() as transaction:
        target = array.with_transaction(transaction if way == "transaction" else None)
        parts = range(8) if way == "queued" else [slice(None)]
        for write in [target[[0, 7], part].write(0) for part in parts]:
            write.result()
    before = count("file/read")
    assert np.array_equal(array.read().result(), expected)
    assert count("file/read") - before == 2


def test_an_array_that_is_replaced_shows_no_old_chunk(path):
    options = {"context": pool(tl), "recheck_cached": False}
    old = create(path, [4], [4], **options)
    old[...] = 1
    assert first(old) == 1
    assert first(create(path, [4], [4], delete_existing=True, **options)) == 0
    old[...] = 1
    assert old.read().result().tolist() == [1] * 4
    old.resize(exclusive_max=[0]).result()
    assert first(old.resize(exclusive_max=[4]).result()) == 0


def test_the_least_recently_used_chunks_go_first(path):
    size = 1 << 16
    create(path, [4, size], [1, size], dtype="uint8")[...] = 1
    context = pool(tl, int(3.5 * size))
    array = tl.open(path, recheck_cached=False, context=context).result()
    fetched = []
    for row in 0, 1, 2, 0, 3, 0, 2, 1:
        before = count("file/read")
        assert first(array[row]) == 1
        fetched.append(count("file/read") - before)
    assert fetched == [1, 1, 1, 0, 1, 0, 0, 1]


@pytest.mark.parametrize("codecs", [None, sharded([16, 64])], ids=["chunks", "shards"])
def test_concurrent_reads_fetch_a_chunk_once(codecs, path, serve):
    data = ramp(64, 64)
    create(path, [64, 64], [64, 64], *([codecs] if codecs else []))[...] = data

    def respond(request):
        time.sleep(0.02)
        headers = {"ETag": '"1"'}
        if request.headers.get("If-None-Match") == '"1"':
            return Reply(304, b"", headers)
        return ranged(request, (path / request.path.lstrip("/")).read_bytes(), headers)

    array = tl.open(f"{serve(respond).url}/|zarr3", context=pool(tl)).result()
    before = count("http/bytes_read")
    for _ in range(2):
        reads = [array[:, column].read() for column in range(16)]
        assert np.array_equal(np.stack([read.result() for read in reads], 1), data[:, :16])
    assert data.nbytes <= count("http/bytes_read") - before < 1.5 * data.nbytes
