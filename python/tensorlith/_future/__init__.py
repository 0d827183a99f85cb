"""Futures: results that arrive later."""

from __future__ import annotations

import contextlib
import inspect
import types
from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, TypeAlias, TypeVar

from .. import _native
from . import _exit

if TYPE_CHECKING:
    import asyncio

    from .._array import TensorStore  # noqa: F401

T = TypeVar("T")


def _cancelled_error() -> BaseException:
    import asyncio  # It is slow to import, and many programs never need it.

    return asyncio.CancelledError()


def running_loop() -> asyncio.AbstractEventLoop | None:
    import asyncio

    from .._array import TensorStore  # noqa: F401

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class Future(_native.Future, Generic[T]):
    """The result of work that runs in the background.

    Call `result()` to wait for it, or `await` it. `Future(x)` gives `x` itself if it is a Future,
    the outcome of an awaitable run on `loop`, or else the plain value.
    """

    __slots__ = ("__weakref__",)
    __type_params__: ClassVar[Any] = (T,)  # type: ignore[misc]
    __class_getitem__: Any = classmethod(types.GenericAlias)

    def __new__(
        cls, future: FutureLike[T], *, loop: asyncio.AbstractEventLoop | None = None
    ) -> Future[T]:
        if isinstance(future, Future):
            return future
        if isinstance(future, _Stages):
            return future.commit
        made: Future[T] = _native.new_promise()
        if inspect.isawaitable(future):
            _follow(future, made, loop or running_loop())
        else:
            made._fulfil(future, None)
        return made

    if TYPE_CHECKING:

        def result(self, timeout: float | None = None, deadline: float | None = None) -> T: ...

    def add_done_callback(self, callback: Callable[[Future[T]], object]) -> None:
        """Calls `callback(self)` when done: at once if it is, else on another thread."""
        if not callable(callback):
            raise TypeError(f"{callback!r} is not callable")
        self._add_callback(callback if self.done() else _exit.Callback(callback, self))

    def remove_done_callback(self, callback: Callable[[Future[T]], object]) -> int:
        """Removes a callback, and returns how often it was there."""
        added = self._callbacks()
        found = [one for one in added if getattr(one, "function", None) is callback]
        for one in found:
            added.remove(one)
        return len(found)

    def force(self) -> None:
        """Does nothing, since work always starts at once."""

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done():
            import asyncio

            loop = asyncio.get_running_loop()
            woken = loop.create_future()

            def resume() -> None:
                if not woken.done():
                    woken.set_result(None)

            def wake(_: object) -> None:
                with contextlib.suppress(RuntimeError):  # The loop has been closed.
                    loop.call_soon_threadsafe(resume)

            self._add_callback(wake)
            try:
                yield from woken.__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        return self.result()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Future cannot be pickled")


FutureLike: TypeAlias = Future[T] | Awaitable[T] | T


def _follow(
    awaitable: Awaitable[T], into: Future[T], loop: asyncio.AbstractEventLoop | None
) -> None:
    import asyncio

    from .._array import TensorStore  # noqa: F401

    if loop is None:
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        raise ValueError("no event loop specified and none is running")

    async def run() -> None:
        try:
            into._fulfil(await awaitable, None)
        except asyncio.CancelledError:
            into.cancel()
        except Exception as error:
            into._fulfil(None, error)

    def forget(done: Future[T]) -> None:
        _exit.awaitables.pop(done, None)
        if done.cancelled():
            task.cancel()

    task = asyncio.run_coroutine_threadsafe(run(), loop)
    _exit.awaitables[into] = loop  # A loop holds its tasks only weakly.
    into._add_callback(forget)


class Promise(Generic[T]):
    """The producing end of a Future."""

    __slots__ = ("_future",)
    __type_params__: ClassVar[Any] = (T,)  # type: ignore[misc]
    __class_getitem__: Any = classmethod(types.GenericAlias)
    _future: Future[T]

    def __init__(self) -> None:
        raise TypeError("Use Promise.new()")

    @staticmethod
    def new() -> tuple[Promise[T], Future[T]]:
        """Makes a promise, and the future that it will finish."""
        promise: Promise[T] = object.__new__(Promise)
        promise._future = _native.new_promise()
        return promise, promise._future

    def set_result(self, result: T) -> None:
        """Finishes the future with a value, unless it is done already."""
        self._future._fulfil(result, None)

    def set_exception(self, exception: BaseException | type[BaseException]) -> None:
        """Finishes the future with an error, unless it is done already."""
        if isinstance(exception, type):
            exception = exception()
        if not isinstance(exception, BaseException):
            raise TypeError(f"Expected an exception, not {type(exception).__name__}")
        self._future._fulfil(None, exception)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Promise cannot be pickled")

    def __del__(self) -> None:
        if hasattr(self, "_future") and not self._future.done():
            self.set_exception(ValueError("UNKNOWN: The promise was dropped without a result"))


class _Stages(Generic[T]):
    """The futures of an operation that borrows its source. It stands for `commit`."""

    __slots__ = ("_commit", "_copy")

    def __init__(self, copy: Future[None], commit: Future[T]) -> None:
        self._copy = copy
        self._commit = commit

    @property
    def copy(self) -> Future[None]:
        """Done when the source may be changed again."""
        return self._copy

    @property
    def commit(self) -> Future[T]:
        """Done when the data is stored."""
        return self._commit

    def result(self, timeout: float | None = None, deadline: float | None = None) -> T:
        """Waits for the commit, and returns its result or raises its error."""
        return self._commit.result(timeout, deadline)

    def exception(
        self, timeout: float | None = None, deadline: float | None = None
    ) -> BaseException | None:
        """Waits for the commit, and returns its error."""
        return self._commit.exception(timeout, deadline)

    def done(self) -> bool:
        """Whether the commit is done."""
        return self._commit.done()

    def cancel(self) -> bool:
        """Stops the write, leaving each chunk old or new."""
        return self._commit.cancel()

    def cancelled(self) -> bool:
        """Whether the write was cancelled."""
        return self._commit.cancelled()

    def add_done_callback(self, callback: Callable[[Future[T]], object]) -> None:
        """Calls `callback(commit)` when the commit is done."""
        self._commit.add_done_callback(callback)

    def remove_done_callback(self, callback: Callable[[Future[T]], object]) -> int:
        """Removes a callback, and returns how often it was there."""
        return self._commit.remove_done_callback(callback)

    def __await__(self) -> Generator[Any, None, T]:
        return self._commit.__await__()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{type(self).__name__} cannot be pickled")


class WriteFutures(_Stages[None]):
    """The two stages of a write. As a future, it stands for `commit`."""

    __slots__ = ()


class AppendFutures(_Stages["TensorStore"]):
    """The two stages of an append. The result of `commit` is the grown array."""

    __slots__ = ()

    def force(self) -> None:
        """Does nothing, since work always starts at once."""


def finished(make: Callable[[], T]) -> Future[T]:
    """A future of what `make` returns or raises now."""
    future: Future[T] = _native.new_promise()
    try:
        future._fulfil(make(), None)
    except (ValueError, NotImplementedError) as error:
        future._fulfil(None, error)
    return future


_native.set_hook("future_type", Future)
_native.set_hook("write_futures", WriteFutures)
_native.set_hook("cancelled_error", _cancelled_error)
