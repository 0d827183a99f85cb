"""The transport and the http and hf stores, against servers that behave well and badly."""

import contextlib
import gzip
import os
import pickle
import threading
import time

import brotli
import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from mocks import CLOSED, Hub, Proxy, Reply, make_certificate, ranged
from services import QUICK
from support import create, ramp, run_python, sharded

DATA = bytes(range(256)) * 40


def store_at(url, **more):
    spec = {"driver": "http", "base_url": f"{url}/", "http_request_retries": QUICK}
    return tl.KvStore.open(spec | more).result()


def in_turn(*replies):
    """Gives the replies one after another, and then the data."""
    left = list(replies)
    return lambda request: left.pop(0) if left else ranged(request, DATA)


def from_folder(folder):
    def respond(request):
        file = folder / request.path[1:]
        return ranged(request, file.read_bytes()) if file.is_file() else Reply(404)

    return respond


@pytest.mark.parametrize(
    "spec",
    [
        "http://127.0.0.1:1/a/b%20c?x=1",
        "https://127.0.0.1",
        {
            "driver": "http",
            "base_url": "http://127.0.0.1/a/b?q=1",
            "path": "c",
            "headers": ["a: b"],
        },
        {"driver": "http", "base_url": "http://127.0.0.1/", "path": "x y"},
        "s3://bucket/a%20b",
        {"driver": "s3", "bucket": "abc", "aws_region": "x", "requester_pays": True},
        "gs://bucket",
        {"driver": "gcs", "bucket": "abc", "context": {"gcs_user_project": {"project_id": "p"}}},
    ],
)
def test_specs_and_urls_are_those_of_tensorstore(spec):
    ours, theirs = tl.KvStore.Spec(spec), ts.KvStore.Spec(spec)
    assert (ours.to_json(), ours.url) == (theirs.to_json(), theirs.url)


@pytest.mark.parametrize(
    "url", ["az://box@account/a%20b", "hf://a/b/c", "hf://datasets/a/b@refs%2Fpr%2F1/c/d"]
)
def test_other_urls_survive_a_round_trip(url):
    assert tl.KvStore.Spec(tl.KvStore.Spec(url).to_json()).url == url


@pytest.mark.parametrize(
    "spec",
    [
        "http://",
        "s3:///x",
        "s3://user:SECRET@bucket/x",
        "gs://bucket/x?token=SECRET",
        "hf://owner",
        "http://user:SECRET@h/a|zarr3",
        {"driver": "http", "base_url": "ftp://h"},
        {"driver": "http", "base_url": "http://h", "headers": ["Authorization: SECRET\r\nb: c"]},
        {"driver": "s3", "bucket": "a/b"},
        {"driver": "s3", "bucket": "abc", "aws_region": "evil.example/"},
        {"driver": "s3", "bucket": "abc", "endpoint": "http://user:SECRET@h"},
        {"driver": "azure", "container": "abc", "account_key": ["SECRET"]},
    ],
)
def test_bad_specs_are_refused_without_their_secrets(spec):
    with pytest.raises(ValueError) as caught:
        tl.KvStore.Spec(spec)
    assert "SECRET" not in str(caught.value)


def test_an_array_takes_one_request_for_its_metadata_and_one_a_chunk(nginx, serve):
    data = ramp(40, 40)
    create(nginx.folder / "plain", data.shape, (20, 20)).write(data).result()
    proxy = serve(nginx.host, kind=Proxy)
    array = tl.open({"driver": "zarr3", "kvstore": f"{proxy.url}/plain/"}).result()
    assert len(proxy.log) == 1
    np.testing.assert_array_equal(array.read().result(), data)
    assert len(proxy.log) == 5
    np.testing.assert_array_equal(tl.open(f"{proxy.url}/plain").result(), data)
    with pytest.raises(NotImplementedError, match="read-only"):
        array[0, 0] = 1


