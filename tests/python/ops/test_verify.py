"""`verify` and `diff`, beside other implementations and over networks."""

import json
import shutil
import warnings

import numpy as np
import pytest
import tensorlith as tl
import tensorstore
import zarr
from copies import step
from mocks import Reply, ranged
from sites import Site
from support import create, files, ramp, spec_at

UNSYNCED = tl.Context({"file_io_sync": False})


def noise(*shape):
    return np.random.default_rng(8).integers(0, 300, shape).astype("uint16")


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


@pytest.mark.parametrize("shards", [None, 32])
def test_a_hundred_flipped_bits_in_a_default_copy(tmp_path, path, shards):
    values, random = noise(40, 48, 33), np.random.default_rng(1)
    create(tmp_path / "raw", values.shape, [16, 16, 16]).write(values).result()
    tl.copy(tmp_path / "raw", path, shards=shards, context=UNSYNCED)
    clean = tl.verify(path)
    assert (clean["ok"], clean["chunks"], clean["without_checksum"]) == (True, 27, [])
    keys, harmful = [key for key in files(path) if key.startswith("c/")], 0
    while harmful < 100:
        key = keys[random.integers(len(keys))]
        data = (path / key).read_bytes()
        (path / key).write_bytes(flipped(data, int(random.integers(8 * len(data)))))
        try:
            # TensorStore judges whether the values are still there.
            found = tensorstore.open(spec_at(path)).result().read().result()
            harmless = np.array_equal(found, values)
        except ValueError:
            harmless = False
        if not harmless:
            harmful += 1
            [damage] = tl.verify(path)["damaged"]
            assert damage["key"] == key
            # All else can still be read.
            region = tuple(slice(*bounds) for bounds in damage["region"])
            array = tl.open(path).result()
            for d, part in enumerate(region):
                for rest in slice(part.start), slice(part.stop, None):
                    outside = (slice(None),) * d + (rest,)
                    assert np.array_equal(array.np[outside], values[outside])
        (path / key).write_bytes(data)


def test_a_record_finds_what_decoding_cannot(path):
    create(path, [8, 8], [4, 4]).write(ramp(8, 8)).result()
    assert tl.verify(path, record=True)["without_checksum"] == [""]
    (path / "c/0/1").unlink()
    (path / "c/1/1").write_bytes(flipped((path / "c/1/1").read_bytes(), 3))
    report = tl.verify(path)
    assert (report["ok"], report["damaged"]) == (False, [])
    assert (report["missing"], report["altered"]) == (["c/0/1"], ["c/1/1"])


@pytest.mark.parametrize("version", [2, 3])
def test_other_tools_do_not_notice_a_record(tmp_path, path, version):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    root.create_array("a", data=ramp(8, 8), chunks=(4, 4))
    root.create_array("in/side", data=np.array(["some", "words"], dtype="T"))
    root.create_array("in/scalar", data=np.array(3.5))
    report = tl.verify(path, record=True)
    assert (report["recorded"], report["arrays"], report["chunks"]) == (True, 3, 6)
    with warnings.catch_warnings(action="error"):
        root = zarr.open_group(path, mode="r")
        names = sorted(name for name, _ in root.members(max_depth=None))
        assert names == ["a", "in", "in/scalar", "in/side"]
        assert root["a"].nchunks_initialized == 4
    theirs = tensorstore.open(spec_at(path / "a", "zarr3" if version == 3 else "zarr")).result()
    assert np.array_equal(theirs.read().result(), ramp(8, 8))
    # The record moves with the data.
    shutil.copytree(path, tmp_path / "moved")
    zarr.open_group(tmp_path / "moved").attrs["note"] = 1
    report = tl.verify(tmp_path / "moved")
    assert report["altered"] == ["zarr.json" if version == 3 else ".zattrs"]


def test_in_a_bucket(service):
    spec = {"driver": "zarr3", "kvstore": service.spec()}
    layout = tl.ChunkLayout(read_chunk_shape=[4, 4], write_chunk_shape=[8, 8])
    array = tl.create(spec, shape=[16, 8], dtype="uint16", chunk_layout=layout).result()
    array.write(ramp(16, 8)).result()
    assert tl.verify(spec, record=True)["chunks"] == 8
    assert tl.diff(spec, tl.array(ramp(16, 8)))["equal"]
    del array.kvstore["c/1/0"]
    assert tl.verify(spec)["missing"] == ["c/1/0"]


