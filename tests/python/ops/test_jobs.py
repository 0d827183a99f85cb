"""The jobs as Python functions, and what notebooks show."""

import os
import signal
import threading
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorlith as tl
import zarr
from support import create, ramp, sharded, spec_at
from terminals import Stalling


@pytest.fixture
def array(tmp_path):
    made = create(tmp_path / "a", [8, 100], [1, 100])
    made[...] = ramp(8, 100)
    return made


def test_copy_takes_typed_options_and_reports_progress(tmp_path, array):
    calls = []
    report = tl.copy(
        tmp_path / "a",
        tmp_path / "b",
        format="zarr2",
        chunks=(np.int64(2), -1),
        codec="gzip:1",
        dtype=np.float32,
        select="2:",
        memory=2**26,
        progress=lambda done, total: calls.append((done, total, threading.get_ident())),
    )
    copy = zarr.open_array(tmp_path / "b", zarr_format=2)
    np.testing.assert_array_equal(copy[...], ramp(8, 100, dtype="f4")[2:], strict=True)
    assert (copy.chunks, copy.compressors[0].level) == ((2, 100), 1)
    assert calls[-1] == (report["bytes"], report["bytes"], threading.get_ident())
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        tl.copy(array, tmp_path / "b")
    tl.copy(array, spec_at(tmp_path / "b"), overwrite=True)
    assert tl.diff(array, tmp_path / "b")["equal"]
    with pytest.raises(FileNotFoundError):
        tl.copy(tmp_path / "nowhere", tmp_path / "c")


def test_views_groups_and_arrays_in_memory_are_sources(tmp_path, array):
    held = tl.create("memory://m", dtype="int8", shape=[3]).result()
    held[...] = 5
    for i, source in enumerate(
        [array[2:5, ::3].T, tl.array([1.5, 2]), held, held[1:].astype("f4")]
    ):
        tl.copy(source, tmp_path / f"{i}.npy", context=tl.Context({"file_io_sync": False}))
        np.testing.assert_array_equal(np.load(tmp_path / f"{i}.npy"), source, strict=True)
    namesake = tl.create("memory://m", dtype="int8", shape=[3]).result()
    assert tl.diff(held, namesake)["arrays"][0]["different"] == 3
    with pytest.raises(ValueError, match="Both sides"):
        tl.diff(held.kvstore, "memory://m")
    context = tl.Context()
    tl.copy(array, "memory://a", context=context)
    assert tl.diff("memory://a", array, context=context)["equal"]
    group = tl.open_group(tmp_path / "g", create=True).result()
    group.create_array("x", dtype="int8", shape=[2])[...] = 3
    assert tl.verify(group)["arrays"] == 1


def test_a_path_need_not_be_utf8(tmp_path, array):
    target = tmp_path / os.fsdecode(b"caf\xe9")
    tl.copy(array, target)
    assert (target / "zarr.json").exists()


def test_lost_metadata_is_a_warning_at_the_call(tmp_path, array):
    array.attrs["a\x1b"] = 1
    with pytest.warns(tl.ConversionWarning, match="^[ -~]*attribute[ -~]*$") as caught:
        tl.copy(tmp_path / "a", tmp_path / "b.npy")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_or_ctrl_c_stops_the_copy(tmp_path, array, serve, error):
    stalling = Stalling(tmp_path / "a", "c/7/0")
    source = f"{serve(stalling).url}/|zarr3"

    def progress(done, total):
        if stalling.asked.is_set() and error is ZeroDivisionError:
            raise error

    def interrupt():
        stalling.asked.wait(60)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(error):
            if error is KeyboardInterrupt:
                threading.Thread(target=interrupt).start()
            tl.copy(
                source, tmp_path / "b", progress=progress if error is ZeroDivisionError else None
            )
    finally:
        signal.signal(signal.SIGINT, previous)
        stalling.go.set()
    assert not (tmp_path / "b/zarr.json").exists()
    tl.copy(source, tmp_path / "b")
    assert tl.diff(array, tmp_path / "b")["equal"]


