"""Whole tasks in one blocking call: copying, checking and building pyramids."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, cast

import numpy as np

from . import _dtype, _native
from ._array import TensorStore
from ._context import Context, handle_of
from ._group import Group, _joined
from ._interop import _sources
from ._kvstore import KvStore, KvStoreSpec
from ._marshal import _flags, _json
from ._spec import Spec
from ._stores import is_store
from ._views import DownsampleMethod


class ArrayLike(Protocol):
    """An array of NumPy, h5py, zarr, Dask or xarray, or another that can be sliced like those."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...


class GroupLike(Protocol):
    """A File or Group of h5py, a Group of zarr, or a Dataset or DataTree of xarray."""

    @property
    def attrs(self) -> Any: ...
    def keys(self) -> Any: ...


class PythonStore(Protocol):
    """A Store or a StorePath of zarr-python."""

    @property
    def read_only(self) -> bool: ...


Location: TypeAlias = (
    str | os.PathLike[str] | Mapping[str, Any] | Spec | KvStore | KvStoreSpec | PythonStore
)
Source: TypeAlias = Location | TensorStore | Group | ArrayLike | GroupLike
Extents: TypeAlias = int | str | Sequence[int] | Mapping[str, int]
Progress: TypeAlias = Callable[[int, int], object]
Report: TypeAlias = dict[str, Any]

# How many of its first operands a job takes as they are.
_OPEN_OPERANDS = {
    "copy": 1,
    "diff": 2,
    "pyramid": 1,
    "serve": 1,
    "show": 1,
    "stats": 1,
    "verify": 1,
}


class ConversionWarning(UserWarning):
    """A copy or a pyramid lacks something that its source has, or rests on an assumption."""


def _in_memory(json: Any) -> bool:
    if not isinstance(json, dict):
        return isinstance(json, str) and json.startswith("memory://")
    nested = json.get("kvstore"), json.get("base"), *json.get("layers", ())
    return json.get("driver") == "memory" or any(map(_in_memory, nested))


def _is_safe(operand: Source) -> bool:
    if isinstance(operand, TensorStore):
        return bool(_native.array_parts(operand)[1] & _flags.SAFE)
    return isinstance(operand, Group) and bool(
        _native.group_parts(operand._handle)[1] & _flags.SAFE
    )


def _pinned(operand: Source) -> Source:
    """A Spec in place of what is, or names, a store that is written in Python."""
    store = operand.get("kvstore") if isinstance(operand, dict) else None
    is_named = not isinstance(store, dict) and is_store(store)
    return Spec(operand) if is_named or is_store(operand) else operand


def _plain(operand: Source) -> Any:
    """A path or JSON as it was given, or else a Spec that holds on to its resources."""
    held = operand.get("kvstore") if isinstance(operand, Mapping) else operand
    if isinstance(held, TensorStore | Group | KvStore) and getattr(held, "transaction", None):
        raise ValueError("A job runs outside transactions: commit, then pass an unbound handle")
    if isinstance(operand, TensorStore):
        return operand.spec(retain_context=True)
    if isinstance(operand, Group):
        return operand.spec(retain_context=True)
    if isinstance(operand, KvStore | KvStoreSpec):
        return Spec({"driver": "auto", "kvstore": operand})
    if isinstance(operand, Mapping):
        is_open = isinstance(operand.get("kvstore"), KvStore | KvStoreSpec)
        return Spec(dict(operand)) if is_open else dict(operand)
    return operand if isinstance(operand, Spec) else os.fsdecode(cast(str, operand))


def _opened(source: Source, losses: list[str]) -> _native._Operand | None:
    """What the library takes for a source that is open. None for one that is only named."""
    if isinstance(source, TensorStore):
        return "", source, "{}", b""
    if isinstance(source, Group):
        return source._handle
    if isinstance(source, str | bytes | Spec):
        return None
    is_foreign = _sources.is_group(source) or _sources.is_array(source)
    return _sources.present(source, losses) if is_foreign else None


