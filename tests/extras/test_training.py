"""Jobs of several processes are killed in a save, and resume on another number of them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tensorlith as ts
from mocks import free_port
from services import KEY_ID, SECRET, minio  # noqa: F401

JOBS = Path(__file__).parent / "jobs"


@pytest.fixture(params=["files", "minio"])
def store(request, tmp_path, monkeypatch):
    if request.param == "files":
        return {"driver": "file", "path": f"{tmp_path}/run/"}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    where = {"endpoint": f"http://{request.getfixturevalue('minio')}", "aws_region": "us-east-1"}
    return {"driver": "s3", "bucket": "bucket", "path": f"{tmp_path.name}/", **where}


def run(job, task, meeting, store, size):
    """The exit status of each rank."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, JOBS / job, task, str(meeting), json.dumps(store)]
    ranks = [subprocess.Popen([*command, str(r), str(size)], env=environment) for r in range(size)]
    try:
        return [rank.wait(300) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("job", ["fsdp.py", "sharded_jax.py"])
def test_a_killed_job_resumes_on_other_ranks(job, store, tmp_path):
    meeting = (lambda: tmp_path) if job == "fsdp.py" else free_port
    survivor, victim = run(job, "die_in_a_save", meeting(), store, 2)
    assert victim == -signal.SIGKILL and (survivor == 0) == (job == "fsdp.py")
    assert ts.CheckpointManager(store).steps() == [1, 2]
    assert run(job, "resume", meeting(), store, 1) == [0]
    assert run(job, "resume", meeting(), store, 3) == [0, 0, 0]
    assert ts.CheckpointManager(store).steps() == [2, 3]
    keys = ts.KvStore.open(store).result().list().result()
    assert not [key for key in keys if b"/." in key or key.startswith(b"step-1")]
    assert not list(tmp_path.rglob("*.__lock"))
    assert run(job, "resume", meeting(), store, 1) == [0]


def test_as_the_storage_of_dcp(store, tmp_path):
    assert run("fsdp.py", "with_dcp", tmp_path, store, 2) == [0, 0]


def test_placements_on_a_grid_and_ranks_that_disagree(tmp_path):
    assert run("fsdp.py", "on_a_grid", tmp_path, f"{tmp_path}/run/", 4) == [0] * 4
