"""The versions of an Icechunk repository or an OCDBT database.

`place` is its folder, its store, or an array or a group in it. A version is named as the log has
it; in Icechunk also by a tag or a branch, and in OCDBT by a time.
"""

from __future__ import annotations

from typing import TypeAlias

from ._context import Context
from ._jobs import Report, Source, _run

__all__ = ["branch", "changes", "log", "restore", "tag"]

Version: TypeAlias = str | int


def log(place: Source, *, limit: int | None = None, context: Context | None = None) -> Report:
    """Lists the "versions", newest first, and their "total".

    Each has its "version", its "time", and a "url" that opens `place` as it was then. In Icechunk
    it has a "message", "tags" and "branches", and in OCDBT counts of "keys" and bytes.
    """
    return _run("log", (place,), context, None, limit=limit)


def changes(
    place: Source,
    since: Version | None = None,
    until: Version | None = None,
    *,
    context: Context | None = None,
) -> Report:
    """Lists the "nodes" that differ between two versions, by default the newest and the one before.

    Each has its "name", its "change", whether its "metadata" differs, and how many chunks were
    "added", "replaced" and "removed". No chunk is read: `tensorlith.diff` compares values.
    """
    return _run("changes", (place,), context, None, argument=since, until=until)


def restore(
    place: Source,
    version: Version,
    *,
    message: str | None = None,
    expect: Version | None = None,
    context: Context | None = None,
) -> Report:
    """Commits what `place` held in an old version, without copying chunks, and returns a report.

    It is ABORTED if another writer commits meanwhile, or if `expect` is not the newest version.
    The report has the new "version", and the "previous" one, which stays in the log.
    """
    return _run(
        "restore", (place,), context, None, argument=version, message=message, expect=expect
    )


def tag(
    place: Source,
    name: str | None = None,
    *,
    at: Version | None = None,
    delete: bool = False,
    context: Context | None = None,
) -> dict[str, str]:
    """Tags the newest version or the one `at`, or deletes a tag. Returns each tag's version."""
    return dict(_run("tag", (place,), context, None, argument=name, at=at, delete=delete)["tags"])


def branch(
    place: Source,
    name: str | None = None,
    *,
    at: Version | None = None,
    delete: bool = False,
    context: Context | None = None,
) -> dict[str, str]:
    """The same as `tag`, for branches."""
    report = _run("branch", (place,), context, None, argument=name, at=at, delete=delete)
    return dict(report["branches"])
