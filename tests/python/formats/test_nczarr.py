"""NCZarr's records follow the data. netCDF-C refuses a dataset that `assert_consistent` refuses."""

import concurrent.futures
import json
import posixpath

import numpy as np
import pytest
import tensorlith as tl
import xarray as xr
from support import spec_at

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore:variable .* has multiple fill values"
)

PACKED = np.arange(12, dtype="<i2").reshape(4, 3)
VARIABLES = {
    "t": (["/t"], np.arange(4.0), {}),
    "packed": (
        ["/t", "/x"],
        PACKED,
        {"scale_factor": (2, "<f8"), "missing_value": (7, "<i2"), "level": (500, ">S1")},
    ),
    "wide": (["/x"], np.float32([1, 1e20, 3]), {"missing_value": (1e20, "<f4")}),
    "code": (["/x"], np.array([b"a", b"b", b"c"]), {}),
    "one": ([], np.float64([2.5]), {}),
    "inner/w": (["/t", "/inner/y"], np.ones((4, 2), "<f4"), {"limit": ("Infinity", "<f4")}),
}


def load(path):
    return json.loads(path.read_text()) if path.exists() else {}


def dataset(root, old=False):
    """As netCDF-C 4.10 stores it, or with `old` as 4.9.2 does."""

    def store(name, key, metadata, attrs, record):
        (root / name).mkdir()
        (root / name / key).write_text(json.dumps(metadata | (record if old else {})))
        (root / name / ".zattrs").write_text(json.dumps(attrs | ({} if old else record)))

    t = 4 if old else {"size": 4, "unlimited": 1}
    for name, dims, groups in ("", {"t": t, "x": 3}, ["inner"]), ("inner", {"y": 2}, []):
        arrays = [posixpath.basename(v) for v in VARIABLES if posixpath.dirname(v) == name]
        lists = {"dims": dims, "vars": arrays} if old else {"dimensions": dims, "arrays": arrays}
        record = {"_nczarr_group": lists | {"groups": groups}}
        record |= {} if name else {"_nczarr_superblock": {"version": "2.0.0"}}
        store(name, ".zgroup", {"zarr_format": 2}, {"_nczarr_attr": {"types": {}}}, record)
    for name, (paths, values, typed) in VARIABLES.items():
        is_text = values.dtype.kind == "S"
        metadata = {"zarr_format": 2, "shape": values.shape, "chunks": values.shape, "order": "C"}
        metadata |= {"dtype": ">S1" if is_text else values.dtype.str, "compressor": None}
        metadata |= {"fill_value": "x" if is_text else -32767}
        attrs = {key: value for key, (value, _) in typed.items()}
        attrs["_nczarr_attr"] = {"types": {key: code for key, (_, code) in typed.items()}}
        if not old or "/" not in name:
            attrs["_ARRAY_DIMENSIONS"] = [posixpath.basename(p) for p in paths] or ["_scalar_"]
        record = {"dimrefs" if old else "dimension_references": paths, "storage": "chunked"}
        store(name, ".zarray", metadata, attrs, {"_nczarr_array": record})
        (root / name / ".".join("0" * values.ndim)).write_bytes(values.tobytes())
    return root


def assert_consistent(root):
    """Gives the lengths of the dimensions, and the paths of those of each listed array."""
    lengths, arrays, groups = {}, {}, [""]
    for group in groups:
        record = (load(root / group / ".zattrs") | load(root / group / ".zgroup"))["_nczarr_group"]
        for name, size in record.get("dimensions", record.get("dims")).items():
            lengths[f"/{group}{name}"] = size["size"] if isinstance(size, dict) else size
        groups += [f"{group}{name}/" for name in record["groups"]]
        for name in record.get("arrays", record.get("vars")):
            stored = load(root / group / name / ".zattrs") | load(root / group / name / ".zarray")
            paths = stored["_nczarr_array"].get("dimrefs")
            paths = stored["_nczarr_array"].get("dimension_references", paths)
            assert stored["shape"] == ([lengths[path] for path in paths] or [1])
            arrays[group + name] = paths
    return lengths, arrays


@pytest.fixture
def root(tmp_path):
    return dataset(tmp_path / "a")


@pytest.mark.parametrize("old", [False, True])
def test_lengths_follow_appends_and_resizes(tmp_path, old):
    root = dataset(tmp_path / "a", old)
    group = tl.open_group(root).result()
    group.consolidate()
    group.append({"t": [4.0], "packed": PACKED[:1], "inner/w": np.ones((1, 2), "f4")})
    assert assert_consistent(root)[0] == {"/t": 5, "/x": 3, "/inner/y": 2}
    tl.open(root / "inner/w").result().append(np.ones(5, "f4"), axis=1).result()
    for name in "t", "packed", "inner/w":
        array = tl.open(root / name).result()
        array.resize(exclusive_max=[2, None][: array.rank]).result()
    assert assert_consistent(root)[0] == {"/t": 2, "/x": 3, "/inner/y": 3}
    key = ".zgroup" if old else ".zattrs"
    assert load(root / ".zmetadata")["metadata"][key] == load(root / key)
    if not old:
        assert load(root / key)["_nczarr_group"]["dimensions"]["t"]["unlimited"] == 1


