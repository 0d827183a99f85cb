"""A copy or a pyramid into a store that keeps its versions is one version, or none."""

import concurrent.futures
import json
import subprocess
import time

import numpy as np
import pytest
import tensorlith as tl
import tensorlith.dask
import zarr
from copies import WORK, copy, step
from histories import KINDS, UNSYNCED, Database, Repository
from repositories import in_bucket
from schedulers import through_pickles
from support import COMMAND, create, ramp

pytestmark = pytest.mark.filterwarnings("ignore::tensorlith.ConversionWarning")
VALUES = ramp(24, 200, 250) | 1


@pytest.fixture(params=KINDS, ids=lambda kind: kind.driver)
def place(request, tmp_path):
    made = request.param(tmp_path / "place")
    tl.open_group(made.url(), create=True, context=UNSYNCED).result()
    return made


@pytest.fixture
def source(tmp_path):
    create(tmp_path / "source", VALUES.shape, [1, 200, 250])[...] = VALUES
    return tmp_path / "source"


def leftovers(place):
    return list(place.folder.glob(f"*{WORK}"))


@pytest.mark.parametrize(
    "options",
    [{"codec": "keep"}, {"chunks": "-1,20,25", "memory": "1M"}, {"chunks": 25, "shards": 200}],
    ids=["moved", "through temporary arrays", "sharded"],
)
def test_a_copy_is_one_version(place, source, options):
    before = len(place.versions())
    create(source.with_name("old"), [9] * 2, [1] * 2)[...] = 3
    copy(source.with_name("old"), place.url("x"))
    report = copy(source, place.url("x"), overwrite=True, **options)
    assert len(place.versions()) == before + 2 and not leftovers(place)
    np.testing.assert_array_equal(place.their_array("x"), VALUES)
    np.testing.assert_array_equal(tl.open(report["arrays"][0]["spec"]).result(), VALUES)
    assert not [key for key in place.theirs() if key.count("/") == 3 or WORK in key]


def test_a_pyramid_is_one_version(place, source, tmp_path):
    before = len(place.versions())
    options = {"axes": "zyx", "chunks": "4,50,50", "shards": "24,200,100", "memory": "1M"}
    for target in place.url("x"), tmp_path / "plain":
        levels = tl.pyramid(source, target, context=UNSYNCED, **options)["levels"]
    assert len(place.versions()) == before + 1 and not leftovers(place) and len(levels) > 2
    for level in levels:
        expected = zarr.open_array(tmp_path / "plain" / level["path"])
        np.testing.assert_array_equal(place.their_array(f"x/{level['path']}"), expected)


def test_parts_in_other_calls_are_one_version(place, source):
    before, target = place.versions(), place.url("x")
    begun = step("begin", source, target, memory="1M")
    assert len(begun["parts"]) > 2 and begun["arrays"][0]["spec"] is None
    for part in begun["parts"][1:] + begun["parts"][-1:]:
        step("part", source, target, part=part, memory="1M")
    assert place.versions() == before
    report = step("finish", source, target, memory="1M")
    assert report["bytes_resumed"] == VALUES.nbytes - 2 * np.prod(begun["parts"][0]["shape"])
    assert place.versions()[:-1] == before and not leftovers(place)
    np.testing.assert_array_equal(place.their_array("x"), VALUES)


def test_a_copy_by_dask_is_one_version(place, source):
    before = place.versions()
    tensorlith.dask.copy(source, place.url("x"), memory="1M", scheduler=through_pickles)
    assert place.versions()[:-1] == before and not leftovers(place)
    np.testing.assert_array_equal(place.their_array("x"), VALUES)


def test_a_resumed_copy_finds_what_was_collected(place, source):
    files, target = place.data_files(), place.url("x")
    for part in step("begin", source, target, memory="1M")["parts"]:
        step("part", source, target, part=part, memory="1M")
    min(place.data_files() - files).unlink()
    report = copy(source, target, memory="1M")
    assert report["resumed"] and 0 < report["bytes_resumed"] < VALUES.nbytes
    np.testing.assert_array_equal(place.their_array("x"), VALUES)


