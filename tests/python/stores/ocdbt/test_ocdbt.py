"""The OCDBT store beside TensorStore: files, specs, versions, dumps, and writers that meet."""

import json
import os
import pickle
import random
import subprocess
import threading

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from databases import SMALL, content, merge_with_tensorstore, spec_of, store, versions
from lockstep import Lockstep
from mocks import Proxy, Reply
from services import Service
from support import files, grid, python_command, ramp, run_python, sharded


def check_tree(base, branch, height):
    """Walks a B+tree with TensorStore's dump, and checks the totals. Returns the largest node."""
    node = ts.ocdbt.dump(base, branch["location"]).result()
    size = int(branch["location"].split(":")[-1])
    totals = {"num_keys": 0, "num_tree_bytes": size, "num_indirect_value_bytes": 0}
    assert node["height"] == height
    for entry in node["entries"]:
        if height:
            size = max(size, check_tree(base, entry, height - 1))
        outside = int(entry.get("indirect_value", ":0").split(":")[-1])
        own = entry.get("statistics", {"num_keys": 1, "num_indirect_value_bytes": outside})
        totals = {name: total + own.get(name, 0) for name, total in totals.items()}
    assert totals == branch["statistics"]
    return size


@pytest.mark.parametrize(
    "config",
    [
        SMALL | {"compression": None},
        SMALL | {"manifest_kind": "numbered", "version_tree_arity_log2": 1},
        {"max_decoded_node_bytes": 1, "compression": {"id": "zstd", "level": 5}},
    ],
)
def test_taking_turns_with_tensorstore(tmp_path, config):
    spec, rng = spec_of(tmp_path, config=config), random.Random(1)
    both, model, past, heights = [store(tl, spec), store(ts, spec)], {}, {}, set()
    for turn in range(int(os.environ.get("TENSORLITH_TURNS", "260"))):
        writer = rng.randrange(2)
        with (tl, ts)[writer].Transaction(atomic=True) as transaction:
            kv = both[writer].with_transaction(transaction)
            if turn % 40 == 39:
                first = rng.choice([b"a/2", b"b/", b"b/5"])
                kv.delete_range((tl, ts)[writer].KvStore.KeyRange(first, b"c")).result()
                model = {key: value for key, value in model.items() if not first <= key < b"c"}
            for _ in range(rng.choice([1, 1, 6])):
                key = b"%c/%d/%d" % (rng.choice(b"ab\xff"), rng.randrange(9), rng.randrange(9))
                key = key[: rng.choice([0, 3, 9, 9, 9, 9])]
                model[key] = kv[key] = rng.randbytes(rng.choice([0, 8, 30, 200]))
            if turn % 3 == 0 and len(model) > 1:
                gone = rng.choice(sorted(model.keys() - {key}))
                del model[gone], kv[gone]
        latest = ts.ocdbt.dump(both[1].base).result()["versions"][-1]
        assert latest["generation_number"] == turn + 2
        heights.add(latest["root_height"])
        if turn % 37 == 0:
            past[turn + 2] = dict(model)
            assert content(both[1 - writer]) == model
    assert len(heights) >= 3
    for library in tl, ts:
        assert content(store(library, spec)) == model
        for version, expected in past.items():
            assert content(store(library, spec, version=version)) == expected
    check_tree(both[1].base, latest["root"], latest["root_height"])
    assert len([name for name in files(tmp_path) if name.startswith("manifest")]) <= 130
    assert [v["version"] for v in tl.ocdbt.log(tmp_path)["versions"]] == [*range(turn + 2, 0, -1)]


def test_nodes_stay_within_the_limit_and_the_tree_shrinks_again(tmp_path):
    spec = spec_of(tmp_path, config=SMALL | {"compression": None})
    kv, base = store(tl, spec), store(ts, spec).base
    with tl.Transaction(atomic=True) as transaction:
        for i in range(400):
            kv.with_transaction(transaction)[f"key/{i:04}"] = "x" * (i % 40)
    latest = ts.ocdbt.dump(base).result()["versions"][-1]
    assert latest["root_height"] > 1
    assert check_tree(base, latest["root"], latest["root_height"]) <= 700
    kv.delete_range(tl.KvStore.KeyRange("key/0001")).result()
    kv["other"] = "y"
    assert ts.ocdbt.dump(base).result()["versions"][-1]["root_height"] == 0
    assert content(store(ts, spec)) == {b"key/0000": b"", b"other": b"y"}


