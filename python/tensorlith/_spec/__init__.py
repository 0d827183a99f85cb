"""Specs: complete descriptions of how to open an array."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, cast

from .. import _native, _stores
from .._context import Context, share
from .._domain import IndexDomain
from .._kvstore import KvStore, KvStoreSpec
from .._marshal import _flags, _json
from .._marshal._bound import BoundJson
from .._schema import PartlyKnown, Schema, SchemaOptions, schema_parts
from .._transform import IndexTransform

RecheckCacheOption: TypeAlias = bool | Literal["open"] | float


@dataclasses.dataclass(kw_only=True, repr=False)
class OpenMode:
    """How an array is opened: any of these may be set."""

    open: bool = False
    create: bool = False
    delete_existing: bool = False
    assume_metadata: bool = False
    assume_cached_metadata: bool = False

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, bool(value))

    def __repr__(self) -> str:
        return f"OpenMode({', '.join(f'{name}=True' for name in _MODES if getattr(self, name))})"


_MODES = tuple(field.name for field in dataclasses.fields(OpenMode))


class ModeOptions(TypedDict, total=False):
    """The options that a spec holds besides its schema."""

    open_mode: OpenMode | None
    open: bool | None
    create: bool | None
    delete_existing: bool | None
    assume_metadata: bool | None
    assume_cached_metadata: bool | None
    recheck_cached_metadata: RecheckCacheOption | None
    recheck_cached_data: RecheckCacheOption | None
    recheck_cached: RecheckCacheOption | None


class SpecOptions(ModeOptions, SchemaOptions, total=False):
    """All that can be added to a spec."""

    kvstore: Any


def _mode_json(options: dict[str, Any]) -> dict[str, Any]:
    """Takes the ModeOptions out of `options`."""
    mode, both = options.pop("open_mode", None), options.pop("recheck_cached", None)
    json = {name: True for name in _MODES if options.pop(name, None) or getattr(mode, name, False)}
    for name in "recheck_cached_metadata", "recheck_cached_data":
        value = options.pop(name, None)
        value = value if both is None else both
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            value = float(value) if math.isfinite(value) else float(value) > 0
        if value is not None:
            json[name] = value
    return json


class Spec(BoundJson, PartlyKnown):
    """Says how to open an array: a path, a URL, or JSON. It can be indexed as the array can."""

    __slots__ = ()

    def __new__(cls, json: Any) -> Spec:
        return cls._under(json, None)

    @classmethod
    def _under(cls, json: Any, context: Context | None) -> Spec:
        """A store in the JSON binds the spec, so the array's own resources are chosen here."""
        if isinstance(json, dict) and isinstance(json.get("kvstore"), KvStore | KvStoreSpec):
            spec = super().__new__(
                cls, {key: value for key, value in json.items() if key not in ("kvstore", "path")}
            )
            store = json["kvstore"]
            is_bound = isinstance(store, KvStore) or store._bound is not None
            spec.update(
                kvstore=store / json["path"] if "path" in json else store,
                context=context if is_bound else None,
            )
            return spec
        return super().__new__(cls, json)

    def update(
        self,
        *,
        unbind_context: bool | None = None,
        strip_context: bool | None = None,
        context: Context | None = None,
        minimal_spec: bool | None = None,
        **options: Unpack[SpecOptions],
    ) -> None:
        """Changes the spec in place.

        Takes the options of `tensorlith.open`. `unbind_context` detaches the resources that it is
        bound to, `strip_context` removes all mention of them, `context` binds it, and
        `minimal_spec` drops the metadata.
        """
        rest = dict(options)
        changes, store, store_context = _mode_json(rest), rest.pop("kvstore", None), None
        if isinstance(store, KvStore):
            store = store.spec(retain_context=True)
        if store is not None:
            store = KvStoreSpec(store)
            changes["kvstore"], store_context = store._under_own_context()
        if minimal_spec:
            changes["minimal_spec"] = True
        known_dtype = None if rest.get("fill_value") is None else self.to_json().get("dtype")
        if parts := schema_parts(cast(SchemaOptions, rest), known_dtype):
            changes["schema"] = parts
        updated = self.copy()
        if store_context is not None:
            updated._update_context(False, strip_context, context)
        own = {} if store_context is None else updated._resources()
        if changes:
            updated._text = _native.spec_update(updated._text, _json.dumps(changes))
        if store_context is not None:
            both = share(_native.context_create(None, store_context), own)
            text = _json.dumps(updated._under_own_context()[0])
            updated._text, updated._bound = _native.spec_bind(text, 0, both, True)
        updated._update_context(unbind_context, strip_context, context)
        self._text, self._bound = updated._text, updated._bound
        self._pins = _stores.pins_in(self._text)

    def to_json(self, include_defaults: bool = False) -> Any:
        """The JSON form."""
        json = super().to_json(include_defaults)
        if "rank" in json and "domain" in json.get("schema", ()):  # `update` gave it a domain.
            return _json.loads(_native.spec_normalize(self._text, 0))
        return json

    def _schema_json(self) -> Any:
        return _json.loads(_native.spec_schema(self._text))

    def _transform(self) -> _native.TransformHandle:
        transform = self.transform
        return self._identity() if transform is None else transform._handle

    def _with_transform(self, transform: _native.TransformHandle) -> Spec:
        json = self.to_json() | {"transform": IndexTransform._of(transform)}
        json.pop("rank", None)
        return Spec._of(_native.spec_normalize(_json.dumps(json), 0), self._bound)

    def _wrapped(self, **members: Any) -> Spec:
        """The spec of a view that has this one as its base."""
        base = self.to_json()
        outer = (
            {"context": base.pop("context")}
            if self._bound is not None and "context" in base
            else {}
        )
        return Spec._of(
            _native.spec_normalize(_json.dumps({"base": base, **outer, **members}), 0), self._bound
        )

    def _as_layer(self) -> Any:
        return self._text, self._bound

    def _open_flags(self) -> int:
        return 0 if self._bound is None else _flags.BOUND_CONTEXT

    @property
    def transform(self) -> IndexTransform | None:
        """From the view's positions to the stored ones, if that is known."""
        json = self.to_json().get("transform")
        return None if json is None else IndexTransform(json=json)

    @property
    def schema(self) -> Schema:
        """All that the spec says about the array."""
        return Schema(self._schema_json())

    @property
    def kvstore(self) -> KvStoreSpec | None:
        """The store that holds the array."""
        base = self.base
        return self._nested(KvStoreSpec, "kvstore") if base is None else base.kvstore

    @property
    def base(self) -> Spec | None:
        """The array of which this is a cast or a downsampling."""
        base, transform = self._nested(Spec, "base"), self.transform
        if base is None or transform is None:
            return base
        if "downsample_factors" in (json := self.to_json()):
            base.update(dtype=json.get("dtype"))
            domain = IndexDomain._of(base._dims())
            return base[transform._windows(json["downsample_factors"], domain)]
        return (
            base._with_transform(transform._handle) if base.transform is None else base[transform]
        )

    @property
    def open_mode(self) -> OpenMode:
        """How it would be opened."""
        json = self.to_json()
        while "base" in json:
            json = json["base"]
        return OpenMode(
            **{name: json.get(name, name == "open" and "create" not in json) for name in _MODES}
        )
