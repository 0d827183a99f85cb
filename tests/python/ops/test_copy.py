"""What a copy makes, and what it refuses."""

import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import tensorlith as tl
import tensorstore as ts
import xarray as xr
import zarr
from copies import contents, copy, theirs
from support import assert_same_bits, create, files, ramp, spec_at

pytestmark = pytest.mark.filterwarnings("ignore::tensorlith.ConversionWarning")


@pytest.fixture
def scan(tmp_path):
    domain = tl.IndexDomain(shape=[12, 20, 30], labels=["z", "y", "x"])
    more = {"domain": domain, "dimension_units": ["40nm", "4nm", "4nm"], "fill_value": 7}
    array = create(tmp_path / "scan", [12, 20, 30], [4, 8, 8], **more)
    array.write(ramp(12, 20, 30)).result()
    array.attrs["stain"] = "dapi"
    return tmp_path / "scan"


def test_n5_to_sharded_zarr_to_a_pyramid_to_a_volume(tmp_path, scan):
    copy(scan, tmp_path / "a.n5")
    report = copy(tmp_path / "a.n5", tmp_path / "b.zarr", chunks="4,4,8", shards="z=8,y=16,x=16")
    made = zarr.open_array(tmp_path / "b.zarr")
    assert (made.chunks, made.shards) == ((4, 4, 8), (8, 16, 16))
    assert report["arrays"][0]["shards"] == [8, 16, 16]
    assert [codec.to_dict()["name"] for codec in made.compressors] == ["blosc", "crc32c"]
    assert (made.metadata.dimension_names, made.attrs["stain"]) == (("z", "y", "x"), "dapi")
    assert_same_bits(made[...], ramp(12, 20, 30))
    assert_same_bits(tl.open(report["arrays"][0]["spec"]).result().np[...], made[...])

    tl.pyramid(tmp_path / "b.zarr", tmp_path / "c.zarr", levels=3)
    (warning,) = copy(tmp_path / "c.zarr", tmp_path / "d.precomputed")["warnings"]
    assert warning.endswith('no place for the attribute "stain"')
    image = zarr.open_group(tmp_path / "c.zarr")
    for index, level in enumerate(image.attrs["ome"]["multiscales"][0]["datasets"]):
        scale = theirs(tmp_path / "d.precomputed", scale_index=index)
        assert_same_bits(scale.read().result(), image[level["path"]][...].T[..., None])
        assert scale.domain.origin == (0, 0, 0, 0)
    assert index == 2
    assert theirs(tmp_path / "d.precomputed").dimension_units[:3] == tuple(
        map(ts.Unit, ["4nm", "4nm", "40nm"])
    )

    copy(tmp_path / "d.precomputed", tmp_path / "e")
    assert contents(tmp_path / "e") == contents(tmp_path / "d.precomputed")
    copy(tmp_path / "e", tmp_path / "f.zarr")
    assert len(zarr.open_group(tmp_path / "f.zarr")) == 3


def test_an_image_changes_its_version_with_its_format(tmp_path, scan):
    models = pytest.importorskip("ome_zarr_models")
    tl.pyramid(scan, tmp_path / "5", levels=2)
    copy(tmp_path / "5", tmp_path / "4", format="zarr2")
    copy(tmp_path / "4", tmp_path / "again", format="zarr3")
    assert models.open_ome_zarr(zarr.open_group(tmp_path / "4")).ome_zarr_version == "0.4"
    assert models.open_ome_zarr(zarr.open_group(tmp_path / "again")).ome_zarr_version == "0.5"
    assert zarr.open_group(tmp_path / "again").attrs == zarr.open_group(tmp_path / "5").attrs
    copy(tmp_path / "5", tmp_path / "part", select="x=0:4")
    assert [zarr.open_array(tmp_path / f"part/{level}").shape[2] for level in "01"] == [4, 2]


