"""The default codec of Zarr v3: every writer has it, and other libraries read it."""

import json

import numpy as np
import pytest
import tensorlith as ts
import tensorstore
import xarray as xr
import zarr
from tensorlith.xarray import to_zarr

SHAPE = (37, 151, 203)


def measured(dtype):
    z, y, x = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    noise = np.random.default_rng(0).normal(0, 4, SHAPE)
    return (2000 + 900 * np.sin(z / 9) * np.cos(y / 40) * np.sin(x / 50) + noise).astype(dtype)


def labels():
    z, y, x = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    table = np.random.default_rng(0).integers(1, 2**31, (20, 20, 20), "uint32")
    return table[z // 11, (y + x % 5) // 17, x // 23]


VALUES = {
    "image": lambda: measured("uint16"),
    "labels": labels,
    "field": lambda: measured("float64"),
    "weights": lambda: np.random.default_rng(0).normal(0, 0.02, SHAPE).astype("float32"),
}


def created(path, values):
    ts.create(path, dtype=values.dtype, shape=values.shape).result()[...] = values
    return path


def opened(path, values):
    ts.open(path, create=True, dtype=values.dtype, shape=values.shape).result()[...] = values
    return path


def copied(path, values):
    np.save(path.with_suffix(".npy"), values)
    ts.copy(path.with_suffix(".npy"), path)
    return path


def from_xarray(path, values):
    to_zarr(xr.Dataset({"v": (("z", "y", "x"), values)}), path, consolidated=False)
    return path / "v"


def in_pyramid(path, values):
    ts.pyramid(ts.array(values), path, axes="zyx", levels=1)
    return path / "0"


def saved(path, values):
    ts.save({"v": values}, path, compress=True)
    return path / "v"


def codecs_of(path):
    codecs = json.loads((path / "zarr.json").read_text())["codecs"]
    return codecs[0].get("configuration", {}).get("codecs", codecs)[1:]


def expect_read_by_all(path, values):
    np.testing.assert_array_equal(zarr.open_array(path)[...], values)
    for library in tensorstore, ts:
        array = library.open({"driver": "zarr3", "kvstore": f"{path.as_uri()}/"}).result()
        np.testing.assert_array_equal(array.read().result(), values)


def size_of(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


@pytest.mark.parametrize("write", [created, opened, copied, from_xarray, in_pyramid, saved])
def test_every_writer_has_the_same_defaults(tmp_path, write):
    values = measured("uint16")
    path = write(tmp_path / "a.zarr", values)
    blosc = {"cname": "zstd", "clevel": 1, "shuffle": "shuffle", "typesize": 2, "blocksize": 0}
    assert codecs_of(path) == [{"name": "blosc", "configuration": blosc}, {"name": "crc32c"}]
    if write not in (in_pyramid, saved):
        assert zarr.open_array(path).chunks == (37, 151, 102)
    expect_read_by_all(path, values)


@pytest.mark.parametrize("kind", VALUES)
def test_files_are_no_larger_than_zarr_pythons(tmp_path, kind):
    values = VALUES[kind]()
    expect_read_by_all(created(tmp_path / "ours", values), values)
    zarr.create_array(tmp_path / "theirs", data=values)
    assert size_of(tmp_path / "ours") <= size_of(tmp_path / "theirs")


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int64", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(), (3,), (129,), (70, 101)])
def test_others_read_each_type_and_size(tmp_path, dtype, shape):
    values = (1 + np.arange(np.prod(shape, dtype=int)) // 3 % 90).astype(dtype).reshape(shape)
    expect_read_by_all(created(tmp_path / "a", values), values)


@pytest.mark.parametrize(("dtype", "chunk"), [("ustring", 10), ("U5", 10), ("uint16", 1 << 30)])
def test_what_blosc_does_not_suit_has_zstd(path, dtype, chunk):
    layout = ts.ChunkLayout(chunk_shape=[chunk])
    ts.create(path, dtype=dtype, shape=[chunk], chunk_layout=layout).result()
    assert codecs_of(path) == [{"name": "zstd", "configuration": {"checksum": True, "level": 3}}]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_gdal_reads_a_copy_of_a_raster(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    values = measured("uint16")[0]
    place = {
        "dtype": "uint16",
        "crs": "EPSG:4326",
        "transform": rasterio.Affine(0.1, 0, 5, 0, -0.1, 50),
    }
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 203, 151, 1, **place) as file:
        file.write(values, 1)
    ts.copy(tmp_path / "a.tif", tmp_path / "a.zarr")
    with rasterio.open(tmp_path / "a.zarr") as file:
        np.testing.assert_array_equal(file.read().squeeze(), values)


def test_to_zarr_keeps_what_is_chosen_or_stored(tmp_path):
    data = xr.Dataset({name: ("t", np.arange(300.0)) for name in ("plain", "packed", "chosen")})
    data["text"] = ("t", np.array(["a"] * 300, object))
    encoding = {
        "packed": {"dtype": "int16", "_FillValue": -1},
        "chosen": {"compressors": None, "chunks": (7,)},
    }
    to_zarr(data, tmp_path / "3", encoding=encoding, consolidated=False)
    to_zarr(data, tmp_path / "3", append_dim="t", consolidated=False)
    assert not data["plain"].encoding
    assert codecs_of(tmp_path / "3/packed")[0]["configuration"]["typesize"] == 2
    assert codecs_of(tmp_path / "3/text")[0]["name"] == "zstd"
    assert codecs_of(tmp_path / "3/chosen") == []
    assert zarr.open_array(tmp_path / "3/chosen").chunks == (7,)
    to_zarr(data[["plain"]], tmp_path / "2", zarr_format=2)
    to_zarr(data[["packed"]], tmp_path / "2", mode="a")
    assert zarr.open_array(tmp_path / "2/packed")[...].tolist() == list(range(300))
