"""Fixtures that start servers on 127.0.0.1, and describe stores on them."""

import base64
import contextlib
import dataclasses
import email.utils
import hashlib
import hmac
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

import pytest
from mocks import CLOSED, Gcs, Proxy, Server, free_port, make_certificate

SERVERS = Path(__file__).parents[2] / "build/servers"
KEY_ID, SECRET = "testkey", "testsecret"
AZURE_KEY = base64.b64encode(SECRET.encode()).decode()
QUICK = {"max_retries": 30, "initial_delay": "1ms", "max_delay": "10ms"}

# One request at a time, because moto checks a condition and writes without a lock.
MOTO = """
import logging, sys, threading
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple
app, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
def in_turn(environ, start):
    with lock:
        return list(app(environ, start))
logging.disable()
run_simple("127.0.0.1", int(sys.argv[1]), in_turn, threaded=True)
"""

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 1000; }}
http {{
  access_log off; gzip_types *; keepalive_requests 100000;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{port}; root files;
    listen 127.0.0.1:{http2_port} ssl http2; ssl_certificate cert; ssl_certificate_key key;
    location / {{ try_files $uri =404; }}
    location ~ ^/(suite|plain|same) {{ try_files $uri =404; gzip on; }}
  }}
}}
"""


def stay_on_this_machine():
    """Keeps the library and its peers from clouds, metadata services and the user's credentials."""
    for name in list(os.environ):
        if name.startswith(
            (
                "AWS_",
                "AZURE_",
                "GOOGLE_",
                "HF_",
                "HUGGING_FACE_",
                "HUGGINGFACE_",
                "TRANSFORMERS_OFFLINE",
                "TENSORSTORE_GCS",
                "IDENTITY_",
                "MSI_",
            )
        ):
            del os.environ[name]
    nowhere = os.path.join(tempfile.gettempdir(), "tensorlith-has-no-such-folder")
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_EC2_METADATA_SERVICE_ENDPOINT=f"http://{CLOSED}",
        AWS_ENDPOINT_URL=f"http://{CLOSED}",
        AWS_CONFIG_FILE=nowhere,
        AWS_SHARED_CREDENTIALS_FILE=nowhere,
        AZURE_AUTHORITY_HOST=f"https://{CLOSED}",
        AZURE_CONFIG_DIR=nowhere,
        AZURE_POD_IDENTITY_AUTHORITY_HOST=f"http://{CLOSED}",
        BOTO_CONFIG=nowhere,
        CLOUDSDK_CONFIG=nowhere,
        GCE_METADATA_HOST=CLOSED,
        GCE_METADATA_IP=CLOSED,
        GCE_METADATA_ROOT=CLOSED,
        NO_GCE_CHECK="true",
        STORAGE_EMULATOR_HOST=f"http://{CLOSED}",
        TENSORSTORE_GCS_HTTP_URL=f"http://{CLOSED}",
        HF_ENDPOINT=f"http://{CLOSED}",
        HF_HOME=nowhere,
        no_proxy="127.0.0.1,localhost",
        NO_PROXY="127.0.0.1,localhost",
    )


@contextlib.contextmanager
def running(command, port, stop=signal.SIGKILL, **environment):
    """Runs a server until the block ends, and gives its address once it listens."""
    process = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 120
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} is not up"
            time.sleep(0.02)
        yield f"127.0.0.1:{port}"
    finally:
        process.send_signal(stop)
        process.wait()


def optional(program):
    if not (SERVERS / program).exists():
        give_up = pytest.fail if os.environ.get("TENSORLITH_ALL_SERVERS") else pytest.skip
        give_up(f"scripts/install_servers.sh has not installed {program}")
    return SERVERS / program


def s3_client(host):
    import boto3

    keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
    return boto3.client("s3", "us-east-1", endpoint_url=f"http://{host}", **keys)