def test_distant_chunks_of_a_large_shard_share_a_request(nginx, serve):
    data = ramp(4096, 4096, dtype="uint8")
    data = np.concatenate([data, data[:1024]])
    codecs = sharded((1, 4096), [{"name": "bytes"}, {"name": "crc32c"}])
    create(nginx.folder / "big", data.shape, data.shape, codecs, "uint8").write(data).result()
    proxy = serve(nginx.host, kind=Proxy)
    array = tl.open({"driver": "zarr3", "kvstore": f"{proxy.url}/big/"}).result()
    np.testing.assert_array_equal(array[3000:4000:100], data[3000:4000:100])
    assert proxy.log[-1].headers["Range"].count(",") == 9
    assert len(proxy.log) <= 4


def test_an_unchanged_value_is_not_sent_again(nginx, serve):
    tl.KvStore.open(f"{nginx.folder}/").result()["same"] = DATA
    proxy, statuses = serve(nginx.host, kind=Proxy), []

    def record(request, forward):
        statuses.append((reply := forward()).status)
        return reply

    proxy.intercept = record
    store = store_at(proxy.url)
    first = store.read("same").result()
    again = store.read("same", if_not_equal=first.stamp.generation).result()
    assert (first.value, again.state, statuses) == (DATA, "unspecified", [200, 304])


@pytest.mark.parametrize("repeats", [1, 1700])
def test_a_server_may_ignore_ranges(serve, repeats):
    data = DATA * repeats
    store = store_at(serve(lambda request: Reply(200, data)).url)
    for part in slice(5, 9), slice(-7, None), slice(100, None), slice(0, None):
        assert store.read("k", byte_range=part).result().value == data[part]


@pytest.mark.parametrize("is_honest", [True, False])
def test_a_range_may_come_with_the_status_200(serve, is_honest):
    def respond(request):
        reply = ranged(request, DATA)
        return Reply(200, reply.body if is_honest else DATA, reply.headers)

    store = store_at(serve(respond).url)
    for part in slice(0, 4), slice(5, 9), slice(-7, None), slice(100, None), slice(0, None):
        assert store.read("k", byte_range=part).result().value == DATA[part]


@pytest.mark.parametrize("index", [Reply(200, "<!DOCTYPE HTML>"), Reply(200, []), Reply(403)])
def test_a_folder_is_found_behind_what_the_server_says_for_it(tmp_path, serve, index):
    def respond(request):
        if not (tmp_path / request.path[1:]).is_dir():
            return from_folder(tmp_path)(request)
        is_final = request.path.endswith("/")
        return index if is_final else Reply(301, headers={"Location": f"{request.path}/"})

    url, values = serve(respond).url, ramp(3, 4)
    tl.save({"w": values}, tmp_path / "model/model.safetensors")
    tl.copy(values, f"file://{tmp_path}/database/|ocdbt:")
    (tmp_path / "empty").mkdir()
    np.testing.assert_array_equal(tl.load(f"{url}/model")["w"], values)
    assert list(tl.open_group(f"{url}/model").result()) == ["w"]
    np.testing.assert_array_equal(tl.open(f"{url}/database").result(), values)
    with pytest.raises(ValueError, match=r"web page|no known array format|HTTP 403"):
        tl.open(f"{url}/empty").result()


def test_a_server_may_send_less_than_the_range(serve):
    def stingy(request):
        start = int(request.headers["Range"][6:].partition("-")[0])
        part = DATA[start : start + 1000]
        return Reply(
            206, part, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(DATA)}"}
        )

    assert (
        store_at(serve(stingy).url).read("k", byte_range=slice(7, 5000)).result().value
        == DATA[7:5000]
    )


@pytest.mark.parametrize(("name", "encode"), [("gzip", gzip.compress), ("br", brotli.compress)])
def test_encoded_objects_are_decoded(serve, name, encode):
    stored = {"/k": encode(DATA), "/cut": encode(DATA)[:-9]}
    store = store_at(serve(lambda r: ranged(r, stored[r.path], {"Content-Encoding": name})).url)
    for part in slice(0, None), slice(3, 9), slice(9000, 9010), slice(-5, None):
        assert store.read("k", byte_range=part).result().value == DATA[part]
    with pytest.raises(ValueError, match=f"DATA_LOSS.*/cut.*{name}"):
        store["cut"]


