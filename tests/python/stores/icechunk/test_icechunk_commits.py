"""Our commits, as Icechunk sees them."""

import pickle

import dask.array
import numpy as np
import pytest
import tensorlith as tl
import tensorlith.dask
import zarr
from repositories import icechunk, in_folder, our_keys, payload_of, soon, their_keys, with_payload
from support import files, ramp

REFUSAL = (ValueError, NotImplementedError)
GROUP = b'{"zarr_format": 3, "node_type": "group"}'


@pytest.fixture
def place(tmp_path):
    return in_folder(tmp_path)


def theirs(place, name):
    return zarr.open_array(place.repository().readonly_session("main").store, path=name, mode="r")


def splits(place, name):
    repository = place.repository()
    nodes = repository.inspect_snapshot(repository.lookup_branch("main"))["nodes"]
    return next(node["manifest_refs"] for node in nodes if node["path"] == f"/{name}")


def test_a_transaction_is_one_named_commit_and_a_write_its_own(place):
    with tl.Transaction(message="Día 1") as transaction:
        place.store().with_transaction(transaction)["zarr.json"] = GROUP
        for name in "ab":
            place.create(name, [4, 200], [2, 200], transaction=transaction)[...] = ramp(4, 200)
    place.open("b")[1:3] = 9
    place.store()["zarr.json"] = GROUP
    assert place.messages() == ["Write to /b", "Día 1", "Repository initialized"]
    assert np.array_equal(theirs(place, "a"), ramp(4, 200))

    repository = place.repository()
    last, first, start = (info.id for info in repository.ancestry(branch="main"))
    diff = repository.diff(from_snapshot_id=start, to_snapshot_id=first)
    assert (diff.new_groups, diff.new_arrays) == ({"/"}, {"/a", "/b"})
    diff = repository.diff(from_snapshot_id=first, to_snapshot_id=last)
    assert diff.updated_chunks == {"/b": [[0, 0], [1, 0]]}
    place.open("a").resize(exclusive_max=[2, 200]).result()
    place.store().delete_range(tl.KvStore.KeyRange("b/", "b0")).result()
    diff = repository.diff(from_snapshot_id=last, to_branch="main")
    assert (diff.updated_arrays, diff.deleted_arrays) == ({"/a"}, {"/b"})
    assert sorted(our_keys(place.store())) == ["a/c/0/0", "a/zarr.json", "zarr.json"]


def test_a_new_array_can_be_reached_from_the_root(place):
    place.create("x/y/a", [2], [1])[...] = 1
    place.create("x/y/a", [1], [1], delete_existing=True)
    root = zarr.open_group(place.repository().readonly_session("main").store, mode="r")
    assert sorted(name for name, _ in root.members(max_depth=None)) == ["x", "x/y", "x/y/a"]
    assert place.messages()[:2] == ["Create /x/y/a", "Delete /x/y/a"]


def test_commits_rebase_and_merge_unless_they_conflict(place):
    array = place.create("a", [4, 4], [2, 2])
    first, second = tl.Transaction(), tl.Transaction()
    array.with_transaction(first)[0, :3] = 1
    array.with_transaction(second)[1:3, 0] = 2
    with place.repository().transaction("main", message="theirs") as store:
        zarr.open_array(store, path="a")[1, 1] = 3
    second.commit_sync()
    first.commit_sync()
    assert theirs(place, "a")[:3, :3].tolist() == [[1, 1, 1], [2, 3, 0], [2, 0, 0]]

    careful = tl.Transaction(repeatable_read=True)
    bound = array.with_transaction(careful)
    bound[3, 3] = bound[0, 0].read().result()
    array[0, 0] = 5
    before = place.messages()
    with pytest.raises(ValueError, match="ABORTED"):
        careful.commit_sync()
    assert place.messages() == before


@pytest.mark.parametrize("row", [0, 1])
def test_icechunk_rebases_on_our_commits(place, row):
    array = place.create("a", [2], [1])
    session = place.repository().writable_session("main")
    zarr.open_array(session.store, path="a")[row] = 1
    array[0] = 2
    if row == 0:
        with pytest.raises(icechunk.RebaseFailedError):
            session.commit("theirs", rebase_with=icechunk.ConflictDetector())
    else:
        session.commit("theirs", rebase_with=icechunk.ConflictDetector())
    assert array.np[:].tolist() == [2, row]


