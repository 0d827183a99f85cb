"""Neuroglancer, in headless Chromium, and ome-zarr-py show what is served."""

import contextlib
import os
import queue
import shutil
import signal
import subprocess

import numpy as np
import pytest
import tensorlith as tl

FLAGS = [
    "--headless",
    "--window-size=900,700",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


@contextlib.contextmanager
def chromium(page, profile):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on the PATH. `make test-extras` installs it with apt"
    command = [program, *FLAGS, f"--user-data-dir={profile}", page]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as browser:
        try:
            yield
        finally:
            os.killpg(browser.pid, signal.SIGKILL)


def pixels_of(viewer, layout, scale=1):
    """One panel, with `scale` voxels to a pixel, once Neuroglancer has loaded all of it."""
    with viewer.neuroglancer.txn() as state:
        state.layout, state.cross_section_scale, state.show_axis_lines = layout, scale, False
        state.show_scale_bar = state.show_default_annotations = False
    with viewer.neuroglancer.config_state.txn() as config:
        config.show_ui_controls = config.show_panel_borders = False
        config.viewer_size = [255, 255]  # So that a pixel is at the centre of a voxel.
    replies = queue.Queue()
    viewer.neuroglancer.async_screenshot(replies.put)
    return replies.get(timeout=180).screenshot.image_pixels[..., :3].astype(int)


def test_a_volume_with_two_channels(tmp_path):
    """The source's axes are in the wrong order, its type is one that WebGL lacks, and it is dim."""
    z, y, x = np.ogrid[:64, :128, :192]
    red = np.where((x < 60) & (y < 40) & (z >= 20), 900.0, 100.0)
    green = np.where((x >= 120) & (y >= 50) & (z < 44), 0.25, 0.0)
    with tl.view(np.stack([red, green]).T, axes="xyzc", browser=False) as viewer:
        with viewer.neuroglancer.txn() as state:
            state.position = [96, 64, 32]
        with chromium(viewer.page, tmp_path):
            top, side = pixels_of(viewer, "xy"), pixels_of(viewer, "xz")
    expected = 255 * np.stack([red > 100, green > 0, red < 0], axis=-1)
    np.testing.assert_array_equal(top[63:191, 31:223], expected[32])
    assert not top[:60].any()
    np.testing.assert_array_equal(side[95:159, 31:223], expected[:, 64])


def test_a_computed_level_and_labels(tmp_path):
    stripes = np.tile(np.array([0, 200], "uint8"), (1024, 512))
    cells = np.zeros((1024, 1024), "uint16")
    cells[:256, :512] = 9
    tl.pyramid(stripes, tmp_path / "image", axes="yx", levels=1)
    tl.pyramid(cells, tmp_path / "image/labels/cells", axes="yx", levels=1, labels=True)
    with tl.view(tmp_path / "image", browser=False) as viewer, chromium(viewer.page, tmp_path):
        pixels = pixels_of(viewer, "xy", scale=4)
    # Only the mean of the stripes is gray, and only labels have a colour.
    assert pixels[70:250, 5:250] == pytest.approx(127.5, abs=2)
    assert np.ptp(pixels[5:60, 5:120], axis=-1).min() > 20


def test_ome_zarr_py(tmp_path):
    from ome_zarr.io import parse_url
    from ome_zarr.reader import Reader

    values = np.arange(2 * 40 * 60, dtype="uint16").reshape(2, 40, 60)
    tl.pyramid(values, tmp_path / "image", axes="cyx", format="ome-0.4", levels=1)
    cells = values[0] % 5
    tl.pyramid(cells, tmp_path / "image/labels/cells", axes="yx", format="ome-0.4", labels=True)
    with tl.serve(tmp_path / "image") as server:
        image, _, labels = Reader(parse_url(server.url))()
        assert [axis["name"] for axis in image.metadata["axes"]] == ["c", "y", "x"]
        np.testing.assert_array_equal(image.data[0], values)
        mean = values.reshape(2, 20, 2, 30, 2).mean((2, 4))
        np.testing.assert_allclose(image.data[1], mean, atol=0.5)
        np.testing.assert_array_equal(labels.data[0], cells)
