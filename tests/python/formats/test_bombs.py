"""Small files that hold or claim a great deal are refused, within 1 GiB and 5 seconds."""

import bz2
import functools
import io
import json
import lzma
import struct
import zipfile
import zlib

import imagecodecs
import numcodecs
import numpy as np
import pytest
import tifffile
from capped import MIB, run_capped
from mocks import Reply, Server
from support import BYTES, grid, sharded

GIB = 1024 * MIB
PIECE = bytes(16 * MIB)


def gzip_of(data):
    packer = zlib.compressobj(9, wbits=31)
    return packer.compress(data) + packer.flush()


def deflated_zeros(size):
    """A raw stream. A full flush makes each piece stand alone, so that it can be repeated."""
    packer = zlib.compressobj(9, wbits=-15)
    piece = packer.compress(PIECE) + packer.flush(zlib.Z_FULL_FLUSH)
    return piece * (size // len(PIECE)) + packer.flush()


@functools.cache
def bomb(codec):
    """Valid data for 2 GiB of zeros, or for 512 MiB where it has to be made in one piece."""
    if codec == "zlib":
        return b"\x78\xda" + deflated_zeros(2 * GIB) + struct.pack(">HH", 2 * GIB % 65521, 1)
    if codec in ("blosc", "lz4"):
        packer = numcodecs.Blosc("zstd", 1, 0) if codec == "blosc" else numcodecs.LZ4()
        return bytes(packer.encode(np.zeros(512 * MIB, "u1")))
    pack = {
        "gzip": gzip_of,
        "zstd": numcodecs.Zstd().encode,
        "bz2": bz2.compress,
        "lzma": functools.partial(lzma.compress, preset=0),
    }[codec]
    return bytes(pack(PIECE)) * 128


CODECS = ["gzip", "zlib", "zstd", "blosc", "lz4", "bz2", "lzma"]


class Cases:
    """Gathers folders of files, and checks that reading each is refused with the given words."""

    def __init__(self, root):
        self.root, self.snippets, self.checks = root, {}, {}

    def add(self, name, files, *words, url="", action="a[(0,) * a.rank].read()", peak=64 * MIB):
        folder = self.root / str(len(self.snippets))
        for key, value in files.items():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            data = value if isinstance(value, bytes) else json.dumps(value).encode()
            (folder / key).write_bytes(data)
        opened = url if "://" in url else f"{folder}/{url}"
        self.snippets[name] = f"a = tl.open({opened!r}).result(); {action}.result()"
        self.checks[name] = words, peak

    def check(self):
        assert self.snippets
        for name, outcome in run_capped(self.snippets).items():
            words, peak = self.checks[name]
            outcome.assert_refused(*words, peak=peak)


@pytest.fixture
def cases(tmp_path):
    return Cases(tmp_path)


def zarr2(size, codec=None, **more):
    return {
        "zarr_format": 2,
        "shape": [size],
        "chunks": [size],
        "dtype": "|u1",
        "compressor": codec and {"id": codec},
        "fill_value": None,
        "order": "C",
        "filters": None,
        **more,
    }


def zarr3(size, codecs, **more):
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [size],
        "data_type": "uint8",
        "chunk_grid": grid(size),
        "chunk_key_encoding": {"name": "default"},
        "fill_value": 0,
        "codecs": codecs,
        **more,
    }


def volume(side, encoding="raw", dtype="uint8", **more):
    scale = {"key": "s", "size": [side] * 3, "resolution": [1, 1, 1], "voxel_offset": [0, 0, 0]}
    scale |= {"chunk_sizes": [[side] * 3], "encoding": encoding, **more}
    return {"type": "image", "data_type": dtype, "num_channels": 1, "scales": [scale]}


def hashed(bits=0, **more):
    kind = {"@type": "neuroglancer_uint64_sharded_v1", "hash": "identity"}
    return {**kind, "preshift_bits": 0, "minishard_bits": bits, "shard_bits": 0, **more}


def zip_of(name, stream, size, method=8):
    sizes = struct.pack("<HHHIIIIHH", 20, 0, method, 0, 0, len(stream), size, len(name), 0)
    body = b"PK\3\4" + sizes + name + stream
    entry = b"PK\1\2\x14\0" + sizes + bytes(14) + name
    return body + entry + b"PK\5\6" + struct.pack("<IHHIIH", 0, 1, 1, len(entry), len(body), 0)


