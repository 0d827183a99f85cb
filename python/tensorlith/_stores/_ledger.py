"""Generations and locks for stores that have neither.

A key's generation changes when this process writes it, or sees that another has: by its size, by a
stamp such as an ETag, or by the checksum of a value that is read whole.
"""

from __future__ import annotations

import asyncio
import dataclasses
import os
import weakref
from collections.abc import Hashable


@dataclasses.dataclass(slots=True)
class Record:
    """What is known of a key. None is unknown."""

    version: int = 0
    checksum: int | None = None
    stamp: object = None

    def renew(self) -> None:
        self.version += 1
        self.checksum = self.stamp = None


class Ledger:
    """Shared by all store objects that are known to lead to the same keys. For the stores' loop."""

    def __init__(self) -> None:
        self._token = os.urandom(8).hex()
        self._records: dict[str, Record] = {}
        self.reset_locks()

    def reset_locks(self) -> None:
        self._locks: weakref.WeakValueDictionary[str | None, asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )
        self.writing: set[str] = set()

    def lock(self, key: str | None) -> asyncio.Lock:
        """That of None is for the store as a whole, and may be taken under a key's."""
        return self._locks.setdefault(key, asyncio.Lock())

    def peek(self, key: str) -> Record:
        return self._records.get(key) or Record()

    def renew(self, key: str) -> None:
        self._records.setdefault(key, Record()).renew()

    def observe(self, key: str, size: int, checksum: int | None, stamp: object = None) -> str:
        """The generation of a value that has just been found."""
        record = self.peek(key)
        pairs = (record.checksum, checksum), (record.stamp, stamp)
        if any(old is not None and new is not None and old != new for old, new in pairs):
            record.renew()
        if checksum is not None:
            record.checksum = checksum
        if stamp is not None:
            record.stamp = stamp
        if checksum is not None or stamp is not None:
            self._records[key] = record
        return f"{self._token}.{record.version}.{size}"


_ledgers: weakref.WeakValueDictionary[Hashable, Ledger] = weakref.WeakValueDictionary()


def ledger_of(storage: Hashable) -> Ledger:
    return _ledgers.setdefault(storage, Ledger())


def _enter_child() -> None:
    for ledger in _ledgers.values():
        ledger.reset_locks()


os.register_at_fork(after_in_child=_enter_child)
