"""Opens a year of daily netCDF-4 files as one dataset, and converts it to Zarr, beside xarray.

Each file has two shuffled and deflated float32 variables, and counts time from its own day. The
files are in the page cache. xarray converts with its defaults, and again with our chunks and codec.
We convert with the command, whose start and synced writes are timed too.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from harness import Contender, race, report
from rechunk import COMMAND, peak_of

NAMES = "tas", "psl"
# What xarray's manual advises for speed. Unlike its defaults and us, it compares no grids.
TRUSTING: dict[str, Any] = {
    "combine": "nested",
    "concat_dim": "time",
    "data_vars": "minimal",
    "coords": "minimal",
    "compat": "override",
    "join": "override",
}


def weather(day: int, steps: int, rows: int) -> xr.Dataset:
    lat, lon = np.linspace(-90, 90, rows), np.linspace(0, 360, 2 * rows, endpoint=False)
    hours = 24 * day + np.arange(steps) * (24 // steps)
    waves = np.sin(np.radians(5 * lon) - hours[:, None, None] / 99)
    smooth = 250 + np.cos(np.radians(lat))[:, None] * (50 + 7 * waves)
    random = np.random.default_rng(day)
    variables = {
        name: (("time", "lat", "lon"), random.normal(smooth, 0.1).astype("f4")) for name in NAMES
    }
    times = np.datetime64("2023-01-01", "ns") + hours.astype("m8[h]")
    return xr.Dataset(variables, {"time": times, "lat": lat, "lon": lon}, {"title": "Made up"})


def opening(pattern: str, check: Callable[[xr.Dataset], None]) -> dict[str, Contender]:
    ways: dict[str, Callable[[None], xr.Dataset]] = {
        "engine": lambda _: xr.open_dataset(pattern, engine="tensorlith", concat="time"),
        "open_mfdataset": lambda _: xr.open_mfdataset(pattern, engine="netcdf4"),
        "unchecked": lambda _: xr.open_mfdataset(pattern, engine="netcdf4", **TRUSTING),
    }
    return {name: Contender(lambda: None, run, check) for name, run in ways.items()}


def converting(
    pattern: str, target: Path, check: Callable[[xr.Dataset], None], peaks: list[float]
) -> dict[str, Contender]:
    def prepare() -> None:
        shutil.rmtree(target, ignore_errors=True)
        os.sync()

    def command(_: None) -> None:
        words = "copy", "-q", pattern, str(target), "--concat", "time", "--memory", "512M"
        with subprocess.Popen([str(COMMAND), *words]) as process:
            while process.poll() is None:
                peaks.append(peak_of(process.pid))
                time.sleep(0.01)
        assert process.returncode == 0

    command(None)
    ours = xr.open_zarr(target)[NAMES[0]].encoding

    def with_defaults(_: None) -> None:
        with xr.open_mfdataset(pattern, engine="netcdf4") as data:
            data.to_zarr(target)

    def like_ours(_: None) -> None:
        encoding = {name: {"compressors": ours["compressors"]} for name in NAMES}
        with xr.open_mfdataset(pattern, engine="netcdf4", **TRUSTING) as data:
            chunked = data.drop_encoding().chunk(time=ours["chunks"][0], lat=-1, lon=-1)
            chunked.to_zarr(target, encoding=encoding)

    def check_target(_: None) -> None:
        check(xr.open_zarr(target))

    ways = {"copy": command, "xarray and Dask": with_defaults, "same codec": like_ours}
    return {name: Contender(prepare, run, check_target) for name, run in ways.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--steps", type=int, default=4, choices=[1, 2, 4, 8, 24], help="in a day")
    parser.add_argument("--rows", type=int, default=180, help="of the grid, which is twice as wide")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="where to work; by default the temporary folder")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Consolidated metadata")
    warnings.filterwarnings("ignore", category=FutureWarning)

    def check(data: xr.Dataset) -> None:
        with data:
            assert data.sizes["time"] == args.days * args.steps
            for day in 0, args.days // 2, args.days - 1:
                part = data.isel(time=slice(day * args.steps, (day + 1) * args.steps))
                xr.testing.assert_identical(part, weather(day, args.steps, args.rows))

    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        folder, peaks = Path(name).resolve(), list[float]()
        encoding = {name: {"zlib": True, "shuffle": True, "complevel": 1} for name in NAMES}
        for day in range(args.days):
            data = weather(day, args.steps, args.rows)
            data.to_netcdf(folder / f"{day:04}.nc", engine="netcdf4", encoding=encoding)
        pattern = f"{folder}/*.nc"
        print(f"{args.days} files, {args.days * data.nbytes / 2**20:.0f} MiB of values")
        report("open", race(opening(pattern, check), args.rounds))
        contenders = converting(pattern, folder / "year.zarr", check, peaks)
        report("convert", race(contenders, args.rounds))
    print(f"peak of copy with --memory 512M: {max(peaks):.0f} MiB")


if __name__ == "__main__":
    main()
