"""Uploads in parts, deletions in batches, copies on the server, and listings in ranges."""

import contextlib
import dataclasses
import io
import struct
import threading
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import tensorlith as tl
import tensorstore
from mocks import Gcs, Proxy, Reply, Request, ranged
from services import Service
from support import BYTES, grid, sharded

Forward = Callable[[], Reply]
MIB = 1 << 20
DATA = np.random.default_rng(0).integers(0, 256, (33, MIB), np.uint8)
SMALL_MEMORY = {"total_bytes_limit": 32 * MIB}


def only(*names: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("service", names, indirect=True)


def store_of(spec: Any) -> tl.KvStore:
    return tl.KvStore.open(spec).result()


def is_part(request: Request) -> bool:
    return "partNumber" in request.query or request.query.get("comp") == "block"


def one_shard(store: Any, location: str = "end", **context: Any) -> Any:
    codecs = sharded((1, MIB), [BYTES], index_location=location)
    metadata = {"shape": DATA.shape, "data_type": "uint8", "chunk_grid": grid(*DATA.shape)}
    spec = {"driver": "zarr3", "kvstore": store, "metadata": metadata | {"codecs": codecs}}
    return tl.open(spec | {"context": context}, create=True, open=True).result()


@pytest.fixture
def no_temporary_files(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TMPDIR", "/proc/no-such-folder")


@only("minio", "gcs", "azurite")
@pytest.mark.parametrize("location", ["start", "end"])
def test_a_shard_larger_than_memory_needs_no_file(
    service: Service, no_temporary_files: None, location: str
) -> None:
    array = one_shard(service.spec(), location, memory_limit=SMALL_MEMORY)
    array.write(DATA).result()
    assert np.array_equal(array.read().result(), DATA)


@only("minio", "gcs")
@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_merged_shard_needs_no_file_and_hands_on_its_writers(
    service: Service, proxy: Proxy, no_temporary_files: None, in_transaction: bool
) -> None:
    """The first writer's reply is lost, and it finds its id though the second has come between."""
    first = one_shard(service.spec(proxy), "start", memory_limit=SMALL_MEMORY)
    second = one_shard(service.spec(), "start")
    second.write(DATA).result()
    completions = []

    def fill(array: Any, rows: slice, value: int) -> None:
        transaction = tl.Transaction() if in_transaction else None
        array.with_transaction(transaction)[rows, :5].write(value).result()
        if transaction:
            transaction.commit_sync()

    def intercept(request: Request, forward: Forward) -> Reply | None:
        reply = forward()
        is_whole = request.path.endswith("c/0/0") and request.body.startswith(b"<CompleteMultipart")
        if is_whole or request.path.endswith("c/0/0/compose"):
            completions.append((request, reply.status))
            if len(completions) == 1:
                fill(second, slice(1, 3), 2)
                return None
        return reply

    proxy.intercept = intercept
    fill(first, slice(0, 2), 1)
    expected = DATA.copy()
    expected[0, :5], expected[1:3, :5] = 1, 2
    log = [request for request in proxy.log if "c/0/0" in request.path]
    begun = next(at for at, request in enumerate(log) if "uploads" in request.query)
    assert any(request.method == "GET" for request in log[begun : log.index(completions[0][0])])
    assert sum(status < 300 for _, status in completions) == 1
    assert np.array_equal(second.read().result(), expected)
    assert store_of(service.spec()).list().result() == [b"c/0/0", b"zarr.json"]


@only("minio")
def test_an_archive_larger_than_memory_needs_no_file(
    service: Service, no_temporary_files: None
) -> None:
    service.patch.setenv("AWS_ENDPOINT_URL", service.spec()["endpoint"])
    target = f"s3://bucket/{service.path}a.zip"
    context = tl.Context({"memory_limit": SMALL_MEMORY})
    tl.copy(tl.array(DATA), target, chunks=[1, MIB], codec="none", context=context)
    with zipfile.ZipFile(io.BytesIO(store_of(service.spec())["a.zip"])) as archive:
        assert [archive.read(f"c/{row}/0")[:MIB] for row in range(33)] == list(map(bytes, DATA))


@only("gcs")
@pytest.mark.parametrize("location", ["start", "end"])
def test_large_entries_of_an_archive_need_no_file(
    service: Service, no_temporary_files: None, location: str, tmp_path: Any
) -> None:
    """The last header and its index lie beyond the start of the archive, which is sent last."""
    source = tl.array(DATA[:30])
    metadata = {"chunk_grid": grid(10, MIB)}
    metadata["codecs"] = sharded((1, MIB), [BYTES], index_location=location)
    archive = {"driver": "zip", "base": service.spec(path=f"{service.path}a.zip")}
    target = {"driver": "zarr3", "kvstore": archive, "metadata": metadata}
    tl.copy(source, target, context=tl.Context({"memory_limit": SMALL_MEMORY}))
    store = store_of(service.spec())
    assert store.list().result() == [b"a.zip"]
    with zipfile.ZipFile(io.BytesIO(data := store["a.zip"])) as found:
        assert found.testzip() is None
        for entry in (found.getinfo(f"c/{row}/0") for row in range(3)):
            local = struct.unpack_from("<I17x4xQ", data, entry.header_offset + 14)
            assert local == (entry.CRC, entry.file_size) and entry.file_size > 10 * MIB
    (tmp_path / "a.zip").write_bytes(data)
    url = f"file://{tmp_path}/a.zip|zip:"
    assert np.array_equal(tl.open(url).result().read().result(), DATA[:30])
    assert (
        DATA[29].tobytes() in tensorstore.KvStore.open(url).result().read("c/2/0").result(60).value
    )


@only("gcs")
@pytest.mark.parametrize("in_database", [False, True])
def test_a_long_leading_index_needs_no_file(
    service: Service, no_temporary_files: None, in_database: bool
) -> None:
    cells = 1_200_000
    metadata = {"shape": [cells * 8], "data_type": "uint8", "chunk_grid": grid(cells * 8)}
    metadata["codecs"] = sharded((8,), [BYTES], index_location="start")
    store = {"driver": "ocdbt", "base": service.spec()} if in_database else service.spec()
    spec = {"driver": "zarr3", "kvstore": store, "metadata": metadata}
    array = tl.open(spec | {"context": {"memory_limit": SMALL_MEMORY}}, create=True).result()
    array[8_800_000:] = DATA[0, :800_000]
    assert np.array_equal(tl.open(spec).result()[8_800_000:].read().result(), DATA[0, :800_000])


@only("gcs")
@pytest.mark.parametrize("driver", ["zarr3_sharding_indexed", "neuroglancer_uint64_sharded"])
def test_a_shard_behind_an_adapter_needs_no_file(
    service: Service, no_temporary_files: None, driver: str
) -> None:
    bits = {"preshift_bits": 0, "minishard_bits": 1, "shard_bits": 0, "hash": "identity"}
    spec: dict[str, Any] = {"metadata": {"@type": "neuroglancer_uint64_sharded_v1"} | bits}
    width = 8
    if driver.startswith("zarr3"):
        spec, width = {"grid_shape": [2], "index_codecs": [BYTES], "index_location": "start"}, 4
    spec |= {"driver": driver, "base": service.spec(path=f"{service.path}0")}
    store = store_of(spec | {"context": {"memory_limit": SMALL_MEMORY}})
    values = {n.to_bytes(width, "big"): DATA[n * 9 : n * 9 + 9].tobytes() for n in range(2)}
    for key, value in values.items():
        store[key] = value
    assert {key: store_of(spec)[key] for key in values} == values


@only("gcs")
@pytest.mark.parametrize("trouble", ["rival", "refusal", "lost reply", "retention", "no deletion"])
def test_a_conditional_upload_to_gcs_leaves_nothing(
    service: Service, proxy: Proxy, trouble: str
) -> None:
    direct, lost = store_of(service.spec()), [None]

    def intercept(request: Request, forward: Forward) -> Reply | None:
        if request.path.endswith("a.npy/compose") and trouble == "rival":
            direct["a.npy"] = b"rival"
        if request.path.endswith("a.npy/compose") and trouble == "refusal":
            return Reply(403)
        if request.body.startswith(b"<Complete") and trouble == "lost reply" and lost:
            forward()
            return lost.pop()
        if request.path.endswith("/b/bucket") and trouble == "retention":
            return Reply(200, {"retentionPolicy": {"retentionPeriod": "60"}})
        return Reply(403) if request.method == "DELETE" and trouble == "no deletion" else forward()

    proxy.intercept = intercept
    target = {"driver": "npy", "kvstore": service.spec(proxy, path=f"{service.path}a.npy")}
    failure = {"rival": "ALREADY_EXISTS", "refusal": "HTTP 403"}.get(trouble)
    with pytest.raises(ValueError, match=failure) if failure else contextlib.nullcontext():
        tl.copy(tl.array(DATA[:17]), target)
    assert direct.list().result() == [b"a.npy"] * (trouble != "refusal")
    assert any(map(is_part, proxy.log)) == (trouble not in ("retention", "no deletion"))
    if trouble != "refusal":
        assert direct["a.npy"].endswith(b"rival" if failure else DATA[:17].tobytes())


@only("gcs")
@pytest.mark.parametrize("rows", [1, 33])
def test_ocdbt_files_larger_than_memory_need_no_file(
    service: Service, no_temporary_files: None, rows: int
) -> None:
    """Small values share a file, to which one operation after another appends."""
    spec = {"driver": "ocdbt", "base": service.spec()}
    store = store_of(spec | {"context": {"memory_limit": SMALL_MEMORY}})
    values = {f"k{row}": DATA[row : row + rows].tobytes() for row in range(0, 33, rows)}
    if rows == 1:
        with tl.Transaction() as transaction:
            for key, value in list(values.items())[:24]:
                store.with_transaction(transaction)[key] = value
    for future in [store.write(key, values[key]) for key in list(values)[-9:]]:
        future.result()
    assert {key: store_of(spec)[key] for key in values} == values


def test_a_slow_range_holds_up_no_others(serve: Any) -> None:
    count, all_came = 100, threading.Event()
    codecs = sharded((1, 100_000), [BYTES])
    metadata = {"shape": [8 * count, 100_000], "data_type": "uint8", "codecs": codecs}
    metadata["chunk_grid"] = grid(8 * count, 100_000)
    stored = tl.open({"driver": "zarr3", "kvstore": "memory://", "metadata": metadata}, create=True)
    local, data = stored.result(), DATA.reshape(-1)[: 3 * count * 100_000].reshape(-1, 100_000)
    local[: 3 * count] = data
    files = {key: local.kvstore[key] for key in ("zarr.json", "c/0/0")}
    ranges, lock = [], threading.Lock()

    def respond(request: Request) -> Reply:
        wanted = request.headers.get("Range", "bytes=-")
        if request.path.endswith("c/0/0") and not wanted.startswith("bytes=-"):
            with lock:
                ranges.append(wanted)
                number = len(ranges)
            if number == count:
                all_came.set()
            if number == 1 and not all_came.wait(60):
                return Reply(403)
        return ranged(request, files[request.path.removeprefix("/bucket/")], {"ETag": '"1"'})

    store = {"driver": "s3", "bucket": "bucket", "endpoint": serve(respond).url}
    array = tl.open({"driver": "zarr3", "kvstore": store}).result()
    assert np.array_equal(array[: 3 * count : 3].read().result(), data[::3])


@only("minio", "gcs", "azurite")
def test_a_slow_part_holds_up_neither_others_nor_their_retries(
    service: Service, proxy: Proxy, no_temporary_files: None
) -> None:
    parts, lock, all_came = [], threading.Lock(), threading.Event()

    def intercept(request: Request, forward: Forward) -> Reply:
        with lock:
            parts.extend([request.target] * is_part(request))
            number = len(parts) * is_part(request)
        if number == 4:
            all_came.set()
        if number == 1 and not all_came.wait(60):
            return Reply(403)
        return Reply(500) if number == 2 else forward()

    proxy.intercept, value = intercept, DATA[:17].tobytes()
    store_of(service.spec(proxy))["key"] = value
    assert (len(parts), len(set(parts))) == (4, 3)
    assert store_of(service.spec())["key"] == value


@only("minio", "gcs")
def test_a_failed_part_discards_the_upload(service: Service, proxy: Proxy) -> None:
    array = one_shard(service.spec(proxy))
    proxy.intercept = (
        lambda r, forward: Reply(403) if r.query.get("partNumber") == "4" else forward()
    )
    with pytest.raises(ValueError, match=r"c/0/0.*HTTP 403"):
        array.write(DATA).result()
    assert [r.method for r in proxy.log if "uploadId" in r.query and not is_part(r)] == ["DELETE"]
    assert store_of(service.spec()).list().result() == [b"zarr.json"]


@only("gcs")
def test_a_cancelled_upload_is_discarded(service: Service, proxy: Proxy) -> None:
    array = one_shard(service.spec(proxy))
    is_held, is_discarded = threading.Event(), threading.Event()

    def intercept(request: Request, forward: Forward) -> Reply:
        if request.method == "DELETE":
            is_discarded.set()
        if not is_part(request):
            return forward()
        is_held.set()
        is_discarded.wait(60)
        return Reply(403)

    proxy.intercept = intercept
    written = array.write(DATA)
    assert is_held.wait(60)
    written.cancel()
    assert is_discarded.wait(30)


@only("gcs")
def test_a_shard_whose_parts_were_dropped_is_written_again(service: Service, proxy: Proxy) -> None:
    array, drops = one_shard(service.spec(proxy)), ["DELETE"]

    def intercept(request: Request, forward: Forward) -> Reply:
        if drops and request.method == "POST" and "uploadId" in request.query:
            proxy.forward(dataclasses.replace(request, method=drops.pop()))
        return forward()

    proxy.intercept = intercept
    array.write(DATA).result()
    assert not drops and np.array_equal(one_shard(service.spec()).read().result(), DATA)


@only("gcs")
@pytest.mark.parametrize("lack", ["multipart uploads", "the generation"])
def test_gcs_servers_may_lack(service: Service, proxy: Proxy, lack: str) -> None:
    def intercept(request: Request, forward: Forward) -> Reply:
        if request.method != "POST" or not request.path.startswith("/bucket/"):
            return forward()
        return Reply(404) if lack == "multipart uploads" else Reply(200, forward().body)

    proxy.intercept, value = intercept, DATA[:17].tobytes()
    generation = store_of(service.spec(proxy)).write("key", value).result().generation
    found = store_of(service.spec()).read("key").result()
    assert (found.value, found.stamp.generation) == (value, generation)


@only("minio", "azurite")
def test_a_checkpoint_larger_than_memory_needs_no_file(
    service: Service, no_temporary_files: None
) -> None:
    context = tl.Context({"memory_limit": SMALL_MEMORY})
    file = service.spec(path=f"{service.path}model.safetensors")
    tl.save({"w": DATA}, file, context=context)
    assert np.array_equal(tl.load(file)["w"], DATA)


KEYS = ["a", "b <&>é%+", "c/d", "e"]


def changes(proxy: Proxy) -> list[str]:
    return [request.method for request in proxy.log if request.method != "GET"]


def test_a_range_is_deleted_with_one_request(service: Service, proxy: Proxy) -> None:
    direct = store_of(service.spec())
    for key in KEYS:
        direct[key] = b"value"
    store_of(service.spec(proxy)).delete_range(tl.KvStore.KeyRange("", "e")).result()
    assert changes(proxy) == ["POST"]
    assert store_of(service.spec()).list().result() == [b"e"]


@only("gcs")
def test_many_keys_take_several_batches(service: Service, serve: Any) -> None:
    server = serve(kind=Gcs)
    server.PAGE, server.objects = 1000, {f"k{n}": ({"name": f"k{n}"}, b"") for n in range(250)}
    server.refusal = lambda name, query: None
    store_of(service.spec(server, path="")).delete_range(tl.KvStore.KeyRange()).result()
    assert not server.objects and changes(server) == ["POST"] * 3


@only("minio", "gcs", "azurite")
@pytest.mark.parametrize(
    "reply",
    [
        Reply(501),
        Reply(200, "<DeleteResult><Error><Key>a</Key></Error></DeleteResult>"),
        Reply(202, "--b\r\n\r\nHTTP/1.1 204 Done\r\n" * 3 + "--b\r\n\r\nHTTP/1.1 403 No\r\n"),
        Reply(202, "--b\r\n\r\nHTTP/1.1 204 Done\r\n"),
    ],
)
def test_keys_of_a_failed_batch_are_deleted_singly(
    service: Service, proxy: Proxy, reply: Reply
) -> None:
    store = store_of(service.spec(proxy))
    for key in KEYS:
        store[key] = b"value"
    proxy.intercept = lambda r, forward: reply if r.method == "POST" else forward()
    store.delete_range(tl.KvStore.KeyRange()).result()
    assert store.list().result() == []


def copy_keys(service: Service, proxy: Proxy) -> dict[str, bytes]:
    store = store_of(service.spec(proxy))
    values = {"small": b"value", "large é+%": DATA[0].tobytes()}
    for key, value in values.items():
        store[f"from/{key}"] = value
    proxy.log.clear()
    (store / "from/").experimental_copy_range_to(store / "to/").result()
    return values


def test_keys_are_copied_by_the_server(service: Service, proxy: Proxy) -> None:
    moved = []

    def measure(request: Request, forward: Forward) -> Reply:
        reply = forward()
        moved.append(len(reply.body) + len(request.body) * ("from" not in request.target))
        if url := request.headers.get("x-ms-copy-source"):  # Azurite itself checks no signature.
            with urllib.request.urlopen(url.replace(proxy.host, service.host)) as source:
                assert source.read() == DATA[0].tobytes()
        return reply

    proxy.intercept = measure
    values, store = copy_keys(service, proxy), store_of(service.spec())
    assert sum(moved) < MIB / 10
    assert {key: store[f"to/{key}"] for key in values} == values


@only("minio", "gcs", "azurite")
def test_what_the_server_will_not_copy_is_uploaded(service: Service, proxy: Proxy) -> None:
    def refuse(request: Request, forward: Forward) -> Reply:
        is_copy = "rewriteTo" in request.target or any("copy-source" in h for h in request.headers)
        return Reply(403) if is_copy else forward()

    proxy.intercept = refuse
    values, store = copy_keys(service, proxy), store_of(service.spec())
    assert {key: store[f"to/{key}"] for key in values} == values


LAYOUTS = {
    "grid": [f"a/c/{z}/{y}/{x}" for z in range(12) for y in range(25) for x in range(20)],
    "flat": [f"a/{n}.0" for n in range(6000)],
    "names": [f"a/{name}/é{n}" for name in "bcz~" for n in range(1500)],
}


@only("gcs")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("heeds_start", [True, False])
def test_a_long_listing_goes_in_ranges(
    service: Service, serve: Any, layout: str, heeds_start: bool
) -> None:
    bounds = [f"a/{text}" for text in ("2", "9", "c/2", "c/9", "c/1/3", "c", "d", "{")]
    names = sorted({*LAYOUTS[layout], *bounds})
    server = serve(kind=Gcs)
    server.PAGE, server.objects = 500, {name: ({"name": name}, b"") for name in [*names, "b"]}
    if not heeds_start:
        whole = server.list
        server.list = lambda query: whole(query | {"startOffset": ""})
    keys = store_of(service.spec(server, path="a/")).list().result()
    assert keys == [name[2:].encode() for name in names]
    assert len({request.query.get("startOffset") for request in server.log}) > 2
    assert not heeds_start or len(server.log) <= 2 * len(names) / 500 + 18


@pytest.mark.parametrize(("name", "in_ranges"), [("MinIO", True), ("Unknown", False)])
def test_s3_is_listed_in_ranges_if_its_order_is_known(
    serve: Any, name: str, in_ranges: bool
) -> None:
    names = sorted(LAYOUTS["flat"])

    def respond(request: Request) -> Reply:
        after = request.query.get("continuation-token") or request.query.get("start-after", "")
        page = [name for name in names if name > after][:1001]
        text = "".join(f"<Contents><Key>{name}</Key></Contents>" for name in page[:1000])
        if len(page) > 1000:
            text += "<IsTruncated>true</IsTruncated>"
            text += f"<NextContinuationToken>{page[999]}</NextContinuationToken>"
        return Reply(200, f"<ListBucketResult>{text}</ListBucketResult>", {"Server": name})

    server = serve(respond)
    store = store_of({"driver": "s3", "bucket": "bucket", "endpoint": server.url})
    assert store.list().result() == [name.encode() for name in names]
    assert any("start-after" in request.query for request in server.log) == in_ranges


def azure_with(serve: Any, names: list[str], slash: str = "/") -> tuple[Any, tl.KvStore]:
    """A container that sorts a slash as `slash`. A hierarchical namespace puts it first."""
    ordered = sorted(names, key=lambda name: name.replace("/", slash))

    def respond(request: Request) -> Reply:
        query = request.query
        prefix, start = query.get("prefix", ""), int(query.get("marker", 0))
        entries = dict.fromkeys((name for name in ordered if name.startswith(prefix)), "Blob")
        if "delimiter" in query:
            parts = [name[len(prefix) :].partition("/") for name in entries]
            entries = {prefix + a + b: "BlobPrefix" if b else "Blob" for a, b, _ in parts}
        end = start + int(query.get("maxresults", 2000))
        page = list(entries.items())[start:end]
        text = "".join(f"<{kind}><Name>{name}</Name></{kind}>" for name, kind in page)
        text = f"<Blobs>{text}</Blobs><NextMarker>{end if end < len(entries) else ''}</NextMarker>"
        return Reply(200, f"<EnumerationResults>{text}</EnumerationResults>")

    server = serve(respond)
    spec = {"driver": "azure", "container": "box", "account": "test", "sas_token": "sig=1"}
    return server, store_of(spec | {"endpoint": f"{server.url}/test"})


@pytest.mark.parametrize("slash", ["/", "\0"])
def test_azure_lists_large_folders_side_by_side(serve: Any, slash: str) -> None:
    names = [f"a/c/{z}/{n}" for z in range(12) for n in range(1100)]
    names += [f"b/{z}/{n}" for z in range(3) for n in range(2100)]
    names += ["a.b", "a/", "z/", "a/c.d", "a/c/1.x", "a/zarr.json", "z/z"]
    server, store = azure_with(serve, names, slash)
    assert store.list().result() == sorted(name.encode() for name in names)
    prefixes = [request.query.get("prefix") for request in server.log]
    assert {"a/c/9/", "b/1/", "b/2/", "z/"} <= set(prefixes) and len(prefixes) <= 30


@pytest.mark.parametrize("large", [0, 2500])
def test_azure_lists_many_small_folders_page_by_page(serve: Any, large: int) -> None:
    names = [f"a/{n}" for n in range(large)] + [f"b{n}/0" for n in range(3000)]
    server, store = azure_with(serve, names)
    assert store.list().result() == sorted(name.encode() for name in names)
    assert len(server.log) == (4 if large else 2)