def outcome(call):
    try:
        return call()
    except ValueError:
        return "refused"


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"path": "@x/y z", "version": 3},
        {"version": "2025-1-2T01:23:45.500Z"},
        *({"version": bad} for bad in (0, None, "v3", "2025-02-30T01:23:45Z", "1960-01-01T0:0:0Z")),
        {"manifest": "memory://m"},
        {"config": {}},
        {"config": {"compression": None, "uuid": "AB" * 16, "manifest_kind": "single"}},
        {"config": {"compression": {"id": "zstd", "level": 3}, "max_inline_value_bytes": 100}},
        *({"config": {name: 1 << 30}} for name in SMALL),
        *(
            {"config": bad}
            for bad in (3, {"uuid": "ab"}, {"compression": {"id": "gzip"}}, {"x": 1})
        ),
        {"assume_config": True, "target_data_file_size": 0, "btree_node_data_prefix": ""},
        {"assume_config": False, "value_data_prefix": "d/"},
        {"experimental_read_coalescing_interval": "1ms"},
        {"experimental_read_coalescing_threshold_bytes": -1},
        {"coordinator": {"address": "x"}, "cache_pool": "cache_pool#a"},
        {"coordinator": "ocdbt_coordinator"},
        {"ocdbt_coordinator": {}},
        *(f"memory://a|ocdbt{step}" for step in ("", ":/a", ":@v3", ":@v3/a%20b", ":@v0", ":@x")),
        "memory://a|ocdbt:@2025-01-01T01:23:45Z/p|zip:q",
    ],
    ids=str,
)
def test_specs_are_spelled_as_tensorstore_does(given):
    spec = given if isinstance(given, str) else {"driver": "ocdbt", "base": "memory://a", **given}
    for show in lambda s: s.to_json(), lambda s: s.url, lambda s: s.base.to_json():
        ours, theirs = (outcome(lambda: show(x.KvStore.Spec(spec))) for x in (tl, ts))  # noqa: B023
        assert ours == theirs


def test_the_spec_of_an_open_store_has_the_stored_config(tmp_path):
    spec = spec_of(tmp_path / "data", manifest=f"file://{tmp_path}/manifest")
    defaults = [x.KvStore.Spec(spec).to_json(include_defaults=True) for x in (tl, ts)]
    assert defaults[0] == defaults[1]
    ours, theirs = store(tl, spec), store(ts, spec)
    assert ours.spec().to_json() == theirs.spec().to_json()
    assert (ours.list().result(), files(tmp_path)) == ([], [])
    ours["a"] = "b"
    assert theirs["a"] == b"b"
    assert files(tmp_path / "manifest") == ["manifest.ocdbt"]
    assert "uuid" in ours.spec().to_json()["config"]
    for retain in False, True:
        assert (
            ours.spec(retain_context=retain).to_json()
            == theirs.spec(retain_context=retain).to_json()
        )
    assert pickle.loads(pickle.dumps(ours))["a"] == b"b"


def test_configs_constrain_and_prefixes_place(tmp_path):
    prefixes = {"value_data_prefix": "v/x", "btree_node_data_prefix": "n/"}
    prefixes |= {"version_tree_node_data_prefix": "", "target_data_file_size": 250}
    spec = spec_of(tmp_path)
    kv = store(tl, spec, config=SMALL, assume_config=True, **prefixes)
    with tl.Transaction() as transaction:
        for i in range(9):
            kv.with_transaction(transaction)[str(i)] = "x" * 100
    assert versions(spec) == 1
    assert (
        len(files(tmp_path / "v")) >= 3
        and max(f.stat().st_size for f in tmp_path.glob("v/*")) <= 300
    )
    for i in range(4):
        kv[str(i)] = "y"
    assert {name[:-32] for name in files(tmp_path) if "manifest" not in name} == {"v/x", "n/", ""}
    assert content(store(ts, spec)) == content(kv)
    before = files(tmp_path)
    for more, message in [
        ({"config": {"compression": None}}, "Configuration mismatch on compression"),
        ({"config": {"manifest_kind": "numbered"}}, "Configuration mismatch on manifest_kind"),
        ({"assume_config": True}, "Observed config does not match assumed config"),
    ]:
        for library in tl, ts:
            with pytest.raises(ValueError, match=f"FAILED_PRECONDITION: .*{message}"):
                store(library, spec, **more).read("0").result()
        with pytest.raises(ValueError, match=message):
            store(tl, spec, **more)["0"] = "z" * 500
    with pytest.raises(NotImplementedError, match="coordinator"):
        store(tl, spec, coordinator={"address": "nowhere"})["0"] = "z"
    with pytest.raises(ValueError, match="leads out"):
        store(tl, spec, value_data_prefix="../d/")
    assert files(tmp_path) == before


