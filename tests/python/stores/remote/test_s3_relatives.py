"""Mocks of servers that speak S3 with an accent, after their documents and bug reports."""

import dataclasses
import os
import re
import urllib.parse

import botocore.auth
import botocore.awsrequest
import botocore.credentials
import numpy as np
import pytest
import tensorlith as ts
from faulty_s3 import failure, is_change, key_of
from mocks import Reply
from services import QUICK
from stores.remote.test_s3_conditions import CONDITIONS, REFUSAL, S3, UPDATES, array, store

LARGE = bytes(17 << 20)
CRC = "x-amz-checksum-crc32"


@pytest.fixture(autouse=True)
def keys_in_the_environment(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"])  # To be restored.


class Relative(S3):
    """Enforces conditions, but `quirk(request)` may give the reply instead."""

    def __init__(self, quirk=lambda request: None, keeps=None):
        self.quirk = quirk
        super().__init__((), keeps=keeps)

    def spec(self, path="", **more):
        return super().spec(path, **{"s3_request_retries": QUICK} | more)

    def place(self, path):
        os.environ["AWS_ENDPOINT_URL"] = self.url
        return f"s3://{self.name}/{path}"

    def respond(self, request):
        if "delete" in request.query:
            return failure(501, "NotImplemented")
        return self.quirk(request) or self.plainly(request)

    def plainly(self, request):
        headers = {name.title(): value for name, value in request.headers.items()}
        if etag := headers.get("If-Match"):
            headers["If-Match"] = '"' + etag.strip('"') + '"'
        return super().respond(dataclasses.replace(request, headers=headers))


def rejecting(names=CONDITIONS, status=501, methods=("PUT", "POST", "DELETE")):
    def quirk(request):
        if request.method in methods and any(name in request.headers for name in names):
            return failure(status, "NotImplemented")

    return quirk


def ceph(request):
    if request.method != "GET" and '"' in request.headers.get("If-Match", ""):
        return failure(412, "PreconditionFailed")


def conditional(server):
    changes = [r for r in server.log if r.method != "GET"]
    return [r for r in changes if any(name in r.headers for name in CONDITIONS)]


@pytest.mark.parametrize("keeps", [None, "versions"])
@pytest.mark.parametrize("status", [501, 400])
def test_plain_work_needs_no_conditions(serve, status, keeps):
    server, data = serve(rejecting(status=status), keeps, kind=Relative), np.arange(10, dtype="u1")
    made = array(server.spec("a/"), [6], [4]).resize(exclusive_max=[10]).result()
    made[...] = data
    for _ in range(2):
        ts.copy(made, server.place("copy.zarr/"), overwrite=True)
    ts.save({"data": data}, server.place("step/"))
    assert array(server.spec("copy.zarr/")).read().result().tolist() == data.tolist()
    assert ts.load(server.place("step/"))["data"].tolist() == data.tolist()
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        array(server.spec("a/"), [3])
    assert len(conditional(server)) <= 5
    assert not [key for key in server.contents() if "__lock" in key]


@pytest.mark.parametrize("keeps", [None, "versions"])
def test_any_job_may_be_the_first_to_meet_a_server_without_conditions(serve, keeps):
    server, data = serve(rejecting(), keeps, kind=Relative), np.ones(3)
    ts.copy(ts.array(data), server.place("a/"))
    server.as_others_wrote_it()
    ts.save({"w": data}, server.place("step/"))
    server.as_others_wrote_it()
    ts.copy(ts.array(data * 2), server.place("a/"), overwrite=True)
    assert array(server.spec("a/")).read().result().tolist() == [2] * 3
    server.as_others_wrote_it()
    ts.save({"w": np.frombuffer(LARGE, "u1")}, server.place("m.safetensors"))
    assert server.contents()["m.safetensors"].endswith(LARGE) and not server.parts


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("keeps", [None, "versions"])
def test_an_update_without_conditions_needs_a_sole_writer(serve, update, keeps):
    server = serve(rejecting(), keeps, kind=Relative)
    array(server.spec("a/"), [8], [4])[:4] = 1
    server.as_others_wrote_it()
    before = server.contents()
    with pytest.raises(ValueError, match=REFUSAL) as refusal:
        UPDATES[update](server.spec("a/"))
    assert "does not implement" in str(refusal.value)
    # A bucket with versions is not tested beforehand, so OCDBT may leave a file that nothing names.
    assert {key: value for key, value in server.contents().items() if "/d/" not in key} == before
    server.as_others_wrote_it()
    UPDATES[update](server.spec("a/", sole_writer=True))
    assert server.contents() != before


def test_a_server_that_rejects_only_conditional_deletions_is_safe_for_updates(serve):
    made = array(serve(rejecting(methods=["DELETE"]), kind=Relative).spec("a/"), [2])
    for value in 1, 0:
        made[0] = value
        assert made.read().result().tolist() == [value, 0]


def test_a_trusted_server_that_rejects_conditions_is_not_sent_less(serve):
    server = serve(rejecting(), kind=Relative)
    with pytest.raises(NotImplementedError, match=r'not implement.*"use_conditional_write": false'):
        array(server.spec("a/", use_conditional_write=True), [4])
    assert not server.contents()


@pytest.mark.parametrize("keeps", [None, "versions"])
@pytest.mark.parametrize("setting", [{}, {"sole_writer": True}, {"use_conditional_write": True}])
def test_ceph_gets_etags_without_quotes(serve, setting, keeps):
    server = serve(ceph, keeps, kind=Relative)
    made = array(server.spec("a/", **setting), [8])
    made[...] = 1
    handles = [array(server.spec("a/", **setting), context=ts.Context()) for _ in range(8)]
    for write in [handle[at].write(at + 2) for at, handle in enumerate(handles)]:
        write.result()
    server.log.clear()
    assert made.resize(exclusive_max=[9]).result().read().result().tolist() == [*range(2, 10), 0]
    assert ['"' in r.headers["If-Match"] for r in conditional(server)] == [False]


def test_bare_etags_are_tested_before_they_are_trusted(serve):
    def ignore_bare(request):
        if is_change(request) and not ceph(request):
            del request.headers["If-Match"]
        return ceph(request)

    server = serve(ignore_bare, kind=Relative)
    made = array(server.spec("a/"), [2])
    made[...] = 1
    with pytest.raises(ValueError, match=REFUSAL):
        made[0] = 2
    assert made.read().result().tolist() == [1, 1]


def test_a_refusal_of_a_condition_that_holds_is_no_lost_race(serve):
    server = serve(lambda r: is_change(r) and "If-Match" in r.headers and Reply(412), kind=Relative)
    keys = store(server.spec())
    current = keys.write("k", b"old").result().generation
    with pytest.raises(ValueError, match=r'cannot do conditional.*"use_conditional_write": false'):
        keys.write("k", b"new", if_equal=current).result()
    assert ['"' in r.headers["If-Match"] for r in conditional(server) if r.path.endswith("/k")] == [
        *[True] * 2,
        *[False] * 3,
        *[True] * 3,
    ]
    sole = store(server.spec(use_conditional_write=False))
    assert sole.write("k", b"new", if_equal=current).result().generation
    assert keys["k"] == b"new"


def test_a_rival_that_restores_the_same_bytes_is_a_race(serve):
    def overtake(request):
        if is_change(request) and "If-Match" in request.headers:
            keys["k"] = b"old"
            return Reply(412)

    server = serve(overtake, kind=Relative)
    keys = store(server.spec(use_conditional_write=True))
    current = keys.write("k", b"old").result().generation
    assert not keys.write("k", b"new", if_equal=current).result().generation
    assert all('"' in r.headers["If-Match"] for r in conditional(server))


def signed_headers(request):
    return set(re.search("SignedHeaders=([^,]*)", request.headers["Authorization"])[1].split(";"))


def test_all_headers_are_signed_as_botocore_would(serve):
    server = serve(kind=Relative)
    made = array(server.spec("a/", requester_pays=True), [4])
    made[...], made[0] = 1, 2
    keys = store(server.spec())
    keys["large"] = LARGE
    assert keys["large"] == LARGE
    keys.delete_range(ts.KvStore.KeyRange()).result()
    of_the_transport = {
        "user-agent",
        "accept",
        "accept-encoding",
        "cache-control",
        "content-length",
    }
    signer = botocore.auth.SigV4Auth(
        botocore.credentials.Credentials("id", "secret"), "s3", "us-east-1"
    )
    for request in server.log:
        names = {name.lower() for name in request.headers} - of_the_transport - {"authorization"}
        assert signed_headers(request) == names
        headers = {name: request.headers[name] for name in names}
        theirs = botocore.awsrequest.AWSRequest(
            request.method, server.url + request.target, headers
        )
        theirs.context["timestamp"] = headers["x-amz-date"]
        text = signer.string_to_sign(theirs, signer.canonical_request(theirs))
        assert request.headers["Authorization"].endswith(signer.signature(text, theirs))
    assert {"content-type", "if-match", "range"} <= set().union(*map(signed_headers, server.log))


def test_ranges_go_unsigned_through_a_cache_that_drops_them(serve):
    def cache(request):
        return "range" in signed_headers(request) and failure(403, "SignatureDoesNotMatch")

    server = serve(cache, kind=Relative)
    made = array(server.spec("a/"), [4])
    made[...], made[0] = 1, 2
    assert made.read().result().tolist() == [2, 1, 1, 1]
    assert sum(map(bool, map(cache, server.log))) == 1


def copy_a_key(keys):
    keys["from/k"] = LARGE[: 1 << 20]
    (keys / "from/").experimental_copy_range_to(keys / "to/").result()
    return keys["to/k"] == LARGE[: 1 << 20]


def upload(keys, value=LARGE):
    keys["k"] = value
    return keys["k"] == value


STEPS = {
    "put": (lambda r: r.method == "PUT", lambda keys: upload(keys, b"v")),
    "begin": (lambda r: "uploads" in r.query, upload),
    "complete": (lambda r: r.method == "POST" and "uploadId" in r.query, upload),
    "copy": (lambda r: "x-amz-copy-source" in r.headers, copy_a_key),
    "delete": (
        lambda r: r.method == "DELETE",
        lambda k: k.write("old", None).result() and "old" not in k,
    ),
    "list": (lambda r: "list-type" in r.query, lambda keys: keys.list().result() == [b"old"]),
}
HIDDEN_FAILURES = ["<Error><Code>ServiceUnavailable</Code></Error>", '<?xml version="1.0"?>\n  ']


@pytest.mark.parametrize("step", STEPS)
def test_a_failure_inside_a_200_is_retried(serve, step):
    matches, action = STEPS[step]
    bodies = HIDDEN_FAILURES + ["", " \n"] * (step in ("begin", "complete", "copy"))
    server, count = serve(kind=Relative), len(bodies)
    keys = store(server.spec())
    keys["old"] = b"v"
    server.log.clear()
    server.quirk = lambda r: matches(r) and bodies and Reply(200, bodies.pop())
    assert action(keys) and sum(map(matches, server.log)) == count + 1


def test_a_lasting_failure_inside_a_200_is_an_error_or_a_download(serve):
    server = serve(kind=Relative)
    keys, reply = (
        store(server.spec(s3_request_retries=QUICK | {"max_retries": 2})),
        Reply(200, HIDDEN_FAILURES[0]),
    )
    server.quirk = lambda r: (r.method == "DELETE" or "x-amz-copy-source" in r.headers) and reply
    assert copy_a_key(keys)
    with pytest.raises(ValueError, match=r"UNAVAILABLE.*3 attempts.*ServiceUnavailable"):
        del keys["to/k"]


def test_an_object_may_hold_the_text_of_an_error(serve):
    assert upload(store(serve(kind=Relative).spec()), HIDDEN_FAILURES[0].encode())


@pytest.mark.parametrize("lack", ["parts", "a CRC at the start", "a CRC in a part"])
def test_a_large_value_reaches_a_server_that_lacks(serve, lack):
    def is_refused(request):
        if lack == "a CRC in a part":
            return "partNumber" in request.query and CRC in request.headers
        return "uploads" in request.query and (
            lack == "parts" or "x-amz-checksum-algorithm" in request.headers
        )

    def quirk(request):
        if is_refused(request):
            return (
                failure(501, "NotImplemented")
                if lack == "parts"
                else failure(400, "InvalidRequest")
            )
        reply = server.plainly(request)
        reply.headers = reply.headers | {CRC: request.headers.get(CRC, "")}
        return reply

    server = serve(quirk, kind=Relative)
    keys = store(server.spec())
    assert upload(keys, b"small") and upload(keys) and any(map(is_refused, server.log))
    server.log.clear()
    assert upload(keys) and not any(map(is_refused, server.log))
    assert any("partNumber" in r.query for r in server.log) == (lack != "parts")


def test_an_upload_in_parts_as_rclone_answers_it(serve):
    def quirk(request):
        reply = server.plainly(request)
        if request.method == "POST":
            text = reply.body.replace("InitiateMultipartUploadResult", "InitiateMultipartUpload")
            reply.body = text.replace('"', "")
        return reply

    server = serve(quirk, kind=Relative)
    keys = store(server.spec())
    assert keys.write("k", LARGE).result().generation == keys.read("k").result().stamp.generation


def test_folder_markers_are_keys_only_to_a_kvstore(serve, tmp_path):
    server, data = serve(kind=Relative), np.ones((4, 4), "u1")
    keys = store(server.spec())
    for name in "new/", "step/", "g/", "g/a/", "g/a/c/", "g/a/c/0/", "g/empty/":
        keys[name] = b""
    ts.copy(ts.array(data), server.place("new/"))
    ts.save({"w": data}, server.place("step/"))
    group = ts.open_group(server.place("g/"), create=True).result()
    array(server.spec("g/a/"), [4, 4])[...] = data
    assert list(group.keys()) == ["a"]
    ts.copy(server.place("g/"), tmp_path / "g.zarr")
    assert np.array_equal(ts.open(tmp_path / "g.zarr/a").result(), data)
    ts.copy(ts.array(data), server.place("g/"), overwrite=True)
    assert b"new/" in keys.list().result()
    keys.delete_range(ts.KvStore.KeyRange()).result()
    assert not server.contents()


def test_a_folder_of_seaweedfs_is_no_value(serve):
    headers = {
        "implied": {"ETag": '""'},
        "marked": {
            "ETag": '"e"',
            "Seaweed-X-Amz-Etag": "e",
            "Content-Type": "httpd/unix-directory",
        },
        "empty": {"ETag": '"e"', "Seaweed-X-Amz-Etag": "e"},
    }
    keys = store(serve(lambda r: Reply(200, b"", headers[key_of(r)]), kind=Relative).spec())
    assert [keys.read(key).result().state for key in headers] == ["missing", "missing", "value"]


@pytest.mark.parametrize("bucket", [{}, {"bucket": ""}])
def test_an_endpoint_may_be_the_buckets_own(serve, bucket):
    server = serve(kind=Relative)
    server.quirk = lambda r: server.plainly(dataclasses.replace(r, target="/bucket" + r.target))
    keys = store({"driver": "s3", "endpoint": server.url} | bucket)
    assert copy_a_key(keys) and sorted(server.contents()) == ["from/k", "to/k"]
    assert "bucket" not in keys.spec().to_json()
    with pytest.raises(ValueError, match="bucket"):
        store({"driver": "s3"} | bucket)


@pytest.fixture
def request_for(serve, monkeypatch, tmp_path):
    """The mock is the proxy for all hosts, so no name is looked up."""
    proxy = serve(lambda request: Reply(403))
    monkeypatch.setenv("http_proxy", proxy.url)
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))

    def read(endpoint, bucket="b", in_profile="auto", **more):
        (tmp_path / "config").write_text(f"[default]\ns3 =\n  addressing_style = {in_profile}\n")
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert store({"driver": "s3", "bucket": bucket} | more).read("k").exception()
        return proxy.log.pop()

    return read


