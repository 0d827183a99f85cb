"""The Hub's links and rate limit, and the cache that huggingface_hub fills."""

import itertools
import os
import shutil
import time
from threading import Event

import numpy as np
import pytest
import tensorlith as ts
from mocks import CLOSED, Hub, Reply, ranged
from services import QUICK
from support import create, ramp, run_python

WEIGHTS = {f"t{i}": np.full(1 << 16, i, "f4") for i in range(4)}
MODEL = "hf://owner/repo/model.safetensors"
DOWNLOAD = """
import contextlib, sys
import huggingface_hub as hf
hf.snapshot_download("owner/repo", cache_dir=sys.argv[1] + "/whole")
hf.snapshot_download("owner/repo", repo_type="dataset", allow_patterns=["a/zarr.json", "a/c/0"],
                     cache_dir=sys.argv[1] + "/whole")
hf.hf_hub_download("owner/repo", "model.safetensors", cache_dir=sys.argv[1] + "/single")
with contextlib.suppress(hf.errors.EntryNotFoundError):
    hf.hf_hub_download("owner/repo", "absent", cache_dir=sys.argv[1] + "/single")
"""


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    """Has the repository "repo", and two caches of it."""
    root = tmp_path_factory.mktemp("hub")
    ts.save(WEIGHTS, root / "repo/model.safetensors")
    (root / "repo/note").write_text("old")
    (root / "repo/empty").touch()
    create(root / "repo/a", [6], [2], dtype="uint8")[:4] = 7
    with Hub(root / "repo") as hub:
        settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(root / "home")}
        settings |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        settings |= dict.fromkeys(["http_proxy", "https_proxy"], f"http://{CLOSED}")
        result = run_python(DOWNLOAD, root, env=os.environ | settings)
    assert not result.returncode, result.stderr
    return root


@pytest.fixture
def hub(downloaded, serve, monkeypatch):
    server = serve(downloaded / "repo", kind=Hub)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    return server


@pytest.fixture
def use_cache(downloaded, tmp_path, monkeypatch):
    def use(name, offline=False):
        shutil.copytree(downloaded / name, tmp_path / "cache", symlinks=True)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HUB_OFFLINE", str(offline))
        return tmp_path / "cache/models--owner--repo"

    return use


def store_at(url="hf://owner/repo/"):
    return ts.KvStore.open(url, context=ts.Context({"http_request_retries": QUICK})).result()


def assert_loads(url):
    np.testing.assert_equal(dict(ts.load(url)), WEIGHTS)


def test_a_file_is_resolved_once_for_each_link(hub, monkeypatch):
    hub.token = "SECRET"
    monkeypatch.setenv("HF_TOKEN", "SECRET")
    array = ts.open_group(MODEL).result()["t3"]
    for links in 1, 2:
        reads = [array[i * 2048 : i * 2048 + 4].read() for i in range(32)]
        assert all((read.result() == 3).all() for read in reads)
        asked = [r.headers["Range"] for r in hub.log if r.path.endswith(".safetensors")]
        assert asked == [None] * links
        hub.signature = "second"
    assert not any(request.headers["Authorization"] for request in hub.cdn.log)
    hub.cdn.respond = lambda request: Reply(403)
    with pytest.raises(ValueError, match=r"UNAVAILABLE.*4 links.*HTTP 403") as caught:
        array[65535].read().result()
    assert "second" not in str(caught.value)


def test_a_slow_range_does_not_hold_up_the_others(serve, tmp_path, monkeypatch):
    """The first range is answered only after more have been asked for than go at once."""
    values, arrivals, enough = ramp(80, 1 << 15, dtype="uint32"), itertools.count(), Event()
    np.save(tmp_path / "a.npy", values)
    hub, waits = serve(tmp_path, kind=Hub), []
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    array = ts.open("hf://owner/repo/a.npy|npy").result()

    def deliver(request):
        number = next(arrivals)
        if number == 70:
            enough.set()
        if number == 1:
            waits.append(enough.wait(30))
        return hub.deliver(request)

    hub.cdn.respond = deliver
    np.testing.assert_array_equal(array[:, :4].read().result(), values[:, :4])
    assert waits == [True]


def test_a_mirror_may_serve_large_files_itself(hub, tmp_path):
    values = ramp(1 << 21, dtype="uint32")
    np.save(tmp_path / "a.npy", values)
    data, headers = (tmp_path / "a.npy").read_bytes(), {"X-Repo-Commit": hub.head}

    def respond(request):
        if "/resolve/" in request.path:
            return Reply(307, b"", headers | {"Location": "/api/resolve-cache/a.npy"})
        return ranged(request, data, headers)

    hub.respond = respond
    array = ts.open("hf://owner/repo/a.npy|npy").result()
    assert array[len(values) - 1].read().result() == values[-1]
    assert [r.headers["Range"] for r in hub.log if "-cache" in r.path].count(None) == 1


def test_the_rate_limit_is_waited_out(hub):
    usual, times = hub.respond, []

    def respond(request):
        times.append(time.monotonic())
        if times[-1] < times[0] + 0.9:
            return Reply(429, b"", {"RateLimit": '"resolvers";r=0;t=1'})
        return usual(request)

    hub.respond = respond
    assert store_at()["note"] == b"old" and len(times) == 2


def test_cached_files_cost_one_question_about_the_branch(hub, use_cache):
    use_cache("whole")
    store = store_at()
    assert [store["note"], store["empty"], "absent" in store] == [b"old", b"", False]
    assert len(store.list().result()) == 6 and len(hub.log) == 1
    assert_loads(MODEL)
    assert_loads("hf://owner/repo")
    hub.log.clear()
    assert_loads(f"hf://owner/repo@{hub.head}/model.safetensors")
    assert hub.log == hub.cdn.log == []


