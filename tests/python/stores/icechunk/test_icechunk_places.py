"""The ways to name a repository: a plain path, or the store of one of Icechunk's sessions."""

import numpy as np
import pytest
import tensorlith as tl
import xarray as xr
import zarr
from faulty_s3 import failure, key_of
from lockstep import Lockstep
from repositories import in_folder
from support import files
from tensorlith.xarray import to_zarr
from tensorlith.zarr import Store

DATA = xr.Dataset({"a": ("x", [1, 2, 3])})


def create(path):
    tl.create(f"{path}/a", dtype="int64", shape=[3]).result()[...] = DATA.a.values


def open_group(path):
    group = tl.open_group(path, create=True).result()
    group.create_array("a", dtype="int64", shape=[3])[...] = DATA.a.values


WRITERS = {
    "create": create,
    "open_group": open_group,
    "to_zarr": lambda path: to_zarr(DATA, path, consolidated=False),
    "Store": lambda path: zarr.create_array(Store(path), name="a", data=DATA.a.values),
    "copy": lambda path: tl.copy(tl.array(DATA.a.values), f"{path}/a"),
}


def root_of(place):
    return zarr.open_group(place.repository().readonly_session("main").store, mode="r")


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("name", "inside"), [("new.icechunk", ""), ("new.icechunk", "g/"), ("old", ""), ("old", "g/")]
)
def test_a_plain_path_leads_into_a_repository(tmp_path, writer, name, inside):
    place = in_folder(tmp_path / name)
    if name == "old":
        place.repository()
    WRITERS[writer](f"{tmp_path}/{name}/{inside}".rstrip("/"))
    assert not list(tmp_path.rglob("zarr.json"))
    assert root_of(place)[f"{inside}a"][:].tolist() == [1, 2, 3]
    assert tl.open(f"{tmp_path}/{name}/{inside}a").result().np[:].tolist() == [1, 2, 3]


@pytest.mark.parametrize("writer", WRITERS)
def test_plain_zarr_stays_plain_under_any_name(tmp_path, writer):
    zarr.open_group(tmp_path / "plain.icechunk")
    (tmp_path / "repo").write_text("#!/bin/sh\n")
    for path in tmp_path / "plain.icechunk/g", tmp_path / "beside":
        WRITERS[writer](str(path))
        assert zarr.open_array(path / "a")[:].tolist() == [1, 2, 3]


def test_a_copy_goes_into_a_database_that_its_path_names(tmp_path):
    tl.open_group(f"{tmp_path}/runs|ocdbt:", create=True).result()
    with pytest.raises(ValueError, match=r'ALREADY_EXISTS.*add "\|ocdbt:" to the target'):
        tl.copy(tl.array([1]), tmp_path / "runs", overwrite=True)
    (tmp_path / "runs").rename(tmp_path / "runs.ocdbt")
    WRITERS["copy"](f"{tmp_path}/runs.ocdbt")
    assert tl.open(f"{tmp_path}/runs.ocdbt|ocdbt:a").result().np[:].tolist() == [1, 2, 3]


@pytest.mark.parametrize("writer", WRITERS)
def test_nothing_is_created_among_the_files_of_a_database(tmp_path, writer):
    tl.open_group(f"{tmp_path}/runs|ocdbt:", create=True).result()
    before = files(tmp_path)
    with pytest.raises(ValueError, match=r'FAILED_PRECONDITION.*runs/".*"\|ocdbt:g/h'):
        WRITERS[writer](f"{tmp_path}/runs/g/h")
    assert files(tmp_path) == before


