"""S3, GCS and Azure: other clients, lost replies, races and errors."""

import concurrent.futures
import os
import urllib.parse

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from mocks import Proxy, Reply
from services import AZURE_KEY, azure_signature, s3_client
from support import BYTES, grid, ramp, sharded


def only(*names):
    return pytest.mark.parametrize("service", names, indirect=True)


def array_spec(kvstore, shape, chunk, codecs=(BYTES,)):
    metadata = {"shape": shape, "data_type": "uint16", "chunk_grid": grid(*chunk), "codecs": codecs}
    return {"driver": "zarr3", "kvstore": kvstore, "metadata": metadata}


def store_of(spec):
    return tl.KvStore.open(spec).result()


@only("moto", "minio", "gcs")
@pytest.mark.parametrize(("writer", "reader"), [(tl, ts), (ts, tl)])
def test_tensorstore_shares_arrays(service, writer, reader):
    extra = {} if service.name == "gcs" else {"aws_region": "us-east-1"}
    spec, data = array_spec(service.spec(**extra), [6, 8], [4, 4], sharded([2, 2])), ramp(6, 8)
    writer.open(spec, create=True).result().write(data).result()
    other = reader.open(spec).result()
    other[1, 1:7] = data[1, 1:7] = 7
    np.testing.assert_array_equal(writer.open(spec).result().read().result(), data)
    assert sorted(other.kvstore.list().result()) == [
        b"c/0/0",
        b"c/0/1",
        b"c/1/0",
        b"c/1/1",
        b"zarr.json",
    ]


@only("gcs")
def test_googles_client_accepts_the_test_server(service, monkeypatch):
    from google.api_core.exceptions import PreconditionFailed
    from google.cloud import storage

    monkeypatch.delenv("TENSORSTORE_GCS_HTTP_URL")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{service.host}")
    store, data = store_of(f"gs://bucket/{service.path}"), os.urandom(600_000)
    bucket = storage.Client.create_anonymous_client().bucket("bucket")
    for key in "abcd":
        store[key] = key
    bucket.blob(service.path + "é +").upload_from_string(b"x", if_generation_match=0, checksum=None)
    with bucket.blob(service.path + "large").open(
        "wb", chunk_size=256 << 10, checksum=None
    ) as file:
        file.write(data)
    with pytest.raises(PreconditionFailed):
        bucket.blob(service.path + "a").delete(if_generation_match=1)
    assert (store["é +"], store["large"]) == (b"x", data)
    assert bucket.blob(service.path + "b").download_as_bytes(checksum=None) == b"b"
    assert len(list(bucket.list_blobs(prefix=service.path))) == 6


@only("gcs")
def test_googles_client_accepts_its_parts_copies_and_batches(service, monkeypatch, tmp_path):
    from google.cloud import storage
    from google.cloud.storage import transfer_manager

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{service.host}")
    store, data = store_of(service.spec()), os.urandom(3000)
    client = storage.Client.create_anonymous_client()
    first, second = (client.bucket("bucket").blob(service.path + key) for key in "ab")
    (tmp_path / "file").write_bytes(data)
    transfer_manager.upload_chunks_concurrently(
        str(tmp_path / "file"), first, chunk_size=1000, worker_type="thread"
    )
    assert second.rewrite(first, second.rewrite(first)[0])[0] is None
    assert store["a"] == store["b"] == data
    with client.batch():
        first.delete()
        second.delete()
    assert store.list().result() == []


def test_request_counts(service, proxy):
    spec = array_spec(service.spec(proxy), [8, 8], [4, 4])
    tl.open(spec, create=True).result()

    def methods():
        seen = sorted("write" if r.method in ("PUT", "POST") else r.method for r in proxy.log)
        proxy.log.clear()
        return seen

    methods()
    array = tl.open(spec).result()
    assert methods() == ["GET"]
    array.write(ramp(8, 8)).result()
    assert methods() == ["write"] * 4
    array.read().result()
    assert methods() == ["GET"] * 4
    array[0, 0] = 9  # An S3 server that is not AWS is not trusted to check the condition alone.
    assert methods() == ["GET"] * (1 + (service.name in ("moto", "minio"))) + ["write"]


def test_eight_writers_lose_nothing_through_a_faulty_proxy(service, proxy):
    spec = array_spec(service.spec(proxy), [8, 4], [8, 2])
    tl.open(spec, create=True).result()
    data, proxy.faults = ramp(8, 4), 0.1

    def write(row):
        array = tl.open(spec).result()
        for column in range(4):
            array[row, column] = data[row, column]

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(8)))
    for _ in range(10):
        np.testing.assert_array_equal(tl.open(spec).result(), data)
    assert proxy.injected


def lose_one_reply(proxy, matches, meanwhile=lambda: None):
    """Lets the first request that matches take effect, and drops its reply."""
    lost = []

    def intercept(request, forward):
        reply = forward()
        if lost or not matches(request):
            return reply
        lost.append(request)
        meanwhile()

    proxy.intercept = intercept
    return lost


@pytest.mark.parametrize("value", [b"new", None])
def test_a_change_whose_reply_was_lost_is_no_conflict(service, proxy, value):
    trust = {"use_conditional_write": True} if service.name in ("moto", "minio") else {}
    direct, store = store_of(service.spec()), store_of(service.spec(proxy, **trust))
    old = store.write("k", b"old").result().generation
    lost = lose_one_reply(proxy, lambda request: request.method != "GET")
    generation = store.write("k", value, if_equal=old).result().generation
    assert lost and generation == direct.read("k").result().stamp.generation != old

    old = store.write("k", b"old").result().generation
    lose_one_reply(proxy, lambda r: r.method != "GET", lambda: direct.write("k", b"other").result())
    if (service.name, value) != ("minio", None):  # MinIO ignores the condition of a deletion.
        with pytest.raises(ValueError, match=r"ABORTED.*outcome is unknown"):
            store.write("k", value, if_equal=old).result()
        assert direct["k"] == b"other"


