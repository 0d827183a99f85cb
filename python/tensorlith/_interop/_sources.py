"""Presents the arrays of other libraries to a job, which reads them block by block."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _dtype, _views
from .._array import TensorStore
from .._domain import IndexDomain
from .._dtype import _convert
from .._layout import ChunkLayout
from .._marshal import _json
from .._virtual import virtual_chunked
from . import _labelled, _tensors

_DIMENSIONS = "_ARRAY_DIMENSIONS"


@dataclasses.dataclass
class Foreign:
    """An array over another library's object, with what an array cannot carry."""

    array: TensorStore
    attributes: dict[str, Any]
    location: str | None
    losses: list[str]


def is_array(source: Any) -> bool:
    return all(hasattr(source, name) for name in ("__getitem__", "shape", "dtype"))


def is_group(source: Any) -> bool:
    is_known = _tensors.library_of(source) in ("h5py", "zarr", "xarray")
    return is_known and hasattr(source, "keys") and not is_array(source)


def _block(values: Any, key: tuple[slice, ...]) -> _tensors.Array:
    block = values[key]
    return _convert.as_ndarray(block.data if _labelled.is_xarray(block) else block)


def _data_type(values: Any) -> _dtype.dtype:
    """Objects are taken to be like the first one. Any other fails when it is read."""
    of = np.dtype(values.dtype)
    if of.kind == "O":
        first = _block(values, (slice(0, 1),) * len(values.shape)).ravel().tolist() or [""]
        if not isinstance(first[0], str | bytes):
            raise TypeError(f"An array of {type(first[0]).__name__} objects has no data type")
        return _dtype.dtype("ustring" if isinstance(first[0], str) else "string")
    if of.kind in "UTS":
        return _dtype.dtype("string" if of.kind == "S" else "ustring")
    return _dtype.dtype(of.newbyteorder("="))


def _labels(source: Any, attributes: Mapping[str, Any]) -> list[str] | None:
    dims = getattr(source, "dims", None) or ()
    for names in (
        getattr(getattr(source, "metadata", None), "dimension_names", None),
        attributes.get(_DIMENSIONS),
        [getattr(dim, "label", dim) for dim in dims],
    ):
        if isinstance(names, list | tuple) and len(names) == len(source.shape) and any(names):
            return ["" if name is None else str(name) for name in names]
    return None


def _chunks(source: Any) -> list[int] | None:
    """Dask lists the extent of each chunk, and a lazy xarray variable has those of its file."""
    chunks = getattr(source, "chunks", None)
    if chunks is None and _labelled.is_xarray(source):
        preferred = source.encoding.get("preferred_chunks", {})
        chunks = [preferred[dim] for dim in source.dims if dim in preferred]
    if not chunks or len(chunks) != len(source.shape):
        return None
    return [max(1, int(np.max(extents))) for extents in chunks]


def _location(source: Any) -> str | None:
    """The local file or folder that holds the values, if the object tells."""
    library = _tensors.library_of(source)
    if library == "zarr":
        root = getattr(source.store, "root", None) or getattr(source.store, "path", None)
        path = os.path.join(root, source.path) if root and os.path.isdir(root) else root
    elif library == "h5py":
        path = source.file.filename
    elif _labelled.is_xarray(source):
        path = source.encoding.get("source")
    else:
        path = source.filename if isinstance(source, np.memmap) else None
    if not isinstance(path, str | os.PathLike) or not os.path.exists(path):
        return None
    return os.path.abspath(path) + ("/" if os.path.isdir(path) else "")


def _attributes(source: Any, losses: list[str]) -> dict[str, Any]:
    kept = {}
    for name, value in dict(getattr(source, "attrs", {})).items():
        try:
            _json.dumps(value)
        except (TypeError, ValueError):
            losses.append(f'The attribute "{name}" is no JSON value, so it is left out')
        else:
            kept[str(name)] = value
    # In a Zarr v2 variable of xarray's, the fill value marks missing data.
    is_variable = _DIMENSIONS in kept and getattr(source, "fill_value", None) is not None
    if is_variable and _convert.is_number(source.dtype):
        kept.setdefault("_FillValue", source.fill_value)
    return kept


def present(source: Any) -> Foreign:
    """Memory of the right type is shared. Anything else is read and converted as it is needed."""
    losses: list[str] = []
    attributes = _attributes(source, losses)
    labels, location = _labels(source, attributes), _location(source)
    for name in (_DIMENSIONS, "DIMENSION_LABELS"):  # The second is HDF5's.
        attributes.pop(name, None)
    if labels and len(set(named := [label for label in labels if label])) < len(named):
        losses.append(f"The names of the dimensions, {labels}, repeat, so they are left out")
        labels = None
    if _labelled.is_xarray(source) and (coords := list(getattr(source, "coords", ()))):
        losses.append(f"The coordinates {coords} are other arrays, so they are left out")
    if not isinstance(source, np.ndarray) and _tensors.is_tensor(source):
        source = _convert.as_ndarray(source)
    if any(extent != extent for extent in source.shape):
        raise ValueError("The array's shape is not known: call its `compute_chunk_sizes`")
    shape = [operator.index(extent) for extent in source.shape]
    if _tensors.library_of(source) == "h5py" and (source.dtype.metadata or {}).get("vlen") is str:
        values, dtype = source.asstr(), _dtype.dtype("ustring")
    else:
        values = source.variable if hasattr(source, "coords") else source
        dtype = _data_type(values)
    is_plain = type(values) in (np.ndarray, np.memmap) and not values.dtype.hasobject
    if is_plain and values.dtype == dtype.numpy_dtype:
        return Foreign(_views.array(values, write=False), attributes, location, losses)

    def read(domain: IndexDomain, out: _tensors.Array, parameters: object) -> None:
        key = tuple(map(slice, domain.inclusive_min, domain.exclusive_max))
        block = _convert.convert(_block(values, key), dtype)
        if block.shape != out.shape:
            raise ValueError(f"The source gave the shape {block.shape} for one of {out.shape}")
        out[...] = block

    chunks = _chunks(source)
    array = virtual_chunked(
        read,
        dtype=dtype,
        domain=IndexDomain(shape=shape, labels=labels),
        chunk_layout=ChunkLayout(chunk_shape=chunks) if chunks else None,
    )
    return Foreign(array, attributes, location, losses)
