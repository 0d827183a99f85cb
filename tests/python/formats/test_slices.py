"""Folders and patterns of pictures as volumes."""

import pickle
import shutil

import imagecodecs
import numpy as np
import pytest
import tensorlith as tl
import tifffile
from numpy.testing import assert_array_equal

VALUES = np.random.default_rng(0).integers(0, 255, (12, 9, 7, 3), "u1")


def write_slices(folder, name, values, first=0, **options):
    for number, plane in enumerate(values, first):
        (file := folder / name.format(number)).parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".png":
            file.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(plane)))
        else:
            tifffile.imwrite(file, plane, **options)


@pytest.mark.parametrize("name", ["s{}.tif", "scan2_{:03}_v1.png", "{0}_at_{0}7.TIFF"])
@pytest.mark.parametrize("values", [VALUES, VALUES[..., 0]], ids=["colour", "gray"])
def test_a_folder_in_natural_order(tmp_path, name, values):
    write_slices(folder := tmp_path / "scan [1]", name, values, first=1)
    (folder / "notes.txt").write_text("no slice")
    (folder / f"._{name.format(1)}").write_text("what macOS leaves")
    for path in folder, f"{folder}/", f"{folder}|slices":
        volume = tl.open(path).result()
        assert volume.domain.labels == ("z", "y", "x", "c")[: values.ndim]
        assert_array_equal(volume, values)
    assert_array_equal(volume[[7, 2], 3:5], values[[7, 2], 3:5])
    for again in tl.open(volume.spec()).result(), pickle.loads(pickle.dumps(volume)):
        assert_array_equal(again, values)
    assert_array_equal(tl.open(volume.url).result(), values)


def test_a_pattern_chooses_one_series(tmp_path):
    for c in range(2):
        write_slices(tmp_path / "a", f"z{{}}_c{c}.tif", VALUES[..., c])
    with pytest.raises(ValueError, match=r'"z0_c1.tif" and "z1_c0.tif" are not numbered alike'):
        tl.open(tmp_path / "a").result()
    assert_array_equal(tl.open(tmp_path / "a/*_c1.tif").result(), VALUES[..., 1])
    write_slices(tmp_path / "b", "{}/plane.png", VALUES)
    assert_array_equal(tl.open(tmp_path / "b/*/plane.png").result(), VALUES)
    with pytest.raises(FileNotFoundError):
        tl.open(tmp_path / "a/*_c2.tif").result()


def test_jobs_and_other_stores(tmp_path):
    options = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}}
    write_slices(tmp_path / "a", "{}.tif", values := VALUES[..., 0], **options)
    shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a")
    for n, source in enumerate(["a", "a/*.tif", "a.zip/a"]):
        tl.copy(tmp_path / source, tmp_path / f"{n}.n5")
        copied = tl.open(tmp_path / f"{n}.n5").result()
        assert_array_equal(copied, values)
        assert copied.dimension_units[2] == tl.Unit("0.25 um")
    assert tl.pyramid(tmp_path / "a", tmp_path / "b", levels=2)["axes"] == list("zyx")
    for source in "a", "a/*.tif":
        with pytest.raises(ValueError):
            tl.copy(tmp_path / source, tmp_path / "a", overwrite=True)
    assert_array_equal(tl.open(tmp_path / "a").result(), values)


def test_gaps_and_strangers_are_errors(tmp_path):
    write_slices(tmp_path, "s{}.tif", VALUES)
    tifffile.imwrite(tmp_path / "s5.tif", VALUES[5, 1:])
    with pytest.raises(ValueError, match=r"s5\.tif.*\{8, 7, 3\}.*first slice has \{9, 7, 3\}"):
        tl.open(tmp_path).result().read().result()
    (tmp_path / "s5.tif").rename(tmp_path / "s04.tif")
    with pytest.raises(ValueError, match=r'"s04.tif" and "s4.tif" have the same number'):
        tl.open(tmp_path).result()
    (tmp_path / "s04.tif").unlink()
    with pytest.raises(ValueError, match=r'Number 5 is missing between "s4.tif" and "s6.tif"'):
        tl.copy(tmp_path, tmp_path.parent / "never")
    tifffile.imwrite(tmp_path / "s5.tif", VALUES[5])
    tifffile.imwrite(tmp_path / "s0.tif", VALUES[:2])
    with pytest.raises(ValueError, match=r"s0\.tif.*a slice is one plane"):
        tl.open(tmp_path).result()


@pytest.mark.parametrize(
    ("name", "axis"),
    [("t{:03}", "t"), ("a_Time-{}", "t"), ("z3_ch{}", "c"), ("t1_z{}", "z"), ("cut{}", "z")],
)
def test_times_and_channels_are_not_averaged(tmp_path, name, axis):
    write_slices(tmp_path / "a", f"{name}.tif", VALUES[:4, ..., 0])
    report = tl.pyramid(tmp_path / "a", tmp_path / "b", levels=2)
    assert report["axes"] == [axis, "y", "x"]
    assert report["levels"][1]["shape"] == [2 if axis == "z" else 4, 5, 4]
