"""Safe mode, for files from strangers."""

import gzip
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
import tensorlith as tl
from mocks import Reply, ranged
from safetensors.numpy import save
from support import BYTES, assert_same_bits, create, ramp, sharded, spec_at
from weights import write_shards

VALUES = ramp(4, 4, 4, 1, dtype="uint32")
ZSTD, CRC = {"name": "zstd"}, {"name": "crc32c"}
SHARDING = {
    "@type": "neuroglancer_uint64_sharded_v1",
    "hash": "identity",
    **dict.fromkeys(["preshift_bits", "minishard_bits", "shard_bits"], 0),
}


def read(spec, safe=True):
    return tl.open(spec, safe=safe).result().read().result()


def refused(spec, why):
    """Also shows that only safe mode stands in the way."""
    read(spec, safe=False)
    with pytest.raises(ValueError, match=f"Refused in safe mode: .*{why}"):
        read(spec)


def write(path, driver, members):
    array = tl.create(spec_at(path, driver, **members), shape=VALUES.shape, dtype="uint32").result()
    array.write(VALUES).result()


def volume(encoding="raw", **sharding):
    scale = {"encoding": encoding} | ({"sharding": SHARDING | sharding} if sharding else {})
    return "neuroglancer_precomputed", {"scale_metadata": scale}


def zarr3(*codecs):
    return "zarr3", {"metadata": {"codecs": list(codecs)}}


def zarr2(compressor=None, filters=None):
    return "zarr", {"metadata": {"compressor": compressor, "filters": filters}}


@pytest.mark.parametrize(
    ("driver", "members"),
    [
        zarr3({"name": "transpose", "configuration": {"order": [3, 2, 1, 0]}}, BYTES, CRC),
        zarr3(*sharded([2, 2, 2, 1])),
        zarr2(),
        ("n5", {"metadata": {"compression": {"type": "raw"}}}),
        volume(),
        volume(data_encoding="raw", minishard_index_encoding="raw"),
    ],
)
def test_plain_chunks_are_read(path, driver, members):
    write(path, driver, members)
    assert_same_bits(read(path), VALUES)
    assert tl.open(path, safe=True).result().mode == "r"


@pytest.mark.parametrize(
    ("driver", "members"),
    [
        zarr3(BYTES, ZSTD),
        zarr3(*sharded([2, 2, 2, 1], sharded([1, 2, 2, 1], [BYTES, {"name": "gzip"}]))),
        zarr3(*sharded([2, 2, 2, 1]), ZSTD),
        zarr3(BYTES, {"name": "numcodecs.lz4", "configuration": {}}),
        zarr2({"id": "blosc"}),
        zarr2(filters=[{"id": "zlib", "level": 1}]),
        ("n5", {"metadata": {"compression": {"type": "gzip"}}}),
        volume("compressed_segmentation"),
        volume(data_encoding="gzip", minishard_index_encoding="raw"),
        volume(data_encoding="raw", minishard_index_encoding="gzip"),
    ],
)
def test_compressed_chunks_are_refused_at_opening(path, driver, members):
    write(path, driver, members)
    with pytest.raises(ValueError, match="Refused in safe mode: its chunks are compressed"):
        tl.open(path, safe=True).result()


def test_the_old_spelling_of_n5_compression(path):
    write(path, "n5", {"metadata": {"compression": {"type": "gzip"}}})
    stored = json.loads((path / "attributes.json").read_text())
    stored["compressionType"] = stored.pop("compression")["type"]
    (path / "attributes.json").write_text(json.dumps(stored))
    refused(path, "gzip")


def test_gzipped_stand_ins(path):
    write(path, *volume())
    [chunk] = path.glob("*/*")
    chunk.with_name(f"{chunk.name}.gz").write_bytes(gzip.compress(chunk.read_bytes()))
    chunk.unlink()
    refused(path, r"\.gz")


def test_pictures(tmp_path):
    header = b"BM" + np.array([58, 0, 54, 40, 1, 1, 0x180001, 0, 4, 0, 0, 0, 0], "<u4").tobytes()
    (tmp_path / "a.bmp").write_bytes(header + b"rgb\0")
    refused(tmp_path / "a.bmp", "picture")


def test_archives(tmp_path):
    np.savez(tmp_path / "plain.npz", x=VALUES)
    np.savez_compressed(tmp_path / "small.npz", x=VALUES)
    assert_same_bits(read(tmp_path / "plain.npz"), VALUES)
    refused(tmp_path / "small.npz", "zip entry is compressed")
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as archive:
        archive.write(tmp_path / "small.npz", "inner.zip")
    refused(f"{tmp_path}/outer.zip|zip:inner.zip|zip:x.npy|npy", "zip entry is compressed")


def test_specs_that_name_further_places(path):
    write(path, *zarr3(BYTES))
    spec = spec_at(path)
    stacked = {"driver": "kvstack", "layers": [{"base": spec["kvstore"]}]}
    refused({"driver": "zarr3", "kvstore": stacked}, "kvstack")
    stack = {"driver": "stack", "layers": [tl.open(spec).result().spec().to_json()]}
    refused(stack, "stack")
    refused({"driver": "cast", "dtype": "int64", "base": stack}, "stack")
    assert_same_bits(read({"driver": "cast", "dtype": "int64", "base": spec}), VALUES.astype("i8"))


