"""The tree `out` of `load`: what in it is filled, and how."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from .. import _tree
from .._interop import _tensors
from .._interop._tensors import Array

_Path = tuple[str, ...]
_PLAIN = (type(None), bool, int, float, str)
_MOST_WORK = 1 << 16  # For NumPy's exact test of overlap, which can take exponential time.


def _is_plain(value: Any) -> bool:
    """A tuple of plain values counts as one, since it can only be replaced whole."""
    if type(value) is tuple:
        return bool(value) and all(map(_is_plain, value))
    return type(value) in _PLAIN


def _walk(node: Any, path: _Path) -> Iterator[tuple[_Path, Any, Any]]:
    """For each leaf its path, its container and its key."""
    _tree.check_depth(path)
    for key, value in _tree.entries(node):
        here = (*path, str(key))
        if _tensors.is_tensor(value) or _is_plain(value):
            yield here, node, key
        elif _tree.entries(value) is not None:
            yield from _walk(value, here)
        else:
            raise _unknown(f"{'.'.join(here)!r} in `out`", value)


def _unknown(what: str, value: Any) -> TypeError:
    return TypeError(f"Cannot fill {what}: it is a {type(value).__name__}{_tree.advice(value)}")


def _stored(node: Any, path: _Path = ()) -> Iterator[tuple[str, Any]]:
    """Every node of a checkpoint's tree, by name."""
    yield ".".join(path), node
    for key, value in _tree.entries(node) or ():
        yield from _stored(value, (*path, str(key)))


class OutTree:
    """Tensors are filled in place, and plain values are replaced in their dicts and lists."""

    def __init__(self, out: Any) -> None:
        self.tensors: dict[str, Any] = {}
        self._plain: dict[str, tuple[Any, Any]] = {}
        if out is None:
            return
        if _tree.entries(out) is None:
            raise _unknown("`out`, which must be a dict, a list or a tuple", out)
        for path, container, key in _walk(out, ()):
            name, value = ".".join(path), container[key]
            if name in self.tensors or name in self._plain:
                raise TypeError(f"`out` has two entries with the name {name!r}")
            if _is_plain(value):
                self._plain[name] = container, key
            elif isinstance(container, Mapping) and container[key] is not value:
                raise TypeError(f"Cannot fill {name!r} in `out`: its mapping gives out copies")
            else:
                self.tensors[name] = value

    def replacements(self, nodes: Any) -> list[tuple[Any, Any, Any]]:
        """(container, key, stored value), given the checkpoint's tree as JSON."""
        stored = dict(_stored(_tree.build(nodes, itertools.repeat(...)))) if self._plain else {}
        found = []
        for name, (container, key) in self._plain.items():
            old, new = container[key], stored.get(name, ...)
            if not _is_plain(new):
                if old is None:  # It asks for nothing.
                    continue
                hint = ", but a tensor does" if name in stored and new is ... else ""
                raise TypeError(
                    f"Cannot fill {name!r} in `out`: no plain value has that name{hint}"
                )
            if isinstance(container, MutableMapping | list):
                found.append((container, key, new))
            elif repr(old) != repr(new):
                kind = type(container).__name__
                raise TypeError(f"Cannot fill {name!r} in `out`: a {kind} cannot be changed")
        return found


def _place(name: str, tensor: Any) -> tuple[Any, ...]:
    """What is equal for tensors that are the same elements of the same memory."""
    array = _tensors.target_of(tensor, f"{name!r} in `out`", on_device=True)
    if array is None:
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    return array.ctypes.data, array.dtype, array.shape, array.strides


def untied(tensors: Mapping[str, Any], loaded: Sequence[str]) -> set[str]:
    """The names of `tensors`, less those that are not loaded but are tied to one that is.

    Models' files hold a tied weight under only one of its names.
    """
    present = tensors.keys() & loaded
    if not (absent := tensors.keys() - present):
        return present
    filled = {_place(name, tensors[name]) for name in present}
    return present | {n for n in absent if not filled or _place(n, tensors[n]) not in filled}


def _bounds(array: Array) -> tuple[int, int]:
    reach = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(step for step in reach if step < 0)
    return start, start + sum(map(abs, reach)) + array.itemsize


def _layout(array: Array) -> list[tuple[int, int]]:
    steps = zip(array.strides, array.shape, strict=True)
    return [*sorted((abs(step), n) for step, n in steps if n > 1), (array.itemsize, 0)]


def _overlap(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, _MOST_WORK)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def covered(targets: Sequence[tuple[str, Array]]) -> set[str]:
    """The names of the targets whose memory lies within another's, and which are not to be read.

    Of those with the same memory, such as tied weights, the last is read. Targets that overlap only
    in part are a TypeError.
    """
    spans = [(*_bounds(a), at, name, a) for at, (name, a) in enumerate(targets) if a.size]
    spans.sort(key=lambda span: (span[0], -span[1], -span[4].nbytes, -span[2]))
    skipped, reaching = set[str](), list[tuple[int, int, str, Array]]()
    for start, end, _, name, array in spans:
        reaching = [span for span in reaching if span[1] > start]
        for first, last, other_name, other in reaching:
            is_same = (first, last) == (start, end) and _layout(other) == _layout(array)
            if is_same or (end <= last and other.nbytes == last - first):
                skipped.add(name)
                break
            if _overlap(array, other):
                raise TypeError(f"In `out`, {other_name!r} and {name!r} overlap in part")
        else:
            reaching.append((start, end, name, array))
    return skipped
