"""Whole reads and writes of N5 and of sharded compressed_segmentation, beside TensorStore.

Both libraries keep their defaults, so writes are synced. Reads find the files in the page cache,
and both read the same files, which TensorStore wrote. A ratio above 1 means tensorlith is faster.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorlith
import tensorstore
from harness import Contender, race, report

LIBRARIES = {"tensorlith": tensorlith, "tensorstore": tensorstore}
Spec = dict[str, Any]


def microscopy(side: int) -> np.ndarray:
    """Smooth structure under noise."""
    wave = (600 * (1 + np.sin(np.arange(side) / 17))).astype("uint16")
    noise = np.random.default_rng(0).integers(0, 64, (side,) * 3, "uint16")
    return noise + wave[:, None, None] + wave[:, None] + wave


def neurons(side: int) -> np.ndarray:
    """Segments about 24 voxels across, with wavy borders and large labels."""
    at = np.arange(side)
    wave = (9 + 6 * np.sin(at / 7) + 3 * np.sin(at / 3.1)).astype(int)
    cells = (at[:, None] + wave) // 24
    labels = np.random.default_rng(0).integers(1, 2**40, (cells.max() + 1,) * 3, "uint64")
    return labels[cells[:, :, None], cells[None], cells.T[:, None]][..., None]


def n5(values: np.ndarray) -> Spec:
    metadata = {"dimensions": values.shape, "blockSize": [64] * 3, "dataType": values.dtype.name}
    return {"driver": "n5", "metadata": metadata}


def segmentation(values: np.ndarray) -> Spec:
    chunks = {"read_chunk": {"shape": [64, 64, 64, 1]}, "write_chunk": {"elements": 256**3}}
    return {
        "driver": "neuroglancer_precomputed",
        "dtype": values.dtype.name,
        "scale_metadata": {"encoding": "compressed_segmentation"},
        "schema": {"domain": {"shape": values.shape}, "chunk_layout": chunks},
    }


def compare(title: str, spec: Spec, values: np.ndarray, folder: Path, rounds: int) -> None:
    spec = {**spec, "kvstore": f"{folder.as_uri()}/"}

    def create(library: ModuleType) -> Any:
        shutil.rmtree(folder, ignore_errors=True)
        return library.open(spec, create=True).result()

    def check(found: np.ndarray) -> None:
        if not np.array_equal(found, values):
            raise SystemExit(f"{title}: the values are wrong")

    def writer(library: ModuleType) -> Contender:
        return Contender(
            lambda: create(library),
            lambda array: array.write(values).result(),
            lambda _: check(tensorstore.open(spec).result().read().result()),
        )

    def reader(library: ModuleType) -> Contender:
        return Contender(
            lambda: library.open(spec).result(), lambda array: array.read().result(), check
        )

    report(f"{title} write", race({name: writer(x) for name, x in LIBRARIES.items()}, rounds))
    create(tensorstore).write(values).result()
    report(f"{title} read", race({name: reader(x) for name, x in LIBRARIES.items()}, rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=384, help="voxels along each dimension")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch).resolve() / "array"
        for title, spec_for, make in (
            ("N5", n5, microscopy),
            ("segmentation", segmentation, neurons),
        ):
            values = np.ascontiguousarray(make(args.side))
            compare(title, spec_for(values), values, folder, args.rounds)


if __name__ == "__main__":
    main()