def _texts(
    operands: Sequence[Source], context: Context | None
) -> tuple[list[bytes], _native.ContextHandle | None]:
    """A job has one context. Specs can describe every resource but the content of memory://."""
    given = [_plain(operand) for operand in operands]
    jsons = [one.to_json() if isinstance(one, Spec) else one for one in given]
    handle = handle_of(context)
    for i, one in enumerate(given):
        if not (isinstance(one, Spec) and one._bound is not None and _in_memory(jsons[i])):
            continue
        if sum(map(_in_memory, jsons)) > 1:
            raise ValueError(
                "Both sides are in memory:// stores: give each as a URL, and their `context`"
            )
        for j, other in enumerate(given):
            if j != i and context is not None:
                bound = Spec(other)
                bound.update(context=context)
                jsons[j] = bound.to_json()
        jsons[i], handle = one._under_own_context()
    return [os.fsencode(j if isinstance(j, str) else _json.dumps(j)) for j in jsons], handle


def _warn(
    sentences: Sequence[str], stacklevel: int, category: type[Warning] = ConversionWarning
) -> None:
    for sentence in sentences:
        warnings.warn(_json.printable(sentence), category, stacklevel=stacklevel)


def _arguments(
    name: str, operands: Sequence[Source], context: Context | None, options: dict[str, Any]
) -> tuple[str, _native.ContextHandle | None, list[_native._Operand], list[str]]:
    """The options, the context and the operands for the library, and what was lost on the way.

    The operands are `_pinned`, and must be kept for as long as the library uses the result.
    """
    losses: list[str] = []
    opened = [
        _opened(one, losses) if i < _OPEN_OPERANDS.get(name, 0) else None
        for i, one in enumerate(operands)
    ]
    named = [one for one, own in zip(operands, opened, strict=True) if own is None]
    texts, handle = _texts(named, context)
    given = [texts.pop(0) if own is None else own for own in opened]
    if any(map(_is_safe, operands)):
        if "safe" not in options:
            raise ValueError(f"{name} has no safe mode: give it the path if you trust the data")
        options["safe"] = True
    chosen = _json.dumps({key: value for key, value in options.items() if value is not None})
    return chosen, handle, given, losses


def _report(name: str, text: bytes, losses: list[str], stacklevel: int) -> Report:
    report: Report = _json.loads(text.decode(errors="surrogateescape"))
    if "warnings" in report:
        report["warnings"][:0] = losses
    category = RuntimeWarning if name == "doctor" else ConversionWarning
    _warn(report.get("warnings", ()), stacklevel=stacklevel + 2, category=category)
    return report


def _run(
    name: str,
    operands: Sequence[Source],
    context: Context | None,
    progress: Progress | None,
    results: list[Any] | None = None,
    *,
    argument: str | int | None = None,
    **options: Any,
) -> Report:
    if progress is not None and not callable(progress):
        raise TypeError(f"`progress` must be callable, not {type(progress).__name__}")
    operands = [_pinned(operand) for operand in operands]
    chosen, handle, given, losses = _arguments(name, operands, context, options)
    if argument is not None:
        given.append(str(argument).encode())
    if results is None:
        text = _native.job_run(name, chosen, handle, progress, *given)
    else:
        text = _native.stats_run(results, chosen, handle, progress, given[0])
    return _report(name, text, losses, stacklevel=3)


