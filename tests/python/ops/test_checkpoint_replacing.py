"""One checkpoint takes the place of another: beside readers, kills, other files, and in parts.

TENSORLITH_KILLS=200 makes the test with kills longer.
"""

import contextlib
import os
import random
import signal
import threading
import time
import warnings

import numpy as np
import pytest
import tensorlith as ts
from support import files
from trees import FAST, assert_same, bare, weights

KILLS = int(os.environ.get("TENSORLITH_KILLS", "6"))


def version(number):
    """Successive ones differ in their names, shapes and values."""
    layers = {f"l{number % 3 + i}": np.full((40 + number % 2, 99), number + i) for i in range(6)}
    return {"layers": layers, "step": number}


def save_version(number, path):
    """As safetensors, it changes between one file and several."""
    sharded = path.endswith(".safetensors") and number % 4
    ts.save(version(number), path, max_shard_size=70000 if sharded else None)


def step_of(path):
    tree = ts.load(path)
    assert_same(tree, version(tree["step"]))
    return tree["step"]


@pytest.fixture(params=["{}/m", "{}/m.safetensors", "{}|ocdbt:", "{}|ocdbt:m.safetensors"])
def path(request, tmp_path):
    return request.param.format(tmp_path)


def keys_beside(path):
    folder = (
        path.removesuffix("m.safetensors") if path.endswith("s") else path + "/" * (path[-1] == "m")
    )
    return ts.KvStore.open(folder).result().list().result()


def test_a_kill_leaves_the_old_or_the_new(tmp_path, path):
    rng = random.Random(0)
    save_version(0, path)
    for _ in range(KILLS):
        first = step_of(path) + 1
        reader, writer = os.pipe()
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if not child:
            try:
                for number in range(first, first + 200):
                    os.write(writer, b".")
                    save_version(number, path)
            finally:
                os._exit(1)
        os.close(writer)
        with open(reader, "rb", buffering=0) as pipe:
            pipe.read(1)
            time.sleep(rng.uniform(0, 0.03))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            finished = len(pipe.read())
        assert step_of(path) in (first + finished - 1, first + finished)
    save_version(4, path)
    assert len(keys_beside(path)) == (1 if path.endswith("safetensors") else 14)
    assert "ocdbt" in path or not list(tmp_path.rglob("*.__lock"))


def test_readers_see_one_version(path):
    save_version(0, path)
    saver = threading.Thread(target=lambda: [save_version(n, path) for n in range(1, 16)])
    saver.start()
    seen = [0]
    while saver.is_alive():
        seen.append(step_of(path))
    assert seen == sorted(seen)
    assert step_of(path) == 15


def test_a_load_that_is_overtaken_starts_again(path):
    class Overtaking(dict):
        def __getitem__(self, name):  # It is called between opening and reading.
            if step_of(path) == 1:
                save_version(7, path)
            return super().__getitem__(name)

    save_version(1, path)
    assert_same(ts.load(path, slices=Overtaking({"layers.l3": ...})), version(7))


def test_saves_of_one_process_keep_their_order(path):
    for saving in [ts.save_async(version(number), path) for number in range(5)]:
        saving.result()
    assert step_of(path) == 4


@pytest.mark.parametrize("name", ["m", "m.safetensors"])
def test_other_saves_take_turns(tmp_path, name):
    for saving in [ts.save_async(version(n), f"{tmp_path}/{'./' * n}{name}") for n in range(5)]:
        saving.result()
    step_of(tmp_path / name)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("form", ["{}/m/", "{}|ocdbt:m/"])
def test_other_files_survive(tmp_path, form):
    path = form.format(tmp_path)
    store = ts.KvStore.open(path).result()
    others = ["config.json", "logs/a/b.txt", "layers/notes", "layers/l0/notes", "w/zarr.json"]
    ts.save(version(0), path)
    for key in others:
        store[key] = key
    ts.save(version(1), path)
    assert [store[key].decode() for key in others] == others
    assert "layers/l0/zarr.json" not in store
    with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*w/zarr\.json.*no part of the old"):
        ts.save({"w": np.zeros(1)}, path)
    assert step_of(path) == 1


def test_other_files_survive_beside_safetensors(tmp_path):
    others = ["config.json", "model-1-of-2.safetensors", "model2-00001-of-00002.safetensors"]
    for name in others:
        (tmp_path / name).write_text(name)
    for number, count in [(0, 1), (1, 4), (2, 4), (3, 4), (4, 1)]:
        save_version(number, f"{tmp_path}/model.safetensors")
        assert step_of(tmp_path) == number
        assert len(os.listdir(tmp_path)) == len(others) + count
    assert [(tmp_path / name).read_text() for name in others] == others


