"""Jobs read open arrays and views, and the arrays of other libraries."""

import os
import random
import threading

import dask.array
import numpy as np
import pytest
import tensorlith as tl
import xarray
import zarr

DATA = np.arange(24 * 16, dtype="int32").reshape(24, 16)


def stored(path, shape=DATA.shape, chunks=(4, 4), dtype="int32", **options):
    return tl.open(
        {"driver": "zarr3", "kvstore": f"file://{path}/"},
        create=True,
        shape=shape,
        dtype=dtype,
        chunk_layout=tl.ChunkLayout(chunk_shape=chunks),
        **options,
    ).result()


def values(path):
    return tl.open(str(path)).result().read().result()


def computed(function, shape=DATA.shape, chunks=(4, 16)):
    def read(domain, out, parameters):
        out[...] = function(domain.index_exp)

    layout = tl.ChunkLayout(chunk_shape=chunks)
    return tl.virtual_chunked(read, dtype="int32", shape=shape, chunk_layout=layout)


class Sliced:
    """Like a dataset of h5py's: it can only be sliced."""

    def __init__(self, data, chunks):
        self.data, self.chunks, self.sizes = data, chunks, []
        self.shape, self.dtype = data.shape, data.dtype
        self.attrs = {"gain": np.float32(2), "reference": object()}
        self.dims = ("y", "x")

    def __getitem__(self, key):
        self.sizes.append(self.data[key].size)
        return self.data[key]


@pytest.mark.parametrize(
    "data",
    [
        DATA,
        DATA.T[::-1],
        DATA.astype(">f8"),
        DATA.astype("M8[s]"),
        DATA[:0],
        np.array(5),
        np.array(["a", "bcd"]),
        np.array(["a", "bcd"], object),
    ],
)
def test_numpy_arrays_are_copied_and_compared(tmp_path, data):
    tl.copy(data, tmp_path / "a.zarr")
    assert values(tmp_path / "a.zarr").tolist() == data.tolist()
    assert tl.diff(data, tmp_path / "a.zarr")["equal"]


def test_a_sliced_object_is_read_by_chunks_and_keeps_its_metadata(tmp_path):
    source = Sliced(DATA, (6, 8))
    with pytest.warns(tl.ConversionWarning, match='"reference" is no JSON'):
        tl.copy(source, tmp_path / "a.zarr")
    copy = tl.open(str(tmp_path / "a.zarr")).result()
    assert source.sizes == [48] * 8
    assert (copy.domain.labels, dict(copy.attrs)) == (("y", "x"), {"gain": 2})
    assert copy.chunk_layout.read_chunk.shape == (6, 8)
    assert np.array_equal(copy.read().result(), DATA)


@pytest.mark.parametrize("engine", ["zarr", "tensorlith"])
def test_a_lazy_variable_is_read_by_chunks_rather_than_shards(tmp_path, engine):
    encoding = {"v": {"chunks": (8, 4), "shards": (24, 8)}}
    data = xarray.Dataset({"v": (("y", "x"), DATA)})
    data.to_zarr(tmp_path / "z", encoding=encoding, consolidated=False)
    lazy = xarray.open_dataset(tmp_path / "z", engine=engine, consolidated=False)
    tl.copy(lazy.v.T, tmp_path / "copy.zarr")
    copy = zarr.open_array(tmp_path / "copy.zarr")
    assert copy.chunks == (4, 8)
    assert np.array_equal(copy[...], DATA.T)


def test_zarr_dask_and_xarray(tmp_path):
    theirs = zarr.create_array(
        tmp_path / "z", data=DATA, chunks=(8, 4), dimension_names=("y", "x"), attributes={"a": 1}
    )
    lazy = dask.array.from_array(DATA, (8, 4))
    labelled = xarray.DataArray(lazy, dims=("y", "x"), attrs={"a": 1})
    for i, source in enumerate((theirs, labelled, lazy)):
        tl.copy(source, tmp_path / f"{i}.zarr")
        copy = zarr.open_array(tmp_path / f"{i}.zarr")
        assert np.array_equal(copy[...], DATA)
        assert copy.chunks == (8, 4)
        if source is not lazy:
            assert (copy.metadata.dimension_names, dict(copy.attrs)) == (("y", "x"), {"a": 1})
    assert tl.pyramid(labelled, tmp_path / "p.zarr", levels=2)["levels"][1]["shape"] == [12, 8]
    with pytest.raises(ValueError, match="source"):
        tl.copy(theirs, tmp_path / "z", overwrite=True)


