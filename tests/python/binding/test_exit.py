"""The interpreter's exit finishes what was written, and does not hang."""

import signal
import subprocess
import textwrap

import pytest
import tensorlith as tl
from support import create, files, python_command, run_python

# `gate` keeps writes to the first element pending until the exit has begun.
PRELUDE = """
import asyncio, atexit, fcntl, multiprocessing, struct, sys, threading, time
{before}
import numpy as np, tensorlith as tl
from tensorlith._future import _exit
_exit.GRACE_SECONDS = {grace}
path = sys.argv[1]
a = tl.open({{"driver": "zarr3", "kvstore": path, "context": {{"file_io_sync": False}}}}).result()

def daemon(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread

def await_exit():
    while _exit._exit.began > time.monotonic():
        time.sleep(0.002)

def gate():
    held = open(path + "/c/0.__lock", "w")
    fcntl.fcntl(held, fcntl.F_OFD_SETLKW, struct.pack("h30x", fcntl.F_WRLCK))
    daemon(lambda: (await_exit(), held.close()))
"""


@pytest.fixture
def array(path):
    made = create(path, [8], [1])
    made[0] = 9
    return made


def program(source, before="", grace=30):
    return PRELUDE.format(before=before, grace=grace) + textwrap.dedent(source)


def run(path, source, **options):
    done = run_python(program(source, **options), path)
    assert done.returncode == 0, done.stderr
    return done.stderr


def values(path):
    return tl.open(path).result().read().result().tolist()


def test_a_source_is_not_cut_off_while_it_is_freed(path, array):
    """PyTorch aborts if that happens to a tensor."""
    source = """
        began = threading.Event()
        class Slow(bytearray):
            def __del__(self):
                began.set()
                time.sleep(0.2)
                print("freed on", threading.current_thread().name, file=sys.stderr)
        held = open(path + "/c/0.__lock", "w")
        fcntl.fcntl(held, fcntl.F_OFD_SETLKW, struct.pack("h30x", fcntl.F_WRLCK))
        a.write(np.frombuffer(Slow(b"x" * 64), a.dtype.numpy_dtype, 8),
                can_reference_source_data_indefinitely=True)
        held.close()
        assert began.wait(30)
    """
    assert run(path, source) == "freed on tensorlith-callbacks\n"


def test_daemon_threads_that_keep_writing_do_not_hold_it_up(path, array):
    source = """
        def keep(write):
            def loop():
                pending = []
                while True:
                    pending.append(write())
                    pending[-1].add_done_callback(lambda _: None)
                    if len(pending) > 8:
                        pending.pop(0).result()
            daemon(loop)
        def commit():
            a.with_transaction(transaction := tl.Transaction())[2].write(2)
            return transaction.commit_async()
        def again(_=None):
            a[5].write(5).add_done_callback(again)
        log = tl.create(path + "-log", dtype="uint8", shape=[0]).result()
        virtual = tl.virtual_chunked(None, lambda *_: a[4].write(4), dtype="uint8", shape=[1])
        keep(lambda: a[1].write(1))
        keep(commit)
        keep(lambda: a.kvstore.write("key", "value"))
        keep(lambda: log.append(np.uint8(1)))
        keep(lambda: virtual.write(1))
        daemon(again).join()
        while not a[1:6].oindex[[1, 2, 4, 5]].read().result().all():
            time.sleep(0.01)
        gate()
        a[0].write(7)
    """
    run(path, source, grace=0.3)
    assert values(path) == [7, 1, 2, 0, 4, 5, 0, 0]


@pytest.mark.parametrize("in_child", [False, True])
def test_chains_of_callbacks_are_finished(path, array, in_child):
    source = """
        def after(future, then):
            future.add_done_callback(lambda _: then())
        def commit():
            a.with_transaction(transaction := tl.Transaction())[2].write(3)
            after(transaction.future, reopen)
            transaction.commit_async()
        def reopen():
            time.sleep(0.05)
            after(tl.open(path), lambda: after(a.read(), store))
        def store():
            after(a.kvstore.write("key", "value"), save)
        def save():
            after(tl.save_async({"x": np.ones(3)}, path + "-saved"), append)
        def append():
            after(a.append(np.uint16(4)), lambda: tl.create(path + "-new", dtype="i1", shape=[1]))
        def start():
            time.sleep(0.05)
            gate()
            after(a[0].write(1), lambda: after(a[1].write(2), commit))
        def work():
            threading.Thread(target=start).start()
    """
    start = 'multiprocessing.get_context("fork").Process(target=work).start()'
    assert run(path, f"{source}    {start if in_child else 'work()'}") == ""
    assert values(path) == [1, 2, 3, 0, 0, 0, 0, 0, 4]
    assert (path / "key").read_text() == "value"
    assert tl.load(f"{path}-saved")["x"].tolist() == [1] * 3
    assert values(f"{path}-new") == [0]


def test_exit_handlers_and_finalisers_may_write(path, array):
    source = """
        class Flusher:
            def __del__(self, view=a[2]):
                view.write(3)
        flusher = Flusher()
        stop = threading.Event()
        worker = daemon(lambda: (stop.wait(), a[3].write(4)))
        atexit.register(lambda: (stop.set(), worker.join()))
    """
    before = "atexit.register(lambda: (a[1].write(2), a[8].write(1)))"
    assert "nobody waited for failed: OUT_OF_RANGE" in run(path, source, before=before)
    assert values(path)[:4] == [9, 2, 3, 4]


def test_virtual_arrays_finish_or_say_why_not(path, array):
    source = """
        def virtual(function, **options):
            return tl.virtual_chunked(None, function, dtype="uint16", shape=[1], **options)
        def plain(domain, chunk, _):
            await_exit()
            a[1].write(chunk[0])
        async def coroutine(domain, chunk, _):
            await_exit()
            await a[2].write(chunk[0])
        running, stopped = asyncio.new_event_loop(), asyncio.new_event_loop()
        daemon(running.run_forever)
        virtual(plain).write(2)
        virtual(coroutine, loop=running).write(3)
        virtual(coroutine, loop=stopped).write(4)
    """
    assert run(path, source).count("The event loop stopped") == 1
    assert values(path)[:3] == [9, 2, 3]


def test_callbacks_that_never_end_do_not_hang_it(path, array):
    source = """
        def poll(_):
            slow.read().add_done_callback(poll)
        slow = tl.virtual_chunked(lambda *_: time.sleep(0.02), dtype="uint8", shape=[1])
        promise, never = tl.Promise.new()
        never.add_done_callback(print)
        tl.Transaction().future.add_done_callback(print)
        gate()
        write = a[0].write(1)
        write.add_done_callback(poll)
        a[0].write(2).add_done_callback(lambda _: threading.Event().wait())
    """
    assert "stopped waiting for the done-callback <function <lambda>" in run(
        path, source, grace=0.3
    )
    assert values(path)[0] == 2


def test_ctrl_c_ends_the_wait(path, array):
    source = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        held = open(path + "/c/0.__lock", "w")
        fcntl.fcntl(held, fcntl.F_OFD_SETLKW, struct.pack("h30x", fcntl.F_WRLCK))
        def again(_):
            a[2].write(0).add_done_callback(again)
        a[0].write(1).add_done_callback(again)
        atexit.register(lambda: a[1].write(2))
        daemon(lambda: (await_exit(), time.sleep(0.1), print(flush=True)))
    """
    with subprocess.Popen(python_command(program(source), path), stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        child.wait(timeout=20)
    assert values(path)[:2] == [9, 2]
    assert [name for name in files(path) if name.startswith("c/")] == ["c/0", "c/0.__lock", "c/1"]
