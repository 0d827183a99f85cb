"""Reads 256 chunks with 10 ms added to every call on their files, as on a distant file server.

A preloaded library adds the delay, so this needs Linux and a C compiler. TensorStore runs with
several limits on its file calls. A ratio above 1 means that tensorlith is faster.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorlith
from harness import report

CHUNKS, CHUNK_BYTES = 256, 1 << 14

# The functions of libc that either library calls, by the argument that says which file is meant.
BY_PATH = {"open": 0, "stat": 0, "lstat": 0, "statfs": 0, "access": 0, "__xstat": 1, "statx": 1}
BY_DESCRIPTOR = {"fstat": 0, "__fxstat": 1, "pread": 0, "preadv2": 0, "fcntl": 0, "close": 0}

# Every argument and result fits a register, so one signature serves them all.
WRAPPER = """
long {name}(long a0, long a1, long a2, long a3, long a4) {{
    const _Bool is_meant = {is_meant};
    if (is_meant) usleep(10000);
    const long result = ((long (*)(long, ...))dlsym((void *)-1, "{name}"))(a0, a1, a2, a3, a4);
    {afterwards}
    return result;
}}"""
PRELUDE = """
void *dlsym(void *, const char *);
char *strstr(const char *, const char *);
int usleep(unsigned);
static _Atomic _Bool is_slow[1 << 16];
"""


def build_delay(folder: Path) -> Path:
    tests = {name: f'a{i} && strstr((char *)a{i}, "/slow/")' for name, i in BY_PATH.items()}
    tests |= {name: f"is_slow[a{i} & 0xffff]" for name, i in BY_DESCRIPTOR.items()}
    tests["close"] = "__atomic_exchange_n(&is_slow[a0 & 0xffff], 0, __ATOMIC_SEQ_CST)"
    marking = {"open": "if ((int)result >= 0) is_slow[result & 0xffff] = is_meant;"}
    source = PRELUDE + "".join(
        WRAPPER.format(name=name, is_meant=test, afterwards=marking.get(name, ""))
        for name, test in tests.items()
    )
    library = folder / "delay.so"
    command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", str(library), "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    return library


def make_values() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, CHUNKS * CHUNK_BYTES, "uint8")


def time_reads(library: str, url: str, limit: int) -> list[float]:
    module, values, times = importlib.import_module(library), make_values(), []
    context = module.Context({"file_io_concurrency": {"limit": limit}} if limit else {})
    array = module.open(url, context=context).result()
    for _ in range(4):
        start = time.perf_counter()
        found = array.read().result()
        times.append(time.perf_counter() - start)
        if not np.array_equal(found, values):
            raise SystemExit("the values are wrong")
    return times


def compare(folder: Path, rounds: int) -> None:
    url, values = f"{folder.as_uri()}/slow/", make_values()
    grid = {"name": "regular", "configuration": {"chunk_shape": [CHUNK_BYTES]}}
    metadata = {"chunk_grid": grid, "codecs": ["bytes"]}
    spec = {"driver": "zarr3", "kvstore": url, "metadata": metadata}
    tensorlith.create(spec, dtype="uint8", shape=values.shape).result()[...] = values
    delayed = os.environ | {"LD_PRELOAD": str(build_delay(folder))}
    contenders = {"tensorlith": ("tensorlith", 0)}
    contenders |= {f"tensorstore with {n}": ("tensorstore", n) for n in (64, 256, 1024)}
    first: dict[str, list[float]] = {name: [] for name in contenders}
    later: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (library, limit) in contenders.items():
            command = [sys.executable, __file__, "--read", library, url, str(limit)]
            times = json.loads(subprocess.check_output(command, env=delayed))
            first[name].append(times[0])
            later[name].append(statistics.median(times[1:]))
    report("A process's first read", first)
    report("Later reads", later)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--read", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.read:
        print(json.dumps(time_reads(args.read[0], args.read[1], int(args.read[2]))))
        return
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch).resolve(), args.rounds)


if __name__ == "__main__":
    main()
