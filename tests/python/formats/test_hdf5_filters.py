"""HDF5's filters, against what h5py reads from the same file."""

import h5py
import hdf5plugin
import numpy as np
import pytest
import tensorlith as tl
from support import assert_same_bits

INTEGERS = ["u1", "i1", "<i2", ">u2", "<u4", ">i4", "<i8", ">u8"]
FLOATS = ["<f4", ">f4", "<f8", ">f8"]
LOSSLESS = {
    "deflate": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "szip nn": {"compression": "szip", "compression_opts": ("nn", 8)},
    "szip ec": {"compression": "szip", "compression_opts": ("ec", 10), "shuffle": True},
    "lzf": {"compression": "lzf", "shuffle": True},
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=100),
    "zstd": hdf5plugin.Zstd(),
    "bzip2": hdf5plugin.BZip2(),
    "blosc": hdf5plugin.Blosc(cname="zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle in blocks": hdf5plugin.Bitshuffle(nelems=24, cname="none"),
    "bitshuffle lz4": hdf5plugin.Bitshuffle(nelems=16, cname="lz4"),
    "bitshuffle zstd": hdf5plugin.Bitshuffle(cname="zstd"),
}
ZFP = [{"reversible": True}, {"rate": 7}, {"precision": 12}, {"accuracy": 0.01}]
ZFP += [{"minbits": 20, "maxbits": 300, "maxprec": 30, "minexp": -9}]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample(rng, dtype, noisy=False):
    """Values and a chunk shape. Noise makes optional filters skip their chunks."""
    rank = int(rng.integers(1, 4))
    chunks = rng.integers(*[(40, 3000), (7, 50), (4, 14)][rank - 1], rank)
    shape = chunks + rng.integers(0, 2 * chunks)
    data = np.cumsum(rng.normal(size=shape.prod())).astype("i8" if "f" not in dtype else "f8")
    data = data.astype(dtype).reshape(shape)
    data[-1] = 3
    if noisy:
        head = data[: chunks[0]]
        head[...] = np.frombuffer(rng.bytes(head.nbytes), dtype).reshape(head.shape)
    return data, tuple(chunks.tolist())


def compare(path):
    with h5py.File(path) as file:
        assert len(file)
        for name, dataset in file.items():
            expected = dataset[...]
            got = tl.open(f"{path}|hdf5:{name}").result().read().result()
            assert_same_bits(got, expected.astype(got.dtype))


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_filters(tmp_path, name, rng):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for i, dtype in enumerate(INTEGERS + FLOATS):
            data, chunks = sample(rng, dtype, noisy=i % 3 == 0)
            file.create_dataset(str(i), data=data, chunks=chunks, **LOSSLESS[name])
    compare(tmp_path / "a.h5")


@pytest.mark.parametrize("fill", [None, 3])
def test_scale_offset(tmp_path, fill, rng):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for dtype in INTEGERS + FLOATS:
            factors = [0, 2, 6, 30] if dtype in FLOATS else [0, 0, 5, 8 * np.dtype(dtype).itemsize]
            for i, factor in enumerate(factors):
                data, chunks = sample(rng, dtype, noisy=dtype in INTEGERS and i == 1)
                options = {"scaleoffset": factor, "fillvalue": fill, "shuffle": i == 2}
                file.create_dataset(f"{i}{dtype}", data=data, chunks=chunks, **options)
            file.create_dataset(f"same{dtype}", data=np.full(9, 5, dtype), scaleoffset=0)
    compare(tmp_path / "a.h5")


def test_n_bit(tmp_path, rng):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        for dtype in ["u1", "<u2", ">u2", "<u4", ">u8"]:
            bits = 8 * np.dtype(dtype).itemsize
            for precision in (int(rng.integers(1, bits)), bits):
                data, chunks = sample(rng, dtype, noisy=True)
                kind = h5py.h5t.py_create(np.dtype(dtype)).copy()
                kind.set_precision(precision)
                options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                options.set_chunk(chunks)
                options.set_filter(h5py.h5z.FILTER_NBIT)
                space = h5py.h5s.create_simple(data.shape)
                made = h5py.h5d.create(
                    file.id, f"{precision}{dtype}".encode(), kind, space, options
                )
                h5py.Dataset(made)[...] = data >> (bits - precision)
    compare(tmp_path / "a.h5")


def test_zfp(tmp_path, rng):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for dtype in ["<f4", "<f8", "<i4", "<i8"]:
            for i, options in enumerate(ZFP):
                data, chunks = sample(rng, dtype)
                if i % 2:
                    data, chunks = data[None], (1, *chunks)
                file.create_dataset(
                    f"{i}{dtype}", data=data, chunks=chunks, **hdf5plugin.Zfp(**options)
                )
    compare(tmp_path / "a.h5")


def test_an_unknown_filter_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.zeros(999), **hdf5plugin.Blosc2())
    with pytest.raises(Exception, match=r"filter 32026 .*blosc2.* is not supported"):
        tl.open(f"{tmp_path}/a.h5|hdf5:x").result().read().result()
