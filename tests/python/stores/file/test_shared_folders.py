"""Several users write one array in a folder of their group, whatever their umasks."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import tensorlith as tl
from support import create, hold, python_command

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acts as other users")

GROUP, ANN, BOB, GUEST = 5678, 1234, 1235, 1236

BECOME = """
import os, sys
import numpy as np
import tensorlith as tl
path = sys.argv[1]
array = tl.open(path).result()
array.np[...]
os.setgroups({groups}); os.setgid({user}); os.setuid({user}); os.umask({umask})
"""


def start(user, source, path, umask=0o022):
    prelude = BECOME.format(groups=[] if user == GUEST else [GROUP], user=user, umask=umask)
    return subprocess.Popen(python_command(prelude + source, path), stdout=subprocess.PIPE)


def run(*args, **options):
    with start(*args, **options) as process:
        output = process.stdout.read()
    assert process.returncode == 0
    return output.decode().strip()


@pytest.fixture
def shared():
    with tempfile.TemporaryDirectory() as name:
        path = Path(name)
        create(path, [4], [2])[...] = 9
        for item in [path, *path.rglob("*")]:
            os.chown(item, ANN, GROUP)
            item.chmod(0o2775 if item.is_dir() else 0o664)
        yield path


def values(path):
    return tl.open(path).result().np[...].tolist()


def leave_lock(path, mode, age=0):
    lock = path / "c/0.__lock"
    lock.touch()
    os.chown(lock, ANN, ANN)
    lock.chmod(mode)
    os.utime(lock, (time.time() - age,) * 2)
    return lock


@pytest.mark.parametrize("umask", [0o022, 0o077], ids=oct)
def test_users_write_one_chunk_at_once(shared, umask):
    source = """
for value in range(1, 61):
    array[{0}] = value
    assert array.np[{0}] == value
"""
    writers = [start(user, source.format(i), shared, umask) for i, user in enumerate([ANN, BOB])]
    for writer in writers:
        writer.communicate()
    assert [writer.returncode for writer in writers] == [0, 0]
    assert values(shared) == [60, 60, 9, 9]


@pytest.mark.parametrize(("mode", "age"), [(0o644, 0), (0o600, 60)])
@pytest.mark.parametrize(("action", "first"), [("array[0] = 1", 1), ("tl.recover(path)", 9)])
def test_a_dead_users_lock_file_is_removed(shared, mode, age, action, first):
    leave_lock(shared, mode, age)
    run(BOB, action, shared)
    assert values(shared) == [first, 9, 9, 9]
    assert not list(shared.rglob("*.__lock"))


@pytest.mark.parametrize(("mode", "age"), [(0o644, 60), (0o600, 0)])
def test_a_live_users_lock_is_waited_for(shared, mode, age):
    lock = leave_lock(shared, mode, age)
    source = """
write = array[0].write(1)
try:
    write.result(timeout=0.3)
except TimeoutError:
    print("waiting", flush=True)
write.result()
"""
    with lock.open("r+") as file:
        hold(file)
        with start(BOB, source, shared) as writer:
            assert writer.stdout.readline() == b"waiting\n"
            assert values(shared) == [9] * 4
            lock.unlink()
    assert values(shared) == [1, 9, 9, 9]


def test_anothers_interrupted_commit_is_read_and_recovered(shared):
    """The commit stops at a key's lock, with its marks in place, and is killed there."""
    source = """
with tl.Transaction(atomic=True) as transaction:
    array.with_transaction(transaction)[...] = 5
"""
    with leave_lock(shared, 0o644).open("r+") as file:
        hold(file)
        with start(ANN, source, shared, umask=0o077) as writer:
            while not (shared / "c/.tensorlith.__lock").exists():
                assert writer.poll() is None
                time.sleep(0.01)
            writer.kill()
    before = values(shared)
    assert before in ([9] * 4, [5] * 4)
    assert run(GUEST, "print(array.np[...].tolist())", shared) == str(before)
    run(BOB, "array[0] = 1; tl.recover(path)", shared)
    assert values(shared) == [1, *before[1:]]
    assert not list(shared.rglob("*.__lock"))
