"""The array class."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _flags, _native
from ._dtype import dtype
from ._future import Future
from ._kvstore import KvStore


class TensorStore(_native.Array):
    """A view of an array that may be far larger than memory.

    Indexing makes another view, with no I/O. `read` and `write` return futures.
    """

    __slots__ = ("__weakref__",)
    __iter__ = None

    @property
    def dtype(self) -> dtype:
        """The type of the elements."""
        return dtype(_native.array_parts(self)[0])

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    ndim = rank

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def mode(self) -> str:
        """What the handle may do: "r", "w" or "rw"."""
        return ("", "r", "w", "rw")[_native.array_parts(self)[1]]

    @property
    def kvstore(self) -> KvStore | None:
        """The store that holds the array."""
        handle = _native.array_parts(self)[3]
        return None if handle is None else KvStore(handle)

    def resize(
        self,
        inclusive_min: Sequence[int | None] | None = None,
        exclusive_max: Sequence[int | None] | None = None,
        resize_metadata_only: bool = False,
        resize_tied_bounds: bool = False,
        expand_only: bool = False,
        shrink_only: bool = False,
    ) -> Future[TensorStore]:
        """Moves the array's bounds, and gives a view with the new ones. None leaves a bound alone.

        What is cut off is erased, unless `resize_metadata_only` is set.
        """
        flags = _flags.pack(resize_metadata_only, resize_tied_bounds, expand_only, shrink_only)
        return _native.array_resize(self, inclusive_min, exclusive_max, flags)

    def resolve(
        self, fix_resizable_bounds: bool = False, batch: object = None
    ) -> Future[TensorStore]:
        """Gives the view with its bounds brought up to date."""
        return _native.array_resolve(self, fix_resizable_bounds)

    def __array__(
        self, dtype: Any = None, copy: bool | None = None, context: object = None
    ) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("A TensorStore cannot be viewed as a NumPy array without a copy")
        return np.asarray(self.read().result(), dtype)


_native.set_hook("array_type", TensorStore)
