"""The Python threads that run callbacks for the library."""

import os
import threading
import weakref

from .. import _native

_IDLE_SECONDS = 5
_NAME = "tensorlith-callbacks"

serving: weakref.WeakSet[object] = weakref.WeakSet()
"""Objects that the library may call unasked, so that a forked child needs a listener."""


def _is_dispatcher() -> bool:
    return threading.current_thread().name == _NAME


def _lacks_address_space() -> bool:
    """Under `ulimit -v`, further threads leave the last quarter to the work that they wait for."""
    return _native.address_space_share() > 0.75


class _Dispatchers:
    """One thread always listens, so that a callback may wait on other futures."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self.listening = 0

    def add_listener(self) -> None:
        with self._lock:
            if self.listening or (_is_dispatcher() and _lacks_address_space()):
                return
            self.listening = 1
        try:
            threading.Thread(target=self._serve, name=_NAME, daemon=True).start()
        except (RuntimeError, MemoryError):  # At exit, or out of threads: the busy ones stand in.
            with self._lock:
                self.listening -= 1

    def _serve(self) -> None:
        while True:
            work = _native.next_work(_IDLE_SECONDS)
            with self._lock:
                if work is None and self.listening == 1:
                    continue
                self.listening -= 1
            if work is None:
                return
            self.add_listener()
            work()
            del work
            with self._lock:
                self.listening += 1


def serve_if_nobody_does() -> None:
    """Runs one callback on this thread if all others are busy. At exit no more may be started."""
    _dispatchers.add_listener()
    if not _dispatchers.listening and (work := _native.next_work(0)):
        work()


def _serve_while_waiting() -> None:
    """A callback may be waiting for another, for which no thread could be started."""
    if not _dispatchers.listening and _is_dispatcher():
        serve_if_nobody_does()


def _enter_child() -> None:
    _dispatchers.reset()
    if serving:
        _dispatchers.add_listener()


_dispatchers = _Dispatchers()
_native.set_hook("start_dispatcher", _dispatchers.add_listener)
_native.set_hook("serve_while_waiting", _serve_while_waiting)
os.register_at_fork(after_in_child=_enter_child)
