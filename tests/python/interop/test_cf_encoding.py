"""xarray's variables are stored in the array's encoding and order, as xarray then reads them."""

import dask
import numpy as np
import pandas as pd
import pytest
import tensorlith as tl
import tensorlith.dask
import xarray as xr
import zarr

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

ENCODING = {
    "time": {"units": "hours since 1990-01-01", "dtype": "i4"},
    "packed": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 10, "_FillValue": -32768},
    "masked": {"dtype": "f4", "_FillValue": -9999.0},
    "count": {"dtype": "i1", "missing_value": -1},
    "seen": {"units": "nanoseconds since 1970-01-01", "dtype": "i8"},
    "day": {"units": "days since 2000-01-01", "dtype": "f8"},
    "lag": {"units": "milliseconds", "dtype": "i8"},
}


def dataset():
    time = pd.date_range("2000-01-01", periods=4, freq="6h", unit="s")
    grid = np.arange(16.0).reshape(4, 2, 2)
    grid[3, 0, 1] = np.nan
    seen = time.as_unit("ns").values + np.timedelta64(1, "ns")
    seen[2] = "NaT"
    variables = {name: (("time", "y", "x"), grid) for name in ("packed", "masked", "count")}
    lag = (time - time[0]).as_unit("ns")
    variables |= {"seen": ("time", seen), "day": ("time", time), "lag": ("time", lag)}
    return xr.Dataset(variables, {"time": time, "y": [10, 20]})


def stored(path, data, zarr_format=3, encoding=ENCODING):
    data.to_zarr(path, encoding=encoding, zarr_format=zarr_format)
    return tl.open_group(path).result()


def assert_same_numbers(path, reference):
    for name, array in zarr.open_group(reference).arrays():
        np.testing.assert_array_equal(zarr.open_array(path / name)[...], array[...], name)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_appending(tmp_path, zarr_format):
    data = dataset()
    stored(tmp_path / "whole", data, zarr_format)
    group = stored(tmp_path / "a", data.isel(time=[0]), zarr_format)
    for step in (data.isel(time=1).transpose(), data.isel(time=[2, 3]).transpose("x", "time", "y")):
        group.append(step, dim=0 if step.time.ndim else "time")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "a", decode_timedelta=True), data)
    assert_same_numbers(tmp_path / "a", tmp_path / "whole")


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("decoding", [{}, {"decode_coords": "all"}, {"decode_cf": False}])
def test_bounds_are_counted_as_their_times(tmp_path, calendar, decoding):
    def day(number):
        attrs = {"units": f"days since 2000-01-0{number}", "calendar": calendar}
        data = xr.Dataset(
            {"edges": (("time", "nv"), [[0.0, 1]]), "span": ("nv", [1.0 - number, 30 - number])},
            {
                "time": ("time", [0.5], attrs | {"bounds": "edges"}),
                "month": ((), 15.0 - number, attrs | {"bounds": "span"}),
            },
        )
        data.to_netcdf(tmp_path / f"{number}.nc")
        return tmp_path / f"{number}.nc"

    tl.copy(day(1), tmp_path / "a.zarr")
    group = tl.open_group(tmp_path / "a.zarr").result()
    group.append(xr.load_dataset(day(3), **decoding), dim="time")
    assert "units" not in group["edges"].attrs
    assert group["time"].np[:].tolist() == [0.5, 2.5]
    assert group["edges"].np[:].tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_writing(tmp_path, zarr_format):
    data = dataset()
    stored(tmp_path / "whole", data, zarr_format)
    stored(tmp_path / "a", data.isel(time=[0] * 4), zarr_format)
    for name in ENCODING:
        array, source = tl.open(tmp_path / "a" / name).result(), data[name].transpose()
        array[1] = source.isel(time=1)
        array.np[2:3] = source.variable.isel(time=[2])
        with dask.config.set(scheduler="synchronous"):
            tensorlith.dask.to_store(source.isel(time=[3]).chunk(1), array[3:])
    assert_same_numbers(tmp_path / "a", tmp_path / "whole")


def test_variables_that_were_not_decoded(tmp_path):
    data = dataset()
    other = {
        "time": {"units": "minutes since 2000-01-01"},
        "packed": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": 99},
    }
    stored(tmp_path / "same", data)
    stored(tmp_path / "other", data, encoding=other)
    group = stored(tmp_path / "a", data.isel(time=[0]))
    for name, steps in ("same", [1]), ("other", [2, 3]):
        raw = xr.open_zarr(tmp_path / name, decode_cf=False).isel(time=steps)
        group.append({key: raw[key] for key in ENCODING}, dim="time")
    assert_same_numbers(tmp_path / "a", tmp_path / "same")


