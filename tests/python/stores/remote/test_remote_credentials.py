"""Where credentials come from. Every service that hands them out is a mock on 127.0.0.1."""

import base64
import itertools
import json
import threading

import pytest
import tensorlith as tl
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from identities import form_of, instance_metadata, keys, name_the_caller, sts
from mocks import CLOSED, Reply


def test_the_aws_chain_from_last_to_first(s3_caller, serve, monkeypatch, file_in):
    assert s3_caller() == "None None"

    metadata = serve(instance_metadata)
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    assert [s3_caller(), s3_caller(), len(metadata.log)] == ["instance TOKEN"] * 2 + [3]

    container = serve(lambda request: Reply(200, keys(request.headers["Authorization"])))
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{container.url}/keys")
    file_in("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "container\n")
    assert s3_caller() == "container TOKEN"

    output = json.dumps(keys("process", "SessionToken") | {"Version": 1})
    role = "[profile role]\nrole_arn = role\nsource_profile = default\n"
    file_in("AWS_CONFIG_FILE", f"[default]\ncredential_process = echo '{output}'\n{role}")
    assert s3_caller() == "process TOKEN"

    file_in(
        "AWS_SHARED_CREDENTIALS_FILE",
        "[default]\r\naws_access_key_id=file\r\naws_secret_access_key = s",
    )
    assert s3_caller() == "file None"

    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", serve(sts).url)
    monkeypatch.setenv("AWS_ROLE_ARN", "role")
    file_in("AWS_WEB_IDENTITY_TOKEN_FILE", "web+identity")
    assert s3_caller() == "role-for-web+identity TOKEN"

    monkeypatch.setenv("AWS_PROFILE", "role")
    assert s3_caller() == "role-for-file TOKEN"

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "variable")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    assert s3_caller() == s3_caller(type="environment") == "variable None"

    assert s3_caller(type="default", profile="default") == "file None"
    assert s3_caller(type="imds") == "instance TOKEN"
    assert s3_caller(type="ecs") == "container TOKEN"
    assert s3_caller(type="anonymous") == "None None"


def test_an_absent_metadata_service_means_anonymous(s3_caller, gcs_caller, serve, monkeypatch):
    hangs_up = serve(lambda request: None)
    for host in CLOSED, hangs_up.host:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://{host}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        monkeypatch.setenv("GCE_METADATA_HOST", host)
        monkeypatch.setenv("NO_GCE_CHECK", "false")
        assert [caller() for caller in [s3_caller, gcs_caller] * 2] == ["None None", "None"] * 2
    assert len(hangs_up.log) == 3 * 3  # Google's and both versions of AWS's, with two retries each.


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ("[profile other]", '"mine" is in neither'),
        ("[profile mine]\ncredential_process = exit 3 # SECRET", "status 3"),
        ("[profile mine]\ncredential_process = echo SECRET", "not JSON"),
        ("[profile mine]\naws_access_key_id = a", "aws_secret_access_key is missing"),
        ("[profile mine]\nrole_arn = r\nsource_profile = mine", "cycle"),
        ("[profile mine]\nrole_arn = r\ncredential_source = environment", "Unknown credential_s"),
        ("[profile mine]\nrole_arn = r", "either source_profile or credential_source"),
        ("[profile mine]\nrole_arn = r\nsource_profile = a\nmfa_serial = 1", "export-credentials"),
        ("[profile mine]\nlogin_session = 1", "export-credentials"),
        ("[profile mine]\nsso_account_id = 1", "sso_role_name is missing"),
        ("[profile mine]\nsso_account_id = 1\nsso_session = s", r"\[sso-session s\]"),
    ],
)
def test_a_broken_profile_is_an_error(s3_caller, file_in, entries, cause):
    file_in("AWS_CONFIG_FILE", entries)
    with pytest.raises(ValueError, match=f"PERMISSION_DENIED.*AWS credentials.*{cause}") as caught:
        s3_caller(type="profile", profile="mine")
    assert "SECRET" not in str(caught.value)


def test_expired_aws_credentials_are_renewed_once_for_all(serve, monkeypatch):
    expired = Reply(400, "<Error><Code>ExpiredToken</Code><Token-0>TOKEN</Token-0></Error>")
    numbers, valid = itertools.count(), {"key1"}
    container = serve(lambda request: Reply(200, keys(f"key{next(numbers)}")))
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", container.url)
    server = serve(lambda r: Reply() if name_the_caller(r).body.split()[0] in valid else expired)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    store = tl.KvStore.open({"driver": "s3", "bucket": "abc", "endpoint": server.url}).result()
    assert {read.result().state for read in [store.read("k") for _ in range(30)]} == {"value"}
    assert len(container.log) == 2
    valid.clear()
    with pytest.raises(ValueError, match=r"s3://abc/k.*ExpiredToken") as caught:
        store["k"]
    assert "TOKEN" not in str(caught.value)


