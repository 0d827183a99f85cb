"""Opens and loads a dataset of 20 float32 variables, with our xarray engine and `xr.open_zarr`.

Each variable has 365 x 180 x 360 values, a chunk a day and xarray's default codecs. xarray wrote
the files, and they are in the page cache. A ratio above 1 means tensorlith is faster.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from harness import Contender, race, report
from libraries import PIPELINES


def field(number: int, days: int) -> np.ndarray:
    """Seasons and latitudes under noise."""
    season = 10 * np.sin(np.arange(days, dtype="f4") / 58)[:, None, None]
    latitude = 30 * np.sin(np.arange(180, dtype="f4") / 57)[:, None]
    return 260 + season + latitude + np.random.default_rng(number).random((days, 180, 360), "f4")


def write(path: Path, variables: int, days: int, version: int) -> None:
    time = np.arange("2021-01-01", days, dtype="M8[D]").astype("M8[ns]")
    coords = {"time": time, "lat": np.arange(180) - 89.5, "lon": np.arange(360) + 0.5}
    for number in range(variables):
        data = xr.Dataset({f"v{number}": (tuple(coords), field(number, days))}, coords)
        encoding = {f"v{number}": {"chunks": (1, 180, 360)}}
        data.to_zarr(path, mode="a", encoding=encoding, zarr_format=version)


def compare(path: Path, variables: int, days: int, version: int, rounds: int) -> None:
    def check(data: xr.Dataset) -> None:
        if not all(np.array_equal(data[f"v{n}"], field(n, days)) for n in range(variables)):
            raise SystemExit("the values are wrong")

    def loading(open_it: Callable[..., xr.Dataset], **options: object) -> Contender:
        return Contender(lambda: None, lambda _: open_it(path, **options).load(), check)

    def load_fused(path: Path, **options: object) -> xr.Dataset:
        with zarr.config.set({"codec_pipeline.path": PIPELINES["zarr-fused"]}):
            return xr.open_zarr(path, **options).load()

    contenders = {
        "tensorlith": loading(xr.open_dataset, engine="tensorlith"),
        "open_zarr": loading(xr.open_zarr),
        "open_zarr without Dask": loading(xr.open_zarr, chunks=None),
        "open_zarr fused, without Dask": loading(load_fused, chunks=None),
    }
    report(f"Zarr v{version}", race(contenders, rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="2 variables of 30 days")
    parser.add_argument("--versions", type=int, nargs="+", default=[3, 2], help="of Zarr")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Consolidated metadata")
    size = (2, 30) if args.small else (20, 365)
    for version in args.versions:
        with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
            path = Path(scratch) / "year.zarr"
            write(path, *size, version)
            compare(path, *size, version, args.rounds)


if __name__ == "__main__":
    main()
