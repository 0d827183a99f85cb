"""Dask arrays from and to tensorlith's, and copies that are spread over a cluster."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import os
import re
import time
import uuid
from collections import Counter
from typing import Any

import dask
import dask.array
import numpy as np
from dask.base import tokenize
from dask.utils import parse_bytes

from . import _dtype, _jobs, _native
from ._array import TensorStore
from ._blocks import Chunks, Grid, Portable, as_store, borders_to_read, extents
from ._context import Context, handle_of
from ._dtype import _convert
from ._interop import _labelled
from ._marshal import _json
from ._marshal._bound import check_picklable
from ._spec import Spec

__all__ = ["copy", "from_store", "to_store"]

_MOST_TASKS = 10_000
_MOST_FILES = 20_000
_CLOCK_TICK = 0.02  # Files that change within this many seconds may get the same time.


def _state_of_files(store: TensorStore) -> str | None:
    """Text that changes whenever the view's values do, if a look at a local folder can give one."""
    if store.kvstore is None or store.transaction is not None:
        return None
    spec = store.spec(minimal_spec=True).to_json()
    if spec["driver"] not in ("zarr", "zarr3", "n5") or spec["kvstore"]["driver"] != "file":
        return None
    found, folders = [], [spec["kvstore"]["path"]]
    try:
        for folder in folders:
            with os.scandir(folder) as entries:
                for entry in entries:
                    # NFS answers a plain `stat` from its cache, but not an `open`.
                    descriptor = os.open(entry.path, os.O_RDONLY | os.O_NONBLOCK)
                    try:
                        info = os.fstat(descriptor)
                    finally:
                        os.close(descriptor)
                    found.append((info.st_ctime_ns, info.st_ino, info.st_size, entry.path))
                    if entry.is_dir():
                        folders.append(entry.path)
                    if len(found) > _MOST_FILES:
                        return None
    except OSError:  # It is changing right now, or cannot be listed.
        return None
    found.sort()
    if found and time.time() - found[-1][0] / 1e9 < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK)
    return hashlib.sha256(repr((spec, found)).encode()).hexdigest()


class _Source(Portable):
    def __init__(self, store: TensorStore, token: str | None) -> None:
        super().__init__(store)
        self._token = token or _state_of_files(self.store) or self._id

    def __dask_tokenize__(self) -> str:
        return self._token


def from_store(store: Any, chunks: Chunks = None, *, name: str | None = None) -> Any:
    """A Dask array that reads an array, or the one at a path, a URL or a spec. It starts at 0.

    Each block is made of whole chunks. By default it has up to Dask's "array.chunk-size" bytes.
    `chunks` gives its extents instead, which are rounded up; -1 is a whole dimension.

    Dask reuses the results of tasks with the same name. So two calls give the same name only if the
    array is in a local folder in which nothing has changed, or if they give the same `name`.
    """
    source = _Source(as_store(store), name)
    limit = parse_bytes(dask.config.get("array.chunk-size"))
    blocks = extents(borders_to_read(source.store, chunks, limit))
    return dask.array.from_array(
        source,
        chunks=blocks,
        name=f"{name or 'from-store'}-{tokenize(source, blocks)}",
        asarray=False,
        meta=np.empty((0,) * source.ndim, source.dtype),
        inline_array=source.store.kvstore is not None,  # Others may carry their values.
    )


def _lazy_values(source: Any, target: TensorStore) -> Any:
    """A Dask array whose blocks `write` takes, and checks."""
    dtype = target.dtype.numpy_dtype
    if _labelled.is_xarray(source):
        array, encode = _labelled.encoder_for(target, source, dask.array.asanyarray)
        return array.map_blocks(encode, meta=np.empty((0,) * array.ndim, dtype))
    if not hasattr(source, "chunks"):
        return dask.array.asarray(_convert.convert(source, target.dtype, rank=target.rank))
    array = dask.array.asanyarray(source)
    _convert.check_types(array.dtype, dtype)
    return array


def _prepare_block(values: Any, target: Portable, key: tuple[slice, ...]) -> bytes:
    return target.prepare([((*key, ...), values)])


def _in_one_commit(array: Any, target: Portable, message: str | None) -> Any:
    keys = dask.array.core.slices_from_chunks(array.chunks)
    prepare, shared = dask.delayed(_prepare_block), dask.delayed(target)
    blocks = zip(array.to_delayed().ravel(), keys, strict=True)
    changes = [prepare(block, shared, key) for block, key in blocks]
    return dask.delayed(Portable.publish)(shared, changes, message)


