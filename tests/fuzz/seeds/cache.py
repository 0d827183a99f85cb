"""Records of the disk cache, for a value and for an absent key."""

import struct


def seeds(folder):
    for size, generation in (100_000, b'\0"etag"'), (-1, b"\2"):
        fields = b"TLCACHE1", size, 1.7e9, 1.8e9, 5, len(generation), generation, b"01234567"
        yield struct.pack("<8sqddIB127s8s4x", *fields)
