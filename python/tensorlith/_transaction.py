"""Transactions."""

from __future__ import annotations

import weakref
from collections.abc import Generator
from types import TracebackType
from typing import Any, NoReturn, Self

from . import _native
from ._future import Future
from ._marshal import _flags

_OPEN, _COMMITTED, _ABORTED = range(3)
_known: weakref.WeakValueDictionary[int, Transaction] = weakref.WeakValueDictionary()
_owners: weakref.WeakKeyDictionary[Future[None], Transaction] = weakref.WeakKeyDictionary()


class _Outcome(Future[None]):
    __slots__ = ()

    def force(self) -> None:
        """Commits."""
        _owners[self].commit_async()

    def _ends_by_itself(self) -> bool:
        return False

    def result(self, timeout: float | None = None, deadline: float | None = None) -> None:
        return _owners[self].commit_async().result(timeout, deadline)

    def exception(
        self, timeout: float | None = None, deadline: float | None = None
    ) -> BaseException | None:
        return _owners[self].commit_async().exception(timeout, deadline)

    def __await__(self) -> Generator[Any, None, None]:
        return _owners[self].commit_async().__await__()


class Transaction:
    """Changes to arrays and stores that stay invisible until they are committed together.

    Bind handles to it with `with_transaction`. A `with` block commits at its end, or aborts after
    an exception; a transaction that is dropped is aborted.

    With `atomic` the commit is all or nothing, even across a crash. With `repeatable_read` it fails
    with ABORTED if anything that was read has changed; without, partial writes merge with others'.
    `message` names the commit in an Icechunk repository; other stores ignore it.
    """

    __slots__ = ("__weakref__", "_commit", "_handle", "_origins")

    def __init__(
        self, atomic: bool = False, repeatable_read: bool = False, *, message: str | None = None
    ) -> None:
        self._adopt(_native.transaction_create(_flags.pack(atomic, repeatable_read), message))

    def _adopt(self, handle: _native.TransactionHandle) -> Self:
        self._handle = handle
        self._commit: Future[None] | None = None
        self._origins: dict[int, object] = {}
        _known[_native.transaction_parts(handle)[0]] = self
        return self

    def _keep(self, origin: object) -> None:
        """Keeps the functions of a virtual array until the end, because the commit calls them."""
        origins, is_first = self._origins, not self._origins
        origins[id(origin)] = origin
        if is_first:
            _native.transaction_outcome(self._handle)._add_callback(lambda _: origins)

    @property
    def atomic(self) -> bool:
        """Whether the commit is all or nothing."""
        return bool(_native.transaction_parts(self._handle)[1] & 1)

    @property
    def open(self) -> bool:
        """Whether it still takes reads and writes."""
        return _native.transaction_parts(self._handle)[2] == _OPEN

    @property
    def commit_started(self) -> bool:
        """Whether a commit has been asked for."""
        return _native.transaction_parts(self._handle)[2] == _COMMITTED

    @property
    def aborted(self) -> bool:
        """Whether it was aborted before that."""
        return _native.transaction_parts(self._handle)[2] == _ABORTED

    @property
    def future(self) -> Future[None]:
        """Done when the transaction has ended; it raises unless the changes are stored.

        Waiting for it commits a transaction that is still open.
        """
        if self._commit is not None:
            return self._commit
        outcome = _native.transaction_outcome(self._handle)
        outcome.__class__ = _Outcome
        _owners[outcome] = self
        return outcome

    def commit_async(self) -> Future[None]:
        """Commits once the reads and writes that were started are done, and returns `future`."""
        if self._commit is None:
            self._commit = _native.transaction_commit(self._handle)
        return self._commit

    def commit_sync(self) -> None:
        """Commits, and waits until the changes are stored."""
        self.commit_async().result()

    def prepare(self) -> bytes:
        """Ends the transaction and stores its chunks, but publishes nothing.

        The result is for `KvStore.merge`, in any process. It needs an Icechunk repository.
        """
        ending = _native.transaction_prepare(self._handle)
        if self._commit is None:
            self._commit = ending
        ending.result()
        return _native.transaction_prepared(self._handle)

    def abort(self) -> None:
        """Discards the changes, unless a commit has been asked for."""
        _native.transaction_abort(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.commit_sync()
        else:
            self.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            await self.commit_async()
        else:
            self.abort()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Transaction cannot be pickled")


def transaction_handle(transaction: Transaction | None) -> _native.TransactionHandle | None:
    if transaction is not None and not isinstance(transaction, Transaction):
        raise TypeError(f"Expected a Transaction, not {type(transaction).__name__}")
    return None if transaction is None else transaction._handle


def transaction_for_opening(
    transaction: Transaction | None, spec: Any, kvstore: object = None
) -> _native.TransactionHandle | None:
    """What is opened on a bound store joins the store's transaction."""
    for store in kvstore, spec.get("kvstore") if isinstance(spec, dict) else None:
        bound = getattr(store, "transaction", None)
        if bound is not None and transaction not in (None, bound):
            raise ValueError("Invalid kvstore: Inconsistent transactions specified")
        transaction = transaction or bound
    return transaction_handle(transaction)


def transaction_of(handle: _native.TransactionHandle | None) -> Transaction | None:
    if handle is None:
        return None
    known = _known.get(_native.transaction_parts(handle)[0])
    return known or object.__new__(Transaction)._adopt(handle)


def refuse_bound(what: str, transaction: Transaction | None) -> None:
    """For pickling: a copy in another process would silently leave the transaction."""
    if transaction is not None and not (transaction.commit_started and transaction.future.done()):
        raise ValueError(f"Cannot serialize {what} with bound transaction")
