"""The axes of images: in a selection, an append, and a pyramid of a source without labels."""

import warnings

import numpy as np
import ome_zarr_models.v04
import ome_zarr_models.v05
import pytest
import tensorlith as tl
import tifffile
import zarr
from support import ramp

VALUES = ramp(2, 3, 6, 8, 8)
WINDOW = {"min": 0, "max": 9, "start": 0, "end": 9}


@pytest.fixture(params=["0.4", "0.5"])
def version(request):
    return request.param


def image(tmp_path, version, levels):
    path = tmp_path / "image.zarr"
    np.save(tmp_path / "a.npy", VALUES)
    options = {"axes": "tczyx", "voxel_size": "4um,0.5um,0.5um", "levels": levels}
    tl.pyramid(tmp_path / "a.npy", path, format=f"ome-{version}", **options)
    channels = [{"label": label, "color": "FF0000", "window": WINDOW} for label in "rgb"]
    omero = {"omero": {"channels": channels, "rdefs": {"defaultT": 1, "defaultZ": 5}}}
    attrs = tl.open_group(path).result().attrs
    attrs.update(omero if version == "0.4" else {"ome": attrs["ome"] | omero})
    return path


def validated(path, version):
    """The metadata, once ome-zarr-models has accepted it and the arrays."""
    models = ome_zarr_models.v04 if version == "0.4" else ome_zarr_models.v05
    group = zarr.open_group(path, mode="r")
    with warnings.catch_warnings(action="error"):
        models.Image.from_zarr(group)
    return group.attrs.get("ome", group.attrs)


def labels(ome):
    return [channel.get("label") for channel in ome["omero"]["channels"]]


def test_an_index_drops_its_axis_from_every_level(tmp_path, version):
    tl.copy(image(tmp_path, version, 2), tmp_path / "b", select="c=1,t=0,z=1::2")
    ome = validated(tmp_path / "b", version)
    (scales,) = ome["multiscales"]
    assert [axis["name"] for axis in scales["axes"]] == ["z", "y", "x"]
    scale, translation = scales["datasets"][1]["coordinateTransformations"]
    assert (scale["scale"], translation["translation"]) == ([8, 1, 1], [4, 0.25, 0.25])
    assert (labels(ome), ome["omero"]["rdefs"]) == (["g"], {"defaultT": 0, "defaultZ": 2})
    np.testing.assert_array_equal(zarr.load(tmp_path / "b/0"), VALUES[0, 1, 1::2])


@pytest.mark.parametrize("target", ["0.4", "0.5"])
def test_a_crop_stays_where_it_was(tmp_path, version, target):
    options = {"select": "c=::-2,y=3:,x=-3::2", "format": "zarr2" if target == "0.4" else "zarr3"}
    tl.copy(image(tmp_path, version, 1), tmp_path / "b", **options)
    ome = validated(tmp_path / "b", target)
    scale, translation = ome["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert scale["scale"] == [1, 1, 4, 0.5, 1]
    assert translation["translation"] == [0, 0, 0, 1.5, 2.5]
    assert labels(ome) == ["b", "r"]


@pytest.mark.parametrize(
    ("levels", "select", "message"),
    [(1, "z=0,y=0", "two axes of space"), (1, "z=::-1", "reversed")],
)
def test_a_selection_that_gives_no_image(tmp_path, levels, select, message):
    with pytest.raises(ValueError, match=message):
        tl.copy(image(tmp_path, "0.5", levels), tmp_path / "b", select=select)
    assert not (tmp_path / "b").exists()


def test_channels_follow_an_append_and_a_resize(tmp_path, version):
    path = image(tmp_path, version, 2)
    group = tl.open_group(path).result()
    group.append({"0": VALUES[:, :1], "1": VALUES[:, :1, :, :4, :4]}, dim=1)
    assert labels(validated(path, version)) == ["r", "g", "b", None]
    for level in "01":
        array = tl.open(path / level).result()
        array.resize(exclusive_max=[5, 2, None, None, None]).result()
    assert labels(validated(path, version)) == ["r", "g"]


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("band=0", [2, 0, 100, 0, -4, 50]),
        ("Y=2:,X=1::3", [6, 0, 100, 0, -4, 42]),
        ("Y=::-1", [2, 0, 100, 0, 4, 26]),
        ("X=3", None),
    ],
)
def test_part_of_a_raster_stays_where_it_was_on_the_map(tmp_path, select, expected):
    domain = tl.IndexDomain(shape=[2, 6, 8], labels=["band", "Y", "X"])
    attrs = {"spatial:dimensions": ["Y", "X"], "spatial:transform": [2, 0, 100, 0, -4, 50]}
    tl.create(tmp_path / "a", dtype="uint8", domain=domain).result().attrs.update(attrs)
    tl.copy(tmp_path / "a", tmp_path / "b", select=select)
    assert tl.open(tmp_path / "b").result().attrs.get("spatial:transform") == expected


