"""Summarises a stored Zarr array with tensorlith, with NumPy on all of it, and with Dask."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import tensorlith
import zarr
from harness import Contender, race, report

ALL = ("min", "max", "mean", "std")
BINS, RANGE = 64, (1000, 3000)

# The type, the chunks, the dimensions to reduce and the measures.
ROWS: dict[str, tuple[str, tuple[int, ...], tuple[int, ...] | None, tuple[str, ...]]] = {
    "uint16, with a histogram": ("uint16", (64, 128, 128), None, (*ALL, "histogram")),
    "uint16, maximum projection": ("uint16", (64, 128, 128), (0,), ("max",)),
    "float32 with NaN, overall": ("float32", (1, 512, 1024), None, ALL),
    "float32 with NaN, over time": ("float32", (1, 512, 1024), (0,), ALL),
    "float32 with NaN, over space": ("float32", (1, 512, 1024), (1, 2), ALL),
}


def volume(dtype: str, planes: int) -> np.ndarray:
    z, y, x = (axis.astype("float32") for axis in np.ogrid[:planes, :512, :1024])
    smooth = 2000 + 900 * np.sin(z / 37) * np.cos(y / 53) * np.sin(x / 71)
    data = (smooth + np.random.default_rng(1).integers(0, 16, smooth.shape, "u1")).astype(dtype)
    if data.dtype.kind == "f":
        data[1::2, :100, :300] = np.nan
    return data


def by_library(library: Any, data: Any, axes: Any, measures: tuple[str, ...]) -> list[Any]:
    prefix = "nan" if data.dtype.kind == "f" else ""
    return [
        library.histogram(data, BINS, RANGE)[0]
        if name == "histogram"
        else getattr(library, prefix + name)(data, axes)
        for name in measures
    ]


def by_numpy(path: str, axes: Any, measures: tuple[str, ...]) -> list[Any]:
    return by_library(np, zarr.open_array(path)[...], axes, measures)


def by_dask(path: str, axes: Any, measures: tuple[str, ...]) -> list[Any]:
    return list(dask.compute(*by_library(da, da.from_zarr(path), axes, measures)))


def by_tensorlith(path: str, axes: Any, measures: tuple[str, ...]) -> list[Any]:
    bins: dict[str, Any] = {"bins": BINS, "range": RANGE} if "histogram" in measures else {}
    found = tensorlith.stats(path, axes, measures=measures, **bins)
    return [found[name] for name in measures]


def check(expected: list[Any], got: list[Any]) -> None:
    """NumPy and Dask add float32 in float32."""
    for wanted, value in zip(expected, got, strict=True):
        np.testing.assert_allclose(value, wanted, rtol=1e-3, atol=1e-3)


def contender(run: Callable[..., list[Any]], expected: list[Any], *arguments: Any) -> Contender:
    return Contender(lambda: arguments, lambda given: run(*given), partial(check, expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planes", type=int, default=128, help="of 512 x 1024 elements")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--codec", choices=["zstd", "none"], default="zstd")
    parser.add_argument("--cpu", action="store_true", help="measure processor time")
    options = parser.parse_args()
    runs = {"tensorlith": by_tensorlith, "NumPy": by_numpy, "Dask": by_dask}
    clock = time.process_time if options.cpu else time.perf_counter
    for title, (dtype, chunks, axes, measures) in ROWS.items():
        with tempfile.TemporaryDirectory() as path:
            data = volume(dtype, options.planes)
            codec: Any = None if options.codec == "none" else "auto"
            zarr.create_array(path, data=data, chunks=chunks, compressors=codec)
            expected = by_library(np, data, axes, measures)
            contenders = {
                name: contender(run, expected, path, axes, measures) for name, run in runs.items()
            }
            report(title, race(contenders, options.rounds, clock))


if __name__ == "__main__":
    main()
