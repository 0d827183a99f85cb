"""Whether anything is quadratic: each workload runs at a count n and at 10 n.

Time is the process's CPU time, and memory its peak beyond what it had before. A ratio of 10 is
linear. The exit status is 1 if one reaches 15, or 150 where the format makes each step rewrite all.
"""

import argparse
import atexit
import json
import os
import random
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorlith as ts

LIMIT = 15
# Below this a peak says more about the allocator than about the workload.
LEAST_MIB = 2

# A workload prepares for a count, and returns what is measured.
Workload = Callable[[int], Callable[[], None]]
WORKLOADS: dict[str, tuple[Workload, int, bool]] = {}


def at(count: int, rewrites_all: bool = False) -> Callable[[Workload], Workload]:
    def register(workload: Workload) -> Workload:
        WORKLOADS[workload.__name__] = workload, count, rewrites_all
        return workload

    return register


def require(holds: Any) -> None:
    if not holds:
        raise SystemExit("The values are wrong")


def rows(count: int, **options: Any) -> Any:
    layout = ts.ChunkLayout(chunk_shape=[1, 8])
    options |= {"dtype": "uint8", "shape": [count, 8], "chunk_layout": layout}
    return ts.create("memory://a|zarr3", **options).result()


@at(20_000)
def chunks(count: int) -> Callable[[], None]:
    array = rows(count)

    def run() -> None:
        array[...] = 1
        require(array.read().result().all())

    return run