def test_on_a_web_server_that_cannot_list(path, serve):
    def respond(request):
        file = path / request.path.lstrip("/")
        return ranged(request, file.read_bytes()) if file.is_file() else Reply(404)

    root = zarr.open_group(path, mode="w", zarr_format=2)
    for name in "abc":
        root.create_array(name, data=ramp(8, 8), chunks=(4, 4))
    zarr.consolidate_metadata(path)
    tl.verify(path, record=True)
    server = serve(respond)
    report = tl.verify(server.url)
    assert (report["ok"], report["compared"], report["chunks"]) == (True, True, 12)
    ranges = [request.headers["Range"] for request in server.log if request.path == "/b/1.1"]
    assert ranges[1:] == ["bytes=0-0"]  # One download, and the check that it is still current.
    (path / "b/0.1").unlink()
    (path / "c/1.1").write_bytes(b"short")
    report = tl.verify(server.url)
    assert (report["missing"], report["altered"]) == (["b/0.1"], ["c/1.1"])
    assert [damage["region"] for damage in report["damaged"]] == [[[4, 8], [4, 8]]]
    with pytest.raises(ValueError, match="cannot be listed"):
        tl.verify(server.url, record=True)


def test_cloudvolumes_gzipped_chunks(path):
    from cloudvolume import CloudVolume

    info = CloudVolume.create_new_info(
        1, "image", "uint16", "raw", [4, 4, 4], [0, 0, 0], [16, 8, 8], chunk_size=[8, 8, 8]
    )
    volume = CloudVolume(path.as_uri(), info=info, progress=False, cache=False)
    volume.commit_info()
    volume[:, :, :] = noise(16, 8, 8)
    key = "4_4_4/8-16_0-8_0-8.gz"
    (path / key).write_bytes(flipped((path / key).read_bytes(), 900))
    report = tl.verify(path)
    assert (report["chunks"], report["without_checksum"]) == (2, [])
    assert [damage["key"] for damage in report["damaged"]] == [key]


def test_names_that_are_not_text(path):
    create(path, [2], [2]).write([1, 2]).result()
    (path / "caf\udce9").write_text("Latin-1")
    tl.verify(path, record=True)
    assert tl.verify(path)["ok"]
    (path / "caf\udce9").unlink()
    assert len(tl.verify(path)["missing"]) == 1


@pytest.mark.parametrize(
    "types", [("float32", "float64"), ("int16", "float16"), ("uint64", "int64")]
)
def test_diff_agrees_with_numpy(tmp_path, types):
    a = noise(30, 70).astype(types[0])
    b = np.where(np.random.default_rng(2).random(a.shape) < 0.02, a + 3, a).astype(types[1])
    b[17, 5] += 9
    np.save(tmp_path / "a.npy", a)
    zarr.create_array(tmp_path / "b", data=b, chunks=(7, 9), zarr_format=2, order="F")
    gap = np.abs(a.astype("float64") - b.astype("float64"))
    for options in {}, {"atol": 3}, {"rtol": 0.05}:
        unequal = ~np.isclose(
            a.astype("float64"), b.astype("float64"), **{"atol": 0, "rtol": 0} | options
        )
        [pair] = tl.diff(tmp_path / "a.npy", tmp_path / "b", **options)["arrays"]
        assert pair["different"] == unequal.sum() > 0
        assert [one["position"] for one in pair["first"]] == np.argwhere(unequal)[:10].tolist()
        assert pair["largest"]["difference"] == gap[unequal].max()
        json.dumps(pair, allow_nan=False)


@pytest.fixture(params=[2, 3])
def twins(request, tmp_path):
    """Two consolidated groups that are alike, and the name of an array's metadata in them."""
    group = zarr.open_group(tmp_path / "a", zarr_format=request.param)
    for name in "kept", "inner/rain":
        group.create_array(name, data=noise(4, 4), chunks=(2, 2))
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    return tmp_path / "a", tmp_path / "b", ".zarray" if request.param == 2 else "zarr.json"


