"""Races the programs of zarrs_tools on the workloads of the public zarr_benchmarks.

As there, each run is a whole process, and starts with the array out of the page cache. The reads
are read_blocks.c against zarrs_benchmark_read_sync. That discards what it reads, so only its count
of bytes is checked. The round trip is `tensorlith copy` against zarrs_reencode. `copy` decodes each
chunk and stores the bytes that it read, so "re-encode" also has both programs add zstd's checksum.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import Contender, race
from samples import evict
from workloads import PUBLIC, PUBLIC_LAYOUTS

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "release"
CHECKED_ZSTD = [{"name": "zstd", "configuration": {"level": 0, "checksum": True}}]

# A child's peak starts at its parent's size, so a small process starts it, and times it too.
LAUNCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


@dataclass
class Program:
    words: list[object]
    check: Callable[[str], None]
    seconds: list[float] = field(default_factory=list)
    peak_mib: int = 0

    def run(self, _: None) -> str:
        command = [sys.executable, "-IS", "-c", LAUNCH, *map(str, self.words)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{self.words[0]} failed: {done.stderr}")
        output, _, last = done.stdout.rstrip().rpartition("\n")
        self.seconds.append(float(last.split()[0]))
        self.peak_mib = max(self.peak_mib, int(last.split()[1]) // 1024)
        return output


def build_reader(folder: Path) -> Path:
    reader, source = folder / "read_blocks", Path(__file__).with_name("read_blocks.c")
    flags = [f"-I{ROOT / 'include'}", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltensorlith"]
    subprocess.run(["cc", "-O2", "-pthread", source, "-o", reader, *flags], check=True)
    return reader


class Workloads:
    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.args, self.reader, self.expected = args, build_reader(folder), folder / "values"
        self.source, self.target = folder / "source", folder / "target"
        self.values = PUBLIC.make((args.planes, *PUBLIC.shape[1:]))
        self.values.tofile(self.expected)

    def compare(self, array: Path, side: int) -> None:
        words = [self.reader, array, str(side), "2", self.expected]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

    def check_count(self, output: str) -> None:
        megabytes = re.search(r"([\d.]+)MB decoded", output)
        count = 1e6 * float(megabytes[1]) if megabytes else int(output)
        if abs(count - self.values.nbytes) > 1e4:
            raise SystemExit(f"The count of bytes is wrong: {output}")

    def read(self, side: int, *flags: object) -> list[Program]:
        self.compare(self.source, side)
        ours = [self.reader, self.source, side, self.args.concurrency]
        theirs = [self.args.tools / "zarrs_benchmark_read_sync", *flags, self.source]
        return [Program(words, self.check_count) for words in (ours, theirs)]

    def copy(self, codec: str, *flags: object) -> list[Program]:
        ours = [BUILD / "tensorlith", "copy", "--codec", codec]
        return [
            Program([*words, self.source, self.target], lambda _: self.compare(self.target, 256))
            for words in (ours, [self.args.tools / "zarrs_reencode", *flags])
        ]

    def prepare(self) -> None:
        shutil.rmtree(self.target, ignore_errors=True)
        evict(self.source)

    def measure(self, title: str, programs: list[Program]) -> None:
        race(
            {str(p.words[0]): Contender(self.prepare, p.run, p.check) for p in programs},
            self.args.rounds,
        )
        ours, theirs = (program.seconds[1:] for program in programs)
        ratio = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
        times = " | ".join(f"{1000 * statistics.median(each):,.0f}" for each in (ours, theirs))
        peaks = " / ".join(f"{program.peak_mib:,}" for program in programs)
        print(f"| {title} | {times} | {ratio:.2f} | {peaks} |", flush=True)

    def run(self, name: str) -> None:
        layout, concurrent = PUBLIC_LAYOUTS[name], ("--concurrent-chunks", self.args.concurrency)
        rows = {
            "read all": lambda: self.read(max(self.values.shape), "--read-all"),
            "read by chunk": lambda: self.read(layout.chunk[0], *concurrent),
            "round trip": lambda: self.copy("keep"),
        }
        if inner := layout.inner:
            rows["read inner chunks"] = lambda: self.read(inner[0], "--inner-chunks", *concurrent)
        if layout.codec != "raw":
            flags = "--bytes-to-bytes-codecs", json.dumps(CHECKED_ZSTD)
            rows["re-encode"] = lambda: self.copy("zstd:0", *flags)
        chosen = [verb for verb in rows if re.search(self.args.only, f"{name}, {verb}")]
        if chosen:
            shutil.rmtree(self.source, ignore_errors=True)
            layout.create(self.source, self.values).write(self.values).result()
        for verb in chosen:
            self.measure(f"{name}, {verb}", rows[verb]())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--planes", type=int, default=PUBLIC.shape[0], help="a multiple of 256")
    parser.add_argument("--concurrency", type=int, default=os.cpu_count(), help="chunks at once")
    parser.add_argument("--tools", type=Path, default=ROOT / "build" / "zarrs" / "bin")
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    args = parser.parse_args()
    if not (args.tools / "zarrs_reencode").exists():
        raise SystemExit(f"zarrs_tools is not in {args.tools}. Run scripts/install_zarrs_tools.sh")
    print("| Workload | ms | zarrs, ms | Ratio | Peak MiB, ours / zarrs |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        workloads = Workloads(Path(folder), args)
        for name in PUBLIC_LAYOUTS:
            workloads.run(name)


if __name__ == "__main__":
    main()
