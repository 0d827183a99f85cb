"""Makes NumPy know names such as "bfloat16" without importing ml_dtypes, which can take a second.

NumPy looks a name up in the dict `sctypeDict`, to which importing ml_dtypes adds its types. So the
dict gets keys that collide with those names, and import ml_dtypes when a lookup compares them. The
lookup then goes on, and finds the real entry. Code that only iterates sees aliases of `void`.
"""

import importlib

import numpy as np

from .. import _dtype

_PREFIX = "lazy_"


class _ImportingKey(str):
    __slots__ = ()

    def __hash__(self) -> int:
        return hash(self.removeprefix(_PREFIX))

    def __eq__(self, other: object) -> bool:
        if type(other) is str and other == self.removeprefix(_PREFIX):
            importlib.import_module("ml_dtypes")
        return super().__eq__(other)


def register() -> None:
    for name in sorted(_dtype.NAMES):
        if ("float" in name or "int" in name) and name not in np.sctypeDict:
            np.sctypeDict[_ImportingKey(_PREFIX + name)] = np.void
