"""The tree `out` of `load`: what in it is filled, and how."""

from __future__ import annotations

import functools
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from .. import _tree
from .._array import TensorStore
from .._interop import _sharded, _stateful, _tensors
from . import _hub, _overlap
from ._conform import conformed, parameter_ids, with_keys_of, without_spelled_keys
from ._targets import Target, new_tensor

_Path = tuple[str, ...]
_Maker = Callable[[], Any]  # Gives the loaded value of a node, once all has been read.
_PLAIN = (type(None), bool, int, float, str)
_GROWING = (list, dict, Counter, OrderedDict, defaultdict)


def _is_plain(value: Any) -> bool:
    """A tuple of plain values counts as one, since it can only be replaced whole."""
    if type(value) is tuple:
        return bool(value) and all(map(_is_plain, value))
    return type(value) in _PLAIN


def _is_tensor(value: Any) -> bool:
    return _tensors.is_tensor(value) or _sharded.is_jax_target(value)


def _unknown(what: str, value: Any) -> TypeError:
    return TypeError(f"Cannot fill {what}: it is a {type(value).__name__}{_tree.advice(value)}")


def named_nodes(node: Any, path: _Path = ()) -> Iterator[tuple[str, Any]]:
    """Every node of a tree, by name."""
    yield ".".join(path), node
    for key, value in _tree.entries(node) or ():
        yield from named_nodes(value, (*path, str(key)))


def has_tensors(node: Any) -> bool:
    return any(_tensors.is_tensor(below) for _, below in named_nodes(node))


def _is_all_plain(node: Any) -> bool:
    nodes = (below for _, below in named_nodes(node))
    return all(type(below) in (*_PLAIN, *_GROWING, tuple) for below in nodes)


def _has_spelled_keys(node: Any) -> bool:
    dicts = (below for _, below in named_nodes(node) if isinstance(below, dict))
    return any(type(key) is _tree.Spelled for below in dicts for key in below)


def require_built(node: Any, path: _Path = ()) -> None:
    for name, below in named_nodes(node, path):
        if isinstance(below, _tree.Unbuilt):
            raise NotImplementedError(
                f"The entry {name!r} is {below.what}, which is not rebuilt. Use `keys` to choose "
                f"other entries"
            )


def _check_moment(optimizer: Any, name: str, shape: tuple[int, ...], parameter: Any) -> None:
    """PyTorch's optimizers keep state of a parameter's shape, or factors of it, bar L-BFGS."""
    kind, own = type(optimizer), tuple(parameter.shape)
    if not shape or not kind.__module__.startswith("torch.optim") or kind.__name__ == "LBFGS":
        return
    if len(shape) != len(own) or any(n not in (1, m) for n, m in zip(shape, own, strict=True)):
        raise ValueError(f"{name!r} has shape {shape}, but its parameter in `out` has {own}")


def _jax_scalar(value: Any, like: Any) -> Any:
    jax, array = sys.modules["jax"], np.array(value, like.dtype)
    if not getattr(like, "committed", True) or like.sharding is None:
        return jax.device_put(array)
    return jax.make_array_from_callback((), like.sharding, lambda _: array)


def not_loaded(argument: str, name: str, names: Mapping[str, Any]) -> KeyError:
    near = [n for n in names if n.endswith(f".{name}") or str(name).endswith(f".{n}")]
    hint = f"; there is {near[0]!r}" if near else ""
    return KeyError(f"`{argument}` has {name!r}, which is no tensor that is loaded{hint}")