def damaged_keys(source):
    return [finding["key"] for finding in tl.verify(source)["damaged"]]


def test_a_consolidated_copy_hides_no_change(twins):
    a, b, metadata = twins
    assert tl.diff(a, b)["equal"] and tl.verify(b)["ok"]
    zarr.open_array(b / "inner/rain").append(noise(2, 4))
    assert [pair["mismatch"] for pair in tl.diff(a, b)["arrays"]] == ["shape", None]
    assert damaged_keys(b) == [f"inner/rain/{metadata}"]
    shutil.rmtree(b / "inner/rain")
    assert tl.diff(a, b)["only_in_a"] == ["inner/rain"]
    assert tl.diff(b, a)["only_in_b"] == ["inner/rain"]
    assert damaged_keys(b) == [f"inner/rain/{metadata}"]
    assert not tl.verify(b, record=True)["recorded"]
    tl.open_group(b).result().consolidate()
    assert tl.verify(b)["ok"]


def test_groups_on_a_web_server_are_known_by_their_consolidated_copy(twins, serve):
    a, b, metadata = twins
    url = Site(b, serve).url
    assert [pair["equal"] for pair in tl.diff(a, url)["arrays"]] == [True, True]
    assert tl.verify(url)["ok"]
    shutil.rmtree(b / "kept")
    assert damaged_keys(url) == [f"kept/{metadata}"]


@pytest.mark.parametrize(
    ("driver", "metadata"), [("zarr", ".zarray"), ("zarr3", "zarr.json"), ("n5", "attributes.json")]
)
def test_chunks_that_lost_their_metadata(path, driver, metadata):
    group = tl.open_group(path, create=True, driver=driver).result()
    layout = tl.ChunkLayout(chunk_shape=[2, 2])
    for name in "kept", "inner/rain":
        group.create_array(name, dtype="uint16", shape=[4, 4], chunk_layout=layout)[...] = 1
    for other in ".git/refs/tags/1.0", "notes/1.txt", "2024":
        (path / other).parent.mkdir(parents=True, exist_ok=True)
        (path / other).write_text("no chunk")
    tl.copy(tl.array([1, 2]), path.parent / "foreign", format="zarr2" if driver != "zarr" else "n5")
    shutil.move(path.parent / "foreign", path / "notes/foreign")
    assert damaged_keys(path) == []
    (path / "inner/rain" / metadata).unlink()
    assert damaged_keys(path) == ["inner/rain/"]


def test_a_manifest_that_went_through_windows(tmp_path, path):
    create(path, [4], [2])[...] = 1
    manifest = tmp_path / "sums.txt"
    tl.verify(path, record=True, manifest=manifest)
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    (path / "c/1").unlink()
    assert tl.verify(path, manifest=manifest)["missing"] == ["c/1"]


@pytest.mark.parametrize("member", ["", "a"])
def test_an_unfinished_replacement_is_no_part_of_the_data(tmp_path, member):
    root = tmp_path / "g"
    zarr.open_group(root).create_array("a", data=ramp(4))
    create(tmp_path / "new", [4], [1])[...] = 7
    tl.verify(root, record=True)
    part = step("begin", tmp_path / "new", root / member, overwrite=True)["parts"][0]
    step("part", tmp_path / "new", root / member, overwrite=True, part=part)
    report = tl.verify(root)
    assert (report["ok"], report["compared"], report["added"]) == (True, True, [])
    tl.verify(root, record=True)
    shutil.rmtree(root / member / ".tensorlith-unfinished")
    assert tl.verify(root)["missing"] == []


def test_the_parts_of_the_next_save_are_no_part_of_a_checkpoint(tmp_path):
    place = f"file://{tmp_path}/|ocdbt:latest"
    tl.save({"w": ramp(4)}, place)
    tl.verify(place, record=True)
    tl.save({"w": ramp(4)}, place, staging="next", part=0, parts=2)
    report = tl.verify(place)
    assert (report["ok"], report["compared"], report["added"]) == (True, True, [])
