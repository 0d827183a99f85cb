"""The server's HTTP, and what it does about clients that are slow, malformed or too many."""

import contextlib
import http.client
import random
import re
import socket
import threading
import time
import urllib.parse

import numpy as np
import pytest
import tensorlith as tl

VALUES = np.arange(1 << 18, dtype="uint32")


@pytest.fixture
def server():
    with tl.serve(tl.array(VALUES)) as running:
        yield running


def ask(server, key="c/0", method="GET", **headers):
    url = urllib.parse.urlsplit(server.url)
    with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=20)) as connection:
        connection.request(method, key if key[0] == "/" else url.path + key, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.read()


def connect(server):
    return socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(server.url).port), 20)


def request(server, key="c/0", more=""):
    path = urllib.parse.urlsplit(server.url).path
    return f"GET {path}{key} HTTP/1.1\r\nHost: localhost\r\n{more}\r\n".encode()


def rest_of(client):
    pieces = []
    with contextlib.suppress(ConnectionResetError):
        while piece := client.recv(1 << 20):
            pieces.append(piece)
    return b"".join(pieces)


def test_the_token_and_the_host_are_needed(server):
    token = re.fullmatch(r"http://127\.0\.0\.1:\d+/([0-9a-f]{32})/data\.zarr/", server.url)[1]
    with tl.serve(VALUES) as other:
        assert token not in other.url
    wrong = token[:-1] + ("0" if token[-1] != "0" else "1")
    for path in "/", "/zarr.json", f"/{wrong}/data.zarr/zarr.json", f"/{token}/data.zarrzarr.json":
        status, headers, body = ask(server, path)
        assert (status, body) == (404, b"Not found")
        assert "Access-Control-Allow-Origin" not in headers
    assert ask(server, Host="rebound.example:80")[0] == 403
    assert ask(server, Host="localhost:9999")[0] == 200


def test_pages_with_the_token_may_read(server):
    for key in "zarr.json", "c/0", "absent":
        assert ask(server, key)[1]["Access-Control-Allow-Origin"] == "*"
    status, headers, _ = ask(server, method="OPTIONS")
    assert (status, headers["Access-Control-Allow-Methods"]) == (200, "GET, HEAD")
    assert [ask(server, method=method)[0] for method in ("PUT", "POST", "DELETE")] == [405] * 3


def test_head_and_ranges(server):
    whole = VALUES.tobytes()
    with connect(server) as client:
        client.sendall(request(server, more="Connection: close\r\n").replace(b"GET", b"HEAD"))
        head, body = rest_of(client).split(b"\r\n\r\n")
    assert (body, f"Content-Length: {len(whole)}".encode() in head) == (b"", True)
    for asked, part in ("4-11", whole[4:12]), ("-8", whole[-8:]), ("1048570-", whole[1048570:]):
        assert ask(server, Range=f"bytes={asked}")[::2] == (206, part)
    assert ask(server, Range="bytes=4-11")[1]["Content-Range"] == f"bytes 4-11/{len(whole)}"
    assert ask(server, Range=f"bytes={len(whole)}-")[::2] == (416, b"")
    assert ask(server, Range="bytes=0-1,5-6")[::2] == (200, whole)


def test_requests_sent_ahead_are_answered_in_turn(server):
    ranges = [f"Range: bytes={4 * i}-{4 * i + 3}\r\n" for i in range(50)]
    with connect(server) as client:
        client.sendall(b"".join(request(server, more=one) for one in ranges))
        client.sendall(request(server, "absent", "Connection: close\r\n"))
        bodies = re.findall(rb"\r\n\r\n(....)", rest_of(client), re.DOTALL)
    assert b"".join(bodies[:50]) == VALUES[:50].tobytes()


def test_large_requests_are_refused(server):
    for more, status in (
        ("X: " + "x" * 20000 + "\r\n", b"400"),
        ("X: x\r\n" * 5000, b"400"),
        ("Content-Length: 1000000000000\r\n", b"413"),
    ):
        with connect(server) as client:
            client.sendall(request(server, more=more))
            assert client.recv(12)[9:] == status


def test_malformed_requests(server):
    chance = random.Random(5)
    pieces = [b"\0", b"\r\n", b" ", b"%", b":", b"\xff", b"//", b"Transfer-Encoding: chunked\r\n"]
    for _ in range(300):
        text = bytearray(
            request(server, chance.choice(["zarr.json", "c/0"]), "Range: bytes=1-2\r\n")
        )
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text) + 1)
            text[at : at + chance.choice([0, 1, 9])] = chance.choice(pieces)
        with connect(server) as client:
            client.sendall(text)
    assert ask(server)[2] == VALUES.tobytes()


def test_slow_clients_make_room(server):
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(connect(server)) for _ in range(300)]
        for client in slow:
            client.sendall(b"GET /")
        assert ask(server)[0] == 200
        assert rest_of(slow[0]) == b""


def test_clients_that_do_not_read_hold_bounded_memory():
    layout = tl.ChunkLayout(chunk_shape=[16 << 20])
    zeros = tl.create("memory://", dtype="uint8", shape=[16 << 20], chunk_layout=layout).result()
    with tl.serve(zeros) as server, contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(connect(server)) for _ in range(18)]
        for client in stalled:
            client.sendall(request(server, more="Connection: close\r\n"))
            client.recv(1)
        assert len(rest_of(stalled[-1])) > 16 << 20
        assert min(len(rest_of(client)) for client in stalled[:-1]) < 16 << 20


def test_reads_are_limited_and_do_not_hold_up_metadata_or_closing():
    started, release = [], threading.Event()

    def fill(domain, chunk, parameters):
        started.append(domain.origin)
        release.wait(30)
        chunk[...] = 1

    layout = tl.ChunkLayout(chunk_shape=[1 << 18])
    slow = tl.virtual_chunked(fill, dtype="uint8", shape=[50 << 18], chunk_layout=layout)
    with contextlib.ExitStack() as stack:
        stack.callback(release.set)
        server = stack.enter_context(tl.serve(slow))
        clients = [stack.enter_context(connect(server)) for _ in range(50)]
        for i, client in enumerate(clients):
            client.sendall(request(server, f"c/{i}"))
        assert ask(server, "zarr.json")[0] == 200
        time.sleep(0.3)
        assert 0 < len(started) <= 32
        server.close()
        assert not any(b" 200 " in rest_of(client) for client in clients)
