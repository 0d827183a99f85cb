"""Pyramids, as ome-zarr-models, TensorStore and CloudVolume see them."""

import collections
import json
import subprocess
import warnings

import numpy as np
import pytest
import tensorlith as tl
import tensorstore
import zarr
from mocks import Reply, ranged
from support import COMMAND, assert_same_bits, create, spec_at

UNSYNCED = tl.Context({"file_io_sync": False})
VOLUME = "neuroglancer_precomputed"


def noise(*shape, dtype="uint16", below=1000):
    return np.random.default_rng(5).integers(1, below, shape).astype(dtype)


def source(path, values, labels, chunk, units=None):
    domain = tl.IndexDomain(shape=values.shape, labels=list(labels))
    options = {"domain": domain, "dimension_units": units}
    create(path, values.shape, chunk, dtype=values.dtype, **options).write(values).result()
    return path


def assert_downsampled(levels, report):
    """Each of TensorStore's arrays is its own downsampling of the one before."""
    factors = np.array([level["factors"] for level in report["levels"]])
    assert len(levels) > 2
    for before, level, steps in zip(levels, levels[1:], factors[1:] // factors[:-1], strict=False):
        expected = tensorstore.downsample(before, steps.tolist(), report["method"])
        assert level.origin == expected.origin
        assert_same_bits(level.read().result(), expected.read().result())


def accepted(path, version, kind="Image"):
    import ome_zarr_models.v04
    import ome_zarr_models.v05

    models = ome_zarr_models.v04 if version == "0.4" else ome_zarr_models.v05
    with warnings.catch_warnings(action="error"):
        attributes = getattr(models, kind).from_zarr(zarr.open_group(path, mode="r")).attributes
    return (attributes if version == "0.4" else attributes.ome).multiscales[0]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr(tmp_path, path, version):
    values = noise(2, 11, 45, 38, 3)
    units = ["30s", "2um", "500nm", "0.5um", None]
    source(tmp_path / "s", values, "tzyxc", [1, 4, 16, 16, 3], units)
    report = tl.pyramid(tmp_path / "s", path, format=f"ome-{version}", levels=4, context=UNSYNCED)
    image = accepted(path, version)
    assert [(axis.name, axis.type, axis.unit) for axis in image.axes] == [
        ("t", "time", "second"),
        ("c", "channel", None),
        ("z", "space", "micrometer"),
        ("y", "space", "nanometer"),
        ("x", "space", "micrometer"),
    ]
    scale, translation = image.datasets[3].coordinateTransformations
    assert list(scale.scale) == [30, 1, 4, 4000, 4]
    assert list(translation.translation) == [0, 0, 1, 1750, 1.75]
    driver = "zarr3" if version == "0.5" else "zarr"
    levels = [tensorstore.open(spec_at(path / d.path, driver)).result() for d in image.datasets]
    assert_same_bits(levels[0].read().result(), values.transpose(0, 4, 1, 2, 3))
    assert_downsampled(levels, report)

    tl.pyramid(tmp_path / "s", path, format=f"ome-{version}", labels=True, overwrite=True)
    assert accepted(path, version, "ImageLabel").type == "mode"


def test_translations_put_each_voxel_where_its_data_is(tmp_path, path):
    """In an image of its own coordinates, each level must then hold its own."""
    x = np.broadcast_to((np.arange(64) + 16) * 0.25, (8, 64)).astype("float32")
    view = tl.array(x).translate_to[0, 16].label["y", "x"]
    for method in "mean", "stride":
        options = {"voxel_size": "0.25um", "levels": 4, "overwrite": True, "context": UNSYNCED}
        tl.pyramid(view, path, method=method, **options)
        for dataset in accepted(path, "0.5").datasets:
            scale, translation = dataset.coordinateTransformations
            row = zarr.open_array(path / dataset.path)[0]
            expected = translation.translation[1] + np.arange(len(row)) * scale.scale[1]
            assert row.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"method": "mean"}),
        ("float32", {"method": "median", "shards": 16}),
        ("int16", {"method": "stride", "memory": "1M"}),
        ("uint64", {"labels": True, "shards": 32}),
    ],
)
def test_precomputed(tmp_path, dtype, options):
    from cloudvolume import CloudVolume

    values, path = noise(21, 50, 67, dtype=dtype, below=9), tmp_path / "v.precomputed"
    source(tmp_path / "s", values, "zyx", [8, 8, 8], ["16nm", "4nm", "4nm"])
    view = tl.open(tmp_path / "s").result().translate_to[3, 0, -20]
    report = tl.pyramid(view, path, context=UNSYNCED, **options)
    levels = []
    for index, level in enumerate(report["levels"]):
        levels.append(tensorstore.open(spec_at(path, VOLUME, scale_index=index)).result())
        volume = CloudVolume(path.as_uri(), mip=index, progress=False, cache=False)
        assert volume.resolution.tolist() == level["scale"][:3]
        assert_same_bits(np.asarray(volume[volume.bounds]), levels[-1].read().result())
    keys = [level["path"] for level in report["levels"]]
    assert keys[:4] == ["4_4_16", "8_8_16", "16_16_16", "32_32_32"]
    assert levels[0].origin == (-20, 0, 3, 0)
    assert_same_bits(levels[0].read().result(), values.T[..., None])
    assert_downsampled(levels, report)


