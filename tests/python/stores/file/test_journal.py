"""Atomic commits on files, among real processes."""

import json
import os
import subprocess
import warnings

import numpy as np
import pytest
import tensorlith as tl
import tensorstore
import zarr
from support import COMMAND, run_python

KILLS = int(os.environ.get("TENSORLITH_KILLS", "20"))

PRELUDE = """
import os, random, signal, sys, time, traceback
import numpy as np
import tensorlith as tl

a, b = (tl.open(f"{folder}/{name}").result() for name in "ab")

def start(function, *args):
    child = os.fork()
    if child == 0:
        signal.alarm(200)
        try:
            function(*args)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return child
"""

KILLER = """
def write():
    value = int(a[0, 0].read().result())
    while True:
        value += 1
        with tl.Transaction(atomic=True) as txn:
            for array in a, b:
                array.with_transaction(txn).write(value).result()

def read(stop):
    signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
    latest = 0
    parent = os.getppid()
    while not stop and os.getppid() == parent:
        for view in a, b[3:5, 3:5], b, a[3:5, 3:5]:
            values = view.read().result()
            assert latest <= values.min() == values.max(), values
            latest = values.max()
        time.sleep(0.0005)
    assert latest > 0

random.seed(1)
reader = start(read, [])
interrupted = run = 0
while run < kills or not interrupted or not a[0, 0].read().result():
    writer = start(write)
    time.sleep(random.uniform(0.005, 0.08))
    os.kill(writer, signal.SIGKILL)
    assert os.waitpid(writer, 0)[1] == signal.SIGKILL
    interrupted += os.path.exists(f"{folder}/a/.tensorlith.__lock")
    both = np.stack([a.read().result(), b.read().result()])
    assert both.min() == both.max(), both
    run += 1
    if run % 3 == 0:
        tl.recover(folder)
        assert (a.read().result() == both[0]).all()
time.sleep(0.05)
os.kill(reader, signal.SIGTERM)
assert os.waitpid(reader, 0)[1] == 0
print(run, "kills,", interrupted, "with a mark left, at value", both.max())
"""

BANK = """
def move(seed):
    random.seed(seed)
    cells = [(array, i, i) for array in (a, b) for i in (0, 5)]
    done = 0
    while done < 15:
        amount = random.randint(1, 9)
        try:
            with tl.Transaction(atomic=True, repeatable_read=True) as txn:
                views = [array.with_transaction(txn)[i, j] for array, i, j in cells]
                total = sum(int(view.read().result()) for view in views)
                for view, change in zip(random.sample(views, 2), (-amount, amount)):
                    view.write(view.read().result() + change).result()
                count = a.with_transaction(txn)[15, 15]
                count.write(count.read().result() + 1).result()
        except ValueError as error:
            assert str(error).startswith("ABORTED"), error
        else:
            assert total == 0
            done += 1

for child in [start(move, seed) for seed in range(4)]:
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def folder(tmp_path):
    group = zarr.open_group(tmp_path / "g", mode="w")
    for name in "ab":
        group.create_array(name, shape=(16, 16), chunks=(4, 4), dtype="int32")
    return tmp_path / "g"


def run(folder, source):
    done = run_python(f"folder, kills = {str(folder)!r}, {KILLS}\n{PRELUDE}{source}")
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_others_read(folder):
    assert not list(folder.rglob("*.__lock"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return np.stack([array[...] for _, array in sorted(zarr.open_group(folder).arrays())])


def test_random_kills_leave_no_mixed_state(folder):
    print(run(folder, KILLER))
    seen = tl.open(folder / "b").result()[0, 0].read().result()
    tl.recover(folder)
    assert (as_others_read(folder) == seen).all()


def test_four_processes_keep_the_total(folder):
    run(folder, BANK)
    values = as_others_read(folder)
    assert values[0, 15, 15] == 60
    assert values.sum() == 60
    assert np.count_nonzero(values) > 1


def test_commits_and_tensorstore_lose_no_update(folder):
    spec = {"driver": "zarr3", "kvstore": f"{(folder / 'a').as_uri()}/"}
    ours, theirs = tl.open(spec).result(), tensorstore.open(spec).result()
    for i in range(16):
        txn = tl.Transaction(atomic=True)
        ours.with_transaction(txn)[i, ::2] = 1
        futures = [txn.commit_async(), theirs[i, 1::2].write(2)]
        for future in futures:
            future.result()
    assert (as_others_read(folder)[0] == [1, 2] * 8).all()


@pytest.mark.parametrize("front", ["python", "command"])
def test_recover_reports_what_it_removed(folder, front):
    (folder / "a" / "zarr.json.00000000000000ab.__lock").write_bytes(b"never published")
    if front == "python":
        report = tl.recover(folder)
    else:
        command = [COMMAND, "recover", "--json", folder]
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (report["files_removed"], report["bytes_removed"]) == (1, 15)
    assert not as_others_read(folder).any()
