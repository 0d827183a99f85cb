"""Changes to another library's settings, of which it has one set for the process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any


class SharedChange:
    """Calls that overlap share the change, and the last one undoes it."""

    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        self._make = make
        self._lock, self._users, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._make())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


def _choose_pipeline() -> Any:
    import zarr

    return zarr.config.set({"codec_pipeline.path": "tensorlith.zarr.Pipeline"})


our_pipeline = SharedChange(_choose_pipeline)