def test_old_versions_open_by_number_and_by_time(tmp_path):
    spec = spec_of(tmp_path, config={"version_tree_arity_log2": 1})
    array = tl.create({"driver": "zarr3", "kvstore": spec}, shape=[4], dtype="int32").result()
    for value in range(1, 12):
        array[...] = value
    log = tl.ocdbt.log(array)
    assert log["total"] == 13 and tl.ocdbt.log(tmp_path, limit=2)["versions"] == log["versions"][:2]
    for entry in log["versions"][:-1]:
        for version in f"v{entry['version']}", entry["time"]:
            for library in tl, ts:
                old = library.open(f"file://{tmp_path}|ocdbt:@{version}").result()
                assert old[0].read().result() == entry["version"] - 2
    assert store(tl, spec, version="2400-01-01T00:00:00Z").list().result() == [b"c/0", b"zarr.json"]
    for version, shown in (14, "v14"), ("2000-01-01T00:00:00Z", "as old as 2000-01-01"):
        with pytest.raises(ValueError, match=f"NOT_FOUND: .*database in .* has no version {shown}"):
            store(tl, spec, version=version).read("c/0").result()
    with pytest.raises(ValueError, match="Writing is not supported with version=v3"):
        store(tl, spec, version=3)["a"] = "b"
    store(tl, spec, version=5).experimental_copy_range_to(store(tl, spec)).result()
    assert array[0].read().result() == 3
    with pytest.raises(FileNotFoundError, match="no OCDBT database"):
        tl.ocdbt.log(tmp_path / "elsewhere")


def test_an_old_version_is_cached_apart_and_can_be_restored(tmp_path):
    cached = {"context": tl.Context({"cache_pool": {"total_bytes_limit": 1 << 20}})}
    cached["recheck_cached"] = False
    spec = {"driver": "zarr3", "kvstore": spec_of(tmp_path, path="a/")}
    spec["metadata"] = {"chunk_grid": grid(10)}
    array = tl.open(spec, create=True, shape=[100], dtype="int32", **cached).result()
    array[...] = first = np.arange(100, dtype="int32")
    array[...] = 7
    old = tl.open(f"{tmp_path}|ocdbt:@v3/a", **cached).result()
    for _ in range(2):
        assert (array.np[:] == 7).all() and np.array_equal(old.np[:], first)
    tl.copy(f"{tmp_path}|ocdbt:@v3/a", f"{tmp_path}|ocdbt:b")
    assert np.array_equal(tl.open(f"{tmp_path}|ocdbt:b").result().np[:], first)
    with tl.Transaction(atomic=True, repeatable_read=True) as transaction:
        array.with_transaction(transaction)[...] = 8
        array.with_transaction(transaction).write(old.with_transaction(transaction)).result()
    assert np.array_equal(array.np[:], first)
    latest = f"{tmp_path}|ocdbt:@2400-01-01T00:00:00Z/a"
    with pytest.raises(ValueError, match="overlaps"):
        tl.copy(latest, f"{tmp_path}|ocdbt:a", overwrite=True)
    array[10:] = tl.open(latest).result()[:90].translate_by[10]
    assert np.array_equal(array.np[10:], first[:90])
    uncached = tl.open(f"{tmp_path}|ocdbt:@v3/a").result()
    tl.ocdbt.gc(tmp_path, keep=1, grace=0)
    with pytest.raises(ValueError, match="has no version v3"):
        uncached.read().result()


