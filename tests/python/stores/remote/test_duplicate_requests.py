"""A gateway may send a change twice, so that the server refuses what it has just applied."""

import os

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from faulty_s3 import Bucket, Gateway
from mocks import Proxy
from services import QUICK
from support import grid, sharded

LINEAGE = "X-Amz-Meta-Tensorlithwrite"
on_gcs = pytest.mark.parametrize("service", ["gcs"], indirect=True)


def store_of(spec, library=tl):
    return library.KvStore.open(spec).result()


def is_change(request):
    return request.method not in ("GET", "HEAD") and "__lock" not in request.target


def disturb(proxy, how, meanwhile=lambda: None, matches=is_change):
    """Treats the first request that matches, and gives a list that is empty from then on."""
    waiting = [how]

    def intercept(request, forward):
        if not waiting or not matches(request):
            return forward()
        waiting.clear()
        if how in ("duplicate", "lose the reply"):
            forward()
        meanwhile()
        return forward() if how in ("duplicate", "delay") else None

    proxy.intercept = intercept
    return waiting


def duplicate_all(proxy):
    def intercept(request, forward):
        if is_change(request):
            forward()
        return forward()

    proxy.intercept = intercept


def swap(store, value, key="k"):
    """Gives the new generation, which is empty if the condition failed."""
    old = store.read(key).result().stamp.generation
    return store.write(key, value, if_equal=old).result().generation


@pytest.fixture
def bucket():
    return Bucket()


@pytest.fixture
def s3(bucket):
    """A proxy to the bucket, the spec that leads through it, and the spec that does not."""
    spec = {"driver": "s3", "bucket": "bucket", "use_conditional_write": True}
    spec |= {"aws_credentials": {"type": "anonymous"}, "s3_request_retries": QUICK}
    with Gateway(bucket) as server, Proxy(server.url.removeprefix("http://")) as proxy:
        yield proxy, spec | {"endpoint": proxy.url}, spec | {"endpoint": server.url}


def test_a_write_that_landed_succeeds_even_if_it_has_been_replaced(service, proxy):
    direct, store = store_of(service.spec()), store_of(service.spec(proxy))
    for how in "duplicate", "lose the reply":
        for turn in "creates", "replaces":
            waiting = disturb(proxy, how)
            assert swap(store, turn, how) == direct.read(how).result().stamp.generation
            assert not waiting
        for turn in "creates", "replaces":
            key = f"{how} and pass"
            waiting = disturb(
                proxy, how, lambda k=key, t=turn: [swap(direct, t + v, k) for v in "12"]
            )
            generation = swap(store, turn, key)
            assert generation and not waiting
            assert not store.write(key, "stale", if_equal=generation).result().generation
            assert direct[key] == f"{turn}2".encode()


def test_a_write_that_lost_to_the_same_bytes_has_lost(service, proxy):
    direct, store = store_of(service.spec()), store_of(service.spec(proxy))
    for how in "delay", "lose the request":
        for value in "creates", "replaces":
            waiting = disturb(proxy, how, lambda k=how, v=value: swap(direct, v, k))
            assert not swap(store, value, how) and not waiting


@pytest.mark.parametrize("how", ["duplicate", "lose the reply", "delay", "lose the request"])
def test_a_busy_rival_does_not_hide_the_outcome(s3, bucket, how):
    proxy, spec, direct = s3
    rival = store_of(direct)
    swap(rival, "first")
    swap(rival, "second")
    disturb(proxy, how, lambda: [swap(rival, str(i)) for i in range(50)])
    assert bool(swap(store_of(spec), "ours")) == (how in ("duplicate", "lose the reply"))
    assert rival["k"] == b"49" and len(bucket.objects["k"][1][LINEAGE]) <= 2 + 3 * 16


@pytest.mark.parametrize(
    ("found", "kept"),
    [
        ("1-" + "0123456789abcdef" * 32, 31),
        ("1-" + "0123456789abcdef" * 33, 0),
        ("1-0123456789abcdef0", 0),
        ("1-0123456789abcdef; x", 0),
        ("1-", 0),
        ("0123456789abcdef" * 2, 0),
    ],
    ids=["full", "too long", "cut", "junk", "empty", "no version"],
)
def test_only_a_sound_lineage_is_handed_on(s3, bucket, found, kept):
    proxy, spec, _ = s3
    bucket.objects["k"] = b"old", {"ETag": '"old"', LINEAGE: found}
    disturb(proxy, "duplicate")
    assert swap(store_of(spec), "new")
    lineage = bucket.objects["k"][1][LINEAGE]
    assert lineage.count("0123456789abcdef") == kept and len(lineage) == 2 + 16 * max(kept + 1, 2)


