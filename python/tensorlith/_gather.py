"""Reading many views at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _native
from ._array import TensorStore
from ._context import Batch
from ._future import Future


def read_many(
    views: Iterable[TensorStore],
    *,
    out: Any = None,
    batch: Batch | None = None,
) -> Future[np.ndarray[Any, Any]]:
    """Reads views of one shape and type in parallel, and stacks them along a new first dimension.

    They may be of different arrays. Requests to remote stores are shared, as in a `Batch`. With
    `out`, an ndarray or a DLPack tensor, that is filled instead and becomes the result; leave it
    alone until then.
    """
    return _native.array_read_many(tuple(views), out, batch)
