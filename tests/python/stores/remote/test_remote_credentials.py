"""Where credentials come from. Every service that hands them out is a mock on 127.0.0.1."""

import base64
import itertools
import json
import re
import urllib.parse

import pytest
import tensorlith as tl
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from mocks import CLOSED, Reply

LATER = "2999-01-01T00:00:00Z"


def keys(name, token="Token"):
    return {"AccessKeyId": name, "SecretAccessKey": "SECRET", token: "TOKEN", "Expiration": LATER}


def form_of(request):
    return dict(urllib.parse.parse_qsl(request.body.decode())) | request.query


def name_the_caller(request):
    found = re.search(r"(?:Credential=|Bearer )([^/]+)", request.headers.get("Authorization", ""))
    return Reply(200, f"{found and found[1]} {request.headers['x-amz-security-token']}")


def sts(request):
    form = form_of(request)
    caller = form.get("WebIdentityToken") or name_the_caller(request).body.split()[0]
    found = keys(f"{form['RoleArn']}-for-{caller}", "SessionToken")
    body = "".join(f"<{name}>{value}</{name}>" for name, value in found.items())
    for name in "Credentials", f"{form['Action']}Result", f"{form['Action']}Response":
        body = f"<{name}>{body}</{name}>"
    return Reply(200, body)


@pytest.fixture
def s3_caller(serve, monkeypatch):
    """Opens a store, and gives the key id and the token that its server sees."""
    spec = {"driver": "s3", "bucket": "bucket", "endpoint": serve(name_the_caller).url}
    monkeypatch.setenv("TENSORLITH_TRUSTED_ENDPOINTS", spec["endpoint"])
    return (
        lambda **options: tl.KvStore.open(spec | {"aws_credentials": options})
        .result()["k"]
        .decode()
    )


@pytest.fixture
def gcs_caller(serve, monkeypatch):
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", serve(name_the_caller).url)
    return lambda: tl.KvStore.open("gs://bucket").result()["k"].decode().split()[0]


@pytest.fixture
def file_in(tmp_path, monkeypatch):
    """Writes a file, and names it in a variable."""

    def write(variable, text):
        (tmp_path / variable).write_text(text)
        monkeypatch.setenv(variable, str(tmp_path / variable))

    return write


def test_the_aws_chain_from_last_to_first(s3_caller, serve, monkeypatch, file_in):
    assert s3_caller() == "None None"

    def instance(request):
        if request.method == "PUT":
            return Reply(200, "session")
        if request.headers["x-aws-ec2-metadata-token"] != "session":
            return Reply(401)
        return Reply(200, keys("instance") if request.path.endswith("/role") else "role\n")

    metadata = serve(instance)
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
    monkeypatch.setenv("AWS_PROFILE", "role")
    assert s3_caller() == "role-for-file TOKEN"

    monkeypatch.setenv("AWS_ROLE_ARN", "role")
    file_in("AWS_WEB_IDENTITY_TOKEN_FILE", "web+identity")
    assert s3_caller() == "role-for-web+identity TOKEN"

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
    assert len(hangs_up.log) == 2 * 3  # Each is asked once, with two retries.


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ("[profile other]", '"mine" is in neither'),
        ("[profile mine]\ncredential_process = exit 3 # SECRET", "status 3"),
        ("[profile mine]\ncredential_process = echo SECRET", "not JSON"),
        ("[profile mine]\naws_access_key_id = a", "aws_secret_access_key is missing"),
        ("[profile mine]\nrole_arn = r\nsource_profile = mine", "cycle"),
        ("[profile mine]\nrole_arn = r\ncredential_source = environment", "Unknown credential_s"),
        ("[profile mine]\nsso_account_id = 1", "export-credentials"),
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
