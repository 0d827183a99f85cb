"""How the log is turned on, and how it reaches standard error and Python's handlers."""

import json
import logging
import os
import queue
import re
import subprocess
import textwrap
import time

import pytest
import tensorlith as tl
from copies import WORK, copy, step
from support import COMMAND, hold, run_python

# `lose(key)` makes one record at the level debug.
PRELUDE = """
import os, sys, tensorlith as ts
store = ts.KvStore.open({"driver": "file", "path": sys.argv[1], "file_io_sync": False}).result()
stale = store.write("other", b"").result().generation
def lose(key="key"):
    store.write(key, b"", if_equal=stale).result()
"""


@pytest.fixture
def run(tmp_path):
    def run(source, before="", **variables):
        program = f"{before}\n{PRELUDE}\n{textwrap.dedent(source)}"
        environment = os.environ | {"TENSORLITH_LOG": ""} | variables
        done = run_python(program, f"{tmp_path}/", env=environment)
        assert done.returncode == 0, done.stderr
        return done

    return run


def lost(text):
    return re.findall(r'Lost a race for ".*/(\w+)"', text)


def test_by_default_nothing_is_printed_imported_or_started(run):
    done = run("""
        import threading
        lose()
        assert "logging" not in sys.modules
        import logging
        logging.basicConfig()
        lose()
        assert "tensorlith-log" not in [thread.name for thread in threading.enumerate()]
        assert type(logging.__loader__) is type(threading.__loader__)
    """)
    assert done.stdout == done.stderr == ""


def test_the_variable_prints_plain_lines(run):
    source = r'lose("a\n00:00:00.000Z tensorlith info: \x1b[2J\u202e%s é".encode() + b"\xff")'
    (line,) = run(source, TENSORLITH_LOG="DEBUG").stderr.splitlines()
    assert re.match(r"\d\d:\d\d:\d\d\.\d{3}Z tensorlith debug: Lost a race for ", line)
    assert r"a\x0a00:00:00.000Z tensorlith info: \x1b[2J\xe2\x80\xae%s é\xff" in line
    assert run("lose()", TENSORLITH_LOG="info").stderr == ""


def test_the_command_logs_and_names_a_wrong_level(tmp_path):
    tl.create(tmp_path / "a.zarr", shape=[4], dtype="int8").result()

    def copy(level):
        command = [COMMAND, "copy", tmp_path / "a.zarr", tmp_path / f"{level}.zarr"]
        environment = os.environ | {"TENSORLITH_LOG": level}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    assert "tensorlith debug: Claimed " in copy("debug").stderr
    assert "TENSORLITH_LOG must be off, info or debug" in copy("loud").stderr


@pytest.mark.parametrize("before", ["", "import logging"])
def test_the_loggers_level_is_followed_up_to_the_exit(run, before):
    source = """
        import atexit, logging
        lose("no")
        logging.basicConfig(level=logging.DEBUG)
        lose("root")
        logging.getLogger("tensorlith").setLevel(logging.INFO)
        lose("no")
        logging.getLogger("tensorlith").setLevel(logging.DEBUG)
        logging.disable(logging.DEBUG)
        lose("no")
        logging.disable(logging.NOTSET)
        atexit.register(lose, "last")
        lose("own")
    """
    assert lost(run(source, before).stderr) == ["root", "own", "last"]


def test_a_level_set_before_the_import_counts(run):
    done = run("lose()", "import logging; logging.basicConfig(level=logging.DEBUG)")
    assert done.stderr.startswith("DEBUG:tensorlith:Lost a race")


def test_a_stuck_handler_holds_nothing_up_and_records_are_dropped(run):
    done = run("""
        import logging, threading
        entered, go, seen = threading.Event(), threading.Event(), []
        class Stuck(logging.Handler):
            def emit(self, record):
                entered.set()
                go.wait()
                seen.append(record.getMessage())
        logging.basicConfig(level=logging.DEBUG, handlers=[Stuck()])
        lose()
        entered.wait()
        for _ in range(3000):
            lose("/".join(["\\x01" * 200] * 3))
        assert not ts.flush_log(0)
        go.set()
        assert ts.flush_log()
        print(len(seen) - 2, seen[-1])
    """)
    kept, dropped, rest = done.stdout.split(maxsplit=2)
    assert rest.startswith("records were dropped")
    assert int(kept) + int(dropped) == 3000


