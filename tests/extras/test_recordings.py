"""Recordings open in ome-zarr-py and ngff-zarr."""

import ngff_zarr
import numpy as np
import tensorlith as tl
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader


def test_a_recording_opens(tmp_path):
    path = tmp_path / "a.ome.zarr"
    values = np.random.default_rng(5).integers(1, 4000, (3, 2, 5, 600, 70), "uint16")
    with tl.ImageWriter(
        path,
        dtype="uint16",
        axes="tczyx",
        shape=[None, 2, 5, 600, 70],
        channels=["DAPI", "GFP"],
        voxel_size=["30s", None, "2um", "0.5um", "0.5um"],
    ) as writer:
        writer.append(values)
    smaller = tl.downsample(tl.array(values), [1, 1, 1, 2, 2], "mean").read().result()
    node = next(iter(Reader(parse_url(path))()))
    scales = ngff_zarr.from_ngff_zarr(str(path)).images
    assert node.metadata["channel_names"] == ["DAPI", "GFP"]
    assert scales[1].scale == {"t": 30, "c": 1, "z": 2, "y": 1, "x": 1}
    for levels in (node.data, [scale.data for scale in scales]):
        assert np.array_equal(np.asarray(levels[0]), values)
        assert np.array_equal(np.asarray(levels[1]), smaller)
