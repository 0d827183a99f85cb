"""HTTP servers that tests run in threads: a scripted one, a faulty proxy, GCS and the Hub."""

import atexit
import base64
import dataclasses
import datetime
import email
import hashlib
import http.client
import http.server
import ipaddress
import itertools
import json
import random
import re
import socket
import ssl
import threading
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

import google_crc32c

# A port that this process holds without listening, so connections to it are refused.
_held = socket.socket()
_held.bind(("127.0.0.1", 0))
atexit.register(_held.close)
CLOSED = f"127.0.0.1:{_held.getsockname()[1]}"


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: Mapping
    body: bytes

    @property
    def path(self):
        return urllib.parse.unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


@dataclasses.dataclass
class Reply:
    status: int = 200
    body: object = b""  # Bytes, text, or a value to send as JSON.
    headers: dict = dataclasses.field(default_factory=dict)
    cut: bool = False  # Hang up halfway through the body.


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.log.append(request)
        reply = self.server.respond(request)
        self.close_connection = reply is None or reply.cut
        if reply is None:
            return
        body, headers = reply.body, reply.headers
        if not isinstance(body, bytes | str):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
        body = body.encode() if isinstance(body, str) else body
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if reply.cut else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer  # noqa: N815

    def log_message(self, *args):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Answers with `respond(request)`, or hangs up if that is None. `log` has every request."""

    request_queue_size = 1024

    def __init__(self, respond=None, tls=None, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        if respond:
            self.respond = respond
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.log = []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http{'s' if tls else ''}://{self.host}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # Without the look-up of its own name.
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def make_certificate(folder: Path) -> ssl.SSLContext:
    """Writes the files "cert" and "key" for 127.0.0.1, and returns a server's context for them."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    (folder / "cert").write_bytes(
        builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert", folder / "key")
    return tls


def ranged(request, data, headers=()):
    """Serves one range, and as object stores do, everything when asked for several."""
    headers = {"Accept-Ranges": "bytes", **dict(headers)}
    wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
    if not wanted:
        return Reply(200, data, headers)
    first, last = wanted.groups()
    start = int(first) if first else max(len(data) - int(last), 0)
    end = min(int(last) + 1, len(data)) if first and last else len(data)
    if start >= end:
        return Reply(416, b"", {"Content-Range": f"bytes */{len(data)}"})
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
    return Reply(206, data[start:end], headers)


class Proxy(Server):
    """Passes requests on to `host`. A share of them fail, or have their reply cut or dropped."""

    def __init__(self, host, faults=0.0):
        self.upstream, self.faults, self.random = host, faults, random.Random(1)
        self.injected = 0
        self.intercept = lambda request, forward: forward()
        super().__init__()

    def forward(self, request):
        connection = http.client.HTTPConnection(self.upstream)
        try:
            connection.request(request.method, request.target, request.body, dict(request.headers))
            reply = connection.getresponse()
            skipped = ("connection", "transfer-encoding", "keep-alive")
            headers = {k.title(): v for k, v in reply.getheaders() if k.lower() not in skipped}
            return Reply(reply.status, reply.read(), headers)
        finally:
            connection.close()

    def respond(self, request):
        if self.random.random() >= self.faults:
            return self.intercept(request, lambda: self.forward(request))
        self.injected += 1
        fault = self.random.choice(["fail", "cut", "drop"])
        if fault == "fail":
            return Reply(self.random.choice([429, 500, 503]))
        reply = self.forward(request)
        return dataclasses.replace(reply, cut=True) if fault == "cut" and reply.body else None


