"""Finds tied weights: tensors that are the same elements of the same memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._interop import _sharded, _tensors


def _of_torch(tensor: Any) -> Any:
    try:
        memory = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride()
    except (RuntimeError, ValueError):  # It has no memory of its own, and will be refused.
        return None
    return (*memory, tensor.dtype, tensor.is_conj(), tensor.is_neg()) if memory[1] else None


def identity_of(tensor: Any) -> Any:
    """What is equal for tied tensors. None if it is never tied, or has no element here."""
    if isinstance(tensor, np.ndarray):
        memory = tensor.ctypes.data, tensor.shape, tensor.strides
        return (*memory, tensor.dtype, type(tensor)) if tensor.size else None
    if _sharded.is_dtensor(tensor):
        local = _of_torch(_sharded.local_of(tensor))
        return local and (local, tensor.shape, tensor.placements, tensor.device_mesh)
    if _tensors.is_torch(tensor):
        return _of_torch(tensor)
    return None if isinstance(tensor, np.generic) or _sharded.generator_of(tensor) else id(tensor)


def first_names(tensors: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """For each tensor with an identity, the first name that it has."""
    first: dict[Any, str] = {}
    identities = ((name, identity_of(tensor)) for name, tensor in tensors)
    return {name: first.setdefault(known, name) for name, known in identities if known}
