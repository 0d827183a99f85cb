"""What concerns the whole process: limits, metrics, flags, and standing in for TensorStore."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from . import _log, _native
from ._marshal import _json


def get_limits() -> dict[str, int]:
    """The limits on what a file or a server can ask of this process, by name."""
    return {name: _native.limit(name) for name in _native.limit_names()}


def set_limits(**limits: int) -> None:
    """Changes limits for all later work, as in `set_limits(chunk_bytes=16 << 30)`."""
    for name, value in limits.items():
        _native.limit(name, value)


def experimental_collect_matching_metrics(
    metric_prefix: str = "", include_zero_metrics: bool = False
) -> list[Any]:
    """Requests and bytes for each kind of store, such as `/tensorstore/kvstore/file/bytes_read`."""
    totals = {
        f"/tensorstore/{name}": total for name, total in _json.loads(_native.metrics()).items()
    }
    return [
        {"name": name, "values": [{"value": total}]}
        for name, total in sorted(totals.items())
        if name.startswith(metric_prefix) and (total or include_zero_metrics)
    ]


def experimental_collect_prometheus_format_metrics(metric_prefix: str = "") -> list[str]:
    """The same metrics, as lines of Prometheus's text format."""
    metrics = experimental_collect_matching_metrics(metric_prefix, True)
    return [
        f"{metric['name'][1:].replace('/', '_')} {metric['values'][0]['value']}"
        for metric in metrics
    ]


def _path_segment(name: str, value: str) -> str:
    import base64

    return f"/{name}@base64/{base64.urlsafe_b64encode(value.encode()).decode()}"


def experimental_push_metrics_to_prometheus(
    pushgateway: str = "", job: str = "", instance: str = "", metric_prefix: str = ""
) -> Any:
    """Sends the metrics to a Prometheus Pushgateway. Returns a Future of the HTTP status."""
    import threading
    import urllib.request

    if not pushgateway.startswith(("http://", "https://")) or not job:
        raise ValueError("An http:// or https:// `pushgateway` and a `job` must be specified")
    url = f"{pushgateway.rstrip('/')}/metrics{_path_segment('job', job)}"
    url += _path_segment("instance", instance) if instance else ""
    body = "".join(
        f"{line}\n" for line in experimental_collect_prometheus_format_metrics(metric_prefix)
    )
    request = urllib.request.Request(
        url, body.encode(), {"Content-Type": "text/plain"}, method="PUT"
    )
    future = _native.new_promise()

    def push() -> None:
        try:
            with urllib.request.urlopen(request, timeout=30) as reply:
                future._fulfil(reply.status, None)
        except Exception as error:
            future._fulfil(
                None, ValueError(f"UNAVAILABLE: Error pushing metrics to {url}: {error}")
            )

    threading.Thread(target=push, name="tensorlith-metrics").start()
    return future


def parse_tensorstore_flags(argv: Sequence[str]) -> None:
    """Accepted for programs written for TensorStore. tensorlith has no such flags."""


def install_as_tensorstore() -> None:
    """Makes `import tensorstore` give this package. Call it before anything imports that."""
    sys.modules["tensorstore"] = sys.modules[__package__]
    sys.modules["tensorstore.ocdbt"] = sys.modules[f"{__package__}.ocdbt"]


_verbose_flags: dict[str, bool] = {}
_undo_verbose = contextlib.ExitStack()


def experimental_update_verbose_logging(flags: str = "", overwrite: bool = False) -> None:
    """Sets the logger "tensorlith" to DEBUG while any of TensorStore's flags is on.

    `flags` is a list such as `"s3,http=2"`, in which a negative value turns a flag off. The names
    choose nothing. If the logger has no handler, it gets one for standard error.
    """
    import logging

    if overwrite:
        _verbose_flags.clear()
    for flag in flags.split(","):
        name, _, value = flag.partition("=")
        if name.strip():
            _verbose_flags[name.strip()] = not value.strip().startswith("-")
    _undo_verbose.close()
    if not any(_verbose_flags.values()):
        return
    logger = logging.getLogger("tensorlith")
    _undo_verbose.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.DEBUG)
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s: %(message)s"))
        logger.addHandler(handler)
        _undo_verbose.callback(logger.removeHandler, handler)
    _undo_verbose.callback(_log.flush_log, _log._PAUSE_SECONDS)
