"""Servers without suffix ranges, escaped slashes, Azure's folders, and chunks under other names."""

import gzip
import hashlib
import pickle
import threading

import brotli
import imagecodecs
import numpy as np
import pytest
import tensorlith as ts
from mocks import Reply, Server, ranged
from support import create, files, ramp, sharded


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files(folder)}


def bytes_read():
    (metric,) = ts.experimental_collect_matching_metrics("/tensorstore/kvstore/http/bytes_read")
    return metric["values"][0]["value"]


@pytest.mark.parametrize("answer", ["whole", 400, 416, 501, "always whole"])
def test_a_server_without_suffix_ranges_sends_no_whole_shard(serve, tmp_path, answer):
    values = ramp(2 << 20, dtype="uint8")
    create(tmp_path, values.shape, [1 << 20], dtype="uint8", codecs=sharded([1 << 12], ["bytes"]))[
        ...
    ] = values
    stored = contents(tmp_path)

    def respond(request):
        data = stored[request.path[1:]]
        if answer != "always whole" and "=-" not in request.headers.get("Range", ""):
            return ranged(request, data, {"ETag": '"1"'})
        return Reply(answer) if isinstance(answer, int) else Reply(200, data, {"ETag": '"1"'})

    server = serve(respond)
    array, before = ts.open(f"{server.url}/|zarr3").result(), bytes_read()
    for at in 5, (1 << 20) + 77:
        assert array[at].read().result() == values[at]
    if answer != "always whole":
        assert sum("=-" in r.headers.get("Range", "") for r in server.log) == 1
        assert bytes_read() - before < 100_000


@pytest.mark.parametrize(
    ("path", "key", "asked"),
    [
        ("/o/dir%2Fa%20b", "", "/o/dir%2Fa%20b"),
        ("/o/dir%2f", "x/y", "/o/dir%2fx/y"),
        ("/o/dir%2F/", "x", "/o/dir%2F/x"),
        ("/r/refs%2Fpr%2F1/a/", "b%2Fc", "/r/refs%2Fpr%2F1/a/b%252Fc"),
        ("/a b%2Fc/", "d", "/a%20b%2Fc/d"),
        ("/a%252Fb/", "c", "/a%252Fb/c"),
    ],
)
def test_an_escaped_slash_stays_as_written(serve, path, key, asked):
    server = serve(lambda request: Reply(200, request.target))
    store = ts.KvStore.open(f"{server.url}{path}?q=%2F").result()
    for again in store.url, store.spec().to_json(), pickle.loads(pickle.dumps(store)).spec():
        sent = ts.KvStore.open(again).result()[key].decode()
        # A current libcurl spells every escape in capitals.
        assert sent in (f"{asked}?q=%2F", f"{asked.replace('%2f', '%2F')}?q=%2F")


def test_a_sharded_model_loads_where_absent_keys_are_denied(serve, tmp_path):
    ts.save({"w": np.ones(3)}, tmp_path / "part.safetensors")
    stored = contents(tmp_path)
    stored["model.safetensors.index.json"] = b'{"weight_map": {"w": "part.safetensors"}}'

    def respond(request):
        data = stored.get(request.path.removeprefix("/m/"))
        return ranged(request, data, {"ETag": '"1"'}) if data else Reply(403)

    server = serve(respond)
    assert ts.load(f"{server.url}/m")["w"].tolist() == [1] * 3
    assert ts.open_group(f"{server.url}/m").result()["w"].shape == (3,)
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        ts.load(f"{server.url}/other")