def test_verify_and_diff_report_rather_than_raise(tmp_path, array):
    assert tl.verify(array, record=True, manifest=tmp_path / "m")["recorded"]
    tl.copy(array, tmp_path / "b")
    array[3, :2] = [302, 304]
    assert tl.verify(tmp_path / "a", manifest=tmp_path / "m")["altered"] == ["c/3/0"]
    (pair,) = tl.diff(array, tmp_path / "b", atol=1)["arrays"]
    assert pair["first"] == [{"position": [3, 1], "a": 304, "b": 302}]


def test_pyramid(tmp_path, array):
    sizes = tl.Unit("4nm"), "4nm"
    report = tl.pyramid(
        array, tmp_path / "p", axes=["y", "x"], voxel_size=sizes, levels=2, method="min"
    )
    assert [level["scale"] for level in report["levels"]] == [[4, 4], [8, 8]]
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "p/1")[...], ramp(8, 100)[::2, ::2])


def test_an_array_that_was_opened_safely_stays_so(tmp_path, array):
    safely = tl.open(tmp_path / "a", safe=True).result()
    tl.copy(safely, tmp_path / "packed")
    assert tl.diff(array, tmp_path / "packed")["equal"]
    with pytest.raises(ValueError, match=r"(?i)safe"):
        tl.diff(safely, tmp_path / "packed")


def page_of(thing):
    page = ElementTree.fromstring(thing._repr_html_())
    return page, {row[0].text: [cell.text for cell in row[1:]] for row in page.iter("tr")}


def cuts(page, level):
    return page.find(f".//path[@class='{level}']").get("d").count("M")


def test_an_array_shows_its_layout_without_reading(path):
    nasty = "<script>&\u202e"
    domain = tl.IndexDomain(shape=[40, 60], labels=[nasty, "x"])
    chunks = {"name": "regular", "configuration": {"chunk_shape": [20, 30]}}
    spec = spec_at(path, metadata={"chunk_grid": chunks, "codecs": sharded([10, 10])})
    array = tl.create(spec, dtype="uint16", domain=domain, dimension_units=["4nm", None]).result()
    before = tl.experimental_collect_matching_metrics()
    page, rows = page_of(array)
    assert tl.experimental_collect_matching_metrics() == before
    assert page.find(".//script") is None
    assert rows["labels"] == ["<script>&\\u202e, x"]
    assert rows["units"] == ["4 nm, -"]
    assert rows["chunks"][0].endswith("10 (24 of 200 bytes)")
    assert (cuts(page, "chunk_shape"), cuts(page, "shard_shape")) == (3 + 5, 1 + 1)
    page, rows = page_of(array[5:15, 0])
    assert (rows["chunks"], cuts(page, "chunk_shape")) == (["10 (2 of 20 bytes)"], 1)


def test_any_array_has_a_small_summary(tmp_path):
    huge = create(tmp_path / "a", [10**12] * 4, [1] * 4)
    for array in (
        huge,
        huge[0, 0, 0, 0],
        huge[:0],
        huge[[1, 5], ::-7],
        create(tmp_path / "b", [], []),
        tl.array(["a"]),
        tl.downsample(huge, [2] * 4, "mean"),
        tl.virtual_chunked(lambda *args: None, dtype="int8", rank=2),
    ):
        assert page_of(array)[1]["dtype"] == [array.dtype.name]
        assert len(array._repr_html_()) < 8000


def test_a_group_shows_its_first_members(path):
    group = tl.open_group(spec_at(path), create=True).result()
    group.create_array("<b>", dtype="int8", shape=[2048])
    for i in range(41):
        group.create_group(f"g{i:02}")
    _, rows = page_of(group)
    assert (rows["<b>"], rows["g00/"]) == (["int8", "2048", "2048", "2 KiB"], ["group"])
    assert "and 2 more" in rows
