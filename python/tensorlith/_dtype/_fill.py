"""Hands fill values to the library, which spells them as JSON and reads them back."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _native
from .._marshal import _json
from . import dtype
from ._convert import as_ndarray, convert


def fill_to_json(value: Any, of: dtype | None) -> Any:
    """A fill value as JSON. Dimensions along which it merely repeats are cut to size 1."""
    array = as_ndarray(value) if of is None else convert(value, of)
    if of is None and array.dtype.kind in "Mm" and not np.isnat(array).all():
        raise TypeError("A time as `fill_value` needs `dtype`, which gives its unit")
    array = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    if array.dtype.type in _json.LONG_DOUBLES:  # The library has no long double.
        return array
    # Objects go in a type of their own, since "" and 0 serve for bytes and for text alike.
    are_bytes = array.dtype == object and all(isinstance(x, bytes) for x in array.flat)
    own = dtype(bytes if are_bytes else array.dtype)
    return _json.loads(_native.fill_value_json(convert(array, own), own.name))


def fill_from_json(json: Any, of: dtype | None) -> np.ndarray[Any, Any] | None:
    """The reverse of `fill_to_json`."""
    if json is None:
        return None
    if of is None or of.name == "json":
        array = np.array(json)
    else:
        array = _native.fill_value_parse(_json.dumps(json), of.name)
    array.flags.writeable = False
    return array
