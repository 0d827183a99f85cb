"""One dimension of an index space."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator
from typing import Any, TypeAlias

from . import _native
from ._marshal._json import printable

inf = 2**62 - 1
"""An index that stands for infinity."""

RawDim: TypeAlias = tuple[int, int, bool, bool, str]


def quoted(label: str) -> str:
    return printable(json.dumps(label, ensure_ascii=False))


def interval_text(dim: RawDim) -> str:
    lower = "(-inf" if dim[0] == -inf else f"[{dim[0]}"
    upper = "+inf" if dim[1] == inf + 1 else dim[1]
    return f"{lower}{'*' * dim[2]}, {upper}{'*' * dim[3]})"


def as_text(value: str | bytes) -> str:
    """Where TensorStore takes a name, it takes its UTF-8 bytes too."""
    if not isinstance(value, str | bytes):
        raise TypeError(f"Expected a string, not {type(value).__name__}")
    return value if isinstance(value, str) else value.decode()


def _is_label(value: object) -> bool:
    return isinstance(value, str | bytes)


class Dim:
    """An interval of positions, with a label and with bounds that may be implicit.

    Forms: `Dim(label)`, `Dim(size, label, inclusive_min=)`, `Dim(inclusive_min, exclusive_max)` and
    `Dim(inclusive_min=, inclusive_max=)`. A bound that is left out is infinite and implicit.
    """

    __slots__ = ("_label", "_lower", "_upper", "implicit_lower", "implicit_upper")
    implicit_lower: bool
    implicit_upper: bool
    _label: str

    def __init__(
        self,
        *args: Any,
        implicit_lower: bool | None = None,
        implicit_upper: bool | None = None,
        **given: Any,
    ) -> None:
        if len(args) == 1 and (args[0] is None or _is_label(args[0])) and not given:
            names: tuple[str, ...] = ("label",)
        elif "exclusive_max" in given or (
            len(args) == 2 and not _is_label(args[1]) and (args[1] is not None or "label" in given)
        ):
            names = ("inclusive_min", "exclusive_max")
        else:
            names = ("size", "label")
        positional = dict(zip(names, args, strict=False))
        ends = {"size", "exclusive_max", "inclusive_max"}
        repeated = positional.keys() & given.keys()
        given |= positional
        if (
            len(args) > 2
            or repeated
            or given.keys() - ends - {"inclusive_min", "label"}
            or len(given.keys() & ends) > 1
        ):
            raise TypeError("These arguments do not fit any form of Dim")
        lower = given.get("inclusive_min")
        end = next((given[name] for name in ends & given.keys()), None)
        if lower is None and "size" in given:
            lower = 0
        self._lower = -inf if lower is None else operator.index(lower)
        self._upper = inf + 1
        if end is not None:
            self._upper = (
                operator.index(end) + ("inclusive_max" in given) + self._lower * ("size" in given)
            )
        self.implicit_lower = lower is None if implicit_lower is None else bool(implicit_lower)
        self.implicit_upper = end is None if implicit_upper is None else bool(implicit_upper)
        self.label = given.get("label") or ""
        self._domain()

    @classmethod
    def _of(cls, raw: RawDim) -> Dim:
        dim = object.__new__(cls)
        dim._lower, dim._upper, dim.implicit_lower, dim.implicit_upper, dim._label = raw
        return dim

    def _raw(self) -> RawDim:
        implicit = bool(self.implicit_lower), bool(self.implicit_upper)
        return self._lower, self._upper, *implicit, self._label

    def _domain(self) -> _native.TransformHandle:
        return _native.transform_create((self._raw(),), None)

    @property
    def label(self) -> str:
        """The name, or ""."""
        return self._label

    @label.setter
    def label(self, label: str | bytes) -> None:
        self._label = as_text(label)

    @property
    def inclusive_min(self) -> int:
        """The first position."""
        return self._lower

    @property
    def inclusive_max(self) -> int:
        """The last position."""
        return self._upper - 1

    @property
    def exclusive_min(self) -> int:
        """One before the first position."""
        return self._lower - 1

    @property
    def exclusive_max(self) -> int:
        """One past the last position."""
        return self._upper

    @property
    def size(self) -> int:
        """The number of positions."""
        return self._upper - self._lower

    @property
    def empty(self) -> bool:
        """Whether it has no position."""
        return self._upper == self._lower

    @property
    def finite(self) -> bool:
        """Whether both bounds are finite."""
        return self._lower != -inf and self._upper != inf + 1

    def intersect(self, other: Dim) -> Dim:
        """The positions that are in both."""
        return Dim._of(
            _native.transform_dims(_native.domain_intersect(self._domain(), other._domain()))[0]
        )

    def hull(self, other: Dim) -> Dim:
        """The smallest interval around both."""
        return Dim._of(
            _native.transform_dims(_native.domain_hull(self._domain(), other._domain()))[0]
        )

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        if not self.finite:
            raise ValueError("Cannot iterate over infinite interval")
        return iter(range(self._lower, self._upper))

    def __contains__(self, other: int | Dim) -> bool:
        if isinstance(other, Dim):
            return other.empty or (self._lower <= other._lower and other._upper <= self._upper)
        return self._lower <= operator.index(other) < self._upper and abs(other) < inf

    def __eq__(self, other: object) -> bool:
        return self._raw() == other._raw() if isinstance(other, Dim) else NotImplemented

    def __str__(self) -> str:
        return (f"{quoted(self.label)}: " if self.label else "") + interval_text(self._raw())

    def __repr__(self) -> str:
        has_lower, has_upper = self._lower != -inf, self._upper != inf + 1
        parts = [
            (has_lower, f"inclusive_min={self._lower}"),
            (self.implicit_lower == has_lower, f"implicit_lower={has_lower}"),
            (has_upper, f"exclusive_max={self._upper}"),
            (self.implicit_upper == has_upper, f"implicit_upper={has_upper}"),
            (bool(self.label), f"label={quoted(self.label)}"),
        ]
        return f"Dim({', '.join(text for shown, text in parts if shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim._of, (self._raw(),)
