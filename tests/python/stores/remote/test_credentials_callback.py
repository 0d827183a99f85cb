"""Credentials that the application supplies."""

import datetime
import itertools
import multiprocessing
import pickle
import threading

import pytest
import tensorlith as tl
from identities import name_the_caller
from mocks import Reply


@pytest.fixture(autouse=True)
def no_callback_afterwards():
    yield
    tl.set_credentials_callback(None)


def test_each_cloud_asks_once_for_a_bucket(s3_caller, gcs_caller, serve_tls, monkeypatch):
    calls = []

    def supply(url, endpoint):
        calls.append((url, endpoint.partition("://")[0], threading.current_thread().name))
        return tl.Credentials(key_id="key", secret="hush-secret", token="hush-token")

    tl.set_credentials_callback(supply)
    assert [caller() for caller in [s3_caller, gcs_caller] * 2] == [
        "key hush-token",
        "hush-token",
    ] * 2
    assert [s3_caller(), s3_caller(type="anonymous")] == ["key hush-token", "None None"]
    azure = serve_tls(name_the_caller)
    monkeypatch.setenv("TENSORLITH_TRUSTED_ENDPOINTS", azure.url)
    spec = {"driver": "azure", "container": "box", "endpoint": azure.url}
    store = tl.KvStore.open(spec).result()
    assert store["k"] == b"hush-token None"
    places = [("s3://bucket/", "http"), ("gs://bucket/", "http"), ("az://box/", "https")]
    assert calls == [(*place, "tensorlith-callbacks") for place in places]
    assert b"hush" not in pickle.dumps(store) and "hush" not in repr(supply("", ""))


def test_none_leaves_it_to_the_usual_search(s3_caller, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "variable")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    tl.set_credentials_callback(lambda url, endpoint: tl.Credentials(key_id="key", secret="s"))
    assert s3_caller() == "key None"
    tl.set_credentials_callback(lambda url, endpoint: None)
    assert s3_caller() == "variable None"


def test_a_session_token_goes_to_no_stranger(s3_caller, monkeypatch):
    monkeypatch.delenv("TENSORLITH_TRUSTED_ENDPOINTS")
    tl.set_credentials_callback(lambda *_: tl.Credentials(key_id="key", secret="s", token="t"))
    assert s3_caller() == "None None"


def test_it_is_asked_again_after_a_refusal_also_in_a_child(serve, monkeypatch):
    numbers, later = itertools.count(), datetime.datetime(2999, 1, 1)
    tl.set_credentials_callback(lambda *_: tl.Credentials(token=f"t{next(numbers)}", expires=later))
    valid = {"Bearer t1"}
    server = serve(
        lambda r: name_the_caller(r) if r.headers["Authorization"] in valid else Reply(401)
    )
    monkeypatch.setenv("TENSORSTORE_GCS_HTTP_URL", server.url)
    store = tl.KvStore.open("gs://bucket").result()
    assert {read.result().value for read in [store.read("k") for _ in range(30)]} == {b"t1 None"}

    valid = {"Bearer t2"}
    child = multiprocessing.get_context("fork").Process(target=lambda: store["k"])
    child.start()
    child.join()
    assert child.exitcode == 0 and server.log[-1].headers["Authorization"] == "Bearer t2"


@pytest.mark.parametrize(
    ("function", "kind", "cause"),
    [
        (lambda *_: 1 / 0, ZeroDivisionError, "by zero"),
        (lambda *_: "SECRET", TypeError, "not a str"),
        (lambda *_: tl.Credentials(key_id="key", secret="SECRET"), ValueError, "must give a token"),
    ],
)
def test_a_failure_reaches_the_caller(gcs_caller, function, kind, cause):
    tl.set_credentials_callback(function)
    with pytest.raises(kind, match=cause) as caught:
        gcs_caller()
    assert "SECRET" not in str(caught.value)
