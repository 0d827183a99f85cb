"""Arrays whose chunks Python functions compute or store."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np

from . import _errors, _native
from ._array import TensorStore
from ._context import Batch, Context
from ._domain import IndexDomain
from ._future import Future, _dispatch, running_loop
from ._kvstore import TimestampedStorageGeneration
from ._layout import ChunkLayout
from ._marshal import _flags, _json
from ._schema import DomainOptions, SchemaOptions, combine_schemas, schema_parts
from ._transaction import Transaction

if TYPE_CHECKING:
    import asyncio


@dataclasses.dataclass(frozen=True)
class VirtualChunkedReadParameters:
    """What a read function is told besides its chunk. Nothing is cached, so it must read."""

    if_not_equal: bytes = b""
    staleness_bound: float = dataclasses.field(default_factory=time.time)
    batch: Batch | None = None


@dataclasses.dataclass(frozen=True)
class VirtualChunkedWriteParameters:
    """What a write function is told: the generation that a partial write merged with, if any."""

    if_equal: bytes = b""


Chunk = np.ndarray[Any, Any]
ReadFunction = Callable[[IndexDomain, Chunk, VirtualChunkedReadParameters], Any]
WriteFunction = Callable[[IndexDomain, Chunk, VirtualChunkedWriteParameters], Any]


@dataclasses.dataclass(eq=False)
class _Server:
    """Answers the library's calls for one array."""

    read: ReadFunction | None
    write: WriteFunction | None
    schema: str
    loop: asyncio.AbstractEventLoop | None = None

    def __post_init__(self) -> None:
        self._link, self._guard = _native.new_link(self)
        self._raised = _errors.Raised()
        _dispatch.serving.add(self)

    def view(self) -> TensorStore:
        mode = _flags.pack(self.read is not None, self.write is not None)
        store = _native.array_of_functions(self._link, mode, self.schema)
        store._origin = functools.partial(_Server.view, self)
        return store

    def prepare(
        self,
        call: _native.CallHandle,
        writing: int,
        domain: _native.TransformHandle,
        chunk: Chunk,
        generation: bytes,
    ) -> Callable[[], None]:
        return functools.partial(
            self._run,
            call,
            bool(writing),
            IndexDomain._of(_native.transform_dims(domain)),
            chunk,
            generation,
        )

    def _run(
        self,
        call: _native.CallHandle,
        writing: bool,
        domain: IndexDomain,
        chunk: Chunk,
        generation: bytes,
    ) -> None:
        def finish(outcome: Future[TimestampedStorageGeneration | None]) -> None:
            try:
                stamp = outcome.result()
                if stamp is not None and not isinstance(stamp, TimestampedStorageGeneration):
                    raise TypeError(
                        f"Expected None or a TimestampedStorageGeneration, not {stamp!r}"
                    )
                conflict = bool(generation) and stamp is not None and not stamp.generation
                _native.call_succeeded(call, chunk, stamp.generation if stamp else None, conflict)
            except BaseException as error:
                self._fail(call, domain, error)

        function: Any = self.write if writing else self.read
        chunk.flags.writeable = not writing
        parameters = (
            VirtualChunkedWriteParameters(generation) if writing else VirtualChunkedReadParameters()
        )
        try:
            outcome = Future(function(domain, chunk, parameters), loop=self.loop)
        except BaseException as error:
            self._fail(call, domain, error)
        else:
            outcome._add_callback(finish)

    def _fail(self, call: _native.CallHandle, domain: IndexDomain, error: BaseException) -> None:
        error.add_note(f"Raised for the chunk {domain}")
        message = f"The function for the chunk {domain} raised {error!a}"
        _native.call_failed(call, message, self._raised.keep(error))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Server, (self.read, self.write, self.schema)


def virtual_chunked(
    read_function: ReadFunction | None = None,
    write_function: WriteFunction | None = None,
    *,
    loop: asyncio.AbstractEventLoop | None = None,
    chunk_layout: ChunkLayout | None = None,
    context: Context | None = None,
    transaction: Transaction | None = None,
    **options: Unpack[DomainOptions],
) -> TensorStore:
    """An array whose chunks are computed by `read_function` and stored by `write_function`.

    Each is called as `function(domain, chunk, parameters)`, on other threads and several at once. A
    coroutine runs on `loop`, by default the one that is running now. It may return a
    TimestampedStorageGeneration; a write that returns an empty one is merged and tried again.
    `dtype`, and `shape`, `domain` or `rank`, are needed.
    """
    parts = schema_parts(cast(SchemaOptions, {**options, "chunk_layout": chunk_layout}))
    return (
        _Server(
            read_function,
            write_function,
            _json.dumps(combine_schemas(*parts)),
            loop or running_loop(),
        )
        .view()
        .with_transaction(transaction)
    )
