"""References that we write, as fsspec with zarr-python, and we ourselves, read them."""

import json
import os
import subprocess

import fsspec
import h5py
import imagecodecs.numcodecs
import netCDF4
import numpy as np
import pytest
import tensorlith as tl
import tifffile
import xarray as xr
import zarr
from netcdfs import assert_same_variables, write_encoded
from sites import Site
from support import COMMAND

SEEDS = range(int(os.environ.get("TENSORLITH_NETCDF_SEEDS", "4")))


def peer_store(refs):
    files = fsspec.filesystem("reference", fo=refs, remote_protocol="file", asynchronous=True)
    return zarr.storage.FsspecStore(files, read_only=True, path="")


def saved(folder, refs):
    (folder / "refs.json").write_text(json.dumps(refs, sort_keys=True))
    return folder / "refs.json"


def ranges_of(refs, name):
    return [v for key, v in refs["refs"].items() if key.startswith(name) and isinstance(v, list)]


def assert_datasets_match(folder, refs, expected, **options):
    theirs = xr.open_zarr(peer_store(refs), chunks=None, consolidated=False, **options)
    for found in theirs, xr.open_dataset(saved(folder, refs), engine="tensorlith", **options):
        assert_same_variables(found, expected)


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_netcdf_files(tmp_path, seed):
    form = "NETCDF4" if seed % 4 else "NETCDF3_64BIT_OFFSET"
    write_encoded(file := tmp_path / "a b.nc", form, np.random.default_rng(seed))
    refs = tl.refs(file)
    assert ranges_of(refs, "packed/")
    for group in [None, "a/b"] if seed % 4 else [None]:
        with xr.open_dataset(file, group=group, engine="netcdf4") as expected:
            assert_datasets_match(tmp_path, refs, expected, group=group)


def test_hdf5_layouts(tmp_path):
    values = np.arange(1200 * 1001, dtype=">i4").reshape(1200, 1001)
    values = {"cut": np.tile(values, (2, 1)), "skipped": values[:8, :30].astype("<i4")}
    values["records"] = np.ones(40, [("a", "<i2"), ("b", "<f8")])
    with h5py.File(file := tmp_path / "a.h5", "w", userblock_size=512) as root:
        root["cut"], root["records"] = values["cut"], values["records"]
        made = root.create_dataset("skipped", data=values["skipped"], chunks=(4, 30), compression=1)
        made.id.write_direct_chunk((4, 0), values["skipped"][4:].tobytes(), filter_mask=1)
        for name, fill in ("seven", 7), ("nan", np.nan), ("zero", 0):
            root.create_dataset(name, (9, 30), "f4", chunks=(4, 8), fillvalue=fill)[5, :9] = 1
            values[name] = root[name][...]
    refs = tl.refs(file)
    counts = {name: len(ranges_of(refs, f"{name}/")) for name in values}
    assert counts == {"cut": 2, "skipped": 1, "records": 1, "seven": 2, "nan": 2, "zero": 2}
    theirs = zarr.open_group(peer_store(refs), mode="r", zarr_format=2)
    ours = tl.open_group(saved(tmp_path, refs)).result()
    for name, expected in values.items():
        np.testing.assert_array_equal(theirs[name][...], expected)
        np.testing.assert_array_equal(ours[name].read().result(), expected)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u2", {}),
        ("u2", {"byteorder": ">", "tile": (16, 32)}),
        ("u1", {"compression": "zlib", "rowsperstrip": 16}),
        ("f4", {"compression": "zstd", "tile": (16, 16), "planarconfig": "separate"}),
        ("i2", {"compression": "lzw", "tile": (16, 16), "predictor": True}),
        ("f4", {"compression": "zlib", "tile": (32, 16), "predictor": True}),
        ("u1", {"compression": "packbits", "rowsperstrip": 10}),
        ("u1", {"compression": "lzma", "rowsperstrip": 10}),
    ],
)
def test_tiff(tmp_path, dtype, options):
    imagecodecs.numcodecs.register_codecs(verbose=False)
    values = np.random.default_rng(0).integers(0, 255, (2, 40, 50, 3)).astype(dtype)
    stored = np.moveaxis(values, 3, 1) if "planarconfig" in options else values
    tifffile.imwrite(file := tmp_path / "a.tif", stored, photometric="rgb", **options)
    refs = tl.refs(file)
    assert ranges_of(refs, "")
    np.testing.assert_array_equal(zarr.open_array(peer_store(refs), mode="r")[...], values)
    if "imagecodecs" not in refs["refs"][".zarray"]:
        np.testing.assert_array_equal(tl.open(saved(tmp_path, refs)).result().np[...], values)