def test_a_file_that_the_server_holds_only_gzipped_is_not_taken_for_absent(serve):
    def respond(request):
        if request.path == "/k" and "gzip" in request.headers.get("Accept-Encoding", ""):
            return Reply(200, gzip.compress(DATA), {"Content-Encoding": "gzip"})
        return Reply(404)

    store = store_at(serve(respond).url)
    for part in slice(3, 9), slice(-5, None):
        assert store.read("k", byte_range=part).result().value == DATA[part]
        assert store.read("other", byte_range=part).result().state == "missing"


@pytest.mark.parametrize(
    "fault",
    [None, Reply(200, DATA, cut=True), Reply(206, b"ab", {"Content-Range": "bytes 0-9/10"})]
    + [Reply(status) for status in (408, 429, 500, 502, 503, 504)],
)
def test_passing_faults_are_retried_and_lasting_ones_reported(serve, fault):
    assert store_at(serve(in_turn(fault, fault, fault)).url)["k"] == DATA
    server = serve(lambda request: fault)
    store = store_at(server.url, http_request_retries=QUICK | {"max_retries": 2})
    with pytest.raises(ValueError, match=f'UNAVAILABLE.*"{server.url}/k".*3 attempts'):
        store["k"]
    assert len(server.log) == 3


@pytest.mark.parametrize("reply", [Reply(204), Reply(302), Reply(400), Reply(401), Reply(403)])
def test_a_failure_is_never_read_as_fill(path, serve, reply):
    create(path, (4,), (2,))
    files = from_folder(path)
    server = serve(lambda request: reply if "/c/" in request.path else files(request))
    with pytest.raises(ValueError, match=f"{server.url}/c/.*HTTP {reply.status}"):
        tl.open({"driver": "zarr3", "kvstore": server.url}).result().read().result()


def test_a_refused_connection_fails_after_few_attempts():
    with pytest.raises(ValueError, match=r"UNAVAILABLE.*after 3 attempts.*connect"):
        store_at(f"http://{CLOSED}")["k"]


@contextlib.contextmanager
def silence():
    """Gives a `respond` that says nothing until the block ends, and an event for its first call."""
    asked, over = threading.Event(), threading.Event()

    def respond(request):
        asked.set()
        over.wait()

    try:
        yield respond, asked
    finally:
        over.set()


def test_a_stall_is_an_error(serve, monkeypatch):
    monkeypatch.setenv("TENSORLITH_STALL_SECONDS", "0.05")
    with silence() as (respond, _), pytest.raises(ValueError, match=r"UNAVAILABLE.*stalled"):
        store_at(serve(respond).url)["k"]


def test_cancelling_frees_the_connection(serve, monkeypatch):
    monkeypatch.setenv("TENSORLITH_STALL_SECONDS", "1000")
    with silence() as (hang, asked):
        server = serve(
            lambda request: hang(request) if request.path == "/slow" else Reply(200, "x")
        )
        store = store_at(server.url, http_request_concurrency={"limit": 1})
        slow = store.read("slow")
        assert asked.wait(60)
        slow.cancel()
        assert store.read("quick").result(60).value == b"x"


def test_a_connection_is_reused_until_it_has_been_idle_for_long(serve):
    connections = []  # The server has a thread for each.

    def respond(request):
        connections.append(threading.current_thread())
        return Reply(200, "x")

    store = store_at(serve(respond).url)
    assert store["a"] == store["b"] == b"x"
    time.sleep(17)
    assert store["c"] == b"x"
    assert connections[0] is connections[1] is not connections[2]
    connections[0].join(60)
    assert not connections[0].is_alive()


def test_retry_after_is_obeyed(serve):
    server = serve(in_turn(Reply(503, b"", {"Retry-After": "200"})))
    waiting = store_at(server.url).read("k")
    with pytest.raises(TimeoutError):
        waiting.result(0.5)
    waiting.cancel()
    assert len(server.log) <= 1