@pytest.mark.parametrize(
    ("chunk", "options"),
    [
        ([8, 32, 32], {}),
        ([5, 24, 40], {"chunks": 16, "format": "precomputed"}),
        ([8, 32, 32], {"shards": -1, "memory": "1M"}),
        ([1, 128, 160], {"chunks": 32, "memory": "1M"}),
        ([11, 37, 48], {"chunks": (7, 30, 35), "memory": "1M"}),
        ([6, 40, 32], {"chunks": 16, "shards": 64, "memory": "1M"}),
        ([40, 128, 160], {"chunks": 16, "memory": "1M"}),
    ],
)
def test_each_chunk_of_the_source_is_fetched_once(tmp_path, path, serve, chunk, options):
    values = noise(40, 128, 160)
    folder = source(tmp_path / "s", values, "zyx", chunk, ["1nm"] * 3)

    def respond(request):
        file = folder / request.path.lstrip("/")
        return ranged(request, file.read_bytes(), {"ETag": '"1"'}) if file.is_file() else Reply(404)

    server = serve(respond)
    assert len(tl.pyramid(server.url, path, context=UNSYNCED, **options)["levels"]) > 1
    downloads = [r.path for r in server.log if r.headers["Range"] != "bytes=0-0"]
    counts = collections.Counter(path for path in downloads if path.startswith("/c/"))
    assert len(counts) == np.prod(np.ceil(np.divide(values.shape, chunk)))
    assert set(counts.values()) == {1}


def test_a_stopped_pyramid_cannot_be_opened(tmp_path, path):
    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    create(tmp_path / "s", [1 << 20, 1 << 20], [256, 256], fill_value=1)
    endless = np.broadcast_to(np.uint8(1), (1 << 20, 1 << 20))
    with pytest.raises(KeyboardInterrupt):
        tl.pyramid(endless, path, memory="2M", progress=stop, context=UNSYNCED)
    assert not list(path.rglob("zarr.json"))
    tl.pyramid(tmp_path / "s", path, context=UNSYNCED)
    assert accepted(path, "0.5").name == "a"


def test_from_n5_to_precomputed_in_one_command_a_step(tmp_path):
    def run(*words):
        done = subprocess.run(
            [COMMAND, *words], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    values = noise(70, 61, 23)
    metadata = {
        "axes": ["x", "y", "z"],
        "blockSize": [20, 20, 10],
        "compression": {"type": "gzip"},
        "resolution": [4, 4, 8],
        "units": ["nm"] * 3,
    }
    spec = spec_at(tmp_path / "scan.n5", "n5", metadata=metadata)
    tensorstore.open(spec, create=True, dtype="uint16", shape=values.shape).result()[...] = values

    run("copy", "scan.n5", "scan.zarr", "--chunks", "16", "--shards", "32")
    run("pyramid", "scan.zarr", "scan.ome.zarr")
    report = json.loads(run("pyramid", "scan.ome.zarr", "scan.precomputed", "--json"))

    assert zarr.open_array(tmp_path / "scan.zarr").shards == (32, 32, 32)
    image = accepted(tmp_path / "scan.ome.zarr", "0.5")
    assert len(image.datasets) == len(report["levels"]) == 3
    for index, dataset in enumerate(image.datasets):
        spec = spec_at(tmp_path / "scan.precomputed", VOLUME, scale_index=index)
        scale = tensorstore.open(spec).result()
        level = zarr.open_array(tmp_path / "scan.ome.zarr" / dataset.path)[...]
        assert_same_bits(scale[..., 0].read().result(), level.T)
        sizes = [unit.multiplier for unit in scale.dimension_units[:3]]
        assert sizes[::-1] == list(dataset.coordinateTransformations[0].scale)
        assert index or (sizes == [4, 4, 8] and np.array_equal(level.T, values))
    run("diff", "scan.n5", "scan.precomputed")
    for name in "scan.n5", "scan.zarr", "scan.ome.zarr", "scan.precomputed":
        run("verify", name)


def test_voxel_sizes_keep_every_digit(tmp_path):
    sizes = [tl.Unit(0.1234567891, "um"), None]
    report = tl.pyramid(tl.array(np.ones((4, 4), "uint8")), tmp_path / "p.zarr", voxel_size=sizes)
    assert report["levels"][0]["scale"] == [0.1234567891, 1]


@pytest.mark.parametrize(
    ("dtype", "options", "codecs"),
    [
        ("uint16", {}, ["bytes", "blosc", "crc32c"]),
        ("uint16", {"labels": True}, ["bytes", "blosc", "crc32c"]),
        ("uint16", {"codec": "gzip"}, ["bytes", "gzip"]),
    ],
)
def test_every_level_has_the_codec(tmp_path, dtype, options, codecs):
    values = np.random.default_rng(0).poisson(100, (40, 50)).astype(dtype)
    tl.pyramid(tl.array(values), tmp_path / "a.zarr", axes="yx", levels=3, **options)
    image = zarr.open_group(tmp_path / "a.zarr", mode="r")
    assert_same_bits(image["0"][...], values)
    for level in "012":
        assert [codec["name"] for codec in image[level].metadata.to_dict()["codecs"]] == codecs


@pytest.mark.parametrize(
    ("axes", "shape", "chunks"),
    [
        ("cyx", (2, 1500, 2048), (1, 1024, 1024)),
        ("zyx", (20, 300, 512), (20, 128, 256)),
        ("xyz", (130, 130, 130), (64, 128, 128)),
    ],
)
def test_usual_chunks_are_powers_of_two_or_whole(tmp_path, axes, shape, chunks):
    tl.pyramid(tl.array(np.ones(shape, "uint8")), tmp_path / "a.zarr", axes=axes)
    assert zarr.open_array(tmp_path / "a.zarr/0", mode="r").chunks == chunks
