"""The operations that every class with an index space has."""

from __future__ import annotations

import math
from typing import Any, Self

from . import _native
from ._dim import RawDim
from ._expression import MODES, Brackets, DimSelectionLike, d


class HasDomain:
    """Has dimensions, which can be moved and renamed."""

    __slots__ = ()

    def _transform(self) -> _native.TransformHandle:
        raise NotImplementedError

    def _with_transform(self, transform: _native.TransformHandle) -> Self:
        raise NotImplementedError

    def _index_by(self, key: Any) -> Self:
        """Applies a transform, a domain or a dimension expression."""
        return self._with_transform(key._apply_to(self._transform()))

    def _dims(self) -> tuple[RawDim, ...]:
        return _native.transform_dims(self._transform())

    def _find_dims(self, selection: DimSelectionLike) -> tuple[int, ...]:
        """Outside a dimension expression, a bad selection is a ValueError."""
        try:
            return tuple(_native.transform_find_dims(self._transform(), d[selection]._selection))
        except IndexError as error:
            raise ValueError(*error.args) from None

    def _on_all(self, name: str) -> Brackets[Self]:
        return Brackets(self, name, lambda key: self._index_by(getattr(d[:], name)[key]))

    @property
    def origin(self) -> tuple[int, ...]:
        """The first position of each dimension."""
        return tuple(dim[0] for dim in self._dims())

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
        return tuple(dim[1] - dim[0] for dim in self._dims())

    @property
    def size(self) -> int:
        """The number of positions, or 2**63 - 1 if there are more."""
        return min(math.prod(self.shape), 2**63 - 1)

    @property
    def T(self) -> Self:  # noqa: N802
        """The same with its dimensions reversed."""
        return self.transpose()

    def transpose(self, axes: DimSelectionLike | None = None) -> Self:
        """The same with its dimensions in the order `axes`, or reversed."""
        chosen = d[::-1] if axes is None else d[axes]
        rank = len(self._dims())
        if len(self._find_dims(chosen)) != rank:
            raise ValueError(f"{chosen} is not a valid dimension permutation for rank {rank}")
        return self._index_by(chosen.transpose[:])

    @property
    def label(self) -> Brackets[Self]:
        """Names every dimension: `x.label["y", "x"]`."""
        return self._on_all("label")

    @property
    def translate_to(self) -> Brackets[Self]:
        """Gives every dimension a new origin: `x.translate_to[0]`."""
        return self._on_all("translate_to")

    @property
    def translate_by(self) -> Brackets[Self]:
        """Adds offsets to the positions."""
        return self._on_all("translate_by")

    @property
    def translate_backward_by(self) -> Brackets[Self]:
        """Subtracts offsets from the positions."""
        return self._on_all("translate_backward_by")

    @property
    def mark_bounds_implicit(self) -> Brackets[Self]:
        """Makes the bounds implicit or explicit: `[True]`, or `[lower:upper]`."""
        return self._on_all("mark_bounds_implicit")


class Indexable(HasDomain):
    """Can be indexed as an array is: TensorStore, Spec, Schema and IndexTransform."""

    __slots__ = ()
    __iter__ = None

    def _index(self, key: Any, mode: str) -> Self:
        return self._with_transform(
            _native.transform_index(self._transform(), key, MODES.index(mode))
        )

    def __getitem__(self, key: Any) -> Self:
        return self._index_by(key) if hasattr(key, "_apply_to") else self._index(key, "")

    @property
    def oindex(self) -> Brackets[Self]:
        """Indexes so that each array applies on its own."""
        return Brackets(self, "oindex", lambda key: self._index(key, "oindex"))

    @property
    def vindex(self) -> Brackets[Self]:
        """Indexes so that arrays broadcast together, and their dimensions come first."""
        return Brackets(self, "vindex", lambda key: self._index(key, "vindex"))
