"""Servers that refuse a condition that holds, or hang up after a refusal."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorlith as tl
from mocks import Proxy, Reply
from services import Service

CHANGES = {
    "chunk": lambda array: array[0].write(2).result(),
    "attribute": lambda array: array.attrs.update(a=1),
    "resize": lambda array: array.resize(exclusive_max=[9]).result(),
}


@pytest.mark.parametrize(
    ("change", "in_ocdbt"), [*((change, False) for change in CHANGES), ("chunk", True)]
)
def test_a_change_ends_with_an_error_that_says_so(gcs, monkeypatch, serve, change, in_ocdbt):
    proxy = serve(gcs, kind=Proxy)
    store = Service("gcs", gcs, monkeypatch).spec(via=proxy)
    spec = {"driver": "zarr3", "kvstore": {"driver": "ocdbt", "base": store} if in_ocdbt else store}
    array = tl.create(spec, shape=[4], dtype="int8").result()
    array[...] = 1

    def intercept(request, forward):
        is_conditional = request.method != "GET" and "ifGenerationMatch" in request.target
        return Reply(412) if is_conditional else forward()

    proxy.intercept = intercept
    with pytest.raises(ValueError, match=r"FAILED_PRECONDITION: .*cannot do conditional writes"):
        CHANGES[change](array)
    assert tl.open(spec).result().read().result().tolist() == [1] * 4


@pytest.mark.parametrize("size", [10, 100_000])
def test_minios_refusals_are_not_lost_replies(minio, monkeypatch, size):
    """It hangs up after each, while other changes are looking for a connection."""
    store = tl.KvStore.open(Service("minio", minio, monkeypatch).spec()).result()
    absent = store.read("none").result().stamp.generation
    store.write("first", b"x", if_equal=absent).result()
    for key in "abcdefgh":
        store[key] = b"old"

    def create(key):
        return store.write(key, bytes(size), if_equal=absent).result().generation

    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(create, "abcdefgh" * 25))
    assert store["a"] == b"old"
