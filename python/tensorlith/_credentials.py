"""Credentials for cloud stores that the application supplies."""

from __future__ import annotations

import dataclasses
import datetime
import functools
from collections.abc import Callable

from . import _errors, _native
from ._future import _dispatch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Credentials:
    """For S3 an access key and perhaps a session `token`. For GCS and Azure an OAuth `token`.

    `expires` is in seconds since 1970, or a datetime. One without a time zone is in UTC, as those
    of Google's library are.
    """

    key_id: str | None = None
    secret: str | None = dataclasses.field(default=None, repr=False)
    token: str | None = dataclasses.field(default=None, repr=False)
    expires: float | datetime.datetime | None = None


CredentialsCallback = Callable[[str, str | None], Credentials | None]


def _seconds(time: float | datetime.datetime | None) -> float:
    if isinstance(time, datetime.datetime):
        return (time if time.tzinfo else time.replace(tzinfo=datetime.UTC)).timestamp()
    return time or 0


class _Server:
    """Answers the library's calls with one function."""

    def __init__(self, function: CredentialsCallback) -> None:
        self._function = function
        self._raised = _errors.Raised()
        _dispatch.serving.add(self)

    def prepare(
        self, call: _native.CallHandle, url: str, endpoint: str | None
    ) -> Callable[[], None]:
        return functools.partial(self._run, call, url, endpoint)

    def _run(self, call: _native.CallHandle, url: str, endpoint: str | None) -> None:
        try:
            found = self._function(url, endpoint)
            if found is None:
                found = Credentials()
            if not isinstance(found, Credentials):
                raise TypeError(f"Expected Credentials or None, not a {type(found).__name__}")
            _native.answer_credentials(
                call, found.key_id, found.secret, found.token, _seconds(found.expires)
            )
        except BaseException as error:
            error.add_note(f"Raised by the credentials callback for {url}")
            # The exception's text may hold a secret, and this message may reach a log or a report.
            message = f"The callback raised {type(error).__name__!a}"
            _native.call_failed(call, message, self._raised.keep(error))


def set_credentials_callback(function: CredentialsCallback | None) -> None:
    """Has the S3, GCS and Azure stores that are opened from now on ask `function` first.

    It is called as `function(url, endpoint)` on another thread, with a URL such as "s3://bucket/",
    and the server's URL or None for AWS. It returns Credentials, or None for the usual search. It
    is called again before they expire. A forked child inherits it, but a pickle does not carry it.
    """
    if function is not None and not callable(function):
        raise TypeError(f"Expected a function or None, not a {type(function).__name__}")
    _native.set_credentials_callback(None if function is None else _Server(function).prepare)
