"""Rechunks time slices to time series with the command, within a budget, at two sizes.

The larger array has four times the time steps. It should take at most five times as long, and
neither should need much more memory than the budget. Writes are synced, and the source is in the
page cache as far as it fits. The folder needs room for three times the larger array.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorlith
from harness import Contender, race

COMMAND = Path(__file__).parents[1] / "build/release/tensorlith"
MIB = 2**20


def field(step: int, side: int) -> np.ndarray:
    """Smooth structure under noise, which compresses little."""
    wave = np.sin((np.arange(side) + step) / 17, dtype="float32")
    return np.random.default_rng(step).random((side, side), "float32") + wave + wave[:, None]


def make_source(path: Path, steps: int, side: int) -> None:
    metadata = {
        "dimensions": {"time": steps, "y": side, "x": side},
        "chunks": {"time": 1},
        "codecs": ["zstd"],
    }
    spec = {"driver": "zarr3", "kvstore": f"{path.as_uri()}/", "metadata": metadata}
    array = tensorlith.create(spec).result()
    for step in range(steps):
        array[step] = field(step, side)


def peak_of(pid: int) -> float:
    """In MiB. The figure from wait4 would include this process, which the child starts as."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def contender(folder: Path, steps: int, side: int, memory: str, peaks: list[float]) -> Contender:
    source, target = folder / f"slices{steps}.zarr", folder / "series.zarr"
    make_source(source, steps, side)
    command = [str(COMMAND), "copy", str(source), str(target), "--memory", memory]

    def run(_: None) -> None:
        peaks.append(0)
        with subprocess.Popen([*command, "--chunks", "time=-1,y=16,x=16"]) as process:
            while process.poll() is None:
                peaks[-1] = max(peaks[-1], peak_of(process.pid))
                time.sleep(0.01)
        assert process.returncode == 0

    def check(_: None) -> None:
        assert sorted(entry.name for entry in target.iterdir()) == ["c", "zarr.json"]
        assert tensorlith.open(target).result().chunk_layout.read_chunk.shape == (steps, 16, 16)
        for y, x in (0, 0), (side // 2 - 20, side - 40):
            window = np.s_[:, y : y + 40, x : x + 40]
            made, expected = (tensorlith.open(p).result().np[window] for p in (target, source))
            assert np.array_equal(made, expected)

    def prepare() -> None:
        # In a virtual machine, memory that was freed a moment ago can be several times cheaper than
        # the rest. The last run's would cover all of the small copy and little of the large one.
        shutil.rmtree(target, ignore_errors=True)
        os.sync()
        time.sleep(5)

    return Contender(prepare, run, check)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="16 and 64 MiB with a budget of 8M")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--folder", help="where to work; by default the temporary folder")
    args = parser.parse_args()
    steps, side, memory = (256, 128, "8M") if args.small else (1024, 512, "512M")
    peaks: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        contenders = {}
        for count in steps, 4 * steps:
            name = f"{count * side * side * 4 // MIB} MiB"
            peaks[name] = []
            contenders[name] = contender(Path(folder).resolve(), count, side, memory, peaks[name])
        times = {name: statistics.median(s) for name, s in race(contenders, args.rounds).items()}
    for name, seconds in times.items():
        print(f"{name:>9} with {memory}: {seconds:7.2f} s, peak {max(peaks[name]):5.0f} MiB")
    print(f"ratio of times {max(times.values()) / min(times.values()):.2f}")


if __name__ == "__main__":
    main()
