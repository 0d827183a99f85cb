"""Whatever is written arrives with its value, or is an error that leaves the array alone."""

import ctypes
import datetime
import decimal
import fractions

import dask.array
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import tensorlith as tl
import tensorlith.dask
import tensorstore
import xarray as xr
import zarr

ERRORS = (TypeError, ValueError, OverflowError)
RECORD = np.dtype([("a", "u1"), ("b", "U2")])
ODD = 2**53 + 1
EAST = datetime.timezone(datetime.timedelta(hours=2))
TIME = np.datetime64


def by_write(dtype, count, source):
    array = tl.create("memory://", dtype=dtype, shape=[count]).result()
    before = array.read().result()
    try:
        array.write(source).result()
    except ERRORS:
        np.testing.assert_array_equal(array.read().result(), before)
        raise
    return array


def by_assignment(dtype, count, source):
    array = tl.create("memory://", dtype=dtype, shape=[count]).result()
    array[:] = source
    return array


def by_numpy_view(dtype, count, source):
    array = tl.create("memory://", dtype=dtype, shape=[count]).result()
    array.np[:] = source
    return array


def by_append(dtype, count, source):
    return tl.create("memory://", dtype=dtype, shape=[0]).result().append(source).result()


def by_group(dtype, count, source):
    group = tl.open_group("memory://", create=True).result()
    group.create_array("a", dtype=dtype, shape=[0])
    group.append({"a": source})
    return group["a"]


def by_wrapping(dtype, count, source):
    return tl.array(source, dtype)


def by_dask(dtype, count, source):
    array = tl.create("memory://", dtype=dtype, shape=[count]).result()
    with dask.config.set(scheduler="synchronous"):
        tensorlith.dask.to_store(source, array[0] if np.isscalar(source) else array)
    return array


WAYS = [by_write, by_assignment, by_numpy_view, by_append, by_group, by_wrapping, by_dask]
MASKED = np.ma.array([7.0], mask=[True])

REFUSED = [
    *(("u1", wrap(np.array([300]))) for wrap in (xr.DataArray, pd.Series, pd.Index, zarr.array)),
    *(("u1", [v]) for v in (300, -1, 1.5, np.nan, None, np.int64(300), np.array(300), "300", 1j)),
    ("u1", dask.array.from_array(np.array([300]))),
    ("u1", np.int64(300)),
    ("u1", np.array([300], object)),
    ("i8", [2**63]),
    ("i8", np.uint64(2**63)),
    ("i8", [TIME("2020-01-01", "ns")]),
    ("i8", pd.DatetimeIndex(["2020-01-01"])),
    ("i8", pd.array([None], "Int64")),
    ("i8", [decimal.Decimal("1.0000000000000000000001")]),
    ("i8", [fractions.Fraction(1, 2)]),
    ("int4", [9]),
    ("bool", [2]),
    ("f4", [1e300]),
    ("f4", [2**24 + 1]),
    ("f4", np.complex64(1j)),
    ("f8", np.array([ODD])),
    ("f8", [2**70 + 1]),
    ("f8", np.longdouble("1e400")),
    ("f8", MASKED),
    ("f8", [np.ma.masked]),
    ("f8", dask.array.from_array(MASKED, asarray=False)),
    ("c8", [1e300j]),
    ("f2", [65520.0]),
    ("bfloat16", [3.4e38]),
    ("float8_e4m3fn", [1000.0]),
    ("float8_e4m3fn", [np.inf]),
    ("float8_e4m3fnuz", [-1000.0]),
    ("float8_e8m0fnu", [0.0]),
    ("float4_e2m1fn", [8.0]),
    ("float4_e2m1fn", [np.nan]),
    ("U1", ["long"]),
    ("U1", np.array(["long"])),
    ("U1", pd.Series(["long"])),
    ("U1", [10]),
    ("U9", [None]),
    ("U9", pd.Series([None], dtype="string")),
    ("S2", [b"long"]),
    ("S2", ["é"]),
    ("V2", [b"long"]),
    ("M8[D]", pd.DatetimeIndex(["2020-01-01 06:00"])),
    ("M8[D]", ["2020-01-01T06:00"]),
    ("M8[D]", [datetime.datetime(2020, 1, 1, 6)]),
    ("M8[us]", [pd.Timestamp("2020-01-01 00:00:00.000000001")]),
    ("M8[ns]", np.array(["2300-01-01"], "M8[D]")),
    ("M8[ns]", ["2300-01-01T00:00:00.000000001"]),
    ("M8[M]", [TIME("2020-01-02")]),
    ("M8[s]", [np.timedelta64(1, "s")]),
    ("M8[s]", [1.5]),
    ("m8[D]", [np.timedelta64(1, "Y")]),
    ("m8[s]", [datetime.timedelta(milliseconds=1500)]),
    ("m8[ns]", [datetime.timedelta(days=999_999_999)]),
    (RECORD, np.array([(300, "x")], "i4,U1")),
    (RECORD, np.array([(3, "long")], "u1,U4")),
    (RECORD, np.array([(3, "x")], [("b", "u1"), ("c", "U1")])),
]

