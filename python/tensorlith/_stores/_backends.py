"""One interface to the stores of zarr-python, to fsspec's file systems, and to mappings."""

from __future__ import annotations

import abc
import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Coroutine, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from . import _loop, is_instance
from ._ledger import Ledger, ledger_of

T = TypeVar("T")
Listing: TypeAlias = list[tuple[str, int]]
"""Keys with their sizes, or -1. A folder ends with a slash."""

_MISSING = FileNotFoundError, IsADirectoryError, NotADirectoryError
_STAMPS = "ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created"
_PRIVATE = ".tensorlith-"
_NOT_FOR_THREADS = {"ftp", "libarchive", "memory", "tar", "zip"}


class Status(NamedTuple):
    size: int
    stamp: object = None
    """Changes with the value, if it is not None."""


class Backend(abc.ABC):
    """All methods run on the stores' loop."""

    ledger: Ledger
    root = ""
    """Goes before a key in the ledger."""
    is_volatile = False

    @abc.abstractmethod
    async def get(self, key: str, span: tuple[int, int] | None = None) -> memoryview | None:
        """None if there is no value. A span is given only after `status` has succeeded."""

    async def status(self, key: str) -> Status | None:
        """Raises NotImplementedError if it takes the whole value to tell."""
        raise NotImplementedError

    @abc.abstractmethod
    async def put(self, key: str, value: bytes | None) -> None:
        """None deletes."""

    @abc.abstractmethod
    async def list(self, folder: str, prefix: str, shallow: bool) -> Listing:
        """At least the keys in the folder, and under it, that start with `prefix`."""

    async def tidy(self, key: str) -> None:
        """Follows a deletion. zarr-python would warn of a job's empty folders on a local disk."""

        def remove_folders() -> None:
            folder = os.path.dirname(key)
            with contextlib.suppress(OSError):
                while _PRIVATE in folder:
                    os.rmdir(self.root + folder)
                    folder = os.path.dirname(folder)

        if _PRIVATE in key and self.ledger is ledger_of("file"):
            await _loop.in_thread(remove_folders)

    async def _alone(self, function: Callable[[], T]) -> T:
        """For code that is not safe on several threads at once."""
        async with self.ledger.lock(None):
            return await _loop.in_thread(function)


def _view(value: Any) -> memoryview:
    """Of bytes, or of zarr-python's Buffer."""
    view = memoryview(value.as_numpy_array() if hasattr(value, "as_numpy_array") else value)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


class _Mapping(Backend):
    def __init__(self, mapping: MutableMapping[str, Any]) -> None:
        self._mapping = mapping
        self.ledger = ledger_of(id(mapping))
        self.is_volatile = isinstance(mapping, dict)

    async def _call(self, function: Callable[[], T]) -> T:
        return function() if type(self._mapping) is dict else await self._alone(function)

    async def get(self, key: str, span: tuple[int, int] | None = None) -> memoryview | None:
        value = await self._call(lambda: self._mapping.get(key))
        return None if value is None else _view(value)

    async def put(self, key: str, value: bytes | None) -> None:
        def change() -> None:
            if value is not None:
                self._mapping[key] = value
            elif key in self._mapping:
                del self._mapping[key]

        await self._call(change)

    async def list(self, folder: str, prefix: str, shallow: bool) -> Listing:
        return [(key, -1) for key in await self._call(lambda: [*self._mapping])]


@functools.cache
def _zarr_loop(process: int) -> asyncio.AbstractEventLoop:
    """That of zarr-python's blocking interface, with which a store may be used as well."""
    from zarr.core.sync import sync

    async def current() -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    return sync(current())  # type: ignore[no-any-return]