def test_a_translation_becomes_a_voxel_offset(tmp_path):
    axes = [{"name": "t"}, *({"name": n, "unit": "micrometer"} for n in "yx")]
    steps = [{"scale": [1, 0.5, 0.5]}, {"translation": [0, 5, 1.1]}]
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
    group = zarr.create_group(tmp_path / "a", attributes={"multiscales": [image]}, zarr_format=2)
    group.create_array("0", data=ramp(1, 4, 6))
    group.create_array("extra", data=ramp(2))
    warnings = copy(tmp_path / "a", tmp_path / "b.precomputed")["warnings"]
    made = theirs(tmp_path / "b.precomputed")
    assert (made.domain.origin, made.dimension_units[0]) == ((2, 10, 0, 0), ts.Unit("500nm"))
    assert_same_bits(made.read().result()[:, :, 0, 0], ramp(4, 6).T)
    assert ["rounded" in warnings[0], "left out" in warnings[1], len(warnings)] == [True, True, 2]


def climate():
    rain = np.arange(24, dtype="float32").reshape(4, 2, 3)
    rain[0, 0] = np.nan
    dims = ("time", "y", "x")
    variables = {
        "rain": (dims, rain, {"units": "mm"}),
        "packed": (dims, rain / 2),
        "marked": (dims, rain),
        "count": (dims, np.arange(24).reshape(4, 2, 3) // 12),
        "wet": ("time", [True, False, True, False]),
        "site": ("y", ["north", ""]),
        "height": ((), 2.5),
        "wave": ("time", [1j, np.nan, 0, 3]),
    }
    times = np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype("M8[ns]")
    data = xr.Dataset(variables, {"time": times, "x": [0, 1, 2]}, {"title": "t"})
    data.packed.encoding = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    data.wave.encoding = {"_FillValue": -9 + 2j}
    data.marked.encoding = {"_FillValue": -999.0, "chunks": (1, 1, 3)}
    return data


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(("version", "suffix"), [(2, ""), (3, ""), (3, ".zip")])
def test_xarray_reads_the_copy_as_it_read_the_source(tmp_path, version, suffix):
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs={"a": 1}), "/run/1": climate()})
    tree.to_zarr(tmp_path / "a", zarr_format=version, consolidated=True)
    previous = tmp_path / "a"
    for step, to in enumerate([5 - version, version, version]):
        path = tmp_path / f"{step}{suffix}"
        assert not copy(previous, path, format=f"zarr{to}")["warnings"]
        store = zarr.storage.ZipStore(path) if suffix else path
        for decode in True, False:
            options = {"group": "run/1", "consolidated": True, "decode_cf": decode, "chunks": None}
            got, expected = xr.open_zarr(store, **options), xr.open_zarr(tmp_path / "a", **options)
            xr.testing.assert_identical(got, expected)
            assert got.dtypes == expected.dtypes
        assert zarr.open_group(store, mode="r").metadata.zarr_format == to
        previous = path


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_options_reach_the_arrays_of_a_group_by_label(tmp_path):
    climate()[["rain", "marked", "site", "height"]].to_zarr(tmp_path / "a")
    (tmp_path / "a/notes.txt").write_text("mine")
    outer = zarr.create_group(tmp_path / "outer")
    zarr.consolidate_metadata(outer.store)
    report = copy(
        tmp_path / "a",
        tmp_path / "outer/b",
        select="time=1:,x=2",
        chunks="time=-1",
        dtype="float64",
    )
    got = xr.open_zarr(tmp_path / "outer", group="b", consolidated=True, chunks=None)
    xr.testing.assert_identical(got, xr.open_zarr(tmp_path / "a").isel(time=slice(1, None), x=2))
    assert (got.marked.encoding["chunks"], got.marked.encoding["_FillValue"]) == ((3, 1), -999)
    assert (got.rain.dtype, got.time.encoding["dtype"]) == ("float64", "int64")
    assert report["warnings"] == ['The file "notes.txt" is no array, so it is left out']


@pytest.mark.parametrize("version", [2, 3])
def test_what_a_group_does_not_see_is_named(tmp_path, version):
    group = zarr.create_group(tmp_path / "a", zarr_format=version)
    group.create_array("g/x", data=ramp(4))
    zarr.create_array(tmp_path / "a/g/plain/y", data=ramp(4), zarr_format=version)
    (tmp_path / "a/empty").mkdir()
    assert not copy(tmp_path / "a/g/x", tmp_path / "a/same")["warnings"]
    (warning,) = copy(tmp_path / "a/g/x", tmp_path / "a/other", format=f"zarr{5 - version}")[
        "warnings"
    ]
    assert f"the zarr{version} group around it does not have it" in warning
    assert copy(tmp_path / "a", tmp_path / "b")["warnings"] == [
        f'The folder "{name}" is no member of the group, so it is left out'
        for name in ["other/", "g/plain/"]
    ]


