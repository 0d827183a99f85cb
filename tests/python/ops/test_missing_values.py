"""What is missing stays missing, and what is real stays real, in copies and pyramids."""

import json

import numpy as np
import pytest
import tensorlith as tl
import tifffile
import xarray as xr
from support import create

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

NAN = np.nan


def variable(path, values, version=3, attrs=None, **encoding):
    data = xr.Dataset({"v": (["y", "x"][-np.ndim(values) :], values, attrs)})
    data.to_zarr(path, zarr_format=version, encoding={"v": encoding})
    return path


def decoded(path):
    return xr.open_zarr(path, chunks=None, consolidated=False).v.values


@pytest.mark.parametrize(("old", "new"), [(2, 2), (2, 3), (3, 2), (3, 3)])
@pytest.mark.parametrize(
    ("encoding", "dtype"),
    [
        ({"_FillValue": 1e20}, "float32"),
        ({"missing_value": 1e20, "_FillValue": None}, "float32"),
        ({"_FillValue": 1e20}, "float16"),
        ({"_FillValue": -9999.0}, "uint8"),
        ({"_FillValue": NAN}, "int16"),
        ({"missing_value": 1e20, "_FillValue": None, "dtype": "float32"}, "float64"),
    ],
)
def test_markers_follow_the_type(tmp_path, old, new, encoding, dtype):
    values = np.array([0, NAN, 7, NAN, NAN, NAN])
    source = variable(tmp_path / "a", values, old, chunks=2, **encoding)
    tl.copy(source, tmp_path / "b", format=f"zarr{new}", dtype=dtype, lossy=True)
    np.testing.assert_array_equal(decoded(tmp_path / "b"), values)


@pytest.mark.parametrize(
    ("values", "marker", "dtype", "expected", "changed"),
    [
        ([255, 300, 0, NAN], -9999.0, "uint8", [254, 254, 0, NAN], 3),
        ([-0.6, -1.4, NAN], -1.0, "int8", [0, -2, NAN], 2),
        ([1 + 5e-8, 1 - 1e-9, NAN], 1.0, "float32", [1 + 2**-23, 1 - 2**-24, NAN], 2),
    ],
)
def test_a_real_value_never_becomes_the_marker(tmp_path, values, marker, dtype, expected, changed):
    source = variable(tmp_path / "a", np.array(values), _FillValue=marker)
    report = tl.copy(source, tmp_path / "b", dtype=dtype, lossy=True)
    np.testing.assert_array_equal(decoded(tmp_path / "b"), expected)
    assert f"{changed} of the values changed" in report["warnings"][-1]


def test_absent_chunks_of_real_values_stay_real(tmp_path):
    attrs = {"_FillValue": -9999}
    array = create(tmp_path / "a", [4], [2], dtype="int16", fill_value=255)
    array.attrs.update(attrs)
    array[:2] = [-9999, 1]
    tl.copy(tmp_path / "a", tmp_path / "b", dtype="uint8", lossy=True)
    copied = tl.open(tmp_path / "b").result()
    assert (copied.read().result() == copied.attrs["_FillValue"]).tolist() == [1, 0, 0, 0]


def test_an_exact_copy_drops_a_marker_that_no_value_can_equal(tmp_path):
    source = variable(tmp_path / "a", np.array([0.0, 255]), missing_value=-9999, _FillValue=None)
    warnings = tl.copy(source, tmp_path / "b", dtype="uint8")["warnings"]
    assert '"missing_value" does not fit' in warnings[0]
    assert decoded(tmp_path / "b").tolist() == [0, 255]


def converted(tmp_path, values, attrs, **options):
    array = create(tmp_path / "a", values.shape, values.shape, dtype=values.dtype)
    array[...] = values
    array.attrs.update(attrs)
    tl.copy(tmp_path / "a", tmp_path / "b", **options)
    copied = tl.open(tmp_path / "b").result()
    return copied.read().result().tolist(), dict(copied.attrs)


def test_an_exact_copy_rounds_the_valid_range_inwards(tmp_path):
    attrs = {"valid_range": [0.4, 1e9], "valid_max": 9.6}
    _, attrs = converted(tmp_path, np.array([0.0, 1, 10]), attrs, dtype="uint8")
    assert attrs == {"valid_range": [1, 255], "valid_max": 9}


def test_an_exact_copy_rounds_bounds_of_floats_inwards(tmp_path):
    attrs = {"valid_range": [-0.1, 0.1], "valid_max": -0.7, "valid_min": 0.7}
    _, new = converted(tmp_path, np.zeros(1), attrs, dtype="float32")
    low, high = new["valid_range"]
    for inwards in low + 0.1, 0.1 - high, -0.7 - new["valid_max"], new["valid_min"] - 0.7:
        assert 0 < inwards < 1e-7


