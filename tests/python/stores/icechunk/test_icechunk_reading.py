"""Repositories that Icechunk has written: their versions, manifests and virtual chunks."""

import datetime
import os
import random

import numpy as np
import pytest
import tensorlith as tl
import zarr
from repositories import (
    HEADER,
    icechunk,
    in_bucket,
    in_folder,
    our_keys,
    payload_of,
    their_keys,
    with_payload,
)
from services import Service, s3_client
from support import ramp

VALUES = ramp(12, 300, dtype="int32")


def split_config(size):
    sizes = {icechunk.ManifestSplitDimCondition.Any(): size}
    splitting = icechunk.ManifestSplittingConfig.from_dict(
        {icechunk.ManifestSplitCondition.AnyArray(): sizes}
    )
    return icechunk.RepositoryConfig(manifest=icechunk.ManifestConfig(splitting=splitting))


def filled(folder, **options):
    repository = in_folder(folder).repository(**options)
    with repository.transaction("main", message="first") as store:
        zarr.create_array(store, name="g/a", data=VALUES, chunks=(1, 150), compressors=None)
        zarr.create_array(store, name="g/c/1", data=VALUES[:2, :4], chunks=(1, 2))
        zarr.create_array(store, name="g.h", data=np.array(5))
    return repository


@pytest.mark.parametrize("version", [1, 2])
def test_each_branch_tag_and_snapshot_has_a_url(tmp_path, version):
    repository = filled(tmp_path, create_version=version, config=split_config(5))
    first = repository.lookup_branch("main")
    name = "x y" if version == 1 else "x/y z"
    for tag in name, "gone":
        repository.create_tag(tag, first)
    repository.delete_tag("gone")
    repository.create_branch("dev", first)
    for branch, value in ("main", -1), ("dev", -2):
        with repository.transaction(branch, message=branch) as store:
            zarr.open_array(store, path="g/a")[0] = value

    tag = name.replace("/", "%2F").replace(" ", "%20")
    for step, corner in {"": -1, "@branch.dev/": -2, f"@tag.{tag}/": 1, f"@{first}/": 1}.items():
        array = tl.open(f"{tmp_path}|icechunk:{step}g/a").result()
        assert array.np[0, 0] == corner
        assert np.array_equal(array.np[1:], VALUES[1:])
        assert array.kvstore.url == f"file://{tmp_path}/|icechunk:{step}g/a/"
    assert tl.open_group(tmp_path).result()["g.h"].read().result() == 5
    assert our_keys(in_folder(tmp_path).store()) == their_keys(repository.readonly_session("main"))
    for step, complaint in {
        "@branch.none/": 'no branch "none"',
        "@tag.gone/": 'no tag "gone"',
        f"@{'0' * 20}/": "no snapshot 0000",
        "@v3/": "Invalid Icechunk version",
    }.items():
        with pytest.raises(ValueError, match=complaint):
            tl.open(f"{tmp_path}|icechunk:{step}g/a").result()


def test_every_prefix_lists_its_keys(tmp_path):
    keys = their_keys(filled(tmp_path, config=split_config(1)).readonly_session("main"))
    store = in_folder(tmp_path).store()
    for prefix in {key[:length] for key in keys for length in range(len(key) + 2)} | {"/", "g//"}:
        listed = [prefix + key.decode() for key in (store + prefix).list().result()]
        assert sorted(listed) == sorted(key for key in keys if key.startswith(prefix)), prefix
    assert store.read("g/a/c/00/0").result().state == "missing"


def test_only_the_manifest_of_a_chunk_is_read(tmp_path):
    filled(tmp_path, config=split_config(4))
    needed = []
    for manifest in (tmp_path / "manifests").iterdir():
        manifest.rename(tmp_path / "aside")
        try:
            assert np.array_equal(tl.open(f"{tmp_path}|icechunk:g/a").result().np[5], VALUES[5])
        except ValueError as error:
            assert manifest.name in str(error)
            needed.append(manifest)
        (tmp_path / "aside").rename(manifest)
    assert len(needed) == 1


