"""A key-value store behind zarr-python's `Store` interface."""

from __future__ import annotations

import asyncio
import builtins
import errno
import itertools
import os
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Self

from zarr.abc import store as abc
from zarr.core.buffer import Buffer, default_buffer_prototype

from .. import _native
from .._context import Context
from .._future import Future
from .._group import open_group
from .._kvstore import KeyRange, KvStore, _bytes, _text
from .._marshal._bound import drivers_in
from .._open import open
from .._transaction import Transaction

_NO_VALUE = b"\2"  # The generation of a key that is absent.
_TRANSIENT = "UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"
_IN_DATABASE = "FAILED_PRECONDITION: The path leads among the files of"


def _folder(prefix: str) -> str:
    return prefix if not prefix or prefix.endswith("/") else f"{prefix}/"


def _detected(url: Any, context: Context | None) -> KvStore:
    """The store at a location, or the database or archive that `open_group` would find there."""
    plain, discarded = KvStore.open(url, context=context).result(), Transaction()
    attempts: tuple[Callable[[], Future[Any]], ...] = (
        lambda: open_group(plain, create=True, transaction=discarded),
        lambda: open_group(plain, read=True),
        lambda: open(plain, read=True),
    )
    try:
        for attempt in attempts:
            try:
                found: KvStore | None = attempt().result().kvstore
            except (ValueError, NotImplementedError) as error:
                if str(error).startswith((*_TRANSIENT, _IN_DATABASE)):
                    raise
                continue
            if found is not None and _driver(found) != _driver(plain):
                return found.with_transaction(None)
            break
    finally:
        discarded.abort()
    return plain


def _driver(kvstore: KvStore) -> str:
    return str(kvstore.spec().to_json()["driver"])


def _refuse_linked_folders(root: str, prefix: str) -> None:
    """Deleting keys follows a link, and would empty a folder that zarr-python leaves alone."""
    top = root + prefix or "."
    below = (os.path.join(at, name) for at, names, _ in os.walk(top) for name in names)
    named = [top.removesuffix("/")] if prefix else []
    if link := next(filter(os.path.islink, itertools.chain(named, below)), None):
        raise ValueError(
            f"Cannot delete {top!r}: {link!r} is a link to a folder that would be emptied too. "
            "Remove the link first"
        )


def _spans(request: Any) -> list[slice | None]:
    """The ranges to try in turn. zarr-python expects a range to be cut to the value's size."""
    if request is None:
        return [None]
    if isinstance(request, abc.RangeByteRequest):
        return [slice(request.start, request.end), slice(request.start, None), slice(0, 0)]
    if isinstance(request, abc.OffsetByteRequest):
        return [slice(request.offset, None), slice(0, 0)]
    if isinstance(request, abc.SuffixByteRequest):
        return [slice(-request.suffix, None), None] if request.suffix else [slice(0, 0)]
    raise TypeError(f"Unexpected byte_range, got {request!r}")


