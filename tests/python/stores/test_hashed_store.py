"""The `neuroglancer_uint64_sharded` store, beside TensorStore's."""

import random

import pytest
import tensorlith as tl
import tensorstore as ts
from support import files
from volumes import hashed

ZIPPED = {"data_encoding": "gzip", "minishard_index_encoding": "gzip"}


def store_at(library, path, metadata):
    base = {"driver": "file", "path": str(path)}
    spec = {"driver": "neuroglancer_uint64_sharded", "base": base, "metadata": metadata}
    return library.KvStore.open(spec, context=library.Context({"file_io_sync": False})).result()


@pytest.mark.parametrize(
    "metadata",
    [hashed(0, 0, 0), hashed(64, 1, 3), hashed(1, 2, 5, hash="murmurhash3_x86_128", **ZIPPED)],
)
def test_both_libraries_edit_one_store(path, metadata):
    stores = [store_at(library, path, metadata) for library in (tl, ts)]
    assert stores[0].spec().to_json() == stores[1].spec().to_json()
    chance, model = random.Random(0), {}
    keys = [bytes(8), b"\xff" * 8, *(chance.randbytes(8) for _ in range(20))]
    for _ in range(100):
        key = chance.choice(keys)
        model[key] = chance.choice([None, b"", chance.randbytes(50)])
        chance.choice(stores).write(key, model[key]).result()
    for store in stores:
        listed = {key: store[key] for key in store.list().result()}
        assert listed == {key: value for key, value in model.items() if value is not None}
    for future in [stores[0].write(key, None) for key in keys]:
        future.result()
    assert files(path) == []


def test_conditions_and_bad_keys(path):
    store, key = store_at(tl, path, hashed(0, 1, 0)), bytes(8)
    absent = store.read(key).result().stamp.generation
    first = store.write(key, b"a", if_equal=absent).result().generation
    assert not store.write(key, b"b", if_equal=absent).result().generation
    assert store.write(key, b"c", if_equal=first).result().generation
    assert store[key] == b"c"
    with pytest.raises(ValueError, match="Invalid key"):
        store.read(b"short").result()
