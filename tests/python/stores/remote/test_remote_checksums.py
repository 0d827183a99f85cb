"""Uploads carry a checksum, so that a server refuses what was damaged on the way."""

import base64
import dataclasses
import hashlib
import os
import zlib

import pytest
import tensorlith as ts
from mocks import Reply

CRC, MD5 = "x-amz-checksum-crc32", "content-md5"


def checksums_of(request):
    return {name for name in (CRC, MD5) if name in request.headers}


@pytest.mark.parametrize("service", ["minio", "gcs", "azurite"], indirect=True)
@pytest.mark.parametrize("size", [100_000, 17 << 20], ids=["whole", "in parts"])
@pytest.mark.parametrize("is_first", [True, False], ids=["first", "later"])
def test_an_upload_that_is_damaged_on_the_way_is_sent_again(service, proxy, size, is_first):
    store, data = ts.KvStore.open(service.spec(proxy)).result(), os.urandom(size)
    if not is_first:
        store["other"] = b"value"
    damaged = []

    def flip_a_bit(request, forward):
        if damaged or len(request.body) < 100_000:
            return forward()
        damaged.append(request)
        body = bytearray(request.body)
        body[50_000] ^= 4
        return proxy.forward(dataclasses.replace(request, body=bytes(body)))

    proxy.intercept = flip_a_bit
    store["key"] = data
    assert damaged and ts.KvStore.open(service.spec()).result()["key"] == data


@pytest.mark.parametrize("service", ["minio", "gcs", "azurite"], indirect=True)
def test_lasting_damage_is_an_error_and_stores_nothing(service, proxy):
    store = ts.KvStore.open(service.spec(proxy)).result()
    store["key"] = b""
    proxy.intercept = lambda r, _: proxy.forward(
        dataclasses.replace(r, body=r.body.replace(b"right", b"wrong"))
    )
    with pytest.raises(ValueError, match=r"key.*HTTP 400.*match"):
        store["key"] = b"right"
    assert store["key"] == b""


@pytest.mark.parametrize(("crc", "chosen"), [("checks", CRC), ("ignores", MD5), ("refuses", MD5)])
def test_s3_gets_the_fastest_checksum_that_it_checks(serve, crc, chosen):
    right = {CRC: zlib.crc32(b"value").to_bytes(4, "big"), MD5: hashlib.md5(b"value").digest()}

    def respond(request):
        if crc == "refuses" and CRC in request.headers:
            return Reply(400, "<Error><Code>InvalidArgument</Code></Error>")
        echo = {CRC: request.headers[CRC]} if crc == "checks" else {}
        return Reply(200, b"", {"ETag": '"v"'} | echo)

    server = serve(respond)
    spec = {"driver": "s3", "bucket": crc, "endpoint": server.url}
    for _ in range(3):
        ts.KvStore.open(spec).result()["key"] = b"value"
    later = [{chosen}] * (2 + (crc == "refuses"))
    assert [checksums_of(request) for request in server.log] == [{CRC, MD5}, *later]
    for request in server.log:
        for name in checksums_of(request):
            assert base64.b64decode(request.headers[name]) == right[name]
