"""Virtual copies, as Icechunk with zarr-python and xarray, and we ourselves, read them."""

import os

import h5py
import numpy as np
import pytest
import tensorlith as tl
import xarray as xr
import zarr
from copies import copy
from histories import Repository
from netcdfs import assert_same_variables, write_encoded
from repositories import icechunk
from support import create
from terminals import output, run

SEEDS = range(int(os.environ.get("TENSORLITH_NETCDF_SEEDS", "3")))
pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs|Duplicate dimension|The data type")


@pytest.fixture
def place(tmp_path):
    (tmp_path / "the files").mkdir()
    return Repository(tmp_path / "a.icechunk")


def their_store(place):
    """It takes the containers that the repository declares."""
    containers = place.peer().config.virtual_chunk_containers or {}
    allowed = dict.fromkeys(containers, icechunk.credentials.LocalFileSystemAccess)
    return place.peer(authorize_virtual_chunk_access=allowed).readonly_session("main").store


def allowing(folder):
    return tl.Context({"referenced_places": {"allow": [str(folder)]}})


def assert_reads_as(place, expected, **options):
    theirs = xr.open_zarr(their_store(place), chunks=None, consolidated=False, **options)
    context = allowing(place.folder.parent)
    ours = xr.open_dataset(place.folder, engine="tensorlith", context=context, **options)
    for found in theirs, ours:
        assert_same_variables(found, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_netcdf_files(tmp_path, place, seed):
    form = "NETCDF4" if seed % 4 else "NETCDF3_64BIT_OFFSET"
    write_encoded(file := tmp_path / "the files/a é%20.nc", form, np.random.default_rng(seed))
    assert copy(file, place.folder, virtual=True)["bytes_referenced"]
    assert len(place.versions()) == 2
    for group in [None, "a/b"] if seed % 4 else [None]:
        with xr.open_dataset(file, group=group, engine="netcdf4") as expected:
            assert_reads_as(place, expected, group=group)


def test_hdf5_layouts(tmp_path, place):
    values = np.arange(8 * 300, dtype=">i4").reshape(8, 300)
    with h5py.File(file := tmp_path / "the files/a.h5", "w", userblock_size=512) as root:
        root["flat"] = values
        root.create_dataset("lzf", data=values, chunks=(4, 300), compression="lzf")
        made = root.create_dataset("skipped", data=values, chunks=(4, 300), compression=1)
        made.id.write_direct_chunk((4, 0), values[4:].tobytes(), filter_mask=1)
        root.create_dataset("sparse", (9, 30), "f4", chunks=(4, 8), fillvalue=7)[5, :9] = 1
    with h5py.File(file) as root:
        expected = {name: root[name][...] for name in root}
    report = copy(file, place.folder, virtual=True)
    assert report["bytes_converted"] == values.nbytes
    theirs = zarr.open_group(their_store(place), mode="r")
    for array in report["arrays"]:
        name = array["name"]
        assert array["chunks"] == list(theirs[name].chunks)
        np.testing.assert_array_equal(theirs[name], expected[name])
        ours = tl.open(array["spec"], context=allowing(tmp_path)).result()
        np.testing.assert_array_equal(ours, expected[name])
    assert theirs["sparse"].nchunks_initialized == 2


def test_joined_files_are_one_version_without_their_bytes(tmp_path, place):
    random, days = np.random.default_rng(0), []
    for day in range(4):
        tas = ("time", "y", "x"), random.random((2, 40, 50), "f4"), {"units": "K"}
        days.append(xr.Dataset({"tas": tas}, {"time": [2 * day, 2 * day + 1]}, {"title": "Days"}))
        days[-1].tas[0, 0, 0] = np.nan
        encoding = {"zlib": True, "chunksizes": (1, 20, 50), "_FillValue": -9}
        days[-1].to_netcdf(tmp_path / f"the files/{day}.nc", encoding={"tas": encoding})
    files = tmp_path / "the files"
    output("copy", files / "*.nc", place.folder, "--concat", "time", "--virtual", "-m", "Four")
    assert [info.message for info in place.peer().ancestry(branch="main")][:-1] == ["Four"]
    assert not place.data_files() and len(place.session().all_virtual_chunk_locations()) == 16
    theirs = xr.open_zarr(their_store(place), consolidated=False)
    xr.testing.assert_identical(theirs, xr.concat(days, "time"))
    assert_reads_as(place, theirs)
    os.utime(files / "2.nc", (2e9, 2e9))
    result = run("stats", place.url("tas"), "--allow", files)
    assert result.returncode and '2.nc" has changed' in result.stderr
    with pytest.raises(icechunk.IcechunkError, match="checksum"):
        zarr.open_array(their_store(place), path="tas", mode="r")[4]


def test_what_cannot_be_virtual(tmp_path, place):
    with h5py.File(file := tmp_path / "a.h5", "w") as root:
        root["a"] = np.ones(100)
        root.create_dataset("large", (17 << 20,), "u1", chunks=(1 << 10,), compression="lzf")
    create(tmp_path / "z", [4], [2])
    for source, target, options, message in [
        (file, tmp_path / "plain.zarr", {}, "can keep references"),
        (file, f"{tmp_path}/db|ocdbt:", {}, "can keep references"),
        (file, place.folder, {"chunks": 5}, 'takes no "chunks"'),
        (tmp_path / "z", place.folder, {}, "within files"),
        (file, place.folder, {}, '"large".*too large to embed.*lzf'),
    ]:
        with pytest.raises((ValueError, NotImplementedError), match=message):
            copy(source, target, virtual=True, **options)
    assert not tl.KvStore.open(place.url()).result().list().result()
    assert not list(place.folder.glob("*unfinished"))
