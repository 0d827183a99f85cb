"""Contexts and batches: what several arrays and operations share."""

from __future__ import annotations

import weakref
from types import TracebackType
from typing import Any, Self, TypeAlias

from . import _native
from ._dim import as_text
from ._marshal import _flags, _json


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
    """One resource of a context. What shares it when pickled together shares it afterwards."""

    __qualname__ = "Context.Resource"
    _context: _native.ContextHandle
    _name: str

    def __init__(self, *args: object) -> None:
        raise TypeError("Index a Context to get a resource")

    def to_json(self, include_defaults: bool = False) -> Any:
        """Its options."""
        flags = _flags.WITH_DEFAULTS if include_defaults else 0
        return _json.loads(_native.context_resource(self._context, self._name, flags))

    def __repr__(self) -> str:
        return _json.show("Context.Resource", self.to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_resource, (self._name, with_secrets(self.to_json()))


Resources: TypeAlias = dict[str, ContextResource]
_resources: weakref.WeakValueDictionary[int, ContextResource] = weakref.WeakValueDictionary()


def with_secrets(json: Any) -> Any:
    return _json.loads(_native.secrets_reveal(_json.dumps(json)))


def resource_in(context: _native.ContextHandle, name: str) -> ContextResource:
    """The one object that stands for the resource."""
    made = object.__new__(ContextResource)
    made._context, made._name = context, name
    return _resources.setdefault(_native.context_resource_id(context, name), made)


def _new_resource(name: str, value: Any) -> ContextResource:
    return resource_in(_native.context_create(_json.dumps({name: value}), None), name)


def share(context: _native.ContextHandle, resources: Resources) -> _native.ContextHandle:
    """Has a new context use existing resources."""
    for name, resource in resources.items():
        _native.context_share(context, name, resource._context, resource._name)
    return context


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
        self._resources: Resources = {}

    @property
    def spec(self) -> ContextSpec | None:
        """What it was made from."""
        return self._spec

    @property
    def parent(self) -> Context | None:
        """The context that it falls back on."""
        return self._parent

    def _definitions(self) -> dict[str, Any]:
        return {} if self._spec is None else _json.loads(self._spec._text)

    def __getitem__(self, key: str | bytes) -> ContextResource:
        name = as_text(key)
        if self._parent is not None and name not in self._definitions():
            return self._parent[name]
        return self._resources.setdefault(name, resource_in(self._handle, name))

    def __reduce__(self) -> tuple[Any, ...]:
        own = {
            name: self[name] for name, v in self._definitions().items() if not isinstance(v, str)
        }
        return Context, (self._spec, self._parent), self._resources | own

    def __setstate__(self, resources: Resources) -> None:
        share(self._handle, resources)
        self._resources = dict(resources)


def handle_of(context: Context | None) -> _native.ContextHandle | None:
    if context is not None and not isinstance(context, Context):
        raise TypeError(f"Expected a Context, not {type(context).__name__}")
    return None if context is None else context._handle


def check_batch(batch: Batch | None) -> None:
    """For the calls on which a batch has no effect."""
    if batch is not None and not isinstance(batch, Batch):
        raise TypeError(f"Expected a Batch, not {type(batch).__name__}")
    if batch is not None and batch._is_submitted:
        raise ValueError("The batch was already submitted")


class Batch:
    """Reads that share their requests to remote stores: give it to each as `batch`.

    They hold back those requests until it is submitted, but for 20 ms at most, so waiting for one
    inside the `with` block is safe.
    """

    def __init__(self) -> None:
        self._handle = _native.batch_create()
        self._is_submitted = False

    @property
    def _batch(self) -> object:
        check_batch(self)
        return self._handle

    def submit(self) -> None:
        """Says that no more reads will be added. Using the batch afterwards is an error."""
        if not self._is_submitted:
            _native.batch_submit(self)
            self._is_submitted = True

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.submit()
