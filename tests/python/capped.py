"""Runs snippets of Python under a cap of 1 GiB of address space and 5 seconds of processor time.

    outcomes = run_capped({"gzip": f"tl.open({url!r}).result().read().result()", ...})
    outcomes["gzip"].assert_refused("c/0", "more than")

One interpreter starts, and forks for each case. So a case costs little, has the caps to itself, and
may crash without hiding the others. Snippets see `tl` and `np`.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass

MIB = 1 << 20
ADDRESS_SPACE, SECONDS = 1024 * MIB, 5
STUCK_SECONDS = 240  # Of wall time, so that a deadlock ends too.


@dataclass
class Outcome:
    name: str
    error: str | None = None  # The exception's message, if there was one.
    kind: str | None = None  # The name of its class.
    value: object = None  # What the snippet left in `result`, which must suit JSON.
    peak: int = 0  # How far resident memory rose, in bytes.
    seconds: float = 0  # Of processor time.
    death: str | None = None  # Such as "SIGXCPU", if the process did not live to report.

    def assert_refused(self, *words, peak=64 * MIB):
        """It raised an error that has all of `words`, and did not just run out of memory."""
        assert self.death is None and self.error is not None, self
        assert self.kind != "MemoryError" and "Out of memory" not in self.error, self
        assert all(word in self.error for word in words), (words, self)
        assert self.peak <= peak, self

    def assert_gave(self, value, peak=64 * MIB):
        assert (self.death, self.error, self.value) == (None, None, value), self
        assert self.peak <= peak, self


def run_capped(cases, setup="", env=None):
    """Maps names to snippets, and gives an Outcome for each name.

    `setup` runs once before them, without the caps. `env` adds to the environment.
    """
    request = {"setup": setup, "cases": list(cases.values())}
    # Heaps and threads that are reserved for each core would fill the cap on a large machine.
    env = {**os.environ, "MALLOC_ARENA_MAX": "2", "OPENBLAS_NUM_THREADS": "1", **(env or {})}
    command = [sys.executable, __file__]
    done = subprocess.run(
        command, input=json.dumps(request), env=env, text=True, stdout=subprocess.PIPE, check=True
    )
    reports = json.loads(done.stdout)
    return {name: Outcome(str(name), **report) for name, report in zip(cases, reports, strict=True)}


def _memory(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(field))


def _run_here(source, names):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS + 1))
    signal.alarm(STUCK_SECONDS)
    before = _memory("VmRSS")
    try:
        exec(textwrap.dedent(source), names)
        report = {"value": names.get("result")}
    except Exception as error:
        report = {"error": str(error), "kind": type(error).__name__}
    return {**report, "peak": _memory("VmHWM") - before}


def _run_forked(source, names):
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with open(writer, "w") as pipe:
                pipe.write(json.dumps(_run_here(source, names), default=repr))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    _, status, usage = os.wait4(child, 0)
    death = signal.Signals(os.WTERMSIG(status)).name if os.WIFSIGNALED(status) else "exit"
    report = json.loads(text) if text and status == 0 else {"death": death}
    return {**report, "seconds": usage.ru_utime + usage.ru_stime}


def _serve():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:4])
    request, replies = json.load(sys.stdin), open(os.dup(1), "w")  # noqa: SIM115
    os.dup2(2, 1)  # What snippets print stays out of the replies.
    names = {}
    exec("import numpy as np, tensorlith as tl\n" + textwrap.dedent(request["setup"]), names)
    with replies:
        json.dump([_run_forked(source, names) for source in request["cases"]], replies)


if __name__ == "__main__":
    _serve()
