"""Checkpoints: trees of tensors, saved and loaded in one call."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypedDict, Unpack

import numpy as np

from .. import _dtype, _native, _tree
from .._array import TensorStore
from .._context import Context, handle_of
from .._future import WriteFutures
from .._interop import _frameworks, _tensors
from .._kvstore import KvStore, KvStoreSpec
from .._marshal import _json
from ._out import OutTree, covered, untied

_BLOCK = 16 << 20  # Smaller tensors share blocks of about this size, to get huge pages.
_ON_HOST = 64 << 20  # On the way to a device, unless one tensor is larger.
_ALIGNMENT = 64
_RESTARTS = 100


class SaveOptions(TypedDict, total=False):
    compress: bool
    max_shard_size: int | str | None
    attrs: Mapping[str, Any] | None
    staging: str | None
    part: int | None
    parts: int | None
    context: Context | None


def _locate(path: Any, context: Context | None) -> tuple[str, Any, KvStoreSpec]:
    """The text and the context, which are valid while the spec is kept."""
    if isinstance(path, KvStore) and path.transaction is not None:
        raise ValueError("A checkpoint cannot be saved or loaded in a transaction")
    spec = path.spec(retain_context=True) if isinstance(path, KvStore) else KvStoreSpec(path)
    json, bound = spec._under_own_context()
    return _json.dumps(json), bound or handle_of(context), spec


def _wait(future: Any) -> Any:
    try:
        return future.result()
    except BaseException:
        future.cancel()  # After Ctrl-C the caller has nothing to cancel it with.
        raise


def _byte_count(size: str) -> int:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([KMGT])(I?))?B", size.upper())
    if not found:
        raise ValueError(f'`max_shard_size` must be like "5GB" or "500MiB", not {size!r}')
    power = " KMGT".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def _lend(name: str, value: Any) -> tuple[Any, ...]:
    piece = value if isinstance(value, _tree.Piece) else None
    try:
        if piece and not _tensors.is_tensor(piece.data):
            raise TypeError("the data of a Piece must be a tensor")
        array, type_name = _frameworks.to_numpy(piece.data if piece else value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise TypeError(f"Cannot save {name!r}: {error}") from error
    where = (piece.shape, piece.origin) if piece else (None, None)
    return name.encode().replace(b"\0", b"\xc0\x80"), array, type_name, *where


def save_async(
    tree: Any, path: Any, *, snapshot: bool = True, **options: Unpack[SaveOptions]
) -> WriteFutures:
    """Starts `save`. Once this returns the tensors may change: they are copied if the memory budget
    has room, and otherwise the call waits until the store has their bytes.

    With `snapshot=False` it returns at once, and you leave them alone until `.copy` is done.
    """
    if unknown := options.keys() - SaveOptions.__optional_keys__:
        raise TypeError(f"save() got an unexpected keyword argument {min(unknown)!r}")
    where, context, spec = _locate(path, options.pop("context", None))
    tensors: list[tuple[str, Any]] = []
    json: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    json["tree"] = _tree.describe(tree, tensors)
    if isinstance(json.get("max_shard_size"), str):
        json["max_shard_size"] = _byte_count(json["max_shard_size"])
    if "attrs" in json:
        json["attrs"] = _json.loads(_json.dumps_data(dict(json["attrs"])))
    lent = tuple(_lend(name, value) for name, value in tensors)
    saving = WriteFutures(
        *_native.checkpoint_save(lent, where, _json.dumps(json), context, snapshot)
    )
    spec._keep_until(saving.commit)
    return saving


def save(tree: Any, path: Any, **options: Unpack[SaveOptions]) -> None:
    """Saves nested dicts, lists and tuples of tensors and plain values, durably and atomically.

    A path that ends in ".safetensors" gives that format, which `max_shard_size` splits. Any other
    gives a Zarr v3 group, which `compress` shrinks without loss. `attrs` are stored beside the
    tensors. With `staging`, `part` and `parts` it writes one process's part, for `finalize`.
    """
    _wait(save_async(tree, path, snapshot=False, **options))


def finalize(path: Any, staging: str, *, context: Context | None = None) -> None:
    """Checks that the parts which were saved under the name `staging` are whole, and publishes
    them. One process calls it, once all have saved."""
    where, handle, _kept = _locate(path, context)
    _wait(_native.checkpoint_finalize(where, _json.dumps({"staging": staging}), handle))


@dataclasses.dataclass(slots=True)
class _Wanted:
    name: str
    view: TensorStore
    dtype: np.dtype[Any]
    out: Any
    target: Any = None  # The ndarray that is filled.
    is_covered: bool = False  # Another target has its memory, so it is not read.

    @property
    def size(self) -> int:
        return math.prod(self.view.shape) * self.dtype.itemsize


def _lend_out(wanted: _Wanted) -> None:
    """A tensor on a GPU gets no target, and is filled from the host's memory."""
    what = f"{wanted.name!r} in `out`"
    wanted.target = _tensors.target_of(wanted.out, what, on_device=True)
    out = wanted.out if wanted.target is None else wanted.target
    if tuple(out.shape) != wanted.view.shape:
        shapes = f"has shape {tuple(out.shape)}, but the tensor has {wanted.view.shape}"
        raise ValueError(f"In `out`, {wanted.name!r} {shapes}")
    if _frameworks.type_name(out.dtype) != _frameworks.type_name(wanted.dtype):
        types = f"has type {out.dtype}, but the tensor has {wanted.dtype}; `dtype` converts"
        raise TypeError(f"In `out`, {wanted.name!r} {types}")


