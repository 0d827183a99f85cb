"""gc gives space back, and takes nothing that is in use or is not OCDBT's."""

import os
import random
import threading
import time

import pytest
import tensorlith as tl
import tensorstore as ts
from databases import SMALL, content, merge_with_tensorstore, spec_of, store, versions
from services import Service
from support import files


def size_of(folder):
    return sum(
        f.stat().st_size for f in folder.rglob("*") if f.is_file() and "manifest" not in f.name
    )


def backdate(folder, seconds=7200):
    """Makes the files and the versions older. The history must fit in the manifest."""
    base = tl.KvStore.open(f"{folder}/").result()
    manifest = tl.ocdbt.dump(base).result()
    for version in manifest["versions"]:
        version["commit_time"] -= seconds * 10**9
    base["manifest.ocdbt"] = tl.ocdbt.undump_manifest(manifest)
    for file in folder.rglob("*"):
        os.utime(file, (0, file.stat().st_mtime - seconds))


@pytest.mark.parametrize("kind", ["single", "numbered"])
@pytest.mark.parametrize("arity", [1, 2])
def test_kept_versions_read_and_both_libraries_go_on_writing(tmp_path, kind, arity):
    spec = spec_of(
        tmp_path, config=SMALL | {"manifest_kind": kind, "version_tree_arity_log2": arity}
    )
    rng, model, past = random.Random(arity), {}, []
    for keep in 30, 11, 3, 1, 22:
        for _ in range(25):
            key = b"k%d" % rng.randrange(20)
            model[key] = store(rng.choice([tl, ts]), spec)[key] = rng.randbytes(300)
            past.append((tl.ocdbt.log(spec, limit=1)["versions"][0]["version"], dict(model)))
        before, names = size_of(tmp_path), files(tmp_path)
        planned = tl.ocdbt.gc(spec, keep=keep, grace=0, compact=False, dry_run=True)
        assert files(tmp_path) == names
        report = tl.ocdbt.gc(spec, keep=keep, grace=0, compact=False)
        assert report["versions_dropped"] == planned["versions_dropped"]
        assert before - report["bytes_deleted"] == report["bytes_kept"]
        listed = [v["version"] for v in tl.ocdbt.log(spec)["versions"]]
        assert len(listed) == report["versions_kept"] == versions(spec) <= keep + 2
        if keep == 30:
            continue
        assert 0 < planned["bytes_deleted"] <= report["bytes_deleted"]
        assert listed[-1] == past[-keep][0]
        for library in tl, ts:
            for version, expected in past[-keep::4]:
                assert content(store(library, spec, version=version)) == expected
            with pytest.raises(ValueError, match=r"has no version v|not present"):
                store(library, spec, version=listed[-1] - 1).list().result()
        again = tl.ocdbt.gc(spec, keep=keep, grace=0, compact=False)
        assert again["versions_dropped"] == again["files_deleted"] == 0


def test_a_mostly_dead_file_gives_its_space_back(tmp_path):
    spec = spec_of(tmp_path, config=SMALL)
    model = {b"%02d" % i: os.urandom(5_000_000 if i == 0 else 200_000) for i in range(60)}
    kv = store(ts, spec)
    with ts.Transaction(atomic=True) as transaction:
        for key, value in model.items():
            kv.with_transaction(transaction)[key] = value
    kv.delete_range(ts.KvStore.KeyRange("10")).result()
    model = {key: value for key, value in model.items() if key < b"10"}
    live = sum(map(len, model.values()))
    assert tl.ocdbt.gc(spec, keep=2, grace=0)["bytes_moved"] == 0
    assert tl.ocdbt.gc(spec, keep=1, grace=0, compact=False)["bytes_kept"] > 2 * live
    assert tl.ocdbt.gc(spec, keep=1, grace=0, dry_run=True)["bytes_moved"] >= live
    assert tl.ocdbt.gc(spec, keep=1, grace=0)["bytes_moved"] >= live
    assert size_of(tmp_path) < live + 5000 and versions(spec) == 1
    assert content(store(ts, spec)) == model


def test_young_files_and_recent_versions_stay(tmp_path):
    spec = spec_of(tmp_path)
    kv = store(tl, spec)
    for value in "abc":
        kv["key"] = value * 500
    assert tl.ocdbt.gc(spec, keep=1)["versions_dropped"] == 0
    backdate(tmp_path)
    (tmp_path / "d" / ("e" * 32)).write_text("a commit that is under way")
    kv["key"] = "d" * 500
    report = tl.ocdbt.gc(spec, keep=1)
    assert [report[name] for name in ("versions_kept", "files_deleted", "files_too_young")] == [
        2,
        2,
        1,
    ]
    assert store(tl, spec, version=4)["key"] == b"c" * 500


