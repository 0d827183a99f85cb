"""Specs and metadata as tensorlith writes them, and the extras that the parser takes."""

from . import spec


def seeds(folder):
    yield from spec.seeds(folder)
    yield b"\xef\xbb\xbf[NaN, -Infinity, 1e3, 18446744073709551615]"
    yield b'["\\ud83d\\ude00\\n", {"a":0,"a":1}]'