def test_small_chunks_share_a_file_that_gc_keeps(place, tmp_path):
    array, values = place.create("a", [50, 200], [1, 200]), ramp(50, 200, dtype="int32")
    array[...] = 1
    array[...] = values
    array[:49] = values[:49] + 1
    values[:49] += 1
    assert len(files(tmp_path / "chunks")) == 3
    repository = place.repository()
    repository.expire_snapshots(soon())
    assert repository.garbage_collect(soon()).chunks_deleted == 1
    assert np.array_equal(theirs(place, "a"), values)
    assert np.array_equal(place.open("a"), values)


def test_a_commit_rewrites_only_the_manifests_that_it_touches(place):
    array = place.create("a", [2, 33_000], [1, 1], dtype="uint8", fill_value=255)
    values = (ramp(2, 33_000) % 200).astype("uint8")
    array[0] = values[0]
    before = {split["id"] for split in splits(place, "a")}
    array[0, 32_999] = values[0, 32_999] = 201
    for column in range(5):
        array[1, column] = values[1, column]
    after = {split["id"] for split in splits(place, "a")}
    assert (len(before), len(before & after), len(after)) == (2, 1, 3)
    with place.repository().transaction("main", message="theirs") as store:
        zarr.open_array(store, path="a")[1, 5] = values[1, 5]
    values[1, 6:] = 255
    assert np.array_equal(place.open("a"), values)


def test_shards_scalars_and_replaced_arrays(place):
    values = np.random.default_rng(0).integers(1, 1 << 30, (600, 300), dtype="int32")
    layout = tl.ChunkLayout(write_chunk_shape=[300, 300], read_chunk_shape=[100, 100])
    place.open("a", create=True, dtype="int32", shape=values.shape, chunk_layout=layout)[...] = (
        values
    )
    place.open("a")[290:310, 5] = values[290:310, 5] = 3
    assert np.array_equal(theirs(place, "a"), values)
    with tl.Transaction() as transaction:
        place.create("a", [], [], delete_existing=True, transaction=transaction)[...] = 4
    assert theirs(place, "a")[...] == 4
    assert sorted(our_keys(place.store())) == ["a/c", "a/zarr.json", "zarr.json"]


@pytest.mark.parametrize(
    "key, value, complaint",
    [
        ("notes.txt", b"x", "holds only Zarr v3"),
        ("a/0.0", b"x", "holds only Zarr v3"),
        ("../zarr.json", GROUP, "cannot be parts"),
        (b"\xff/zarr.json", GROUP, "valid UTF-8"),
        ("b/zarr.json", b"{", "b/zarr.json"),
        ("b/zarr.json", b'{"node_type": "array"}', "shape"),
        ("a/b/zarr.json", GROUP, "inside an array"),
        ("b/c/0", bytes(1 << 20), "No array has this chunk"),
        ("a/c/2", bytes(1000), "outside its array"),
        ("a/c/0/0", b"x", "outside its array"),
    ],
    ids=range(10),
)
def test_what_a_repository_cannot_hold_is_refused(place, tmp_path, key, value, complaint):
    place.create("a", [2], [1])
    before = files(tmp_path)
    with pytest.raises(ValueError, match=complaint):
        place.store()[key] = value
    assert files(tmp_path) == before


def refuses(place, tmp_path, complaint, **version):
    before = files(tmp_path)
    with pytest.raises(REFUSAL, match=complaint):
        place.store(**version)["g/zarr.json"] = GROUP
    assert files(tmp_path) == before


def test_the_owners_rules_are_kept(place, tmp_path):
    repository = place.repository()
    repository.create_tag("t", repository.lookup_branch("main"))
    refuses(place, tmp_path, "tag cannot be changed", tag="t")
    refuses(place, tmp_path, 'no branch "b"', branch="b")
    repository.set_feature_flag("create_new_nodes", False)
    refuses(place, tmp_path, '"create_new_nodes" is disabled')
    repository.set_feature_flag("create_new_nodes", None)
    read_only = icechunk.RepoAvailability.read_only
    repository.set_status(icechunk.RepoStatus(read_only, limited_availability_reason="moving"))
    refuses(place, tmp_path, 'read-only: "moving"')


def test_version_1_is_only_read(place, tmp_path):
    place.repository(create_version=1)
    refuses(place, tmp_path, "version 1 of the format")


