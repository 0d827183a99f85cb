"""Batches of shuffled rows or random crops, for training."""

from __future__ import annotations

import importlib
import operator
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import _native
from .._array import TensorStore
from .._interop import _frameworks, _ranks
from .._marshal import _json
from ._place import Place


def _count(name: str, value: Any) -> int:
    if operator.index(value) < 0:
        raise ValueError(f"`{name}` must not be negative, but is {value}")
    return int(value)


class Loader:
    """Batches of shuffled rows of arrays, or with `crop` of random crops at the same corners.

    `arrays` is an array, a sequence or a mapping of them, and a batch has the same form. With
    `indices=True` it is paired with its rows or corners. Each `for` loop goes on to the end of the
    epoch, and the next loop has the next epoch. All ranks get as many batches, and need one `seed`.
    `rank` and `world_size` are by default those of the PyTorch or JAX job, if one has been started.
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
        world_size: int | None = None,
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
        self._is_alone = rank is None and world_size is None
        if self._is_alone and (job := _ranks.ranks_of(True, framework == "jax")):
            rank, world_size, self._is_alone = job.rank, job.size, False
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
        if _frameworks.framework_of(framework, device) == "torch":
            importlib.import_module("torch.utils.data")
        self._place = Place()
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
        """That of the loop under way, or else of the next. With workers it is always the next."""
        return self._place.upcoming()[0]

    def set_epoch(self, epoch: int, batch: int | None = None) -> None:
        """Makes the next loop that of `epoch`, after its first `batch` batches. Without `batch`, a
        loader that is already in this epoch keeps its place, as after `load_state_dict`."""
        if batch is not None or epoch != self.epoch:
            self._place.move(_count("epoch", epoch), _count("batch", batch or 0))
            self._loop = None

    def state_dict(self, taken: int | None = None) -> dict[str, Any]:
        """The place after the last batch that was given out. It is the same on every rank.

        A DataLoader's workers run ahead, so then say how many batches its last loop has `taken`.
        """
        epoch, batch, lent = self._place.epoch, self._place.batch, self._place.lent_epochs()
        if lent and taken is None:
            raise RuntimeError(
                "A DataLoader's workers run ahead of your loop: give the number of batches that "
                "it has taken, as in `state_dict(taken=step + 1)`"
            )
        if lent:
            epoch, batch = epoch + lent - 1, (batch if lent == 1 else 0) + _count("taken", taken)
        return {"epoch": epoch, "batch": batch, "fingerprint": self._fingerprint}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from the place that `state_dict` gave."""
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
        if self._is_alone and _ranks.ranks_of(True, self._framework == "jax"):
            raise RuntimeError(
                "The Loader was made before the job's processes joined, so all would get the same "
                "batches: make it afterwards, or give `world_size=1`"
            )
        worker, workers = self._place.begin_loop()
        if self._opened_for != (os.getpid(), workers):
            self._open(workers)
        self._loop = object()
        _native.loader_seek(self._handle, self._place.epoch, self._place.batch + worker)
        return self._batches(self._loop, workers)

    def _batches(self, loop: object, workers: int) -> Iterator[Any]:
        handle, convert = self._handle, _frameworks.converter(self._framework, self._device)
        while self._loop is loop:
            while (pending := _native.loader_pending(handle, self._arrays)) is not None:
                pending.exception()
            arrays = _native.loader_next(handle)
            if arrays is None:
                self._place.end_epoch()
                return
            # Indices stay in NumPy, since JAX would narrow them.
            count = len(self._arrays)
            batch = self._arrange([*map(convert, arrays[:count]), *arrays[count:]])
            self._place.advance(workers)
            yield batch
        raise RuntimeError("The loader was moved, or another loop over it began, during this one")
