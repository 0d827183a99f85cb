"""Replies as the services send them."""

import gzip
import json

import imagecodecs

from . import bundle

HTTP, S3, GCS, AZURE, HUB = range(5)
LIST, READ, RANGES, WRITE, DELETE, COPY = "0123xc"
VERSION = 'ETag: "1"\nx-goog-generation: 1\nx-repo-commit: ' + "a" * 40 + "\n"
DATES = "Date: Sun, 06 Nov 1994 08:49:37 GMT\nLast-Modified: Sun, 06 Nov 1994 08:49:30 GMT\n"


def reply(status, body=b"", headers=VERSION):
    body = body if isinstance(body, bytes | str) else json.dumps(body)
    body = body.encode() if isinstance(body, str) else body
    return f"{status}\nContent-Length: {len(body)}\n{headers}\n".encode() + body


def part(first):
    return f"Content-Range: bytes {first}-{first + 3}/100000\n"


def listings():
    page = "<ListBucketResult><EncodingType>url</EncodingType>{}</ListBucketResult>"
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>"
    yield S3, [page.format(f"<Contents><Key>a%20b</Key></Contents>{more}"), page.format("")]
    yield GCS, [{"items": [{"name": "a"}], "nextPageToken": "t"}, {"prefixes": ["b/"]}]
    page = "<EnumerationResults><Blobs>{}</Blobs><NextMarker>{}</NextMarker></EnumerationResults>"
    yield (
        AZURE,
        [page.format('<Blob><Name Encoded="true">%41</Name></Blob>', "t"), page.format("", "")],
    )
    yield (
        HUB,
        [{"sha": "a" * 40}, [{"type": "file", "path": "a"}, {"type": "directory", "path": "b"}]],
    )


def exchanges():
    value, link = reply(200, "value", VERSION + DATES), 'Link: <http://127.0.0.1:9/b>; rel="next"\n'
    for store, pages in listings():
        yield store, LIST, [*(reply(200, page) for page in pages), value]
        yield store, LIST, [reply(200, page, link) for page in pages]
    complaints = [
        "<Error><Code>NoSuchKey</Code><Message>m</Message><Region>eu-west-1</Region></Error>",
        {"error": {"code": 403, "message": "m"}},
    ]
    packed = {
        "gzip": gzip.compress,
        "br": imagecodecs.brotli_encode,
        "zstd": imagecodecs.zstd_encode,
    }
    parts = "".join(f"--x\r\n{part(first)}\r\nabcd\r\n" for first in (1, 5000, 90000))
    for store in range(5):
        for name, pack in packed.items():
            yield store, READ, [reply(200, bytes(pack(b"value")), f"Content-Encoding: {name}\n")]
        for status in (301, 403, 404):
            yield store, READ, [reply(status, complaints[store == GCS]), value]
        yield store, READ, [reply(503, "", "Retry-After: 1\n"), value]
        yield store, READ, [reply(429, "", 'RateLimit: "a";r=1;t=9, "b";r=0;t=2\n'), value]
        yield store, READ, [reply(302, "", "Location: http://127.0.0.1:8/a\n"), value]
        ranges = [reply(206, "abcd", VERSION + part(first)) for first in (99996, 1, 5000, 90000)]
        yield store, RANGES, ranges
        yield store, RANGES, [ranges[0], reply(206, parts)]
    for store in (S3, GCS, AZURE):
        done = reply(200, {"generation": "2"})
        yield store, WRITE, [done]
        lineage = "1-" + "0123456789abcdef" * 3
        named = "".join(f"x-{name}-meta-tensorlithwrite: {lineage}\n" for name in ("amz", "ms"))
        about = {"generation": "2", "metadata": {"tensorlithwrite": lineage}}
        yield store, WRITE, [reply(500), reply(412), reply(200, about, VERSION + named)]
        yield store, WRITE, [reply(412), reply(500), reply(412), value, done]
    keys = {
        S3: "<ListBucketResult>" + "<Contents><Key>a</Key></Contents>" * 2 + "</ListBucketResult>",
        GCS: {"items": [{"name": "a"}, {"name": "b"}]},
        AZURE: "<EnumerationResults><Blobs>"
        + "<Blob><Name>a</Name></Blob>" * 2
        + "</Blobs></EnumerationResults>",
    }
    batch = (
        "--b\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n--b\r\n\r\nHTTP/1.1 404 Not Found\r\n\r\n--b--"
    )
    for store, listing in keys.items():
        yield (
            store,
            DELETE,
            [reply(200, listing), reply(200, "<DeleteResult/>" if store == S3 else batch)],
        )
        yield store, COPY, [reply(200, listing), reply(206, "abcd", VERSION + part(0)), value]


def seeds(folder):
    for store, action, replies in exchanges():
        yield bundle({str(n): r for n, r in enumerate(replies)}, f"{store}{action}".encode())
