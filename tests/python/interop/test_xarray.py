"""The xarray engine gives what xarray's own Zarr engine gives."""

import asyncio
import json
import pickle

import numpy as np
import pytest
import tensorlith as tl
import tensorlith.xarray
import xarray as xr
import zarr
from sites import Site
from support import ramp, run_python, spec_at

pytestmark = pytest.mark.filterwarnings(
    "ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.UnstableSpecificationWarning"
)


def ours(path, **options):
    return xr.open_dataset(path, engine="tensorlith", **options)


def weather():
    values = np.random.default_rng(0).normal(280, 9, (6, 4, 5))
    values[1, 2] = np.nan
    days = np.arange("2020-02-27", 6, dtype="M8[D]").astype("M8[ns]")
    cube = "time", "y", "x"
    data = xr.Dataset(
        {
            "heat": (cube, values.astype("f4"), {"units": "K", "range": [1, 2.5]}),
            "packed": (cube, values),
            "marked": (cube, values),
            "count": (("y", "x"), ramp(4, 5) - 1),
            "wet": ("time", np.arange(6) % 2 == 0),
            "wave": ("x", np.arange(5) * (1 + 2j)),
            "lag": ("time", days - days[0]),
            "seen": ("time", np.where(np.arange(6) == 2, np.datetime64("NaT", "ns"), days)),
            "note": ("y", np.array(["", "Kyōto", "a", "b" * 70], object)),
            "code": ("y", np.array([b"ab", b"", b"c", b"def"])),
            "chars": ("y", np.array([b"ab", b"", b"c", b"def"])),
            "height": ((), 2.0),
            "title": ((), "scalar"),
            "nothing": (("empty", "x"), np.zeros((0, 5))),
        },
        {"time": days, "y": list("abcd"), "x": np.arange(5.0), "area": (("y", "x"), ramp(4, 5))},
        {"history": "made", "nested": {"a": [1, None]}, "_NCProperties": "hidden"},
    )
    data.heat.encoding = {"chunks": (2, 3, 2)}
    data.packed.encoding = {
        "dtype": "i2",
        "scale_factor": 0.01,
        "add_offset": 280,
        "_FillValue": -9,
    }
    data.marked.encoding = {"_FillValue": -1e30}
    data.wave.encoding = {"_FillValue": 1 + 2j}
    data.chars.encoding = {"dtype": "S1"}
    return data


@pytest.fixture(scope="module", params=[2, 3])
def stored(request, tmp_path_factory):
    path, data = tmp_path_factory.mktemp("xarray") / "weather.zarr", weather()
    if request.param == 3:
        data.marked.encoding |= {"chunks": (1, 2, 5), "shards": (3, 4, 5)}
    data.to_zarr(path, zarr_format=request.param)
    return path


def assert_same(got, expected):
    xr.testing.assert_identical(got, expected)
    for name, variable in expected.variables.items():
        mine = got.variables[name]
        assert (mine.dtype, mine.values.dtype) == (variable.dtype, variable.values.dtype), name
        assert mine.chunks == variable.chunks, name
        for what in "attrs", "encoding":
            a, b = (dict(getattr(v, what)) for v in (mine, variable))
            for key in "compressors", "filters", "serializer":
                a.pop(key, None), b.pop(key, None)
            assert a.pop("dtype", None) == b.pop("dtype", None), name
            assert repr(sorted(a.items())) == repr(sorted(b.items())), name


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"decode_cf": False},
        {"mask_and_scale": False, "decode_times": False, "drop_variables": ["heat", "area"]},
        {"chunks": {}, "drop_variables": "lag", "consolidated": False},
    ],
)
def test_a_dataset_is_what_open_zarr_gives(stored, options):
    got, expected = ours(stored, **options), xr.open_zarr(stored, **{"chunks": None} | options)
    encoding = expected.marked.encoding
    if encoding["shards"] not in (None, tuple(encoding["preferred_chunks"].values())):
        # Older releases of xarray prefer the chunks inside a shard.
        xr.testing.assert_identical(got.marked, expected.marked)
        got, expected = got.drop_vars("marked"), expected.drop_vars("marked")
    assert_same(got, expected)


def test_writing_it_again_keeps_chunks_and_codecs(stored, tmp_path):
    version, key = (3, "zarr.json") if (stored / "zarr.json").exists() else (2, ".zarray")
    names, written = ["heat", "marked", "packed", "note" if version == 3 else "code"], []
    for engine in "tensorlith", "zarr":
        copy = tmp_path / engine
        xr.open_dataset(stored, engine=engine)[names].to_zarr(copy, zarr_format=version)
        written.append([json.loads((copy / name / key).read_text()) for name in names])
    assert written[0] == written[1]


