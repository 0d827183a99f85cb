"""Runs the C conformance suite, which file and memory pass too, on each remote store."""

import json
import os
import subprocess

from mocks import Hub, Proxy
from support import ROOT

BUILD = ROOT / os.environ.get("TENSORLITH_TEST_BUILD", "build/release")


def conform(*specs):
    command = [BUILD / "tests/c/kv_conformance_test", *specs]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "OK ] large_values" in done.stdout


def test_object_stores(service):
    # MinIO ignores the condition of a deletion, which is otherwise refused.
    more = {"sole_writer": True} if service.name == "minio" else {}
    conform(json.dumps(service.spec(**more)))


def test_nginx(nginx):
    conform(f"http://{nginx.host}/suite/", f"{nginx.folder}/suite/")


def test_a_web_server_behind_a_faulty_proxy(nginx, serve):
    proxy = serve(nginx.host, 0.1, kind=Proxy)
    conform(f"{proxy.url}/faulty/", f"{nginx.folder}/faulty/")
    assert proxy.injected


def test_the_hub(tmp_path, serve, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", serve(tmp_path, kind=Hub).url)
    conform("hf://owner/repo", f"{tmp_path}/")
