"""Runs of checkpoints, and what killed saves leave in them."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorlith as ts
from support import files
from trees import FAST, assert_same, bare


def state(step):
    return {"net": {f"w{step}": np.full((30, 20), step)}, "step": step}


@pytest.fixture(params=["file", "bare", "ocdbt", "bucket"])
def run(request, tmp_path):
    if request.param == "bucket":
        host = request.getfixturevalue("moto")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            request.getfixturevalue("monkeypatch").setenv(name, "test")
        where = {"bucket": "bucket", "endpoint": f"http://{host}", "aws_region": "us-east-1"}
        return ts.KvStore.Spec({"driver": "s3", "path": f"{tmp_path.name}/", **where})
    forms = {"file": f"{tmp_path}/run/", "ocdbt": f"{tmp_path}|ocdbt:run/"}
    return ts.KvStore.Spec(forms.get(request.param, bare(tmp_path, "run/")))


def folders(run):
    return {key.decode().split("/")[0] for key in ts.KvStore.open(run).result().list().result()}


def save_half(run, step, staging, part=0, name="lost"):
    piece = ts.Piece(np.full(5, part), (10,), (5 * part,))
    options = {"staging": staging, "part": part, "parts": 2, "context": FAST}
    return ts.save_async({name: {"w": piece}}, run / f"step-{step}", **options)


def test_the_last_and_every_kth_stay(run):
    manager = ts.CheckpointManager(run, keep_last=2, keep_every=10, context=FAST)
    assert (manager.steps(), manager.latest()) == ([], None)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        manager.load()
    store = ts.KvStore.open(run).result()
    for key in ("notes.txt", "step-007/zarr.json", "step-8/other"):
        store[key] = b"mine"
    with manager:
        for step in (5, 10, 15, 100):
            manager.save_async(step, state(step))
            if step == 5:
                manager.wait()
                store["step-5/config.json"] = b"{}"
    assert manager.steps() == [10, 15, 100]
    assert folders(run) == {"notes.txt", "step-007", "step-8", "step-10", "step-15", "step-100"}
    assert_same(manager.load(), state(100))
    assert manager.load(np.int64(10), keys="step") == {"step": 10}
    with pytest.raises(FileNotFoundError, match="of step 5"):
        manager.path(5)
    manager.save(11, state(11))  # After going back, what was just saved stays.
    assert manager.steps() == [10, 11, 15, 100]
    assert ts.CheckpointManager(run, keep_last=1).prune() == [100]


def test_unfinished_parts_are_cleared_and_block_nothing(run, tmp_path):
    manager = ts.CheckpointManager(run, context=FAST)
    for step in (1, 2, 3, 9):
        save_half(run, step, "killed").result()
    assert manager.steps() == []
    for saving in [save_half(run, 1, "retry", part, "found") for part in (0, 1)]:
        saving.result()
    ts.finalize(run / "step-1", "retry")
    assert_same(manager.load(), {"found": {"w": np.repeat([0, 1], 5)}})
    manager.save(2, state(2))
    assert_same(manager.load(), state(2))
    keys = ts.KvStore.open(run).result().list().result()
    assert not [key for key in keys if b"lost" in key or b"/." in key]
    assert folders(run) == {"step-1", "step-2"}
    assert not list(tmp_path.rglob("*.__lock"))


def test_a_displaced_part_is_not_published(tmp_path):
    run = ts.KvStore.Spec(bare(tmp_path, "run/"))
    save_half(run, 1, "old", 0).result()
    save_half(run, 1, "new", 1).result()
    with pytest.raises(ValueError, match='No parts are staged as "old"'):
        ts.finalize(run / "step-1", "old")
    with pytest.raises(ValueError, match="Part 0 has not been saved"):
        ts.finalize(run / "step-1", "new")


STOPS_IN_A_SAVE = """
import glob, os, signal, sys, numpy as np, tensorlith as ts
saving = ts.save_async({f"w{i}": np.ones(9) for i in range(400)}, eval(sys.argv[1]))
while not glob.glob(sys.argv[2] + "/**/c.0", recursive=True, include_hidden=True):
    pass
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.parametrize("kind", ["file", "bare", "recover"])
def test_a_save_is_cleared_once_its_process_is_dead(tmp_path, kind):
    run = ts.KvStore.Spec(bare(tmp_path, "run/") if kind == "bare" else f"{tmp_path}/run/")
    command = [sys.executable, "-c", STOPS_IN_A_SAVE, repr((run / "step-7").to_json()), tmp_path]
    clear = (lambda: ts.recover(tmp_path)) if kind == "recover" else ts.CheckpointManager(run).prune
    with subprocess.Popen(command) as child:
        try:
            os.waitpid(child.pid, os.WUNTRACED)
            left = files(tmp_path)
            clear()
            assert files(tmp_path) == left
        finally:
            child.send_signal(signal.SIGKILL)
    report = clear()
    # A stack of stores hides the temporary file of a write that was cut short.
    assert not [name for name in files(tmp_path) if kind != "bare" or "__lock" not in name]
    assert report == [] or report["bytes_removed"] >= 72


@pytest.mark.parametrize(
    ("options", "message"),
    [({"keep_last": 0}, "keep_last"), ({"keep_every": 5}, 'needs "keep_last"')],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        ts.CheckpointManager(tmp_path, **options).save(1, {})
    with pytest.raises(ValueError, match="step"):
        ts.CheckpointManager(tmp_path).save(-1, {})
    with pytest.raises(ValueError, match="A run is a folder"):
        ts.CheckpointManager(tmp_path / "m.safetensors").save(1, {})
    assert not os.listdir(tmp_path)


def test_a_failed_save_is_raised_by_the_next(tmp_path):
    (tmp_path / "step-1").write_text("in the way")
    manager = ts.CheckpointManager(tmp_path, context=FAST)
    manager.save_async(1, state(1))
    with pytest.raises(ValueError, match="no checkpoint"):
        manager.save_async(2, state(2))
    manager.save(2, state(2))
    assert manager.steps() == [2]


def test_a_linked_step_loses_only_its_link(tmp_path):
    ts.save(state(1), tmp_path / "elsewhere", context=FAST)
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "step-1").symlink_to(tmp_path / "elsewhere")
    ts.CheckpointManager(tmp_path / "run", keep_last=1, context=FAST).save(2, state(2))
    assert os.listdir(tmp_path / "run") == ["step-2"]
    assert_same(ts.load(tmp_path / "elsewhere"), state(1))
