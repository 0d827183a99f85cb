"""Objects that stand for a tree: those with a state_dict, and the nodes of JAX's trees."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any


def is_stateful(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def is_module(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def is_optimizer(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.optim"), "Optimizer", ()))


def unwrapped(module: Any) -> Any:
    """The model in DDP or `torch.compile`, so that neither shows in the names of its tensors."""
    parallel = sys.modules["torch.nn.parallel"]
    while True:
        if isinstance(module, parallel.DistributedDataParallel | parallel.DataParallel):
            module = module.module
        elif "_orig_mod" in module._modules:
            module = module._orig_mod
        else:
            return module


def stored_key(key: str) -> str:
    """For a key of a module's state, which has a wrapper's name if a layer is compiled."""
    return key.replace("._orig_mod.", ".")


def state_of(module: Any) -> dict[str, Any]:
    return {stored_key(key): entry for key, entry in unwrapped(module).state_dict().items()}


def _key_of(entry: Any) -> Any:
    for attribute in ("name", "key", "idx"):
        if hasattr(entry, attribute):
            return getattr(entry, attribute)
    return entry


def jax_node(value: Any) -> tuple[dict[Any, Any], Callable[[list[Any]], Any]] | None:
    """If its class is registered with JAX: its children, and what makes another from such."""
    if not (util := sys.modules.get("jax.tree_util")) or isinstance(value, Iterator):
        return None
    found, structure = util.tree_flatten_with_path(value, is_leaf=lambda node: node is not value)
    if found and not found[0][0]:
        return None
    return {_key_of(path[0]): child for path, child in found}, structure.unflatten
