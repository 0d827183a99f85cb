"""Converts between nested Python values and the trees of checkpoints."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ._interop._tensors import is_tensor

_DEEPEST = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """In a save in parts: `data` is what starts at `origin` of a tensor with this `shape`."""

    data: Any
    shape: Sequence[int]
    origin: Sequence[int]


def entries(value: Any) -> Any:
    """The keys and values of a container, or None for a leaf."""
    if isinstance(value, Mapping):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else None


def check_depth(path: tuple[str, ...]) -> None:
    if len(path) > _DEEPEST:
        raise ValueError(f"The tree is deeper than the limit of {_DEEPEST}, or contains itself")


def advice(value: Any) -> str:
    """For an error about an object that is no part of a tree."""
    if type(value).__name__ == "PRNGKeyArray":
        return "; pass its jax.random.key_data()"
    return "; pass its state_dict()" if hasattr(value, "state_dict") else ""


def _checked(key: Any, path: tuple[str, ...]) -> str:
    if type(key) is not int and not isinstance(key, str):
        raise TypeError(f"Cannot save the key {key!r} in {'.'.join(path)!r}: it is no str or int")
    return str.encode(key).decode() if isinstance(key, str) else str(key)


def describe(value: Any, tensors: list[tuple[str, Any]], path: tuple[str, ...] = ()) -> Any:
    """The tree as JSON. Its tensors are added to the list."""
    check_depth(path)
    if (children := entries(value)) is not None:
        pairs = [[k, describe(v, tensors, (*path, _checked(k, path)))] for k, v in children]
        if isinstance(value, Mapping):
            return {"dict": pairs}
        return {"list" if isinstance(value, list) else "tuple": [node for _, node in pairs]}
    if not path:
        raise TypeError(
            f"A checkpoint is a dict, a list or a tuple, not {type(value).__name__}{advice(value)}"
        )
    if is_tensor(value) or isinstance(value, Piece):
        tensors.append((".".join(path), value))
        return "tensor"
    if type(value) is float and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or type(value) in (bool, int, float):
        return {"value": value}
    if type(value) is str:
        return {"value": value.encode().decode()}  # That refuses what is no Unicode.
    raise TypeError(
        f"Cannot save {'.'.join(path)!r}: {type(value).__name__} is no tensor, dict, list, tuple, "
        f"number, string or None{advice(value)}"
    )


def build(node: Any, tensors: Iterator[Any]) -> Any:
    """The reverse, given the tensors in order."""
    if node == "tensor":
        return next(tensors)
    ((kind, content),) = node.items()
    if kind == "dict":
        return {key: build(entry, tensors) for key, entry in content}
    if kind in ("list", "tuple"):
        built = [build(entry, tensors) for entry in content]
        return built if kind == "list" else tuple(built)
    return float(content) if kind == "float" else content