@pytest.mark.parametrize(
    ("select", "key"),
    [
        ("z=2:5", np.s_[2:5]),
        (" x = -3 , z=::5", np.s_[::5, :, -3]),
        ("3,-100:100,25:2:-4", np.s_[3, :, 25:2:-4]),
        ("0,0,0", np.s_[0, 0, 0]),
    ],
)
def test_select_is_numpys(tmp_path, scan, select, key):
    copy(scan, tmp_path / "b", select=select)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "b")[...], ramp(12, 20, 30)[key])


def test_names_units_and_fill_value_survive_zarr2(tmp_path, scan):
    assert not copy(scan, tmp_path / "b", format="zarr2", select="y=::2")["warnings"]
    copy(tmp_path / "b", tmp_path / "c", format="zarr3")
    made = theirs(tmp_path / "c")
    assert (made.domain.labels, made.fill_value) == (("z", "y", "x"), 7)
    assert made.dimension_units == tuple(map(ts.Unit, ["40nm", "8nm", "4nm"]))


def test_lost_metadata_is_named(tmp_path, scan):
    with pytest.warns(tl.ConversionWarning) as caught:
        tl.copy(scan, tmp_path / "b.precomputed")
    said = " ".join(str(warning.message) for warning in caught)
    assert ('"stain"' in said, "fill value 7" in said) == (True, True)
    said = " ".join(copy(scan, tmp_path / "b.npy")["warnings"])
    assert ('"stain"' in said, "names" in said, "units" in said) == (True, True, True)


@pytest.mark.parametrize("format", ["zarr3", "zarr2", "n5"])
@pytest.mark.parametrize("codec", ["zstd:5", "gzip:1", "blosc:zstd:2", "bzip2", "xz:1", "none"])
def test_codecs(tmp_path, scan, format, codec):
    report = copy(scan, tmp_path / "b", format=format, codec=codec, chunks=16)
    text = json.dumps(report["arrays"][0]["spec"]["metadata"])
    name = {"bzip2": "bz", "xz": "xz" if format == "n5" else "lzma", "none": ""}
    assert name.get(codec.split(":")[0], codec.split(":")[0]) in text
    assert report["arrays"][0]["chunks"] == [12, 16, 16]
    stored = sum(map(len, contents(tmp_path / "b").values()))
    assert (stored > 12 * 32 * 32 * 2) == (codec == "none")
    made = theirs(tmp_path / "b").read().result() if format == "n5" else zarr.load(tmp_path / "b")
    assert_same_bits(made, ramp(12, 20, 30))


@pytest.mark.parametrize(
    ("values", "dtype", "nearest"),
    [
        (np.array([255, 256], "uint16"), "uint8", [255, 255]),
        (np.array([1, -1], "int8"), "uint8", [1, 0]),
        (np.array([1, 2**63], "uint64"), "int64", [1, 2**63 - 1]),
        (np.array([1, 2**53 + 1], "int64"), "float64", [1, 2**53]),
        (np.array([1, 2**31 - 1], "int32"), "float32", [1, 2**31]),
        (np.array([1, 2**31], "float32"), "int32", [1, 2**31 - 1]),
        (np.array([-0.0, 2.6], "float32"), "int16", [0, 3]),
        (np.array([3, np.nan], "float64"), "int8", [3, 0]),
        (np.array([np.nan, 0.1], "float64"), "float32", [np.nan, 0.1]),
        (np.array([1, 1 + 1j], "complex64"), "float32", [1, 1]),
        (np.array([1, 2], "uint8"), "bool", [1, 1]),
        (np.array([2000, 2500], "M8[ms]"), "datetime64[s]", [2, 2]),
    ],
)
def test_a_value_that_does_not_fit(tmp_path, values, dtype, nearest):
    create(tmp_path / "a", [2], [1], dtype=values.dtype)[...] = values
    copy(tmp_path / "a", tmp_path / "first", dtype=dtype, select="0:1")
    before = contents(tmp_path / "first")
    for target in "first", "b":
        with pytest.raises(ValueError, match="cannot hold"):
            copy(tmp_path / "a", tmp_path / target, dtype=dtype, overwrite=True)
    assert contents(tmp_path / "first") == before
    report = copy(tmp_path / "a", tmp_path / "b", dtype=dtype, lossy=True)
    assert report["warnings"][-1].startswith("1 of the values changed")
    np.testing.assert_array_equal(zarr.load(tmp_path / "b"), np.array(nearest).astype(dtype))


