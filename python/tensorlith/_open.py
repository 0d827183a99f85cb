"""Opening and creating arrays."""

from __future__ import annotations

from typing import Any, Unpack

from . import _native
from ._array import TensorStore
from ._context import Batch, Context, handle_of
from ._future import Future, finished
from ._kvstore import KvStore, KvStoreSpec
from ._marshal import _flags
from ._spec import Spec, SpecOptions
from ._spec._view_spec import ViewSpec
from ._transaction import Transaction, transaction_for_opening


def open(
    spec: Any,
    *,
    read: bool | None = None,
    write: bool | None = None,
    context: Context | None = None,
    transaction: Transaction | None = None,
    batch: Batch | None = None,
    safe: bool = False,
    **options: Unpack[SpecOptions],
) -> Future[TensorStore]:
    """Opens or creates the array at a path, a URL, a JSON spec, a Spec or a store.

    The format of a path or a plain URL is detected; a new array there is Zarr v3. A store may
    also be one of zarr-python's, an fsspec mapper, or another mapping from keys to bytes.

    `read` or `write` alone restricts the handle. `open`, `create` and `delete_existing` say what to
    do, and replace the spec's mode. `rank`, `dtype`, `domain`, `shape`, `chunk_layout`, `codec`,
    `fill_value`, `dimension_units` and `schema` must match an array that is opened, and complete
    one that is created. `assume_metadata` skips the stored metadata, `recheck_cached_metadata`
    follows other processes' resizes, and `kvstore` gives the store if the spec lacks one.

    `safe` is for files from strangers: the array is read-only, and refuses compressed data and
    all that refers outside the given location.
    """
    if isinstance(spec, KvStore | KvStoreSpec):
        spec = {"driver": "auto", "kvstore": spec}
    parsed = Spec._under(spec, context)
    if options:
        parsed.update(context=context if options.get("kvstore") is not None else None, **options)
    if isinstance(parsed, ViewSpec):
        return finished(lambda: parsed._open(read, write).with_transaction(transaction))
    flags = _flags.pack(read, write) | parsed._open_flags() | _flags.SAFE * bool(safe)
    joined = transaction_for_opening(transaction, spec, options.get("kvstore"))
    opened = _native.array_open(parsed._text, flags, parsed._bound or handle_of(context), joined)
    parsed._keep_until(opened)
    return opened._as_write() if '"create":true' in parsed._text else opened


def create(spec: Any, **options: Any) -> Future[TensorStore]:
    """Creates an array: `open(spec, create=True, ...)`."""
    return open(spec, create=True, **options)