def test_lengths_after_appends_at_once(root):
    def append(name):
        array = tl.open(root / name).result()
        array.append(np.zeros(array.shape[1:], array.dtype.numpy_dtype)).result()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(append, ["t", "packed", "inner/w"] * 4))
    assert assert_consistent(root)[0]["/t"] == 8


def test_an_aborted_append_leaves_the_length(root):
    before, transaction = assert_consistent(root), tl.Transaction()
    tl.open(root / "t", transaction=transaction).result().append([4.0]).result()
    transaction.abort()
    assert assert_consistent(root) == before


def test_members_are_listed_while_netcdf_can_have_them(root):
    group = tl.open_group(root).result()
    for name, dtype, shape in (
        ("new", "f4", [4, 5]),
        ("flag", "bool", [4, 5]),
        ("odd", "f4", [9, 5]),
    ):
        group.create_array(name, dtype=dtype, shape=shape, attrs={"_ARRAY_DIMENSIONS": ["t", "k"]})
    domain = tl.IndexDomain(shape=[5], labels=["k"])
    group.create_group("more").create_array("z", dtype="int8", domain=domain)
    tl.create(
        spec_at(root / "wide", "zarr"), dtype="int8", shape=[7], delete_existing=True
    ).result()
    tl.copy(root / "packed", root / "inner/again")
    lengths, arrays = assert_consistent(root)
    assert lengths["/k"] == 5
    assert arrays.keys() == VARIABLES.keys() - {"wide"} | {"new", "more/z", "inner/again"}
    assert (arrays["more/z"], arrays["inner/again"]) == (["/k"], ["/t", "/x"])


def test_a_new_value_of_an_attribute_keeps_its_type_only_if_it_fits(root):
    tl.open(root / "packed").result().attrs.update(scale_factor=3, missing_value=1.5, level=850)
    assert load(root / "packed/.zattrs")["_nczarr_attr"]["types"] == {"scale_factor": "<f8"}


def test_lengths_follow_a_selection(root, tmp_path):
    tl.copy(root, tmp_path / "b", select="t=1::2,y=0")
    lengths, arrays = assert_consistent(tmp_path / "b")
    assert (lengths, arrays["inner/w"]) == ({"/t": 2, "/x": 3}, ["/t"])
    text = load(tmp_path / "b/code/.zarray")
    assert (text["dtype"], text["fill_value"]) == (">S1", "x")

    tl.copy(root, tmp_path / "c", select="t=2")
    lengths, arrays = assert_consistent(tmp_path / "c")
    assert ("/t" in lengths, arrays["t"], arrays["packed"]) == (False, [], ["/x"])
    expected = xr.open_dataset(root, engine="tensorlith").isel(t=2)
    xr.testing.assert_identical(xr.open_dataset(tmp_path / "c", engine="tensorlith"), expected)


def test_recorded_types_follow_a_new_type(root, tmp_path):
    tl.copy(root, tmp_path / "b", dtype="uint8", lossy=True)
    assert_consistent(tmp_path / "b")
    attrs = load(tmp_path / "b/wide/.zattrs")
    assert (attrs["missing_value"], attrs["_nczarr_attr"]["types"]) == (
        255,
        {"missing_value": "|u1"},
    )


@pytest.mark.parametrize("old", [False, True])
def test_xarray_gets_the_recorded_types(tmp_path, old):
    root = dataset(tmp_path / "a", old)
    tl.copy(root, tmp_path / "b", format="zarr3")
    assert "_nczarr" not in (tmp_path / "b/packed/zarr.json").read_text()
    for path, engine in (root, "tensorlith"), (tmp_path / "b", "zarr"):
        tree = xr.open_datatree(path, engine=engine, consolidated=False)
        np.testing.assert_array_equal(tree["packed"], np.where(PACKED == 7, np.nan, 2.0 * PACKED))
        np.testing.assert_array_equal(tree["wide"], [1, np.nan, 3])
        assert tree["packed"].attrs == {"level": "500"}
        assert (tree["inner/w"].dims, tree["inner/w"].attrs) == (("t", "y"), {"limit": np.inf})
    assert xr.open_dataset(root, engine="tensorlith")["one"].values.tolist() == 2.5


def test_xarray_decodes_what_netcdf_stores_without_records(root):
    for name in "packed", "wide":
        attrs = load(root / name / ".zattrs")
        kept = {key: value for key, value in attrs.items() if not key.startswith("_nc")}
        (root / name / ".zattrs").write_text(json.dumps(kept))
    data = xr.open_dataset(root, engine="tensorlith")
    np.testing.assert_array_equal(data.packed[2], [12, np.nan, 16])
    np.testing.assert_array_equal(data.wide, [1, np.nan, 3])


def test_part_of_a_dataset_is_plain_zarr(root, tmp_path):
    tl.copy(root / "inner", tmp_path / "b")
    assert "_nczarr_group" not in load(tmp_path / "b/.zattrs")
    assert "_nczarr_array" not in load(tmp_path / "b/w/.zattrs")
