"""The log, differences and restoring, in each store that keeps its versions."""

import collections
import json
import os
import threading
from datetime import datetime

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
import zarr
from databases import content, spec_of, store
from histories import KINDS, UNSYNCED, Database, Repository
from repositories import soon
from support import BYTES, grid, ramp
from terminals import output, run


@pytest.fixture(params=KINDS, ids=lambda kind: kind.driver)
def place(request, tmp_path):
    return request.param(tmp_path / "place")


def make(place, name, shape=(4, 600), chunk=(1, 600)):
    """Its chunks are too large to lie in a tree or a manifest."""
    metadata = {"chunk_grid": grid(*chunk), "codecs": [BYTES]}
    spec = {"driver": "zarr3", "kvstore": place.url(f"{name}/"), "metadata": metadata}
    array = tl.open(spec, create=True, dtype="uint16", shape=shape, context=UNSYNCED).result()
    array[...] = ramp(*shape)
    return array


@pytest.fixture
def arrays(place):
    tl.open_group(place.url(), create=True, context=UNSYNCED).result()
    return make(place, "a"), make(place, "ab")


def test_the_log_opens_each_version(place, arrays):
    for value in 7, 8:
        arrays[0][0] = value
    log = tl.history.log(place.url("a"), limit=3)
    assert log["total"] == len(place.versions()) > 3
    assert [tl.open(v["url"]).result().np[0, 0] for v in log["versions"]] == [8, 7, 1]
    assert tl.history.log(log["versions"][1]["url"])["versions"][:2] == log["versions"][1:]
    for named in arrays[0], arrays[0].kvstore, place.url("a|zarr3"):
        assert tl.history.log(named, limit=3) == log
    assert tl.history.log(place.folder, limit=0) == {"total": log["total"], "versions": []}


def test_changes_are_counted_by_array(place, arrays):
    start = place.versions()[-1]
    arrays[0][1:3] = 9
    arrays[0][3] = 0
    make(place, "new", (2, 2), (1, 1))
    arrays[1].resize(exclusive_max=[5, 600]).result()[4] = 1
    plain = {"metadata": False, "added": 0, "replaced": 0, "removed": 0, "change": "changed"}
    last = plain | {"name": "ab", "added": 1}
    assert tl.history.changes(place.folder)["nodes"] == [last]
    assert tl.history.changes(place.folder, start)["nodes"] == [
        plain | {"name": "a", "replaced": 2, "removed": 1},
        last | {"metadata": True},
        plain | {"name": "new", "change": "added", "metadata": True, "added": 4},
    ]
    backwards = tl.history.changes(place.url("new"), place.versions()[-1], start)
    assert backwards["nodes"] == [
        plain | {"name": "", "change": "removed", "metadata": True, "removed": 4}
    ]
    assert tl.history.changes(place.folder, start, start)["equal"]
    assert output("changes", place.folder, start).splitlines() == [
        "changed  a: 2 chunks replaced, 1 chunk removed",
        "changed  ab: metadata, 1 chunk added",
        "added    new: 4 chunks added",
    ]
    first = tl.history.changes(place.folder, until=place.versions()[0])
    assert first["since"] is None and first["equal"]


def test_diff_reads_only_the_chunks_that_differ(place, arrays):
    arrays[0][1] = 5
    before = place.data_files()
    arrays[0][1] = 6
    old = tl.history.log(place.folder)["versions"][0]["url"]
    arrays[0][1, 3] = 7
    # Damage shows whether a shared chunk is read.
    for file in before:
        stored = file.read_bytes()
        for row in ramp(4, 600):
            stored = stored.replace(row.tobytes(), bytes(row.nbytes))
        file.write_bytes(stored)
    assert not arrays[1].np[...].any()
    totals = []
    report = tl.diff(old, place.url(), progress=lambda done, total: totals.append(done))
    assert totals[-1] == 1200
    assert [(a["name"], a["different"], a["elements"]) for a in report["arrays"]] == [
        ("a", 1, 2400),
        ("ab", 0, 2400),
    ]
    assert report["arrays"][0]["first"] == [{"position": [1, 3], "a": 6, "b": 7}]


def test_diff_of_views_and_of_versions_whose_metadata_differs(place, arrays):
    old = tl.open(tl.history.log(place.url("a"))["versions"][0]["url"]).result()
    arrays[0][2, 10] = 0

    def different(a, b):
        return tl.diff(a, b)["arrays"][0]["different"]

    assert different(old[::2, 5:20], arrays[0][::2, 5:20]) == 1
    assert different(old[1::2], arrays[0][1::2]) == 0
    assert different(old[0], arrays[0][1]) == 600
    arrays[0][3] = 0
    old = tl.history.log(place.url("a"))["versions"][0]["url"]
    keys = arrays[0].kvstore
    keys["zarr.json"] = json.dumps(json.loads(keys["zarr.json"]) | {"fill_value": 3})
    assert different(old, place.url("a")) == 600


