"""What xarray's netCDF4 engine makes of a netCDF or HDF5 file, from the details of its members."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .. import _native
from .._array import TensorStore
from .._group import Group

DRIVERS = "netcdf3", "hdf5", "concat"

_COMPRESSORS = {"zlib": "zlib", "zstd": "zstd", "bz2": "bzip2"}


def details_of(group: Group, name: str = "") -> dict[str, Any]:
    return dict(json.loads(_native.group_details(group._handle, os.fsencode(name)).result()))


def in_order(names: list[str], details: Mapping[str, Any]) -> list[str]:
    """As they were created, where the file says."""
    positions = {name: at for at, name in enumerate(details.get("order", ()))}
    return sorted(names, key=lambda name: positions.get(name, len(positions)))


def dimensions_of(store: TensorStore, details: Mapping[str, Any]) -> list[str]:
    """Unlike labels, these may repeat a name. One that the file does not name is empty."""
    labels, listed = store.domain.labels, details.get("dimensions", ())
    if len(listed) != len(labels):
        return list(labels)
    return [label or name or "" for label, name in zip(labels, listed, strict=True)]


def typed(attrs: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes with NumPy's numbers, whose types decide those of the decoded values."""
    result = dict(attrs)
    for name, dtype in details.get("attribute_types", {}).items():
        with contextlib.suppress(KeyError, TypeError, ValueError):
            values = np.array(attrs[name], dtype)
            result[name] = values.ravel()[0] if values.size == 1 else values
    return result


def _filter_encoding(filters: list[dict[str, Any]]) -> dict[str, Any]:
    """As to_netcdf takes it."""
    by_id = {one["id"]: one for one in filters}
    encoding: dict[str, Any] = {name: name in by_id for name in ("shuffle", "fletcher32")}
    encoding |= {option: name in by_id for name, option in _COMPRESSORS.items()}
    levels = (by_id[name].get("level", 0) for name in _COMPRESSORS if name in by_id)
    return encoding | {"complevel": next(levels, 0)}


def encoding_of(
    store: TensorStore, name: str, dims: list[str], details: Mapping[str, Any]
) -> dict[str, Any]:
    dtype = store.dtype.numpy_dtype
    if "enum" in details and dtype.kind in "iu":
        dtype = np.dtype(dtype, metadata={"enum": details["enum"], "enum_name": f"{name}_t"})
    encoding: dict[str, Any] = {"dtype": str if store.dtype.name == "ustring" else dtype}
    encoding |= {"original_shape": store.shape}
    chunks = store.chunk_layout.read_chunk.shape
    if chunks and all(chunks):
        encoding |= {"contiguous": False, "chunksizes": chunks}
        encoding |= {"preferred_chunks": dict(zip(dims, chunks, strict=True))}
    if "filters" in details:
        encoding |= _filter_encoding(details["filters"])
    return encoding


class PhonyDimensions:
    """Names the dimensions of HDF5 datasets that have no scales, as netCDF-C does.

    Datasets of one group share those of one length. They are numbered through the whole file,
    subgroups first, so the first question opens every member.
    """

    def __init__(self, root: Group) -> None:
        self._root = root

    def _walk(self, group: Group, path: str) -> Iterator[tuple[str, dict[str, TensorStore]]]:
        arrays = {}
        keys = [os.fsdecode(key) for key in _native.group_list(group._handle).result()]
        for key in in_order(keys, details_of(group)):
            with contextlib.suppress(Exception):  # What cannot be opened has no dimensions.
                member = group[key.rstrip("/")]
                if isinstance(member, TensorStore):
                    arrays[key] = member
                elif path.count("/") < 32:
                    yield from self._walk(member, f"{path}{key}")
        yield path, arrays

    @functools.cached_property
    def names(self) -> dict[str, list[str]]:
        """For the path of each array."""
        groups, names = list(self._walk(self._root, "")), {}
        real = {label for _, arrays in groups for a in arrays.values() for label in a.domain.labels}
        numbers = itertools.count(len(real - {""}))
        for path, arrays in groups:
            known = {dim.label: dim.size for a in arrays.values() for dim in a.domain if dim.label}
            for name, array in arrays.items():
                chosen = names[path + name] = list(array.domain.labels)
                for d, size in enumerate(array.shape):
                    free = (dim for dim in known if known[dim] == size and dim not in chosen)
                    chosen[d] = chosen[d] or next(free, "") or f"phony_dim_{next(numbers)}"
                    known.setdefault(chosen[d], size)
        return names
