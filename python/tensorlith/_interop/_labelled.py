"""Prepares a source for one array: pairs named dimensions, applies CF encoding, and converts."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._dtype import _convert
from ._tensors import Array

if TYPE_CHECKING:
    from .._array import TensorStore


def is_xarray(source: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.DataArray | xarray.Variable)


def is_dataset(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("xarray"), "Dataset", ()))


def dimension_names(target: TensorStore, attrs: Mapping[str, Any]) -> list[str]:
    """The labels of a view, completed by the names that xarray keeps in a Zarr v2 attribute."""
    names, stored = list(target.domain.labels), attrs.get("_ARRAY_DIMENSIONS")
    if isinstance(stored, list) and not all(names):
        from .._transform import IndexTransform

        maps = IndexTransform._of(target._transform()).output
        for name, output in zip(stored, maps, strict=False):
            if (d := output.input_dimension) is not None and not names[d]:
                names[d] = name
    return names


def align(values: Any, dims: Sequence[Any], names: Sequence[str], axis: int | None = None) -> Any:
    """Puts the dimensions `dims` of an array in the order of the target's `names`.

    Those that it lacks get extent 1. If it has others too, dimensions pair up by position, and the
    names must not contradict that. `axis` is the dimension of an append, which it may lack.
    """
    if dims and len(set(dims)) == len(dims) and all(dim and dim in names for dim in dims):
        order = [dims.index(name) for name in dict.fromkeys(names) if name in dims]
        if len(set(names) & set(dims)) == sum(name in dims for name in names):
            spread = tuple(slice(None) if name in dims else np.newaxis for name in names)
            return values.transpose(order)[spread]
    paired = list(names)
    if axis is not None and len(dims) == len(names) - 1 and -len(names) <= axis < len(names):
        del paired[axis]
    for dim, name in zip(reversed(dims), reversed(paired), strict=False):
        if dim and name and dim != name and (dim in names or name in dims):
            raise ValueError(
                f"The source has the dimensions {tuple(dims)}, but the array has {tuple(names)}"
            )
    return values


def encoder_for(
    target: TensorStore,
    source: Any,
    wrap: Callable[[Any], Any],
    axis: int | None = None,
    as_literal: bool = False,
    inherited: Mapping[str, Any] | None = None,
) -> tuple[Any, Callable[[Array], Array]]:
    """An xarray variable's data, wrapped and aligned, and what encodes any block of that.

    `inherited` are attributes that hold for the target unless it has its own.
    """
    from ._cf import Encoding

    attrs = {**(inherited or {}), **target.attrs}
    encoding = Encoding.of(target, attrs)
    variable, is_encoded = encoding.accept(source)
    values = align(wrap(variable.data), variable.dims, dimension_names(target, attrs), axis)
    return values, partial(encoding.encode, is_encoded=is_encoded, as_literal=as_literal)


def values_for(
    target: TensorStore,
    source: Any,
    axis: int | None = None,
    as_literal: bool = False,
    inherited: Mapping[str, Any] | None = None,
) -> Array:
    """What to write to `target`, or to append along `axis`. `as_literal` is as for `convert`."""
    if is_xarray(source):
        data, encode = encoder_for(target, source, _convert.as_ndarray, axis, as_literal, inherited)
        return encode(data)
    values = _convert.convert(source, target.dtype, rank=target.rank, as_literal=as_literal)
    if isinstance(source, type(target)):
        return np.asarray(align(values, source.domain.labels, target.domain.labels, axis))
    return values


_native.set_hook("values_for", values_for)
