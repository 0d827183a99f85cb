"""Encodes xarray's variables as the CF attributes of a stored array say."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import xarray
from xarray.coding.times import encode_cf_datetime

from .. import _dtype, _native
from .._array import TensorStore
from .._dtype._convert import convert, from_array, is_integer, is_number
from ..xarray import _DIMENSIONS, _decode_fill
from ._tensors import Array, unmasked

_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_MARKERS = ("_FillValue", "missing_value")
_DURATIONS = {"days": "D", "hours": "h", "minutes": "m", "seconds": "s"}
_DURATIONS |= {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
_INT64 = np.dtype(np.int64)


def _has_epoch(attrs: Mapping[str, Any]) -> bool:
    return " since " in str(attrs.get("units"))


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The type of an array, and those of its attributes that say what its numbers mean."""

    dtype: _dtype.dtype
    attrs: dict[str, Any]

    @classmethod
    def of(cls, target: TensorStore, attrs: Mapping[str, Any]) -> Self:
        of = target.dtype.numpy_dtype
        names = (*_PACKING, *_MARKERS, "units", "calendar") if is_number(of) else ()
        found = {name: attrs[name] for name in names if attrs.get(name) is not None}
        if "_FillValue" in found:
            found["_FillValue"] = _decode_fill(found["_FillValue"], of)
        elif names and _DIMENSIONS in attrs and _native.array_parts(target)[4] == "zarr":
            fill = target.fill_value
            if fill is not None and (is_integer(of) or fill):  # A NaN does not become a mere 0.
                found["_FillValue"] = fill.item()
        return cls(target.dtype, found)

    def _markers(self) -> list[Any]:
        """The stored values that stand for missing data."""
        return [m for name in _MARKERS for m in np.ravel(self.attrs.get(name, [])).tolist()]

    def accept(self, source: Any) -> tuple[Any, bool]:
        """The source as a variable, and whether that has this encoding already.

        A variable that was opened without decoding has its encoding in its own attributes. If the
        array has another one, it is decoded.
        """
        variable = getattr(source, "variable", source).to_base_variable()
        attrs = variable.attrs
        has_epoch = _has_epoch(attrs) and _has_epoch(self.attrs)
        is_duration = all(str(each.get("units")) in _DURATIONS for each in (attrs, self.attrs))
        is_duration &= attrs.get("units") != self.attrs.get("units")
        numbering = (*_PACKING, "units", "calendar") if has_epoch or is_duration else _PACKING
        carried = [name for name in (*numbering, *_MARKERS) if name in attrs]
        if not carried or not is_number(variable.dtype):
            return variable, False
        if not self.attrs.keys() & {*numbering, *_MARKERS}:
            return variable, True
        if all(_same(attrs.get(name), self.attrs.get(name)) for name in {*numbering, *carried}):
            return variable, True
        bare = xarray.Variable(variable.dims, variable.data, {n: attrs[n] for n in carried})
        decoded = xarray.decode_cf(xarray.Dataset({"values": bare}), decode_timedelta=is_duration)
        return decoded["values"].variable, False

    def _count_times(self, times: Array, whole: bool) -> Array:
        units: Any = self.attrs.get("units")
        if times.dtype.kind == "m" and str(units) in _DURATIONS:
            if whole:
                return from_array(times, np.dtype(f"m8[{_DURATIONS[units]}]")).view(_INT64)
            return times / np.timedelta64(1, _DURATIONS[units])  # type: ignore[call-overload,no-any-return]
        if times.dtype.kind == "m" or not _has_epoch(self.attrs):
            raise TypeError(f"Cannot store times as {self.dtype.name} with the units {units!r}")
        calendar = self.attrs.get("calendar", "standard")
        counts: Array = encode_cf_datetime(times, units, calendar, np.dtype(float))[0]
        is_plain = not whole and not self.attrs.keys() & _PACKING
        held = (
            np.rint(counts)
            if whole
            else counts.astype(self.dtype.numpy_dtype if is_plain else float)
        )
        if (between := counts != held).any():
            raise ValueError(
                f"OUT_OF_RANGE: The source has the time {times[between][0]}, which "
                f"{self.dtype.name} cannot hold as {units}"
            )
        if not whole:
            return counts
        # Floats can lack digits. For integers, xarray takes finer units where it needs them.
        near = from_array(counts, _INT64)
        counts = encode_cf_datetime(times, units, calendar, _INT64)[0]
        if not np.allclose(counts, near, rtol=1e-9, atol=0):
            raise ValueError(f"OUT_OF_RANGE: The times are no whole numbers of {units}")
        return counts

    def _store(self, values: Array, as_literal: bool) -> Array:
        """Encodes values of which none is missing."""
        of, attrs = self.dtype.numpy_dtype, self.attrs
        is_packed = "scale_factor" in attrs or "add_offset" in attrs
        if values.dtype.kind in "Mm" or (values.dtype.kind == "O" and _has_epoch(attrs)):
            values, as_literal = self._count_times(values, is_integer(of) and not is_packed), False
        if is_packed:
            offset, scale = attrs.get("add_offset", 0), attrs.get("scale_factor", 1)
            values = (from_array(values, np.dtype(float), True) - offset) / scale
            values = np.rint(values) if is_integer(of) else values
        kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        to = np.dtype(f"{kind}{of.itemsize}") if kind and of.kind in "iu" else of
        stored = from_array(values, to, is_packed or as_literal).view(of)
        if is_packed and np.isin(stored, self._markers()).any():
            raise ValueError("OUT_OF_RANGE: A value would be packed as the marker of missing data")
        return stored

    def _missing(self, of: np.dtype[Any]) -> Array:
        """What to store for a NaN or NaT of that type. Without a marker, xarray's choice."""
        nothing = np.iinfo(np.int64).min if of.kind in "Mm" and self.dtype == "int64" else np.nan
        return convert([*self._markers(), nothing][0], self.dtype)

    def encode(self, values: Array, is_encoded: bool = False, as_literal: bool = False) -> Array:
        """The elements to store for the values of a variable from `accept`."""
        values = unmasked(values)
        if is_encoded or not self.attrs or not values.size:
            return from_array(values, self.dtype.numpy_dtype, as_literal)
        missing = xarray.Variable("element", values.ravel()).isnull().values.reshape(values.shape)
        if not missing.any():
            return self._store(values.ravel(), as_literal).reshape(values.shape)
        stored = np.full(values.shape, self._missing(values.dtype))
        if not missing.all():
            stored[~missing] = self._store(values[~missing], as_literal)
        return stored


def _same(a: Any, b: Any) -> bool:
    return bool(np.array_equal(a, b) or np.all((a != a) & (b != b)))