@pytest.mark.parametrize(
    ("host", "options", "url"),
    [
        ("s3.invalid", {}, "s3.invalid/b/k"),
        ("s3.invalid:81/at", {"addressing_style": "virtual"}, "b.s3.invalid:81/at/k"),
        ("s3.invalid", {"in_profile": "virtual"}, "b.s3.invalid/k"),
        ("s3.invalid", {"in_profile": "virtual", "addressing_style": "path"}, "s3.invalid/b/k"),
        ("s3.invalid", {"in_profile": "virtual", "bucket": "a.b"}, "s3.invalid/a.b/k"),
        ("127.0.0.1:9", {"in_profile": "virtual"}, "127.0.0.1:9/b/k"),
    ],
)
def test_addressing_style(request_for, host, options, url):
    request = request_for(f"http://{host}", **options)
    assert request.target == f"http://{url}"
    assert request.headers["Host"] == urllib.parse.urlsplit(request.target).netloc


def test_an_unknown_addressing_style_is_an_error(request_for):
    for options in {"in_profile": "hosted"}, {"addressing_style": "hosted"}:
        with pytest.raises(ValueError, match=r"addressing_style.*virtual"):
            request_for("http://s3.invalid", **options)


def test_a_spec_cannot_send_a_token_to_a_host_below_the_endpoint(request_for, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    token = "x-amz-security-token"
    assert token in request_for("http://s3.invalid", in_profile="virtual").headers
    assert token not in request_for("http://s3.invalid", addressing_style="virtual").headers
