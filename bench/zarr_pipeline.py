"""Reads and writes a sharded array through zarr-python, with each codec pipeline.

The array is that of `run.py`: a noisy uint16 volume in shards of 256³ with chunks of 32³. The files
are in the page cache, and no pipeline syncs its writes.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from harness import Contender, race, report
from libraries import PIPELINES as PEERS
from samples import Layout, scan

PIPELINES = {
    "tensorlith": "tensorlith.zarr.Pipeline",
    "zarr-python": "zarr.core.codec_pipeline.BatchedCodecPipeline",
    **PEERS,
}


def with_each(steps: Contender) -> dict[str, Contender]:
    """An array keeps the pipeline under which it was opened; a shard's codec looks it up again."""

    def configured(pipeline: str, step: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            with zarr.config.set({"codec_pipeline.path": pipeline}):
                return step(*arguments)

        return run

    return {
        name: Contender(configured(path, steps.prepare), configured(path, steps.run), steps.check)
        for name, path in PIPELINES.items()
    }


def reading(path: Path, values: Any, keys: Sequence[Any]) -> dict[str, Contender]:
    def check(parts: list[Any]) -> None:
        for part, key in zip(parts, keys, strict=True):
            assert np.array_equal(part, values[key])

    return with_each(
        Contender(lambda: zarr.open_array(path, mode="r"), lambda a: [a[k] for k in keys], check)
    )


def writing(path: Path, values: Any, keys: Sequence[Any], layout: Layout) -> dict[str, Contender]:
    def prepare() -> Any:
        shutil.rmtree(path, ignore_errors=True)
        layout.create(path, values)
        return zarr.open_array(path)

    def run(array: Any) -> None:
        for key in keys:
            array[key] = values[key]

    def check(_: None) -> None:
        assert np.array_equal(zarr.open_array(path)[...], values)

    return with_each(Contender(prepare, run, check))


def crops(side: int, extent: int, count: int) -> list[Any]:
    corners = np.random.default_rng(1).integers(0, side - extent + 1, (count, 3)).tolist()
    return [tuple(slice(at, at + extent) for at in corner) for corner in corners]


def compare(folder: Path, values: Any, codec: str, chunk: int, rounds: int) -> None:
    side, sharded = len(values), Layout([256] * 3, codec, [chunk] * 3)
    shards, small, new = (folder / name for name in ("shards", "small", "new"))
    corner = values[:64, :64, :64]
    sharded.create(shards, values).write(values).result()
    Layout([16] * 3, codec).create(small, corner).write(corner).result()
    slabs = [slice(at, at + 64) for at in range(0, side, 64)]
    races = {
        "read all": reading(shards, values, [...]),
        "read 50 crops": reading(shards, values, crops(side, 96, 50)),
        "write all": writing(new, values, [...], sharded),
        "write in slabs": writing(new, values, slabs, sharded),
        "read 200 elements": reading(shards, values, crops(side, 1, 200)),
        "the same, no shards": reading(small, corner, crops(64, 1, 200)),
    }
    for title, contenders in races.items():
        report(f"{codec}, {title}", race(contenders, rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=512, help="of the volume; at least 256")
    parser.add_argument("--chunk", type=int, default=32, help="side of a chunk in a shard")
    parser.add_argument("--codecs", nargs="+", default=["blosc", "zstd"], help="or raw, gzip")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where to work; by default the temporary folder")
    args = parser.parse_args()
    values = scan([args.side] * 3)
    for codec in args.codecs:
        with tempfile.TemporaryDirectory(dir=args.folder) as name:
            compare(Path(name).resolve(), values, codec, args.chunk, args.rounds)


if __name__ == "__main__":
    main()