def test_a_branch_that_has_moved_shares_only_unchanged_files(hub, use_cache, downloaded, tmp_path):
    use_cache("whole")
    shutil.copytree(downloaded / "repo", tmp_path / "new")
    (tmp_path / "new/note").write_text("new")
    hub.commit(tmp_path / "new")
    assert store_at()["note"] == b"new"
    assert_loads(MODEL)
    assert hub.cdn.log == []
    shutil.copytree(tmp_path / "new", tmp_path / "newer")
    ts.save({k: v + 1 for k, v in WEIGHTS.items()}, tmp_path / "other.safetensors")
    (tmp_path / "other.safetensors").replace(tmp_path / "newer/model.safetensors")
    hub.commit(tmp_path / "newer")
    assert ts.load(MODEL)["t3"][0] == 4


def test_cached_files_are_not_copied_to_the_disk_cache(hub, use_cache, tmp_path):
    use_cache("whole")
    context = ts.Context({"disk_cache": {"path": str(tmp_path / "disk")}})
    for _ in range(2):
        np.testing.assert_equal(dict(ts.load(MODEL, context=context)), WEIGHTS)
    stored = sum(p.stat().st_size for p in (tmp_path / "disk").rglob("*") if p.is_file())
    assert hub.cdn.log == [] and stored < 100_000


def test_a_hub_that_is_down_does_not_mean_the_cached_commit(hub, use_cache):
    use_cache("whole")
    hub.respond = lambda request: Reply(503)
    with pytest.raises(ValueError, match=r"HF_HUB_OFFLINE=1.*HTTP 503"):
        store_at().read("note").result()


@pytest.mark.parametrize("damage", ["delete", "cut"])
def test_the_hub_stands_in_for_a_cache_that_is_damaged(hub, use_cache, damage):
    folder = use_cache("whole")
    array = ts.open_group(MODEL).result()["t3"]
    for blob in (folder / "blobs").iterdir():
        blob.unlink()
        if damage == "cut":
            blob.write_bytes(b"x")
    (folder / f"trees/{hub.head}.json").write_text('{"format_version": 1, "files": {"note"')
    assert (array.read().result() == 3).all() and hub.cdn.log
    assert_loads(MODEL)
    assert len(store_at().list().result()) == 6


def test_offline_what_was_not_downloaded_is_not_absent(hub, use_cache, tmp_path):
    use_cache("whole", offline=True)
    assert_loads("hf://owner/repo")
    ts.copy("hf://owner/repo/a", tmp_path / "b.zarr")
    assert ts.open(tmp_path / "b.zarr").result().read().result().tolist() == [7] * 4 + [0] * 2
    partial = ts.open("hf://datasets/owner/repo/a").result()
    assert [partial[0].read().result(), partial[5].read().result()] == [7, 0]
    for action in partial.read().result, lambda: ts.copy(partial, tmp_path / "c.zarr"):
        with pytest.raises(ValueError, match=r"a/c/1.*HF_HUB_OFFLINE"):
            action()
    for url in "hf://owner/repo@v2/", "hf://owner/other/", f"hf://owner/repo@{'a' * 40}/":
        with pytest.raises(ValueError, match=r"HF_HUB_OFFLINE.*does not have the revision"):
            store_at(url)
    with pytest.raises(ValueError, match="spec's endpoint"):
        store_at({"driver": "hf", "repo": "owner/repo", "endpoint": f"http://{CLOSED}"})
    assert hub.log == []


@pytest.mark.parametrize("offline", [False, True])
def test_doctor_examines_the_hub_or_the_cache_but_not_both(hub, use_cache, offline):
    use_cache("whole", offline)
    report = ts.doctor("hf://owner/repo", timeout=120)
    facts = report["facts"]
    assert report["ok"] and facts["reading"]["value"]
    for name in "ranges", "suffix_ranges", "latency", "read_throughput":
        assert (facts[name]["value"] is None) == ("Offline" in facts[name]["detail"]) == offline
    assert not hub.log if offline else any(".tensorlith-doctor-" in r.path for r in hub.log)


def test_offline_a_single_download_is_no_listing(hub, use_cache):
    use_cache("single", offline=True)
    assert_loads(MODEL)
    assert_loads("hf://owner/repo")
    assert ts.open_group("hf://owner/repo").result()["t3"][0].read().result() == 3
    store = store_at()
    assert "absent" not in store
    with pytest.raises(ValueError, match="HF_HUB_OFFLINE"):
        store.read("note").result()
    with pytest.raises(NotImplementedError, match="no list of the files"):
        store.list().result()
    with pytest.raises(ValueError):
        store_at({"driver": "hf", "repo": "owner/repo", "path": "../../refs/"}).read(
            "main"
        ).result()
    assert hub.log == []


@pytest.mark.parametrize(
    ("variable", "place"),
    [
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ],
)
def test_where_the_cache_is(hub, downloaded, tmp_path, monkeypatch, variable, place):
    shutil.copytree(downloaded / "whole", tmp_path / "root" / place)  # Files in place of links.
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(variable, str(tmp_path / "root"))
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "1")
    assert store_at()["note"] == b"old" and hub.log == []


def test_the_token_can_be_held_back(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "SECRET")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert store_at()["note"] == b"old" and not hub.log[0].headers["Authorization"]