@pytest.mark.parametrize("damage", ['{"c/0/0/0": "1 2"}', '{"c/0/0/0": 5}', "[]", "{"])
def test_damaged_records_cost_only_their_work(place, source, damage):
    target = place.url("x")
    step("part", source, target, part=step("begin", source, target)["parts"][0])
    next(leftovers(place)[0].glob("changes-*")).write_text(damage)
    assert copy(source, target)["bytes_resumed"] == 0
    np.testing.assert_array_equal(place.their_array("x"), VALUES)


def test_a_failed_copy_makes_no_version(place, source):
    copy(source, place.url("x"))
    before = place.versions()
    with pytest.raises((ValueError, IndexError), match="OUT_OF_RANGE"):
        copy(source, place.url("x"), dtype="uint8", overwrite=True)
    assert place.versions() == before and not leftovers(place)
    with pytest.raises(ValueError, match=r"Writing is not|cannot be changed"):
        copy(source, tl.history.log(place.url("y"))["versions"][1]["url"])
    assert not leftovers(place)


def test_a_killed_copy_makes_no_version_and_resumes(place, tmp_path):
    values = np.random.default_rng(0).integers(9, size=(400, 10000), dtype="u1")
    create(tmp_path / "a", values.shape, [1, 10000], dtype="uint8")[...] = values
    before, options = place.versions(), ["--codec", "xz:1", "--memory", "1M"]
    child = subprocess.Popen([COMMAND, "copy", tmp_path / "a", place.url("x"), *options])
    while child.poll() is None and not list(place.folder.glob(f"*{WORK}/done-{'?' * 16}")):
        time.sleep(0.002)
    child.kill()
    assert child.wait() < 0 and place.versions() == before
    report = copy(tmp_path / "a", place.url("x"), codec="xz:1")
    assert report["resumed"] and report["bytes_resumed"]
    assert place.versions()[:-1] == before and not leftovers(place)
    np.testing.assert_array_equal(tl.open(place.url("x")).result(), values)


def test_copies_beside_each_other_keep_consolidated_metadata_true(tmp_path, source):
    place, names = Database(tmp_path / "db"), list("abcdef")
    zarr.create_group(tmp_path / "g", zarr_format=2).create_array("z", data=ramp(2))
    zarr.consolidate_metadata(tmp_path / "g")
    copy(tmp_path / "g", place.url())
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: copy(source, place.url(name), format="zarr2"), names))
    for version in place.versions()[1:]:
        keys = place.theirs(version)
        listed = json.loads(keys[".zmetadata"])["metadata"]
        assert {k for k in listed if ".zarray" in k} == {k for k in keys if ".zarray" in k}
    assert len(keys.keys() & {f"{name}/.zarray" for name in names}) == 6


def test_a_sharded_volume_reads_its_own_writes(tmp_path, source):
    place = Database(tmp_path / "db")
    options = {"axes": "zyx", "chunks": 24, "shards": 96, "memory": "1M", "format": "precomputed"}
    for target in place.url("v"), tmp_path / "plain":
        tl.pyramid(source, target, context=UNSYNCED, **options)
    assert place.versions() == [1, 2]
    np.testing.assert_array_equal(place.their_array("v")[..., 0].T, VALUES)
    plain = {f"v/{f.relative_to(tmp_path / 'plain')}" for f in tmp_path.glob("plain/*/*")}
    assert place.theirs().keys() == plain | {"v/info"}


HASHED = {"@type": "neuroglancer_uint64_sharded_v1", "hash": "murmurhash3_x86_128"}
HASHED |= {"preshift_bits": 0, "minishard_bits": 1, "shard_bits": 2}


