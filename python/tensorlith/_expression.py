"""Dimension expressions, as in `d["x", "y"][5:10].translate_to[0]`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import Any, Generic, NamedTuple, SupportsIndex, TypeAlias, TypeVar, Union

import numpy as np

from . import _native
from ._dim import as_text

T = TypeVar("T")
DimSpec: TypeAlias = int | str | slice
DimSelectionLike: TypeAlias = Union[SupportsIndex, str, bytes, slice, "DimSelection", Iterable[Any]]
NumpyIndexTerm: TypeAlias = (
    SupportsIndex | slice | EllipsisType | np.ndarray[Any, Any] | Sequence[Any] | None
)
NumpyIndexingSpec: TypeAlias = NumpyIndexTerm | tuple[NumpyIndexTerm, ...]

# In the order of tl_dim_op_kind, and of tl_index_mode.
_KINDS = (
    "",
    "translate_to",
    "translate_by",
    "translate_backward_by",
    "stride",
    "transpose",
    "diagonal",
    "label",
    "mark_bounds_implicit",
)
MODES = ("", "oindex", "vindex")


class Brackets(Generic[T]):
    """An attribute that takes its argument in square brackets."""

    __slots__ = ("_apply", "_name", "_owner")
    __iter__ = None

    def __init__(self, owner: object, name: str, apply: Callable[[Any], T]) -> None:
        self._owner, self._name, self._apply = owner, name, apply

    def __getitem__(self, key: Any) -> T:
        return self._apply(key)

    def __setitem__(self, key: Any, source: Any) -> None:
        if not hasattr(self._owner, "__setitem__"):
            raise TypeError(f"{type(self._owner).__name__} does not support assignment")
        self._apply(key)[...] = source  # type: ignore[index]

    def __repr__(self) -> str:
        return f"{self._owner!r}.{self._name}"


def is_many(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _optional_index(value: Any) -> int | None:
    return None if value is None else operator.index(value)


def _plain_slice(start: Any, stop: Any, step: Any) -> slice:
    return slice(
        _optional_index(start), _optional_index(stop), None if step == 1 else _optional_index(step)
    )


def flatten_selection(selection: Any) -> Iterator[DimSpec]:
    if isinstance(selection, DimSelection):
        yield from selection._selection
    elif isinstance(selection, str | bytes):
        yield as_text(selection)
    elif isinstance(selection, slice):
        yield _plain_slice(selection.start, selection.stop, selection.step)
    elif is_many(selection):
        for part in selection:
            yield from flatten_selection(part)
    else:
        yield operator.index(selection)


def _own_terms(key: Any) -> Iterator[Any]:
    """The terms of a valid key, each in one spelling, and with arrays copied."""
    for term in key if isinstance(key, tuple) else (key,):
        if isinstance(term, slice):
            parts = (term.start, term.stop, term.step)
            count = next((len(part) for part in parts if is_many(part)), 1)
            for i in range(count):
                yield _plain_slice(*(part[i] if is_many(part) else part for part in parts))
        elif term is None or term is ...:
            yield term
        elif isinstance(term, bool | np.bool_ | np.ndarray) or is_many(term):
            array = np.array(term)
            yield array if array.dtype == bool else array.astype(np.int64)
        else:
            yield operator.index(term)


def _text(operand: Any) -> str:
    if isinstance(operand, slice):
        parts = [
            "" if part is None else str(part)
            for part in (operand.start, operand.stop, operand.step)
        ]
        return ":".join(parts).removesuffix(":" if operand.step is None else "")
    if isinstance(operand, np.ndarray) and operand.dtype == bool and operand.ndim:
        # Only the selected positions count, so a mask is shown up to its last one.
        ends = np.argwhere(operand).max(axis=0, initial=-1) + 1
        operand = operand[tuple(slice(end) for end in ends)]
    return "..." if operand is ... else repr(operand)


class _Operation(NamedTuple):
    name: str
    operands: tuple[Any, ...] = ()
    for_each: bool = False

    def lowered(self) -> tuple[int, bool, int, tuple[Any, ...]]:
        if self.name in MODES:
            return 0, self.for_each, MODES.index(self.name), self.operands
        return _KINDS.index(self.name), self.for_each, 0, self.operands

    def __str__(self) -> str:
        if self.name == "diagonal":
            return ".diagonal"
        inside = ",".join(map(_text, self.operands))
        if self.name == "mark_bounds_implicit":
            lower, upper = self.operands
            inside = str(lower) if lower is upper is not None else _text(slice(lower, upper))
        elif (
            len(self.operands) == 1
            and not self.for_each
            and self.name not in ("label", "transpose")
        ):
            inside += ","
        return f"{'.' if self.name else ''}{self.name}[{inside}]"

    def key(self) -> tuple[Any, ...]:
        plain = [
            (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x
            for x in self.operands
        ]
        return self.name, self.for_each, plain


def _operation(name: str, key: Any) -> _Operation:
    if name in MODES:
        _native.transform_index(None, key, 0)
        terms = tuple(_own_terms(key))
        single = not isinstance(key, tuple | EllipsisType) and len(terms) == 1
        many = isinstance(key, slice) and any(map(is_many, (key.start, key.stop, key.step)))
        return _Operation(name, terms, single and not many and not isinstance(terms[0], np.ndarray))
    if name == "transpose":
        return _Operation(name, tuple(flatten_selection(key)))
    if name == "mark_bounds_implicit":
        flags = (key.start, key.stop) if isinstance(key, slice) else (key, key)
        if getattr(key, "step", None) is not None or not all(
            x is None or isinstance(x, int | np.bool_ | np.integer) for x in flags
        ):
            raise TypeError("Expected None, a bool, or a slice of them without a step")
        return _Operation(name, tuple(None if flag is None else bool(flag) for flag in flags))
    values = tuple(key) if is_many(key) else (key,)
    if name != "label":
        return _Operation(name, tuple(map(_optional_index, values)), not is_many(key))
    return _Operation(name, tuple(map(as_text, values)))


class DimExpression:
    """Chosen dimensions, and operations on them. Apply it by indexing: `store[expression]`."""

    __slots__ = ("_operations", "_selection")
    __iter__ = None

    def __init__(
        self, selection: tuple[DimSpec, ...], operations: tuple[_Operation, ...] = ()
    ) -> None:
        self._selection, self._operations = selection, operations

    def _then(self, operation: _Operation) -> DimExpression:
        return DimExpression(self._selection, (*self._operations, operation))

    def _brackets(self, name: str) -> Brackets[DimExpression]:
        return Brackets(self, name, lambda key: self._then(_operation(name, key)))

    def _apply_to(self, transform: _native.TransformHandle) -> _native.TransformHandle:
        if not self._operations:
            raise IndexError("Must specify at least one operation in dimension expression")
        return _native.transform_apply(
            transform, self._selection, tuple(op.lowered() for op in self._operations)
        )

    def __getitem__(self, indices: NumpyIndexingSpec) -> DimExpression:
        return self._then(_operation("", indices))

    @property
    def oindex(self) -> Brackets[DimExpression]:
        """Indexes so that each array applies on its own."""
        return self._brackets("oindex")

    @property
    def vindex(self) -> Brackets[DimExpression]:
        """Indexes so that arrays broadcast together, and their dimensions come first."""
        return self._brackets("vindex")

    @property
    def translate_to(self) -> Brackets[DimExpression]:
        """Gives the dimensions new origins."""
        return self._brackets("translate_to")

    @property
    def translate_by(self) -> Brackets[DimExpression]:
        """Adds offsets to their positions."""
        return self._brackets("translate_by")

    @property
    def translate_backward_by(self) -> Brackets[DimExpression]:
        """Subtracts offsets from their positions."""
        return self._brackets("translate_backward_by")

    @property
    def stride(self) -> Brackets[DimExpression]:
        """Keeps the positions that are multiples of the strides."""
        return self._brackets("stride")

    @property
    def transpose(self) -> Brackets[DimExpression]:
        """Moves the dimensions to the given places; a single number moves them as a run."""
        return self._brackets("transpose")

    @property
    def label(self) -> Brackets[DimExpression]:
        """Names the dimensions."""
        return self._brackets("label")

    @property
    def mark_bounds_implicit(self) -> Brackets[DimExpression]:
        """Makes both bounds implicit or explicit, or with `[lower:upper]` each on its own."""
        return self._brackets("mark_bounds_implicit")

    @property
    def diagonal(self) -> DimExpression:
        """Replaces the dimensions by their diagonal, which comes first."""
        return self._then(_Operation("diagonal"))

    def _key(self) -> tuple[Any, ...]:
        return self._selection, [operation.key() for operation in self._operations]

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, DimExpression) else NotImplemented

    def __repr__(self) -> str:
        selection = ",".join(map(_text, self._selection)) or "()"
        return f"d[{selection}]{''.join(map(str, self._operations))}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._selection, self._operations)


class DimSelection(DimExpression):
    """Chosen dimensions, with no operation yet."""

    __slots__ = ()


class _Chooser:
    """Chooses dimensions by number, label or range: `d[0, "x", 2:4]`."""

    __iter__ = None

    def __getitem__(self, selection: DimSelectionLike) -> DimSelection:
        return DimSelection(tuple(flatten_selection(selection)))


d = _Chooser()
