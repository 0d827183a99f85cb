"""Spells fill values as JSON, and reads them back."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from . import dtype
from ._convert import as_ndarray, convert


def _in_base64(data: bytes) -> Any:
    return {"base64": base64.b64encode(data).decode()}


def _is_raw(of: np.dtype[Any]) -> bool:
    return issubclass(of.type, np.void) and of.names is None


def _scalar_to_json(value: np.ndarray[Any, Any]) -> Any:
    if value.dtype.names:
        fields = {name: value[name] for name in value.dtype.names}
        return {
            name: _in_base64(field.tobytes()) if field.ndim else _scalar_to_json(field)
            for name, field in fields.items()
        }
    if value.dtype.kind in "Mm":
        return int(value.astype(np.int64))
    if value.dtype.kind == "c":
        return [_scalar_to_json(np.asarray(value.real)), _scalar_to_json(np.asarray(value.imag))]
    item = value.item()
    if isinstance(item, bytes):
        return item.decode() if item.isascii() and not _is_raw(value.dtype) else _in_base64(item)
    is_nan = value.dtype.kind != "O" and item != item
    if is_nan and value.tobytes() != np.array(np.nan, value.dtype).tobytes():
        return "0x" + value.tobytes()[::-1].hex()  # A NaN with a payload.
    return item


def fill_to_json(value: Any, of: dtype | None) -> Any:
    """A fill value as JSON. Dimensions along which it merely repeats are cut to size 1."""
    array = as_ndarray(value) if of is None else convert(value, of)
    if of is None and array.dtype.kind in "Mm" and not np.isnat(array).all():
        raise TypeError("A time as `fill_value` needs `dtype`, which gives its unit")
    array = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    while array.ndim and array.shape[0] == 1:
        array = array[0, ...]
    return _scalar_to_json(array) if array.ndim == 0 else [_nested(row) for row in array]


def _nested(array: Any) -> Any:
    array = np.asarray(array)
    return [_nested(row) for row in array] if array.ndim else _scalar_to_json(array)


def _bytes(json: Any) -> bytes:
    return json.encode() if isinstance(json, str) else base64.b64decode(json["base64"])


def _record(json: Any, of: np.dtype[Any]) -> Any:
    if isinstance(json, str):
        return np.frombuffer(base64.b64decode(json), of)[0]
    record = np.zeros((), of)
    for name in of.names or ():
        if of[name].shape:
            record[name] = np.frombuffer(_bytes(json[name]), of[name].base).reshape(of[name].shape)
        else:
            record[name] = _values(json[name], of[name])
    return record[()]


def _values(json: Any, of: np.dtype[Any], as_bytes: bool = False) -> Any:
    if isinstance(json, list):
        values = [_values(entry, of, as_bytes) for entry in json]
        is_pair = of.kind == "c" and len(json) == 2 and np.isrealobj(values[0])
        return complex(*values) if is_pair and np.ndim(values[0]) == 0 else values
    if not isinstance(json, str | dict) or of.kind in "UMm":
        return json
    if of.names:
        return _record(json, of)
    if as_bytes or of.kind == "S" or _is_raw(of):
        return _bytes(json)
    if of.kind == "O" or isinstance(json, dict):
        return json
    if json.startswith("0x"):
        part = np.empty((), of).real.dtype
        return np.frombuffer(int(json, 16).to_bytes(part.itemsize, "little"), part)[0]
    return float(json)


def fill_from_json(json: Any, of: dtype | None) -> np.ndarray[Any, Any] | None:
    """The reverse of `fill_to_json`."""
    if json is None:
        return None
    if of is None or of.name == "json":
        array = np.array(json)
    else:
        array = np.array(_values(json, of.numpy_dtype, of.name == "string"), of.numpy_dtype)
    array.flags.writeable = False
    return array
