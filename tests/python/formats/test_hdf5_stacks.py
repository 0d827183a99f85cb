"""Imaris and BigDataViewer files, laid out with h5py as those programs do."""

import h5py
import numpy as np
import ome_zarr_models.v05
import pytest
import tensorlith as tl
import zarr

VALUES = np.random.default_rng(0).integers(0, 65536, [3, 2, 9, 21, 30]).astype("uint16")


def characters(group, encoding="utf-8", **attributes):
    for name, value in attributes.items():
        group.attrs[name] = np.frombuffer(str(value).encode(encoding), "S1")


def write_imaris(path, encoding="utf-8"):
    with h5py.File(path, "w") as file:
        for level, values in enumerate([VALUES, VALUES[..., :20:2, ::2]]):
            for t, c in np.ndindex(3, 2):
                name = f"DataSet/ResolutionLevel {level}/TimePoint {t}/Channel {c}"
                group, (z, y, x) = file.create_group(name), values.shape[2:]
                characters(group, ImageSizeX=x, ImageSizeY=y, ImageSizeZ=z)
                padded = np.pad(values[t, c], [(0, -n % 8) for n in (z, y, x)], constant_values=9)
                group.create_dataset("Data", data=padded, chunks=(4, 8, 8), compression="gzip")
        edges = {"ExtMin0": 100, "ExtMax0": 115, "ExtMin1": 0, "ExtMax1": 10.5}
        image = file.create_group("DataSetInfo/Image")
        characters(image, encoding, Unit="µm", ExtMin2=-18, ExtMax2=0, **edges)
        for c, (name, color) in enumerate([("β-tub", "0.000 1.000 0.000"), ("DAPI", "0 0 1")]):
            channel = file.create_group(f"DataSetInfo/Channel {c}")
            characters(channel, Name=name, Color=color, ColorRange="10.000 900.000")
        times = {f"TimePoint{t + 1}": f"2024-02-29 23:59:{50 + 2.5 * t:06.3f}" for t in range(3)}
        characters(file.create_group("DataSetInfo/TimeInfo"), **times)
    return path


def geometry(attributes):
    datasets = attributes["ome"]["multiscales"][0]["datasets"]
    return [[step[step["type"]] for step in d["coordinateTransformations"]] for d in datasets]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_imaris_has_its_levels_voxels_and_channels(tmp_path, encoding):
    image = tl.open_group(write_imaris(tmp_path / "a.ims", encoding)).result()
    assert list(image) == ["0", "1"]
    np.testing.assert_array_equal(image["0"].np[...], VALUES)
    np.testing.assert_array_equal(image["1"].np[[2, 0], 1, 3], VALUES[[2, 0], 1, 3, :20:2, ::2])
    assert image["1"].attrs["channel_names"] == ["β-tub", "DAPI"]
    assert image["1"].domain.labels == tuple("tczyx")
    units = tl.Unit("2.5s"), None, *map(tl.Unit, ["2µm", "1µm", "1µm"])
    assert image["1"].dimension_units == units
    assert geometry(image.attrs) == [
        [[2.5, 1, 2, 0.5, 0.5], [0, 0, -17, 0.25, 100.25]],
        [[2.5, 1, 2, 1, 1], [0, 0, -17, 0.5, 100.5]],
    ]
    channels = image.attrs["ome"]["omero"]["channels"]
    assert [(c["label"], c["color"], c["window"]["end"]) for c in channels] == [
        ("β-tub", "00FF00", 900),
        ("DAPI", "0000FF", 900),
    ]


@pytest.mark.parametrize("job", [tl.copy, tl.pyramid])
def test_imaris_becomes_ome_zarr(tmp_path, job):
    job(write_imaris(tmp_path / "a.ims"), tmp_path / "b.zarr", select="c=1:,x=4:")
    made = zarr.open_group(tmp_path / "b.zarr")
    ome_zarr_models.v05.Image.from_zarr(made)
    np.testing.assert_array_equal(made["0"], VALUES[:, 1:, ..., 4:])
    assert geometry(made.attrs)[0][1] == [0, 0, -17, 0.25, 102.25]
    assert [c["label"] for c in made.attrs["ome"]["omero"]["channels"]] == ["DAPI"]


def test_a_damaged_imaris_file(tmp_path):
    path = write_imaris(tmp_path / "a.ims")
    with h5py.File(path, "a") as file:
        del file["DataSet/ResolutionLevel 0/TimePoint 2/Channel 1"]
        other = file["DataSet/ResolutionLevel 0/TimePoint 1/Channel 1"]
        del other["Data"]
        other["Data"] = np.zeros([16, 24, 32], "uint8")
    level = tl.open(f"{path}|imaris:0").result()
    np.testing.assert_array_equal(level.np[:, 0], VALUES[:, 0])
    with pytest.raises(Exception, match=r"lacks the dataset .*TimePoint 2/Channel 1"):
        level.np[2, 1]
    with pytest.raises(Exception, match="not those of its level"):
        level.np[1, 1]
    assert "DataSet" in tl.open_group(f"{path}|hdf5:").result()


