"""Index domains: boxes of positions."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any, overload

from . import _native
from ._dim import Dim, RawDim, as_text, inf
from ._expression import DimExpression, DimSelection, flatten_selection, is_many
from ._indexable import HasDomain
from ._marshal import _json

MAX_RANK = 32
Integers = Iterable[int] | None
Flags = Iterable[bool] | None
Labels = Iterable[str | bytes | None] | None


def build_dims(rank: int | None, prefix: str, **given: Iterable[Any] | None) -> tuple[RawDim, ...]:
    """Dimensions from lists such as `shape`, whose names in messages start with `prefix`."""
    lists = {name: list(values) for name, values in given.items() if values is not None}
    ends = [name for name in ("exclusive_max", "inclusive_max", "shape") if name in lists]
    if len(ends) > 1:
        raise ValueError(f"Cannot specify both `{prefix}{ends[0]}` and `{prefix}{ends[1]}`")
    for name, values in lists.items():
        rank = len(values) if rank is None else rank
        if len(values) != rank:
            raise ValueError(
                f"Rank specified by `{prefix}{name}` ({len(values)}) does not match rank {rank}"
            )
    if rank is None:
        raise ValueError(f"Must specify `{prefix}rank`")
    rank = operator.index(rank)
    if not 0 <= rank <= MAX_RANK:
        raise ValueError(f"Invalid rank: {rank}")
    has_lower = "inclusive_min" in lists or "shape" in lists
    lower = [
        operator.index(x) for x in lists.get("inclusive_min", [0 if has_lower else -inf] * rank)
    ]
    upper = [operator.index(x) for x in lists[ends[0]]] if ends else [inf + 1] * rank
    if ends == ["shape"]:
        upper = [
            inf + 1 if size == 2 * inf + 1 else first + size
            for first, size in zip(lower, upper, strict=True)
        ]
    elif ends == ["inclusive_max"]:
        upper = [last + 1 for last in upper]
    return tuple(
        zip(
            lower,
            upper,
            lists.get("implicit_lower_bounds", [not has_lower] * rank),
            lists.get("implicit_upper_bounds", [not ends] * rank),
            [as_text(label or "") for label in lists.get("labels", [""] * rank)],
            strict=True,
        )
    )


def raw_dims(domain: Iterable[Dim]) -> tuple[RawDim, ...]:
    """The dimensions of an IndexDomain, or of any sequence of Dim."""
    if isinstance(domain, IndexDomain):
        return domain._dims()
    dims = tuple(domain)
    if not all(isinstance(dim, Dim) for dim in dims):
        raise TypeError(f"Expected an IndexDomain or a sequence of Dim, not {dims!r}")
    return tuple(dim._raw() for dim in dims)


class IndexDomain(HasDomain):
    """A box of positions, with a label and implicit or explicit bounds for each dimension.

    Give a rank and lists of bounds, or a list of Dim, or `json=`.
    """

    __slots__ = ("_handle",)

    def __init__(
        self,
        rank: int | Iterable[Dim] | None = None,
        *,
        inclusive_min: Integers = None,
        implicit_lower_bounds: Flags = None,
        exclusive_max: Integers = None,
        inclusive_max: Integers = None,
        shape: Integers = None,
        implicit_upper_bounds: Flags = None,
        labels: Labels = None,
        dimensions: Iterable[Dim] | None = None,
        json: Any = None,
    ) -> None:
        if json is not None:
            self._handle = _native.transform_parse(_json.dumps(json), True)
            return
        if isinstance(rank, Iterable):
            dims = raw_dims(rank)
        elif dimensions is not None:
            dims = raw_dims(dimensions)
        else:
            dims = build_dims(
                rank,
                "",
                inclusive_min=inclusive_min,
                implicit_lower_bounds=implicit_lower_bounds,
                exclusive_max=exclusive_max,
                inclusive_max=inclusive_max,
                shape=shape,
                implicit_upper_bounds=implicit_upper_bounds,
                labels=labels,
            )
        self._handle = _native.transform_create(dims, None)

    @classmethod
    def _of(cls, dims: tuple[RawDim, ...]) -> IndexDomain:
        domain = object.__new__(cls)
        domain._handle = _native.transform_create(dims, None)
        return domain

    def _transform(self) -> _native.TransformHandle:
        return self._handle

    def _with_transform(self, transform: _native.TransformHandle) -> IndexDomain:
        return IndexDomain._of(_native.transform_dims(transform))

    def _apply_to(self, transform: _native.TransformHandle) -> _native.TransformHandle:
        return _native.transform_slice(transform, self._handle)

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self._dims())

    ndim = rank
    inclusive_min = HasDomain.origin

    @property
    def exclusive_max(self) -> tuple[int, ...]:
        """One past the last position of each dimension."""
        return tuple(dim[1] for dim in self._dims())

    @property
    def inclusive_max(self) -> tuple[int, ...]:
        """The last position of each dimension."""
        return tuple(dim[1] - 1 for dim in self._dims())

    @property
    def implicit_lower_bounds(self) -> tuple[bool, ...]:
        """Whether each lower bound can move."""
        return tuple(dim[2] for dim in self._dims())

    @property
    def implicit_upper_bounds(self) -> tuple[bool, ...]:
        """Whether each upper bound can move."""
        return tuple(dim[3] for dim in self._dims())

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each dimension, or ""."""
        return tuple(dim[4] for dim in self._dims())

    @property
    def index_exp(self) -> tuple[slice, ...]:
        """The slices that select this box from a NumPy array."""
        if any((lower != -inf and lower < 0) or upper < 0 for lower, upper, *_ in self._dims()):
            raise ValueError(
                f"Cannot convert domain {self} with negative bounds to index expression"
            )
        return tuple(
            slice(None if lower == -inf else lower, None if upper > inf else upper)
            for lower, upper, *_ in self._dims()
        )

    def intersect(self, other: Iterable[Dim]) -> IndexDomain:
        """The positions that are in both."""
        return self._with_transform(
            _native.domain_intersect(self._handle, IndexDomain(other)._handle)
        )

    def hull(self, other: Iterable[Dim]) -> IndexDomain:
        """The smallest box around both."""
        return self._with_transform(_native.domain_hull(self._handle, IndexDomain(other)._handle))

    def to_json(self) -> Any:
        """The JSON form."""
        return _json.loads(_native.transform_json(self._handle, True))

    @overload
    def __getitem__(self, key: int | str | bytes) -> Dim: ...
    @overload
    def __getitem__(
        self, key: slice | tuple[Any, ...] | list[Any] | DimExpression | HasDomain
    ) -> IndexDomain: ...
    def __getitem__(self, key: Any) -> Dim | IndexDomain:
        """One dimension, some of them, or the result of an expression, a domain or a transform."""
        if hasattr(key, "_apply_to") and not isinstance(key, DimSelection):
            return self._index_by(key)
        dims = self._dims()
        if isinstance(key, slice | DimSelection) or is_many(key):
            return IndexDomain._of(tuple(dims[i] for i in self._find_dims(key)))
        (found,) = _native.transform_find_dims(self._handle, tuple(flatten_selection(key)))
        return Dim._of(dims[found])

    def __len__(self) -> int:
        return self.rank

    def __iter__(self) -> Iterator[Dim]:
        return map(Dim._of, self._dims())

    def __eq__(self, other: object) -> bool:
        return self._dims() == other._dims() if isinstance(other, IndexDomain) else NotImplemented

    def __repr__(self) -> str:
        return "{ " + ", ".join(map(str, self)) + " }"

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexDomain._of, (self._dims(),)