def test_dumps_equal_tensorstores(tmp_path):
    spec = spec_of(tmp_path, config=SMALL | {"version_tree_arity_log2": 1, "compression": None})
    child = spec_of(tmp_path / "a:b %")
    store(ts, child)["far"] = "y" * 200
    merge_with_tensorstore(child, spec)
    for i in range(20):
        store((tl, ts)[i % 2], spec)[f"key{i}"] = b"\xff" * 3 * i
    ours, theirs = store(tl, spec).base, store(ts, spec).base
    manifest = tl.ocdbt.dump(ours).result()
    assert tl.ocdbt.undump_manifest(manifest) == ours["manifest.ocdbt"]
    assert ts.ocdbt.undump_manifest(manifest) == ours["manifest.ocdbt"]
    seen = set()

    def compare(location):
        dumped = tl.ocdbt.dump(ours, location).result()
        assert dumped == ts.ocdbt.dump(theirs, location).result()
        seen.add(location)
        if location and location.startswith("versionnode"):
            undumped = [
                x.ocdbt.undump_version_tree_node(manifest["config"], dumped) for x in (tl, ts)
            ]
            assert undumped[0] == undumped[1]
        for name in ("entries", "versions", "version_tree_nodes") * isinstance(dumped, dict):
            for entry in dumped.get(name, ()):
                found = entry.get("root", entry).get("location", entry.get("indirect_value"))
                if found not in seen:
                    compare(found)

    compare(None)
    assert {location.split(":")[0] for location in seen - {None}} == {
        "value",
        "btreenode",
        "versionnode",
    }
    for bad in "x", "value::d/a:0", "value::d/a:0:-1", "value::../a:0:1", "btreenode::d/a:0:99":
        with pytest.raises(ValueError, match=r"Invalid indirect data reference|DATA_LOSS"):
            tl.ocdbt.dump(ours, bad).result()
    with pytest.raises(ValueError, match="commit_time"):
        tl.ocdbt.undump_manifest(manifest | {"versions": [{}]})


@pytest.mark.parametrize("codecs", [None, sharded((8, 8))], ids=["plain", "sharded"])
def test_arrays_are_found_and_a_write_is_one_version(tmp_path, codecs):
    folder, data = tmp_path / "db.ocdbt", ramp(256, 256)
    metadata = {"chunk_grid": grid(32, 32)} | ({"codecs": codecs} if codecs else {})
    spec = {"driver": "zarr3", "kvstore": spec_of(folder), "metadata": metadata}
    array = tl.create(spec | {"path": "a"}, shape=data.shape, dtype="uint16").result()
    array.write(data).result()
    assert versions(array) == 3 and len(files(folder)) < 10
    array[5] = data[5] = 9
    array[:, 100] = data[:, 100] = 0
    assert versions(array) == 5
    assert np.array_equal(ts.open(f"file://{folder}|ocdbt:a").result().read().result(), data)
    assert np.array_equal(
        tl.open(folder / "a").result()[3:9, 97:103].read().result(), data[3:9, 97:103]
    )
    other = tmp_path / "other"
    theirs = ts.open(
        spec | {"kvstore": spec_of(other)}, create=True, shape=data.shape, dtype="uint16"
    )
    theirs.result().write(data).result()
    found = tl.open(other).result()
    assert found.url == ts.open(f"file://{other}").result().url
    assert np.array_equal(found.read().result(), data)


def test_concurrent_writes_share_versions_also_across_handles(tmp_path):
    spec = {"driver": "ocdbt", "base": f"file://{tmp_path}"}
    handles = [store(tl, spec) for _ in range(200)]
    writes = [kv.write(f"{i}", f"{i}" * 100) for i, kv in enumerate(handles)]
    assert all(write.result().generation for write in writes)
    assert content(store(ts, spec)) == {b"%d" % i: b"%d" % i * 100 for i in range(200)}
    assert versions(spec) < 100


def test_copying_a_range_refers_to_files_below_and_copies_others(tmp_path):
    values = {b"a": b"x" * 5000, b"b": b"small", b"c": b"z" * 5000}
    for source, is_shared in ("db/part", True), ("outside", False):
        for key, value in values.items():
            store(tl, spec_of(tmp_path / source))[key] = value
        before = sum(f.stat().st_size for f in tmp_path.glob("db/d/*"))
        target = store(tl, spec_of(tmp_path / "db"), path=f"{source}:")
        store(tl, spec_of(tmp_path / source)).experimental_copy_range_to(target).result()
        assert content(store(ts, spec_of(tmp_path / "db"), path=f"{source}:")) == values
        assert (sum(f.stat().st_size for f in tmp_path.glob("db/d/*")) - before < 1000) == is_shared


