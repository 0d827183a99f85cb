"""Futures: waiting, awaiting, callbacks and cancellation."""

import asyncio
import contextlib
import gc
import itertools
import threading
import time
import weakref

import numpy as np
import pytest
import tensorlith as tl
from support import create, files, hold, run_python


@pytest.fixture
def array(path):
    made = create(path, [8], [4])
    made[...] = 1
    return made


@contextlib.contextmanager
def blocked(path):
    """Writes to the first chunk cannot finish meanwhile."""
    with open(path / "c/0.__lock", "w") as lock:
        hold(lock)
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


@pytest.mark.parametrize("cancels", [False, True])
def test_a_chain_of_promises_may_be_longer_than_the_recursion_limit(cancels):
    def pass_on(promise, future):
        return lambda done: future.cancel() if cancels else promise.set_result(done.result() + 1)

    pairs = [tl.Promise.new() for _ in range(2000)]
    for (_, earlier), later in itertools.pairwise(pairs):
        earlier.add_done_callback(pass_on(*later))
    ended = threading.Event()
    last = pairs[-1][1]
    last.add_done_callback(lambda _: ended.set())
    pairs[0][0].set_result(1)
    assert ended.wait(60)
    assert last.cancelled() if cancels else last.result() == 2000


def test_functions_that_wait_go_on_when_no_thread_can_be_started():
    source = """
        import threading, tensorlith as tl
        def over(base):
            def read(domain, chunk, _):
                chunk[...] = base[domain].read().result() + 1
            return tl.virtual_chunked(read, dtype="int64", shape=[2])
        def refuse(thread):
            raise RuntimeError("can't start new thread")
        array = tl.array([0, 10])
        for _ in range(8):
            array = over(array)
        threading.Thread.start = refuse
        print(array.read().result(timeout=60))"""
    assert run_python(source).stdout == "[ 8 18]\n"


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
