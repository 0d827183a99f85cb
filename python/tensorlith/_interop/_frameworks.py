"""Converts between the tensors of PyTorch or JAX and ndarrays. Neither is imported unasked."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _dtype
from . import _tensors
from ._tensors import FLOAT4, FLOAT4_PAIRS, Array


@functools.cache
def _name_of_torch(dtype: Any) -> str:
    return _dtype.dtype(str(dtype).removeprefix("torch.").removesuffix("_x2")).name


def type_name(dtype: Any) -> str:
    """Our name for a data type, which may also be PyTorch's."""
    if type(dtype).__module__ == "torch":
        return _name_of_torch(dtype)
    return _dtype.name_of_numpy(dtype) if isinstance(dtype, np.dtype) else _dtype.dtype(dtype).name


def to_numpy(tensor: Any) -> tuple[Array, str]:
    """The elements in the CPU's memory, without a copy if they are there, and their type's name."""
    if isinstance(tensor, np.ma.MaskedArray):
        raise TypeError("its mask would be lost")
    array = _tensors.source_of(tensor)
    if array.dtype.hasobject:
        raise TypeError("it holds objects, or strings of any length")
    name = _dtype.name_of_numpy(array.dtype)
    return array.astype(_dtype.numpy_dtype_of(name), copy=False), name


@functools.cache
def _own_name(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, which takes longer than making a tensor."""
    return dtype.name


def to_torch(array: Array, device: Any = None) -> Any:
    torch = sys.modules.get("torch") or importlib.import_module("torch")
    name = _own_name(array.dtype)
    if name == FLOAT4 and array.ndim and array.shape[-1] % 2 == 0:
        bits = array.view(np.uint8)
        array, name = bits[..., 0::2] | bits[..., 1::2] << 4, FLOAT4_PAIRS
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype) or name in ("int2", "int4", "uint2", "uint4"):
        raise TypeError(f"PyTorch has no type for {array.dtype}")
    bits = array if array.dtype.isbuiltin == 1 else array.view(f"i{array.itemsize}")
    tensor = torch.from_numpy(bits).view(dtype)
    return tensor if device is None else tensor.to(device)


def _to_jax(array: Array, device: Any) -> Any:
    jax = importlib.import_module("jax")
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise TypeError(f"JAX would narrow {array.dtype}; set jax_enable_x64, or give `dtype`")
    if isinstance(device, str):
        platform, _, number = device.partition(":")
        device = jax.devices(platform)[int(number or 0)]
    return jax.device_put(array, device).block_until_ready()


def framework_of(framework: str | None, device: Any) -> str | None:
    if framework is None and device is not None:
        return "jax" if type(device).__module__.startswith("jax") else "torch"
    return {"pt": "torch", "np": "numpy"}.get(framework or "", framework)


def matches(tensor: Any, framework: str | None, device: Any) -> bool:
    """Whether a tensor that can be filled is what those arguments ask for."""
    framework = framework_of(framework, device)
    if framework != "torch":
        return framework is None or (framework == "numpy" and isinstance(tensor, np.ndarray))
    if not _tensors.is_torch(tensor) or device is None:
        return _tensors.is_torch(tensor)
    wanted, actual = importlib.import_module("torch").device(device), tensor.device
    return wanted.type == actual.type and wanted.index in (None, actual.index or 0)


def converter(framework: str | None, device: Any) -> Callable[[Array], Any]:
    """What makes a tensor of the framework, on the device, from an ndarray that it may keep."""
    framework = framework_of(framework, device)
    if framework == "torch":
        return lambda array: to_torch(array, device)
    if framework == "jax":
        return lambda array: _to_jax(array, device)
    if framework not in (None, "numpy"):
        raise ValueError(f'`framework` must be "numpy", "torch" or "jax", not {framework!r}')
    if device not in (None, "cpu"):
        raise ValueError(f"NumPy has no device {device!r}")
    return lambda array: array
