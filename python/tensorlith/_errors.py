"""Turns the library's errors into exceptions, with TensorStore's classes and prefixes."""

import errno
import itertools

from . import _native


class NotFoundError(ValueError, FileNotFoundError):
    """An array, a key or a file is missing."""

    def __init__(self, message: str) -> None:
        ValueError.__init__(self, message)
        self.errno = errno.ENOENT

    def __str__(self) -> str:
        return str(self.args[0])


_MOST_KEPT = 256
_tags = itertools.count(1)
_raised: dict[int, BaseException] = {}


def keep(exception: BaseException) -> int:
    """The tag under which a callback's exception travels through the library."""
    tag = next(_tags)
    _raised[tag] = exception
    _raised.pop(tag - _MOST_KEPT, None)
    return tag


def _make_error(code: str, text: bytes, os_error: int, tag: int, indexing: int) -> BaseException:
    if (original := _raised.get(tag)) is not None:
        return original
    message = text.decode(errors="backslashreplace")
    if code == "UNIMPLEMENTED":
        return NotImplementedError(message)
    if code != "INVALID_ARGUMENT":
        message = f"{code}: {message}"
    if indexing and code in ("INVALID_ARGUMENT", "OUT_OF_RANGE"):
        return IndexError(message)
    return NotFoundError(message) if os_error == errno.ENOENT else ValueError(message)


_native.set_hook("make_error", _make_error)