class Gcs(Server):
    """The part of Google Cloud Storage's JSON API that clients of objects use, and the multipart
    uploads of its XML API."""

    PAGE = 3

    def __init__(self):
        self.objects, self.sessions = {}, {}
        self.lock, self.counter = threading.Lock(), itertools.count(1_700_000_000_000_001)
        super().__init__()

    @staticmethod
    def error(status, message):
        return Reply(status, {"error": {"code": status, "message": message}})

    def respond(self, request):
        if request.path == "/batch/storage/v1":
            return self.batch(request)
        if request.path.startswith("/bucket/"):
            with self.lock:
                return self.multipart(request, request.path.removeprefix("/bucket/"))
        route = re.fullmatch(r"(/upload|/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?", request.path)
        if not route or route[2] != "bucket":
            return self.error(404, "The specified bucket does not exist.")
        with self.lock:
            if route[1] == "/upload":
                return self.upload(request)
            if request.method == "POST" and route[3].endswith("/compose"):
                return self.compose(request, route[3].removesuffix("/compose"))
            if request.method == "POST":
                return self.rewrite(request, *route[3].split("/rewriteTo/b/bucket/o/"))
            return self.serve(request, route[3]) if route[3] else self.list(request.query)

    def batch(self, request: Request) -> Reply:
        head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        parts, text = email.message_from_bytes(head + request.body).get_payload(), ""
        if len(parts) > 100:
            return self.error(400, "A batch may have 100 requests.")
        for number, part in enumerate(parts, 1):
            method, target, _ = part.get_payload().split(None, 2)
            status = self.respond(
                Request(method, re.sub("^http://[^/]*", "", target), {}, b"")
            ).status
            text += f"--b\r\nContent-Type: application/http\r\nContent-ID: <response-{number}>\r\n"
            text += f"\r\nHTTP/1.1 {status} Status\r\nContent-Length: 0\r\n\r\n\r\n"
        return Reply(200, text + "--b--\r\n", {"Content-Type": "multipart/mixed; boundary=b"})

    def compose(self, request: Request, name: str) -> Reply:
        asked = json.loads(request.body)
        sources = [source["name"] for source in asked["sourceObjects"]]
        if not self.objects.keys() >= set(sources):
            return self.error(404, "A source object was not found.")
        data = b"".join(self.objects[source][1] for source in sources)
        reply = self.store(asked["destination"], request.query | {"name": name}, data)
        for source in sources * (reply.status == 200 and asked.get("deleteSourceObjects", False)):
            del self.objects[source]
        return reply

    def rewrite(self, request: Request, source: str, name: str) -> Reply:
        """It always takes two calls."""
        if source not in self.objects:
            return self.error(404, f"No such object: bucket/{source}")
        about, data = self.objects[source]
        if request.query.get("ifSourceGenerationMatch", about["generation"]) != about["generation"]:
            return self.error(412, "At least one of the pre-conditions you specified did not hold.")
        sizes = {"objectSize": str(len(data)), "totalBytesRewritten": str(len(data))}
        if request.query.get("rewriteToken") != "a token":
            return Reply(200, sizes | {"done": False, "rewriteToken": "a token"})
        stored = self.store(json.loads(request.body or "{}"), {"name": name}, data)
        return Reply(200, sizes | {"done": True, "resource": stored.body})

    def multipart(self, request: Request, name: str) -> Reply:
        query, prefix = request.query, "x-goog-meta-"
        if "uploads" in query:
            session, headers = str(next(self.counter)), request.headers.items()
            metadata = {k.removeprefix(prefix): v for k, v in headers if k.startswith(prefix)}
            self.sessions[session] = {"metadata": metadata}, {}
            root = "InitiateMultipartUploadResult"
            space = "http://s3.amazonaws.com/doc/2006-03-01/"
            return Reply(200, f'<{root} xmlns="{space}"><UploadId>{session}</UploadId></{root}>')
        if query["uploadId"] not in self.sessions:
            return Reply(404, "<Error><Code>NoSuchUpload</Code></Error>")
        about, parts = self.sessions[query["uploadId"]]
        if request.method == "PUT":
            crc = (
                "crc32c=" + base64.b64encode(google_crc32c.Checksum(request.body).digest()).decode()
            )
            if request.headers.get("x-goog-hash", crc) != crc:
                return Reply(400, "<Error><Code>BadDigest</Code></Error>")
            etag = f'"{next(self.counter)}"'
            parts[query["partNumber"], etag] = request.body
            return Reply(200, b"", {"ETag": etag, "x-goog-hash": crc})
        del self.sessions[query["uploadId"]]
        if request.method == "DELETE":
            return Reply(204)
        named = ElementTree.fromstring(request.body)
        data = b"".join(parts[part.findtext("PartNumber"), part.findtext("ETag")] for part in named)
        generation = self.store(about, {"name": name}, data).body["generation"]
        return Reply(200, "<CompleteMultipartUploadResult/>", {"x-goog-generation": generation})

    def refusal(self, name, query):
        current = self.objects[name][0]["generation"] if name in self.objects else "0"
        if query.get("ifGenerationMatch", current) != current:
            return self.error(412, "At least one of the pre-conditions you specified did not hold.")
        return Reply(304) if query.get("ifGenerationNotMatch") == current else None

    def serve(self, request, name):
        if name not in self.objects:
            return self.error(404, f"No such object: bucket/{name}")
        if refusal := self.refusal(name, request.query):
            return refusal
        about, data = self.objects[name]
        if request.method == "DELETE":
            del self.objects[name]
            return Reply(204)
        if request.query.get("alt") != "media":
            return Reply(200, about)
        headers = {"x-goog-generation": about["generation"], "x-goog-metageneration": 1}
        return ranged(request, data, headers)

    def list(self, query):
        prefix, names = query.get("prefix", ""), set()
        for name in self.objects:
            if name.startswith(prefix) and query.get("startOffset", "") <= name < query.get(
                "endOffset", "\U0010ffff"
            ):
                slash = name.find("/", len(prefix)) if "delimiter" in query else -1
                names.add(name if slash < 0 else name[: slash + 1])
        left = sorted(name for name in names if name > query.get("pageToken", ""))
        page = left[: self.PAGE]
        result = {
            "kind": "storage#objects",
            "items": [self.objects[name][0] for name in page if name in self.objects],
            "prefixes": [name for name in page if name not in self.objects],
            "nextPageToken": page[-1] if len(left) > len(page) else None,
        }
        return Reply(200, {key: value for key, value in result.items() if value})

    def store(self, about, query, data):
        name = query.get("name") or about["name"]
        if refusal := self.refusal(name, query):
            return refusal
        crc = base64.b64encode(google_crc32c.Checksum(data).digest()).decode()
        if about.get("crc32c", crc) != crc:
            return self.error(400, "Provided CRC32C doesn't match calculated CRC32C.")
        about = about | {"name": name, "bucket": "bucket", "size": str(len(data))}
        about |= {"generation": str(next(self.counter)), "metageneration": "1"}
        self.objects[name] = about, data
        return Reply(200, about)

    def upload(self, request):
        query = request.query
        if "upload_id" in query:
            return self.resume(request, self.sessions[query["upload_id"]])
        if query["uploadType"] == "media":
            return self.store({}, query, request.body)
        if query["uploadType"] == "multipart":
            boundary = request.headers.get_param("boundary").encode()
            parts = (b"\r\n" + request.body).split(b"\r\n--" + boundary)[1:3]
            about, data = (part.partition(b"\r\n\r\n")[2] for part in parts)
            return self.store(json.loads(about), query, data)
        session = str(next(self.counter))
        self.sessions[session] = {"about": json.loads(request.body), "query": query, "data": b""}
        location = f"http://{request.headers['Host']}{request.path}?upload_id={session}"
        return Reply(200, b"", {"Location": location})

    def resume(self, request, session):
        start, total = re.fullmatch(
            r"bytes (\d+)-\d+/(.+)", request.headers["Content-Range"]
        ).groups()
        if "result" not in session:
            data = session["data"] = session["data"][: int(start)] + request.body
            if str(len(data)) != total:
                if len(data) % (256 << 10):
                    return self.error(400, "Pieces must be multiples of 256 KiB.")
                return Reply(308, b"", {"Range": f"bytes=0-{len(data) - 1}"})
            session["result"] = self.store(session["about"], session["query"], session.pop("data"))
        return session["result"]


