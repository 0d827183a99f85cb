"""Arrays made of memory and of other arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar, Unpack
from typing import cast as as_type

import numpy as np

from . import _dtype, _native
from ._array import TensorStore
from ._context import Context, handle_of
from ._dim import as_text
from ._dtype import _convert
from ._interop import _tensors
from ._marshal import _flags, _json
from ._schema import DomainOptions, Schema, SchemaOptions, combine_schemas, schema_parts
from ._spec import Spec
from ._transaction import Transaction, transaction_handle

DownsampleMethod: TypeAlias = Literal["stride", "median", "mode", "mean", "min", "max"]
Base = TypeVar("Base", TensorStore, Spec)


def _shares(values: _tensors.Array, source: Any, given: _tensors.Array | None) -> bool:
    """Whether `given`, the source's own ndarray, was no copy, and `values` is none of that."""
    if given is None or not np.may_share_memory(values, given):
        return False
    return np.may_share_memory(given, _convert.as_ndarray(source))


def array(
    array: Any,
    dtype: _dtype.DTypeLike | None = None,
    *,
    context: Context | None = None,
    copy: bool | None = None,
    write: bool | None = None,
) -> TensorStore:
    """An array in memory.

    It shares the memory of a NumPy array that has the right type, unless `copy` is true. It can be
    written if that can, or if `write` is true, which copies where it must. Strings are copied.
    """
    given = _convert.as_ndarray(array) if _convert.is_container(array) else None
    if dtype is None:
        found = np.asarray(array).dtype if given is None or given.dtype == object else given.dtype
        texts = {"U": "ustring", "S": "char" if found.itemsize == 1 else "string"}
        dtype = texts.get(found.kind) or np.dtype(found)
    wanted = _dtype.dtype(dtype)
    if given is None or wanted.numpy_dtype.kind == "O":
        values = _convert.convert(array if given is None else given, wanted)
    else:
        if _tensors.is_tensor(array):
            _convert.check_types(given.dtype, wanted.numpy_dtype)
        values = _convert.from_array(given, wanted.numpy_dtype)
    repeats = _tensors.overlaps_itself(values.shape, values.strides, values.itemsize)
    must_copy = write and (repeats or not values.flags.writeable)
    if copy is False and (must_copy or (values.size and not _shares(values, array, given))):
        raise ValueError("Unable to avoid copy while creating an array as requested")
    if copy or must_copy:
        values, repeats = values.copy(order="K"), False
    mode = _flags.pack(True, write is not False and values.flags.writeable and not repeats)
    return _native.array_of_memory(values, wanted.name, mode, handle_of(context))


def cast(base: Base, dtype: _dtype.DTypeLike) -> Base:
    """A view, or the spec of one, that converts to another type as a C cast does."""
    if isinstance(base, TensorStore):
        return base.astype(dtype)
    return Spec(base)._wrapped(driver="cast", dtype=_dtype.dtype(dtype))


def downsample(base: Base, downsample_factors: Iterable[int], method: DownsampleMethod) -> Base:
    """A read-only view, or the spec of one, with one element for each window of the base.

    Windows are aligned to coordinate 0, and those at an edge use the elements that exist.
    """
    factors = list(downsample_factors)
    if isinstance(base, TensorStore):
        view = _native.array_downsample(base, factors, method)
        return view._made_by(downsample, base, factors, method)
    return Spec(base)._wrapped(
        driver="downsample", downsample_factors=factors, downsample_method=method
    )


def _layer(layer: Any, mode: int, context: Context | None) -> TensorStore | Spec:
    """A spec is opened when it is first needed, unless its Python store might be gone by then."""
    if isinstance(layer, TensorStore):
        return layer
    spec = Spec(layer)
    if not getattr(spec, "_pins", ()):
        return spec
    flags, handle = mode | spec._open_flags(), spec._bound or handle_of(context)
    return _native.array_open(spec._text, flags, handle).result()


def _combine(
    how: str,
    layers: Iterable[Any],
    axis: int | str,
    mode: int,
    context: Context | None,
    transaction: Transaction | None,
    options: DomainOptions,
) -> TensorStore:
    parsed = [_layer(layer, mode, context) for layer in layers]
    given = tuple(one if isinstance(one, TensorStore) else one._as_layer() for one in parsed)
    axis = as_text(axis) if isinstance(axis, bytes) else axis
    schema = _json.dumps(combine_schemas(*schema_parts(as_type(SchemaOptions, options))))
    view = _native.array_of_layers(
        given, how, axis, mode, handle_of(context), schema, transaction_handle(transaction)
    )
    if any(isinstance(layer, TensorStore) and layer._origin for layer in given):
        same = {"schema": Schema(_json.loads(schema))}
        kept = [one.copy() if isinstance(one, Spec) else one for one in parsed]
        view._origin = partial(_combine, how, kept, axis, mode, context, None, as_type(Any, same))
    return view


def overlay(
    layers: Iterable[TensorStore | Spec],
    *,
    read: bool | None = None,
    write: bool | None = None,
    context: Context | None = None,
    transaction: Transaction | None = None,
    **options: Unpack[DomainOptions],
) -> TensorStore:
    """The layers at their own positions. A later one hides an earlier one, and a gap is an error.

    A layer that is a spec is opened when it is first needed.
    """
    return _combine("overlay", layers, 0, _flags.pack(read, write), context, transaction, options)


def stack(
    layers: Iterable[TensorStore | Spec],
    axis: int = 0,
    *,
    read: bool | None = None,
    write: bool | None = None,
    context: Context | None = None,
    transaction: Transaction | None = None,
    **options: Unpack[DomainOptions],
) -> TensorStore:
    """The layers along a new dimension."""
    return _combine(
        "stack",
        layers,
        operator.index(axis),
        _flags.pack(read, write),
        context,
        transaction,
        options,
    )


def concat(
    layers: Iterable[TensorStore | Spec],
    axis: int | str,
    *,
    read: bool | None = None,
    write: bool | None = None,
    context: Context | None = None,
    transaction: Transaction | None = None,
    **options: Unpack[DomainOptions],
) -> TensorStore:
    """The layers end to end along a dimension, starting where the first does."""
    return _combine("concat", layers, axis, _flags.pack(read, write), context, transaction, options)
