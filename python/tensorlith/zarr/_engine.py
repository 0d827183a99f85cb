"""Opens one of zarr-python's arrays in the engine, if that gives exactly the same values."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from zarr.storage import LocalStore, StorePath

from .._array import TensorStore
from .._context import Context
from .._kvstore import KvStore
from .._open import open
from ._selection import Cell, UnsupportedError, join
from ._store import Store

_KINDS = "biufcmM"
_MOST_HANDLES = 8
# Codecs that keep every value, and take every value that zarr-python's take.
_EXACT_CODECS = frozenset(
    {"bytes", "transpose", "sharding_indexed", "shuffle"}
    | {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"}
    | {"adler32", "crc32", "crc32c", "fletcher32"}
)
_V2_MEMBERS = "chunks", "compressor", "dimension_separator", "dtype", "filters", "order"
_V3_MEMBERS = "chunk_grid", "chunk_key_encoding", "codecs", "data_type", "storage_transformers"


def _nested(codecs: Sequence[Any]) -> Iterator[Any]:
    for codec in codecs:
        yield codec
        yield from _nested([*getattr(codec, "codecs", ()), *getattr(codec, "index_codecs", ())])


def _check_codecs(metadata: Any) -> None:
    if metadata.zarr_format == 2:
        codecs = [c for c in (*(metadata.filters or ()), metadata.compressor) if c is not None]
        names = [codec.codec_id for codec in codecs]
    else:
        codecs = list(_nested(metadata.codecs))
        names = [codec.to_dict()["name"].removeprefix("numcodecs.") for codec in codecs]
    for codec, name in zip(codecs, names, strict=True):
        # A program may register a class of its own under a known name.
        is_stock = type(codec).__module__.partition(".")[0] in ("zarr", "numcodecs")
        if name not in _EXACT_CODECS or not is_stock:
            raise UnsupportedError(f"it has the codec {name!r}")


def _key_pattern(stored: dict[str, Any], rank: int) -> re.Pattern[str]:
    """Splits a chunk's key into the array's folder and the chunk's position."""
    name, separator = "v2", stored.get("dimension_separator")
    if encoding := stored.get("chunk_key_encoding"):
        name, separator = encoding["name"], encoding.get("configuration", {}).get("separator")
    if name not in ("default", "v2") or separator is None:
        raise UnsupportedError(f"it has the chunk key encoding {name!r}")
    parts = ["c"] * (name == "default") + ["([0-9]+)"] * rank
    return re.compile("(|.*/)" + re.escape(separator).join(parts), re.DOTALL)


@functools.cache
def _unsynced() -> Context:
    """`LocalStore` does not sync its files."""
    return Context({"file_io_sync": False})


