"""What is pickled together keeps sharing its context's resources."""

import pickle
import shutil

import pytest
import tensorlith as tl
import tensorstore
from support import create

CACHE = {"cache_pool": {"total_bytes_limit": 1 << 20}}


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("ts", [tl, tensorstore], ids=lambda library: library.__name__)
def test_arrays_share_a_cache_if_they_did(ts, path):
    create(path, [4], [4])[...] = 1
    spec = {"driver": "zarr3", "kvstore": f"file://{path}/", "recheck_cached_data": False}
    shared = ts.Context(CACHE)
    contexts = shared, ts.Context({}, shared), ts.Context(CACHE)
    first, second, other = (ts.open(spec, context=context).result() for context in contexts)
    bound = first.spec(retain_context=True)
    first, second, other, bound, shared = again((first, second, other, bound, shared))
    assert first[0].read().result() == 1
    shutil.rmtree(path / "c")
    reopened = ts.open(bound).result(), ts.open(spec, context=shared).result()
    assert [one[0].read().result() for one in (second, *reopened, other)] == [1, 1, 1, 0]


def test_arrays_on_an_open_store_share_the_cache_of_their_context(path):
    create(path, [4], [4])[...] = 1
    store, context = tl.KvStore.open(f"file://{path}/").result(), tl.Context(CACHE)
    spec = {"driver": "zarr3", "recheck_cached_data": False}
    first = tl.open(spec, kvstore=store, context=context).result()
    others = [
        tl.open(spec | {"kvstore": s}, context=context).result() for s in (store, store.spec())
    ]
    assert first[0].read().result() == 1
    shutil.rmtree(path / "c")
    assert [one[0].read().result() for one in others] == [1, 1]


def test_groups_and_stores_share_their_resources(path):
    context = tl.Context({"file_io_concurrency": {"limit": 3}})
    group = tl.open_group(path, create=True, context=context).result()
    apart = tl.open_group(path, context=tl.Context(context.spec)).result()
    store, group, apart = again((group.kvstore, group, apart))
    assert store.spec(retain_context=True) == group.kvstore.spec(retain_context=True)
    assert store.spec(retain_context=True) != apart.kvstore.spec(retain_context=True)


def test_a_group_keeps_its_cache(path):
    group = tl.open_group(path, create=True, context=tl.Context(CACHE)).result()
    group.create_array("a", dtype="int8", shape=[1])
    assert again(group)["a"].spec(unbind_context=True) == group["a"].spec(unbind_context=True)
