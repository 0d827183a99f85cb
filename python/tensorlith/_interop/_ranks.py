"""Lets the processes of a PyTorch or JAX job exchange small messages, from any one thread."""

from __future__ import annotations

import datetime
import itertools
import json
import os
import sys
import threading
from typing import Any

_TIMEOUT = datetime.timedelta(minutes=30)  # For a process that lives, but does not come.
_known: dict[Any, Ranks] = {}


class Ranks:
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.user: threading.Thread | None = None  # The one that may still be exchanging messages.

    def gather(self, message: Any) -> list[Any]:
        """Every rank's JSON value, once all have given one. It fails if a rank has died."""
        try:
            return [json.loads(text) for text in self._exchange(json.dumps(message))]
        except RuntimeError as error:
            self._abandon()
            raise ValueError(
                f"ABORTED: Another rank has died or does not answer: {error}"
            ) from None

    def _exchange(self, text: str) -> list[str]:
        raise NotImplementedError

    def _abandon(self) -> None:
        pass


class _OfTorch(Ranks):
    """Messages take a gloo group of their own, since training goes on using the given one."""

    def __init__(self, group: Any) -> None:
        super().__init__(group.rank(), group.size())
        self._group = group
        self._gloo: Any = None

    def _connect(self) -> Any:
        dist = sys.modules["torch.distributed"]
        tokens = [""] * self.size
        dist.all_gather_object(tokens, os.urandom(8).hex(), group=self._group)
        store = dist.PrefixStore(f"tensorlith-{tokens[0]}", self._group.get_group_store())
        return dist.ProcessGroupGloo(store, self.rank, self.size, _TIMEOUT)

    def _all_gather(self, own: Any) -> Any:
        every = own.new_empty((self.size, len(own)))
        self._gloo.allgather([list(every)], [own]).wait()
        return every

    def _exchange(self, text: str) -> list[str]:
        torch = sys.modules["torch"]
        if self._gloo is None:
            self._gloo = self._connect()
        longest = int(self._all_gather(torch.tensor([len(text)], device="cpu")).max())
        own = torch.frombuffer(bytearray(text.ljust(longest).encode()), dtype=torch.uint8)
        return [row.numpy().tobytes().decode() for row in self._all_gather(own)]

    def _abandon(self) -> None:
        self._gloo = None  # Its connections close, which fails the ranks that wait for this one.


class _OfJax(Ranks):
    def __init__(self, jax: Any, client: Any) -> None:
        super().__init__(jax.process_index(), jax.process_count())
        self._client, self._rounds = client, itertools.count()

    def _exchange(self, text: str) -> list[str]:
        number = next(self._rounds)
        folder = f"tensorlith/{number}"
        self._client.key_value_set(f"{folder}/{self.rank}", text)
        self._client.wait_at_barrier(folder, int(1000 * _TIMEOUT.total_seconds()))
        found = dict(self._client.key_value_dir_get(folder))
        if number and not self.rank:  # All have read the last round, since they came to this one.
            self._client.key_value_delete(f"tensorlith/{number - 1}")
        return [found[f"{folder}/{rank}"] for rank in range(self.size)]


def ranks_of(group: Any, prefers_jax: bool) -> Ranks | None:
    """For a process group, or with True for all processes. None if this is the only one."""
    dist, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if group is True:
        has_world = dist and dist.is_available() and dist.is_initialized()
        if has_world and not prefers_jax:
            group = dist.group.WORLD  # type: ignore[union-attr]
        elif jax and (client := sys.modules["jax._src.distributed"].global_state.client):
            if client not in _known:
                _known[client] = _OfJax(jax, client)
            return _known[client] if jax.process_count() > 1 else None
        else:
            return None
    is_group = isinstance(group, getattr(dist, "ProcessGroup", ()))
    if not is_group:
        raise TypeError(f"`group` must be True or a process group of this rank, not {group!r}")
    if group.size() > 1 and group not in _known:
        _known[group] = _OfTorch(group)
    return _known.get(group)
