"""Measures the client's CPU time for S3 requests, against TensorStore and obstore.

The server is nginx on 127.0.0.1, in other processes, with its files in memory. All clients sign
their requests and keep the same number in flight. tensorlith and TensorStore read and write an
uncompressed array. obstore has no arrays, and only gets and puts the same objects.

Times are user and system seconds of all the client's threads. A ratio above 1 means that
tensorlith takes less.
"""

import argparse
import asyncio
import contextlib
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import obstore
import tensorlith
import tensorstore
from harness import Contender, race

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))
import mocks
import services

# Like AWS, it confirms a CRC32, so that no client has to fall back on MD5.
NGINX = """
daemon off; worker_processes {workers}; pid nginx.pid; error_log stderr; {user}
events {{ worker_connections 4096; }}
http {{
  access_log off; sendfile on; tcp_nodelay on; keepalive_requests 100000000;
  client_max_body_size 0; client_body_buffer_size 1m; output_buffers 2 256k;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{ports[0]} backlog=4096;
    listen 127.0.0.1:{ports[1]} backlog=4096 ssl;
    listen 127.0.0.1:{ports[2]} backlog=4096 ssl http2;
    ssl_certificate cert; ssl_certificate_key key;
    ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
    root files; dav_methods PUT; create_full_put_path on;
    add_header ETag '"1"';
    add_header x-amz-checksum-crc32 $http_x_amz_checksum_crc32;
  }}
}}
"""
PROTOCOLS = {"plain": "http", "tls": "https", "h2": "https"}


@dataclass
class Case:
    endpoint: str
    data: np.ndarray[Any, Any]  # A row for each chunk.
    in_flight: int
    writes: bool
    files: Path

    def prepare(self) -> None:
        """Stores the chunks for a read, and removes them before a write."""
        for number, row in enumerate(self.data):
            file = self.files / f"c.{number}.0"
            if self.writes:
                file.unlink(missing_ok=True)
            elif not file.exists():
                file.write_bytes(row)

    def check(self, rows: Any) -> None:
        for number, row in enumerate(self.data):
            found = (self.files / f"c.{number}.0").read_bytes() if self.writes else rows[number]
            assert bytes(found) == row.tobytes()


@contextlib.contextmanager
def running_nginx(folder: Path) -> Iterator[dict[str, str]]:
    """Gives the endpoint for each protocol."""
    ports = [services.free_port() for _ in PROTOCOLS]
    mocks.make_certificate(folder)
    user = "user root;" if os.geteuid() == 0 else ""
    workers = max((os.cpu_count() or 1) // 2, 1)
    (folder / "nginx.conf").write_text(NGINX.format(ports=ports, workers=workers, user=user))
    with services.running(
        [services.find_nginx(), "-p", f"{folder}/", "-c", "nginx.conf"], ports[0], signal.SIGTERM
    ):
        yield {
            name: f"{scheme}://127.0.0.1:{port}"
            for (name, scheme), port in zip(PROTOCOLS.items(), ports, strict=True)
        }


def array_contender(library: Any, case: Case) -> Contender:
    store = {"driver": "s3", "bucket": "bucket", "path": f"{case.files.name}/"}
    store |= {"endpoint": case.endpoint, "aws_region": "us-east-1"}
    metadata = {
        "shape": case.data.shape,
        "data_type": "uint8",
        "codecs": [{"name": "bytes"}],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1, len(case.data[0])]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
    }
    context = {
        "s3_request_concurrency": {"limit": case.in_flight},
        "aws_credentials": {"type": "environment"},
    }
    spec = {"driver": "zarr3", "kvstore": store, "metadata": metadata, "context": context}
    array = library.open(spec, open=True, assume_metadata=True).result()

    def run(_: None) -> Any:
        return (array.write(case.data) if case.writes else array.read()).result()

    return Contender(case.prepare, run, case.check)


def obstore_contender(case: Case) -> Contender:
    store = obstore.store.S3Store(
        "bucket",
        prefix=case.files.name,
        endpoint=case.endpoint,
        region="us-east-1",
        client_options={"allow_http": True, "http1_only": False},
    )

    async def work(numbers: Iterator[int], rows: list[Any]) -> None:
        for number in numbers:
            key = f"c.{number}.0"
            if case.writes:
                await obstore.put_async(store, key, case.data[number].data, use_multipart=False)
            else:
                rows[number] = await (await obstore.get_async(store, key)).bytes_async()

    async def run() -> list[Any]:
        numbers, rows = iter(range(len(case.data))), [None] * len(case.data)
        await asyncio.gather(*(work(numbers, rows) for _ in range(case.in_flight)))
        return rows

    return Contender(case.prepare, lambda _: asyncio.run(run()), case.check)


CONTENDERS: dict[str, Callable[[Case], Contender]] = {
    "tensorlith": lambda case: array_contender(tensorlith, case),
    "TensorStore": lambda case: array_contender(tensorstore, case),
    "obstore": obstore_contender,
}


def compare(title: str, case: Case, names: list[str], rounds: int) -> None:
    case.files.mkdir(parents=True, exist_ok=True)
    times = race({name: CONTENDERS[name](case) for name in names}, rounds, time.process_time)
    is_large = len(case.data[0]) >= 1 << 20
    unit, scale = ("ms/GiB", 1e3 * 2**30 / case.data.size) if is_large else ("µs each", 1e6)
    medians = [statistics.median(seconds) for seconds in times.values()]
    cells = [
        f"{name} {median * scale / (1 if is_large else len(case.data)):6.0f}"
        + (f" ({median / medians[0]:.2f})" if name != names[0] else "")
        for name, median in zip(names, medians, strict=True)
    ]
    print(f"{title:<22}{unit:<9}" + "   ".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="less data, for about two minutes")
    parser.add_argument("--in-flight", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help='words that a row must have, as in "tls read"')
    parser.add_argument("--clients", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = parser.parse_args()
    services.stay_on_this_machine()
    random, factor = np.random.default_rng(0), 1 if args.quick else 4
    sizes = {
        "4 MiB": random.integers(1, 256, (64 * factor, 4 << 20), np.uint8),
        "4 KiB": random.integers(1, 256, (2000 * factor, 4 << 10), np.uint8),
    }
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        os.environ.update(AWS_ACCESS_KEY_ID=services.KEY_ID, AWS_SECRET_ACCESS_KEY=services.SECRET)
        os.environ["TENSORSTORE_CA_BUNDLE"] = os.environ["SSL_CERT_FILE"] = f"{folder}/cert"
        with running_nginx(folder) as endpoints:
            for protocol, endpoint in endpoints.items():
                for size, data in sizes.items():
                    for verb in "read", "write":
                        title = f"{protocol} {verb} {size}"
                        files = folder / "files/bucket" / str(len(data[0]))
                        case = Case(endpoint, data, args.in_flight, verb == "write", files)
                        if set(args.only.split()) <= set(title.split()):
                            compare(title, case, args.clients, args.rounds)


if __name__ == "__main__":
    main()
