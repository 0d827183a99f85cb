"""Callbacks and virtual arrays in reference cycles are collected, but not while they are needed."""

import asyncio
import gc
import threading
import weakref

import numpy as np
import pytest
import tensorlith as tl


class Owner:
    """Refers to its virtual array, whose functions refer to it."""

    def __init__(self, stored):
        self.stored, self.go = stored, threading.Event()
        self.array = tl.virtual_chunked(
            self.read,
            self.write,
            dtype="int32",
            shape=[100],
            chunk_layout=tl.ChunkLayout(chunk_shape=[1]),
        )

    def read(self, domain, chunk, _):
        self.go.wait(30)
        chunk[...] = self.stored[domain.index_exp]

    def write(self, domain, chunk, _):
        self.go.wait(30)
        self.stored[domain.index_exp] = chunk


def is_collected(reference):
    """The thread that ran a function lets go of it a moment after its result is known."""
    for _ in range(100):
        gc.collect()
        if reference() is None:
            return True
        threading.Event().wait(0.02)
    return False


def ramp():
    return np.arange(100, dtype="int32")


VIEWS = {
    "itself": lambda a: a,
    "indexed": lambda a: a[:].vindex[np.arange(100)].label["x"],
    "cast": lambda a: a.astype("int64").base,
    "downsampled": lambda a: tl.downsample(a, [1], "max"),
    "layers": lambda a: tl.concat([a[:3], tl.stack([a])[0, 3:]], 0),
    "resolved": lambda a: a.resolve().result().with_transaction(tl.Transaction()),
    "reopened": lambda a: tl.open(a.spec(), read=True).result(),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_keeps_the_functions_and_its_cycle_is_collected(view):
    owner = Owner(ramp())
    owner.go.set()
    kept, alive = view(owner.array), weakref.ref(owner)
    del owner
    gc.collect()
    assert kept.read().result().tolist() == ramp().tolist()
    alive().view = kept
    del kept
    assert is_collected(alive)


def committed(array, out):
    transaction = tl.Transaction()
    array.with_transaction(transaction).write(ramp()).result()
    return transaction.commit_async()


@pytest.mark.parametrize(
    ("start", "writes"),
    [
        (lambda a, out: a.read(out=out), False),
        (lambda a, out: tl.read_many([a], out=out[None]), False),
        (lambda a, out: tl.array(out).write(a), False),
        (lambda a, out: a.write(ramp()), True),
        (committed, True),
    ],
    ids=["read", "read_many", "copy", "write", "commit"],
)
def test_pending_work_keeps_the_functions(start, writes):
    out = np.zeros(100, "int32")
    owner = Owner(out if writes else ramp())
    go, alive, future = owner.go, weakref.ref(owner), start(owner.array, out)
    del owner
    gc.collect()
    assert alive() is not None
    go.set()
    future.result()
    assert out.tolist() == ramp().tolist()
    assert is_collected(alive)


def test_an_exception_reaches_the_caller_and_keeps_nothing_alive():
    owner = Owner(stored=None)
    owner.go.set()
    alive, write = weakref.ref(owner), owner.array.write(1)
    del owner
    finished = threading.Event()
    write.add_done_callback(lambda _: finished.set())
    assert finished.wait(30)
    gc.collect()
    assert isinstance(write.exception(), TypeError)
    del write
    assert is_collected(alive)


def test_a_finaliser_in_the_cycle_can_still_write():
    class Flusher(Owner):
        def __del__(self):
            self.go.set()
            self.array[3] = 7

    stored = np.zeros(100, "int32")
    Flusher(stored)
    gc.collect()
    assert stored[3] == 7


def test_a_promise_whose_callback_refers_to_it_is_collected():
    def make():
        promise, future = tl.Promise.new()
        future.add_done_callback(lambda _: (promise, future))
        return weakref.ref(future)

    assert is_collected(make())


def test_a_dropped_future_still_runs_its_coroutine_and_callbacks():
    async def main():
        done = asyncio.Event()
        waiting = weakref.WeakSet()

        async def wait():
            waiting.add(pending := asyncio.get_running_loop().create_future())
            await pending

        tl.Future(wait()).add_done_callback(lambda _: done.set())
        while not waiting:
            await asyncio.sleep(0)
        gc.collect()
        (pending,) = waiting
        pending.set_result(None)
        await asyncio.wait_for(done.wait(), 30)

    asyncio.run(main())
