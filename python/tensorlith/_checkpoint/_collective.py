"""A save that every rank calls: they agree on who stores what, save parts, and one publishes."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _native, _tree
from .._future import Future, Promise, WriteFutures
from .._interop import _sharded
from .._interop._ranks import Ranks
from . import _ties

if TYPE_CHECKING:
    from ._save import Saving


def _describe_replica(saving: Saving, leaf: _tree.Leaf) -> list[Any]:
    """The number of elements, and what must be equal on all ranks that have the tensor."""
    (lent,) = saving.lend(leaf, True)
    checksum = None if leaf.is_buffer else _native.checkpoint_checksum(lent)
    shape = list(getattr(leaf.value, "shape", ()))
    return [math.prod(shape), shape, lent[2], checksum]


def _offer(saving: Saving) -> dict[str, Any]:
    whole = (
        leaf
        for leaf in saving.leaves
        if not _sharded.is_sharded(leaf.value) and not isinstance(leaf.value, _tree.Piece)
    )
    return {
        "staging": os.urandom(8).hex(),
        "run": dict(saving.run),
        "firsts": _ties.first_names((name, value) for name, value, _ in saving.leaves),
        "whole": {leaf.name: _describe_replica(saving, leaf) for leaf in whole},
    }


def _agreed_ties(offers: list[Any]) -> dict[str, str]:
    """A rank that has no element of a tensor cannot tell whether it is tied, and has no say."""
    firsts: dict[str, str] = {}
    for offer in offers:
        for name, first in offer["firsts"].items():
            if firsts.setdefault(name, first) != first:
                firsts[name] = name
    return {name: first for name, first in firsts.items() if name != first == firsts[first]}


def _choose_writers(offers: list[Any]) -> dict[str, int]:
    """Each whole tensor goes to its least busy holder, and a buffer to its first."""
    holders: dict[str, list[int]] = {}
    for rank, offer in enumerate(offers):
        for name, replica in offer["whole"].items():
            holders.setdefault(name, []).append(rank)
            if replica != offers[holders[name][0]]["whole"][name]:
                raise ValueError(
                    f"Cannot save {name!r}: it is not sharded, but differs between ranks "
                    f"{holders[name][0]} and {rank}; give each rank's a name of its own"
                )
    loads, writers = [0] * len(offers), {}
    for name, ranks in holders.items():
        size, *_, checksum = offers[ranks[0]]["whole"][name]
        writers[name] = ranks[0] if checksum is None else min(ranks, key=loads.__getitem__)
        loads[writers[name]] += size
    return writers


def _together(ranks: Ranks, step: Callable[[], Any]) -> list[Any]:
    """What the step returns on each rank. If it fails on one, it fails on all."""
    try:
        own = step()
    except BaseException as error:
        try:
            ranks.gather({"error": f"{type(error).__name__}: {error}"})
        finally:
            raise error
    outcomes = ranks.gather({"value": own})
    for rank, outcome in enumerate(outcomes):
        if "error" in outcome:
            raise ValueError(f"ABORTED: The save failed on rank {rank}: {outcome['error']}")
    return [outcome["value"] for outcome in outcomes]


def save(saving: Saving, ranks: Ranks, refusal: Exception | None) -> WriteFutures:
    """`refusal` is why this rank's tree cannot be saved."""

    def offer() -> Any:
        if refusal:
            raise refusal
        return _offer(saving)

    if ranks.user:
        ranks.user.join()  # All ranks must send their messages in the same order.
    offers = _together(ranks, offer)
    if any(other["run"] != offers[0]["run"] for other in offers):
        raise ValueError("The ranks are saving different steps, or keep different ones")
    staging, ties = offers[0]["staging"], _agreed_ties(offers)
    left_out = {name for name, rank in _choose_writers(offers).items() if rank != ranks.rank}
    promise, commit = Promise[None].new()

    def finish(write: Callable[[], None]) -> None:
        def written() -> None:
            write()
            if commit.cancelled():
                raise ValueError("CANCELLED: The save was cancelled")

        try:
            _together(ranks, written)
            _together(ranks, lambda: None if ranks.rank else saving.finalize(staging))
            promise.set_result(None)
        except BaseException as error:
            promise.set_exception(error)

    outcome: Future[None]
    try:
        part = saving.start(ties, left_out, staging=staging, part=ranks.rank, parts=ranks.size)
    except BaseException as error:
        failed, outcome = Promise[None].new()
        failed.set_exception(error)
        finish(outcome.result)
        raise
    saving.leaves = []  # The part holds what it needs of them.
    commit.add_done_callback(lambda _: part.cancel())
    ranks.user = threading.Thread(target=finish, args=[part.result], name="tensorlith save")
    ranks.user.start()
    return WriteFutures(part.copy, commit)
