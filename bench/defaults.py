"""Creates, writes, opens and reads an array with each library's default chunks and codec.

tensorlith syncs what it writes and stores a checksum, and zarr-python does neither, so tensorlith
also runs without syncing. The small arrays are real, from the sample data of scikit-image and Iris.
The large ones are synthetic, except the tensor that --model gives.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import iris_sample_data
import netCDF4
import numpy as np
import skimage.data
import tensorlith as ts
import zarr
from harness import Contender, race
from safetensors.numpy import load_file
from samples import climate, labels, scan
from workloads import require, stored_bytes


def field(file: str, name: str) -> np.ndarray:
    with netCDF4.Dataset(Path(iris_sample_data.path) / file) as dataset:
        dataset.set_auto_maskandscale(False)
        return np.ascontiguousarray(dataset[name][:])


def weights(dtype: str) -> np.ndarray:
    return (0.02 * np.random.default_rng(0).standard_normal((4096, 5504), "float32")).astype(dtype)


def largest_tensor(file: Path) -> np.ndarray:
    return max(load_file(file).values(), key=lambda tensor: tensor.nbytes)


ROWS: dict[str, Callable[[], np.ndarray]] = {
    "image, synthetic": lambda: scan((100, 600, 800)),
    "image of a retina": skimage.data.retina,
    "image of the sky": skimage.data.hubble_deep_field,
    "labels, synthetic": lambda: labels((150, 400, 400)),
    "climate, synthetic": lambda: climate((365, 180, 360)),
    "climate, air temperature": lambda: field("A1B_north_america.nc", "air_temperature"),
    "climate, sea temperature": lambda: field("ostia_monthly.nc", "surface_temperature"),
    "weights, synthetic": lambda: weights("float32"),
    "half weights, synthetic": lambda: weights("float16"),
}


def by_tensorlith(path: Path, values: np.ndarray, context: ts.Context | None = None) -> np.ndarray:
    ts.create(path, dtype=values.dtype, shape=values.shape, context=context).result()[...] = values
    return ts.open(path).result().read().result()


def by_zarr(path: Path, values: np.ndarray) -> np.ndarray:
    zarr.create_array(path, dtype=values.dtype, shape=values.shape)[...] = values
    return np.asarray(zarr.open_array(path)[...])


RUNS: dict[str, Callable[[Path, np.ndarray], np.ndarray]] = {
    "synced": by_tensorlith,
    "unsynced": partial(by_tensorlith, context=ts.Context({"file_io_sync": False})),
    "zarr-python": by_zarr,
}


def measure(title: str, values: np.ndarray, folder: Path, rounds: int, cpu: bool) -> None:
    numbers = itertools.count()

    def fresh(name: str) -> Path:
        shutil.rmtree(folder / name, ignore_errors=True)
        return folder / name / str(next(numbers))

    contenders = {
        name: Contender(
            partial(fresh, name), partial(run, values=values), partial(require, expected=values)
        )
        for name, run in RUNS.items()
    }
    times = race(contenders, rounds, time.process_time if cpu else time.perf_counter)
    cells = [title, values.dtype.name, f"{values.nbytes / 2**20:.0f}"]
    cells.append(f"{1000 * statistics.median(times['synced']):.1f}")
    for name in "synced", "unsynced":
        pairs = zip(times["zarr-python"], times[name], strict=True)
        cells.append(f"{statistics.median(theirs / own for theirs, own in pairs):.2f}")
    cells.append(f"{stored_bytes(folder / 'synced') / stored_bytes(folder / 'zarr-python'):.2f}")
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the rows' names")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", type=Path, help="a safetensors file, for a row of real weights")
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    parser.add_argument("--cpu", action="store_true", help="measure processor time")
    args = parser.parse_args()
    rows = dict(ROWS)
    if args.model:
        rows["weights of a model"] = partial(largest_tensor, args.model)
    heads = ["Values", "Type", "MiB", "ms", "Ratio", "Without syncing", "Our size / zarr-python's"]
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for title, make in rows.items():
        if args.only in title:
            with tempfile.TemporaryDirectory(dir=args.folder) as folder:
                measure(title, make(), Path(folder), args.rounds, args.cpu)


if __name__ == "__main__":
    main()
