"""zarr-python's default codec pipeline, with reads and writes going to the engine first."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from zarr.core.array import create_codec_pipeline
from zarr.core.codec_pipeline import BatchedCodecPipeline
from zarr.core.config import config

from .._array import TensorStore
from ._engine import Engine
from ._selection import UnsupportedError
from ._store import Store

_logger = logging.getLogger("tensorlith")


def _log_handover(batch: Sequence[Any], reason: Exception) -> None:
    _logger.debug("zarr-python handles %s itself: %s", batch[0][0], reason)


class Pipeline(BatchedCodecPipeline):
    """For `zarr.config.set({"codec_pipeline.path": "tensorlith.zarr.Pipeline"})`.

    A selection is read or written as one operation of tensorlith's engine. Whatever that cannot do
    exactly as zarr-python would is left to zarr-python.
    """

    _metadata: Any = None  # The pipelines inside a shard are made from codecs, and have none.

    @classmethod
    def from_array_metadata_and_store(cls, array_metadata: Any, store: Any) -> Any:
        pipeline = create_codec_pipeline(array_metadata)
        if isinstance(pipeline, cls):  # Another thread may have changed the configuration.
            pipeline.__dict__["_metadata"] = array_metadata
        return pipeline

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_engine"}

    @functools.cached_property
    def _engine(self) -> Engine | str:
        """Or the reason why there is none."""
        try:
            # zarr-python merges with a shard at the edge even if it writes all that is in bounds.
            return Engine(self._metadata, replaces_edges=not self.supports_partial_encode)
        except UnsupportedError as reason:
            return str(reason)

    async def _view(
        self, batch: Sequence[Any], values: Any, dropped: Sequence[int], *, writing: bool
    ) -> TensorStore | None:
        if self._metadata is None or not batch:
            return None
        try:
            if isinstance(engine := self._engine, str):
                raise UnsupportedError(engine)
            if config.config["codec_pipeline"].get("max_decompressed_nbytes") is not None:
                raise UnsupportedError("`max_decompressed_nbytes` is set")
            if writing and getattr(batch[0][0], "read_only", False):
                raise UnsupportedError("its store is read-only")
            if not writing and not getattr(batch[0][1].config, "read_missing_chunks", True):
                raise UnsupportedError("missing chunks are to be reported")
            return await engine.view(batch, values, dropped, writing=writing)
        except UnsupportedError as reason:
            _log_handover(batch, reason)
            return None

    async def read(
        self, batch_info: Iterable[Any], out: Any, drop_axes: tuple[int, ...] = ()
    ) -> Any:
        batch, values = list(batch_info), out.as_ndarray_like()
        if (view := await self._view(batch, values, drop_axes, writing=False)) is not None:
            try:
                if values.dtype.isnative:
                    await view.read(out=np.asarray(values))
                else:
                    values[...] = await view.read()
                # zarr-python looks at these only where missing chunks are to be reported.
                return ({"status": "present"},) * len(batch)
            except (ValueError, NotImplementedError) as error:
                _hand_over(batch, error)
        return await super().read(batch, out, drop_axes)

    async def write(
        self, batch_info: Iterable[Any], value: Any, drop_axes: tuple[int, ...] = ()
    ) -> None:
        batch, values = list(batch_info), value.as_ndarray_like()
        if isinstance(values, np.generic):
            values = np.asarray(values)
        if (view := await self._view(batch, values, drop_axes, writing=True)) is not None:
            try:
                await view.write(np.asarray(values, values.dtype.newbyteorder("=")))
                return
            except (ValueError, NotImplementedError) as error:
                _hand_over(batch, error)
        await super().write(batch, value, drop_axes)


def _hand_over(batch: Sequence[Any], error: Exception) -> None:
    """After a failure on a `LocalStore`, zarr-python tries, and raises what programs expect."""
    if isinstance(batch[0][0].store, Store):
        raise error
    _log_handover(batch, error)
