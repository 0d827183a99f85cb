"""Converts between Python values and the JSON text that the library takes."""

import json
import os
from typing import Any

import numpy as np


def _plain(value: Any) -> Any:
    if hasattr(value, "to_json"):
        return value.to_json()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


_encoder = json.JSONEncoder(default=_plain, separators=(",", ":"))


def dumps(value: Any) -> str:
    """JSON text for plain data, NumPy values, paths, and anything with `to_json`."""
    return _encoder.encode(value)


loads = json.loads
