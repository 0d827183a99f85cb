"""A reply that is cut at any byte is asked for again, however its body is framed."""

import gzip
import json
import socketserver
import threading

import pytest
import tensorlith as ts
from services import QUICK

FRAMINGS = ["length", "chunked", "closing"]
AT_ONCE = QUICK | {"initial_delay": "0s", "max_delay": "0s"}


def wire(framing, status, body=b"", **headers):
    """A reply as it crosses the connection."""
    if framing == "length":
        headers["Content-Length"] = len(body)
    if framing == "chunked":
        headers["Transfer-Encoding"] = "chunked"
        body = b"".join(b"%x\r\n%s\r\n" % (len(p), p) for p in (body[:3], body[3:]) if p)
        body += b"0\r\n\r\n"
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}Connection: close\r\n\r\n".encode() + body


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        line, headers = self.rfile.readline().decode(), {}
        while header := self.rfile.readline().decode().strip():
            name, _, value = header.partition(":")
            headers[name.lower()] = value.strip()
        self.rfile.read(int(headers.get("content-length", 0)))
        self.wfile.write(self.server.answer(line, headers))


class Cutter(socketserver.TCPServer):
    """Sends `respond(request line, headers)`, cut after the next of `cuts` if that is `victim`."""

    request_queue_size = 1024

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), Connection)
        self.respond, self.victim, self.cuts, self.requests = respond, None, [], 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, line, headers):
        self.requests += 1
        reply = self.respond(line, headers)
        return reply[: self.cuts.pop(0)] if self.cuts and reply == self.victim else reply

    def each_cut(self, victim):
        self.victim = victim
        for position in range(len(victim)):
            self.cuts = [position]
            yield position
            assert not self.cuts

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


def web(server, retries=AT_ONCE):
    spec = {"driver": "http", "base_url": server.url, "http_request_retries": retries}
    return ts.KvStore.open(spec).result()


def s3(server, **more):
    spec = {"driver": "s3", "bucket": "bucket", "endpoint": server.url}
    spec |= {"s3_request_retries": AT_ONCE, "aws_credentials": {"type": "anonymous"}}
    return ts.KvStore.open(spec | {"use_conditional_write": True} | more).result()


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("form", ["plain", "gzip", "after a 100"])
def test_a_value(serve, framing, form):
    value = b'{"a":1}\n{"b":2}'
    reply = wire(framing, 200, value, ETag='"v"')
    if form == "gzip":
        reply = wire(framing, 200, gzip.compress(value), Content_Encoding="gzip")
    if form == "after a 100":
        reply = b"HTTP/1.1 100 Continue\r\n\r\n" + reply
    server = serve(lambda *_: reply, kind=Cutter)
    store = web(server)
    for position in server.each_cut(reply):
        assert store.read("key").result().value == value, position


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_range(serve, framing):
    reply = wire(framing, 206, b"23456", Content_Range="bytes 2-6/10", ETag='"v"')
    server = serve(lambda *_: reply, kind=Cutter)
    store = web(server)
    for position in server.each_cut(reply):
        assert store.read("key", byte_range=slice(2, 7)).result().value == b"23456", position