def write_bdv(folder, tiles=1, data="a.h5", missing="", partitioned=False):
    setups, places = "", ""
    with h5py.File(folder / "a.h5", "w") as file, h5py.File(folder / "part.h5", "w") as part:
        for number, (tile, c) in enumerate(np.ndindex(tiles, 2)):
            file[f"s{number:02}/resolutions"] = [[1.0, 1, 1], [2, 2, 1]]
            for t in range(3):
                name = f"t{t + 5:05}/s{number:02}"
                for level, values in enumerate([VALUES[t, c], VALUES[t, c, :, ::2, ::2]]):
                    (part if partitioned else file).create_dataset(
                        f"{name}/{level}/cells",
                        data=(values + tile).view("int16"),
                        chunks=(4, 8, 8),
                        compression="gzip",
                    )
                if partitioned:
                    file[name] = h5py.ExternalLink("part.h5", name)
            setups += f"""<ViewSetup><id>{number}</id><size>30 21 9</size>
              <voxelSize><unit>micron</unit><size>0.5 0.5 2</size></voxelSize>
              <attributes><channel>{c}</channel><tile>{tile}</tile></attributes></ViewSetup>"""
            places += f"""<ViewRegistration timepoint="5" setup="{number}">
              <ViewTransform><affine>1 0 0 {28 * tile} 0 1 0 0 0 0 1 8</affine></ViewTransform>
              <ViewTransform><affine>1 0 0 0 0 1 0 0 0 0 4 0</affine></ViewTransform>
            </ViewRegistration>"""
    (folder / "a.xml").write_text(
        f"""<?xml version="1.0" encoding="UTF-8"?>
        <SpimData version="0.2"><BasePath type="relative">.</BasePath><SequenceDescription>
          <ImageLoader format="bdv.hdf5"><hdf5 type="relative">{data}</hdf5></ImageLoader>
          <ViewSetups>{setups}<Attributes name="channel">
            <Channel><id>0</id><name>488</name></Channel>
            <Channel><id>1</id><name>561</name></Channel>
          </Attributes></ViewSetups>
          <Timepoints type="range"><first>5</first><last>7</last></Timepoints>
          <MissingViews>{missing}</MissingViews>
        </SequenceDescription><ViewRegistrations>{places}</ViewRegistrations></SpimData>"""
    )
    return folder / "a.xml"


@pytest.mark.parametrize("partitioned", [False, True])
def test_bigdataviewer_has_its_levels_voxels_and_channels(tmp_path, partitioned):
    missing = '<MissingView timepoint="5" setup="0"/>'
    image = tl.open_group(write_bdv(tmp_path, missing=missing, partitioned=partitioned)).result()
    expected = VALUES.copy()
    expected[0, 0] = 0
    assert image["0"].dtype == tl.uint16
    np.testing.assert_array_equal(image["0"].np[...], expected)
    np.testing.assert_array_equal(tl.open(image["1"].spec()).result(), expected[..., ::2, ::2])
    assert geometry(image.attrs) == [
        [[1, 1, 2, 0.5, 0.5], [0, 0, 4, 0, 0]],
        [[1, 1, 2, 1, 1], [0, 0, 4, 0.25, 0.25]],
    ]
    assert [c["label"] for c in image.attrs["ome"]["omero"]["channels"]] == ["488", "561"]


def test_each_tile_is_an_image(tmp_path):
    report = tl.pyramid(write_bdv(tmp_path, tiles=2), tmp_path / "b.zarr")
    assert report["images"] == ["0", "1"]
    tile = zarr.open_group(tmp_path / "b.zarr/1")
    np.testing.assert_array_equal(tile["0"], VALUES + 1)
    assert geometry(tile.attrs)[0][1] == [0, 0, 4, 0, 14]


def test_the_xml_does_not_lead_out_of_its_folder(tmp_path):
    (tmp_path / "in").mkdir()
    write_bdv(tmp_path)
    with pytest.raises(ValueError, match="outside its folder"):
        tl.open_group(write_bdv(tmp_path / "in", data="../a.h5")).result()


def test_opening_an_imaris_file_as_an_array_names_its_levels(tmp_path):
    with pytest.raises(ValueError, match='name one of its levels: "0", "1"'):
        tl.open(write_imaris(tmp_path / "a.ims")).result()
