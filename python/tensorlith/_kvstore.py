"""Key-value stores."""

from __future__ import annotations

import builtins
import dataclasses
import math
import operator
import os
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from . import _native
from ._context import Batch, Context, handle_of
from ._future import Future, finished
from ._marshal import _flags, _json
from ._marshal._bound import BoundJson
from ._transaction import Transaction, refuse_bound, transaction_handle, transaction_of

_Path: TypeAlias = str | bytes | os.PathLike[Any]
_STATES: tuple[Literal["unspecified", "missing", "value"], ...] = (
    "unspecified",
    "missing",
    "value",
)


def _bytes(text: str | bytes) -> bytes:
    return (
        text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(memoryview(text))
    )


def _text(path: _Path) -> str:
    raw = os.fsencode(path) if isinstance(path, os.PathLike) else _bytes(path)
    return raw.decode(errors="surrogateescape")


@dataclasses.dataclass(repr=False)
class KeyRange:
    """The keys from `inclusive_min` up to `exclusive_max`, where an empty end is no limit."""

    __qualname__ = "KvStore.KeyRange"
    inclusive_min: str | bytes = b""
    exclusive_max: str | bytes = b""

    def __setattr__(self, name: str, value: str | bytes) -> None:
        super().__setattr__(name, _bytes(value))

    @property
    def empty(self) -> bool:
        """Whether no key lies in it."""
        return bool(self.exclusive_max) and _bytes(self.inclusive_min) >= _bytes(self.exclusive_max)

    def copy(self) -> KeyRange:
        """An independent copy."""
        return dataclasses.replace(self)

    def __repr__(self) -> str:
        return f"KvStore.KeyRange({_bytes(self.inclusive_min)!r}, {_bytes(self.exclusive_max)!r})"


@dataclasses.dataclass(repr=False)
class TimestampedStorageGeneration:
    """One version of a value, and a time at which it was current. Empty means unknown."""

    __qualname__ = "KvStore.TimestampedStorageGeneration"
    generation: bytes = b""
    time: float = -math.inf

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _bytes(value) if name == "generation" else float(value))

    def __repr__(self) -> str:
        return f"KvStore.TimestampedStorageGeneration({self.generation!r}, {self.time:f})"


@dataclasses.dataclass(repr=False, eq=False)
class ReadResult:
    """What a read found. The state is "unspecified" if its condition failed."""

    __qualname__ = "KvStore.ReadResult"
    state: Literal["unspecified", "missing", "value"] = "unspecified"
    value: bytes = b""
    stamp: TimestampedStorageGeneration = dataclasses.field(
        default_factory=TimestampedStorageGeneration
    )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "state" and value not in _STATES:
            raise TypeError(f"`state` must be one of {_STATES}, not {value!r}")
        super().__setattr__(name, _bytes(value) if name == "value" else value)

    def __repr__(self) -> str:
        return (
            f"KvStore.ReadResult(state={self.state!r}, value={self.value!r}, stamp={self.stamp!r})"
        )


def _read_result(raw: tuple[int, bytes, bytes, float]) -> ReadResult:
    return ReadResult(_STATES[raw[0]], raw[1], TimestampedStorageGeneration(*raw[2:]))


def _byte_range(span: slice | None) -> tuple[int, int]:
    if span is None:
        return 0, -1
    start = operator.index(span.start or 0)
    stop = None if span.stop is None else operator.index(span.stop)
    if span.step not in (None, 1):
        raise ValueError("byte_range step must be 1 or None")
    if stop is not None and not 0 <= start <= stop:
        raise ValueError(f"Invalid byte range: {span}")
    return start, -1 if stop is None else stop


def _optional(generation: str | bytes | None) -> bytes | None:
    return None if generation is None else _bytes(generation)


def _joined(path: str, component: str) -> str:
    if not path or not component:
        return path + component
    return f"{path.removesuffix('/')}/{component.removeprefix('/')}"


class KvStoreSpec(BoundJson):
    """Describes a store: a path, a URL, or JSON."""

    __qualname__ = "KvStore.Spec"
    __slots__ = ()
    _KIND = _flags.OF_KVSTORE

    @property
    def path(self) -> str:
        """What goes before every key."""
        return str(self.to_json().get("path", ""))

    @path.setter
    def path(self, path: _Path) -> None:
        self._text = _native.spec_normalize(
            _json.dumps({**self.to_json(), "path": path}), self._KIND
        )

    @property
    def base(self) -> KvStoreSpec | None:
        """The store that this one adapts, if it does."""
        return self._nested(KvStoreSpec, "base")

    def update(
        self,
        *,
        unbind_context: bool | None = None,
        strip_context: bool | None = None,
        context: Context | None = None,
    ) -> None:
        """Detaches its resources, removes them, or takes them from a context."""
        self._update_context(unbind_context, strip_context, context)

    def __add__(self, suffix: _Path) -> KvStoreSpec:
        moved = self.copy()
        moved.path += _text(suffix)
        return moved

    def __truediv__(self, component: _Path) -> KvStoreSpec:
        moved = self.copy()
        moved.path = _joined(self.path, _text(component))
        return moved


def _reopen(spec: Any) -> KvStore:
    return KvStore.open(spec).result()


