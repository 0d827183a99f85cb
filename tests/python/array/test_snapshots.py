"""When `append` or `save_async` returns, the caller may change the data."""

import asyncio
import signal
import threading

import numpy as np
import pytest
import tensorlith as ts
from mocks import Proxy
from services import Service
from support import ramp

AMPLE, TIGHT = 1 << 26, 1 << 16


def budget(size):
    return ts.Context({"memory_limit": {"total_bytes_limit": size}, "file_io_sync": False})


@pytest.fixture
def stalled(gcs, monkeypatch):
    """A bucket whose requests wait while the event is not set."""
    flowing = threading.Event()
    flowing.set()
    with Proxy(gcs) as proxy:
        proxy.intercept = lambda request, forward: flowing.wait(60) and forward()
        yield Service("gcs", gcs, monkeypatch).spec(via=proxy), flowing
        flowing.set()


@pytest.mark.parametrize("size", [AMPLE, TIGHT])
@pytest.mark.parametrize("dtype", ["uint16", "uint8"], ids=["as it is", "converted"])
def test_one_buffer_serves_many_appends(path, size, dtype):
    array = ts.create(path, dtype="uint16", shape=[0, 5000], context=budget(size)).result()
    row, futures = np.empty(5000, dtype), []
    for i in range(50):
        row[:] = i
        futures.append(array.append(row))
        assert futures[-1].copy.done()
    assert [future.result().shape[0] for future in futures] == list(range(1, 51))
    assert (np.arange(50) == ts.open(path).result().read().result().T).all()


@pytest.mark.parametrize("size", [AMPLE, TIGHT])
@pytest.mark.parametrize("name", ["ck", "ck.safetensors"])
def test_a_checkpoint_has_the_values_at_the_call(tmp_path, name, size):
    def make():
        values = ramp(300, 200)
        views = {"c": values, "f": values.T, "back": values[::-2, ::3], "none": values[:0]}
        return values, views | {
            "one": values[1, 1, ...],
            "wide": np.broadcast_to(values[0], (3, 200)),
        }

    values, tree = make()
    saving = ts.save_async(tree, tmp_path / name, context=budget(size))
    values[...] = 0
    saving.result()
    loaded = ts.load(tmp_path / name)
    assert all(np.array_equal(loaded[key], right) for key, right in make()[1].items())


def starters(store, size):
    spec = {
        "driver": "zarr3",
        "kvstore": store,
        "metadata": {"dimensions": {"x": 0}, "chunks": {"x": 50_000}},
    }
    array = ts.create(spec, context=budget(size)).result()
    place = store | {"path": store["path"] + "ck/"}
    return {
        "append": (array.append, lambda: ts.open(array.spec()).result().read().result()),
        "save": (
            lambda data, **more: ts.save_async({"w": data}, place, context=budget(size), **more),
            lambda: ts.load(place)["w"],
        ),
    }


@pytest.mark.parametrize("kind", ["append", "save"])
def test_within_the_budget_the_call_does_not_wait_for_the_store(stalled, kind):
    store, flowing = stalled
    start, stored = starters(store, AMPLE)[kind]
    data = np.ones(50_000, "f4")
    flowing.clear()
    future = start(data)
    data[:] = 2
    assert future.copy.done() and not future.done()
    flowing.set()
    future.result()
    assert stored().tolist() == [1] * 50_000


@pytest.mark.parametrize("kind", ["append", "save"])
def test_without_a_snapshot_the_data_is_borrowed_until_copy_is_done(stalled, kind):
    store, flowing = stalled
    start, stored = starters(store, TIGHT)[kind]
    data = np.ones(50_000, "f4")
    flowing.clear()
    future = start(data, snapshot=False)
    assert not future.copy.done()
    flowing.set()
    future.copy.result()
    data[:] = 2
    future.result()
    assert stored().tolist() == [1] * 50_000


def test_an_interrupted_wait_stops_the_append(stalled):
    store, flowing = stalled
    start, stored = starters(store, TIGHT)["append"]

    def interrupt(*_):
        raise KeyboardInterrupt

    flowing.clear()
    first = start(np.ones(1, "f4"))
    usual = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            start(np.ones(50_000, "f4"))
    finally:
        signal.signal(signal.SIGALRM, usual)
    flowing.set()
    first.result()
    assert stored().tolist() == [1]


@pytest.mark.parametrize("size", [AMPLE, 1])
def test_a_failure_arrives_through_the_future(path, size):
    array = ts.create(path, dtype="uint8", shape=[0, 4], context=budget(size)).result()
    future = array.append(np.ones(5, "u1"))
    with pytest.raises(ValueError, match="extent 5"):
        future.result()


def test_an_append_is_awaited_and_wrapped_like_a_future(path):
    array = ts.create(path, dtype="uint8", shape=[0]).result()

    async def main():
        return await array.append(np.uint8([1, 2]))

    assert asyncio.run(main()).shape == (2,)
    assert ts.Future(array.append(np.uint8([3]))).result().read().result().tolist() == [1, 2, 3]


def test_a_checkpoint_may_be_larger_than_the_budget_of_work(stalled):
    store, flowing = stalled
    flowing.clear()
    saving = ts.save_async({"w": np.zeros(300 << 20, "u1")}, store)
    assert saving.copy.done() and not saving.done()
    saving.cancel()