@pytest.mark.parametrize("key", [b"a\0b", b"a" * 5000], ids=["zero", "long"])
def test_keys_that_c_cannot_spell_are_an_error_and_survive(tmp_path, key):
    spec = spec_of(tmp_path)
    store(ts, spec)[key] = b"odd"
    kv = store(tl, spec)
    assert "a" not in kv
    kv["a"] = kv["b"] = "plain"
    with pytest.raises(NotImplementedError, match="cannot be listed"):
        kv.list().result()
    assert store(tl, spec, path="b").list().result() == [b""]
    assert content(store(ts, spec)) == {key: b"odd", b"a": b"plain", b"b": b"plain"}


def test_small_commits_rewrite_small_nodes(tmp_path):
    spec = spec_of(tmp_path, config={"compression": None})
    kv = store(tl, spec)
    with tl.Transaction(atomic=True) as transaction:
        for i in range(1500):
            kv.with_transaction(transaction)[f"{i:04}"] = "x" * 60

    def bytes_to_write(key):
        before = sum(f.stat().st_size for f in tmp_path.rglob("d/*"))
        kv[key] = "y"
        return sum(f.stat().st_size for f in tmp_path.rglob("d/*")) - before

    assert bytes_to_write("0001") > 90_000  # One leaf held them all.
    assert 0 < bytes_to_write("0700") < 16_000
    assert len(content(store(ts, spec))) == 1500


def test_small_remote_commits_halve_the_leaves_that_they_meet():
    with Lockstep() as server:
        spec = {"driver": "ocdbt", "base": server.spec("db/"), "config": {"compression": None}}
        kv = store(tl, spec)
        with tl.Transaction(atomic=True) as transaction:
            for i in range(1500):
                kv.with_transaction(transaction)[f"{i:04}"] = "x" * 60

        def bytes_to_write(value):
            before = set(server.bucket.objects)
            kv["0700"] = value
            return sum(
                len(server.bucket.objects[k][0]) for k in server.bucket.objects.keys() - before
            )

        sizes = [bytes_to_write(str(turn)) for turn in range(5)]
        assert sizes[0] > 90_000 > 55_000 > sizes[1] > 40_000
        assert 0 < sizes[-1] < 16_000
        assert content(kv) == {b"%04d" % i: b"4" if i == 700 else b"x" * 60 for i in range(1500)}


def test_a_remote_listing_reads_leaves_ahead():
    with Lockstep() as server:
        config = {"max_decoded_node_bytes": 12_000, "max_inline_value_bytes": 1000}
        kv = store(tl, {"driver": "ocdbt", "base": server.spec("db/"), "config": config})
        with tl.Transaction(atomic=True) as transaction:
            for i in range(600):
                kv.with_transaction(transaction)[f"{i:03}"] = "x" * 1000
        # Under another path, no node is in the cache.
        objects = server.bucket.objects
        objects.update({f"copy{key}": value for key, value in objects.items()})
        kv = store(tl, {"driver": "ocdbt", "base": server.spec("copydb/")})
        with server.rounds() as rounds:
            assert len(kv.list(tl.KvStore.KeyRange("300", "301")).result()) == 1
        assert sum(map(len, rounds)) <= 6
        with server.rounds() as rounds:
            assert kv.list().result() == [b"%03d" % i for i in range(600)]
        assert len(rounds) <= 10 < 50 < sum(map(len, rounds))


def test_a_forked_child_and_its_parent_both_write(tmp_path):
    source = """
        import os, sys, tensorlith as tl
        kv = tl.KvStore.open(sys.argv[1] + "|ocdbt:").result()
        writes = [kv.write(f"parent{i}", "x" * 200) for i in range(50)]
        if not (child := os.fork()):
            kv["child"] = "y" * 200
            os._exit(0)
        [write.result() for write in writes]
        sys.exit(os.waitpid(child, 0)[1])
    """
    assert run_python(source, tmp_path).returncode == 0
    assert len(content(store(ts, spec_of(tmp_path)))) == 51


# ---- On object stores ----


@pytest.fixture
def gcs_proxy(gcs, monkeypatch, serve):
    proxy = serve(gcs, kind=Proxy)
    return proxy, Service("gcs", gcs, monkeypatch).spec(via=proxy)


