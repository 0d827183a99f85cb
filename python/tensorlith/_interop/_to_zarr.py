"""Runs xarray's own `to_zarr` over the engine, inside one transaction."""

from __future__ import annotations

import contextlib
import itertools
import random
import sys
import time
from collections.abc import Hashable, Mapping
from typing import Any

from .. import _native
from .._context import Context
from .._kvstore import KvStore
from .._transaction import Transaction
from . import _cluster_writes
from ._new_variables import with_defaults
from ._process_wide import our_pipeline

_MOST_ATTEMPTS = 30
_LONGEST_PAUSE = 2.0


def _commits_atomically(kvstore: KvStore) -> bool:
    """Asks the store to take two changes in one atomic transaction, which is then dropped."""
    trial = Transaction(atomic=True)
    try:
        for key in "zarr.json", "trial/zarr.json":
            kvstore.with_transaction(trial).write(key, None).result()
    except ValueError as error:
        if "as single atomic transaction" in str(error):
            return False
        raise
    finally:
        trial.abort()
    return True


def _is_dask_backed(dataset: Any) -> bool:
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(dataset))


def _computed_for_this_process(dataset: Any) -> tuple[Any, Any]:
    """The dataset, and a Dask scheduler that stores its blocks here, where the transaction is.

    A cluster computes the blocks, and each is fetched when its turn comes.
    """
    import dask.threaded

    if _cluster_writes.has_cluster():
        dataset = dataset.persist()
    distributed = sys.modules.get("distributed")
    futures = distributed.futures_of(dataset) if distributed else []

    def schedule(graph: Any, keys: Any, **options: Any) -> Any:
        tasks = dict(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
        fetches = {future.key: (future.result,) for future in futures}
        return dask.threaded.get(tasks | fetches, keys, **options)

    return dataset, schedule


def _write(dataset: Any, store: Any, options: dict[str, Any], *, is_fresh: bool = False) -> None:
    """`is_fresh` says that the store's transaction has no earlier changes, which no worker sees."""
    # xarray fills in a region that says "auto", and keeps the dicts of an encoding.
    if isinstance(region := options["region"], dict):
        options = options | {"region": dict(region)}
    dataset, encodings = with_defaults(dataset, store.kvstore, options)
    options = options | {"encoding": encodings or options["encoding"]}
    with our_pipeline.held(), contextlib.ExitStack() as stack:
        if store.kvstore.transaction is not None and _is_dask_backed(dataset):
            given = options.get("chunkmanager_store_kwargs") or {}
            # Without xarray's check, two blocks may share a chunk.
            may_divert = is_fresh and not given and options.get("safe_chunks", True)
            if may_divert and _cluster_writes.can_serve(store.kvstore):
                stack.enter_context(_cluster_writes.diversion.held())
                given = {_cluster_writes.OPTION: (store.kvstore, options["mode"] == "w")}
            else:
                dataset, scheduler = _computed_for_this_process(dataset)
                given = {"scheduler": scheduler} | given
            options = options | {"chunkmanager_store_kwargs": given}
        dataset.to_zarr(store, **options)


def to_zarr(
    dataset: Any,
    target: Any,
    mode: str | None = None,
    *,
    append_dim: Hashable | None = None,
    region: Mapping[str, slice | str] | str | None = None,
    encoding: Mapping[Any, Any] | None = None,
    message: str | None = None,
    atomic: bool | None = None,
    transaction: Transaction | None = None,
    context: Context | None = None,
    **options: Any,
) -> None:
    """`dataset.to_zarr(target, ...)` as one atomic commit, wherever the store has those.

    `target` is a path, a URL, a spec or an open store. `mode`, `append_dim`, `region`, `encoding`
    and further options are xarray's. If another writer gets in the way, the write starts again.

    `message` names the commit in an Icechunk repository, and is refused elsewhere. There the
    workers of a Dask cluster store the chunks, which the commit then publishes.

    `atomic=True` refuses a store without atomic commits. `atomic=False` stores key by key, which
    lets the workers of a Dask cluster write. With a `transaction`, committing is left to you.
    """
    from zarr.storage import LocalStore

    from ..zarr import Store

    if options.get("storage_options"):
        raise TypeError("`storage_options` are fsspec's. Put credentials in the target's spec")
    if not options.get("compute", True):
        raise TypeError(
            "`compute=False` cannot be one commit. "
            "Use dataset.to_zarr(tensorlith.zarr.Store(target), compute=False)"
        )
    options |= {"mode": mode, "append_dim": append_dim, "region": region, "encoding": encoding}
    if atomic is False and message is not None:
        raise TypeError("`message` names a commit, and with `atomic=False` there are many")
    if not getattr(target, "supports_consolidated_metadata", True):
        options["consolidated"] = False
    if isinstance(target, Store) or type(target) is LocalStore:
        target._check_writable()
        target = target.kvstore if isinstance(target, Store) else target.root
    store = Store(target, transaction, context=context)
    kvstore = store.kvstore
    if kvstore.transaction is not None:
        if atomic is not None or message is not None:
            raise TypeError("`atomic` and `message` are options of the Transaction that you give")
        try:
            return _write(dataset, store, options)
        except BaseException:
            kvstore.transaction.abort()  # It may hold half of the dataset.
            raise
    if message is not None and not _native.kvstore_can_prepare(kvstore._handle):
        raise ValueError(f"`message` names a commit in an Icechunk repository, and {store} is none")
    if atomic is False or (atomic is None and not _commits_atomically(kvstore)):
        return _write(dataset, store, options)
    for attempt in itertools.count(1):
        try:
            # zarr-python rewrites whole documents, so they must still be the ones that it read.
            with Transaction(atomic=True, repeatable_read=True, message=message) as own:
                _write(dataset, Store(kvstore, own), options, is_fresh=True)
            return None
        except ValueError as error:
            if not str(error).startswith("ABORTED") or attempt == _MOST_ATTEMPTS:
                raise
        time.sleep(random.SystemRandom().uniform(0, min(0.01 * 2**attempt, _LONGEST_PAUSE)))