def test_chunks_that_hold_more_than_declared(cases):
    # The larger size gets past the check of the stored length, as far as the decoder.
    for codec in CODECS:
        for size in (4096, 4 * MIB):
            cases.add((codec, size), {".zarray": zarr2(size, codec), "0": bomb(codec)}, '/0"')
    for codec, kind in {"gzip": "gzip", "bz2": "bzip2", "lzma": "xz", "zstd": "zstd"}.items():
        compression = {"type": kind}
        n5 = {"dimensions": [4 * MIB], "blockSize": [4 * MIB], "dataType": "uint8"}
        block = struct.pack(">HHI", 0, 1, 4 * MIB) + bomb(codec)
        files = {"attributes.json": {**n5, "compression": compression}, "0": block}
        cases.add(("n5", kind), files, "more than the expected")
    twice = zarr3(4096, [BYTES, {"name": "zstd"}, {"name": "zstd"}])
    files = {"zarr.json": twice, "c/0": bytes(numcodecs.Zstd().encode(bomb("zstd")))}
    cases.add("nested", files, "more than the expected")
    enclosed = zarr3(4096, [*sharded([1024], index_codecs=[BYTES]), {"name": "zstd"}])
    cases.add("shard", {"zarr.json": enclosed, "c/0": bomb("zstd")}, "more than the expected")
    files = {"info": volume(64), "s/0-64_0-64_0-64.gz": bomb("gzip")}
    cases.add("gz", files, "more than the expected")
    cases.check()


def test_values_without_a_declared_size(cases):
    for codec in CODECS:
        strings = zarr2(4, codec, dtype="|O", filters=[{"id": "vlen-utf8"}])
        files = {".zarray": strings, "0": bomb(codec)}
        cases.add(codec, files, "string_bytes", peak=400 * MIB)
    info = volume(8, sharding=hashed(minishard_index_encoding="gzip"))
    shard = struct.pack("<QQ", 0, len(bomb("gzip"))) + bomb("gzip")
    cases.add("index", {"info": info, "s/0.shard": shard}, "shard_index_bytes", peak=400 * MIB)
    record = (
        b"\x0c\xdb\x3a\x2a" + struct.pack("<Q", len(bomb("zstd")) + 18) + b"\0\1" + bomb("zstd")
    )
    record = bytes(numcodecs.CRC32C(location="end").encode(record))
    cases.add("ocdbt", {"manifest.ocdbt": record}, "metadata_bytes", peak=400 * MIB)
    repo = "ICE🧊CHUNK".encode() + b" " * 24 + b"\2\6\1" + bomb("zstd")
    cases.add("icechunk", {"repo": repo}, "metadata_bytes", peak=400 * MIB)
    cases.check()


def test_encoded_replies(cases):
    bodies = {"gzip": bomb("gzip"), "zstd": bomb("zstd")}
    bodies["br"] = bytes(imagecodecs.brotli_encode(np.zeros(600 * MIB, "u1"), level=1))

    def respond(request):
        name = request.path.split("/")[1]
        if name == "long":
            return Reply(200, b"", {"Content-Length": 1 << 50, "Content-Encoding": "gzip"}, True)
        return Reply(200, bodies[name], {"Content-Encoding": name})

    with Server(respond) as server:
        for name in bodies:
            cases.add(name, {}, "inflated_bytes", url=f"{server.url}/{name}/|zarr3", peak=700 * MIB)
        cases.check()


def test_archives(cases):
    stream = deflated_zeros(2 * GIB)
    archive = zip_of(b"zarr.json", stream, 2 * GIB)
    cases.add("metadata", {"a.zip": archive}, "metadata_bytes", url="a.zip")
    archive = zip_of(b"zarr.json", stream, 4096)
    cases.add("understated", {"a.zip": archive}, "more than the expected", url="a.zip")
    for method in (8, 12, 14, 93, 95):
        archive = zip_of(b"zarr.json", b"x" * 20, 4 * GIB - 2, method)
        cases.add(("overstated", method), {"a.zip": archive}, "cannot hold", url="a.zip")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zarr.json", b"[" + b"0," * (30 * MIB) + b"0]")
    cases.add("values", {"a.zip": packed.getvalue()}, "metadata_bytes", url="a.zip", peak=200 * MIB)
    ending = b"PK\6\6" + struct.pack("<QIQQQQQ", 44, 0, 0, 1 << 60, 1 << 60, 1 << 60, 0)
    ending += b"PK\6\7" + bytes(16) + b"PK\5\6" + bytes(18)
    cases.add("directory", {"a.zip": b"PK\3\4" + ending}, "damaged", url="a.zip")
    cases.check()


