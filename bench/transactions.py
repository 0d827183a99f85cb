"""What transactions cost and save on local files, with every write synced.

In the first rows a ratio above 1 means that the atomic commit is faster than the plain write.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorlith
import tensorstore
from harness import Contender, race, report


def files_written() -> int:
    name = "/tensorstore/kvstore/file/write"
    return int(
        tensorlith.experimental_collect_matching_metrics(name, True)[0]["values"][0]["value"]
    )


def writer(
    library: ModuleType,
    folder: Path,
    values: np.ndarray,
    layout: dict[str, Any],
    run: Callable[[Any], None],
) -> Contender:
    """Overwrites an array that exists."""
    spec = {"driver": "zarr3", "kvstore": f"{folder.as_uri()}/"}

    def prepare() -> Any:
        shutil.rmtree(folder, ignore_errors=True)
        options = {"dtype": values.dtype, "shape": values.shape}
        array = library.open(
            spec, create=True, chunk_layout=library.ChunkLayout(**layout), **options
        ).result()
        array.write(1).result()
        return array

    def check(_: None) -> None:
        if not np.array_equal(tensorstore.open(spec).result().read().result(), values):
            raise SystemExit("The values are wrong")

    return Contender(prepare, run, check)


def overwrite(folder: Path, side: int, rounds: int) -> None:
    values = np.random.default_rng(0).integers(2, 60000, (4 * side, 8 * side, 8 * side), "uint16")
    layout = {"chunk_shape": [side] * 3}

    def atomic(array: Any) -> None:
        with tensorlith.Transaction(atomic=True) as txn:
            array.with_transaction(txn).write(values).result()

    def plain(array: Any) -> None:
        array.write(values).result()

    contenders = {
        "atomic": writer(tensorlith, folder, values, layout, atomic),
        "plain": writer(tensorlith, folder, values, layout, plain),
        "tensorstore": writer(tensorstore, folder, values, layout, plain),
    }
    report(f"256 chunks of {2 * side**3 >> 10} KiB", race(contenders, rounds))


def planes(folder: Path, side: int, rounds: int) -> None:
    values = np.random.default_rng(0).integers(2, 60000, (side,) * 3, "uint16")
    layout = {"write_chunk_shape": [side] * 3, "read_chunk_shape": [side // 8] * 3}
    stored: dict[str, int] = {}

    def in_transaction(library: ModuleType) -> Callable[[Any], None]:
        def run(array: Any) -> None:
            before = files_written()
            with library.Transaction() as txn:
                for z, plane in enumerate(values):
                    array.with_transaction(txn)[z] = plane
            stored[library.__name__] = files_written() - before

        return run

    def as_futures(array: Any) -> None:
        before = files_written()
        for write in [array[z].write(plane) for z, plane in enumerate(values)]:
            write.result()
        stored["futures"] = files_written() - before

    contenders = {
        "transaction": writer(tensorlith, folder, values, layout, in_transaction(tensorlith)),
        "futures": writer(tensorlith, folder, values, layout, as_futures),
        "tensorstore": writer(tensorstore, folder, values, layout, in_transaction(tensorstore)),
    }
    report(f"a shard in {side} planes", race(contenders, rounds))
    print(
        f"  stored {stored['tensorlith']} time(s) in a transaction, {stored['futures']} as futures"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only to see that it runs")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch).resolve() / "array"
        for side in (8,) if args.small else (16, 48, 80):
            overwrite(folder, side, args.rounds)
        planes(folder, 32 if args.small else 256, args.rounds)


if __name__ == "__main__":
    main()
