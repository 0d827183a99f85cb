"""Converts between nested Python values and the trees of checkpoints."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ._interop import _sharded, _stateful
from ._interop._tensors import is_tensor

PICKLED = "torch.save"  # The only key of a dict whose tensor has the bytes of an object from DCP.
_DEEPEST = 32
_STATISTICS = (".running_mean", ".running_var")


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """In a save in parts: `data` is what starts at `origin` of a tensor with this `shape`."""

    data: Any
    shape: Sequence[int]
    origin: Sequence[int]


@dataclasses.dataclass(frozen=True, eq=False)
class Pieces:
    """Several pieces of one tensor."""

    pieces: list[Piece]


@dataclasses.dataclass(frozen=True)
class Tie:
    """In a save in parts: a second name for the tensor `name`, which the tree must have."""

    name: str


@dataclasses.dataclass(frozen=True)
class Unbuilt:
    """An entry of another program's checkpoint that is not rebuilt, such as a pickled object."""

    what: str


class Spelled(str):
    """A key of which another program kept only the text, so that it may have been a number."""

    __slots__ = ()


def _key_of(json: Any) -> Any:
    return Spelled(json["spelled"]) if isinstance(json, dict) else json


class Leaf(NamedTuple):
    name: str
    value: Any
    is_buffer: bool  # Each rank updates its own copy, as it does a batch norm's statistics.


def entries(value: Any) -> Any:
    """The keys and values of a container, or None for a leaf."""
    if isinstance(value, Mapping):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else None


def fields_of(value: Any) -> tuple[str, ...]:
    """The names of a named tuple's entries, and none for anything else."""
    return tuple(getattr(value, "_fields", ())) if isinstance(value, tuple) else ()


def map_entries(value: Any, function: Callable[[Any, Any], Any]) -> Any:
    """A dict, list or tuple with `function(key, entry)` for each entry. A leaf stays as it is."""
    if isinstance(value, dict):
        return {key: function(key, entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(function(key, entry) for key, entry in enumerate(value))
    return value


def registered_node(value: Any) -> tuple[dict[Any, Any], Callable[[list[Any]], Any]] | None:
    """For an instance of a class that JAX has been taught: its children, and how to make one."""
    if value is None or isinstance(value, dict | list | tuple):
        return None
    return _stateful.jax_node(value)


def check_depth(path: tuple[str, ...]) -> None:
    if len(path) > _DEEPEST:
        raise ValueError(f"The tree is deeper than the limit of {_DEEPEST}, or contains itself")


def advice(value: Any) -> str:
    """For an error about an object that is no part of a tree."""
    return "; pass its state_dict()" if hasattr(value, "state_dict") else ""


def _checked(key: Any, path: tuple[str, ...]) -> str:
    if type(key) is not int and not isinstance(key, str):
        raise TypeError(f"Cannot save the key {key!r} in {'.'.join(path)!r}: it is no str or int")
    return str.encode(key).decode() if isinstance(key, str) else str(key)


def _describe_module(module: Any, tensors: list[Leaf], path: tuple[str, ...]) -> Any:
    first = len(tensors)
    node = describe(_stateful.state_of(module), tensors, path)
    named = _stateful.unwrapped(module).named_buffers(remove_duplicate=False)
    buffers = {".".join((*path, _stateful.stored_key(key))) for key, _ in named}
    tensors[first:] = (leaf._replace(is_buffer=leaf.name in buffers) for leaf in tensors[first:])
    return node


def describe(value: Any, tensors: list[Leaf], path: tuple[str, ...] = ()) -> Any:
    """The tree as JSON. Its tensors are added to the list."""
    check_depth(path)
    generator = _sharded.generator_of(value)
    if path and (generator or is_tensor(value) or isinstance(value, Piece | Pieces)):
        name = ".".join(path)
        tensors.append(Leaf(name, value, f".{name}".endswith(_STATISTICS)))
        return {"random_key": generator} if generator else "tensor"
    if isinstance(value, Tie):
        return {"tied": value.name}
    if _stateful.is_module(value):
        return _describe_module(value, tensors, path)
    if _stateful.is_stateful(value):
        return describe(value.state_dict(), tensors, path)
    if type(value) not in (bool, int, float, str) and (node := registered_node(value)):
        value = node[0]
    if (children := entries(value)) is not None:
        pairs = [[k, describe(v, tensors, (*path, _checked(k, path)))] for k, v in children]
        if isinstance(value, Mapping):
            return {"dict": [[{"spelled": k} if type(k) is Spelled else k, v] for k, v in pairs]}
        nodes = [node for _, node in pairs]
        if fields := fields_of(value):
            nodes = [{"field": list(pair)} for pair in zip(fields, nodes, strict=True)]
        return {"list" if isinstance(value, list) else "tuple": nodes}
    if not path:
        raise TypeError(
            f"A checkpoint is a dict, a list or a tuple, not {type(value).__name__}{advice(value)}"
        )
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


def with_ties(nodes: Any, tensors: list[Leaf], ties: Mapping[str, str]) -> Any:
    """What `describe` gave, with a tie in place of each tensor whose name is in `ties`."""
    names = (leaf.name for leaf in tensors)

    def tied(node: Any) -> Any:
        if node == "tensor" or "random_key" in node:
            name = next(names)
            return {"tied": ties[name]} if name in ties else node
        ((kind, content),) = node.items()
        if kind == "field":
            return {kind: [content[0], tied(content[1])]}
        if kind == "dict":
            return {kind: [[key, tied(entry)] for key, entry in content]}
        return {kind: list(map(tied, content))} if kind in ("list", "tuple") else node

    return tied(nodes) if ties else nodes


def generators(node: Any) -> Iterator[str | None]:
    """For each tensor in order, the generator whose keys it holds, if any."""
    typed: Any = {node: None} if node == "tensor" else node
    ((kind, content),) = typed.items()
    if kind in ("tensor", "random_key"):
        yield content
    elif kind == "field":
        yield from generators(content[1])
    elif kind in ("dict", "list", "tuple"):
        for entry in content:
            yield from generators(entry[1] if kind == "dict" else entry)


def stored_fields(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str, Any]]:
    """For each field of a named tuple: the tuple's name, the field's, and its position."""
    if node == "tensor":
        return
    ((kind, content),) = node.items()
    if kind in ("dict", "list", "tuple"):
        for key, entry in content if kind == "dict" else enumerate(content):
            below = entry
            if isinstance(entry, dict) and "field" in entry:
                field, below = entry["field"]
                yield ".".join(path), field, key
            yield from stored_fields(below, (*path, str(_key_of(key))))


def build(node: Any, tensors: Iterator[Any]) -> Any:
    """The reverse, given the tensors in order."""
    if node == "tensor":
        return next(tensors)
    ((kind, content),) = node.items()
    if kind == "field":
        return build(content[1], tensors)
    if kind == "random_key":
        data = next(tensors)
        is_bare = _sharded.is_jax(data) and not _sharded.generator_of(data)
        return sys.modules["jax"].random.wrap_key_data(data, impl=content) if is_bare else data
    if kind == "dict":
        return {_key_of(key): build(entry, tensors) for key, entry in content}
    if kind in ("list", "tuple"):
        built = [build(entry, tensors) for entry in content]
        return built if kind == "list" else tuple(built)
    if kind == "object":
        return Unbuilt(content)
    return float(content) if kind == "float" else content