def test_other_files_and_databases_are_left_alone(tmp_path):
    parent, child = spec_of(tmp_path), spec_of(tmp_path / "deep/child")
    for key in "lent", "dead":
        store(ts, child)[key] = key * 500
    merge_with_tensorstore(child, parent, ts.KvStore.KeyRange("lent"))
    store(tl, parent, value_data_prefix="deep/child/d/")["lodger"] = "l" * 500
    store(tl, child).delete_range(tl.KvStore.KeyRange()).result()
    strangers = ["d/notes", "d/" + "A" * 32, "d/x" + "a" * 32, "d/sub/" + "a" * 32, "a" * 32]
    for name in strangers:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    inside = files(tmp_path / "deep")
    assert tl.ocdbt.gc(parent, keep=1, grace=0)["files_deleted"] == 1
    assert files(tmp_path / "deep") == inside and set(strangers) <= set(files(tmp_path))
    (tmp_path.parent / f"{tmp_path.name}-link").symlink_to(tmp_path / "deep/child")
    assert tl.ocdbt.gc(f"{tmp_path}-link", keep=1, grace=0)["files_deleted"] == 1
    assert content(store(ts, parent)) == {b"lent": b"lent" * 500, b"lodger": b"l" * 500}

    (tmp_path / "manifest.ocdbt").write_text("a manifest that is damaged")
    with pytest.raises(ValueError, match=r"DATA_LOSS: Cannot tell .*check_parents"):
        tl.ocdbt.gc(child, keep=1, grace=0)
    assert tl.ocdbt.gc(child, keep=1, grace=0, check_parents=False)["files_deleted"] == 2


@pytest.mark.parametrize(("manifest", "deleted"), [("elsewhere", 1), ("data", 0)])
def test_a_database_that_gc_could_not_find_copies_what_it_takes(tmp_path, manifest, deleted):
    child = store(tl, spec_of(tmp_path / "data/child"))
    parent = store(tl, spec_of(tmp_path / "data", manifest=f"file://{tmp_path}/{manifest}"))
    child["key"] = "x" * 500
    child.experimental_copy_range_to(parent).result()
    del child["key"]
    assert tl.ocdbt.gc(child, keep=1, grace=0)["files_deleted"] == deleted
    assert parent["key"] == b"x" * 500


def test_nothing_is_deleted_after_bad_options_or_damage(tmp_path):
    spec = spec_of(tmp_path)
    for value in "ab":
        store(tl, spec)["key"] = value * 500
    before = files(tmp_path)
    for options in {"keep": 0}, {"keep": 1, "grace": -1}:
        with pytest.raises(ValueError, match=r"keep|grace"):
            tl.ocdbt.gc(spec, **options)
    with pytest.raises(ValueError, match="version=v2"):
        tl.ocdbt.gc(spec | {"version": 2}, keep=1, grace=0)
    root = tl.ocdbt.dump(store(tl, spec).base).result()["versions"][-1]["root"]["location"]
    file = tmp_path / root.split(":")[2]
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(ValueError, match=f"DATA_LOSS: .*{file.name}.*checksum"):
        tl.ocdbt.gc(spec, keep=1, grace=0)
    assert files(tmp_path) == before


def test_writers_and_readers_go_on_meanwhile(tmp_path):
    spec, stop, failures = spec_of(tmp_path, config=SMALL), threading.Event(), []

    def work(library):
        try:
            kv, turn = store(library, spec, path=library.__name__), 0
            while not stop.wait(0.01):
                turn += 1
                kv[str(turn % 5)] = str(turn) * 2000
                assert len(content(kv)) == min(turn, 5) and kv[str(turn % 5)] == b"%d" % turn * 2000
        except Exception as error:
            failures.append(error)

    store(tl, spec)["first"] = "x" * 500
    threads = [threading.Thread(target=work, args=[library]) for library in (tl, ts)]
    [thread.start() for thread in threads]
    deleted, deadline = 0, time.monotonic() + 60
    while deleted < 30 and not failures and time.monotonic() < deadline:
        deleted += tl.ocdbt.gc(spec, keep=1, grace=2)["files_deleted"]
        time.sleep(0.2)
    stop.set()
    [thread.join() for thread in threads]
    assert not failures and deleted >= 30
    assert len(content(store(ts, spec))) == 11


def test_on_s3(moto, monkeypatch):
    spec = {"driver": "ocdbt", "base": Service("moto", moto, monkeypatch).spec()}
    kv = store(tl, spec)
    for value in "abc":
        kv["key"] = value * 500
    kv.base["d/" + "0" * 32] = "left by a crash"
    assert tl.ocdbt.gc(spec, keep=1)["files_too_young"] == 1
    time.sleep(1.1)
    assert tl.ocdbt.gc(spec, keep=1, grace=0.01)["files_deleted"] == 3
    assert len(kv.base.list().result()) == 2 and store(tl, spec)["key"] == b"c" * 500
