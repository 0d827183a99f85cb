"""An S3 bucket in memory that honours conditions, and a gateway that mistreats its traffic."""

import collections
import email.utils
import hashlib
import random
import socket
import socketserver
import threading
import time
import urllib.parse

from mocks import Reply, Request, ranged


def failure(status: int, code: str) -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code></Error>".encode())


def key_of(request: Request) -> str:
    return request.path.split("/", 2)[2]


def is_change(request: Request) -> bool:
    return request.method in ("PUT", "DELETE")


class Bucket:
    """As on AWS, an ETag is the MD5 of the content."""

    def __init__(self) -> None:
        self.objects: dict[str, tuple[bytes, dict[str, str]]] = {}
        self.last_change: dict[str, Request] = {}
        self.lock = threading.RLock()

    def respond(self, request: Request) -> Reply:
        key, asked = key_of(request), request.headers
        with self.lock:
            if not key:
                return self.list(request.query["prefix"], "delimiter" in request.query)
            data, about = self.objects.get(key, (b"", {}))
            if not about and ("If-Match" in asked or not is_change(request)):
                return failure(404, "NoSuchKey")
            etag = about.get("ETag")
            if asked.get("If-Match", etag) != etag or (about and asked.get("If-None-Match") == "*"):
                return failure(412, "PreconditionFailed")
            if is_change(request):
                return self.change(key, request)
        if asked.get("If-None-Match") == etag:
            return Reply(304, b"", about)
        return ranged(request, data, about)

    def change(self, key: str, request: Request) -> Reply:
        self.last_change[key] = request
        if request.method == "DELETE":
            self.objects.pop(key, None)
            return Reply(204)
        about = {k: v for k, v in request.headers.items() if k.startswith("X-Amz-Meta-")}
        about["ETag"] = f'"{hashlib.md5(request.body).hexdigest()}"'
        about["Last-Modified"] = email.utils.formatdate(usegmt=True)
        self.objects[key] = request.body, about
        return Reply(200, b"", {"ETag": about["ETag"]})

    def list(self, prefix: str, shallow: bool) -> Reply:
        rows = set()
        for key, (data, about) in self.objects.items():
            folder, slash, _ = key[len(prefix) :].partition("/")
            if key.startswith(prefix) and shallow and slash:
                name = urllib.parse.quote(f"{prefix}{folder}/")
                rows.add(f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>")
            elif key.startswith(prefix):
                facts = f"<Size>{len(data)}</Size><ETag>{about['ETag']}</ETag>"
                rows.add(f"<Contents><Key>{urllib.parse.quote(key)}</Key>{facts}</Contents>")
        page = f"<EncodingType>url</EncodingType>{''.join(sorted(rows))}"
        return Reply(200, f"<ListBucketResult>{page}</ListBucketResult>".encode())


def on_the_wire(reply: Reply, method: str = "GET") -> bytes:
    headers = {"Content-Length": len(reply.body), **reply.headers}
    head = f"HTTP/1.1 {reply.status} Status\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{head}\r\n".encode() + (b"" if method == "HEAD" else reply.body)


class Connection(socketserver.StreamRequestHandler):
    """Reads requests itself, because http.server is slow and cannot stop at any byte."""

    disable_nagle_algorithm = True
    server: "Gateway"

    def handle(self) -> None:
        while self.connection.recv(1, socket.MSG_PEEK):
            if (count := self.server.choose_request_cut(self.connection)) is not None:
                self.connection.recv(count)
                return
            method, target, _ = self.rfile.readline().decode().split()
            headers = {}
            while line := self.rfile.readline().decode().strip():
                name, _, value = line.partition(":")
                headers[name.title()] = value.strip()
            size = int(headers.get("Content-Length", 0))
            body = self.rfile.read(size)
            if len(body) < size:
                return
            reply, hang_up = self.server.relay(Request(method, target, headers, body))
            self.wfile.write(reply)
            if hang_up:
                return


class Gateway(socketserver.ThreadingTCPServer):
    """Serves a bucket. It disturbs a share `rate` of the changes, and a third as many reads."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 1024
    FAULTS = (
        "delay",
        "duplicate",
        "duplicate after a pause",
        "duplicate after the reply",
        "deliver after hanging up",
        "drop the request",
        "drop the reply",
        "cut the reply",
        "fail after delivering",
    )

    def __init__(self, bucket: Bucket, seed: int = 0, rate: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.bucket, self.rate, self.random = bucket, rate, random.Random(seed)
        self.injected: collections.Counter[str] = collections.Counter()
        self.held: list[tuple[Request, Request | None]] = []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *args: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, address: object) -> None:
        """Clients hang up on purpose."""

    def choose_request_cut(self, connection: socket.socket) -> int | None:
        if self.random.random() >= self.rate / 20:
            return None
        self.injected["cut the request"] += 1
        return self.random.randrange(len(connection.recv(1 << 20, socket.MSG_PEEK)))

    def hold(self, request: Request) -> None:
        with self.bucket.lock:
            if is_change(request):
                self.held.append((request, self.bucket.last_change.get(key_of(request))))

    def deliver_held(self, share: float = 1) -> None:
        """A stale change without a condition would undo a later one of the same key, which is a
        limit of bare buckets. Only such a request is dropped. All others arrive, however late."""
        with self.bucket.lock:
            held, self.held = self.held, []
            for request, then in held:
                now = self.bucket.last_change.get(key_of(request))
                is_retry = now and (now.method, now.body) == (request.method, request.body)
                has_condition = {"If-Match", "If-None-Match"} & request.headers.keys()
                if self.random.random() >= share:
                    self.held.append((request, then))
                elif has_condition or now is then or is_retry:
                    self.bucket.respond(request)

    def relay(self, request: Request) -> tuple[bytes, bool]:
        """Gives the bytes to send, and whether to hang up after them."""

        def deliver() -> bytes:
            return on_the_wire(self.bucket.respond(request), request.method)

        if is_change(request):
            self.deliver_held(0.1)
        if self.random.random() >= self.rate / (1 if is_change(request) else 3):
            return deliver(), False
        fault, pause = self.random.choice(self.FAULTS), self.random.uniform(0, 0.04)
        self.injected[fault] += 1
        match fault:
            case "delay":
                time.sleep(pause)
            case "duplicate":
                deliver()
            case "duplicate after a pause":
                deliver()
                time.sleep(pause)
            case "duplicate after the reply":
                with self.bucket.lock:
                    reply = deliver()
                    self.hold(request)
                return reply, False
            case "deliver after hanging up":
                self.hold(request)
                return b"", True
            case "drop the request":
                return b"", True
            case "drop the reply":
                deliver()
                time.sleep(pause)
                return b"", True
            case "cut the reply":
                reply = deliver()
                return reply[: self.random.randrange(len(reply))], True
            case "fail after delivering":
                deliver()
                return on_the_wire(failure(503, "SlowDown"), request.method), False
        return deliver(), False