def copy(
    source: Source,
    target: Location,
    *,
    format: Literal["zarr3", "zarr2", "n5", "precomputed", "npy", "safetensors"] | None = None,
    chunks: Extents | None = None,
    shards: Extents | None = None,
    codec: str | Mapping[str, Any] | None = None,
    dtype: _dtype.DTypeLike | None = None,
    select: str | None = None,
    exclude: str | Sequence[str] = (),
    memory: int | str | None = None,
    temporary: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    lossy: bool = False,
    max_shard_size: int | str | None = None,
    virtual: bool = False,
    message: str | None = None,
    safe: bool = False,
    progress: Progress | None = None,
    context: Context | None = None,
) -> Report:
    """Copies an array, a view or a whole group to a new place, and returns a report.

    The source may also be an array, a group or a dataset of NumPy, h5py, zarr, Dask or xarray,
    which is read block by block. A copy from those, from memory or from functions starts again
    rather than resume.

    What the target and the options leave open follows the source. `chunks` and `shards` are like
    `64`, `(1, 512, 512)` or `{"time": -1}`, where -1 is a whole extent; `codec` like `"zstd:5"`;
    `select` like `"z=100:200"`; and `memory` like `"512M"`. Rechunking that does not fit in it goes
    through the folder `temporary`. A value that `dtype` cannot hold is an error unless `lossy` is
    set, and metadata that the target cannot hold gives a ConversionWarning. `safe` is as for
    `open`, and holds for the source. `exclude` names members of a group to leave out.

    A checkpoint keeps its tree, and `dtype` converts only its floats, which may round.
    `max_shard_size`, such as `"5GB"`, splits a safetensors target as it does in `save`.

    A copy into Icechunk or OCDBT is one version, which in Icechunk has the `message`. There
    `virtual` stores references to the chunks of HDF5 or netCDF files in place of their bytes.

    `progress(done, total)` is called on this thread with counts of bytes, about twenty times a
    second and at the end. `total` is 0 until it is known. An exception from it, or Ctrl-C, stops
    the copy. The target is then no array, and the same call resumes it.
    """
    return _run(
        "copy",
        (source, target),
        context,
        progress,
        format=format,
        chunks=chunks,
        shards=shards,
        codec=codec,
        dtype=None if dtype is None else _dtype.dtype(dtype).name,
        select=select,
        exclude=_names(exclude),
        memory=memory,
        temporary=temporary,
        overwrite=overwrite,
        lossy=lossy,
        max_shard_size=max_shard_size,
        virtual=virtual,
        message=message,
        safe=safe,
    )


def pyramid(
    source: Source,
    target: Location,
    *,
    format: Literal["ome-0.5", "ome-0.4", "precomputed", "n5"] | None = None,
    method: DownsampleMethod | None = None,
    labels: bool | None = None,
    levels: int | None = None,
    axes: str | Sequence[str] | None = None,
    voxel_size: str | float | Sequence[object] | None = None,
    select: str | None = None,
    chunks: Extents | None = None,
    shards: Extents | None = None,
    codec: str | Mapping[str, Any] | None = None,
    memory: int | str | None = None,
    overwrite: bool = False,
    message: str | None = None,
    safe: bool = False,
    progress: Progress | None = None,
    context: Context | None = None,
) -> Report:
    """Writes an array and ever smaller versions of it, and returns a report with the "levels".

    The default is OME-Zarr 0.5 by the mean, or by the mode with `labels`. `axes`, like `"zyx"`, and
    `voxel_size`, like `("40nm", "4nm", "4nm")`, stand in for the source's labels and units. The
    other options are those of `copy`.
    """
    return _run(
        "pyramid",
        (source, target),
        context,
        progress,
        format=format,
        method=method,
        labels=labels,
        levels=levels,
        axes=_listed(axes),
        voxel_size=_listed(voxel_size),
        select=select,
        chunks=chunks,
        shards=shards,
        codec=codec,
        memory=memory,
        overwrite=overwrite,
        message=message,
        safe=safe,
    )


def _listed(values: object) -> object:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return values
    return list(values)


def _names(names: str | Sequence[str]) -> list[str] | None:
    return [names] if isinstance(names, str) else list(names) or None


def refs(
    source: Location | TensorStore | Group | Sequence[Location],
    *,
    concat: str | None = None,
    exclude: Sequence[str] = (),
    url: str | None = None,
    context: Context | None = None,
) -> Report:
    """Kerchunk's references to an HDF5, netCDF, TIFF or safetensors file, as JSON.

    `concat` joins many files, as for `open_group`, and `exclude` leaves members out. `url` is where
    readers will find the folder of the files, if not where it is now.
    """
    if concat is None and isinstance(source, list | tuple):
        raise ValueError("A list of files needs `concat`")
    named: Any = source if concat is None else _joined(source, concat, exclude, None)
    return _run("refs", (named,), context, None, url=url, exclude=_names(exclude))


def verify(
    source: Source,
    *,
    record: bool = False,
    manifest: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    context: Context | None = None,
) -> Report:
    """Decodes every stored chunk of an array or a group, and returns a report.

    Damage is no exception: look at the report's "ok", and then at "damaged", "missing", "altered"
    and "added". The last three need a manifest, which `record` stores with the data, or in the file
    `manifest`. `progress` is as for `copy`.
    """
    source = _sources.stored_path(source) or source
    return _run("verify", (source,), context, progress, record=record, manifest=manifest)


