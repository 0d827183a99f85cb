"""What this process holds of a tensor that is spread over processes or devices."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

Box = tuple[slice, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Shard:
    box: Box  # Where it lies in the whole.
    data: Any
    is_first: bool  # Among the replicas of it, on all processes.


def is_dtensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def is_jax(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return bool(jax) and isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)  # type: ignore[union-attr]


def is_jax_target(value: Any) -> bool:
    """Whether it gives the shape, type and sharding of a JAX array."""
    return is_jax(value) or isinstance(
        value, getattr(sys.modules.get("jax"), "ShapeDtypeStruct", ())
    )


def is_sharded(value: Any) -> bool:
    """Whether other processes may hold some of it."""
    return is_dtensor(value) or (is_jax(value) and not value.is_fully_addressable)


def generator_of(value: Any) -> str | None:
    """The name of the generator, if the value is an array of JAX's random keys or describes one."""
    jax: Any = sys.modules.get("jax")
    if is_jax_target(value) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return str(value.dtype._impl.name)
    return None


def _runs(extent: int, splits: Sequence[tuple[Any, int, int]]) -> list[range]:
    """The positions along a dimension that are left by (placement, ranks, own rank) in turn."""
    if not any(hasattr(placement, "split_factor") for placement, _, _ in splits):
        run = range(extent)
        for _, ranks, rank in splits:
            step = -(-len(run) // ranks)
            run = run[rank * step : (rank + 1) * step]
        return [run] if run else []
    # FSDP over tensor parallelism takes strided shards, which need not be one run.
    positions = sys.modules["torch"].arange(extent, device="cpu")
    for placement, ranks, rank in splits:
        column = positions.reshape([1] * placement.dim + [-1])
        positions = placement._split_tensor(column, ranks, with_padding=False)[0][rank].flatten()
    breaks = ((positions.diff() != 1).nonzero().flatten() + 1).tolist()
    runs = positions.tensor_split(breaks)
    return [range(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


@functools.lru_cache(maxsize=4096)
def _boxes(shape: tuple[int, ...], splits: tuple[Any, ...]) -> list[tuple[Box, Box]]:
    """Each box of the whole that a rank holds, and where that lies in its local tensor."""
    sides = []
    for d, extent in enumerate(shape):
        runs = _runs(extent, [split for split in splits if split[0].dim % len(shape) == d])
        starts = itertools.accumulate(map(len, runs), initial=0)
        pairs = zip(runs, starts, strict=False)
        sides.append([(slice(r.start, r.stop), slice(at, at + len(r))) for r, at in pairs])
    return [
        (tuple(whole for whole, _ in box), tuple(local for _, local in box))
        for box in itertools.product(*sides)
    ]


def local_of(dtensor: Any) -> Any:
    """The rank's own tensor, as memory that the DTensor shares."""
    local = dtensor._local_tensor
    return (local.wait() if hasattr(local, "wait") else local).detach()


def _of_dtensor(tensor: Any) -> list[Shard]:
    mesh, splits, is_first = tensor.device_mesh, [], True
    if (coordinate := mesh.get_coordinate()) is None:
        return []
    for placement, ranks, rank in zip(tensor.placements, mesh.shape, coordinate, strict=True):
        if placement.is_replicate():
            is_first &= rank == 0
        elif hasattr(placement, "dim"):
            splits.append((placement, ranks, rank))
        else:
            raise TypeError(f"the DTensor is placed as {placement!r}; redistribute it first")
    local, boxes = local_of(tensor), _boxes(tuple(tensor.shape), tuple(splits))
    expected = tuple(side.stop for side in boxes[-1][1]) if boxes else None
    if tuple(local.shape) != expected and (boxes or local.numel()):
        raise TypeError(f"the DTensor's local shape {tuple(local.shape)} defies its placements")
    return [Shard(box, local if len(boxes) == 1 else local[at], is_first) for box, at in boxes]


def box_of(index: Box, shape: Sequence[int]) -> Box:
    """One of JAX's indexes, with all its bounds."""
    return tuple(slice(*side.indices(n)[:2]) for side, n in zip(index, shape, strict=True))


def shards_of(tensor: Any) -> list[Shard]:
    """Of a DTensor or a JAX array."""
    if is_dtensor(tensor):
        return _of_dtensor(tensor)
    return [
        Shard(box_of(shard.index, tensor.shape), shard.data, shard.replica_id == 0)
        for shard in tensor.addressable_shards
    ]