@pytest.mark.parametrize(("limit", "expected"), [("shared", 200), (5, 5)])
def test_requests_in_flight(path, serve, limit, expected):
    """Once the window has had replies to grow on, the server waits for `expected` at once."""
    create(path, (600,), (1,))
    files, lock, enough = from_folder(path), threading.Lock(), threading.Event()
    counts = {"seen": 0, "now": 0, "most": 0}

    def respond(request):
        with lock:
            counts["seen"] += 1
            counts["now"] += 1
            counts["most"] = max(counts["most"], counts["now"])
            holding = counts["seen"] > 250
            if holding and counts["now"] >= expected:
                enough.set()
        if holding and not enough.wait(60):
            enough.set()
        with lock:
            counts["now"] -= 1
        return files(request)

    context = tl.Context({"http_request_concurrency": {"limit": limit}})
    tl.open(
        {"driver": "zarr3", "kvstore": serve(respond).url}, context=context
    ).result().read().result()
    assert expected <= counts["most"] <= (256 if limit == "shared" else limit)


def test_fewer_requests_are_in_flight_once_the_server_pushes_back(serve):
    server = serve(in_turn(*[Reply(503)] * 8))
    store = store_at(server.url)
    assert store["k"] == DATA
    server.log.clear()
    with silence() as (server.respond, asked):
        reads = [store.read("k") for _ in range(20)]
        assert asked.wait(60)
        with pytest.raises(TimeoutError):
            reads[0].result(0.3)
        assert len(server.log) <= 2
        server.respond = in_turn()
    assert all(read.result().value == DATA for read in reads)


def test_the_rate_limiter_spaces_requests(serve):
    server = serve(in_turn())
    spec = {"driver": "s3", "bucket": "abc", "endpoint": server.url}
    store = tl.KvStore.open(spec | {"experimental_s3_rate_limiter": {"read_rate": 0.001}}).result()
    assert store["k"] == DATA
    second = store.read("k")
    with pytest.raises(TimeoutError):
        second.result(0.3)
    second.cancel()
    assert len(server.log) == 1


def test_redirects_carry_credentials_only_within_the_origin(serve):
    other = serve(in_turn())
    moves = {"/k": "/moved", "/moved": f"{other.url}/k", "/loop": "/loop", "/file": "file:///x"}
    first = serve(lambda request: Reply(302, b"", {"Location": moves[request.path]}))
    store = store_at(first.url.replace("//", "//me:pw@"), headers=["X-Custom: 1"])
    assert store.read("k", byte_range=slice(2, 4)).result().value == DATA[2:4]
    seen = [(r.headers["Authorization"], r.headers["X-Custom"]) for r in first.log + other.log]
    assert seen == [("Basic bWU6cHc=", "1")] * 2 + [(None, None)]
    for key in "loop", "file":
        with pytest.raises(ValueError, match="redirects"):
            store[key]


def test_only_a_pickle_carries_secrets(path, serve):
    create(path, (2,), (2,)).write([1, 2]).result()
    files = from_folder(path)

    def respond(request):
        given = request.headers["X-Api-Key"], request.query.get("token"), request.path
        return (
            files(request)
            if given[:2] == ("SECRET1", "SECRET2") and given[2] != "/no"
            else Reply(403)
        )

    url = serve(respond).url.replace("//", "//me:SECRET3@") + "/?token=SECRET2"
    kvstore = {"driver": "http", "base_url": url, "headers": ["X-Api-Key: SECRET1"]}
    array = tl.open({"kvstore": kvstore, "driver": "auto"}).result()
    with pytest.raises(ValueError, match="PERMISSION_DENIED") as caught:
        array.kvstore["no"]
    shown = array, array.spec(retain_context=True), array.url, array.kvstore, caught.value
    assert "SECRET" not in repr(shown)
    assert tl.open(array.spec().to_json()).result().read().result().tolist() == [1, 2]
    child = """
        import pickle, sys, tensorlith
        array, json = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(array.read().result())
        tensorlith.open(json).result()
    """
    done = run_python(child, pickle.dumps((array, array.spec().to_json())).hex())
    assert done.stdout == "[1 2]\n" and "left out a password" in done.stderr