def to_store(
    array: Any, store: TensorStore, *, compute: bool = True, message: str | None = None
) -> Any:
    """Writes a Dask array or an xarray variable to an array or a view of the same shape.

    Blocks that cut through chunks or shards are first joined, so that each of those is written
    once, by one task. With `compute=False` it returns a collection that writes when computed.
    In an Icechunk repository one commit, named `message`, publishes all blocks.
    """
    if not isinstance(store, TensorStore):
        raise TypeError(f"Expected a TensorStore, not {type(store).__name__}")
    target = Portable(store, writing=True)
    target.check_message(message)
    array = _lazy_values(array, target.store)
    if array.shape != target.shape:
        raise ValueError(f"The values have shape {array.shape}, but the array has {target.shape}")
    grid, blocks = Grid(target.store, writing=True), {}
    aligned = extents(grid.borders([max(extent, 1) for extent in array.chunksize]))
    for dim, sizes in enumerate(array.chunks):
        if not all(grid.is_border(dim, end) for end in itertools.accumulate(sizes)):
            blocks[dim] = aligned[dim]
    if not target.can_prepare:
        return dask.array.store(array.rechunk(blocks), target, lock=False, compute=compute)
    commit = _in_one_commit(array.rechunk(blocks), target, message)
    return commit.compute() if compute else commit


def _for_workers(operand: _jobs.Source) -> bytes:
    """A path, a URL or JSON that means the same in a process with another working folder."""
    plain = _jobs._plain(operand)
    check_picklable(Spec(plain).to_json())
    if not isinstance(plain, str):
        return _native.secrets_reveal(_json.dumps(plain)).encode()
    is_path = "://" not in plain and not plain.lstrip().startswith("{")
    return os.fsencode(os.path.join(os.getcwd(), os.path.expanduser(plain)) if is_path else plain)


@dataclasses.dataclass
class _Copy:
    source: bytes
    target: bytes
    options: dict[str, Any]
    context: Context | None
    claim: str | None = None

    def step(self, name: str, part: Any = None) -> _jobs.Report:
        more = {"step": name, "part": part, "claim": self.claim, "hold": name == "begin"}
        options = _json.dumps(self.options | more)
        context = handle_of(self.context)
        text = _native.job_run("copy", options, context, None, self.source, self.target)
        report: _jobs.Report = _json.loads(text.decode(errors="surrogateescape"))
        return report

    def copy_parts(self, parts: str) -> _jobs.Report:
        return _added([self.step("part", part) for part in _json.loads(parts)])

    def tasks(self, parts: list[Any]) -> list[Any]:
        name, size = f"copy-{uuid.uuid4().hex}", len(parts) // _MOST_TASKS + 1
        copy_parts = dask.delayed(self.copy_parts, name=name)
        return [
            copy_parts(_json.dumps(parts[at : at + size]), dask_key_name=(name, at // size))
            for at in range(0, len(parts), size)
        ]


def _added(reports: list[_jobs.Report]) -> _jobs.Report:
    """The work and the warnings of several steps. Those that count changed values are summed."""
    counts: Counter[tuple[str, ...]] = Counter()
    for sentence in itertools.chain.from_iterable(report["warnings"] for report in reports):
        start, *rest = re.split(r"(\d+)(?= of the values changed)", sentence, maxsplit=1)
        counts[start, *rest[1:]] += int(rest[0]) if rest else 0
    return {
        "bytes_converted": sum(report["bytes_converted"] for report in reports),
        "bytes_moved": sum(report["bytes_moved"] for report in reports),
        "warnings": [str(count).join(words) for words, count in counts.items()],
    }


def copy(
    source: _jobs.Source,
    target: _jobs.Location,
    *,
    scheduler: Any = None,
    context: Context | None = None,
    **options: Any,
) -> _jobs.Report:
    """`tensorlith.copy`, with the work spread over Dask's workers. It takes no `progress`.

    `scheduler` is a client, or whatever else `dask.compute` takes. `memory` is the budget of each
    task. The target is no array until all is copied; after a failure, the same call resumes.
    """
    if options.get("dtype") is not None:
        options["dtype"] = _dtype.dtype(options["dtype"]).name
    if _jobs._is_safe(source):
        options["safe"] = True
    job = _Copy(_for_workers(source), _for_workers(target), options, context)
    begun = job.step("begin")
    job.claim = begun["claim"]
    try:
        _jobs._warn(begun["warnings"], stacklevel=3)
        copied = dask.compute(*job.tasks(begun["parts"]), scheduler=scheduler)
        report = job.step("finish")
    except BaseException:
        with contextlib.suppress(Exception):  # The lease ends in any case.
            job.step("release")
        raise
    report |= _added([begun, *copied, report]) | {"resumed": begun["resumed"]}
    done = report["bytes_converted"] + report["bytes_moved"] + report["bytes_absent"]
    report["bytes_resumed"] = max(report["bytes"] - done, 0) if begun["resumed"] else 0
    _jobs._warn([s for s in report["warnings"] if s not in begun["warnings"]], stacklevel=3)
    return report
