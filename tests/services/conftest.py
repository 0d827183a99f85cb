"""Servers and mounts that are too slow or too large for the usual suite."""

import contextlib
import os
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from s3_servers import RealService, running_garage, running_gateway, running_seaweedfs
from services import (  # noqa: F401
    KEY_ID,
    SECRET,
    SERVERS,
    minio,
    proxy,
    serve,
    stay_on_this_machine,
)

stay_on_this_machine()

RCLONE = SERVERS.parent / "services/rclone"


@contextlib.contextmanager
def rclone_mount(host: str, prefix: str, folder: Path, cache_mode: str) -> Iterator[Path]:
    point = folder / "mount"
    point.mkdir()
    settings = {"provider": "Minio", "endpoint": f"http://{host}"}
    settings |= {"access_key_id": KEY_ID, "secret_access_key": SECRET}
    environment = {f"RCLONE_S3_{name.upper()}": value for name, value in settings.items()}
    environment["PATH"] = f"{RCLONE}/sbin:{os.environ['PATH']}"
    command = [RCLONE / "bin/rclone", "mount", f":s3:bucket/{prefix}", point, "--config", ""]
    command += ["--vfs-cache-mode", cache_mode, "--cache-dir", folder / "cache"]
    command += ["--log-file", folder / "log"]
    with subprocess.Popen(command, env=os.environ | environment) as process:
        try:
            deadline = time.monotonic() + 120
            while not point.is_mount():
                assert process.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline, "rclone has not mounted"
                time.sleep(0.02)
            yield point
        finally:
            subprocess.run([RCLONE / "sbin/fusermount3", "-uz", point])
            process.kill()


@pytest.fixture
def mount_bucket(minio: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable]:  # noqa: F811
    """Mounts one fresh prefix of a MinIO bucket with rclone, anew for each call."""
    prefix = uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        yield lambda cache_mode: stack.enter_context(
            rclone_mount(minio, prefix, tmp_path_factory.mktemp("rclone"), cache_mode)
        )


@pytest.fixture(scope="session")
def garage(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with running_garage(tmp_path_factory.mktemp("garage")) as host:
        yield host


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with running_seaweedfs(tmp_path_factory.mktemp("weed")) as host:
        yield host


@pytest.fixture(scope="session")
def gateway(minio: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[str, Path]]:  # noqa: F811
    folder = tmp_path_factory.mktemp("gateway")
    with running_gateway(folder, minio) as host:
        yield host, folder


@pytest.fixture(params=["garage", "seaweedfs", "gateway"])
def service(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> RealService:
    """Each S3 server. Behind the gateway is MinIO."""
    server = request.getfixturevalue(request.param)
    if request.param != "gateway":
        return RealService(request.param, server, monkeypatch)
    return RealService("minio", server[0], monkeypatch, certificate=server[1] / "cert")
