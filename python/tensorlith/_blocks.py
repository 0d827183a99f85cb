"""For the tasks of other libraries: arrays that travel, and blocks that follow their chunks."""

from __future__ import annotations

import functools
import itertools
import math
import uuid
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from . import _native
from ._array import TensorStore
from ._marshal._bound import drivers_in
from ._numpy_view import NumpyView
from ._open import open
from ._transaction import Transaction

Chunks: TypeAlias = int | Sequence[int] | None


def as_store(source: Any) -> TensorStore:
    """`source` if it is an array, and otherwise the array at that path, URL or spec."""
    return source if isinstance(source, TensorStore) else open(source, read=True).result()


class Portable:
    """An array with fixed bounds that start at 0, for the tasks of another library.

    Unpickling does no I/O. A process opens the array at its first use, and keeps it for the other
    tasks that carry a copy of this object.
    """

    def __init__(self, store: TensorStore, *, writing: bool = False) -> None:
        if writing and not store.writable:
            raise ValueError("The array was opened read-only")
        self._view: NumpyView | None = NumpyView(store)
        self._recipe: Any = None
        self._writing = writing
        self._id = uuid.uuid4().hex
        self.shape, self.dtype, self.ndim = self._view.shape, self._view.dtype, self._view.ndim

    @property
    def view(self) -> NumpyView:
        return _reopened(self) if self._view is None else self._view

    @property
    def store(self) -> TensorStore:
        return self.view._store

    def __getitem__(self, key: Any) -> np.ndarray[Any, Any]:
        return self.view._view(key).read().result()

    def __setitem__(self, key: Any, values: Any) -> None:
        self.view._view(key).write(values).result()

    @property
    def can_prepare(self) -> bool:
        """Whether tasks can leave it to one commit to publish their writes."""
        kvstore = self.store.kvstore
        if kvstore is None or self.store.transaction is not None:
            return False
        return _native.kvstore_can_prepare(kvstore._handle)

    def check_message(self, message: str | None) -> None:
        if message is not None and not self.can_prepare:
            raise ValueError("`message` needs an array in Icechunk that is in no transaction")

    def prepare(self, writes: Iterable[tuple[Any, Any]]) -> bytes:
        """Stores pairs of key and values, which stay invisible until `publish`."""
        transaction = Transaction()
        for key, values in writes:
            self.view._view(key).with_transaction(transaction).write(values).result()
        return transaction.prepare()

    def publish(self, changes: Iterable[bytes], message: str | None) -> None:
        kvstore = self.store.kvstore
        assert kvstore is not None
        with Transaction(message=message) as transaction:
            kvstore.with_transaction(transaction).merge(changes).result()

    def __getstate__(self) -> dict[str, Any]:
        if self._recipe is None and _holds_own_values(self.store):
            if not self._writing:
                return self.__dict__
            raise TypeError(
                "An array in this process's memory cannot be written by other processes, "
                "which would each change a copy of it"
            )
        if self._recipe is None:
            function, given = self.store.__reduce__()
            self._recipe = function, [Portable(a) if type(a) is TensorStore else a for a in given]
        return self.__dict__ | {"_view": None}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Portable) and self._id == other._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __dask_tokenize__(self) -> str:
        return self._id


def _holds_own_values(store: TensorStore) -> bool:
    while (base := store.base) is not None:
        store = base
    driver = _native.array_parts(store)[4]
    if driver == "stack":
        return "array" in drivers_in(store.spec(minimal_spec=True).to_json())
    return driver == "array"


@functools.lru_cache(maxsize=1024)
def _reopened(portable: Portable) -> NumpyView:
    function, arguments = portable._recipe
    return NumpyView(function(*(a.store if isinstance(a, Portable) else a for a in arguments)))


class Grid:
    """The chunks of an array that starts at 0, or with `writing`, its shards if it has any.

    Along a dimension that has no regular chunks, every position counts as a border.
    """

    def __init__(self, store: TensorStore, *, writing: bool) -> None:
        layout, rank = store.chunk_layout, store.rank
        chunk = layout.write_chunk if writing else layout.read_chunk
        self.shape = store.shape
        self.cell = [extent or 1 for extent in chunk.shape or [1] * rank]
        # How much of the first cell lies before the array's start.
        origin = layout.grid_origin or [0] * rank
        self._missing = [-(at or 0) % step for at, step in zip(origin, self.cell, strict=True)]
        self._item_size = store.dtype.numpy_dtype.itemsize

    def bytes_of(self, block: Sequence[int]) -> int:
        return self._item_size * math.prod(map(min, block, self.shape))

    def is_border(self, dim: int, position: int) -> bool:
        inside = (position + self._missing[dim]) % self.cell[dim]
        return not inside or position in (0, self.shape[dim])

    def cell_around(self, dim: int, position: int) -> range:
        start = position - (position + self._missing[dim]) % self.cell[dim]
        return range(max(start, 0), min(start + self.cell[dim], self.shape[dim]))

    def grown(self, limit: int) -> tuple[int, ...]:
        """A block of whole cells with at most `limit` bytes, unless one cell has more."""
        return _native.plan_blocks(self.shape, self.cell, self._missing, self._item_size, limit)

    def borders(self, block: int | Sequence[int]) -> list[list[int]]:
        """For each dimension, where blocks start and end. They are rounded up to whole cells."""
        rank = len(self.shape)
        wanted = list(block) if np.iterable(block) else [block] * rank
        if len(wanted) != rank or not all(map(_is_extent, wanted)):
            raise ValueError(
                f"`chunks` must be one extent or {rank} of them, each positive or -1, not {block!r}"
            )
        cuts = []
        for extent, size, cell, missing in zip(
            wanted, self.shape, self.cell, self._missing, strict=True
        ):
            step = size + missing + 1 if extent == -1 else -(-int(extent) // cell) * cell
            cuts.append([0, *range(step - missing, size, step), size])
        return cuts


def _is_extent(value: Any) -> bool:
    return isinstance(value, int | np.integer) and bool(value > 0 or value == -1)


def borders_to_read(store: TensorStore, chunks: Chunks, limit: int) -> list[list[int]]:
    """By default, blocks of up to `limit` bytes, of whole shards where one fits."""
    grid = Grid(store, writing=True)
    if chunks is not None or grid.bytes_of(grid.cell) > limit:
        grid = Grid(store, writing=False)
    return grid.borders(grid.grown(limit) if chunks is None else chunks)


def extents(borders: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(b - a for a, b in itertools.pairwise(cuts)) for cuts in borders)
