"""Zip archives as other programs write them are read, and arrays in them are found."""

import io
import pickle
import re
import struct
import warnings
import zipfile
import zlib

import imagecodecs
import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
import zarr
from mocks import Proxy
from support import BYTES, create, files, ramp, sharded

TEXT = b"".join(b"%d," % n for n in range(20000))


def archive(path, entries, method=zipfile.ZIP_STORED):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "w", method) as out:
        for name, data in entries:
            out.writestr(name, data)
    return path


def folder_entries(path, prefix=""):
    return [(prefix + name, (path / name).read_bytes()) for name in files(path)]


def store_of(path, library=tl):
    return library.KvStore.open(f"file://{path}|zip:").result()


def contents(store):
    return {key.decode(): store[key] for key in store.list().result()}


def relabel(path, **fields):
    """Changes fields of the last entry, in the directory and in its own header."""
    data = bytearray(path.read_bytes())
    central, local = data.rindex(b"PK\1\2"), data.rindex(b"PK\3\4")
    places = {"flags": (8, "<H"), "method": (10, "<H"), "crc": (16, "<I"), "size": (24, "<I")}
    for name, value in fields.items():
        offset, form = places[name]
        struct.pack_into(form, data, central + offset, value)
        struct.pack_into(form, data, local + offset - 2, value)
    path.write_bytes(data)
    return path


class Pipe(io.BytesIO):
    """It cannot seek, so sizes follow the data in descriptors."""

    def seek(self, *args):
        raise OSError


@pytest.mark.parametrize("method", [0, 8, 12, 14])
@pytest.mark.parametrize(
    "shape", ["plain", "streamed", "zip64", "streamed zip64", "prefixed zip64"]
)
def test_what_zipfile_writes_is_read(tmp_path, monkeypatch, method, shape):
    if "zip64" in shape:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 70)
    expected = {"d/big": TEXT, "d/é": b"small", "empty": b"", "twice": b"last"}
    entries = [("twice", b"first"), ("d/", b""), *expected.items()]
    data = archive(Pipe() if "streamed" in shape else io.BytesIO(), entries, method).getvalue()
    (tmp_path / "a").write_bytes(b"#!/bin/sh\n" * ("prefixed" in shape) + data)
    store = store_of(tmp_path / "a")
    assert contents(store) == expected
    assert store.read("d/big", byte_range=slice(7000, 7100)).result().value == TEXT[7000:7100]
    assert "d/" not in store
    assert (store / "d/").list().result() == [b"big", "é".encode()]


@pytest.mark.parametrize(
    ("method", "encode"), [(93, imagecodecs.zstd_encode), (95, imagecodecs.lzma_encode)]
)
def test_zstd_and_xz_are_read_as_by_tensorstore(tmp_path, method, encode):
    path = archive(tmp_path / "a", [("k", encode(TEXT))])
    relabel(path, method=method, crc=zlib.crc32(TEXT), size=len(TEXT))
    assert contents(store_of(path)) == contents(store_of(path, ts)) == {"k": TEXT}


def test_a_comment_and_padding_may_follow(tmp_path):
    with zipfile.ZipFile(tmp_path / "a", "w") as out:
        out.writestr("k", b"1")
        out.comment = b"PK\5\6" + b"x" * 60000
    with open(tmp_path / "a", "ab") as out:
        out.write(bytes(500))
    assert contents(store_of(tmp_path / "a")) == {"k": b"1"}


def test_no_name_leads_outside(tmp_path):
    windows = [zipfile.ZipInfo(name) for name in ("w\\x", "..\\y")]
    for info in windows:
        info.create_system = 0
    names = ["../a", "/b", "c/../../d", "c/..", "./e", "f..g", *windows]
    store = store_of(archive(tmp_path / "a", [(name, b"1") for name in names]))
    assert list(contents(store)) == ["e", "f..g", "w/x"]
    assert "../a" not in store


@pytest.mark.parametrize(
    ("method", "fields", "message"),
    [
        (0, {"crc": 1}, "DATA_LOSS.*CRC-32"),
        (8, {"crc": 1}, "DATA_LOSS.*CRC-32"),
        (8, {"size": 100}, "more than the expected 100 bytes"),
        (8, {"size": len(TEXT) + 1}, "should hold"),
        (8, {"size": 2**32 - 2}, "cannot hold"),
        (0, {"flags": 1}, "encrypted"),
        (0, {"method": 9}, "Deflate64"),
        (0, {"method": 77}, "method 77"),
    ],
)
def test_a_bad_entry_is_refused_by_name(tmp_path, method, fields, message):
    path = relabel(archive(tmp_path / "a", [("good", b"1"), ("bad", TEXT)], method), **fields)
    with pytest.raises((ValueError, NotImplementedError), match=message) as caught:
        store_of(path)["bad"]
    assert f'"bad" in local file "{path}"' in str(caught.value)
    assert store_of(path)["good"] == b"1"


