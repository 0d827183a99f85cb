"""Opening and creating: specs, URLs, paths, modes and bad input."""

import json
import re

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
import zarr
from support import BYTES, create, files, grid, ramp, spec_at


def test_the_introduction_programs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("data/my_array.zarr", data=ramp(120, 130), chunks=(64, 64))
    store = tl.open({"driver": "zarr3", "kvstore": "file://data/my_array.zarr"}).result()
    np.testing.assert_array_equal(store[0:100, 0:100].read().result(), ramp(120, 130)[:100, :100])

    metadata = {
        "dimensions": {"z": 1000, "x": 500, "y": 200},
        "chunks": {"x": 32, "y": 16, "z": 64},
        "codecs": [{"id": "blosc", "clevel": 5, "shuffle": 1}],
    }
    spec = {"driver": "zarr3", "kvstore": "file://my_new_array.zarr", "metadata": metadata}
    tl.create(spec).result()[1, 2, 3] = 1.5
    made = zarr.open_array("my_new_array.zarr")
    assert (made.shape, made.chunks, made.dtype) == ((1000, 500, 200), (64, 32, 16), "float32")
    assert made.metadata.dimension_names == ("z", "x", "y")
    assert made[1, 2, 3] == 1.5
    assert tl.open(spec).result().shape == (1000, 500, 200)
    assert tl.create({**spec, "kvstore": "memory://"}, dtype="int8").result().dtype == tl.int8


@pytest.mark.parametrize("version", [2, 3])
def test_every_way_to_name_an_array(tmp_path, monkeypatch, version):
    path = tmp_path / "a b%41|é.zarr"
    zarr.create_array(path, data=ramp(5), zarr_format=version)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    names = [
        path,
        f"{path}/",
        f"../{path.name}",
        f"~/{path.name}",
        f"{path}|zarr{version}",
        path / ("zarr.json" if version == 3 else ".zarray"),
        path.as_uri(),
        f"{path.as_uri()}|auto:",
        f"{tmp_path.as_uri()}|zarr{version}:{path.as_uri().rpartition('/')[2]}",
        {"driver": f"zarr{version}", "kvstore": path},
        {"driver": "auto", "kvstore": {"driver": "file", "path": str(path)}},
    ]
    arrays = [tl.open(name).result() for name in names]
    monkeypatch.chdir("/")
    assert [array.read().result().tolist() for array in arrays] == [[1, 2, 3, 4, 5]] * len(names)


def test_modes(path):
    options = {"dtype": "uint8", "shape": [3]}
    tl.open(path, open=True, create=True, **options).result()[...] = 5
    assert files(path) == ["c/0", "zarr.json"]
    with pytest.raises(ValueError, match=r"^ALREADY_EXISTS: "):
        tl.create(path, **options).result()
    assert tl.open(path, open=True, create=True, **options).result()[0].read().result() == 5
    with pytest.raises(ValueError, match="does not support writing"):
        tl.open(path, read=True).result().write(1).result()
    with pytest.raises(ValueError, match="does not support reading"):
        tl.open(path, write=True).result().read().result()
    assert (
        tl.create(path, delete_existing=True, fill_value=9, **options).result()[0].read().result()
        == 9
    )


def test_delete_existing_takes_only_the_old_array(path):
    zarr.create_array(path, data=ramp(4, 4), chunks=(2, 2), zarr_format=2, attributes={"a": 1})
    (path / "notes.txt").write_text("mine")
    (path / "2024").write_text("mine too")
    with pytest.raises(ValueError, match=r'ALREADY_EXISTS.*"zarr" driver'):
        create(path, [4], [2])
    before = files(path)
    with pytest.raises(ValueError, match="dtype must be specified"):
        tl.create(spec_at(path), shape=[4], delete_existing=True).result()
    assert files(path) == before
    create(path, [4], [2], delete_existing=True)
    assert files(path) == ["2024", "notes.txt", "zarr.json"]


@pytest.mark.parametrize("version", [2, 3])
def test_a_group_lists_its_arrays_and_is_never_replaced(path, version):
    group = zarr.create_group(path, zarr_format=version)
    group.create_array("rain", data=ramp(3))
    group.create_group("levels").create_array("0", data=ramp(3))
    before = files(path)
    for spec in path, spec_at(path, f"zarr{version}"):
        with pytest.raises(ValueError, match=r'is a group.*"levels/0", "rain"'):
            tl.open(spec).result()
        with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*is a group"):
            tl.create(spec, delete_existing=True, dtype="int8", shape=[1]).result()
    assert files(path) == before