class _Zarr(Backend):
    _sizes_anything = False
    """Whether `getsize` also answers for what is no value, such as a folder."""

    def __init__(self, store: Any) -> None:
        from zarr.abc.store import RangeByteRequest, Store
        from zarr.core.buffer import cpu

        self._store, self._range, self._prototype = store, RangeByteRequest, cpu.buffer_prototype
        self._has_sizes = type(store).getsize is not Store.getsize
        self.is_volatile = is_instance(store, "zarr.storage", "MemoryStore")
        if is_instance(store, "zarr.storage", "LocalStore"):
            self.ledger, self.root = ledger_of("file"), f"{os.path.abspath(store.root)}/"
            self._sizes_anything = True
        else:
            self.ledger = ledger_of(id(getattr(store, "_store_dict", store)))

    async def _call(self, function: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async def run() -> T:
            return await function()

        loop = _zarr_loop(os.getpid())
        if not self._store._is_open:
            async with self.ledger.lock(None):
                await _loop.on_loop(loop, self._store._ensure_open())
        return await _loop.on_loop(loop, run())

    async def _exists(self, key: str) -> bool:
        return bool(await self._store.exists(key))

    async def _keys_under(self, folder: str) -> Sequence[str]:
        return [key async for key in self._store.list_prefix(folder)]

    async def get(self, key: str, span: tuple[int, int] | None = None) -> memoryview | None:
        wanted = span and self._range(*span)
        value = await self._call(lambda: self._store.get(key, self._prototype, wanted))
        return None if value is None else _view(value)

    async def status(self, key: str) -> Status | None:
        async def find() -> Status | None:
            if self._sizes_anything and not await self._exists(key):
                return None
            return Status(await self._store.getsize(key))

        if not self._has_sizes:
            raise NotImplementedError
        with contextlib.suppress(*_MISSING):
            return await self._call(find)
        return None

    async def put(self, key: str, value: bytes | None) -> None:
        async def change() -> None:
            if value is not None:
                await self._store.set(key, self._prototype.buffer.from_bytes(value))
            elif await self._exists(key):  # Given a folder, `delete` may remove all in it.
                await self._store.delete(key)

        await self._call(change)

    async def list(self, folder: str, prefix: str, shallow: bool) -> Listing:
        async def find() -> Listing:
            if not shallow:
                return [(key, -1) for key in await self._keys_under(folder)]
            keys = [folder + name.rstrip("/") async for name in self._store.list_dir(folder)]
            keys = [key for key in keys if key.startswith(prefix) and key != folder]
            exist = await asyncio.gather(*map(self._exists, keys))
            return [(key if e else f"{key}/", -1) for key, e in zip(keys, exist, strict=True)]

        if not self._store.supports_listing:
            raise NotImplementedError("It cannot be listed")
        return await self._call(find)


def _is_absence(error: Exception) -> bool:
    return getattr(error, "kind", None) in ("invalid-key", "key-not-found", "node-not-found")


class _IcechunkSession(_Zarr):
    """Its store raises for a key that it could not hold, and lists only whole nodes."""

    _sizes_anything = True

    async def _exists(self, key: str) -> bool:
        try:
            return await super()._exists(key)
        except Exception as error:
            if _is_absence(error):
                return False
            raise

    async def _keys_under(self, folder: str) -> Sequence[str]:
        if not [name async for name in self._store.list_dir(folder)]:
            return []
        node = folder
        while node and not await self._exists(f"{node}zarr.json"):
            node = node[: node.rfind("/", 0, -1) + 1]
        return [key for key in await super()._keys_under(node) if key.startswith(folder)]

    async def get(self, key: str, span: tuple[int, int] | None = None) -> memoryview | None:
        try:
            return await super().get(key, span)
        except Exception as error:
            if _is_absence(error):
                return None
            raise


def _protocols_of(fs: Any) -> set[str]:
    return {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)


def _innermost(fs: Any) -> Any:
    """The file system under fsspec's caches and prefixes."""
    for name in "sync_fs", "fs":
        if is_instance(inner := getattr(fs, name, None), "fsspec.spec", "AbstractFileSystem"):
            return _innermost(inner)
    return fs


class _FileSystem(Backend):
    def __init__(self, fs: Any, root: str, read_only: bool = False, of_zarr: bool = False) -> None:
        self._fs = fs = getattr(fs, "sync_fs", fs)
        self._read_only, self._of_zarr = read_only, of_zarr
        self._protocols = _protocols_of(fs)
        self._is_web = "http" in _protocols_of(_innermost(fs))
        self.root = root and f"{fs._strip_protocol(root).rstrip('/')}/"
        self.is_volatile = "memory" in self._protocols
        self.ledger = ledger_of(min(self._protocols & {"file", "memory"}, default=fs._fs_token))

    async def _call(self, name: str, *args: Any, **options: Any) -> Any:
        fs = self._fs
        if not fs.async_impl:
            call = functools.partial(getattr(fs, name), *args, **options)
            is_shy = self._protocols & _NOT_FOR_THREADS
            return await (self._alone(call) if is_shy else _loop.in_thread(call))
        loop = _zarr_loop(os.getpid()) if fs.asynchronous and self._of_zarr else fs.loop
        work = getattr(fs, f"_{name}")(*args, **options)
        return await (_loop.on_loop(loop, work) if loop else work)

    async def get(self, key: str, span: tuple[int, int] | None = None) -> memoryview | None:
        options = {"start": span[0], "end": span[1]} if span else {}
        with contextlib.suppress(KeyError, *_MISSING):  # An archive raises the first.
            return _view(await self._call("cat_file", self.root + key, **options))
        return None

    async def status(self, key: str) -> Status | None:
        self._fs.invalidate_cache(self.root + key)
        try:
            info = await self._call("info", self.root + key)
        except _MISSING:
            if self._is_web or "reference" in self._protocols:  # They say so of every failure.
                raise NotImplementedError from None
            return None
        if info.get("type") == "directory":
            return None
        if info.get("size") is None:
            raise NotImplementedError
        return Status(info["size"], next(filter(None, map(info.get, _STAMPS)), None))

    async def put(self, key: str, value: bytes | None) -> None:
        path = self.root + key
        if self._read_only:
            raise PermissionError("The store is read-only")
        if value is None:
            with contextlib.suppress(*_MISSING):
                await self._call("rm_file", path)
            return
        try:
            await self._call("pipe_file", path, value)
        except FileNotFoundError:
            await self._call("makedirs", path.rpartition("/")[0], exist_ok=True)
            await self._call("pipe_file", path, value)

    async def list(self, folder: str, prefix: str, shallow: bool) -> Listing:
        """fsspec's own `find` leaves out the folders that it fails to list."""
        if self._is_web:
            raise NotImplementedError("The links in a web page are no listing")
        path = (self.root + folder).rstrip("/") or self.root
        self._fs.invalidate_cache(path)
        try:
            entries = await self._call("ls", path, detail=True)
        except _MISSING:
            return []
        found, below = [], []
        for entry in entries:
            name = entry["name"].rstrip("/")
            key = folder + name.rpartition("/")[2]
            if name.strip("/") == path.strip("/") or not key.startswith(prefix):
                continue
            if entry["type"] == "link" or entry.get("islink"):
                entry = await self._call("info", name)
            if entry["type"] != "directory":
                found.append((key, -1 if entry.get("size") is None else entry["size"]))
            elif shallow:
                found.append((f"{key}/", -1))
            else:
                below.append(f"{key}/")
        deeper = await asyncio.gather(*(self.list(one, one, False) for one in below))
        return found + [item for listing in deeper for item in listing]


def backend_of(store: Any) -> Backend:
    if is_instance(store, "fsspec.mapping", "FSMap"):
        return _FileSystem(store.fs, store.root)
    if isinstance(store, MutableMapping):
        return _Mapping(store)
    # This one's own interface does not tell a folder from a file. A subclass may change any of it.
    if type(store).__name__ == "FsspecStore" and type(store).__module__.startswith("zarr."):
        return _FileSystem(store.fs, store.path, store.read_only, of_zarr=True)
    if is_instance(store, "icechunk", "IcechunkStore"):
        return _IcechunkSession(store)
    return _Zarr(store)
