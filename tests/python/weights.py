"""Types, names and bits of tensors, and safetensors files that its own writer cannot make."""

import json
import struct

import numpy as np
import tensorlith as tl
from safetensors.numpy import save_file

TYPES = [
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "float8_e4m3fn"),
    *("float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
]
NAMES = ["", "a/b", "../up", "end/", "a\0b", "%41", "é 名|?#", "zarr.json", "__x", ".", "x.__lock"]


def random_bits(name, shape):
    dtype = tl.dtype(name).numpy_dtype
    size = int(np.prod(shape)) * dtype.itemsize
    values = np.random.default_rng(1).integers(0, 2 if name == "bool" else 256, size, "uint8")
    return values.view(dtype).reshape(shape)


def raw_file(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype="U8", shape=(1,), offsets=(0, 1)):
    return {"dtype": dtype, "shape": list(shape), "data_offsets": list(offsets)}


def write_shards(folder, shards, metadata=None):
    """`shards` has the arrays of each file. Returns the path of the index."""

    folder.mkdir(exist_ok=True)
    weight_map = {}
    for i, tensors in enumerate(shards, 1):
        name = f"model-{i:05}-of-{len(shards):05}.safetensors"
        save_file(tensors, folder / name, {"format": "np"})
        weight_map |= dict.fromkeys(tensors, name)
    index = folder / "model.safetensors.index.json"
    (folder / "next").write_text(json.dumps({"metadata": metadata, "weight_map": weight_map}))
    (folder / "next").replace(index)
    return index
