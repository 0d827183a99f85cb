"""`store.np`: an array under NumPy's rules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._expression import MODES
from ._interop._labelled import values_for

if TYPE_CHECKING:
    from ._array import TensorStore


def select(store: TensorStore, key: Any, mode: str = "") -> TensorStore:
    """The view that `key` selects under NumPy's rules. `mode` may be "oindex" or "vindex"."""
    return store._with_transform(
        _native.transform_index(store._transform(), key, MODES.index(mode), True)
    )


class NumpyView:
    """An array under NumPy's rules: it starts at 0, negative indices count from the end, and slices
    are clamped. Indexing reads at once, and assigning writes at once. Any source's floats may round
    to a narrower float, but no other value may change."""

    __slots__ = ("_store",)

    def __init__(self, store: TensorStore) -> None:
        self._store = store.resolve(fix_resizable_bounds=True).result().translate_to[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
        return self._store.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the elements."""
        return self._store.dtype.numpy_dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return self._store.rank

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._store.size

    def _view(self, key: Any) -> TensorStore:
        return select(self._store, key)

    def __getitem__(self, key: Any) -> Any:
        values = self._view(key).read().result()
        keeps_array = key is ... or (isinstance(key, tuple) and any(term is ... for term in key))
        return values if values.ndim or keeps_array else values[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, NumpyView):
            value = value._store
        view = self._view(key)
        if isinstance(value, type(view)):
            source = value.label[[""] * value.rank]
            if source.dtype != view.dtype:
                source = _native.array_cast_checked(source, view.dtype.name, None)
            view[...] = source
        else:
            view[...] = values_for(view, value, as_literal=True)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return self._store.__array__(dtype, copy)

    def __repr__(self) -> str:
        return f"<tensorlith NumPy view of shape {self.shape} and type {self.dtype}>"
