"""Stores that are made of stores behave as TensorStore's do."""

import pickle
import random
import struct

import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
from support import BYTES, create, ramp, sharded

CRC = {"name": "crc32c"}
INDEXES = [
    {"index_codecs": [BYTES, CRC]},
    {"index_codecs": [BYTES], "index_location": "start"},
    {
        "index_codecs": [
            {"name": "transpose", "configuration": {"order": [2, 1, 0]}},
            {"name": "bytes", "configuration": {"endian": "big"}},
        ]
    },
]


def shard(base, grid=(2, 3), **index):
    return {"driver": "zarr3_sharding_indexed", "base": base, "grid_shape": grid} | (
        index or INDEXES[0]
    )


def cell(*position):
    return struct.pack(f">{len(position)}I", *position)


def stack(root):
    layers = [
        {"base": f"{root}all/"},
        {"base": f"{root}prefix/", "prefix": "p/"},
        {"base": f"{root}exact", "exact": "e"},
        {"base": f"{root}range/", "inclusive_min": "m1", "exclusive_max": "m5"},
        {"base": f"{root}part/", "prefix": "qq/", "strip_prefix": 1},
    ]
    return {"driver": "kvstack", "layers": layers}


def contents(store):
    return {key: store[key] for key in store.list().result()}


@pytest.mark.parametrize(
    "spec",
    [
        "file:///a.zip|zip:d/",
        "memory://a|zip:b%20c.zip|zip",
        {"driver": "zip", "base": "file:///a", "compression": "zstd"},
        shard("file:///s"),
        shard("memory://") | {"path": "\0\0\0\1"},
        stack("file:///"),
    ],
)
def test_specs_are_those_of_tensorstore(spec):
    def facts(library):
        parsed, store = library.KvStore.Spec(spec), library.KvStore.open(spec).result()
        yield parsed.to_json(), parsed.to_json(True), parsed.base and parsed.base.to_json()
        yield store.path, store.base and store.base.url
        if parsed.to_json()["driver"] != "kvstack":  # TensorStore respells its layers.
            yield repr(store), store.spec().to_json()
        try:
            yield parsed.url, store.url
        except NotImplementedError:
            yield None

    assert list(facts(tl)) == list(facts(ts))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"driver": "zip"}, "base"),
        ("zip://a", "must follow"),
        ("file:///a|zarr3", "not the URL of a kvstore"),
        ("file:///a" + "|zip" * 1000, "limit"),
        (shard("memory://", (0,)), "grid_shape"),
        (shard("memory://", index_codecs=[BYTES, {"name": "gzip"}]), "fixed size"),
        ({"driver": "kvstack", "layers": [{}]}, "position 0.*base"),
        ({"driver": "kvstack", "layers": [{"base": "/", "prefix": "a", "exact": "b"}]}, "At most"),
        ({"driver": "kvstack", "layers": [{"base": "/", "strip_prefix": 1}]}, "strip_prefix"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_specs_are_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        tl.KvStore.Spec(spec)


def test_a_nested_context_is_kept():
    base = {"driver": "memory", "path": "s", "context": {"memory_key_value_store": {}}}
    store = tl.KvStore.open(shard(base)).result()
    store[cell(0, 0)] = b"abc"
    assert store.base[""].startswith(b"abc")
    assert tl.KvStore.open(store.spec(retain_context=True)).result()[cell(0, 0)] == b"abc"
    assert contents(tl.KvStore.open(store.spec()).result()) == {}
    with pytest.raises(TypeError, match="memory"):
        pickle.dumps(store)


def test_kvstack_puts_keys_where_tensorstore_does(tmp_path):
    def story(library, root):
        store, below = (library.KvStore.open(spec).result() for spec in (stack(root), root))
        below["all/p/hidden"] = below["all/e"] = below["range/7"] = b"hidden"
        for key in "x", "p/1", "p/d/2", "p0", "e", "e1", "m1", "m4z", "m5", "qq/3", "qq":
            store[key] = key
        yield contents(store), contents(below)
        if library is tl:  # TensorStore aborts.
            assert contents(store / "p/d/") == {b"2": b"p/d/2"}
        yield sorted(store.list(library.KvStore.KeyRange("e", "m2")).result())
        yield contents(tl.KvStore.open(store.spec().to_json()).result())
        yield contents(pickle.loads(pickle.dumps(store)))
        store.delete_range(library.KvStore.KeyRange("e1", "p0")).result()
        yield contents(below)

    assert list(story(tl, f"file://{tmp_path}/a/")) == list(story(ts, f"file://{tmp_path}/b/"))


def test_an_array_can_keep_its_metadata_apart(tmp_path):
    layers = [
        {"base": f"file://{tmp_path}/chunks/", "prefix": "c/"},
        {"base": f"file://{tmp_path}/meta.json", "exact": "zarr.json"},
    ]
    spec = {"driver": "zarr3", "kvstore": {"driver": "kvstack", "layers": layers}}
    array = tl.open(spec, create=True, shape=(5,), dtype="uint16").result()
    array[:2], array[2:] = ramp(5)[:2], ramp(5)[2:]
    np.testing.assert_array_equal(ts.open(spec).result(), ramp(5))
    assert "other" not in array.kvstore
    with pytest.raises(ValueError, match="not found in any layers"):
        array.kvstore["other"] = b""


@pytest.mark.parametrize("index", INDEXES)
def test_a_shard_is_shared_with_tensorstore(tmp_path, index):
    spec = shard(f"file://{tmp_path}/s", **index) | {"context": {"file_io_sync": False}}
    stores = [library.KvStore.open(spec).result() for library in (tl, ts)]
    chance, expected = random.Random(1), {}
    for _ in range(60):
        key = cell(chance.randrange(2), chance.randrange(3))
        value = chance.choice([None, chance.randbytes(chance.randrange(4))])
        chance.choice(stores)[key] = value
        expected = {k: v for k, v in (expected | {key: value}).items() if v is not None}
        assert contents(stores[0]) == contents(stores[1]) == expected
    assert contents(stores[0] + cell(1)) == contents(stores[1] + cell(1))
    stores[0].delete_range(tl.KvStore.KeyRange(cell(1))).result()
    assert contents(stores[1]) == {k: v for k, v in expected.items() if k < cell(1)}
    stores[0].delete_range(tl.KvStore.KeyRange()).result()
    assert list(tmp_path.iterdir()) == []


def test_writes_to_a_shard_are_conditional_and_lose_nothing(tmp_path):
    store = tl.KvStore.open(shard(f"{tmp_path}/s", (40,))).result()
    missing = store.read(cell(0)).result().stamp.generation
    for write in [store.write(cell(n), b"%d" % n, if_equal=missing) for n in range(40)]:
        assert write.result().generation
    assert contents(store) == {cell(n): b"%d" % n for n in range(40)}
    assert not store.write(cell(0), b"x", if_equal=missing).result().generation
    old = store.read(cell(0)).result().stamp.generation
    assert store.write(cell(0), b"y", if_equal=old).result().generation
    assert not store.write(cell(0), None, if_equal=old).result().generation
    assert store[cell(0)] == b"y"


def test_the_chunks_of_an_array_are_a_shard_stores_values(tmp_path):
    create(tmp_path, (2, 6), (2, 6), sharded((1, 2))).write(ramp(2, 6)).result()
    store = tl.KvStore.open(shard(f"{tmp_path}/c/0/0")).result()
    assert store[cell(1, 2)] == ramp(2, 6)[1, 4:].tobytes()
    for key in b"", b"x", cell(2, 0), cell(0, 0, 0), bytes(500):
        with pytest.raises(ValueError, match="Invalid key"):
            store[key]
    (tmp_path / "c/0/0").write_bytes(b"short")
    with pytest.raises(ValueError, match=r"DATA_LOSS.*0000000100000002.*c/0/0.*truncated"):
        store[cell(1, 2)] = b"1"