def write_days(folder, lengths, form="NETCDF4", side=12, change=None, **options):
    """With a `side` of thousands no value is written. `change` is for the last file."""
    for day, length in enumerate(lengths):
        own = options | (change or {} if day == len(lengths) - 1 else {})
        with netCDF4.Dataset(folder / f"{day}.nc", "w", format=form) as dataset:
            for name, size in ("time", length if own.pop("fixed", 0) else None), ("y", side):
                dataset.createDimension(name, size)
            dataset.createDimension("x", side)
            time = dataset.createVariable("time", "f8", ["time"])
            time.units, time[:] = f"hours since 2020-01-{day + 1}", np.arange(length)
            scale = own.pop("scale", 0.5)
            tas = dataset.createVariable("tas", "i2", ["time", "y", "x"], fill_value=-1, **own)
            tas.scale_factor = scale
            if side < 1000:
                tas[:] = np.random.default_rng(day).integers(0, 99, tas.shape)
                dataset.createVariable("land", "f4", ["y", "x"])[:] = 3
            else:
                tas[length - 1, 0, 0] = 1
    return [folder / f"{day}.nc" for day in range(len(lengths))]


@pytest.mark.parametrize(
    ("lengths", "options", "count"),
    [
        ([4, 2, 3], {"chunksizes": (2, 12, 6), "zlib": True}, 10),
        ([4, 2, 6], {"fixed": True}, 6),
        ([1, 3, 2], {"form": "NETCDF3_CLASSIC"}, 6),
        ([3, 2], {"chunksizes": (2, 12, 6)}, 0),
        ([2, 2], {"change": {"scale": 0.25}}, 0),
    ],
)
def test_joined_files(tmp_path, lengths, options, count):
    files = write_days(tmp_path, lengths, **options)
    refs = tl.refs(files[::-1], concat="time")
    assert len(ranges_of(refs, "tas/")) == count
    expected = xr.concat(map(xr.load_dataset, files), "time", data_vars="minimal")
    assert_datasets_match(tmp_path, refs, expected)


@pytest.mark.parametrize(
    ("lengths", "change", "words"),
    [
        ([3, 2], {}, r"ends within a chunk in .*0\.nc"),
        ([2, 2], {"chunksizes": (1, 9, 9)}, r"its chunks between .*0\.nc.*1\.nc"),
        ([2, 2], {"zlib": True}, "its codecs"),
        ([2, 2], {"scale": 0.25}, "packing"),
    ],
)
def test_large_arrays_that_references_cannot_join(tmp_path, lengths, change, words):
    write_days(tmp_path, lengths, side=2000, change=change, chunksizes=(2, 9, 9))
    with pytest.raises(Exception, match=rf'"tas".*{words}'):
        tl.refs(f"{tmp_path}/*.nc", concat="time")
    assert "time/0" in tl.refs(f"{tmp_path}/*.nc", concat="time", exclude=["tas"])["refs"]


def test_a_published_archive_opens_in_one_request(tmp_path, serve):
    files, site = write_days(tmp_path, [1] * 5), Site(tmp_path, serve)
    words = [COMMAND, "refs", *files, "--concat", "time", "--url", site.url]
    (tmp_path / "all.json").write_bytes(subprocess.check_output(words))
    data = xr.open_dataset(f"{site.url}/all.json", engine="tensorlith")
    assert site.new_requests() == 1
    np.testing.assert_array_equal(data.tas[3], xr.load_dataset(files[3]).tas[0])
    assert site.new_requests() == 1


def test_a_file_that_has_changed_since_is_an_error(tmp_path):
    (file,) = write_days(tmp_path, [1])
    document = saved(tmp_path, tl.refs(file))
    os.utime(file, (5, 5))
    with pytest.raises(ValueError, match="since its references were written"):
        tl.open_group(document).result()["tas"].read().result()


def test_sources_that_are_no_such_files(tmp_path):
    tl.copy(np.ones(3), tmp_path / "a.zarr")
    with pytest.raises(ValueError, match="within files"):
        tl.refs(tmp_path / "a.zarr")
    with pytest.raises(FileNotFoundError):
        tl.refs(tmp_path / "absent.nc")
