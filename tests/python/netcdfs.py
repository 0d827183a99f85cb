"""Writes random netCDF files with netCDF4."""

import netCDF4
import numpy as np

CLASSIC_FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


def types_of(form):
    wide = form in ("NETCDF3_64BIT_DATA", "NETCDF4")
    return ["i1", "i2", "i4", "f4", "f8", *(["u1", "u2", "u4", "i8", "u8"] if wide else [])]


def noise(random, shape, dtype):
    if dtype == "S1":
        return random.integers(97, 123, shape, "u1").view("S1")
    if dtype[0] == "f":
        return random.normal(size=shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def add_attributes(holder, form, random):
    for name in random.choice(["note", "größe", "a b", "range"], random.integers(4), False):
        numbers = noise(random, random.integers(1, 4), random.choice(types_of(form)))
        special = [np.float32("nan"), np.float64("-inf"), "", "naïve\ntext", "12"]
        holder.setncattr(name, [numbers, special[random.integers(5)]][random.integers(2)])


def write_random(file, form, random):
    with netCDF4.Dataset(file, "w", format=form) as dataset:
        sizes = {"t": random.integers(5), **dict(zip("xyé", random.integers(1, 8, 3), strict=True))}
        for name, size in sizes.items():
            dataset.createDimension(name, None if name == "t" else size)
        add_attributes(dataset, form, random)
        for name in random.choice(["v", "w2", "Ω", "long_name", "a.b"], random.integers(6), False):
            dims = ["t"] * random.integers(2) + list(random.choice(list("xyé"), random.integers(3)))
            dtype = random.choice([*types_of(form), "S1"])
            variable = dataset.createVariable(name, dtype, dims)
            add_attributes(variable, form, random)
            values = noise(random, [sizes[dim] for dim in dims], dtype)
            if values.size:
                variable[...] = values


def add_encoded_variables(group, form, random):
    """What xarray decodes: packing, markers, times and text."""
    chunked = {}
    if form == "NETCDF4" and random.integers(3):
        chunked = {"chunksizes": (2, 4, 5), "zlib": True, "shuffle": bool(random.integers(2))}
        chunked["fletcher32"] = bool(random.integers(2))
    group.set_auto_maskandscale(False)
    for name, size in ("time", None), ("lat", 9), ("lon", 11), ("letters", 5):
        group.createDimension(name, size)
    time = group.createVariable("time", random.choice(["i4", "f8"]), ["time"])
    time.units, time.calendar = "hours since 2001-02-03", random.choice(["standard", "noleap"])
    time[:] = np.arange(5) * 7
    for name, dtype in ("packed", "i2"), ("masked", "f4"), ("plain", "f8"):
        fill = None if name == "plain" else -99
        v = group.createVariable(name, dtype, ["time", "lat", "lon"], fill_value=fill, **chunked)
        v.set_auto_maskandscale(False)
        v[: 5 if name == "packed" else 2] = noise(random, (9, 11), dtype)
        v[4, 0, 0] = -99
    number = [np.float32, np.float64][random.integers(2)]
    group["packed"].setncatts({"scale_factor": number(0.01), "add_offset": number(273.15)})
    group["masked"].coordinates = "height"
    group.createVariable("height", "f4", [])[...] = 2
    group.createVariable("station", "S1", ["lat", "letters"])[:] = noise(random, (9, 5), "S1")
    group.createVariable("words", "S1", ["lat", "letters"])[:] = noise(random, (9, 5), "S1")
    group["words"]._Encoding = "utf-8"
    if form == "NETCDF4":
        group.createVariable("names", str, ["lat"])[:] = np.array(["é" * n for n in range(9)], "O")


def write_encoded(file, form, random):
    write_random(file, form, random)
    with netCDF4.Dataset(file, "a" if form == "NETCDF4" else "w", format=form) as dataset:
        add_encoded_variables(dataset, form, random)
        if form == "NETCDF4":
            add_encoded_variables(dataset.createGroup("a/b"), form, random)


def assert_same_variables(found, expected):
    """Zarr's attributes have no types, so float32 is unpacked in double precision there."""
    assert found.variables.keys() == expected.variables.keys()
    for name, variable in expected.variables.items():
        assert found[name].dims == variable.dims
        if variable.dtype == "f4" and "scale_factor" in variable.encoding:
            np.testing.assert_allclose(found[name], variable, atol=1e-4)
        else:
            np.testing.assert_equal(found[name].values.tolist(), variable.values.tolist())