@contextlib.contextmanager
def running_minio(folder):
    port = free_port()
    command = [optional("minio/bin/minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    command += ["--certs-dir", folder / "certs", folder / "data"]
    off = dict.fromkeys(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"], "off")
    with running(command, port, MINIO_ROOT_USER=KEY_ID, MINIO_ROOT_PASSWORD=SECRET, **off) as host:
        client, deadline = s3_client(host), time.monotonic() + 60
        while True:  # It listens before it is ready.
            try:
                client.create_bucket(Bucket="bucket")
                break
            except client.exceptions.ClientError as error:
                if "XMinioServerNotInitialized" not in str(error) or time.monotonic() > deadline:
                    raise
        yield host


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as host:
        yield host


@pytest.fixture(scope="session")
def moto():
    port = free_port()
    with running(
        [sys.executable, "-c", MOTO, str(port)], port, MOTO_S3_DEFAULT_MAX_KEYS="3"
    ) as host:
        s3_client(host).create_bucket(Bucket="bucket")
        yield host


def azure_signature(*lines):
    digest = hmac.digest(SECRET.encode(), "\n".join(lines).encode(), hashlib.sha256)
    return base64.b64encode(digest).decode()


@pytest.fixture(scope="session")
def azurite():
    port = free_port()
    command = [optional("azurite/node_modules/.bin/azurite-blob"), "--blobHost", "127.0.0.1"]
    command += ["--blobPort", str(port), "--inMemoryPersistence", "--disableTelemetry", "--silent"]
    with running(command, port, AZURITE_ACCOUNTS=f"test:{AZURE_KEY}") as host:
        headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        lines = [f"{name}:{value}" for name, value in headers.items()]
        signature = azure_signature(
            "PUT", *[""] * 11, *lines, "/test/test/bucket", "restype:container"
        )
        headers["Authorization"] = f"SharedKey test:{signature}"
        url = f"http://{host}/test/bucket?restype=container"
        urllib.request.urlopen(urllib.request.Request(url, None, headers, method="PUT")).close()
        yield host


@pytest.fixture(scope="session")
def gcs():
    with Gcs() as server:
        yield server.host


@dataclasses.dataclass
class Site:
    host: str
    folder: Path
    http2_port: int  # With TLS.
    certificate: Path


def find_nginx() -> str:
    places = f"{os.environ['PATH']}:/usr/sbin:{SERVERS}/nginx/usr/sbin"
    program = shutil.which("nginx", path=places)
    assert program, "nginx is missing; run scripts/setup.sh test"
    return program


@pytest.fixture(scope="session")
def nginx(tmp_path_factory):
    folder, port, http2_port = tmp_path_factory.mktemp("nginx"), free_port(), free_port()
    make_certificate(folder)
    (folder / "nginx.conf").write_text(NGINX.format(port=port, http2_port=http2_port))
    with running([find_nginx(), "-p", f"{folder}/", "-c", "nginx.conf"], port) as host:
        yield Site(host, folder / "files", http2_port, folder / "cert")


@dataclasses.dataclass
class Service:
    """A fresh path in a bucket."""

    name: str
    host: str
    patch: pytest.MonkeyPatch
    path: str = dataclasses.field(default_factory=lambda: f"{uuid.uuid4().hex}/")

    def spec(self, via=None, bucket="bucket", **more):
        """The store's spec, for a direct connection or through a proxy."""
        url = via.url if via else f"http://{self.host}"
        if self.name == "gcs":
            self.patch.setenv("TENSORSTORE_GCS_HTTP_URL", url)
            spec = {"driver": "gcs", "bucket": bucket}
        elif self.name == "azurite":
            spec = {"driver": "azure", "container": bucket, "endpoint": f"{url}/test"}
            spec |= {"account": "test", "account_key": AZURE_KEY}
        else:
            self.patch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
            self.patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
            spec = {"driver": "s3", "bucket": bucket, "endpoint": url}
        return spec | {"path": self.path, f"{spec['driver']}_request_retries": QUICK} | more


@pytest.fixture(params=["moto", "minio", "gcs", "azurite"])
def service(request, monkeypatch):
    """Each server that can be written to."""
    return Service(request.param, request.getfixturevalue(request.param), monkeypatch)


@pytest.fixture
def proxy(service):
    with Proxy(service.host) as server:
        yield server


@pytest.fixture
def serve():
    """Starts servers that last as long as the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, kind=Server, **options: stack.enter_context(kind(*args, **options))
