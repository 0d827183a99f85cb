"""One Icechunk repository, as tensorlith and as Icechunk itself reach it."""

import asyncio
import dataclasses
import datetime

import numcodecs
import pytest
import tensorlith as tl
from services import KEY_ID, SECRET
from zarr.core.buffer import default_buffer_prototype

icechunk = pytest.importorskip("icechunk")
icechunk.set_logs_filter("error")

HEADER = 39


@dataclasses.dataclass
class Place:
    base: dict
    storage: "icechunk.Storage"

    def spec(self, path="", **version):
        return {"driver": "icechunk", "base": self.base, "path": path, **version}

    def store(self, **version):
        return tl.KvStore.open(self.spec(**version)).result()

    def open(self, name, **options):
        return tl.open({"driver": "zarr3", "kvstore": self.spec(f"{name}/")}, **options).result()

    def create(self, name, shape, chunk, dtype="int32", **options):
        layout = tl.ChunkLayout(chunk_shape=chunk)
        return self.open(
            name, create=True, dtype=dtype, shape=shape, chunk_layout=layout, **options
        )

    def repository(self, **options):
        return icechunk.Repository.open_or_create(self.storage, **options)

    def messages(self):
        return [info.message for info in self.repository().ancestry(branch="main")]


def in_folder(folder):
    base = {"driver": "file", "path": f"{folder}/", "context": {"file_io_sync": False}}
    return Place(base, icechunk.local_filesystem_storage(str(folder)))


def in_bucket(service):
    storage = icechunk.s3_storage(
        bucket="bucket",
        prefix=service.path,
        region="us-east-1",
        endpoint_url=f"http://{service.host}",
        allow_http=True,
        force_path_style=True,
        access_key_id=KEY_ID,
        secret_access_key=SECRET,
    )
    return Place(service.spec(), storage)


def our_keys(store):
    reads = {key.decode(): store.read(key) for key in store.list().result()}
    return {key: read.result().value for key, read in reads.items()}


def their_keys(session):
    async def read():
        keys = [key async for key in session.store.list()]
        values = await asyncio.gather(
            *(session.store.get(k, default_buffer_prototype()) for k in keys)
        )
        return {key: value.to_bytes() for key, value in zip(keys, values, strict=True)}

    return asyncio.run(read())


def soon():
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2)


def payload_of(file):
    """The FlatBuffer in the bytes of a file."""
    return bytearray(numcodecs.Zstd().decode(file[HEADER:]))


def with_payload(file, payload):
    return file[:HEADER] + numcodecs.Zstd().encode(bytes(payload))
