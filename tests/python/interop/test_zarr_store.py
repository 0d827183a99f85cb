"""`tensorlith.zarr.Store`, under zarr-python's own suite for stores and in transactions."""

import copy
import pickle
import shutil

import numpy as np
import pytest
import tensorlith as ts
import zarr
from tensorlith.zarr import Store
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import cpu
from zarr.core.sync import sync
from zarr.storage import LocalStore
from zarr.testing.store import StoreTests


class TestStore(StoreTests):
    store_cls = Store
    buffer_cls = cpu.Buffer

    async def set(self, store, key, value):
        await store.kvstore.write(key, value.to_bytes())

    async def get(self, store, key):
        return cpu.Buffer.from_bytes((await store.kvstore.read(key)).value)

    @pytest.fixture(params=["", "|ocdbt:inner"], ids=["files", "ocdbt"])
    def store_kwargs(self, request, tmp_path):
        context = ts.Context({"file_io_sync": False})
        return {"url": f"file://{tmp_path}/{request.param}", "context": context}

    def test_store_repr(self, store, store_kwargs):
        assert repr(store) == f"tensorlith.zarr.Store({store_kwargs['url'].removesuffix('/')!r})"

    def test_store_supports_writes(self, store):
        assert store.supports_writes

    def test_store_supports_listing(self, store):
        assert store.supports_listing


async def listed(names):
    return [name async for name in names]


@pytest.mark.parametrize(
    "span",
    [
        *(RangeByteRequest(*ends) for ends in [(2, 9), (4, 9), (7, 9), (2, 2)]),
        *map(OffsetByteRequest, [4, 9]),
        *map(SuffixByteRequest, [0, 4, 9]),
    ],
    ids=str,
)
def test_ranges_past_the_end_are_cut_as_in_a_local_store(tmp_path, span):
    (tmp_path / "key").write_bytes(b"abcd")
    ours, theirs = (
        sync(store.get("key", cpu.buffer_prototype, span)).to_bytes()
        for store in (Store(tmp_path), LocalStore(tmp_path))
    )
    assert ours == theirs
    assert sync(Store(tmp_path).get("absent", cpu.buffer_prototype, span)) is None


def test_folders_are_no_keys(tmp_path):
    (tmp_path / "empty/too").mkdir(parents=True)
    store = Store(tmp_path)
    assert sync(store.is_empty(""))
    (tmp_path / "empty/too/key").write_bytes(b"1")
    assert not sync(store.is_empty(""))
    assert not sync(store.exists("empty")) and sync(store.get("empty/too/key/below")) is None
    with pytest.raises(FileNotFoundError, match="empty"):
        sync(store.getsize("empty"))


@pytest.mark.parametrize("step", ["", "|ocdbt:"])
@pytest.mark.parametrize("version", [2, 3])
def test_a_transaction_shows_a_hierarchy_at_its_commit(tmp_path, step, version):
    url = f"{tmp_path}/data{step}"
    zarr.create_array(Store(url), name="old", data=np.ones(3), zarr_format=version)
    with ts.Transaction(atomic=True) as txn:
        root = zarr.open_group(Store(url, txn), mode="w", zarr_format=version)
        root.create_array("deep/er/a", shape=[6], chunks=[4], dtype="i4")[1:] = 7
        assert [name for name, _ in root.members()] == ["deep"]
        assert list(zarr.open_group(Store(url), mode="r")) == ["old"]
        with pytest.raises(ValueError, match="bound transaction"):
            pickle.dumps(root)
        assert copy.deepcopy(root)["deep/er/a"][5] == 7
    assert list(zarr.open_group(Store(url), mode="r")) == ["deep"]
    assert ts.open_group(url).result()["deep/er/a"].np[:].tolist() == [0, 7, 7, 7, 7, 7]


def test_databases_and_archives_are_detected(tmp_path):
    zarr.create_array(Store(f"{tmp_path}/array|ocdbt:"), data=np.arange(3))
    zarr.create_array(Store(f"{tmp_path}/group|ocdbt:"), name="a", data=np.arange(3))
    ts.KvStore.open(f"{tmp_path}/other|ocdbt:").result()["note"] = b"no group"
    zarr.create_array(tmp_path / "plain", name="a", data=np.arange(3))
    shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "plain")

    for name, path in ("array", ""), ("group", "a"), ("packed.zip", "a"):
        assert zarr.open_array(Store(tmp_path / name), path=path, mode="r")[2] == 2
    assert sync(listed(Store(tmp_path / "other").list())) == ["note"]
    Store(tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_stores_are_equal_if_they_show_the_same_keys(tmp_path):
    context = ts.Context()
    assert Store("memory://a", context=context) == Store("memory://a/", context=context)
    assert Store("memory://a") != Store("memory://a")
    assert Store(tmp_path) != Store(tmp_path, ts.Transaction())
    assert Store(tmp_path) != Store(tmp_path / "a")
    with pytest.raises(ValueError, match="another transaction"):
        Store(Store(tmp_path, ts.Transaction()).kvstore, ts.Transaction())
