"""The guard for other libraries' tensors: ndarrays over their memory, or a TypeError."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _dtype, _native

Array: TypeAlias = np.ndarray[Any, Any]

# PyTorch keeps two of these in a byte, along the last dimension.
FLOAT4 = "float4_e2m1fn"
FLOAT4_PAIRS = "float4_e2m1fn_x2"

_DLPACK_VERSION = (1, 1)
_HOST_DEVICES = (1, 3, 11)  # The CPU, and memory that is pinned for CUDA or ROCm.
_CUDA_DEVICE = 2
_IMMUTABLE = ("jax", "jaxlib", "pyarrow", "tensorflow")
_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)  # What libraries raise to say no.


def is_tensor(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__") or isinstance(value, np.generic)


def is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def dense_torch(tensor: Any) -> Any:
    """The tensor without its gradient, if its storage holds its elements."""
    torch, kind = sys.modules["torch"], type(tensor)
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"a {kind.__name__} does not hold its own elements; use a plain tensor")
    if tensor.is_meta:
        raise TypeError("a meta tensor has no memory")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError("sparse, nested and quantized tensors are not supported")
    tensor = tensor.detach()
    span = count = tensor.numel()
    if not tensor.is_contiguous():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((extent - 1) * step for extent, step in steps)
    needed = (tensor.storage_offset() + span) * tensor.element_size()
    if count and tensor.untyped_storage().nbytes() < needed:
        raise TypeError("the tensor's storage has been freed")
    return tensor


def cuda_ordinal(tensor: Any) -> int | None:
    """The number of the NVIDIA GPU that has a mutable tensor, if one does."""
    if is_torch(tensor):
        is_nvidia = tensor.is_cuda and not sys.modules["torch"].version.hip
        return int(tensor.device.index) if is_nvidia else None
    if isinstance(tensor, np.ndarray | np.generic | _native.Array):
        return None
    if library_of(tensor) in _IMMUTABLE or not hasattr(type(tensor), "__dlpack_device__"):
        return None
    try:
        kind, ordinal = tensor.__dlpack_device__()
    except _REFUSALS:
        return None
    return int(ordinal) if kind == _CUDA_DEVICE else None


def export(tensor: Any, stream: int | None = None, **options: Any) -> Any:
    """Its DLPack capsule."""
    on_stream = {} if stream is None else {"stream": stream}
    try:
        return tensor.__dlpack__(max_version=_DLPACK_VERSION, **on_stream, **options)
    except TypeError:  # It predates DLPack 1, and cannot say whether it may be written.
        return tensor.__dlpack__(**on_stream)


def _import(tensor: Any, **options: Any) -> Array:
    in_torch = is_torch(tensor)
    if in_torch and tensor.is_cpu:
        # The method would repeat the callers' checks, which takes longer than the export.
        capsule = sys.modules["torch"].to_dlpack(tensor)
    elif tensor.__dlpack_device__()[0] in _HOST_DEVICES:
        capsule = export(tensor, **options)
    else:
        raise TypeError("the tensor is not in the CPU's memory")
    array: Array = _native.dlpack_import(capsule, in_torch)
    return array


def _read_torch(tensor: Any) -> Array:
    tensor = dense_torch(tensor).cpu().resolve_conj().resolve_neg()
    if str(tensor.dtype) != f"torch.{FLOAT4_PAIRS}":
        return _import(tensor)
    pairs = np.atleast_1d(tensor.view(sys.modules["torch"].uint8).numpy())
    both: Array = np.stack([pairs & 15, pairs >> 4], -1).reshape(
        *pairs.shape[:-1], 2 * pairs.shape[-1]
    )
    return both.view(_dtype.numpy_dtype_of(FLOAT4))


def _read_foreign(tensor: Any) -> Array:
    if is_torch(tensor):
        return _read_torch(tensor)
    if library_of(tensor) == "pyarrow" and getattr(tensor, "null_count", False):
        return np.fromiter(tensor.to_pylist(), object)  # NumPy would make floats of integers.
    try:
        return _import(tensor)
    except Exception:
        if not hasattr(type(tensor), "__array__"):
            raise
    array: Array = np.asanyarray(tensor)  # It is on a device, or has a type that DLPack lacks.
    return array


def unmasked(array: Any) -> Array:
    """A plain ndarray of an ndarray's subclass, or of a scalar."""
    mask = getattr(array, "_mask", None)
    if mask is not None and np.ascontiguousarray(mask).view(bool).any():
        raise TypeError("Masked elements cannot be stored: use `filled` to give them a value")
    return np.asarray(array)


def source_of(tensor: Any) -> Array:
    """The elements of a tensor in the CPU's memory, without a copy if they are there."""
    if isinstance(tensor, np.ndarray | np.generic):
        return unmasked(tensor)
    if isinstance(tensor, _native.Array):
        return np.asarray(tensor)
    try:
        return unmasked(_read_foreign(tensor))
    except _REFUSALS as error:
        raise TypeError(f"Cannot read the {type(tensor).__name__}: {error}") from error


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], item_size: int) -> bool:
    """Whether elements may share memory. It is false for every view made by slicing."""
    if 0 in shape:
        return False
    span = item_size
    for step, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and step < span:
            return True
        span += (extent - 1) * step
    return False


def _address(array: Array) -> int:
    return array.ctypes.data


def _check_distinct(shape: Sequence[int], strides: Sequence[int], item_size: int) -> None:
    if overlaps_itself(shape, strides, item_size):
        raise TypeError("its elements share memory, as those of a broadcast view do")


def _fillable_torch(out: Any, on_device: bool) -> Array | None:
    out = dense_torch(out)
    if out.is_conj() or out.is_neg():
        raise TypeError("it is a conjugate or negative view")
    if on_device and not out.is_cpu:
        _check_distinct(out.shape, out.stride(), 1)
        return None
    return _import(out, copy=False)


def _fillable(out: Any, on_device: bool) -> Array | None:
    if not is_tensor(out):
        raise TypeError("it is no NumPy array or DLPack tensor")
    if isinstance(out, np.generic | _native.Array) or library_of(out) in _IMMUTABLE:
        raise TypeError("its memory is read-only")
    if isinstance(out, np.ndarray) and hasattr(out, "_mask"):
        raise TypeError("its mask would hide what is read")
    if on_device and cuda_ordinal(out) is not None:
        return None
    array = np.asarray(out) if isinstance(out, np.ndarray) else _import(out, copy=False)
    if not array.flags.writeable:
        raise TypeError("its memory is read-only")
    is_exported = array.size and not isinstance(out, np.ndarray)
    if is_exported and _address(_import(out, copy=False)) != _address(array):
        raise TypeError("it exports a copy of its memory")
    return array


def target_of(out: Any, what: str = "`out`", on_device: bool = False) -> Array | None:
    """The ndarray through which `out` is filled. Errors call it `what`.

    With `on_device`, a tensor on a GPU gives None.
    """
    try:
        array = (_fillable_torch if is_torch(out) else _fillable)(out, on_device)
        if array is not None and not array.flags.c_contiguous:
            _check_distinct(array.shape, array.strides, array.itemsize)
    except _REFUSALS as error:
        raise TypeError(f"Cannot fill {what}, a {type(out).__name__}: {error}") from error
    return array


_native.set_hook("target_of", target_of)
