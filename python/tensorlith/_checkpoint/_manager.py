"""A run of checkpoints."""

from __future__ import annotations

import errno
import operator
from typing import Any, Self, Unpack

from .. import _native
from .._context import Context
from .._future import WriteFutures
from .._kvstore import KvStoreSpec
from .._marshal import _json
from . import load
from ._calls import locate, wait
from ._save import SaveOptions, start_saving


class CheckpointManager:
    """The checkpoints of a training run, each in the folder "step-N" of `path`.

    Each save clears what killed saves have left. With `keep_last` it also deletes all but so many
    of the highest steps, apart from the multiples of `keep_every`.
    """

    def __init__(
        self,
        path: Any,
        *,
        keep_last: int | None = None,
        keep_every: int | None = None,
        context: Context | None = None,
    ) -> None:
        self._spec, self._context = locate(path, context)[2], context
        keep = {"keep_last": keep_last, "keep_every": keep_every}
        self._keep = {key: operator.index(n) for key, n in keep.items() if n is not None}
        self._pending: WriteFutures | None = None

    def _names(self, job: str, options: dict[str, int]) -> dict[int, str]:
        where, handle, _kept = locate(self._spec, self._context)
        text = _native.job_run(job, _json.dumps(options), handle, None, where.encode())
        return {entry["step"]: entry["name"] for entry in _json.loads(text.decode())["steps"]}

    def steps(self) -> list[int]:
        """The steps whose checkpoints are complete, in ascending order."""
        return list(self._names("steps", {}))

    def latest(self) -> int | None:
        """The highest of them, if there is one."""
        return max(self.steps(), default=None)

    def path(self, step: int | None = None) -> KvStoreSpec:
        """Where the checkpoint of a complete step is, by default of the latest."""
        names = self._names("steps", {})
        found = max(names, default=None) if step is None else operator.index(step)
        if found is None or found not in names:
            which = "" if step is None else f" of step {step}"
            raise FileNotFoundError(
                errno.ENOENT, f"The run has no checkpoint{which}", self._spec.path
            )
        return self._spec / names[found]

    def load(self, step: int | None = None, **options: Any) -> Any:
        """`ts.load` of a step, by default of the latest, once this manager's save has ended."""
        self.wait()
        return load(self.path(step), **{"context": self._context, **options})

    def save_async(
        self, step: int, tree: Any, *, snapshot: bool = True, **options: Unpack[SaveOptions]
    ) -> WriteFutures:
        """`ts.save_async` of a step. It first waits for the last save, and raises its error."""
        if options.get("staging") is not None:
            raise TypeError("A manager saves from several processes by `group`, not by `staging`")
        self.wait()
        options.setdefault("context", self._context)
        run = {"step": operator.index(step), **self._keep}
        self._pending = start_saving(tree, self._spec, snapshot, options, run)
        return self._pending

    def save(self, step: int, tree: Any, **options: Unpack[SaveOptions]) -> None:
        """`ts.save` of a step."""
        self.save_async(step, tree, snapshot=False, **options)
        self.wait()

    def wait(self) -> None:
        """Waits for the save that is under way, if any, and raises its error."""
        pending, self._pending = self._pending, None
        if pending and not pending.cancelled():
            wait(pending)

    def prune(self) -> list[int]:
        """Deletes and clears as a save does, and returns the steps that remain."""
        self.wait()
        return list(self._names("prune", self._keep))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.wait()
