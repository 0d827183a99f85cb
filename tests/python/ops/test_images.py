"""Images keep their place, channels and labels through `copy` and `pyramid`."""

import json
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ome_zarr_models
import pytest
import tensorlith as tl
import tifffile
import zarr
from images import CELLS, RANDOM, VALUES, channels, geometry, make_image, ome_of

FORMATS = pytest.mark.parametrize("version", ["0.4", "0.5"])
JOBS = pytest.mark.parametrize("job", [tl.copy, tl.pyramid])


@pytest.fixture(autouse=True)
def in_own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def check_image(path, values, cells):
    with warnings.catch_warnings(action="error"):
        model = ome_zarr_models.open_ome_zarr(zarr.open_group(path, mode="r"))
    assert model.labels is not None
    assert ome_of(f"{path}/labels")["labels"] == ["cells"]
    np.testing.assert_array_equal(zarr.load(f"{path}/0"), values)
    np.testing.assert_array_equal(zarr.load(f"{path}/labels/cells/0"), cells)


@FORMATS
def test_a_label_image_takes_after_its_image(version):
    make_image("a", version)
    check_image("a", VALUES, CELLS)
    assert geometry("a/labels/cells") == [[s[1:], t[1:]] for s, t in geometry("a")]
    label = ome_of("a/labels/cells")
    assert (label["multiscales"][0]["type"], label["image-label"]["source"]) == (
        "mode",
        {"image": "../../"},
    )
    other = "ome-0.5" if version == "0.4" else "ome-0.4"
    with pytest.raises(ValueError, match="so its labels cannot be"):
        tl.pyramid(tl.array(CELLS), "a/labels/b", format=other)


def test_label_images_are_listed_once_whoever_comes_first():
    make_image("a")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: tl.pyramid(tl.array(CELLS), f"a/labels/{name}"), "wxyz"))
    tl.pyramid(tl.array(CELLS), "a/labels/x", overwrite=True)
    tl.copy("a/labels/x", "a/labels/copied")
    assert sorted(ome_of("a/labels")["labels"]) == ["cells", "copied", *"wxyz"]


@JOBS
def test_labels_are_not_deleted_with_their_image(job):
    make_image("a")
    tl.pyramid("a/0", "plain")
    with pytest.raises(ValueError, match=r"labels/cells.* would be deleted"):
        job("plain", "a", overwrite=True)
    np.testing.assert_array_equal(zarr.load("a/labels/cells/0"), CELLS)
    job(make_image("b"), "a", overwrite=True)


@FORMATS
@JOBS
def test_a_crop_keeps_place_channels_and_labels(job, version):
    job(make_image("a", version), "b", select="c=::2,y=8:,x=5:-4")
    check_image("b", VALUES[::2, :, 8:, 5:-4], CELLS[:, 8:, 5:-4])
    assert geometry("b")[0] == [[1, 4, 0.5, 0.5], [0, 8, 104, 202.5]]
    assert geometry("b/labels/cells") == [[s[1:], t[1:]] for s, t in geometry("b")]
    assert channels("b") == ["a", "c"]
    assert ome_of("b")["omero"]["channels"][1]["window"]["end"] == 900


@pytest.mark.parametrize("seed", range(4))
def test_every_voxel_of_a_copied_level_stays_in_its_place(seed):
    random = np.random.default_rng(seed)
    start, step = random.integers(0, 20, 2), random.integers(1, 4, 2)
    select = f"y={start[0]}:23:{step[0]},x={start[1] - 32}::{step[1]}"
    tl.copy(make_image("a"), "b", select=select)
    for level, (old, new) in enumerate(zip(geometry("a"), geometry("b"), strict=True)):
        made = zarr.load(f"b/{level}")
        places = [new[1][d] + new[0][d] * np.arange(made.shape[d]) for d in (2, 3)]
        y, x = ((places[d - 2] - old[1][d]) / old[0][d] for d in (2, 3))
        assert abs(places[0][0] - (100 + start[0] / 2)) <= old[0][2] / 2
        np.testing.assert_array_equal(x, x.round())
        expected = zarr.load(f"a/{level}")[:, :, y.astype(int)][..., x.astype(int)]
        np.testing.assert_array_equal(made, expected)


