"""Presents the arrays and groups of other libraries to a job, which reads them block by block."""

from __future__ import annotations

import operator
import os
import posixpath
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _dtype, _views
from .._array import TensorStore
from .._domain import IndexDomain
from .._dtype import _convert
from .._layout import ChunkLayout
from .._marshal import _json
from .._virtual import virtual_chunked
from . import _labelled, _tensors

if TYPE_CHECKING:
    from .._native import _OpenOperand

_DIMENSIONS = "_ARRAY_DIMENSIONS"
# How HDF5 and netCDF-4 record dimensions. The labels stand for these.
_HDF5_RECORDS = ("DIMENSION_LABELS", "DIMENSION_LIST", "REFERENCE_LIST", "_NCProperties")
_HDF5_RECORDS_OF_SCALES = ("CLASS", "NAME")
_NETCDF_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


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


def _hdf5_label(dataset: Any, dim: int) -> str:
    """A dimension without a label is named after its scale."""
    scales = dataset.dims[dim]
    scale = scales[0] if len(scales) else dataset if dataset.is_scale and not dim else None
    return str(scales.label or (posixpath.basename(scale.name) if scale is not None else ""))


def _labels(source: Any, attributes: Mapping[str, Any]) -> list[str] | None:
    dims = getattr(source, "dims", None) or ()
    if _tensors.library_of(source) == "h5py":
        dims = [_hdf5_label(source, dim) for dim in range(source.ndim)]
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
        if source.encoding.get("shards"):  # It prefers those, but their chunks can be read alone.
            preferred = dict(zip(preferred, source.encoding.get("chunks") or (), strict=False))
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
    elif library == "xarray":
        path = source.encoding.get("source")
    else:
        path = source.filename if isinstance(source, np.memmap) else None
    if not isinstance(path, str | os.PathLike) or not os.path.exists(path):
        return None
    return os.path.abspath(path) + ("/" if os.path.isdir(path) else "")


def stored_path(source: Any) -> str | None:
    """The local path of an array or a group of zarr's."""
    is_zarr = _tensors.library_of(source) == "zarr" and hasattr(source, "store")
    return _location(source) if is_zarr and hasattr(source.store, "root") else None


def _hdf5_attributes(node: Any) -> dict[str, Any]:
    records = _HDF5_RECORDS + _HDF5_RECORDS_OF_SCALES * getattr(node, "is_scale", False)
    names = [name for name in node.attrs if name not in records and not name.startswith("_Netcdf4")]
    found = {name: node.attrs[name] for name in names}
    if "_NCProperties" in node.file.attrs:  # netCDF stores a number as a list of one.
        found |= {name: value[0] for name, value in found.items() if np.shape(value) == (1,)}
    return found


def _attributes(source: Any, losses: list[str]) -> dict[str, Any]:
    kept = {}
    is_hdf5 = _tensors.library_of(source) == "h5py"
    given = _hdf5_attributes(source) if is_hdf5 else dict(getattr(source, "attrs", {}))
    for name, value in given.items():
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


def _as_array(source: Any, labels: list[str] | None, losses: list[str]) -> TensorStore:
    """Memory of the right type is shared. Anything else is read and converted as it is needed."""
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
    chunks = _chunks(source)
    # The `data` of a lazy xarray variable would load it.
    held = getattr(values, "_data", None) if _labelled.is_xarray(values) and not chunks else values
    is_plain = isinstance(held, np.ndarray) and type(held) in (np.ndarray, np.memmap)
    if is_plain and not values.dtype.hasobject and values.dtype == dtype.numpy_dtype:
        shared = _views.array(held, write=False)
        return shared.label[labels] if labels else shared

    def read(domain: IndexDomain, out: _tensors.Array, parameters: object) -> None:
        key = tuple(map(slice, domain.inclusive_min, domain.exclusive_max))
        block = _convert.convert(_block(values, key), dtype)
        if block.shape != out.shape:
            raise ValueError(f"The source gave the shape {block.shape} for one of {out.shape}")
        out[...] = block

    return virtual_chunked(
        read,
        dtype=dtype,
        domain=IndexDomain(shape=shape, labels=labels),
        chunk_layout=ChunkLayout(chunk_shape=chunks) if chunks else None,
    )


def _xarray_members(source: Any, attributes: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Attributes say which variables are coordinates. The dates of other calendars are encoded."""
    xarray = sys.modules["xarray"]
    is_tree = not _labelled.is_dataset(source)
    dataset = source.to_dataset(inherit=False) if is_tree else source
    variables, shared = xarray.conventions.encode_dataset_coordinates(dataset)
    if "coordinates" in shared:
        attributes["coordinates"] = shared["coordinates"]
    for name, variable in variables.items():
        is_object = variable.dtype == object
        yield (
            name,
            xarray.coding.times.CFDatetimeCoder().encode(variable) if is_object else variable,
        )
    yield from source.children.items() if is_tree else ()


def _hdf5_members(group: Any, above: tuple[Any, ...], losses: list[str]) -> Iterator[Any]:
    for name in group:
        member = group.get(name)
        if is_group(member) and any(member.id == outer.id for outer in (*above, group)):
            losses.append(f'The link "{name}" leads to a group around it, so it is left out')
        elif not is_group(member) and getattr(member, "shape", None) is None:
            losses.append(f'"{name}" is no group and has no values, so it is left out')
        elif _NETCDF_BARE_DIMENSION not in str(member.attrs.get("NAME")):
            yield name, member


def present(
    source: Any, losses: list[str], path: tuple[str, ...] = (), above: tuple[Any, ...] = ()
) -> _OpenOperand:
    """What the library takes for an array or a group. Adds to `losses` what that lacks."""
    lost: list[str] = []
    where = "/".join(path)
    attributes, library = _attributes(source, lost), _tensors.library_of(source)
    content: TensorStore | tuple[_OpenOperand, ...]
    if is_group(source):
        members = (
            _xarray_members(source, attributes)
            if library == "xarray"
            else _hdf5_members(source, above, lost)
            if library == "h5py"
            else ((name, source[name]) for name in sorted(source.keys()))
        )
        content = tuple(
            present(member, losses, (*path, str(name)), (*above, source))
            for name, member in members
        )
    else:
        try:
            content = _as_array(source, _labels(source, attributes), lost)
        except (TypeError, ValueError) as error:
            if path:
                error.add_note(f'In the member "{where}"')
            raise
        attributes.pop(_DIMENSIONS, None)
    losses += [f'"{where}": {sentence}' if path else sentence for sentence in lost]
    location = os.fsencode(_location(source) or "")
    return path[-1] if path else "", content, _json.dumps(attributes), location
