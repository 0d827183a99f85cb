"""The attributes of arrays and groups, as a mapping."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any

from ._future import Future
from ._marshal import _json


class Attributes(MutableMapping[str, Any]):
    """JSON values by name.

    They are read at first use, and again with each change. A change is stored at once, in one
    atomic step that keeps what others did to other names. Changing a list or a dict that was read
    stores nothing: assign it again.
    """

    __slots__ = ("_change", "_read", "_values")

    def __init__(
        self, read: Callable[[], Future[str]], change: Callable[[str, str], Future[str]]
    ) -> None:
        self._read, self._change = read, change
        self._values: dict[str, Any] | None = None

    def _current(self) -> dict[str, Any]:
        if self._values is None:
            self._values = _json.loads(self._read().result())
        return self._values

    def _store(self, values: dict[str, Any], removed: Sequence[str] = ()) -> None:
        for name in values:
            if not isinstance(name, str):
                raise TypeError(f"The name of an attribute must be a str, not {name!r}")
        changed = self._change(_json.dumps_data(values), _json.dumps(removed))
        self._values = _json.loads(changed.result())

    def __getitem__(self, name: str) -> Any:
        return self._current()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._current())

    def __len__(self) -> int:
        return len(self._current())

    def __setitem__(self, name: str, value: Any) -> None:
        self._store({name: value})

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._store({}, [name])

    def update(self, values: Any = (), /, **more: Any) -> None:
        """Sets several attributes in one step."""
        self._store(dict(values, **more))

    def clear(self) -> None:
        """Removes the attributes in one step."""
        self._store({}, list(self))

    def __repr__(self) -> str:
        return f"Attributes({self._current()!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._current(),)