@JOBS
def test_views_of_a_level_know_their_image(job):
    level = tl.open(f"{make_image('a')}/1").result()
    job(level[[2, 0], :, 2:6].T.astype("float32"), "b.ome.zarr")
    assert geometry("b.ome.zarr")[0] == [[1, 4, 1, 1], [0, 8, 102.25, 200.25]]
    assert channels("b.ome.zarr") == ["c", "a"]
    job(tl.downsample(level, [1, 1, 2, 2], "mean")[1], "c.ome.zarr")
    assert geometry("c.ome.zarr")[0] == [[4, 2, 2], [8, 100.75, 200.75]]
    assert channels("c.ome.zarr") == ["b"]


@JOBS
def test_a_plate(job):
    plate = {
        "version": "0.4",
        "rows": [{"name": "A"}],
        "columns": [{"name": "1"}, {"name": "2"}],
        "wells": [{"path": f"A/{n + 1}", "rowIndex": 0, "columnIndex": n} for n in range(2)],
    }
    root = zarr.create_group("p", zarr_format=2, attributes={"plate": plate})
    for well in "A/1", "A/2":
        root.create_group(well, attributes={"well": {"version": "0.4", "images": [{"path": "0"}]}})
        make_image(f"p/{well}/0", "0.4")
    job("p", "q", select="c=1,x=16:", format="zarr3" if job is tl.copy else "ome-0.5")
    made = ome_zarr_models.open_ome_zarr(zarr.open_group("q", mode="r"))
    assert (type(made).__name__, made.ome_zarr_version) == ("HCS", "0.5")
    check_image("q/A/2/0", VALUES[1, ..., 16:], CELLS[..., 16:])
    assert (channels("q/A/1/0"), geometry("q/A/1/0")[0][1]) == (["b"], [8, 100, 208])
    with pytest.raises(ValueError, match="would be deleted"):
        job("p/A/1/0/0", "q", overwrite=True)


@JOBS
def test_to_n5_and_back(job):
    with warnings.catch_warnings(action="ignore"):
        job(make_image("a"), "b.n5")
    with open("b.n5/attributes.json") as file:
        group = json.load(file)
    assert (group["axes"], group["resolution"]) == (list("xyzc"), [0.5, 0.5, 4, 1])
    assert group["downsamplingFactors"] == [[1, 1, 1, 1], [2, 2, 1, 1], [4, 4, 1, 1]]
    np.testing.assert_array_equal(tl.open("b.n5/s1").result(), zarr.load("a/1").T)
    job("b.n5", "c.ome.zarr")
    assert (geometry("c.ome.zarr"), channels("c.ome.zarr")) == (geometry("a"), list("abc"))
    np.testing.assert_array_equal(zarr.load("c.ome.zarr/2"), zarr.load("a/2"))
    if job is tl.copy:
        check_image("c.ome.zarr", VALUES, CELLS)


