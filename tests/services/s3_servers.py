"""Starts Garage, SeaweedFS, and nginx as a gateway with TLS and HTTP/2, all on 127.0.0.1."""

import contextlib
import dataclasses
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mocks import free_port, make_certificate
from services import KEY_ID, SECRET, SERVERS, Service, find_nginx, running, s3_client

PROGRAMS = SERVERS.parent / "services"
GARAGE_KEY_ID, GARAGE_SECRET = "GK" + "1" * 24, "2" * 64

# Garage has no telemetry unless a sink is named.
GARAGE = """
metadata_dir = "{folder}/meta"
data_dir = "{folder}/data"
db_engine = "sqlite"
replication_factor = 1
rpc_bind_addr = "127.0.0.1:{rpc_port}"
rpc_public_addr = "127.0.0.1:{rpc_port}"
rpc_secret = "{secret}"
[s3_api]
s3_region = "garage"
api_bind_addr = "127.0.0.1:{port}"
"""

GATEWAY = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 1000; }}
http {{
  log_format protocol $server_protocol; access_log protocols protocol;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  client_max_body_size 0; proxy_http_version 1.1; proxy_set_header Host $http_host;
  proxy_cache_path cache keys_zone=objects:1m;
  server {{
    listen 127.0.0.1:{port} ssl http2; ssl_certificate cert; ssl_certificate_key key;
    location / {{ proxy_pass http://{upstream}; }}
    location /bucket/cached/ {{ proxy_pass http://{upstream}; proxy_cache objects; }}
  }}
}}
"""


@dataclasses.dataclass
class RealService(Service):
    certificate: Path | None = None

    def spec(self, via: Any = None, bucket: str = "bucket", **more: Any) -> dict[str, Any]:
        spec = super().spec(via, bucket, **more)
        if self.name == "garage":  # It ignores conditions.
            self.patch.setenv("AWS_ACCESS_KEY_ID", GARAGE_KEY_ID)
            self.patch.setenv("AWS_SECRET_ACCESS_KEY", GARAGE_SECRET)
            spec = {"sole_writer": True} | spec
        if self.certificate:
            self.patch.setenv("AWS_CA_BUNDLE", str(self.certificate))
            spec["endpoint"] = f"https://{self.host}"
        return spec

    def url(self, name: str) -> str:
        self.patch.setenv("AWS_ENDPOINT_URL", self.spec()["endpoint"])
        return f"s3://bucket/{self.path}{name}"


def once_ready(action: Callable[[], Any]) -> Any:
    """A server listens before all its parts have found each other."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with contextlib.suppress(Exception):
            return action()
        time.sleep(0.2)
    return action()


@contextlib.contextmanager
def running_garage(folder: Path) -> Iterator[str]:
    port, config = free_port(), folder / "garage.toml"
    config.write_text(
        GARAGE.format(folder=folder, port=port, rpc_port=free_port(), secret="3" * 64)
    )
    program = [PROGRAMS / "garage/bin/garage", "-c", config]

    def garage(*words: str) -> str:
        return subprocess.run([*program, *words], check=True, capture_output=True, text=True).stdout

    with running([*program, "server"], port, RUST_LOG="error") as host:
        node = garage("node", "id", "-q").partition("@")[0]
        once_ready(lambda: garage("layout", "assign", "-z", "here", "-c", "1G", node))
        garage("layout", "apply", "--version", "1")
        garage("key", "import", "--yes", GARAGE_KEY_ID, GARAGE_SECRET)
        garage("bucket", "create", "bucket")
        garage("bucket", "allow", "--read", "--write", "bucket", "--key", GARAGE_KEY_ID)
        yield host


@contextlib.contextmanager
def running_seaweedfs(folder: Path) -> Iterator[str]:
    port = free_port()
    options = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
    }
    options |= {"s3": "true", "s3.port": port, "s3.port.iceberg": 0}
    options |= {"master.volumeSizeLimitMB": 256, "volume.max": 100, "volume.minFreeSpace": 0}
    options |= {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
    options |= {f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")}
    options |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")}
    command = [PROGRAMS / "weed/bin/weed", f"-logdir={folder}", "-logtostderr=false", "server"]
    command += [f"-{name}={value}" for name, value in options.items()]
    with running(command, port, AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET) as host:
        client = s3_client(host)
        once_ready(lambda: client.create_bucket(Bucket="bucket"))
        once_ready(lambda: client.put_object(Bucket="bucket", Key="ready", Body=b"yes"))
        yield host


@contextlib.contextmanager
def running_gateway(folder: Path, upstream: str) -> Iterator[str]:
    """The folder gets the files "cert", and "protocols" with a line for each request."""
    port = free_port()
    make_certificate(folder)
    (folder / "nginx.conf").write_text(GATEWAY.format(port=port, upstream=upstream))
    with running([find_nginx(), "-p", f"{folder}/", "-c", "nginx.conf"], port) as host:
        yield host