def test_what_is_no_checkpoint_stays(tmp_path):
    (tmp_path / "folder.safetensors").mkdir()
    (tmp_path / "file").write_text("mine")
    ts.open_group(tmp_path / "group", create=True).result()
    ts.create(tmp_path / "array", dtype="u1", shape=[1]).result()
    before = files(tmp_path)
    for name in ("folder.safetensors", "file", "group", "array", "."):
        with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*no (Zarr )?checkpoint"):
            ts.save(version(0), tmp_path / name)
    assert files(tmp_path) == before
    with pytest.raises(ValueError, match="no checkpoint"):
        ts.load(tmp_path / "group")


@pytest.mark.parametrize("form", ["{}/", "{}|ocdbt:"])
def test_only_the_shards_of_the_old_index_go(tmp_path, form):
    folder = form.format(tmp_path)
    store = ts.KvStore.open(folder).result()
    others = ["m-00001-of-00003.safetensors", "m-00007-of-00009.safetensors"]
    for key in others:
        store[key] = key
    for number, count in [(1, 4), (2, 4), (4, 1)]:
        save_version(number, folder + "m.safetensors")
        assert step_of(folder + "m.safetensors") == number
        assert len(store.list().result()) == len(others) + count
    assert [store[key].decode() for key in others] == others


@pytest.mark.parametrize("form", ["{}/", "{}|ocdbt:"])
@pytest.mark.parametrize("key", ["m.safetensors", "m.safetensors.index.json"])
@pytest.mark.parametrize("content", [b"PK\3\4 and so on", b'{"mine": 1}'])
def test_a_file_that_only_has_the_name_stays(tmp_path, form, key, content):
    store = ts.KvStore.open(form.format(tmp_path)).result()
    store[key] = content
    with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*is no safetensors"):
        save_version(4, form.format(tmp_path) + "m.safetensors")
    assert (store.list().result(), store[key]) == ([key.encode()], content)


@pytest.mark.parametrize(
    "content", [b"", b"version https://git-lfs.github.com/spec/v1", b'\xff\0\0\0\0\0\0\0{"cut']
)
def test_what_stands_for_a_model_is_replaced(tmp_path, content):
    (tmp_path / "m.safetensors").write_bytes(content)
    save_version(4, f"{tmp_path}/m.safetensors")
    assert step_of(tmp_path / "m.safetensors") == 4


def test_files_written_during_saves_survive(tmp_path):
    path, count = tmp_path / "m", 0
    save_version(0, str(path))
    saver = threading.Thread(target=lambda: [save_version(n, str(path)) for n in range(1, 7)])
    saver.start()
    while saver.is_alive():
        # Where names cannot be swapped, the folder is missing for a moment.
        with contextlib.suppress(FileNotFoundError):
            (path / f"log{count}").write_text(str(count))
            (tmp_path / "next").write_text(str(count))
            (tmp_path / "next").rename(path / "latest")
            count += 1
        time.sleep(0.002)
    assert step_of(path) == 6
    assert [int((path / f"log{n}").read_text()) for n in range(count)] == list(range(count))
    assert int((path / "latest").read_text()) == count - 1
    assert set(os.listdir(tmp_path)) - {"next"} == {"m"}


def test_a_folder_between_one_file_and_shards(tmp_path):
    save_version(1, f"{tmp_path}/x.safetensors")
    save_version(4, f"{tmp_path}/new/x.safetensors")
    (tmp_path / "new" / "x.safetensors").rename(tmp_path / "x.safetensors")
    assert step_of(tmp_path) == step_of(tmp_path / "x.safetensors") == 4
    (tmp_path / "x.safetensors.index.json").unlink()
    assert step_of(tmp_path) == 4
    (tmp_path / "x.safetensors").rename(tmp_path / "adapter.safetensors")
    with pytest.raises(ValueError, match="is a shard, but its folder has no index"):
        ts.load(tmp_path)


def test_saves_that_compete_in_ocdbt_leave_no_shards(tmp_path):
    path, respelled = f"{tmp_path}|ocdbt:m.safetensors", f"{tmp_path}/./|ocdbt:m.safetensors"
    for _ in range(5):
        save_version(1, path)
        sharded = ts.save_async(version(2), path, max_shard_size=70000)
        for saving in (ts.save_async(version(3), respelled), sharded):
            assert saving.exception() is None or "ABORTED" in str(saving.exception())
    save_version(4, path)
    assert keys_beside(path) == [b"m.safetensors"]