def test_a_link_is_not_taken_for_data(tmp_path):
    link = zipfile.ZipInfo("k")
    link.external_attr = 0o120777 << 16
    with pytest.raises(ValueError, match="symbolic link"):
        store_of(archive(tmp_path / "a", [(link, b"../elsewhere")]))["k"]


def test_a_cut_archive_does_not_pass_for_the_one_it_holds(tmp_path):
    inner = archive(io.BytesIO(), [("k", b"1")]).getvalue()
    path = archive(tmp_path / "a", [("inner.zip", inner)])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="cut short"):
        store_of(path)["k"]


def test_a_changed_archive_is_seen(tmp_path):
    store = store_of(tmp_path / "a")
    assert contents(store) == {}
    for entries in {"a": b"1"}, {"b": b"2"}, {"c": b"", "b": b"34"}:
        archive(tmp_path / "a", entries.items())
        assert contents(store) == entries
    with pytest.raises(NotImplementedError, match="cannot be changed"):
        store["a"] = b"1"


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_what_zarr_python_writes_is_read(tmp_path, zarr_format):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        array = zarr.create_array(
            store, shape=(9, 7), chunks=(4, 4), dtype="uint16", zarr_format=zarr_format
        )
        array[:] = 7
        array[:] = ramp(9, 7)
    np.testing.assert_array_equal(tl.open(tmp_path / "a.zip").result(), ramp(9, 7))


@pytest.mark.parametrize("method", [0, 8])
def test_parts_of_shards_are_read(tmp_path, method):
    values = ramp(600, 500)
    create(tmp_path / "a", values.shape, (512, 512), sharded((64, 64))).write(values).result()
    array = tl.open(archive(tmp_path / "z", folder_entries(tmp_path / "a"), method)).result()
    for part in np.s_[3, 4], np.s_[100:550, 7], np.s_[:]:
        np.testing.assert_array_equal(array[part], values[part])


@pytest.mark.parametrize(
    ("rows", "codecs"), [(3, [BYTES]), (3000, [BYTES]), (3000, sharded((100, 100)))]
)
def test_a_damaged_raw_chunk_is_noticed(tmp_path, rows, codecs):
    values = ramp(rows, 400)
    create(tmp_path / "a", values.shape, (rows, 200), codecs).write(values).result()
    path = archive(tmp_path / "z", folder_entries(tmp_path / "a"))
    path.write_bytes(path.read_bytes().replace(values[1, :50].tobytes(), bytes(100), 1))
    with pytest.raises(ValueError, match=r"DATA_LOSS.*c/0/0.*CRC-32"):
        tl.open(path).result().read().result()


def damaged_shard(tmp_path, target, rows):
    """One stored shard with no checksum of its own, whose last row is damaged."""
    values = ramp(rows, 500)
    values[-1] = 60001
    create(tmp_path / "a", values.shape, values.shape, sharded((10, 500))).write(values).result()
    path = archive(target, folder_entries(tmp_path / "a"))
    path.write_bytes(path.read_bytes().replace(values[-1].tobytes(), bytes(1000), 1))
    return path


def first_element(base, **members):
    kvstore = {"driver": "zip", "base": base, **members}
    return tl.open({"driver": "zarr3", "kvstore": kvstore}).result()[0, 0].read().result()


@pytest.mark.parametrize("rows", [100, 10000])
def test_a_small_read_of_a_local_entry_checks_all_of_it(tmp_path, rows):
    url = f"file://{damaged_shard(tmp_path, tmp_path / 'z', rows)}"
    with pytest.raises(ValueError, match=r"DATA_LOSS.*c/0/0.*CRC-32"):
        first_element(url)
    assert first_element(url, check_partial_reads=False) == 1


def test_a_large_sound_entry_passes_the_check(tmp_path):
    values = ramp(10001, 499)
    np.savez(tmp_path / "a.npz", x=values)
    array = tl.open(f"file://{tmp_path}/a.npz|zip:x.npy").result()
    np.testing.assert_array_equal(array[10000], values[10000])


