"""Gives a stored state the keys and containers that its object expects.

DCP and Orbax turn keys into strings, and DCP drops empty dicts. An optimizer or a scheduler takes
such a state without complaint, and then finds none of its moments or milestones.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._tree import Spelled, map_entries


def parameter_ids(state: Any) -> list[Any] | None:
    """For the state of a PyTorch optimizer: the number or name of each parameter, in order."""
    groups = state.get("param_groups") if isinstance(state, dict) else None
    if not isinstance(groups, list):
        return None
    lists = [group.get("params") if isinstance(group, dict) else None for group in groups]
    if not all(isinstance(ids, list) for ids in lists):
        return None
    return [key for ids in lists for key in ids or ()]


def with_keys_of(stored: dict[Any, Any], own: Any) -> dict[Any, Any]:
    """Keys that read as one in `own` become that. If those are all numbers, so do the others."""
    known = {str(key): key for key in own}
    is_numbered = bool(known) and all(type(key) is int for key in known.values())

    def restored(key: Any) -> Any:
        is_number = is_numbered and re.fullmatch("0|-?[1-9][0-9]*", str(key))
        return known.get(str(key), int(key) if is_number else key)

    return {restored(key): node for key, node in stored.items()}


def without_spelled_keys(stored: Any, own: Any, path: tuple[str, ...]) -> Any:
    """Each takes the type of the keys in `own`, or is an error."""
    if isinstance(own, list | tuple):
        own = dict(enumerate(own))
    own = own if isinstance(own, Mapping) else {}
    if isinstance(stored, dict) and any(type(key) is Spelled for key in stored):
        is_named = bool(own) and all(isinstance(key, str) for key in own)
        stored = with_keys_of(stored, map(str, stored) if is_named else own)
        for key in (key for key in stored if type(key) is Spelled):
            raise NotImplementedError(
                f"The entry {'.'.join((*path, key))!r} has a key whose type was not saved. Load it "
                f"into a dict with such keys, or use `keys` to choose other entries"
            )
    return map_entries(
        stored, lambda key, node: without_spelled_keys(node, own.get(key), (*path, str(key)))
    )


def conformed(stored: Any, own: Any) -> Any:
    """`own` is the object's present state, or None where it has nothing. No name changes."""
    if isinstance(stored, dict) and isinstance(own, list) and set(stored) == {*range(len(stored))}:
        stored = [stored[at] for at in range(len(stored))]  # As `StorageWriter` stores a list.
    if isinstance(stored, list | tuple):
        own = dict(enumerate(own)) if isinstance(own, list | tuple) else {}
        return type(stored)(conformed(node, own.get(at)) for at, node in enumerate(stored))
    if not isinstance(stored, dict):
        return stored
    own = own if isinstance(own, Mapping) else {}
    state = {key: conformed(node, own.get(key)) for key, node in with_keys_of(stored, own).items()}
    if (ids := parameter_ids(state)) is not None and isinstance(state.get("state", {}), dict):
        state["state"] = with_keys_of(state.get("state", {}), ids)
    return state
