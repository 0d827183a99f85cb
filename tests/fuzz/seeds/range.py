"""Each form of HTTP's header Range."""


def seeds(folder):
    yield from (b"bytes=0-9", b"bytes=90-", b"bytes=-10", b"bytes=1-2,5-6", b"bytes=100-")