def test_a_read_of_many_chunks_sees_one_version_and_reads_the_manifest_once(gcs_proxy):
    proxy, base = gcs_proxy
    spec = {"driver": "zarr3", "kvstore": {"driver": "ocdbt", "base": base}}
    array = tl.create(
        spec | {"metadata": {"chunk_grid": grid(100)}}, shape=[3000], dtype="int32"
    ).result()
    array[...] = 1
    writer, armed = ts.open(spec).result(), [True]

    def intercept(request, forward):
        reply = forward()
        if "manifest" in request.path and armed and armed.pop():
            writer[...] = 2
            proxy.log.clear()
        return reply

    proxy.intercept = intercept
    assert (array.read().result() == 1).all()
    assert len(proxy.log) == 30 and not any("manifest" in request.path for request in proxy.log)
    assert (array.read().result() == 2).all()


def before_commits(proxy, *actions):
    """Does one action before each of the next writes of a manifest, other than the actions' own."""
    waiting, busy = list(actions), threading.Lock()

    def intercept(request, forward):
        is_commit = request.method != "GET" and "manifest" in request.target
        if is_commit and waiting and busy.acquire(blocking=False):
            waiting.pop(0)()
            busy.release()
        return forward()

    proxy.intercept = intercept
    return waiting


@pytest.mark.parametrize("rivals", [1, 3])
def test_a_write_into_many_chunks_merges_with_those_that_come_between(gcs_proxy, rivals):
    proxy, base = gcs_proxy
    spec = {"driver": "zarr3", "kvstore": {"driver": "ocdbt", "base": base}}
    array = tl.create(spec | {"metadata": {"chunk_grid": grid(4)}}, shape=[80], dtype="i1").result()
    other, source, expected = ts.open(spec).result(), np.ones(20, "i1"), np.zeros(80)
    expected[::4], expected[41 : 41 + rivals] = 1, 2
    waiting = before_commits(
        proxy, *(lambda i=i: other[41 + i].write(2).result() for i in range(rivals))
    )
    write = array[::4].write(source, can_reference_source_data_indefinitely=True)
    write.copy.result()
    source[:] = 9
    write.result()
    assert not waiting and np.array_equal(array.read().result(), expected)
    assert (versions(array) == 3 + rivals) == (rivals == 1)
    # The recheck of the metadata, which is due once a second, is no request of the write's own.
    array = tl.open(spec, recheck_cached_metadata=False).result()
    proxy.log.clear()
    array[2::4] = 3
    assert len(proxy.log) <= 4


@pytest.mark.parametrize(("chunks", "size", "commits"), [(70_000, 2, 2), (70, 1_000_000, 1)])
def test_a_long_write_that_loses_does_not_repeat_what_it_has_committed(
    gcs_proxy, chunks, size, commits
):
    proxy, base = gcs_proxy
    kvstore = {"driver": "ocdbt", "base": base, "config": {"max_inline_value_bytes": 1 << 20}}
    metadata = {"chunk_grid": grid(1, size), "codecs": ["bytes"]}
    spec = {"driver": "zarr3", "kvstore": kvstore, "metadata": metadata}
    array = tl.create(spec, shape=[chunks, size], dtype="i1").result()
    other, seen = ts.open(spec).result(), []

    def meddle():
        seen.append(other[0, 0].read().result())
        other[0, 0] = seen[-1] + 10
        other[chunks - 1, 1] = 5

    before_commits(proxy, *[lambda: None] * (commits - 1), meddle)
    array[:, 0] = 1
    assert seen == [commits - 1] and versions(array) == 4 + commits
    assert array[:, 0].read().result().tolist() == [11 if seen[0] else 1] + [1] * (chunks - 1)
    assert array[chunks - 1, 1].read().result() == 5
    # What would take too much memory in the leaves lies in data files.
    assert (tl.ocdbt.log(array)["versions"][0]["value_bytes"] > 0) == (size > 2)


@pytest.mark.parametrize("kind", ["single", "numbered"])
@pytest.mark.parametrize(
    "fault", ["lost", "lost, then passed", "refused, then passed", "lost for good"]
)
def test_a_lost_reply_neither_repeats_a_commit_nor_fails_it(gcs_proxy, kind, fault):
    proxy, base = gcs_proxy
    spec = {"driver": "ocdbt", "base": base, "config": {"manifest_kind": kind}}
    kv, state = store(tl, spec), ["armed"]
    kv["count"] = "0"

    def intercept(request, forward):
        if request.method == "GET" or "manifest" not in request.target or state[0] == "passing":
            return forward()
        if state[0] != "armed":
            return Reply(503) if fault == "lost for good" else forward()
        state[0] = "passing"
        if fault.startswith("lost"):
            forward()
        if fault.endswith("passed"):
            store(ts, spec)["other"] = "x"
        state[0] = "done"
        return None

    proxy.intercept = intercept
    with tl.Transaction(atomic=True, repeatable_read=True) as transaction:
        inside = kv.with_transaction(transaction)
        inside["count"] = inside["count"] + b"+1" * 100
    assert state == ["done"] and store(ts, spec)["count"] == b"0" + b"+1" * 100
    assert versions(spec) == 3 + fault.endswith("passed")


