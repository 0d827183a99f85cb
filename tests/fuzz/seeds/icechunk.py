"""Icechunk's own repositories. They come uncompressed too, so that mutations reach in."""

import struct

import icechunk
import numcodecs
import tensorlith as ts
import zarr

from . import bundle, files_in, ramp

HEADER = 39


def uncompressed(file):
    if not file.startswith(b"ICE"):
        return file
    return file[: HEADER - 1] + b"\0" + bytes(numcodecs.Zstd().decode(file[HEADER:]))


def fill(folder, version):
    config = icechunk.RepositoryConfig(inline_chunk_threshold_bytes=3)
    container = icechunk.VirtualChunkContainer("s3://b/", icechunk.s3_store(), name="near")
    config.set_virtual_chunk_container(
        container if version > 1 else icechunk.VirtualChunkContainer("s3://b/", icechunk.s3_store())
    )
    packing = icechunk.ManifestVirtualChunkLocationCompressionConfig(min_num_chunks=2)
    config.manifest = icechunk.ManifestConfig(virtual_chunk_location_compression=packing)
    storage = icechunk.local_filesystem_storage(str(folder))
    repository = icechunk.Repository.create(storage, config, spec_version=version)
    with repository.transaction("main", message="old", metadata={"k": 1}) as store:
        options = {"compressors": None, "dimension_names": ["y", None]}
        zarr.create_array(store, name="a", data=ramp(3, 4), chunks=(1, 2), **options)[2] = 0
    repository.create_tag("tag", repository.lookup_branch("main"))
    with repository.transaction("main", message="new") as store:
        zarr.create_array(
            store, name="b", data=ramp(2, dtype="uint8"), chunks=(1,), compressors=None
        )
        location = "vcc://near/file" if version > 1 else "s3://b/file"
        store.set_virtual_ref("a/c/0/1", location, offset=1, length=4, checksum="etag")
        store.set_virtual_ref("a/c/1/1", location, offset=5, length=4)


def add_unknown_field(folder):
    """Gives the root of `repo` a sixteenth field, which a commit of ours then has to carry."""
    file = uncompressed((folder / "repo").read_bytes())
    payload = bytearray(file[HEADER:])
    (root,) = struct.unpack_from("<I", payload)
    start = root - struct.unpack_from("<i", payload, root)[0]
    vtable = payload[start + 2 : start + struct.unpack_from("<H", payload, start)[0]]
    struct.pack_into("<i", payload, root, root - len(payload))
    payload += b"\x24\0" + vtable.ljust(32, b"\0") + b"\4\0"
    (folder / "repo").write_bytes(file[:HEADER] + payload)
    ts.history.tag(folder, "later")


def seeds(folder):
    icechunk.set_logs_filter("error")
    for version in 1, 2:
        fill(folder / str(version), version)
        files, changes = files_in(folder / str(version)), b""
        if version > 1:
            transaction = ts.Transaction()
            ts.open(f"{folder}/2|icechunk:a", transaction=transaction).result()[1, 0] = 9
            changes = transaction.prepare()
        needed = {
            k: v for k, v in files.items() if not k.startswith(("overwritten", "transactions"))
        }
        yield bundle(needed, changes)
        yield bundle({name: uncompressed(file) for name, file in needed.items()}, changes)
    add_unknown_field(folder / "2")
    needed["repo"] = (folder / "2/repo").read_bytes()
    yield bundle({name: uncompressed(file) for name, file in needed.items()}, changes)
