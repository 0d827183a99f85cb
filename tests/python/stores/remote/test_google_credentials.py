"""Google's impersonation and external accounts, beside google-auth, against mocks on 127.0.0.1."""

import json
import time
import urllib.parse

import botocore.auth
import botocore.awsrequest
import botocore.credentials
import google.auth.aws
import google.auth.external_account_authorized_user
import google.auth.identity_pool
import google.auth.pluggable
import google.auth.transport.requests
import pytest
import tensorlith as tl
from identities import LATER, form_of, instance_metadata, name_the_caller
from mocks import Reply

JWT = "urn:ietf:params:oauth:token-type:jwt"
AUDIENCE = "//iam.googleapis.com/locations/global/workforcePools/it's/providers/p"
USER = {"type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": "user"}


def respond(request):
    if request.path.endswith(":generateAccessToken"):
        names = [
            *json.loads(request.body).get("delegates", []),
            request.headers["Authorization"][7:],
        ]
        return Reply(200, {"accessToken": "-for-".join(["robot", *names]), "expireTime": LATER})
    if request.path == "/subject":
        return Reply(200, {"value": request.headers["X-Asks-For"]})
    if request.path == "/zone":
        return Reply(200 if request.headers["x-aws-ec2-metadata-token"] else 401, "eu-west-1b")
    if request.path.startswith("/latest"):
        return instance_metadata(request)
    form = form_of(request)
    token = form.get("subject_token") or form["refresh_token"]
    return Reply(200, {"access_token": token[:40], "expires_in": 3000})


@pytest.fixture
def server(serve):
    return serve(respond)


@pytest.fixture
def use(file_in):
    return lambda info: file_in("GOOGLE_APPLICATION_CREDENTIALS", json.dumps(info))


def external(server, source, **more):
    terms = {"audience": AUDIENCE, "subject_token_type": JWT, "token_url": f"{server.url}/exchange"}
    return {"type": "external_account", "credential_source": source} | terms | more


def exchanges(server):
    return [(form_of(r), r.headers["Authorization"]) for r in server.log if r.path == "/exchange"]


def refresh_with_google_auth(module, info, server):
    send = google.auth.transport.requests.Request()

    def send_to_the_mock(url, **arguments):
        assert url.startswith(f"{server.url}/")
        return send(url, **arguments)

    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    options = {"scopes": scopes} if "credential_source" in info else {}
    credentials = module.Credentials.from_info(info, **options)
    credentials.refresh(send_to_the_mock)
    return credentials.token


@pytest.mark.parametrize("kind", ["file", "url", "executable", "client", "user"])
def test_external_accounts_ask_as_google_auth_does(
    gcs_caller, server, use, tmp_path, monkeypatch, kind
):
    (tmp_path / "subject").write_text("subject")
    output = {"version": 1, "success": True, "token_type": JWT, "id_token": "subject"}
    (tmp_path / "program").write_text(
        f'test "$GOOGLE_EXTERNAL_ACCOUNT_AUDIENCE" = "{AUDIENCE}" && echo \'{json.dumps(output)}\''
    )
    monkeypatch.setenv("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1")
    in_file, client = {"file": str(tmp_path / "subject")}, {"client_id": "i", "client_secret": "s"}
    at_url = {
        "url": f"{server.url}/subject",
        "headers": {"X-Asks-For": "subject"},
        "format": {"type": "json", "subject_token_field_name": "value"},
    }
    user = {"type": "external_account_authorized_user", "refresh_token": "subject"}
    module, info = {
        "file": (google.auth.identity_pool, external(server, in_file)),
        "url": (google.auth.identity_pool, external(server, at_url)),
        "client": (google.auth.identity_pool, external(server, in_file, **client)),
        "executable": (
            google.auth.pluggable,
            external(server, {"executable": {"command": f"/bin/sh {tmp_path}/program"}}),
        ),
        "user": (
            google.auth.external_account_authorized_user,
            user | client | {"token_url": f"{server.url}/exchange"},
        ),
    }[kind]
    use(info)
    assert gcs_caller() == refresh_with_google_auth(module, info, server) == "subject"
    ours, theirs = exchanges(server)
    assert ours == theirs