TAKEN = [
    *(("u1", wrap(np.array([3])), [3]) for wrap in (xr.DataArray, pd.Series, list)),
    ("u1", np.int64(3), [3]),
    ("u1", [1, 2.0, True, np.int16(4), np.array(5)], [1, 2, 1, 4, 5]),
    ("u1", range(2), [0, 1]),
    ("u1", bytearray(b"a"), [97]),
    ("u1", (ctypes.c_int * 2)(1, 2), [1, 2]),
    ("u8", [2**64 - 1, 1], [2**64 - 1, 1]),
    ("i8", [ODD, 1.0], [ODD, 1]),
    ("i8", pd.Series([ODD], dtype="Int64"), [ODD]),
    ("i8", pd.Categorical([ODD]), [ODD]),
    ("i4", np.array([1], ">i2"), [1]),
    ("int4", [-8, 7], [-8, 7]),
    ("f4", [0.1, 1e-60, np.inf, None, 3], [0.1, 0, np.inf, np.nan, 3]),
    ("f4", np.float64(0.1), [0.1]),
    ("f4", pd.Series([1, None], dtype="Int64"), [1, np.nan]),
    ("f4", pd.Series([0.5]), [0.5]),
    ("f8", np.ma.array([7.0], mask=[False]), [7]),
    ("f8", [2**70, decimal.Decimal("0.1")], [2.0**70, 0.1]),
    ("c8", [0.1 + 0.2j, 1], [0.1 + 0.2j, 1]),
    ("f2", [65519.0], [65504]),
    ("bfloat16", [0.1, -np.inf], [0.1, -np.inf]),
    ("float4_e2m1fn", [6.9, 0.1, -2.4], [6, 0, -2]),
    ("U2", np.array(["ab"], "U9"), ["ab"]),
    ("U2", pd.Series(["é"]), ["é"]),
    ("S2", ["a", b"bc"], [b"a", b"bc"]),
    ("M8[D]", pd.DatetimeIndex(["2020-01-01", None]), ["2020-01-01", "NaT"]),
    ("M8[s]", pd.DatetimeIndex(["2020-01-01 02:00"], tz=EAST), ["2020-01-01"]),
    ("M8[s]", pd.Series(pd.DatetimeIndex(["2020-01-01 02:00", None], tz=EAST)), ["2020", "NaT"]),
    ("M8[s]", [datetime.datetime(2020, 1, 1, 2, tzinfo=EAST), "2021", 0], ["2020", "2021", "1970"]),
    ("M8[s]", [TIME("2300-01-01"), TIME("2020-01-01", "ns")], ["2300", "2020"]),
    ("M8[ns]", [pd.Timestamp(1), TIME("NaT")], [1, "NaT"]),
    ("m8[ms]", [datetime.timedelta(seconds=2), pd.Timedelta("3ms")], [2000, 3]),
    (RECORD, np.array([("x", 3)], [("b", "U1"), ("a", "i8")]), [(3, "x")]),
]


@pytest.mark.parametrize("way", WAYS)
def test_what_would_change_is_refused(way):
    for dtype, source in REFUSED:
        with pytest.raises(ERRORS, match=r"cannot hold|annot convert|safely|Masked|codec"):
            print(dtype, repr(source), way(dtype, 1, source).read().result())


