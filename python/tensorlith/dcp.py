"""Storage for `torch.distributed.checkpoint`, whose checkpoints `ts.load` reads too."""

from __future__ import annotations

import dataclasses
import io
import pickle
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import metadata as _metadata
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType
from torch.distributed.checkpoint.storage import WriteResult

from . import _checkpoint, _tree
from ._array import TensorStore
from ._checkpoint import _ties
from ._checkpoint._out import require_built
from ._context import Context
from ._interop import _frameworks
from ._tree import PICKLED

__all__ = ["StorageReader", "StorageWriter"]


def _done(value: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(value)
    return future


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in (type(None), bool, int, float, str)


def _node_of(stream: io.BytesIO) -> Any:
    """A plain value as it is, so that every reader sees it."""
    data = stream.getvalue()
    try:
        value = torch.load(io.BytesIO(data), weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        value = ...
    return value if _is_plain(value) else {PICKLED: np.frombuffer(data, np.uint8)}


def _nested(flat: dict[str, Any], paths: Any) -> dict[Any, Any]:
    """Undoes the planner's flattening. A list becomes a dict, since ranks hold parts of it."""
    tree: dict[Any, Any] = {}
    for name, node in flat.items():
        path = paths.get(name, [name]) if isinstance(paths, dict) else [name]
        *above, key = (_tree.Spelled(part) if isinstance(part, str) else part for part in path)
        parent = tree
        for part in above:
            parent = parent.setdefault(part, {})
        parent[key] = node
    return tree


def _first_names(planner: Any) -> dict[str, str]:
    """In an order that all ranks share. Another planner may change tensors as it gives them out."""
    state = planner.state_dict if type(planner) is dcp.DefaultSavePlanner else {}
    return _ties.first_names((n, state[n]) for n in sorted(state) if torch.is_tensor(state[n]))


class _Storage:
    def __init__(self, path: Any = None, *, context: Context | None = None) -> None:
        self.path, self._context = path, context

    def reset(self, checkpoint_id: Any = None) -> None:
        if checkpoint_id:
            self.path = checkpoint_id

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return bool(checkpoint_id)


class StorageWriter(_Storage, dcp.StorageWriter):
    """Saves to a path or a URL as `ts.save` does: atomically, and with checksums."""

    def __init__(
        self, path: Any = None, *, compress: bool = False, context: Context | None = None
    ) -> None:
        super().__init__(path, context=context)
        self._compress = compress

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("The ranks publish one checkpoint, which needs `use_collectives`")

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        self._staging = secrets.token_hex(8)
        common = {"staging": self._staging, "parts": len(plans)}
        return [
            dataclasses.replace(plan, storage_data={**common, "part": part})
            for part, plan in enumerate(plans)
        ]

    def write_data(self, plan: Any, planner: Any) -> Any:
        tree: dict[str, Any] = {}
        results, firsts = [], _first_names(planner)
        for item in plan.items:
            name, data, size = item.index.fqn, planner.resolve_data(item), 0
            if item.type == WriteItemType.BYTE_IO:
                tree[name], size = _node_of(data), data.getbuffer().nbytes
            elif firsts.get(name, name) != name:
                tree.setdefault(firsts[name], _tree.Pieces([]))
                tree[name] = _tree.Tie(firsts[name])
            elif data.numel() or not item.tensor_data.size.numel():  # An empty shard shows no tie.
                piece = _tree.Piece(data, item.tensor_data.size, item.tensor_data.chunk.offsets)
                tree.setdefault(name, _tree.Pieces([])).pieces.append(piece)
                size = data.nbytes
            results.append(WriteResult(item.index, size, None))
        tree = _nested(tree, plan.planner_data)
        _checkpoint.save(
            tree, self.path, compress=self._compress, context=self._context, **plan.storage_data
        )
        return _done(results)

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        _checkpoint.finalize(self.path, self._staging, context=self._context)


def _leaves(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """As DCP flattens a state, in which a list of plain values is one value."""
    if isinstance(node, TensorStore) or _is_plain(node) or (name and list(node) == [PICKLED]):
        yield name, node
    else:
        for key, child in _tree.entries(node):
            yield from _leaves(child, f"{name}.{key}" if name else str(key))


def _metadata_of(leaf: Any) -> Any:
    if not isinstance(leaf, TensorStore):
        return _metadata.BytesStorageMetadata()
    dtype = _frameworks.to_torch(np.empty(0, leaf.dtype.numpy_dtype)).dtype
    size = torch.Size(leaf.shape)
    whole = _metadata.ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    return _metadata.TensorStorageMetadata(_metadata.TensorProperties(dtype), size, [whole])


class StorageReader(_Storage, dcp.StorageReader):
    """Loads whatever `ts.load` does. Each rank reads only its own shards."""

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        self._opened = opened = _checkpoint.Opened.at(self.path, self._context, {"objects": True})
        tree = _tree.build(opened.nodes, iter(opened.views.values()))
        require_built(tree)
        self._leaves = dict(_leaves(tree))
        return _metadata.Metadata({name: _metadata_of(v) for name, v in self._leaves.items()})

    def set_up_storage_reader(
        self, metadata: Any, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        return plans

    def read_data(self, plan: Any, planner: Any) -> Any:
        items, requests = [], []
        for item in plan.items:
            name = item.storage_index.fqn
            leaf = self._leaves[name]
            if item.type != LoadItemType.BYTE_IO:
                sides = zip(item.storage_offsets, item.lengths, strict=True)
                view = leaf.np._view(tuple(slice(start, start + n) for start, n in sides))
                requests.append((name, view, planner.resolve_tensor(item).detach()))
            elif isinstance(leaf, dict):
                requests.append((name, leaf[PICKLED], np.empty(leaf[PICKLED].shape, np.uint8)))
            else:
                torch.save(leaf, stream := io.BytesIO())
                planner.load_bytes(item, io.BytesIO(stream.getvalue()))
                continue
            items.append(item)
        self._opened.fill(requests)
        for item, (_, _, out) in zip(items, requests, strict=True):
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, io.BytesIO(out.tobytes()))
            else:
                planner.commit_tensor(item, out)
        return _done(None)
