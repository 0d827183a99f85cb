"""An array for each codec and each kind of shard."""

import json

import imagecodecs.numcodecs
import numpy as np
import pcodec
from pcodec import DeltaSpec, ModeSpec

from . import bundle, ramp, stored

BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
BIG = {"name": "bytes", "configuration": {"endian": "big"}}
HASHED = {"@type": "neuroglancer_uint64_sharded_v1", "preshift_bits": 1, "shard_bits": 0}


def codec(name, **options):
    return {"name": name, "configuration": options}


def shard(inner, codecs=(BYTES,), **more):
    options = {"chunk_shape": inner, "codecs": list(codecs), "index_codecs": [BYTES], **more}
    return codec("sharding_indexed", **options)


def zarr2():
    compressors = [{"id": name} for name in ("bz2", "gzip", "lz4", "lzma", "zlib", "zstd")]
    compressors += [None, {"id": "lzma", "format": 3, "filters": [{"id": 33}]}]
    compressors += [{"id": "blosc", "cname": "lz4", "shuffle": shuffle} for shuffle in range(3)]
    for compressor in compressors:
        yield {"compressor": compressor}, ramp(16, 16)
    # Large enough to be read block by block.
    for shuffle in (1, 2):
        blosc = {"id": "blosc", "cname": "zstd", "shuffle": shuffle, "blocksize": 1 << 16}
        yield {"compressor": blosc}, np.ones((300, 512), "u2")
    scale = {"id": "fixedscaleoffset", "scale": 2, "offset": 1, "astype": "<i2"}
    for step in [{"id": name} for name in ("adler32", "fletcher32", "shuffle", "delta")] + [scale]:
        yield {"compressor": None, "filters": [step]}, ramp(8, dtype="f4")
    yield {"compressor": None, "filters": [{"id": "packbits"}]}, ramp(20, dtype="bool")
    yield {"compressor": {"id": "zfpy", "tolerance": 0.1}}, ramp(5, 6, dtype="f4")


def read_only():
    """Compressors with their values and the stored chunk."""
    values = ramp(300)
    peers = imagecodecs.numcodecs
    for peer in (peers.Lzf(), peers.Lz4h5(), peers.Bitshuffle(), peers.Szip(169, 8, 16, 30)):
        yield peer.get_config(), values, bytes(peer.encode(values.tobytes()))
    for dtype, mode, delta in (
        ("u2", ModeSpec.try_int_mult(3), DeltaSpec.try_consecutive(2)),
        ("i4", ModeSpec.classic(), DeltaSpec.try_conv1(2)),
        ("f2", ModeSpec.try_float_mult(0.5), DeltaSpec.no_op()),
        ("f4", ModeSpec.try_float_quant(9), DeltaSpec.try_lookback()),
        ("f8", ModeSpec.try_dict(), DeltaSpec.no_op()),
    ):
        typed, config = values.astype(dtype), pcodec.ChunkConfig(4, mode, delta)
        yield {"id": "pcodec"}, typed, pcodec.standalone.simple_compress(typed, config)


def zarr3():
    cast = codec("cast_value", data_type="int8", scalar_map={"decode": [[1, 2]]})
    for codecs in (
        [shard([2, 4])],
        [shard([2, 4], [BYTES, codec("zstd")], index_location="start")],
        [shard([4, 4], [shard([2, 2])])],
        [shard([4, 4]), codec("zstd")],
        [shard([4, 4], index_codecs=[BYTES, codec("crc32c")])],
        [codec("transpose", order=[1, 0]), BYTES, codec("gzip"), codec("crc32c")],
        [codec("scale_offset", offset=0, scale=2), cast, BYTES],
        [codec("zfp", mode="reversible")],
        [codec("zfp", mode="expert", minbits=1, maxbits=99, maxprec=20, minexp=-1074)],
        [codec("packbits", first_bit=1, last_bit=9, padding_encoding="last_byte")],
        [codec("reshape", shape=[[0], 2, -1]), codec("transpose", order=[2, 0, 1]), BYTES],
        [BYTES, codec("conditional", codecs=[codec("zstd"), codec("crc32c")], header_bits=8)],
        [codec("n5_default", codecs=[codec("transpose", order=[1, 0]), BIG, codec("gzip")])],
    ):
        yield {"codecs": codecs}, ramp(8, 8)
    words = np.array(["a", "", "çé", "long enough"], object)
    for codecs in ([codec("vlen-utf8")], [shard([2], [codec("vlen-utf8"), codec("zstd")])]):
        yield {"codecs": codecs, "data_type": "string"}, words
    for dtype in ("U3", "int4", "bool", "u1,f4"):
        yield {"codecs": [BYTES]}, ramp(6, dtype=dtype)


def volumes():
    labels = {"encoding": "compressed_segmentation"}
    labels["compressed_segmentation_block_size"] = [4, 2, 2]
    for dtype in ("uint32", "uint64"):
        yield labels, ramp(7, 4, 3, 2, dtype=dtype)
    for encoding in ("raw", "png", "jpeg"):
        yield {"encoding": encoding}, ramp(8, 4, 2, 1, dtype="u1")
    for hashing, encoding in (("identity", "raw"), ("murmurhash3_x86_128", "gzip")):
        sharding = {**HASHED, "hash": hashing, "minishard_bits": 1, "data_encoding": encoding}
        scale = {"sharding": {**sharding, "minishard_index_encoding": encoding}}
        yield {**scale, "chunk_size": [2, 2, 2]}, ramp(5, 4, 2, 1, dtype="u1")


def arrays():
    for metadata, values in zarr2():
        yield {"driver": "zarr", "metadata": metadata}, values
    for metadata, values in zarr3():
        yield {"driver": "zarr3", "metadata": metadata}, values
    for kind in ("raw", "gzip", "lz4", "xz", "bzip2"):
        yield {"driver": "n5", "metadata": {"compression": {"type": kind}}}, ramp(9, 7)
    for scale, values in volumes():
        yield {"driver": "neuroglancer_precomputed", "scale_metadata": scale}, values


def seeds(folder):
    for spec, values in arrays():
        options = {} if values.dtype == object else {"dtype": values.dtype}
        yield bundle(stored(spec, values, **options))
    for compressor, values, chunk in read_only():
        metadata = {"zarr_format": 2, "shape": values.shape, "chunks": values.shape, "order": "C"}
        metadata |= {"dtype": values.dtype.str, "fill_value": 0, "compressor": compressor}
        yield bundle({".zarray": json.dumps(metadata).encode(), "0": chunk})