def test_remote_entries_are_checked_if_small_or_asked_or_in_a_job(tmp_path, nginx, serve):
    nginx.folder.mkdir(exist_ok=True)
    damaged_shard(tmp_path / "small", nginx.folder / "small.zip", 1000)
    damaged_shard(tmp_path / "large", nginx.folder / "large.zip", 10000)
    proxy = serve(nginx.host, kind=Proxy)
    small, large = f"{proxy.url}/small.zip", f"{proxy.url}/large.zip"
    assert first_element(large) == 1
    ranges = re.findall(r"(\d+)-(\d+)", " ".join(r.headers.get("Range", "") for r in proxy.log))
    assert 0 < sum(int(last) - int(first) for first, last in ranges) < 1 << 20
    corner = tl.open(f"{large}|zip:").result()[:1]
    for action in [
        lambda: first_element(small),
        lambda: first_element(large, check_partial_reads=True),
        lambda: tl.copy(corner, tmp_path / "corner.zarr"),
        lambda: tl.copy(f"{large}|zip:", tmp_path / "whole.zarr"),
    ]:
        with pytest.raises(ValueError, match="CRC-32"):
            action()
    assert not tl.verify(f"{large}|zip:")["ok"]


@pytest.fixture
def nest(tmp_path):
    create(tmp_path / "plain", (5,), (2,)).write(ramp(5)).result()
    np.save(tmp_path / "x.npy", ramp(5))
    np.savez_compressed(tmp_path / "one.npz", x=ramp(5))
    np.savez(tmp_path / "two.npz", x=ramp(5), y=ramp(2))
    top = folder_entries(tmp_path / "plain", "top/")
    archive(tmp_path / "top.zip", [*top, ("__MACOSX/top/._c", b"")])
    archive(tmp_path / "two.zip", [*top, ("other", b"")])
    archive(tmp_path / "outer.zip", [("in.zip", (tmp_path / "two.zip").read_bytes())], 8)
    group = b'{"zarr_format":3,"node_type":"group"}'
    archive(tmp_path / "group.zip", [("g/zarr.json", group), *((f"g/{k}", v) for k, v in top)])
    return tmp_path


def test_formats_are_detected_inside_archives(nest):
    for given, url in {
        "x.npy": "x.npy|npy:",
        "one.npz": "one.npz|zip:x.npy|npy:",
        "two.npz|zip:x.npy": "two.npz|zip:x.npy|npy:",
        "top.zip": "top.zip|zip:top/|zarr3:",
        "top.zip/": "top.zip|zip:top/|zarr3:",
        "top.zip|zip": "top.zip|zip:top/|zarr3:",
        "two.zip/top": "two.zip|zip:top/|zarr3:",
        "two.zip/top/zarr.json": "two.zip|zip:top/|zarr3:",
        "two.zip|zip:|zarr3:top": "two.zip|zip:top/|zarr3:",
        "outer.zip/in.zip/top": "outer.zip|zip:in.zip|zip:top/|zarr3:",
    }.items():
        array = tl.open(f"{nest}/{given}").result()
        assert array.url == f"file://{nest}/{url}"
        for again in array, pickle.loads(pickle.dumps(array)), tl.open(array.url).result():
            np.testing.assert_array_equal(again, ramp(5))
    np.testing.assert_array_equal(ts.open(array.spec().to_json()).result(), ramp(5))


def test_an_image_in_an_archive_is_detected(tmp_path):
    pixels = ramp(6, 5, 3, dtype="uint8")
    path = archive(tmp_path / "a", [("d/image", imagecodecs.png_encode(pixels))], 8)
    array = tl.open(path).result()
    assert array.url == f"file://{path}|zip:d/image|png:"
    np.testing.assert_array_equal(array, pixels)


def test_failed_detection_says_where_it_looked(nest):
    for given, message in {
        "two.zip": f'"" in local file "{nest}/two.zip": there is no array',
        "two.zip/other": f'"other" in local file "{nest}/two.zip": it is a file of no known',
        "group.zip": 'is a group, not an array. Open one of its arrays: "top"',
    }.items():
        with pytest.raises(ValueError, match=re.escape(message)):
            tl.open(f"{nest}/{given}").result()


def test_a_folder_may_be_named_like_an_archive(tmp_path):
    tl.create(tmp_path / "a.zip/b", shape=(2,), dtype="uint8").result()
    assert tl.open(tmp_path / "a.zip/b").result().url == f"file://{tmp_path}/a.zip/b/|zarr3:"