def test_a_generation_from_elsewhere_hands_on_the_lineage(s3):
    proxy, spec, direct = s3
    rival, peer = store_of(direct), store_of(direct | {"bucket": "alias"})

    def replace():
        generation = peer.read("k").result().stamp.generation
        assert rival.write("k", "theirs", if_equal=generation).result().generation

    disturb(proxy, "duplicate", replace)
    assert swap(store_of(spec), "ours") and rival["k"] == b"theirs"


def test_a_lost_race_costs_one_request(s3):
    proxy, spec, direct = s3
    store, rival = store_of(spec), store_of(direct)
    rival["k"] = "old"
    assert swap(store, "won") and [r.method for r in proxy.log] == ["GET", "PUT"]
    proxy.log.clear()
    disturb(proxy, "delay", lambda: rival.write("k", "no condition").result())
    assert not swap(store, "lost") and [r.method for r in proxy.log] == ["GET", "PUT", "GET"]


@pytest.mark.parametrize("service", ["moto", "gcs", "azurite"], indirect=True)
def test_a_duplicated_deletion_succeeds(service, proxy):
    direct, store = store_of(service.spec()), store_of(service.spec(proxy))
    old = store.write("k", "old").result().generation
    duplicate_all(proxy)
    assert swap(store, None) and "k" not in direct
    assert not store.write("k", None, if_equal=old).result().generation

    direct["k"] = "old"
    disturb(proxy, "lose the request", lambda: swap(direct, "new"))
    assert not swap(store, None) and direct["k"] == b"new"


def test_a_duplicated_end_of_a_large_upload_succeeds(service, proxy):
    # moto ignores If-Match on parts, and would be sent the value whole.
    trust = {"use_conditional_write": True} if service.name == "moto" else {}
    direct, store = store_of(service.spec()), store_of(service.spec(proxy, **trust))
    data, seen = os.urandom(1 << 20) * 17, []

    def is_last(request):
        if request.method == "POST":
            return "uploadId" in request.query and request.path.endswith("/k")
        span = request.headers.get("Content-Range", "")
        return "blocklist" in request.target or f"{len(data) - 1}/" in span

    def replace():
        seen.append(direct.read("k").result())
        direct.write("k", "theirs", if_equal=seen[0].stamp.generation).result()

    disturb(proxy, "duplicate", replace, is_last)
    assert swap(store, data) and seen[0].value == data and direct["k"] == b"theirs"


def array_at(kvstore, **options):
    spec = {"driver": "zarr3", "kvstore": kvstore}
    if options:
        metadata = {"chunk_grid": grid(4), "codecs": options.pop("codecs", ["bytes"])}
        spec |= {"metadata": metadata, "create": True, "dtype": "int32"}
    return tl.open(spec, **options).result()


@pytest.mark.parametrize("how", ["duplicate", "lose the reply"])
def test_what_landed_is_not_done_again_over_a_later_change(s3, how):
    proxy, spec, direct = s3

    def passed_by(rival, action):
        waiting = disturb(proxy, how, rival)
        result = action()
        assert not waiting
        return result

    def step(value):
        return np.full(2, value, "int32")

    ours = passed_by(
        lambda: array_at(direct).attrs.update(a=0),
        lambda: array_at(spec, shape=[0], codecs=sharded([2])),
    )
    theirs = array_at(direct)
    grown = passed_by(
        lambda: theirs.append(step(2)).result(), lambda: ours.append(step(1)).result()
    )
    assert grown.shape == (2,) and array_at(direct).read().result().tolist() == [1, 1, 2, 2]

    passed_by(lambda: array_at(direct)[0].write(4).result(), lambda: grown[0].write(3).result())
    passed_by(lambda: theirs.attrs.update(a=2), lambda: ours.attrs.update(a=1))
    passed_by(
        lambda: theirs.append(step(5)).result(), lambda: ours.resize(exclusive_max=[5]).result()
    )
    assert array_at(direct).read().result().tolist() == [4, 1, 2, 2, 0, 5, 5]
    assert array_at(direct).attrs["a"] == 2

    def increment(kvstore):
        with tl.Transaction(atomic=True, repeatable_read=True) as transaction:
            cell = array_at(kvstore).with_transaction(transaction)[0]
            cell.write(cell.read().result() + 1).result()

    passed_by(lambda: increment(direct), lambda: increment(spec))
    assert array_at(direct)[0].read().result() == 6

    def push(kvstore, value):
        document = {"driver": "json", "kvstore": kvstore | {"path": "list"}, "json_pointer": "/-"}
        tl.open(document).result().write(value).result()

    store_of(direct)["list"] = "[]"
    passed_by(lambda: push(direct, 2), lambda: push(spec, 1))
    assert store_of(direct)["list"] == b"[1,2]"


