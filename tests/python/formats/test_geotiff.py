"""GeoTIFFs that GDAL writes, copied to Zarr and read by rioxarray."""

import numpy as np
import pytest
import tensorlith as tl
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

rioxarray = pytest.importorskip("rioxarray")
rasterio = pytest.importorskip("rasterio")
warp = pytest.importorskip("rasterio.warp")
Affine = rasterio.Affine
NORTH_UP = Affine(10, 0, 5e5, 0, -20, 6e5)


def write(file, crs="EPSG:32633", transform=NORTH_UP, tags=None, **options):
    values = np.arange(2 * 40 * 30, dtype="f4").reshape(2, 40, 30)
    values[:, :3] = -9999
    shape = {"count": 2, "height": 40, "width": 30, "dtype": "float32", "nodata": -9999}
    with rasterio.open(file, "w", crs=crs, transform=transform, **shape, **options) as raster:
        raster.write(values)
        raster.update_tags(**tags or {})
    with rioxarray.open_rasterio(file, masked=True) as theirs:
        return theirs.load()


def copied(source, folder, **options):
    tl.open_group(f"{folder}|{options.get('format', 'zarr3')}", create=True).result()
    tl.copy(source, folder / "v", **options)
    return xr.open_zarr(folder, consolidated=False, chunks=None)["v"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crs": "EPSG:4326", "transform": Affine(0.1, 0, 5, 0, -0.1, 50), "driver": "COG"},
        {"transform": Affine(8, 5, 5e5, 10, -17, 6e5), "interleave": "band"},
        {"tags": {"AREA_OR_POINT": "Point"}, "endianness": "big"},
        {"crs": "EPSG:32633+5773"},
        {"crs": "EPSG:4979"},
    ],
)
@pytest.mark.parametrize("version", [2, 3])
def test_a_copy_lies_where_the_geotiff_does(tmp_path, options, version):
    theirs = write(tmp_path / "a.tif", **options)
    ours = copied(tmp_path / "a.tif", tmp_path / "b", format=f"zarr{version}")
    assert ours.rio.crs == theirs.rio.crs
    assert ours.rio.transform().almost_equals(theirs.rio.transform())
    assert ours.rio.encoded_nodata == theirs.rio.encoded_nodata == -9999
    assert_array_equal(ours.transpose(*theirs.dims), theirs)


@pytest.mark.parametrize(
    "crs",
    [
        "+proj=sinu +R=6371007.181",
        "+proj=aea +lat_0=23 +lon_0=-96 +lat_1=29 +lat_2=45 +datum=NAD83",
        "+proj=lcc +lat_0=39 +lon_0=-9 +lat_1=33 +lat_2=45 +x_0=300 +datum=WGS84 +units=us-ft",
        "+proj=lcc +lat_0=39 +lat_1=39 +lon_0=5 +k_0=0.99 +ellps=GRS80",
        "+proj=tmerc +lon_0=11 +k=0.9 +y_0=50 +ellps=bessel +towgs84=598,73,418",
        "+proj=stere +lat_0=-90 +lat_ts=-72 +lon_0=10 +datum=WGS84",
        "+proj=stere +lat_0=90 +k=0.99 +lon_0=10 +datum=WGS84",
        "+proj=laea +lat_0=50 +lon_0=12 +x_0=4000 +datum=WGS84",
        "+proj=merc +lat_ts=20 +lon_0=3 +datum=WGS84",
        "+proj=utm +zone=5 +south +ellps=intl",
        "+proj=moll +lon_0=7 +datum=WGS84",
    ],
)
def test_systems_without_a_code(tmp_path, crs):
    theirs = write(tmp_path / "a.tif", crs)
    ours = copied(tmp_path / "a.tif", tmp_path / "b")
    places = [warp.transform(a.rio.crs, 4326, [5e5], [6e5]) for a in (ours, theirs)]
    assert_allclose(*places, atol=1e-9, rtol=0)
    assert "geotiff:keys" in ours.attrs


def test_the_transform_follows_crops(tmp_path):
    theirs = write(file := tmp_path / "a.tif")
    expected = theirs[:, 5:30:2, 7:].rio.transform(recalc=True)
    assert copied(file, tmp_path / "b", select="y=5:30:2,x=7:").rio.transform() == expected
    view = tl.open(file).result()[5:30:2, 7:]
    assert copied(view, tmp_path / "c").rio.transform() == expected
    tl.pyramid(file, tmp_path / "d", levels=2)
    assert Affine(*tl.open(tmp_path / "d/0").result().attrs["spatial:transform"]) == NORTH_UP
    assert "spatial:transform" not in tl.open(tmp_path / "d/1").result().attrs


def test_scales_and_offsets_go_with_a_copy(tmp_path):
    write(file := tmp_path / "a.tif")
    with rasterio.open(file, "r+") as raster:
        raster.scales, raster.offsets = (0.25, 0.25), (-3, -3)
    with rioxarray.open_rasterio(file, mask_and_scale=True) as theirs:
        assert_array_equal(copied(file, tmp_path / "b").transpose(*theirs.dims), theirs)
        assert tl.stats(file)["max"] == theirs.max()

    with rasterio.open(file, "r+") as raster:
        raster.offsets = (0, 7)
    attrs = tl.open(file).result().attrs
    assert (attrs["scales"], attrs["offsets"]) == ([0.25, 0.25], [0, 7])
    assert "scale_factor" not in attrs
    assert copied(file, tmp_path / "c", select="band=1:").attrs["offsets"] == [7]


def test_a_copy_warns_of_a_system_that_it_cannot_spell(tmp_path):
    write(tmp_path / "a.tif", "+proj=tmerc +lon_0=11 +datum=WGS84")
    assert not tl.copy(tmp_path / "a.tif", tmp_path / "a")["warnings"]
    write(tmp_path / "b.tif", "+proj=nzmg +lat_0=-40 +lon_0=170 +datum=WGS84")
    with pytest.warns(tl.ConversionWarning, match="coordinate system is kept only"):
        tl.copy(tmp_path / "b.tif", tmp_path / "b")
