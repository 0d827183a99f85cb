"""Futures: waiting, awaiting, callbacks and cancellation."""

import asyncio
import contextlib
import fcntl
import gc
import threading
import time
import weakref

import numpy as np
import pytest
import tensorlith as tl
from support import create, files


@pytest.fixture
def array(path):
    made = create(path, [8], [4])
    made[...] = 1
    return made


@contextlib.contextmanager
def blocked(path):
    """Writes to the first chunk cannot finish meanwhile."""
    with open(path / "c/0.__lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def test_a_wait_times_out_and_releases_the_gil(path, array):
    with blocked(path):
        write = array[0].write(2)
        for limit in {"timeout": 0}, {"timeout": 0.05}, {"deadline": time.time() + 0.05}:
            with pytest.raises(TimeoutError):
                write.result(**limit)
        waiter = threading.Thread(target=write.result)
        waiter.start()
        array[4] = 3  # Other work goes on.
        assert not write.done()
    waiter.join()
    assert (write.done(), write.copy.done(), write.exception(), write.cancel()) == (
        True,
        True,
        None,
        False,
    )
    assert array[::4].read().result().tolist() == [2, 3]


def test_callbacks_run_once_and_may_wait(path, array):
    promise, seen = tl.Promise.new()
    inner, nested = tl.Promise.new()
    removed = []

    def outer(future):
        with blocked(path):
            array[1].write(3).add_done_callback(lambda _: inner.set_result(5))
        promise.set_result((future.result(), nested.result(timeout=30)))

    with blocked(path):
        write = array[0].write(2)
        write.add_done_callback(outer)
        write.add_done_callback(unwanted := removed.append)
        assert write.remove_done_callback(unwanted) == 1
    assert seen.result(timeout=30) == (None, 5)
    assert removed == []
    write.add_done_callback(removed.append)
    assert removed == [write.commit]


def test_a_cancelled_write_stores_nothing_more(path, array):
    with blocked(path):
        first, second = array[0].write(2), array[1].write(3)
        assert second.cancel()
        assert first.copy.cancel()
        assert (first.cancelled(), first.done(), second.copy.cancelled()) == (True, True, True)
        with pytest.raises(asyncio.CancelledError):
            first.result()
    array[2] = 4
    assert array[:3].read().result().tolist() == [1, 1, 4]
    assert files(path) == ["c/0", "c/1", "zarr.json"]


def test_await(path, array):
    async def main():
        opened = await tl.open(path)
        await asyncio.gather(*(opened[i].write(i) for i in range(8)))
        with pytest.raises(ValueError, match="OUT_OF_RANGE"):
            await opened[5:9].read()
        with blocked(path), pytest.raises(TimeoutError):
            await asyncio.wait_for(write := opened[0].write(9), 0.05)
        assert write.cancelled()
        assert await tl.Future(asyncio.sleep(0, "slept")) == "slept"
        return await opened.read()

    assert asyncio.run(main()).tolist() == list(range(8))


def test_a_kept_future_does_not_keep_its_source(array):
    source = np.ones(8, "uint16")
    alive = weakref.ref(source)
    write = array.write(source)
    del source
    write.result()
    gc.collect()
    assert alive() is None


def test_promises():
    promise, future = tl.Promise.new()
    assert not future.done()
    promise.set_exception(KeyError("x"))
    promise.set_result(1)
    assert isinstance(future.exception(), KeyError)
    assert tl.Future(3).result() == 3
    promise, future = tl.Promise.new()
    del promise
    with pytest.raises(ValueError, match="dropped"):
        future.result()
