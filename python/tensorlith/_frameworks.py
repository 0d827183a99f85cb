"""Converts between the tensors of PyTorch or JAX and ndarrays. Neither is imported unasked."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from . import _dtype, _native

Array: TypeAlias = np.ndarray[Any, Any]

# PyTorch keeps two of these in a byte, along the last dimension.
_FLOAT4 = "float4_e2m1fn"
_PAIRS = "float4_e2m1fn_x2"


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hasattr(type(value), "__dlpack__")


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def type_name(dtype: Any) -> str:
    """Our name for a data type, which may also be PyTorch's."""
    if type(dtype).__module__ == "torch":
        return _dtype.dtype(str(dtype).removeprefix("torch.").removesuffix("_x2")).name
    return _dtype.dtype(dtype).name


def _from_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    tensor = tensor.detach()
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_meta:
        raise TypeError("only dense tensors that hold their own data are supported")
    tensor = tensor.cpu().resolve_conj().resolve_neg()
    if str(tensor.dtype) != f"torch.{_PAIRS}":
        return _native.dlpack_source(tensor)
    pairs = np.atleast_1d(tensor.view(torch.uint8).numpy())
    both = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])
    return both.view(_dtype.numpy_dtype_of(_FLOAT4))


def to_numpy(tensor: Any) -> tuple[Array, str]:
    """The elements in the CPU's memory, without a copy if they are there, and their type's name."""
    if isinstance(tensor, np.ma.MaskedArray):
        raise TypeError("its mask would be lost")
    array = np.asarray(_from_torch(tensor) if is_torch(tensor) else _native.dlpack_source(tensor))
    if array.dtype.hasobject:
        raise TypeError("it holds objects, or strings of any length")
    name = _dtype.dtype(array.dtype).name
    return array.astype(_dtype.numpy_dtype_of(name), copy=False), name


def to_torch(array: Array, device: Any = None) -> Any:
    torch = importlib.import_module("torch")
    name = array.dtype.name
    if name == _FLOAT4 and array.ndim and array.shape[-1] % 2 == 0:
        bits = array.view(np.uint8)
        array, name = bits[..., 0::2] | bits[..., 1::2] << 4, _PAIRS
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype) or name in ("int2", "int4"):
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


def converter(framework: str | None, device: Any) -> Callable[[Array], Any]:
    """What makes a tensor of the framework, on the device, from an ndarray that it may keep."""
    if framework is None and device is not None:
        framework = "jax" if type(device).__module__.startswith("jax") else "torch"
    if framework in ("torch", "pt"):
        return lambda array: to_torch(array, device)
    if framework == "jax":
        return lambda array: _to_jax(array, device)
    if framework not in (None, "numpy", "np"):
        raise ValueError(f'`framework` must be "numpy", "torch" or "jax", not {framework!r}')
    if device not in (None, "cpu"):
        raise ValueError(f"NumPy has no device {device!r}")
    return lambda array: array