def test_restoring_copies_no_chunk(place, arrays):
    good = place.versions()[-1]
    arrays[0][...] = 5
    arrays[1].resize(exclusive_max=[1, 600]).result()
    make(place, "new")
    before, size = place.versions(), sum(file.stat().st_size for file in place.data_files())
    report = tl.history.restore(place.folder, good)
    assert place.versions() == [*before, report["version"]]
    assert (report["restored"], report["previous"]) == (good, before[-1])
    assert sum(file.stat().st_size for file in place.data_files()) < size + 1200
    assert place.theirs() == place.theirs(good) != place.theirs(before[-1])
    np.testing.assert_array_equal(place.their_array("ab"), ramp(4, 600))
    assert "Nothing differs" in output("restore", place.folder, good)
    assert "To undo that" in output("restore", place.folder, before[-1])
    assert place.theirs() == place.theirs(before[-1])


def test_restoring_one_array_leaves_the_rest(place, arrays):
    good = place.versions()[-1]
    for array in arrays:
        array[...] = 5
    tl.history.restore(place.url("a"), good)
    np.testing.assert_array_equal(place.their_array("a"), ramp(4, 600))
    assert (place.their_array("ab") == 5).all()
    before = place.versions()
    with pytest.raises(ValueError, match=r"NOT_FOUND.*Neither version"):
        tl.history.restore(place.url("b"), good)
    with pytest.raises(ValueError, match="inside the array"):
        tl.history.restore(place.url("ab/c"), good)
    assert place.versions() == before


def test_a_restore_hides_no_commit_that_it_has_not_seen(place, arrays):
    good = place.versions()[-1]
    arrays[0][0] = 5
    seen = place.versions()[-1]
    arrays[1][0] = 6
    assert run("restore", place.folder, good, "--expect", seen).returncode == 8
    assert place.their_array("ab")[0, 0] == 6

    def write():
        for value in range(10, 40):
            arrays[1][0] = value

    writer, reports = threading.Thread(target=write), []
    writer.start()
    while writer.is_alive() or not reports:
        try:
            reports.append(tl.history.restore(place.folder, good, context=UNSYNCED))
        except ValueError as error:
            assert "ABORTED" in str(error)
    versions = place.versions()
    for report in reports:
        at = versions.index(report["previous"])
        assert report["version"] in versions[at : at + 2]


def test_bad_names(place, arrays, tmp_path):
    old = tl.history.log(place.folder)["versions"][1]["url"]
    missing = {"ocdbt": "v99", "icechunk": "0" * 20}[place.driver]
    read_only = {"ocdbt": "Writing is not", "icechunk": "cannot be changed"}[place.driver]
    for words, status, message in [
        (["log", tmp_path / "nothing"], 3, "no database or repository"),
        (["log", f"{tmp_path}/nothing|{place.driver}:"], 3, "nothing"),
        (["restore", place.folder, missing], 3, missing),
        (["changes", place.folder, missing], 3, missing),
        (["restore", old, place.versions()[0]], 1, read_only),
    ]:
        result = run(*words)
        assert (result.returncode, message in result.stderr) == (status, True), result
    for name in "", "@\x1b[2J", "v0", "9" * 30, "2025-13":
        result = run("restore", place.folder, name)
        assert result.returncode in (1, 3) and "\x1b" not in result.stderr
    assert not (tmp_path / "nothing").exists()


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENSORLITH_HISTORY_SEEDS", "2"))))
def test_random_trees_of_both_writers(tmp_path, seed):
    random, place = np.random.default_rng(seed), Database(tmp_path)
    writers = place.store(), store(ts, spec_of(tmp_path))
    for turn in range(8):
        library = (tl, ts)[turn % 2]
        with library.Transaction(atomic=True) as transaction:
            inside = writers[turn % 2].with_transaction(transaction)
            for n in random.integers(400, size=random.choice([1, 5, 300])):
                value = random.bytes(random.choice([4, 40])) if random.integers(4) else None
                inside.write(f"{'abc'[n % 3]}/{n}", value).result()
    states = {version: place.theirs(version) for version in place.versions()}
    for since, until in random.choice(list(states), (12, 2)).tolist():
        a, b = states[since], states[until]
        expected = collections.Counter(
            (key[0], "added" if key not in a else "replaced" if key in b else "removed")
            for key in a | b
            if a.get(key) != b.get(key)
        )
        assert expected == +collections.Counter(
            {
                (node["name"], kind): node[kind]
                for node in tl.history.changes(tmp_path, since, until)["nodes"]
                for kind in ("added", "replaced", "removed")
            }
        )
    for version in random.choice(list(states)[2:], 4).tolist():
        others = {key: value for key, value in place.theirs().items() if key[0] != "b"}
        tl.history.restore(place.url("b"), version, context=UNSYNCED)
        assert place.theirs() == others | {k: v for k, v in states[version].items() if k[0] == "b"}
    tl.history.restore(tmp_path, 3)
    tl.ocdbt.gc(tmp_path, keep=1, grace=0)
    assert {key.decode(): value for key, value in content(writers[1]).items()} == states[3]


