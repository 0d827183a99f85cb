"""Helpers for tests that run copies, whole or step by step."""

import json

import tensorlith as tl
import tensorstore as ts
from support import files, spec_at

PRECOMPUTED = "neuroglancer_precomputed"
WORK = ".tensorlith-unfinished"


def copy(source, target, **options):
    return tl.copy(source, target, context=tl.Context({"file_io_sync": False}), **options)


def theirs(path, **more):
    return ts.open(spec_at(path, PRECOMPUTED, **more) if more else path.as_uri()).result()


def contents(path):
    return {name: (path / name).read_bytes() for name in files(path)}


def step(name, source, target, **options):
    texts = [(json.dumps(x) if isinstance(x, dict) else str(x)).encode() for x in (source, target)]
    options = json.dumps({"step": name, **options})
    return json.loads(tl._native.job_run("copy", options, None, None, *texts))


def stage_of(target):
    """Where the chunks of an unfinished local copy are."""
    return target / WORK / f"data-{json.loads((target / WORK / 'claim.json').read_text())['id']}"
