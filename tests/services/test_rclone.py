"""The file store on a real mount of a bucket: rclone's, over MinIO."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl
from support import ROOT, create, files, python_command, ramp


@pytest.fixture(params=["writes", "full"])
def mount(request: pytest.FixtureRequest, mount_bucket) -> Path:
    return mount_bucket(request.param)


def at_once(source: str, path: Path, count: int = 3) -> None:
    writers = [subprocess.Popen(python_command(source, path, index)) for index in range(count)]
    assert [writer.wait() for writer in writers] == [0] * count


def test_conformance(mount: Path) -> None:
    done = subprocess.run(
        [ROOT / "build/release/tests/c/kv_conformance_test"],
        env=os.environ | {"TMPDIR": str(mount)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "OK ] one_racing_writer_wins" in done.stdout


@pytest.mark.parametrize("length", [30, 2_200_000], ids=["by digest", "by lock"])
def test_writers_of_one_chunk_lose_nothing(mount: Path, length: int) -> None:
    array = create(mount / "a", [length], [length])
    source = """
        import sys, tensorlith as tl
        array = tl.open(sys.argv[1]).result()
        for at in range(int(sys.argv[2]), 30, 3):
            array[at] = at + 1
        """
    at_once(source, mount / "a")
    np.testing.assert_array_equal(array[:30].read().result(), np.arange(1, 31))
    assert files(mount) == ["a/c/0", "a/zarr.json"]


def test_a_condition_fails_though_the_mount_shows_the_old_time(mount: Path) -> None:
    """Closing a replaced file brings its status back under the name."""
    store = tl.KvStore.open(f"file://{mount}/").result()
    (mount / "k").write_bytes(b"0")
    for step in range(1, 5):
        old = store.read("k").result().stamp.generation
        with open(mount / "k", "rb") as reader:
            store["k"] = b"%d" % step
            reader.read()
        time.sleep(1.2)  # The kernel keeps a name for a second.
        assert not store.write("k", b"x", if_equal=old).result().generation
        assert store["k"] == b"%d" % step


def test_a_condition_on_a_large_value_is_refused(mount: Path) -> None:
    store = tl.KvStore.open(f"file://{mount}/").result()
    value = bytes(5 << 20)
    store["k"] = value
    old = store.read("k").result().stamp.generation
    assert store.read("k", if_not_equal=old).result().value == value
    with pytest.raises(ValueError, match=r"FAILED_PRECONDITION.*/k.*cannot tell whether"):
        store.write("k", b"x", if_equal=old).result()
    transaction = tl.Transaction(repeatable_read=True)
    inside = store.with_transaction(transaction)
    inside["size"] = b"%d" % len(inside["k"])
    with pytest.raises(ValueError, match=r"FAILED_PRECONDITION.*/k.*cannot tell whether"):
        transaction.commit_sync()
    assert files(mount) == ["k"] and store["k"] == value


def test_writers_of_one_database_lose_nothing(mount: Path) -> None:
    source = """
        import sys, tensorlith as tl
        database = tl.KvStore.open(f"file://{sys.argv[1]}/|ocdbt:").result()
        for at in range(int(sys.argv[2]), 15, 3):
            database[f"{at:02}"] = b"x"
        """
    at_once(source, mount / "db")
    assert len(tl.KvStore.open(f"file://{mount}/db/|ocdbt:").result().list().result()) == 15


def test_copies_and_saves_replace(mount: Path) -> None:
    for step in range(2):
        values = ramp(8, 8) + step
        tl.copy(tl.array(values), mount / "a.zarr", overwrite=True)
        np.testing.assert_array_equal(tl.open(mount / "a.zarr").result().read().result(), values)
        for name in f"step{step}", "model.safetensors":
            tl.save({"w": values}, mount / name)
            np.testing.assert_array_equal(tl.load(mount / name)["w"], values)
    assert sorted(os.listdir(mount)) == ["a.zarr", "model.safetensors", "step0", "step1"]


def test_doctor_finds_the_limits(mount: Path) -> None:
    report = tl.doctor(mount, write=True, timeout=120)
    found = {name: one["value"] for name, one in (report["facts"] | report["conclusions"]).items()}
    assert found["several_writers"] and found["file_renames"] and os.listdir(mount) == []
    assert [found[name] for name in ("links", "folder_renames", "atomic_commits")] == [False] * 3


def test_doctor_asks_for_the_write_cache(mount_bucket) -> None:
    report = tl.doctor(mount_bucket("off"), write=True, timeout=120)
    assert report["error"]["code"] == "FAILED_PRECONDITION"
    assert "--vfs-cache-mode writes" in report["facts"]["writing"]["detail"]


def test_what_cannot_be_atomic_is_refused_and_changes_nothing(mount: Path) -> None:
    array = create(mount / "a", [2], [1])
    tl.save({"w": ramp(4)}, mount / "checkpoint")
    before = files(mount)
    transaction = tl.Transaction(atomic=True)
    array.with_transaction(transaction)[...] = 1
    with pytest.raises(ValueError, match="needs a file system with hard links"):
        transaction.commit_sync()
    with pytest.raises(ValueError, match="cannot rename folders safely"):
        tl.save({"w": ramp(5)}, mount / "checkpoint")
    assert files(mount) == before
