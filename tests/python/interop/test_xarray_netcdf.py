"""The xarray engine beside xarray's own netCDF4 engine."""

import os

import h5py
import numpy as np
import pytest
import xarray as xr
from netcdfs import CLASSIC_FORMATS, write_encoded, write_random

SEEDS = range(int(os.environ.get("TENSORLITH_NETCDF_SEEDS", "8")))
FORMS = ["NETCDF4", CLASSIC_FORMATS[0], "NETCDF4", CLASSIC_FORMATS[2]]


def types_in(attrs):
    return {name: (type(value), getattr(value, "dtype", None)) for name, value in attrs.items()}


def assert_engines_agree(file, **options):
    ours = xr.open_groups(file, engine="tensorlith", **options)
    theirs = xr.open_groups(file, engine="netcdf4", **options)
    assert ours.keys() == theirs.keys()
    for path, expected in theirs.items():
        found = ours[path]
        xr.testing.assert_identical(found, expected)
        assert list(found.variables) == list(expected.variables)
        assert types_in(found.attrs) == types_in(expected.attrs)
        assert found.encoding.get("unlimited_dims", set()) == expected.encoding["unlimited_dims"]
        for name, variable in expected.variables.items():
            assert found[name].dtype == variable.dtype, name
            assert types_in(found[name].attrs) == types_in(variable.attrs), name
            for key in "zlib", "shuffle", "complevel", "chunksizes", "scale_factor":
                assert (found[name].encoding.get(key) or 0) == (variable.encoding.get(key) or 0)
    for dataset in theirs.values():
        dataset.close()


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
@pytest.mark.parametrize("write", [write_random, write_encoded])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_files(tmp_path, write, seed):
    write(tmp_path / "a.nc", FORMS[seed % 4], np.random.default_rng(seed))
    assert_engines_agree(tmp_path / "a.nc", decode_cf=None if seed % 3 else False)


def test_hdf5_without_dimension_scales(tmp_path):
    with h5py.File(file := tmp_path / "a.h5", "w") as root:
        for name, shape in ("a", (3, 3)), ("b", (4, 3)), ("g/c", (3, 5)), ("g/h/d", (2,)):
            root[name] = np.arange(np.prod(shape)).reshape(shape)
    assert_engines_agree(file)
    assert_engines_agree(file, group="g")
