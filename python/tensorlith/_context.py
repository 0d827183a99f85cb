"""Contexts and batches: what several arrays and operations share."""

from __future__ import annotations

from types import TracebackType
from typing import Any, Self, TypeAlias

from . import _flags, _json, _native


class ContextSpec:
    """Describes a context: a JSON object of resources by name."""

    __qualname__ = "Context.Spec"

    def __init__(self, json: Any) -> None:
        self._text = _native.context_normalize_spec(_json.dumps(json), 0)

    def to_json(self, include_defaults: bool = False) -> Any:
        """The JSON form."""
        flags = _flags.WITH_DEFAULTS if include_defaults else 0
        return _json.loads(_native.context_normalize_spec(self._text, flags))

    def __repr__(self) -> str:
        return _json.show("Context.Spec", self.to_json())


class ContextResource:
    """One resource of a context."""

    __qualname__ = "Context.Resource"

    def __init__(self, context: Context, name: str) -> None:
        self._context, self._name = context, name
        self.to_json()

    def to_json(self, include_defaults: bool = False) -> Any:
        """Its options."""
        flags = _flags.WITH_DEFAULTS if include_defaults else 0
        return _json.loads(_native.context_resource(self._context._handle, self._name, flags))

    def __repr__(self) -> str:
        return _json.show("Context.Resource", self.to_json())


class Context:
    """Limits, file options and the `memory` store, shared by all that is opened with it.

    What its JSON or Spec leaves out comes from `parent`, or has its default.
    """

    Spec = ContextSpec
    Resource: TypeAlias = ContextResource

    def __init__(
        self, json: Any = None, parent: Context | None = None, *, spec: ContextSpec | None = None
    ) -> None:
        given = json if spec is None else spec
        self._spec = (
            given if given is None or isinstance(given, ContextSpec) else ContextSpec(given)
        )
        self._parent = parent
        text = None if self._spec is None else self._spec._text
        self._handle = _native.context_create(text, handle_of(parent))

    @property
    def spec(self) -> ContextSpec | None:
        """What it was made from."""
        return self._spec

    @property
    def parent(self) -> Context | None:
        """The context that it falls back on."""
        return self._parent

    def __getitem__(self, key: str) -> ContextResource:
        return ContextResource(self, key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Context, (self._spec, self._parent)


def handle_of(context: Context | None) -> _native.ContextHandle | None:
    if context is not None and not isinstance(context, Context):
        raise TypeError(f"Expected a Context, not {type(context).__name__}")
    return None if context is None else context._handle


class Batch:
    """Reads that share their requests to remote stores: give it to each as `batch`.

    They hold back those requests until it is submitted, but for 20 ms at most, so waiting for one
    inside the `with` block is safe.
    """

    def __init__(self) -> None:
        self._batch = _native.batch_create()

    def submit(self) -> None:
        """Says that no more reads will be added."""
        _native.batch_submit(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.submit()
