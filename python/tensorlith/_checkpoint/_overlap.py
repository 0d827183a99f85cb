"""Finds the tensors in `out` that share memory, and so need not all be read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._interop import _cuda, _tensors
from .._interop._tensors import Array

_MOST_WORK = 1 << 16  # For NumPy's exact test of overlap, which can take exponential time.


def _place(name: str, tensor: Any) -> tuple[Any, ...]:
    """What is equal for tensors that are the same elements of the same memory."""
    array = _tensors.target_of(tensor, f"{name!r} in `out`", on_device=True)
    if array is None and not _tensors.is_torch(tensor):
        lent = _cuda.lend(tensor)
        return lent[1:] if lent else (id(tensor),)
    if array is None:
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    return array.size and array.ctypes.data, array.dtype, array.shape, array.strides


def untied(absent: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """The names in `absent` whose tensor is none of those in `present`. None is tied to nothing.

    Models' files hold a tied weight under only one of its names.
    """
    filled = {_place(n, t) for n, t in present.items() if t is not None} if absent else set()
    return [n for n, t in absent.items() if t is None or not filled or _place(n, t) not in filled]


def _bounds(array: Array) -> tuple[int, int]:
    if array.flags.c_contiguous:
        start = array.ctypes.data
        return start, start + array.nbytes
    reach = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(step for step in reach if step < 0)
    return start, start + sum(map(abs, reach)) + array.itemsize


def _layout(array: Array) -> list[tuple[int, int]]:
    steps = zip(array.strides, array.shape, strict=True)
    return [*sorted((abs(step), n) for step, n in steps if n > 1), (array.itemsize, 0)]


def _overlap(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, _MOST_WORK)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def covered(targets: Sequence[tuple[str, Array]]) -> set[int]:
    """The positions of the targets whose memory lies within another's, so that they are not read.

    Of those with the same memory, such as tied weights, the last is read. Targets that overlap only
    in part are a TypeError.
    """
    spans = [(*_bounds(a), at, name, a) for at, (name, a) in enumerate(targets) if a.size]
    spans.sort(key=lambda span: (span[0], -span[1], -span[4].nbytes, -span[2]))
    skipped, reaching = set[int](), list[tuple[int, int, str, Array]]()
    for start, end, at, name, array in spans:
        reaching = [span for span in reaching if span[1] > start]
        for first, last, other_name, other in reaching:
            is_same = (first, last) == (start, end) and _layout(other) == _layout(array)
            if is_same or (end <= last and other.nbytes == last - first):
                skipped.add(at)
                break
            if _overlap(array, other):
                raise TypeError(f"In `out`, {other_name!r} and {name!r} overlap in part")
        else:
            reaching.append((start, end, name, array))
    return skipped
