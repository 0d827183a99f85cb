"""Writes HDF5 files with h5py, and compares them with what it reads."""

import ctypes

import h5py
import numpy as np
from support import assert_same_bits

PADDED = {"names": ["b", "a"], "formats": [">i2", ("<f4", 2)], "offsets": [13, 2], "itemsize": 17}
NESTED = [("id", ">u4"), ("at", [("x", "<f8"), ("tag", "S3")]), ("ok", "?"), ("m", ">i2", (2, 2))]
TYPES = [
    *(
        f"{order}{code}"
        for order in "<>"
        for code in ["i2", "u4", "i8", "f2", "f4", "f8", "c8", "c16"]
    ),
    *("i1", "u1", "?", "S1", "S7", "V3", PADDED, NESTED, (">i4", (2, 3))),
    h5py.enum_dtype({"low": -3, "high": 400}, ">i2"),
    h5py.string_dtype(),
    h5py.string_dtype("ascii"),
]


def library_call(name, properties, *numbers):
    """Sets what h5py has no method for."""
    call = getattr(ctypes.CDLL(h5py.h5p.__file__), name)
    assert call(ctypes.c_int64(properties.id), *numbers) >= 0


def noise(random, shape, dtype):
    values = np.zeros(shape, dtype)
    if values.dtype.kind == "O":
        words = ["", "a", "two words", "x" * 5000]
        words += ["größe"] * (values.dtype.metadata["vlen"] is str)
        values[...] = np.array(words, object)[random.integers(len(words), size=shape)]
    elif values.dtype.names:
        for name in values.dtype.names:
            values[name] = noise(random, values[name].shape, values[name].dtype)
    elif values.dtype.kind == "V":
        values[...] = np.frombuffer(random.bytes(values.nbytes), values.dtype).reshape(shape)
    else:
        numbers = random.integers(0, 2 if values.dtype.kind == "b" else 120, values.shape)
        values[...] = numbers * (1 + 2j) if values.dtype.kind == "c" else numbers
    return values


def add_random_dataset(group, name, random):
    dtype = np.dtype(TYPES[random.integers(len(TYPES))])
    shape = tuple(int(n) for n in random.integers(1, 14, random.integers(4)))
    options, properties = {}, h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout = random.choice(["chunked"] * 5 + ["contiguous", "compact"])
    if layout == "compact" and np.prod(shape) * dtype.itemsize < 60_000:
        properties.set_layout(h5py.h5d.COMPACT)
    if layout == "chunked" and shape:
        grows = random.choice([0, 0.5])
        options["chunks"] = tuple(int(random.integers(1, n + 1)) for n in shape)
        options["maxshape"] = [
            None if random.random() < grows else n + 3 * int(random.integers(2)) for n in shape
        ]
        if random.integers(2):
            options |= {"compression": "gzip", "shuffle": bool(random.integers(2))}
            options["fletcher32"] = dtype.kind != "O" and bool(random.integers(2))
        elif random.integers(2):
            properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    if dtype.kind in "iufO" and random.integers(2):
        options["fillvalue"] = "none" if dtype.kind == "O" else 77
    dataset = group.create_dataset(name, shape, dtype, dcpl=properties, **options)
    for _ in range(random.integers(4)):
        box = tuple(slice(random.integers(n) * random.integers(2), None) for n in shape)
        dataset[box] = noise(random, np.empty(shape)[box].shape, dtype)
    if "chunks" in options and random.integers(3) == 0:
        dataset.resize([int(random.integers(n + 1)) for n in shape])
    return dataset


def add_random_attributes(holder, random):
    for number in range(random.choice([0, 2, 40])):
        shape = tuple(random.integers(1, 4, random.integers(3)))
        dtype = [">i2", "u8", "f2", ">f8", "?", h5py.string_dtype()][random.integers(6)]
        holder.attrs[f"{random.integers(100)}é{number}"] = noise(random, shape, dtype)


def write_random(path, random):
    options = {
        "libver": ["earliest", "v108", "v110", "latest"][random.integers(4)],
        "track_order": bool(random.integers(2)),
        "userblock_size": int(random.choice([0, 0, 512, 2048])),
    }
    with h5py.File(path, "w", **options) as file:
        groups = [file, file.create_group("a"), file.create_group("a/b c", track_order=True)]
        for group in groups:
            add_random_attributes(group, random)
        for number in range(14):
            group = groups[random.integers(3)]
            add_random_attributes(add_random_dataset(group, f"d{number}", random), random)


def assert_same_values(got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape
    if expected.dtype.names:
        assert got.dtype.names == expected.dtype.names
        for name in expected.dtype.names:
            assert_same_values(got[name], expected[name])
    elif expected.dtype.kind in "OU":
        assert got.tolist() == expected.tolist()
    else:
        assert_same_bits(got, expected.astype(expected.dtype.newbyteorder("=")))


def assert_agrees(ours, peer, random):
    assert list(ours.attrs) == list(peer.attrs)
    assert dict(ours.attrs) == {name: np.asarray(v).tolist() for name, v in peer.attrs.items()}
    if isinstance(peer, h5py.Group):
        assert sorted(ours) == sorted(peer)
        for name in peer:
            assert_agrees(ours[name], peer[name], random)
        return
    expected = (peer.asstr() if peer.dtype.kind == "O" else peer)[...]
    assert_same_values(ours.read().result(), expected)
    if expected.size and expected.ndim:
        window = tuple(slice(random.integers(n), None, 2) for n in expected.shape)
        points = tuple(random.integers(0, n, 5) for n in expected.shape)
        for index in window, points:
            assert_same_values(ours[index].read(order="F").result(), expected[index])