@pytest.mark.parametrize("way", WAYS)
def test_what_fits_is_taken(way):
    for dtype, source, values in TAKEN:
        expected = np.array(values, tl.dtype(dtype).numpy_dtype)
        found = way(dtype, len(values), source).read().result()
        assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes()), source


def test_fill_values():
    for dtype, source in REFUSED:
        with pytest.raises(ERRORS):
            print(dtype, repr(source), tl.Schema(dtype=dtype, fill_value=source))
    for dtype, value in [("f4", 0.1), ("u1", np.int64(3)), ("M8[s]", "2020"), (RECORD, (1, "x"))]:
        array = tl.create("memory://", dtype=dtype, shape=[], fill_value=value).result()
        assert array.read().result() == np.array(value, dtype)
    with pytest.raises(TypeError, match="needs `dtype`"):
        tl.Schema(fill_value=TIME("2020"))
    assert np.isnan(tl.Schema(dtype="json", fill_value=float("nan")).fill_value)


@pytest.mark.parametrize(
    ("dtype", "source"),
    [
        ("float32", 0.1),
        ("float32", [0.1, 2]),
        ("float32", np.float64(0.1)),
        ("float32", [np.array(0.1), np.float32(2)]),
        ("bfloat16", [0.1, 0.2]),
        ("uint8", [1, 255]),
        ("uint8", np.int64(3)),
        ("uint8", 2.0),
        ("uint8", np.array([1, 2])),
        ("uint8", 256),
        ("uint8", [[1], [2, 3]]),
        ("bool", [0, 1]),
        ("float64", np.array([1, 2])),
        ("float32", np.array([1.0, 2.0])),
        ("json", [[1, 2], [3, 4]]),
        ("json", [[1], {"a": None}]),
        ("json", np.arange(4).reshape(2, 2)),
        ("json", {"a": [1, 2]}),
    ],
)
def test_as_tensorstore_does(dtype, source):
    def outcome(library):
        zeros = [False, False] if dtype == "bool" else [0, 0]
        array = library.open({"driver": "array", "dtype": dtype, "array": zeros}).result()
        try:
            array[...] = source
        except ERRORS as error:
            return type(error)
        return array.read().result().tolist()

    assert outcome(tl) == outcome(tensorstore)


def test_a_list_is_one_json_element():
    array = tl.open({"driver": "array", "dtype": "json", "array": [0, 0, 0]}).result()
    array[0], array[1], array.np[2] = [4, 5, 6], np.arange(2), []
    assert array.read().result().tolist() == [[4, 5, 6], [0, 1], []]


def test_attributes_and_json_elements(tmp_path):
    array = tl.create("memory://", dtype="i1", shape=[1]).result()
    cell = tl.array([None], "json")
    for value in (
        TIME("2020-01-01", "ns"),
        [np.timedelta64(5, "ns")],
        np.zeros(2, "i1,M8[ns]"),
        np.zeros(2, "m8[ns]"),
        {"a": pd.Series([1 / 3])},
        np.longdouble(1) / 3,
        {"bytes": b"\xff"},
    ):
        with pytest.raises(ERRORS, match=r"JSON|utf-8"):
            array.attrs["x"] = value
        with pytest.raises(ERRORS, match=r"JSON|utf-8"):
            cell[0] = value
        with pytest.raises(ERRORS, match=r"JSON|utf-8"):
            tl.save({}, tmp_path / "m", attrs={"x": value})
    assert not array.attrs
    array.attrs.update(one=np.longdouble(1), big=np.uint64(2**64 - 1), masked=MASKED)
    assert dict(array.attrs) == {"one": 1, "big": 2**64 - 1, "masked": [None]}


