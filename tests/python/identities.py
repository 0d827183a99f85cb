"""Mocks of the services that hand out credentials, and of stores that say who has called."""

import re
import urllib.parse

import pytest
import tensorlith as tl
from mocks import Reply, make_certificate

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
    terms = [form[name] for name in ("ExternalId", "DurationSeconds") if name in form]
    name = "-".join([form["RoleArn"].rpartition("/")[2], *terms, "for", caller])
    found = keys(name, "SessionToken")
    body = "".join(f"<{name}>{value}</{name}>" for name, value in found.items())
    for name in "Credentials", f"{form['Action']}Result", f"{form['Action']}Response":
        body = f"<{name}>{body}</{name}>"
    return Reply(200, body)


def instance_metadata(request):
    """An EC2 instance that requires version 2 of the service."""
    if request.method == "PUT":
        return Reply(200, "session")
    if request.headers["x-aws-ec2-metadata-token"] != "session":
        return Reply(401)
    found = keys("instance") | {"Code": "Success"}
    return Reply(200, found if request.path.endswith("/role") else "role")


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

    def caller(**options):
        spec = {"driver": "gcs", "bucket": "bucket", "gcs_credentials": options}
        return tl.KvStore.open(spec).result()["k"].decode().split()[0]

    return caller


@pytest.fixture
def serve_tls(serve, tmp_path, monkeypatch):
    """Starts servers whose certificate the library accepts."""
    tls = make_certificate(tmp_path)
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "cert"))
    return lambda respond: serve(respond, tls)


@pytest.fixture
def file_in(tmp_path, monkeypatch):
    """Writes a file, and names it in a variable."""

    def write(variable, text):
        (tmp_path / variable).write_text(text)
        monkeypatch.setenv(variable, str(tmp_path / variable))

    return write
