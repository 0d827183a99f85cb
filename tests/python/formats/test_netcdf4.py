"""netCDF-4 files, compared with what netCDF4 reads."""

import os

import h5py
import netCDF4
import numpy as np
import pytest
import tensorlith as ts
from hdf5s import assert_same_values
from netcdfs import add_attributes, noise, types_of, write_random


def assert_agrees(group, peer):
    peer.set_auto_maskandscale(False)
    assert sorted(group) == sorted([*peer.variables, *peer.groups])
    assert list(group.attrs) == peer.ncattrs()
    np.testing.assert_equal(dict(group.attrs), peer.__dict__)
    for name, variable in peer.variables.items():
        array, dims = group[name], variable.dimensions
        assert list(array.domain.labels) == ["" if n in dims[:d] else n for d, n in enumerate(dims)]
        np.testing.assert_equal(dict(array.attrs), variable.__dict__)
        assert_same_values(array.read().result(), variable[...])
    for name, below in peer.groups.items():
        assert_agrees(group[name], below)


def compare(file):
    with netCDF4.Dataset(file) as peer:
        assert_agrees(ts.open_group(file).result(), peer)


def add_ragged_variables(group, names, random):
    """They stop short of their unlimited dimension, and some have the name of another's."""
    for name in random.choice([*"abcdefg", "x", "u"], 6, False):
        dims = ["u"] * int(random.integers(3) > 0) + list(random.choice(names, random.integers(3)))
        dtype = random.choice([*types_of("NETCDF4"), "str"])
        options = {"fill_value": [None, 7, False][random.integers(3)]}
        if dims and random.integers(2):
            options |= {"zlib": True, "chunksizes": [2] * len(dims)}
        if name == "u" and dims[:1] != ["u"]:
            continue
        variable = group.createVariable(
            name,
            *((str, dims) if dtype == "str" else (dtype, dims)),
            **({} if dtype == "str" else options),
        )
        add_attributes(variable, "NETCDF4", random)
        shape = [random.integers(1, 8) if dim == "u" else 3 for dim in dims]
        values = noise(random, shape, "i1" if dtype == "str" else dtype)
        values = values.astype(str).astype(object) if dtype == "str" else values
        variable[tuple(slice(n) for n in shape) or ...] = values


@pytest.mark.parametrize("seed", range(int(os.environ.get("HDF5_SEEDS", 8))))
def test_random_files_agree_with_netcdf4(tmp_path, seed):
    random = np.random.default_rng(seed)
    write_random(file := tmp_path / "data", ["NETCDF4", "NETCDF4_CLASSIC"][seed % 2], random)
    compare(file)
    with netCDF4.Dataset(file := tmp_path / "groups", "w") as root:
        below = root.createGroup("below")
        for group, name, size in (root, "u", None), (root, "x", 3), (root, "y", 3), (below, "z", 3):
            group.createDimension(name, size)
        root.setncattr_string("words", ["one", "two"][: 1 + seed % 2])
        add_ragged_variables(root, ["x", "y"], random)
        add_ragged_variables(below, ["x", "z"], random)
    compare(file)


def test_a_file_without_the_mark_of_newer_versions(tmp_path):
    with netCDF4.Dataset(file := tmp_path / "old", "w") as dataset:
        dataset.createVariable("v", "i2", dataset.createDimension("x", 2)).scale_factor = 0.5
    with h5py.File(file, "a") as f:
        del f.attrs["_NCProperties"]
    compare(file)
    assert "x" not in ts.open_group(file).result()


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_both_formats_load_under_one_suffix(tmp_path, form):
    with netCDF4.Dataset(file := tmp_path / "a.nc", "w", format=form) as dataset:
        dataset.createVariable("v", "i2", dataset.createDimension("x", 2))[:] = [3, 4]
    assert ts.load(file)["v"].tolist() == [3, 4]
    compare(file)