def dataset():
    days = np.arange("2020-02-27", 24, dtype="M8[D]").astype("M8[ns]")
    return xarray.Dataset(
        {
            "count": (("time", "x"), DATA, {"units": "1"}),
            "heat": (("time", "x"), dask.array.from_array(np.where(DATA, DATA, np.nan), (8, 4))),
            "gain": 2.5,
        },
        {"time": days, "name": ("x", list("abcdefghijklmnop")), "pole": ("p", [0, 1])},
        {"title": "weather"},
    )


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("format", ["zarr2", "zarr3"])
def test_an_xarray_dataset_is_a_group(tmp_path, format):
    tl.copy(dataset(), tmp_path / "a", format=format)
    copy = xarray.open_zarr(tmp_path / "a", consolidated=False)
    xarray.testing.assert_identical(copy, dataset())
    assert copy.heat.encoding["chunks"] == (8, 4)
    assert tl.diff(dataset(), tmp_path / "a")["equal"]
    report = tl.diff(copy, dataset().drop_vars("gain").assign(count=dataset()["count"] * 2))
    assert report["only_in_a"] == ["gain"]
    assert [one["name"] for one in report["arrays"] if not one["equal"]] == ["count"]
    tl.copy(copy, tmp_path / "b", select="x=2:5")
    part = xarray.open_zarr(tmp_path / "b", consolidated=False)
    xarray.testing.assert_identical(part, dataset().isel(x=slice(2, 5)))
    with pytest.raises(ValueError, match="overlaps the source"):
        tl.copy(copy, tmp_path / "a", overwrite=True)


def test_an_xarray_tree_keeps_its_levels(tmp_path):
    leaf = xarray.Dataset({"a": ("x", [1.5, 2])}, attrs={"level": 2})
    nodes = {"/": xarray.Dataset(coords={"x": [10, 20]}), "/one/two": leaf, "/z": None}
    tree = xarray.DataTree.from_dict(nodes)
    tl.copy(tree, tmp_path / "a.zarr")
    copy = xarray.open_datatree(tmp_path / "a.zarr", engine="zarr", consolidated=False)
    xarray.testing.assert_identical(copy, tree)
    with pytest.raises(ValueError, match=r'"a/b".*cannot be the name'):
        tl.copy(leaf.rename(a="a/b"), tmp_path / "b.zarr")
    with pytest.raises(TypeError, match='In the member "a"'):
        tl.copy(xarray.Dataset({"a": ("x", [{}, {}])}), tmp_path / "b.zarr")


@pytest.mark.parametrize(("version", "format"), [(2, "zarr3"), (3, "zarr2")])
def test_a_zarr_group_keeps_its_missing_values(tmp_path, version, format):
    data = xarray.Dataset({"v": ("x", [0, np.nan, 1.5]), "n": ("x", [0, 1, 2])}, attrs={"a": [1]})
    packing = {"v": {"dtype": "float32", "_FillValue": -9, "scale_factor": 0.5}}
    data.to_zarr(tmp_path / "z", zarr_format=version, encoding=packing, consolidated=False)
    theirs = zarr.open_group(tmp_path / "z")
    theirs.create_group("inner", attributes={"b": 2})
    tl.copy(theirs, tmp_path / "a", format=format)
    xarray.testing.assert_identical(xarray.open_zarr(tmp_path / "a", consolidated=False), data)
    assert dict(zarr.open_group(tmp_path / "a")["inner"].attrs) == {"b": 2}
    assert tl.verify(theirs)["arrays"] == 2
    with pytest.raises(ValueError, match="overlaps the source"):
        tl.copy(theirs, tmp_path / "z/inner/copy")


def test_an_image_in_a_zarr_group_is_shown_and_built_again(tmp_path):
    tl.pyramid(DATA, tmp_path / "p", axes="yx", levels=2, voxel_size=["3nm", "4nm"])
    image = zarr.open_group(tmp_path / "p")
    assert tl.pyramid(image, tmp_path / "q", levels=2)["levels"][1]["scale"] == [6, 8]
    assert tl.diff(image, tmp_path / "q")["equal"]
    assert tl.show(image, tmp_path / "a.png")["height"] == 24
    tl.copy(image, tmp_path / "r", format="zarr2")
    assert zarr.open_group(tmp_path / "r").attrs["multiscales"][0]["version"] == "0.4"
    for job in tl.show, tl.pyramid:
        with pytest.raises(ValueError, match="The source is a group"):
            job(dataset(), tmp_path / ("b.png" if job is tl.show else "b"))
    with pytest.raises(ValueError, match="Only a stored group"):
        tl.verify(dataset())


