"""Neuroglancer precomputed: exchange with TensorStore and CloudVolume, and scales."""

import json
import pickle
import subprocess
import tempfile

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, files, python_command, ramp, spec_at
from volumes import described, hashed

DRIVER = "neuroglancer_precomputed"
SEGMENTATION = "compressed_segmentation"
TYPES = {
    "raw": ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "float32"],
    "jpeg": ["uint8"],
    "png": ["uint8", "uint16"],
    SEGMENTATION: ["uint32", "uint64"],
}
shardings = st.builds(
    hashed,
    *[st.integers(0, 3)] * 3,
    hash=st.sampled_from(["identity", "murmurhash3_x86_128"]),
    data_encoding=st.sampled_from(["raw", "gzip"]),
    minishard_index_encoding=st.sampled_from(["raw", "gzip"]),
)


def triples(low, high):
    return st.lists(st.integers(low, high), min_size=3, max_size=3)


def volume(path, shape=(8, 8, 8, 1), dtype="uint16", **scale):
    spec = spec_at(path, DRIVER, scale_metadata={"chunk_size": [4, 4, 4], **scale})
    return tl.open(spec, create=True, shape=shape, dtype=dtype).result()


def read_info(path):
    return json.loads((path / "info").read_text())


@pytest.mark.parametrize("encoding", TYPES)
@settings(max_examples=20)
@given(data=st.data())
def test_both_libraries_edit_one_volume(encoding, data):
    size = data.draw(triples(1, 24))
    scale = {
        "size": size,
        "voxel_offset": data.draw(triples(-9, 9)),
        "chunk_size": [data.draw(st.integers(n // 4 + 1, n + 2)) for n in size],
        "encoding": encoding,
        "sharding": data.draw(st.none() | shardings),
    }
    if encoding == SEGMENTATION:
        scale[f"{SEGMENTATION}_block_size"] = data.draw(st.just([8, 8, 8]) | triples(1, 9))
    channels = data.draw(st.sampled_from([1, 3] if encoding == "jpeg" else [1, 2, 3, 4]))
    model = np.zeros([*size, channels], data.draw(st.sampled_from(TYPES[encoding])))
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    with tempfile.TemporaryDirectory() as folder:
        spec = spec_at(
            folder, DRIVER, scale_metadata=scale, multiscale_metadata={"num_channels": channels}
        )
        opened = [
            library.open(spec, open=True, create=True, dtype=model.dtype.name).result()
            for library in data.draw(st.permutations([tl, ts]))
        ]
        assert described(opened[0]) == described(opened[1])
        arrays = [array.translate_to[0] for array in opened]
        for array in arrays * 2:
            ends = [sorted(random.integers(-n, 2 * n, 2).clip(0, n)) for n in model.shape]
            box = tuple(slice(*pair, data.draw(st.sampled_from([1, 1, 1, 2]))) for pair in ends)
            labels = random.integers(0, 2**63, data.draw(st.sampled_from([1, 2, 5, 40, 900])))
            labels[0] = 0
            model[box] = random.choice(labels, model[box].shape)
            order = data.draw(st.sampled_from("CF"))
            array[box].write(np.array(model[box], order=order)).result()
            if encoding == "jpeg":
                model = arrays[0].read().result()
            points = tuple(random.integers(0, n, 5) for n in model.shape)
            for reader in arrays:
                assert_same_bits(reader.read(order=order).result(), model)
                assert_same_bits(reader[box].read().result(), model[box])
                assert_same_bits(reader[points].read().result(), model[points])


@pytest.mark.parametrize(
    "sharding", [None, hashed(2, 1, 30), hashed(0, 1, 3, hash="murmurhash3_x86_128")]
)
def test_storage_statistics(path, sharding):
    array = volume(path, (99, 99, 99, 1), sharding=sharding)
    array[80:84, 40:48, 96:] = 1

    def statistics(view):
        found = view.storage_statistics(query_not_stored=True, query_fully_stored=True).result()
        return found.not_stored, found.fully_stored

    assert statistics(array) == (False, False)
    assert statistics(array[:80]) == statistics(array[84:88, 40:48, 96:]) == (True, False)
    assert statistics(array[81:83, 41:47, 97:]) == (False, True)


def test_jpeg_is_close_to_what_was_written(path):
    values = np.broadcast_to(np.arange(0, 192, 6, "uint8")[:, None, None, None], (32, 16, 4, 3))
    array = volume(path, values.shape, "uint8", chunk_size=[32, 8, 4], encoding="jpeg")
    array.write(values).result()
    assert np.abs(ts.open(path.as_uri()).result().read().result() - values.astype(int)).max() < 5


def test_a_block_may_hold_more_than_65536_labels(path):
    values = np.arange(42**3, dtype="uint32").reshape(42, 42, 42, 1)
    scale = {"chunk_size": [42] * 3, f"{SEGMENTATION}_block_size": [42] * 3}
    array = volume(path, values.shape, "uint32", **scale)
    array.write(values).result()
    assert_same_bits(array.read().result(), values)
    assert (path / "1_1_1/0-42_0-42_0-42").read_bytes()[7] == 32


@settings(max_examples=150)
@given(
    size=triples(1, 3000),
    channels=st.sampled_from([1, 3]),
    kind=st.sampled_from([("raw", "uint8"), ("jpeg", "uint8"), (SEGMENTATION, "uint64")]),
    layout=st.fixed_dictionaries(
        {},
        optional={
            "read_chunk_elements": st.integers(100, 10**6),
            "write_chunk_elements": st.integers(1, 10**10),
            "codec_chunk_elements": st.integers(1, 1000),
        },
    ),
    units=st.sampled_from([None, ["4.5nm", "4nm", "40nm", None]]),
)
def test_new_metadata_is_that_of_tensorstore(size, channels, kind, layout, units):
    spec = {"driver": DRIVER, "kvstore": "memory://", "scale_metadata": {"encoding": kind[0]}}
    options = {"dtype": kind[1], "shape": [*size, channels], "dimension_units": units}
    ours, theirs = (
        library.open(spec, create=True, chunk_layout=library.ChunkLayout(**layout), **options)
        for library in (tl, ts)
    )
    assert ours.result().kvstore["info"] == theirs.result().kvstore["info"]


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"scale_index": 1, "multiscale_metadata": {"num_channels": 2, "data_type": "uint8"}},
        {"scale_metadata": {"size": [1, 2, 3], "resolution": [1, 2, 3], "encoding": "jpeg"}},
        {"scale_metadata": {"size": [9, 9, 9], "chunk_size": [2, 2, 2], "sharding": None}},
        {"scale_metadata": {"size": [9] * 3, "chunk_size": [2] * 3, "sharding": hashed(1, 1, 9)}},
    ],
)
def test_specs_imply_what_they_do_in_tensorstore(members):
    ours, theirs = (library.Spec({"driver": DRIVER, **members}) for library in (tl, ts))
    assert ours.to_json() == theirs.to_json()
    assert ours.schema.to_json() == theirs.schema.to_json()


