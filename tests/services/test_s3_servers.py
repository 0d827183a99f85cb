"""The S3 store on Garage, on SeaweedFS, and on MinIO behind nginx with TLS and HTTP/2."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl
from mocks import Proxy
from s3_servers import RealService
from stores.remote.test_s3_conditions import REFUSAL, array, store
from support import python_command, ramp

from stores.remote import test_bulk_requests as bulk
from stores.remote import test_duplicate_requests as duplicates
from stores.remote import test_remote_conformance as conformance
from stores.remote import test_remote_requests as requests
from stores.remote import test_remote_stores as stores

only = stores.only

test_groups_and_appending = requests.test_groups_and_appending_work_on_object_stores


@only("garage", "gateway")  # SeaweedFS creates the bucket when an administrator writes to it.
def test_a_missing_bucket(service: RealService) -> None:
    stores.test_a_missing_bucket_is_not_a_missing_key(service)


def test_conformance(service: RealService) -> None:
    conformance.test_object_stores(service)


@only("garage", "seaweedfs")
@pytest.mark.parametrize(
    "test",
    [
        stores.test_eight_writers_lose_nothing_through_a_faulty_proxy,
        bulk.test_a_range_is_deleted_with_one_request,
        bulk.test_keys_are_copied_by_the_server,
        bulk.test_a_failed_part_discards_the_upload,
    ],
)
def test_through_a_proxy(service: RealService, proxy: Proxy, test) -> None:
    test(service, proxy)


@only("seaweedfs")
def test_a_duplicated_deletion(service: RealService, proxy: Proxy) -> None:
    duplicates.test_a_duplicated_deletion_succeeds(service, proxy)


def at_once(source: str, spec: dict, count: int = 4) -> None:
    commands = [python_command(source, json.dumps(spec), index) for index in range(count)]
    writers = [subprocess.Popen(command) for command in commands]
    assert [writer.wait() for writer in writers] == [0] * count


@only("seaweedfs", "gateway")
def test_processes_that_write_one_chunk_lose_nothing(service: RealService) -> None:
    made = array(service.spec(), [60])
    source = """
        import json, sys, tensorlith as tl
        array = tl.open({"driver": "zarr3", "kvstore": json.loads(sys.argv[1])}).result()
        for at in range(int(sys.argv[2]), 60, 4):
            array[at] = at + 1
        """
    at_once(source, service.spec())
    assert made.read().result().tolist() == list(range(1, 61))
    assert made.kvstore.list().result() == [b"c/0", b"zarr.json"]


@only("seaweedfs", "gateway")
def test_processes_that_write_one_database_lose_nothing(service: RealService) -> None:
    spec = {"driver": "ocdbt", "base": service.spec()}
    source = """
        import json, sys, tensorlith as tl
        database = tl.KvStore.open(json.loads(sys.argv[1])).result()
        for at in range(int(sys.argv[2]), 24, 4):
            database[f"{at:02}"] = b"x"
        """
    at_once(source, spec)
    assert len(store(spec).list().result()) == 24


def test_handles_that_write_one_chunk_lose_nothing(service: RealService) -> None:
    made = array(service.spec(), [16])
    handles = [array(service.spec(), context=tl.Context()) for _ in range(16)]
    for write in [handle[at].write(at + 1) for at, handle in enumerate(handles)]:
        write.result()
    assert made.read().result().tolist() == list(range(1, 17))


@only("garage")
def test_garage_refuses_an_update_that_could_be_lost(service: RealService) -> None:
    made = array(service.spec(sole_writer=False), [4])
    made[...] = 1
    with pytest.raises(ValueError, match=REFUSAL):
        made[0] = 2
    assert made.read().result().tolist() == [1] * 4


def test_copies_and_saves_need_no_setting(service: RealService) -> None:
    place = service.url
    for step in range(2):
        values = ramp(8, 8) + step
        tl.copy(tl.array(values), place("a.zarr/"), chunks=[4, 8 >> step], overwrite=True)
        assert np.array_equal(tl.open(place("a.zarr/")).result(), values)
        for name in f"step{step}/", f"model{step}.safetensors":
            tl.save({f"w{step}": values}, place(name))
            assert {k: v.tolist() for k, v in tl.load(place(name)).items()} == {
                f"w{step}": values.tolist()
            }


def test_a_streamed_shard(service: RealService) -> None:
    shard = bulk.one_shard(service.spec())
    shard.write(bulk.DATA).result()
    shard[5, :9] = 7
    found = shard.read().result()
    assert (found[5, :9] == 7).all() and np.array_equal(found[:, 9:], bulk.DATA[:, 9:])


def test_a_listing_of_several_pages_and_its_deletion(service: RealService) -> None:
    keys = store(service.spec())
    names = sorted(f"c/{z}{mark}{x}" for z in range(11) for mark in "/." for x in range(100))
    for write in [keys.write(name, b"v") for name in names]:
        write.result()
    assert keys.list().result() == [name.encode() for name in names]
    keys.delete_range(tl.KvStore.KeyRange()).result()
    assert keys.list().result() == []


def test_folder_markers(service: RealService, tmp_path: Path) -> None:
    keys = store(service.spec())
    for name in "a/", "a/c/":
        keys[name] = b""
    target = service.url("a/")
    tl.copy(tl.array(ramp(4, 4)), target)
    assert "a/c/0" not in keys and "a/c/0/0" in keys
    tl.copy(target, tmp_path / "copy.zarr")
    assert np.array_equal(tl.open(tmp_path / "copy.zarr").result(), ramp(4, 4))


@only("gateway")
def test_the_gateway_speaks_http2(service: RealService, gateway: tuple[str, Path]) -> None:
    keys = store(service.spec())
    keys["k"] = b"v"
    assert keys["k"] == b"v"
    assert set((gateway[1] / "protocols").read_text().split()) == {"HTTP/2.0"}


@only("gateway")
def test_a_cache_that_drops_signed_ranges(service: RealService) -> None:
    keys = store(service.spec(path=f"cached/{service.path}"))
    made = array(keys.spec().to_json(), [8], [4])
    made[...] = 3
    assert array(keys.spec().to_json()).read().result().tolist() == [3] * 8
