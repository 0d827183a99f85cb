"""The values that the benchmarks use, and the files that hold them. TensorStore writes those."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


def blosc(name: str, level: int, shuffle: str, size: int) -> dict[str, Any]:
    options = {"cname": name, "clevel": level, "shuffle": shuffle, "typesize": size, "blocksize": 0}
    return {"name": "blosc", "configuration": options}


@dataclass(frozen=True)
class Layout:
    """How an array is cut and encoded. With `inner`, `chunk` is a shard."""

    chunk: Sequence[int]
    codec: str = "raw"
    inner: Sequence[int] | None = None
    fortran: bool = False  # And so Zarr v2.

    def spec(self, values: np.ndarray) -> dict[str, Any]:
        if self.fortran:
            compressor = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
            own = {"chunks": self.chunk, "dtype": values.dtype.str, "order": "F", "fill_value": 0}
            metadata = {"shape": values.shape, "compressor": compressor, **own}
            return {"driver": "zarr", "metadata": metadata}
        codecs = [BYTES] + {
            "raw": [],
            "zstd": [{"name": "zstd", "configuration": {"level": 1, "checksum": False}}],
            "gzip": [{"name": "gzip", "configuration": {"level": 1}}],
            "blosc": [blosc("lz4", 5, "shuffle", values.itemsize)],
            "zstd 0": [{"name": "zstd", "configuration": {"level": 0, "checksum": False}}],
        }[self.codec]
        if self.inner:
            options = {"chunk_shape": self.inner, "codecs": codecs}
            codecs = [{"name": "sharding_indexed", "configuration": options}]
        grid = {"name": "regular", "configuration": {"chunk_shape": self.chunk}}
        metadata = {"shape": values.shape, "data_type": values.dtype.name, "codecs": codecs}
        return {"driver": "zarr3", "metadata": {**metadata, "chunk_grid": grid}}

    def create(self, path: Path, values: np.ndarray) -> Any:
        import tensorstore

        spec = {**self.spec(values), "kvstore": f"{path.as_uri()}/"}
        return tensorstore.open({**spec, "context": {"file_io_sync": False}}, create=True).result()


def scan(shape: Sequence[int]) -> np.ndarray:
    """Smooth structure under noise, which compresses about as microscopy does."""
    z, y, x = (np.arange(n, dtype="float32") for n in shape)
    plane = np.cos(y / 47)[:, None] * np.sin(x / 61)
    values = np.random.default_rng(0).integers(0, 16, shape, "uint16")
    for depth, layer in zip(z, values, strict=True):
        layer += (2000 + 800 * np.sin(depth / 41) * plane).astype("uint16")
    return values


def polynomial(shape: Sequence[int]) -> np.ndarray:
    """The values of the public zarr_benchmarks: x + y² / 32 + z³, modulo 65536."""
    z, y, x = (np.arange(n, dtype="uint64") for n in shape)
    terms = [term.astype("uint16") for term in (z**3, y * y // 32, x)]
    return terms[0][:, None, None] + terms[1][:, None] + terms[2]


def climate(shape: Sequence[int]) -> np.ndarray:
    """Temperatures by day, latitude and longitude."""
    day, latitude = (np.arange(n, dtype="float32") for n in shape[:2])
    noise = np.random.default_rng(0).standard_normal(shape, "float32")
    seasons = 10 * np.sin(day / 58)[:, None, None]
    return (270 + seasons + 30 * np.sin(np.pi * latitude / shape[1])[:, None] + noise).round(2)


def labels(shape: Sequence[int]) -> np.ndarray:
    """Segments some twenty voxels across."""
    z, y, x = (np.arange(n) for n in shape)
    table = np.random.default_rng(0).integers(1, 2**31, [n // 19 + 2 for n in shape], "uint32")
    return table[(z // 19)[:, None, None], ((y[:, None] + x % 7) // 19), x // 19]


def evict(folder: Path) -> None:
    """Takes the files out of the page cache."""
    for file in folder.rglob("*"):
        if file.is_file():
            descriptor = os.open(file, os.O_RDONLY)
            os.fsync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(descriptor)
