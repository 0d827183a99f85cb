"""Gives memory to the tensors of a load, on the host or a GPU, and reads or maps them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .. import _native
from .._array import TensorStore
from .._interop import _cuda, _frameworks, _tensors
from ._calls import wait

# Tensors share blocks, to get huge pages. Those of at least the first size share the second, so
# that none keeps more than 16 times its own. Smaller ones share nothing.
_BLOCKS = ((1 << 20, 16 << 20), (256 << 10, 4 << 20))
_ON_HOST = 64 << 20  # For a device that its framework copies to, unless one tensor is larger.
_ALIGNMENT = 64


@dataclasses.dataclass(slots=True)
class Wanted:
    name: str
    view: TensorStore
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    size: int  # In bytes.
    out: Any
    target: Any = None  # The ndarray that is filled.
    lent: _cuda.Lent | None = None  # Or the memory on a GPU.
    is_covered: bool = False  # Another target has its memory, so it is not read.

    @property
    def needs_memory(self) -> bool:
        return self.target is None and self.lent is None


def _batches(all_wanted: Iterable[Wanted], limit: float) -> Iterator[list[Wanted]]:
    batch: list[Wanted] = []
    used = 0
    for wanted in all_wanted:
        size = wanted.size if wanted.needs_memory else 0
        if batch and used + size > limit:
            yield batch
            batch, used = [], 0
        batch.append(wanted)
        used += size
    yield batch


def _allocate(batch: list[Wanted]) -> None:
    for least, limit in _BLOCKS:
        fitting = [wanted for wanted in batch if wanted.size >= least and wanted.needs_memory]
        for sharing in _batches(fitting, limit) if fitting else ():
            sizes = [-(-wanted.size // _ALIGNMENT) * _ALIGNMENT for wanted in sharing]
            block, offset = _native.new_block(sum(sizes)), 0
            for wanted, size in zip(sharing, sizes, strict=True):
                wanted.target = np.ndarray(wanted.shape, wanted.dtype, block, offset)
                offset += size
    for wanted in batch:
        if wanted.needs_memory:
            wanted.target = np.ndarray(wanted.shape, wanted.dtype, _native.new_block(wanted.size))


def _lend_gpu_memory(all_wanted: list[Wanted], framework: str | None, device: Any) -> None:
    allocate = _cuda.allocator(framework, device)
    for wanted in all_wanted:
        if allocate and wanted.out is None and wanted.dtype.name != _tensors.FLOAT4:
            wanted.out = _named(wanted, allocate, wanted.shape, wanted.dtype)
        if wanted.out is None or wanted.target is not None:
            continue
        lent = wanted.lent = _cuda.lend(wanted.out)
        if not _tensors.is_torch(wanted.out) and (lent is None or lent.is_read_only):
            raise TypeError(
                f"Cannot fill {wanted.name!r} in `out`: on a GPU it must be writable, and dense in "
                f"C order"
            )


def _overlapping(batch: list[Wanted]) -> set[int]:
    """The positions of the targets on a GPU that share memory, as tied weights do."""
    spans = [(w.lent.ordinal, w.lent.address, w.lent.end, i) for i, w in enumerate(batch) if w.lent]
    found, reach, furthest = set[int](), (-1, 0), 0
    for ordinal, start, end, at in sorted(spans):
        if (ordinal, start) < reach:
            found |= {at, furthest}
        if (ordinal, end) > reach:
            reach, furthest = (ordinal, end), at
    return found


def _fill(handle: Any, batch: list[Wanted]) -> None:
    """Targets that overlap are read one after the other, so that the last wins."""
    late = _overlapping(batch)
    together = [w for at, w in enumerate(batch) if at not in late and not w.is_covered]
    for group in together, *([batch[at]] for at in sorted(late)):
        pairs = tuple((w.view, w.lent.handle if w.lent else w.target) for w in group)
        wait(_native.checkpoint_read(handle, pairs))


def _named(wanted: Wanted, call: Callable[..., Any], *args: Any) -> Any:
    try:
        return call(*args)
    except TypeError as error:
        raise TypeError(f"Cannot load {wanted.name!r}: {error}") from error


def _deliver(wanted: Wanted, convert: Callable[[Any], Any]) -> Any:
    array, wanted.target = wanted.target, None
    if wanted.out is None:
        return _named(wanted, convert, array)
    if wanted.lent is None and _tensors.is_torch(wanted.out) and not wanted.out.is_cpu:
        wanted.out.detach().copy_(_named(wanted, _frameworks.to_torch, array))
    return wanted.out


def read(
    handle: Any, all_wanted: list[Wanted], framework: str | None = None, device: Any = None
) -> Iterator[Any]:
    convert = _frameworks.converter(framework, device)
    _lend_gpu_memory(all_wanted, framework, device)
    to_device = device is not None or any(w.out is not None and w.needs_memory for w in all_wanted)
    for batch in _batches(all_wanted, _ON_HOST if to_device else math.inf):
        numbers = [w for w in batch if not w.dtype.hasobject]
        _allocate(numbers)
        _fill(handle, numbers)
        for wanted in batch:
            if wanted.dtype.hasobject:
                wanted.target = wanted.view.read().result()
        yield from (_deliver(wanted, convert) for wanted in batch)


def mapped(handle: Any, all_wanted: list[Wanted], convert: Callable[[Any], Any]) -> list[Any]:
    owner = wait(_native.checkpoint_map(handle, tuple(wanted.view for wanted in all_wanted)))
    arrays = _native.checkpoint_mapped(owner, len(all_wanted))
    return [_named(w, convert, array) for w, array in zip(all_wanted, arrays, strict=True)]