def test_a_large_upload_survives_the_loss_of_its_last_reply(service, proxy):
    # moto ignores If-Match on parts, and would be sent the value whole.
    trust = {"use_conditional_write": True} if service.name == "moto" else {}
    store, data = store_of(service.spec(proxy, **trust)), os.urandom(1 << 20) * 17

    def commits(request):
        if request.method == "POST":
            return "uploadId" in request.query and request.path.endswith("/k")
        return "blocklist" in request.target or f"{len(data) - 1}/" in request.headers.get(
            "Content-Range", ""
        )

    absent, lost = store.read("k").result().stamp.generation, lose_one_reply(proxy, commits)
    generation = store.write("k", data, if_equal=absent).result().generation
    found = store_of(service.spec()).read("k").result()
    assert lost and (found.value, found.stamp.generation) == (data, generation)


@pytest.mark.parametrize("filler_is_late", [True, False])
def test_a_chunk_that_becomes_fill_undoes_no_update(service, proxy, filler_is_late):
    direct = tl.open(array_spec(service.spec(), [2], [2]), create=True).result()
    direct[0] = 1
    slow = tl.open(array_spec(service.spec(proxy), [2], [2])).result()
    edits = [(1, 2), (0, 0)] if filler_is_late else [(0, 0), (1, 2)]
    first = [edits[0]]

    def overtake(request, forward):
        if first and request.method != "GET" and "lock" not in request.target:
            direct.__setitem__(*first.pop())
        return forward()

    proxy.intercept = overtake
    slow.__setitem__(*edits[1])
    assert not first and direct.read().result().tolist() == [0, 2]
    direct[...] = 0
    assert direct.read().result().tolist() == [0, 0]
    kept = direct.kvstore.list().result()
    assert kept == [b"c/0"] * (service.name == "minio") + [b"zarr.json"]


def test_a_missing_bucket_is_not_a_missing_key(service):
    store = store_of(service.spec(bucket="absent"))
    for start in (
        lambda: store.read("k"),
        lambda: store.write("k", "v"),
        lambda: store.write("k", None),
        store.list,
    ):
        with pytest.raises(ValueError, match=r"NOT_FOUND.*absent.*(?i:bucket|container)"):
            start().result()


@only("minio")
def test_s3_refusals_name_their_cause(service, monkeypatch):
    spec = service.spec()
    with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*s3://bucket/.*No AWS.*s3:ListBucket"):
        store_of(spec | {"aws_credentials": {"type": "anonymous"}}).read("k").result()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*SignatureDoesNotMatch"):
        store_of(spec).read("k").result()


@only("moto")
def test_s3_urls_follow_the_endpoint_variable(service, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", service.spec()["endpoint"])
    store_of(f"s3://bucket/{service.path}")["a +%"] = b"value"
    stored = s3_client(service.host).get_object(Bucket="bucket", Key=f"{service.path}a +%")
    assert stored["Body"].read() == b"value"


@only("moto")
def test_the_region_is_found_once(service, serve):
    proxy = serve(service.host, kind=Proxy)
    moved = Reply(
        301, "<Error><Code>PermanentRedirect</Code></Error>", {"x-amz-bucket-region": "eu-west-3"}
    )
    proxy.intercept = (
        lambda r, forward: forward() if "/eu-west-3/" in r.headers["Authorization"] else moved
    )
    for _ in range(2):
        assert "k" not in store_of(service.spec(proxy, requester_pays=True))
    assert [r.headers["x-amz-request-payer"] for r in proxy.log] == ["requester"] * 3


@only("azurite")
def test_azure_credentials(service, monkeypatch):
    endpoint, url = f"http://{service.host}/test", f"az://bucket/{service.path}"
    with pytest.raises(ValueError, match="No Azure storage account"):
        store_of(url)
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"AccountName=test;AccountKey={AZURE_KEY};BlobEndpoint={endpoint};",
    )
    store_of(url)["k"] = b"value"
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")

    fields = {"sp": "rl", "se": "2999-01-01T00:00:00Z", "sv": "2021-08-06", "sr": "c"}
    lines = "rl", "", fields["se"], "/blob/test/bucket", "", "", "", fields["sv"], "c", *[""] * 7
    token = urllib.parse.urlencode(fields | {"sig": azure_signature(*lines)})
    spec = {"driver": "azure", "container": "bucket", "endpoint": endpoint, "path": service.path}
    reader = store_of(spec | {"sas_token": f"?{token}"})
    assert (reader["k"], reader.list().result()) == (b"value", [b"k"])
    with pytest.raises(ValueError, match="PERMISSION_DENIED") as caught:
        reader["k"] = b"other"
    assert "sig=" not in f"{caught.value} {reader!r}"
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        store_of(service.spec(account_key="d3Jvbmc="))["k"]


@only("azurite")
def test_azure_listings_are_paged(service, proxy):
    def in_pages(request, forward):
        if "marker" in request.query:
            return forward()
        page = f"<Blobs><Blob><Name Encoded='true'>{service.path}%01</Name></Blob></Blobs>"
        return Reply(
            200, f"<EnumerationResults>{page}<NextMarker>!</NextMarker></EnumerationResults>"
        )

    store = store_of(service.spec(proxy))
    store["k"] = b""
    proxy.intercept = in_pages
    assert store.list().result() == [b"\x01", b"k"]
