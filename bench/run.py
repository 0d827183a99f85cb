"""The main table: tensorlith beside its peers on Zarr in local files.

Each library runs in a process of its own, so that its memory can be told apart, and they take
turns. The first round warms up; it and the last are checked. A ratio is the median over the rounds
of the peer's time divided by tensorlith's.
"""

import argparse
import json
import multiprocessing
import re
import resource
import statistics
import tempfile
import time
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import libraries
import numpy as np
from chart import draw
from workloads import ROWS, Data, Setting

MIB = 1 << 20


@dataclass
class Sample:
    seconds: float
    cpu: float
    memory: int  # The peak beyond what the process began with, without mapped files.


def status(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def serve(pipe: Connection, row: str, library: str, values: Path, folder: Path) -> None:
    """Does one round for each request, which says whether to check it."""
    setting = Setting(libraries.load(library), np.load(values, mmap_mode="r"), folder)
    contender = ROWS[row].task(setting)
    baseline = status("RssAnon")
    pipe.send(None)
    while (checked := pipe.recv()) is not None:
        state = contender.prepare()
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        cpu, start = cpu_seconds(), time.perf_counter()
        result = contender.run(state)
        seconds, cpu = time.perf_counter() - start, cpu_seconds() - cpu
        memory = max(status("VmHWM") - status("RssFile") - baseline, 0)
        if checked:
            contender.check(result)
        del result, state
        pipe.send(Sample(seconds, cpu, memory))


def values_file(data: Data, scratch: Path, shrink: int) -> Path:
    shape = [max(n // shrink, 2) for n in data.shape[:1]] + list(data.shape[1:])
    path = scratch / f"{data.make.__name__}-{'-'.join(map(str, shape))}.npy"
    if not path.exists():
        np.save(path, data.make(shape))
    return path


def measure(
    name: str, chosen: list[str], values: Path, folder: Path, rounds: int
) -> dict[str, list[Sample]]:
    row, mapped = ROWS[name], np.load(values, mmap_mode="r")
    row.layout.create(folder / "empty", mapped)
    row.layout.create(folder / "source", mapped).write(mapped).result()
    row.extra(folder, mapped)
    context = multiprocessing.get_context("spawn")
    pipes, workers = {}, []
    for library in (library for library in row.libraries if library in chosen):
        pipes[library], other = context.Pipe()
        workers.append(
            context.Process(target=serve, args=(other, name, library, values, folder), daemon=True)
        )
        workers[-1].start()
        other.close()
    for pipe in pipes.values():
        pipe.recv()
    samples: dict[str, list[Sample]] = {library: [] for library in pipes}
    for number in range(rounds + 1):
        for library in list(pipes)[:: -1 if number % 2 else 1]:
            pipes[library].send(number in (0, rounds))
            samples[library].append(pipes[library].recv())
    for pipe, worker in zip(pipes.values(), workers, strict=True):
        pipe.send(None)
        worker.join()
    return {library: taken[1:] for library, taken in samples.items()}


def ratios(samples: dict[str, list[Sample]]) -> dict[str, float]:
    ours = samples["tensorlith"]
    return {
        library: statistics.median(b.seconds / a.seconds for a, b in zip(ours, theirs, strict=True))
        for library, theirs in samples.items()
        if theirs is not ours
    }


def line(name: str, samples: dict[str, list[Sample]]) -> str:
    def both(show: str, value: str, unit: float) -> str:
        pair = (samples[library] for library in libraries.NAMES[:2] if library in samples)
        return " / ".join(
            show.format(statistics.median(getattr(s, value) for s in taken) / unit)
            for taken in pair
        )

    against = ratios(samples)
    cells = [name, f"{1000 * statistics.median(s.seconds for s in samples['tensorlith']):,.1f}"]
    cells += [f"{against[peer]:.2f}" if peer in against else "" for peer in libraries.NAMES[1:]]
    return (
        f"| {' | '.join([*cells, both('{:,.0f}', 'cpu', 0.001), both('{:,.0f}', 'memory', MIB)])} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    parser.add_argument("--peers", default=",".join(libraries.NAMES[1:]))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="only to see that it runs")
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    parser.add_argument("--json", type=Path, help="a file for every sample")
    args = parser.parse_args()
    chosen, results = ["tensorlith", *args.peers.split(",")], {}
    heads = ["Workload", "ms", *libraries.NAMES[1:], "CPU ms, ours / TensorStore", "Peak MiB"]
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        for name in filter(re.compile(args.only).search, ROWS):
            values = values_file(ROWS[name].data, Path(scratch), 64 if args.small else 1)
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                results[name] = measure(name, chosen, values, Path(folder).resolve(), args.rounds)
            print(line(name, results[name]), flush=True)
    leads = [min(against.values()) for s in results.values() if (against := ratios(s))]
    if leads:
        mean = statistics.geometric_mean(leads)
        print(f"\nAgainst the fastest peer of each row: {mean:.2f} in the geometric mean")
    if args.chart:
        args.chart.write_text(draw({name: ratios(samples) for name, samples in results.items()}))
    if args.json:
        args.json.write_text(json.dumps(results, default=asdict))


if __name__ == "__main__":
    main()
