"""Jobs over groups work on many members at once, and in memory that suits their budget."""

import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest
import tensorlith as ts
from copies import WORK
from faulty_s3 import key_of
from lockstep import Lockstep
from mocks import Proxy, Reply, Request
from services import Service
from support import COMMAND

MEMBERS = 50


def make_group(path: Path, names: list[str], driver: str = "zarr3") -> str:
    spec = {"driver": driver, "kvstore": f"file://{path}/"}
    context = ts.Context({"file_io_sync": False})
    group = ts.open_group(spec, create=True, context=context).result()
    for index, name in enumerate(names):
        group.create_array(name, dtype="int32", shape=[2])[...] = index + 1
    return str(path)


@pytest.fixture
def server() -> Iterator[Lockstep]:
    with Lockstep() as lockstep:
        yield lockstep


def test_round_trips_in_a_row_do_not_grow_with_the_members(
    server: Lockstep, tmp_path: Path
) -> None:
    local = make_group(tmp_path / "g", [f"a{i}" for i in range(MEMBERS)])
    remote = {"driver": "zarr3", "kvstore": server.spec("g/")}
    tensors = {f"t{i}": np.ones(4, "float32") for i in range(MEMBERS)}
    ts.copy(local, remote)

    def command(*words: str) -> None:
        with subprocess.Popen([COMMAND, *words, json.dumps(remote)]) as process:
            server.pids.append(process.pid)
        assert process.returncode == 0

    # The limits on rounds leave room for the checks that a slow job makes by the clock.
    jobs: dict[str, tuple[Callable[[], object], int, int]] = {
        "download": (lambda: ts.copy(remote, tmp_path / "h"), 14, 4),
        "verify": (lambda: ts.verify(remote), 13, 2),
        "diff": (lambda: ts.diff(remote, local), 12, 2),
        "info": (lambda: command("info"), 12, 2),
        "ls": (lambda: command("ls", "--stored"), 10, 2),
        "overwrite": (lambda: ts.copy(local, remote, overwrite=True), 36, 7),
        "consolidate": (lambda: ts.open_group(remote).result().consolidate(), 22, 4),
        "save": (lambda: ts.save(tensors, server.spec("saved/")), 30, 2),
        "load": (lambda: ts.load(server.spec("saved/")), 10, 2),
    }
    for name, (job, most_rounds, per_member) in jobs.items():
        with server.rounds() as rounds:
            job()
        assert 3 <= len(rounds) <= most_rounds, name
        assert MEMBERS <= sum(map(len, rounds)) < (per_member + 1) * MEMBERS + most_rounds, name
    assert ts.diff(remote, tmp_path / "h")["equal"]


def test_what_an_overwrite_waits_for(server: Lockstep, tmp_path: Path) -> None:
    """The twenty round trips of docs/reference/outputs.md."""
    local = make_group(tmp_path / "g", ["a", "b"])
    remote = {"driver": "zarr3", "kvstore": server.spec("g/") | {"use_conditional_write": True}}
    ts.copy(local, remote)
    with server.rounds() as rounds:
        ts.copy(local, remote, overwrite=True)

    def describe(request: Request) -> str:
        verb = "LIST" if "prefix" in request.query else request.method
        key = request.query.get("prefix") or key_of(request)
        return f"{verb} {key.replace(WORK + '/', '~').replace('g/b/', 'g/a/')}"

    # A slow job also looks at its claim, records its work and renews its lease, by the clock.
    by_the_clock = re.compile(r"GET g/~claim|\w+ g/~(lease|done)")
    steps = [{d for d in map(describe, batch) if not by_the_clock.match(d)} for batch in rounds]
    assert [step for step, _ in itertools.groupby(filter(None, steps))][:20] == [
        {"GET .zgroup", "GET g", "GET g/zarr.json"},
        {"PUT g/~claim.json"},
        {"GET g/zarr.json", "LIST g/"},
        {"GET g/a/zarr.json"},
        {"LIST g/zarr.json", "LIST g/a/zarr.json", "LIST g/~claim.json"},
        {"PUT g/~claim.json"},
        {"DELETE g/zarr.json"},
        {"DELETE g/a/zarr.json"},
        {"LIST g/a/"},
        {"GET zarr.json"},
        {"DELETE g/a/c/0"},
        {"PUT g/~claim.json"},
        {"PUT g/a/c/0"},
        {"PUT g/~claim.json"},
        {"LIST g/~late-"},
        {"PUT g/a/zarr.json"},
        {"PUT g/zarr.json"},
        {"GET zarr.json"},
        {"DELETE g/~claim.json"},
        {"LIST g/~"},
    ]