def test_a_float_that_text_would_round(tmp_path):
    create(tmp_path / "a", [2], [2], dtype="float32")[...] = np.float32([0.1, 1234567])
    with pytest.raises(ValueError, match=r"1234567.*cannot hold"):
        copy(tmp_path / "a", tmp_path / "b", dtype="ustring")
    report = copy(tmp_path / "a", tmp_path / "b", dtype="ustring", lossy=True)
    assert report["warnings"][-1].startswith("1 of the values changed")
    assert zarr.load(tmp_path / "b").tolist() == ["0.1", "1.23457e+06"]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_a_marker_of_missing_text_has_no_place_in_zarr3(tmp_path):
    data = xr.Dataset({"site": ("x", np.array(["a", np.nan], object))})
    data.to_zarr(tmp_path / "a", zarr_format=2, encoding={"site": {"_FillValue": "NA"}})
    (warning,) = copy(tmp_path / "a", tmp_path / "b", format="zarr3")["warnings"]
    assert "no longer marks missing values" in warning


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ({"zarr_format": 2}, {}),
        ({"zarr_format": 2, "compressors": {"id": "blosc"}}, {"format": "zarr3", "codec": "keep"}),
        ({"compressors": {"name": "gzip", "configuration": {"level": 5}}}, {"codec": "gzip:5"}),
        ({"compressors": zarr.codecs.ZstdCodec(checksum=True), "shards": (8, 8)}, {}),
    ],
)
def test_matching_chunks_move_unless_they_are_damaged(tmp_path, source, options):
    zarr.create_array(tmp_path / "a", data=ramp(15, 16), chunks=(4, 8), **source)
    assert copy(tmp_path / "a", tmp_path / "b", **options)["bytes_moved"] == 15 * 16 * 2
    assert_same_bits(zarr.load(tmp_path / "b"), ramp(15, 16))
    victim = next(name for name in files(tmp_path / "a") if name[-1] == "1")
    (tmp_path / "a" / victim).write_bytes(b"no codec reads this")
    with pytest.raises(ValueError, match=f"(DATA_LOSS|FAILED_PRECONDITION).*a/{victim}"):
        copy(tmp_path / "a", tmp_path / "c", **options)


@pytest.mark.parametrize(
    "options", [{}, {"codec": "keep"}, {"chunks": 48}, {"format": "n5"}, {"shards": 128}]
)
def test_a_huge_sparse_array_costs_its_stored_chunks(tmp_path, options):
    source = create(tmp_path / "a", [10**9, 10**9], [32, 32])
    spots = [(0, 0), (64, 640), (5 * 10**8, 77), (10**9 - 1, 10**9 - 1)]
    for spot in spots:
        source[spot] = 9
    report = copy(tmp_path / "a", tmp_path / "b", **options)
    assert report["bytes_converted"] + report["bytes_moved"] <= len(spots) * 4 * 48 * 48 * 2
    assert report["bytes_absent"] > 1.99e18
    assert len(files(tmp_path / "b")) == len(spots) + 1
    assert [theirs(tmp_path / "b")[spot].read().result() for spot in spots] == [9] * len(spots)


def test_absent_chunks_are_written_if_the_fill_value_is_lost(tmp_path):
    create(tmp_path / "a", [100], [2], fill_value=5)[:2] = 1
    copy(tmp_path / "a", tmp_path / "b.n5")
    assert theirs(tmp_path / "b.n5").read().result().tolist() == [1, 1] + [5] * 98


@pytest.mark.parametrize("target", ["b", "b.zip"])
@pytest.mark.parametrize("sparse", [False, True])
def test_rechunking_goes_through_temporary_files(tmp_path, target, sparse):
    data = ramp(256, 96, 128)
    data[:: 3 if sparse else 1000] = 0 if sparse else 1
    create(tmp_path / "a", data.shape, [1, 96, 128], ["zstd"])[...] = data
    seen = []
    options = {"memory": "2M", "temporary": tmp_path / "spare"} if target == "b.zip" else {}
    options = {"memory": "2M", "progress": lambda *now: seen.append(now)} | options
    copy(tmp_path / "a", tmp_path / target, chunks="-1,8,8", **options)
    assert seen[-1][0] == seen[-1][1] > 1.5 * data.nbytes
    assert_same_bits(tl.open(tmp_path / target).result().np[...], data)
    assert [p.name for p in tmp_path.glob("*/*") if p.name not in ("c", "zarr.json")] == []


