"""Recording frames as a multiscale OME-Zarr image."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

from . import _dtype, _jobs, _native
from ._context import Context
from ._dtype import _convert
from ._jobs import Extents, Location, Report
from ._marshal import _json
from ._views import DownsampleMethod


class _Recording:
    """What must outlast a writer that is dropped without a close."""

    def __init__(self, handle: _native.ImageWriterHandle, target: object) -> None:
        self.handle = handle
        self.target = target  # It keeps a store that is written in Python alive.
        self.process = os.getpid()
        self.closing: _native.Future | None = None

    def close(self) -> Report:
        if self.closing is None:
            self.closing = _native.image_writer_close(self.handle)
        report: Report = _json.loads(self.closing.result().decode())
        return report

    def close_if_left_open(self) -> None:
        if self.closing is None and self.process == os.getpid():
            self.close()


class ImageWriter:
    """Records frames as a sharded OME-Zarr image, and makes its smaller levels on the way.

    `axes`, like `"tzyx"`, names the extents of `shape`, in the order in which frames arrive. If the
    first extent is None, the image grows along that axis. `channels` has their names, and `memory`
    bounds the frames that wait. The other options are those of `pyramid`.
    """

    def __init__(
        self,
        target: Location,
        *,
        dtype: _dtype.DTypeLike,
        axes: str,
        shape: Sequence[int | None],
        voxel_size: str | float | Sequence[object] | None = None,
        channels: Sequence[str] | None = None,
        method: DownsampleMethod | None = None,
        labels: bool | None = None,
        levels: int | None = None,
        chunks: Extents | None = None,
        shards: Extents | None = None,
        codec: str | Mapping[str, Any] | None = None,
        memory: int | str | None = None,
        overwrite: bool = False,
        message: str | None = None,
        context: Context | None = None,
    ) -> None:
        options = {
            "voxel_size": _jobs._listed(voxel_size),
            "channels": _jobs._listed(channels),
            "method": method,
            "labels": labels,
            "levels": levels,
            "chunks": chunks,
            "shards": shards,
            "codec": codec,
            "memory": memory,
            "overwrite": overwrite,
            "message": message,
        }
        chosen = _json.dumps({key: value for key, value in options.items() if value is not None})
        pinned = _jobs._pinned(target)
        (text,), handle = _jobs._texts([pinned], context)
        self._dtype = _dtype.dtype(dtype)
        opening = _native.image_writer_open(text, self._dtype.name, axes, shape, chosen, handle)
        self._recording = _Recording(opening.result(), pinned)
        self._turn = threading.Lock()
        weakref.finalize(self, self._recording.close_if_left_open)

    def append(self, frames: Any) -> None:
        """Copies the next frame, or several, and waits while the queue is full."""
        values = _convert.convert(frames, self._dtype)
        with self._turn:
            _native.image_writer_append(self._recording.handle, self._dtype.name, values)

    def close(self) -> Report:
        """Stores the rest, and returns a report with the number of "frames" and the "levels"."""
        return self._close()

    def _close(self) -> Report:
        is_first = self._recording.closing is None
        report = self._recording.close()
        if is_first:
            _jobs._warn(report["warnings"], stacklevel=4, category=RuntimeWarning)
        return report

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The frames so far are stored even after an exception."""
        self._close()
