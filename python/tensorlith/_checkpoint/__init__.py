"""Checkpoints: trees of tensors, saved and loaded in one call."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Unpack

from .. import _dtype, _native, _tree
from .._array import TensorStore
from .._context import Context
from .._future import WriteFutures
from .._interop import _frameworks, _tensors
from .._marshal import _json
from ._calls import locate, name_from_c, wait
from ._conform import without_spelled_keys
from ._out import OutTree, not_loaded
from ._overlap import covered
from ._reading import Wanted, mapped, read
from ._save import SaveOptions, publish, start_saving
from ._targets import check_fit

__all__ = ["Loaded", "Opened", "finalize", "load", "save", "save_async"]

_RESTARTS = 100


def save_async(
    tree: Any, path: Any, *, snapshot: bool = True, **options: Unpack[SaveOptions]
) -> WriteFutures:
    """Starts `save`. Once this returns the tensors may change: they are copied if the memory budget
    has room, and otherwise the call waits until the store has their bytes.

    With `snapshot=False` it returns at once, and you leave them alone until `.copy` is done.
    """
    return start_saving(tree, path, snapshot, options, {})


def save(tree: Any, path: Any, **options: Unpack[SaveOptions]) -> None:
    """Saves a tree of tensors, plain values, modules and optimizers, durably and atomically.

    A path that ends in ".safetensors" gives that format, which `max_shard_size` splits. Any other
    gives a Zarr v3 group, which `compress` shrinks without loss. `attrs` are stored beside the
    tensors. If the tree has sharded tensors, or `group` is True or a process group, every rank
    calls this. With `staging`, `part` and `parts` it writes one process's part, for `finalize`.
    """
    wait(save_async(tree, path, snapshot=False, **options))


def finalize(path: Any, staging: str, *, context: Context | None = None) -> None:
    """Checks that the parts which were saved under the name `staging` are whole, and publishes
    them. One process calls it, once all have saved."""
    publish(path, context, staging=staging)


class Loaded(NamedTuple):
    """What `load` returns with `strict=False`."""

    tree: Any
    missing: list[str]
    """The names in `out` that the checkpoint lacks. They are left as they were."""
    unexpected: list[str]
    """The tensors of the checkpoint that `out` lacks. They are not read."""


def _lend_out(wanted: Wanted) -> None:
    """A tensor on a GPU gets no target."""
    what = f"{wanted.name!r} in `out`"
    wanted.target = _tensors.target_of(wanted.out, what, on_device=True)
    out = wanted.out if wanted.target is None else wanted.target
    if out.shape != wanted.shape or out.dtype is not wanted.dtype:
        check_fit(wanted.name, out, wanted.view)


def _check_targets(all_wanted: list[Wanted], framework: str | None, device: Any) -> None:
    is_asked = framework is not None or device is not None
    if is_asked and all(wanted.out is not None for wanted in all_wanted):
        for wanted in all_wanted:
            if not _frameworks.matches(wanted.out, framework, device):
                raise TypeError(
                    f"`framework` and `device` would have no effect: every tensor is in `out`, and "
                    f"{wanted.name!r} there is not what they ask for"
                )
    filled = [wanted for wanted in all_wanted if wanted.target is not None]
    for at in covered([(wanted.name, wanted.target) for wanted in filled]):
        filled[at].is_covered = True


def _converted(name: str, view: TensorStore, type_name: str) -> TensorStore:
    if type_name == view.dtype.name:
        return view
    cast: TensorStore = _native.array_cast_checked(view, type_name, f"The tensor {name!a}")
    return cast


def _is_float(type_name: str) -> bool:
    return "float" in type_name[:6]


def _views(
    stored: Mapping[str, TensorStore], slices: Mapping[str, Any], dtype: Any
) -> dict[str, TensorStore]:
    """The tensors as `slices` and `dtype` ask for them."""
    by_name = dtype if isinstance(dtype, Mapping) else {}
    for_floats = None if dtype is None or dtype is by_name else _frameworks.type_name(dtype)
    for argument, given in (("slices", slices), ("dtype", by_name)):
        if unknown := set(given).difference(stored):
            raise not_loaded(argument, min(unknown), stored)
    views = dict(stored)
    for name in slices:
        try:
            views[name] = views[name].np._view(slices[name])
        except IndexError as error:
            raise IndexError(f"In `slices`, {name!r}: {error}") from None
    for name, view in views.items():
        if name in by_name:
            views[name] = _converted(name, view, _frameworks.type_name(by_name[name]))
        elif for_floats and _is_float(view.dtype.name):
            views[name] = _converted(name, view, for_floats)
    return views


def _want(name: str, view: TensorStore, out: Any) -> Wanted:
    shape, dtype = view.shape, _dtype.numpy_dtype_of(_native.array_type_name(view))
    wanted = Wanted(name, view, shape, dtype, math.prod(shape) * dtype.itemsize, out)
    if out is not None:
        _lend_out(wanted)
    return wanted


def _like_floats(name: str, view: TensorStore, out: Any) -> TensorStore:
    type_name = _frameworks.type_name(out.dtype)
    is_float = _is_float(type_name) and _is_float(view.dtype.name)
    return _converted(name, view, type_name) if is_float else view


def _choose(
    views: Mapping[str, TensorStore], out_tree: OutTree, ties: Mapping[str, str]
) -> Iterator[Wanted]:
    for name, view in views.items():
        if target := out_tree.targets.get(name):
            view = _like_floats(name, view, target.value) if target.converts else view
            for part, out in target.requests(name, view):
                yield _want(name, part, out)
        elif not out_tree.is_template and name not in ties:
            yield _want(name, view, None)


@dataclasses.dataclass
class Opened:
    """One version of a checkpoint."""

    handle: Any
    nodes: Any
    views: dict[str, TensorStore]
    ties: dict[str, str]  # From each tied name to the first.

    @classmethod
    def at(cls, path: Any, context: Context | None, options: Mapping[str, Any]) -> Opened:
        where, handle, _kept = locate(path, context)
        opened, tree, items = wait(_native.checkpoint_open(where, _json.dumps(options), handle))
        views = {name_from_c(name): view for name, view, _ in items}
        names = list(views)
        ties = {names[i]: names[first] for i, (_, _, first) in enumerate(items) if first != i}
        return cls(opened, _json.loads(tree), views, ties)

    def fill(self, requests: Iterable[tuple[str, TensorStore, Any]]) -> None:
        """Reads (name, part of its tensor, dense tensor to fill). Floats take the target's type."""
        all_wanted = [_want(n, _like_floats(n, view, out), out) for n, view, out in requests]
        _check_targets(all_wanted, None, None)
        list(read(self.handle, all_wanted))


