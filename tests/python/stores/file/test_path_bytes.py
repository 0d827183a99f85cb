"""Paths are bytes: they need not be UTF-8, and data lands at the very path that is given."""

import json
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl
from support import COMMAND, ramp, run_python

# Latin-1; a surrogate as Windows tools encode it; UTF-8 beside a cut character.
NAMES = [b"caf\xe9", b"\xed\xa0\x80\xed\xb3\xa9", b"\xc3\xa9 %E9\xc3"]
FORMS = [os.fsdecode, bytes, lambda raw: Path(os.fsdecode(raw))]
VALUES = ramp(4, 6)


@pytest.fixture(params=NAMES, ids=["latin1", "surrogates", "cut"])
def folder(request, tmp_path):
    """Afterwards nothing lies beside it, and all JSON in it is valid."""
    root = os.fsencode(tmp_path)
    os.mkdir(made := root + b"/" + request.param)
    yield made
    assert os.listdir(root) == [request.param]
    for file in tmp_path.rglob("*.json"):
        json.loads(file.read_bytes().decode())


def stored(path, **options):
    array = tl.create(path, dtype=VALUES.dtype, shape=VALUES.shape, **options).result()
    array[...] = VALUES
    return array


def holds_values(array):
    return np.array_equal(array.read().result(), VALUES)


@pytest.mark.parametrize("form", FORMS, ids=["str", "bytes", "Path"])
def test_arrays_and_their_specs(folder, form):
    path = form(folder + b"/a")
    array = stored(path)
    assert b"zarr.json" in os.listdir(folder + b"/a")
    assert os.fsencode(array.kvstore.path) == folder + b"/a/"
    assert os.fsencode(array.spec().to_json()["kvstore"]["path"]) == folder + b"/a/"
    assert array.url.isascii()
    assert (repr(array) + array._repr_html_()).encode()
    in_json = {"driver": "zarr3", "kvstore": {"driver": "file", "path": path}}
    for spec in path, in_json, array.url, array.spec(), array.kvstore:
        assert holds_values(tl.open(spec).result())
    assert holds_values(pickle.loads(pickle.dumps(array)))
    assert pickle.loads(pickle.dumps(array.spec())) == array.spec()
    with pytest.raises(tl.NotFoundError, match="absent") as raised:
        tl.open(form(folder + b"/absent")).result()
    assert str(raised.value).encode()


def test_the_working_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    array = stored("a")
    assert os.listdir(folder) == [b"a"]
    assert holds_values(pickle.loads(pickle.dumps(array)))


def test_stores_and_their_keys(folder):
    store = tl.KvStore.open(folder + b"/").result()
    (store / b"\xfe/")[b"\xff"] = b"1"
    tl.KvStore.open(store.spec() + "\udcfe/").result()["\udcfd"] = b"2"
    with tl.Transaction(atomic=True) as transaction:
        store.with_transaction(transaction)[b"\xfe/\xfc"] = b"3"
        store.with_transaction(transaction)[b"\xfb"] = b"4"
    assert sorted(os.listdir(folder + b"/\xfe")) == [b"\xfc", b"\xfd", b"\xff"]
    for same in tl.KvStore.open(store.url).result(), pickle.loads(pickle.dumps(store)):
        assert same.list().result() == [b"\xfb", b"\xfe/\xfc", b"\xfe/\xfd", b"\xfe/\xff"]


@pytest.mark.parametrize("adapter", ["ocdbt", "zip"])
def test_adapters(folder, adapter):
    base = {"driver": "file", "path": folder + (b"/db/" if adapter == "ocdbt" else b"/db")}
    spec = {"driver": "zarr3", "kvstore": {"driver": adapter, "base": base, "path": b"\xe9/"}}
    tl.copy(tl.array(VALUES), spec)
    array = tl.open(spec).result()
    assert os.listdir(folder) == [b"db"]
    assert holds_values(tl.open(array.url).result())
    assert holds_values(pickle.loads(pickle.dumps(array)))


