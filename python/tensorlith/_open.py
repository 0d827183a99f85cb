"""Opening and creating arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import _dtype, _flags, _json, _native
from ._array import TensorStore
from ._context import Context, handle_of
from ._future import Future


def open(
    spec: Any,
    *,
    read: bool | None = None,
    write: bool | None = None,
    open: bool | None = None,
    create: bool | None = None,
    delete_existing: bool | None = None,
    assume_metadata: bool | None = None,
    context: Context | None = None,
    dtype: _dtype.DTypeLike | None = None,
    shape: Sequence[int] | None = None,
    fill_value: Any = None,
) -> Future[TensorStore]:
    """Opens or creates the array at a path, a URL or a JSON spec."""
    known = None if dtype is None else _dtype.dtype(dtype)
    schema = {
        "dtype": known,
        "domain": None if shape is None else {"shape": shape},
        "fill_value": None if fill_value is None else _dtype.fill_to_json(fill_value, known),
    }
    text = _native.spec_update(_json.dumps(spec), _json.dumps({"schema": schema}))
    flags = _flags.pack(read, write, open, create, delete_existing, assume_metadata)
    return _native.array_open(text, flags, handle_of(context))


def create(spec: Any, **options: Any) -> Future[TensorStore]:
    """Creates an array: `open(spec, create=True, ...)`."""
    return open(spec, create=True, **options)