class KvStore:
    """A store of bytes under keys, such as a folder. Keys are appended to `path` as they are."""

    Spec: TypeAlias = KvStoreSpec
    KeyRange: TypeAlias = KeyRange
    ReadResult: TypeAlias = ReadResult
    TimestampedStorageGeneration: TypeAlias = TimestampedStorageGeneration

    __slots__ = ("_handle",)
    __iter__ = None

    _handle: _native.KvStoreHandle

    def __init__(self, *args: object) -> None:
        raise TypeError("Use KvStore.open() to get a store")

    @classmethod
    def _of(cls, handle: _native.KvStoreHandle) -> KvStore:
        self = cls.__new__(cls)
        self._handle = handle
        return self

    @staticmethod
    def open(
        spec: Any, *, context: Context | None = None, transaction: Transaction | None = None
    ) -> Future[KvStore]:
        """Opens the store at a path, a URL or a JSON spec, or one that is written in Python."""
        parsed = KvStoreSpec(spec)
        json, bound = parsed._under_own_context()
        text, handle = _json.dumps(json), bound or handle_of(context)
        return finished(
            lambda: KvStore._of(_native.kvstore_open(text, handle)).with_transaction(transaction)
        )

    def spec(
        self, *, retain_context: bool | None = None, unbind_context: bool | None = None
    ) -> KvStoreSpec:
        """The spec that opens it again; see `TensorStore.spec` for the options."""
        flags = _flags.WITH_CONTEXT if unbind_context else 0
        return KvStoreSpec._of(*_native.kvstore_spec(self._handle, flags, bool(retain_context)))

    @property
    def base(self) -> KvStore | None:
        """The store that this one adapts. `file` and `memory` have none."""
        base = self.spec(retain_context=True).base
        return None if base is None else _reopen(base).with_transaction(self.transaction)

    @property
    def transaction(self) -> Transaction | None:
        """The transaction that it is bound to."""
        return transaction_of(_native.kvstore_transaction(self._handle))

    @transaction.setter
    def transaction(self, transaction: Transaction | None) -> None:
        self._handle = self.with_transaction(transaction)._handle

    def with_transaction(self, transaction: Transaction | None) -> KvStore:
        """The same store in a transaction, or with None in none."""
        return KvStore._of(
            _native.kvstore_with_transaction(self._handle, transaction_handle(transaction))
        )

    def copy(self) -> KvStore:
        """A handle to the same store whose `path` can be changed on its own."""
        return KvStore._of(self._handle)

    __copy__ = copy

    def __add__(self, suffix: _Path) -> KvStore:
        moved = self.copy()
        moved.path += _text(suffix)
        return moved

    def __truediv__(self, component: _Path) -> KvStore:
        moved = self.copy()
        moved.path = _joined(self.path, _text(component))
        return moved

    def __repr__(self) -> str:
        return _json.show("KvStore", self.spec(unbind_context=True).to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        refuse_bound("KvStore", self.transaction)
        return _reopen, (self.spec(retain_context=True)._for_reopening(),)

    @property
    def path(self) -> str:
        """What goes before every key."""
        return _text(_native.kvstore_path(self._handle))

    @path.setter
    def path(self, path: _Path) -> None:
        self._handle = _native.kvstore_with_path(self._handle, _bytes(_text(path)))

    @property
    def url(self) -> str:
        """The URL that opens it."""
        return _native.kvstore_url(self._handle)

    def read(
        self,
        key: str | bytes,
        *,
        if_not_equal: str | bytes | None = None,
        staleness_bound: float | None = None,
        batch: Batch | None = None,
        byte_range: slice | None = None,
    ) -> Future[ReadResult]:
        """Reads a value, or part of it, unless its generation is `if_not_equal`."""
        start, end = _byte_range(byte_range)
        return _native.kvstore_read(
            self._handle, _bytes(key), start, end, _optional(if_not_equal), batch, _read_result
        )

    def write(
        self, key: str | bytes, value: str | bytes | None, *, if_equal: str | bytes | None = None
    ) -> Future[TimestampedStorageGeneration]:
        """Replaces a value atomically, or deletes it if `value` is None.

        With `if_equal` it does so only if that is still the generation; otherwise the result's
        generation is empty.
        """
        return _native.kvstore_write(
            self._handle,
            _bytes(key),
            _optional(value),
            _optional(if_equal),
            lambda raw: _read_result(raw).stamp,
        )

    def list(
        self, range: KeyRange | None = None, strip_prefix_length: int = 0
    ) -> Future[builtins.list[bytes]]:
        """The keys in a range, sorted, each without its first `strip_prefix_length` bytes."""
        range = range or KeyRange()
        return _native.kvstore_list(
            self._handle,
            _bytes(range.inclusive_min),
            _bytes(range.exclusive_max),
            lambda keys: [key[strip_prefix_length:] for key in keys],
        )

    def delete_range(self, range: KeyRange) -> Future[None]:
        """Deletes the keys in a range, one by one."""
        return _native.kvstore_delete_range(
            self._handle, _bytes(range.inclusive_min), _bytes(range.exclusive_max)
        )

    def merge(self, changes: Iterable[bytes]) -> Future[None]:
        """Makes what `Transaction.prepare` gave in the store's transaction, or in one commit."""
        return _native.kvstore_merge(self._handle, b"".join(changes))

    def experimental_copy_range_to(
        self,
        target: KvStore,
        source_range: KeyRange | None = None,
        source_staleness_bound: float | None = None,
    ) -> Future[None]:
        """Copies the keys in a range to the same ones in `target`, in its transaction.

        An OCDBT database refers to the values of another that lies in a folder below it.
        """
        keys = source_range or KeyRange()
        return _native.kvstore_copy_range(
            self._handle, _bytes(keys.inclusive_min), _bytes(keys.exclusive_max), target._handle
        )

    def __getitem__(self, key: str | bytes) -> bytes:
        found = self.read(key).result()
        if found.state != "value":
            raise KeyError(key)
        return found.value

    def __setitem__(self, key: str | bytes, value: str | bytes | None) -> None:
        self.write(key, value).result()

    def __delitem__(self, key: str | bytes) -> None:
        self.write(key, None).result()

    def __contains__(self, key: str | bytes) -> bool:
        return self.read(key, byte_range=slice(0, 0)).result().state == "value"