def _check_targets(all_wanted: list[_Wanted], framework: str | None, device: Any) -> None:
    if all(wanted.out is not None for wanted in all_wanted):
        for wanted in all_wanted:
            if not _frameworks.matches(wanted.out, framework, device):
                raise TypeError(
                    f"`framework` and `device` would have no effect: every tensor is in `out`, and "
                    f"{wanted.name!r} there is not what they ask for"
                )
    skipped = covered([(w.name, w.target) for w in all_wanted if w.target is not None])
    for wanted in all_wanted:
        wanted.is_covered = wanted.name in skipped


def _not_loaded(argument: str, name: str, names: list[str]) -> KeyError:
    near = [n for n in names if n.endswith(f".{name}") or str(name).endswith(f".{n}")]
    hint = f"; there is {near[0]!r}" if near else ""
    return KeyError(f"`{argument}` has {name!r}, which is no tensor that is loaded{hint}")


def _choose(
    items: list[tuple[bytes, TensorStore, str]],
    slices: Mapping[str, Any],
    dtype: Any,
    outs: Mapping[str, Any],
) -> Iterator[_Wanted]:
    names = [name.replace(b"\xc0\x80", b"\0").decode() for name, _, _ in items]
    by_name = dtype if isinstance(dtype, Mapping) else {}
    for_floats = None if dtype is None or dtype is by_name else _frameworks.type_name(dtype)
    for argument, given in (("slices", slices), ("dtype", by_name), ("out", untied(outs, names))):
        if unknown := set(given).difference(names):
            raise _not_loaded(argument, min(unknown), names)
    for name, (_, view, stored) in zip(names, items, strict=True):
        type_name = for_floats if for_floats and "float" in stored[:6] else stored
        if name in by_name:
            type_name = _frameworks.type_name(by_name[name])
        if name in slices:
            try:
                view = view.np._view(slices[name])
            except IndexError as error:
                raise IndexError(f"In `slices`, {name!r}: {error}") from None
        if type_name != stored:
            view = _native.array_cast_checked(view, type_name, f"The tensor {name!a}")
        wanted = _Wanted(name, view, _dtype.numpy_dtype_of(type_name), outs.get(name))
        if name in outs:
            _lend_out(wanted)
        yield wanted


