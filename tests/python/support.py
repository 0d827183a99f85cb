"""Helpers for writing specs and running programs in tests."""

import fcntl
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import tensorlith as tl

ROOT = Path(__file__).parents[2]
COMMAND = ROOT / "build/release/tensorlith"
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


def grid(*chunk):
    return {"name": "regular", "configuration": {"chunk_shape": list(chunk)}}


def sharded(inner, codecs=(BYTES,), **more):
    options = {"chunk_shape": list(inner), "codecs": list(codecs), **more}
    return [{"name": "sharding_indexed", "configuration": options}]


def spec_at(path, driver="zarr3", **more):
    kvstore = {"driver": "file", "path": f"{path}/"}
    return {"driver": driver, "kvstore": kvstore, "context": {"file_io_sync": False}, **more}


def create(path, shape, chunk, codecs=(BYTES,), dtype="uint16", **options):
    metadata = {"chunk_grid": grid(*chunk), "codecs": list(codecs)}
    return tl.create(spec_at(path, metadata=metadata), shape=shape, dtype=dtype, **options).result()


def ramp(*shape, dtype="uint16"):
    """Values that are never the fill value, and mostly distinct."""
    return (np.arange(np.prod(shape)) % 60000 + 1).astype(dtype).reshape(shape)


def files(path):
    return sorted(str(p.relative_to(path)) for p in Path(path).rglob("*") if p.is_file())


def python_command(source, *args):
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]


def run_python(source, *args, **options):
    command = python_command(source, *args)
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def hold(file):
    """Locks an open file. The lock of `lockf` would be the portable platform's own too."""
    fcntl.fcntl(file, fcntl.F_OFD_SETLKW, struct.pack("h30x", fcntl.F_WRLCK))


def assert_same_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def bytes_read():
    (metric,) = tl.experimental_collect_matching_metrics("/tensorstore/kvstore/file/bytes_read")
    return metric["values"][0]["value"]