@pytest.mark.parametrize(
    ("driver", "prefix"), [("zarr3", "NOT_FOUND"), ("auto", "FAILED_PRECONDITION")]
)
def test_a_missing_array(path, driver, prefix):
    with pytest.raises(
        FileNotFoundError, match=f'^{prefix}: Error opening "{driver}" driver: .*{path}'
    ) as caught:
        tl.open(spec_at(path, driver)).result()
    assert isinstance(caught.value, ValueError)
    assert not path.exists()


@pytest.mark.parametrize(
    ("change", "meant"),
    [
        ({"driver": "zar3"}, "zarr3"),
        ({"metdata": {}}, "metadata"),
        ({"kvstore": {"driver": "file", "pth": "x"}}, "path"),
        ({"kvstore": {"driver": "memry"}}, "memory"),
        ({"context": {"file_io_synch": False}}, "file_io_sync"),
        ({"metadata": {"shap": [1]}}, "shape"),
        ({"metadata": {"data_type": "flaot32"}}, "float32"),
        ({"metadata": {"codecs": ["zsdt"]}}, "zstd"),
        ({"metadata": {"codecs": [{"name": "zstd", "configuration": {"levl": 1}}]}}, "level"),
        ({"driver": "zarr", "metadata": {"compresor": None}}, "compressor"),
        ({"driver": "zarr", "metadata": {"dtype": "uint16"}}, "<u2"),
    ],
)
def test_a_typo_gets_a_suggestion(path, change, meant):
    with pytest.raises(ValueError, match=re.escape(f'Did you mean "{meant}"?')):
        tl.create({**spec_at(path), **change}, dtype="uint16", shape=[1]).result()
    assert not path.exists()


@pytest.mark.parametrize(
    "demand",
    [
        {"dtype": "int8"},
        {"shape": [5]},
        {"shape": [4, 1]},
        {"fill_value": 3},
        {"metadata": {"chunk_grid": grid(4)}},
        {"metadata": {"codecs": ["gzip"]}},
        {
            "metadata": {
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}}
            }
        },
        {"metadata": {"attributes": {"a": 1}}},
    ],
)
def test_a_mismatch_is_a_failed_precondition(path, demand):
    create(path, [4], [2], ["zstd"])
    options = {key: value for key, value in demand.items() if key != "metadata"}
    for library in tl, ts:
        with pytest.raises(ValueError, match=r"^FAILED_PRECONDITION: "):
            library.open(spec_at(path, metadata=demand.get("metadata", {})), **options).result()


def store_metadata(path, version=3, prefix="", **changes):
    metadata = {
        "zarr_format": 2,
        "shape": [2, 3],
        "chunks": [2, 3],
        "dtype": "<f4",
        "compressor": None,
    }
    metadata |= {"order": "C", "fill_value": 0, "filters": None}
    if version == 3:
        metadata = {"zarr_format": 3, "node_type": "array", "shape": [2, 3], "data_type": "float32"}
        metadata |= {"chunk_grid": grid(2, 3), "chunk_key_encoding": {"name": "default"}}
        metadata |= {"fill_value": 0, "codecs": [BYTES]}
    path.mkdir()
    text = prefix + json.dumps(metadata | changes, indent=1)
    (path / ("zarr.json" if version == 3 else ".zarray")).write_text(text)


@pytest.mark.parametrize(
    ("version", "dtype", "spelling", "bits"),
    [
        (3, "float32", "NaN", "0000c07f"),
        (3, "float32", float("nan"), "0000c07f"),
        (3, "float32", "0x7fc00001", "0100c07f"),
        (3, "float64", "-Infinity", "000000000000f0ff"),
        (3, "float16", -0.0, "0080"),
        (3, "bfloat16", "Infinity", "807f"),
        (3, "float8_e4m3fnuz", "NaN", "80"),
        (3, "complex64", ["NaN", 1], "0000c07f0000803f"),
        (3, "uint64", 2**64 - 1, "ff" * 8),
        (3, "int64", -(2**63) + 1, "01" + "00" * 6 + "80"),
        (3, "int4", -1, "0f"),
        (3, "int16", 3.0, "0300"),
        (3, "bool", 0, "00"),
        (3, "int8", None, "00"),
        (2, "<u1", None, "00"),
        (2, ">i2", 258, "0201"),
        (2, "<c8", 0, "00" * 8),
        (2, "|b1", True, "01"),
        (2, "float4_e2m1fn", "Ag==", "02"),
    ],
)
def test_spellings_of_a_fill_value(path, version, dtype, spelling, bits):
    store_metadata(
        path, version, fill_value=spelling, **{"data_type" if version == 3 else "dtype": dtype}
    )
    assert tl.open(path).result()[1, 1].read().result().tobytes().hex() == bits