def _batches(all_wanted: Iterable[_Wanted], limit: float) -> Iterator[list[_Wanted]]:
    batch: list[_Wanted] = []
    used = 0
    for wanted in all_wanted:
        size = wanted.size if wanted.target is None else 0
        if batch and used + size > limit:
            yield batch
            batch, used = [], 0
        batch.append(wanted)
        used += size
    yield batch


def _allocate(batch: list[_Wanted]) -> None:
    for sharing in _batches((wanted for wanted in batch if wanted.target is None), _BLOCK):
        sizes = [-(-wanted.size // _ALIGNMENT) * _ALIGNMENT for wanted in sharing]
        block, offset = _native.new_block(sum(sizes)), 0
        for wanted, size in zip(sharing, sizes, strict=True):
            wanted.target = np.ndarray(wanted.view.shape, wanted.dtype, block, offset)
            offset += size


def _deliver(wanted: _Wanted, convert: Callable[[Any], Any]) -> Any:
    array, wanted.target = wanted.target, None
    try:
        if wanted.out is None:
            return convert(array)
        if _tensors.is_torch(wanted.out) and not wanted.out.is_cpu:
            wanted.out.detach().copy_(_frameworks.to_torch(array))
    except TypeError as error:
        raise TypeError(f"Cannot load {wanted.name!r}: {error}") from error
    return wanted.out


def _read(
    handle: Any, all_wanted: list[_Wanted], convert: Callable[[Any], Any], to_device: bool
) -> Iterator[Any]:
    to_device |= any(w.out is not None and w.target is None for w in all_wanted)
    for batch in _batches(all_wanted, _ON_HOST if to_device else math.inf):
        numbers = [w for w in batch if not w.dtype.hasobject]
        _allocate(numbers)
        pairs = tuple((w.view, w.target) for w in numbers if not w.is_covered)
        _wait(_native.checkpoint_read(handle, pairs))
        for wanted in batch:
            if wanted.dtype.hasobject:
                wanted.target = wanted.view.read().result()
        yield from (_deliver(wanted, convert) for wanted in batch)


def load(
    path: Any,
    *,
    keys: Iterable[str] | None = None,
    slices: Mapping[str, Any] | None = None,
    dtype: Any = None,
    out: Any = None,
    framework: str | None = None,
    device: Any = None,
    safe: bool = False,
    context: Context | None = None,
) -> Any:
    """Loads one version of a checkpoint, or of any safetensors model, as the tree that was saved.

    A tensor's name is the keys above it, joined by dots. `keys` chooses names, and all below them.
    `slices` maps names to NumPy indexes. `dtype` converts the floating-point tensors, or maps names
    to types; floats may round, but no other value may change. The tensors in the tree `out` are
    filled in place, and its plain values are replaced. The other tensors are those of `framework`,
    which is "numpy", "torch" or "jax", and move to `device` a few at a time.
    `safe` is as for `open`.
    """
    where, handle, _kept = _locate(path, context)
    convert = _frameworks.converter(framework, device)
    out_tree = OutTree(out)
    options: dict[str, Any] = {"safe": bool(safe)}
    if keys is not None:
        options["keys"] = [keys] if isinstance(keys, str) else list(keys)
    for _ in range(_RESTARTS):
        opened, tree, items = _wait(_native.checkpoint_open(where, _json.dumps(options), handle))
        all_wanted = list(_choose(items, slices or {}, dtype, out_tree.tensors))
        _check_targets(all_wanted, framework, device)
        nodes = _json.loads(tree)
        replacements = out_tree.replacements(nodes)
        try:
            tensors = list(_read(opened, all_wanted, convert, device is not None))
        except ValueError as error:
            if not str(error).startswith("ABORTED"):
                raise
        else:
            for container, key, value in replacements:
                container[key] = value
            return _tree.build(nodes, iter(tensors))
    raise ValueError(f"ABORTED: The checkpoint was replaced {_RESTARTS} times during the load")