def test_a_handler_may_fail_or_use_the_library(run):
    done = run("""
        import logging
        class Odd(logging.Handler):
            def emit(self, record):
                print(store.read("other").result().state, ts.flush_log())
                raise SystemExit(3)
        logging.basicConfig(level=logging.DEBUG, handlers=[Odd()])
        lose(), lose()
    """)
    assert done.stdout == "value False\n" * 2
    assert done.stderr.count("A handler of tensorlith's log failed: SystemExit(3)") == 1


def test_forked_children_log_their_own_records(run):
    done = run("""
        import logging, multiprocessing
        logging.basicConfig(level=logging.DEBUG)
        for _ in range(5):
            for _ in range(20):
                lose("parent")
            child = multiprocessing.get_context("fork").Process(target=lose, args=["child"])
            child.start()
            child.join()
    """)
    assert sorted(lost(done.stderr)) == ["child"] * 5 + ["parent"] * 100


def test_the_exit_does_not_wait_for_every_record_of_a_slow_handler(run):
    done = run("""
        import logging, time
        ts._log._EXIT_SECONDS = 0.1
        logging.basicConfig(level=logging.DEBUG)
        logging.getLogger("tensorlith").addFilter(lambda record: not time.sleep(0.5))
        for _ in range(500):
            lose()
    """)
    assert 1 <= len(lost(done.stderr)) < 500


def test_tensorstores_flags_turn_the_log_on_and_off(run):
    done = run("""
        ts.experimental_update_verbose_logging("s3,file=2")
        lose("both")
        ts.experimental_update_verbose_logging("s3=-1")
        lose("one")
        ts.experimental_update_verbose_logging("", overwrite=True)
        lose("no")
    """)
    assert lost(done.stderr) == ["both", "one"]


def test_a_wait_for_a_lock(tmp_path, caplog):
    records = queue.Queue()
    caplog.set_level(logging.DEBUG, "tensorlith")
    caplog.handler.addFilter(listen := records.put)
    store = tl.KvStore.open(f"file://{tmp_path}/").result()
    try:
        with open(tmp_path / "key.__lock", "w") as lock:
            hold(lock)
            write = store.write("key", b"value")
            first, later = records.get(timeout=60), records.get(timeout=60)
    finally:
        caplog.handler.removeFilter(listen)
    write.result()
    assert first.getMessage() == f'Waiting for the lock "{tmp_path}/key.__lock"'
    assert later.getMessage().startswith("Still waiting after ")
    assert (first.levelname, later.levelname) == ("DEBUG", "INFO")
    assert later.created - first.created > 0.5


def test_a_wait_for_a_lease_and_a_claim_that_is_taken_over(tmp_path, caplog):
    source, target = tmp_path / "a.zarr", tmp_path / "b.zarr"
    tl.create(source, shape=[4], dtype="int8").result()[...] = 1
    step("begin", source, target)
    path = target / WORK / "claim.json"
    holder = {"host": "far", "pid": 1, "pid_space": "elsewhere", "time": time.time()}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"holder": holder}))

    def release_the_claim(record):
        if record.getMessage().startswith("Waiting up to"):
            (new := tmp_path / "new").write_text(path.read_text().replace('"holder"', '"was"'))
            new.replace(path)
        return True

    caplog.set_level(logging.INFO, "tensorlith")
    caplog.handler.addFilter(release_the_claim)
    try:
        assert copy(source, target)["resumed"]
        tl.flush_log()
    finally:
        caplog.handler.removeFilter(release_the_claim)
    waited, claimed = caplog.messages
    assert waited.endswith(f'whether the lease on local file "{target}/" is renewed')
    assert claimed == f'Claimed local file "{target}/", to resume an earlier job'
