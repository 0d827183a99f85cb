"""Joins the chunk projections that zarr-python hands to a pipeline into one selection again."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

Cell: TypeAlias = tuple[int, ...]
# A chunk's position in the grid, what is selected in it, and where that lies in the buffer.
Projection: TypeAlias = tuple[Cell, Any, Any]
# The same along one dimension, by position. A dimension that the buffer lacks has None.
_Axis: TypeAlias = dict[int, tuple[Any, Any]]


class UnsupportedError(Exception):
    """Why zarr-python has to do the work itself."""


@dataclasses.dataclass
class Selection:
    """Indexing the array with `terms` in this mode gives the buffer's shape."""

    terms: tuple[Any, ...]
    shape: tuple[int, ...]
    mode: Literal["basic", "oindex", "vindex"]


def _positions(term: Any, extent: int) -> Any:
    if isinstance(term, slice):
        return np.arange(*term.indices(extent))
    return np.flatnonzero(term) if term.dtype == bool else term.ravel().astype(np.int64, copy=False)


def _listed(parts: Sequence[tuple[int, Any, Any]], extent: int) -> Any:
    """The positions along one dimension, in the order of the buffer."""
    pieces = [_positions(term, extent) + cell * extent for cell, term, _ in parts]
    index = np.full(sum(map(len, pieces)), -1, np.int64)
    for piece, (_, _, place) in zip(pieces, parts, strict=True):
        index[place if isinstance(place, slice) else place.ravel()] = piece
    return index


def _joined(axis: _Axis, extent: int) -> tuple[Any, int | None]:
    """The term for one dimension, and its length unless it drops the dimension."""
    first, last = min(axis), max(axis)
    (head, place), (tail, end) = axis[first], axis[last]
    if place is None:
        return first * extent + int(head.item() if isinstance(head, np.ndarray) else head), None
    if isinstance(head, slice):
        start, stop = first * extent + head.start, last * extent + tail.stop
        return slice(start, stop, head.step), int(end.stop)
    index = _listed([(cell, *pair) for cell, pair in axis.items()], extent)
    # Beside a list, zarr-python spells a slice as a list too, which is slower to follow.
    steps = np.diff(index)
    if len(steps) and steps[0] > 0 and (steps == steps[0]).all():
        return slice(int(index[0]), int(index[-1]) + 1, int(steps[0])), len(index)
    return index, len(index)


def _box(
    projections: Sequence[Projection], chunk: Sequence[int], dropped: Sequence[int]
) -> Selection | None:
    """The usual selection, of adjacent positions, needs only its first chunk and its last."""
    (first, heads, _), (last, tails, places) = projections[0], projections[-1]
    terms: list[Any] = []
    count = 1
    for low, high, head, tail, extent in zip(first, last, heads, tails, chunk, strict=True):
        if type(head) is int:
            terms.append(low * extent + head)
        elif type(head) is slice and head.step == 1:
            terms.append(slice(low * extent + head.start, high * extent + tail.stop))
        else:
            return None
        count *= high - low + 1
    if dropped or count != len(projections):
        return None
    return Selection(tuple(terms), tuple([place.stop for place in places]), "basic")


def _outer(
    projections: Sequence[Projection], chunk: Sequence[int], dropped: Sequence[int]
) -> Selection:
    kept = [
        dim
        for dim, term in enumerate(projections[0][1])
        if isinstance(term, slice | np.ndarray) and dim not in dropped
    ]
    axes: list[_Axis] = [{} for _ in chunk]
    for cell, terms, places in projections:
        for dim, axis in enumerate(axes):
            if cell[dim] not in axis:
                axis[cell[dim]] = terms[dim], places[kept.index(dim)] if dim in kept else None
    if math.prod(map(len, axes)) != len(projections):
        raise UnsupportedError("its chunks are not those of one selection")
    terms, lengths = zip(*map(_joined, axes, chunk), strict=True)
    return Selection(terms, tuple(n for n in lengths if n is not None), "oindex")


def join(
    projections: Sequence[Projection], chunk: Sequence[int], dropped: Sequence[int]
) -> Selection:
    """Undoes the work of one of zarr-python's indexers, on a regular grid of `chunk`."""
    if isinstance(projections[0][2], tuple):
        if box := _box(projections, chunk, dropped):
            return box
        return _outer(projections, chunk, dropped)
    points = tuple(
        _listed([(cell[dim], terms[dim], place) for cell, terms, place in projections], extent)
        for dim, extent in enumerate(chunk)
    )
    return Selection(points, points[0].shape, "vindex")
