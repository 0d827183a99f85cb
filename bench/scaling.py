"""How time and memory grow with cores, with data, and with the number of chunks."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from samples import Layout, scan

# A new process for each figure, since a pool counts its cores once. The result goes into memory
# that is already there, so the peak beyond it is the library's own.
READER = """
import json, re, sys, time, numpy, tensorlith
def status(name): return int(re.findall(name + r":\\s*(\\d+)", open("/proc/self/status").read())[0])
array = tensorlith.open(sys.argv[1]).result()
out, times = numpy.ones(array.shape, array.dtype.numpy_dtype), []
before = status("RssAnon")
for _ in range(4):
    start = time.perf_counter()
    array.read(out=out).result()
    times.append(time.perf_counter() - start)
memory = status("VmHWM") - status("RssFile") - before
print(json.dumps([min(times[1:]), memory / 1024, int(out.sum(dtype="uint64"))]))
"""


def store(path: Path, shape: list[int], layout: Layout) -> tuple[Path, int]:
    values = scan(shape)
    layout.create(path, values).write(values).result()
    return path, int(values.sum(dtype="uint64"))


def read(stored: tuple[Path, int], cores: list[int]) -> tuple[float, float]:
    command = [sys.executable, "-c", READER, str(stored[0])]
    output = subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, cores))
    seconds, memory, total = json.loads(output)
    if total != stored[1]:
        raise SystemExit("The values are wrong")
    return seconds, memory


def compare(title: str, *sides: tuple[tuple[Path, int], list[int]], rounds: int) -> None:
    turns = [[read(*side) for side in sides] for _ in range(rounds)]
    ratio = statistics.median(second[0] / first[0] for first, second in turns)
    memory = " and ".join(f"{max(turn[i][1] for turn in turns):.0f}" for i in range(2))
    print(f"{title:<44} {ratio:5.2f} times as long; {memory} MiB beyond the result", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only to see that it runs")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cores, depth = sorted(os.sched_getaffinity(0)), 2 if args.small else 64
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        sharded = store(folder / "s", [4 * depth, 512, 1024], Layout([256] * 3, "zstd", [32] * 3))
        compare(
            "sharded read, one core against two",
            (sharded, cores[:2]),
            (sharded, cores[:1]),
            rounds=args.rounds,
        )
        for title, chunk in ("large", [depth, 128, 128]), ("small", [2, 32, 32]):
            layout = Layout(chunk, "blosc")
            sides = [store(folder / f"{title}{n}", [n * depth, 512, 512], layout) for n in (1, 10)]
            compare(
                f"ten times the data, in {title} chunks",
                *((side, cores) for side in sides),
                rounds=args.rounds,
            )


if __name__ == "__main__":
    main()
