"""Connections, network threads, and requests that do not wait for one another."""

import contextlib
import os
import random
import selectors
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
import tensorlith as tl
from mocks import Reply, Request, ranged
from services import QUICK, Site
from support import create, run_python


class Relay:
    """Passes TCP connections on to a port, but swallows what comes on those in `silenced`."""

    def __init__(self, port: int) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}/"
        self.connections: list[socket.socket] = []
        self.silenced: set[socket.socket] = set()
        self.is_open = threading.Event()
        self.is_open.set()
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                self.connections.append(near := self.listener.accept()[0])
                threading.Thread(target=self.pump, args=[near, port], daemon=True).start()

    def pump(self, near: socket.socket, port: int) -> None:
        with (
            near,
            socket.create_connection(("127.0.0.1", port)) as far,
            contextlib.suppress(OSError),
        ):
            self.is_open.wait()
            ends = selectors.PollSelector()
            for end in near, far:
                ends.register(end, selectors.EVENT_READ)
            while data := (ready := ends.select()[0][0].fileobj).recv(1 << 16):
                if near not in self.silenced:
                    (far if ready is near else near).sendall(data)


@pytest.fixture
def http2(nginx: Site, monkeypatch: pytest.MonkeyPatch) -> Iterator[Relay]:
    tl.KvStore.open(f"{nginx.folder}/").result()["over-http2"] = b"value"
    monkeypatch.setenv("CURL_CA_BUNDLE", str(nginx.certificate))
    relay = Relay(nginx.http2_port)
    with relay.listener:
        yield relay
        relay.listener.shutdown(socket.SHUT_RDWR)


def test_http2_shares_connections_but_has_several(http2: Relay) -> None:
    store = tl.KvStore.open(http2.url).result()
    http2.is_open.clear()
    reads = [store.read("over-http2") for _ in range(32)]
    for _ in range(6000):
        if len(http2.connections) > 1:
            break
        http2.is_open.wait(0.01)
    http2.is_open.set()
    assert {read.result().value for read in reads} == {b"value"}
    assert 1 < len(http2.connections) <= 16


def test_a_silent_http2_connection_is_retired(
    http2: Relay, monkeypatch: pytest.MonkeyPatch
) -> None:
    store = tl.KvStore.open(http2.url).result()
    assert store["over-http2"] == store["over-http2"] == b"value"
    assert len(http2.connections) == 1
    http2.silenced.update(http2.connections)
    monkeypatch.setenv("TENSORLITH_STALL_SECONDS", "1")
    assert store["over-http2"] == b"value"
    monkeypatch.setenv("TENSORLITH_STALL_SECONDS", "1000")
    assert store.read("over-http2").result(60).value == b"value"


def test_a_range_is_retried_while_another_is_in_flight(serve: Any) -> None:
    data, retried, failures = os.urandom(1 << 20) * 24, threading.Event(), [Reply(500)]

    def respond(request: Request) -> Reply:
        start = request.headers.get("Range", "").partition("-")[0]
        if start == f"bytes={8 << 20}" and not retried.wait(60):
            return Reply(403)
        if start == f"bytes={16 << 20}":
            if failures:
                return failures.pop()
            retried.set()
        return ranged(request, data, {"ETag": '"1"'})

    spec = {"driver": "http", "base_url": serve(respond).url, "http_request_retries": QUICK}
    assert tl.KvStore.open(spec).result()["key"] == data and not failures


def test_a_request_that_waits_for_the_limit_can_be_cancelled(serve: Any) -> None:
    asked, over = threading.Event(), threading.Event()
    server = serve(lambda request: asked.set() or (over.wait(60) and Reply(200, "x")))
    spec = {"driver": "http", "base_url": server.url, "http_request_concurrency": {"limit": 1}}
    store = tl.KvStore.open(spec).result()
    first = store.read("first")
    assert asked.wait(60)
    cancelled, last = store.read("cancelled"), store.read("last")
    with pytest.raises(TimeoutError):
        cancelled.result(0.2)
    cancelled.cancel()
    over.set()
    assert first.result().value == last.result().value == b"x"
    assert [request.path for request in server.log] == ["/first", "/last"]


def stores_with_one_limit(url, count, limit):
    context = tl.Context({"http_request_concurrency": {"limit": limit}})
    return [tl.KvStore.open(f"{url}/{i}/", context=context).result() for i in range(count)]