def test_unknown_flags_are_refused(place, tmp_path):
    place.repository().set_feature_flag("rewrite_manifests", False)
    file = (tmp_path / "repo").read_bytes()
    payload = payload_of(file).replace(b"\1\0\0\0\x15\0", b"\1\0\0\0\x63\0")
    (tmp_path / "repo").write_bytes(with_payload(file, payload))
    refuses(place, tmp_path, "unknown feature flag 99")


def test_all_else_in_the_repository_is_kept(place):
    config = icechunk.RepositoryConfig(
        inline_chunk_threshold_bytes=7, num_updates_per_repo_info_file=12
    )
    repository = place.repository(config=config)
    repository.set_metadata({"owner": ["me", 1]})
    repository.set_feature_flag("move_node", False)
    repository.set_feature_flag("amend", True)
    for number in range(3):
        with repository.transaction("main", message=f"{number}\0", metadata={"n": number}) as store:
            zarr.create_group(store, path=f"g{number}")
    repository.create_tag("old", repository.lookup_branch("main"))
    repository.delete_tag("old")
    repository.expire_snapshots(soon())
    repository.set_status(icechunk.RepoStatus(icechunk.RepoAvailability.online))

    def state():
        opened = place.repository()
        info = opened.inspect_repo_info()
        log = [(repr(update.kind), update.updated_at) for update in opened.ops_log()]
        flags = {flag.name: flag.setting for flag in opened.feature_flags()}
        kept = [info["metadata"], info["deleted_tags"], flags, opened.config, opened.status.set_at]
        return kept, info["snapshots"], log

    kept, snapshots, log = state()
    for number in range(15):
        place.store()[f"h{number}/zarr.json"] = GROUP
    now = state()
    assert now[0] == kept
    assert [info for info in now[1] if not info["message"].startswith("Create")] == snapshots
    assert now[2][15:] == log
    assert len(repository.inspect_repo_info()["latest_updates"]) == 12


def prepare(array, index, values):
    transaction = tl.Transaction()
    pickle.loads(pickle.dumps(array)).with_transaction(transaction)[index] = values
    return transaction.prepare()


def test_prepared_changes_show_only_when_merged(place, tmp_path):
    array, values = place.create("a", [3, 200], [1, 200]), ramp(3, 200, dtype="int32")
    changes = [prepare(array, row, values[row]) for row in range(3)]
    partial = prepare(array, (0, 0), 1)
    assert not array.np[:].any()
    with tl.Transaction(message="All rows") as transaction:
        array.kvstore.with_transaction(transaction).merge(changes).result()
        assert np.array_equal(array.with_transaction(transaction), values)
    assert place.messages()[:2] == ["All rows", "Create /a"]
    assert np.array_equal(theirs(place, "a"), values)

    other = in_folder(tmp_path / "other").create("a", [3, 200], [1, 200])
    for store, parts, complaint in [
        (array.kvstore, [partial], "ABORTED"),
        (array.kvstore, [changes[0][:-1]], "not the changes"),
        (other.kvstore, changes, "another repository"),
        (tl.KvStore.open("memory://").result(), changes, "takes no prepared"),
    ]:
        with pytest.raises(REFUSAL, match=complaint):
            store.merge(parts).result()
    place.create("a", [3, 200], [1, 200], dtype="float32", delete_existing=True)
    with pytest.raises(ValueError, match=r"ABORTED.*was replaced"):
        array.kvstore.merge(changes).result()


def test_other_stores_cannot_prepare(tmp_path):
    with pytest.raises(NotImplementedError, match="cannot be prepared"):
        prepare(tl.create(tmp_path, dtype="int8", shape=[1]).result(), 0, 1)
    assert files(tmp_path) == ["zarr.json"]


def test_dask_writes_in_one_commit_or_none(place):
    array, values = place.create("a", [8, 200], [2, 200]), ramp(8, 200, dtype="int32")
    lazy = dask.array.from_array(values, chunks=(3, 200))
    failing = lazy.map_blocks(lambda block, block_id: block + 1 // (2 - block_id[0]), dtype="int32")
    with pytest.raises(ZeroDivisionError):
        tensorlith.dask.to_store(failing, array)
    pickle.loads(
        pickle.dumps(tensorlith.dask.to_store(lazy, array, compute=False, message="Blocks"))
    ).compute()
    assert place.messages()[:2] == ["Blocks", "Create /a"]
    assert our_keys(place.store()) == their_keys(place.repository().readonly_session("main"))
    assert np.array_equal(theirs(place, "a"), values)
