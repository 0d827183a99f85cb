"""Dask arrays, and what travels to workers."""

import itertools
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import tensorlith as tl
from schedulers import through_pickles
from sites import Site
from support import assert_same_bits, create, ramp, sharded, spec_at
from tensorlith.dask import from_store, to_store


@pytest.fixture
def array(path):
    made = create(path, (50, 40), (20, 16), sharded((5, 4), ["zstd"]))
    made[...] = ramp(50, 40)
    return made


@pytest.mark.parametrize(
    ("key", "chunks", "expected"),
    [
        (np.s_[:], None, ((50,), (40,))),
        (np.s_[:], (18, -1), ((20, 20, 10), (40,))),
        (np.s_[3:17, 6:15], 1, ((2, 5, 5, 2), (2, 4, 3))),
        (np.s_[16:2:-1, 2], 10, ((7, 7),)),
        (np.s_[7, 1:20:2], 3, ((4, 4, 2),)),
        (np.s_[[4, 1, 4], :0], 2, ((2, 1), (0,))),
        (np.s_[1, 2], None, ()),
    ],
)
def test_blocks_follow_the_chunks_of_a_view(array, key, chunks, expected):
    lazy = from_store(array[key], chunks)
    assert lazy.chunks == expected
    assert_same_bits(np.asarray(lazy.compute(scheduler=through_pickles)), ramp(50, 40)[key])


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(1300, ((17, 20, 10), (32, 8))), (600, ((7, 10, 10, 10, 10), (16, 16, 8)))],
)
def test_default_blocks_are_whole_shards_where_those_fit(array, limit, expected):
    with dask.config.set({"array.chunk-size": limit}):
        assert from_store(array[3:]).chunks == expected


def test_other_arrays_are_read(array, path):
    data = ramp(50, 40)
    for store, expected in (
        (path, data),
        (array.astype("float32")[4:], data[4:].astype("float32")),
        (tl.array(data).translate_by[7], data),
        (tl.stack([array, array]), np.stack([data, data])),
    ):
        lazy = from_store(store, 30)
        assert_same_bits(
            lazy[::-3, [1, 0]].compute(scheduler=through_pickles), expected[::-3, [1, 0]]
        )
    with pytest.raises(ValueError, match="`chunks` must be one extent or 2"):
        from_store(array, (1, 0))


def test_a_name_stands_for_the_values(array, path, serve):
    names = [from_store(array).name]
    assert from_store(tl.open(spec_at(path)).result()).name == names[0]
    for value in 1, 2, 0:
        array[20:40, 16:32] = value
        names.append(from_store(array).name)
    names += [from_store(array[1:]).name, from_store(array[:49]).name, from_store(array, 5).name]
    url = Site(path, serve).url
    names += [from_store(url).name, from_store(url).name, from_store(url, name="v1").name]
    assert from_store(url, name="v1").name == names[-1]
    assert len(set(names)) == len(names)


def test_a_worker_opens_an_array_once(array, path, serve):
    array.attrs["history"] = "long " * 10_000
    site = Site(path, serve)
    lazy = from_store(site.url, (20, 16))
    site.server.log.clear()
    assert len(pickle.dumps(lazy)) < 5000
    array.attrs["history"] = "short"
    array.append(ramp(40)).result()
    assert_same_bits(lazy.compute(scheduler=through_pickles), ramp(50, 40))
    assert [request.path for request in site.server.log].count("/zarr.json") == 1


def test_a_pickle_refuses_another_array_in_its_place(array, path):
    pickled = pickle.dumps(array)
    create(path, (50, 40), (10, 10), delete_existing=True)
    with pytest.raises(ValueError, match="does not match"):
        pickle.loads(pickled)


def writes():
    (metric,) = tl.experimental_collect_matching_metrics("/tensorstore/kvstore/file/write", True)[
        :1
    ]
    return metric["values"][0]["value"]


@pytest.mark.parametrize("chunks", [(7, 9), ((17, 20, 8), (11, 24)), -1])
def test_each_shard_is_written_once(array, chunks):
    expected, before = ramp(50, 40), writes()
    expected[3:48, 5:] = values = ramp(45, 35, dtype="uint8")
    pending = to_store(da.from_array(values, chunks), array[3:48, 5:], compute=False)
    assert writes() == before
    for times in 1, 2:
        pending.compute(scheduler=through_pickles)
        assert writes() - before == 9 * times
        assert_same_bits(array.read().result(), expected)


def test_mistakes_write_nothing(array, path):
    ones = da.ones((50, 40), dtype="uint16")
    for values, store, kind, message in (
        (ones[1:], array, ValueError, "have shape"),
        (ones.astype("f4"), array, TypeError, "does not convert safely"),
        (ones, tl.open(path, read=True).result(), ValueError, "read-only"),
        (ones, path, TypeError, "Expected a TensorStore"),
    ):
        with pytest.raises(kind, match=message):
            to_store(values, store)
    assert_same_bits(array.read().result(), ramp(50, 40))


def test_what_is_in_memory_is_written_only_by_threads():
    stores = tl.array(np.zeros(4, "u2")), tl.create("memory://", dtype="u2", shape=[4]).result()
    for store, view in itertools.product(stores, [lambda s: s, lambda s: tl.concat([s], 0)]):
        store[...] = 0
        with pytest.raises(TypeError, match="memory"), dask.config.set(scheduler=through_pickles):
            to_store(ramp(4), view(store))
        to_store(ramp(4), view(store))
        assert_same_bits(from_store(store).compute(), ramp(4))


def test_threads_write_in_a_transaction(array):
    with tl.Transaction() as transaction:
        bound = array.with_transaction(transaction)
        to_store(from_store(array, 10) + 1, bound)
        assert_same_bits(from_store(bound).compute(), ramp(50, 40) + 1)
        assert_same_bits(from_store(array).compute(), ramp(50, 40))
        with pytest.raises((TypeError, ValueError), match="ransaction"):
            pickle.dumps(from_store(bound))
    assert_same_bits(from_store(array).compute(), ramp(50, 40) + 1)
