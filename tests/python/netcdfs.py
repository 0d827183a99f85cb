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
