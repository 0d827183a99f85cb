"""Keeps 10,000 requests in flight, counts the threads, and times a local read meanwhile.

The server is another process on 127.0.0.1, and answers each request after a delay. The aim is under
32 threads, and a local read within twice its idle time. A miss is an error.
"""

import argparse
import asyncio
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorlith
from samples import Layout, scan

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))
import services

MOST_THREADS, MOST_RATIO = 32, 2
WAVES, CHUNK = 3, b"x" * 4096


async def serve(port: int, delay: float) -> None:
    """The key `peak` has the most requests that it held at once, since that key was last read."""
    loop, held, peak = asyncio.get_running_loop(), 0, 0

    class Connection(asyncio.Protocol):
        pending = b""

        def connection_made(self, transport: Any) -> None:
            self.transport = transport

        def reply(self, body: bytes) -> None:
            nonlocal held
            held -= 1
            head = b'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: %d\r\n\r\n' % len(body)
            self.transport.write(head + body)

        def data_received(self, data: bytes) -> None:
            nonlocal held, peak
            *requests, self.pending = (self.pending + data).split(b"\r\n\r\n")
            for request in requests:
                held += 1
                peak = max(peak, held)
                if request.startswith(b"GET /peak "):
                    self.reply(b"%d" % peak)
                    peak = 0
                else:
                    loop.call_later(delay, self.reply, CHUNK)

    await (await loop.create_server(Connection, "127.0.0.1", port, backlog=65535)).serve_forever()


def sample(local: Any, out: Any, goes_on: Callable[[], bool]) -> tuple[list[float], int]:
    """The seconds of each local read, and the most threads of this process."""
    times, threads = [], 0
    while goes_on():
        start = time.perf_counter()
        local.read(out=out).result()
        times.append(time.perf_counter() - start)
        threads = max(threads, len(os.listdir("/proc/self/task")))
        time.sleep(0.02)
    return times, threads


def compare(title: str, start: Callable[[], list[Any]], local: Any, store: Any, count: int) -> bool:
    """Idle times are taken before and after, so that a change in the machine's load meets both."""
    expected = local.read().result()
    out = np.zeros_like(expected)

    def idle_times() -> list[float]:
        end = time.monotonic() + 1
        return sample(local, out, lambda: time.monotonic() < end)[0]

    idle, futures = idle_times(), start()
    out[...] = 0
    busy, threads = sample(local, out, lambda: not futures[-1].done())
    np.testing.assert_array_equal(out, expected)
    assert b"".join(future.result().tobytes() for future in futures) == CHUNK * (WAVES * count)
    idle += idle_times()
    peak = int(store.read("peak").result().value)
    ratio = statistics.median(busy) / statistics.median(idle)
    print(
        f"{title:<24}{peak:6,} in flight on {threads:2} threads; a local read takes "
        f"{1000 * statistics.median(busy):.1f} ms, {ratio:.2f} times its idle time "
        f"({statistics.mean(busy) / statistics.mean(idle):.2f} by the means)",
        flush=True,
    )
    return peak >= count and threads < MOST_THREADS and ratio <= MOST_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--delay", type=float, default=3, help="in seconds")
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < args.requests + 1000:
        sys.exit(f"Only {most} descriptors are allowed. Raise that, or lower --requests.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if args.serve:
        asyncio.run(serve(args.serve, args.delay))
    services.stay_on_this_machine()
    port, rows = services.free_port(), WAVES * args.requests
    command = [sys.executable, __file__, f"--delay={args.delay}", f"--serve={port}"]
    with tempfile.TemporaryDirectory() as folder, services.running(command, port) as host:
        values = scan([64, 512, 512])
        Layout([64, 64, 64], "blosc").create(Path(folder), values).write(values).result()
        local = tensorlith.open(folder).result()
        context = {"http_request_concurrency": {"limit": args.requests}}
        kvstore = {"driver": "http", "base_url": f"http://{host}/", "context": context}
        spec = Layout([1, len(CHUNK)]).spec(np.empty((rows, len(CHUNK)), "uint8"))
        remote = tensorlith.open(
            spec | {"kvstore": kvstore}, open=True, assume_metadata=True
        ).result()
        starts: dict[str, Callable[[], list[Any]]] = {
            f"one read, {rows:,} chunks": lambda: [remote.read()],
            f"{rows:,} reads": lambda: [remote[row].read() for row in range(rows)],
        }
        met = [compare(*row, local, remote.kvstore, args.requests) for row in starts.items()]
    if not all(met):
        sys.exit("The aim was missed.")


if __name__ == "__main__":
    main()