def test_an_outcome_that_cannot_be_learnt_says_so(gcs_proxy):
    proxy, base = gcs_proxy
    spec = {"driver": "ocdbt", "base": base}
    kv, down = store(tl, spec), []
    kv["a"] = "old"

    def intercept(request, forward):
        reply = None if down else forward()
        if request.method != "GET" and "manifest" in request.target:
            down.append(True)
        return Reply(503) if down else reply

    proxy.intercept = intercept
    with pytest.raises(ValueError, match=r"UNAVAILABLE: .*unknown whether the commit"):
        kv["a"] = "new" * 100
    down.clear()
    assert kv["a"] == b"new" * 100


def test_stores_that_lack_something_say_what(tmp_path, nginx, moto, monkeypatch):
    for kind in "single", "numbered":
        folder = nginx.folder / f"ocdbt-{kind}"
        store(ts, spec_of(folder, config={"manifest_kind": kind}))["a"] = "b" * 500
    served = tl.KvStore.open(f"http://{nginx.host}/ocdbt-single|ocdbt:").result()
    assert content(served) == {b"a": b"b" * 500}
    with pytest.raises(NotImplementedError, match="read-only"):
        served["a"] = "c"
    with pytest.raises(NotImplementedError, match="numbered manifests needs to list"):
        tl.KvStore.open(f"http://{nginx.host}/ocdbt-numbered|ocdbt:").result()["a"]
    base = Service("moto", moto, monkeypatch).spec(use_conditional_write=False)
    with pytest.raises(ValueError, match="without conditional writes"):
        store(tl, {"driver": "ocdbt", "base": base})["a"] = "b"
    store(tl, {"driver": "ocdbt", "base": base}, config={"manifest_kind": "single"})["a"] = "b"


TELLER = """
    import json, random, sys, tensorlith as tl
    array, rng = tl.open(json.loads(sys.argv[1])).result(), random.Random(sys.argv[2])
    moved = [0] * 8
    print(flush=True), input()
    for _ in range(int(sys.argv[3])):
        (source, target), amount = rng.sample(range(8), 2), rng.randrange(1, 50)
        while True:
            try:
                with tl.Transaction(atomic=True, repeatable_read=True) as transaction:
                    cells = array.with_transaction(transaction)[::40]
                    cells[source] = cells[source].read().result() - amount
                    cells[target] = cells[target].read().result() + amount
                break
            except ValueError as error:
                assert str(error).startswith("ABORTED"), error
        moved[source] -= amount
        moved[target] += amount
        assert array.read().result().sum() == 320_000
    print(moved)
"""


@pytest.mark.parametrize(("where", "kind"), [("minio", "single"), ("file", "numbered")])
def test_four_processes_move_amounts_and_the_total_stays(
    request, tmp_path, monkeypatch, where, kind
):
    base = f"file://{tmp_path}"
    if where != "file":
        base = Service(where, request.getfixturevalue(where), monkeypatch).spec()
    kvstore = {"driver": "ocdbt", "base": base, "config": {"manifest_kind": kind}}
    spec = {"driver": "zarr3", "kvstore": kvstore, "metadata": {"chunk_grid": grid(40)}}
    array = tl.create(spec, shape=[320], dtype="int64").result()
    array[...] = 1000
    moves = int(os.environ.get("TENSORLITH_MOVES", "10"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    tellers = [
        subprocess.Popen(python_command(TELLER, json.dumps(spec), seed, moves), **pipes)
        for seed in range(4)
    ]
    try:
        for teller in tellers:
            teller.stdout.readline()
        for teller in tellers:
            print(file=teller.stdin, flush=True)
        moved = [json.loads(teller.communicate(timeout=600)[0]) for teller in tellers]
    finally:
        for teller in tellers:
            teller.kill()
    assert np.array_equal(array[::40].read().result(), 1000 + np.sum(moved, axis=0))
    assert versions(kvstore) == 3 + 4 * moves
