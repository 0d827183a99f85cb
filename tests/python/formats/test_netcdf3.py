"""netCDF-3 files, compared with what netCDF4 reads."""

import struct

import netCDF4
import numpy as np
import pytest
import tensorlith as tl
from netcdfs import CLASSIC_FORMATS, write_random
from sites import Site
from support import assert_same_bits


def write(file, form="NETCDF3_CLASSIC", **variables):
    """The first dimension of each variable is that of the records."""
    with netCDF4.Dataset(file, "w", format=form) as dataset:
        dataset.createDimension("time", None)
        for name, values in variables.items():
            dims = [
                dataset.createDimension(f"{name}{d}", n) for d, n in enumerate(values.shape[1:])
            ]
            dataset.createVariable(name, values.dtype, ["time", *dims])[:] = values
    return file


def ramp(*shape, dtype="f4"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.mark.parametrize("seed", range(45))
def test_random_files_agree_with_netcdf4(tmp_path, seed):
    random = np.random.default_rng(seed)
    write_random(file := tmp_path / "data", CLASSIC_FORMATS[seed % 3], random)
    group = tl.open_group(file).result()
    with netCDF4.Dataset(file) as peer:
        peer.set_auto_maskandscale(False)
        assert list(group) == sorted(peer.variables)
        np.testing.assert_equal(dict(group.attrs), peer.__dict__)
        for name, variable in peer.variables.items():
            array, expected = group[name], np.asarray(variable[...])
            dims = variable.dimensions
            labels = ["" if dim in dims[:d] else dim for d, dim in enumerate(dims)]
            assert list(array.domain.labels) == labels
            np.testing.assert_equal(dict(array.attrs), variable.__dict__)
            assert_same_bits(array.read().result(), expected)
            assert_same_bits(array.read(order="F").result(), expected)
            if expected.size and expected.ndim:
                window = tuple(slice(random.integers(n), None, 2) for n in expected.shape)
                points = tuple(random.integers(0, n, 5) for n in expected.shape)
                for index in window, points:
                    assert_same_bits(array.np[index], expected[index])


@pytest.mark.parametrize("form", CLASSIC_FORMATS)
@pytest.mark.parametrize("names", ["a", "ab"])
def test_records_are_padded_unless_alone_and_counted_when_streamed(tmp_path, form, names):
    values = ramp(5, 3, dtype="i1")
    file = write(tmp_path / "a.nc", form, **dict.fromkeys(names, values))
    assert_same_bits(tl.open(f"{file}|netcdf3:a").result().read().result(), values)
    data, width = file.read_bytes(), 8 if form == "NETCDF3_64BIT_DATA" else 4
    streamed = data[:4] + b"\xff" * width + data[4 + width :]
    for lost, records in (0, 5), (3, 4):
        file.write_bytes(streamed[: len(streamed) - lost])
        assert_same_bits(tl.open_group(file).result()[names[-1]].np[...], values[:records])


def test_other_variables_stay_out_of_a_buffer_with_the_strides_of_the_file(tmp_path):
    file = write(tmp_path / "a.nc", a=ramp(5, 4, dtype="i1"), b=np.full((5, 4), 99, "i1"))
    buffer = np.zeros((5, 8), "i1")
    tl.array(buffer, copy=False)[:, :4].write(tl.open_group(file).result()["a"]).result()
    assert_same_bits(buffer, np.hstack([ramp(5, 4, dtype="i1"), np.zeros((5, 4), "i1")]))


def test_large_record_variables_locally_and_remotely(tmp_path, serve):
    values = {"small": ramp(9, dtype="f8"), "medium": ramp(9, 50, 7), "large": ramp(9, 300, 500)}
    file, site = write(tmp_path / "a.nc", **values), Site(tmp_path, serve)
    for place in file, f"{site.url}/a.nc":
        group = tl.open_group(place).result()
        for name, expected in values.items():
            assert_same_bits(group[name].read().result(), expected)
            assert_same_bits(group[name].np[::-2, ...], expected[::-2, ...])
    for index, most in ((4, slice(10, 20)), 1), ((slice(None), 7, 7), 10):
        large, seen = group["large"], len(site.server.log)
        assert_same_bits(large.np[index], values["large"][index])
        ranges = [request.headers["Range"][6:] for request in site.server.log[seen:]]
        spans = [part.split("-") for part in ",".join(ranges).split(",")]
        assert len(ranges) <= most
        assert sum(int(last) - int(first) for first, last in spans) < 100_000


def test_a_long_header_is_read_to_its_end(tmp_path):
    with netCDF4.Dataset(file := tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as dataset:
        dataset.history = history = "0123456789" * 10_000
        dataset.createVariable("v", "i4")[...] = 7
    group = tl.open_group(file).result()
    assert (group.attrs["history"], group["v"].np[()]) == (history, 7)


def test_a_truncated_variable_does_not_hide_the_others(tmp_path):
    file = write(tmp_path / "a.nc", a=ramp(5, 4), b=ramp(5, 4))
    data = file.read_bytes()
    file.write_bytes(data[:-1])
    group = tl.open_group(file).result()
    assert_same_bits(group["a"].read().result(), ramp(5, 4))
    with pytest.raises(ValueError, match=r'a\.nc.*"b".*truncated'):
        group["b"]
    file.write_bytes(data[:60])
    with pytest.raises(ValueError, match="ends within its netCDF header"):
        tl.open_group(file).result()


@pytest.mark.parametrize("tag", [(10,), (0, 0, 12), (0, 0, 0, 0, 11)])
def test_a_count_that_is_merely_claimed_is_refused(tmp_path, tag):
    words = (0, *tag, 2**31 - 1)
    (file := tmp_path / "a.nc").write_bytes(b"CDF\1" + struct.pack(f">{len(words)}I", *words))
    with pytest.raises(ValueError, match="ends within its netCDF header"):
        tl.open_group(file).result()


def test_a_rewritten_file_is_an_error(tmp_path):
    array = tl.open_group(write(tmp_path / "a.nc", a=ramp(5, 4))).result()["a"]
    write(tmp_path / "b.nc", a=ramp(6, 4) + 1).rename(tmp_path / "a.nc")
    with pytest.raises(ValueError, match="changed"):
        array.read().result()


def test_safe_mode_and_copy(tmp_path):
    file = write(tmp_path / "a.nc", a=ramp(5, 4), b=ramp(5, dtype="i2"))
    assert_same_bits(tl.open_group(file, safe=True).result()["b"].np[:], ramp(5, dtype="i2"))
    assert_same_bits(tl.load(file)["a"], ramp(5, 4))
    tl.copy(file, tmp_path / "a.zarr")
    copy = tl.open_group(tmp_path / "a.zarr").result()["a"]
    assert copy.domain.labels == ("time", "a0")
    assert_same_bits(copy.read().result(), ramp(5, 4))
    assert tl.verify(file)["ok"]
