"""What a server gives out, as zarr-python, TensorStore and tensorlith read it."""

import json
import os
import signal
import subprocess
import urllib.error
import urllib.request

import h5py
import numpy as np
import pytest
import tensorlith as tl
import tensorstore
import tifffile
import zarr
from images import make_image
from ome_zarr_models.v05.image import ImageAttrs
from support import COMMAND, ramp, run_python


def fetch(url):
    with urllib.request.urlopen(url, timeout=30) as reply:
        return reply.read()


def status_of(url):
    try:
        fetch(url)
    except urllib.error.HTTPError as error:
        return error.code
    return 200


def labelled(values, labels):
    return tl.array(values)[tl.d[:].label[list(labels)]]


def ome_of(url):
    ome = json.loads(fetch(url + "zarr.json"))["attributes"]["ome"]
    ImageAttrs.model_validate(ome)
    return ome


def transformations(ome, kind):
    levels = ome["multiscales"][0]["datasets"]
    return [s[kind] for one in levels for s in one["coordinateTransformations"] if kind in s]


def read_by_all(url):
    values = zarr.open_array(url, mode="r")[...]
    theirs = tensorstore.open({"driver": "zarr3", "kvstore": url}).result().read().result()
    np.testing.assert_array_equal(theirs, values)
    np.testing.assert_array_equal(tl.open(url).result().read().result(), values)
    return values


@pytest.mark.parametrize(
    ("shape", "dtype", "codec"),
    [
        ((), "int32", None),
        ((0, 5), "uint8", None),
        ((300_001,), "float64", None),
        ((70, 90, 130), "uint16", None),
        ((70, 90, 130), "uint16", "zstd"),
        ((3, 2, 4, 2, 3, 5), "complex64", "gzip"),
        ((700, 600), "bool", None),
    ],
)
def test_arrays(shape, dtype, codec):
    values = np.random.default_rng(1).integers(0, 3, shape).astype(dtype)
    with tl.serve(tl.array(values), codec=codec) as server:
        assert server.kind == "array"
        got = read_by_all(server.url)
    assert got.dtype == values.dtype
    np.testing.assert_array_equal(got, values)


def test_text():
    words = tl.array(["a", "", "größer"], dtype=tl.ustring)
    with tl.serve(words) as server:
        assert zarr.open_array(server.url, mode="r")[...].tolist() == ["a", "", "größer"]


def test_a_view_gives_out_only_its_elements(path):
    values = ramp(40, 50)
    tl.copy(values, path, chunks=16)
    with tl.serve(tl.open(path).result()[3:30:2, 5:20].T) as server:
        np.testing.assert_array_equal(read_by_all(server.url), values[3:30:2, 5:20].T)
        assert len(fetch(server.url + "c/0/0")) == 2 * 14 * 15
        for key in "c/1/0", "c/0/1", "c/-1/0", "c/0", "c/0/0/0", "../a/zarr.json", "%2e%2e/", "":
            assert status_of(server.url + key) == 404, key
        assert status_of(server.url + "zarr.json%00") == 404
    with tl.serve(path, select="4,10:") as server:
        np.testing.assert_array_equal(read_by_all(server.url), values[4, 10:])


def test_values_are_live_and_a_failed_read_is_no_missing_chunk(tmp_path):
    tl.copy(ramp(8, 8), tmp_path / "a")
    with tl.serve(tmp_path / "a") as server:
        tl.open(tmp_path / "a").result()[0, 0] = 77
        assert read_by_all(server.url)[0, 0] == 77
        (tmp_path / "a/c/0/0").write_bytes(b"damaged")
        assert status_of(server.url + "c/0/0") == 500
        (tmp_path / "a/zarr.json").unlink()
        assert status_of(server.url + "c/0/0") == 500


def test_a_huge_array_has_small_chunks():
    def fill(domain, chunk, parameters):
        chunk[...] = 7

    huge = tl.virtual_chunked(fill, dtype="uint32", shape=[10**6] * 3)
    with tl.serve(huge) as server:
        served = zarr.open_array(server.url, mode="r")
        assert 4 * np.prod(served.chunks) <= 16 << 20
        assert served[-1, 5, -1] == 7


