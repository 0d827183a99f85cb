"""Batches of small random crops: `read_many` beside one read for each crop, in both libraries.

The files are in the page cache, and making the views is timed too. A ratio above 1 means that
`read_many` is faster.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorlith
import tensorstore
from harness import Contender, race, report


def one_by_one(views: list[Any]) -> np.ndarray:
    return np.stack([read.result() for read in [view.read() for view in views]])


def compare(folder: Path, codecs: list[str], side: int, count: int, rounds: int) -> None:
    random = np.random.default_rng(0)
    values = random.integers(0, 64, (side, side), "uint8")
    grid = {"name": "regular", "configuration": {"chunk_shape": [128, 128]}}
    spec = {"driver": "zarr3", "kvstore": f"{folder.as_uri()}/"}
    new = spec | {"metadata": {"chunk_grid": grid, "codecs": codecs}}
    tensorlith.create(new, dtype="uint8", shape=values.shape).result()[...] = values
    corners = random.integers(0, side - 32, (count, 2)).tolist()
    crops = [np.s_[y : y + 32, x : x + 32] for y, x in corners]

    def check(found: np.ndarray) -> None:
        if not np.array_equal(found, [values[crop] for crop in crops]):
            raise SystemExit("the values are wrong")

    def reader(library: Any, gather: Any) -> Contender:
        array = library.open(spec).result()
        return Contender(lambda: array, lambda a: gather([a[crop] for crop in crops]), check)

    contenders = {
        "read_many": reader(tensorlith, lambda views: tensorlith.read_many(views).result()),
        "tensorlith": reader(tensorlith, one_by_one),
        "tensorstore": reader(tensorstore, one_by_one),
    }
    report(f"{count} crops, {codecs[-1]}", race(contenders, rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    for codecs in ["bytes"], ["bytes", "zstd"]:
        with tempfile.TemporaryDirectory() as scratch:
            size = (512, 100) if args.small else (4096, 4096)
            compare(Path(scratch).resolve(), codecs, *size, args.rounds)


if __name__ == "__main__":
    main()
