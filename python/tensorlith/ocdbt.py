"""Looks into OCDBT databases, and gives back the space of their old versions."""

from __future__ import annotations

import binascii
from typing import Any

from . import _native
from ._context import Context
from ._future import Future
from ._jobs import Progress, Report, Source, _run
from ._kvstore import KvStore
from ._marshal import _json

__all__ = ["dump", "gc", "log", "undump_manifest", "undump_version_tree_node"]


def _parse(text: bytes) -> Any:
    record = _json.loads(text)
    for entry in record.get("entries", ()):
        for name in entry.keys() & {"key", "subtree_common_prefix", "inline_value"}:
            entry[name] = binascii.a2b_base64(entry[name])
    return record


def dump(base: KvStore, node: str | None = None, *, context: Context | None = None) -> Future[Any]:
    """The manifest of the database in the folder `base`, as a dict.

    With `node`, a "location" or "indirect_value" from an earlier dump, it is that node, or the
    bytes of that value. `context` is not used: `base` has its own.
    """
    is_value = node is not None and node.startswith("value:")
    return _native.ocdbt_dump(base._handle, node, bytes if is_value else _parse)


def undump_manifest(dumped_manifest: Any) -> bytes:
    """The stored form of a manifest that `dump` gave."""
    return _native.ocdbt_undump(_json.dumps(dumped_manifest), None)


def undump_version_tree_node(dumped_config: Any, dumped_node: Any) -> bytes:
    """The stored form of a node of the version tree, given the manifest's "config"."""
    return _native.ocdbt_undump(_json.dumps(dumped_node), _json.dumps(dumped_config))


def log(database: Source, *, limit: int | None = None, context: Context | None = None) -> Report:
    """Lists the "versions", newest first, and their "total".

    `database` is its folder, its store, or an array in it. Each version has a number ("version"),
    a "time", and counts of "keys", "value_bytes" and "tree_bytes".
    """
    return _run("ocdbt_log", (database,), context, None, limit=limit)


def gc(
    database: Source,
    *,
    keep: int,
    grace: float = 3600,
    compact: bool = True,
    check_parents: bool = True,
    dry_run: bool = False,
    progress: Progress | None = None,
    context: Context | None = None,
) -> Report:
    """Forgets all but the newest `keep` versions, deletes the files that nothing uses, and reports.

    Files younger than `grace` seconds stay, as do the versions that were the latest within that
    time, so others may read and write meanwhile. `compact` first moves live values out of files
    that are mostly dead. `check_parents` keeps the files that a database in a folder above uses.
    """
    return _run(
        "gc",
        (database,),
        context,
        progress,
        keep=keep,
        grace=grace,
        compact=compact,
        check_parents=check_parents,
        dry_run=dry_run,
    )