@at(3_000)
def cached_chunks_between_writes(count: int) -> Callable[[], None]:
    context = ts.Context({"cache_pool": {"total_bytes_limit": 1 << 30}})
    array = rows(count, context=context, recheck_cached_data=False)
    array[...] = 1

    def run() -> None:
        for row in range(count):
            array[row] = 2
            require(array[row // 2].read().result().sum() == 16)

    return run


@at(5_000)
def futures_out_of_order(count: int) -> Callable[[], None]:
    gate, written = threading.Event(), []

    def store(*_: Any) -> None:
        gate.wait()
        written.append(1)

    layout = ts.ChunkLayout(chunk_shape=[1, 8])
    array = ts.virtual_chunked(None, store, dtype="uint8", shape=[count, 8], chunk_layout=layout)
    order, row = random.Random(0).sample(range(count), count), np.ones(8, "uint8")

    def run() -> None:
        writes = [array[i].write(row) for i in order]
        gate.set()
        for write in writes:
            write.result()
        require(len(written) == count)

    return run


def fill_group(count: int, context: Any) -> None:
    ts.open_group("memory://g/", create=True, context=context).result().consolidate()
    with ts.Transaction() as transaction:
        group = ts.open_group("memory://g/", context=context, transaction=transaction).result()
        for i in range(count):
            group.create_array(f"g{i}/a", dtype="int32", shape=[3], attrs={"number": i})


@at(500)
def arrays_created_in_a_consolidated_group(count: int) -> Callable[[], None]:
    context = ts.Context()

    def run() -> None:
        fill_group(count, context)
        require(len(ts.open_group("memory://g/", context=context).result()) == count)

    return run


@at(50, rewrites_all=True)
def arrays_created_without_a_transaction(count: int) -> Callable[[], None]:
    group = ts.open_group("memory://g/", create=True).result()
    group.consolidate()

    def run() -> None:
        for i in range(count):
            group.create_array(f"a{i}", dtype="int32", shape=[3])
        require(len(group) == count)

    return run


@at(500)
def arrays_walked_in_a_consolidated_group(count: int) -> Callable[[], None]:
    context = ts.Context()
    fill_group(count, context)

    def run() -> None:
        root = ts.open_group("memory://g/", context=context).result()
        numbers = [array.attrs["number"] for group in root.values() for array in group.values()]
        require(sorted(numbers) == list(range(count)))

    return run


@at(20_000)
def attributes(count: int) -> Callable[[], None]:
    array = rows(1)
    first, second = ({f"{side}{i}": i for i in range(count)} for side in "ab")

    def run() -> None:
        with ts.Transaction() as transaction:
            array.with_transaction(transaction).attrs.update(first)
            array.attrs.update(second)
        require(dict(ts.open(array.spec(retain_context=True)).result().attrs) == first | second)

    return run


@at(2_000)
def layers(count: int) -> Callable[[], None]:
    parts = [ts.array(np.full(8, i, "int32")) for i in range(count)]

    def run() -> None:
        stack = ts.stack(parts)
        require(np.array_equal(stack.read().result()[:, 0], np.arange(count)))
        require(all(stack[i, 0].read().result() == i for i in range(count)))

    return run


@at(2_000)
def listings_in_a_transaction(count: int) -> Callable[[], None]:
    store = ts.KvStore.open("memory://").result()
    for i in range(count):
        store[f"{i}/old"] = b"value"

    def run() -> None:
        with ts.Transaction() as transaction:
            inside = store.with_transaction(transaction)
            for i in range(count):
                inside.delete_range(ts.KvStore.KeyRange(f"{i}/", f"{i}0")).result()
                inside[f"{i}/new"] = b"value"
                require(len(inside.list(ts.KvStore.KeyRange(f"{i}/", f"{i}0")).result()) == 1)
        require(len(store.list().result()) == count)

    return run


@at(500)
def commits(count: int) -> Callable[[], None]:
    return commit_keys("memory://db/|ocdbt:", count)


@at(500)
def remote_commits(count: int) -> Callable[[], None]:
    """The server has a process of its own, so that its time does not count."""
    serve = "from faulty_s3 import *; print(Gateway(Bucket()).url, flush=True); open(0).read()"
    server = subprocess.Popen(
        [sys.executable, "-c", serve],
        cwd=Path(__file__).parents[1] / "tests/python",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    assert server.stdout
    base = {
        "driver": "s3",
        "bucket": "bucket",
        "endpoint": server.stdout.readline().strip(),
        "aws_region": "us-east-1",
        "aws_credentials": {"type": "anonymous"},
    }
    ts.KvStore.open(base).result()["warm"] = b"The first request loads libcurl"
    return commit_keys({"driver": "ocdbt", "base": base | {"path": "db/"}}, count)


def commit_keys(spec: Any, count: int) -> Callable[[], None]:
    store = ts.KvStore.open(spec).result()

    def run() -> None:
        for i in range(count):
            store[f"key{i}"] = b"value"
        require(len(store.list().result()) == count)

    return run


def kibibytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(name: str, count: int) -> tuple[float, float]:
    run = WORKLOADS[name][0](count)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = kibibytes("VmRSS"), time.process_time()
    run()
    return time.process_time() - start, (kibibytes("VmHWM") - before) / 1024


def best_of(rounds: int, name: str, count: int) -> list[float]:
    """Each figure comes from a new process, so that none finds memory that another has freed."""
    command = [sys.executable, __file__, "--measure", name, str(count)]
    # NumPy's idle threads spin at first, which would count as our time.
    quiet = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    turns = [json.loads(subprocess.check_output(command, env=quiet)) for _ in range(rounds)]
    return [min(figures) for figures in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--small", action="store_true", help="only to see that it runs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure[0], int(args.measure[1]))))
        return
    worst = 0.0
    for name in args.names or WORKLOADS:
        count = 5 if args.small else WORKLOADS[name][1]
        few, many = (best_of(args.rounds, name, n) for n in (count, 10 * count))
        slower, larger = many[0] / few[0], max(many[1], LEAST_MIB) / max(few[1], LEAST_MIB)
        worst = max(worst, slower / 10 if WORKLOADS[name][2] else slower, larger)
        print(
            f"{name.replace('_', ' '):<40} n = {count:<6} time {slower:5.1f} ({many[0]:.2f} s)"
            f"   memory {larger:5.1f} ({many[1]:.0f} MiB)",
            flush=True,
        )
    sys.exit(worst >= LIMIT and not args.small)


if __name__ == "__main__":
    main()
