"""Runs the fuzzers that `make fuzz` has built, each for a stated amount of processor time.

What they learn stays in build/fuzz/corpus, and findings go to build/fuzz/findings. Once a finding
is mended, move it to tests/fuzz/regressions/NAME under a name that says what it was.
"""

import argparse
import hashlib
import importlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build/fuzz"
FLAGS = ["-malloc_limit_mb=256", "-rss_limit_mb=2048", "-timeout=120", "-print_final_stats=1"]


def make_corpus(name):
    corpus = BUILD / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        seeds = list(importlib.import_module(f"seeds.{name}").seeds(Path(folder)))
    for seed in seeds + [path.read_bytes() for path in HERE.glob(f"regressions/{name}/*")]:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    return corpus


def write_dictionary():
    """The words that the library itself spells."""
    source = "".join(path.read_text() for path in HERE.parents[1].glob("src/**/*.c"))
    words = sorted(set(re.findall(r'"([\w@.|:<>-]{2,32})\\?"', source)))
    path = BUILD / "words.dict"
    path.write_text("".join(f'"{word}"\n"\\"{word}\\":"\n' for word in words))


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def fuzz(name, corpus, seconds):
    findings, log = BUILD / "findings", BUILD / f"{name}.log"
    findings.mkdir(exist_ok=True)
    words = [f"-dict={BUILD}/words.dict"]
    used = 0.0
    with tempfile.TemporaryDirectory() as folder, log.open("wb") as output:
        # A copy, so that the fuzzer can be built again while it runs.
        program = shutil.copy(BUILD / f"tests/fuzz/{name}_fuzz", folder)
        command = [program, corpus, f"-artifact_prefix={findings}/{name}-", *FLAGS, *words]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        while process.poll() is None:
            used = processor_seconds(process)
            if used >= seconds:
                process.send_signal(signal.SIGUSR1)  # libFuzzer then ends in good order.
            time.sleep(0.5)
    text = log.read_text(errors="replace")
    runs, edges = re.findall(r"executed_units: (\d+)", text), re.findall(r" cov: (\d+)", text)
    clean = process.returncode == 0 and used >= seconds
    print(
        f"{name}: {'clean' if clean else f'FAILED, see {log}'}; {used:.0f} s,"
        f" {runs[-1] if runs else 0} inputs, {edges[-1] if edges else 0} edges",
        flush=True,
    )
    return clean


def main():
    names = sorted(path.name.removesuffix("_fuzz.c") for path in HERE.glob("*_fuzz.c"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--seconds", type=float, default=600, help="for each; 600 by default")
    args = parser.parse_args()
    write_dictionary()
    corpora = {name: make_corpus(name) for name in args.names}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return not all(list(pool.map(lambda item: fuzz(*item, args.seconds), corpora.items())))


if __name__ == "__main__":
    sys.exit(main())
