"""`tensorlith copy` and `tensorlith info` across formats."""

import json
import zipfile

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
import zarr
from support import BYTES, assert_same_bits, create, files, ramp, spec_at
from terminals import run as run_command
from volumes import hashed

PRECOMPUTED = "neuroglancer_precomputed"
NO_ORIGIN = "The origin is lost: the copy starts at 0"


def copy(source, target, warning=None):
    done = run_command("copy", source, target)
    assert (done.returncode, done.stderr) == (
        0,
        f"tensorlith: warning: {warning}\n" if warning else "",
    )


def theirs(path):
    return ts.open(path.as_uri()).result()


@pytest.fixture
def segmentation(tmp_path):
    scale = {
        "key": "s0",
        "size": [20, 9, 5],
        "voxel_offset": [-3, 0, 7],
        "resolution": [4, 4, 40],
        "chunk_size": [8, 4, 4],
        "encoding": "compressed_segmentation",
        "sharding": hashed(0, 1, 1, hash="murmurhash3_x86_128"),
    }
    spec = spec_at(tmp_path / "seg", PRECOMPUTED, scale_metadata=scale, dtype="uint64")
    array = tl.create(spec | {"multiscale_metadata": {"num_channels": 1}}).result()
    array.write(ramp(20, 9, 5, 1, dtype="uint64")).result()
    return tmp_path / "seg"


def test_zarr_goes_to_n5_and_back(tmp_path):
    attributes = {"k": [1], "resolution": [2, 3]}
    more = {"chunks": (10, 8), "shards": (20, 16), "dimension_names": ["y", "x"], "fill_value": 5}
    source = zarr.create_array(
        tmp_path / "a", shape=(45, 30), dtype="uint16", attributes=attributes, **more
    )
    source[:20] = ramp(20, 30)
    no_fill = "The fill value 5 is lost, so absent chunks are written out"
    for old, new, warning in ("a", "b.n5", no_fill), ("b.n5", "c", None), ("c", "d.zarr", None):
        copy(tmp_path / old, tmp_path / new, warning)
        made = theirs(tmp_path / new)
        assert_same_bits(made.read().result(), source[...])
        assert (made.domain.labels, made.chunk_layout.read_chunk.shape) == (("y", "x"), (10, 8))
    assert theirs(tmp_path / "c").spec().to_json()["metadata"]["k"] == [1]
    assert dict(zarr.open_array(tmp_path / "d.zarr").attrs).items() >= attributes.items()
    assert "\ncodecs  blosc(" in run_command("info", tmp_path / "b.n5").stdout


def test_attributes_of_n5_do_not_pass_for_the_metadata_of_zarr(tmp_path):
    source = tl.open(
        spec_at(tmp_path / "a", "n5", metadata={"compression": {"type": "gzip", "level": 5}}),
        create=True,
        dtype="uint16",
        shape=[6, 8],
    ).result()
    source.write(ramp(6, 8)).result()
    source.attrs.update({"dtype": "<u2", "order": "C"})
    tl.copy(tmp_path / "a", spec_at(tmp_path / "b", "zarr3"), codec="keep")
    assert_same_bits(zarr.open_array(tmp_path / "b")[...], ramp(6, 8))


def test_a_volume_keeps_all_its_metadata(tmp_path, segmentation):
    copy(segmentation, tmp_path / "b")
    assert (tmp_path / "b/info").read_text() == (segmentation / "info").read_text()
    for name in "b", "c.zarr", "d.n5":
        if name != "b":
            copy(segmentation, tmp_path / name, NO_ORIGIN)
        made = theirs(tmp_path / name)
        assert_same_bits(made.read().result(), ramp(20, 9, 5, 1, dtype="uint64"))
        assert made.dimension_units[2] == ts.Unit("40nm")
    done = run_command("copy", segmentation, tmp_path / "b")
    assert (done.returncode, "already exists" in done.stderr) == (4, True)


def test_labels_and_units_steer_a_copy_into_a_volume(tmp_path):
    domain = tl.IndexDomain(shape=[5, 9, 20], labels=["z", "y", "x"])
    units = ["0.5um", "4nm", "4nm"]
    source = create(tmp_path / "a", [5, 9, 20], [4, 4, 8], domain=domain, dimension_units=units)
    source.write(ramp(5, 9, 20)).result()
    copy(tmp_path / "a", f"{tmp_path}/b|neuroglancer-precomputed:")
    made = theirs(tmp_path / "b")
    assert_same_bits(made.read().result(), ramp(5, 9, 20).T[..., None])
    assert made.chunk_layout.write_chunk.shape == (8, 4, 4, 1)
    scale = {"resolution": [8, 8, 500], "encoding": "png"}
    copy(tmp_path / "a", json.dumps(spec_at(tmp_path / "b", PRECOMPUTED, scale_metadata=scale)))
    assert "\nscales  4_4_500, 8_8_500\n" in run_command("info", tmp_path / "b").stdout


@pytest.mark.parametrize("target", ["b.npy", "b|npy:"])
def test_copy_writes_npy(tmp_path, target):
    create(tmp_path / "a", [45, 30], [10, 8])[...] = ramp(45, 30)
    copy(tmp_path / "a", f"{tmp_path}/{target}")
    made = tmp_path / target.split("|")[0]
    assert_same_bits(np.load(made), ramp(45, 30))
    assert run_command("copy", tmp_path / "a", f"{tmp_path}/{target}").returncode == 4
    copy(made, tmp_path / "c")
    assert_same_bits(zarr.open_array(tmp_path / "c")[...], ramp(45, 30))


@pytest.mark.parametrize(
    ("target", "entry"),
    [
        ("b.zip", "info"),
        ("b.zip|zip:|zarr3:", "zarr.json"),
        ("b.zip|zip:inner|n5:", "inner/attributes.json"),
    ],
)
def test_copy_writes_a_new_zip(tmp_path, segmentation, target, entry):
    copy(segmentation, f"{tmp_path}/{target}", None if entry == "info" else NO_ORIGIN)
    with zipfile.ZipFile(tmp_path / "b.zip") as archive:
        archive.extractall(tmp_path / "b")
    made = theirs((tmp_path / "b" / entry).parent)
    assert_same_bits(made.read().result(), ramp(20, 9, 5, 1, dtype="uint64"))
    before = (tmp_path / "b.zip").read_bytes()
    assert run_command("copy", segmentation, f"{tmp_path}/b.zip|zip:more|zarr3:").returncode == 4
    assert (tmp_path / "b.zip").read_bytes() == before


def test_a_failed_copy_leaves_no_zip(tmp_path):
    create(tmp_path / "a", [8], [2], [BYTES, "crc32c"])[...] = 1
    (tmp_path / "a/c/3").write_bytes(b"8 bytes.")
    assert run_command("copy", tmp_path / "a", tmp_path / "out/b.zip").returncode == 5
    assert files(tmp_path / "out") == []
