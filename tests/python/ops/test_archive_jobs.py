"""Jobs on HDF5 and netCDF files: choosing members, and what their copies mean to xarray."""

import json

import h5py
import netCDF4
import numpy as np
import pytest
import tensorlith as ts
import tifffile
import xarray as xr
import zarr
from copies import step
from terminals import output, run

pytestmark = pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated metadata")
FORMS = "NETCDF4", "NETCDF3_CLASSIC"


def day(path, time=0, form="NETCDF4"):
    """No variable has a `_FillValue`, and the last element of `part` is never written."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("time", 3)
        file.createVariable("time", "i4", "time")[:] = np.arange(3) + time
        file.createVariable("part", "f4", "time")[:2] = [1, 2]
        file.createVariable("level", "f8")[...] = 2
        for name, values in ("count", [0, 1, 0]), ("other", [4, 5, 6]):
            file.createVariable(name, "i2", "time", fill_value=False)[:] = values
        if form == "NETCDF4":
            file.createVariable("note", str, "time")[:] = np.array(["", "é", "b"], object)
    return path


@pytest.fixture
def scan(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["raw/a"], file["raw/b"] = np.arange(4), np.arange(4) + 10
        file["raw/links"] = np.array([file["raw/a"].ref], h5py.ref_dtype)
    return tmp_path / "scan.h5"


@pytest.mark.filterwarnings("error::tensorlith.ConversionWarning")
@pytest.mark.parametrize("form", FORMS)
def test_no_value_becomes_missing_in_zarr_v2(tmp_path, form):
    path = day(tmp_path / "a.nc", form=form)
    ts.copy(path, tmp_path / "a.zarr", format="zarr2")
    copied, expected = xr.load_dataset(tmp_path / "a.zarr", engine="zarr"), xr.load_dataset(path)
    xr.testing.assert_identical(copied, expected)
    assert copied["count"].dtype == "i2"
    joined = ts.open_group([path, day(tmp_path / "b.nc", 3, form)], concat="time").result()
    for i, alone in enumerate([path / "count", joined["count"]]):
        ts.copy(alone, tmp_path / f"{i}.zarr", format="zarr2")
        assert zarr.open_array(tmp_path / f"{i}.zarr").metadata.fill_value is None


@pytest.mark.parametrize("form", FORMS)
def test_statistics_of_joined_files_leave_out_the_default_fill(tmp_path, form):
    paths = [day(tmp_path / f"{i}.nc", 3 * i, form) for i in range(2)]
    part = ts.open_group(paths, concat="time").result()["part"]
    assert [ts.stats(part)[measure] for measure in ("count", "max")] == [4, 2]
    assert ts.stats(part, raw=True)["count"] == 6


@pytest.mark.parametrize("form", FORMS)
def test_a_path_goes_on_into_a_file(tmp_path, form):
    path = day(tmp_path / "a.nc", form=form)
    assert ts.open(path / "other").result().read().result().tolist() == [4, 5, 6]
    done = run("cat", path / "othr")
    assert done.returncode == 3 and 'Did you mean "other"' in done.stderr


def test_a_path_goes_on_into_groups_and_folders(tmp_path, scan):
    assert list(ts.open_group(f"{scan}/raw/").result()) == ["a", "b", "links"]
    assert output("cat", scan / "raw/b").split() == ["10", "11", "12", "13"]
    (tmp_path / "all.h5").mkdir()
    moved = scan.rename(tmp_path / "all.h5/scan.h5")
    assert ts.open(moved / "raw/b").result().np[0] == 10


def test_a_variable_is_taken_from_any_group(tmp_path, scan):
    target = tmp_path / "b.zarr"
    output("copy", scan, target, "--variable", "raw/b")
    assert zarr.open_array(target)[:].tolist() == [10, 11, 12, 13]
    assert run("diff", scan, target, "--variable", "raw/b").returncode == 0
    assert run("diff", scan, target, "--variable", "raw/a").returncode == 6
    assert run("diff", scan, scan, "--variable", "raw/a").returncode == 0
    assert run("cat", scan, "--variable", "raw/c").returncode == 3
    assert "is an array" in run("cat", target, "--variable", "a").stderr


def test_an_unsupported_dataset_can_be_left_out(tmp_path, scan):
    target = tmp_path / "scan.zarr"
    for words in ("copy", scan, target), ("stats", scan), ("refs", scan), ("diff", scan, scan):
        assert "Use --exclude" in run(*words).stderr
        output(*words, "--exclude", "links,x")
    assert sorted(zarr.open_group(target)["raw"]) == ["a", "b"]
    assert ts.diff(scan, target, exclude="raw/links")["equal"]
    assert len(ts.stats(scan, exclude=["a", "links"])["arrays"]) == 1
    assert "raw/b/.zarray" in ts.refs(scan, exclude=["links"])["refs"]
    assert json.loads(output("info", target, "--exclude", "a", "--json"))["arrays"] == 1
    assert not ts.copy(target, tmp_path / "less.zarr", exclude="a")["warnings"]
    assert list(zarr.open_group(tmp_path / "less.zarr")["raw"]) == ["b"]


def test_a_checkpoint_that_is_copied_without_a_tensor_still_loads(tmp_path):
    ts.save({"a": np.ones(2), "b": np.ones(2)}, tmp_path / "saved")
    ts.copy(tmp_path / "saved", tmp_path / "less.zarr", exclude="a")
    np.testing.assert_equal(ts.load(tmp_path / "less.zarr"), {"b": np.ones(2)})


@pytest.mark.parametrize("form", ["hdf5", "joined", "kerchunk", "zip", "tiff"])
def test_a_copy_is_not_resumed_from_another_array_of_the_file(tmp_path, form):
    path = str(day(tmp_path / "a.nc"))
    (tmp_path / "a.json").write_text(json.dumps(ts.refs(path)))
    ts.copy(path, tmp_path / "a.zarr.zip", codec="none")
    with tifffile.TiffWriter(tmp_path / "a.tif") as pages:
        for values in [0, 1, 0], [4, 5, 6]:
            pages.write(np.array([values], "i2"))
    first, second = (
        {
            "hdf5": f"{path}|hdf5:{name}",
            "joined": {"driver": "concat", "dimension": "time", "layers": [path], "variable": name},
            "kerchunk": f"{tmp_path}/a.json|kerchunk:{name}",
            "zip": f"{tmp_path}/a.zarr.zip/{name}",
            "tiff": {"driver": "tiff", "kvstore": f"file://{tmp_path}/a.tif", "page": page},
        }[form]
        for page, name in enumerate(["count", "other"])
    )
    target = tmp_path / "a.zarr"
    begun = step("begin", first, target)
    step("part", first, target, part=begun["parts"][0])
    with pytest.raises(ValueError, match="another array"):
        ts.copy(second, target)
    ts.copy(second, target, overwrite=True)
    assert zarr.open_array(target)[:].ravel().tolist() == [4, 5, 6]


@pytest.mark.parametrize("name", ["out.nc", "out.H5", "out.ome.tif", "out.PNG", "out.jpg"])
def test_a_target_is_not_zarr_under_the_name_of_another_format(tmp_path, name):
    path = day(tmp_path / "a.nc")
    with pytest.raises(NotImplementedError, match="only read"):
        ts.copy(path, tmp_path / name)
    assert not (tmp_path / name).exists()
    ts.copy(path, tmp_path / name, format="zarr3")
    assert ts.diff(path, tmp_path / name)["equal"]


def test_a_name_that_leads_out_of_the_target_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[".."] = [1]
    with pytest.raises(ValueError, match="no member of that name"):
        ts.copy(tmp_path / "a.h5", tmp_path / "a.zarr")


def test_a_file_with_strings_loads(tmp_path):
    loaded = ts.load(day(tmp_path / "a.nc"))
    assert loaded["note"].tolist() == ["", "é", "b"] and loaded["other"].tolist() == [4, 5, 6]
    assert ts.load(tmp_path / "a.nc", slices={"note": np.s_[1:]})["note"].tolist() == ["é", "b"]


def test_an_open_file_is_not_taken_for_a_list_of_lines(scan):
    with scan.open("rb") as file, pytest.raises(TypeError, match="give its path"):
        xr.open_dataset(file, engine="tensorlith")