@pytest.mark.parametrize("driver", ["zarr3", "zarr", "n5"])
def test_groups_and_their_members(folder, driver):
    group = tl.open_group(folder, create=True, driver=driver).result()
    group.create_array("\udce9/\udcff", dtype=VALUES.dtype, shape=VALUES.shape)[...] = VALUES
    assert os.path.isdir(folder + b"/\xe9/\xff")
    if driver != "n5":
        group.consolidate()
    for same in tl.open_group(folder).result(), pickle.loads(pickle.dumps(group)):
        assert (list(same), list(same["\udce9"])) == (["\udce9"], ["\udcff"])
        assert holds_values(same["\udce9/\udcff"])
        assert (repr(same) + same._repr_html_()).encode()


def test_jobs(folder):
    source, target, manifest = folder + b"/\xe9", folder + b"/\xea", folder + b"/\xeb"
    group = tl.open_group(source, create=True).result()
    array = group.create_array("\udcff", dtype=VALUES.dtype, shape=VALUES.shape)
    array[...] = VALUES
    report = tl.copy(group, target, temporary=folder)
    assert [entry["name"] for entry in report["arrays"]] == ["\udcff"]
    assert holds_values(tl.open(target + b"/\xff").result())
    assert tl.diff(source, os.fsdecode(target))["equal"]
    assert tl.verify(target, record=True, manifest=manifest)["ok"]
    assert os.path.isfile(manifest)
    assert tl.verify(target, manifest=manifest)["ok"]
    assert tl.recover(folder)["finished"] == 0
    tl.pyramid(array, folder + b"/\xec", axes="yx")
    assert b"\\udc" not in Path(os.fsdecode(folder + b"/\xec/zarr.json")).read_bytes()


def test_a_copy_resumes(folder):
    source, target = folder + b"/\xe9", folder + b"/\xea"
    # A limit on file size lets the copy store its state, and then stops it.
    tl.create(source, dtype=VALUES.dtype, shape=[4, 1 << 16]).result()[:, :6] = VALUES
    limited = ["sh", "-c", 'ulimit -f 64; trap "" XFSZ; exec "$@"', "sh", COMMAND]
    options = ["--codec", "none", "--chunks", "4,65536"]
    failed = subprocess.run([*limited, "copy", source, target, *options], capture_output=True)
    assert b"File too large" in failed.stderr
    assert os.listdir(target)
    tl.copy(source, target, codec="none", chunks=(4, 1 << 16))
    assert holds_values(tl.open(target).result()[:, :6])


@pytest.mark.parametrize(
    ("name", "options"),
    [(b"\xe9", {}), (b"\xe9.safetensors", {}), (b"\xe9.safetensors", {"max_shard_size": 50})],
)
def test_checkpoints(folder, name, options):
    for step in 0, 1:
        tl.save({"a": VALUES + step, "b": VALUES}, folder + b"/" + name, **options)
    assert all(entry.startswith(b"\xe9") for entry in os.listdir(folder))
    assert np.array_equal(tl.load(os.fsdecode(folder + b"/" + name))["a"], VALUES + 1)


def test_the_command(folder):
    def run(*arguments):
        done = subprocess.run([COMMAND, *arguments, "--json"], capture_output=True, check=True)
        return json.loads(done.stdout.decode())

    stored(folder + b"/a")
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": os.fsdecode(folder + b"/a/")}}
    run("copy", json.dumps(spec), folder + b"/\xe9")
    assert run("diff", folder + b"/a", folder + b"/\xe9")["equal"]
    assert sorted(os.listdir(folder)) == [b"a", b"\xe9"]


def test_a_locale_that_is_not_utf8(tmp_path):
    done = run_python(
        """
        import os, sys, tensorlith as tl
        path = os.fsdecode(sys.argv[1].encode() + b"/caf\\xc3\\xa9")
        assert not path.isprintable()
        tl.create(path, dtype="uint8", shape=[1]).result()
        """,
        tmp_path,
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    assert os.listdir(os.fsencode(tmp_path)) == ["café".encode()], done.stderr


def test_attributes_keep_lone_surrogates(path):
    odd = {"\udce9": ["\udcc3\udca9", "\ud800", "é"]}
    stored(path).attrs.update(odd)
    tl.open(path).result().resize(exclusive_max=[5, 6]).result()
    assert dict(tl.open(path).result().attrs) == odd
