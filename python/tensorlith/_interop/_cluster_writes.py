"""Has the workers of a Dask cluster store the blocks of `to_zarr`, for one commit to publish."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from .. import _native
from .._kvstore import KvStore
from .._marshal._bound import drivers_in
from .._transaction import Transaction
from ._process_wide import SharedChange, our_pipeline

# Among xarray's `chunkmanager_store_kwargs`: the store, whose transaction gets the changes, and
# whether that has deleted the old dataset.
OPTION = "tensorlith_target"


def has_cluster() -> bool:
    import dask.base

    distributed = sys.modules.get("distributed")
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return distributed is not None and isinstance(client, distributed.Client)


def can_serve(kvstore: KvStore) -> bool:
    """Whether there is a cluster, whose workers can prepare changes to the store."""
    plain = kvstore.with_transaction(None)
    if not has_cluster() or not _native.kvstore_can_prepare(plain._handle):
        return False
    try:
        pickle.dumps(plain)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return False
    return "memory" not in drivers_in(plain.spec().to_json())


def _for_workers(kvstore: KvStore) -> KvStore:
    """The store outside its transaction, and for a process with another working folder."""
    spec = kvstore.spec().to_json()
    if spec["base"]["driver"] != "file":
        return kvstore.with_transaction(None)
    spec["base"]["path"] = os.path.join(os.getcwd(), spec["base"].get("path", ""))
    return KvStore.open(spec).result()


def _chunks_at_edge(array: Any, key: tuple[slice, ...]) -> Iterator[str]:
    """The keys of a block's chunks or shards that reach past the array's shape."""
    try:
        cell = array.shards or array.chunks
    except NotImplementedError:  # An irregular grid is zarr-python's, which reads no whole chunk.
        return
    spans = [range(s.start // n, -(-s.stop // n)) for s, n in zip(key, cell, strict=True)]
    for at in itertools.product(*spans):
        if any((i + 1) * n > size for i, n, size in zip(at, cell, array.shape, strict=True)):
            yield array.metadata.encode_chunk_key(at)


@dataclasses.dataclass
class _Target:
    """An array of zarr-python whose metadata has yet to be committed."""

    kvstore: KvStore
    replaces: bool
    path: str
    metadata: Any
    config: Any

    def prepare(self, values: Any, key: tuple[slice, ...]) -> bytes:
        import zarr
        from zarr.storage import StorePath

        from ..zarr import Store

        # A chunk that is written in part must still be the one that was read.
        transaction = Transaction(repeatable_read=True)
        store = Store(self.kvstore, transaction)
        with our_pipeline.held():
            array = zarr.Array(
                zarr.AsyncArray(self.metadata, StorePath(store, self.path), self.config)
            )
            # A write keeps what lies past the edge, but here it would find the old array's chunk.
            for name in _chunks_at_edge(array, key) if self.replaces else ():
                del store.kvstore[(array.store_path / name).path]
            array[key] = values
        return transaction.prepare()


def _tasks(
    kvstore: KvStore, replaces: bool, source: Any, array: Any, region: Sequence[slice]
) -> Iterator[Any]:
    import dask
    import dask.array

    spans = region or [slice(None)] * array.ndim
    origin = [span.indices(size)[0] for span, size in zip(spans, array.shape, strict=True)]
    target = _Target(kvstore, replaces, array.path, array.metadata, array.config)
    prepare, shared = dask.delayed(_Target.prepare), dask.delayed(target, traverse=False)
    keys = dask.array.core.slices_from_chunks(source.chunks)
    for block, key in zip(source.to_delayed().ravel(), keys, strict=True):
        moved = tuple(slice(at + s.start, at + s.stop) for at, s in zip(origin, key, strict=True))
        if all(span.stop > span.start for span in moved):
            yield prepare(shared, block, moved)


def _store(kvstore: KvStore, replaces: bool, sources: Any, arrays: Any, regions: Any) -> None:
    import dask

    plain = _for_workers(kvstore)
    writes = zip(sources, arrays, regions, strict=True)
    changes = dask.compute(*(task for write in writes for task in _tasks(plain, replaces, *write)))
    kvstore.merge(changes).result()


@contextlib.contextmanager
def _diverting() -> Iterator[None]:
    """Takes over xarray's calls to store Dask arrays that have `OPTION`, and no others.

    Only there does xarray hand out its encoded arrays, and Dask's own `store` drops the results of
    its tasks.
    """
    from xarray.namedarray.daskmanager import DaskManager

    usual = DaskManager.store

    def store(self: Any, sources: Any, targets: Any, **options: Any) -> Any:
        if OPTION not in options:
            return usual(self, sources, targets, **options)
        kvstore, replaces = options[OPTION]
        return _store(kvstore, replaces, sources, targets, options["regions"])

    manager: Any = DaskManager
    manager.store = store
    try:
        yield
    finally:
        manager.store = usual


diversion = SharedChange(_diverting)
