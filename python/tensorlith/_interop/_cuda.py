"""Lends tensors on NVIDIA's GPUs to the library, which copies them through pinned buffers."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _dtype, _native
from . import _frameworks, _tensors

_LEGACY_STREAM = 1  # DLPack's number for the default stream, which the library's streams follow.


class Lent(NamedTuple):
    """A dense tensor in C order. The handle keeps its memory."""

    handle: Any
    ordinal: int
    address: int
    shape: tuple[int, ...]
    type_name: str
    is_read_only: bool

    @property
    def end(self) -> int:
        return self.address + math.prod(self.shape) * _dtype.numpy_dtype_of(self.type_name).itemsize


@functools.cache
def _device(ordinal: int) -> Any:
    return _native.device_open_cuda(ordinal)


def lend(tensor: Any) -> Lent | None:
    """None for a tensor that is elsewhere, or that only its own library can copy."""
    ordinal = _tensors.cuda_ordinal(tensor)
    if ordinal is None:
        return None
    current: Any = contextlib.nullcontext()
    if _tensors.is_torch(tensor):
        tensor = _tensors.dense_torch(tensor)
        if tensor.is_neg():
            return None
        current = importlib.import_module("torch").cuda.device(ordinal)
    device = _device(ordinal)
    try:
        with current:
            capsule = _tensors.export(tensor, stream=_LEGACY_STREAM)
        handle, address, shape, strides, name, is_read_only = _native.device_import(device, capsule)
    except BufferError:
        return None
    step = _dtype.numpy_dtype_of(name).itemsize
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and stride != step and 0 not in shape:
            return None
        step *= extent
    return Lent(handle, ordinal, address, shape, name, is_read_only)


def allocator(framework: str | None, device: Any) -> Callable[[Any, np.dtype[Any]], Any] | None:
    """If those arguments of `load` name a GPU for PyTorch: what makes an unset tensor there."""
    if device is None or _frameworks.framework_of(framework, device) != "torch":
        return None
    torch = importlib.import_module("torch")
    if torch.device(device).type != "cuda":
        return None

    def allocate(shape: Any, dtype: np.dtype[Any]) -> Any:
        own = _frameworks.to_torch(np.empty(0, dtype)).dtype
        return torch.empty(shape, dtype=own, device=device)

    return allocate
