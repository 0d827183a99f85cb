"""Index transforms and their output maps."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from . import _native
from ._dim import Dim, inf, interval_text, quoted
from ._domain import Flags, IndexDomain, Integers, Labels, build_dims, raw_dims
from ._indexable import Indexable
from ._marshal import _json

_MOST_SHOWN, _EDGE_SHOWN = 1000, 3


class OutputIndexMethod(enum.IntEnum):
    """How an output position follows from the input positions."""

    constant = 0
    single_input_dimension = 1
    array = 2

    def __str__(self) -> str:
        return f"OutputIndexMethod.{self.name}"


def _braces(values: Any, shorten: bool) -> str:
    if values.ndim == 0:
        return str(values)
    if shorten and len(values) > 2 * _EDGE_SHOWN:
        ends = [_braces(row, shorten) for row in (*values[:_EDGE_SHOWN], *values[-_EDGE_SHOWN:])]
        return "{" + ", ".join([*ends[:_EDGE_SHOWN], "...", *ends[_EDGE_SHOWN:]]) + "}"
    return "{" + ", ".join(_braces(row, shorten) for row in values) + "}"


class OutputIndexMap:
    """`offset`; or `offset + stride * x`, where x is an input position or from an index array.

    Forms: `OutputIndexMap(offset)`, `OutputIndexMap(input_dimension, offset, stride)` and
    `OutputIndexMap(index_array, offset, stride, index_range)`.
    """

    __slots__ = ("_raw",)
    _raw: _native._RawMap

    def __init__(self, *args: Any, **given: Any) -> None:
        if "index_array" in given or (
            args and (np.ndim(args[0]) or len(args) > 3 or "index_range" in given)
        ):
            self._raw = self._from_array(*args, **given)
        elif "input_dimension" in given or len(args) + len(given) > 1:
            self._raw = self._from_dimension(*args, **given)
        else:
            self._raw = self._from_constant(*args, **given)

    @staticmethod
    def _from_constant(offset: int = 0) -> _native._RawMap:
        return 0, 0, operator.index(offset), 0, None, 0, 0

    @staticmethod
    def _from_dimension(input_dimension: int, offset: int = 0, stride: int = 1) -> _native._RawMap:
        return (
            1,
            operator.index(input_dimension),
            operator.index(offset),
            operator.index(stride),
            None,
            0,
            0,
        )

    @staticmethod
    def _from_array(
        index_array: Any, offset: int = 0, stride: int = 1, index_range: Dim | None = None
    ) -> _native._RawMap:
        values = np.asarray(index_array)
        values = values[(..., *(slice(None if step else 1) for step in values.strides))]
        values = values.astype(
            np.int64, order="C", casting="same_kind" if values.size else "unsafe"
        )
        lower, upper = (-inf, inf + 1) if index_range is None else index_range._raw()[:2]
        return 2, 0, operator.index(offset), operator.index(stride), values, lower, upper

    @classmethod
    def _of(cls, raw: _native._RawMap) -> OutputIndexMap:
        made = object.__new__(cls)
        made._raw = raw
        return made

    @property
    def method(self) -> OutputIndexMethod:
        """Which of the three forms it has."""
        return OutputIndexMethod(self._raw[0])

    @property
    def offset(self) -> int:
        """What is added."""
        return self._raw[2]

    @property
    def stride(self) -> int | None:
        """The factor, unless the map is constant."""
        return self._raw[3] if self._raw[0] else None

    @property
    def input_dimension(self) -> int | None:
        """The dimension that it follows, if it follows one."""
        return self._raw[1] if self.method is OutputIndexMethod.single_input_dimension else None

    @property
    def index_array(self) -> np.ndarray[Any, Any] | None:
        """The index array, if it has one."""
        return self._raw[4]

    @property
    def index_range(self) -> Dim | None:
        """The values that the index array may hold."""
        return (
            None
            if self.index_array is None
            else Dim._of((self._raw[5], self._raw[6], False, False, ""))
        )

    def _values_text(self) -> str:
        return (
            ""
            if self.index_array is None
            else _braces(self.index_array, self.index_array.size > _MOST_SHOWN)
        )

    def _formula(self) -> str:
        if self.index_array is not None:
            bounded = f"bounded({self.index_range}, array(in))"
            values = self._values_text()
            return f"{self.offset} + {self.stride} * {bounded}, where array =\n      {values}"
        return (
            f"{self.offset} + {self.stride} * in[{self.input_dimension}]"
            if self.method
            else str(self.offset)
        )

    def _key(self) -> tuple[Any, ...]:
        values = (
            None
            if self.index_array is None
            else (self.index_array.shape, self.index_array.tobytes())
        )
        return self.method, self.offset, self.stride, self.input_dimension, values, self.index_range

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, OutputIndexMap) else NotImplemented

    def __repr__(self) -> str:
        text = f"offset={self.offset}" + (f", stride={self.stride}" if self.method else "")
        if self.index_array is not None:
            text += f", index_array={self._values_text()}, index_range={self.index_range}"
        elif self.method:
            text += f", input_dimension={self.input_dimension}"
        return f"OutputIndexMap({text})"

    def __reduce__(self) -> tuple[Any, ...]:
        return OutputIndexMap._of, (self._raw,)


class OutputIndexMaps(Sequence[OutputIndexMap]):
    """The output maps of a transform."""

    __slots__ = ("_maps",)

    def __init__(self, maps: Iterable[OutputIndexMap]) -> None:
        self._maps = list(maps)

    @property
    def rank(self) -> int:
        """The number of outputs."""
        return len(self._maps)

    def __len__(self) -> int:
        return len(self._maps)

    def __iter__(self) -> Iterator[OutputIndexMap]:
        return iter(self._maps)

    @overload
    def __getitem__(self, index: int) -> OutputIndexMap: ...
    @overload
    def __getitem__(self, index: slice) -> list[OutputIndexMap]: ...
    def __getitem__(self, index: int | slice) -> OutputIndexMap | list[OutputIndexMap]:
        return self._maps[index]

    def __eq__(self, other: object) -> bool:
        return self._maps == list(other) if isinstance(other, Sequence) else NotImplemented

    def __repr__(self) -> str:
        return repr(self._maps)


class IndexTransform(Indexable):
    """Maps the positions of a domain to another space. Without `output` it is the identity.

    Give a rank and lists of bounds, or a domain or a list of Dim, or `json=`.
    """

    __slots__ = ("_handle",)

    def __init__(
        self,
        input_rank: int | Iterable[Dim] | None = None,
        output: Iterable[OutputIndexMap] | None = None,
        *,
        input_inclusive_min: Integers = None,
        implicit_lower_bounds: Flags = None,
        input_exclusive_max: Integers = None,
        input_inclusive_max: Integers = None,
        input_shape: Integers = None,
        implicit_upper_bounds: Flags = None,
        input_labels: Labels = None,
        domain: Iterable[Dim] | None = None,
        json: Any = None,
    ) -> None:
        if json is not None:
            self._handle = _native.transform_parse(_json.dumps(json), False)
            return
        if isinstance(input_rank, Iterable):
            dims = raw_dims(input_rank)
        elif domain is not None:
            dims = raw_dims(domain)
        else:
            dims = build_dims(
                input_rank,
                "input_",
                inclusive_min=input_inclusive_min,
                implicit_lower_bounds=implicit_lower_bounds,
                exclusive_max=input_exclusive_max,
                inclusive_max=input_inclusive_max,
                shape=input_shape,
                implicit_upper_bounds=implicit_upper_bounds,
                labels=input_labels,
            )
        self._handle = _native.transform_create(
            dims, None if output is None else tuple(m._raw for m in output)
        )

    @classmethod
    def _of(cls, handle: _native.TransformHandle) -> IndexTransform:
        made = object.__new__(cls)
        made._handle = handle
        return made

    def _transform(self) -> _native.TransformHandle:
        return self._handle

    def _with_transform(self, transform: _native.TransformHandle) -> IndexTransform:
        return IndexTransform._of(transform)

    def _apply_to(self, transform: _native.TransformHandle) -> _native.TransformHandle:
        return _native.transform_compose(transform, self._handle)

    @property
    def domain(self) -> IndexDomain:
        """The input positions."""
        return IndexDomain._of(self._dims())

    @property
    def output(self) -> OutputIndexMaps:
        """How each output follows from them."""
        return OutputIndexMaps(map(OutputIndexMap._of, _native.transform_maps(self._handle)))

    @property
    def input_rank(self) -> int:
        """The number of input dimensions."""
        return len(self._dims())

    @property
    def output_rank(self) -> int:
        """The number of output dimensions."""
        return len(self.output)

    ndim = input_rank
    input_origin = input_inclusive_min = Indexable.origin
    input_shape = Indexable.shape
    input_exclusive_max = IndexDomain.exclusive_max
    input_inclusive_max = IndexDomain.inclusive_max
    input_labels = IndexDomain.labels
    implicit_lower_bounds = IndexDomain.implicit_lower_bounds
    implicit_upper_bounds = IndexDomain.implicit_upper_bounds

    def _windows(self, factors: Sequence[int], base: IndexDomain) -> tuple[slice, ...]:
        """The box of `base` that this view of its downsampling covers."""
        dims, box = self._dims(), []
        for output, factor, whole in zip(self.output, factors, base, strict=True):
            if output.index_array is not None and output.index_array.size:
                ends = int(output.index_array.min()), int(output.index_array.max())
            elif output.input_dimension is not None:
                ends = dims[output.input_dimension][0], dims[output.input_dimension][1] - 1
            else:
                ends = 0, 0
            first, last = sorted(output.offset + (output.stride or 0) * end for end in ends)
            lower = max(first * factor, whole.inclusive_min)
            upper = min((last + 1) * factor, whole.exclusive_max) if self.size else lower
            is_whole = (lower, upper) == (whole.inclusive_min, whole.exclusive_max)
            box.append(slice(None) if is_whole else slice(lower, max(lower, upper)))
        return tuple(box)

    def to_json(self) -> Any:
        """The JSON form."""
        return _json.loads(_native.transform_json(self._handle, False))

    def __call__(self, indices: Iterable[int]) -> tuple[int, ...]:
        """Maps one position."""
        return _native.transform_map(self._handle, tuple(indices))

    def __eq__(self, other: object) -> bool:
        return (
            _native.transform_equal(self._handle, other._handle)
            if isinstance(other, IndexTransform)
            else NotImplemented
        )

    def __repr__(self) -> str:
        dims, maps = self._dims(), self.output
        lines = [f"Rank {len(dims)} -> {len(maps)} index space transform:", "  Input domain:"]
        lines += [
            f"    {i}: {interval_text(dim)}" + (f" {quoted(dim[4])}" if dim[4] else "")
            for i, dim in enumerate(dims)
        ]
        lines += [
            "  Output index maps:",
            *(f"    out[{i}] = {m._formula()}" for i, m in enumerate(maps)),
        ]
        return "\n".join(lines) + "\n"

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexTransform, (self.domain, list(self.output))