@pytest.mark.parametrize("name", ["zarr.json", "c", "c/0/0"])
def test_links_that_lead_outside(tmp_path, name):
    create(tmp_path / "a", [4, 4], [4, 4]).write(5).result()
    link = tmp_path / "a" / name
    link.rename(tmp_path / "a/moved")
    link.symlink_to(tmp_path / "a/moved")
    (tmp_path / "alias").symlink_to("a")
    assert (read(tmp_path / "alias") == 5).all()
    link.unlink()
    link.symlink_to((tmp_path / "a/moved").rename(tmp_path / "a.private"))
    refused(tmp_path / "a", "symbolic link")
    if name != "zarr.json":
        array = pickle.loads(pickle.dumps(tl.open(tmp_path / "a", safe=True).result()))
        for attempt in [array.read, array.kvstore.list, lambda: array.read(copy=False)]:
            with pytest.raises(ValueError, match="symbolic link"):
                attempt().result()


def test_a_link_to_nothing(path):
    create(path, [4], [4])
    (path / "c").symlink_to("../absent")
    with pytest.raises(ValueError, match="Refused in safe mode: a symbolic link leads to nothing"):
        read(path)


def test_a_shared_cache_is_no_way_around(tmp_path):
    create(tmp_path / "a", [4], [4]).write(5).result()
    (tmp_path / "a/c").symlink_to((tmp_path / "a/c").rename(tmp_path / "private"))
    context = tl.Context({"cache_pool": {"total_bytes_limit": 1 << 20}})
    spec = {"driver": "zarr3", "kvstore": str(tmp_path / "a"), "recheck_cached_data": False}
    tl.open(spec, context=context).result().read().result()
    with pytest.raises(ValueError, match="symbolic link"):
        tl.open(spec, context=context, safe=True).result().read().result()


def test_an_ocdbt_database(tmp_path):
    spec = {"driver": "zarr3", "kvstore": {"driver": "ocdbt", "base": f"file://{tmp_path}/db/"}}
    tl.create(spec | {"metadata": {"codecs": [BYTES]}}, shape=[2], dtype="uint8").result()
    refused(spec, "ocdbt")


def test_every_member_of_a_group(tmp_path):
    root = tl.open_group(tmp_path / "g", create=True).result()
    root.create_array("sub/plain", shape=[2], dtype="uint8", metadata={"codecs": [BYTES]})
    root.create_array("sub/small", shape=[2], dtype="uint8", metadata={"codecs": [BYTES, ZSTD]})
    create(tmp_path / "private", [2], [2]).write(5).result()
    (tmp_path / "g/link").symlink_to("../private")
    for _ in ["as it is", "consolidated"]:
        root.attrs["a"] = 1
        safe = pickle.loads(pickle.dumps(tl.open_group(tmp_path / "g", safe=True).result()))
        assert safe["sub"]["plain"].read().result().tolist() == [0, 0]
        for name in ["sub/small", "link"]:
            with pytest.raises(ValueError, match="Refused in safe mode"):
                safe[name].read().result()
        with pytest.raises(ValueError, match="read-only"):
            safe.attrs["a"] = 2
        root.consolidate()


def test_the_shards_of_a_model(tmp_path):
    index = write_shards(tmp_path / "m", [{"a": VALUES}, {"b": VALUES}])
    shard = tmp_path / "m/model-00002-of-00002.safetensors"
    shard.symlink_to(shard.rename(tmp_path / "private.safetensors"))
    for place in [index, index.parent]:
        assert_same_bits(read(f"{place}|safetensors:a"), VALUES)
        refused(f"{place}|safetensors:b", "symbolic link")
        refused(f"{place}|virtual_zarr:b", "symbolic link")
    assert_same_bits(read(f"{shard}|safetensors:b"), VALUES)  # The caller named this link.


def test_it_only_reads(tmp_path):
    for opener in [tl.open, tl.open_group]:
        with pytest.raises(ValueError, match="Safe mode only reads"):
            opener(tmp_path / "a", create=True, safe=True).result()
        with pytest.raises(ValueError, match="Safe mode only reads"):
            opener(tmp_path / "a", write=True, safe=True).result()
    assert not os.listdir(tmp_path)


def test_servers(serve):
    data = save({"w": VALUES})
    other = serve(lambda request: ranged(request, data))
    replies = {
        "/moved": Reply(302, b"", {"Location": f"{other.url}/m"}),
        "/encoded": Reply(200, gzip.compress(data), {"Content-Encoding": "gzip"}),
    }
    server = serve(lambda request: replies.get(request.path, Reply(404)))
    assert_same_bits(read(f"{other.url}/m|safetensors:w"), VALUES)
    refused(f"{server.url}/encoded|safetensors:w", "compressed")
    refused(f"{server.url}/moved|safetensors:w", "redirects")
    other.log.clear()
    with pytest.raises(ValueError, match="redirects"):
        read(f"{server.url}/moved|safetensors:w")
    assert not other.log


def test_loading(tmp_path):
    tree = {"a": np.arange(3), "b": np.arange(4)}
    tl.save(tree, tmp_path / "compressed", compress=True)
    with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*blosc"):
        tl.load(tmp_path / "compressed", safe=True)
    tl.save(tree, tmp_path / "zarr")
    tl.save(tree, tmp_path / "model" / "model.safetensors", max_shard_size=1)
    for name, part in [("zarr", "b/c.0"), ("model", "model-00002-of-00002.safetensors")]:
        assert tl.load(tmp_path / name, safe=True)["b"].tolist() == [0, 1, 2, 3]
        (tmp_path / name / part).rename(tmp_path / f"outside-{name}")
        (tmp_path / name / part).symlink_to(tmp_path / f"outside-{name}")
        assert tl.load(tmp_path / name)["b"].tolist() == [0, 1, 2, 3]
        with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*symbolic link"):
            tl.load(tmp_path / name, safe=True)


def test_a_job_without_safe_mode_refuses_a_safe_handle(tmp_path):
    tl.open_group(tmp_path, create=True).result()
    with pytest.raises(ValueError, match="verify has no safe mode"):
        tl.verify(tl.open_group(tmp_path, safe=True).result())
    assert tl.verify(tmp_path)["ok"]