@pytest.mark.parametrize("moment", ["PUT claim.json", "DELETE zarr.json", "DELETE 0"])
def test_an_overwrite_meets_other_writers(server: Lockstep, tmp_path: Path, moment: str) -> None:
    """An array takes the group's place before the claim, or an old key changes as it is deleted."""
    remote = {"driver": "zarr3", "kvstore": server.spec("g/") | {"use_conditional_write": True}}
    ts.copy(make_group(tmp_path / "old", ["a", "b"]), remote)
    ts.copy(tmp_path / "old/a", remote | {"kvstore": server.spec("other/")})
    objects, respond, met = server.bucket.objects, server.bucket.respond, []

    def interfere(request: Request) -> Reply:
        with server.bucket.lock:
            if f"{request.method} {request.path.rpartition('/')[2]}" == moment and not met:
                met.append(key := key_of(request))
                if request.method == "DELETE":
                    objects[key] = b"changed", {"ETag": '"other"'}
                else:
                    others = {f"g/{k[6:]}": v for k, v in objects.items() if k[0] == "o"}
                    objects.clear()
                    objects.update(others)
            return respond(request)

    server.bucket.respond = interfere  # type: ignore[method-assign]
    ts.copy(make_group(tmp_path / "new", ["n"]), remote, overwrite=True)
    assert met
    assert {key for key in objects if key[0] == "g"} == {"g/zarr.json", "g/n/zarr.json", "g/n/c/0"}
    assert ts.diff(tmp_path / "new", remote)["equal"]


@pytest.mark.parametrize("driver", ["zarr3", "zarr", "n5"])
def test_subgroups_are_entered_at_once(server: Lockstep, tmp_path: Path, driver: str) -> None:
    local = make_group(tmp_path / "g", [f"g{i}/a" for i in range(25)], driver)
    remote = {"driver": driver, "kvstore": server.spec("g/")}
    ts.copy(local, remote)
    with server.rounds() as rounds:
        ts.copy(remote, tmp_path / "h")
    assert len(rounds) < 25
    assert ts.diff(local, tmp_path / "h")["equal"]


def test_an_overwrite_deletes_from_the_top_down(server: Lockstep, tmp_path: Path) -> None:
    local = make_group(tmp_path / "g", ["a", "b", "sub/c", "sub/d"])
    remote = {"driver": "zarr3", "kvstore": server.spec("g/")}
    ts.copy(local, remote)
    with server.rounds() as rounds:
        ts.copy(local, remote, overwrite=True)
    deleted = [
        sorted(r.path.removeprefix("/bucket/g/") for r in requests if r.method == "DELETE")
        for requests in rounds
    ]
    waves = [keys for keys in deleted if keys and not keys[0].startswith(".")]
    depths = [{key.count("/") if key.endswith(".json") else 9 for key in keys} for keys in waves]
    assert all(len(depth) == 1 for depth in depths)
    order = [depth.pop() for depth in depths]
    assert order == sorted(order)
    assert set(order) == {0, 1, 2, 9}
    assert sum(map(len, waves)) == 10


def test_an_overwrite_deletes_each_old_key_once(
    service: Service, proxy: Proxy, tmp_path: Path
) -> None:
    """So the generations in each service's listings are fit to be conditions."""
    old = make_group(tmp_path / "old", ["a", "b", "c", "sub/d", "sub/e"], "zarr")
    new = make_group(tmp_path / "new", ["a", "sub"])
    ts.copy(old, {"driver": "zarr", "kvstore": service.spec()})
    store = ts.KvStore.open(service.spec()).result()
    store["b/notes.txt"] = b"kept"
    ts.copy(new, {"driver": "zarr3", "kvstore": service.spec(proxy)}, overwrite=True)
    keys = ["a/c/0", "a/zarr.json", "b/notes.txt", "sub/c/0", "sub/zarr.json", "zarr.json"]
    assert sorted(store.list().result()) == [key.encode() for key in keys]
    # One look and one deletion, or only a share in a batch.
    asked = [r.method for r in proxy.log if r.path.endswith("/sub/d/0")]
    assert asked.count("DELETE") == 1 or any("delete" in r.query for r in proxy.log)
    assert len(asked) <= 2


