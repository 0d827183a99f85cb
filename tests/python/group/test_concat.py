"""Many files as one group, against xarray, which decodes each file and concatenates them."""

import json
import os
import pickle
import resource
import shutil
import warnings

import cftime
import netCDF4
import numpy as np
import pytest
import tensorlith as ts
import xarray as xr
import zarr
from copies import step
from terminals import output, run

pytestmark = [
    pytest.mark.filterwarnings("ignore::xarray.SerializationWarning"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]

SEEDS = range(int(os.environ.get("TENSORLITH_EXAMPLES", "16")))
CALENDARS = "standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"
DAYS = "days since 2000-01-01"
NETCDF = {"nc3": "NETCDF3_64BIT_DATA", "nc4": "NETCDF4"}


def write(path, variables, form="nc3", attrs=(), random=None):
    """`variables` has dimensions, values and attributes for each name, all as they are stored."""
    if form in NETCDF:
        with netCDF4.Dataset(path, "w", format=NETCDF[form]) as file:
            file.setncatts(dict(attrs))
            for name, (dims, values, given) in variables.items():
                values, given = np.asarray(values), dict(given)
                for dim, size in zip(dims, values.shape, strict=True):
                    if dim not in file.dimensions:
                        file.createDimension(dim, size)
                marker = given.pop("_FillValue", None)
                layout = {}
                if form == "nc4" and random and random.random() < 0.7:
                    layout = {"chunksizes": random.integers(values.shape) + 1, "zlib": True}
                made = file.createVariable(name, values.dtype, dims, fill_value=marker, **layout)
                made.set_auto_maskandscale(False)
                made.setncatts(given)
                made[...] = values
        return path
    data = xr.Dataset({name: (d, np.asarray(v), a) for name, (d, v, a) in variables.items()})
    for variable in data.variables.values():
        if "_FillValue" not in variable.attrs:
            variable.encoding["_FillValue"] = None
        if random and variable.ndim:
            variable.encoding["chunks"] = tuple(int(random.integers(1, 5)) for _ in variable.dims)
    data.assign_attrs(attrs).to_zarr(path, zarr_format=int(form[-1]), consolidated=False)
    return path


def day(path, times, form="nc3", attrs=(), time=(), **variables):
    """A small file, whose `tas` is ten times its `time` plus the position along `x`."""
    values = np.add.outer(10 * np.array(times, "f4"), np.arange(2, dtype="f4"))
    usual = {
        "time": (("time",), times, {"units": DAYS, **dict(time)}),
        "x": (("x",), [0.5, 1.5], {}),
        "tas": (("time", "x"), values, {"units": "K"}),
    }
    return write(path, {k: v for k, v in (usual | variables).items() if v}, form, attrs)


def decoded(path):
    is_zarr = os.path.isdir(path)
    options = {"engine": "zarr", "consolidated": False} if is_zarr else {"engine": "netcdf4"}
    return xr.load_dataset(path, **options)


def concatenated(paths):
    parts = [decoded(path) for path in paths]
    return xr.concat(
        parts, "time", data_vars="minimal", coords="minimal", compat="equals", join="exact",
        combine_attrs="drop_conflicts",
    )  # fmt: skip


def joined(source, **options):
    return ts.open_group(source, concat="time", **options).result()


def in_xarray(source, **options):
    return xr.open_dataset(source, engine="tensorlith", concat="time", **options)


def assert_same(got, expected):
    xr.testing.assert_identical(got, expected)
    assert {k: v.dtype for k, v in got.variables.items()} == {
        k: v.dtype for k, v in expected.variables.items()
    }


# ---- Random archives ----


def random_encoding(random, is_typed):
    dtype = np.dtype(random.choice(["i1", "u1", "i2", "u2", "i4", "f4", "f8"]))
    attrs = {}
    if dtype.kind != "f" and random.random() < 0.6:
        real = np.float32 if is_typed and dtype.itemsize < 4 and random.random() < 0.5 else float
        for name in random.permutation(["scale_factor", "add_offset"])[: random.integers(1, 3)]:
            attrs[str(name)] = real(random.uniform(-3, 3))
    if random.random() < 0.6:
        attrs["_FillValue"] = dtype.type(random.integers(3))
    if random.random() < 0.3:
        attrs["missing_value"] = attrs.get("_FillValue", dtype.type(3))
    if dtype.kind == "i" and dtype.itemsize < 4 and random.random() < 0.3:
        attrs["_Unsigned"] = "true"
    return dtype, attrs


def random_values(random, dtype, shape):
    values = random.normal(0, 99, shape) if dtype.kind == "f" else random.integers(-999, 999, shape)
    return np.where(random.random(shape) < 0.3, random.integers(4, size=shape), values).astype(
        dtype
    )


def random_units(random, start):
    unit = random.choice(["days", "hours", "minutes", "seconds"])
    year, month, day = start + random.integers(-40, 3), *random.integers(1, [13, 29])
    spelled = [f"{year:04}-{month:02}-{day:02}", f"{year:04}-{month}-{day} 06:00:00"]
    return f"{unit} since {random.choice([*spelled, spelled[0] + 'T12:30:00Z'])}"


def random_archive(folder, random, forms=None):
    """Paths in the order of time, which is not that of their names."""
    calendar, year = str(random.choice(CALENDARS)), int(random.choice([1990, 1990, 850]))
    forms = forms or random.choice([*NETCDF, "nc4", "zarr2", "zarr3"], 2)
    is_typed = set(forms) <= set(NETCDF)
    encodings = [random_encoding(random, is_typed) for _ in range(random.integers(1, 4))]
    units = [random_units(random, year) for _ in range(random.integers(1, 4))]
    dims = tuple(random.permutation(["time", "y", "x"]).tolist())
    mask, paths, hour = random.integers(4, size=(3, 5)), [], 0
    for number in random.permutation(random.integers(2, 5)):
        edges = hour + np.cumsum(random.integers(1, 900, random.integers(2, 6)))
        hour, unit = edges[-1], units[random.integers(len(units))]
        dates = cftime.num2date(edges, f"hours since {year:04}-01-01", calendar)
        edges = np.asarray(cftime.date2num(dates, unit, calendar))
        if len(units) > 1 and random.random() < 0.4:
            edges = edges.astype("f8")
        dtype, attrs = encodings[random.integers(len(encodings))]
        shape = [{"time": len(edges) - 1, "y": 3, "x": 5}[dim] for dim in dims]
        variables = {
            "time": (
                ("time",),
                edges[1:],
                {"units": unit, "calendar": calendar, "bounds": "edges"},
            ),
            "edges": (("time", "side"), np.stack([edges[:-1], edges[1:]], 1), {}),
            "x": (("x",), np.arange(5, dtype="f4"), {"units": "m"}),
            "mask": (("y", "x"), mask.astype("i2"), {"_FillValue": np.int16(0)}),
            "tas": (dims, random_values(random, dtype, shape), {"units": "K", **attrs}),
        }
        own = {"title": "Made up", "history": f"run {number}"}
        paths.append(write(folder / f"{number}.in", variables, random.choice(forms), own, random))
    return paths


@pytest.mark.parametrize("seed", SEEDS)
def test_random_archives_are_what_xarray_concatenates(tmp_path, seed):
    random = np.random.default_rng(seed)
    paths = random_archive(tmp_path, random)
    expected, data = concatenated(paths), in_xarray(f"{tmp_path}/*.in")
    points = {
        dim: xr.DataArray(random.integers(n, size=7)) for dim, n in expected.tas.sizes.items()
    }
    for index in points, {"time": slice(None, None, -2), "x": [3, 0]}, {"time": -1}:
        xr.testing.assert_identical(data.tas.isel(index), expected.tas.isel(index))
    assert_same(data.load(), expected)

    group = joined(paths[::-1])
    with pytest.warns(ts.ConversionWarning, match='The attribute "history" is left out'):
        ts.copy(group, tmp_path / "all.zarr", format=["zarr2", "zarr3"][seed % 2])
    copied = xr.load_dataset(tmp_path / "all.zarr", engine="zarr")
    if "scale_factor" in group["tas"].attrs and expected.tas.dtype == "f4":
        # Zarr's attributes have no types, so xarray unpacks the copy in float64.
        np.testing.assert_allclose(copied.tas, expected.tas, rtol=1e-6, atol=1e-6)
        copied["tas"] = expected.tas
    assert_same(copied, expected)


# ---- Encodings ----


def packed(values, **attrs):
    return ("time", "x"), np.array(values, "i2"), {"_FillValue": np.int16(-1), **attrs}


def test_the_stored_form_stays_where_all_files_agree(tmp_path):
    day(tmp_path / "a.nc", [0.0], tas=packed([[1, -1]], scale_factor=0.5, valid_max=np.int16(9)))
    day(
        tmp_path / "b.nc", [1.0], "zarr2", time={"units": "day since 2000-1-1 0:0"},
        tas=packed([[3, 4]], scale_factor=0.5, valid_max=9),
    )  # fmt: skip
    group = joined(tmp_path / "*.nc")
    assert group["tas"].read().result().tolist() == [[1, -1], [3, 4]]
    assert group["tas"].dtype == ts.int16 and group["tas"].fill_value == -1
    assert dict(group["tas"].attrs) == {"_FillValue": -1, "scale_factor": 0.5, "valid_max": 9}
    assert group["time"].dtype == ts.float64 and dict(group["time"].attrs) == {"units": DAYS}


def test_values_are_unpacked_where_they_differ(tmp_path):
    day(tmp_path / "a.nc", [0], tas=packed([[1, -1]], scale_factor=0.5, valid_max=np.int16(9)))
    day(tmp_path / "b.nc", [1], tas=packed([[3, 4]], add_offset=100.0, valid_max=np.int16(9)))
    tas = joined(tmp_path / "*.nc")["tas"]
    np.testing.assert_array_equal(tas.read().result(), [[0.5, np.nan], [103, 104]])
    assert list(tas.attrs) == ["_FillValue"] and list(tas.astype("f4").attrs) == ["_FillValue"]


def test_factors_in_float32_unpack_in_float32(tmp_path):
    paths = []
    for i, form in enumerate(NETCDF):
        factors = {"scale_factor": np.float32(0.1 + i), "add_offset": np.float32(273.15)}
        paths.append(day(tmp_path / f"{i}.nc", [i], form, tas=packed([[12345, -1]], **factors)))
    got, expected = joined(paths)["tas"].read().result(), concatenated(paths).tas.values
    assert got.dtype == "f4"
    np.testing.assert_array_equal(got, expected, strict=True)


def test_an_integer_that_would_be_rounded_is_an_error(tmp_path):
    day(tmp_path / "a.nc", [0], n=(("time",), [2**53 + 1], {}))
    day(tmp_path / "b.nc", [1], n=(("time",), [0.5], {}))
    n = joined(tmp_path / "*.nc")["n"]
    assert n[1].read().result() == 0.5
    with pytest.raises(ValueError, match=r"a\.nc.*not exact as float64"):
        n.read().result()


def test_times_get_the_longest_unit_that_is_exact(tmp_path):
    day(tmp_path / "a.nc", [0.25, 0.5], time={"units": "days since 2000-01-03"})
    day(tmp_path / "b.nc", [0], time={"units": "days since 2000-01-02 03:00 +01:00"})
    time = joined(tmp_path / "*.nc")["time"]
    assert time.read().result().tolist() == [0, 28, 34]
    assert dict(time.attrs) == {"units": "hours since 2000-01-02 03:00 +01:00"}


def test_large_variables_of_times_are_converted_as_they_are_read(tmp_path):
    paths = []
    for i, dtype in enumerate(["i4", "f8"]):
        values = (np.arange(40) / [1, 7][i]).astype(dtype).reshape(1, 40)
        attrs = {"units": f"hours since 2000-01-0{i + 1}", "_FillValue": np.dtype(dtype).type(0)}
        paths.append(day(tmp_path / f"{i}.nc", [i], peak=(("time", "n"), values, attrs)))
    assert_same(in_xarray(paths).load(), concatenated(paths))


def test_the_standard_calendar_joins_the_proleptic_one_after_1582(tmp_path):
    day(tmp_path / "a.nc", [0], time={"calendar": "gregorian"})
    day(tmp_path / "b.nc", [-1], time={"calendar": "proleptic_gregorian"})
    assert joined(tmp_path / "*.nc")["time"].read().result().tolist() == [-1, 0]
    day(tmp_path / "c.nc", [-200_000], time={"calendar": "proleptic_gregorian"})
    with pytest.raises(ValueError, match=r"c\.nc.*where the calendars differ"):
        joined(tmp_path / "*.nc")


def test_text_and_numpys_times(tmp_path):
    for i, (unit, name) in enumerate([("D", "b"), ("h", "longer")]):
        root = zarr.open_group(tmp_path / f"{i}.zarr", zarr_format=2)
        values = np.array([np.datetime64(f"2000-01-0{2 - i}", unit)])
        for key, data in ("time", values), ("name", np.array([name])):
            array = root.create_array(key, data=data, fill_value=None)
            array.attrs["_ARRAY_DIMENSIONS"] = ["time"]
    group = joined(tmp_path / "*.zarr")
    assert group["name"].read().result().tolist() == ["longer", "b"]
    assert group["time"].read().result().astype(str).tolist() == ["2000-01-01T00", "2000-01-02T00"]


# ---- Order ----


def test_falling_coordinates_and_empty_files(tmp_path):
    for name, times in ("a", [2, 1]), ("b", np.zeros(0, int)), ("c", [9]), ("d", [5, 3]):
        day(tmp_path / f"{name}.zarr", times, "zarr3")
    assert joined(tmp_path / "*.zarr")["tas"][:, 0].read().result().tolist() == [90, 50, 30, 20, 10]
    assert joined([tmp_path / "b.zarr"])["tas"].read().result().shape == (0, 2)


def test_without_a_coordinate_the_order_is_that_of_the_names(tmp_path):
    paths = [day(tmp_path / f"run{n}.nc", [20 - n]) for n in (10, 9, 1)]
    for source, expected in (tmp_path / "run*", [190, 110, 100]), (paths, [100, 110, 190]):
        assert joined(source, exclude="time")["tas"][:, 0].read().result().tolist() == expected


def test_a_scalar_coordinate_becomes_a_dimension(tmp_path):
    def scalar(hour):
        names = "time lead height"
        return {
            "time": ((), hour, {"units": "hours since 2000-01-01", "bounds": "edges"}),
            "edges": (("side",), [hour - 1, hour], {}),
            "lead": ((), hour + 0.5, {}),
            "height": ((), 2.0, {}),
            "x": (("x",), [0.5, 1.5], {"bounds": "x_edges"}),
            "x_edges": (("x", "side"), [[0, 1], [1, 2]], {}),
            "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
            "tas": (("x",), [hour, -hour], {"coordinates": names, "grid_mapping": "crs"}),
        }

    paths = [write(tmp_path / f"{hour}.nc", scalar(hour)) for hour in (6, 12, 18)]
    data = in_xarray(paths[::-1]).load()
    parts = [decoded(path).set_coords(["crs", "x_edges"]) for path in paths]
    expected = xr.concat(parts, "time", "all", "different", "equals", join="exact")
    assert_same(data, expected.reset_coords(["crs", "x_edges"]))
    assert (data.lead.dims, data.height.dims) == (("time",), ())


def test_subgroups_are_joined_too(tmp_path):
    for i in 1, 0:
        day(tmp_path / f"{i}.zarr", [i], "zarr3")
        data = xr.Dataset({"n": ("time", [i + 7])}, attrs={"a": 1, "b": i})
        data.to_zarr(tmp_path / f"{i}.zarr", group="inner", mode="a", consolidated=False)
    group = joined(tmp_path / "*.zarr")
    inner = pickle.loads(pickle.dumps(group["inner"]))
    assert list(group) == ["inner", "tas", "time", "x"] and "inner/m" not in group
    assert (inner["n"].read().result().tolist(), dict(inner.attrs)) == ([7, 8], {"a": 1})
    tree = xr.open_datatree(tmp_path / "*.zarr", engine="tensorlith", concat="time")
    assert tree["inner/n"].values.tolist() == [7, 8]


# ---- What does not fit ----

TAS = ("time", "x"), [[1.0, 2.0]]
PROJECTION = {"grid_mapping_name": "mercator", "standard_parallel": 30.0}


@pytest.mark.parametrize(
    ("times", "changes", "message"),
    [
        ([1], {}, "overlap"),
        ([2], {}, "overlap"),
        ([24], {"time": {"units": "hours since 2000-01-01"}}, "overlap"),
        ([9, 8], {}, "opposite directions"),
        ([5], {"time": {"calendar": "noleap"}}, '"time" differs in "calendar": none.*"noleap"'),
        ([5], {"time": {"units": "months since 2000-01-01"}}, '"time" differs in "units"'),
        ([5], {"tas": (*TAS, {"units": "degC"})}, '"tas" differs in "units": "K".*"degC"'),
        ([5], {"tas": (*TAS, {"units": "K", "flag_values": [1, 2]})}, "flag_values"),
        ([5], {"tas": (("x", "time"), [[1], [2]], {})}, r"\(time, x=2\).*\(x=2, time\)"),
        ([5], {"x": (("x",), [0.5, 1.25], {})}, '"x" lacks the dimension "time", and its values'),
        ([5], {"crs": ((), 0, PROJECTION | {"standard_parallel": 60.0})}, "standard_parallel"),
        ([5], {"tas": None}, '"tas" is in .*but not in'),
        ([5], {"pr": (*TAS, {})}, '"pr" is in .*but not in'),
    ],
)
def test_an_error_names_both_files(tmp_path, times, changes, message):
    day(tmp_path / "a.nc", [0, 2], crs=((), 0, PROJECTION))
    day(tmp_path / "b.nc", times, **{"crs": ((), 0, PROJECTION)} | changes)
    with pytest.raises(ValueError, match=message) as caught:
        joined(tmp_path / "*.nc")
    assert "a.nc" in str(caught.value) and "b.nc" in str(caught.value)


def test_other_mistakes(tmp_path):
    first = day(tmp_path / "a.nc", [0])
    with pytest.raises(FileNotFoundError, match=r"Nothing matches .*\*\.zarr"):
        joined(tmp_path / "*.zarr")
    with pytest.raises(FileNotFoundError, match=r"gone\.nc"):
        joined([first, tmp_path / "gone.nc"])
    with pytest.raises(ValueError, match=r'a\.nc.*"tiem".*Did you mean "time"'):
        ts.open_group(first, concat="tiem").result()
    with pytest.raises(ValueError, match=r"b\.nc.*missing values"):
        joined([first, day(tmp_path / "b.nc", [np.nan])])
    with pytest.raises(ValueError, match="at least one file"):
        joined([])
    with pytest.raises(TypeError, match="need `concat`"):
        ts.open_group([first])
    for options in {"write": True}, {"create": True}, {"transaction": ts.Transaction()}:
        with pytest.raises(ValueError, match=r"only read|outside transactions"):
            joined(first, **options)
    with pytest.raises(ValueError):
        joined(first)["tas"][0] = 1


def test_what_does_not_fit_can_be_left_out(tmp_path):
    day(tmp_path / "a.nc", [0], extra=(*TAS, {}))
    day(tmp_path / "b.nc", [-1])
    assert list(joined(tmp_path / "*.nc", exclude=["extra"])) == ["tas", "time", "x"]
    data = in_xarray(tmp_path / "*.nc", drop_variables=["extra", "time"])
    assert data.tas.values.tolist() == [[-10, -9], [0, 1]]


@pytest.mark.parametrize("form", ["nc3", "nc4", "zarr3"])
def test_a_file_that_changes_is_an_error(tmp_path, form):
    paths = [day(tmp_path / f"{i}", [i], form, tas=packed([[1, 2]])) for i in range(2)]
    tas = joined(paths)["tas"]
    shutil.rmtree(paths[1], ignore_errors=True)
    day(paths[1], [1], form, tas=packed([[1, 2]], scale_factor=2.0))
    assert tas[0].read().result().tolist() == [1, 2]
    with pytest.raises(ValueError, match=r'1" has changed'):
        tas.read().result()


# ---- Patterns, specs and jobs ----


@pytest.fixture
def days(tmp_path):
    (tmp_path / "days").mkdir()
    return [day(tmp_path / f"days/{9 - i}.nc", [2 * i, 2 * i + 1]) for i in range(4)]


def test_patterns(tmp_path):
    names = "a/1.nc", "a/2.nc", "a/.3.nc", "a/[1].nc", "b/c/1.nc", "1.nc"
    for i, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        day(tmp_path / name, [i])
    for pattern, expected in {
        "a/*": [0, 1, 3], "a/?.nc": [0, 1], "a/[2-3].nc": [1], "a/[1].nc": [3], "a/.*": [2],
        "*/1.nc": [0], "**/1.nc": [0, 4, 5],
    }.items():  # fmt: skip
        assert joined(tmp_path / pattern)["time"].read().result().tolist() == expected


def test_other_stores(tmp_path, days):
    context = ts.Context()
    memory = ts.KvStore.open("memory://days/", context=context).result()
    for path in days:
        memory[path.name] = path.read_bytes()
        ts.copy(path, f"{path}.zarr.zip")
    expected = concatenated(days)
    assert_same(in_xarray("memory://days/*.nc", context=context).load(), expected)
    assert_same(in_xarray(tmp_path / "days/*.zip").load(), expected)


def test_a_bucket(tmp_path, service):
    paths = random_archive(tmp_path, np.random.default_rng(0), ["nc3", "nc4"])
    store = ts.KvStore.open(service.spec()).result()
    for path in paths:
        store[path.name] = path.read_bytes()
    layer = {"driver": "auto", "kvstore": service.spec(path=f"{service.path}*.in")}
    assert_same(in_xarray([layer]).load(), concatenated(paths))


@pytest.mark.parametrize(
    ("offset", "options"),
    [(0.0, {}), (0.0, {"chunks": 1, "shards": 2}), (1.0, {}), (0.0, {"dtype": "float64"})],
)
def test_a_copy_keeps_shuffled_numbers_shuffled(tmp_path, offset, options):
    paths = [tmp_path / f"{i}.nc" for i in range(2)]
    for i, path in enumerate(paths):
        data = xr.Dataset({"tas": (("time", "x"), [[1.0, 2.0 + i]])}, {"time": [i]})
        packing = {"dtype": "i2", "add_offset": i * offset, "_FillValue": -1}
        data.to_netcdf(path, encoding={"tas": {"zlib": True, "shuffle": True, **packing}})
    for count, source in [(2, joined(paths)), (1, paths[0])][: 1 if offset else 2]:
        target = tmp_path / f"{count}.zarr"
        ts.copy(source, target, **options)
        codecs = zarr.open_array(target / "tas").compressors
        assert codecs[0].to_dict()["configuration"]["shuffle"] == "shuffle"
        xr.testing.assert_equal(decoded(target), concatenated(paths[:count]))


def test_pickles_and_specs_keep_to_the_files_that_were_joined(tmp_path, days):
    group = joined(tmp_path / "days/*.nc")
    data, expected = in_xarray(tmp_path / "days/*.nc", chunks={}), concatenated(days)
    day(tmp_path / "days/0.nc", [-5])
    again = pickle.loads(pickle.dumps(group))
    assert (again.driver, again["time"].shape) == ("concat", (8,))
    assert ts.open_group(group.spec().to_json()).result()["time"].shape == (8,)
    view = group["tas"][1:4, 1]
    for same in pickle.loads(pickle.dumps(view)), ts.open(view.spec().to_json()).result():
        assert same.read().result().tolist() == [11, 21, 31]
        assert (same.domain, dict(same.attrs)) == (view.domain, {"units": "K"})
    assert_same(pickle.loads(pickle.dumps(data)).load(), expected)


def test_the_commands(tmp_path, days):
    pattern, target = tmp_path / "days/*.nc", tmp_path / "year.zarr"
    output("copy", "-q", *days, target, "--concat", "time")
    assert_same(xr.load_dataset(target, engine="zarr"), concatenated(days))
    assert zarr.open_group(target)["tas"].chunks == (8, 2)
    for members in (), ("--exclude", "tas"), ("--variable", "tas"):
        output("diff", pattern, target, "--concat", "time", *members)
    assert "8 x 2 (time, x)" in output("ls", "--concat=time", *days)
    facts = json.loads(output("info", pattern, "--concat", "time", "--exclude", "x,y", "--json"))
    assert (facts["format"], facts["arrays"]) == ("concat", 2)
    cat = "cat", pattern, "--concat", "time", "--safe"
    assert output(*cat, "--variable", "tas", "-s", "time=3") == "30.0\n31.0\n"
    for words, status, message in [
        (cat, 1, '"tas", "time", "x". Use --variable'),
        ((*cat, "--variable", "ta"), 3, 'no "ta"'),
        (("copy", *days, target), 2, "use --concat"),
        (("ls", pattern), 3, "use --concat"),
        (("ls", *days, days[0], "--concat", "time"), 1, "overlap"),
        (("copy", pattern, tmp_path / "days", "--concat", "time", "--overwrite"), 1, "overlaps"),
        (("copy", *days, "--concat", "time", "--overwrite"), 1, days[-1].name),
        (("copy", *days, "--concat", "time", "--overwrite", "--format=zarr3"), 4, days[-1].name),
    ]:
        done = run(*words)
        assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def test_a_copy_resumes_unless_a_file_has_changed(tmp_path, days):
    source = {"driver": "concat", "dimension": "time", "layers": [f"{tmp_path}/days/*.nc"]}
    for name in "a.zarr", "b.zarr":
        parts = step("begin", source, tmp_path / name, chunks="time=1")["parts"]
        step("part", source, tmp_path / name, chunks="time=1", part=parts[0])
    report = ts.copy(source, tmp_path / "a.zarr", chunks="time=1")
    assert report["resumed"] and report["bytes_resumed"]
    assert_same(xr.load_dataset(tmp_path / "a.zarr", engine="zarr"), concatenated(days))
    day(days[0], [0, 1], attrs={"version": 2})
    with pytest.raises(ValueError, match="its source had other chunks"):
        ts.copy(source, tmp_path / "b.zarr", chunks="time=1")


def test_more_files_than_descriptors(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    model = day(tmp_path / "model", [0], time={"units": "days since 1000-01-01"}).read_bytes()
    for year in range(1600, 2300):
        (tmp_path / f"{year}.nc").write_bytes(model.replace(b"1000", b"%d" % year))
    words = "copy", "-q", tmp_path / "*.nc", tmp_path / "all.zarr", "--concat", "time"
    output(*words, preexec_fn=limit)
    with warnings.catch_warnings(action="ignore"):
        data = decoded(tmp_path / "all.zarr")
    assert data.time.dt.year.values.tolist() == list(range(1600, 2300))
    assert (data.tas == [0, 1]).all()
