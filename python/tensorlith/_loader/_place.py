"""A loader's place in its epochs, which the workers of a PyTorch DataLoader share with it."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

import numpy as np

_MOST_WORKERS = 128


def worker() -> tuple[int, int] | None:
    """Which of how many workers this process is."""
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return (info.id, info.num_workers) if info else None


class Place:
    """Workers iterate over copies of the loader, which may be new in each epoch. So the place from
    which they start lies in shared memory, where each also counts the loops that it has begun."""

    def __init__(self, epoch: int = 0, batch: int = 0) -> None:
        self._start(epoch, batch)

    def _start(self, epoch: int, batch: int) -> None:
        self.epoch, self.batch = epoch, batch  # In a worker, its own.
        self._owner, self._memory = os.getpid(), None
        self._is_moved = False  # In a worker: its next loop starts at its own place.
        if "torch.utils.data" in sys.modules:
            size = 2 + _MOST_WORKERS * _MOST_WORKERS
            self._memory = importlib.import_module("multiprocessing").RawArray("q", size)
            self._memory[:2] = epoch, batch

    def __reduce_ex__(self, protocol: Any) -> Any:
        context = sys.modules.get("multiprocessing.context")
        if context and context.get_spawning_popen():
            return super().__reduce_ex__(protocol)
        return Place, self.upcoming()

    def _loops(self) -> np.ndarray[Any, Any]:
        """For each number of workers, the loops of each since the owner last moved."""
        if self._memory is None:
            return np.zeros((1, 1), "i8")
        return np.frombuffer(self._memory, "i8")[2:].reshape(_MOST_WORKERS, -1)

    def lent_epochs(self) -> int:
        """Those that workers have begun, counted from `epoch`."""
        return int(self._loops()[:, 0].sum()) if self._owner == os.getpid() else 0

    def upcoming(self) -> tuple[int, int]:
        """Where the next loop starts. One in workers uses up its epoch, however far it got."""
        lent = self.lent_epochs()
        return (self.epoch + lent, 0) if lent else (self.epoch, self.batch)

    def move(self, epoch: int, batch: int) -> None:
        if self._owner != os.getpid() and not worker():
            self._start(epoch, batch)  # Another process's copy goes its own way.
        self.epoch, self.batch, self._is_moved = epoch, batch, self._owner != os.getpid()
        if self._memory is not None and not self._is_moved:
            self._memory[:2] = epoch, batch
            if self.lent_epochs():
                self._loops()[:] = 0

    def advance(self, batches: int) -> None:
        self.batch += batches
        if self._memory is not None and self._owner == os.getpid():
            self._memory[1] = self.batch

    def end_epoch(self) -> None:
        self.move(self.epoch + 1, 0)
        self._is_moved = False

    def begin_loop(self) -> tuple[int, int]:
        """Sets `epoch` and `batch` for it, and tells which of how many workers this is."""
        found = worker()
        if not found or self._owner == os.getpid():  # A worker may have made a loader of its own.
            self.move(*self.upcoming())
            return found or (0, 1)
        index, count = found
        if self._memory is None:
            raise RuntimeError("Import torch before you make a Loader for a DataLoader's workers")
        if sys.modules["multiprocessing"].parent_process().pid != self._owner:
            raise RuntimeError("Make a Loader in the process that starts the DataLoader's workers")
        if count > _MOST_WORKERS:
            raise ValueError(f"A Loader takes at most {_MOST_WORKERS} workers, not {count}")
        loops, (first, batch) = self._loops(), self._memory[:2]
        others = int(loops[: count - 1, 0].sum() + loops[count:, 0].sum())
        if not self._is_moved:
            before = others + int(loops[count - 1, index])
            self.epoch, self.batch = first + before, 0 if before else batch
        loops[count - 1, index] = self.epoch + 1 - first - others
        self._is_moved = False
        return found