def test_new_groups_and_files_are_not_in_their_own_way(s3):
    proxy, spec, direct = s3
    duplicate_all(proxy)
    group = tl.open_group(spec | {"path": "g/"}, create=True).result()
    group.consolidate()
    group.create_array("a", dtype="int32", shape=[2])[...] = 3
    source = tl.open_group(direct | {"path": "g/"}).result()["a"]
    for name in "a.npy", "a.zip", "a.zarr/", "a.safetensors":
        tl.copy(source, store_of(spec | {"path": name}))
    for name in "saved/", "saved.safetensors":
        tl.save({"w": np.arange(3)}, spec | {"path": name})
        assert tl.load(direct | {"path": name})["w"].tolist() == [0, 1, 2]
    assert array_at(direct | {"path": "a.zarr/"}).read().result().tolist() == [3, 3]


def test_an_unknown_outcome_does_not_pass_for_a_conflict(s3):
    proxy, spec, direct = s3
    disturb(proxy, "lose the reply", lambda: store_of(direct).write("k", "theirs").result())
    transaction = tl.Transaction(repeatable_read=True)
    inside = store_of(spec).with_transaction(transaction)
    assert "k" not in inside
    inside["k"] = "ours"
    with pytest.raises(ValueError, match=r"UNAVAILABLE.*may have taken effect"):
        transaction.commit_sync()


@on_gcs
@pytest.mark.parametrize("kind", ["single", "numbered"])
@pytest.mark.parametrize("how", ["duplicate", "delay"])
def test_an_ocdbt_commit_counts_once_though_tensorstore_follows_it(service, proxy, kind, how):
    spec = {"driver": "ocdbt", "base": service.spec(proxy), "config": {"manifest_kind": kind}}
    kv, peer = store_of(spec), store_of(spec, ts)
    kv["count"] = "0"
    waiting = disturb(
        proxy,
        how,
        lambda: peer.write("other", "x" * 200).result(),
        lambda request: is_change(request) and "manifest" in request.target,
    )
    with tl.Transaction(atomic=True, repeatable_read=True) as transaction:
        inside = kv.with_transaction(transaction)
        inside["count"] = inside["count"] + b"+1" * 100
    assert not waiting and (peer["count"], kv["other"]) == (b"0" + b"+1" * 100, b"x" * 200)
    assert len(tl.ocdbt.log(spec)["versions"]) == 4


@pytest.mark.parametrize("kind", ["single", "numbered"])
def test_gc_keeps_what_its_own_duplicated_commits_name(s3, bucket, kind):
    proxy, base, direct = s3
    config = {"manifest_kind": kind, "version_tree_arity_log2": 1}
    spec, direct = ({"driver": "ocdbt", "base": b, "config": config} for b in (base, direct))
    kv = store_of(direct)
    with tl.Transaction() as transaction:
        for key in "abcd":
            kv.with_transaction(transaction)[key] = key * 5000
    for key in "abc" * 3:
        kv[key] = os.urandom(200)

    # Without the ids, as when TensorStore writes in between, only the versions tell what landed.
    def intercept(request, forward):
        if is_change(request):
            forward()
        for _, about in bucket.objects.values():
            about.pop(LINEAGE, None)
        return forward()

    proxy.intercept = intercept
    assert tl.ocdbt.gc(spec, keep=5, grace=0)["bytes_moved"] >= 5000
    versions = tl.ocdbt.log(direct)["versions"]
    assert len(versions) >= 5
    for version in versions:
        assert store_of(direct | {"version": version["version"]})["d"] == b"d" * 5000


def test_a_commit_that_arrives_after_its_writer_gave_up_finds_its_files(s3):
    proxy, base, direct = s3
    base["s3_request_retries"] = {"max_retries": 0}
    layered = {"driver": "kvstack", "layers": [{"base": base}]}
    kv, late = store_of({"driver": "ocdbt", "base": layered}), []
    kv["a"] = "old" * 100

    def intercept(request, forward):
        is_commit = is_change(request) and "manifest" in request.target
        return late.append(forward) if is_commit else forward()

    proxy.intercept = intercept
    with pytest.raises(ValueError, match="unknown whether the commit"):
        kv["b"] = "new" * 100
    late[0]()
    found = store_of({"driver": "ocdbt", "base": direct})
    assert (found["a"], found["b"]) == (b"old" * 100, b"new" * 100)
