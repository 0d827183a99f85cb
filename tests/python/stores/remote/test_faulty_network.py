"""Four processes share a bucket through a gateway that duplicates, delays, drops and cuts."""

import contextlib
import json
import os
import subprocess
import sys

import faulty_workload
import pytest
import tensorlith as tl
from faulty_s3 import Bucket, Gateway
from faulty_workload import WORKERS, Outcome, Store, check, prepare
from services import QUICK

SEEDS = int(os.environ.get("TENSORLITH_NETWORK_SEEDS", "2"))


@pytest.fixture(scope="module")
def workers():
    command, pipe = [sys.executable, faulty_workload.__file__], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        started = []
        for _ in range(WORKERS):
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield started


def spec_of(gateway, kind, seed):
    """Seeds take turns at the kinds of manifest, and at vouching for the server's conditions."""
    spec = {"driver": "s3", "bucket": f"{kind}-{seed}", "endpoint": gateway.url}
    spec |= {"aws_credentials": {"type": "anonymous"}, "s3_request_retries": QUICK}
    if seed % 4 in (0, 3):
        spec["use_conditional_write"] = True
    config = {"manifest_kind": "numbered" if seed % 2 else "single"}
    return {"driver": "ocdbt", "base": spec, "config": config} if kind == "ocdbt" else spec


@pytest.mark.parametrize("kind", ["bare", "ocdbt"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_success_is_stored_and_nothing_older_is_lost(workers, kind, seed):
    bucket = Bucket()
    with Gateway(bucket) as sound, Gateway(bucket, seed, rate=0.3) as faulty:
        direct, spec = spec_of(sound, kind, seed), spec_of(faulty, kind, seed)
        prepare(Store(direct))
        for number, worker in enumerate(workers):
            order = {"spec": spec, "seed": seed, "number": number}
            print(json.dumps(order), file=worker.stdin, flush=True)
        answers = [worker.stdout.readline() for worker in workers]
        outcomes = [Outcome(**outcome) for answer in answers for outcome in json.loads(answer)]
        if kind == "ocdbt":
            tl.ocdbt.gc(direct, keep=1 << 30, dry_run=True)  # Fails if any version is damaged.
            tl.ocdbt.gc(spec, keep=2, grace=0)
        faulty.deliver_held()
        check(Store(direct), outcomes)
    failures = [outcome for outcome in outcomes if outcome.error]
    assert len(failures) <= len(outcomes) // 10, failures
    assert faulty.injected.total() >= 20
