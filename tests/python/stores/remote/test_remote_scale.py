"""Thousands of requests in flight cost no threads, and hold up nothing else."""

import asyncio
import json
import os
import resource
import subprocess
import threading
from collections.abc import Iterator

import pytest
from support import python_command

COUNT = 10_000 if os.environ.get("TENSORLITH_THOROUGH") else 1_500

CLIENT = """
import json, os, sys
import tensorlith as tl

port, count, work = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
spec = {
    "driver": "s3",
    "bucket": "bucket",
    "endpoint": f"http://127.0.0.1:{port}",
    "aws_region": "us-east-1",
    "context": {
        "aws_credentials": {"type": "anonymous"},
        "s3_request_concurrency": {"limit": count},
    },
}
store = tl.KvStore.open(spec).result()
array = tl.open(
    {"driver": "zarr3", "kvstore": spec},
    open=True,
    assume_metadata=True,
    dtype="uint8",
    shape=[count],
    chunk_layout=tl.ChunkLayout(chunk_shape=[1]),
).result()
futures = {
    "reads": lambda: [store.read(f"c/{i}") for i in range(count)],
    "uploads": lambda: [store.write(f"c/{i}", b"x") for i in range(count)],
    "crops": lambda: [array[i].read() for i in range(count)],
    "one read": lambda: [array.read()],
    "one write": lambda: [array.write(1)],
}[work]()
sys.stdin.readline()
threads = len(os.listdir("/proc/self/task"))
local = tl.create("memory://", dtype="uint8", shape=[4096, 4096]).result(60)
local.write(7).result(60)
print(json.dumps([threads, int(local.read().result(60).min())]), flush=True)
for future in futures:
    future.result()
"""


class Gate:
    """A server that answers no request for a chunk until it is opened."""

    def __init__(self) -> None:
        self.held, self.is_full = 0, threading.Event()
        self.loop, self.is_open = asyncio.new_event_loop(), asyncio.Event()
        start = asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=COUNT)
        self.server = self.loop.run_until_complete(start)
        self.port = self.server.sockets[0].getsockname()[1]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                await reader.readexactly(
                    int(head.partition(b"content-length:")[2].split(b"\r")[0] or 0)
                )
                is_chunk = b"/c/" in head.split()[1]
                if is_chunk:
                    self.held += 1
                    if self.held == COUNT:
                        self.is_full.set()
                    await self.is_open.wait()
                if is_chunk or head.startswith((b"put", b"delete")):
                    writer.write(b'HTTP/1.1 200 OK\r\nContent-Length: 1\r\nETag: "1"\r\n\r\nx')
                else:
                    writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def close(self) -> None:
        self.server.close()
        self.is_open.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


@pytest.fixture
def gate() -> Iterator[Gate]:
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < COUNT + 1000:
        pytest.skip("Too few descriptors are allowed")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = Gate()
    thread = threading.Thread(target=server.loop.run_forever)
    thread.start()
    yield server
    asyncio.run_coroutine_threadsafe(server.close(), server.loop).result()
    server.loop.call_soon_threadsafe(server.loop.stop)
    thread.join()
    server.loop.close()
    resource.setrlimit(resource.RLIMIT_NOFILE, (usual, most))


@pytest.mark.parametrize("work", ["reads", "uploads", "crops", "one read", "one write"])
def test_requests_in_flight_cost_no_threads(gate: Gate, work: str) -> None:
    with subprocess.Popen(
        python_command(CLIENT, gate.port, COUNT, work),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"TENSORLITH_CORES": "4", "OPENBLAS_NUM_THREADS": "1"},
    ) as client:
        assert client.stdin and client.stdout
        try:
            assert gate.is_full.wait(30), f"Only {gate.held} are in flight"
            print(file=client.stdin, flush=True)
            threads, local_value = json.loads(client.stdout.readline())
            gate.loop.call_soon_threadsafe(gate.is_open.set)
            assert client.wait(120) == 0
        finally:
            client.kill()
    assert local_value == 7
    assert threads < 32
