"""Arrays, images and groups as read-only Zarr v3 over HTTP."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Sequence
from typing import Any, Self

from . import _native
from ._context import Context
from ._jobs import Source, _arguments, _listed, _names, _pinned, _report
from ._views import DownsampleMethod

_running: set[Server] = set()


class Server:
    """What `serve` returns. It runs until it is closed or Python exits, also if it is dropped."""

    url: str
    """Of the root, with the token. It ends in a slash."""
    kind: str
    """"array", "image" or "group"."""
    images: list[dict[str, Any]]
    """The "path", "axes", "shape", "dtype", "levels" and "stored_levels" of each image."""

    def __init__(self, source: Source, context: Context | None, options: dict[str, Any]) -> None:
        source = _pinned(source)
        chosen, handle, given, losses = _arguments("serve", (source,), context, options)
        text, server = _native.server_start(chosen, handle, given[0])
        report = _report("serve", text, losses, stacklevel=3)
        self.url, self.kind, self.images = report["url"], report["kind"], report["images"]
        # The source's functions must last as long as the server, which stops when it is let go.
        self._held = [source, given, server]
        self._is_closed = threading.Event()
        _running.add(self)
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    def close(self) -> None:
        """Closes the port and all connections, and lets go of the source."""
        self._held.clear()
        _running.discard(self)
        self._is_closed.set()

    def wait(self) -> None:
        """Keeps a script serving until Ctrl-C, or until another thread closes the server."""
        self._is_closed.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._is_closed.is_set() else f"at {self.url}"
        return f"<tensorlith.{type(self).__name__} {state}>"


def _close_all() -> None:
    for server in list(_running):
        server.close()


def serve(
    source: Source,
    *,
    port: int | None = None,
    image: bool | None = None,
    axes: str | Sequence[str] | None = None,
    voxel_size: str | float | Sequence[object] | None = None,
    labels: bool | None = None,
    method: DownsampleMethod | None = None,
    levels: int | None = None,
    display: bool = False,
    select: str | None = None,
    codec: str | None = None,
    exclude: str | Sequence[str] = (),
    safe: bool = False,
    context: Context | None = None,
) -> Server:
    """Serves any source of `copy` as Zarr v3 at the result's `url`, in the background.

    An image is OME-Zarr 0.5, with smaller levels computed where they are not stored. Images are
    multiscale groups, and an array whose axes are among t, c, z, y and x. `image` overrules that,
    and the options that follow it, which are those of `pyramid`, imply it. `display` gives images a
    contrast, and a type that viewers can show.
    """
    options = {
        "port": port,
        "image": image,
        "axes": _listed(axes),
        "voxel_size": _listed(voxel_size),
        "labels": labels,
        "method": method,
        "levels": levels,
        "display": display,
        "select": select,
        "codec": codec,
        "exclude": _names(exclude),
        "safe": safe,
    }
    return Server(source, context, options)