def test_scales_are_added_and_chosen(path):
    volume(path)[...] = 1
    (path / "info").write_text(json.dumps(read_info(path) | {"mesh": "m"}))
    half = {"resolution": [2, 2, 2], "size": [4, 4, 4]}
    second = tl.open(spec_at(path, DRIVER, scale_metadata=half), create=True).result()
    second.write(tl.downsample(tl.open(path).result(), [2, 2, 2, 1], "max")).result()
    assert read_info(path)["mesh"] == "m"
    assert tl.open(path).result().url == f"{path.as_uri()}/|neuroglancer-precomputed:"
    assert pickle.loads(pickle.dumps(second)).shape == (4, 4, 4, 1)
    assumed = tl.open(second.spec(), open=True, assume_metadata=True).result()
    assert assumed.spec().to_json()["scale_index"] == assumed[3, 3, 3, 0].read().result() == 1
    with pytest.raises(ValueError, match="non-zero scale_index"):
        second.url  # noqa: B018
    for library in tl, ts:
        for members in (
            {"scale_index": 1},
            {"scale_metadata": {"key": "2_2_2"}},
            {"scale_metadata": half, "open": True, "create": True},
            {"schema": {"dimension_units": ["2nm", None, None, None]}},
        ):
            found = library.open(spec_at(path, DRIVER, **members)).result()
            assert_same_bits(found.read().result(), np.ones((4, 4, 4, 1), "uint16"))
        for code, members in (
            ("FAILED_PRECONDITION", {"scale_index": 2}),
            ("NOT_FOUND", {"scale_metadata": {"key": "other"}}),
            ("FAILED_PRECONDITION", {"scale_metadata": {"encoding": "png"}}),
            ("ALREADY_EXISTS", {"scale_metadata": half, "create": True}),
            ("ALREADY_EXISTS", {"scale_metadata": half, "scale_index": 0, "create": True}),
            ("FAILED_PRECONDITION", {"scale_metadata": half, "scale_index": 3, "create": True}),
        ):
            with pytest.raises(ValueError, match=f"^{code}"):
                library.open(spec_at(path, DRIVER, **members)).result()