def test_a_group_with_its_attributes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["title"] = "Cells"
        file["deep/a b%c"] = ramp(5, 6)
        file["deep/a b%c"].attrs["gain"] = 2
        file["private"] = ramp(3)
    with tl.serve(tmp_path / "a.h5", exclude="private") as server:
        group = zarr.open_group(server.url, mode="r")
        assert (server.kind, group.attrs["title"], list(group)) == ("group", "Cells", ["deep"])
        assert group["deep/a b%c"].attrs["gain"] == 2
        assert fetch(server.url + "deep/a%20b%25c/c/0/0") == ramp(5, 6).tobytes()
        assert status_of(server.url + "private/zarr.json") == 404
    with h5py.File(tmp_path / "a.h5") as file, tl.serve(file) as server:
        np.testing.assert_array_equal(read_by_all(server.url + "private/"), ramp(3))


def test_a_broken_member_is_left_out_with_a_warning(tmp_path):
    tl.open_group(tmp_path, create=True).result()
    for name in "ab":
        tl.copy(ramp(3), tmp_path / name)
    (tmp_path / "a/zarr.json").write_text("{")
    with pytest.warns(tl.ConversionWarning, match='"a" is left out'), tl.serve(tmp_path) as server:
        assert list(zarr.open_group(server.url, mode="r")) == ["b"]


def test_computed_levels_are_those_of_a_pyramid(tmp_path):
    values = np.random.default_rng(2).integers(0, 4000, (131, 77, 2, 21), "uint16")
    source, sizes = labelled(values, "xycz"), ["1um", "1um", "4um"]
    tl.pyramid(source, tmp_path / "p", levels=5, voxel_size=sizes)
    stored = zarr.open_group(tmp_path / "p")
    with tl.serve(source, levels=5, voxel_size=sizes) as server:
        for kind in "scale", "translation":
            expected = transformations(stored.attrs["ome"], kind)
            assert transformations(ome_of(server.url), kind) == expected
        for level in "01234":
            np.testing.assert_array_equal(read_by_all(f"{server.url}{level}/"), stored[level])
        np.testing.assert_array_equal(stored["0"], values.transpose(2, 3, 1, 0))


def test_what_counts_as_an_image():
    def kind(source, **options):
        with tl.serve(source, **options) as server:
            return server.kind, [image["levels"] for image in server.images]

    assert kind(labelled(ramp(9, 9), "yx")) == ("image", [2])
    assert kind(labelled(np.zeros((1100, 1100), "u1"), "yx")) == ("image", [3])
    assert kind(labelled(ramp(9, 9), "yx"), image=False) == ("array", [])
    assert kind(labelled(ramp(9, 9), ["lat", "lon"])) == ("array", [])
    assert kind(ramp(9, 9)) == ("array", [])
    assert kind(ramp(9, 9, 9), axes="zyx") == ("image", [2])
    with pytest.raises(ValueError, match="2 to 5 dimensions"):
        kind(ramp(9), image=True)


@pytest.mark.parametrize("format", ["ome-0.4", "ome-0.5"])
def test_stored_levels_and_labels(tmp_path, format):
    image, values = tmp_path / "image", ramp(40, 60)
    tl.pyramid(labelled(values, "yx"), image, format=format, levels=2, method="max")
    cells = labelled(values % 7, "yx")
    tl.pyramid(cells, image / "labels/cells", format=format, levels=1, labels=True)
    with tl.serve(image, levels=3) as server:
        first = values.reshape(20, 2, 30, 2).max((1, 3))
        np.testing.assert_array_equal(read_by_all(server.url + "1/"), first)
        assert read_by_all(server.url + "2/").shape == (10, 15)
        assert transformations(ome_of(server.url), "translation")[2] == [1.5, 1.5]
        group = zarr.open_group(server.url, mode="r")
        assert group["labels"].attrs["ome"] == {"version": "0.5", "labels": ["cells"]}
        mode = tl.downsample(cells, [2, 2], "mode").read().result()
        np.testing.assert_array_equal(group["labels/cells/1"], mode)
    with tl.serve(image, select="y=10:20", voxel_size="2um") as server:
        for url, whole in (server.url, values), (server.url + "labels/cells/", values % 7):
            np.testing.assert_array_equal(read_by_all(url + "0/"), whole[10:20])
            assert read_by_all(url + "1/").shape == (5, 30)
            assert transformations(ome_of(url), "scale") == [[2, 2], [4, 4]]
            assert transformations(ome_of(url), "translation")[0] == [20, 0]


