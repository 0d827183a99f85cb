"""`ts.stats` and `tensorlith stats`, against NumPy and xarray."""

import json
import warnings
from fractions import Fraction

import h5py
import ml_dtypes
import netCDF4
import numpy as np
import pytest
import tensorlith as tl
import xarray as xr
import zarr
from PIL import Image
from terminals import output, run

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
MEASURES = ["count", "min", "max", "mean", "std"]


def stored(path, data, chunks, labels=None, order=None, **options):
    layout = tl.ChunkLayout(chunk_shape=chunks, inner_order=order)
    domain = tl.IndexDomain(shape=data.shape, labels=labels)
    array = tl.create(path, dtype=data.dtype, domain=domain, chunk_layout=layout, **options)
    array.result()[...] = data
    return array.result()


def assert_like_numpy(report, data, axes=None):
    wide = data.astype("f8")
    with warnings.catch_warnings(action="ignore"):
        expected = {
            "count": (~np.isnan(wide)).sum(axes),
            "min": np.nanmin(data, axes),
            "max": np.nanmax(data, axes),
            "mean": np.nanmean(wide, axes),
            "std": np.nanstd(wide, axes),
        }
    scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    for name in set(report["measures"]) - {"histogram"}:
        assert np.shape(report[name]) == expected[name].shape
        if name in ("mean", "std"):
            np.testing.assert_allclose(report[name], expected[name], 1e-10, 1e-13 * scale)
        else:
            np.testing.assert_array_equal(report[name], expected[name])


def assert_histogram_holds_all(report, data, bins=20):
    finite = data[np.isfinite(data)].astype("f8")
    counts, edges = report["histogram"], report["edges"]
    assert len(counts) <= bins
    if not finite.size:
        assert len(counts) == len(edges) == 0
        return
    assert counts.tolist() == np.bincount(np.searchsorted(edges, finite, "right") - 1).tolist()
    assert counts[0] > 0


def random_values(rng, dtype, shape):
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    data = np.asarray(rng.normal(rng.choice([0, 300]), 10, shape)).astype(dtype)
    for special in np.nan, np.inf, -np.inf:
        data[rng.random(shape) < rng.choice([0, 0, 1e-3, 0.3])] = special
    return data