def test_scales_that_are_added_at_once_all_stay(path):
    scales = [{"resolution": [n // 2 + 1] * 3} for n in range(16)]
    options = {"open": True, "create": True, "shape": [2, 2, 2, 1], "dtype": "uint8"}
    futures = [tl.open(spec_at(path, DRIVER, scale_metadata=s), **options) for s in scales]
    indices = [future.result().spec().to_json()["scale_index"] for future in futures]
    stored = read_info(path)["scales"]
    assert len(stored) == 8
    assert [stored[i]["resolution"] for i in indices] == [s["resolution"] for s in scales]


def test_an_unknown_encoding_spoils_only_its_own_scale(path):
    volume(path)[...] = 3
    info = read_info(path)
    info["scales"].insert(0, info["scales"][0] | {"key": "k", "encoding": "compresso"})
    info["scales"][1]["encoding"] = "RAW"
    (path / "info").write_text(json.dumps(info))
    with pytest.raises(ValueError, match="compresso"):
        tl.open(path).result()
    assert tl.open(spec_at(path, DRIVER, scale_index=1)).result()[0, 0, 0, 0].read().result() == 3


@pytest.mark.parametrize("key", ["..", "../b", "a/../../b", "/b", "a\\..\\..\\b"])
def test_a_key_never_leads_outside(path, key):
    with pytest.raises(ValueError, match="leads outside"):
        volume(path, key=key)
    volume(path, key="./a//../b/")[:4, :4, :4] = 1
    assert files(path.parent) == ["a.zarr/b/0-4_0-4_0-4", "a.zarr/info"]
    (path / "info").write_text((path / "info").read_text().replace('"./a//../b/"', json.dumps(key)))
    with pytest.raises(ValueError, match="leads outside"):
        tl.open(path).result()


def test_replacing_deletes_every_scale_and_nothing_else(path):
    volume(path)[...] = 1
    volume(path, resolution=[2, 2, 2], sharding=hashed(0, 0, 2))[...] = 1
    (path / "mesh").mkdir()
    for name in "mesh/0.shard", "1_1_1/notes":
        (path / name).write_text("mine")
    replacing = {"create": True, "delete_existing": True, "shape": [1] * 4, "dtype": "uint8"}
    tl.open(spec_at(path, DRIVER), **replacing).result()
    assert files(path) == ["1_1_1/notes", "info", "mesh/0.shard"]
    (path / "info").write_text("Not a volume.")
    tl.open(spec_at(path), **replacing).result()
    assert (path / "info").read_text() == "Not a volume."


def test_processes_that_share_a_shard_lose_nothing(path):
    array = volume(path, (2, 30, 4, 1), sharding=hashed(0, 1, 0, data_encoding="gzip"))
    source = """
        import importlib, json, sys
        array = importlib.import_module(sys.argv[1]).open(json.loads(sys.argv[2])).result()
        print(flush=True)
        sys.stdin.readline()
        for y in range(30):
            array[int(sys.argv[3]), y] = y + 1
    """
    spec, pipes = (
        json.dumps(spec_at(path, DRIVER)),
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    writers = [
        subprocess.Popen(python_command(source, name, spec, x), **pipes)
        for x, name in enumerate(["tensorlith", "tensorstore"])
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(100) for writer in writers] == [0, 0]
    assert (array.read().result() == np.arange(1, 31)[:, None, None]).all()


@pytest.mark.parametrize("method", ["identity", "murmurhash3_x86_128"])
def test_a_shard_need_not_fit_in_memory(tmp_path, method):
    values = ramp(70, 60, 50, 2, dtype="uint32")
    scale = {"chunk_size": [8, 8, 8], "encoding": SEGMENTATION}
    volume(tmp_path, values.shape, "uint32", sharding=hashed(6, 2, 1, hash=method), **scale)
    tight = tl.Context({"memory_limit": {"total_bytes_limit": 1 << 20}})
    target = tl.open(spec_at(tmp_path, DRIVER), context=tight).result()
    target[...] = 7
    target[3:].write(tl.array(values)[3:]).result()
    values[:3] = 7
    assert_same_bits(ts.open(tmp_path.as_uri()).result().read().result(), values)
    target[...] = 0
    assert files(tmp_path) == ["info"]


@pytest.fixture(scope="module")
def cloud():
    from cloudvolume import CloudVolume

    return lambda path, **more: CloudVolume(path.as_uri(), progress=False, cache=False, **more)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("encoding", ["raw", "jpeg", SEGMENTATION])
def test_cloudvolume_reads_ours_and_we_read_its(tmp_path, cloud, encoding, sharded):
    values = ramp(16, 16, 12, 1, dtype=TYPES[encoding][0])
    sharding = hashed(2, 1, 0, data_encoding="gzip", minishard_index_encoding="gzip")
    scale = {
        "chunk_size": [8, 8, 8],
        "encoding": encoding,
        "sharding": sharding if sharded else None,
    }
    volume(tmp_path / "a", values.shape, values.dtype, **scale).write(values).result()
    theirs = cloud(tmp_path / "b", info=read_info(tmp_path / "a"))
    theirs.commit_info()
    theirs[:, :, :] = values
    for folder in tmp_path / "a", tmp_path / "b":
        found = tl.open(folder).result().read().result()
        assert_same_bits(found, np.asarray(cloud(folder)[:, :, :]))
        assert encoding == "jpeg" or np.array_equal(found, values)


def test_a_shard_is_read_in_merged_ranges_without_its_wide_gaps(path):
    def count(name):
        (metric,) = tl.experimental_collect_matching_metrics(f"/tensorstore/kvstore/file/{name}")
        return metric["values"][0]["value"]

    values = ramp(64, 64, 64, 1, dtype="uint32")
    array = volume(path, values.shape, values.dtype, chunk_size=[8, 8, 8], sharding=hashed(9, 0, 0))
    array[...] = values
    reads, size = count("batch_read"), count("bytes_read")
    assert_same_bits(array[20].read().result(), values[20])
    # 64 of the 512 chunks lie in 16 runs. The index and the metadata take three more reads.
    assert count("batch_read") - reads <= 16 + 3
    assert count("bytes_read") - size < values.nbytes / 3


def test_a_write_replaces_a_gzipped_chunk(path, cloud):
    values = ramp(12, 4, 4, 1)
    array = volume(path, values.shape)
    cloud(path)[:, :, :] = values
    assert array.storage_statistics(query_fully_stored=True).result().fully_stored
    array[1, 2, 3] = values[1, 2, 3] = 999
    for _ in range(2):
        array[4:8] = values[4:8] = 0
        assert_same_bits(array.read().result(), values)
    assert files(path / "1_1_1") == ["0-4_0-4_0-4", "8-12_0-4_0-4.gz"]
    assert_same_bits(np.asarray(cloud(path, fill_missing=True)[:, :, :]), values)
    (path / "1_1_1/8-12_0-4_0-4.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(ValueError, match=r"8-12_0-4_0-4.*\.gz.*damaged"):
        array.read().result()


@pytest.mark.parametrize("compress", ["br", "zstd", "xz", "bz2"])
def test_cloudvolumes_other_suffixes_are_read(tmp_path, cloud, compress):
    path, values = tmp_path / "a", ramp(16, 4, 4, 1)
    volume(path, values.shape)[12:] = values[12:]
    cloud(path, compress=compress)[:8, :, :] = values[:8]
    values[8:12] = 0
    names = [f"0-4_0-4_0-4.{compress}", "12-16_0-4_0-4", f"4-8_0-4_0-4.{compress}"]
    assert files(path / "1_1_1") == names
    array = tl.open(path).result()
    assert array[:8].storage_statistics(query_fully_stored=True).result().fully_stored
    assert_same_bits(tl.open(path).result().read().result(), values)
    tl.copy(path, tmp_path / "b.precomputed")
    assert_same_bits(tl.open(tmp_path / "b.precomputed").result().read().result(), values)
    array[5, 1, 1] = values[5, 1, 1] = 999
    assert_same_bits(array.read().result(), values)
    assert files(path / "1_1_1") == [*names[:2], "4-8_0-4_0-4"]
    (path / "1_1_1" / names[0]).write_bytes((path / "1_1_1" / names[0]).read_bytes()[:-5])
    with pytest.raises(ValueError, match=f"0-4_0-4_0-4.*{compress}. file"):
        array.read().result()
