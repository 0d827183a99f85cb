"""What the interpreter's exit waits for: writes, and the done-callbacks that may start more.

Work that a daemon thread starts once the exit has begun does not hold it up. What is still under
way when the interpreter has ended is left to native/exit.c.
"""

from __future__ import annotations

import atexit
import collections
import enum
import functools
import math
import os
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _log, _native
from . import _dispatch

if TYPE_CHECKING:
    import asyncio

GRACE_SECONDS = 10.0
"""How long the exit follows what might never end, such as a callback that does not return."""

_STOPPED_LOOP_SECONDS = 1.0
_POLL_SECONDS = 0.005

awaitables: dict[_native.Future, asyncio.AbstractEventLoop] = {}
"""The pending futures that an event loop is to finish."""


class _Priority(enum.Enum):
    """Who started a piece of work, directly or through a chain of callbacks."""

    FOREGROUND = enum.auto()  # An ordinary thread. Its writes are always waited for.
    BACKGROUND = enum.auto()  # A daemon thread, before the exit. Followed for the grace period.
    ABANDONED = enum.auto()


class _Running(threading.local):
    priority: _Priority | None = None  # That of the callback which this thread is in.


_running = _Running()
_callbacks: dict[int, weakref.ref[Callback]] = {}


class Callback:
    """A done-callback. The exit waits until it has returned, and for the work that it starts."""

    __slots__ = ("__weakref__", "function", "future", "priority", "started")

    def __init__(self, function: Callable[[Any], object], future: _native.Future) -> None:
        self.function, self.future = function, future
        self.priority = _exit.priority_here()
        self.started = -math.inf
        key = id(self)
        _callbacks[key] = weakref.ref(self, functools.partial(_callbacks.pop, key))

    def __call__(self, future: _native.Future) -> None:
        outer, _running.priority = _running.priority, self.priority
        self.started = time.monotonic()
        try:
            self.function(future)
        finally:
            _running.priority = outer
            _callbacks.pop(id(self), None)

    def __repr__(self) -> str:
        return repr(self.function)


def _pending_callbacks() -> list[Callback]:
    found = (reference() for reference in _callbacks.copy().values())
    return [one for one in found if one and one.priority is not _Priority.ABANDONED]