def load(
    path: Any,
    *,
    keys: Iterable[str] | None = None,
    slices: Mapping[str, Any] | None = None,
    dtype: Any = None,
    out: Any = None,
    strict: bool = True,
    framework: str | None = None,
    device: Any = None,
    copy: bool = True,
    safe: bool = False,
    context: Context | None = None,
) -> Any:
    """Loads one version of a checkpoint, or of any safetensors model, as the tree that was saved.

    A tensor's name is the keys above it, joined by dots. `keys` chooses names, and all below them.
    `slices` maps names to NumPy indexes. `dtype` converts the floating-point tensors, or maps names
    to types; floats may round, but no other value may change. The tensors in the tree `out` are
    filled in place, on each rank its own shards, and its plain values are replaced. Its modules and
    optimizers load their state, and its JAX arrays give their shardings to new ones. With
    `strict=False` the result is a `Loaded`, which tells what is missing or left over. The other
    tensors are those of `framework`, which is "numpy", "torch" or "jax", and move to `device` a few
    at a time.
    With `copy=False` they are views of a private mapping of the file, which is read as they are
    used. `safe` is as for `open`.
    """
    if out is None and not strict:
        raise TypeError("`strict=False` needs `out`")
    convert = _frameworks.converter(framework, device)
    if not copy and (out is not None or str(device) not in ("None", "cpu") or framework == "jax"):
        raise TypeError("`out`, `device` and JAX need a copy, but `copy` is false")
    options: dict[str, Any] = {"safe": bool(safe), "objects": out is not None}
    if keys is not None:
        options["keys"] = [keys] if isinstance(keys, str) else list(keys)
    for _ in range(_RESTARTS):
        opened = Opened.at(path, context, options)
        views = _views(opened.views, slices or {}, dtype)
        out_tree = OutTree(out, opened.nodes, views, strict)
        apart = {*(slices or ()), *(dtype if isinstance(dtype, Mapping) else ()), *out_tree.targets}
        ties = {name: first for name, first in opened.ties.items() if not {name, first} & apart}
        all_wanted = list(_choose(views, out_tree, ties))
        _check_targets(all_wanted, framework, device)
        try:
            if copy:
                tensors = list(read(opened.handle, all_wanted, framework, device))
            else:
                tensors = mapped(opened.handle, all_wanted, convert)
        except ValueError as error:
            if not str(error).startswith("ABORTED"):
                raise
            continue
        tree = out_tree.finish()
        if not out_tree.is_template:
            found = {wanted.name: t for wanted, t in zip(all_wanted, tensors, strict=True)}
            tree = _tree.build(opened.nodes, (found[ties.get(name, name)] for name in views))
            tree = tree if out is None else without_spelled_keys(tree, out, ())
        return tree if strict else Loaded(tree, out_tree.missing, out_tree.unexpected)
    raise ValueError(f"ABORTED: The checkpoint was replaced {_RESTARTS} times during the load")
