"""Groups: arrays and subgroups by name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Unpack

from .. import _native
from .._array import TensorStore
from .._attributes import Attributes
from .._context import Context, handle_of
from .._future import Future
from .._interop._labelled import is_dataset, is_xarray, values_for
from .._kvstore import KvStore, KvStoreSpec
from .._marshal import _flags, _json
from .._spec import Spec, SpecOptions
from .._stores import is_store
from .._transaction import (
    Transaction,
    refuse_bound,
    transaction_for_opening,
    transaction_of,
)
from . import _datasets

_ZERO = b"\xc0\x80"  # How the library spells a zero in the name of a tensor.


class Group(Mapping[str, "TensorStore | Group"]):
    """A group, from `open_group`: a mapping from names to arrays and subgroups.

    A name may have slashes, to reach into subgroups. A safetensors model has none, and its names
    are any text. Its methods wait for the store.
    """

    __slots__ = ("_handle", "_of_tensors")

    _handle: _native.GroupHandle
    _of_tensors: bool

    def __init__(self, *args: object) -> None:
        raise TypeError("Use open_group() to get a group")

    @classmethod
    def _of(cls, handle: _native.GroupHandle) -> Group:
        self = cls.__new__(cls)
        self._handle = handle
        self._of_tensors = self.driver == "safetensors"
        return self

    def _names(self) -> list[str]:
        names = _native.group_list(self._handle).result()
        if self._of_tensors:
            return sorted(name.replace(_ZERO, b"\0").decode() for name in names)
        return sorted(os.fsdecode(name).removesuffix("/") for name in names)

    def _adopt(self, array: TensorStore, name: str) -> TensorStore:
        array._read_attributes = partial(_native.group_attributes, self._handle, os.fsencode(name))
        return array

    def __getitem__(self, name: str) -> TensorStore | Group:
        found = None
        if isinstance(name, str) and self._of_tensors:
            spelled = name.encode("utf-8", "surrogatepass").replace(b"\0", _ZERO)
            found = _native.group_find(self._handle, spelled).result()
        elif isinstance(name, str) and "\0" not in name:
            found = _native.group_find(self._handle, os.fsencode(name)).result()
        if found is None:
            raise KeyError(name)
        if not isinstance(found, TensorStore):
            return Group._of(found)
        return found if self._of_tensors else self._adopt(found, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    # Comparing members, as a Mapping does, would open them all.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def driver(self) -> str:
        """The format: "zarr3", "zarr", "n5" or "safetensors"."""
        return _native.group_parts(self._handle)[0]

    @property
    def kvstore(self) -> KvStore:
        """The store that holds the group."""
        return KvStore._of(_native.group_parts(self._handle)[2]).with_transaction(self.transaction)

    @property
    def transaction(self) -> Transaction | None:
        """The transaction that it was opened in, to which its members are bound too."""
        return transaction_of(_native.group_transaction(self._handle))

    @property
    def attrs(self) -> Attributes:
        """The group's attributes."""
        return Attributes(
            partial(_native.group_attributes, self._handle, b""),
            partial(_native.group_update_attributes, self._handle),
        )

    def spec(self, *, retain_context: bool = False) -> Spec:
        """The spec with which `open_group` opens it again, and as for an array, its resources."""
        return Spec._of(*_native.group_spec(self._handle, retain_context))

    def create_array(
        self,
        name: str,
        *,
        metadata: Any = None,
        attrs: Mapping[str, Any] | None = None,
        **options: Unpack[SpecOptions],
    ) -> TensorStore:
        """Creates an array in the group's format, and the subgroups that lead to it.

        Takes the options of `tensorlith.open`, the format's `metadata`, and attributes. Labels in
        the domain are stored where xarray looks for them.
        """
        spec = Spec({"driver": self.driver} | ({} if metadata is None else {"metadata": metadata}))
        options["create"] = True
        spec.update(**options)
        values = _json.loads(_json.dumps_data(dict(attrs or {})))  # A mistake here creates nothing.
        array = _native.group_create_array(self._handle, os.fsencode(name), spec._text).result()
        if values:
            array.attrs.update(values)
        return self._adopt(array, name)

    def create_group(self, name: str) -> Group:
        """Creates a subgroup, and those that lead to it."""
        return Group._of(_native.group_create_group(self._handle, os.fsencode(name)).result())

    def append(self, data: Mapping[str, Any], dim: int | str = 0) -> None:
        """Grows the named arrays along a dimension and writes their data, in one atomic commit.

        The arrays must have the same extent there, and get the same number of steps. Data that
        lacks that dimension is one step. Several processes may append at once. Of an xarray
        dataset, the variables and coordinates along that dimension are appended, and the others
        must equal the stored ones.
        """
        if is_dataset(data):
            data, dim = _datasets.split(self, data, dim)
        data, inherited = _datasets.resolve_bounds(self, data)
        parts, sources = [], {}
        for name, values in data.items():
            array = self[name]
            if not isinstance(array, TensorStore):
                raise ValueError(f"{name!r} is a group, not an array")
            if isinstance(dim, str) and dim not in array.domain.labels:
                raise ValueError(f"{name!r} has no dimension {dim!r}, only {array.domain.labels}")
            axis = array.domain.labels.index(dim) if isinstance(dim, str) else dim
            try:
                stored = values_for(array, values, axis, inherited=inherited.get(name))
            except (TypeError, ValueError, OverflowError) as error:
                error.add_note(f"While appending to {name!r}")
                raise
            parts.append((array, stored, axis))
            if is_xarray(values) and -array.rank <= axis < array.rank:
                sources[name] = values, array.domain.labels[axis]
        _datasets.check_indexes(self, sources)
        _native.array_append_many(tuple(parts)).result()

    def consolidate(self) -> None:
        """Copies the metadata of all members into one key, so that one request opens them all.

        From then on tensorlith keeps that copy true.
        """
        _native.group_consolidate(self._handle).result()

    def __repr__(self) -> str:
        json = self.spec().to_json()
        if len(layers := json.get("layers", ())) > 2:
            json["layers"] = [layers[0], f"and {len(layers) - 2} more", layers[-1]]
        return _json.show("Group", json)

    def _repr_html_(self) -> str:
        from .._interop._notebook import group_html

        return group_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        refuse_bound("Group", self.transaction)
        flags = _native.group_parts(self._handle)[1]
        return _reopen, (self.spec(retain_context=True)._for_reopening(), flags)