def test_n5_as_the_viewer_writes_it():
    tl.open_group("a.n5|n5:", create=True).result()
    for level, factor in enumerate([1, 2]):
        array = tl.create(f"a.n5/s{level}|n5:", dtype="uint8", shape=[8 // factor, 8 // factor, 6])
        array.result().attrs.update(
            pixelResolution={"dimensions": [4, 4, 40], "unit": "nm"},
            downsamplingFactors=[factor, factor, 1],
        )
    with pytest.warns(tl.ConversionWarning, match='taken as "xyz"'):
        tl.copy("a.n5", "b.ome.zarr")
    assert geometry("b.ome.zarr") == [[[40, 4, 4], [0, 0, 0]], [[40, 8, 8], [0, 2, 2]]]


@JOBS
def test_to_a_volume_and_back(job):
    with pytest.warns(tl.ConversionWarning):
        job(make_image("a"), "b.precomputed", select="x=8:")
    assert tl.open("b.precomputed").result().domain.origin == (408, 200, 2, 0)
    job("b.precomputed", "c.ome.zarr")
    assert geometry("c.ome.zarr")[:2] == [
        [[1, 4000, 500, 500], [0, 8000, 100_000, 204_000]],
        [[1, 4000, 1000, 1000], [0, 8000, 100_250, 204_250]],
    ]
    np.testing.assert_array_equal(zarr.load("c.ome.zarr/1"), zarr.load("a/1")[..., 4:])


@pytest.mark.parametrize(("dtype", "marker"), [("float32", np.nan), ("int16", -999), ("f8", 1e20)])
@pytest.mark.parametrize(("method", "memory"), [("mean", "1M"), ("max", None)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_missing_values_are_left_out(dtype, marker, method, memory):
    level = RANDOM.integers(-50, 50, [512, 512]).astype("f8")
    level[RANDOM.random(level.shape) < 0.6] = level[:8, :8] = np.nan
    source = zarr.create_array("a", data=np.nan_to_num(level, nan=marker).astype(dtype))
    if not np.isnan(marker):
        source.attrs["_FillValue"] = marker
    tl.pyramid("a", "b", method=method, chunks=64, memory=memory)
    for index in 1, 2, 3:
        windows = level.reshape(len(level) // 2, 2, -1, 2)
        level = (np.nanmean if method == "mean" else np.nanmax)(windows, axis=(1, 3))
        level = level.round() if dtype == "int16" else level
        np.testing.assert_allclose(
            zarr.load(f"b/{index}"), np.nan_to_num(level, nan=marker), atol=1e-4
        )


@JOBS
def test_an_ozx_file_has_its_metadata_first(job, monkeypatch, tmp_path):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    job(make_image("a", "0.4"), "b.ozx", chunks="1,2,8,8")
    assert not list((tmp_path / "temporary").iterdir())
    with zipfile.ZipFile("b.ozx") as archive:
        entries, comment = archive.infolist(), json.loads(archive.comment)
        archive.extractall("b")
    first = [entry.filename for entry in entries if entry.filename.endswith("zarr.json")]
    assert [entry.filename for entry in entries[: len(first)]] == first
    assert first == sorted(first, key=lambda name: name.count("/"))
    assert entries == sorted(entries, key=lambda entry: entry.header_offset)
    assert {entry.compress_type for entry in entries} == {zipfile.ZIP_STORED}
    assert comment == {
        "ome": {"version": "0.5", "zipFile": {"centralDirectory": {"jsonFirst": True}}}
    }
    with open("b.ozx", "rb") as file:
        assert b"PK\x06\x06" in file.read()[-256:]
    check_image("b", VALUES, CELLS)
    assert tl.diff("b.ozx", "b")["equal"]
    assert zarr.open_array("b/0").shards == (1, 4, 32, 32)
    with pytest.raises(ValueError, match="would be deleted"):
        job("a/0", "b.ozx", overwrite=True)


def test_a_new_array_does_not_take_the_place_of_an_image():
    make_image("a")
    with pytest.raises(ValueError, match="group"):
        tl.create("a", dtype="uint8", shape=[2], delete_existing=True).result()
    np.testing.assert_array_equal(zarr.load("a/labels/cells/0"), CELLS)


def test_labels_keep_their_type():
    tl.copy(make_image("a"), "b", dtype="float32")
    assert [zarr.load(f"b/{path}").dtype for path in ("0", "labels/cells/0")] == ["f4", "u4"]


@JOBS
@pytest.mark.parametrize("target", ["b.ome.zarr", "b.ozx"])
def test_each_series_of_a_file_becomes_an_image(job, target):
    with tifffile.TiffWriter("a.ome.tif") as file:
        sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 4}
        file.write(VALUES[0], photometric="minisblack", metadata={"axes": "ZYX", **sizes})
        file.write(VALUES[:2, 1], metadata={"axes": "CYX", "Channel": {"Name": ["a", "b"]}})
    job("a.ome.tif", target, select="x=4:")
    tl.copy(target, "c")
    ome_zarr_models.v05.BioFormats2Raw.from_zarr(zarr.open_group("c", mode="r"))
    np.testing.assert_array_equal(zarr.load("c/0/0"), VALUES[0, ..., 4:])
    np.testing.assert_array_equal(zarr.load("c/1/0"), VALUES[:2, 1, :, 4:])
    assert (geometry("c/0")[0], channels("c/1")) == ([[4, 0.5, 0.5], [0, 0, 2]], ["a", "b"])
    with tl.serve("a.ome.tif") as server:
        assert ome_of(server.url) == ome_of("c")


@pytest.mark.parametrize("size", ["0.2nm", "6.5um"])
def test_an_axis_without_a_size_is_halved_with_the_others(size):
    report = tl.pyramid(tl.array(CELLS), "a", axes="zyx", voxel_size=[None, size, size], levels=2)
    assert report["levels"][1]["shape"] == [2, 12, 16]


def test_a_new_voxel_size_moves_a_crop_but_not_the_stage():
    level = tl.open(f"{make_image('a')}/0").result()
    tl.pyramid("a", "b", voxel_size="4um,2000nm,2um", select="x=8:")
    tl.pyramid(level[..., 8:].translate_to[0], "c", voxel_size="4um,2000nm,2um")
    assert geometry("b")[0][1] == geometry("c")[0][1] == [0, 8, 100_000, 216]
    assert geometry("b/labels/cells")[0][1] == [8, 100_000, 216]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_plain_copy_says_that_the_position_is_lost(version):
    stage = {"PositionX": [7.0], "PositionXUnit": ["mm"]}
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite("a.ome.tif", VALUES[0, 0], metadata={**sizes, "Plane": stage})
    tifffile.imwrite("b.ome.tif", VALUES[0, 0], metadata=sizes)
    for source in "a.ome.tif", f"{make_image('a', version)}/1":
        with pytest.warns(tl.ConversionWarning, match="position is lost"):
            tl.copy(source, "b.zarr", overwrite=True)
    for source in "b.ome.tif", "a":
        assert not tl.copy(source, "b.zarr", overwrite=True)["warnings"]
    tl.pyramid("a.ome.tif", "c", voxel_size="2um")
    assert geometry("c")[0][1][-1] == 7000


def test_a_position_without_a_voxel_size_is_kept_or_reported():
    stage = {"PositionX": [7.0], "PositionXUnit": ["mm"]}
    tifffile.imwrite("a.ome.tif", VALUES[0, 0], metadata={"Plane": stage})
    for job, target in (tl.copy, "a.ome.zarr"), (tl.pyramid, "b"):
        with pytest.warns(tl.ConversionWarning, match="along x is lost.*voxel_size"):
            job("a.ome.tif", target)
    with pytest.warns(tl.ConversionWarning):
        assert len(tl.pyramid("a.ome.tif", "part", select="x=3:")["warnings"]) == 1
    with pytest.warns(tl.ConversionWarning, match="position is lost"):
        tl.copy("a.ome.tif", "plain.zarr")
    assert not tl.pyramid("a.ome.tif", "c", voxel_size="2um", select="x=3:")["warnings"]
    assert geometry("c")[0][1][-1] == 7006

    unitless = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "Plane": {"PositionY": [7.0]}}
    tifffile.imwrite("b.ome.tif", VALUES[0, 0], metadata=unitless)
    with pytest.warns(tl.ConversionWarning, match="along y is lost.*not a length"):
        tl.copy("b.ome.tif", "b.ome.zarr")


@pytest.mark.parametrize("listed", [{"ome": {"labels": ["cells"]}}, {"labels": ["cells"]}])
def test_a_copy_gives_the_list_of_labels_its_version(listed):
    zarr.open_group(f"{make_image('a')}/labels").attrs.put(listed)
    tl.copy("a", "b")
    assert ome_of("b/labels") == {"version": "0.5", "labels": ["cells"]}
    check_image("b", VALUES, CELLS)
