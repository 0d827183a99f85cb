"""`doctor` on real servers and mounts, and on servers that lack what it asks about."""

import json
import os
import shutil
import signal
import subprocess
import threading
import uuid

import pytest
import tensorlith as tl
from faulty_s3 import Bucket, failure, is_change
from mocks import CLOSED, Hub, Reply, ranged
from services import AZURE_KEY, QUICK, SECRET, Service, s3_client
from support import COMMAND
from terminals import output, run

CONDITIONS = ["conditional_create", "conditional_replace", "conditional_delete"]
ABILITIES = ["locks", "links", "file_renames", "folder_renames"]
LARGE = bytes(300_000)


class Report(dict):
    def __call__(self, *names):
        values = [self.entry(name)["value"] for name in names]
        return values if len(names) > 1 else values[0]

    def entry(self, name):
        return (self["facts"] | self["conclusions"])[name]

    def detail(self, name):
        return self.entry(name)["detail"]


def doctor(place, **options):
    report = Report(tl.doctor(place, **{"timeout": 120} | options))
    for name in [*report["facts"], *report["conclusions"]]:
        assert report(name) is not None or report.detail(name), f"why is {name} unknown?"
    return report


def on_s3(server, **more):
    spec = {"driver": "s3", "bucket": "bucket", "endpoint": server.url, "path": "data"}
    return spec | {"s3_request_retries": QUICK | {"max_retries": 1}} | more


def bucket_with(serve, intercept):
    """`intercept(request)` may change the request, or answer it. Large values would be slow."""
    bucket = Bucket()

    def respond(request):
        if "versioning" in request.query:
            return Reply(200, "<VersioningConfiguration/>")
        if len(request.body) > len(LARGE):
            return failure(413, "EntityTooLarge")
        return intercept(request) or bucket.respond(request)

    return bucket, serve(respond)


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_folder_is_only_read_without_write(tmp_path):
    (tmp_path / "c/0").mkdir(parents=True)
    (tmp_path / "c/0/0").write_bytes(LARGE)
    (tmp_path / "zarr.json").write_text("{}")
    os.mkfifo(tmp_path / "pipe")
    before = tmp_path.stat().st_mtime_ns
    report = doctor(tmp_path)
    assert report["ok"] and report["error"] is None and tmp_path.stat().st_mtime_ns == before
    assert all(report("exists", "listing", "reading", "ranges", "cheap_sharded_reads"))
    assert report("latency") > 0 and report("read_throughput") > 0
    assert "c/0/0" in report.detail("reading") and "credentials" not in report["facts"]
    for name in ["writing", *CONDITIONS, *ABILITIES, "several_writers", "atomic_commits"]:
        assert report.entry(name) == {"value": None, "detail": 'Only tried with "write"'}


@pytest.mark.parametrize(
    ("name", "exists"),
    [("", True), ("file", True), ("file|zip:a|zarr3", True), ("not/yet/there|ocdbt:", False)],
)
def test_writing_in_a_folder_leaves_nothing(tmp_path, name, exists):
    (tmp_path / "file").write_text("text")
    report = doctor(f"{tmp_path}/{name}", write=True)
    assert report["ok"] and report("exists") is exists and report["driver"] == "file"
    assert all(report("reading", "writing", *CONDITIONS, *ABILITIES))
    assert all(report("several_writers", "atomic_commits", "read_throughput", "write_throughput"))
    assert names_in(tmp_path) == ["file"] and (tmp_path / "file").read_text() == "text"


def test_settings_and_paths_that_rule_things_out(tmp_path):
    report = doctor(tmp_path, context=tl.Context({"file_io_locking": {"mode": "none"}}))
    assert report("several_writers") is False and "locking" in report.detail("several_writers")
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("nowhere")
    for name in "file/below", "link":
        report = doctor(tmp_path / name, write=True)
        assert not report["ok"] and name in report["error"]["message"]
    assert names_in(tmp_path) == ["file", "link"]
    with pytest.raises(ValueError, match="positive"):
        tl.doctor(tmp_path, timeout=0)
    with pytest.raises(ValueError, match="several places"):
        tl.doctor({"driver": "kvstack", "layers": [{"base": "memory://"}]})


