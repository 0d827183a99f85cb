"""Options, and the files that jobs leave."""

import json

import numpy as np
import tensorlith as ts

from . import bundle, files_in, ramp

OPTIONS = [
    {"chunks": "2,3,4", "shards": [4, 6, 8], "codec": "blosc:zstd:5", "memory": "512M"},
    {"format": "n5", "chunks": {"z": -1}, "dtype": "int8", "lossy": True, "overwrite": True},
    {"format": "precomputed", "codec": "jpeg:90"},
    {"format": "safetensors", "select": "z=1:3,x=0"},
    {
        "format": "ome-0.4",
        "method": "mode",
        "levels": 3,
        "axes": "zyx",
        "voxel_size": "40nm,4nm,4nm",
    },
    {"select": "1,::-2,:", "mode": "gray", "range": "0:255", "size": 3},
    {"select": "-1", "limit": 5, "separator": ",", "json": True},
    {"atol": 0.5, "rtol": 0, "limit": 2},
    {"step": "begin"},
    {"record": True},
]


def under(prefix, folder):
    return {f"{prefix}/{name}": data for name, data in files_in(folder).items()}


def seeds(folder):
    yield from (json.dumps(options).encode() for options in OPTIONS)
    source = ts.array(ramp(4, 6, 8, dtype="u1"))[ts.d[:].label["z", "y", "x"]]
    ts.copy(source, folder / "source", chunks=[2, 6, 4])
    ts.verify(folder / "source", record=True)
    manifest = (folder / "source/.tensorlith-manifest").read_bytes()
    yield bundle({"source/.tensorlith-manifest": manifest[:-17]})  # The fuzzer adds the hash.

    places = [bytes(folder / name) for name in ("source", "copy")]
    ts._native.job_run("copy", '{"step":"begin"}', None, None, *places)
    for options in (b"", b'{"step":"part","part":0}', b'{"step":"finish"}'):
        yield bundle(under("copy", folder / "copy"), options)

    ts.save({"a": [np.ones(3, "f4"), (1, None)], 2: {"b": float("nan")}}, folder / "saved")
    yield bundle(under("saved", folder / "saved"))
