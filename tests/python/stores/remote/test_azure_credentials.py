"""Tokens from Entra ID. Every service that hands them out is a mock on 127.0.0.1."""

import itertools
import json
import os
import pickle

import pytest
import tensorlith as tl
from identities import form_of, name_the_caller
from mocks import Reply, ranged

RESOURCE = "https://storage.azure.com"


def token(name):
    return Reply(200, {"access_token": name, "expires_in": "86400", "expires_on": "4000000000"})


def refusal(status, code):
    return Reply(status, "", {"x-ms-error-code": code})


def open_store(server, **options):
    spec = {"driver": "azure", "container": "box", "account": "account", "endpoint": server.url}
    return tl.KvStore.open(spec | {"azure_credentials": options}).result()


@pytest.fixture
def trusted(serve_tls, monkeypatch):
    def start(respond):
        server = serve_tls(respond)
        monkeypatch.setenv("TENSORLITH_TRUSTED_ENDPOINTS", server.url)
        return server

    return start


@pytest.fixture
def machine(serve, monkeypatch):
    """A virtual machine whose identity gives the tokens vm0, vm1 and so on."""
    numbers = itertools.count()

    def respond(request):
        assert request.path == "/metadata/identity/oauth2/token"
        assert (request.headers["Metadata"], request.query["resource"]) == ("true", RESOURCE)
        return token(f"vm{next(numbers)}")

    server = serve(respond)
    monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", server.url)
    return server


def test_the_chain_from_last_to_first(
    trusted, serve, serve_tls, tmp_path, monkeypatch, file_in, request
):
    server = trusted(name_the_caller)

    def caller(**options):
        return open_store(server, **options)["k"].decode().split()[0]

    output = json.dumps({"accessToken": "az", "expires_on": 4_000_000_000})
    (tmp_path / "az").write_text(f"#!/bin/sh\ntest \"$6\" = {RESOURCE} && echo '{output}'")
    (tmp_path / "az").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("AZURE_CONFIG_DIR", str(tmp_path))
    assert caller() == "None"
    (tmp_path / "azureProfile.json").write_text("{}")
    assert caller() == "az"

    request.getfixturevalue("machine")
    assert caller() == "vm0"

    monkeypatch.setenv("MSI_ENDPOINT", serve(lambda r: token(r.headers["secret"] or r.method)).url)
    assert caller() == "POST"
    monkeypatch.setenv("MSI_SECRET", "learning")
    assert caller() == "learning"

    service = serve(lambda r: token(f"{r.headers['X-IDENTITY-HEADER']}-{r.query['client_id']}"))
    monkeypatch.setenv("IDENTITY_ENDPOINT", f"{service.url}/token")
    monkeypatch.setenv("IDENTITY_HEADER", "app")
    monkeypatch.setenv("AZURE_CLIENT_ID", "client")
    assert caller() == "app-client"

    def authority(request):
        form = form_of(request)
        assert (request.path, form["client_id"]) == ("/tenant/oauth2/v2.0/token", "client")
        assert (form["grant_type"], form["scope"]) == ("client_credentials", f"{RESOURCE}/.default")
        return token(form.get("client_secret") or form["client_assertion"])

    monkeypatch.setenv("AZURE_AUTHORITY_HOST", serve_tls(authority).host)
    monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
    file_in("AZURE_FEDERATED_TOKEN_FILE", "work+load\n")
    assert caller() == "work+load"

    monkeypatch.setenv("AZURE_CLIENT_SECRET", "hush&hush")
    assert caller() == "hush&hush"
    assert b"hush" not in pickle.dumps(open_store(server))
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "dev")
    assert caller() == "az"

    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "sig=x")
    assert caller() == "None" and server.log[-1].query == {"sig": "x"}
    assert caller(type="workload_identity") == "work+load"
    assert caller(type="managed_identity") == "app-client"
    assert caller(type="anonymous") == "None" and not server.log[-1].query


def test_a_token_goes_only_to_a_trusted_server_over_tls(machine, serve, serve_tls, monkeypatch):
    plain, stranger = (start(lambda r: refusal(401, "NoAuth")) for start in (serve, serve_tls))
    monkeypatch.setenv("TENSORLITH_TRUSTED_ENDPOINTS", plain.url)
    for server, advice in (plain, "HTTP 401"), (stranger, "TENSORLITH_TRUSTED_ENDPOINTS"):
        with pytest.raises(ValueError, match=advice):
            open_store(server)["k"]
        assert [request.headers["Authorization"] for request in server.log] == [None]
    assert not machine.log


def test_a_token_that_is_refused_blocks_no_public_container(machine, trusted):
    def public(request):
        if request.headers["Authorization"]:
            return refusal(403, "AuthorizationPermissionMismatch")
        return refusal(404, "ResourceNotFound") if request.query else Reply(200, "v")

    server = trusted(public)
    store = open_store(server)
    assert [store["k"], store["k"], len(server.log)] == [b"v", b"v", 3]
    with pytest.raises(ValueError, match="token from Entra ID was refused"):
        store.list().result()
    assert store["k"] == b"v"
    with pytest.raises(ValueError, match="AuthorizationPermissionMismatch"):
        store["k"] = b"w"


def test_a_private_container_renews_its_token_or_says_why_not(machine, trusted):
    answers = {"Bearer vm1": Reply(200, "v")}
    server = trusted(lambda r: answers.get(r.headers["Authorization"], refusal(401, "Invalid")))
    store = open_store(server)
    assert [store["k"], store["k"], len(machine.log)] == [b"v", b"v", 2]

    store = open_store(server)
    assert store["k"] == b"v"
    answers = {"Bearer vm2": Reply(200, "<EnumerationResults><Blobs/></EnumerationResults>")}
    assert store.list().result() == []

    answers["Bearer vm2"] = refusal(403, "AuthorizationPermissionMismatch")
    with pytest.raises(ValueError, match="AuthorizationPermissionMismatch"):
        open_store(server)["k"]


def test_batches_and_copies_carry_the_token(machine, trusted):
    blobs = "".join(f"<Blob><Name>{name}</Name></Blob>" for name in "abcdefgh")
    listing = f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>"

    def respond(request):
        if request.method == "POST":
            return Reply(400)  # The keys are then deleted one by one.
        if request.query:
            return Reply(200, listing)
        return ranged(request, bytes(20_000), {"ETag": '"1"'})  # Small values are not copied.

    server = trusted(respond)
    store = open_store(server)
    (store / "").experimental_copy_range_to(store / "copy/").result()
    store.delete_range(tl.KvStore.KeyRange()).result()
    copies = [r.headers["x-ms-copy-source-authorization"] for r in server.log if r.method == "PUT"]
    assert copies == ["Bearer vm0"] * 8
    (batch,) = (request for request in server.log if request.method == "POST")
    assert batch.body.count(b"Authorization: Bearer vm0\r\n") == 8
