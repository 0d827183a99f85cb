"""A label image lies over its image, and readers find it."""

import numpy as np
import ome_zarr_models
import pytest
import tensorlith as tl
import zarr
from images import CELLS, geometry, make_image, ome_of
from lockstep import Lockstep


@pytest.fixture(autouse=True)
def image(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    make_image("a")


def place_of_level(index):
    return [numbers[1:] for numbers in geometry("a")[index]]


@pytest.mark.parametrize("voxel_size", [None, "4um,1um,1um"])
def test_labels_of_a_smaller_level_lie_over_it(voxel_size):
    tl.pyramid(tl.array(CELLS[:, ::2, ::2]), "a/labels/half", voxel_size=voxel_size)
    assert geometry("a/labels/half")[0] == place_of_level(1) == [[4, 1, 1], [8, 100.25, 200.25]]


@pytest.mark.parametrize("cells", [CELLS.T, CELLS[:, :12], CELLS[:, ::3, ::3]])
def test_labels_that_fit_no_level_are_refused(cells):
    with pytest.raises(ValueError, match="fits no level of their image"):
        tl.pyramid(tl.array(cells), "a/labels/b")
    assert ome_of("a/labels")["labels"] == ["cells"]


def test_labels_with_a_voxel_size_start_where_the_image_does():
    tl.pyramid(tl.array(CELLS[:, ::3, ::3]), "a/labels/b", voxel_size="4um,1500nm,1.5um")
    np.testing.assert_allclose(geometry("a/labels/b")[0], [[4, 1500, 1.5], [8, 100500, 200.5]])


def test_recorded_labels_of_unknown_depth():
    with tl.ImageWriter("a/labels/b", dtype="uint32", axes="zyx", shape=[None, 24, 32]) as writer:
        writer.append(CELLS)
    assert geometry("a/labels/b")[0] == place_of_level(0)


def test_a_new_voxel_size_keeps_cropped_labels_over_their_voxels():
    tl.pyramid("a/labels/cells/1", "a/labels/part", select="y=3:7")
    tl.pyramid("a", "b", voxel_size="4um,2um,2um")
    assert geometry("b")[0] == [[1, 4, 2, 2], [0, 8, 100, 200]]
    assert geometry("b/labels/part")[0] == [[4, 4, 4], [8, 113, 201]]
    with tl.serve("a", voxel_size="4um,2um,2um") as server:
        assert geometry(f"{server.url}labels/part")[0] == geometry("b/labels/part")[0]


def test_a_mask_becomes_integers():
    tl.pyramid(tl.array(mask := CELLS > 2), "a/labels/b", memory="1M")
    with tl.ImageWriter("a/labels/c", dtype="bool", axes="zyx", shape=mask.shape) as writer:
        writer.append(mask)
    ome_zarr_models.open_ome_zarr(zarr.open_group("a", mode="r"))
    for name in "bc":
        stored = zarr.load(f"a/labels/{name}/0")
        np.testing.assert_array_equal(stored, mask.astype("uint8"), strict=True)
        smaller = tl.downsample(tl.array(mask), [1, 2, 2], "mode").read().result()
        np.testing.assert_array_equal(zarr.load(f"a/labels/{name}/1"), smaller)


@pytest.mark.parametrize("job", [tl.copy, tl.pyramid])
def test_one_label_image_does_not_replace_them_all(job):
    with pytest.raises(ValueError, match="is for all the labels of an image"):
        job(tl.array(CELLS), "a/labels", overwrite=True)
    np.testing.assert_array_equal(zarr.load("a/labels/cells/0"), CELLS)


def test_a_plain_array_is_no_label_image():
    with pytest.raises(ValueError, match="Make a pyramid there"):
        tl.copy(tl.array(CELLS), "a/labels/b")


@pytest.mark.parametrize(("job", "target"), [(tl.copy, "b"), (tl.pyramid, "b"), (tl.copy, "b.n5")])
@pytest.mark.parametrize(
    ("rows", "kept"),
    [(":12", np.s_[5:12]), ("7:", np.s_[7:14]), ("6:9", np.s_[6:9]), ("::3", np.s_[6:14:3])],
)
def test_a_crop_keeps_labels_that_cover_a_part_of_the_image(job, target, rows, kept):
    tl.pyramid("a/labels/cells", "a/labels/part", select="y=5:14")
    with pytest.raises(ValueError, match=r"labels/part.*lies outside the selection"):
        job("a", target, select="y=14:")
    job("a", target, select=f"y={rows}")
    tl.copy(f"{target}/labels/part", "c.ome.zarr")
    np.testing.assert_array_equal(zarr.load("c.ome.zarr/0"), CELLS[:, kept])
    assert geometry("c.ome.zarr")[0][1] == [8, 100 + kept.start / 2, 200]


@pytest.mark.parametrize("job", [tl.copy, tl.pyramid])
def test_a_nested_label_image_is_refused(job):
    with pytest.raises(ValueError, match='not at "labels/b/c"'):
        job("a/labels/cells", "a/labels/b/c")
    assert list(zarr.open_group("a/labels")) == ["cells"]


@pytest.mark.parametrize("job", [tl.copy, tl.pyramid])
@pytest.mark.parametrize("target", ["p/A/1/0/", "p/A/1/", "p/A/", "p/"])
def test_an_overwrite_in_a_bucket_keeps_labels(job, target):
    plate = zarr.create_group("p", attributes={"ome": {"version": "0.5", "plate": {}}})
    plate.create_group("A/1", attributes={"ome": {"version": "0.5", "well": {}}})
    tl.copy("a", "p/A/1/0")
    with Lockstep() as server:
        tl.copy("p", {"driver": "zarr3", "kvstore": server.spec("p/")})
        with pytest.raises(ValueError, match="would be deleted"):
            job("a/0", {"driver": "zarr3", "kvstore": server.spec(target)}, overwrite=True)
        assert tl.diff("p", {"driver": "zarr3", "kvstore": server.spec("p/")})["equal"]