def test_a_selection_keeps_channels_and_their_labels(tmp_path):
    values = ramp(3, 20, 30)
    tl.pyramid(values, tmp_path / "image", axes="cyx", voxel_size="3nm")
    tl.pyramid(values[0], tmp_path / "image/labels/cells", axes="yx", labels=True)
    group = zarr.open_group(tmp_path / "image")
    window = {"min": 0, "max": 9, "start": 1, "end": 8}
    channels = [{"label": name, "color": "00FF00", "window": window} for name in "abc"]
    group.attrs["ome"] = group.attrs["ome"] | {"omero": {"channels": channels}}
    with tl.serve(tmp_path / "image", select="c=1,x=4::2") as server:
        assert ome_of(server.url)["omero"]["channels"] == channels[1:2]
        for url, plane in (server.url, values[1]), (server.url + "labels/cells/", values[0]):
            np.testing.assert_array_equal(read_by_all(url + "0/"), plane[:, 4::2])
            assert transformations(ome_of(url), "scale")[0] == [3, 6]
            assert transformations(ome_of(url), "translation")[0] == [0, 12]


def test_each_series_of_an_ome_tiff_is_an_image(tmp_path):
    values = ramp(2, 20, 30)
    said = {"axes": "CYX", "PhysicalSizeX": 3, "PhysicalSizeY": 3, "Channel": {"Name": ["a", "b"]}}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(values, subifds=1, metadata=said)
        file.write(values[:, ::2, ::2], subfiletype=1)
        file.write(ramp(5, 8, 9), metadata={"axes": "ZYX"})
    with tl.serve(tmp_path / "a.ome.tif") as server:
        assert [(one["path"], one["axes"]) for one in server.images] == [
            ("0/", "cyx"),
            ("1/", "zyx"),
        ]
        ome = ome_of(server.url + "0/")
        assert [channel["label"] for channel in ome["omero"]["channels"]] == ["a", "b"]
        assert transformations(ome, "scale") == [[1, 3, 3], [1, 6, 6]]
        np.testing.assert_array_equal(read_by_all(server.url + "0/1/"), values[:, ::2, ::2])


def test_metadata_cannot_lead_out_of_the_source(tmp_path):
    for name in "image", "private":
        tl.pyramid(labelled(ramp(8, 8), "yx"), tmp_path / name, levels=1)
    listed = {"ome": {"version": "0.5", "labels": ["../../private"]}}
    zarr.create_group(tmp_path / "image/labels", attributes=listed)
    with (
        pytest.warns(tl.ConversionWarning, match="left out"),
        tl.serve(tmp_path / "image") as server,
    ):
        assert [image["path"] for image in server.images] == [""]


def test_a_plate_becomes_version_0_5(tmp_path):
    plate = {"version": "0.4", "wells": [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}]}
    root = zarr.create_group(tmp_path / "plate", zarr_format=2, attributes={"plate": plate})
    root.create_group("A/1", attributes={"well": {"images": [{"path": "0"}]}})
    tl.pyramid(labelled(ramp(8, 8), "yx"), tmp_path / "plate/A/1/0", format="ome-0.4", levels=1)
    with tl.serve(tmp_path / "plate") as server:
        group = zarr.open_group(server.url, mode="r")
        assert group.attrs["ome"] == {"version": "0.5", "plate": plate | {"version": "0.5"}}
        assert group["A/1"].attrs["ome"]["well"]["images"] == [{"path": "0"}]
        assert len(transformations(ome_of(server.url + "A/1/0/"), "scale")) == 2