def test_members_keep_their_order_and_the_first_failure_is_named(tmp_path: Path) -> None:
    names = ["a", "a-b", "b-c", "b.d", "b/x", *(f"m{i:02}" for i in range(40))]
    local = make_group(tmp_path / "g", names)
    assert [array["name"] for array in ts.copy(local, tmp_path / "h")["arrays"]] == names
    assert [array["name"] for array in ts.diff(local, tmp_path / "h")["arrays"]] == names
    for name in names[10:]:
        (tmp_path / "h" / name / "c" / "0").write_bytes(b"damaged")
    with pytest.raises(ValueError, match='Error comparing "m05"'):
        ts.diff(local, tmp_path / "h")
    for name in names[10:]:
        (tmp_path / "g" / name / "zarr.json").write_text("{")
    with pytest.raises(ValueError, match='the member "m05"'):
        ts.copy(local, tmp_path / "i")


@pytest.mark.filterwarnings("ignore:.*values changed to fit")
def test_members_that_are_closed_in_between_are_copied_alike(tmp_path: Path) -> None:
    """A budget of 1 MiB keeps 64 arrays open, and the usual one all of these."""
    source = make_group(tmp_path / "g", [f"a{i:02}" for i in range(66)], "zarr")
    group = ts.open_group(source).result()
    sparse = group.create_array(
        "z/sparse",
        dtype="int16",
        domain=ts.IndexDomain(shape=[40, 40], labels=["y", "x"]),
        chunk_layout=ts.ChunkLayout(chunk_shape=[4, 4]),
    )
    sparse[5:9, 30:] = 300
    (tmp_path / "g/z/sparse/.zattrs").write_text('{"_ARRAY_DIMENSIONS": ["y", "x"], "k": [1]}')
    options = {"format": "zarr3", "dtype": "int8", "context": ts.Context({"file_io_sync": False})}
    with pytest.raises(ValueError, match='Error copying "z/sparse"'):
        ts.copy(source, tmp_path / "closed", memory=1 << 20, **options)
    closed = ts.copy(source, tmp_path / "closed", memory=1 << 20, lossy=True, **options)
    kept = ts.copy(source, tmp_path / "kept", lossy=True, **options)
    assert closed["resumed"]
    assert closed["warnings"] == kept["warnings"] != []
    assert [a["shape"] for a in closed["arrays"]] == [a["shape"] for a in kept["arrays"]]

    def content(root: Path) -> dict[Path, bytes]:
        return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}

    assert content(tmp_path / "closed") == content(tmp_path / "kept")


@pytest.mark.skipif("san" in os.environ.get("LD_PRELOAD", ""), reason="Sanitizers hold memory")
def test_a_copy_holds_little_for_each_member(tmp_path: Path) -> None:
    def peak_kib(count: int) -> int:
        source, unsynced = tmp_path / f"g{count}", {"file_io_sync": False}
        tensors = {f"t{i}": np.ones(i + 1, "uint8") for i in range(count)}
        ts.save(tensors, source, context=ts.Context(unsynced))
        words = [
            "copy",
            source,
            f"{source}-copy",
            "--memory=8M",
            f"--context={json.dumps(unsynced)}",
        ]
        # A child starts with the peak of its parent, so a shell lies between.
        script = '"$@" >/dev/null & wait $! && exec "$0" -c "$PEAK"'
        peak = "import resource as r; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        command = ["sh", "-c", script, sys.executable, COMMAND, *words]
        return int(subprocess.check_output(command, env={**os.environ, "PEAK": peak}))

    assert 0 < peak_kib(700) - peak_kib(100) < 600 * 32
