"""The chunks and the codec of a new array whose caller chose none."""

import numpy as np
import pytest
import tensorlith as ts
import tensorstore
import zarr
from support import files, ramp


def by_path(path, **options):
    return ts.create(path, **options).result()


def by_group(path, **options):
    return ts.open_group(path.parent, create=True).result().create_array(path.name, **options)


def codecs(array):
    return array.spec().to_json()["metadata"]["codecs"]


@pytest.mark.parametrize("make", [by_path, by_group])
def test_they_are_compressed_as_a_copy_is_and_damage_is_noticed(path, make):
    values = np.random.default_rng(0).integers(0, 4000, (30, 40), dtype="u2")
    array = make(path, dtype="uint16", shape=values.shape)
    array[...] = values
    assert np.array_equal(zarr.open_array(path)[...], values)
    np.save(path.parent / "v.npy", values)
    ts.copy(path.parent / "v.npy", path.parent / "copy.zarr")
    assert codecs(array) == codecs(ts.open(path.parent / "copy.zarr").result())
    whole = (path / "c/0/0").read_bytes()
    for at in range(0, len(whole), 37):
        (path / "c/0/0").write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(ValueError, match="c/0/0"):
            array[0, 0].read().result()


def test_shards_have_that_codec_inside(path):
    layout = ts.ChunkLayout(read_chunk_shape=[8], write_chunk_shape=[64])
    (shard,) = codecs(by_path(path, dtype="uint8", shape=[128], chunk_layout=layout))
    assert shard["configuration"]["codecs"][-1] == {"name": "crc32c"}


@pytest.mark.parametrize("make", [by_path, by_group])
def test_a_codec_that_is_given_or_stored_counts(path, make):
    plain = ts.CodecSpec({"driver": "zarr3", "codecs": ["bytes"]})
    make(path, dtype="uint16", shape=[4], codec=plain)[...] = ramp(4)
    assert (path / "c/0").read_bytes() == ramp(4).tobytes()
    assert len(codecs(make(path, dtype="uint16", shape=[4], open=True))) == 1


@pytest.mark.parametrize("driver", ["zarr3", "zarr", "n5"])
@pytest.mark.parametrize("shape", [[0], [0, 500], [5000, 5000]])
def test_a_spec_with_a_driver_has_the_defaults_of_tensorstore(driver, shape):
    spec = {"driver": driver, "kvstore": "memory://"}
    ours, theirs = (
        lib.open(spec, create=True, dtype="float64", shape=shape).result().spec().to_json()
        for lib in (ts, tensorstore)
    )
    assert ours["metadata"] == theirs["metadata"]


@pytest.mark.parametrize(
    ("dtype", "shape", "chunk"),
    [
        ("uint8", [10**9], (1953125,)),
        ("float64", [10**5, 10**5], (391, 391)),
        ("U256", [10**6], (1954,)),
        ("uint16", [1024, 1024, 1024], (64, 128, 128)),
        ("uint16", [3, 3001, 1000], (3, 376, 500)),
        ("V4000000", [100], (1,)),
        ("int64", [0], (65536,)),
        ("float32", [0, 90, 180], (8, 90, 180)),
        ("uint16", [4096, 4096, 0], (1024, 1024, 1)),
        ("uint16", [0, 0], (512, 512)),
    ],
)
def test_chunks_are_sized_in_bytes_and_have_room_to_grow(dtype, shape, chunk):
    assert by_path("memory://", dtype=dtype, shape=shape).chunk_layout.read_chunk.shape == chunk


def test_only_the_sides_that_are_not_given_are_halved():
    given = ts.ChunkLayout(chunk_shape=[1, 0, 0])
    array = by_path("memory://", dtype="uint16", shape=[100, 4000, 4000], chunk_layout=given)
    layout = array.chunk_layout
    assert layout.read_chunk.shape == layout.write_chunk.shape == (1, 1000, 1000)


@pytest.mark.parametrize("driver", ["zarr3", "zarr"])
def test_wide_elements_get_smaller_chunks_with_a_driver_too(driver):
    array = by_path({"driver": driver, "kvstore": "memory://"}, dtype="U2048", shape=[10**6])
    assert array.chunk_layout.read_chunk.shape == (2048,)


def test_an_array_that_starts_empty_does_not_get_a_file_for_each_element(path):
    by_path(path, dtype="int64", shape=[0]).append(np.arange(1, 2001)).result()
    assert files(path) == ["c/0", "zarr.json"]