def test_a_value_that_is_clamped_into_the_valid_range_becomes_a_marker(tmp_path):
    attrs = {"valid_min": 0, "missing_value": [99, -1]}
    values, attrs = converted(tmp_path, np.int16([-5, 0, -1]), attrs, dtype="uint8", lossy=True)
    assert attrs == {"valid_min": 0, "missing_value": [99, 255]}
    assert values == [255, 0, 255]


@pytest.mark.parametrize(
    ("attrs", "message"),
    [({"valid_min": 0}, "-5 is missing, but as uint8"), ({"_Unsigned": "true"}, "_Unsigned")],
)
def test_a_meaning_that_cannot_be_kept_is_an_error(tmp_path, attrs, message):
    with pytest.raises(ValueError, match=message):
        converted(tmp_path, np.int16([-5, 0]), attrs, dtype="uint8", lossy=True)


@pytest.mark.parametrize("version", [2, 3])
def test_a_codec_may_not_round_a_marker(tmp_path, version):
    rounding = {"name": "bitround", "configuration": {"keepbits": 3}}
    options = {"format": "zarr3", "codec": {"codecs": [rounding]}, "lossy": True}
    values = np.array([1, NAN])
    with pytest.raises(ValueError, match="marks missing values"):
        tl.copy(
            variable(tmp_path / "a", values, version, _FillValue=-9999), tmp_path / "b", **options
        )
    tl.copy(variable(tmp_path / "c", values, version), tmp_path / "d", **options)
    np.testing.assert_array_equal(tl.open(tmp_path / "d/v").result(), values)


@pytest.mark.parametrize("version", [2, 3])
def test_a_marker_passes_through_n5(tmp_path, version):
    values = np.array([0, NAN, 7])
    tl.copy(variable(tmp_path / "a", values, version, _FillValue=-9.5), tmp_path / "b.n5")
    np.testing.assert_array_equal(xr.open_dataset(tmp_path / "b.n5").v, values)
    tl.copy(tmp_path / "b.n5", tmp_path / "c", format=f"zarr{version}")
    np.testing.assert_array_equal(decoded(tmp_path / "c"), values)


def test_a_file_has_no_place_for_a_marker(tmp_path):
    source = variable(tmp_path / "a", np.array([0, NAN]), 2, _FillValue=-9.5)
    warnings = tl.copy(source / "v", tmp_path / "b.npy")["warnings"]
    assert "The fill value no longer marks missing values" in warnings


@pytest.mark.parametrize("version", [2, 3])
def test_the_no_data_of_a_geotiff(tmp_path, version):
    values = np.int16([[5, -9999], [0, 1]])
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999")])
    tl.copy(tmp_path / "a.tif", tmp_path / "b", format=f"zarr{version}")
    assert tl.open(tmp_path / "b").result().fill_value == -9999
    got = xr.open_dataarray(tmp_path / "b", engine="tensorlith")
    np.testing.assert_array_equal(got[..., 0], [[5, NAN], [0, 1]])


@pytest.mark.parametrize(("no_data", "version", "expected"), [(-1, 2, -1), (None, 3, NAN)])
def test_the_no_data_of_gdal_in_zarr3(tmp_path, no_data, version, expected):
    group = tl.open_group(tmp_path / "a", create=True).result()
    domain = tl.IndexDomain(shape=[2, 2], labels=["Y", "X"])
    group.create_array("v", dtype="float32", domain=domain, attrs={"_CRS": {"wkt": ""}})
    key = tmp_path / "a/v/zarr.json"
    key.write_text(json.dumps(json.loads(key.read_text()) | {"fill_value": no_data}))
    tl.copy(tmp_path / "a", tmp_path / "b", format=f"zarr{version}")
    copied = tl.open(tmp_path / "b/v").result()
    np.testing.assert_equal(copied.fill_value, expected)
    np.testing.assert_array_equal(copied, tl.open(tmp_path / "a/v").result())


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("target", ["ome-0.4", "ome-0.5"])
def test_no_level_of_a_pyramid_mixes_a_marker_with_real_values(tmp_path, version, target):
    values = np.full((8, 8), 20.0)
    values[:4, :4] = values[7, 7] = NAN
    encoding = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -9999}
    source = variable(tmp_path / "a", values, version, **encoding) / "v"
    assert tl.pyramid(source, tmp_path / "b", format=target, levels=3)["method"] == "mean"
    for level, expected in ("0", values), ("2", [[NAN, 20], [20, 20]]):
        got = xr.open_dataarray(tmp_path / "b" / level, engine="tensorlith")
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(("version", "marker"), [(2, 0.0), (2, NAN), (3, NAN)])
def test_a_usual_fill_value_leaves_the_mean(tmp_path, version, marker):
    source = variable(tmp_path / "a", np.ones((8, 8)), version, _FillValue=marker) / "v"
    assert tl.pyramid(source, tmp_path / "b")["method"] == "mean"
