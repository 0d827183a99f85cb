"""Apache Beam transforms that read and write an array in blocks.

An element is a pair: the offset of a block from the array's first position, and its values.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np

from ._array import TensorStore
from ._blocks import Chunks, Grid, Portable, as_store, borders_to_read
from ._interop._labelled import values_for

__all__ = ["ReadChunks", "WriteChunks"]

_BLOCK_BYTES = 32 << 20
_LANES = 1000  # The pipeline's own description holds at most this many elements.

_Offset = tuple[int, ...]


def _box(offset: Iterable[int], shape: Iterable[int], base: Sequence[int] = ()) -> tuple[Any, ...]:
    """The slices that select a block from an array that starts at `base`."""
    starts = (at - zero for at, zero in itertools.zip_longest(offset, base, fillvalue=0))
    return (*(slice(at, at + size) for at, size in zip(starts, shape, strict=True)), ...)


def _read(index: int, source: Portable, borders: list[list[int]]) -> tuple[_Offset, Any]:
    cell = np.unravel_index(index, [len(cuts) - 1 for cuts in borders])
    spans = [slice(cuts[i], cuts[i + 1]) for cuts, i in zip(borders, cell, strict=True)]
    return tuple(span.start for span in spans), source[tuple(spans)]


class ReadChunks(beam.PTransform):
    """Reads an array, or the one at a path, a URL or a spec, as pairs of offset and values.

    Each block is made of whole chunks, and by default has up to 32 MiB. `chunks` gives its extents
    instead, which are rounded up; -1 is a whole dimension.
    """

    def __init__(self, store: Any, chunks: Chunks = None) -> None:
        super().__init__()
        self._source = Portable(as_store(store))
        self._borders = borders_to_read(self._source.store, chunks, _BLOCK_BYTES)

    def expand(self, pipeline: Any) -> Any:
        count = math.prod(len(cuts) - 1 if cuts[-1] else 0 for cuts in self._borders)
        return (
            pipeline
            | "Lanes" >> beam.Create(range(min(count, _LANES)))
            | "Blocks" >> beam.FlatMap(lambda lane: range(lane, count, _LANES))
            | "Spread" >> beam.Reshuffle()
            | "Read" >> beam.Map(_read, self._source, self._borders)
        )


def _write(target: Portable, pieces: Iterable[tuple[_Offset, Any]]) -> bytes:
    """Gives the changes that are still to be published, if the store lets that wait."""
    writes = [(_box(offset, values.shape), values) for offset, values in pieces]
    if target.can_prepare:
        return target.prepare(writes)
    for key, values in writes:
        target[key] = values
    return b""


def _publish(written: list[tuple[_Offset, bytes]], target: Portable, message: str | None) -> Any:
    target.publish((changes for _, changes in written), message)
    return [offset for offset, _ in written]


def _write_whole(block: Any, target: Portable, grid: Grid) -> Iterator[Any]:
    """Writes the cells that the block covers, and passes on its share of each other one."""
    offset, values = tuple(map(int, block[0])), values_for(target.store, block[1])
    if len(offset) != target.ndim or values.ndim != target.ndim:
        raise ValueError(f"A block and its offset must have {target.ndim} dimensions")
    spans = [range(at, at + size) for at, size in zip(offset, values.shape, strict=True)]
    if any(s.start < 0 or s.stop > size for s, size in zip(spans, target.shape, strict=True)):
        raise IndexError(
            f"A block of shape {values.shape} at {offset} leaves the array of shape {target.shape}"
        )
    if not values.size:
        return
    core = []
    for dim, span in enumerate(spans):
        first, last = grid.cell_around(dim, span[0]), grid.cell_around(dim, span[-1])
        start = first.start if first.start == span.start else first.stop
        core.append(range(start, max(start, last.stop if last.stop == span.stop else last.start)))
    if all(core):
        corner, shape = tuple(span.start for span in core), list(map(len, core))
        yield corner, _write(target, [(corner, values[_box(corner, shape, offset)])])
    if core == spans:
        return
    starts = [
        [at for at in s if at == s.start or grid.is_border(d, at)] for d, s in enumerate(spans)
    ]
    for corner in itertools.product(*starts):
        if all(at in span for at, span in zip(corner, core, strict=True)):
            continue
        cell = [grid.cell_around(dim, at) for dim, at in enumerate(corner)]
        shape = [min(c.stop, s.stop) - at for c, s, at in zip(cell, spans, corner, strict=True)]
        piece = corner, values[_box(corner, shape, offset)]
        yield beam.pvalue.TaggedOutput("pieces", (tuple(span.start for span in cell), piece))


def _write_pieces(group: Any, target: Portable, grid: Grid) -> Any:
    """Writes one cell at once if its pieces cover it."""
    start, pieces = group[0], list(group[1])
    shape = [len(grid.cell_around(dim, at)) for dim, at in enumerate(start)]
    if sum(values.size for _, values in pieces) >= math.prod(shape):
        joined, covered = np.empty(shape, target.dtype), np.zeros(shape, bool)
        for offset, values in pieces:
            joined[_box(offset, values.shape, start)] = values
            covered[_box(offset, values.shape, start)] = True
        if covered.all():
            pieces = [(start, joined)]
    return start, _write(target, pieces)


class WriteChunks(beam.PTransform):
    """Writes pairs of offset and values to an array or a view, and gives the offsets of its writes.

    Whole chunks or shards are written at once. Pieces of others are first brought together, so that
    each is written by one worker. Blocks should not overlap. In an Icechunk repository one commit
    for each window, named `message`, publishes them.
    """

    def __init__(self, store: TensorStore, *, message: str | None = None) -> None:
        super().__init__()
        self._message = message
        self._target = Portable(store, writing=True)
        self._target.check_message(message)
        self._grid = Grid(self._target.store, writing=True)

    def expand(self, blocks: Any) -> Any:
        split = blocks | "Write" >> beam.FlatMap(
            _write_whole, self._target, self._grid
        ).with_outputs("pieces", main="written")
        joined = (
            split.pieces
            | "Join" >> beam.GroupByKey()
            | "WriteJoined" >> beam.Map(_write_pieces, self._target, self._grid)
        )
        written = (split.written, joined) | beam.Flatten()
        if not self._target.can_prepare:
            return written | "Offsets" >> beam.Keys()
        gather = beam.CombineGlobally(beam.combiners.ToListCombineFn()).without_defaults()
        return (
            written
            | "Gather" >> gather
            | "Commit" >> beam.FlatMap(_publish, self._target, self._message)
        )