class Hub(Server):
    """Serves folders as commits of the repository "owner/repo", and large files through a CDN.

    A link is good only for the Range of the request that got it, if that had one."""

    def __init__(self, folder, token=None):
        self.commits, self.token, self.signature = {}, token, "first"
        self.commit(folder)
        self.cdn = Server(self.deliver)
        super().__init__()

    def __exit__(self, *args):
        self.cdn.__exit__()
        super().__exit__()

    def commit(self, folder):
        self.head = hashlib.sha1(bytes(folder)).hexdigest()
        self.commits[self.head] = folder

    def deliver(self, request):
        is_for_range = request.query["range"] in ("", request.headers["Range"])
        if request.query["signature"] != self.signature or not is_for_range:
            return Reply(403)
        _, commit, name = request.path.split("/", 2)
        return ranged(request, (self.commits[commit] / name).read_bytes(), {"ETag": '"cdn"'})

    def respond(self, request):
        route = re.fullmatch(
            r"(?:/api/models|/api/datasets|/datasets)?/owner/repo/(\w+)/([^/]+)/?(.*)", request.path
        )
        if not route or request.headers["Authorization"] != (self.token and f"Bearer {self.token}"):
            return Reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        verb, revision, name = route.groups()
        commit = self.head if revision == "main" else revision
        if commit not in self.commits:
            return Reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if verb == "revision":
            return Reply(200, {"id": "owner/repo", "sha": commit})
        root, headers = self.commits[commit], {"X-Repo-Commit": commit}
        if verb == "tree" and (root / name).is_dir():
            return self.tree(request, root, name)
        if verb == "tree" or not (root / name).is_file():
            return Reply(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        data = (root / name).read_bytes()
        if len(data) < 1000:
            return ranged(request, data, headers | {"ETag": f'"{hashlib.sha1(data).hexdigest()}"'})
        terms = {"signature": self.signature, "range": request.headers.get("Range", "")}
        link = f"{self.cdn.url}/{commit}/{urllib.parse.quote(name)}?{urllib.parse.urlencode(terms)}"
        headers["X-Linked-Etag"] = f'"{hashlib.sha256(data).hexdigest()}"'
        return Reply(302, b"", headers | {"Location": link, "X-Linked-Size": len(data)})

    def tree(self, request, root, name):
        recursive, start = request.query["recursive"].lower(), int(request.query.get("cursor", 0))
        found = sorted((root / name).glob("**/*" if recursive == "true" else "*"))
        page = [
            {"type": "directory" if p.is_dir() else "file", "path": str(p.relative_to(root))}
            | {"size": 0 if p.is_dir() else p.stat().st_size, "oid": "0" * 40}
            for p in found[start : start + 3]
        ]
        link = (
            f"{self.url}{request.target.partition('?')[0]}?recursive={recursive}&cursor={start + 3}"
        )
        return Reply(200, page, {"Link": f'<{link}>; rel="next"'} if found[start + 3 :] else {})
