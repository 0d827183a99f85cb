"""Converts between Python values and the JSON text that the library takes."""

import io
import json
import math
import numbers
import operator
import os
from collections.abc import Iterator, KeysView, Sequence, ValuesView
from typing import Any, SupportsIndex

import numpy as np

# Their letters do not tell them apart: float8_e4m3fnuz has "G" too.
LONG_DOUBLES = (np.longdouble, np.clongdouble)


def printable(text: str) -> str:
    """Spells out what a terminal would act on or hide."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def path_text(path: str | bytes | os.PathLike[Any]) -> str:
    """The JSON string for the bytes that name `path` in the file system, whatever the locale."""
    return os.fsencode(path).decode(errors="surrogateescape")


def _holds_times(of: np.dtype[Any]) -> bool:
    return of.kind in "Mm" or any(_holds_times(of[name].base) for name in of.names or ())


def _from_numpy(value: Any) -> Any:
    """`tolist` alone would give some times as bare numbers, and long doubles as they are."""
    if _holds_times(value.dtype):
        raise TypeError(f"JSON has no type for {value.dtype}: convert it to text or to a number")
    if value.dtype.type in LONG_DOUBLES:
        near = value.astype(float if value.dtype.char == "g" else complex)
        if not np.array_equal(near, value, equal_nan=True):
            raise ValueError(f"JSON's numbers cannot hold {value!r}")
        return near.tolist()
    return value.tolist()


def _plain(value: Any) -> Any:
    # The `to_json` of pandas gives text, with ten digits.
    if hasattr(value, "to_json") and not hasattr(value, "isna"):
        return value.to_json()
    if isinstance(value, np.ndarray | np.generic):
        return _from_numpy(value)
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, os.PathLike | bytes):
        return path_text(value)
    if isinstance(value, io.IOBase):
        raise TypeError(f"An open file, {type(value).__name__}, is not read: give its path or URL")
    if isinstance(value, Sequence | KeysView | ValuesView | Iterator):
        return list(value)
    if isinstance(value, SupportsIndex) and not hasattr(value, "shape"):
        return operator.index(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


_encoder = json.JSONEncoder(default=_plain, separators=(",", ":"))


def dumps(value: Any) -> str:
    """JSON text for plain data, NumPy values, paths, and anything with `to_json`."""
    return _encoder.encode(value)


def _plain_data(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else _plain(value)


_data_encoder = json.JSONEncoder(default=_plain_data, separators=(",", ":"))


def dumps_data(value: Any) -> str:
    """The same for what is stored. Bytes must be UTF-8, since they are no paths."""
    return _data_encoder.encode(value)


loads = json.loads
_WIDTH = 80


def _compact(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_compact(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_compact, value)) + "]"
    return "null" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _lines(value: Any, indent: str, before: str, after: str) -> Iterator[str]:
    line = f"{indent}{before}{_compact(value)}{after}"
    width = len(line) + len(indent) // 2 - 1 if indent else len(line) - len(before + after)
    if width <= _WIDTH or not value or not isinstance(value, dict | list):
        yield line
        return
    is_object = isinstance(value, dict)
    yield indent + before + ("{" if is_object else "[")
    for key in sorted(value) if is_object else range(len(value)):
        yield from _lines(value[key], indent + "  ", f"{key!r}: " if is_object else "", ",")
    yield indent + ("}" if is_object else "]") + after


def show(name: str, value: Any) -> str:
    """`name(value)`, with sorted members, broken into lines where it is too wide."""
    return "\n".join(_lines(value, "", f"{name}(", ")"))
