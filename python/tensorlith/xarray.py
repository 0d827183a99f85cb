"""The engine behind `xarray.open_dataset(path, engine="tensorlith")`, and `to_zarr`."""

from __future__ import annotations

import base64
import importlib.util
import json
import os
import posixpath
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray
from xarray.backends import (
    AbstractDataStore,
    BackendArray,
    BackendEntrypoint,
    StoreBackendEntrypoint,
)
from xarray.core import indexing

from . import _native
from ._array import TensorStore
from ._blocks import Portable
from ._context import Context
from ._group import Group, open_group
from ._interop import _netcdf
from ._interop._to_zarr import to_zarr
from ._numpy_view import select
from ._open import open

__all__ = ["Engine", "to_zarr"]

_DRIVERS = {None: None, 2: "zarr", 3: "zarr3"}
_DIMENSIONS = "_ARRAY_DIMENSIONS"
_NETCDF_SCALAR = "_scalar_"  # The one dimension with which netCDF-C stores a scalar.
_UNNAMED = "__xarray_dataarray_variable__"  # What `open_dataarray` gives no name.


def _varies(index: Any, axis: int) -> bool:
    slabs = np.moveaxis(index, axis, 0)
    return bool((slabs[-1] != slabs[0]).any() or (slabs != slabs[0]).any())


