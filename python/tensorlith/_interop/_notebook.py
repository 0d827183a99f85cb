"""Summaries of arrays and groups for notebooks. They read no chunk, and escape every name."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from .. import _native
from .._marshal import _json

if TYPE_CHECKING:
    from .._array import TensorStore
    from .._group import Group

_MOST_MEMBERS = 40
_MOST_CHARACTERS = 300
_SIDE, _THINNEST, _CLOSEST_LINES, _MARGIN = 150, 14, 4, 22  # In pixels.
_SLANT = 0.4  # Of the depth, in each direction.
_CELL = 'style="text-align:left"'


def _escaped(value: object) -> str:
    text = str(value)
    shown = _json.printable(text[:_MOST_CHARACTERS])
    return html.escape(shown) + "…" * (len(text) > _MOST_CHARACTERS)


def _size(count: float) -> str:
    units = "bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(units) - 1)
    value = count / 1024**power
    return f"{value:.{3 if value < 999.5 else 4}g} {units[power]}"


def _shape(extents: Iterable[int | None]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(str(n or "?") if n != 0 else "0" for n in extents)


def _table(title: str, rows: Iterable[Sequence[object]]) -> str:
    body = "".join(
        f"<tr><th {_CELL}>{_escaped(head)}</th>"
        + "".join(f"<td {_CELL}>{_escaped(cell)}</td>" for cell in cells)
        + "</tr>"
        for head, *cells in rows
    )
    return f"<table><caption {_CELL}><b>{_escaped(title)}</b></caption>{body}</table>"


def _cuts(facts: Any, d: int, level: str, pixels: float) -> list[float]:
    """Where boundaries lie along a dimension, from 0 to 1. Those too close to tell are thinned."""
    extent, step = facts["shape"][d], (facts[level] or {d: None})[d]
    if not step:
        return []
    first = (facts["grid_origin"][d] - facts["origin"][d]) % step
    step *= math.ceil(_CLOSEST_LINES * extent / (pixels * step))
    return [at / extent for at in range(first or step, extent, step)]


def _drawing(facts: Any) -> str:
    """The last three dimensions that are longer than 1, as a box with its chunks and shards."""
    shape = facts["shape"]
    dims = [d for d, extent in enumerate(shape) if extent > 1][-3:][::-1]
    if not dims or not all(shape):
        return ""
    longest = max(shape[d] for d in dims)
    sides = [max(_SIDE * math.sqrt(shape[d] / longest), _THINNEST) for d in dims]
    width, height, depth = sides + [_THINNEST, 0.0][len(dims) - 1 :]
    depth *= _SLANT

    def at(x: float, y: float, z: float) -> str:
        return f"{_MARGIN + x * width + z * depth:.1f},{2 + depth + y * height - z * depth:.1f}"

    def around(axis: int, t: float) -> str:
        """A cut across the two faces on which it shows."""
        corners = (
            ((t, 1, 0), (t, 0, 0), (t, 0, 1)),
            ((0, t, 0), (1, t, 0), (1, t, 1)),
            ((0, 0, t), (1, 0, t), (1, 1, t)),
        )[axis]
        return "M" + " ".join(at(*corner) for corner in corners)

    outline = (0, 1, 0), (0, 0, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (1, 1, 0)
    parts = [
        f'<path d="M{" ".join(at(*corner) for corner in outline)}Z" fill="#4c9be8" '
        'fill-opacity="0.3"/>',
        f'<path d="{around(0, 1)}{around(1, 0)}"/>',
    ]
    for level, thickness in ("chunk_shape", 0.4), ("shard_shape", 1.5):
        lines = "".join(
            around(axis, t)
            for axis, d in enumerate(dims)
            for t in _cuts(facts, d, level, (width, height, depth)[axis])
        )
        parts.append(f'<path class="{level}" d="{lines}" stroke-width="{thickness}"/>')
    places = (
        f"translate({_MARGIN + width / 2:.1f},{depth + height + 17:.1f})",
        f"translate({_MARGIN - 7},{2 + depth + height / 2:.1f}) rotate(-90)",
        f"translate({_MARGIN + width + depth / 2 + 11:.1f},{height + depth / 2 + 13:.1f}) "
        "rotate(-45)",
    )
    parts += [
        f'<text transform="{place}" stroke="none" fill="currentColor" font-size="12" '
        f'text-anchor="middle">{_escaped(facts["labels"][d][:12])} {shape[d]}</text>'
        for d, place in zip(dims, places, strict=False)
    ]
    size = f'width="{width + depth + 2 * _MARGIN:.0f}" height="{height + depth + _MARGIN:.0f}"'
    style = 'stroke="currentColor" fill="none" style="overflow:visible"'
    return f"<svg {size} {style}>{''.join(parts)}</svg>"


def _grid(facts: Any, level: str, item_size: int) -> str:
    extents = facts[level]
    if not extents or not all(extents):
        return _shape(extents or ())
    starts = (
        (o - g) % n for o, g, n in zip(facts["origin"], facts["grid_origin"], extents, strict=True)
    )
    count = math.prod(
        size and -(-(start + size) // n)
        for start, size, n in zip(starts, facts["shape"], extents, strict=True)
    )
    return f"{_shape(extents)} ({count:,} of {_size(math.prod(extents) * item_size)})"


def array_html(array: TensorStore) -> str:
    facts = _json.loads(_native.array_summary(array))
    origins = array.chunk_layout.grid_origin or [0] * array.rank
    facts["grid_origin"] = [origin or 0 for origin in origins]
    item_size = array.dtype.numpy_dtype.itemsize
    is_bounded = all(dim.finite for dim in array.domain)
    rows = {
        "url": facts.get("url"),
        "dtype": facts["dtype"],
        "shape": (_shape(facts["shape"]) or "scalar") if is_bounded else array.domain,
        "origin": is_bounded and any(facts["origin"]) and ", ".join(map(str, facts["origin"])),
        "labels": any(facts["labels"]) and ", ".join(name or "-" for name in facts["labels"]),
        "units": facts["units"] and ", ".join(str(u or "-") for u in array.dimension_units),
        "size": is_bounded and _size(facts["bytes"]),
        "chunks": is_bounded and _grid(facts, "chunk_shape", item_size),
        "shards": is_bounded and _grid(facts, "shard_shape", item_size),
        "codecs": facts["encoding"],
        "fill": facts["fill_value"] is not None and str(facts["fill_value"]),
    }
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:center">'
        + _table(f"{facts['format']} array", (row for row in rows.items() if row[1]))
        + (_drawing(facts) if is_bounded else "")
        + "</div>"
    )


def _member_row(group: Group, name: str) -> Sequence[object]:
    try:
        member = group[name]
    except (KeyError, ValueError, NotImplementedError) as error:
        return name, f"cannot be opened: {error}"
    if not isinstance(member, _native.Array):
        return f"{name}/", "group"
    facts = _json.loads(_native.array_summary(member))
    labels = f" ({', '.join(facts['labels'])})" * any(facts["labels"])
    shape = (_shape(facts["shape"]) or "scalar") + labels
    return name, facts["dtype"], shape, _shape(facts["chunk_shape"] or ()), _size(facts["bytes"])


def group_html(group: Group) -> str:
    try:
        names = list(group)
    except (ValueError, NotImplementedError) as error:
        return _table(f"{group.driver} group", [("members", f"cannot be listed: {error}")])
    rows: list[Sequence[object]] = [("", "type", "shape", "chunks", "size")]
    rows += [_member_row(group, name) for name in islice(names, _MOST_MEMBERS)]
    if len(names) > _MOST_MEMBERS:
        rows.append((f"and {len(names) - _MOST_MEMBERS:,} more",))
    return _table(f"{group.driver} group with {len(names):,} member{'s' * (len(names) != 1)}", rows)
