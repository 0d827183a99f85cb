"""Schemas: what is known or demanded about an array, whatever its format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from . import _dtype, _native
from ._domain import IndexDomain
from ._dtype import _fill
from ._indexable import Indexable
from ._layout import ChunkLayout
from ._marshal import _json
from ._unit import Unit


class CodecSpec:
    """How chunks are encoded: JSON with a "driver", and that driver's codec members."""

    __slots__ = ("_text",)

    def __init__(self, json: Any) -> None:
        self._text = _native.codec_normalize(_json.dumps(json))

    def to_json(self, include_defaults: bool = False) -> Any:
        """The JSON form."""
        return _json.loads(self._text)

    def __eq__(self, other: object) -> bool:
        return (
            bool(self.to_json() == other.to_json())
            if isinstance(other, CodecSpec)
            else NotImplemented
        )

    def __repr__(self) -> str:
        return _json.show("CodecSpec", self.to_json())


class DomainOptions(TypedDict, total=False):
    """The constraints that any array can take."""

    rank: int | None
    dtype: _dtype.DTypeLike | None
    domain: IndexDomain | None
    shape: Sequence[int] | None
    dimension_units: Sequence[Any] | None
    schema: Schema | None


class SchemaOptions(DomainOptions, total=False):
    """All the constraints of a schema."""

    chunk_layout: ChunkLayout | None
    codec: CodecSpec | None
    fill_value: Any


def schema_parts(options: SchemaOptions, known_dtype: str | None = None) -> list[Any]:
    """The options as a list of schemas, for the library to merge."""
    if unknown := options.keys() - SchemaOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    parts = [given.pop("schema").to_json()] if "schema" in given else []
    if "shape" in given:
        parts.append({"domain": {"shape": list(given.pop("shape"))}})
    if "dtype" in given:
        given["dtype"] = _dtype.dtype(given["dtype"]).name
    if "fill_value" in given:
        name = given.get("dtype") or (parts and parts[0].get("dtype")) or known_dtype
        given["fill_value"] = _fill.fill_to_json(
            given["fill_value"], _dtype.dtype(name) if name else None
        )
    return [given, *parts] if given else parts


def combine_schemas(*parts: Any) -> Any:
    return _json.loads(_native.schema_combine(_json.dumps(parts)))


class Described(Indexable):
    """Has a schema, and shows its parts."""

    __slots__ = ()

    def _schema_json(self) -> Any:
        raise NotImplementedError

    @property
    def chunk_layout(self) -> ChunkLayout:
        """How it is cut into chunks."""
        return ChunkLayout(self._schema_json().get("chunk_layout"))

    @property
    def codec(self) -> CodecSpec | None:
        """How chunks are encoded."""
        json = self._schema_json().get("codec")
        return None if json is None else CodecSpec(json)

    @property
    def fill_value(self) -> np.ndarray[Any, Any] | None:
        """The value of what was never written."""
        json = self._schema_json()
        return _fill.fill_from_json(
            json.get("fill_value"), _dtype.dtype(json["dtype"]) if "dtype" in json else None
        )

    def _units(self) -> tuple[Unit | None, ...] | None:
        json = self._schema_json()
        if "rank" not in json:
            return None
        return tuple(
            unit and Unit(unit) for unit in json.get("dimension_units", [None] * json["rank"])
        )


class PartlyKnown(Described):
    """Describes an array in part, so that even its rank may be unknown."""

    __slots__ = ()

    @property
    def rank(self) -> int | None:
        """The number of dimensions."""
        return self._schema_json().get("rank")  # type: ignore[no-any-return]

    ndim = rank

    @property
    def dtype(self) -> _dtype.dtype | None:
        """The type of the elements."""
        name = self._schema_json().get("dtype")
        return None if name is None else _dtype.dtype(name)

    @property
    def domain(self) -> IndexDomain | None:
        """The bounds and labels."""
        json = self._schema_json().get("domain")
        return None if json is None else IndexDomain(json=json)

    @property
    def dimension_units(self) -> tuple[Unit | None, ...] | None:
        """The physical unit of each dimension."""
        return self._units()

    def _identity(self) -> _native.TransformHandle:
        domain = self.domain
        if domain is None and self.rank is None:
            raise ValueError(
                f"Cannot perform indexing operations on {type(self).__name__} with unspecified rank"
            )
        return (IndexDomain(self.rank) if domain is None else domain)._handle


class Schema(PartlyKnown):
    """Rank, data type, domain, chunk layout, codec, fill value and units, each optional.

    Takes JSON, or the keywords of `update`.
    """

    __slots__ = ("_json",)

    def __init__(self, json: Any = None, **constraints: Unpack[SchemaOptions]) -> None:
        self._json = combine_schemas({} if json is None else json)
        self.update(**constraints)

    def update(self, **constraints: Unpack[SchemaOptions]) -> None:
        """Adds `rank`, `dtype`, `domain`, `shape`, `chunk_layout`, `codec`, `fill_value`,
        `dimension_units` or another `schema`. What is already there must agree."""
        self._json = combine_schemas(
            self._json, *schema_parts(constraints, self._json.get("dtype"))
        )

    def _schema_json(self) -> Any:
        return self._json

    def _transform(self) -> _native.TransformHandle:
        return self._identity()

    def _with_transform(self, transform: _native.TransformHandle) -> Schema:
        json = _json.loads(_native.schema_transform(_json.dumps(self._json), transform))
        fill = self.fill_value
        if fill is not None and fill.ndim:
            spread = np.broadcast_to(fill, self.shape)
            stored = _native.array_of_memory(spread, _dtype.dtype(fill.dtype).name, 1, None)
            moved = _native.transform_compose(
                stored.translate_to[self.origin]._transform(), transform
            )
            values = _native.array_with_transform(stored, moved).read().result()
            for axis in range(values.ndim):
                if (values == values.take([0], axis)).all():
                    values = values.take([0], axis)
            json["fill_value"] = _fill.fill_to_json(values, stored.dtype)
        return Schema(json)

    def to_json(self, include_defaults: bool = False) -> Any:
        """The JSON form."""
        return combine_schemas(self._json)

    def copy(self) -> Schema:
        """A copy that can be updated on its own."""
        return Schema(self._json)

    def __eq__(self, other: object) -> bool:
        return (
            _json.dumps(self._json) == _json.dumps(other._json) or self._json == other._json
            if isinstance(other, Schema)
            else NotImplemented
        )

    def __repr__(self) -> str:
        return _json.show("Schema", self._json)

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self._json,)
