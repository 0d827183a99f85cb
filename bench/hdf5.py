"""Reads shuffled, deflated float32 from a netCDF-4 file, beside h5py and hidefix.

The variable has 365 x 180 x 360 values and a chunk a day. Each time includes opening the file,
which is in the page cache, or on a web server on 127.0.0.1 that answers after a delay. There h5py
reads through fsspec, as it comes and with the cache that was the fastest for that slice.
A ratio above 1 means tensorlith is faster.
"""

import argparse
import itertools
import json
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fsspec
import h5py
import hidefix
import netCDF4
import numpy as np
import tensorlith as ts
from harness import Contender, race, report, time_once

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))
import mocks
import services

Index = tuple[slice, ...]

CACHES = [
    {"cache_type": "none"},
    *(
        {"cache_type": kind, "block_size": size << 10}
        for kind, size in itertools.product(["blockcache", "readahead"], [64, 1024, 16384])
    ),
]


def write(path: Path, days: int) -> np.ndarray:
    """Seasons and latitudes under noise."""
    season = 10 * np.sin(np.arange(days, dtype="f4") / 58)[:, None, None]
    latitude = 30 * np.sin(np.arange(180, dtype="f4") / 57)[:, None]
    values = 260 + season + latitude + np.random.default_rng(0).random((days, 180, 360), "f4")
    sizes = dict(zip(["time", "lat", "lon"], values.shape, strict=True))
    with netCDF4.Dataset(path, "w") as dataset:
        for name, size in sizes.items():
            dataset.createDimension(name, size)
            dataset.createVariable(name, "f8", name)[:] = np.arange(size)
        options = {"zlib": True, "shuffle": True, "chunksizes": (1, 180, 360)}
        dataset.createVariable("tas", "f4", tuple(sizes), **options)[:] = values
    return values


def read_ours(place: str, index: Index) -> np.ndarray:
    return ts.open_group(place).result()["tas"][index].read().result()


def read_h5py(file: object, index: Index) -> np.ndarray:
    with h5py.File(file) as opened:
        return opened["tas"][index]


def read_hidefix(path: str, index: Index) -> np.ndarray:
    return hidefix.Index(path).dataset("tas")[index]


def read_fsspec(url: str, index: Index, **cache: object) -> np.ndarray:
    with fsspec.filesystem("http").open(url, **cache) as file:
        return read_h5py(file, index)


def reading(read: Callable, place: str, index: Index, values: np.ndarray) -> Contender:
    def check(got: np.ndarray) -> None:
        np.testing.assert_array_equal(got.squeeze(), values[index].squeeze())

    return Contender(lambda: None, lambda _: read(place, index), check)


def serve(path: Path, port: int, delay: float) -> None:
    """Serves the file. "/traffic" tells what it has served since it was last asked."""
    data, lock = path.read_bytes(), threading.Lock()
    traffic = dict.fromkeys(["round trips", "requests", "bytes"], 0)

    def respond(request: mocks.Request) -> mocks.Reply:
        nonlocal traffic
        if request.path == "/traffic":
            told, traffic = traffic, dict.fromkeys(traffic, 0)
            return mocks.Reply(200, told)
        # Round trips are the longest chain of requests that each came after the last one's reply.
        trip = traffic["round trips"] + 1
        time.sleep(delay)
        reply = mocks.ranged(request, data, {"ETag": '"1"'})
        with lock:
            traffic["round trips"] = max(traffic["round trips"], trip)
            traffic["requests"] += 1
            traffic["bytes"] += len(reply.body) * (request.method == "GET")
        return reply

    mocks.Server(respond, port=port)
    threading.Event().wait()


def compare_remote(title: str, host: str, index: Index, values: np.ndarray, rounds: int) -> None:
    def over_http(read: Callable, **cache: object) -> Contender:
        return reading(partial(read, **cache), f"http://{host}/tas.nc", index, values)

    def traffic() -> dict[str, int]:
        with urllib.request.urlopen(f"http://{host}/traffic") as reply:
            return json.load(reply)

    contenders = {"tensorlith": over_http(read_ours), "h5py": over_http(read_fsspec)}
    time_once(contenders["h5py"], True)
    best = min(CACHES, key=lambda cache: time_once(over_http(read_fsspec, **cache), True))
    contenders["h5py, best cache"] = over_http(read_fsspec, **best)
    report(title, race(contenders, rounds))
    print(f"    best cache: {best}")
    for name, contender in contenders.items():
        traffic()
        time_once(contender, False)
        print(f"    {name}: " + ", ".join(f"{n:,} {what}" for what, n in traffic().items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(Path(args.serve[0]), int(args.serve[1]), args.delay_ms / 1000)
    services.stay_on_this_machine()
    middle = args.days // 2
    slices = {
        "a day": np.s_[middle : middle + 1, :, :],
        "a month": np.s_[middle : middle + 30, :, :],
        "a region, weekly": np.s_[::7, 60:90, 100:160],
        "a place, daily": np.s_[:, 70:71, 120:121],
    }
    with tempfile.TemporaryDirectory() as folder:
        values = write(path := Path(folder, "tas.nc"), args.days)
        whole = tuple(slice(0, size) for size in values.shape)
        readers = {"tensorlith": read_ours, "h5py": read_h5py, "hidefix": read_hidefix}
        local = {name: reading(read, str(path), whole, values) for name, read in readers.items()}
        report("Local, everything", race(local, args.rounds))
        port = services.free_port()
        command = [sys.executable, __file__, f"--delay-ms={args.delay_ms}"]
        with services.running([*command, "--serve", str(path), str(port)], port) as host:
            for name, index in slices.items():
                compare_remote(f"{args.delay_ms:g} ms, {name}", host, index, values, args.rounds)


if __name__ == "__main__":
    main()