def test_a_relative_path_counts_from_the_call(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    saves = [ts.save_async(version(number), "m") for number in range(3)]
    monkeypatch.chdir("elsewhere")
    for saving in saves:
        saving.result()
    assert (step_of(tmp_path / "m"), os.listdir()) == (2, [])


def test_the_working_directory_as_a_checkpoint(tmp_path, monkeypatch):
    save_version(0, f"{tmp_path}/m/.")
    monkeypatch.chdir(tmp_path / "m")
    save_version(1, ".")
    assert step_of(".") == 1
    with pytest.raises(FileNotFoundError):
        save_version(1, "missing/..")
    assert not os.path.exists("missing")


@pytest.mark.parametrize(("name", "root"), [("m", "m/zarr.json"), ("m.safetensors",) * 2])
def test_a_root_is_later_than_the_one_before(tmp_path, name, root):
    """Or with a coarse clock and a reused inode, a load could take it for that one."""
    save_version(0, f"{tmp_path}/{name}")
    ahead = time.time_ns() + 10**12
    os.utime(tmp_path / root, ns=(ahead, ahead))
    save_version(4, f"{tmp_path}/{name}")
    assert (tmp_path / root).stat().st_mtime_ns > ahead


def test_a_private_model_stays_private(tmp_path):
    save_version(0, f"{tmp_path}/m.safetensors")
    (tmp_path / "m.safetensors").chmod(0o600)
    for number in (1, 4):
        save_version(number, f"{tmp_path}/m.safetensors")
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_a_transaction_is_not_ignored(tmp_path):
    store = ts.KvStore.open(tmp_path).result().with_transaction(ts.Transaction())
    with pytest.raises(ValueError, match="in a transaction"):
        ts.save(version(0), store)
    assert not os.listdir(tmp_path)


def test_links_and_modes_stay(tmp_path):
    (tmp_path / "real").mkdir(mode=0o750)
    (tmp_path / "link").symlink_to("real")
    ts.save(version(0), tmp_path / "link")
    (tmp_path / "real" / "keys").mkdir(mode=0o700)
    ts.save(version(1), tmp_path / "link")
    assert (tmp_path / "real" / "keys").stat().st_mode & 0o777 == 0o700
    assert (tmp_path / "link").is_symlink()
    assert step_of(tmp_path / "real") == 1
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o750


def test_a_swap_by_two_renames_that_stopped_half_way(tmp_path):
    ts.save(version(1), tmp_path / "real")
    (tmp_path / "real" / "config.json").touch()
    (tmp_path / "link").symlink_to("real")
    (tmp_path / ".real.saving.__lock").mkdir()
    (tmp_path / "real").rename(tmp_path / ".real.saving.__lock" / "old")
    assert step_of(tmp_path / "real") == step_of(tmp_path / "link") == 1
    ts.save(version(2), tmp_path / "link")
    assert step_of(tmp_path / "real") == 2
    assert (tmp_path / "real" / "config.json").exists()
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]


def test_a_checkpoint_that_was_moved_aside_outlives_what_took_its_place(tmp_path):
    ts.save(version(1), tmp_path / "m")
    (tmp_path / ".m.saving.__lock").mkdir()
    (tmp_path / "m").rename(tmp_path / ".m.saving.__lock" / "old")
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "config.json").touch()
    with pytest.raises(ValueError, match="An interrupted save left the checkpoint in"):
        ts.save(version(2), tmp_path / "m")
    assert step_of(tmp_path / "m") == 1


@pytest.mark.parametrize(
    ("name", "limit"), [("m", None), *(("m.safetensors", n) for n in (None, 9))]
)
def test_a_bare_store_takes_only_new_places(tmp_path, name, limit):
    ts.save(version(1), bare(tmp_path, name), max_shard_size=limit)
    before = files(tmp_path)
    with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*cannot replace"):
        ts.save(version(2), bare(tmp_path, name), max_shard_size=limit)
    assert files(tmp_path) == before
    assert not [file for file in before if ".saving" in file]
    assert step_of(bare(tmp_path, name)) == step_of(tmp_path / name) == 1


W = weights(500, 420)


def save_part(path, part, cuts=(0, 100, 333, 420), staging="run", **more):
    piece = ts.Piece(W[:, cuts[part] : cuts[part + 1]], W.shape, (0, cuts[part]))
    tree = {"net": [{"w": piece, "norm": W[0]}], "own": {part: W[part]}, "step": 9} | more
    return ts.save_async(tree, path, staging=staging, part=part, parts=3, context=FAST)


WHOLE = {"net": [{"w": W, "norm": W[0]}], "own": {n: W[n] for n in range(3)}, "step": 9}


