"""Stores written in Python: those of zarr-python, fsspec's mappers, and other mappings.

A spec names one as `{"driver": "python", "bucket": NAME}`. The name stands for the object while a
`Pin` exists, or a store is open on it. Each Spec holds the pins for the names in its text.
"""

from __future__ import annotations

import re
import sys
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

from .. import _native

if TYPE_CHECKING:
    from ._server import Server

_BUCKET = re.compile(r'"bucket": ?"([\w.-]+)"')


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: no object has a class of a module that is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_store(value: Any) -> bool:
    """A mapping is a spec if it has a driver or a kvstore, and so is a dict of other than bytes."""
    if isinstance(value, dict):
        first = next(iter(value.values()), b"")
        has_bytes = isinstance(first, bytes | bytearray | memoryview) or hasattr(first, "to_bytes")
        if not has_bytes or isinstance(first, int):
            return False
    if not isinstance(value, MutableMapping):
        return is_instance(value, "zarr.abc.store", "Store") or is_instance(
            value, "zarr.storage", "StorePath"
        )
    if is_instance(value, "fsspec.mapping", "FSMap"):
        return True
    holds_arrays = type(value).__module__.partition(".")[0] in ("h5py", "tensorlith", "xarray")
    return not holds_arrays and "driver" not in value and "kvstore" not in value


class Pin:
    """Keeps a name standing for its store. It carries both to another process."""

    __slots__ = ("_hold", "server")

    def __init__(self, hold: object, server: Server) -> None:
        self._hold, self.server = hold, server

    def __reduce__(self) -> tuple[Any, ...]:
        if self.server.backend.is_volatile:
            raise TypeError(
                f"What is in a {type(self.server.store).__name__} in memory cannot be pickled, "
                "because writes would go to a copy; use tensorlith.array(store.read().result())"
            )
        return _pin, (self.server.store, self.server.name)


def _pin(store: object, name: str | None = None) -> Pin:
    from ._server import server_of  # asyncio is slow to import.

    server = server_of(store, name)
    held = _native.bucket_hold(server.name, server)
    assert held is not None
    return Pin(*held)


def pins_in(text: str) -> tuple[Pin, ...]:
    """For the text of a spec."""
    if '"python"' not in text:
        return ()
    held = (_native.bucket_hold(name, None) for name in set(_BUCKET.findall(text)))
    return tuple(Pin(*pair) for pair in held if pair)


def named(store: Any, pins: list[Pin]) -> dict[str, Any]:
    """The JSON for a store, which is valid while `pins` is kept."""
    path = ""
    if is_instance(store, "zarr.storage", "StorePath"):
        store, path = store.store, store.path and f"{store.path}/"
    pins.append(_pin(store))
    return {"driver": "python", "bucket": pins[-1].server.name, "path": path}


def with_names(json: Any, pins: list[Pin]) -> Any:
    """Replaces the stores that are nested in a spec. A dict there is always JSON."""
    if isinstance(json, list | tuple):
        return [with_names(item, pins) for item in json]
    if not isinstance(json, dict):
        return named(json, pins) if is_store(json) else json
    nested = {"kvstore", "base", "manifest", "layers"}
    return {key: with_names(value, pins) if key in nested else value for key, value in json.items()}
