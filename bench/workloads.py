"""The rows of the main table. Each says what files it needs, and what a library does with them."""

import itertools
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contender
from samples import Layout, climate, evict, labels, polynomial, scan

ZARR_READERS = ("tensorlith", "tensorstore", "zarr-python", "zarr-fused", "zarrs")
WITH_VIEWS = WITH_SYNC = ("tensorlith", "tensorstore")


@dataclass(frozen=True)
class Data:
    make: Callable[[Sequence[int]], np.ndarray]
    shape: Sequence[int]


@dataclass
class Setting:
    """What a worker process has: one library, the values (mapped), and the row's folder."""

    library: Any
    values: np.ndarray
    folder: Path

    @property
    def source(self) -> Path:
        return self.folder / "source"


@dataclass(frozen=True)
class Row:
    data: Data
    layout: Layout
    task: Callable[[Setting], Contender]
    libraries: Sequence[str] = ZARR_READERS
    extra: Callable[[Path, np.ndarray], None] = field(default=lambda folder, values: None)


def require(found: np.ndarray, expected: np.ndarray) -> None:
    same = found.shape == expected.shape and found.dtype == expected.dtype
    if not (same and all(np.array_equal(a, b) for a, b in zip(found, expected, strict=True))):
        raise SystemExit("The values are wrong")


def opened(
    s: Setting, run: Callable[[Any], Any], check: Callable[[Any], None], cold: bool = False
) -> Contender:
    """The array stays open from round to round, as it would in a program."""
    array = s.library.open(s.source)
    return Contender(lambda: evict(s.source) if cold else None, lambda _: run(array), check)


def read(index: Any = ..., cold: bool = False) -> Callable[[Setting], Contender]:
    return lambda s: opened(
        s, lambda a: s.library.read(a, index), lambda got: require(got, s.values[index]), cold
    )