class Azure(Server):
    """A container whose folders are entries: in a hierarchical namespace, or as marked blobs."""

    def __init__(self, is_hierarchical):
        self.blobs, self.folders, self.is_hierarchical = {}, set(), is_hierarchical
        self.lock = threading.Lock()
        super().__init__()

    def entries(self, query):
        prefix, found = query.get("prefix", ""), {}
        for name in sorted(n for n in {*self.blobs, *self.folders} if n.startswith(prefix)):
            is_folder = name in self.folders
            slash = (name + "/" * (is_folder and self.is_hierarchical)).find("/", len(prefix))
            if "delimiter" in query and slash >= 0:
                found[f"<BlobPrefix><Name>{name[:slash]}/</Name></BlobPrefix>"] = None
                continue
            about = f"<Content-Length>{len(self.blobs.get(name, b''))}</Content-Length>"
            if is_folder and self.is_hierarchical:
                about += "<ResourceType>directory</ResourceType>"
            about = f"<Name>{name}</Name><Properties>{about}</Properties>"
            if is_folder and query.get("include") == "metadata":
                about += "<Metadata><hdi_isfolder>true</hdi_isfolder></Metadata>"
            found[f"<Blob>{about}</Blob>"] = None
        return "".join(found)

    def respond(self, request):
        def refuse(status, code):
            return Reply(status, f"<Error><Code>{code}</Code></Error>")

        def etag(data):
            return f'"{hashlib.md5(data).hexdigest()}"'

        key, query, headers = request.path.removeprefix("/box/"), request.query, request.headers
        with self.lock:
            if query.get("comp") == "list":
                root = "EnumerationResults"
                return Reply(200, f"<{root}><Blobs>{self.entries(query)}</Blobs></{root}>")
            if key in self.folders and request.method == "GET":
                return ranged(request, b"", {"ETag": '"0"', "x-ms-meta-hdi_isfolder": "true"})
            is_empty = not any(name.startswith(f"{key}/") for name in {*self.blobs, *self.folders})
            if key in self.folders and request.method == "DELETE" and is_empty:
                self.folders.remove(key)
                return Reply(202)
            if key in self.folders:
                return refuse(409, "DirectoryIsNotEmpty")
            old = self.blobs.get(key)
            if old is None and request.method != "PUT":
                return refuse(404, "BlobNotFound")
            if request.method == "GET":
                return ranged(request, old, {"ETag": etag(old)})
            if headers["If-None-Match"] and old is not None:
                return refuse(409, "BlobAlreadyExists")
            if headers["If-Match"] not in (None, old is not None and etag(old)):
                return refuse(412, "ConditionNotMet")
            if request.method == "DELETE":
                del self.blobs[key]
                return Reply(202)
            self.blobs[key] = request.body
            self.folders.update(key[:i] for i, c in enumerate(key) if c == "/")
            return Reply(201, b"", {"ETag": etag(request.body)})


@pytest.mark.parametrize("is_hierarchical", [True, False])
def test_azures_folders_are_no_values(serve, monkeypatch, tmp_path, is_hierarchical):
    azure = serve(is_hierarchical, kind=Azure)
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING", f"BlobEndpoint={azure.url};SharedAccessSignature=sig=x"
    )
    source = create(tmp_path, [4, 4], [2, 2])
    for value in 1, 2:
        source[...] = value
        ts.copy(source, "az://box/a.zarr", overwrite=True)
        for url in "az://box/a.zarr", f"{azure.url}/box/a.zarr":
            assert (ts.open(url).result().read().result() == value).all()
    store = ts.KvStore.open("az://box/").result()
    assert "a.zarr/c" not in store
    del store["a.zarr/c"]
    assert sorted(key.decode() for key in store.list().result()) == sorted(azure.blobs)
    if is_hierarchical:
        with pytest.raises(ValueError, match=r"a\.zarr/c.*It is a folder"):
            store["a.zarr/c"] = b"x"
        assert azure.folders == {"a.zarr", "a.zarr/c", "a.zarr/c/0", "a.zarr/c/1"}
        (store / "a.zarr/").delete_range(ts.KvStore.KeyRange("c/0/", "c/1/1")).result()
        assert azure.folders == {"a.zarr", "a.zarr/c", "a.zarr/c/1"}
    azure.folders.add("was empty")
    store.delete_range(ts.KvStore.KeyRange()).result()
    assert azure.blobs == {} and store.list().result() == []
    assert not is_hierarchical or azure.folders == {"was empty"}
    ts.copy(source, "az://box/a.zarr")  # The blobs that mark folders are not in the way.
    ts.save({"w": np.ones(3)}, "az://box/model/model.safetensors")
    assert ts.load("az://box/model")["w"].tolist() == [1] * 3


def volume_in(azure, tmp_path, cells, stored):
    """Stores the first chunks of a volume of one voxel a chunk, and gives its spec."""
    spec = {"driver": "neuroglancer_precomputed", "scale_metadata": {"chunk_size": [1, 1, 1]}}
    ts.create(spec | {"kvstore": f"{tmp_path}/"}, dtype="u1", shape=[cells, 1, 1, 1]).result()
    azure.blobs["info"] = (tmp_path / "info").read_bytes()
    azure.blobs |= {chunk(i): b"\1" for i in range(stored)}
    return spec | {"kvstore": {"driver": "azure", "container": "box", "endpoint": azure.url}}


def chunk(i):
    return f"1_1_1/{i}-{i + 1}_0-1_0-1"