@pytest.mark.parametrize("layout", ["chunks", "boxes", "hashed"])
def test_a_volume_in_parts_is_one_version(tmp_path, source, layout):
    place, options = Database(tmp_path / "db"), {"memory": "1M", "chunks": 24}
    place.store()["other"] = "x"
    target = {"driver": "neuroglancer_precomputed", "kvstore": f"file://{place.url('v/')}"}
    if layout == "boxes":
        options["shards"] = 96
    if layout == "hashed":
        target["scale_metadata"] = {"sharding": HASHED, "chunk_size": [options.pop("chunks")] * 3}
    before, values = place.versions(), tl.open(source).result()
    parts = step("begin", source, target, **options)["parts"]
    assert (len(parts) == 1) == (layout == "hashed")
    for part in parts + parts[-1:]:
        step("part", source, target, part=part, **options)
    assert place.versions() == before
    assert step("finish", source, target, **options)["bytes_resumed"] == VALUES.nbytes
    assert place.versions()[:-1] == before and not leftovers(place)
    np.testing.assert_array_equal(place.their_array("v")[..., 0], values)
    assert any(key.endswith(".shard") for key in place.theirs()) == (layout != "chunks")


@pytest.mark.parametrize("name", ["x.npy", "x.safetensors", "x.zarr.zip", "x.n5", "g/x"])
def test_any_target_in_a_database_is_one_version(tmp_path, source, name):
    place = Database(tmp_path / "db")
    zarr.create_group(tmp_path / "g", zarr_format=2).create_array("z", data=ramp(2))
    zarr.consolidate_metadata(tmp_path / "g")
    copy(tmp_path / "g", place.url("g"))
    options = {"chunks": "-1,20,25"} if name.endswith(("zip", "n5")) else {}
    for count in 3, 4:
        copy(source, place.url(name), memory="1M", overwrite=True, **options)
        assert len(place.versions()) == count


def test_a_copy_makes_a_repository_and_names_its_version(tmp_path):
    zarr.create_group(tmp_path / "old.zarr", zarr_format=2).create_array("a", data=ramp(4))
    zarr.consolidate_metadata(tmp_path / "old.zarr")
    place = Repository(tmp_path / "new.icechunk")
    copy(tmp_path / "old.zarr", place.folder)
    tl.history.branch(place.folder, "trial")
    copy(tmp_path / "old.zarr/a", place.folder / "g/b", message="A second")
    tl.pyramid(ramp(4, 4), place.url("p"), axes="yx", message="Small")
    copy(tmp_path / "old.zarr/a", place.url("@branch.trial/c"))
    messages = [info.message for info in place.peer().ancestry(branch="main")]
    assert messages[:-1] == ["Small", "A second", "Copy of old.zarr"]
    assert next(place.peer().ancestry(branch="trial")).message == "Copy of a"
    np.testing.assert_array_equal(place.their_array("g/b"), ramp(4))
    assert b"consolidated" not in place.theirs()["zarr.json"]
    with pytest.raises(ValueError, match="holds only zarr3, not n5"):
        copy(tmp_path / "old.zarr/a", place.url("n"), format="n5")


@pytest.mark.parametrize("service", ["minio"], indirect=True)
def test_a_copy_into_a_bucket(service, source):
    place = in_bucket(service)
    tl.copy(source, {"driver": "auto", "kvstore": place.spec("x/")}, message="Up")
    assert place.messages()[:-1] == ["Up"]
    session = place.repository().readonly_session("main")
    np.testing.assert_array_equal(zarr.open_array(session.store, path="x", mode="r"), VALUES)
    keys = tl.KvStore.open(place.base).result().list().result()
    assert not [key for key in keys if WORK.encode() in key]


def test_icechunk_finds_members_whose_names_sort_around_a_slash(tmp_path):
    names, place = ["a/b/c", "a/b.c", "a.b", "a-b", "a b", "a0", "é"], Repository(tmp_path / "r")
    for name in names:
        zarr.open_group(tmp_path / "g").create_array(name, data=ramp(2))
    copy(tmp_path / "g", place.url())
    assert [place.their_array(name).tolist() for name in names] == [[1, 2]] * len(names)