def test_indexing(stored):
    lazy, loaded = ours(stored, cache=False), ours(stored).load()
    points = {"dims": "point"}
    for key in (
        {"time": -1, "y": 2, "x": 0},
        {"time": slice(None, None, -2), "x": slice(3, 99)},
        {"time": slice(4, 2)},
        {"time": [5, 0, 0, -2], "x": [4, 1], "y": 1},
        {"y": [True, False, True, True], "x": np.array([], int)},
        {"time": xr.DataArray([5, -6, 1], **points), "x": xr.DataArray([0, 4, 0], **points)},
        {"y": xr.DataArray([[0, 3], [2, 2]], dims=["a", "b"]), "time": slice(1, 4)},
    ):
        xr.testing.assert_identical(lazy.isel(key), loaded.isel(key))
    xr.testing.assert_identical(lazy.heat.T[::-1, [2, 0]], loaded.heat.T[::-1, [2, 0]])
    xr.testing.assert_identical(
        asyncio.run(lazy.isel(x=[3, 1]).load_async()), loaded.isel(x=[3, 1])
    )
    with pytest.raises(IndexError):
        lazy.packed.variable[6].load()


def test_a_slice_of_a_transposed_variable_is_read_as_a_box(stored, monkeypatch):
    lazy, loaded = ours(stored, cache=False).heat.variable, ours(stored).heat.variable.load()
    sizes, select = [], tl.xarray.select

    def counting(store, terms, mode):
        sizes.append([np.size(term) for term in terms])
        return select(store, terms, mode)

    monkeypatch.setattr(tl.xarray, "select", counting)
    xr.testing.assert_identical(lazy.T[:3, 1:], loaded.T[:3, 1:])
    assert sizes == [[6, 3, 3]]
    for key in np.s_[[2, 2, 2]], np.s_[[1, 3, 1], 0], np.s_[:0]:
        xr.testing.assert_identical(lazy.T[key], loaded.T[key])


def test_it_is_lazy_and_so_is_its_pickle(stored, serve):
    site = Site(stored, serve)
    data = ours(site.url)
    assert not [r for r in site.server.log if "heat" in r.path or "packed" in r.path]
    site.new_requests()
    copies = [pickle.loads(pickle.dumps(data.copy(deep=True))) for _ in range(3)]
    assert site.new_requests() == 0
    for copy, requests in zip(copies, [2, 1, 1], strict=True):
        np.testing.assert_array_equal(copy.heat[0, :3, :2], weather().heat[0, :3, :2])
        assert site.new_requests() == requests


@pytest.mark.parametrize("version", [2, 3])
def test_trees_and_groups(path, version):
    leaf = xr.Dataset({"a": ("x", [1.5, 2])}, attrs={"level": 2})
    nodes = {
        "/": xr.Dataset(coords={"x": [10, 20]}),
        "/one": leaf + 1,
        "/one/two": leaf,
        "/z": None,
    }
    xr.DataTree.from_dict(nodes).to_zarr(path, zarr_format=version)
    for options in {}, {"group": "one"}, {"group": "/one/two", "chunks": {}}, {"group": "/"}:
        for open_as in xr.open_datatree, xr.open_dataset:
            got, expected = (open_as(path, engine=e, **options) for e in ("tensorlith", "zarr"))
            xr.testing.assert_identical(got, expected)
        got, expected = (xr.open_groups(path, engine=e, **options) for e in ("tensorlith", "zarr"))
        assert got.keys() == expected.keys()
    with pytest.raises(KeyError, match="no group 'three'"):
        ours(path, group="three")


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
@pytest.mark.parametrize("version", [2, 3])
def test_arrays_that_xarray_did_not_write(path, version):
    group = zarr.open_group(path, zarr_format=version)
    for name, dtype, fill in (
        ("a", ">i4", 7),
        ("b", "M8[s]", None),
        ("c", "U3", "no"),
        ("d", "f2", 0),
    ):
        dims = ["x", "x" if name == "a" else "y"]
        where = {"dimension_names": dims} if version == 3 else {}
        array = group.create_array(name, shape=(2, 2), dtype=dtype, fill_value=fill, **where)
        array[0] = np.array([1, 7]).astype(dtype)
        if version == 2:
            array.attrs["_ARRAY_DIMENSIONS"] = dims
    xr.testing.assert_identical(ours(path), xr.open_zarr(path, chunks=None, consolidated=False))


@pytest.mark.parametrize("version", [2, 3])
def test_the_options_of_open_zarr(path, version):
    group = zarr.open_group(path, zarr_format=version)
    where = (
        {"dimension_names": ["x"]} if version == 3 else {"attributes": {"_ARRAY_DIMENSIONS": ["x"]}}
    )
    group.create_array("a", shape=(2,), dtype="f4", fill_value=7, **where)[0] = 1
    for masks, last in (True, np.nan), (False, 7):
        got = ours(path, zarr_format=version, use_zarr_fill_value_as_mask=masks, storage_options={})
        np.testing.assert_array_equal(got.a, [1, last])
    with pytest.raises(ValueError, match="holds a group for"):
        ours(path, zarr_format=5 - version)
    xr.testing.assert_identical(ours(path, storage_options={"auto_mkdir": True}), ours(path))