def _reopen(json: Any, flags: int) -> Group:
    spec = Spec(json)
    return _native.group_open(
        spec._text, flags | spec._open_flags(), spec._bound, Group._of
    ).result()


def _named(spec: Any, driver: str | None) -> Any:
    """A group's spec, in place of anything that names only its store."""
    spec = KvStoreSpec(spec) if is_store(spec) else spec
    names_store = isinstance(spec, dict) and not {"kvstore", "layers"} & set(spec)
    if driver is not None or names_store or isinstance(spec, KvStore | KvStoreSpec):
        return {"driver": driver or "auto", "kvstore": spec}
    return spec


def _joined(sources: Any, dimension: str, exclude: Iterable[str], driver: str | None) -> Any:
    is_one = isinstance(sources, str | bytes | Mapping) or is_store(sources)
    layers = []
    for source in sources if isinstance(sources, Iterable) and not is_one else [sources]:
        layer = _named(source.spec() if isinstance(source, Group) else source, driver)
        is_path = isinstance(layer, str | bytes | os.PathLike) and "://" not in os.fsdecode(layer)
        layers.append(_json.path_text(layer) if is_path else layer)
    names = [exclude] if isinstance(exclude, str) else list(exclude)
    return {"driver": "concat", "dimension": dimension, "layers": layers, "exclude": names}


def open_group(
    spec: Any,
    create: bool = False,
    *,
    concat: str | None = None,
    exclude: Iterable[str] = (),
    driver: str | None = None,
    read: bool | None = None,
    write: bool | None = None,
    consolidated: bool = True,
    safe: bool = False,
    context: Context | None = None,
    transaction: Transaction | None = None,
) -> Future[Group]:
    """Opens the group at a path, a URL, a store, or a spec with "driver" and "kvstore".

    With `create` it is made if there is none: as Zarr v3, unless the spec or `driver` names "zarr"
    or "n5". `read` or `write` alone restricts the group and its arrays. `consolidated=False` reads
    each member's own metadata, for a copy that another library has left out of date.

    A safetensors file, the index of a sharded model, or the folder of either opens as a read-only
    group. `safe` is as for `open`, and holds for every member.

    With `concat`, the name of a dimension, `spec` is a pattern such as "days/*.nc" or a list, and
    the files open as one read-only group, in the order of that coordinate. `exclude` names members
    to leave out of it.
    """
    if concat is None and (exclude or isinstance(spec, list | tuple)):
        raise TypeError(
            "A list of files, and `exclude`, need `concat`: the dimension to join along"
        )
    spec = _named(spec, driver) if concat is None else _joined(spec, concat, exclude, driver)
    parsed = Spec._under(spec, context)
    flags = _flags.pack(read, write) | parsed._open_flags()
    flags |= _flags.CREATE * bool(create) | _flags.IGNORE_CONSOLIDATED * (not consolidated)
    flags |= _flags.SAFE * bool(safe)
    opened = _native.group_open(
        parsed._text,
        flags,
        parsed._bound or handle_of(context),
        Group._of,
        transaction_for_opening(transaction, spec),
    )
    parsed._keep_until(opened)
    return opened._as_write() if create else opened