def _without_repeats(terms: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same vectorised index, in which an array has extent 1 along the axes that it ignores.

    To slice a transposed variable, xarray gives every array an entry for each element.
    """
    arrays = {at: term for at, term in enumerate(terms) if isinstance(term, np.ndarray)}
    shape = np.broadcast_shapes(*(index.shape for index in arrays.values()))
    for axis in range(len(shape)) if all(shape) else ():
        spanning = [at for at, index in arrays.items() if index.shape[axis] > 1]
        constant = [at for at in spanning if not _varies(arrays[at], axis)]
        # One of them must still give the axis its extent.
        for at in constant[constant == spanning :]:
            arrays[at] = arrays[at][(slice(None),) * axis + (slice(1),)]
    return tuple(arrays.get(at, term) for at, term in enumerate(terms))


class _LazyArray(BackendArray):
    def __init__(self, store: TensorStore) -> None:
        self._portable = Portable(store)
        self.shape, self.dtype = self._portable.shape, self._portable.dtype
        if store.dtype.name == "ustring" and hasattr(np.dtypes, "StringDType"):
            self.dtype = np.dtypes.StringDType()

    def _select(self, key: Any) -> TensorStore:
        if isinstance(key, indexing.VectorizedIndexer):
            return select(self._portable.store, _without_repeats(key.tuple), "vindex")
        mode = "oindex" if isinstance(key, indexing.OuterIndexer) else ""
        return select(self._portable.store, key.tuple, mode)

    def __getitem__(self, key: Any) -> Any:
        return self._select(key).read().result().astype(self.dtype, copy=False)

    async def async_getitem(self, key: Any) -> Any:
        return (await self._select(key).read()).astype(self.dtype, copy=False)


def _is_netcdf_detail(attribute: str) -> bool:
    return attribute.lower().startswith("_nc")


def _as_recorded(value: Any, code: Any) -> Any:
    """The value with the type that netCDF-C noted, since it stores 2.0 as 2, and "12" as 12."""
    try:
        dtype = np.dtype(code).newbyteorder("=")
        if dtype.kind == "S":
            return str(value) if isinstance(value, int | float) else value
        typed = np.array(value, dtype)
        return typed[()] if dtype.kind == "f" or np.array_equal(typed, value) else value
    except (TypeError, ValueError, OverflowError):
        return value


def _without_netcdf_details(attrs: Mapping[str, Any]) -> dict[str, Any]:
    record = attrs.get("_nczarr_attr") or attrs.get("_NCZARR_ATTR")
    types = record.get("types") if isinstance(record, dict) else None
    return {
        name: _as_recorded(value, types[name])
        if isinstance(types, dict) and name in types
        else value
        for name, value in attrs.items()
        if not _is_netcdf_detail(name)
    }


def _listed_names(store: TensorStore, metadata: Any, attrs: Mapping[str, Any]) -> Iterator[Any]:
    """Where Zarr, xarray and netCDF list the dimensions. Unlike labels, these may repeat a name."""
    yield metadata.get("dimension_names")
    yield attrs.get(_DIMENSIONS)
    if metadata.get("zarr_format") != 2 or store.kvstore is None:
        return
    netcdf = attrs.get("_nczarr_array")
    if not netcdf:
        stored = json.loads(store.kvstore.read(".zarray").result().value or "{}")
        netcdf = stored.get("_NCZARR_ARRAY") or stored.get("_nczarr_array") or {}
    paths = netcdf.get("dimension_references") or netcdf.get("dimrefs") or ()
    yield [posixpath.basename(path) for path in paths]


def _dimension_names(store: TensorStore, metadata: Any, attrs: Mapping[str, Any]) -> list[Any]:
    labels = list(store.domain.labels)
    lists = () if all(labels) else _listed_names(store, metadata, attrs)
    return next((n for n in lists if isinstance(n, list) and len(n) == store.rank), labels)


def _decode_fill(value: Any, dtype: np.dtype[Any]) -> Any:
    """A `_FillValue` attribute of Zarr v3, in which xarray packs a float as base64."""
    if dtype.kind == "c" and isinstance(value, list):
        return complex(*(_decode_fill(part, np.dtype(float)) for part in value))
    if dtype.kind == "S" and isinstance(value, str):
        return base64.b64decode(value, validate=True)
    if dtype.kind == "f" and isinstance(value, str):
        is_packed = len(value) == 12 and value.endswith("=")
        return struct.unpack("<d", base64.b64decode(value))[0] if is_packed else float(value)
    return {"b": bool, "i": int, "u": int}.get(dtype.kind, lambda same: same)(value)


def _uneven_chunks(metadata: Any, shape: tuple[int, ...]) -> Iterator[int | tuple[int, ...]]:
    for runs, size in zip(
        metadata["chunk_grid"]["configuration"]["chunk_shapes"], shape, strict=True
    ):
        if isinstance(runs, int):
            yield runs
            continue
        pairs = [run if isinstance(run, list) else [run, 1] for run in runs]
        ends = np.repeat(*np.transpose(pairs)).cumsum()
        yield tuple(np.diff([0, *ends[ends < size], size]).tolist())


def _codec_encoding(driver: str, metadata: Any) -> dict[str, Any]:
    """The codecs, in the JSON that zarr-python takes in place of its objects."""
    if driver == "zarr":
        return {"compressors": (metadata["compressor"],) if metadata["compressor"] else ()}
    codecs = metadata["codecs"]
    if codecs[0]["name"] == "sharding_indexed":
        codecs = codecs[0]["configuration"]["codecs"]
    serializers = "bytes", "vlen-utf8", "vlen-bytes", "sharding_indexed"
    at = next(i for i, codec in enumerate(codecs) if codec["name"] in serializers)
    return {
        "filters": tuple(codecs[:at]),
        "serializer": codecs[at],
        "compressors": tuple(codecs[at + 1 :]),
    }


def _chunk_encoding(store: TensorStore, metadata: Any, dims: list[str]) -> dict[str, Any]:
    layout = store.chunk_layout
    chunks, shards = layout.read_chunk.shape or (), layout.write_chunk.shape or ()
    is_sharded = "codecs" in metadata and metadata["codecs"][0]["name"] == "sharding_indexed"
    if metadata.get("chunk_grid", {}).get("name") == "rectilinear" and not is_sharded:
        return {
            "preferred_chunks": dict(zip(dims, _uneven_chunks(metadata, store.shape), strict=True))
        }
    if len(chunks) != store.rank or not all(chunks):
        return {}
    has_shards = is_sharded and all(shards)
    return {
        "chunks": chunks,
        "preferred_chunks": dict(zip(dims, shards if has_shards else chunks, strict=True)),
        "shards": shards if has_shards else None,
    }


def _variable(store: TensorStore, attrs: dict[str, Any], prefix: str, masks: bool | None) -> Any:
    """The array before CF decoding. Dimensions without a name get `prefix` and their number.

    `masks` says whether Zarr's fill value stands for missing data. By default it does in v2, except
    for the zero that an array without names, which was not written for xarray, has unasked.
    """
    data, fill = _LazyArray(store), store.fill_value
    driver, metadata = _native.array_parts(store)[4], {}
    is_variable = _DIMENSIONS in attrs or "_nczarr_array" in attrs
    if driver in ("zarr", "zarr3"):
        spec = store.spec().to_json()
        if list(store.shape) == spec["metadata"]["shape"] and "output" not in spec["transform"]:
            metadata = spec["metadata"]
        elif _DIMENSIONS in attrs:  # A view, which the stored names no longer describe.
            del attrs[_DIMENSIONS]
    names = _dimension_names(store, metadata, attrs)
    dims = [name or f"{prefix}{d}" for d, name in enumerate(names)]
    encoding = _chunk_encoding(store, metadata, dims)
    if metadata:
        encoding |= _codec_encoding(driver, metadata)
    if data.dtype.kind == "T":
        encoding["dtype"] = data.dtype
    if driver == "zarr":
        attrs = _without_netcdf_details({k: v for k, v in attrs.items() if k != _DIMENSIONS})
    if masks is None:
        masks = driver == "zarr" and (is_variable or any(names) or bool(fill))
    if driver in ("zarr", "zarr3") and masks:
        if fill is not None:
            attrs["_FillValue"] = fill[()]
    elif driver in ("zarr", "zarr3", "n5"):
        if driver == "zarr3":
            encoding["fill_value"] = None if fill is None else fill[()]
        if driver == "zarr" and data.dtype.kind == "S" and isinstance(attrs.get("_FillValue"), str):
            attrs["_FillValue"] = attrs["_FillValue"].encode()
        if attrs.get("_FillValue") is not None:
            attrs["_FillValue"] = _decode_fill(attrs["_FillValue"], data.dtype)
    # xarray may unpack into the type of the scale, and an integer has no NaN.
    if isinstance(attrs.get("scale_factor"), int) and {"_FillValue", "missing_value"} & set(attrs):
        attrs["scale_factor"] = float(attrs["scale_factor"])
    # As a double, a marker such as 1e20 equals no float32.
    marker = attrs.get("missing_value")
    if data.dtype == np.float32 and type(marker) is float and 0 < abs(marker) < 3.4028236e38:
        attrs["missing_value"] = float(np.float32(marker))
    if dims == [_NETCDF_SCALAR] and data.shape == (1,):
        data, dims, encoding = _LazyArray(store[store.origin[0]]), [], {}
    return xarray.Variable(dims, indexing.LazilyIndexedArray(data), attrs, encoding)


def _netcdf_variable(
    store: TensorStore, name: str, attrs: dict[str, Any], details: Any, dims: list[str]
) -> Any:
    """The array before CF decoding, as xarray's netCDF4 engine has it."""
    data, attrs = _LazyArray(store), _netcdf.typed(attrs, details)
    if store.dtype.name == "ustring":
        data.dtype = np.dtype(object, metadata={"element_type": str})
    if data.dtype.kind == "S" and isinstance(attrs.get("_FillValue"), str):
        attrs["_FillValue"] = np.bytes_(attrs["_FillValue"].encode())
    encoding = _netcdf.encoding_of(store, name, dims, details)
    if "least_significant_digit" in attrs:
        encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
    return xarray.Variable(dims, indexing.LazilyIndexedArray(data), attrs, encoding)


def _names(given: str | Iterable[str] | None) -> set[str]:
    return {given} if isinstance(given, str) else set(given or ())


class _Node(AbstractDataStore):
    """One group, or one array on its own, as xarray's decoder takes it."""

    def __init__(
        self,
        node: Group | TensorStore,
        dropped: set[str],
        masks: bool | None,
        phony: _netcdf.PhonyDimensions,
        path: str,
    ) -> None:
        self._encoding: dict[str, Any] = {}
        self._variables: dict[str, Any] = {}
        self._attrs: dict[str, Any] = {}
        self.subgroups: list[str] = []
        if isinstance(node, TensorStore):
            self._variables[_UNNAMED] = _variable(node, dict(node.attrs), "dim_", masks)
            return
        # All requests are started before any is awaited.
        handle, arrays = node._handle, {}
        for key in _native.group_list(handle).result():
            if (name := os.fsdecode(key)).endswith("/"):
                self.subgroups.append(name[:-1])
            elif name not in dropped:
                arrays[name] = (
                    _native.group_find(handle, key),
                    _native.group_attributes(handle, key),
                    _native.group_details(handle, key),
                )
        own = _netcdf.details_of(node)
        self._attrs = _netcdf.typed(_without_netcdf_details(node.attrs), own)
        if "unlimited" in own:
            self._encoding["unlimited_dims"] = set(own["unlimited"])
        for name in _netcdf.in_order(list(arrays), own):
            found, attrs, pending = arrays[name]
            try:
                if not isinstance(array := found.result(), TensorStore):
                    continue
                values, details = json.loads(attrs.result()), json.loads(pending.result())
                if _native.array_parts(array)[4] not in _netcdf.DRIVERS:
                    self._variables[name] = _variable(array, values, f"{name}_dim_", masks)
                    continue
                dims = _netcdf.dimensions_of(array, details)
                if not all(dims):
                    dims = phony.names[posixpath.normpath(f"/{path}/{name}").lstrip("/")]
                self._variables[name] = _netcdf_variable(array, name, values, details, dims)
            except Exception as error:
                error.add_note(f"drop_variables={name!r} leaves this variable out.")
                raise

    def get_variables(self) -> dict[str, Any]:
        return self._variables

    def get_attrs(self) -> dict[str, Any]:
        return self._attrs

    def get_encoding(self) -> dict[str, Any]:
        return self._encoding


def _open(
    source: Any,
    group: str | None,
    consolidated: bool | None,
    context: Context | None,
    zarr_format: int | None,
    storage_options: Mapping[str, Any] | None,
    concat: str | None,
    dropped: set[str],
) -> tuple[Group | TensorStore, _netcdf.PhonyDimensions]:
    is_url = isinstance(source, str) and "://" in source
    if storage_options or (storage_options is not None and is_url):
        if not isinstance(source, str | os.PathLike):
            raise TypeError("`storage_options` are for a path or a URL, which fsspec then opens")
        import fsspec

        source = fsspec.get_mapper(os.fsdecode(source), **storage_options)
    if zarr_format not in _DRIVERS:
        raise ValueError(f"`zarr_format` must be 2 or 3, not {zarr_format!r}")
    node = source
    if concat is not None or not isinstance(source, Group | TensorStore):
        try:
            node = open_group(
                source,
                concat=concat,
                exclude=() if concat is None else sorted(dropped - {concat}),
                driver=_DRIVERS[zarr_format],
                read=True,
                consolidated=consolidated is not False,
                context=context,
            ).result()
        except ValueError as error:
            if zarr_format or concat is not None:
                raise
            try:
                node = open(source, read=True, context=context).result()
            except FileNotFoundError:
                raise error from None
    if not (name := (group or "").strip("/")):
        return node, _netcdf.PhonyDimensions(node)
    member = node.get(name) if isinstance(node, Group) else None
    if member is None:
        raise KeyError(f"There is no group {group!r}")
    return member, _netcdf.PhonyDimensions(node)


def _datasets(
    source: Any,
    *,
    drop_variables: str | Iterable[str] | None = None,
    group: str | None = None,
    consolidated: bool | None = None,
    context: Context | None = None,
    zarr_format: int | None = None,
    use_zarr_fill_value_as_mask: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    concat: str | None = None,
    **decoders: Any,
) -> Iterator[tuple[str, Any]]:
    """The path and the dataset of each group, from the top. None is opened before its turn."""
    dropped = _names(drop_variables)
    root, phony = _open(
        source, group, consolidated, context, zarr_format, storage_options, concat, dropped
    )
    pending = [("." if group else "/", root)]
    for path, member in pending:
        node = _Node(member, dropped, use_zarr_fill_value_as_mask, phony, f"{group or ''}/{path}")
        yield path, StoreBackendEntrypoint().open_dataset(node, **decoders)
        pending += [
            (posixpath.normpath(posixpath.join(path, name)), member[name])
            for name in node.subgroups
        ]


class Engine(BackendEntrypoint):
    """Opens a group of any format as a dataset or a tree, and any single array as one variable.

    Beside xarray's own options it takes `group`, a path within the group; `consolidated=False`, to
    ignore consolidated metadata; a tensorlith `context`; and `zarr_format`, `storage_options` and
    `use_zarr_fill_value_as_mask`, as `xarray.open_zarr` does. With `concat`, the name of a
    dimension, it joins the files of a pattern or a list along that.
    """

    description = "Opens Zarr, N5, netCDF, HDF5 and other chunked arrays with tensorlith"
    supports_groups = True
    open_dataset_parameters = (
        "filename_or_obj",
        "drop_variables",
        "mask_and_scale",
        "decode_times",
        "concat_characters",
        "decode_coords",
        "use_cftime",
        "decode_timedelta",
    )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Zarr is left to xarray's own engine where that is installed."""
        if not isinstance(filename_or_obj, str | os.PathLike):
            return isinstance(filename_or_obj, Group | TensorStore)
        path = os.fsdecode(filename_or_obj).rstrip("/")
        return path.endswith(".n5") or (
            path.endswith(".zarr") and importlib.util.find_spec("zarr") is None
        )

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> Any:
        return next(_datasets(filename_or_obj, **options))[1]

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, Any]:
        return dict(_datasets(filename_or_obj, **options))

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> Any:
        return xarray.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))
