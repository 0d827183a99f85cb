"""Contexts: resources that arrays and stores share."""

from __future__ import annotations

from typing import Any

from . import _json, _native


class Context:
    """Limits, file options and the `memory` store, shared by all that is opened with it."""

    def __init__(self, json: Any = None, parent: Context | None = None) -> None:
        self._handle = _native.context_create(
            None if json is None else _json.dumps(json), handle_of(parent)
        )


def handle_of(context: Context | None) -> _native.ContextHandle | None:
    if context is not None and not isinstance(context, Context):
        raise TypeError(f"Expected a Context, not {type(context).__name__}")
    return None if context is None else context._handle