class Engine:
    """The array that zarr-python's `metadata` describes. The stored metadata is never read."""

    def __init__(self, metadata: Any, *, replaces_edges: bool) -> None:
        self._replaces_edges = replaces_edges
        dtype = metadata.dtype.to_native_dtype()
        if dtype.kind not in _KINDS or not metadata.shape:
            raise UnsupportedError(f"it has the type {dtype} and the shape {metadata.shape}")
        self.dtype = dtype.newbyteorder("=")
        _check_codecs(metadata)
        stored, version = metadata.to_dict(), metadata.zarr_format
        if version == 3 and stored["chunk_grid"]["name"] != "regular":
            raise UnsupportedError("its chunks are not regular")
        members = _V2_MEMBERS if version == 2 else _V3_MEMBERS
        fill = metadata.fill_value
        fill = metadata.dtype.default_scalar() if fill is None else fill
        described = {name: stored[name] for name in members if stored.get(name) != ()}
        described["fill_value"] = metadata.dtype.to_json_scalar(fill, zarr_format=version)
        # In sorted JSON, a `shuffle` filter means what it does to numcodecs.
        text = json.dumps(described, sort_keys=True, default=lambda member: member.value)
        self._metadata = json.loads(text)
        self._driver = "zarr" if version == 2 else "zarr3"
        self._fill = metadata.fill_value
        grid = stored["chunk_grid"]["configuration"] if version == 3 else {}
        self._chunk = tuple(grid.get("chunk_shape") or stored["chunks"])
        self._last_cell = [(n - 1) // c for n, c in zip(metadata.shape, self._chunk, strict=True)]
        self._keys = _key_pattern(self._metadata, len(self._chunk))
        self._handles: dict[Any, tuple[object, TensorStore]] = {}

    def _locate(self, batch: Sequence[Any]) -> tuple[Any, str, list[Cell]]:
        """The store, the array's folder in it, and the position of each chunk."""
        path, spec = batch[0][:2]
        store = getattr(path, "store", None)
        if type(path) is not StorePath or type(store) not in (LocalStore, Store):
            raise UnsupportedError(f"it lies in a {type(store).__name__}")
        same_fill = spec.fill_value is self._fill or repr(spec.fill_value) == repr(self._fill)
        if spec.shape != self._chunk or not same_fill:
            raise UnsupportedError("its metadata has changed")
        folder = ""
        cells: list[Cell] = []
        for entry in batch:
            match = self._keys.fullmatch(entry[0].path)
            if not match or (cells and match[1] != folder):
                raise UnsupportedError("its keys are not those of one array")
            folder = match[1]
            cells.append(tuple(map(int, match.groups()[1:])))
        return store, folder, cells

    def _bounds(self, batch: Sequence[Any], cells: list[Cell], writing: bool) -> tuple[int, ...]:
        """A shape that serves for this batch, since a pipeline is not told of resizes.

        It ends with whole chunks, so that a write keeps all that it does not cover. Only a chunk
        that zarr-python calls complete shows where the array really ends.
        """
        last = map(max, self._last_cell, *cells)
        bounds = [(n + 1) * extent for n, extent in zip(last, self._chunk, strict=True)]
        if not writing:
            return tuple(bounds)
        for cell, (_, _, terms, _, is_complete) in zip(cells, batch, strict=True):
            for dim, term in enumerate(terms if is_complete else ()):
                stop = term.stop if isinstance(term, slice) else int(term) + 1
                if stop < self._chunk[dim]:
                    bounds[dim] = cell[dim] * self._chunk[dim] + stop
        return tuple(map(int, bounds))

    async def _open(
        self, store: Any, folder: str, bounds: tuple[int, ...], keeps_fill: bool
    ) -> TensorStore:
        is_local = type(store) is LocalStore
        root = os.fspath(store.root.absolute()) if is_local else str(id(store))
        key = root, folder, bounds, keeps_fill
        if known := self._handles.get(key):
            return known[1]
        spec = {
            "driver": self._driver,
            "metadata": self._metadata | {"shape": bounds},
            "store_data_equal_to_fill_value": keeps_fill,
            "replace_edge_chunks": self._replaces_edges,
        }
        if is_local:
            files = {"driver": "file", "path": os.path.join(root, folder)}
            kvstore = await KvStore.open(files, context=_unsynced())
        else:
            kvstore = store.kvstore + folder
        try:
            array = await open(spec, kvstore=kvstore, open=True, assume_metadata=True)
        except (ValueError, NotImplementedError) as error:
            raise UnsupportedError(str(error)) from error
        if array.dtype.numpy_dtype != self.dtype:
            raise UnsupportedError(f"its type would be read as {array.dtype}")
        if len(self._handles) >= _MOST_HANDLES:
            self._handles.clear()
        self._handles[key] = store, array  # Holding the store keeps its `id` from being reused.
        return array

    async def view(
        self, batch: Sequence[Any], values: Any, dropped: Sequence[int], *, writing: bool
    ) -> TensorStore:
        """The part of the array that a batch of chunks pairs with the buffer `values`."""
        if type(values) not in (np.ndarray, np.memmap):
            raise UnsupportedError(f"the values are a {type(values).__name__}")
        if values.dtype != self.dtype and values.dtype != self.dtype.newbyteorder():
            raise UnsupportedError(f"the values have the type {values.dtype}")
        store, folder, cells = self._locate(batch)
        projections = [(cell, entry[2], entry[3]) for cell, entry in zip(cells, batch, strict=True)]
        selection = join(projections, self._chunk, dropped)
        if values.shape != selection.shape and not (writing and values.shape == ()):
            raise UnsupportedError(f"the values have the shape {values.shape}")
        keeps_fill = writing and batch[0][1].config.write_empty_chunks
        array = await self._open(store, folder, self._bounds(batch, cells, writing), keeps_fill)
        indexed: Any = array if selection.mode == "basic" else getattr(array, selection.mode)
        view: TensorStore = indexed[selection.terms]
        return view
