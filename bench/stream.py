"""Records camera frames as sharded OME-Zarr, beside acquire-zarr.

Both get the same frames one at a time, and the same chunks, shards, codec and number of levels.
Neither syncs, since acquire-zarr cannot; --synced makes ours do so. acquire-zarr runs with the
number of threads that was fastest in a trial of that case. "written" is the bytes that our process
wrote, over those that are stored.
"""

import argparse
import functools
import os
import shutil
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import acquire_zarr as aqz
import numpy as np
import tensorlith
import zarr
from harness import Contender, race, time_once

MIB = 2**20
Frames = list[np.ndarray[Any, Any]]


@dataclass
class Layout:
    axes: str
    side: int
    chunks: tuple[int, int, int]
    shards: tuple[int, int, int]
    levels: int

    def length(self, frames: Frames) -> int | None:
        """A movie grows. A stack has a known depth, without which acquire-zarr cannot halve it."""
        return len(frames) if self.axes == "zyx" else None


LAYOUTS = {
    "512 movie": Layout("tyx", 512, (1, 256, 256), (64, 512, 512), 1),
    "2048 movie": Layout("tyx", 2048, (1, 512, 512), (16, 2048, 2048), 1),
    "2048 movie, 3 levels": Layout("tyx", 2048, (1, 512, 512), (16, 2048, 2048), 3),
    "1024 stack": Layout("zyx", 1024, (32, 64, 64), (64, 1024, 1024), 1),
    "1024 stack, 3 levels": Layout("zyx", 1024, (16, 128, 128), (64, 1024, 1024), 3),
}
CODECS = ["none", "blosc-lz4", "blosc-zstd", "zstd"]


def camera_frames(side: int) -> Frames:
    """Shot noise over an offset and smooth structure. Together they exceed a core's cache."""
    random = np.random.default_rng(0)
    wave = np.sin(np.arange(side) / 40) ** 2
    signal = 20 + 600 * np.outer(wave, wave)
    count = max(32 * MIB // (2 * side * side), 5)
    return [(100 + random.poisson(signal)).astype("uint16") for _ in range(count)]


def our_codec(codec: str) -> dict[str, Any]:
    """Without the checksums that are our default."""
    chain: list[Any] = [{"name": "bytes", "configuration": {"endian": "little"}}]
    if codec == "zstd":
        chain.append({"name": "zstd", "configuration": {"level": 1, "checksum": False}})
    elif codec != "none":
        settings = {"cname": codec.removeprefix("blosc-"), "clevel": 1, "shuffle": "shuffle"}
        chain.append({"name": "blosc", "configuration": settings | {"typesize": 2}})
    return {"driver": "zarr3", "codecs": chain}


def their_codec(codec: str) -> Any:
    if codec == "none":
        return None
    is_blosc = codec != "zstd"
    return aqz.CompressionSettings(
        compressor=aqz.Compressor.BLOSC1 if is_blosc else aqz.Compressor.ZSTD,
        codec=getattr(aqz.CompressionCodec, codec.upper().replace("-", "_")),
        level=1,
        shuffle=int(is_blosc),
    )


def bytes_written() -> int:
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["wchar"])


def record_ours(layout: Layout, codec: str, frames: Frames, synced: bool, path: Path) -> Path:
    with tensorlith.ImageWriter(
        path,
        dtype="uint16",
        axes=layout.axes,
        shape=[layout.length(frames), layout.side, layout.side],
        chunks=layout.chunks,
        shards=layout.shards,
        levels=layout.levels,
        codec=our_codec(codec),
        context=tensorlith.Context({"file_io_sync": synced}),
    ) as writer:
        for frame in frames:
            writer.append(frame)
    return path


def record_theirs(layout: Layout, codec: str, frames: Frames, threads: int, path: Path) -> Path:
    dimensions = [
        aqz.Dimension(
            name=name,
            kind=aqz.DimensionType.TIME if name == "t" else aqz.DimensionType.SPACE,
            array_size_px=layout.side if name in "yx" else layout.length(frames) or 0,
            chunk_size_px=chunk,
            shard_size_chunks=shard // chunk,
        )
        for name, chunk, shard in zip(layout.axes, layout.chunks, layout.shards, strict=True)
    ]
    array = aqz.ArraySettings(
        dimensions=dimensions, data_type=np.uint16, compression=their_codec(codec), is_ngff=True
    )
    if layout.levels > 1:
        array.downsampling_method = aqz.DownsamplingMethod.MEAN
        array.max_levels = layout.levels - 1
    settings = aqz.StreamSettings(store_path=str(path), arrays=[array], max_threads=threads)
    stream = aqz.ZarrStream(settings)
    for frame in frames:
        stream.append(frame)
    stream.close()
    return path


def check(layout: Layout, frames: Frames, path: Path) -> None:
    levels = dict(zarr.open_group(path, mode="r").arrays())
    first = levels["0"]
    assert (first.chunks, first.shards) == (layout.chunks, layout.shards)
    assert (len(levels), first.shape[0]) == (layout.levels, len(frames))
    for index in (0, len(frames) // 2, len(frames) - 1):
        assert np.array_equal(first[index], frames[index])


def stored_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def compare(name: str, codec: str, distinct: Frames, path: Path, args: argparse.Namespace) -> None:
    layout = LAYOUTS[name]
    frames = [distinct[i % len(distinct)] for i in range(args.mib * MIB // distinct[0].nbytes)]
    clock = time.process_time if args.cpu else time.perf_counter

    def prepare() -> Path:
        shutil.rmtree(path, ignore_errors=True)
        return path

    def contender(record: Any, setting: int) -> Contender:
        run = functools.partial(record, layout, codec, frames, setting)
        return Contender(prepare, run, functools.partial(check, layout, frames))

    cores = len(os.sched_getaffinity(0))
    threads = min(
        sorted({1, max(cores // 2, 1), cores, cores + 1, 2 * cores}),
        key=lambda count: time_once(contender(record_theirs, count), False, clock),
    )
    their_size = stored_bytes(path)
    ours, before = contender(record_ours, args.synced), bytes_written()
    time_once(ours, False)
    written, size = bytes_written() - before, stored_bytes(path)
    times = race({"ours": ours, "theirs": contender(record_theirs, threads)}, args.rounds, clock)
    rates = {who: len(frames) / statistics.median(seconds) for who, seconds in times.items()}
    ratios = [theirs / own for own, theirs in zip(times["ours"], times["theirs"], strict=True)]
    print(
        f"{name:<21} {codec:<11} tensorlith {rates['ours']:6.0f}/s   "
        f"acquire-zarr {rates['theirs']:6.0f}/s ({threads} threads)   "
        f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})   "
        f"written {written / size:.3f}   size {size / their_size:.3f} of theirs",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024, help="of frames in each recording")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--codecs", nargs="+", choices=CODECS, default=CODECS)
    parser.add_argument("--synced", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="count processor time")
    parser.add_argument("--folder")
    args = parser.parse_args()
    aqz.set_log_level(aqz.LogLevel.ERROR)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for name in args.layouts:
            distinct = camera_frames(LAYOUTS[name].side)
            for codec in args.codecs:
                compare(name, codec, distinct, Path(folder, "camera.ome.zarr"), args)


if __name__ == "__main__":
    main()
