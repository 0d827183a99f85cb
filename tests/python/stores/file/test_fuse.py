"""Two hosts that share a folder: one has it on its disk, and the other through a FUSE mount, which
caches names and attributes and keeps its locks to itself."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorlith as tl
from support import create, files, python_command, spec_at


@pytest.fixture
def hosts(tmp_path):
    server, client = tmp_path / "server", tmp_path / "client"
    server.mkdir()
    client.mkdir()
    if not shutil.which("bindfs") or os.geteuid() != 0:
        pytest.skip("needs bindfs and root")
    caching = "entry_timeout=600,attr_timeout=600"
    if subprocess.run(["bindfs", "-o", caching, server, client], capture_output=True).returncode:
        pytest.skip("FUSE cannot be mounted here")
    yield server, client
    subprocess.run(["umount", "--lazy", client], check=True)


def open_at(path):
    return tl.open(spec_at(path)).result()


def stored(root):
    """FUSE removes in the background the names that it gave to files that were open."""
    return [name for name in files(root) if ".fuse_hidden" not in name]


def side_by_side(work, hosts):
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(2), hosts))


def test_a_read_sees_the_other_hosts_write(hosts):
    server, client = hosts
    theirs = create(server / "a", [1 << 20], [1 << 20])
    theirs[...] = 1
    time.sleep(0.05)  # Only a file that has settled is ever mapped or cached.
    cached = tl.Context({"cache_pool": {"total_bytes_limit": 1 << 24}})
    ours = [open_at(client / "a"), tl.open(client / "a", context=cached).result()]
    for value in 1, 1, 2, 3:
        if value > 1:
            theirs[...] = value
        for array in ours:
            assert array[:2].read().result().tolist() == [value] * 2


def test_partial_writes_lose_nothing(hosts):
    array = create(hosts[0] / "a", [120], [120])

    def write(index, root):
        own = open_at(root / "a")
        for at in range(index, 120, 2):
            own[at] = 1

    side_by_side(write, hosts)
    assert array.read().result().all()
    assert stored(hosts[0]) == ["a/c/0", "a/zarr.json"]


def test_ocdbt_loses_no_key(hosts):
    def database(root):
        base = {"driver": "file", "path": f"{root}/db/", "file_io_sync": False}
        return tl.KvStore.open({"driver": "ocdbt", "base": base}).result()

    def write(index, root):
        own = database(root)
        for at in range(index, 40, 2):
            own[f"{at:02}"] = b"x"

    side_by_side(write, hosts)
    assert len(database(hosts[0]).list().result()) == 40


def test_atomic_commits_lose_nothing(hosts):
    array = create(hosts[0] / "a", [2, 40], [1, 40])

    def write(index, root):
        own = open_at(root / "a")
        for at in range(index, 40, 2):
            with tl.Transaction(atomic=True) as transaction:
                own.with_transaction(transaction)[:, at] = 1

    side_by_side(write, hosts)
    np.testing.assert_array_equal(array.read().result(), 1)
    assert stored(hosts[0]) == ["a/c/0/0", "a/c/1/0", "a/zarr.json"]


@pytest.mark.parametrize("host", [0, 1])
def test_what_a_killed_client_left_is_recovered_when_its_lease_is_over(hosts, host):
    server, client = hosts
    array = create(server / "a", [2], [1])
    array[...] = 1
    source = """
        import sys, tensorlith as tl
        array = tl.open(sys.argv[1]).result()
        with tl.Transaction(atomic=True) as transaction:
            array.with_transaction(transaction)[...] = 2
        """
    # A lock file that seems alive stops the commit at the first key's rename.
    (server / "a/c/1.__lock").touch()
    with subprocess.Popen(python_command(source, client / "a")) as writer:
        while array.read().result()[1] != 2:
            assert writer.poll() is None
            time.sleep(0.01)
        writer.kill()
    for path in server.rglob("*.__lock"):
        os.utime(path, (time.time() - 60,) * 2)
    assert tl.recover(hosts[host] / "a")["finished"] == 1
    assert stored(server) == ["a/c/0", "a/c/1", "a/zarr.json"]
    assert array.read().result().tolist() == [2, 2]