def test_nested_sources():
    array = tl.array(np.zeros((2, 2), "i8"))
    array[...] = [np.array([ODD, 1]), (2.0, 3)]
    assert array.read().result().tolist() == [[ODD, 1], [2, 3]]
    array[...] = pd.DataFrame({"a": [ODD, 5], "b": [1.0, 2.0]})
    assert array.read().result().tolist() == [[ODD, 1], [5, 2]]
    with pytest.raises(TypeError, match="Masked"):
        array[...] = [[1, 2], np.ma.array([1, 2], mask=[0, 1])]
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="more than 32 dimensions"):
        array[...] = endless
    records = tl.array([(1, "x"), (2, "yz")], RECORD)
    assert records.read().result().tolist() == [(1, "x"), (2, "yz")]
    with pytest.raises(OverflowError, match="300"):
        records[0] = (300, "x")


def test_the_types_that_are_found_for_pandas():
    np.testing.assert_array_equal(tl.array(pd.Series([1, None], dtype="Int64")), [1, np.nan])
    assert tl.array(pd.DatetimeIndex(["2020-01-01 02:00"], tz=EAST)).np[0] == TIME("2020")


def test_only_the_numpy_view_rounds_an_array():
    array = tl.array(np.zeros(1, "f4"))
    for source in (np.array([0.1]), xr.DataArray([0.1]), pd.Series([0.1]), tl.array([0.1])):
        with pytest.raises(ERRORS):
            array[...] = source
        array[...] = 0
        array.np[...] = source
        assert array.np[0] == np.float32(0.1)
    with pytest.raises(ValueError, match="float32 cannot hold"):
        array.np[...] = tl.array([1e300])


def test_the_numpy_view_converts_an_array_onto_itself():
    array = tl.create(
        "memory://",
        dtype="i4",
        shape=[3000],
        chunk_layout=tl.ChunkLayout(chunk_shape=[100]),
        context=tl.Context({"memory_limit": {"total_bytes_limit": 4000}}),
    ).result()
    array[...] = range(3000)
    array.np[150:] = array[:2850].astype("f8")
    assert array.np[150:].tolist() == list(range(2850))


def test_load_rounds_floats_and_changes_nothing_else(tmp_path):
    values = np.random.default_rng(0).standard_normal(2000).astype("f4")
    values[[5, 700, 1999]] = np.nan, -np.inf, 1e-30
    big = np.where(np.arange(2000) == 1500, np.float32(7e4), values)
    tl.save(
        {"w": values, "big": big, "n": np.array([1, 300]), "odd": np.array(ODD)}, tmp_path / "m"
    )
    for dtype in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.float64):
        found = tl.load(tmp_path / "m", keys="w", dtype=dtype)["w"]
        np.testing.assert_array_equal(found.astype("f8"), values.astype(dtype).astype("f8"))
    assert tl.load(tmp_path / "m", dtype={"n": "i2"})["n"].tolist() == [1, 300]
    for dtype, message in [
        ("f2", "'big' has the value 70000"),
        ({"n": "u1"}, "'n' has the value 300"),
        ({"w": "i4"}, "'w' has the value"),
        ({"w": "float8_e4m3fn"}, "'w' has the value"),
        ({"odd": "f8"}, f"'odd' has the value {ODD}"),
    ]:
        with pytest.raises(ValueError, match=f"^OUT_OF_RANGE.*{message}"):
            tl.load(tmp_path / "m", dtype=dtype)


@pytest.mark.parametrize(("dtype", "digits"), [("f4", 24), ("f8", 53)])
def test_integers_at_the_end_of_a_significand(dtype, digits):
    array, end = tl.array(np.zeros(2, dtype)), 2**digits
    for held in (end - 1, end, end + 2, 1 - end, -end, -end - 2, -(2**63), 2**63):
        array[...] = [1, held]
        assert int(array.np[1]) == held
    for lacked in (end + 1, -end - 1, 2**63 - 1, 2**64 - 1):
        with pytest.raises(ValueError, match=f"{lacked}, which float"):
            array[...] = [1, lacked]


def test_missing_text_does_not_become_the_word_nan():
    array = tl.create("memory://", dtype="U5", shape=[2]).result()
    with pytest.raises(ValueError, match="value nan, which <U5 cannot hold"):
        array[...] = pd.Series(["a", np.nan], dtype=object)
    array[...] = ["nan", 0.5]
    assert array.np[...].tolist() == ["nan", "0.5"]
