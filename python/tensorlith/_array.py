"""The array class."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, Unpack

import numpy

from . import _dtype, _native
from ._attributes import Attributes
from ._context import Batch, check_batch
from ._domain import IndexDomain
from ._future import AppendFutures, Future
from ._interop._labelled import values_for
from ._kvstore import KvStore
from ._layout import ChunkLayout
from ._marshal import _flags, _json
from ._numpy_view import NumpyView
from ._schema import Described, Schema
from ._spec import ModeOptions, Spec
from ._transaction import Transaction, refuse_bound, transaction_handle, transaction_of
from ._transform import IndexTransform
from ._unit import Unit


@dataclasses.dataclass(kw_only=True)
class _StorageStatistics:
    """Whether none, and whether all, of a view's chunks are stored. None where it was not asked."""

    __qualname__ = "TensorStore.StorageStatistics"
    not_stored: bool | None = None
    fully_stored: bool | None = None

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, None if value is None else bool(value))


class TensorStore(_native.Array, Described):
    """A view of an array that may be far larger than memory.

    Indexing makes another view, with no I/O; its numbers are coordinates. `read` and `write` return
    futures. `np` is the same array under NumPy's rules.
    """

    StorageStatistics: TypeAlias = _StorageStatistics
    __slots__ = ("__weakref__", "_read_attributes")
    _read_attributes: Callable[[], Future[str]]  # Set by a group, which may have a copy of them.

    def _transform(self) -> _native.TransformHandle:
        return _native.array_parts(self)[2]

    def _with_transform(self, transform: _native.TransformHandle) -> TensorStore:
        view = _native.array_with_transform(self, transform)
        view._origin = self._origin
        return view

    def _made_by(self, make: Callable[..., Any], base: TensorStore, *args: Any) -> TensorStore:
        """Gives a new array an origin, `make(base, *args)`, if its base has one."""
        if base._origin is not None:
            self._origin = partial(make, base, *args)
        return self

    def _keep_until_commit(self) -> None:
        if (transaction := self.transaction) is not None:
            transaction._keep(self._origin)

    def _schema_json(self) -> Any:
        return _json.loads(_native.array_schema(self))

    @property
    def np(self) -> NumpyView:
        """The array under NumPy's rules, which reads and writes at once.

        Making it waits for the current bounds, and later resizes do not change its shape.
        """
        return NumpyView(self)

    @property
    def dtype(self) -> _dtype.dtype:
        """The type of the elements."""
        return _dtype.dtype(_native.array_type_name(self))

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    ndim = rank

    @property
    def domain(self) -> IndexDomain:
        """The bounds and labels."""
        return IndexDomain._of(self._dims())

    @property
    def schema(self) -> Schema:
        """Data type, domain, chunk layout, codec, fill value and units."""
        return Schema(self._schema_json())

    @property
    def chunk_layout(self) -> ChunkLayout:
        """How it is cut into chunks."""
        return ChunkLayout(self._schema_json().get("chunk_layout"), rank=self.rank)

    @property
    def dimension_units(self) -> tuple[Unit | None, ...]:
        """The physical unit of each dimension."""
        return self._units() or ()

    @property
    def mode(self) -> str:
        """What the handle may do: "r", "w" or "rw"."""
        return ("", "r", "w", "rw")[_native.array_parts(self)[1] & 3]

    @property
    def readable(self) -> bool:
        """Whether it can be read."""
        return "r" in self.mode

    @property
    def writable(self) -> bool:
        """Whether it can be written."""
        return "w" in self.mode

    @property
    def kvstore(self) -> KvStore | None:
        """The store that holds the array."""
        handle = _native.array_parts(self)[3]
        return None if handle is None else KvStore._of(handle).with_transaction(self.transaction)

    @property
    def base(self) -> TensorStore | None:
        """The array of which this is a cast or a downsampling."""
        base = _native.array_base(self)
        if base is not None and (factors := _native.array_downsample_factors(self)):
            base = base[IndexTransform._of(self._transform())._windows(factors, base.domain)]
        return None if base is None else base._made_by(getattr, self, "base")

    @property
    def attrs(self) -> Attributes:
        """The stored attributes, as a mutable mapping."""
        read = getattr(self, "_read_attributes", partial(_native.array_attributes, self))
        return Attributes(read, partial(_native.array_update_attributes, self))

    @property
    def transaction(self) -> Transaction | None:
        """The transaction that it is bound to."""
        return transaction_of(_native.array_transaction(self))

    def with_transaction(self, transaction: Transaction | None) -> TensorStore:
        """The same view in a transaction, or with None in none."""
        bound = _native.array_with_transaction(self, transaction_handle(transaction))
        bound._origin = self._origin
        return bound

    @property
    def url(self) -> str:
        """The URL of the whole array, whatever the view."""
        return self.spec(minimal_spec=True).url

    def spec(
        self,
        *,
        minimal_spec: bool | None = None,
        retain_context: bool | None = None,
        unbind_context: bool | None = None,
        **options: Unpack[ModeOptions],
    ) -> Spec:
        """The spec that opens this view again, with the given open mode.

        By default it says nothing about resources. `unbind_context` describes them, and
        `retain_context` also holds on to them, which a `memory` store needs. `minimal_spec` leaves
        out the metadata.
        """
        if self._origin is not None:
            from ._spec._view_spec import ViewSpec

            return ViewSpec(self.with_transaction(None))
        flags = _flags.MINIMAL * bool(minimal_spec) | _flags.WITH_CONTEXT * bool(unbind_context)
        spec = Spec._of(*_native.array_spec(self, flags, bool(retain_context)))
        spec.update(**options)
        return spec

    def astype(self, dtype: _dtype.DTypeLike) -> TensorStore:
        """A view that converts to another type, as a C cast does."""
        name = _dtype.dtype(dtype).name
        return _native.array_cast(self, name)._made_by(TensorStore.astype, self, name)

    def resize(
        self,
        inclusive_min: Sequence[int | None] | None = None,
        exclusive_max: Sequence[int | None] | None = None,
        resize_metadata_only: bool = False,
        resize_tied_bounds: bool = False,
        expand_only: bool = False,
        shrink_only: bool = False,
    ) -> Future[TensorStore]:
        """Moves the array's bounds, and gives a view with the new ones. None leaves a bound alone.

        What is cut off is erased, unless `resize_metadata_only` is set.
        """
        flags = _flags.pack(resize_metadata_only, resize_tied_bounds, expand_only, shrink_only)
        return _native.array_resize(self, inclusive_min, exclusive_max, flags)

    def append(self, data: Any, axis: int | str = 0, *, snapshot: bool = True) -> AppendFutures:
        """Grows the array along a dimension, given by number or label, and writes `data` there.

        Data that lacks that dimension is one step. Several processes may append at once: each gets
        a range of its own, and a result that ends with it.

        Once this returns `data` may change: it is copied if the memory budget has room, and
        otherwise the call waits until the store has it. With `snapshot=False` the call returns at
        once, and you leave `data` alone until `.copy` is done.
        """
        if isinstance(axis, str):
            (axis,) = _native.transform_find_dims(self._transform(), (axis,))
        values = values_for(self, data, axis)
        return AppendFutures(*_native.array_append(self, values, axis, snapshot))

    def resolve(
        self, fix_resizable_bounds: bool = False, batch: Batch | None = None
    ) -> Future[TensorStore]:
        """Gives the view with its bounds brought up to date."""
        check_batch(batch)
        return _native.array_resolve(self, fix_resizable_bounds)

    def storage_statistics(
        self, *, query_not_stored: bool = False, query_fully_stored: bool = False
    ) -> Future[StorageStatistics]:
        """Finds out whether none, or all, of the chunks that the view touches are stored."""

        def convert(bits: int) -> _StorageStatistics:
            return _StorageStatistics(
                not_stored=bool(bits & 1) if query_not_stored else None,
                fully_stored=bool(bits & 2) if query_fully_stored else None,
            )

        return _native.array_storage(
            self, _flags.pack(query_not_stored, query_fully_stored), convert
        )

    def __array__(
        self, dtype: Any = None, copy: bool | None = None, context: object = None
    ) -> numpy.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("A TensorStore cannot be viewed as a NumPy array without a copy")
        return numpy.asarray(self.read().result(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Reads the view into new memory, for the `from_dlpack` of PyTorch, JAX or NumPy."""
        _native.dlpack_check(self.dtype.name)
        if stream is not None:
            raise TypeError("`stream` must be None for the CPU's memory")
        if copy is False:
            raise BufferError("A stored array cannot be exported without a copy")
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("An array can only be exported to the CPU's memory")
        versioned = max_version is not None and max_version[0] >= 1
        return _native.dlpack_export(self.read().result(), self.dtype.name, versioned)

    def __copy__(self) -> TensorStore:
        return self

    def __repr__(self) -> str:
        try:
            return _json.show("TensorStore", self.spec(unbind_context=True).to_json())
        except (ValueError, NotImplementedError):
            return "TensorStore(...)"

    def _repr_html_(self) -> str:
        from ._interop._notebook import array_html

        return array_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        refuse_bound("TensorStore", self.transaction)
        name, mode, transform, _, driver = _native.array_parts(self)
        if driver == "array" and self.readable:
            return _from_values, (self.read().result(), name, mode, self.domain)
        if self._origin is not None:
            return _from_origin, (self._origin, IndexTransform._of(transform))
        if driver == "cast":
            return TensorStore.astype, (self.base, name)
        return _reopen, (self.spec(retain_context=True)._for_reopening(), mode)


def _from_values(
    values: numpy.ndarray[Any, Any], name: str, mode: int, domain: IndexDomain
) -> TensorStore:
    store = _native.array_of_memory(numpy.require(values, requirements="W"), name, mode, None)
    return store.translate_to[domain.origin].label[domain.labels]


def _from_origin(origin: Callable[[], TensorStore], transform: IndexTransform) -> TensorStore:
    return origin()._with_transform(transform._handle)


def _reopen(spec: Any, mode: int) -> TensorStore:
    parsed = Spec(spec)
    return _native.array_open(parsed._text, mode | parsed._open_flags(), parsed._bound).result()


_native.set_hook("array_type", TensorStore)