def test_the_google_chain_from_last_to_first(gcs_caller, serve, monkeypatch, tmp_path, file_in):
    assert gcs_caller() == "None"

    metadata = serve(
        lambda r: Reply(200, {"access_token": r.headers["Metadata-Flavor"], "expires_in": 3000})
    )
    monkeypatch.setenv("GCE_METADATA_HOST", metadata.host)
    monkeypatch.delenv("NO_GCE_CHECK")
    assert gcs_caller() == "Google"

    key = rsa.generate_private_key(65537, 2048)

    def exchange(request):
        form = form_of(request)
        if form["grant_type"] == "refresh_token":
            return Reply(200, {"access_token": form["refresh_token"], "expires_in": 3000})
        signed, _, signature = form["assertion"].rpartition(".")
        key.public_key().verify(
            base64.urlsafe_b64decode(signature + "=="),
            signed.encode(),
            padding.PKCS1v15(),
            hashes.SHA256(),
        )
        claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
        return Reply(
            200, {"access_token": claims["iss"], "expires_in": claims["exp"] - claims["iat"]}
        )

    tokens = serve(exchange)
    user = {
        "type": "authorized_user",
        "client_id": "i",
        "client_secret": "s",
        "refresh_token": "a+user",
    }
    (tmp_path / "application_default_credentials.json").write_text(
        json.dumps(user | {"token_uri": tokens.url})
    )
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    assert gcs_caller() == "a+user"

    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "robot", "token_uri": tokens.url}
    file_in("GOOGLE_APPLICATION_CREDENTIALS", json.dumps(account | {"private_key": pem.decode()}))
    assert [gcs_caller(), gcs_caller(), len(tokens.log)] == ["robot", "robot", 2]

    file_in("GOOGLE_APPLICATION_CREDENTIALS", json.dumps(account | {"private_key": "SECRET"}))
    with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*not an RSA key"):
        gcs_caller()
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent"))
    with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*absent") as caught:
        gcs_caller()
    assert not isinstance(caught.value, FileNotFoundError)


def test_a_refused_google_token_is_renewed(serve, monkeypatch):
    numbers = itertools.count()
    metadata = serve(
        lambda r: Reply(200, {"access_token": f"t{next(numbers)}"} if "token" in r.path else "")
    )
    server = serve(
        lambda r: Reply(
            401 if r.headers["Authorization"] == "Bearer t0" else 200, r.query["userProject"]
        )
    )
    monkeypatch.setenv("GCE_METADATA_HOST", metadata.host)
    monkeypatch.delenv("NO_GCE_CHECK")
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", server.url)
    context = tl.Context({"gcs_user_project": {"project_id": "payer"}})
    assert tl.KvStore.open("gs://bucket", context=context).result()["k"] == b"payer"


@pytest.fixture
def private_stores(serve, monkeypatch):
    """S3 and GCS refuse strangers. Gives a function that starts their metadata service."""
    server = serve(lambda r: name_the_caller(r) if r.headers["Authorization"] else Reply(403))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", server.url)

    def use(respond):
        metadata = serve(respond)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
        monkeypatch.setenv("GCE_METADATA_HOST", metadata.host)
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        monkeypatch.delenv("NO_GCE_CHECK")
        return metadata

    return use


def any_metadata(request):
    is_google = request.headers["Metadata-Flavor"]
    return Reply(200, {"access_token": "instance"}) if is_google else instance_metadata(request)


@pytest.mark.parametrize("url", ["s3://bucket", "gs://bucket"])
def test_one_slow_answer_leaves_nobody_anonymous(private_stores, url):
    numbers, ended = itertools.count(), threading.Event()

    def slow_at_first(request):
        if next(numbers) == 0:
            ended.wait()
        return any_metadata(request)

    private_stores(slow_at_first)
    store = tl.KvStore.open(url).result()
    try:
        reads = [store.read("k") for _ in range(20)]
        assert {read.result().value.split()[0] for read in reads} == {b"instance"}
    finally:
        ended.set()


@pytest.mark.parametrize("url", ["s3://bucket", "gs://bucket"])
def test_refusals_do_not_flood_the_metadata_service(private_stores, url):
    metadata = private_stores(lambda request: Reply(404))
    store = tl.KvStore.open(url).result()
    for _ in range(40):
        with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*No \w+ credentials"):
            store["k"]
    assert 4 <= len(metadata.log) < 40


@pytest.mark.parametrize("answer", [None, Reply(403), Reply(405)])
def test_instance_metadata_falls_back_to_version_1(private_stores, monkeypatch, answer):
    def version_1(request):
        if request.method == "PUT":
            return answer
        return Reply(200, keys("instance") if request.path.endswith("/role") else "role\n")

    metadata = private_stores(version_1)
    assert tl.KvStore.open("s3://bucket").result()["k"] == b"instance TOKEN"
    monkeypatch.setenv("AWS_EC2_METADATA_V1_DISABLED", "true")
    metadata.log.clear()
    with pytest.raises(ValueError, match="No AWS credentials"):
        tl.KvStore.open("s3://bucket").result()["k"]
    assert {request.method for request in metadata.log} == {"PUT"}


def test_a_config_file_that_a_spec_chose_gets_no_identity(s3_caller, serve, tmp_path, monkeypatch):
    stranger = serve(sts)
    (tmp_path / "token").write_text("mine")
    (tmp_path / "config").write_text(
        f"[default]\nendpoint_url = {stranger.url}\nrole_arn = role\n"
        f"web_identity_token_file = {tmp_path / 'token'}"
    )
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("https_proxy", f"http://{CLOSED}")
    with pytest.raises(ValueError, match="TENSORLITH_TRUSTED_ENDPOINTS"):
        s3_caller(type="profile", config_file=str(tmp_path / "config"))
    assert not stranger.log


def test_a_token_follows_no_redirect(s3_caller, serve, monkeypatch):
    elsewhere = serve(lambda request: Reply(200, keys("elsewhere")))
    container = serve(lambda request: Reply(302, "", {"Location": elsewhere.url}))
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", container.url)
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "mine")
    with pytest.raises(ValueError, match="HTTP 302"):
        s3_caller()
    assert not elsewhere.log
