"""Reads and writes n-dimensional arrays far larger than memory."""

from . import _dispatch, _dtype, _native  # noqa: F401
from ._array import TensorStore
from ._context import Context
from ._dtype import dtype
from ._errors import NotFoundError
from ._future import Future, Promise, WriteFutures
from ._kvstore import KvStore
from ._open import create, open

__version__ = _native.VERSION
newaxis = None
globals().update({name: dtype(name) for name in _dtype.NAMES})

__all__ = [
    "Context",
    "Future",
    "KvStore",
    "NotFoundError",
    "Promise",
    "TensorStore",
    "WriteFutures",
    "create",
    "dtype",
    "open",
]
