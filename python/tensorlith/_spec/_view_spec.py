"""The spec of an array that has no JSON form, because Python functions are part of it."""

from __future__ import annotations

from typing import Any, NoReturn, Self, cast

from .. import _native
from .._array import TensorStore
from .._schema import SchemaOptions, combine_schemas, schema_parts
from .._transform import IndexTransform
from .._views import downsample, overlay
from . import ModeOptions, OpenMode, Spec

_CONTEXT_OPTIONS = {"unbind_context", "strip_context", "context", "minimal_spec"}


class ViewSpec(Spec):
    """Holds the open array. It can be indexed, pickled, wrapped in views, and opened."""

    __slots__ = ("_array",)
    _array: TensorStore
    _bound = None

    def __new__(cls, array: TensorStore) -> Self:
        made = object.__new__(cls)
        made._array = array
        return made

    @property
    def _text(self) -> NoReturn:  # type: ignore[override]
        raise NotImplementedError(
            "JSON representation not supported: the array is made of functions"
        )

    def update(self, **options: Any) -> None:
        """Checks the constraints, and adds units. Modes and contexts mean nothing here."""
        for name in ModeOptions.__optional_keys__ | _CONTEXT_OPTIONS:
            options.pop(name, None)
        if options.pop("kvstore", None) is not None:
            raise ValueError("An array that is made of functions has no kvstore")
        own = self._schema_json()
        both = combine_schemas(own, *schema_parts(cast(SchemaOptions, options), own["dtype"]))
        if both.get("dimension_units") != own.get("dimension_units"):
            self._array = overlay([self._array], dimension_units=both["dimension_units"])

    def _open(self, read: bool | None, write: bool | None) -> TensorStore:
        mode = "r" * bool(read) + "w" * bool(write)
        if not set(mode) <= set(self._array.mode):
            raise ValueError(f"Cannot open as {mode!r} an array of mode {self._array.mode!r}")
        if mode in ("", self._array.mode):
            return self._array
        return overlay([self._array], read=read, write=write)

    def _as_layer(self) -> TensorStore:
        return self._array

    def _schema_json(self) -> Any:
        return self._array._schema_json()

    def _with_transform(self, transform: _native.TransformHandle) -> ViewSpec:
        return ViewSpec(self._array._with_transform(transform))

    def _wrapped(self, **members: Any) -> Spec:
        if members["driver"] == "cast":
            return ViewSpec(self._array.astype(members["dtype"]))
        factors, method = members["downsample_factors"], members["downsample_method"]
        return ViewSpec(downsample(self._array, factors, method))

    @property
    def transform(self) -> IndexTransform:
        """From the view's positions to those that the functions see."""
        return IndexTransform._of(self._array._transform())

    @property
    def kvstore(self) -> None:
        """There is none."""

    @property
    def base(self) -> Spec | None:
        """The array of which this is a cast or a downsampling."""
        base = self._array.base
        return None if base is None else ViewSpec(base)

    @property
    def open_mode(self) -> OpenMode:
        """It is only ever opened."""
        return OpenMode(open=True)

    def copy(self) -> Self:
        """A copy that can be updated on its own."""
        return type(self)(self._array)

    __copy__ = copy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ViewSpec) and self._array is other._array

    def __repr__(self) -> str:
        return "Spec(...)"

    def __reduce__(self) -> tuple[Any, ...]:
        return ViewSpec, (self._array,)