def diff(
    a: Source,
    b: Source,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    limit: int | None = None,
    exclude: str | Sequence[str] = (),
    safe: bool = False,
    progress: Progress | None = None,
    context: Context | None = None,
) -> Report:
    """Compares the values of two arrays or groups, and returns a report that says if "equal".

    NaN equals NaN, and numbers are also equal if `abs(a - b) <= atol + rtol * abs(b)`. For each of
    its "arrays" the report has the "first" `limit` differences. The rest is as for `copy`.
    """
    options: Report = {"atol": atol, "rtol": rtol, "limit": limit, "exclude": _names(exclude)}
    return _run("diff", (a, b), context, progress, safe=safe, **options)


def show(
    source: Source,
    target: str | os.PathLike[str],
    *,
    select: str | None = None,
    mode: Literal["gray", "rgb", "labels"] | None = None,
    range: tuple[float, float] | None = None,
    size: int | None = None,
    raw: bool = False,
    safe: bool = False,
    context: Context | None = None,
) -> Report:
    """Writes one plane of an array or an OME-Zarr image as a PNG file, and returns a report.

    `select` is as for `copy`. `range` has the values of black and white, and `size` is the most
    pixels along a side. Missing values are transparent, and packed ones unpacked, unless `raw`.
    """
    options: Report = {"select": select, "mode": mode, "range": range, "size": size}
    return _run("show", (source, target), context, None, raw=raw, safe=safe, **options)


def stats(
    source: Source,
    along: str | int | Sequence[str | int] | None = None,
    *,
    measures: str | Sequence[str] | None = None,
    bins: int | None = None,
    range: tuple[float, float] | None = None,
    select: str | None = None,
    exclude: str | Sequence[str] = (),
    raw: bool = False,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    overwrite: bool = False,
    memory: int | str | None = None,
    safe: bool = False,
    progress: Progress | None = None,
    context: Context | None = None,
) -> Report:
    """Summarises an array in one pass, and returns a report with an entry for each measure.

    The `measures` are "count", "min", "max", "mean", "std" and "histogram". They are numbers, or
    NumPy arrays if only the dimensions in `along` are reduced. For a group the report has such a
    one for each of its "arrays". NaN and the values that attributes mark as missing are left out,
    and packed numbers are unpacked, unless `raw` is set.

    `bins` equal bins divide `range`. Without that there are at most so many, and they hold all
    finite values; a histogram along dimensions needs it. The report has their "edges".

    With `output` the results are written there instead: one measure as an array, and several as a
    group. The other options are those of `copy`.
    """
    results: list[Any] = []
    report = _run(
        "stats",
        (source,),
        context,
        progress,
        results,
        along=list(along) if isinstance(along, Sequence) and not isinstance(along, str) else along,
        measures=_listed(measures),
        exclude=_names(exclude),
        bins=bins,
        range=range,
        select=select,
        raw=raw,
        output=None if output is None else os.fsdecode(output),
        format=format,
        overwrite=overwrite,
        memory=memory,
        safe=safe,
    )
    given = iter(results)
    for entry in report.get("arrays", [report]):
        if "edges" in entry:
            entry["edges"] = np.array([float(edge) for edge in entry["edges"]])
        for name, values in zip(entry["measures"], given, strict=False):
            if values.ndim or entry[name] is not None:
                entry[name] = values if values.ndim else values.item()
    return report


def recover(path: str | os.PathLike[str], *, context: Context | None = None) -> Report:
    """Completes or undoes the atomic commits under a local folder whose processes have died.

    Returns a report, which counts the commits that were "finished" and "discarded".
    """
    return _run("recover", (path,), context, None)


def doctor(
    place: Location,
    *,
    write: bool = False,
    timeout: float | None = None,
    context: Context | None = None,
) -> Report:
    """Finds out what a folder, a bucket or a server offers, and returns a report.

    Each of its "facts" and "conclusions" has a "value", which is None if it could not be
    established, and a "detail". A place that is refused or out of reach is no exception: look at
    "ok" and "error". `write` also tries writes, on keys that are deleted again. `timeout` is the
    seconds that one check may take, 10 by default.
    """
    return _run("doctor", (place,), context, None, write=write, timeout=timeout)
