"""What `copy` and `pyramid` write opens, with its labels, in ome-zarr-py and ngff-zarr."""

import ngff_zarr
import numpy as np
import pytest
import tensorlith as tl
import zarr
from images import CELLS, VALUES, make_image
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from ome_zarr.writer import write_image, write_labels


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("job", [None, tl.copy, tl.pyramid])
def test_an_image_opens_with_its_labels(tmp_path, version, job):
    path, values, cells = make_image(f"{tmp_path}/a", version), VALUES, CELLS
    if job:
        options = {"format": f"ome-{version}"} if job is tl.pyramid else {}
        job(path, tmp_path / "b", select="c=::2,x=8:", **options)
        path, values, cells = f"{tmp_path}/b", VALUES[::2, ..., 8:], CELLS[..., 8:]
    image, *others = Reader(parse_url(path))()
    np.testing.assert_array_equal(image.data[0], values)
    assert image.metadata["channel_names"] == (["a", "c"] if job else ["a", "b", "c"])
    (label,) = {str(node.zarr): node for node in others if node.data}.values()
    np.testing.assert_array_equal(label.data[0], cells)
    assert len(label.data) == len(image.data)
    for name, expected in (path, values), (f"{path}/labels/cells", cells):
        first = ngff_zarr.from_ngff_zarr(name, validate=True).images[0]
        np.testing.assert_array_equal(first.data, expected)
        assert (first.scale["x"], first.translation["x"]) == (0.5, 204 if job else 200)


def test_an_ozx_file_opens(tmp_path):
    tl.copy(make_image(f"{tmp_path}/a"), tmp_path / "b.ozx")
    first = ngff_zarr.from_ngff_zarr(f"{tmp_path}/b.ozx").images[0]
    np.testing.assert_array_equal(first.data, VALUES)


def test_a_copy_of_what_ome_zarr_py_wrote_has_a_version_for_its_labels(tmp_path):
    root = zarr.create_group(tmp_path / "a")
    write_image(VALUES[0], root, axes="zyx")
    write_labels(CELLS, root, name="cells", axes="zyx")
    tl.copy(tmp_path / "a", tmp_path / "b")
    assert zarr.open_group(tmp_path / "b/labels").attrs["ome"]["version"] == "0.5"