def test_damage_names_its_file(tmp_path):
    repository = filled(tmp_path)
    paths = [tmp_path / "repo", tmp_path / "snapshots" / repository.lookup_branch("main")]
    paths += [*(tmp_path / "manifests").iterdir(), min((tmp_path / "chunks").iterdir())]
    for path in paths:
        whole = path.read_bytes()
        cuts = [whole[:10], whole[:HEADER], whole[:-1]]
        if path.parent.name != "chunks":
            cuts.append(with_payload(whole, payload_of(whole)[:60]))
        for cut in cuts:
            path.write_bytes(cut)
            with pytest.raises(ValueError, match=f"DATA_LOSS.*{path.name}"):
                our_keys(in_folder(tmp_path).store())
        path.write_bytes(whole)
    paths[0].write_bytes(paths[0].read_bytes().replace(b" \2\6\1", b" \3\6\1"))
    with pytest.raises(
        NotImplementedError, match="Version 3 of Icechunk's format is not supported"
    ):
        tl.open_group(tmp_path).result()


def refer(place, container, locations, checksum=None):
    """An array whose chunk i is the byte i of the file at locations[i]."""
    config = icechunk.RepositoryConfig.default()
    config.set_virtual_chunk_container(container)
    with place.repository(config=config).transaction("main", message="virtual") as store:
        count = len(locations)
        zarr.create_array(
            store, name="v", shape=[count], chunks=[1], dtype="u1", compressors=None, overwrite=True
        )
        specs = [
            icechunk.VirtualChunkSpec([i], location, i, 1, **(checksum or {}))
            for i, location in enumerate(locations)
        ]
        assert store.set_virtual_refs("v", specs) is None


def read_virtual(place, *allowed):
    context = tl.Context({"referenced_places": {"allow": list(map(str, allowed))}})
    return place.open("v", context=context).read().result().tobytes()


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "files").mkdir()
    file = tmp_path / "files" / "a b%.bin"
    file.write_bytes(random.Random(0).randbytes(1500))
    store = icechunk.local_filesystem_store(str(file.parent))
    return file, icechunk.VirtualChunkContainer(f"{file.parent.as_uri()}/", store, name="near")


def test_virtual_chunks_lead_only_to_allowed_places(tmp_path, outside):
    file, container = outside
    place = in_folder(tmp_path / "repo")
    # So many are stored with a dictionary.
    refer(place, container, [file.as_uri(), "vcc://near/a%20b%25.bin"] * 750)
    with pytest.raises(ValueError, match=r"PERMISSION_DENIED.*outside its folder"):
        read_virtual(place)
    assert read_virtual(place, file.parent) == file.read_bytes()

    place.open("v")[0] = 7
    expected = b"\7" + file.read_bytes()[1:]
    assert read_virtual(place, file.parent) == expected
    access = {container.url_prefix: icechunk.credentials.LocalFileSystemAccess}
    session = place.repository(authorize_virtual_chunk_access=access).readonly_session("main")
    assert zarr.open_array(session.store, path="v")[:4].tobytes() == expected[:4]


@pytest.mark.parametrize("kind", ["time", "etag"])
def test_a_changed_local_file_is_an_error(tmp_path, outside, kind):
    file, container = outside
    place = in_folder(tmp_path / "repo")
    os.utime(file, (1e9, 1e9))
    checksum = {"last_updated_at_checksum": datetime.datetime.fromtimestamp(1e9, datetime.UTC)}
    if kind == "etag":
        checksum = {"etag_checksum": f"{file.stat().st_ino:x}-{10**15:x}-{1500:x}"}
    refer(place, container, [file.as_uri()] * 3, checksum)
    assert read_virtual(place, file.parent) == file.read_bytes()[:3]
    file.write_bytes(bytes(1500))
    with pytest.raises(ValueError, match=r"a b%.bin.* has changed since"):
        read_virtual(place, file.parent)
    file.unlink()
    with pytest.raises((ValueError, OSError), match=r"a b%.bin"):
        read_virtual(place, file.parent)


def test_a_changed_object_is_an_error(minio, monkeypatch):
    service, client = Service("minio", minio, monkeypatch), s3_client(minio)
    place, key = in_bucket(service), f"{service.path}files/a"
    store = icechunk.s3_store(endpoint_url=f"http://{minio}", allow_http=True, region="us-east-1")
    container = icechunk.VirtualChunkContainer("s3://bucket/", store)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{minio}")
    del place.base["endpoint"]
    place.repository()
    etag = client.put_object(Bucket="bucket", Key=key, Body=b"abc")["ETag"]
    refer(place, container, [f"s3://bucket/{key}"] * 3, {"etag_checksum": etag})
    assert read_virtual(place) == b"abc"
    client.put_object(Bucket="bucket", Key=key, Body=b"abd")
    with pytest.raises(ValueError, match="has changed since"):
        read_virtual(place)