def test_what_the_encoding_cannot_hold_is_refused(path):
    group = stored(path, dataset())
    group.create_array("plain", dtype="i8", shape=[4])
    group.create_array("coarse", dtype="f4", shape=[4], attrs={"units": "days since 1850-01-01"})
    for name, value, message in [
        ("coarse", np.datetime64("2000-01-01T01"), "time 2000-01-01T01.*float32 cannot hold as"),
        ("time", np.datetime64("2000-01-01T00:30"), "cannot hold"),
        ("time", np.datetime64("NaT", "s"), "cannot hold"),
        ("time", np.timedelta64(1, "h"), "Cannot store times"),
        ("lag", np.timedelta64(1, "us"), "cannot hold"),
        ("packed", 1e6, "cannot hold"),
        ("packed", -32768 * 0.25 + 10, "marker of missing data"),
        ("count", 0.5, "cannot hold"),
        ("plain", np.nan, "cannot hold"),
        ("plain", np.datetime64("2000-01-01"), "Cannot convert"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            group[name][0] = xr.DataArray(value)
    with (
        pytest.raises(ValueError, match="no whole numbers"),
        pytest.warns(UserWarning, match="faithfully"),
    ):
        group["time"][0] = xr.DataArray(np.datetime64("2020-01-01T00:00:00.000000001"))


def test_unsigned_numbers_in_a_signed_type(path):
    array = tl.create(path, dtype="i1", shape=[1]).result()
    array.attrs["_Unsigned"] = "true"
    array[...] = xr.DataArray([200])
    assert array.np[0] == -56


def test_dimensions_pair_up_by_name():
    domain = tl.IndexDomain(shape=[2, 2], labels=["y", "x"])
    array = tl.create("memory://", dtype="i8", domain=domain).result()
    array[...] = xr.DataArray([1, 2], dims="y")
    assert array.np[...].tolist() == [[1, 1], [2, 2]]
    array[...] = xr.DataArray([[1, 2], [3, 4]], dims=["row", "x"])
    assert array.np[...].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"dimensions \('x', 'row'\), but the array has"):
        array[...] = xr.DataArray([[1, 2], [3, 4]], dims=["x", "row"])
    grown = array.append(tl.array([[5, 7], [6, 8]]).label["x", "y"], "y").result()
    assert grown.np[2:].tolist() == [[5, 6], [7, 8]]


def with_fixed_variables():
    height = np.array([[1, np.nan], [3, 4]])
    return dataset().assign(height=(("y", "x"), height), crs=0, site=("y", ["a", "b"]))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:The data type")
def test_variables_without_the_dimension_stay(path, zarr_format):
    data = with_fixed_variables().assign_coords(x=[0.1, 0.2])
    group = stored(path, data.isel(time=[0]), zarr_format, ENCODING | {"x": {"dtype": "f4"}})
    group.append(data.isel(time=[1, 2]).transpose(), dim="time")
    group = tl.open_group(path, write=True).result()
    group.append(data.isel(time=3).assign_coords(unstored=5), dim="time")
    expected = data.assign_coords(x=data.x.astype("f4"))
    xr.testing.assert_equal(xr.open_zarr(path, decode_timedelta=True), expected)


def test_a_dataset_that_does_not_continue_the_group_is_refused(path):
    data = with_fixed_variables()
    group = stored(path, data.isel(time=[0]), 2)
    step = data.isel(time=[1])
    flipped = step.drop_vars(["height", "site"]).isel(y=[1, 0])
    for source, message in [
        (flipped, "'y' differs"),
        ({name: flipped[name] for name in ENCODING}, "'y' differs"),
        ({"packed": step.packed, "count": flipped["count"]}, "'y' differs"),
        (step.assign_coords(y=[10.5, 20]), "'y' differs"),
        (step.assign(height=step.height.fillna(2)), "'height' differs"),
        (step.drop_vars(["lag", "day"]), "lacks 'day', 'lag'"),
        (step.drop_vars("time"), "lacks 'time'"),
        (step.assign_coords(time=[np.datetime64("2000-01-01T06:30")]), "T06:30.* as hours since"),
        (step.assign(masked=step.masked + 0.1), "`astype`.*\nWhile appending to 'masked'"),
    ]:
        with pytest.raises(ValueError, match=message):
            group.append(source, dim="time")
    with pytest.raises(ValueError, match="No array of the group has the dimension 'tiem'"):
        group.append(step, dim="tiem")
    assert xr.open_zarr(path, decode_timedelta=True).sizes["time"] == 1
