"""The Python threads that run callbacks for the library, and what happens at exit and at a fork."""

import atexit
import os
import sys
import threading
import weakref

from . import _native

_IDLE_SECONDS = 5

serving: weakref.WeakSet[object] = weakref.WeakSet()
"""Objects that the library may call unasked, so that a forked child needs a listener."""


class _Dispatchers:
    """One thread always listens, so that a callback may wait on other futures."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._listening = 0

    def add_listener(self) -> None:
        with self._lock:
            if self._listening:
                return
            self._listening = 1
        try:
            threading.Thread(target=self._serve, name="tensorlith-callbacks", daemon=True).start()
        except RuntimeError:  # At exit, or out of threads: the busy ones will come back.
            with self._lock:
                self._listening -= 1

    def _serve(self) -> None:
        while True:
            work = _native.next_work(_IDLE_SECONDS)
            with self._lock:
                if work is None and self._listening == 1:
                    continue
                self._listening -= 1
            if work is None:
                return
            self.add_listener()
            work()
            del work
            with self._lock:
                self._listening += 1


def _finish_writes() -> None:
    """Waits for the writes that are under way. Ctrl-C, before or meanwhile, cancels them."""
    try:
        _native.finish_writes(isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))
    except KeyboardInterrupt:
        _native.finish_writes(True)


def _enter_child() -> None:
    _dispatchers.reset()
    _native.disown_writes()
    if serving:
        _dispatchers.add_listener()


_dispatchers = _Dispatchers()
_native.set_hook("start_dispatcher", _dispatchers.add_listener)
os.register_at_fork(after_in_child=_enter_child)
atexit.register(_finish_writes)
# A multiprocessing child skips atexit, but does shut the threading module down.
if hasattr(threading, "_register_atexit") and threading.main_thread().is_alive():
    threading._register_atexit(_finish_writes)
