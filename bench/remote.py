"""Times remote reads and writes against TensorStore, on servers that it starts on 127.0.0.1.

A ratio above 1 means tensorlith is faster.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorlith
import tensorstore
from harness import Contender, race, report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))
import services

LIBRARIES = {"tensorlith": tensorlith, "TensorStore": tensorstore}


async def serve(folder, port, delay):
    """Serves files from memory after a delay. It does so little that it is never the bottleneck."""
    head = b'HTTP/1.1 %s\r\nETag: "1"\r\nContent-Length: %d\r\n\r\n'
    replies = {
        f"/{file.relative_to(folder)}".encode(): head % (b"200 OK", file.stat().st_size)
        + file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file()
    }
    loop, missing = asyncio.get_running_loop(), head % (b"404 Not Found", 0)

    class Connection(asyncio.Protocol):
        pending = b""

        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            *requests, self.pending = (self.pending + data).split(b"\r\n\r\n")
            for request in requests:
                loop.call_later(
                    delay, self.transport.write, replies.get(request.split()[1], missing)
                )

    await (await loop.create_server(Connection, "127.0.0.1", port, backlog=4096)).serve_forever()


def array_spec(kvstore, data):
    grid = {"name": "regular", "configuration": {"chunk_shape": [1, data.shape[1]]}}
    metadata = {"shape": data.shape, "data_type": "uint8", "chunk_grid": grid}
    return {"driver": "zarr3", "kvstore": kvstore, "metadata": metadata}


def compare(title, spec, data, limit, rounds, write=False):
    resource = f"{spec['kvstore']['driver']}_request_concurrency"
    spec = spec | {"context": {resource: {"limit": limit}}}

    def contender(library):
        def prepare():
            return library.open(spec, open=True, create=write).result()

        def run(array):
            return (array.write(data) if write else array.read()).result()

        def check(result):
            np.testing.assert_array_equal(prepare().read().result() if write else result, data)

        return Contender(prepare, run, check)

    setting = "defaults" if limit == "shared" else f"{limit} in flight"
    times = race({name: contender(library) for name, library in LIBRARIES.items()}, rounds)
    report(f"{title}, {setting}".ljust(50), times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=2000)
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        asyncio.run(serve(Path(args.serve[0]), int(args.serve[1]), args.delay_ms / 1000))
    services.stay_on_this_machine()
    os.environ.update(AWS_ACCESS_KEY_ID=services.KEY_ID, AWS_SECRET_ACCESS_KEY=services.SECRET)
    random = np.random.default_rng(0)
    small = random.integers(1, 256, (args.chunks, 4096), np.uint8)
    large = random.integers(1, 256, (max(args.chunks // 16, 1), 1 << 20), np.uint8)

    with tempfile.TemporaryDirectory() as folder:
        local = array_spec(f"{folder}/a/", small) | {"context": {"file_io_sync": False}}
        tensorlith.open(local, create=True).result().write(small).result()
        port = services.free_port()
        command = [
            sys.executable,
            __file__,
            f"--delay-ms={args.delay_ms}",
            "--serve",
            folder,
            str(port),
        ]
        with services.running(command, port) as host:
            spec = array_spec({"driver": "http", "base_url": f"http://{host}/a/"}, small)
            for limit in "shared", 32, 256:
                compare(
                    f"HTTP + {args.delay_ms:g} ms, read {len(small)} x 4 KiB",
                    spec,
                    small,
                    limit,
                    args.rounds,
                )

        if not (services.SERVERS / "minio").exists():
            sys.exit("To measure MinIO too, run scripts/install_servers.sh.")
        with services.running_minio(Path(folder)) as host:
            bucket = {
                "driver": "s3",
                "bucket": "bucket",
                "endpoint": f"http://{host}",
                "aws_region": "us-east-1",
                "aws_credentials": {"type": "environment"},
            }
            for data, size in (small, "4 KiB"), (large, "1 MiB"):
                spec = array_spec(bucket | {"path": f"{data.shape[1]}/"}, data)
                for verb in "write", "read":
                    for limit in "shared", 32:
                        compare(
                            f"MinIO, {verb} {len(data)} x {size}",
                            spec,
                            data,
                            limit,
                            args.rounds,
                            verb == "write",
                        )


if __name__ == "__main__":
    main()