@pytest.mark.parametrize("place", ["bucket", "web", "empty listing", "folder"])
def test_a_compressed_chunk_is_found_wherever_it_comes_in_a_listing(serve, tmp_path, place):
    azure = serve(False, kind=Azure)
    spec = volume_in(azure, tmp_path, 1000, 300)
    azure.blobs[chunk(996) + ".zstd"] = imagecodecs.zstd_encode(b"\2")
    azure.blobs[chunk(997) + ".br"] = brotli.compress(b"\3")
    azure.blobs[chunk(998) + ".gz"] = gzip.compress(b"\4")
    if place == "empty listing":
        azure.entries = lambda query: ""
    elif place == "web":
        spec["kvstore"] = f"{azure.url}/box/"
    elif place == "folder":
        spec["kvstore"] = f"{tmp_path}/"
        (tmp_path / "1_1_1").mkdir()
        for name, data in azure.blobs.items():
            (tmp_path / name).write_bytes(data)
    for at, value in enumerate([0, 2, 3, 4, 0], 995):
        assert ts.open(spec).result()[at].read().result().item() == value
    assert ts.open(spec).result()[995:].read().result().ravel().tolist() == [0, 2, 3, 4, 0]
    if place != "web":
        ts.open(spec).result()[996:998] = 0
        assert ts.open(spec).result()[995:].read().result().ravel().tolist() == [0, 0, 0, 4, 0]


@pytest.mark.parametrize("denied", ["", ".gz", ".br"])
def test_a_chunk_with_a_denied_name_is_not_the_fill_value(serve, tmp_path, denied):
    azure = serve(False, kind=Azure)
    spec = volume_in(azure, tmp_path, 2, 0)
    azure.blobs[chunk(1) + ".br"] = brotli.compress(b"\3")
    site = serve(lambda r: Reply(403) if r.path.endswith(chunk(1) + denied) else azure.respond(r))
    volume = ts.open(spec | {"kvstore": f"{site.url}/box/"}).result()
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        volume.read().result()


@pytest.mark.parametrize("place", ["bucket", "web", "denied listing"])
def test_a_copy_has_the_compressed_chunks(serve, tmp_path, place):
    azure = serve(False, kind=Azure)
    spec = volume_in(azure, tmp_path, 12, 2)
    azure.blobs[chunk(9) + ".zstd"] = imagecodecs.zstd_encode(b"\2")
    azure.blobs[chunk(10) + ".br"] = brotli.compress(b"\3")
    if place == "web":
        spec["kvstore"] = f"{azure.url}/box/"
    elif place == "denied listing":
        site = serve(lambda r: Reply(403) if "comp" in r.query else azure.respond(r))
        spec["kvstore"]["endpoint"] = site.url
    ts.copy(spec, tmp_path / "b.zarr")
    expected = [1, 1, *[0] * 7, 2, 3, 0]
    for source in spec, tmp_path / "b.zarr":
        assert ts.open(source).result().read().result().ravel().tolist() == expected


@pytest.mark.parametrize("stored", [0, 9, 600])
def test_a_listing_ends_the_search_for_other_names(serve, tmp_path, stored):
    azure = serve(False, kind=Azure)
    volume = ts.open(volume_in(azure, tmp_path, 1000, stored)).result()
    for _ in range(2):
        azure.log.clear()
        assert not volume[950:].read().result().any()
        assert sum("comp" in request.query for request in azure.log) <= (3 if stored < 600 else 10)
        assert not any(request.path.endswith((".gz", ".br")) for request in azure.log)
    azure.log.clear()
    assert volume[999].read().result().item() == 0
    assert len([request for request in azure.log if "info" not in request.path]) == 2


@pytest.mark.parametrize("begins_by", ["listing", "creating"])
@pytest.mark.parametrize("suffix", [".br", ".zstd", ".gz"])
def test_a_chunk_that_is_uploaded_later_is_found(serve, tmp_path, begins_by, suffix):
    azure = serve(False, kind=Azure)
    spec = volume_in(azure, tmp_path, 8, 0)
    if begins_by == "creating":
        del azure.blobs["info"]
    options = {"open": True, "create": True, "dtype": "u1", "shape": [8, 1, 1, 1]}
    encode = {".br": brotli.compress, ".zstd": imagecodecs.zstd_encode, ".gz": gzip.compress}
    single, whole, writer = (ts.open(spec, **options).result() for _ in range(3))
    if begins_by == "listing":
        assert not any(volume.read().result().any() for volume in (single, whole, writer))
    azure.blobs |= {chunk(i) + suffix: encode[suffix](b"\5") for i in (3, 4)}
    assert single[3].read().result().item() == 5
    assert whole.read().result().ravel().tolist() == [0, 0, 0, 5, 5, 0, 0, 0]
    writer[4:] = 0
    assert single.read().result().ravel().tolist() == [0, 0, 0, 5, 0, 0, 0, 0]


def test_a_listing_lasts_as_long_as_cached_data_may(serve, tmp_path):
    azure = serve(False, kind=Azure)
    spec = volume_in(azure, tmp_path, 8, 0)
    volume = ts.open(spec, recheck_cached_data="open").result()
    assert not volume.read().result().any()
    azure.log.clear()
    assert not volume.read().result().any()
    assert len([request for request in azure.log if "info" not in request.path]) == 8
    azure.blobs[chunk(3) + ".br"] = brotli.compress(b"\5")
    volume[3] = 0
    assert not ts.open(spec).result().read().result().any()
