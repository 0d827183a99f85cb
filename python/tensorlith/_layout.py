"""Chunk layouts: how an array is, or should be, cut into chunks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from . import _native
from ._dim import inf
from ._domain import IndexDomain
from ._marshal import _json

Extents = Sequence[int | None] | None
Ratios = Sequence[float | None] | None

_SOFT = "_soft_constraint"
_ROLES = ("chunk", "write_chunk", "read_chunk", "codec_chunk")
_GRID_MEMBERS = tuple(
    name + suffix for name in ("shape", "aspect_ratio", "elements") for suffix in ("", _SOFT)
)
_LAYOUT_MEMBERS = (
    "rank",
    *(name + suffix for name in ("inner_order", "grid_origin") for suffix in ("", _SOFT)),
)


def _combine(*parts: Any) -> Any:
    return _json.loads(_native.layout_combine(_json.dumps(parts)))


def _rank_of(json: Any) -> int | None:
    for value in json.values():
        rank = (
            len(value)
            if isinstance(value, list)
            else _rank_of(value)
            if isinstance(value, dict)
            else None
        )
        if rank is not None:
            return rank
    return json.get("rank")  # type: ignore[no-any-return]


def _per_dimension(json: Any, key: str, rank: int | None) -> tuple[Any, ...] | None:
    return None if rank is None else tuple(json.get(key, [None] * rank))


class Grid:
    """Constraints on one kind of chunk. In a shape, None or 0 is free, and -1 the whole extent.

    Takes JSON, or the keywords of `update`.
    """

    __qualname__ = "ChunkLayout.Grid"
    __slots__ = ("_layout",)

    def __init__(self, json: Any = None, **constraints: Any) -> None:
        self._layout = _combine({"read_chunk": {} if json is None else json})
        self.update(**constraints)

    def update(
        self,
        *,
        rank: int | None = None,
        shape: Extents = None,
        shape_soft_constraint: Extents = None,
        aspect_ratio: Ratios = None,
        aspect_ratio_soft_constraint: Ratios = None,
        elements: int | None = None,
        elements_soft_constraint: int | None = None,
        grid: Grid | None = None,
        grid_soft_constraint: Grid | None = None,
    ) -> None:
        """Adds constraints. A soft one counts only when an array is created."""
        values = (
            shape,
            shape_soft_constraint,
            aspect_ratio,
            aspect_ratio_soft_constraint,
            elements,
            elements_soft_constraint,
        )
        parts = [
            {"read_chunk": dict(zip(_GRID_MEMBERS, values, strict=True))},
            {} if rank is None else {"rank": rank},
        ]
        if grid is not None:
            parts.append(grid._layout)
        for key, value in (
            {} if grid_soft_constraint is None else grid_soft_constraint.to_json()
        ).items():
            parts.append({"read_chunk": {key.removesuffix(_SOFT) + _SOFT: value}})
        self._layout = _combine(self._layout, *parts)

    @property
    def rank(self) -> int | None:
        """The number of dimensions, if it is known."""
        return _rank_of(self._layout)

    ndim = rank

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """The extents that must hold."""
        return _per_dimension(self.to_json(), "shape", self.rank)

    @property
    def shape_soft_constraint(self) -> tuple[int | None, ...] | None:
        """The extents that are wished for."""
        return _per_dimension(self.to_json(), "shape" + _SOFT, self.rank)

    @property
    def aspect_ratio(self) -> tuple[float | None, ...] | None:
        """The proportions of the extents that are left free."""
        return _per_dimension(self.to_json(), "aspect_ratio", self.rank)

    @property
    def aspect_ratio_soft_constraint(self) -> tuple[float | None, ...] | None:
        """The same, as a wish."""
        return _per_dimension(self.to_json(), "aspect_ratio" + _SOFT, self.rank)

    @property
    def elements(self) -> int | None:
        """The number of elements to aim for."""
        return self.to_json().get("elements")  # type: ignore[no-any-return]

    @property
    def elements_soft_constraint(self) -> int | None:
        """The same, as a wish."""
        return self.to_json().get("elements" + _SOFT)  # type: ignore[no-any-return]

    def to_json(self, include_defaults: bool = False) -> Any:
        """The JSON form."""
        return _combine(self._layout).get("read_chunk", {})

    def __eq__(self, other: object) -> bool:
        return bool(self._layout == other._layout) if isinstance(other, Grid) else NotImplemented

    def __repr__(self) -> str:
        return _json.show("ChunkLayout.Grid", self.to_json())


def _layout_parts(constraints: dict[str, Any]) -> Iterator[Any]:
    for name, value in constraints.items():
        role = next((role for role in _ROLES if name.startswith(role)), "")
        member = name.removeprefix(role).removeprefix("_")
        if member not in (("", *_GRID_MEMBERS) if role else _LAYOUT_MEMBERS):
            raise TypeError(f"ChunkLayout has no constraint called {name!r}")
        if value is not None:
            yield {role: {member: value} if member else value} if role else {name: value}
        if isinstance(value, Grid) and value.rank is not None:
            yield {"rank": value.rank}


_Grid: TypeAlias = Grid


class ChunkLayout:
    """The grid's origin, the order of elements, and three kinds of chunk: write, read and codec.

    Takes JSON, or the keywords of `update`. Read chunks that are smaller than write chunks give
    shards.
    """

    Grid: TypeAlias = _Grid
    __slots__ = ("_json",)

    def __init__(self, json: Any = None, **constraints: Any) -> None:
        self._json = _combine({} if json is None else json)
        self.update(**constraints)

    def update(self, *, finalize: bool | None = None, **constraints: Any) -> None:
        """Adds constraints.

        They are `rank`, `inner_order` and `grid_origin`; a Grid as `chunk`, `write_chunk`,
        `read_chunk` or `codec_chunk`; or one of those followed by `_shape`, `_aspect_ratio` or
        `_elements`. With `_soft_constraint` at its end, one counts only when an array is created.
        `finalize` checks that the layout is a complete one, and drops what is soft.
        """
        self._json = _combine(self._json, *_layout_parts(constraints))
        if finalize:
            self._finalize()

    def _finalize(self) -> None:
        origin = self.grid_origin
        if origin is None or None in origin:
            raise ValueError("Invalid finalize: every dimension needs a grid_origin")
        reads, writes, codecs = (
            grid.shape or () for grid in (self.read_chunk, self.write_chunk, self.codec_chunk)
        )
        reads = tuple(read or write for read, write in zip(reads, writes, strict=True))
        if any(write and read and write % read for read, write in zip(reads, writes, strict=True)):
            raise ValueError(
                f"Invalid finalize: write chunk shape {writes} is not a multiple of {reads}"
            )
        shapes = {
            "read_chunk": {"shape": reads},
            "write_chunk": {"shape": writes},
            "codec_chunk": {"shape": codecs},
        }
        self._json = _combine({"grid_origin": origin, "inner_order": self.inner_order, **shapes})

    def _grid(self, role: str) -> Grid:
        return Grid(self._json.get(role), rank=_rank_of(self._json))

    def _template(self, grid: Grid) -> IndexDomain:
        if self.grid_origin is None or grid.shape is None:
            raise ValueError("Rank of chunk layout is unspecified")
        pairs = zip(self.grid_origin, grid.shape, strict=True)
        bounds = [
            (-inf, inf + 1) if start is None or size is None else (start, start + size)
            for start, size in pairs
        ]
        return IndexDomain._of(tuple((lower, upper, False, False, "") for lower, upper in bounds))

    @property
    def rank(self) -> int:
        """The number of dimensions, or -1."""
        rank = _rank_of(self._json)
        return -1 if rank is None else rank

    ndim = rank

    @property
    def inner_order(self) -> tuple[int, ...] | None:
        """The dimensions as they are stored within a chunk, outermost first."""
        return tuple(self._json["inner_order"]) if "inner_order" in self._json else None

    @property
    def inner_order_soft_constraint(self) -> tuple[int, ...] | None:
        """The same, as a wish."""
        return (
            tuple(self._json["inner_order" + _SOFT])
            if "inner_order" + _SOFT in self._json
            else None
        )

    @property
    def grid_origin(self) -> tuple[int | None, ...] | None:
        """A position at which a chunk starts."""
        return _per_dimension(self._json, "grid_origin", _rank_of(self._json))

    @property
    def grid_origin_soft_constraint(self) -> tuple[int | None, ...] | None:
        """The same, as a wish."""
        return _per_dimension(self._json, "grid_origin" + _SOFT, _rank_of(self._json))

    @property
    def write_chunk(self) -> Grid:
        """The unit of writing: a shard, where there are shards."""
        return self._grid("write_chunk")

    @property
    def read_chunk(self) -> Grid:
        """The unit of reading."""
        return self._grid("read_chunk")

    @property
    def codec_chunk(self) -> Grid:
        """The unit that a codec works on."""
        return self._grid("codec_chunk")

    @property
    def write_chunk_template(self) -> IndexDomain:
        """The write chunk that starts at the grid's origin."""
        return self._template(self.write_chunk)

    @property
    def read_chunk_template(self) -> IndexDomain:
        """The read chunk that starts at the grid's origin."""
        return self._template(self.read_chunk)

    def to_json(self) -> Any:
        """The JSON form."""
        return _combine(self._json)

    def __eq__(self, other: object) -> bool:
        return bool(self._json == other._json) if isinstance(other, ChunkLayout) else NotImplemented

    def __repr__(self) -> str:
        return _json.show("ChunkLayout", self._json)