def test_an_open_store_keeps_its_keys():
    store = tl.KvStore.open("memory://a/").result()
    store["key"] = b"value"
    report = doctor(store, write=True)
    assert all(report("exists", "several_writers", "atomic_commits"))
    assert store.list().result() == [b"key"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("rw", ""),
        ("ro", "Read-only"),
        ("rename-deny", "Cannot replace"),
        ("delete-deny", "cannot be deleted again"),
    ],
)
def test_a_fuse_mount(tmp_path, option, cause):
    server, client = tmp_path / "server", tmp_path / "client"
    server.mkdir()
    client.mkdir()
    command = ["bindfs", "-o", option, server, client]
    if not shutil.which("bindfs") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("FUSE cannot be mounted here")
    try:
        report = doctor(client / "new", write=True)
    finally:
        subprocess.run(["umount", "--lazy", client], check=True)
    assert report("shared_locks") is None and "lock files" in report.detail("shared_locks")
    assert report("writing", "several_writers", "atomic_commits") == [not cause] * 3
    assert report["ok"] is ("Across hosts" in report.detail("several_writers")) is (not cause)
    assert cause in report.detail("writing")
    if option == "rename-deny":
        assert report(*ABILITIES) == [True, True, False, False]
    left = [name for name in names_in(server) if ".fuse_hidden" not in name]
    assert len(left) == (option == "delete-deny")
    assert all(name in report["error"]["message"] for name in left)


def test_each_service(service, proxy):
    store = tl.KvStore.open(service.spec()).result()
    assert doctor(service.spec(proxy))("exists", "ranges", "writing") == [False, None, None]
    store["c/0"] = LARGE
    report = doctor(service.spec(proxy))
    assert all(report("exists", "listing", "reading", "ranges", "read_throughput"))
    assert report("suffix_ranges") is (service.name != "azurite")
    assert report["server"] == proxy.url and {r.method for r in proxy.log} == {"GET"}

    proxy.intercept = lambda r, forward: Reply(413) if len(r.body) > len(LARGE) else forward()
    report = doctor(service.spec(proxy), write=True)
    assert report["ok"] and report(*CONDITIONS) == [True, True, service.name != "minio"]
    assert report("several_writers", "atomic_commits", "cheap_sharded_reads") == [True, False, True]
    assert "OCDBT" in report.detail("atomic_commits")
    source = {"gcs": "anonymous", "azurite": "the spec"}.get(service.name, "environment")
    assert source in report.detail("credentials")
    assert SECRET not in str(report) and AZURE_KEY not in str(report)
    assert store.list().result() == [b"c/0"]

    report = doctor(service.spec(bucket="absent"), write=True)
    assert report["error"]["code"] == "NOT_FOUND" and report("writing") is None


def test_a_wrong_secret(minio, monkeypatch):
    spec = json.dumps(Service("minio", minio, monkeypatch).spec())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped-secret")
    done = run("doctor", spec, "--write", "--timeout=120")
    assert done.returncode == 7 and "SignatureDoesNotMatch" in done.stderr
    assert "mistyped-secret" not in done.stdout + done.stderr


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_bucket_that_keeps_versions_is_left_without_any(minio, monkeypatch, is_locked):
    client, name = s3_client(minio), uuid.uuid4().hex
    client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    client.put_object(Bucket=name, Key="own", Body=b"value")
    if is_locked:
        rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
        client.put_object_lock_configuration(
            Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
        )
    report = doctor(Service("minio", minio, monkeypatch, "").spec(bucket=name), write=True)
    assert report("writing", "several_writers") == [None if is_locked else True] * 2
    assert ("Object Lock" in report.detail("writing")) is is_locked
    left = client.list_object_versions(Bucket=name)
    assert [v["Key"] for v in left["Versions"] + left.get("DeleteMarkers", [])] == ["own"]


def ignore(header, method=None):
    def intercept(request):
        if request.method == (method or request.method):
            del request.headers[header]

    return intercept


def answer(reply, *headers):
    return lambda r: reply if is_change(r) and any(h in r.headers for h in headers) else None


@pytest.mark.parametrize(
    ("intercept", "expected", "cause"),
    [
        (ignore("If-None-Match"), [False, True, True], "ignored"),
        (ignore("If-Match"), [True, False, False], "ignored"),
        (ignore("If-Match", "DELETE"), [True, True, False], "ignored"),
        (answer(failure(501, "NotImplemented"), "If-Match", "If-None-Match"), [False] * 3, "501"),
        (answer(failure(412, "PreconditionFailed"), "If-Match"), [True, False, False], "held"),
    ],
)
def test_conditions_are_really_tried(serve, intercept, expected, cause):
    bucket, server = bucket_with(serve, intercept)
    report = doctor(on_s3(server), write=True)
    assert report(*CONDITIONS) == expected and bucket.objects == {}
    assert all(cause in report.detail(name) for name in CONDITIONS if not report(name))
    assert report("several_writers") is all(expected[:2])
    assert ("sole_writer" in report.detail("several_writers")) is not all(expected[:2])
    trusting = doctor(on_s3(server, use_conditional_write=True), write=True)
    assert trusting("several_writers") is False and trusting(*CONDITIONS) == expected


