"""Answers the library's calls for one store, as tensorlith/plugin.h asks."""

from __future__ import annotations

import os
import re
import sys
import weakref
import zlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from .. import _native
from .._future import _dispatch
from . import _loop
from ._backends import backend_of

_TRIES = 3
_CODES = (
    (PermissionError, "PERMISSION_DENIED"),
    (NotImplementedError, "UNIMPLEMENTED"),
    (MemoryError, "RESOURCE_EXHAUSTED"),
    (ConnectionError, "UNAVAILABLE"),
    (TimeoutError, "DEADLINE_EXCEEDED"),
    (BaseException, "UNKNOWN"),
)


class _Found(NamedTuple):
    size: int
    data: memoryview
    checksum: int | None = None
    stamp: object = None


def _cut(offset: int, length: int, size: int) -> tuple[int, int]:
    start = min(max(offset + size if offset < 0 else offset, 0), size)
    return start, min(start + length, size)


def _text(key: bytes) -> str:
    return key.decode(errors="surrogateescape")


async def _answer(call: object, work: Callable[..., Awaitable[None]], *args: Any) -> None:
    try:
        await work(call, *args)
    except BaseException as error:
        code = next(code for kind, code in _CODES if isinstance(error, kind))
        text = f"{type(error).__name__}: {error}".removesuffix(": ").replace("\0", "\\0")
        _native.store_finish(call, code, text.encode(errors="backslashreplace"))
    else:
        _native.store_finish(call, "OK", b"")


class Server:
    """`get`, `put` and `list` return at once. All the rest runs on the stores' loop."""

    def __init__(self, store: Any, name: str | None) -> None:
        kind = re.sub(r"[^A-Za-z0-9_]", "", type(store).__name__)[:40]
        self.store, self.name = store, name or f"{kind}-{os.urandom(6).hex()}"
        self.backend = backend_of(store)
        _loop.running()  # No thread can be started once the exit has begun.
        _dispatch.serving.add(self)

    def get(self, call: object, key: bytes, offset: int, length: int) -> None:
        _loop.start(_answer(call, self._get, _text(key), offset, length))

    def put(self, call: object, key: bytes, value: bytes | None, condition: str | None) -> None:
        _loop.start(_answer(call, self._put, _text(key), value, condition))

    def list(self, call: object, prefix: bytes, shallow: int) -> None:
        _loop.start(_answer(call, self._list, _text(prefix), bool(shallow)))

    async def _fetch_whole(self, key: str, offset: int, length: int) -> _Found | None:
        value = await self.backend.get(key)
        if value is None:
            return None
        part = value[slice(*_cut(offset, length, len(value)))]
        return _Found(len(value), part, zlib.crc32(value) if len(part) == len(value) else None)

    async def _fetch(self, key: str, offset: int, length: int) -> _Found | None:
        if not key or key.endswith("/"):
            return None
        if offset == 0 and length == sys.maxsize:
            return await self._fetch_whole(key, offset, length)
        for _ in range(_TRIES):
            try:
                status = await self.backend.status(key)
            except NotImplementedError:
                return await self._fetch_whole(key, offset, length)
            if status is None:
                return None
            start, end = _cut(offset, length, status.size)
            data = await self.backend.get(key, (start, end)) if start < end else memoryview(b"")
            if data is not None and len(data) == status.size:  # The store ignores ranges.
                data = data[start:end]
            if data is not None and len(data) == end - start:
                return _Found(status.size, data, stamp=status.stamp)
        raise OSError("The ranges of the value do not agree with its size")

    def _generation(self, key: str, found: _Found | None) -> str:
        if found is None:
            return ""
        place = self.backend.root + key
        return self.backend.ledger.observe(place, found.size, found.checksum, found.stamp)

    async def _get(self, call: object, key: str, offset: int, length: int) -> None:
        """A store need not write atomically, so what overlapped one of our writes is read again."""
        ledger, place = self.backend.ledger, self.backend.root + key
        version, found = ledger.peek(place).version, None

        def is_undisturbed() -> bool:
            return place not in ledger.writing and ledger.peek(place).version == version

        try:
            if is_undisturbed():
                found = await self._fetch(key, offset, length)
        except Exception:
            if is_undisturbed():
                raise
        if not is_undisturbed():
            async with ledger.lock(place):
                found = await self._fetch(key, offset, length)
        if found is not None:
            _native.store_found_value(call, self._generation(key, found), found.size, found.data)

    async def _put(
        self, call: object, key: str, value: bytes | None, condition: str | None
    ) -> None:
        ledger, place = self.backend.ledger, self.backend.root + key
        if not key or key.endswith("/"):
            raise ValueError("A key cannot be empty, or end with a slash")
        async with ledger.lock(place):
            if condition is not None:
                compares = condition and ledger.peek(place).checksum is not None
                found = await self._fetch(key, 0, sys.maxsize if compares else 0)
                if self._generation(key, found) != condition:
                    _native.store_changed(call, None)
                    return
            ledger.writing.add(place)
            try:
                await self.backend.put(key, value)
            finally:
                ledger.writing.discard(place)
                ledger.renew(place)
            if value is None:
                await self.backend.tidy(key)
            else:
                _native.store_changed(call, ledger.observe(place, len(value), zlib.crc32(value)))

    async def _list(self, call: object, prefix: str, shallow: bool) -> None:
        folder = prefix[: prefix.rfind("/") + 1]
        for key, size in await self.backend.list(folder, prefix, shallow):
            if key.startswith(prefix):
                _native.store_found_key(call, key.encode(errors="surrogateescape"), size)


_servers: weakref.WeakValueDictionary[int, Server] = weakref.WeakValueDictionary()


def server_of(store: Any, name: str | None) -> Server:
    """An object has one server, unless it comes with the name that another process gave it."""
    if name is not None:
        return Server(store, name)
    return _servers.get(id(store)) or _servers.setdefault(id(store), Server(store, None))
