"""Batches of shuffled rows or random crops, for training."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _native
from ._array import TensorStore
from ._interop import _frameworks
from ._marshal import _json


def _worker() -> tuple[int, int]:
    """Which of how many workers of a PyTorch DataLoader this process is."""
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    return (info.id, info.num_workers) if info else (0, 1)


def _count(name: str, value: Any) -> int:
    if operator.index(value) < 0:
        raise ValueError(f"`{name}` must not be negative, but is {value}")
    return int(value)


class Loader:
    """Batches of shuffled rows of arrays, or with `crop` of random crops at the same corners.

    `arrays` is an array, a sequence or a mapping of them, and a batch has the same form. With
    `indices=True` it is paired with its rows or corners. Each `for` loop goes on to the end of the
    epoch, and the next loop has the next epoch. All ranks get as many batches, and need one `seed`.
    Chunks are shuffled, and then the samples within `buffer_size` bytes, of which two are held.
    `framework` and `device` are as for `load`.
    """

    def __init__(
        self,
        arrays: TensorStore | Sequence[TensorStore] | Mapping[Any, TensorStore],
        batch_size: int,
        *,
        crop: Sequence[int | None] | None = None,
        samples: int | None = None,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int = 1,
        buffer_size: int | str | None = None,
        block_size: int | None = None,
        indices: bool = False,
        framework: str | None = None,
        device: Any = None,
    ) -> None:
        self._keys = list(arrays) if isinstance(arrays, Mapping) else None
        self._is_single = not isinstance(arrays, Mapping | list | tuple)
        given: Any = arrays.values() if isinstance(arrays, Mapping) else arrays
        self._arrays = (given,) if self._is_single else tuple(given)
        for array in self._arrays:
            if not isinstance(array, TensorStore):
                raise TypeError(f"Expected an open array, not a {type(array).__name__}")
        options = {
            "batch_size": batch_size,
            "crop": None if crop is None else list(crop),
            "samples": samples,
            "seed": seed,
            "shuffle": shuffle,
            "drop_last": drop_last,
            "rank": rank,
            "world_size": world_size,
            "buffer_size": buffer_size,
            "block_size": block_size,
            "indices": indices,
        }
        self._options = {name: value for name, value in options.items() if value is not None}
        self._framework, self._device = framework, device
        self._epoch = self._batch = 0
        self._loop: object = None
        self._open(1)
        _frameworks.converter(framework, device)
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(Loader)

    def _open(self, workers: int) -> None:
        options = _json.dumps(self._options | {"workers": workers})
        self._handle, self._length, fingerprint = _native.loader_create(self._arrays, options)
        self._fingerprint = f"{fingerprint:016x}"
        self._opened_for = os.getpid(), workers

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handle": None, "_opened_for": None, "_loop": None}

    def __len__(self) -> int:
        """The batches in an epoch of this rank."""
        return self._length

    @property
    def epoch(self) -> int:
        return self._epoch

    def set_epoch(self, epoch: int, batch: int | None = None) -> None:
        """Makes the next loop that of `epoch`, after its first `batch` batches. Without `batch`, a
        loader that is already in this epoch keeps its place, as after `load_state_dict`."""
        if batch is not None or epoch != self._epoch:
            self._epoch, self._batch = _count("epoch", epoch), _count("batch", batch or 0)
            self._loop = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was given out. It is the same on every rank."""
        return {"epoch": self._epoch, "batch": self._batch, "fingerprint": self._fingerprint}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["batch"] and state["fingerprint"] != self._fingerprint:
            raise ValueError(
                "The state is from a loader with another order: its options, or the shapes or "
                "chunks of its arrays, differ. `set_epoch` starts an epoch afresh"
            )
        self.set_epoch(state["epoch"], state["batch"])

    def _arrange(self, tensors: list[Any]) -> Any:
        count = len(self._arrays)
        batch: Any = tensors[0] if self._is_single else tuple(tensors[:count])
        if self._keys is not None:
            batch = dict(zip(self._keys, batch, strict=True))
        return (batch, tensors[count]) if len(tensors) > count else batch

    def __iter__(self) -> Iterator[Any]:
        worker, workers = _worker()
        if self._opened_for != (os.getpid(), workers):
            self._open(workers)
        handle, convert = self._handle, _frameworks.converter(self._framework, self._device)
        loop = self._loop = object()
        _native.loader_seek(handle, self._epoch, self._batch + worker)
        while self._loop is loop:
            while (pending := _native.loader_pending(handle, self._arrays)) is not None:
                pending.exception()
            arrays = _native.loader_next(handle)
            if arrays is None:
                self.set_epoch(self._epoch + 1)
                return
            # Indices stay in NumPy, since JAX would narrow them.
            count = len(self._arrays)
            batch = self._arrange([*map(convert, arrays[:count]), *arrays[count:]])
            self._batch += workers
            yield batch
        raise RuntimeError("The loader was moved, or another loop over it began, during this one")
