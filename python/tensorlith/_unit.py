"""Physical units of dimensions."""

from __future__ import annotations

from typing import Any

from . import _native
from ._dim import quoted
from ._marshal import _json


class Unit:
    """A multiple of a unit: `Unit("4nm")`, `Unit(4, "nm")`, `Unit((4, "nm"))` or `Unit(4)`."""

    __slots__ = ("_base_unit", "_multiplier")

    def __init__(
        self,
        multiplier: Any = 1,
        base_unit: str | None = None,
        *,
        unit: Any = None,
        json: Any = None,
    ) -> None:
        given = multiplier if base_unit is None else (multiplier, base_unit)
        given = next(value for value in (json, unit, given) if value is not None)
        given = float(given) if isinstance(given, bool) else given
        number, self._base_unit = _json.loads(_native.unit_normalize(_json.dumps(given)))
        self._multiplier = float(number)

    @property
    def multiplier(self) -> float:
        """The number."""
        return self._multiplier

    @property
    def base_unit(self) -> str:
        """The base unit, or "" for a pure number."""
        return str(self._base_unit)

    def to_json(self) -> Any:
        """`[multiplier, base_unit]`."""
        return [self._multiplier, self._base_unit]

    def __mul__(self, multiplier: float) -> Unit:
        return Unit(self._multiplier * float(multiplier), self._base_unit)

    def __truediv__(self, divisor: float) -> Unit:
        return Unit(self._multiplier / float(divisor), self._base_unit)

    def __eq__(self, other: object) -> bool:
        return (
            bool(self.to_json() == other.to_json()) if isinstance(other, Unit) else NotImplemented
        )

    def __str__(self) -> str:
        if self._base_unit and self._multiplier == 1:
            return self.base_unit
        return f"{self._multiplier:g} {self._base_unit}".rstrip()

    def __repr__(self) -> str:
        return f"Unit({self._multiplier:g}, {quoted(self._base_unit)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Unit, (self._multiplier, self._base_unit)