def test_shared_nodes_are_not_read(tmp_path):
    place = Database(tmp_path)
    with tl.Transaction() as transaction:
        inside = place.store().with_transaction(transaction)
        for n in range(2000):
            inside[f"{n:04}"] = "old"
    place.store()["1000"] = "new"

    def reads():
        return tl.experimental_collect_matching_metrics("/tensorstore/kvstore/file/read")[0]

    before = reads()["values"][0]["value"]
    assert tl.history.changes(tmp_path)["nodes"][0]["replaced"] == 1
    assert 0 < reads()["values"][0]["value"] - before < 60


def test_restoring_a_member_mends_consolidated_metadata(tmp_path):
    place = Database(tmp_path / "db")
    zarr.create_group(tmp_path / "g", zarr_format=2).create_array("a", data=ramp(4))
    zarr.consolidate_metadata(tmp_path / "g")
    tl.copy(tmp_path / "g", place.url())
    tl.open(place.url("a")).result().resize(exclusive_max=[9]).result()
    tl.history.restore(place.url("a"), 2)
    assert json.loads(place.theirs()[".zmetadata"])["metadata"]["a/.zarray"]["shape"] == [4]


def test_a_database_has_no_tags(tmp_path):
    Database(tmp_path).store()["key"] = "value"
    for job in tl.history.tag, tl.history.branch:
        with pytest.raises(NotImplementedError, match='"ocdbt" store has no'):
            job(tmp_path, "name")


@pytest.fixture
def repository(tmp_path):
    place = Repository(tmp_path / "place")
    make(place, "a")
    return place


def test_the_log_is_icechunks(repository):
    session = repository.peer().writable_session("main")
    zarr.open_array(session.store, path="a")[0] = 3
    tip = session.commit("Theirs,\n\x1b[2J é")
    repository.peer().create_tag("v1", tip)
    log = tl.history.log(repository.folder)["versions"]
    assert [(v["version"], v["message"], datetime.fromisoformat(v["time"])) for v in log] == [
        (info.id, info.message, info.written_at) for info in repository.peer().ancestry(tag="v1")
    ]
    assert (log[0]["tags"], log[0]["branches"], log[1]["tags"]) == (["v1"], ["main"], [])
    line = output("log", repository.folder).splitlines()[1]
    assert line.startswith(tip)
    assert line.endswith(r"Theirs,\u000a\u001b[2J é  (branch main, tag v1)")


def test_tags_and_branches(repository):
    folder, (*_, empty, full) = repository.folder, repository.versions()
    assert tl.history.tag(folder, "a/b c") == {"a/b c": full}
    assert output("tag", folder, "@x.json", "--at", empty) == ""
    assert output("tag", folder) == f"{empty}  @x.json\n{full}  a/b c\n"
    assert tl.history.branch(folder, "trial", at="@x.json") == {"main": full, "trial": empty}
    assert repository.peer().lookup_tag("a/b c") == full
    tl.open(repository.url("@branch.trial/a")).result()[0] = 9
    assert tl.history.log(repository.url("@branch.trial/"))["versions"][1]["version"] == empty
    tl.history.restore(folder, "trial", message="Adopt the trial")
    assert repository.their_array("a")[:, 0].tolist() == [9, 0, 0, 0]
    assert next(repository.peer().ancestry(branch="main")).message == "Adopt the trial"
    changed = repository.peer().diff(from_snapshot_id=full, to_branch="main").updated_chunks
    assert sorted(changed["/a"]) == [[0, 0], [1, 0], [2, 0], [3, 0]]
    tl.history.tag(folder, "trial")
    for words, status in [
        (["changes", folder, "trial"], 1),
        (["changes", folder, "tag.trial"], 0),
        (["tag", folder, "trial"], 4),
        (["tag", folder, "trial", "--delete"], 0),
        (["tag", folder, "trial"], 4),
        (["branch", folder, "trial", "--delete"], 0),
        (["branch", folder, "trial", "--delete"], 3),
        (["branch", folder, "main", "--delete"], 1),
        (["branch", folder, "--delete"], 2),
        (["branch", f"{folder}2|icechunk:", "x"], 3),
    ]:
        assert run(*words).returncode == status, words
    assert repository.peer().list_branches() == {"main"}
    assert repository.peer().list_tags() == {"a/b c", "@x.json"}


def test_restoring_a_part_whose_groups_are_gone_or_that_has_moved(repository):
    make(repository, "g/h/b")
    good = repository.versions()[-1]
    session = repository.peer().writable_session("main")
    del zarr.open_group(session.store)["g"]
    session.commit("Delete")
    session = repository.peer().rearrange_session("main")
    session.move("/a", "/moved")
    session.commit("Move")
    tl.history.restore(repository.url("g/h/b"), good)
    root = zarr.open_group(repository.session().store, mode="r")
    np.testing.assert_array_equal(root["g"]["h"]["b"], ramp(4, 600))
    with pytest.raises(ValueError, match="has been moved"):
        tl.history.restore(repository.url("a"), good)
    tl.history.restore(repository.folder, good)
    repository.peer().expire_snapshots(soon())
    repository.peer().garbage_collect(soon())
    assert sorted(zarr.open_group(repository.session().store, mode="r")) == ["a", "g"]
    np.testing.assert_array_equal(repository.their_array("a"), ramp(4, 600))
