"""Opening and slicing a safetensors file that is in the page cache, beside that library.

Each result is a NumPy array that owns its memory. A ratio above 1 means tensorlith is faster.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorlith
from harness import Contender, race, report
from safetensors import safe_open
from safetensors.numpy import save_file


def contender(run: Callable[[], list[Any]], expected: list[Any]) -> Contender:
    def check(results: list[Any]) -> None:
        assert all(np.array_equal(a, b) for a, b in zip(results, expected, strict=True))

    return Contender(lambda: None, lambda _: run(), check)


def compare_slices(title: str, path: Path, values: Any, regions: list[Any], rounds: int) -> None:
    save_file({"w": values}, path)
    time.sleep(0.1)  # A file that has only just been written is not mapped.
    ours, theirs = tensorlith.open_group(path).result()["w"], safe_open(path, "np").get_slice("w")
    expected = [values[region] for region in regions]
    runs = {
        "tensorlith": lambda: [ours[region].read().result() for region in regions],
        "safetensors": lambda: [theirs[region] for region in regions],
    }
    report(title, race({name: contender(run, expected) for name, run in runs.items()}, rounds))


def compare_opening(path: Path, count: int, rounds: int) -> None:
    tensors = {f"model.layers.{i:05}.bias": np.full(64, i, "float32") for i in range(count)}
    save_file(tensors, path)

    def ours() -> list[Any]:
        return [array.read().result() for array in tensorlith.open_group(path).result().values()]

    def theirs() -> list[Any]:
        file = safe_open(path, "np")
        return [file.get_tensor(name) for name in tensors]

    expected = list(tensors.values())
    runs = {"tensorlith": contender(ours, expected), "safetensors": contender(theirs, expected)}
    report(f"{count} tiny tensors", race(runs, rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="a tenth of the size, to try it out")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    args = parser.parse_args()
    scale, random = 10 if args.small else 1, np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        path = Path(scratch) / "model.safetensors"
        matrix = random.random((50000 // scale, 768), "float32")
        for title, region in (("1/8 of the columns", np.s_[:, 96:192]), ("all", np.s_[:, :])):
            compare_slices(title, path, matrix, [region], args.rounds)
        volume = random.integers(0, 4000, (250 // scale, 512, 1024), "uint16")
        corners = random.integers(0, np.subtract(volume.shape, (4, 100, 100)), (200, 3)).tolist()
        windows = [np.s_[z : z + 4, y : y + 100, x : x + 100] for z, y, x in corners]
        compare_slices("200 windows", path, volume, windows, args.rounds)
        compare_opening(path, 5000 // scale, args.rounds)


if __name__ == "__main__":
    main()
