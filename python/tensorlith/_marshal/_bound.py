"""What the specs of arrays and of stores share: JSON, and perhaps the resources that it names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Self, TypeVar

from .. import _native, _stores
from .._context import Context, Resources, handle_of, resource_in, share, with_secrets
from . import _flags, _json

Nested = TypeVar("Nested", bound="BoundJson")

_CHANGING = "attributes", "shape"
_LASTING_IN_N5 = "blockSize", "dataType", "compression", "axes"


def _nested_specs(json: Any) -> Iterator[Any]:
    yield json
    for nested in *map(json.get, ("kvstore", "base", "manifest")), *json.get("layers", ()):
        if isinstance(nested, dict):
            yield from _nested_specs(nested)


def drivers_in(json: Any) -> set[str]:
    """The drivers of a spec, and of all arrays and stores in it."""
    return {spec["driver"] for spec in _nested_specs(json) if "driver" in spec}


def _for_another_process(json: Any) -> Any:
    if "memory" in drivers_in(json):
        raise TypeError(
            "What is in a memory:// store cannot be pickled, because it would come back empty; "
            "use tensorlith.array(store.read().result()), or a file"
        )
    return with_secrets(json)


def check_picklable(json: Any) -> Any:
    """The spec of something open, for another process, unless its store would come back empty.

    The metadata that may change under an open array is left out. The rest must still match.
    """
    json = _for_another_process(json)
    for spec in _nested_specs(json):
        if "metadata" not in spec or spec.get("assume_metadata"):
            continue
        if spec["driver"] in ("zarr", "zarr3"):
            spec["metadata"] = {k: v for k, v in spec["metadata"].items() if k not in _CHANGING}
        elif spec["driver"] == "n5":
            spec["metadata"] = {k: v for k, v in spec["metadata"].items() if k in _LASTING_IN_N5}
    return json


def _restore(kind: type[Nested], json: Any, pins: object) -> Nested:
    """Unpickling the pins has brought the Python stores that the JSON names."""
    return kind(json)


class BoundJson:
    __slots__ = ("_bound", "_pins", "_text")
    _KIND: ClassVar[int] = 0
    _text: str
    _bound: _native.ContextHandle | None
    _pins: tuple[_stores.Pin, ...]

    def __new__(cls, json: Any) -> Self:
        if isinstance(json, cls):
            return json.copy()
        if isinstance(json, str) and "://" not in json:
            json = _json.path_text(json)
        pins: list[_stores.Pin] = []
        if _stores.is_store(json):
            json = _stores.named(json, pins)
            json = json if cls._KIND else {"driver": "auto", "kvstore": json}
        try:
            text = _json.dumps(json)
        except TypeError:
            text = _json.dumps(_stores.with_names(json, pins))
        return cls._of(_native.spec_normalize(text, cls._KIND), None)

    @classmethod
    def _of(cls, text: str, bound: _native.ContextHandle | None) -> Self:
        made = object.__new__(cls)
        made._text, made._bound, made._pins = text, bound, _stores.pins_in(text)
        return made

    def _keep_until(self, future: _native.Future) -> None:
        """Keeps its Python stores for work that is yet to open them."""
        if pins := self._pins:
            future._add_callback(lambda _: pins)

    def _under_own_context(self) -> tuple[Any, _native.ContextHandle | None]:
        """JSON, and the context under which it is to be read if the spec is bound to one."""
        json = _json.loads(self._text)
        if self._bound is not None:
            json.pop("context", None)
        return json, self._bound

    def _nested(self, kind: type[Nested], key: str) -> Nested | None:
        json, bound = self._under_own_context()
        if key not in json:
            return None
        if bound is not None:
            return kind._of(*_native.spec_bind(_json.dumps(json[key]), kind._KIND, bound, True))
        return kind(
            {**json[key], "context": json.get("context", {}) | json[key].get("context", {})}
        )

    def _update_context(
        self, unbind: bool | None, strip: bool | None, context: Context | None
    ) -> None:
        if strip:
            self._text, self._bound = _native.spec_bind(self._text, self._KIND, None, False)
        if unbind:
            self._bound = None
        if context is not None and self._bound is None:
            self._text, self._bound = _native.spec_bind(
                self._text, self._KIND, handle_of(context), True
            )

    @property
    def url(self) -> str:
        """The URL that means the same."""
        return _native.spec_url(self._text, self._KIND)

    def to_json(self, include_defaults: bool = False) -> Any:
        """The JSON form."""
        if not include_defaults:
            return _json.loads(self._text)
        return _json.loads(_native.spec_normalize(self._text, self._KIND | _flags.WITH_DEFAULTS))

    def copy(self) -> Self:
        """A copy that can be updated on its own."""
        return self._of(self._text, self._bound)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        texts = (_native.spec_normalize(spec._text, self._KIND) for spec in (self, other))
        mine, theirs = (_json.loads(text, parse_constant=str) for text in texts)
        return bool(mine == theirs) and self._resources() == other._resources()

    def __repr__(self) -> str:
        return _json.show(type(self).__qualname__, self.to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        json = self.to_json()
        if self._bound is None:
            return _restore, (type(self), with_secrets(json), self._pins)
        return _restore, (type(self), _for_another_process(json), self._pins), self._resources()

    def __setstate__(self, resources: Resources) -> None:
        definitions = _json.dumps(self.to_json().get("context", {}))
        self._bound = share(_native.context_create(definitions, None), resources)

    def _resources(self) -> Resources:
        """Those that it is bound to, by name."""
        if self._bound is None:
            return {}
        return {name: resource_in(self._bound, name) for name in self.to_json().get("context", ())}

    def _for_reopening(self) -> Self:
        """What an open array or store is pickled as; see `check_picklable`."""
        return self._of(_json.dumps(check_picklable(self.to_json())), self._bound)
