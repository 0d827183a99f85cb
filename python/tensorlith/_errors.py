"""Turns the library's errors into exceptions, with TensorStore's classes and prefixes."""

from __future__ import annotations

import collections
import errno
import itertools
import weakref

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
_keepers: weakref.WeakValueDictionary[int, Raised] = weakref.WeakValueDictionary()


class Raised:
    """The latest exceptions of one array's functions. Their tracebacks may refer to the array, so
    only the array holds them."""

    def __init__(self) -> None:
        self.by_tag: collections.OrderedDict[int, BaseException] = collections.OrderedDict()

    def keep(self, exception: BaseException) -> int:
        """The tag under which the exception travels through the library."""
        tag = next(_tags)
        self.by_tag[tag], _keepers[tag] = exception, self
        if len(self.by_tag) > _MOST_KEPT:
            _keepers.pop(self.by_tag.popitem(last=False)[0], None)
        return tag


def _make_error(code: str, text: bytes, os_error: int, tag: int, indexing: int) -> BaseException:
    if (keeper := _keepers.get(tag)) and (original := keeper.by_tag.get(tag)) is not None:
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
