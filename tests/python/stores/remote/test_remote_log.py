"""What the log says of requests, credentials and servers, and the secrets that it leaves out."""

import json
import logging
import uuid

import pytest
import tensorlith as tl
from mocks import CLOSED, Reply
from services import AZURE_KEY, KEY_ID, QUICK, SECRET


@pytest.fixture
def log(caplog):
    """Gives the messages so far, or those of one level."""

    def messages(level=None):
        assert tl.flush_log(60)
        ours = [r for r in caplog.records if r.name == "tensorlith"]
        return "\n".join(r.getMessage() for r in ours if level in (None, r.levelno))

    caplog.set_level(logging.DEBUG, "tensorlith")
    yield messages
    tl.flush_log(60)


def http(url, **more):
    spec = {"driver": "http", "base_url": url, "http_request_retries": QUICK, **more}
    return tl.KvStore.open(spec).result()


def s3(server, **more):
    spec = {"driver": "s3", "bucket": "bucket", "endpoint": server.url, "s3_request_retries": QUICK}
    return tl.KvStore.open(spec | more).result()


def complaint(status, code, message=""):
    return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>")


def test_requests_and_the_causes_of_retries(serve, log):
    replies = [complaint(503, "SlowDown"), Reply(200, b"value", cut=True), Reply(200, b"value")]
    server = serve(lambda request: replies.pop(0))
    assert http(server.url).read("key").result().value == b"value"
    first, second = log(logging.INFO).splitlines()
    assert first.startswith("Retrying after attempt 1, in ")
    assert first.endswith(f"GET {server.url}/key: HTTP 503 SlowDown")
    assert second.startswith("Retrying after attempt 2")
    assert "HTTP" not in second
    requests = log(logging.DEBUG).splitlines()
    assert len(requests) == 3
    assert requests[2].startswith(f"GET {server.url}/key: HTTP 200 (sent 0 B, received 5 B, ")


def test_giving_up(log):
    with pytest.raises(ValueError, match="UNAVAILABLE"):
        http(f"http://{CLOSED}").read("key").result()
    assert log().splitlines()[-1].startswith(f"Giving up after attempt 3: GET http://{CLOSED}/key")


def test_passwords_queries_headers_and_redirects_stay_out(serve, log):
    def echo(request):
        said = f"{request.target} {request.headers}".replace("&", " ")
        return complaint(503, "SECRETcode", said) if len(cdn.log) == 1 else Reply(200, b"value")

    def redirect(request):
        to = cdn.url if "SECRET" in request.path else ""
        return Reply(302, headers={"Location": f"{to}/SECRETpath/x?X-Amz-Signature=SECRET"})

    cdn, server = serve(echo), serve(redirect)
    query = "SECRETbare&SECRETname==&X-Amz-Credential=SECRET&X-Amz-Signature=SECRET&t=SECRET"
    store = http(
        f"http://SECRETuser:SECRETpassword@{server.host}/data/?{query}",
        headers=["X-Custom: SECRET", "Authorization: Bearer SECRET", "Cookie: SECRET"],
    )
    assert store.read("key").result().value == b"value"
    assert "t=SECRET" in server.log[0].target
    assert f"GET {server.url}/data/key?...: HTTP 302" in log()
    assert f"GET {cdn.url}/...: HTTP 503 (" in log()
    assert "SECRET" not in log()
    assert server.log[0].headers["Authorization"].split()[1] not in log()


