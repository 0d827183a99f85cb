"""On an S3 server that ignores conditions, an update is right or is refused."""

import concurrent.futures
import dataclasses
import os
import time
import uuid

import numpy as np
import pytest
import tensorlith as ts
from faulty_s3 import Bucket, failure, is_change
from mocks import Reply, Server
from services import Service, s3_client

VARIABLE = "TENSORLITH_S3_SOLE_WRITER"
REFUSAL = f"FAILED_PRECONDITION.*conditions.*sole_writer.*{VARIABLE}"
CONDITIONS = ("If-Match", "If-None-Match")


class S3(Server):
    """Drops the conditions in `ignored`, of the methods in `of`."""

    def __init__(self, ignored=CONDITIONS, of=("PUT", "DELETE", "POST"), keeps=None):
        self.bucket, self.ignored, self.of, self.keeps = Bucket(), ignored, of, keeps
        self.name, self.parts, self.delay = uuid.uuid4().hex, {}, 0
        super().__init__()

    def spec(self, path="", **more):
        return {"driver": "s3", "bucket": self.name, "endpoint": self.url, "path": path} | more

    def respond(self, request):
        dropped = self.ignored if request.method in self.of else ()
        headers = {k.title(): v for k, v in request.headers.items() if k.title() not in dropped}
        request = dataclasses.replace(request, headers=headers)
        if "versioning" in request.query:
            status = "<Status>Enabled</Status>" * (self.keeps == "versions")
            return Reply(200, f"<VersioningConfiguration>{status}</VersioningConfiguration>")
        if request.method == "DELETE" and self.keeps == "keys":
            return failure(403, "AccessDenied")
        if request.query.keys() & {"uploads", "uploadId"}:
            return self.in_parts(request)
        time.sleep(self.delay * is_change(request))
        return self.bucket.respond(request)

    def in_parts(self, request):
        def result(name, member, text):
            root = f"{name}MultipartUploadResult"
            return Reply(200, f"<{root}><{member}>{text}</{member}></{root}>")

        if "uploads" in request.query:
            self.parts[upload := uuid.uuid4().hex] = {}
            return result("Initiate", "UploadId", upload)
        if request.method == "PUT":
            self.parts[request.query["uploadId"]][int(request.query["partNumber"])] = request.body
            return Reply(200, b"", {"ETag": '"part"'})
        parts = self.parts.pop(request.query["uploadId"], {})
        if request.method == "DELETE":
            return Reply(204)
        body = b"".join(parts[number] for number in sorted(parts))
        reply = self.bucket.respond(dataclasses.replace(request, method="PUT", body=body))
        return result("Complete", "ETag", reply.headers["ETag"]) if reply.status == 200 else reply

    def as_others_wrote_it(self):
        """Moves to a bucket that this process has not met, and that holds the same objects."""
        self.name = uuid.uuid4().hex

    def contents(self):
        return {key: data for key, (data, _) in self.bucket.objects.items()}


def array(kvstore, shape=None, chunk=None, **options):
    spec = {"driver": "zarr3", "kvstore": kvstore}
    if shape:
        layout = ts.ChunkLayout(chunk_shape=chunk or shape)
        options |= {"create": True, "dtype": "u1", "shape": shape, "chunk_layout": layout}
    return ts.open(spec, **options).result()


def store(spec):
    return ts.KvStore.open(spec).result()


def write_in_a_transaction(kvstore):
    with ts.Transaction() as transaction:
        array(kvstore).with_transaction(transaction)[2:5] = 9


def write_if_absent(kvstore):
    keys = store(kvstore)
    keys.write("new", b"v", if_equal=keys.read("new").result().stamp.generation).result()


def entry_of_a_shard(kvstore):
    spec = {"driver": "zarr3_sharding_indexed", "grid_shape": [2]}
    spec["index_codecs"] = [{"name": "bytes", "configuration": {"endian": "little"}}]
    return store(spec | {"base": kvstore | {"path": f"{kvstore['path']}shard"}}), bytes(4)


def entry_of_a_hashed_shard(kvstore):
    bits = {"preshift_bits": 0, "minishard_bits": 1, "shard_bits": 0, "hash": "identity"}
    metadata = {"@type": "neuroglancer_uint64_sharded_v1"} | bits
    spec = {"driver": "neuroglancer_uint64_sharded", "base": kvstore, "metadata": metadata}
    return store(spec), bytes(8)


def write_entry(keys, key):
    keys[key] = b"v"


