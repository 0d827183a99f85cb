"""The environment's secrets do not go to a server that only a spec names."""

import pytest
import tensorlith as ts
from mocks import CLOSED, Reply
from services import AZURE_KEY

TRUSTED = "TENSORLITH_TRUSTED_ENDPOINTS"
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "ID", "AWS_SECRET_ACCESS_KEY": "key"}
S3 = {"driver": "s3", "bucket": "bucket"}
AZURE = {"driver": "azure", "container": "box"}
HOME = f"BlobEndpoint=http://{CLOSED}/mine;AccountName=mine"

# The spec, the environment, and the text by which the secret shows in a request.
CASES = {
    "session token": (S3, AWS_KEYS | {"AWS_SESSION_TOKEN": "SECRET"}, "SECRET"),
    "signature for another host": (S3 | {"host_header": "bucket.example"}, AWS_KEYS, "Signature="),
    "SAS": (AZURE, {"AZURE_STORAGE_SAS_TOKEN": "sig=SECRET"}, "SECRET"),
    "SAS of the same account": (
        AZURE | {"account": "mine"},
        {"AZURE_STORAGE_ACCOUNT_NAME": "mine", "AZURE_STORAGE_SAS_TOKEN": "sig=SECRET"},
        "SECRET",
    ),
    "account key": (
        AZURE,
        {"AZURE_STORAGE_ACCOUNT_NAME": "mine", "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY},
        "SharedKey",
    ),
    "connection string with a SAS": (
        AZURE,
        {"AZURE_STORAGE_CONNECTION_STRING": f"{HOME};SharedAccessSignature=sig=SECRET"},
        "SECRET",
    ),
    "connection string with a key": (
        AZURE,
        {"AZURE_STORAGE_CONNECTION_STRING": f"{HOME};AccountKey={AZURE_KEY}"},
        "SharedKey",
    ),
    "Hub token": ({"driver": "hf", "repo": "a/b"}, {"HF_TOKEN": "SECRET"}, "SECRET"),
}


def seen_by(server):
    return "".join(f"{request.target}{request.headers}" for request in server.log)


def read(spec):
    return ts.KvStore.open(spec).result()["key"]


@pytest.fixture
def environment(monkeypatch):
    return lambda values: [monkeypatch.setenv(name, value) for name, value in values.items()]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_secret_goes_only_to_a_trusted_endpoint(serve, environment, case, is_nested):
    spec, variables, sign = CASES[case]
    server = serve(lambda r: Reply(200 if sign in f"{r.target}{r.headers}" else 403, b"value"))
    spec = spec | {"endpoint": server.url}
    if is_nested:
        spec = {"driver": "kvstack", "layers": [{"base": spec}]}
    environment(variables | {TRUSTED: f"{server.url}0,{server.url[:-1]}"})
    with pytest.raises(ValueError, match=f"PERMISSION_DENIED.*not sent to {server.url}.*{TRUSTED}"):
        read(spec)
    assert sign not in seen_by(server)
    environment({TRUSTED: f"http://{CLOSED}, {server.url}/"})
    assert read(spec) == b"value"


@pytest.mark.parametrize("case", CASES)
def test_public_data_is_read_without_the_secret(serve, environment, case):
    spec, variables, _ = CASES[case]
    environment(variables)
    assert read(spec | {"endpoint": serve(lambda r: Reply(200, b"value")).url}) == b"value"


def test_a_refused_write_or_listing_names_the_variable(serve, environment):
    environment(CASES["session token"][1])
    store = ts.KvStore.open(S3 | {"endpoint": serve(lambda r: Reply(403)).url}).result()
    for future in store.write("key", b"value"), store.write("key", None), store.list():
        with pytest.raises(ValueError, match=f"session token.*{TRUSTED}"):
            future.result()


def test_long_term_keys_sign_for_the_endpoint_of_a_spec(serve, environment):
    environment(AWS_KEYS)
    server = serve(lambda request: Reply(200, request.headers["Authorization"]))
    for more in {}, {"host_header": server.host}:
        assert b"Credential=ID/" in read(S3 | {"endpoint": server.url} | more)


def test_an_endpoint_that_the_environment_names_is_trusted(serve, environment, tmp_path):
    server = serve(lambda r: Reply(200, f"{r.target} {r.headers['x-amz-security-token']}"))
    text = f"BlobEndpoint={server.url}/mine;SharedAccessSignature=sig=SECRET"
    environment({"AZURE_STORAGE_CONNECTION_STRING": text})
    assert b"SECRET" in read(AZURE | {"endpoint": f"{server.url}/mine"})
    environment(CASES["session token"][1] | {"AWS_ENDPOINT_URL": server.url})
    assert b"SECRET" in read(S3 | {"endpoint": server.url})
    (tmp_path / "config").write_text(f"[default]\nendpoint_url = {server.url}\n")
    environment({"AWS_ENDPOINT_URL": "", "AWS_CONFIG_FILE": str(tmp_path / "config")})
    assert b"SECRET" in read(S3 | {"endpoint": server.url})


def test_a_profiles_services_section_names_the_endpoint(serve, environment, tmp_path):
    server = serve(lambda r: Reply(200, r.headers["x-amz-security-token"]))
    other = serve(lambda request: Reply(200, b"other"))
    (tmp_path / "config").write_text(
        f"[default]\nendpoint_url = {other.url}\nservices = local\n[services local]\n"
        f"s3 =\n  endpoint_url = {server.url}\nsts =\n  endpoint_url = {other.url}\n"
    )
    config = {"AWS_ENDPOINT_URL": "", "AWS_CONFIG_FILE": str(tmp_path / "config")}
    environment(CASES["session token"][1] | config)
    assert b"SECRET" in read(S3)
    assert b"SECRET" in read(S3 | {"endpoint": server.url})
    environment({"AWS_ENDPOINT_URL": other.url})
    assert read(S3 | {"aws_credentials": {"type": "anonymous"}}) == b"other"


def test_a_profile_file_that_the_spec_chose_vouches_for_nothing(serve, environment, tmp_path):
    server = serve(lambda request: Reply(200, b"value"))
    keys = "aws_access_key_id=ID\naws_secret_access_key=key\naws_session_token=SECRET"
    (tmp_path / "keys").write_text(f"[default]\n{keys}\n")
    (tmp_path / "config").write_text(f"[default]\nendpoint_url = {server.url}\n")
    environment({"AWS_ENDPOINT_URL": "", "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys")})
    options = {"type": "profile", "config_file": str(tmp_path / "config")}
    assert read(S3 | {"endpoint": server.url, "aws_credentials": options}) == b"value"
    assert "SECRET" not in seen_by(server)


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_containers_token_goes_only_to_a_trusted_service(serve, environment, tmp_path, source):
    service = serve(lambda r: Reply(200, {"AccessKeyId": "ID", "SecretAccessKey": "key"}))
    options = {"type": "ecs", "endpoint": service.url}
    if source == "file":
        (tmp_path / "private").write_text("SECRET")
        options["auth_token_file"] = str(tmp_path / "private")
    else:
        environment({"AWS_CONTAINER_AUTHORIZATION_TOKEN": "SECRET"})
    spec = S3 | {"endpoint": serve(lambda r: Reply(200, b"value")).url, "aws_credentials": options}
    with pytest.raises(ValueError, match=f"container's token.*{TRUSTED}"):
        read(spec)
    assert not service.log
    environment({TRUSTED: service.url})
    assert read(spec) == b"value" and "SECRET" in seen_by(service)