def test_spellings_of_real_writers_are_read_and_kept(path):
    extras = {
        "_private": {"a": 1},
        "note": {"must_understand": False},
        "attributes": {"x": 1e400, "é": "\udc80"},
    }
    codecs = [{"name": "transpose", "configuration": {"order": "F"}}, {"name": "bytes"}]
    store_metadata(path, prefix="\ufeff", codecs=codecs, storage_transformers=[], **extras)
    (path / "c/0").mkdir(parents=True)
    (path / "c/0/0").write_bytes(ramp(2, 3, dtype="float32").tobytes("F"))
    array = tl.open(path).result()
    np.testing.assert_array_equal(array.read().result(), ramp(2, 3))
    array.resize(exclusive_max=[4, 3]).result()
    rewritten = json.loads((path / "zarr.json").read_text())
    assert rewritten == rewritten | extras | {"shape": [4, 3], "codecs": codecs}


@pytest.mark.parametrize(
    ("version", "change", "cause"),
    [
        (3, {"shape": [2]}, "should have length 1"),
        (3, {"shape": [-1, 3]}, '"shape"'),
        (3, {"chunk_grid": grid(0, 3)}, "has 0 for dimension 0"),
        (3, {"chunk_grid": grid(2**40, 2**40)}, "too large"),
        (3, {"data_type": "uint8", "fill_value": 300}, '"fill_value"'),
        (3, {"codecs": [BYTES, {"name": "rot13"}]}, '"rot13"'),
        (3, {"codecs": [{"name": "zstd"}, BYTES]}, "out of order"),
        (
            3,
            {"codecs": [{"name": "transpose", "configuration": {"order": [0, 0]}}, BYTES]},
            "permutation",
        ),
        (3, {"extension": {"name": "x"}}, '"extension"'),
        (3, {"storage_transformers": [{"name": "x"}]}, "storage transformer"),
        (3, {"zarr_format": 4}, '"zarr_format"'),
        (2, {"filters": [{"id": "pickle"}]}, '"pickle"'),
        (2, {"order": "K"}, '"order"'),
    ],
)
def test_broken_metadata_names_the_file_and_the_cause(path, version, change, cause):
    store_metadata(path, version, **change)
    with pytest.raises(ValueError, match=f"^FAILED_PRECONDITION: .*{path}/.?zarr.*{cause}"):
        tl.open(path).result()


def test_metadata_that_is_not_json(path):
    path.mkdir()
    (path / "zarr.json").write_text('{\n "shape": [1,')
    with pytest.raises(ValueError, match=r"^DATA_LOSS: .*zarr.json.*line 2"):
        tl.open(path).result()


def test_a_context_shares_the_memory_store():
    context = tl.Context()
    tl.create("memory://a", dtype="int8", shape=[1], context=context).result()[0] = 4
    assert tl.open("memory://a", context=context).result()[0].read().result() == 4
    with pytest.raises(FileNotFoundError):
        tl.open("memory://a").result()


@pytest.mark.parametrize(("stored", "claimed"), [("/", None), ("/", "."), (".", "/")])
def test_chunks_under_other_keys_than_the_metadata_says_are_never_fill(path, stored, claimed):
    metadata = {"chunks": [2, 2], "dimension_separator": stored}
    tl.create(spec_at(path, "zarr", metadata=metadata), dtype="int8", shape=[4, 4]).result()[2:] = 1
    assert tl.open(path).result().read().result().sum() == 8
    text = json.loads((path / ".zarray").read_text()) | {"dimension_separator": claimed}
    (path / ".zarray").write_text(json.dumps(text))
    array, before = tl.open(path).result(), files(path)
    for attempt in array[3, 3].read(), array.read(), array.write(2):
        with pytest.raises(ValueError, match=f'set "dimension_separator" to "{stored}"'):
            attempt.result()
    assert files(path) == before


def test_a_file_called_info_is_no_volume(path):
    path.mkdir()
    for text in "Scanned on Monday", '{"type": "notes"}':
        (path / "info").write_text(text)
        with pytest.raises(FileNotFoundError):
            tl.open(path).result()
    assert tl.open_group(path, create=True).result().driver == "zarr3"
