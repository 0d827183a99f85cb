"""Matches xarray's datasets and coordinates with the arrays of the group that they extend."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _open
from .._array import TensorStore
from .._interop._labelled import is_xarray, values_for


def _clock(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes by which numbers count times, if they do."""
    names = ("units", "calendar") if " since " in str(attrs.get("units")) else ()
    return {name: attrs[name] for name in names if name in attrs}


def resolve_bounds(
    group: Mapping[str, Any], data: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """CF counts the bounds of times as it does the times, so most files give them no units.

    Returns the variables, with those units on bounds that were not decoded, and for each array of
    bounds what it inherits in the group.
    """
    variables, inherited = dict(data), {}
    for name, times in data.items():
        if not is_xarray(times) or not (own := {**times.encoding, **times.attrs}.get("bounds")):
            continue
        path = posixpath.join(posixpath.dirname(name), str(own))
        if is_xarray(data.get(path)) and name in group:
            inherited[path] = _clock(group[name].attrs)
            variables[path] = data[path].copy(deep=False)
            variables[path].attrs = _clock(times.attrs) | data[path].attrs
    return variables, inherited


def _check_same(
    name: str, array: TensorStore, variable: Any, inherited: Mapping[str, Any] | None = None
) -> None:
    source = array
    if not array.readable:
        spec = array.spec(retain_context=True)
        source = _open.open(spec, read=True, transaction=array.transaction).result()
    stored = source.read().result()
    try:
        given = values_for(array, variable, as_literal=True, inherited=inherited)
    except (TypeError, ValueError) as error:
        cause: Exception | None = error
    else:
        cause = None
        fits = given.shape == stored.shape or given.size == stored.size == 1
        if fits and np.all((given == stored) | ((given != given) & (stored != stored))):
            return
    raise ValueError(
        f"{name!r} differs from the stored {name!r}, which an append does not change. "
        "Reorder the data to match, or leave it out with `drop_vars`"
    ) from cause


def split(group: Mapping[str, Any], dataset: Any, dim: int | str) -> tuple[Any, int | str]:
    """The variables to append, and their dimension. The others must be stored as they are."""
    arrays = {name: member for name, member in group.items() if isinstance(member, TensorStore)}
    labels = {name: array.domain.labels for name, array in arrays.items()}
    if (
        not isinstance(dim, str)
        and (first := next(iter(dataset or dataset.coords), None)) in labels
    ):
        dim = labels[first][dim] or dim
    if isinstance(dim, str) and not any(dim in each for each in labels.values()):
        raise ValueError(f"No array of the group has the dimension {dim!r}")
    along = {}
    variables, inherited = resolve_bounds(arrays, dataset.variables)
    for name in (*dataset, *dataset.coords):
        variable, is_data = variables[name], name in dataset.data_vars
        is_known = isinstance(dim, str) and name in arrays
        if dim in variable.dims or dim in labels.get(name, ()) or (is_data and not is_known):
            along[name] = variable
        elif is_known:
            _check_same(name, arrays[name], variable, inherited.get(name))
    if left := sorted(name for name in arrays if dim in labels[name] and name not in along):
        raise ValueError(
            f"The dataset lacks {', '.join(map(repr, left))}, which would be left too short along "
            f"{dim!r}. To grow only some arrays, pass a dict"
        )
    return along, dim


def check_indexes(group: Mapping[str, Any], parts: Mapping[str, tuple[Any, str]]) -> None:
    """Compares the index coordinates of DataArrays with those stored beside their arrays.

    `parts` maps a name to its source, and the label of the dimension that grows.
    """
    checked: dict[str, Any] = {}
    for name, (source, growing) in parts.items():
        for dim, index in getattr(source, "indexes", {}).items():
            path = posixpath.join(posixpath.dirname(name), str(dim))
            if not growing or dim == growing or path in parts or index.equals(checked.get(path)):
                continue
            array = group.get(path)
            if isinstance(array, TensorStore) and growing not in array.domain.labels:
                _check_same(path, array, source[dim])
            checked[path] = index
