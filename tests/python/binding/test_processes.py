"""Several processes, forks, signals and exits."""

import os
import signal
import subprocess

import numpy as np
import pytest
import tensorlith as tl
from support import BYTES, create, files, python_command, ramp, run_python, sharded

WRITER = """
    import importlib, sys
    library, path, me = importlib.import_module(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    spec = {"driver": "zarr3", "kvstore": "file://" + path, "context": {"file_io_sync": False}}
    array = library.open(spec).result()
    print(flush=True)
    sys.stdin.readline()
    for i in range(me, array.shape[0], 4):
        array[i] = i + 1
"""


@pytest.mark.parametrize(
    "codecs", [[BYTES], sharded([16], [BYTES, "zstd"])], ids=["chunk", "shard"]
)
def test_writers_beside_tensorstore_lose_nothing(path, codecs):
    array = create(path, [1600], [1600], codecs)
    writers = [
        subprocess.Popen(
            python_command(WRITER, library, path, me), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        for me, library in enumerate(["tensorlith", "tensorstore"] * 2)
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(timeout=120) for writer in writers] == [0] * 4
    for writer in writers:
        writer.stdout.close()
    np.testing.assert_array_equal(array.read().result(), ramp(1600))
    assert files(path) == ["c/0", "zarr.json"]


def test_arrays_work_after_fork_with_work_in_flight(path):
    create(path, [64, 64, 64], [8, 64, 64], [BYTES, "zstd"])
    done = run_python(
        """
        import fcntl, os, struct, sys, numpy as np, tensorlith as tl
        a = tl.open(sys.argv[1]).result()
        a[...] = 1
        held = open(sys.argv[1] + "/c/0/0/0.__lock", "w")
        fcntl.fcntl(held, fcntl.F_OFD_SETLKW, struct.pack("h30x", fcntl.F_WRLCK))
        stuck = a[:8].write(2)
        busy = [a[8 * i : 8 * i + 8].write(2) for i in range(1, 7)]
        if (child := os.fork()) == 0:
            assert "belongs to the parent" in str(stuck.exception())
            a[56:] = 3
            promise, seen = tl.Promise.new()
            a.read().add_done_callback(lambda f: promise.set_result(f.result()[63, 0, 0]))
            sys.exit(int(seen.result(timeout=30)))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
        held.close()
        for write in [stuck, *busy]:
            write.result()
        print(a[::8, 0, 0].read().result())
        """,
        path,
    )
    assert done.stdout == "[2 2 2 2 2 2 2 3]\n", done.stderr


@pytest.mark.parametrize("in_child", [False, True])
def test_exit_waits_for_dropped_writes(path, in_child):
    array = create(path, [300, 100], [7, 100])
    done = run_python(
        """
        import multiprocessing, sys, numpy as np, tensorlith as tl
        a = tl.open(sys.argv[1]).result()
        def work():
            for i in range(300):
                a[i].write(np.full(100, i + 1, "uint16"))
        if sys.argv[2] == "True":
            multiprocessing.get_context("fork").Process(target=work).start()
        else:
            work()
        """,
        path,
        in_child,
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(array[:, 99].read().result(), ramp(300))


@pytest.mark.parametrize("keep", ["", "kept = "])
def test_a_failure_that_nobody_saw_is_a_warning(path, keep):
    create(path, [4], [4])
    done = run_python(
        f"import sys, tensorlith as tl; {keep}tl.open(sys.argv[1]).result()[2:9].write(1)", path
    )
    assert (
        done.stderr.count("RuntimeWarning: A write that nobody waited for failed: OUT_OF_RANGE")
        == 1
    )


@pytest.mark.parametrize("statement", ["a[0] = 5", "a[0].write(5).result()"])
def test_ctrl_c_interrupts_a_wait(path, statement):
    array = create(path, [4], [4])
    array[...] = 1
    source = f"""
        import fcntl, signal, struct, sys, tensorlith as tl
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        signal.alarm(60)
        a = tl.open(sys.argv[1]).result()
        held = open(sys.argv[1] + "/c/0.__lock", "w")
        fcntl.fcntl(held, fcntl.F_OFD_SETLKW, struct.pack("h30x", fcntl.F_WRLCK))
        print(flush=True)
        {statement}
    """
    with subprocess.Popen(
        python_command(source, path), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.3)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
    assert array.read().result().tolist() == [1] * 4


def test_a_full_disk_leaves_the_old_value(path):
    """A limit on file size fails a write as a full disk does."""
    array = create(path, [4096], [4096])
    array[...] = 1
    done = run_python(
        """
        import resource, sys, tensorlith as tl
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(tl.open(sys.argv[1]).result().write(2).exception())
        """,
        path,
    )
    assert done.stdout.startswith(f'RESOURCE_EXHAUSTED: Error writing local file "{path}/c/0"')
    assert "File too large" in done.stdout
    assert files(path) == ["c/0", "zarr.json"]
    assert set(array.read().result()) == {1}


def test_a_stale_lock_file_with_payload_does_no_harm(path):
    array = create(path, [4], [4])
    (path / "c").mkdir()
    (path / "c/0.__lock").write_bytes(b"x" * 100)
    array[...] = 7
    assert files(path) == ["c/0", "zarr.json"]
    assert array.read().result().tolist() == [7] * 4


def test_each_version_of_a_file_is_later_than_the_last(path):
    array = create(path, [4], [4])
    array[0] = 1
    future = 4_000_000_000 * 10**9
    os.utime(path / "c/0", ns=(future, future))
    array[1] = 1
    assert (path / "c/0").stat().st_mtime_ns > future


def test_reading_changes_nothing_on_disk(path):
    create(path, [8, 8], [4, 4], sharded([2, 2]))[:4] = 1

    def state():
        return {p: p.stat().st_mtime_ns for p in [path, *path.rglob("*")]}

    before = state()
    assert tl.open(path, read=True).result().read().result().sum() == 32
    assert state() == before