def test_metadata_that_claims_huge_chunks(cases):
    for codec in CODECS:
        tiny = bytes(numcodecs.get_codec({"id": codec}).encode(b"x"))
        for size in (3 * GIB, 1 << 50):
            files = {".zarray": zarr2(size, codec), "0": tiny}
            cases.add((codec, size), files, '/0"', "cannot hold")
    cases.add("raw", {".zarray": zarr2(1 << 50), "0": b"x"}, "truncated")
    cases.add("honest", {".zarray": zarr2(8 * GIB, "zstd"), "0": bomb("zstd") * 4}, "chunk_bytes")
    cases.add("write", {".zarray": zarr2(1 << 50, "zstd")}, "chunk_bytes", action="a[0].write(1)")
    strings = zarr2(400 * MIB, dtype="|O", filters=[{"id": "vlen-utf8"}])
    cases.add("strings", {".zarray": strings, "0": struct.pack("<I", 400 * MIB)}, "cut short")
    cases.add("element", {".zarray": zarr2(1, dtype="|V999999999999")}, "An element must have")
    singles = sharded([1], index_codecs=[BYTES])
    cases.add("index", {"zarr.json": zarr3(1 << 40, singles)}, "shard_index_bytes")
    cases.add("short", {"zarr.json": zarr3(1 << 23, singles), "c/0": b"x"}, "truncated")
    runs = {"kind": "inline", "chunk_shapes": [[1, [2, 1 << 40]]]}
    uneven = zarr3(1 << 40, [BYTES], chunk_grid={"name": "rectilinear", "configuration": runs})
    cases.add("grid", {"zarr.json": uneven}, "limit")
    cases.add("deep", {"zarr.json": b"[" * MIB}, "limit")
    n5 = {"dimensions": [GIB], "blockSize": [GIB], "dataType": "uint8"}
    block = struct.pack(">HHI", 0, 1, GIB) + gzip_of(b"x")
    files = {"attributes.json": {**n5, "compression": {"type": "gzip"}}, "0": block}
    cases.add("n5", files, "cannot hold")
    info = volume(8, sharding=hashed(32))
    cases.add("table", {"info": info, "s/0.shard": b"x"}, "truncated")
    cases.add("new table", {"info": info}, "shard_index_bytes", action="a[0, 0, 0, 0].write(1)")
    blocks = {"compressed_segmentation_block_size": [8, 8, 8]}
    info = volume(4096, "compressed_segmentation", "uint64", **blocks)
    cases.add("labels", {"info": info, "s/0-4096_0-4096_0-4096": bytes(64)}, "damaged")
    cases.check()


def claiming(kind, side):
    """A tiny picture whose header says that it has `side` pixels each way."""
    pixels = np.zeros((8, 8), "u1")
    if kind == "png":
        data = imagecodecs.png_encode(pixels)
        header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
        return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    if kind == "jpeg":
        data = imagecodecs.jpeg8_encode(pixels)
        at = data.index(b"\xff\xc0") + 5
        return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]
    if kind == "bmp":
        header = struct.pack("<IIIIiiHHI", 0, 0, 54, 40, side, side, 1, 8, 1)
        return b"BM" + header + bytes(20) + b"\0\1"
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, compression="zlib")
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[name].overwrite(side)
    return file.getvalue()


def test_headers_that_claim_huge_sizes(cases):
    for kind in ("png", "jpeg", "bmp", "tiff"):
        cases.add(kind, {"a": claiming(kind, 60000)}, "claim to hold", url="a")
    for kind in ("png", "jpeg"):
        files = {"info": volume(1024, kind), "s/0-1024_0-1024_0-1024": claiming(kind, 32768)}
        cases.add(("volume", kind), files, "claim to hold")
    header = b"{'descr':'|u1','fortran_order':False,'shape':(1000000000000000,)}\n"
    npy = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header
    cases.add("npy", {"a.npy": npy}, "truncated", url="a.npy")
    cases.add("npy header", {"a.npy": b"\x93NUMPY\2\0\xff\xff\xff\xff{"}, "truncated", url="a.npy")
    tensor = {"t": {"dtype": "U8", "shape": [1 << 50], "data_offsets": [0, 1 << 50]}}
    header = json.dumps(tensor).encode()
    for length in (len(header), 99_000_000, 1 << 62):
        files = {"a": struct.pack("<Q", length) + header}
        cases.add(("safetensors", length), files, '/a"', url="a|safetensors:t")
    cases.check()
