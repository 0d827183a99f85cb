"""The event loop on which Python's stores are served, and the threads for their blocking calls."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures.thread import ThreadPoolExecutor
from typing import Any, TypeVar

from .._future import _exit

T = TypeVar("T")

_BLOCKING_CALLS = 32


class _Runner:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.tasks: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.
        self.threads = ThreadPoolExecutor(_BLOCKING_CALLS, "tensorlith-store")

    def add_task(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)


# A forked child adds its own. It keeps its parent's, whose finalisers would act on shared files.
_runners = [_Runner()]


def running() -> asyncio.AbstractEventLoop:
    """The loop, which this starts if need be."""
    runner = _runners[-1]
    with runner.lock:
        if runner.loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="tensorlith-stores", daemon=True).start()
            runner.loop = loop
        return runner.loop


def start(work: Coroutine[Any, Any, None]) -> None:
    """From any thread."""
    running().call_soon_threadsafe(_runners[-1].add_task, work)


async def in_thread(function: Callable[[], T]) -> T:
    try:
        result = _runners[-1].threads.submit(function)
    except RuntimeError:  # The main thread has ended, but another still writes.
        return function()
    return await asyncio.wrap_future(result)


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """A store's connections belong to the loop on which they were made."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


os.register_at_fork(after_in_child=lambda: _runners.append(_Runner()))
# Executors, which zarr's stores use too, stop as soon as the exit begins. These hooks run in
# reverse order, so the writes that are under way end before that.
with contextlib.suppress(RuntimeError):
    vars(threading)["_register_atexit"](lambda: _exit._exit.run())