class Store(abc.Store):
    """The folder at a path, a URL, a spec or an open `KvStore`, as a store of zarr-python.

    With a `transaction`, changes show only through this store until that is committed.
    """

    supports_writes = True
    supports_deletes = True
    supports_listing = True
    supports_partial_writes = False

    def __init__(
        self,
        url: Any,
        transaction: Transaction | None = None,
        *,
        read_only: bool = False,
        context: Context | None = None,
    ) -> None:
        super().__init__(read_only=read_only)
        if url is None:
            raise TypeError("Expected a path, a URL, a spec or a store, not None")
        kvstore = url.copy() if isinstance(url, KvStore) else _detected(url, context)
        if transaction is not None:
            if kvstore.transaction not in (None, transaction):
                raise ValueError("The store is already bound to another transaction")
            kvstore.transaction = transaction
        kvstore.path = _folder(kvstore.path)
        self._kvstore: KvStore = kvstore
        # A transaction that nothing holds is aborted.
        self._transaction = kvstore.transaction

    @property
    def kvstore(self) -> KvStore:
        """The store itself, in the transaction if there is one."""
        return self._kvstore.copy()

    @property
    def supports_consolidated_metadata(self) -> bool:
        """Icechunk's own writers never update such a copy, so it would go stale."""
        return _driver(self._kvstore) != "icechunk"

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._kvstore, read_only=read_only)

    def __deepcopy__(self, memo: object) -> Self:
        return self.with_read_only(self.read_only)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._kvstore,), {"_read_only": self.read_only}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Store) or self._transaction is not other._transaction:
            return False
        # What `memory://` holds is a resource of the context.
        retain = "memory" in drivers_in(self._kvstore.spec().to_json())
        mine, theirs = (store._kvstore.spec(retain_context=retain) for store in (self, other))
        return mine == theirs

    def __str__(self) -> str:
        try:
            return self._kvstore.url.removesuffix("/")
        except (ValueError, NotImplementedError):  # Not every spec has a URL.
            return str(self._kvstore.spec().to_json())

    def __repr__(self) -> str:
        return f"tensorlith.zarr.Store({str(self)!r})"

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        spans = _spans(byte_range)
        for span in spans:
            try:
                found = await self._kvstore.read(key, byte_range=span)
                break
            except ValueError as error:
                if span is spans[-1] or not str(error).startswith("OUT_OF_RANGE"):
                    raise
        if found.state != "value":
            return None
        return (prototype or default_buffer_prototype()).buffer.from_bytes(found.value)

    async def get_partial_values(
        self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]
    ) -> builtins.list[Any]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return (await self._kvstore.read(key, byte_range=slice(0, 0))).state == "value"

    async def _put(self, key: str, value: Any, if_equal: bytes | None = None) -> None:
        if not isinstance(value, Buffer):
            raise TypeError(f"The value of {key!r} must be a Buffer, not {type(value).__name__}")
        await self._kvstore.write(key, value.to_bytes(), if_equal=if_equal)

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()
        await self._put(key, value)

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        self._check_writable()
        if not await self.exists(key):
            await self._put(key, value, _NO_VALUE)

    async def delete(self, key: str) -> None:
        self._check_writable()
        await self._kvstore.write(key, None)

    async def delete_dir(self, prefix: str) -> None:
        self._check_writable()
        first = _folder(prefix)
        if _driver(self._kvstore) == "file":
            await asyncio.to_thread(_refuse_linked_folders, self._kvstore.path, first)
        await self._kvstore.delete_range(KeyRange(first, first and f"{first[:-1]}0"))

    async def _entries(
        self, prefix: str, *, shallow: bool = False, sizes: bool = False
    ) -> dict[str, int]:
        """The keys with a prefix, and their sizes or -1. If `shallow`, a folder is one entry."""
        found = await _native.kvstore_entries(self._kvstore._handle, _bytes(prefix), shallow, sizes)
        return {_text(key): size for key, size in sorted(found)}

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await self._entries(prefix):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = _folder(prefix.strip("/"))
        keys = await self._entries(folder, shallow=True)
        for name in dict.fromkeys(key[len(folder) :].removesuffix("/") for key in keys):
            if name:
                yield name

    async def is_empty(self, prefix: str) -> bool:
        """A local folder that holds only empty folders has no keys."""
        keys = await self._entries(_folder(prefix), shallow=True)
        if not all(key.endswith("/") for key in keys):
            return False
        for folder in keys.keys() - {_folder(prefix)}:
            if not await self.is_empty(folder):
                return False
        return True

    async def getsize(self, key: str) -> int:
        try:
            size = (await self._entries(key, shallow=True, sizes=True)).get(key, -1)
        except NotImplementedError:  # A web server cannot be listed.
            value = await self.get(key)
            size = -1 if value is None else len(value)
        if size < 0:
            raise FileNotFoundError(errno.ENOENT, f"No such key in {self}", key)
        return size

    async def getsize_prefix(self, prefix: str) -> int:
        return sum((await self._entries(_folder(prefix), sizes=True)).values())