def test_a_server_that_wants_etags_without_quotes_has_conditions(serve):
    def intercept(request):
        if request.method == "PUT" and (etag := request.headers["If-Match"]):
            request.headers.replace_header("If-Match", f'"{etag}"')

    bucket, server = bucket_with(serve, intercept)
    assert all(doctor(on_s3(server), write=True)(*CONDITIONS[:2], "several_writers"))
    assert bucket.objects == {}


def test_a_false_condition_that_is_sent_twice_still_counts(serve):
    """MinIO hangs up after a refusal, so the next request may be repeated."""
    bucket, dropped = Bucket(), set()

    def respond(request):
        if "versioning" in request.query or len(request.body) > len(LARGE):
            return failure(400, "InvalidRequest")
        reply = bucket.respond(request)
        if reply.status != 412 or request.path in dropped:
            return reply
        dropped.add(request.path)
        return None

    assert all(doctor(on_s3(serve(respond)), write=True)(*CONDITIONS)) and len(dropped) == 3


def test_a_spec_that_sends_no_conditions_is_not_the_servers_fault(serve):
    _, server = bucket_with(serve, lambda request: None)
    report = doctor(on_s3(server, use_conditional_write=False), write=True)
    assert report(*CONDITIONS, "several_writers") == [True, True, True, False]
    assert report("write_throughput") is None and "413" in report.detail("write_throughput")


@pytest.mark.parametrize(
    ("denied", "expected"),
    [
        ("DELETE", [True, None, None]),
        ("PUT", [True, None, False]),
        ("GET", [False, False, True]),
    ],
)
def test_missing_permissions(serve, denied, expected):
    refusal = failure(403, "AccessDenied")
    bucket, server = bucket_with(serve, lambda r: refusal if r.method == denied else None)
    report = doctor(on_s3(server), write=True)
    assert report("listing", "reading", "writing") == expected and bucket.objects == {}
    assert report["error"]["code"] == "PERMISSION_DENIED" and report["warnings"] == []
    assert any(request.method == "PUT" for request in server.log) is (denied != "DELETE")


def test_keys_that_could_not_be_deleted_are_named(serve):
    def intercept(request):
        return failure(503, "SlowDown") if request.method == "DELETE" and bucket.objects else None

    bucket, server = bucket_with(serve, intercept)
    with pytest.warns(RuntimeWarning, match="may be left") as caught:
        doctor(on_s3(server), write=True)
    stem = str(caught[0].message).split('"')[1].removeprefix("s3://bucket/")
    assert bucket.objects and all(key.startswith(stem) for key in bucket.objects)


def test_ctrl_c_during_a_write_leaves_nothing(serve):
    asked, go = threading.Event(), threading.Event()

    def intercept(request):
        if "If-Match" in request.headers:
            asked.set()
            go.wait(60)

    bucket, server = bucket_with(serve, intercept)
    command = [COMMAND, "doctor", json.dumps(on_s3(server)), "--write", "--timeout=120"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert asked.wait(60) and bucket.objects
        process.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):  # It waits for the write in flight.
            process.wait(0.3)
        go.set()
        assert process.wait(60) == 130 and bucket.objects == {}


def test_an_endless_bucket_takes_few_requests(serve):
    def respond(request):
        if "prefix" not in request.query:
            return ranged(request, b"value", {"ETag": '"1"'})
        keys = (f"{request.query['prefix']}{len(server.log)}-{i:03}" for i in range(1000))
        page = "".join(f"<Contents><Key>{key}</Key><Size>5</Size></Contents>" for key in keys)
        page += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{len(server.log)}"
        return Reply(200, f"<ListBucketResult>{page}</NextContinuationToken></ListBucketResult>")

    server = serve(respond)
    assert doctor(on_s3(server))("listing") and len(server.log) < 12


