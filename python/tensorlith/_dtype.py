"""Data types."""

from __future__ import annotations

import builtins
from typing import Any, TypeAlias

import numpy as np

from . import _json, _native

NAMES = frozenset(_native.dtype_names())

_OWN_SPELLING = {"char": "S1", "byte": "V1", "string": "O", "ustring": "O", "json": "O"}
_PYTHON_TYPES: dict[Any, str] = {str: "ustring", bytes: "string"}


def numpy_dtype_of(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(_OWN_SPELLING.get(name, name))
    except TypeError:
        import ml_dtypes  # Only the types that NumPy lacks need it.

        return np.dtype(getattr(ml_dtypes, name))


def _name_of(spec: DTypeLike) -> str:
    if isinstance(spec, dtype):
        return spec.name
    if isinstance(spec, str) and spec in NAMES:
        return spec
    if isinstance(spec, builtins.type) and spec in _PYTHON_TYPES:
        return _PYTHON_TYPES[spec]
    try:
        converted = np.dtype(spec)
    except TypeError:
        if isinstance(spec, str):
            raise ValueError(f'No TensorStore data type with name: "{spec}"') from None
        raise
    name = {"|S1": "char", "|V1": "byte", "|O": "json"}.get(converted.str, converted.name)
    if converted.name in NAMES:
        name = converted.name
    if name not in NAMES or spec is None:
        raise ValueError(f"No TensorStore dtype corresponding to {spec!r}")
    return name


class dtype:  # noqa: N801
    """The type of an array's elements, from a name, a NumPy type or a Python type."""

    __slots__ = ("_name",)

    def __init__(self, dtype: DTypeLike) -> None:
        self._name = _name_of(dtype)

    @property
    def name(self) -> str:
        """Its name in specs, such as "uint16"."""
        return self._name

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        """The NumPy type of what `read` returns."""
        return numpy_dtype_of(self._name)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The same, under the name that lets NumPy take this object as a type."""
        return self.numpy_dtype

    @property
    def type(self) -> builtins.type[Any]:
        """The Python type of one element."""
        for python_type, name in _PYTHON_TYPES.items():
            if name == self._name:
                return python_type  # type: ignore[no-any-return]
        return self.numpy_dtype.type

    def to_json(self) -> str:
        """The name."""
        return self._name

    def __call__(self, arg: Any) -> Any:
        """Converts a value to this type."""
        return arg if self._name == "json" else self.type(arg)

    def __eq__(self, other: object) -> bool:
        try:
            return self._name == _name_of(other)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f'dtype("{self._name}")'

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self._name,)


DTypeLike: TypeAlias = dtype | str | np.dtype[Any] | type[Any]


def _scalar_to_json(value: np.ndarray[Any, Any]) -> Any:
    if value.dtype.kind == "c":
        return [_scalar_to_json(np.asarray(value.real)), _scalar_to_json(np.asarray(value.imag))]
    item = value.item()
    if item != item and value.tobytes() != np.array(np.nan, value.dtype).tobytes():
        return "0x" + value.tobytes()[::-1].hex()  # A NaN with a payload.
    return item


def fill_to_json(value: Any, of: dtype | None) -> Any:
    """A fill value as JSON. Dimensions along which it merely repeats are cut to size 1."""
    array = np.asarray(value)
    if of is not None and of.numpy_dtype != array.dtype:
        if isinstance(value, np.ndarray):
            array = value.astype(of.numpy_dtype, casting="safe")
        else:
            array = np.array(
                value.item() if isinstance(value, np.generic) else value, of.numpy_dtype
            )
    array = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    while array.ndim and array.shape[0] == 1:
        array = array[0, ...]
    return _scalar_to_json(array) if array.ndim == 0 else [_nested(row) for row in array]


def _nested(array: Any) -> Any:
    array = np.asarray(array)
    return [_nested(row) for row in array] if array.ndim else _scalar_to_json(array)


def _values(json: Any, of: dtype) -> Any:
    if isinstance(json, list):
        values = [_values(entry, of) for entry in json]
        is_pair = of.numpy_dtype.kind == "c" and len(json) == 2 and np.isrealobj(values[0])
        return complex(*values) if is_pair and np.ndim(values[0]) == 0 else values
    if isinstance(json, str) and json.startswith("0x"):
        part = np.empty((), of.numpy_dtype).real.dtype
        return np.frombuffer(int(json, 16).to_bytes(part.itemsize, "little"), part)[0]
    return float(json) if isinstance(json, str) else json


def fill_from_json(json: Any, of: dtype | None) -> np.ndarray[Any, Any] | None:
    """The reverse of `fill_to_json`."""
    if json is None:
        return None
    if of is None or of.name in _OWN_SPELLING:
        array = np.array(json)
    else:
        array = np.array(_values(json, of), of.numpy_dtype)
    array.flags.writeable = False
    return array


def _encode(name: str, value: Any) -> bytes:
    if name == "json":
        return _json.dumps(value).encode()
    expected = str if name == "ustring" else bytes
    if not isinstance(value, expected):
        raise TypeError(f"expected {expected.__name__}, {type(value).__name__} found")
    return value.encode() if isinstance(value, str) else bytes(value)


def _decode(name: str, data: bytes) -> Any:
    if name == "json":
        return _json.loads(data or b"null")
    return data.decode() if name == "ustring" else data


_native.set_hook("numpy_dtype", numpy_dtype_of)
_native.set_hook("encode", _encode)
_native.set_hook("decode", _decode)
