"""Data types."""

from __future__ import annotations

import builtins
import functools
from typing import Any, TypeAlias

import numpy as np

from .. import _native
from .._marshal import _json

NAMES = frozenset(_native.dtype_names())

_OWN_SPELLING = {"char": "S1", "byte": "V1", "string": "O", "ustring": "O", "json": "O"}
_PYTHON_TYPES: dict[Any, str] = {str: "ustring", bytes: "string"}


@functools.cache
def numpy_dtype_of(name: str) -> np.dtype[Any]:
    if name.startswith("["):
        return _numpy_struct(_json.loads(name))
    try:
        return np.dtype(_OWN_SPELLING.get(name, name))
    except TypeError:
        import ml_dtypes  # Only the types that NumPy lacks need it.

        scalar: builtins.type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)


def _numpy_struct(fields: list[Any]) -> np.dtype[Any]:
    return np.dtype(
        [
            (name, numpy_dtype_of(of) if isinstance(of, str) else _numpy_struct(of), *shape)
            for name, of, *shape in fields
        ]
    )


def _describe(of: np.dtype[Any]) -> Any:
    """A type as the library takes it: a name, or a list of fields."""
    if of.names is not None:
        fields = [(name, of[name]) for name in of.names]
        return [[name, _describe(f.base), *([f.shape] if f.shape else [])] for name, f in fields]
    if of.name in NAMES or of.kind in "Mm" or of.subdtype:
        return of.name
    if of.kind in "SUV" and of.itemsize:
        return of.str[1:]
    return {"O": "json", "T": "ustring", "U": "ustring", "S": "string"}.get(of.kind, of.name)


@functools.cache
def _canonical(description: str) -> str:
    name: str = _json.loads(_native.schema_combine(f'[{{"dtype":{description}}}]'))["dtype"]
    return name


def _name_of(spec: DTypeLike) -> str:
    if isinstance(spec, dtype):
        return spec.name
    if isinstance(spec, str) and spec in NAMES:
        return spec
    if isinstance(spec, str) and spec.startswith("["):
        return _canonical(_json.dumps(spec))
    if isinstance(spec, builtins.type) and spec in _PYTHON_TYPES:
        return _PYTHON_TYPES[spec]
    try:
        converted = np.dtype(spec)
    except TypeError:
        if isinstance(spec, str):
            raise ValueError(f'No TensorStore data type with name: "{spec}"') from None
        raise
    name = _describe(converted)
    if isinstance(name, list) or (name not in NAMES and converted.kind in "SUVMm"):
        return _canonical(_json.dumps(name))
    if name not in NAMES or spec is None:
        raise ValueError(f"No TensorStore dtype corresponding to {spec!r}")
    return str(name)


@functools.cache
def name_of_numpy(of: np.dtype[Any]) -> str:
    return _name_of(of)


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
        if self._name not in NAMES:
            return np.array(arg, self.numpy_dtype)[()]
        return arg if self._name == "json" else self.type(arg)

    def __eq__(self, other: object) -> bool:
        try:
            return self._name == _name_of(other)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"dtype({self._name!r})" if '"' in self._name else f'dtype("{self._name}")'

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self._name,)


DTypeLike: TypeAlias = dtype | str | np.dtype[Any] | type[Any] | list[Any]


def _encode(name: str, value: Any) -> bytes:
    """For the elements that the extension cannot encode itself."""
    if name == "json":
        return _json.dumps_data(value).encode()
    expected = "str" if name == "ustring" else "bytes"
    raise TypeError(f"expected {expected}, {type(value).__name__} found")


def _decode(data: bytes) -> Any:
    return _json.loads(data or b"null")


_native.set_hook("numpy_dtype", numpy_dtype_of)
_native.set_hook("encode", _encode)
_native.set_hook("decode", _decode)