def test_a_program_needs_consent_and_its_cache_saves_a_run(
    gcs_caller, server, use, tmp_path, monkeypatch
):
    cached = {"version": 1, "success": True, "id_token": "cached"}
    program = {"command": f"touch {tmp_path}/ran", "output_file": str(tmp_path / "cache")}
    use(external(server, {"executable": program}))
    with pytest.raises(ValueError, match="ALLOW_EXECUTABLES=1"):
        gcs_caller()
    monkeypatch.setenv("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1")
    (tmp_path / "cache").write_text(json.dumps(cached | {"expiration_time": time.time() + 3000}))
    assert gcs_caller() == "cached" and not (tmp_path / "ran").exists()

    (tmp_path / "cache").write_text(json.dumps(cached | {"expiration_time": 1}))
    use(external(server, {"executable": program}, changed=True))
    with pytest.raises(ValueError, match="output is not JSON"):
        gcs_caller()
    assert (tmp_path / "ran").exists()


def test_an_aws_instance_proves_its_identity(gcs_caller, server, use):
    source = {
        "environment_id": "aws1",
        "region_url": f"{server.url}/zone",
        "url": f"{server.url}/latest/roles",
        "imdsv2_session_token_url": f"{server.url}/latest/api/token",
        "regional_cred_verification_url": "https://sts.{region}.invalid?Version=1&Action=Get",
    }
    use(external(server, source))
    gcs_caller()
    refresh_with_google_auth(google.auth.aws, external(server, source), server)
    ours, theirs = (
        json.loads(urllib.parse.unquote(form["subject_token"])) for form, _ in exchanges(server)
    )
    headers, their_headers = (
        {h["key"]: h["value"] for h in t.pop("headers")} for t in (ours, theirs)
    )
    assert ours == theirs and headers.keys() == their_headers.keys()
    assert headers.pop("x-goog-cloud-target-resource") == AUDIENCE

    signature = headers.pop("Authorization").rpartition("=")[2]
    request = botocore.awsrequest.AWSRequest("POST", ours["url"], headers)
    request.context["timestamp"] = headers["x-amz-date"]
    keys = botocore.credentials.Credentials("instance", "SECRET")
    signer = botocore.auth.SigV4Auth(keys, "sts", "eu-west-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert signature == signer.signature(text, request)


def test_impersonation(gcs_caller, server, use, tmp_path):
    robot = {"service_account_impersonation_url": f"{server.url}/robot:generateAccessToken"}
    source = {"source_credentials": USER | {"token_uri": server.url}, "delegates": ["deputy"]}
    use({"type": "impersonated_service_account"} | source | robot)
    assert gcs_caller() == "robot-for-deputy-for-user"

    (tmp_path / "subject").write_text("subject")
    terms = {"service_account_impersonation": {"token_lifetime_seconds": 700}}
    use(external(server, {"file": str(tmp_path / "subject")}, **robot, **terms))
    assert gcs_caller() == "robot-for-subject"
    assert json.loads(server.log[-1].body)["lifetime"] == "700s"


def test_the_quota_project(server, serve, use, monkeypatch):
    store = serve(lambda r: Reply(200, str(r.headers["x-goog-user-project"])))
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", store.url)

    def project(**context):
        return tl.KvStore.open("gs://bucket", context=tl.Context(context)).result()["k"]

    use(USER | {"token_uri": server.url, "quota_project_id": "file"})
    assert project() == b"file"
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "variable")
    assert project() == b"variable"
    assert project(gcs_user_project={"project_id": "payer"}) == b"None"


def test_a_stale_login_blocks_no_public_bucket(serve, tmp_path, monkeypatch):
    secret = "a-secret-refresh-token"
    tokens = serve(lambda r: Reply(400, {"error": "invalid_grant", "error_description": secret}))
    store = serve(lambda r: name_the_caller(r) if "/b/public/" in r.path else Reply(401))
    login = tmp_path / "application_default_credentials.json"
    login.write_text(json.dumps(USER | {"token_uri": tokens.url, "refresh_token": secret}))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", store.url)
    public, private = (tl.KvStore.open(f"gs://{n}").result() for n in ("public", "private"))
    assert [public["k"], public["k"], len(tokens.log)] == [b"None None"] * 2 + [1]
    for future in private.read("k"), public.write("k", b"v"):
        with pytest.raises(
            ValueError, match=r"PERMISSION_DENIED.*gcloud auth.*invalid_gr"
        ) as caught:
            future.result()
        assert "a-secret" not in str(caught.value)
    assert {request.method for request in store.log} == {"GET"}


def test_anonymous_access_on_request(gcs_caller, use):
    use({"type": "unheard_of"})
    with pytest.raises(ValueError, match=r"gcs_credentials.*anonymous.*unheard_of"):
        gcs_caller()
    assert gcs_caller(type="anonymous") == "None"
    assert "gcs_credentials" not in str(tl.KvStore.open("gs://bucket").result().spec().to_json())