def random_boxes(shape: Sequence[int], size: Sequence[int], count: int, step: int) -> list[Any]:
    size = np.minimum(size, shape).tolist()
    room = [(n - s) // step + 1 for n, s in zip(shape, size, strict=True)]
    corners = (np.random.default_rng(1).integers(0, room, (count, len(shape))) * step).tolist()
    return [tuple(slice(c, c + s) for c, s in zip(corner, size, strict=True)) for corner in corners]


def boxes(
    size: Sequence[int], count: int, step: int = 1, threads: int = 0, cold: bool = False
) -> Callable[[Setting], Contender]:
    def task(s: Setting) -> Contender:
        regions = random_boxes(s.values.shape, size, count, step)
        each = ThreadPoolExecutor(threads).map if threads else map

        def check(results: Iterable[np.ndarray]) -> None:
            for found, region in zip(results, regions, strict=True):
                require(found, s.values[region])

        return opened(s, lambda a: list(each(lambda r: s.library.read(a, r), regions)), check, cold)

    return task


def by_chunk(s: Setting) -> Contender:
    """Each chunk in turn, keeping only its first row."""
    corners = itertools.product(*(range(0, n, 256) for n in s.values.shape))
    regions = [
        tuple(slice(c, min(c + 256, n)) for c, n in zip(corner, s.values.shape, strict=True))
        for corner in corners
    ]
    return opened(
        s,
        lambda a: [s.library.read(a, region)[-1].copy() for region in regions],
        lambda got: require(np.stack(got), np.stack([s.values[r][-1] for r in regions])),
    )


# In a process of its own, so that it leaves no memory behind in the one that is measured.
COMPARE = """
import sys, tensorstore as ts
a, b = (ts.open("file://" + path).result() for path in sys.argv[1:])
slabs = [slice(z, min(z + 256, a.shape[0])) for z in range(0, a.shape[0], 256)]
sys.exit(any((a[z].read().result() != b[z].read().result()).any() for z in slabs))
"""


def stored_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def writing(s: Setting, write: Callable[[Any], None], sync: bool) -> Contender:
    """Into an empty array. Speed may not be bought with larger files."""
    target = s.folder / s.library.name

    def prepare() -> Any:
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(s.folder / "empty", target)
        return s.library.open(target, sync)

    def check(_: None) -> None:
        if subprocess.run([sys.executable, "-c", COMPARE, f"{target}/", f"{s.source}/"]).returncode:
            raise SystemExit("The values are wrong")
        if s.library.name == "tensorlith" and stored_bytes(target) > 1.1 * stored_bytes(s.source):
            raise SystemExit("The files are larger than TensorStore's")
        shutil.rmtree(target)

    return Contender(prepare, write, check)


def write(sync: bool = False) -> Callable[[Setting], Contender]:
    def task(s: Setting) -> Contender:
        values = np.array(s.values)
        return writing(s, lambda array: array.__setitem__(..., values), sync)

    return task


def copy(s: Setting) -> Contender:
    source = s.library.open(s.source)
    return writing(s, lambda target: s.library.copy(source, target), False)


def transposed(s: Setting) -> Contender:
    return opened(s, lambda a: a.T.read().result(), lambda got: require(got.T, s.values))


def downsampled(method: str) -> Callable[[Setting], Contender]:
    def task(s: Setting) -> Contender:
        return opened(
            s,
            lambda a: s.library.module.downsample(a, [2, 2, 2], method).read().result(),
            lambda got: require(got, np.load(s.folder / "expected.npy", mmap_mode="r")),
        )

    return task


def keep_downsampled(method: str) -> Callable[[Path, np.ndarray], None]:
    def extra(folder: Path, values: np.ndarray) -> None:
        import tensorstore as ts

        view = ts.downsample(ts.array(values), [2, 2, 2], method)
        np.save(folder / "expected.npy", view.read().result())

    return extra


def keep_tensor(folder: Path, values: np.ndarray) -> None:
    from safetensors.numpy import save_file

    save_file({"values": values}, folder / "source.safetensors")


def points(s: Setting) -> Contender:
    at = tuple(np.random.default_rng(1).integers(0, s.values.shape, (100_000, s.values.ndim)).T)
    return opened(
        s,
        lambda a: s.library.read_points(a, at),
        lambda got: require(got[None], s.values[at][None]),
    )


def cast(s: Setting) -> Contender:
    return opened(
        s,
        lambda a: s.library.read_as(a, "float32"),
        lambda got: require(got, s.values.astype("float32")),
    )


def many_arrays(folder: Path, values: np.ndarray) -> None:
    for number in range(1000):
        shutil.copytree(folder / "empty", folder / "many" / str(number))


def open_many(s: Setting) -> Contender:
    paths = list((s.folder / "many").iterdir())
    return Contender(
        lambda: None,
        lambda _: [s.library.open(path).shape for path in paths],
        lambda shapes: require(np.array(shapes), np.array([s.values.shape] * 1000)),
    )


def program(
    command: Callable[[Setting], list[str]], expected: Callable[[Setting], str]
) -> Callable[[Setting], Contender]:
    def task(s: Setting) -> Contender:
        def check(output: str) -> None:
            if expected(s) not in output:
                raise SystemExit(f"Unexpected output: {output}")

        return Contender(
            lambda: command(s), lambda words: subprocess.check_output(words, text=True), check
        )

    return task


def importing(s: Setting) -> list[str]:
    module = s.library.name.removesuffix("-python")
    return [sys.executable, "-c", f"import {module}; print({module}.__name__)"]


def describing(s: Setting) -> list[str]:
    """The peers have no command for it, so they get the shortest program."""
    if s.library.name == "tensorlith":
        return [shutil.which("tensorlith") or "tensorlith", "info", str(s.source)]
    source = {
        "tensorstore": f"import tensorstore; print(tensorstore.open('file://{s.source}/').result())",
        "zarr-python": f"import zarr; print(zarr.open('{s.source}').info)",
    }
    return [sys.executable, "-c", source[s.library.name]]


SCAN = Data(scan, (256, 512, 1024))
SLAB = Data(scan, (64, 512, 1024))
TINY = Data(scan, (64, 64, 64))
PUBLIC = Data(polynomial, (1024, 1024, 1024))
CLIMATE = Data(climate, (1460, 180, 360))
LABELS = Data(labels, (256, 512, 512))
CUBE, SHARD, INNER = [128] * 3, [256] * 3, [32] * 3
PUBLIC_LAYOUTS = {
    "raw": Layout(SHARD),
    "compressed": Layout(SHARD, "zstd 0"),
    "sharded": Layout(SHARD, "zstd 0", [64] * 3),
}
WITHOUT_ZARRS = ZARR_READERS[:4]  # It fails on F order.
PACKAGES = ZARR_READERS[:3]  # A pipeline has no start-up of its own.

ROWS = {
    **{
        f"read {codec}": Row(SCAN, Layout(CUBE, codec), read())
        for codec in ("raw", "zstd", "blosc", "gzip")
    },
    "read sharded": Row(SCAN, Layout(SHARD, "zstd", INNER), read()),
    "read tiny chunks": Row(SCAN, Layout([16, 32, 32], "blosc"), read()),
    "read 500 inner chunks": Row(SCAN, Layout(SHARD, "blosc", INNER), boxes(INNER, 500, 32)),
    "read 8 planes": Row(SCAN, Layout(CUBE, "blosc"), boxes([1, 512, 1024], 8)),
    "read 200 unaligned windows": Row(
        SCAN,
        Layout([16, 256, 256]),
        boxes([4, 100, 100], 200),
        (*ZARR_READERS, "safetensors"),
        extra=keep_tensor,
    ),
    "read transposed": Row(SCAN, Layout(CUBE), transposed, WITH_VIEWS),
    "downsample by mean": Row(
        SCAN, Layout(CUBE, "blosc"), downsampled("mean"), WITH_VIEWS, extra=keep_downsampled("mean")
    ),
    **{
        f"write {codec}": Row(SCAN, Layout(CUBE, codec), write())
        for codec in ("raw", "zstd", "gzip")
    },
    "write sharded": Row(SCAN, Layout(SHARD, "blosc", INNER), write()),
    "cold read": Row(SCAN, Layout(CUBE, "blosc"), read(cold=True)),
    "cold read of 500 inner chunks": Row(
        SCAN, Layout(SHARD, "blosc", INNER), boxes(INNER, 500, 32, cold=True)
    ),
    "durable write, large chunks": Row(SCAN, Layout(CUBE, "blosc"), write(sync=True), WITH_SYNC),
    "durable write, small chunks": Row(
        SLAB, Layout([16, 32, 32], "blosc"), write(sync=True), WITH_SYNC
    ),
    **{
        f"1024³ {name}, {verb}": Row(PUBLIC, layout, task)
        for name, layout in PUBLIC_LAYOUTS.items()
        for verb, task in {"read": read(), "read by chunk": by_chunk, "copy": copy}.items()
    },
    "read one huge raw chunk": Row(SCAN, Layout(SCAN.shape), read()),
    "read one huge blosc chunk": Row(SCAN, Layout(SCAN.shape, "blosc"), read()),
    "read one huge zstd chunk": Row(SCAN, Layout(SCAN.shape, "zstd"), read()),
    "read Zarr v2 in F order": Row(SCAN, Layout(CUBE, fortran=True), read(), WITHOUT_ZARRS),
    "read one point's time series": Row(
        CLIMATE, Layout([10, 180, 360], "zstd"), read((slice(None), slice(40, 41), 50))
    ),
    "read 100,000 points": Row(SCAN, Layout([64] * 3, "blosc"), points),
    "read with strides": Row(SCAN, Layout(CUBE, "blosc"), read((slice(None, None, 3),) * 3)),
    "read as float32": Row(SCAN, Layout(CUBE, "blosc"), cast),
    "downsample by mode": Row(
        LABELS,
        Layout([64] * 3, "zstd"),
        downsampled("mode"),
        WITH_VIEWS,
        extra=keep_downsampled("mode"),
    ),
    "crops from 4 threads": Row(
        SCAN, Layout(SHARD, "blosc", INNER), boxes([48] * 3, 400, threads=4)
    ),
    "open 1,000 arrays": Row(TINY, Layout(INNER, "zstd"), open_many, extra=many_arrays),
    "import": Row(TINY, Layout(INNER), program(importing, lambda s: s.library.name[:4]), PACKAGES),
    "describe from a shell": Row(
        TINY, Layout(INNER), program(describing, lambda s: "16"), PACKAGES
    ),
}
