"""The one conversion of a caller's values to a data type: the same values, or an error."""

from __future__ import annotations

import datetime
import itertools
import numbers
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _dtype, _native
from .._interop import _tensors
from .._interop._tensors import Array
from .._marshal._json import LONG_DOUBLES

MAX_RANK = 32
_SEQUENCES = (list, tuple, range)
_SCALARS = (int, float, np.generic, str, bytes)
_NUMPY_TAKES = frozenset({bool, float, complex, str, bytes})


def is_number(of: np.dtype[Any]) -> bool:
    return of.kind in "biufc" or of.type.__module__.startswith("ml_dtypes")


def is_integer(of: np.dtype[Any]) -> bool:
    return of.kind in "iu" or of.name in ("int2", "int4", "uint2", "uint4")


def _no_conversion(source: Any, to: np.dtype[Any]) -> TypeError:
    return TypeError(f"Cannot convert {source} to {to}")


def _cannot_hold(value: Any, to: np.dtype[Any]) -> str:
    return f"OUT_OF_RANGE: The source has the value {value!r}, which {to} cannot hold"


def _overflow(message: str) -> OverflowError:
    return OverflowError(message.removeprefix("OUT_OF_RANGE: "))


def _refuse_changed(changed: Any, values: Array, to: np.dtype[Any]) -> None:
    if changed.any():
        first = values[changed][0]
        raise ValueError(_cannot_hold(first.item() if values.dtype.kind in "SU" else first, to))


def check_types(source: np.dtype[Any], to: np.dtype[Any]) -> None:
    """An array of numbers must have a type that NumPy casts safely, whatever its values."""
    if is_number(source) and not np.can_cast(source, to):
        raise TypeError(f"{source} does not convert safely to {to}; use `astype`")


# ---- From an ndarray ----


def _to_numbers(values: Array, to: np.dtype[Any], rounds: bool) -> Array:
    of = values.dtype
    if of.kind in "Mm":
        raise TypeError(f"{_no_conversion(of, to)}; an xarray variable is counted in CF `units`")
    if not is_number(of):
        raise _no_conversion(of, to)
    if of.type in LONG_DOUBLES:  # The library has no long double.
        with np.errstate(over="ignore"):
            near = values.astype(float if of.char == "g" else complex)
        changed = (near != values) & np.isfinite(values)
        may_round = rounds and not is_integer(to)
        _refuse_changed(changed & np.isinf(near) if may_round else changed, values, to)
        return _to_numbers(near, to, rounds)
    is_wide_integer = of.kind in "iu" and of.itemsize == 8
    if of.isbuiltin == to.isbuiltin == 1 and not is_wide_integer and np.can_cast(of, to):
        return values.astype(to)
    name = _dtype.name_of_numpy(of)
    dense = np.asarray(values, _dtype.numpy_dtype_of(name), order="C")
    converted = np.empty(values.shape, to)
    try:
        _native.cast_checked(converted, _dtype.name_of_numpy(to), dense, name, rounds)
    except ValueError as error:
        if is_integer(to) or to.kind == "b":
            raise
        raise ValueError(f"{error}; `astype` takes the nearest") from None
    return converted


def _to_times(values: Array, to: np.dtype[Any]) -> Array:
    if is_number(values.dtype) and is_integer(values.dtype):  # Counts of the unit.
        return _to_numbers(values, np.dtype(np.int64), False).view(to)
    if values.dtype.kind != to.kind or not np.can_cast(values.dtype, to, "same_kind"):
        raise _no_conversion(values.dtype, to)
    try:
        converted = values.astype(to)
    except OverflowError:  # An older NumPy wraps around instead.
        times = values[~np.isnat(values)]
        if not times.size:
            raise _no_conversion(values.dtype, to) from None
        raise ValueError(_cannot_hold(times[abs(times.astype("i8")).argmax()], to)) from None
    if converted.dtype != to:
        raise _no_conversion(values.dtype, to)
    if np.datetime_data(values.dtype)[0] != "generic":
        _refuse_changed((converted.astype(values.dtype) != values) & ~np.isnat(values), values, to)
    return converted


def _to_text(values: Array, to: np.dtype[Any]) -> Array:
    if values.dtype.kind not in "SUbiufM":
        raise _no_conversion(values.dtype, to)
    whole = values.astype(to.kind)
    if whole.itemsize > to.itemsize:
        room = to.itemsize // (4 if to.kind == "U" else 1)
        _refuse_changed(np.char.str_len(whole) > room, whole, to)
    return whole.astype(to)