def test_a_redirect(serve):
    moved, there = wire("length", 302, Location="/far"), wire("length", 200, b"there")
    replies = {"/key": moved, "/far": there}
    server = serve(lambda line, _: replies.get(line.split()[1], wire("length", 404)), kind=Cutter)
    store = web(server)
    for position in server.each_cut(moved):
        assert store.read("key").result().value == b"there", position


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_missing_bucket_is_never_a_missing_key(serve, framing):
    reply = wire(framing, 404, b"<Error><Code>NoSuchBucket</Code></Error>")
    server = serve(lambda *_: reply, kind=Cutter)
    store = s3(server)
    for _ in server.each_cut(reply):
        with pytest.raises(ValueError, match="NoSuchBucket"):
            store.read("key").result()


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_listing(serve, framing):
    body = b"<ListBucketResult><Contents><Key>a</Key></Contents></ListBucketResult>"
    reply = wire(framing, 200, body)
    server = serve(lambda *_: reply, kind=Cutter)
    store = s3(server)
    for position in server.each_cut(reply):
        assert store.list().result() == [b"a"], position


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("status", [200, 412])
def test_the_answer_to_a_conditional_write(serve, framing, status):
    def old():
        """A rival keeps storing the same bytes, so a refusal is a lost race."""
        write = f"1-{2 * server.requests:016x}"
        return wire("length", 200, b"old", ETag='"old"', x_amz_meta_tensorlithwrite=write)

    reply = wire(framing, 200, ETag='"new"')
    if status == 412:
        reply = wire(framing, 412, b"<Error><Code>PreconditionFailed</Code></Error>")
    server = serve(lambda line, _: reply if line.startswith("PUT") else old(), kind=Cutter)
    store = s3(server)
    before = store.read("key").result().stamp.generation
    for position in server.each_cut(reply):
        after = store.write("key", b"new", if_equal=before).result().generation
        assert after == (before.replace(b"old", b"new") if status == 200 else b""), position


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("step", ["token", "role", "keys"])
def test_the_replies_of_instance_metadata(serve, monkeypatch, framing, step):
    keys = json.dumps({"AccessKeyId": "ID", "SecretAccessKey": "s"}).encode()
    bodies = {"token": b"ticket", "role": b"reader", "keys": keys}
    replies = {name: wire(framing, 200, body) for name, body in bodies.items()}

    def respond(line, headers):
        target = line.split()[1]
        if target.startswith("/bucket"):
            return wire("length", 200, headers.get("authorization", "").encode())
        if target.endswith("/api/token"):
            return replies["token"]
        known = {"": replies["role"], "reader": replies["keys"]}
        if headers.get("x-aws-ec2-metadata-token") != "ticket":
            return wire("length", 401)
        return known.get(target.rpartition("/")[2], wire("length", 404))

    server = serve(respond, kind=Cutter)
    server.victim = replies[step]
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    # Each retry here waits, so this takes one cut in the headers and one in the body.
    for position in (20, len(server.victim) - 2):
        server.cuts = [position]
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"{server.url}/{position}")
        assert b"Credential=ID/" in s3(server, aws_credentials={}).read("key").result().value
        assert not server.cuts


@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_reply_of_a_containers_credential_service(serve, framing):
    reply = wire(framing, 200, b'{"AccessKeyId":"ID","SecretAccessKey":"s"}')
    cuts = {f"/{position}": position for position in range(len(reply))}

    def respond(line, headers):
        if line.startswith("GET /bucket"):
            return wire("length", 200, headers.get("authorization", "").encode())
        return reply[: cuts.pop(line.split()[1], None)]

    server = serve(respond, kind=Cutter)
    sources = [{"type": "ecs", "endpoint": server.url + path} for path in cuts]
    reads = [s3(server, aws_credentials=source).read("key") for source in sources]
    assert all(b"Credential=ID/" in read.result().value for read in reads) and not cuts


def test_a_cut_that_always_falls_on_the_same_byte_is_an_error(serve):
    def respond(line, headers):
        if "range" in headers:
            return wire("closing", 206, b"01234", Content_Range="bytes 0-9/10")
        return wire("closing", 200, b"01234")

    with pytest.raises(ValueError, match="cut short"):
        web(serve(respond, kind=Cutter)).read("key").result()


def test_equal_cuts_do_not_outweigh_a_longer_reply(serve):
    reply = wire("closing", 200, b"0123456789")
    server = serve(lambda *_: reply, kind=Cutter)
    server.victim, server.cuts = reply, [-2, -5, -5]
    assert web(server).read("key").result().value == b"0123456789"


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (wire("length", 200, b"value"), 1),
        (wire("chunked", 200, b"value"), 1),
        (wire("closing", 200, b"value"), 2),
        (wire("closing", 200), 2),
        (wire("closing", 404, b"<p>No", Content_Type="text/html"), 1),
        (wire("closing", 404, b"<Error/>"), 1),
    ],
)
def test_only_a_reply_that_may_be_cut_is_fetched_twice(serve, reply, requests):
    server = serve(lambda *_: reply, kind=Cutter)
    web(server, {"max_retries": 0}).read("key").result()
    assert server.requests == requests
