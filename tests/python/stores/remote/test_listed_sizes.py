"""A remote store's sizes come from its listing. The client is examples/list.c."""

import json
import os
import re
import subprocess

import pytest
import tensorlith as tl
from manual import LIBRARY
from mocks import Hub, Reply
from support import ROOT, create, ramp

VALUES = {"empty": b"", "a/b": b"12345", "a/c d": bytes(3000)}
SIZES = {key: len(value) for key, value in VALUES.items()}


@pytest.fixture(scope="module")
def sizes_in(tmp_path_factory):
    program = tmp_path_factory.mktemp("list") / "list"
    subprocess.run(
        ["cc", ROOT / "examples/list.c", *LIBRARY, "-ltensorlith", "-o", program], check=True
    )

    def run(spec, **environment):
        lines = subprocess.check_output([program, spec], env=os.environ | environment, text=True)
        return {key: int(size) for size, key in re.findall(r"(.*)\t(.*)", lines)}

    return run


def fill(service):
    store = tl.KvStore.open(service.spec()).result()
    for key, value in VALUES.items():
        store[key] = value


def test_a_bucket_is_asked_once(service, proxy, sizes_in):
    fill(service)
    assert sizes_in(json.dumps(service.spec(via=proxy))) == SIZES
    assert len(proxy.log) == 1


@pytest.mark.parametrize("service", ["moto"], indirect=True)
@pytest.mark.parametrize("size", [b"", b"<Size>-1</Size>", b"<Size>" + b"9" * 20 + b"</Size>"])
def test_keys_are_opened_if_the_listing_has_no_usable_size(service, proxy, sizes_in, size):
    def spoil(request, forward):
        reply = forward()
        if "list-type" not in request.target:
            return reply
        return Reply(200, re.sub(rb"<Size>\d+</Size>", size, reply.body))

    fill(service)
    proxy.intercept = spoil
    assert sizes_in(json.dumps(service.spec(via=proxy))) == SIZES


def test_the_hub_is_asked_for_no_file(tmp_path, sizes_in):
    (tmp_path / "a").mkdir()
    for key, value in VALUES.items():
        (tmp_path / key).write_bytes(value)
    with Hub(tmp_path) as hub:
        assert sizes_in("hf://owner/repo/", HF_ENDPOINT=hub.url) == SIZES
        assert [request.path for request in hub.log if "/resolve/" in request.path] == []


def test_a_copy_from_the_hub_asks_for_each_chunk_once(tmp_path):
    create(tmp_path / "hub/a", [24, 8], [1, 8])[...] = ramp(24, 8)
    with Hub(tmp_path / "hub") as hub:
        store = {"driver": "hf", "repo": "owner/repo", "endpoint": hub.url, "path": "a/"}
        tl.copy({"driver": "zarr3", "kvstore": store}, tmp_path / "b")
        assert sum("/resolve/" in r.path and "/c/" in r.path for r in hub.log) == 24
    assert tl.diff(tmp_path / "hub/a", tmp_path / "b")["equal"]