def test_display_converts_types_and_finds_windows():
    values = np.random.default_rng(3).uniform(0, 1, (2, 50, 60)) * [[[1.0]], [[500.0]]]
    values[0, 0, :2] = np.nan, 1e9
    with tl.serve(values, axes="cyx", display=True) as server:
        np.testing.assert_array_equal(read_by_all(server.url + "0/"), values.astype("float32"))
        ends = [one["window"]["end"] for one in ome_of(server.url)["omero"]["channels"]]
    assert ends == pytest.approx([1, 500], rel=0.02)


def test_view_sets_up_neuroglancer(monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    values = ramp(2, 6, 20, 30)
    with tl.view(values, axes="czyx", voxel_size="2um,500nm,500nm") as viewer:
        state = viewer.neuroglancer.state
        assert state.dimensions.names == ("x", "y", "z")
        assert state.dimensions.scales == pytest.approx([5e-7, 5e-7, 2e-6])
        assert [layer.local_position.tolist() for layer in state.layers] == [[0], [1]]
        low, high = state.layers[1].shader_controls["contrast"].range
        assert values[1].min() <= low < high <= values[1].max()
        assert b"neuroglancer" in fetch(viewer.page)
        assert f'src="{viewer.page}"' in viewer._repr_html_()
        assert viewer.page.encode() in fetch(opened[0])
        assert os.stat(opened[0].removeprefix("file://")).st_mode & 0o077 == 0


def test_view_shows_the_first_image_of_a_plate_or_a_series(tmp_path):
    plate = zarr.create_group(tmp_path / "p", attributes={"ome": {"version": "0.5", "plate": {}}})
    for well in "A/10", "A/2":
        plate.create_group(well)
        make_image(tmp_path / "p" / well / "0")
    with tl.view(tmp_path / "p", browser=False) as viewer:
        layers = viewer.neuroglancer.state.layers
        names = ["a", "b", "c", "cells"]
        assert [layer.name for layer in layers] == [f"A/{n}/0/{s}" for n in (2, 10) for s in names]
        assert [layer.visible for layer in layers] == [True] * 4 + [False] * 4
        assert layers[7].source[0].url == f"zarr3://{viewer.url}A/10/0/labels/cells/"
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for _ in range(33):
            file.write(np.ones([8, 8], "uint8"))
    with pytest.warns(UserWarning, match="32 of 33"):
        viewer = tl.view(tmp_path / "a.ome.tif", browser=False)
    with viewer:
        layers = viewer.neuroglancer.state.layers
        assert [layer.visible for layer in layers] == [True] + [False] * 31


def test_view_names_its_extra():
    done = run_python(
        "import sys, tensorlith; sys.modules['neuroglancer'] = None; tensorlith.view('a')"
    )
    assert "pip install neuroglancer" in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_command(path, ending):
    tl.copy(ramp(5, 6), path)
    with subprocess.Popen([COMMAND, "serve", path], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().rstrip("\n")
            np.testing.assert_array_equal(read_by_all(url), ramp(5, 6))
            port = url.split(":")[2].split("/")[0]
            second = subprocess.run([COMMAND, "serve", path, "--port", port], capture_output=True)
            assert second.returncode == 4
            assert f"Port {port} is in use".encode() in second.stderr
        finally:
            server.send_signal(ending)
        assert (server.wait(30), server.stdout.read()) == (128 + ending, "")


def test_a_child_does_not_disturb_the_server_and_exit_needs_no_close():
    done = run_python("""
import os, socket, sys, urllib.request, numpy as np, tensorlith as ts
server = ts.serve(np.arange(4, dtype="u1"))
if not os.fork():
    server.close()
    sys.exit()
os.wait()
assert urllib.request.urlopen(server.url + "c/0").read() == bytes(range(4))

reader, writer = os.pipe()
if not os.fork():
    os.close(writer)
    os.read(reader, 1)
    os._exit(0)
server.close()
port = int(server.url.split(":")[2].split("/")[0])
for attempt in range(500):  # The child closes its copy as soon as it runs.
    try:
        ts.serve(np.arange(4), port=port)
        break
    except ValueError:
        __import__("time").sleep(0.01)
else:
    sys.exit("The child holds the port")
""")
    assert done.returncode == 0, done.stderr