def test_safetensors_to_zarr_and_back(tmp_path):
    tensors = {"a.weight": ramp(3, 5, dtype="uint8"), "b/c/d": ramp(4, dtype="float64")}
    tensors |= {"b/e": ramp(0, 2), "step": np.array(7, "int32")}
    safetensors.numpy.save_file(tensors, tmp_path / "a.safetensors", {"format": "pt"})
    copy(tmp_path / "a.safetensors", tmp_path / "b.zarr", format="zarr2")
    group = zarr.open_group(tmp_path / "b.zarr")
    assert (dict(group.attrs), sorted(group["b"])) == ({"format": "pt"}, ["c", "e"])
    report = copy(tmp_path / "b.zarr", tmp_path / "c.safetensors")
    with safetensors.safe_open(tmp_path / "c.safetensors", "numpy") as file:
        assert (file.metadata(), report["warnings"]) == ({"format": "pt"}, [])
        for name, expected in tensors.items():
            assert_same_bits(np.asarray(group[name][...]), expected)
            assert_same_bits(file.get_tensor(name), expected)
    copy(report["arrays"][0]["spec"], tmp_path / "a.safetensors", dtype="float16", overwrite=True)
    (made,) = safetensors.numpy.load_file(tmp_path / "a.safetensors").items()
    assert (made[0], made[1].dtype, made[1][2, 4]) == ("a.weight", "float16", 15)

    safetensors.numpy.save_file({"a": ramp(1), "a/b": ramp(1)}, tmp_path / "clash.safetensors")
    with pytest.raises(ValueError, match="also the start"):
        copy(tmp_path / "clash.safetensors", tmp_path / "d.zarr", format="zarr2")


def test_overwrite_replaces_only_arrays_and_groups(tmp_path, scan):
    old = zarr.create_group(tmp_path / "b", zarr_format=2)
    old.create_group("g").create_array("x", data=ramp(4, 4), chunks=(1, 1))
    zarr.consolidate_metadata(old.store)
    mine = ["g/x/0.0.txt", "notes.txt", "plain/old/.zarray", "plain/old/0"]
    for name in mine:
        (tmp_path / "b" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "b" / name).write_text("{}")
    before = contents(tmp_path / "b")
    for bad in {"overwrite": False}, {"chunks": "1,2"}, {"codec": "zstd:999"}, {"select": "z=99"}:
        with pytest.raises((ValueError, IndexError)):
            copy(scan, tmp_path / "b", **{"overwrite": True} | bad)
    assert contents(tmp_path / "b") == before
    copy(scan, tmp_path / "b", chunks=-1, overwrite=True)
    assert files(tmp_path / "b") == sorted([*mine, "c/0/0/0", "zarr.json"])

    create(tmp_path / "empty", [12, 20, 30], [12, 20, 30])
    copy(tmp_path / "empty", tmp_path / "b", overwrite=True)
    assert not zarr.load(tmp_path / "b").any()


@pytest.mark.parametrize("name", ["folder", "file", "file.npy", "other.zip", "folder.npy"])
def test_overwrite_refuses_anything_else(tmp_path, scan, name):
    for folder in "folder", "folder.npy":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "0").write_text("mine")
    for file in "file", "file.npy":
        (tmp_path / file).write_text("mine")
    copy(scan, tmp_path / "other.zip")
    with zipfile.ZipFile(tmp_path / "other.zip", "a") as archive:
        archive.writestr("notes.txt", "mine")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*never overwritten"):
        copy(scan, tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["b.npy", "b.zip", "b.precomputed"])
def test_overwrite_of_a_file_or_a_volume(tmp_path, scan, name):
    copy(scan, tmp_path / name)
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        copy(scan, tmp_path / name)
    copy(scan, tmp_path / name, select="z=0:1,y=0:1", overwrite=True)
    assert tl.open(tmp_path / name).result().np[...].ravel().tolist() == list(range(1, 31))
    assert len(files(tmp_path / name)) == (5 if "precomputed" in name else 0)


