"""Only a listing is taken for a listing, and caches on the way serve nothing stale."""

import pytest
import tensorlith as ts
from mocks import Hub, Proxy, Reply

SPECS = {
    "http": {},
    "s3": {"bucket": "bucket"},
    "gcs": {"bucket": "bucket"},
    "azure": {"container": "box"},
    "hf": {"repo": "owner/repo"},
}
NO_LISTINGS = [
    Reply(404),
    Reply(404, "Not Found"),
    Reply(204),
    Reply(200),
    Reply(200, "<html><body>Sign in</body></html>"),
    Reply(200, "<EnumerationResults/>"),
    Reply(200, {}),
    Reply(200, {"error": "No such route"}),
    Reply(200, "null"),
]


@pytest.fixture
def store_at(monkeypatch):
    def open_store(driver, url, **more):
        monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", url)
        where = {"http": {"base_url": url}, "gcs": {}}.get(driver, {"endpoint": url})
        return ts.KvStore.open({"driver": driver} | SPECS[driver] | where | more).result()

    return open_store


@pytest.mark.parametrize("driver", ["s3", "gcs", "azure", "hf"])
def test_what_is_no_listing_is_no_empty_folder(serve, store_at, driver):
    server = serve()
    store = store_at(driver, server.url, path="folder/")
    for reply in NO_LISTINGS:
        server.respond = lambda r, reply=reply: (
            Reply(200, {"sha": "a" * 40}) if "/revision/" in r.path else reply
        )
        with pytest.raises((ValueError, NotImplementedError), match=server.host):
            store.list().result()


def test_the_hub_says_when_a_folder_is_missing_and_a_later_page_never_is(serve, store_at, tmp_path):
    for name in "abcd":
        (tmp_path / name).write_text(name)
    hub = serve(tmp_path, kind=Hub)
    assert store_at("hf", hub.url, path="absent/").list().result() == []
    whole, gone = hub.respond, Reply(404, b"", {"X-Error-Code": "EntryNotFound"})
    hub.respond = lambda request: gone if "cursor" in request.query else whole(request)
    with pytest.raises(ValueError, match="HTTP 404"):
        store_at("hf", hub.url).list().result()


def test_a_mirror_that_cannot_list_is_copied_by_its_chunks(serve, tmp_path, monkeypatch):
    layout = ts.ChunkLayout(chunk_shape=[1])
    ts.create(tmp_path / "repo/a", dtype="u1", shape=[300], chunk_layout=layout).result()[:2] = 7
    mirror = serve(serve(tmp_path / "repo", kind=Hub).host, kind=Proxy)
    mirror.intercept = lambda r, forward: Reply(404) if "/tree/" in r.path else forward()
    monkeypatch.setenv("HF_ENDPOINT", mirror.url)
    ts.copy("hf://owner/repo/a", tmp_path / "b.zarr")
    assert ts.open(tmp_path / "b.zarr").result().read().result().tolist() == [7] * 2 + [0] * 298


@pytest.mark.parametrize("driver", SPECS)
@pytest.mark.parametrize("is_redirected", [False, True])
def test_a_shared_cache_revalidates(serve, store_at, driver, is_redirected):
    def respond(request):
        return Reply(200, "new" if request.headers["Cache-Control"] == "no-cache" else "old")

    server = cache = serve(respond)
    if is_redirected:
        server = serve(lambda request: Reply(302, b"", {"Location": cache.url}))
    assert store_at(driver, server.url)["key"] == b"new"


def test_a_cache_may_be_allowed_to_answer(serve, store_at):
    server = serve(lambda request: Reply(200, request.headers.get_all("Cache-Control")))
    store = store_at("http", server.url, headers=["cache-control: max-age=60"])
    assert store["key"] == b'["max-age=60"]'


def test_the_files_of_a_commit_on_the_hub_need_no_revalidation(serve, store_at, tmp_path):
    (tmp_path / "key").write_text("value")
    hub = serve(tmp_path, kind=Hub)
    store = store_at("hf", hub.url)
    assert store["key"] == store["key"] == b"value"
    assert [request.headers["Cache-Control"] for request in hub.log] == ["no-cache", None]
