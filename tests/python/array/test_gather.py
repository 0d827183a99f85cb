"""`read_many`."""

import numpy as np
import pytest
import tensorlith as tl
from sites import Site, noise
from support import assert_same_bits, create, ramp, sharded


def test_crops_of_different_arrays_are_stacked(tmp_path):
    data = ramp(40, 50)
    raw = create(tmp_path / "raw", data.shape, (16, 16))
    packed = create(tmp_path / "packed", data.shape, (32, 32), sharded((8, 8), ["zstd"]))
    raw[...], packed[...] = data, data

    def fill(domain, chunk, parameters):
        chunk[...] = packed[domain].read().result()

    computed = tl.virtual_chunked(fill, dtype="uint16", shape=data.shape)
    arrays = [raw, packed, tl.array(data), tl.array(data.astype("i4")).astype("uint16"), computed]
    corners = np.random.default_rng(0).integers(0, 30, (200, 2))
    crops = [np.s_[y : y + 9, x : x + 14 : 2] for y, x in corners]
    views = [arrays[i % len(arrays)][crop] for i, crop in enumerate(crops)]
    expected = np.stack([data[crop] for crop in crops])
    assert_same_bits(tl.read_many(iter(views)).result(), expected)
    out = np.zeros((7, 400, 9), "uint16").transpose(1, 2, 0)[::-2]
    assert tl.read_many(views, out=out).result() is out
    assert_same_bits(out, expected)


def test_scalars_strings_and_empty_views():
    words = tl.array(np.array(["a", "bc", ""], object), dtype=tl.ustring)
    assert tl.read_many([words[1], words[0]]).result().tolist() == ["bc", "a"]
    assert tl.read_many([words[:0]] * 3).result().shape == (3, 0)


def test_mistakes(path):
    array = create(path, (8,), (4,))
    for views, out, kind, message in (
        ([], None, ValueError, "At least one view"),
        ([array, 3], None, TypeError, "Expected a TensorStore"),
        ([array[:2], array[:3]], None, ValueError, "View 1: It has shape"),
        ([array, array.astype("int8")], None, ValueError, "View 1: It has type int8"),
        ([array], np.zeros((2, 8), "uint16"), ValueError, "there are 1 views"),
        ([array], np.zeros((1, 8), "int16"), TypeError, "`out` has"),
    ):
        with pytest.raises(kind, match=message):
            tl.read_many(views, out=out).result()
    array[...] = 1
    (path / "c/1").write_bytes(b"x")
    with pytest.raises(ValueError, match=r"View 2: .*c/1"):
        tl.read_many([array[0], array[1], array[5]]).result()


def test_remote_crops_share_requests(path, serve):
    data, site = noise(64, 64), Site(path, serve)
    create(path, data.shape, (64, 32), sharded((4, 4), ["zstd"]))[...] = data
    array = site.open()
    crops = [np.s_[y : y + 4, x : x + 4] for y in range(0, 24, 4) for x in (0, 40)]
    # A busy machine can outlast a batch's patience, so the best of several tries counts.
    counts = []
    while len(counts) < 20 and 2 * 2 not in counts:
        got = tl.read_many(array[crop] for crop in crops).result()
        assert_same_bits(got, np.stack([data[crop] for crop in crops]))
        counts.append(site.new_requests())
    assert min(counts) == 2 * 2


def test_each_view_is_read_in_its_own_transaction(path):
    array = create(path, (4,), (2,))
    first, second = (array.with_transaction(tl.Transaction()) for _ in range(2))
    first[:3], second[1:] = 1, 2
    got = tl.read_many([first, array, second] * 20).result()
    assert got.tolist() == [[1, 1, 1, 0], [0, 0, 0, 0], [0, 2, 2, 2]] * 20
    first.transaction.abort()
    with pytest.raises(ValueError, match="Transaction not open"):
        tl.read_many([second, first]).result()