def _to_raw(values: Array, to: np.dtype[Any]) -> Array:
    if values.dtype.kind == "S" and values.itemsize < to.itemsize:
        values = values.astype(f"S{to.itemsize}")
    if values.dtype.names or values.itemsize != to.itemsize:
        raise _no_conversion(values.dtype, to)
    return values.view(to)


def _to_records(values: Array, to: np.dtype[Any], rounds: bool) -> Array:
    """Fields pair up by name, or by position if no name is shared. Other values fill each."""
    names, given = to.names or (), values.dtype.names
    if given and set(given) == set(names):
        given = names
    elif given and (len(given) != len(names) or set(given) & set(names)):
        raise _no_conversion(values.dtype, to)
    records = np.empty(values.shape, to)
    for name, source in zip(names, given or [...] * len(names), strict=True):
        field = from_array(values[source], to[name].base, rounds)
        if field.shape == values.shape:
            field = field.reshape(field.shape + (1,) * to[name].ndim)
        records[name] = field
    return records


def _to_objects(values: Array) -> Array:
    """`tolist` would turn times into bare numbers, so they stay NumPy's scalars."""
    if values.dtype.kind not in "Mm" and not values.dtype.names:
        return values.astype(object)
    return np.fromiter(values.flat, object, values.size).reshape(values.shape)


def from_array(values: Array, to: np.dtype[Any], rounds: bool = False) -> Array:
    """Converts by value, whatever the type. With `rounds`, floats round to a narrower float."""
    if values.dtype == to:
        return values
    if to.kind == "O":
        return _to_objects(values)
    if values.dtype.kind in "OT":
        return _from_scalars(values.ravel().tolist(), to, rounds).reshape(values.shape)
    if to.names:
        return _to_records(values, to, rounds)
    if is_number(to):
        return _to_numbers(values, to, rounds)
    if to.kind in "Mm":
        return _to_times(values, to)
    return _to_text(values, to) if to.kind in "SU" else _to_raw(values, to)


# ---- From Python's objects ----


def _from_integers(integers: list[int], to: np.dtype[Any]) -> Array:
    """NumPy would go through floats for those that no one 64-bit type holds."""
    if to.kind in "SU":
        return _to_text(np.array(list(map(str, integers))), to)
    try:
        wide = np.fromiter(integers, np.int64, len(integers))
    except OverflowError:
        low, high = min(integers), max(integers)
        if low < 0 or high >= 2**64:
            return _from_huge(integers, high if high >= 2**63 else low, to)
        wide = np.array(integers, np.uint64)
    try:
        return from_array(wide, to)
    except ValueError as error:
        if not is_integer(to):
            raise
        raise _overflow(str(error)) from None


def _from_huge(integers: list[int], extreme: int, to: np.dtype[Any]) -> Array:
    if is_integer(to) or to.kind in "Mm":
        raise _overflow(_cannot_hold(extreme, to))
    for integer in integers:
        if float(integer) != integer:
            raise ValueError(_cannot_hold(integer, to))
    return from_array(np.array(integers, float), to, False)


def _parsed(text: str, to: np.dtype[Any]) -> Any:
    if to.kind == "M":
        time = np.datetime64(text)
        # NumPy wraps a date that is too distant for the unit that its digits imply.
        if not np.isnat(time) and time.astype("M8[Y]") != np.datetime64(text, "Y"):
            raise ValueError(_cannot_hold(text, to))
        return time
    if to.kind == "m":
        return np.timedelta64(text)
    return int(text) if is_integer(to) else complex(text) if to.kind == "c" else float(text)


def _is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def _plain(value: Any, to: np.dtype[Any]) -> Any:
    """A number or a NumPy scalar with the value of another object."""
    if _is_missing(value):
        if to.kind in "Mm":
            return to.type("NaT")
        if is_number(to) and not is_integer(to) and to.kind != "b":
            return float("nan")
        raise ValueError(_cannot_hold(value, to))
    if isinstance(value, datetime.date | datetime.timedelta):
        return _plain_time(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, str | bytes):
        return str.__str__(value) if isinstance(value, str) else bytes(value)
    if isinstance(value, complex):
        return complex(value)
    if isinstance(value, float) or not hasattr(value, "as_integer_ratio"):
        if isinstance(value, numbers.Real):
            return float(value)
        raise _no_conversion(f"an object of type {type(value).__name__}", to)
    return _plain_fraction(value, to)