def test_an_hdf5_file_is_a_group(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["title"] = "scan"
        file["x"] = np.arange(16.0)
        file["x"].make_scale()
        raw = file.create_dataset("raw", data=DATA, chunks=(6, 8))
        raw.dims[0].label, raw.attrs["gain"] = "y", np.float32(2)
        raw.dims[1].attach_scale(file["x"])
        file["notes/names"] = ["a", "é"]
        file["notes/up"], file["broken"] = file["/"], h5py.SoftLink("/nowhere")
        with pytest.warns(tl.ConversionWarning, match='"up" leads to a group|"broken" is no group'):
            assert len(tl.copy(file, tmp_path / "a.zarr")["warnings"]) == 2
        assert tl.diff(file, tmp_path / "a.zarr")["equal"]
    expected = xarray.Dataset(
        {"raw": (("y", "x"), DATA, {"gain": 2})}, {"x": np.arange(16.0)}, {"title": "scan"}
    )
    copy = xarray.open_zarr(tmp_path / "a.zarr", consolidated=False)
    xarray.testing.assert_identical(copy, expected)
    assert copy.raw.encoding["chunks"] == (6, 8)
    assert zarr.open_group(tmp_path / "a.zarr")["notes/names"][:].tolist() == ["a", "é"]


def test_the_records_of_netcdf_are_left_out(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.attrs["_NCProperties"] = np.bytes_("version=2")
        file["x"], file["v"] = np.zeros(3, "f4"), np.array([2, -9, 5], "i2")
        file["x"].make_scale("This is a netCDF dimension but not a netCDF variable.         3")
        file["v"].dims[0].attach_scale(file["x"])
        file["v"].attrs.update(_FillValue=np.int16([-9]), scale_factor=[0.5], _Netcdf4Dimid=0)
        tl.copy(file, tmp_path / "a.zarr")
    copy = xarray.open_zarr(tmp_path / "a.zarr", consolidated=False)
    xarray.testing.assert_identical(copy, xarray.Dataset({"v": ("x", [1, np.nan, 2.5])}))


def test_values_are_not_changed_silently(tmp_path):
    with pytest.raises(TypeError, match="Masked"):
        tl.copy(np.ma.masked_equal(DATA, 3), tmp_path / "a.zarr")
    with pytest.raises(ValueError, match="OUT_OF_RANGE"):
        tl.copy(DATA, tmp_path / "b.zarr", dtype="uint8")


def test_a_copy_from_functions_starts_again(tmp_path):
    def failing(key):
        if key[0].start == 20:
            raise KeyError("late")
        return 7

    with pytest.raises(KeyError, match="late"):
        tl.copy(computed(failing), tmp_path / "a.zarr")
    assert not tl.copy(computed(DATA.__getitem__), tmp_path / "a.zarr")["resumed"]
    assert np.array_equal(values(tmp_path / "a.zarr"), DATA)


@pytest.mark.parametrize("as_spec", [False, True])
def test_a_stored_layer_beside_functions_is_held_to_one_version(tmp_path, as_spec):
    layer, lock = stored(tmp_path / "s"), threading.Lock()
    layer[...] = DATA
    joined = tl.stack([layer.spec() if as_spec else layer, computed(DATA.__getitem__)])
    view = tl.downsample(joined.astype("int64"), [1, 1, 2], "stride")[:, 2:]
    tl.copy(view, tmp_path / "a.zarr")
    assert np.array_equal(values(tmp_path / "a.zarr"), np.stack([DATA, DATA])[:, 2:, ::2])
    with pytest.raises(ValueError, match="source"):
        tl.copy(view, tmp_path / "s", overwrite=True)

    def writing(key):
        with lock:
            layer[...] = layer.read().result() + 1
        return 0

    rows = [layer.spec() if as_spec else layer, computed(writing)] * 2
    serial = tl.Context({"memory_limit": {"total_bytes_limit": 1 << 16}})
    with pytest.raises(ValueError, match="source changed"):
        tl.copy(tl.stack(rows), tmp_path / "b.zarr", chunks=(1, 24, 16), context=serial)
    layer[...] = 1
    assert (layer.read().result() == 1).all()


def test_a_job_does_not_read_the_callers_cache(tmp_path):
    stored(tmp_path / "s")[...] = 1
    spec = {"driver": "zarr3", "kvstore": f"file://{tmp_path}/s/", "recheck_cached_data": False}
    cached = tl.open(spec, context=tl.Context({"cache_pool": {"total_bytes_limit": 1 << 20}}))
    cached.result()[:4].read().result()
    tl.open(str(tmp_path / "s")).result()[...] = 2
    tl.copy(cached.result().astype("int64"), tmp_path / "a.zarr")
    assert (values(tmp_path / "a.zarr") == 2).all()


@pytest.mark.parametrize("service", ["gcs"], indirect=True)
@pytest.mark.parametrize("job", [tl.copy, tl.pyramid])
def test_functions_do_not_replace_a_target_that_is_deleted_first(service, job):
    target = {"driver": "zarr3", "kvstore": service.spec()}
    tl.copy(DATA, target)
    old = tl.open(target).result()
    source = computed(lambda key: old[key].read().result())
    with pytest.raises(ValueError, match="would be deleted before"):
        job(source, target, overwrite=True)
    assert np.array_equal(old.read().result(), DATA)


def test_show_takes_memory(tmp_path):
    report = tl.show(DATA, tmp_path / "a.png", range=(0, 400))
    assert (report["height"], report["width"]) == DATA.shape
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_views_of_a_huge_sparse_array_cost_what_is_stored(tmp_path):
    base = stored(tmp_path / "s", [100_000] * 3, [16] * 3, "uint8")
    base[:20, :20, :20] = 3
    views = [
        base.astype("float32"),
        tl.downsample(base, [2, 2, 2], "mean"),
        tl.concat([base, base], 0),
    ]
    for i, view in enumerate(views):
        target = tmp_path / f"{i}.zarr"
        assert tl.copy(view, target, chunks=16)["bytes_converted"] < 1 << 20
        assert tl.open(str(target)).result()[9, 9, 9].read().result() == 3
        assert tl.diff(view, target)["equal"]
    tl.pyramid(views[0], tmp_path / "p.zarr", axes="zyx", levels=2)
    assert tl.open(str(tmp_path / "p.zarr/1")).result()[9, 9, 9].read().result() == 3


@pytest.mark.parametrize("seed", range(16))
def test_sparse_views_are_copied_exactly(tmp_path, seed):
    rng = random.Random(seed)

    def view(depth):
        if not depth:
            path = tmp_path / f"s{len(os.listdir(tmp_path))}"
            fill = rng.choice([0, 0, 0, 0.1, 2, np.nan])
            array = stored(path, (40, 40), (5, 4), "float32", fill_value=fill)
            for _ in range(2):
                array[rng.randrange(40), rng.randrange(40)] = 100
            return array
        base = view(depth - 1).translate_to[rng.randrange(-9, 9)]
        kind = rng.randrange(4)
        if kind == 0:
            return base.astype("float64").astype("float32")
        if kind == 1:
            return tl.downsample(base, [2, 3], rng.choice(["mean", "max", "stride", "median"]))
        if kind == 2:
            return base.T[:: rng.choice([-1, 2])]
        other = view(0).translate_to[base.origin[0] + 3, base.origin[1]]
        return tl.overlay([base, other[: base.origin[0] + 13]])[base.domain]

    source = view(rng.randint(1, 3))
    wanted = source.read().result()
    tl.copy(source, tmp_path / "a.zarr", chunks=3)
    assert np.array_equal(values(tmp_path / "a.zarr"), wanted, equal_nan=True)
    report = tl.diff(source, np.zeros_like(wanted))
    assert report["arrays"][0]["different"] == np.count_nonzero(wanted)


def test_jobs_finish_under_the_smallest_limits(tmp_path):
    tight = {"data_copy_concurrency": {"limit": 1}, "memory_limit": {"total_bytes_limit": 1 << 16}}
    context = tl.Context(tight)
    tl.copy(DATA, tmp_path / "a.zarr", chunks=8, context=context)
    array = tl.open(tmp_path / "a.zarr", context=context).result()
    source = computed(lambda key: array[key].read().result())
    tl.copy(source, tmp_path / "b.zarr", context=context)
    tl.pyramid(source, tmp_path / "p.zarr", axes="yx", context=context)
    assert tl.verify(array)["ok"]
    assert tl.diff(source, tmp_path / "b.zarr", context=context)["equal"]
    tl.save({"w": DATA}, tmp_path / "model", context=context)
    assert np.array_equal(tl.load(tmp_path / "model", context=context)["w"], DATA)
