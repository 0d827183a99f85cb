"""What the calls on checkpoints share."""

from __future__ import annotations

from typing import Any

from .._context import Context, handle_of
from .._kvstore import KvStore, KvStoreSpec
from .._marshal import _json


def locate(path: Any, context: Context | None) -> tuple[str, Any, KvStoreSpec]:
    """The text and the context, which are valid while the spec is kept."""
    if isinstance(path, KvStore) and path.transaction is not None:
        raise ValueError("A checkpoint cannot be saved or loaded in a transaction")
    spec = path.spec(retain_context=True) if isinstance(path, KvStore) else KvStoreSpec(path)
    json, bound = spec._under_own_context()
    return _json.dumps(json), bound or handle_of(context), spec


def wait(future: Any) -> Any:
    try:
        return future.result()
    except BaseException:
        future.cancel()  # After Ctrl-C the caller has nothing to cancel it with.
        raise


def name_to_c(name: str) -> bytes:
    return name.encode().replace(b"\0", b"\xc0\x80")


def name_from_c(name: bytes) -> str:
    return name.replace(b"\xc0\x80", b"\0").decode()
