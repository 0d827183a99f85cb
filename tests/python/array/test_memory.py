"""Freed results go back to the system, and work fits under a limit on the address space."""

import json
import time

import pytest
from capped import MIB, run_capped
from mocks import Reply, Request, Server
from support import run_python

# As on a large machine, where malloc sets 64 MiB aside for each of many threads.
MANY_CORES = {"TENSORLITH_CORES": "64", "MALLOC_ARENA_MAX": "512"}

SETUP = """
import time

def status(field):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))

def kept_after_reading(mib):
    spec = {"driver": "zarr3", "kvstore": "memory://"}
    a = tl.open(spec, create=True, dtype="uint8", shape=[mib, 1 << 20], fill_value=7).result()
    before = status("VmRSS")
    values = a.read().result()
    assert values.min() == values.max() == 7
    del values
    for _ in range(200):  # The thread that has read may be the last to let go of the result.
        if status("VmRSS") - before < 32 << 20 or tl.get_limits()["result_cache_bytes"] > 64 << 20:
            break
        time.sleep(0.05)
    return status("VmRSS") - before
"""


def test_a_freed_result_is_kept_only_on_request() -> None:
    outcomes = run_capped(
        {
            "default": "result = kept_after_reading(130)",
            "raised": "tl.set_limits(result_cache_bytes=1 << 30); result = kept_after_reading(130)",
        },
        SETUP,
    )
    assert outcomes["default"].value < 32 * MIB, outcomes
    assert outcomes["raised"].value > 120 * MIB, outcomes


@pytest.mark.parametrize("env", [{}, MANY_CORES], ids=["this machine", "many cores"])
def test_a_wide_remote_read_leaves_address_space_to_the_program(env: dict[str, str]) -> None:
    count, size = 400, 1 << 16
    metadata = {
        "zarr_format": 2,
        "shape": [count, size],
        "chunks": [1, size],
        "dtype": "|u1",
        "fill_value": 0,
        "order": "C",
        "compressor": None,
        "filters": None,
    }

    def respond(request: Request) -> Reply:
        if request.path.endswith(".zarray"):
            return Reply(200, json.dumps(metadata))
        if "/." in request.path:
            return Reply(404)
        time.sleep(0.02)
        return Reply(200, b"\1" * size)

    with Server(respond) as server:
        source = f"""
            a = tl.open({{"driver": "zarr", "kvstore": "{server.url}/a/"}}).result()
            result = int(a.read().result().sum()), np.empty(300 << 20, "u1").size
        """
        run_capped({"read": source}, env=env)["read"].assert_gave([count * size, 300 * MIB])


def test_nested_functions_end_when_the_address_space_runs_out() -> None:
    source = """
        import resource, tensorlith as tl
        def over(base):
            def read(domain, chunk, _):
                chunk[...] = base[domain].read().result() + 1
            layout = tl.ChunkLayout(chunk_shape=[1])
            return tl.virtual_chunked(read, dtype="int64", shape=[16], chunk_layout=layout)
        array = tl.array([0] * 16)
        for _ in range(20):
            array = over(array)
        with open("/proc/self/statm") as sizes:
            limit = int(sizes.read().split()[0]) * resource.getpagesize() + (400 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            print(array.read().result(timeout=60).tolist() == [20] * 16)
        except (ValueError, MemoryError, RecursionError) as error:
            print(isinstance(error, MemoryError | RecursionError) or "EXHAUSTED" in str(error))"""
    assert run_python(source).stdout == "True\n"