UPDATES = {
    "part of a chunk": lambda k: array(k)[1].write(9).result(),
    "part of a new chunk": lambda k: array(k)[5].write(9).result(),
    "through a kvstack": lambda k: array({"driver": "kvstack", "layers": [{"base": k}]})[5]
    .write(9)
    .result(),
    "transaction": write_in_a_transaction,
    "resize": lambda k: array(k).resize(exclusive_max=[20]).result(),
    "conditional write": write_if_absent,
    "OCDBT": lambda k: store({"driver": "ocdbt", "base": k}).write("k", b"v").result(),
    "entry of a shard": lambda k: write_entry(*entry_of_a_shard(k)),
    "entry of a hashed shard": lambda k: write_entry(*entry_of_a_hashed_shard(k)),
}


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("ignored", [CONDITIONS, CONDITIONS[:1], CONDITIONS[1:]], ids="+".join)
def test_an_update_is_refused_until_the_writer_says_that_it_is_alone(serve, update, ignored):
    server = serve(ignored, kind=S3)
    array(server.spec("a/"), [8], [4])[:4] = 1
    server.as_others_wrote_it()
    before = server.contents()
    with pytest.raises(ValueError, match=REFUSAL):
        UPDATES[update](server.spec("a/"))
    assert server.contents() == before
    UPDATES[update](server.spec("a/", sole_writer=True))
    assert server.contents() != before


@pytest.mark.parametrize("setting", ["variable", "sole_writer", "use_conditional_write"])
def test_the_handles_of_a_sole_writer_lose_nothing(serve, monkeypatch, setting):
    server = serve(kind=S3)
    array(server.spec("a/"), [8])
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv(VARIABLE, str(int(setting == "variable")))
    where = server.spec("a/", **{setting: setting == "sole_writer"})
    if setting == "variable":
        where = f"s3://{server.name}/a/"
    handles = [array(where, context=ts.Context()) for _ in range(8)]
    server.delay = 0.01
    for write in [a[i].write(i + 1) for i, a in enumerate(handles)]:
        write.result()
    assert handles[0].read().result().tolist() == list(range(1, 9))


def test_the_variable_is_checked_and_the_spec_overrides_it(serve, monkeypatch):
    server = serve(kind=S3)
    monkeypatch.setenv(VARIABLE, "1")
    with pytest.raises(ValueError, match=REFUSAL):
        array(server.spec("a/", sole_writer=False), [8])[0] = 1
    monkeypatch.setenv(VARIABLE, "no")
    with pytest.raises(ValueError, match=f"{VARIABLE} must be 0 or 1"):
        store(server.spec())


def test_one_of_a_processs_creators_wins(serve):
    server = serve(kind=S3)
    server.delay = 0.01
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        tries = [threads.submit(array, server.spec("a/"), [size]) for size in range(1, 7)]
    winners = [t.result().shape for t in tries if not t.exception()]
    assert winners == [array(server.spec("a/")).shape]