def _plain_fraction(value: Any, to: np.dtype[Any]) -> Any:
    if is_integer(to) and value == int(value):
        return int(value)
    near = float(value)
    if near != value and (is_integer(to) or np.isinf(near)):
        raise ValueError(_cannot_hold(value, to))
    return near


def _plain_time(value: Any) -> Any:
    """A time with a zone becomes UTC."""
    if hasattr(value, "to_numpy"):  # Those of pandas have nanoseconds.
        return value.to_numpy()
    if isinstance(value, datetime.timedelta):
        whole = not value.microseconds
        step = datetime.timedelta(seconds=1) if whole else datetime.timedelta(microseconds=1)
        return np.timedelta64(value // step, "s" if whole else "us")
    if isinstance(value, datetime.datetime) and value.utcoffset() is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def _from_tuples(tuples: list[Any], to: np.dtype[Any], rounds: bool) -> Array:
    names = to.names or ()
    if any(len(fields) != len(names) for fields in tuples):
        raise ValueError(f"A tuple must have one value for each field of {to}")
    records = np.empty(len(tuples), to)
    for name, column in zip(names, zip(*tuples, strict=True), strict=True):
        field = to[name]
        if field.shape:
            records[name] = [np.broadcast_to(_from_any(v, field.base), field.shape) for v in column]
        else:
            records[name] = _from_scalars(list(column), field, rounds)
    return records


def _from_one_type(scalars: list[Any], to: np.dtype[Any], rounds: bool) -> Array:
    kind = type(scalars[0])
    if to.names and issubclass(kind, tuple):
        return _from_tuples(scalars, to, rounds)
    if kind is int:
        return _from_integers(scalars, to)
    if issubclass(kind, str | bytes) and (to.kind in "Mm" or is_number(to)):
        texts = [text if isinstance(text, str) else text.decode() for text in scalars]
        return _from_scalars([_parsed(text, to) for text in texts], to, rounds)
    if kind is float:
        return from_array(np.fromiter(scalars, float, len(scalars)), to, rounds)
    if kind in _NUMPY_TAKES or issubclass(kind, np.generic):
        return from_array(np.array(scalars), to, rounds)
    if _is_array_like(scalars[0]):
        return np.array([_from_any(scalar, to, rounds).reshape(()) for scalar in scalars], to)
    return _from_scalars([_plain(scalar, to) for scalar in scalars], to, rounds)


def _from_scalars(scalars: list[Any], to: np.dtype[Any], rounds: bool) -> Array:
    """Each type converts on its own, since a type that NumPy finds for several can change them."""
    kinds = set(map(type, scalars))
    if len(kinds) == 1 and not kinds & {np.datetime64, np.timedelta64, np.void}:
        return _from_one_type(scalars, to, rounds)
    if to.kind in "SU" and kinds & {str, bytes} and float in kinds:  # NaN is pandas' missing text.
        for scalar in scalars:
            if type(scalar) is float and scalar != scalar:
                raise ValueError(_cannot_hold(scalar, to))
    positions = defaultdict(list)
    for at, scalar in enumerate(scalars):
        positions[scalar.dtype if isinstance(scalar, np.generic) else None, type(scalar)].append(at)
    converted = np.empty(len(scalars), to)
    for group in positions.values():
        converted[group] = _from_one_type([scalars[at] for at in group], to, rounds)
    return converted


def _is_array_like(value: Any) -> bool:
    if isinstance(value, _SCALARS):
        return False
    protocols = "__array__", "__dlpack__", "__array_interface__", "__array_struct__"
    if isinstance(value, Sequence) or any(hasattr(value, name) for name in protocols):
        return True
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True


def _from_nested(source: Any, to: np.dtype[Any], rounds: bool, depth: int) -> Array:
    level, shape, kinds = source, [len(source)], set(map(type, source))
    nests = (list, range) if to.names else _SEQUENCES
    while len(shape) <= MAX_RANK and all(issubclass(kind, nests) for kind in kinds):
        if len(lengths := set(map(len, level))) != 1:
            break
        shape.append(lengths.pop())
        level = list(itertools.chain.from_iterable(level))
        kinds = set(map(type, level))
    if (depth := depth + len(shape)) > MAX_RANK:
        raise ValueError(f"The source has more than {MAX_RANK} dimensions")
    if len(kinds) == 1 and kinds <= _NUMPY_TAKES | {int}:
        return _from_one_type(level, to, rounds).reshape(shape)
    examples = dict(zip(map(type, level), level, strict=True)).values()
    if not any(_is_array_like(e) and not (to.names and isinstance(e, tuple)) for e in examples):
        return _from_scalars(level, to, rounds).reshape(shape)
    parts = [_from_any(part, to, rounds, depth) for part in level]
    if len({part.shape for part in parts}) > 1:
        raise ValueError("The nested sequences of the source have different lengths")
    return np.array(parts, to).reshape(*shape, *parts[0].shape)


def _nested_objects(source: Any, rank: int) -> Array:
    """Strings or JSON values. What lies deeper than `rank` belongs to an element."""
    if not is_container(source):
        level, shape = [source], list[int]()
        while len(shape) < rank and level and all(map(_has_length, level)):
            if len(lengths := set(map(len, level))) != 1:
                break
            shape.append(lengths.pop())
            level = [entry for row in level for entry in _rows(row)]
        level = [e[()] if isinstance(e, np.ndarray) and not e.ndim else e for e in level]
        return np.fromiter(level, object, len(level)).reshape(shape)
    values = _to_objects(as_ndarray(source))
    return values if rank else _nested_objects(values.tolist(), 0)


def _has_length(value: Any) -> bool:
    return isinstance(value, _SEQUENCES) or (_is_array_like(value) and np.ndim(value) > 0)


def _rows(value: Any) -> Any:
    return value if isinstance(value, _SEQUENCES) else _to_objects(as_ndarray(value))


# ---- From anything ----


def _of_pandas(source: Any) -> Array:
    """NumPy's own conversion makes floats of nullable integers, and of mixed columns."""
    types = set(source.dtypes) if source.ndim == 2 else {source.dtype}
    if source.ndim == 1 and getattr(source.dtype, "tz", None) is not None:
        return np.asarray(source, source.dtype.base)  # In UTC.
    if len(types) > 1:
        return np.stack([_to_objects(_of_pandas(column)) for _, column in source.items()], 1)
    if all(isinstance(of, np.dtype) for of in types) or not np.asarray(source.isna()).any():
        return np.asarray(source)
    return np.where(source.isna(), None, np.asarray(source.astype(object)))  # type: ignore[call-overload,no-any-return]


def as_ndarray(source: Any) -> Array:
    """The values of an array-like object, in a type of their own."""
    if _tensors.library_of(source) == "pandas" and hasattr(source, "isna"):
        return _of_pandas(source)
    if _tensors.is_tensor(source) or _tensors.library_of(source) == "pyarrow":
        return _tensors.source_of(source)
    if hasattr(source, "__dask_graph__") and hasattr(source, "compute"):
        source = source.compute()  # Its `__array__` would drop a mask.
    return _tensors.unmasked(np.asanyarray(source))


def is_container(source: Any) -> bool:
    """Whether it is array-like, and no Python list, tuple or range."""
    return _is_array_like(source) and not isinstance(source, _SEQUENCES)


def _from_any(source: Any, to: np.dtype[Any], rounds: bool = True, depth: int = 0) -> Array:
    is_record = to.names and isinstance(source, tuple)
    if is_record or not _is_array_like(source):
        return _from_one_type([source], to, rounds).reshape(())
    if isinstance(source, _SEQUENCES):
        return _from_nested(source, to, rounds, depth)
    return from_array(as_ndarray(source), to, rounds)


def convert(
    source: Any, to: _dtype.dtype, *, rank: int = MAX_RANK, as_literal: bool = False
) -> Array:
    """An ndarray of that type with the source's values. It shares memory with one that has it.

    No value may change, except that the floats in Python's scalars and lists, and NumPy's scalars,
    round to a narrower float. A tensor of numbers must also have a type that casts safely.
    `as_literal` treats every source like a list. Of JSON, only `rank` levels are dimensions.
    """
    wanted = to.numpy_dtype
    if wanted.kind == "O":
        if type(source) is np.ndarray and source.dtype == wanted and (rank or not source.ndim):
            return source
        return _nested_objects(source, rank if to.name == "json" else MAX_RANK)
    if as_literal or not is_container(source):
        return _from_any(source, wanted)
    values = as_ndarray(source)
    if _tensors.is_tensor(source):
        check_types(values.dtype, wanted)
    return from_array(values, wanted)
