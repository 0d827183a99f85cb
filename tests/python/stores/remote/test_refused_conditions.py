"""A server that refuses every condition, even one that holds."""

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