class _Exit:
    def __init__(self) -> None:
        self.began = math.inf
        self.last_write = math.inf  # When a write of the foreground was last seen under way.
        self.was_interrupted = False
        self.gives_up = math.inf  # On cancelled writes, whose calls of Python may never return.
        self.waits_for_functions = False  # Those of a virtual array, which run on daemon threads.
        self.writes: collections.deque[tuple[_native.Future, _Priority]] = collections.deque()
        self.of_daemons: dict[threading.Thread, list[_native.Future]] = {}
        self.loops_ran: dict[asyncio.AbstractEventLoop, float] = {}

    def _deadline(self, priority: _Priority) -> float:
        since = self.last_write if priority is _Priority.FOREGROUND else self.began
        return since + GRACE_SECONDS

    def priority_here(self, of_write: bool = False) -> _Priority:
        """That of the work which this thread starts now."""
        inherited = _running.priority
        if inherited is None:
            thread = threading.current_thread()
            if not thread.daemon or thread is threading.main_thread():
                return _Priority.FOREGROUND
            is_needed = self.began == math.inf or (of_write and self.waits_for_functions)
            return _Priority.BACKGROUND if is_needed else _Priority.ABANDONED
        if self.was_interrupted:
            return _Priority.ABANDONED
        if of_write and inherited is _Priority.FOREGROUND:
            return inherited
        return inherited if time.monotonic() < self._deadline(inherited) else _Priority.ABANDONED

    def _note_write(self, write: _native.Future) -> bool:
        """Returns whether the write is abandoned."""
        priority = self.priority_here(of_write=True)
        if priority is not _Priority.ABANDONED:
            self.writes.append((write, priority))
        elif not self.was_interrupted:
            self.of_daemons.setdefault(threading.current_thread(), []).append(write)
        return priority is _Priority.ABANDONED

    def _pause(self, future: _native.Future | None) -> None:
        _dispatch.serve_if_nobody_does()
        if future is None:
            time.sleep(_POLL_SECONDS)
        else:
            future._wait(_POLL_SECONDS)

    def _fail_stranded_awaitables(self) -> None:
        now = time.monotonic()
        for future, loop in awaitables.copy().items():
            if loop.is_running():
                self.loops_ran[loop] = now
            elif now > self.loops_ran.setdefault(loop, now) + _STOPPED_LOOP_SECONDS:
                future._fulfil(None, RuntimeError("The event loop stopped before the exit"))

    def _finish_writes(self) -> None:
        while self.writes:
            write, priority = self.writes[0]
            self.waits_for_functions = priority is _Priority.FOREGROUND and write._calls_python()
            while True:
                if priority is _Priority.FOREGROUND:
                    self.last_write = time.monotonic()
                if write._wait(0) or time.monotonic() > self.gives_up:
                    break
                self._fail_stranded_awaitables()
                self._pause(write)
            self.waits_for_functions = False
            self.writes.popleft()
            write._warn_if_unseen()

    def _is_expected(self, callback: Callback) -> bool:
        future = callback.future
        if not future.done() and future._ends_by_itself():
            return True
        if not future.done() and not future._calls_python():
            return False  # A promise or an open transaction, which nobody may ever finish.
        if time.monotonic() < max(
            self._deadline(callback.priority), callback.started + GRACE_SECONDS
        ):
            return True
        if callback.priority is _Priority.FOREGROUND:
            message = f"The exit stopped waiting for the done-callback {callback!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        callback.priority = _Priority.ABANDONED
        return False

    def _finish(self) -> None:
        for thread in [thread for thread in self.of_daemons.copy() if not thread.is_alive()]:
            self.writes.extend((one, _Priority.BACKGROUND) for one in self.of_daemons.pop(thread))
        while True:
            self._finish_writes()
            before = _callbacks.copy()
            if any(map(self._is_expected, _pending_callbacks())):
                self._pause(None)
            elif not self.writes and not self._has_new_callbacks(before):
                return

    def _has_new_callbacks(self, before: dict[int, weakref.ref[Callback]]) -> bool:
        """A callback that returned while the others were looked at may have added one."""
        return any(
            (known := before.get(id(one))) is None or known() is not one
            for one in _pending_callbacks()
        )

    def _interrupt(self) -> None:
        self.was_interrupted = True
        self.gives_up = time.monotonic() + GRACE_SECONDS
        for callback in _pending_callbacks():
            callback.priority = _Priority.ABANDONED
        _native.cancel_writes()

    def run(self, is_interrupted: bool = False) -> None:
        """Ctrl-C, before or meanwhile, cancels the writes. A further one ends the wait."""
        if self.began == math.inf:
            self.began = self.last_write = time.monotonic()
            pending = _native.observe_writes(self._note_write, GRACE_SECONDS)
            self.writes.extend((write, _Priority.FOREGROUND) for write in pending)
            if is_interrupted or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                self._interrupt()
        try:
            try:
                self._finish()
            except KeyboardInterrupt:
                if self.was_interrupted:
                    raise
                self._interrupt()
                self._finish()
        except KeyboardInterrupt:
            self.writes.clear()


def _join_threads_then_finish() -> None:
    try:
        _join_threads()
    except KeyboardInterrupt:
        _exit.run(is_interrupted=True)
        raise
    _exit.run()
    _log.flush_at_exit()


def _finish_last() -> None:
    _exit.run()
    deadline = time.monotonic() + GRACE_SECONDS
    while not _native.keep_objects() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _enter_child() -> None:
    """The parent's work is the parent's business."""
    global _exit
    _exit = _Exit()
    _running.priority = None
    _callbacks.clear()
    awaitables.clear()
    _native.disown_writes()


_exit = _Exit()
os.register_at_fork(after_in_child=_enter_child)
atexit.register(_finish_last)
# A multiprocessing child skips atexit, but calls this function to wait for its threads.
_join_threads: Callable[[], None] = vars(threading)["_shutdown"]
vars(threading)["_shutdown"] = _join_threads_then_finish
