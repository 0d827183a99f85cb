"""`store.np`: an array under NumPy's rules."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._interop._labelled import values_for

if TYPE_CHECKING:
    from ._array import TensorStore

_VALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


def _classify(term: Any) -> Any:
    """None, Ellipsis, a slice, an int, or an array of integers or booleans."""
    if term is None or term is ... or isinstance(term, slice):
        return term
    if not isinstance(term, bool | np.bool_ | np.ndarray) and hasattr(term, "__index__"):
        return operator.index(term)
    array = np.asarray(term)
    if array.dtype.kind not in "biu" and (array.size or isinstance(term, np.ndarray)):
        raise IndexError(_VALID)
    if array.dtype == bool:
        return array
    return array.astype(np.int64) if array.ndim else int(array)


def _width(term: Any) -> int:
    """How many dimensions a term takes."""
    if isinstance(term, np.ndarray) and term.dtype == bool:
        return term.ndim
    return 0 if term is None or term is ... else 1


def _clamped(term: slice, size: int) -> slice:
    span = range(size)[term]
    if len(span) <= 1:
        return slice(span[0], span[0] + 1) if span else slice(0, 0)
    return slice(span[0], span[-1] + (1 if span.step > 0 else -1), span.step)


def _wrapped(term: Any, axis: int, size: int) -> Any:
    for index in (np.min(term), np.max(term)) if np.size(term) else ():
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return term + size * (term < 0)


def _translate(key: Any, shape: tuple[int, ...]) -> Iterator[Any]:
    """The terms that select from a TensorStore with origin 0 what `key` selects from an ndarray."""
    terms = [_classify(term) for term in (key if isinstance(key, tuple) else (key,))]
    taken = sum(map(_width, terms))
    if taken > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, "
            f"but {taken} were indexed"
        )
    if sum(term is ... for term in terms) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    advanced = any(isinstance(term, np.ndarray) for term in terms)
    axis = 0
    for term in terms:
        extents = shape[axis : axis + _width(term)]
        if isinstance(term, slice):
            yield _clamped(term, extents[0])
        elif isinstance(term, np.ndarray) and term.dtype == bool:
            if term.shape != extents:
                raise IndexError(
                    f"boolean index of shape {term.shape} did not match {extents} from axis {axis}"
                )
            yield term
        elif term is None or term is ...:
            yield term
        else:
            # Beside an array, NumPy counts an integer as one too.
            index = _wrapped(term, axis, extents[0])
            yield np.asarray(index) if advanced else index
        axis += len(shape) - taken if term is ... else _width(term)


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
        return self._store[tuple(_translate(key, self.shape))]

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