def test_certificates_are_checked(tmp_path, serve, monkeypatch):
    tls = make_certificate(tmp_path)
    store = store_at(serve(in_turn(), tls).url)
    with pytest.raises(ValueError, match="certificate"):
        store["k"]
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "cert"))
    assert store["k"] == DATA


def test_proxy_variables_are_used(serve):
    proxy, target = serve(in_turn()), f"http://{CLOSED}/k"
    environment = os.environ | {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""}
    source = "import sys, tensorlith; print(len(tensorlith.KvStore.open(sys.argv[1]).result()['']))"
    assert run_python(source, target, env=environment).stdout == f"{len(DATA)}\n"
    assert [request.target for request in proxy.log] == [target]


def test_the_network_starts_on_first_use_and_again_after_a_fork(serve):
    source = """
        import os, sys, tensorlith
        store = tensorlith.KvStore.open(sys.argv[1]).result()
        assert "libcurl" not in open("/proc/self/maps").read()
        expected = store["k"]
        for _ in range(5):
            busy = [store.read("k") for _ in range(20)]
            if not (child := os.fork()):
                os._exit(store["k"] != expected)
            assert os.waitpid(child, 0)[1] == 0
            assert all(read.result().value == expected for read in busy)
    """
    done = run_python(source, f"{serve(in_turn()).url}/")
    assert done.returncode == 0, done.stderr


def test_a_hub_handle_stays_with_one_commit(tmp_path, serve, monkeypatch):
    for commit in "old", "new":
        (tmp_path / commit).mkdir()
        (tmp_path / commit / "small").write_text(commit)
        (tmp_path / commit / "large").write_text(commit * 1000)
    hub = serve(tmp_path / "old", "SECRET", kind=Hub)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*hf://owner/repo/small.*HF_TOKEN"):
        tl.KvStore.open("hf://owner/repo").result()["small"]
    monkeypatch.setenv("HF_TOKEN", "SECRET")
    with pytest.raises(ValueError, match="RevisionNotFound"):
        tl.KvStore.open("hf://owner/repo@nope").result().read("small").result()
    store = tl.KvStore.open(
        "hf://datasets/owner/repo", context=tl.Context({"http_request_retries": QUICK})
    ).result()
    assert store["small"] == b"old" and "other" not in store
    hub.commit(tmp_path / "new")
    hub.log.clear()
    assert [store["large"], store["large"], len(hub.log)] == [b"old" * 1000] * 2 + [1]
    hub.signature = "second"
    assert store["large"] == b"old" * 1000
    assert not any(request.headers["Authorization"] for request in hub.cdn.log)
    assert tl.KvStore.open("hf://owner/repo").result()["small"] == b"new"
    hub.cdn.respond = lambda request: Reply(404)
    with pytest.raises(ValueError, match="HTTP 404"):
        store.read("large").result()


def test_an_array_reads_where_unknown_keys_are_denied(serve):
    """A bucket that may not be listed denies the probe for the other separator."""
    metadata = {"shape": [2, 2], "chunks": [2, 2], "dtype": "|u1", "compressor": None}
    metadata |= {"zarr_format": 2, "order": "C", "fill_value": 0, "filters": None}
    replies = {"/.zarray": Reply(200, metadata), "/0.0": Reply(404)}
    server = serve(lambda request: replies.get(request.path, Reply(403)))
    assert not tl.open(f"{server.url}/|zarr2").result().read().result().any()
    assert "/0/0" in [request.path for request in server.log]


def test_pythons_file_server_gets_no_more_requests_than_it_can_queue(serve):
    active, counts = set(), []

    def respond(request):
        active.add(request.path)
        counts.append(len(active))
        time.sleep(0.02)
        active.remove(request.path)
        return Reply(200, request.path, {"Server": "SimpleHTTP/0.6 Python/3.11.2"})

    store = tl.KvStore.open(f"{serve(respond).url}/").result()
    assert store["first"] == b"/first"
    reads = [store.read(str(i)) for i in range(40)]
    assert [read.result().value for read in reads] == [b"/%d" % i for i in range(40)]
    assert max(counts) <= 5