def test_dimensions_that_netcdf_names(path):
    group = zarr.open_group(path, zarr_format=2)
    for name in "old", "new":
        group.create_array(name, data=ramp(2, 3))
    group["new"].attrs["_nczarr_array"] = {"dimension_references": ["/y", "/inner/x"]}
    metadata = json.loads((path / "old/.zarray").read_text())
    metadata["_NCZARR_ARRAY"] = {"dimrefs": ["/y", "/x"]}
    (path / "old/.zarray").write_text(json.dumps(metadata))
    assert [(v.dims, v.attrs) for v in ours(path).values()] == [(("y", "x"), {})] * 2


def test_the_zero_of_an_array_without_names_is_a_value(tmp_path):
    root = zarr.create_group(tmp_path, zarr_format=2)
    for name, attributes in ("bare", {}), ("named", {"_ARRAY_DIMENSIONS": ["x"]}):
        root.create_array(name, data=np.arange(3), fill_value=0, attributes=attributes)
    data = ours(tmp_path)
    np.testing.assert_array_equal(data.bare, [0, 1, 2])
    np.testing.assert_array_equal(data.named, [np.nan, 1, 2])
    masked = ours(tmp_path, use_zarr_fill_value_as_mask=True)
    np.testing.assert_array_equal(masked.bare, [np.nan, 1, 2])


# That engine, where installed, takes any mapping for a Zarr store and raises instead of declining.
@pytest.mark.filterwarnings("ignore:'h5netcdf' fails while guessing")
@pytest.mark.filterwarnings("ignore:.scipy. fails while guessing")  # It does for any mapping.
def test_other_formats_and_single_arrays(tmp_path):
    group = tl.open_group(tmp_path / "g.n5", create=True, driver="n5").result()
    domain = tl.IndexDomain(shape=[3, 4], labels=["y", "x"])
    group.create_array("named", dtype="uint16", domain=domain, attrs={"a": 1})[...] = ramp(3, 4)
    group.create_array("bare", dtype="uint8", shape=[2])
    for source in tmp_path / "g.n5", group:
        data = xr.open_dataset(source)
        assert (data.named.dims, data.bare.dims) == (("y", "x"), ("bare_dim_0",))
        assert data.named.attrs["a"] == 1
    np.save(tmp_path / "a.npy", ramp(3, 4))
    expected = xr.DataArray(ramp(3, 4))
    xr.testing.assert_identical(
        xr.open_dataarray(tmp_path / "a.npy", engine="tensorlith"), expected
    )
    domain = tl.IndexDomain(shape=[3, 3], labels=["y", "x"])
    square = tl.create(tmp_path / "s.zarr", dtype="uint16", domain=domain).result()
    square[...] = ramp(3, 3)
    view = xr.open_dataarray(square.T[1:])
    xr.testing.assert_identical(view, xr.DataArray(ramp(3, 3).T[1:], dims=["x", "y"]))


def test_uneven_chunks_become_dask_chunks(path):
    shapes = {"kind": "inline", "chunk_shapes": [[3, [2, 2], 9], 4]}
    metadata = {"chunk_grid": {"name": "rectilinear", "configuration": shapes}}
    tl.create(spec_at(path, metadata=metadata), dtype="uint8", shape=[10, 6]).result()
    assert xr.open_dataarray(path, engine="tensorlith", chunks={}).chunks == ((3, 2, 2, 3), (4, 2))


def test_errors_say_what_to_do(path):
    with pytest.raises(FileNotFoundError, match=r"a\.zarr"):
        ours(path)
    xr.Dataset({"good": ("x", [1]), "bad": ("x", [2])}).to_zarr(path, consolidated=False)
    metadata = path / "bad/zarr.json"
    metadata.write_text(metadata.read_text().replace("zstd", "unheard-of"))
    with pytest.raises(ValueError, match=r"(?s)unheard-of.*drop_variables='bad'"):
        ours(path)
    assert list(ours(path, drop_variables="bad")) == ["good"]


def test_it_needs_no_zarr_python_and_is_imported_on_demand(path):
    xr.Dataset({"a": ("x", [1.0, np.nan])}).to_zarr(path)
    assert not xr.backends.list_engines()["tensorlith"].guess_can_open(path)
    done = run_python(
        """
        import sys, tensorlith
        assert not {"xarray", "dask", "apache_beam", "torch", "jax"} & set(sys.modules)
        sys.modules.update(zarr=None, numcodecs=None, dask=None)
        import xarray
        print(xarray.open_dataset(sys.argv[1]).a.values)
        """,
        path,
    )
    assert done.stdout == "[ 1. nan]\n", done.stderr
