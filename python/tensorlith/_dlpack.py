"""Hands arrays to other libraries through DLPack."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _native


class Exporter:
    """Gives the ndarray that `make` returns, which must be new, to `from_dlpack`."""

    __slots__ = ("_make", "_type_name")

    def __init__(self, type_name: str, make: Callable[[], Any]) -> None:
        _native.dlpack_check(type_name)
        self._type_name = type_name
        self._make = make

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("A stored array cannot be exported without a copy")
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("An array can only be exported to the CPU's memory")
        versioned = max_version is not None and max_version[0] >= 1
        return _native.dlpack_export(self._make(), self._type_name, versioned)