@pytest.mark.parametrize("kind", ["file", "ocdbt", "bare"])
def test_parts(tmp_path, kind):
    path = {"file": f"{tmp_path}/m", "ocdbt": f"{tmp_path}|ocdbt:", "bare": bare(tmp_path, "m")}[
        kind
    ]
    if kind != "bare":
        ts.save(version(1), path)
        save_part(path, 2, staging="given up", step=8).result()
    for saving in [save_part(path, part) for part in (0, 1)]:
        saving.result()
    with pytest.raises(ValueError, match="Part 2 has not been saved"):
        ts.finalize(path, "run")
    if kind == "bare":
        with pytest.raises(FileNotFoundError):
            ts.load(path)
    else:
        assert step_of(path) == 1
    save_part(path, 2).result()
    ts.finalize(path, "run")
    assert_same(ts.load(path), WHOLE)
    with pytest.raises(ValueError, match='No parts are staged as "run"'):
        ts.finalize(path, "run")
    keys = keys_beside(path) if kind == "ocdbt" else map(str.encode, files(tmp_path))
    assert not [key for key in keys if b".saving" in key]


@pytest.mark.parametrize("form", ["{}/m/", "{}|ocdbt:"])
def test_an_earlier_attempt_at_a_part_leaves_nothing(tmp_path, form):
    path = form.format(tmp_path)
    ts.save({"typo": {"w": W}}, path, staging="run", part=0, parts=1)
    ts.save({"w": W[0]}, path, staging="run", part=0, parts=1)
    ts.finalize(path, "run")
    keys = ts.KvStore.open(path).result().list().result()
    assert sorted(keys) == [b"w/c.0", b"w/zarr.json", b"zarr.json"]
    assert not (tmp_path / "m" / "typo").exists()


def test_a_small_piece_does_not_choose_the_chunks(tmp_path):
    values = np.arange(1002)
    for part, (start, stop) in enumerate([(1000, 1002), (0, 1000)]):
        piece = ts.Piece(values[start:stop], values.shape, (start,))
        ts.save({"w": piece}, tmp_path / "m", staging="run", part=part, parts=2, context=FAST)
    ts.finalize(tmp_path / "m", "run")
    assert sorted(os.listdir(tmp_path / "m" / "w")) == ["c.0", "zarr.json"]
    assert_same(ts.load(tmp_path / "m"), {"w": values})


def test_parts_from_processes(tmp_path):
    children = []
    for part in range(3):
        with warnings.catch_warnings(action="ignore"):
            children.append(os.fork())
        if not children[-1]:
            os._exit(save_part(tmp_path / "m", part).exception() is not None)
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    ts.finalize(tmp_path / "m", "run")
    assert_same(ts.load(tmp_path / "m"), WHOLE)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"cuts": (0, 100, 334, 420)}, 'No part has 500 of the elements of tensor "net.0.w"'),
        ({"cuts": (0, 100, 332, 420)}, "piece overlaps that of part 1"),
        ({"own": {1: W[2]}}, '"own.1": Its values differ from those in part 1'),
        ({"step": 10}, 'In "step": One part has .*9.* and another .*10'),
    ],
)
def test_parts_that_do_not_fit(tmp_path, wrong, message):
    path = tmp_path / "m"
    for part in range(3):
        save_part(path, part, **wrong if part == 2 else {}).result()
    with pytest.raises(ValueError, match=f"FAILED_PRECONDITION.*{message}"):
        ts.finalize(path, "run")
    assert not path.exists()
    with pytest.raises(ValueError, match=r"Its shape is \[2\] here"):
        save_part(path, 2, own={1: W[0, :2]}).result()
    for part in range(3):
        save_part(path, part).result()
    ts.finalize(path, "run")
    assert_same(ts.load(path), WHOLE)


def test_a_bucket(service):
    def place(name):
        return service.spec(path=service.path + name)

    for name, limit in [("m", None), ("one.safetensors", None), ("many.safetensors", 70000)]:
        ts.save(version(1), place(name), max_shard_size=limit)
        with pytest.raises(ValueError, match="cannot replace"):
            ts.save(version(2), place(name))
        assert step_of(place(name)) == 1
    for saving in [save_part(place("parts"), part) for part in range(3)]:
        saving.result()
    ts.finalize(place("parts"), "run")
    assert_same(ts.load(place("parts")), WHOLE)


def test_a_cancelled_save_leaves_the_old_or_the_new(tmp_path, path):
    save_version(0, path)
    for number in range(1, 6):
        saving = ts.save_async(version(number), path)
        time.sleep(number / 1000)
        saving.cancel()
        assert step_of(path) <= number
    save_version(8, path)
    assert step_of(path) == 8
    assert "ocdbt" in path or not list(tmp_path.rglob("*.__lock"))