class OutTree:
    """Matches `out` with a checkpoint by name, before anything is read or changed.

    Tensors are filled in place, plain values are replaced in their dicts and lists, objects get
    their `load_state_dict`, and what is immutable is made anew.
    """

    def __init__(self, out: Any, nodes: Any, views: dict[str, TensorStore], strict: bool) -> None:
        self.targets: dict[str, Target] = {}  # By their names in the checkpoint.
        self.missing: list[str] = []
        self.unexpected: list[str] = []
        self.is_template = not strict  # Only what it names is read, and the result has its form.
        self._nodes, self._views, self._strict = nodes, views, strict
        self._names: set[str] = set()
        self._absent: dict[str, Target] = {}
        self._renamed: dict[str, str] = {}
        self._unchangeable: list[tuple[str, str]] = []  # Plain values, and what holds them.
        self._changes: list[Callable[[], Any]] = []
        self._make: _Maker = lambda: None
        if out is None:
            return
        if _tree.entries(out) is None and not (
            _stateful.is_stateful(out) or _stateful.jax_node(out)
        ):
            raise _unknown("`out`, which must be a dict, a list, a tuple or have a state", out)
        self._make = self._visit(out, ())
        self._compare(out)

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        """The checkpoint's nodes, with arrays for its tensors."""
        return dict(named_nodes(_tree.build(self._nodes, iter(self._views.values()))))

    @functools.cached_property
    def _generators(self) -> dict[str, str | None]:
        return dict(zip(self._views, _tree.generators(self._nodes), strict=True))

    @functools.cached_property
    def _positions(self) -> dict[str, dict[str, Any]]:
        """For each stored named tuple, the positions of its fields."""
        positions: dict[str, dict[str, Any]] = {}
        for name, field, position in _tree.stored_fields(self._nodes):
            positions.setdefault(name, {})[field] = position
        return positions

    def finish(self) -> Any:
        """Applies what has been read, and for a template returns it in the form of `out`."""
        for change in self._changes:
            change()
        return self._make() if self.is_template else None

    def _compare(self, out: Any) -> None:
        present = {name: target.memory() for name, target in self.targets.items()}
        absent = {name: target.memory() for name, target in self._absent.items()}
        self.missing += _overlap.untied(absent, present)
        if self._strict and self.missing:
            raise not_loaded("out", self.missing[0], self._views)
        if not self.is_template:
            require_built(without_spelled_keys(self._stored[""], out, ()))
            for name, kind in self._unchangeable:
                raise TypeError(f"Cannot fill {name!r} in `out`: a {kind} cannot be changed")
            return
        self.unexpected = [name for name in self._views if name not in self.targets]
        if self._strict and self.unexpected:
            skipped = self._skipped(out)
            if left := [name for name in self.unexpected if name not in skipped]:
                raise KeyError(
                    f"The checkpoint has {left[0]!r}, which `out` lacks; choose with `keys`, or "
                    f"give `strict=False`"
                )

    def _skipped(self, out: Any) -> set[str]:
        """The names in the top entries that `out` leaves out whole, such as an optimizer."""
        if not isinstance(out, Mapping):
            return set()
        named = {name.partition(".")[0] for name in (*self._names, *map(str, out))}
        top = list(_tree.entries(self._stored[""]) or ())
        is_flat = not any(_tree.entries(node) and has_tensors(node) for _, node in top)
        return {
            name
            for key, node in top
            if str(key) not in named and not is_flat
            for name, _ in named_nodes(node, (str(key),))
        }

    def _claim(self, path: _Path) -> str:
        name = ".".join(path)
        if name in self._names:
            raise TypeError(f"`out` has two entries with the name {name!r}")
        self._names.add(name)
        return self._renamed.get(name, name)

    def _visit(self, value: Any, path: _Path, converts: bool = False) -> _Maker:
        _tree.check_depth(path)
        stored = self._stored.get(".".join(path))
        if value is not None and isinstance(stored, _tree.Unbuilt):
            require_built(stored, path)
        if counter := self._visit_counter(value, path):
            return counter
        if _is_tensor(value):
            name, target = self._claim(path), Target(value, converts)
            self.is_template |= _sharded.is_dtensor(value) or _sharded.is_jax_target(value)
            if (own := _sharded.generator_of(value)) and self._generators.get(name) not in (
                None,
                own,
            ):
                stored = self._generators[name]
                raise TypeError(f"In `out`, {name!r} has keys of {own}, but the tensor of {stored}")
            (self.targets if name in self._views else self._absent)[name] = target
            return target.result
        if path and _is_plain(value):
            new = self._plain_value(value, self._claim(path))
            return lambda: new
        if path and type(value) in _GROWING and _is_all_plain(value):
            return self._visit_plain_container(value, path)
        if not _stateful.is_stateful(value):
            return self._visit_container(value, path, converts)
        self.is_template = True
        (self._visit_module if _stateful.is_module(value) else self._visit_object)(value, path)
        return lambda: value

    def _visit_counter(self, value: Any, path: _Path) -> _Maker | None:
        """A step starts as a number, and `jax.jit` makes it an array. Either loads as the other."""
        name = ".".join(path)
        if type(value) in (int, float) and name in self._views and not self._views[name].shape:
            self.is_template = True
            scalar = np.zeros((), self._views[name].dtype.numpy_dtype)
            self.targets[self._claim(path)] = Target(scalar)
            return scalar.item
        if _sharded.is_jax_target(value) and not value.shape and name not in self._views:
            stored = self._stored.get(name)
            is_float = "float" in str(value.dtype)
            if (type(stored) is int and "int" in str(value.dtype)) or (
                type(stored) in (int, float) and is_float
            ):
                self.is_template = True
                self._claim(path)
                return functools.partial(_jax_scalar, stored, value)
        return None

    def _plain_value(self, old: Any, name: str) -> Any:
        new = self._stored.get(name, ...)
        if _is_plain(new):
            return new
        if old is not None and (self._strict or name in self._stored):  # None asks for nothing.
            hint = ", but a tensor does" if name in self._views else ""
            raise TypeError(f"Cannot fill {name!r} in `out`: no plain value has that name{hint}")
        if old is not None:
            self.missing.append(name)
        return old

    def _find_renamed(self, state: Mapping[Any, Any]) -> None:
        """For a whole model's state, if the checkpoint is flat too."""
        is_flat = all(isinstance(key, str) and _is_tensor(value) for key, value in state.items())
        keys = [key for key, _ in self._nodes.get("dict", ())]
        if is_flat and state.keys() - self._views and keys == list(self._views):
            self._renamed = _hub.stored_names(state, self._views)

    def _visit_plain_container(self, value: Any, path: _Path) -> _Maker:
        """A history or a dict of metrics grows, so it takes all that is stored."""
        stored: Any = self._stored.get(".".join(path))
        kinds: Any = (list, tuple) if type(value) is list else dict
        if not isinstance(stored, kinds) or has_tensors(stored):
            return self._visit_container(value, path, False)
        stored = without_spelled_keys(stored, value, path)
        require_built(stored, path)
        if type(value) is list:
            self._claim(path)
            self._changes.append(functools.partial(value.__setitem__, slice(None), stored))
        else:
            self._visit_container(value, path, False)
            added = {k: node for k, node in with_keys_of(stored, value).items() if k not in value}
            self._changes.append(functools.partial(value.update, added))
        return lambda: value

    def _visit_container(self, value: Any, path: _Path, converts: bool) -> _Maker:
        remake: Callable[[list[Any]], Any]
        if node := _tree.registered_node(value):
            self.is_template = True
            children, remake = node
        elif isinstance(value, Mapping):
            children, remake = dict(value), functools.partial(self._as_dict, value, path)
            if not path:
                self._find_renamed(children)
        elif isinstance(value, list | tuple):
            children, remake = dict(enumerate(value)), getattr(value, "_make", type(value))
            if fields := _tree.fields_of(value):
                children = dict(zip(self._keys_of_fields(fields, path), value, strict=True))
        else:
            raise _unknown(f"{'.'.join(path)!r} in `out`", value)
        makers = []
        for key, child in children.items():
            here = (*path, str(key))
            makers.append(self._visit(child, here, converts))
            if _is_plain(child):
                self._replace(value, key, child, makers[-1], here)
            elif (
                type(child) is tuple and any(map(_is_plain, child)) and type(value) in (dict, list)
            ):
                self._changes.append(functools.partial(self._renew, value, key, makers[-1]))
            elif (
                _tensors.is_tensor(child) and isinstance(value, Mapping) and value[key] is not child
            ):
                name = ".".join(here)
                raise TypeError(f"Cannot fill {name!r} in `out`: its mapping gives out copies")
        return lambda: remake([make() for make in makers])

    def _keys_of_fields(self, fields: tuple[str, ...], path: _Path) -> list[Any]:
        """Other libraries store them by name, and the first layout by position alone."""
        name = ".".join(path)
        if positions := self._positions.get(name):
            return [positions.get(field, field) for field in fields]
        if any(".".join((*path, field)) in self._stored for field in fields):
            return list(fields)
        return list(range(len(fields)))

    def _renew(self, container: Any, key: Any, make: _Maker) -> None:
        container[key] = make()

    def _replace(self, container: Any, key: Any, old: Any, make: _Maker, path: _Path) -> None:
        if isinstance(container, MutableMapping | list):
            self._changes.append(functools.partial(self._renew, container, key, make))
        elif repr(old) != repr(make()):
            self._unchangeable.append((".".join(path), type(container).__name__))

    def _as_dict(self, mapping: Mapping[Any, Any], path: _Path, values: list[Any]) -> Any:
        """The checkpoint's plain values come along, such as a step beside a model."""
        stored = self._stored.get(".".join(path))
        result = dict(zip(mapping, values, strict=True))
        if not path and isinstance(stored, dict):
            others = ((k, node) for k, node in stored.items() if k not in result)
            plain = ((key, node) for key, node in others if _is_all_plain(node))
            result |= {key: node for key, node in plain if not _has_spelled_keys({key: node})}
        return result if not isinstance(mapping, dict) else _like(mapping, result)

    def _visit_module(self, wrapper: Any, path: _Path) -> None:
        module = _stateful.unwrapped(wrapper)
        state = module.state_dict()
        if not path:
            self._find_renamed(state)
        makers = {}
        for key, value in state.items():
            here = (*path, _stateful.stored_key(key))
            if key.rpartition(".")[2] == "_extra_state" and ".".join(here) in self._stored:
                makers[key] = self._adopt(module, value, here)
            else:
                makers[key] = self._visit(value, here, converts=True)

        def load() -> None:
            state.update({key: make() for key, make in makers.items()})
            module.load_state_dict(state)

        self._changes.append(load)

    def _visit_object(self, value: Any, path: _Path) -> None:
        name = self._claim(path)
        if name not in self._stored:
            if self._strict:
                raise KeyError(f"`out` has {name!r}, but nothing with that name is loaded")
            self.missing.append(name)
            return
        make = self._adopt(value, value.state_dict(), path)
        self._changes.append(lambda: value.load_state_dict(make()))

    def _adopt(self, value: Any, state: Any, path: _Path) -> _Maker:
        """A state takes the stored form, since an optimizer's is empty before its first step."""
        stored = without_spelled_keys(conformed(self._stored[".".join(path)], state), state, path)
        require_built(stored, path)
        own: Any = dict(named_nodes(state, path))
        for name, node in own.items():
            fields = _tree.fields_of(node)
            saved = list(self._positions.get(name, fields)) if fields else []
            if saved != list(fields):  # The object gets a plain tuple.
                raise TypeError(f"{name!r} has the fields {saved}, but in `out` {list(fields)}")
        parameters = {}
        if _stateful.is_optimizer(value):
            every = [p for group in value.param_groups for p in group["params"]]
            ids = parameter_ids(stored) or range(len(every))
            parameters = {(*path, "state", str(i)): p for i, p in zip(ids, every, strict=False)}
        in_torch = any(kind.__module__.startswith("torch.") for kind in type(value).__mro__)
        in_torch |= any(map(_tensors.is_torch, own.values()))

        numbers: set[int] = set()

        def settled(node: Any) -> Any:
            if id(node) in numbers:
                return node[()]
            return _tree.map_entries(node, lambda _, child: settled(child))

        def adopt(node: Any, here: _Path) -> Any:
            if isinstance(node, dict) and list(node) == [_tree.PICKLED]:
                raise TypeError(f"{'.'.join(here)!r} is pickled, so only `dcp.load` can load it")
            if not isinstance(node, TensorStore):
                return _tree.map_entries(node, lambda key, child: adopt(child, (*here, str(key))))
            name = self._claim(here)
            tensor, parameter = own.get(name), parameters.get(here[: len(path) + 2])
            if here[-1] == "step" and not node.shape:
                parameter = None
            if parameter is not None:
                _check_moment(value, name, node.shape, parameter)
            if not node.shape and isinstance(tensor, int | float | np.generic):
                tensor = new_tensor(node, False)  # Such as a rate that NumPy has computed.
                numbers.add(id(tensor))
            elif not _tensors.is_torch(tensor) or tuple(tensor.shape) != node.shape:
                tensor = new_tensor(node, in_torch, parameter)
            self.targets[name] = Target(tensor, converts=True)
            return tensor

        return functools.partial(settled, adopt(stored, path))


def _like(original: dict[Any, Any], entries: dict[Any, Any]) -> dict[Any, Any]:
    """JAX tells a dict from its subclasses."""
    if type(original) is dict:
        return entries
    result = original.copy()
    result.update(entries)
    return result
