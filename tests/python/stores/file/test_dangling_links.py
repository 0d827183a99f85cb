"""A link to a folder that is not there, as on a disk that is not mounted, is no empty folder."""

import shutil

import numpy as np
import pytest
import tensorlith as tl
from support import create, spec_at

DANGLING = "symbolic link to (something|a file) that does not exist"


def dangle(folder):
    shutil.rmtree(folder)
    folder.symlink_to(folder.parent / "unmounted/disk")


def fails(action):
    with pytest.raises(ValueError, match=DANGLING):
        action()


@pytest.fixture(params=["c", "c/1", "c/1/1"])
def broken(path, request):
    array = create(path, [2, 2, 2], [1, 1, 1])
    array[...] = 5
    dangle(path / request.param)
    return array


def test_reads_fail(broken):
    fails(lambda: broken.read().result())
    for _ in range(3):  # Small reads take another path from the second on.
        fails(lambda: broken[1, 1, 1].read().result())
    fails(lambda: broken.kvstore.read("c/1/1/1").result())


def test_listings_and_statistics_fail(broken):
    fails(lambda: broken.kvstore.list().result())
    fails(lambda: (broken.kvstore / "c/1/1/").list().result())
    fails(lambda: broken.storage_statistics(query_fully_stored=True).result())
    fails(lambda: broken[1, 1].storage_statistics(query_not_stored=True).result())


def test_writes_and_deletions_fail(broken):
    fails(lambda: broken[1, 1, 1].write(7).result())
    fails(lambda: broken[1, 1, 1].write(0).result())
    fails(lambda: broken.resize(exclusive_max=[1, 2, 2]).result())


def test_jobs_fail(broken, path, tmp_path):
    fails(lambda: tl.copy(path, tmp_path / "copy.zarr"))
    fails(lambda: tl.copy(path, tmp_path / "copy.npy"))
    fails(lambda: tl.verify(path))


def test_a_member_of_a_group_is_not_passed_over(tmp_path):
    group = tl.open_group(tmp_path / "g", create=True).result()
    for name in "kept", "lost":
        create(tmp_path / "g" / name, [2], [1])[...] = 5
    dangle(tmp_path / "g/lost")
    fails(lambda: list(group))
    fails(lambda: group["lost"])
    fails(lambda: tl.copy(tmp_path / "g", tmp_path / "copy"))
    fails(lambda: tl.verify(tmp_path / "g"))
    assert group["kept"].read().result().tolist() == [5, 5]


def test_chunks_that_are_absent_behind_a_sound_link_are_the_fill_value(path, tmp_path):
    array = create(path, [2, 2, 2], [1, 1, 1])
    (tmp_path / "disk").mkdir()
    (path / "c").symlink_to(tmp_path / "disk")
    array[0, 0, 0] = 5
    np.testing.assert_array_equal(array.read().result().ravel(), [5] + [0] * 7)
    assert array.kvstore.list().result() == [b"c/0/0/0", b"zarr.json"]


def test_a_chunk_that_was_not_fetched_stops_no_read_of_others(path):
    spec = spec_at(path, "zarr", metadata={"chunks": [1, 1]})
    tl.create(spec, shape=[1, 2], dtype="u1").result()
    (path / "0.0").symlink_to("not-fetched")
    assert tl.open(path).result()[0, 1:].read().result().tolist() == [0]


def test_a_file_that_is_being_edited_in_emacs_stops_nothing(tmp_path):
    group = tl.open_group(tmp_path, create=True, driver="zarr").result()
    array = group.create_array("a", shape=[4], dtype="u1", metadata={"chunks": [2]})
    array[...] = 5
    for link in ".#README.md", "a/.#.zattrs":
        (tmp_path / link).symlink_to("user@host.1234:1700000000")
    assert list(group) == ["a"]
    assert tl.verify(tmp_path)["ok"]
    shrunk = array.resize(exclusive_max=[2]).result()
    assert shrunk.resize(exclusive_max=[4]).result().np[...].tolist() == [5, 5, 0, 0]
