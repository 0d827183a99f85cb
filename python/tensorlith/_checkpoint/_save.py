"""Saves trees, from one process or from all of a job."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from .. import _native, _tree
from .._context import Context
from .._future import WriteFutures
from .._interop import _cuda, _frameworks, _ranks, _sharded, _tensors
from .._marshal import _json
from . import _collective, _ties
from ._calls import locate, name_to_c, wait


class SaveOptions(TypedDict, total=False):
    compress: bool
    max_shard_size: int | str | None
    attrs: Mapping[str, Any] | None
    group: Any
    staging: str | None
    part: int | None
    parts: int | None
    context: Context | None


def _lend(name: str, value: Any) -> tuple[Any, ...]:
    piece = value if isinstance(value, _tree.Piece) else None
    if piece and not _tensors.is_tensor(piece.data):
        raise TypeError("the data of a Piece must be a tensor")
    tensor = piece.data if piece else value
    lent = _cuda.lend(tensor)
    array, type_name = (lent.handle, lent.type_name) if lent else _frameworks.to_numpy(tensor)
    where = (piece.shape, piece.origin) if piece else (None, None)
    return name_to_c(name), array, type_name, *where


def _own_pieces(value: Any, is_part: bool) -> Iterator[Any]:
    """What this process stores of a tensor: of replicated shards, only the first."""
    if _sharded.generator_of(value):
        value = sys.modules["jax"].random.key_data(value)
    if isinstance(value, _tree.Pieces):
        yield from value.pieces
    elif not _sharded.is_sharded(value):
        yield value
    elif 0 in value.shape:
        is_torch = _tensors.is_torch(value)
        local = _sharded.local_of(value) if is_torch else value.addressable_data(0)
        yield local.reshape(value.shape)
    elif is_part:
        for shard in _sharded.shards_of(value):
            if shard.is_first:
                yield _tree.Piece(shard.data, value.shape, [side.start for side in shard.box])
    else:
        shards = _sharded.shards_of(value)
        if not shards or shards[0].data.shape != value.shape:
            raise TypeError("other processes hold some of it, so save on all of their `group`")
        yield shards[0].data


@dataclasses.dataclass
class Saving:
    """A tree on its way to a path. `run` has the options that make the path that of a run."""

    nodes: Any
    leaves: list[_tree.Leaf]
    path: Any
    context: Context | None
    options: dict[str, Any]
    run: Mapping[str, Any]
    snapshot: bool

    @staticmethod
    def lend(leaf: _tree.Leaf, is_part: bool) -> list[tuple[Any, ...]]:
        try:
            return [_lend(leaf.name, own) for own in _own_pieces(leaf.value, is_part)]
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise TypeError(f"Cannot save {leaf.name!r}: {error}") from error

    def start(self, ties: Mapping[str, str], left_out: set[str], **more: Any) -> WriteFutures:
        """Saves the tree, or with "staging" one part, without the tensors that are `left_out`."""
        where, context, spec = locate(self.path, self.context)
        options = {**self.options, **self.run, **more}
        options["tree"] = _tree.with_ties(self.nodes, self.leaves, ties)
        own = (leaf for leaf in self.leaves if leaf.name not in ties and leaf.name not in left_out)
        lent = [one for leaf in own for one in self.lend(leaf, "staging" in options)]
        # JAX's arrays never change, and it reuses no memory that has been lent.
        snapshot = self.snapshot and not all(_sharded.is_jax(leaf.value) for leaf in self.leaves)
        stages = _native.checkpoint_save(
            tuple(lent), where, _json.dumps(options), context, snapshot
        )
        saving = WriteFutures(*stages)
        spec._keep_until(saving.commit)
        return saving

    def finalize(self, staging: str) -> None:
        publish(self.path, self.context, staging=staging, **self.run)


def publish(path: Any, context: Context | None, **options: Any) -> None:
    where, handle, _kept = locate(path, context)
    wait(_native.checkpoint_finalize(where, _json.dumps(options), handle))


def _options_to_json(options: Mapping[str, Any]) -> dict[str, Any]:
    json = {key: value for key, value in options.items() if value is not None}
    if "attrs" in json:
        json["attrs"] = _json.loads(_json.dumps_data(dict(json["attrs"])))
    return json


def start_saving(
    tree: Any, path: Any, snapshot: bool, options: SaveOptions, run: Mapping[str, Any]
) -> WriteFutures:
    if unknown := options.keys() - SaveOptions.__optional_keys__:
        raise TypeError(f"save() got an unexpected keyword argument {min(unknown)!r}")
    group, context = options.pop("group", None), options.pop("context", None)
    saving = Saving(None, [], path, context, _options_to_json(options), run, snapshot)
    if saving.options.keys() & {"staging", "part", "parts"}:
        if group:
            raise TypeError("Give `group`, or else `staging`, `part` and `parts`")
        saving.nodes = _tree.describe(tree, saving.leaves)
        return saving.start({}, set())
    refusal = None
    try:
        saving.nodes = _tree.describe(tree, saving.leaves)
    except (TypeError, ValueError) as error:
        refusal = error  # Other ranks would wait for this one, unless they are told.
    sharded = next((leaf.value for leaf in saving.leaves if _sharded.is_sharded(leaf.value)), None)
    if group is None:
        group = sharded is not None
    ranks = None if group is False else _ranks.ranks_of(group, _sharded.is_jax(sharded))
    if ranks:
        return _collective.save(saving, ranks, refusal)
    if refusal:
        raise refusal
    firsts = _ties.first_names((name, value) for name, value, _ in saving.leaves)
    return saving.start({name: first for name, first in firsts.items() if name != first}, set())
