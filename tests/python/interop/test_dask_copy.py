"""Copies that Dask's workers share."""

import concurrent.futures
import os
import signal
import threading
import time

import dask
import distributed
import numpy as np
import pytest
import tensorlith as tl
import tensorlith.dask
from mocks import Proxy
from schedulers import through_pickles
from services import Service
from support import assert_same_bits, create, ramp

DATA = ramp(64, 48)


@pytest.fixture
def source(tmp_path):
    made = create(tmp_path / "source.zarr", DATA.shape, (8, 48))
    made[...] = DATA
    return made


def test_a_conversion_to_s3_survives_a_killed_worker(source, moto, monkeypatch):
    writing, killed = threading.Semaphore(0), threading.Event()

    def hold_chunks(request, forward):
        if request.method == "PUT" and "/c/" in request.path:
            writing.release()
            killed.wait(60)
        return forward()

    with Proxy(moto) as proxy, concurrent.futures.ThreadPoolExecutor() as pool:
        proxy.intercept = hold_chunks
        target = {"driver": "zarr3", "kvstore": Service("moto", moto, monkeypatch).spec(via=proxy)}
        local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
        with (
            distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
            distributed.Client(cluster, set_as_default=False) as client,
        ):
            workers = client.run(os.getpid)
            options = {"chunks": 4, "shards": (16, 24), "dtype": "uint32", "scheduler": client}
            copying = pool.submit(tensorlith.dask.copy, source, target, **options)
            try:
                assert writing.acquire(timeout=60)
                while len(client.call_stack()) < 2:
                    assert not copying.done()
                    time.sleep(0.02)
                with pytest.raises(FileNotFoundError):
                    tl.open(target).result()
                victim = next(iter(workers))
                os.kill(workers[victim], signal.SIGKILL)
            finally:
                killed.set()
            report = copying.result(120)
            assert victim not in client.run(os.getpid)
            copy = tl.open(target).result()
            on_workers = tensorlith.dask.from_store(copy, 32).compute(scheduler=client)
        assert (report["finished"], report["resumed"]) == (True, False)
        assert copy.chunk_layout.write_chunk.shape == (16, 24)
        assert_same_bits(on_workers, DATA.astype("uint32"))
        assert len(copy.kvstore.list().result()) == 4 * 2 + 1


def test_a_slow_renewal_of_the_lease_leaves_no_key(source, moto, monkeypatch):
    renewing, renewed = threading.Event(), threading.Event()

    def delay(request, forward):
        if request.method == "PUT" and "/c/" in request.path:
            renewing.wait(60)
        if request.method != "PUT" or "/lease-" not in request.path:
            return forward()
        renewing.set()
        time.sleep(2)
        reply = forward()
        renewed.set()
        return reply

    with Proxy(moto) as proxy:
        proxy.intercept = delay
        target = {"driver": "zarr3", "kvstore": Service("moto", moto, monkeypatch).spec(via=proxy)}
        tensorlith.dask.copy(source, target, chunks=DATA.shape, scheduler="threads")
        assert renewed.wait(60)
        assert tl.open(target).result().kvstore.list().result() == [b"c/0/0", b"zarr.json"]


def test_a_failed_copy_resumes_and_a_late_task_does_no_harm(source, tmp_path, monkeypatch):
    late = []

    def giving_up(graph, keys, **options):
        late.append(lambda: through_pickles(graph, keys))
        through_pickles(graph, keys[:2])
        raise ConnectionError

    def elsewhere(graph, keys, **options):
        with monkeypatch.context() as patch:
            patch.chdir("/")
            return through_pickles(graph, keys)

    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConnectionError):
        tensorlith.dask.copy("source.zarr", "b.n5", chunks=16, scheduler=giving_up)
    with pytest.raises(FileNotFoundError):
        tl.open("b.n5").result()
    report = tensorlith.dask.copy("source.zarr", "b.n5", chunks=16, scheduler=elsewhere)
    assert (report["format"], report["resumed"]) == ("n5", True)
    assert 0 < report["bytes_resumed"] == DATA.nbytes - report["bytes_converted"] < DATA.nbytes
    copy = tl.open("b.n5").result()
    assert tl.diff(source, copy)["equal"]
    copy[...] = 7
    late[0]()
    assert (copy.read().result() == 7).all()


def test_groups_single_files_and_warnings(source, tmp_path):
    group = tl.open_group(tmp_path / "g.zarr", create=True).result()
    for name in "a", "deep/b":
        group.create_array(name, dtype="uint16", shape=DATA.shape)[...] = DATA
    with dask.config.set(scheduler=through_pickles):
        tensorlith.dask.copy(group, tmp_path / "h.zarr", format="zarr2", chunks=16)
        tensorlith.dask.copy(source[3:], tmp_path / "a.npy")
        with pytest.warns(tl.ConversionWarning) as caught:
            tensorlith.dask.copy(source, tmp_path / "c.zarr", dtype=np.uint8, lossy=True, chunks=8)
    assert tl.diff(group, tmp_path / "h.zarr")["equal"]
    assert_same_bits(np.load(tmp_path / "a.npy"), DATA[3:])
    assert len(caught) == 1
    assert f"{(DATA > 255).sum()} of the values changed" in str(caught[0].message)


def test_mistakes(source, tmp_path):
    with pytest.raises(TypeError, match="memory://"):
        tensorlith.dask.copy(source, "memory://a")
    with pytest.raises(ValueError, match="chunk_size"):
        tensorlith.dask.copy(source, tmp_path / "b.zarr", chunk_size=4)
    create(tmp_path / "b.zarr", (1,), (1,))
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        tensorlith.dask.copy(source, tmp_path / "b.zarr")


def test_a_safe_source_stays_safe(tmp_path):
    tl.open_group(tmp_path / "group", create=True).result()
    tl.copy(tl.array(ramp(4, 4)), tmp_path / "group/compressed")
    group = tl.open_group(tmp_path / "group", safe=True).result()
    with pytest.raises(ValueError, match=r"(?i)safe mode"):
        tl.dask.copy(group, tmp_path / "copy", scheduler="synchronous")
