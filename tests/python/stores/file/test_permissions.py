"""A file that is replaced keeps its permissions."""

import errno
import os
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl
from support import COMMAND, create, run_python

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes owners")


def mode(path):
    return path.stat().st_mode & 0o7777


def set_acl(path, name, reader):
    """The owner reads and writes, one more user reads, and the group and others do nothing."""
    nobody = 0xFFFFFFFF
    entries = [(1, 6, nobody), (2, 4, reader), (4, 0, nobody), (16, 4, nobody), (32, 0, nobody)]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EINVAL):
            raise
        pytest.skip("the file system has no ACLs")
    return value


def write_part(array):
    array[0] = 2


def write_whole(array):
    array[...] = 2


def commit(array):
    with tl.Transaction(atomic=True) as transaction:
        array.with_transaction(transaction)[0] = 2


def resize(array):
    array.resize(exclusive_max=[9]).result()


@pytest.mark.parametrize("wanted", [0o600, 0o666, 0o440], ids=oct)
@pytest.mark.parametrize(
    ("change", "key"),
    [(write_part, "c/0"), (write_whole, "c/0"), (commit, "c/0"), (resize, "zarr.json")],
)
def test_the_mode_is_kept(path, change, key, wanted):
    array = create(path, [4], [4])
    array[...] = 1
    (path / key).chmod(wanted)
    before = (path / key).read_bytes()
    change(array)
    assert (path / key).read_bytes() != before
    assert mode(path / key) == wanted


def test_an_ocdbt_manifest_keeps_its_mode(tmp_path):
    store = tl.KvStore.open({"driver": "ocdbt", "base": f"file://{tmp_path}/"}).result()
    store["a"] = b"1"
    (tmp_path / "manifest.ocdbt").chmod(0o640)
    store["a"] = b"2"
    assert mode(tmp_path / "manifest.ocdbt") == 0o640


@pytest.mark.parametrize("name", ["out.npy", "out.zip", "out.safetensors"])
def test_a_file_that_a_copy_overwrites_keeps_its_mode(tmp_path, name):
    tl.save({"x": np.arange(4)}, tmp_path / "tree")
    source = tmp_path / ("tree/x" if name.endswith("npy") else "tree")
    subprocess.run([COMMAND, "copy", source, tmp_path / name], check=True)
    (tmp_path / name).chmod(0o640)
    subprocess.run([COMMAND, "copy", "--overwrite", source, tmp_path / name], check=True)
    assert mode(tmp_path / name) == 0o640


@pytest.mark.parametrize("change", [write_part, commit])
def test_an_acl_is_kept(path, change):
    array = create(path, [4], [4])
    array[...] = 1
    acl = set_acl(path / "c/0", ACCESS, 1234)
    change(array)
    assert os.getxattr(path / "c/0", ACCESS) == acl


def test_a_folders_default_acl_is_not_added_to_an_old_file(path):
    array = create(path, [4], [4])
    array[...] = 1
    (path / "c/0").chmod(0o640)
    set_acl(path / "c", DEFAULT, 1234)
    write_part(array)
    assert ACCESS not in os.listxattr(path / "c/0")
    assert mode(path / "c/0") == 0o640


@needs_root
def test_root_keeps_the_owner_and_the_group(path):
    array = create(path, [4], [4])
    array[...] = 1
    os.chown(path / "c/0", 1234, 5678)
    write_part(array)
    assert ((path / "c/0").stat().st_uid, (path / "c/0").stat().st_gid) == (1234, 5678)


@needs_root
def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        for key, group in [("joined", 5678), ("foreign", 5679)]:
            (folder / key).write_bytes(b"old")
            os.chown(folder / key, 1, group)
            (folder / key).chmod(0o664)
        done = run_python(
            """
            import os, sys, tensorlith as tl
            store = tl.KvStore.open(f"file://{sys.argv[1]}/").result()
            os.setgroups([5678]); os.setgid(1234); os.setuid(1234)
            store["joined"] = store["foreign"] = b"new"
            """,
            folder,
        )
        assert done.returncode == 0, done.stderr
        assert ((folder / "joined").stat().st_gid, mode(folder / "joined")) == (5678, 0o664)
        assert ((folder / "foreign").stat().st_gid, mode(folder / "foreign")) == (1234, 0o644)