@pytest.mark.parametrize("limit", [1, 6])
def test_a_store_gets_its_turn_beside_the_backlogs_of_others(serve, limit):
    over = threading.Event()
    server = serve(lambda request: (over.wait(60) and time.sleep(0.005)) or Reply(200, "x"))
    *busy, late = stores_with_one_limit(server.url, 3, limit)
    reads = [store.read(str(i)) for store in busy for i in range(60)]
    with pytest.raises(TimeoutError):
        reads[-1].result(0.1)
    reads.append(late.read("late"))
    with pytest.raises(TimeoutError):
        reads[-1].result(0.1)
    over.set()
    assert {read.result().value for read in reads} == {b"x"}
    assert [request.path for request in server.log].index("/2/late") < 40


@pytest.mark.parametrize("limit", [1, 3, 16])
def test_stores_keep_to_a_shared_limit_and_cancelling_loses_no_permit(serve, limit):
    room, together = threading.Semaphore(limit), threading.Barrier(limit, timeout=60)

    def respond(request):
        if request.path.endswith("together"):
            together.wait()
        elif not room.acquire(blocking=False):
            return Reply(400)
        else:
            time.sleep(0.002)
            room.release()
        return Reply(200, request.path)

    stores, rng = stores_with_one_limit(serve(respond).url, 5, limit), random.Random(limit)
    chosen = [min(rng.randrange(8), 4) for _ in range(150)]
    reads = [stores[i].read("key") for i in chosen]
    assert [read.result().value for read in reads] == [b"/%d/key" % i for i in chosen]

    reads = [stores[i].read("key") for i in chosen]
    time.sleep(0.01)
    for read in reads:
        read.cancel()
    last = [stores[0].read("together") for _ in range(limit)]
    assert {read.result().value for read in last} == {b"/0/together"}


def test_a_store_with_nothing_in_flight_drops_its_cancelled_requests(serve):
    asked, over = threading.Event(), threading.Event()
    server = serve(lambda request: asked.set() or (over.wait(60) and Reply(200, "x")))
    busy, other = stores_with_one_limit(server.url, 2, 1)
    first = busy.read("first")
    assert asked.wait(60)
    cancelled = [other.read(str(i)) for i in range(3)]
    time.sleep(0.1)
    last = other.read("last")
    for read in cancelled:
        read.cancel()
    time.sleep(0.3)
    over.set()
    assert first.result().value == last.result().value == b"x"
    assert [request.path for request in server.log] == ["/0/first", "/1/last"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="One core gets one network thread")
def test_network_threads_start_as_the_load_needs_them(serve: Any) -> None:
    together = threading.Barrier(8, timeout=60)

    def respond(request: Request) -> Reply:
        if request.path == "/large":
            together.wait()
        return Reply(404)

    source = """
        import os, sys, tensorlith
        def opened(kind):
            links = [entry.path for entry in os.scandir("/proc/self/fd")]
            names = [os.readlink(link) for link in links if os.path.exists(link)]
            return [name for name in names if kind in name]
        inherited = set(opened("pipe:"))
        def pollers():  # On the portable platform each has a pipe.
            return len(opened("eventpoll")) + len(set(opened("pipe:")) - inherited)
        store = tensorlith.KvStore.open(sys.argv[1]).result()
        for _ in range(20):
            store.read("small").result()
        print(pollers())
        for read in [store.read("large", byte_range=slice(0, 8 << 20)) for _ in range(8)]:
            read.result()
        print(pollers() > 1)
    """
    assert run_python(source, f"{serve(respond).url}/").stdout.split() == ["1", "True"]


@pytest.mark.parametrize("size", [7, 9])
def test_a_chunk_of_the_wrong_size_stays_within_its_place(path: Any, serve: Any, size: int) -> None:
    """An uncompressed chunk is received straight into the caller's memory."""
    create(path, (16,), (8,), [{"name": "bytes"}], "uint8")
    replies = {"/zarr.json": (path / "zarr.json").read_bytes(), "/c/0": b"\1" * size}
    server = serve(lambda request: Reply(200, replies[request.path]))
    array, memory = tl.open(f"{server.url}/|zarr3").result(), np.zeros(16, np.uint8)
    with pytest.raises(ValueError, match=f"c/0.*holds {size} bytes"):
        array[:8].read(out=memory[:8]).result()
    assert not memory[8:].any()