@pytest.mark.parametrize("seed", range(72))
def test_random_arrays(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 5))
    shape = [int(n) for n in np.exp(rng.dirichlet([1] * rank) * rng.uniform(3, 12))]
    data = random_values(rng, np.dtype(DTYPES[seed % len(DTYPES)]), shape)
    chunks = [int(rng.integers(n // 4 + 1, n + 2)) for n in shape]
    array = stored("memory://a", data, chunks, order=rng.permutation(rank).tolist())
    key = tuple(slice(int(rng.integers(0, n // 3 + 1)), None, rng.choice([1, 1, 2])) for n in shape)
    array, data = array[key], data[key]
    memory = rng.choice([None, "1M"])
    whole = tl.stats(array, memory=memory)
    assert_like_numpy(whole, data)
    assert_histogram_holds_all(whole, data)
    for measures in MEASURES, ["min", "max"]:
        axes = rng.choice(rank, rng.integers(1, rank + 1), replace=False).tolist()
        report = tl.stats(array, axes, measures=measures, memory=memory)
        assert_like_numpy(report, data, tuple(axes))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("bins", [7, 200])
def test_histograms_in_a_range(axis, bins):
    data = np.random.default_rng(1).integers(-3, 40, (3, 900, 11)) / 10
    array = stored("memory://a", data, [2, 700, 8])
    whole = tl.stats(array, bins=bins, range=(0.1, 3.6))
    counts, edges = np.histogram(data, bins, (0.1, 3.6))
    np.testing.assert_allclose(whole["edges"], edges, 1e-15)
    assert whole["histogram"].tolist() == np.histogram(data, whole["edges"])[0].tolist()
    assert whole["histogram"].sum() == counts.sum()
    others = [d for d in range(3) if d != axis]
    got = tl.stats(array, others, bins=bins, range=(0.1, 3.6))["histogram"]
    planes = np.moveaxis(data, axis, 0)
    assert got.tolist() == [np.histogram(plane, whole["edges"])[0].tolist() for plane in planes]


@pytest.mark.parametrize(
    "values",
    [[0.0], [5.0] * 9, [-1e-320, 1e300], [-1.7e308, 1.7e308], [np.nan, np.inf], [1, 1 + 2e-16]],
)
def test_histograms_of_extreme_values(values):
    data = np.array(values)
    assert_histogram_holds_all(tl.stats(data, bins=4), data, 4)


def test_bins_do_not_depend_on_the_order():
    data = np.random.default_rng(2).lognormal(0, 2, 300_000) - 3
    reports = [tl.stats(order) for order in (data, np.sort(data), np.sort(data)[::-1])]
    assert_histogram_holds_all(reports[0], data)
    assert len(reports[0]["histogram"]) > 10
    assert len({(*r["histogram"], *r["edges"]) for r in reports}) == 1


@pytest.mark.parametrize("first", [1e9, 0.0])
def test_a_large_offset_costs_no_digits(first):
    data = 1e9 + np.random.default_rng(3).integers(0, 1000, (6000, 300)) / 2**20
    data[0] = first
    exact = [Fraction(value) for value in data[:, 0]]
    mean = sum(exact) / len(exact)
    deviation = float(sum((value - mean) ** 2 for value in exact) / len(exact)) ** 0.5
    array = stored("memory://a", data, [100, 300])
    for report in tl.stats(array, 0, memory="2M"), tl.stats(array[:, :1], 0):
        assert report["mean"][0] == pytest.approx(float(mean), rel=1e-15)
        assert report["std"][0] == pytest.approx(deviation, rel=1e-11)


def test_wide_integers_stay_exact(path):
    data = np.array([[2**63 - 2, -(2**63) + 3], [2**63 - 3, -(2**63) + 2]])
    zarr.create_array(path, data=data, attributes={"missing_value": 2**63 - 2})
    report = tl.stats(path)
    assert (report["count"], report["min"], report["max"]) == (3, -(2**63) + 2, 2**63 - 3)
    assert tl.stats(path, select="0,0")["max"] is None
    report = tl.stats(path, 0, select="0:1")
    assert report["max"].tolist() == [report["missing_value"], -(2**63) + 3]
    assert f"max    {2**63 - 2}\n" in output("stats", path, "--raw")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_narrow_types(dtype):
    data = np.arange(-6, 6).reshape(3, 4).astype(dtype)
    report = tl.stats(data, 1)
    assert report["max"].dtype == dtype
    assert report["max"].astype(int).tolist() == [-3, 1, 5]
    assert report["mean"].tolist() == [-4.5, -0.5, 3.5]


def test_arrays_without_elements():
    report = tl.stats(np.zeros((0, 2), "f4"), 0)
    assert report["count"].tolist() == [0, 0]
    assert np.isnan([report["min"], report["mean"], report["std"]]).all()
    assert tl.stats(np.zeros((0, 2), "i4"), 1)["max"].shape == (0,)
    assert tl.stats(np.zeros((0, 2), "i4"))["min"] is None
    assert tl.stats(np.array(3))["mean"] == 3


def test_a_sparse_array_costs_what_is_stored(path):
    layout = tl.ChunkLayout(chunk_shape=[1, 500, 500])
    shape = [3, 10**8, 10**8 + 1]
    array = tl.create(path, dtype="i2", shape=shape, chunk_layout=layout, fill_value=7).result()
    array[1, 5, 10**8] = -9
    array[1, 10**7, :3] = 100
    totals = []
    report = tl.stats(array, (1, 2), range=(0, 10), bins=1, progress=lambda _, n: totals.append(n))
    each = 10**8 * (10**8 + 1)
    assert report["count"].tolist() == [each] * 3
    assert report["histogram"].tolist() == [[each], [each - 4], [each]]
    assert (report["min"].tolist(), report["max"].tolist()) == ([7, -9, 7], [7, 100, 7])
    assert report["std"] == pytest.approx([0, ((16**2 + 3 * 93**2) / each) ** 0.5, 0])
    assert 0 < totals[-1] <= 4 << 20
    assert tl.stats(array)["histogram"].sum() == 3 * each


@pytest.fixture(params=[2, 3])
def dataset(request, path):
    rng = np.random.default_rng(4)
    values = np.where(rng.random((6, 8, 9)) < 0.2, np.nan, rng.uniform(250, 300, (6, 8, 9)))
    values[:, 0, 0] = values[3:] = np.nan
    encoding = {
        "packed": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 275.0, "_FillValue": -32767},
        "marked": {"dtype": "f4", "_FillValue": 1e20, "chunks": (1, 4, 9)},
        "unsigned": {"dtype": "i1", "_Unsigned": "true", "scale_factor": 1.25, "_FillValue": -1},
    }
    variables = {name: (("time", "lat", "lon"), values, {"units": "K"}) for name in encoding}
    coords = {"lat": np.arange(8.0), "name": ("lat", np.array(list("abcdefgh"), object))}
    with warnings.catch_warnings(action="ignore"):
        xr.Dataset(variables, coords).to_zarr(path, encoding=encoding, zarr_format=request.param)
    return xr.open_zarr(path, chunks=None).load()


def test_packing_and_missing_values_as_xarray_reads_them(path, dataset):
    for along, axes in [(None, None), ("time", 0), (["lon", "time"], (0, 2))]:
        report = tl.stats(path, along)
        arrays = {entry["name"]: entry for entry in report["arrays"]}
        assert [one["name"] for one in report["skipped"]] == ["lat", "name"][not along :]
        for name in dataset.data_vars:
            assert_like_numpy(arrays[name], dataset[name].values, axes)
    assert_like_numpy(tl.stats(dataset["packed"], "lat"), dataset["packed"].values, 1)
    assert_like_numpy(tl.stats(path / "packed", raw=True), zarr.open_array(path / "packed")[...])


def write_netcdf(path, rng, format, days=(0, 1, 2, 3, 4)):
    shape = len(days), 8, 9
    values = np.where(rng.random(shape) < 0.2, np.nan, rng.uniform(250, 300, shape))
    values[:, 0, 0] = np.nan
    packing = {"scale_factor": rng.uniform(0.002, 0.01), "add_offset": rng.uniform(260, 290)}
    encoding = {
        "packed": {"dtype": "i2", "_FillValue": -32767, **packing},
        "marked": {"dtype": "f4", "_FillValue": None, "missing_value": np.float32(1e20)},
        "unsigned": {"dtype": "i1", "_Unsigned": "true", "scale_factor": 1.25, "_FillValue": -1},
    }
    if format == "NETCDF4":
        encoding["packed"] |= {"zlib": True, "chunksizes": (2, 3, 4)}
    variables = {name: (("time", "lat", "lon"), values) for name in encoding}
    with warnings.catch_warnings(action="ignore"):
        xr.Dataset(variables, {"time": list(days)}).to_netcdf(
            path, format=format, engine="netcdf4", encoding=encoding
        )
    return xr.load_dataset(path, engine="netcdf4")


def assert_like_xarray(report, dataset, axes):
    arrays = {entry["name"]: entry for entry in report["arrays"]}
    for name in dataset.data_vars:
        assert_like_numpy(arrays[name], dataset[name].values, axes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_netcdf_files(tmp_path, format, seed):
    dataset = write_netcdf(file := tmp_path / "a.nc", np.random.default_rng(seed), format)
    for along, axes in [(None, None), ("time", 0), (["lon", "lat"], (1, 2))]:
        assert_like_xarray(tl.stats(file, along), dataset, axes)
    for name, array in tl.open_group(file).result().items():
        if name == "time":
            continue
        plane = dataset[name].values[seed]
        report = tl.show(array, tmp_path / "a.png", select=f"time={seed}")
        assert np.nanmin(plane) <= report["range"][0] < report["range"][1] <= np.nanmax(plane)
        alpha = np.asarray(Image.open(tmp_path / "a.png"))[..., 1]
        assert np.array_equal(alpha == 0, np.isnan(plane))


def test_joined_files_whose_packing_differs(tmp_path):
    rng = np.random.default_rng(6)
    parts = [write_netcdf(tmp_path / f"{d}.nc", rng, "NETCDF4", [d, d + 1]) for d in (0, 2, 4)]
    dataset, pattern = xr.concat(parts, "time"), tmp_path / "*.nc"
    assert_like_xarray(tl.stats(tl.open_group(pattern, concat="time").result(), "time"), dataset, 0)
    words = "--concat", "time", "--variable", "packed", "--along", "lat,lon", "--json"
    assert_like_numpy(json.loads(output("stats", pattern, *words)), dataset.packed.values, (1, 2))


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize(("dtype", "marker"), [("f4", -99), ("f4", None), ("i2", None)])
def test_what_netcdf_never_wrote_is_missing(tmp_path, format, dtype, marker):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=format) as file:
        file.createDimension("x", 40)
        variable = file.createVariable("v", dtype, "x", fill_value=marker, chunksizes=[8])
        variable[3:10] = np.arange(7)
        expected = variable[:].astype("f8").filled(np.nan)
    assert_like_numpy(tl.stats(tmp_path / "a.nc")["arrays"][0], expected)
    assert tl.stats(tmp_path / "a.nc", raw=True)["arrays"][0]["count"] == 40


def test_hdf5_files(tmp_path):
    data = np.random.default_rng(7).integers(-5, 50, (20, 30)).astype(">i2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        sparse = file.create_dataset("g/sparse", (40, 30), "i4", chunks=(7, 8), fillvalue=3)
        sparse[:20] = data
        packed = file.create_dataset("packed", data=data, compression="gzip")
        packed.attrs.update(scale_factor=[0.5], missing_value=np.int16([7, 8]), valid_min=0)
        file["words"] = "text"
        expected = {"g/sparse": sparse[...]}
    expected["packed"] = np.where((data < 0) | np.isin(data, [7, 8]), np.nan, data / 2)
    for along in None, 1:
        report = tl.stats(tmp_path / "a.h5", along)
        assert [entry["name"] for entry in report["arrays"]] == list(expected)
        assert [entry["name"] for entry in report["skipped"]] == ["words"]
        for entry in report["arrays"]:
            assert_like_numpy(entry, expected[entry["name"]], along)


def test_the_valid_range(path):
    zarr.create_array(path, data=np.arange(10, dtype="u1"), attributes={"valid_range": [2, 6]})
    assert_like_numpy(tl.stats(path), np.arange(2, 7))


def test_show_unpacks(path, dataset):
    picture = path.parent / "a.png"
    report = tl.show(path / "packed", picture, select="time=0")
    assert 250 <= report["range"][0] < report["range"][1] <= 300
    alpha = np.asarray(Image.open(picture))[..., 1]
    assert np.array_equal(alpha == 0, np.isnan(dataset["packed"][0]))
    assert tl.show(path / "packed", picture, select="time=0", raw=True)["range"][0] == -32767


@pytest.mark.filterwarnings("ignore::tensorlith.ConversionWarning")
@pytest.mark.parametrize("memory", [None, "1M"])
@pytest.mark.parametrize("name", ["top.zarr", "top.npy"])
def test_a_projection(path, memory, name):
    data = np.random.default_rng(5).integers(0, 9999, (4, 700, 600), "u2")
    stored(path, data, [2, 128, 128], ["z", "y", "x"], dimension_units=["5um", "1um", "2um"])
    target = path.parent / name
    options = ["--memory", memory] if memory else []
    done = run("stats", path, "-a", "z", "-m", "max", "-s", "y=30:", "-o", target, *options)
    assert done.stdout == f"{target}: max, 670 x 600\n"
    assert ("names of the dimensions" in done.stderr) == (name == "top.npy")
    top = tl.open(target).result()
    assert np.array_equal(top.read().result(), data[:, 30:].max(0))
    assert top.dtype == tl.uint16
    if name == "top.zarr":
        assert top.domain.labels == ("y", "x")
        assert top.dimension_units == (tl.Unit("1um"), tl.Unit("2um"))
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        tl.stats(path, "z", measures="min", output=target)
    tl.stats(path, "z", measures="min", output=target, overwrite=True, memory=memory)
    assert np.array_equal(tl.open(target).result().read().result(), data.min(0))


def test_several_measures_make_a_group(path, dataset):
    target = path.parent / "summary.zarr"
    tl.stats(path / "packed", "time", range=(250, 300), bins=5, output=target)
    summary = xr.open_zarr(target, chunks=None, consolidated=False)
    assert_like_numpy({"measures": MEASURES, **summary}, dataset["packed"].values, 0)
    assert summary["histogram"].dims == ("lat", "lon", "bin")
    assert summary["histogram"].attrs["edges"] == [250, 260, 270, 280, 290, 300]
    assert summary["mean"].attrs == {"units": "K"}


def test_the_command(path):
    stored(path, np.array([[1, 2, np.nan], [np.inf, 4, 4]], "f4"), [1, 2], ["y", "x"])
    lines = [line.split() for line in output("stats", path, "--bins", "4").splitlines()]
    assert lines[0] == ["count", "5", "of", "6;", "the", "rest", "are", "missing"]
    assert lines[1:5] == [["min", "1"], ["max", "inf"], ["mean", "inf"], ["std", "nan"]]
    assert [line[:3] for line in lines[7:9]] == [["1", "2", "1"], ["2", "3", "1"]]
    lines = [line.split() for line in output("stats", path, "-a", "y", "-m", "min").splitlines()]
    assert lines == [["x", "min"], ["0", "1"], ["1", "2"], ["2", "4"]]
    report = json.loads(output("stats", path, "--along=-1", "--json"))
    assert (report["labels"], report["elements"]) == (["y"], 3)
    assert (report["mean"], report["std"]) == ([1.5, "Infinity"], [0.5, "NaN"])


def test_the_command_on_a_mask(path):
    stored(path, np.array([[True, False], [True, True]]), [1, 2], ["y", "x"])
    assert output("stats", path, "-m", "min,max").split() == ["min", "false", "max", "true"]
    assert output("stats", path, "-a", "y", "-m", "min").split()[2:] == ["0", "true", "1", "false"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-a depth", 'no dimension "depth"'),
        ("-a 3", 'no dimension "3"'),
        ("-m median", "count, min, max, mean, std or histogram"),
        ("-a z -m histogram", "needs a"),
        ("-m max --bins 9", "left out"),
        ("--range 3:1", "cannot be cut"),
        ("--bins 2", "Fewer than 4"),
        ("-a z", "Use --output"),
        ("--overwrite", "need"),
        ("-a z -o {0}/c --overwrite -m max", "overlaps the source"),
        ("-a z -o {0}.out --memory 1M", "Use --measures"),
    ],
)
def test_misuse(path, words, message):
    domain = tl.IndexDomain(shape=[2, 1000, 1000], labels=["z", "y", "x"])
    tl.create(path, dtype="u1", domain=domain).result()
    done = run("stats", path, *words.format(path).split())
    assert done.returncode
    assert message in done.stderr