@pytest.mark.parametrize("service", ["minio"], indirect=True)
@pytest.mark.parametrize("driver", ["icechunk", "ocdbt"])
def test_nothing_is_created_among_the_files_of_a_database_in_a_bucket(service, driver):
    def at(path):
        return service.spec() | {"path": f"{service.path}{path}"}

    def writes(path):
        auto = {"driver": "auto", "kvstore": at(path)}
        yield lambda: tl.copy(tl.array([1]), auto)
        yield lambda: tl.pyramid(np.ones((4, 4), "u1"), auto, axes="yx", overwrite=True)
        yield lambda: tl.create(auto, dtype="int64", shape=[3]).result()
        yield lambda: tl.open_group(at(path), create=True).result()
        yield lambda: to_zarr(DATA, at(path), consolidated=False)

    tl.open_group({"driver": driver, "base": at("data/")}, create=True).result()
    bucket = tl.KvStore.open(at("")).result()
    before = bucket.list().result()
    for write in *writes("data/sub"), *writes("data/g/sub/"):
        with pytest.raises(ValueError, match=rf'among the files.*data/".*"\|{driver}:(g/)?sub'):
            write()
    assert bucket.list().result() == before

    bucket["other/repo"] = bucket["other/manifest.ocdbt"] = "Somebody's notes"
    for number in range(5):
        list(writes(f"other/{number}"))[number]()
        assert bucket.read(f"other/{number}/zarr.json").result().state == "value"


@pytest.mark.parametrize("writer", ["copy", "create"])
def test_the_folders_above_cost_no_round_trip_and_may_be_forbidden(writer):
    def write(path):
        target = {"driver": "auto", "kvstore": server.spec(path)}
        if writer == "copy":
            return tl.copy(tl.array([1]), target)
        return tl.create(target, dtype="int64", shape=[3]).result()

    def is_above(request):
        return key_of(request) and not key_of(request).startswith("a/b/c")

    with Lockstep() as server:
        respond = server.bucket.respond
        denied = failure(403, "AccessDenied")
        server.bucket.respond = lambda request: denied if is_above(request) else respond(request)
        with server.rounds() as rounds:
            write("a/b/c/")
        (looking,) = [each for each in rounds if any(key_of(r) == "a/repo" for r in each)]
        assert {"repo", "a/b/manifest.ocdbt"} < set(map(key_of, looking))
        assert not all(map(is_above, looking)) and "a/b/c/zarr.json" in server.bucket.objects

        server.bucket.respond = respond
        with server.rounds() as rounds:
            tl.open({"driver": "auto", "kvstore": server.spec("a/b/c/")}).result()
        assert not any(is_above(request) for each in rounds for request in each)
        tl.open_group({"driver": "icechunk", "base": server.spec("")}, create=True).result()
        with pytest.raises(ValueError, match=r'"\|icechunk:d/"'):
            write("d/")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("writer", ["to_zarr", "copy"])
def test_no_repository_is_created_where_plain_zarr_would_hide_it(tmp_path, version, writer):
    zarr.open_group(tmp_path, zarr_format=version)
    before = files(tmp_path)
    with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*holds plain Zarr"):
        WRITERS[writer](f"{tmp_path}|icechunk:g")
    assert files(tmp_path) == before


def test_a_session_is_a_store(tmp_path):
    place = in_folder(tmp_path)
    session = place.repository().writable_session("main")
    to_zarr(DATA, session.store)
    to_zarr(DATA, session.store, append_dim="x")
    appended = xr.open_dataset(session.store, engine="tensorlith")
    assert appended.a.values.tolist() == [1, 2, 3] * 2

    layout = {"shape": (2, 12), "chunks": (1, 2), "shards": (1, 4), "fill_value": 3}
    zarr.create_array(session.store, name="g/b", dtype="i4", **layout)[0, :3] = 1
    ours = tl.open_group(session.store).result()["g/b"]
    expected = np.full((2, 12), 3)
    expected[0, :3] = 1
    assert np.array_equal(ours.np[:, 1:9], expected[:, 1:9])
    ours[:, 2:6] = expected[:, 2:6] = 9
    keys = ours.kvstore.list(tl.KvStore.KeyRange("c/1/", "c/10")).result()
    assert sorted(keys) == [b"c/1/0", b"c/1/1"]

    session.commit("Both")
    assert np.array_equal(root_of(place)["g/b"][:], expected)
    assert root_of(place).metadata.consolidated_metadata is None
