"""Makes an OME-Zarr pyramid of an OME-TIFF with the command, beside ngff-zarr's.

Ours has its defaults and a budget. The peer takes means as we do, since its default Gaussian is
slower. Each runs once, because the peer takes minutes. The stack has two channels of 2048 by 2048
uint16, with spots under a camera's noise. The folder needs room for three times the stack.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorlith
import tifffile
from harness import Contender, report, time_once
from rechunk import COMMAND, MIB, peak_of

SIDE = 2048


def planes(count: int) -> Iterator[np.ndarray]:
    """Each has noise of its own, or a compressor would find one plane in the next."""
    random = np.random.default_rng(0)
    wave = np.sin(np.arange(SIDE, dtype="float32") / 23) ** 8
    light = 100 + 900 * wave * wave[:, None]
    for _ in range(count):
        noise = random.standard_normal(light.shape, "float32") * np.sqrt(light)
        yield (light + noise).astype("uint16")


def make_source(path: Path, mib: int) -> None:
    depth = max(mib * MIB // (2 * SIDE * SIDE * 2), 1)
    sizes = {"PhysicalSizeX": 0.325, "PhysicalSizeY": 0.325, "PhysicalSizeZ": 1.0}
    tifffile.imwrite(
        path,
        planes(2 * depth),
        shape=(2, depth, SIDE, SIDE),
        dtype="uint16",
        bigtiff=True,
        photometric="minisblack",
        metadata={"axes": "CZYX", "Channel": {"Name": ["DAPI", "GFP"]}, **sizes},
    )


def contender(command: list[str], source: Path, target: Path, peaks: list[float]) -> Contender:
    def prepare() -> None:
        shutil.rmtree(target, ignore_errors=True)
        os.sync()

    def run(_: None) -> None:
        peaks.append(0)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                peaks[-1] = max(peaks[-1], peak_of(process.pid))
                time.sleep(0.01)
        assert process.returncode == 0

    def check(_: None) -> None:
        image = tensorlith.open_group(target).result()
        attributes = dict(image.attrs)
        levels = attributes.get("ome", attributes)["multiscales"][0]["datasets"]
        first = tensorlith.open(target / levels[0]["path"]).result()
        last_plane = first.np[(-1,) * (first.ndim - 2)]
        assert len(levels) > 1
        assert np.array_equal(last_plane, tifffile.imread(source, key=-1))

    return Contender(prepare, run, check)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="of the stack, in MiB")
    parser.add_argument("--memory", default="384M", help="our budget for buffers")
    parser.add_argument("--codec", help="ours, in place of the default")
    parser.add_argument("--method", default="dask_bin_shrink", help="the peer's")
    parser.add_argument("--folder", help="where to work; by default the temporary folder")
    args = parser.parse_args()
    peaks: dict[str, list[float]] = {"tensorlith": [], "ngff-zarr": []}
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        source, target = Path(folder, "stack.ome.tif"), Path(folder, "stack.ome.zarr")
        make_source(source, args.size)
        peer = [sys.executable, "-m", "ngff_zarr.cli", "--quiet", "--method", args.method]
        options = ["--memory", args.memory, *(["--codec", args.codec] if args.codec else [])]
        commands = {
            "tensorlith": [COMMAND, "pyramid", source, target, *options],
            "ngff-zarr": [*peer, "-i", source, "-o", target],
        }
        contenders = {
            name: contender([str(word) for word in command], source, target, peaks[name])
            for name, command in commands.items()
        }
        times = {name: [time_once(one, checked=True)] for name, one in contenders.items()}
        report(f"OME-TIFF of {args.size} MiB", times)
    print("peaks: " + ", ".join(f"{name} {max(mib):.0f} MiB" for name, mib in peaks.items()))


if __name__ == "__main__":
    main()