def test_dead_endpoints(serve):
    done = run("doctor", f"http://{CLOSED}/a", "--json", "--timeout=120")
    assert done.returncode == 8 and "No reply from" in json.loads(done.stdout)["error"]["message"]
    report = doctor(on_s3(serve(lambda request: failure(503, "SlowDown"))), write=True)
    assert "SlowDown" in report["error"]["message"] and report("reading", "writing") == [None] * 2
    go = threading.Event()
    silent = serve(lambda request: go.wait(60) and None)
    report = doctor(on_s3(silent), write=True, timeout=0.2)
    go.set()
    assert report["error"]["code"] == "DEADLINE_EXCEEDED" and len(silent.log) <= 1


def test_nginx(nginx, tmp_path):
    name = uuid.uuid4().hex
    (folder := nginx.folder / name).mkdir(parents=True)
    (folder / "zarr.json").write_text('{"node_type": "group"}')
    (folder / "large").write_bytes(LARGE)
    cache = tl.Context({"disk_cache": {"path": str(tmp_path / "cache")}})
    for path in name, f"{name}/large":
        report = doctor(f"http://{nginx.host}/{path}", context=cache)
        assert all(report("exists", "ranges", "suffix_ranges", "cheap_sharded_reads"))
        assert report("listing", "writing", "several_writers") == [False] * 3
        assert (report("read_throughput") is None) is (path == name)
    assert names_in(tmp_path) == []
    report = doctor(f"http://{nginx.host}/absent")
    assert report["ok"] and report("exists", "ranges", "cheap_sharded_reads") == [None] * 3
    assert doctor(f"http://{nginx.host}/{name}", write=True)["error"]["code"] == "UNIMPLEMENTED"


@pytest.mark.parametrize(
    ("start", "reply", "expected", "cause"),
    [
        ("bytes=", Reply(200, LARGE), [False, False], "ignores"),
        ("bytes=-", Reply(200, LARGE), [True, False], "ignores"),
        ("bytes=", Reply(501), [False, False], "refuses"),
        ("bytes=-", Reply(416), [True, False], "refuses"),
        ("bytes=-", Reply(206, b"ab", {"Content-Range": "bytes 0-1/300000"}), [True, False], ""),
    ],
)
def test_ranges_are_really_tried(serve, start, reply, expected, cause):
    def respond(request):
        if request.path != "/file":
            return Reply(404)
        is_odd = request.headers.get("Range", "").startswith(start)
        return reply if is_odd else ranged(request, LARGE)

    report = doctor(f"{serve(respond).url}/file")
    assert report["ok"] and report("ranges", "suffix_ranges") == expected
    assert cause in report.detail("suffix_ranges") and report("cheap_sharded_reads") is expected[0]


def test_the_hub(tmp_path, serve, monkeypatch):
    (tmp_path / "model.safetensors").write_bytes(LARGE)
    monkeypatch.setenv("HF_ENDPOINT", serve(tmp_path, "hf_hidden", kind=Hub).url)
    report = doctor("hf://owner/repo")
    assert report["error"]["code"] == "PERMISSION_DENIED" and report("credentials") is False
    monkeypatch.setenv("HF_TOKEN", "hf_hidden")
    for place in "hf://owner/repo", "hf://owner/repo/model.safetensors":
        report = doctor(place)
        assert all(report("credentials", "listing", "ranges", "suffix_ranges", "read_throughput"))
        assert report("writing") is False and "hf_hidden" not in str(report)


def test_secrets_and_a_servers_text_do_not_reach_the_terminal(serve):
    message = {"error": {"message": "\x1b[2J\x9b2J\u202egone"}}
    url = f"http://me:hidden1@{serve(lambda r: Reply(403, message)).host}/a?sig=hidden2&x=hidden3"
    for words in [], ["--json"]:
        done = run("doctor", url, "--timeout=120", *words)
        text = done.stdout + done.stderr
        assert done.returncode == 7 and "gone" in text and "From the URL" in text
        assert "hidden" not in text and text.replace("\n", "").isprintable()


def test_the_commands_table(tmp_path):
    lines = output("doctor", tmp_path, "--timeout=120").splitlines()
    assert lines[0] == f'local file "{tmp_path}"' and "exists               yes" in lines
    assert "several writers      unknown     Only tried with --write" in lines


def test_a_catch_all_page_is_no_array(serve):
    files = {"/real/zarr.json": b"{}"}
    server = serve(lambda request: ranged(request, files.get(request.path, b"<html></html>")))
    for name, exists in ("other", None), ("real", True):
        report = doctor(f"{server.url}/{name}")
        assert report("exists") is exists and "any name" in report.detail("exists")
