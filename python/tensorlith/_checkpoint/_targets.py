"""The tensors in `out`: which boxes of a stored tensor each needs, and in what memory."""

from __future__ import annotations

import dataclasses
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _dtype, _native
from .._array import TensorStore
from .._interop import _frameworks, _sharded, _tensors


@dataclasses.dataclass(slots=True)
class Target:
    """`value` is a tensor to fill, a DTensor, or what describes a JAX array."""

    value: Any
    converts: bool = False  # Floats take its type, as they do in `load_state_dict`.
    make: Callable[[], Any] | None = None  # For JAX: gives the array, once all has been read.

    def result(self) -> Any:
        return self.make() if self.make else self.value

    def memory(self) -> Any:
        """The tensor that is filled, or None if it is immutable."""
        if _sharded.is_dtensor(self.value):
            return _sharded.local_of(self.value)
        return None if _sharded.is_jax_target(self.value) else self.value

    def requests(self, name: str, view: TensorStore) -> list[tuple[TensorStore, Any]]:
        """Pairs of what to read and the dense tensor to read it into."""
        if _sharded.is_jax_target(self.value):
            return self._for_jax(name, view)
        if not _sharded.is_dtensor(self.value):
            return [(view, self.value)]
        check_fit(name, self.value, view)
        try:
            shards = _sharded.shards_of(self.value)
        except TypeError as error:
            raise TypeError(f"Cannot fill {name!r} in `out`: {error}") from error
        return [(view.np._view(shard.box), shard.data) for shard in shards]

    def _for_jax(self, name: str, view: TensorStore) -> list[tuple[TensorStore, Any]]:
        jax, like = sys.modules["jax"], self.value
        generator = _sharded.generator_of(like)
        check_fit(name, jax.eval_shape(jax.random.key_data, like) if generator else like, view)
        dtype = _dtype.numpy_dtype_of(view.dtype.name)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise TypeError(f"Cannot load {name!r}: JAX would narrow {dtype}; set jax_enable_x64")
        # An array that was never placed may still follow others to their devices.
        sharding = like.sharding if getattr(like, "committed", True) else None
        indexes = sharding.addressable_devices_indices_map(view.shape) if sharding else {None: None}
        blocks: dict[str, tuple[TensorStore, Any]] = {}  # Replicas share one.
        for index in indexes.values():
            if repr(index) not in blocks:
                part = view if index is None else view.np._view(index)
                block = _native.new_block(math.prod(part.shape) * dtype.itemsize)
                blocks[repr(index)] = part, np.ndarray(part.shape, dtype, block)

        def make() -> Any:
            hosts = [blocks[repr(index)][1] for index in indexes.values()]
            if sharding:
                kind, on_one = sharding.memory_kind, jax.sharding.SingleDeviceSharding
                placed = jax.device_put(hosts, [on_one(d, memory_kind=kind) for d in indexes])
                array = jax.make_array_from_single_device_arrays(view.shape, sharding, placed)
            else:
                array = jax.device_put(hosts[0])
            return jax.random.wrap_key_data(array, impl=generator) if generator else array

        self.make = make
        return list(blocks.values())


def check_fit(name: str, out: Any, view: TensorStore) -> None:
    if tuple(out.shape) != view.shape:
        shapes = f"has shape {tuple(out.shape)}, but the tensor has {view.shape}"
        raise ValueError(f"In `out`, {name!r} {shapes}")
    if _frameworks.type_name(out.dtype) != view.dtype.name:
        types = f"has type {out.dtype}, but the tensor has {view.dtype.name}; `dtype` converts"
        raise TypeError(f"In `out`, {name!r} {types}")


def new_tensor(view: TensorStore, in_torch: bool, parameter: Any = None) -> Any:
    """A tensor to read into. An optimizer's state lies as the `parameter` that it belongs to."""
    empty = np.empty(0, _dtype.numpy_dtype_of(view.dtype.name))
    if not in_torch:
        return np.empty(view.shape, empty.dtype)
    torch, dtype = importlib.import_module("torch"), _frameworks.to_torch(empty).dtype
    if _tensors.is_torch(parameter) and tuple(parameter.shape) == view.shape:
        return torch.empty_like(parameter, dtype=dtype, requires_grad=False)
    if _sharded.is_dtensor(parameter) and view.shape:
        dtensors = sys.modules["torch.distributed.tensor"]
        return dtensors.empty(view.shape, dtype=dtype, device_mesh=parameter.device_mesh)
    return torch.empty(view.shape, dtype=dtype, device="cpu")