def shape_by_axis(report):
    return dict(zip(report["axes"], report["levels"][1]["shape"], strict=True))


@pytest.mark.parametrize("pages", ["z", "c", "t"])
def test_only_axes_say_what_the_pages_of_a_tiff_are(tmp_path, pages):
    tifffile.imwrite(tmp_path / "a.tif", ramp(6, 20, 30))
    with pytest.raises(ValueError, match='Use "axes"'):
        tl.pyramid(tmp_path / "a.tif", tmp_path / "b")
    report = tl.pyramid(tmp_path / "a.tif", tmp_path / "b", axes=f"{pages}yx", levels=2)
    assert shape_by_axis(report) == {pages: 3 if pages == "z" else 6, "y": 10, "x": 15}


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((5, 2, 20, 30), "zcyx"),
        ((2, 5, 2, 20, 30), "tzcyx"),
        ((20, 30, 3), "cyx"),
        ((20, 30), "zyx"),
    ],
)
def test_the_samples_of_a_picture_are_never_its_columns(tmp_path, shape, axes):
    tifffile.imwrite(tmp_path / "a.tif", ramp(*shape))
    with pytest.raises(ValueError, match="y, x and the samples"):
        tl.pyramid(tmp_path / "a.tif", tmp_path / "b", axes=axes)


@pytest.mark.parametrize("dialect", ["imagej", "ome", "shaped"])
@pytest.mark.parametrize(
    ("order", "shape", "pages"),
    [("ZCYX", (6, 2, 8, 8), np.s_[::2]), ("TZYX", (2, 6, 8, 8), np.s_[:6])],
)
def test_the_pages_of_a_hyperstack_are_not_averaged(tmp_path, dialect, order, shape, pages):
    values = ramp(*shape)
    tifffile.imwrite(tmp_path / "a.tif", values, metadata={"axes": order}, **{dialect: True})
    source = f"{tmp_path}/a.tif|tiff"
    for axes in "zyx", "zyxc":
        with pytest.raises(ValueError, match=r"12 pages are a hyperstack with 2 (channels|frames)"):
            tl.pyramid(source, tmp_path / "b", axes=axes)
    tl.pyramid(tl.open(source).result()[pages], tmp_path / "b", axes="zyx")
    np.testing.assert_array_equal(
        zarr.open_array(tmp_path / "b/0"), values.reshape(12, 8, 8)[pages]
    )


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
@pytest.mark.parametrize("shape", [(6, 8, 8), (6, 8, 8, 3)])
def test_a_plain_stack_may_be_space_whatever_its_writer_calls_it(tmp_path, dialect, shape):
    tifffile.imwrite(tmp_path / "a.tif", ramp(*shape).astype("uint8"), **{dialect: True})
    report = tl.pyramid(tmp_path / "a.tif", tmp_path / "b", axes="zyxc"[: len(shape)], levels=2)
    assert shape_by_axis(report)["z"] == 3


@pytest.mark.parametrize("samples", [3, 7])
def test_the_samples_of_a_picture_are_channels(tmp_path, samples):
    options = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", ramp(20, 30, samples), **options)
    report = tl.pyramid(tmp_path / "a.tif", tmp_path / "b", levels=2)
    assert (shape_by_axis(report), report["warnings"]) == ({"c": samples, "y": 10, "x": 15}, [])


@pytest.mark.parametrize("shape", [(3, 20, 30), (6, 20, 30, 1), (6, 20, 30, 3), (9, 2, 20, 30)])
def test_a_short_dimension_is_not_guessed_to_be_space(tmp_path, shape):
    np.save(tmp_path / "a.npy", ramp(*shape))
    with pytest.raises(ValueError, match='Use "axes"'):
        tl.pyramid(tmp_path / "a.npy", tmp_path / "b")