def test_the_password_of_a_proxy_stays_out(log, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("http_proxy", "http://user:SECRET@127.0.0.1:no-port")
    with pytest.raises(ValueError, match=r"The proxy's URL is invalid$"):
        http(f"http://{CLOSED}").read("key").result()
    assert "Giving up" in log()
    assert "SECRET" not in log()


@pytest.mark.parametrize("is_trusted", [True, False])
def test_aws_keys_and_session_tokens_stay_out(serve, log, monkeypatch, is_trusted):
    server = serve(lambda request: complaint(403, "AccessDenied", request.headers))
    for name in "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN":
        monkeypatch.setenv(f"AWS_{name}", f"SECRET{uuid.uuid4().hex}")
    monkeypatch.setenv("TENSORLITH_TRUSTED_ENDPOINTS", server.url if is_trusted else "")
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        s3(server).read("key").result()
    assert ("SECRET" in str(server.log[0].headers)) == is_trusted
    assert "AWS credentials come from the environment" in log(logging.INFO)
    assert "HTTP 403 AccessDenied" in log()
    assert ("TENSORLITH_TRUSTED_ENDPOINTS" in log(logging.INFO)) != is_trusted
    assert "SECRET" not in log()


def test_the_path_of_a_credentials_service_stays_out(serve, log, monkeypatch):
    keys = {"AccessKeyId": "SECRETid", "SecretAccessKey": "SECRETkey"}
    issuer = serve(lambda request: Reply(200, keys))
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{issuer.url}/v2/SECRET")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "SECRET")
    s3(serve(lambda request: Reply(200, b"", {"ETag": '"1"'}))).read("key").result()
    assert f"GET {issuer.url}/...: HTTP 200" in log()
    assert "AWS credentials come from the container's service" in log()
    assert "SECRET" not in log()


def test_googles_tokens_stay_out(serve, log, monkeypatch, tmp_path):
    issuer = serve(lambda request: Reply(200, {"access_token": "SECRET"}))
    server = serve(lambda request: Reply(403))
    file = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "SECRET")
    (tmp_path / "user.json").write_text(json.dumps(file | {"token_uri": issuer.url}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "user.json"))
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", server.url)
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        tl.KvStore.open("gs://bucket/").result().read("key").result()
    assert server.log[0].headers["Authorization"] == "Bearer SECRET"
    assert f"Google credentials come from {tmp_path}/user.json" in log()
    assert "SECRET" not in log()


def test_a_shared_access_signature_stays_out(serve, log):
    server = serve(lambda request: Reply(403))
    spec = {"driver": "azure", "container": "box", "endpoint": server.url, "path": "a/"}
    store = tl.KvStore.open(spec | {"sas_token": "sv=SECRET&sig=SECRET"}).result()
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        store.list().result()
    assert "The SAS for az://box/ comes from the spec" in log(logging.INFO)
    assert "sig=SECRET" in server.log[0].target
    assert f"GET {server.url}/box?comp=list&prefix=a%2F&...: HTTP 403" in log()
    assert 'The keys at "az://box/a/" cannot be listed (PERMISSION_DENIED)' in log(logging.INFO)
    assert "SECRET" not in log()


def test_the_hubs_token_stays_out(serve, log, monkeypatch):
    server = serve(lambda request: Reply(403, headers={"X-Error-Code": "SECRET"}))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", "SECRET")
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        tl.KvStore.open("hf://owner/model/").result().read("key").result()
    assert server.log[0].headers["Authorization"] == "Bearer SECRET"
    assert "The token for hf://owner/model/ comes from the environment" in log()
    assert "SECRET" not in log()


def test_anonymous_access(serve, log, monkeypatch):
    monkeypatch.setenv("AWS_ROLE_SESSION_NAME", uuid.uuid4().hex)  # So that nothing is cached.
    s3(serve(lambda request: Reply(200, b"", {"ETag": '"1"'}))).read("key").result()
    assert log(logging.INFO) == "No AWS credentials were found, so access is anonymous"


def test_a_lost_race_on_each_service(service, log):
    store = tl.KvStore.open(service.spec()).result()
    stale = store.write("key", b"1").result().generation
    store.write("key", b"2").result()
    assert "Lost a race" not in log()
    store.write("key", b"3", if_equal=stale).result()
    assert f'{service.path}key": it is not as the writer expected' in log()
    assert [s for s in (KEY_ID, SECRET, AZURE_KEY) if s in log()] == []


def test_a_server_that_ignores_conditions(serve, log):
    def respond(request):
        return complaint(404, "NoSuchKey") if request.method in ("GET", "HEAD") else stored

    stored = Reply(200, b"", {"ETag": '"1"'})
    tl.create(
        {"driver": "zarr3", "kvstore": s3(serve(respond)).spec()}, shape=[1], dtype="int8"
    ).result()
    assert "The server of s3://bucket/ ignores the conditions of writes" in log(logging.INFO)


def test_a_server_that_ignores_ranges(serve, log):
    server = serve(lambda request: Reply(200, bytes(20 << 20), {"ETag": '"1"'}))
    store = http(server.url)
    for _ in range(2):
        assert store.read("key", byte_range=slice(10, 20)).result().value == bytes(10)
    assert log(logging.INFO).count(f"{server.url} ignores ranges") == 1
    assert "/key bytes=10-19: HTTP 200" in log()