def test_whole_chunks_and_new_places_need_no_setting(serve, monkeypatch):
    server, data = serve(kind=S3), np.arange(1, 11, dtype="u1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    made = array(server.spec("a/"), [6], [4]).resize(exclusive_max=[10]).result()
    made[...] = data
    ts.copy(made, f"s3://{server.name}/copy.zarr")
    ts.save({"data": data}, f"s3://{server.name}/checkpoint")
    server.as_others_wrote_it()
    assert ts.load(f"s3://{server.name}/checkpoint")["data"].tolist() == data.tolist()
    for name in "a/", "copy.zarr/":
        assert array(server.spec(name)).read().result().tolist() == data.tolist()
    for values in data[::-1], data * 0:
        array(server.spec("a/"))[...] = values
        assert array(server.spec("a/")).read().result().tolist() == values.tolist()
    assert not [key for key in server.contents() if "__lock" in key]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_is_another_writer(serve):
    made = array(serve(kind=S3).spec("a/"), [4])
    if not (child := os.fork()):
        os._exit("sole_writer" in str(made.resize(exclusive_max=[5]).exception()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert made.resize(exclusive_max=[6]).result().shape == (6,)


@pytest.mark.parametrize("keeps", ["keys", "versions"])
@pytest.mark.parametrize("ignored", [(), CONDITIONS], ids=["enforced", "ignored"])
@pytest.mark.parametrize("index", [1, 5], ids=["old chunk", "new chunk"])
def test_no_key_is_made_where_it_could_not_be_removed(serve, keeps, ignored, index):
    server = serve(ignored, keeps=keeps, kind=S3)
    array(server.spec("a/"), [8], [4])[:4] = 1
    server.as_others_wrote_it()
    handle = array(server.spec("a/"))
    first, second = (handle[index].write(value).exception() for value in (2, 3))
    if ignored:
        assert "was stored" in str(first) and VARIABLE in str(second)
    assert (first is None, handle[index].read().result()) == (not ignored, 2 if ignored else 3)
    assert not [r for r in server.log if r.method == "PUT" and "__lock" in r.path]


def test_a_bucket_is_tested_once_and_then_trusted_to_create(serve):
    server = serve((), kind=S3)
    array(server.spec("a/"), [8], [4])
    assert [r.method for r in server.log if is_change(r)] == ["PUT"] * 3
    handle = array(server.spec("a/"), context=ts.Context())
    server.log.clear()
    handle[1] = 1
    assert [r.method for r in server.log if "/c/" in r.path] == ["GET", "PUT"]


def test_a_test_that_fails_is_repeated(serve):
    server = serve(kind=S3)
    array(server.spec("a/"), [8])
    server.as_others_wrote_it()
    handle = array(server.spec("a/", s3_request_retries={"max_retries": 0}))
    server.respond = lambda r: failure(503, "") if "__lock" in r.path else S3.respond(server, r)
    with pytest.raises(ValueError, match="HTTP 503"):
        handle[0] = 1
    del server.respond
    with pytest.raises(ValueError, match=REFUSAL):
        handle[0] = 1


@pytest.mark.parametrize(
    "kind", [{}, {"of": ("POST",)}, {"ignored": (), "keeps": "versions"}], ids=str
)
def test_a_large_new_value_needs_no_file(serve, monkeypatch, kind):
    monkeypatch.setenv("TMPDIR", "/proc/no-such-folder")
    server, values = serve(kind=lambda: S3(**kind)), np.arange(17 << 17)
    context = ts.Context({"memory_limit": {"total_bytes_limit": 32 << 20}})
    ts.copy(ts.array(values), {"driver": "npy", "kvstore": server.spec("a.npy")}, context=context)
    assert list(server.contents()) == ["a.npy"] and not server.parts
    assert server.contents()["a.npy"].endswith(values.tobytes())


def test_a_large_update_goes_whole_if_only_parts_ignore_conditions(serve):
    server, large = serve(of=("POST",), kind=S3), bytes(17 << 20)
    keys = store(server.spec())
    old = keys.write("k", b"old").result().generation

    def overtake(request):
        if len(request.body) > 1000 and server.contents()["k"] == b"old":
            keys["k"] = b"other"
        return S3.respond(server, request)

    server.respond = overtake
    assert not keys.write("k", large, if_equal=old).result().generation
    assert server.contents() == {"k": b"other"} and not server.parts


def test_minio_refuses_a_conditional_deletion(minio, monkeypatch):
    service = Service("minio", minio, monkeypatch)
    keys = store(service.spec())
    stale, current = (keys.write("k", value).result().generation for value in (b"1", b"2"))
    assert not keys.write("k", None, if_equal=stale).result().generation
    with pytest.raises(ValueError, match=REFUSAL):
        keys.write("k", None, if_equal=current).result()
    assert keys.list().result() == [b"k"]
    assert store(service.spec(sole_writer=True)).write("k", None, if_equal=current).result()
    assert keys.list().result() == []


@pytest.mark.parametrize("entry", [entry_of_a_shard, entry_of_a_hashed_shard])
def test_minio_keeps_a_shard_whose_last_entry_is_deleted(minio, monkeypatch, entry):
    keys, key = entry(Service("minio", minio, monkeypatch).spec())
    keys[key] = b"value"
    del keys[key]
    assert key not in keys and keys.list().result() == []


def test_minio_with_object_lock_gets_no_temporary_key(minio, monkeypatch):
    client, service = s3_client(minio), Service("minio", minio, monkeypatch)
    client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    client.put_object_lock_configuration(
        Bucket="locked", ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    array(service.spec(bucket="locked", use_conditional_write=True), [2])
    handle = array(service.spec(bucket="locked"))
    for index, value in (0, 1), (1, 2), (0, 0), (1, 0):
        handle[index] = value
        assert handle[index].read().result() == value
    versions = client.list_object_versions(Bucket="locked")["Versions"]
    assert sorted(v["Key"].removeprefix(service.path) for v in versions) == [
        *["c/0"] * 4,
        "zarr.json",
    ]