@pytest.mark.parametrize(
    "target",
    [
        "scan",
        "./scan/",
        "scan/c",
        "scan/new/deep",
        ".",
        "link",
        "link/x.npy",
        "no/../scan",
        "file://scan",
        "scan|zarr2",
        "inner/../x.zip",
        "scan|ocdbt:|zarr3",
    ],
)
def test_an_overlap_is_refused_in_any_spelling(tmp_path, scan, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(scan)
    (tmp_path / "inner").symlink_to(scan / "c")
    before = contents(scan)
    stack = {"driver": "stack", "layers": [tl.open(scan).result().spec().to_json()]}
    for source in scan, "link|cast:int32", stack:
        with pytest.raises(ValueError, match=r"overlaps|leads back"):
            copy(source, target, overwrite=True)
    assert contents(scan) == before


def test_links_in_groups_do_not_hide_an_overlap(tmp_path, scan):
    zarr.create_group(tmp_path / "group")
    (tmp_path / "group/member").symlink_to(scan)
    create(tmp_path / "other", [1], [1])
    before = contents(scan)
    for source, target in ("group", "scan"), ("scan", "group"), ("other", "group"):
        with pytest.raises(ValueError, match=r"overlaps|is a link"):
            copy(tmp_path / source, tmp_path / target, overwrite=True)
    assert contents(scan) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "zar3"}, 'Did you mean "zarr3"'),
        ({"codec": "ztsd"}, 'Did you mean "zstd"'),
        ({"codec": "lz4:3"}, "no levels"),
        ({"codec": "compressed_segmentation:3"}, "no levels"),
        ({"codec": "png"}, 'no codec "png", only none, zstd, gzip, blosc, lz4, bzip2 and xz'),
        ({"format": "precomputed", "codec": "zstd"}, 'no codec "zstd", only none, gzip, jpeg,'),
        ({"format": "zarr"}, "not one of zarr3, zarr2, n5, precomputed, npy, safetensors"),
        ({"format": "precomputed", "codec": "jpeg", "dtype": "uint8"}, "may change values"),
        ({"chunks": "4,4"}, "has 2 dimensions, but the source has 3"),
        ({"chunks": "0"}, "at least 1"),
        ({"chunks": "z=4,4"}, "a label to every part"),
        ({"chunks": "time=4"}, '"time", which is no dimension'),
        ({"chunks": 4, "shards": 6}, "multiple"),
        ({"format": "n5", "shards": 8}, "no shards"),
        ({"select": "z=1:2:0"}, "step"),
        ({"select": "z=5:2"}, "Nothing is selected"),
        ({"select": "z=1,z=2"}, "twice"),
        ({"memory": "512"}, "at least 1M"),
        ({"memory": "1 banana"}, "at least 1M"),
    ],
)
def test_bad_options_write_nothing(tmp_path, scan, options, message):
    with pytest.raises((ValueError, IndexError), match=message):
        copy(scan, tmp_path / "b", **options)
    assert not (tmp_path / "b").exists()


def test_a_spec_saved_by_any_editor(tmp_path, scan):
    def saved(spec):
        return "\ufeff" + json.dumps(spec, indent=2).replace("\n", "\r\n") + "\r\n"

    copy(saved(spec_at(scan)), saved(spec_at(tmp_path / "b", "n5")))
    assert_same_bits(theirs(tmp_path / "b").read().result(), ramp(12, 20, 30))


@pytest.mark.parametrize(
    ("target", "metadata"),
    [
        ("v.n5/raw/s0", "attributes.json"),
        ("v.n5/b.zarr/s0", "zarr.json"),
        ("v.n5/b.precomputed", "info"),
        ("v.n5/b.precomputed/s0", "attributes.json"),  # A volume has no members.
        ("v.n5/b.npy/s0", "attributes.json"),
    ],
)
def test_the_nearest_folder_with_an_ending_names_the_format(tmp_path, target, metadata):
    np.save(tmp_path / "a.npy", np.arange(4, dtype="uint8"))
    copy(tmp_path / "a.npy", tmp_path / target)
    assert (tmp_path / target / metadata).exists()
