"""Opens and reads OME-TIFF, ImageJ and folders of slices, beside tifffile.

The files are in the page cache. tifffile may use a thread for each core.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorlith as ts
import tifffile
from harness import Clock, Contender, race, report

LAYOUTS: dict[str, dict[str, Any]] = {
    "ImageJ": {"imagej": True, "byteorder": ">"},
    "OME, uncompressed": {"ome": True},
    "OME, LZW rows": {"ome": True, "compression": "lzw", "rowsperstrip": 1},
    "OME, deflate strips": {"ome": True, "compression": "zlib", "predictor": True},
    "OME, zstd tiles": {"ome": True, "compression": "zstd", "tile": (256, 256)},
}


def cells(planes: int, side: int) -> Any:
    """Smooth blobs with shot noise."""
    waves = np.sin(np.linspace(0, 40, side)) ** 2
    brightness = 100 + 900 * np.outer(waves, waves)
    random = np.random.default_rng(0)
    return np.stack([random.poisson(brightness).astype("u2") for _ in range(planes)])


def compare(
    title: str, source: Path, theirs: Callable[[], Any], values: Any, rounds: int, clock: Clock
) -> None:
    def check(got: Any) -> None:
        assert np.array_equal(got, values)

    ways: dict[str, Callable[[None], Any]] = {
        "tensorlith": lambda _: ts.open(source).result().read().result(),
        "tifffile": lambda _: theirs(),
    }
    contenders = {name: Contender(lambda: None, run, check) for name, run in ways.items()}
    report(title, race(contenders, rounds, clock))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planes", type=int, default=128)
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="compare CPU time, not wall time")
    args = parser.parse_args()
    values, workers = cells(args.planes, args.side), os.cpu_count()
    timing = args.rounds, time.process_time if args.cpu else time.perf_counter
    print(f"{args.planes} planes, {values.nbytes / 2**20:.0f} MiB")
    with tempfile.TemporaryDirectory() as name:
        file, folder = Path(name, "a.tif"), Path(name, "slices")
        for title, options in LAYOUTS.items():
            tifffile.imwrite(file, values, metadata={"axes": "ZYX"}, **options)
            compare(title, file, lambda: tifffile.imread(file, maxworkers=workers), values, *timing)
        folder.mkdir()
        for z, plane in enumerate(values):
            tifffile.imwrite(folder / f"z{z}.tif", plane)
        pattern = f"{folder}/*.tif"
        compare(
            "slices", folder, lambda: tifffile.imread(pattern, ioworkers=workers), values, *timing
        )


if __name__ == "__main__":
    main()
