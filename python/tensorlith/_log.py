"""Hands the library's log to the logger "tensorlith", on a thread that starts when that is enabled.

Importing `logging` takes milliseconds, so this module waits for the program to do that.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
import warnings
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    import logging
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_OFF, _INFO, _DEBUG = range(3)  # tl_log_level.
_PYTHON_LEVELS = {_INFO: 20, _DEBUG: 10}
_POLL_SECONDS = 0.002
_PAUSE_SECONDS = 1.0  # How long a fork or the exit waits for a handler to return.
_EXIT_SECONDS = 5.0  # How long the exit waits for the queued records.
_AT_EXIT = 0  # No thread has this id.


class _Forwarder:
    """The thread that calls the handlers, in one process."""

    def __init__(self, logger: logging.Logger) -> None:
        self.logger = logger
        self.thread: threading.Thread | None = None
        self.handled = 0
        self.in_handler = threading.RLock()
        self.paused_by: set[int] = set()
        self.has_warned = False

    def follow_level(self) -> None:
        lowest = max(self.logger.getEffectiveLevel(), self.logger.manager.disable + 1)
        level = max((ours for ours, its in _PYTHON_LEVELS.items() if its >= lowest), default=_OFF)
        if level and not self.thread:
            self.thread = threading.Thread(target=self._serve, name="tensorlith-log", daemon=True)
            try:
                self.thread.start()
            except RuntimeError:  # At exit, or out of threads.
                self.thread = None
        _native.set_log_level(level if self.thread and _AT_EXIT not in self.paused_by else _OFF)

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(MemoryError):
                records, count = _native.take_log_records()
                for level, created, message, dropped in records:
                    self._deliver(level, created, message)
                    if dropped:
                        note = f"{dropped} records were dropped, because the handlers are too slow"
                        self._deliver(_INFO, created, note)
                records.clear()
                self.handled = count

    def _deliver(self, level: int, created: float, message: str) -> None:
        while True:
            with self.in_handler:
                if not self.paused_by:
                    return self._handle(_PYTHON_LEVELS[level], created, message)
            time.sleep(_POLL_SECONDS)

    def _handle(self, level: int, created: float, message: str) -> None:
        try:
            record = self.logger.makeRecord(self.logger.name, level, __file__, 0, message, (), None)
            record.relativeCreated -= 1000 * (record.created - created)
            record.created, record.msecs = created, created % 1 * 1000 // 1
            self.logger.handle(record)
        except BaseException as error:
            if not self.has_warned:
                self.has_warned = True
                with contextlib.suppress(Exception):  # Warnings may be errors.
                    text = f"A handler of tensorlith's log failed: {error!r}"
                    warnings.warn(text, RuntimeWarning, stacklevel=1)

    def flush(self, timeout: float | None) -> bool:
        wanted, began = _native.count_log_records(), time.monotonic()
        while self.handled < wanted:
            if _AT_EXIT in self.paused_by or threading.current_thread() is self.thread:
                return False
            if timeout is not None and time.monotonic() - began >= timeout:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def pause(self, by: int) -> None:
        """Keeps the thread out of handlers. It must hold no stream's lock at a fork or the end."""
        self.paused_by.add(by)
        if self.in_handler.acquire(timeout=_PAUSE_SECONDS):
            self.in_handler.release()

    def stop(self) -> None:
        _native.set_log_level(_OFF)
        if _AT_EXIT not in self.paused_by:
            self.pause(_AT_EXIT)


_forwarder: _Forwarder | None = None


def flush_log(timeout: float | None = None) -> bool:
    """Waits until the handlers have had every record so far. False if the time ran out."""
    return _forwarder is None or _forwarder.flush(timeout)


def flush_at_exit(is_last: bool = False) -> None:
    if _forwarder:
        try:
            is_last |= not _forwarder.flush(_EXIT_SECONDS)
        finally:
            if is_last:
                _forwarder.stop()


class _LevelCache(dict[int, bool]):
    """`logging` announces no change of a level, but at each it clears every logger's cache."""

    def clear(self) -> None:
        super().clear()
        if _forwarder:
            _forwarder.follow_level()


def _before_fork() -> None:
    if _forwarder:
        _forwarder.pause(threading.get_ident())


def _after_fork() -> None:
    if _forwarder:
        _forwarder.paused_by.discard(threading.get_ident())


def _enter_child() -> None:
    global _forwarder
    if _forwarder:
        _forwarder = _Forwarder(_forwarder.logger)
        _forwarder.follow_level()


def _attach(module: ModuleType) -> None:
    """Registered after those of `logging`, the hooks run before it locks or closes anything."""
    global _forwarder
    if _forwarder or not hasattr(module, "getLogger"):
        return
    logger = module.getLogger("tensorlith")
    _forwarder = _Forwarder(logger)
    atexit.register(flush_at_exit, is_last=True)
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_enter_child
    )
    logger._cache = _LevelCache()
    logger.setLevel(logger.level)  # Follows the level, under the lock of `logging`.


class _Loader:
    """Stands in for the loader of `logging` until that has run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _attach(module)


class _ImportWatcher:
    """Finds nothing itself. It stays in `sys.meta_path`, which other threads may be walking."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "logging" or _forwarder:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                spec.loader = spec.loader and _Loader(spec.loader)
                return spec  # type: ignore[no-any-return]
        return None


if "logging" in sys.modules:
    _attach(__import__("logging"))  # That waits for a thread which is still importing it.
else:
    sys.meta_path.insert(0, _ImportWatcher())
