"""Writes safetensors files by hand, for what that library's own writer cannot make."""

import json
import struct


def raw_file(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype="U8", shape=(1,), offsets=(0, 1)):
    return {"dtype": dtype, "shape": list(shape), "data_offsets": list(offsets)}


def write_shards(folder, shards, metadata=None):
    """`shards` has the arrays of each file. Returns the path of the index."""
    from safetensors.numpy import save_file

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
