"""Keys that a store holds but does not list are never taken for absent."""

import json
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import tensorlith as tl
import zarr
from copies import copy
from mocks import Reply
from support import COMMAND, files, ramp

DATA = ramp(10, 8)
INCOMPLETE = "listing is incomplete"


@pytest.fixture
def hidden(service, proxy):
    """A group with the array "x", in a bucket whose listings are all empty."""
    group = tl.open_group({"driver": "zarr3", "kvstore": service.spec()}, create=True).result()
    layout = tl.ChunkLayout(chunk_shape=[2, 2])
    array = group.create_array("x", shape=DATA.shape, dtype=DATA.dtype, chunk_layout=layout)
    array[...] = DATA
    empty = Reply(200, {"kind": "storage#objects"})
    proxy.intercept = lambda request, forward: (
        empty if request.method == "GET" and request.path.endswith("/o") else forward()
    )
    return group, {"driver": "zarr3", "kvstore": service.spec(proxy)}


only_gcs = pytest.mark.parametrize("service", ["gcs"], indirect=True)


@only_gcs
def test_jobs_ask_for_each_chunk(tmp_path, hidden):
    source = hidden[1] | {"path": "x"}
    copy(source, tmp_path / "b")
    np.testing.assert_array_equal(zarr.load(tmp_path / "b"), DATA)
    tl.pyramid(source, tmp_path / "p", axes="yx", chunks=2)
    np.testing.assert_array_equal(zarr.load(tmp_path / "p/0"), DATA)
    assert tl.verify(source)["chunks"] == 20
    info = subprocess.check_output([COMMAND, "info", "--json", json.dumps(source)])
    assert json.loads(info)["stored_objects"] is None
    with pytest.raises(ValueError, match="cannot be listed"):
        tl.verify(source, record=True)


@only_gcs
def test_statistics_and_deletions_fail(hidden):
    group, spec = hidden
    group["x"].resize(exclusive_max=[10, 1000]).result()
    array = tl.open(spec | {"path": "x"}).result()
    with pytest.raises(NotImplementedError, match=INCOMPLETE):
        array.storage_statistics(query_not_stored=True).result()
    with pytest.raises(NotImplementedError, match=INCOMPLETE):
        array.resize(exclusive_max=[4, 1000]).result()
    with pytest.raises(NotImplementedError, match=INCOMPLETE):
        tl.open(array.spec(), create=True, delete_existing=True).result()
    np.testing.assert_array_equal(group["x"][:, :8], DATA)


@only_gcs
def test_a_group_is_not_taken_for_empty(tmp_path, hidden):
    group, spec = hidden
    for job in (
        lambda: list(tl.open_group(spec).result()),
        lambda: copy(spec, tmp_path / "b"),
        lambda: tl.verify(spec),
        lambda: tl.diff(spec, spec),
    ):
        with pytest.raises(NotImplementedError, match=INCOMPLETE):
            job()
    group.consolidate()
    copy(spec, tmp_path / "b")
    np.testing.assert_array_equal(zarr.load(tmp_path / "b/x"), DATA)


@only_gcs
@pytest.mark.usefixtures("hidden")
def test_nor_is_a_database_with_numbered_manifests(service, proxy):
    spec = {"driver": "ocdbt", "config": {"manifest_kind": "numbered"}}
    tl.KvStore.open(spec | {"base": service.spec()}).result()["key"] = b"value"
    with pytest.raises(NotImplementedError, match=INCOMPLETE):
        tl.KvStore.open(spec | {"base": service.spec(proxy)}).result().read("key").result()


@pytest.mark.parametrize("zipped", [False, True], ids=["folder", "zip"])
def test_a_member_with_a_reserved_name_is_refused(tmp_path, zipped):
    source = tmp_path / "a"
    group = zarr.create_group(source)
    group.create_array("y", data=DATA)
    (source / "work.__lock").mkdir()
    (source / "work.__lock/notes").write_text("no member")
    copy(source, tmp_path / "plain")
    group.create_array("x.__lock", data=DATA)
    if zipped:
        with zipfile.ZipFile(source := tmp_path / "a.zip", "w") as archive:
            for name in files(tmp_path / "a"):
                archive.write(tmp_path / "a" / name, name)
    for job in (
        lambda: copy(source, tmp_path / "b"),
        lambda: tl.diff(source, tmp_path / "plain"),
        lambda: tl.verify(source),
    ):
        with pytest.raises(ValueError, match=r"x\.__lock.*reserved"):
            job()


NAMES = ["x.__lock", "x.__lock/y", "", ".", "..", "a//b", "a/", "/a", "zarr.json", ".zarray"]
NAMES += [".zattrs/x", "attributes.json", ".tensorlith-unfinished", ".tensorlith-manifest", "c/0"]
NAMES += ["a\\b", "a\0b", " a", "a?b#c%41", "__MACOSX", "x" * 300, ".__commit", "info", "data.pkl"]


@pytest.mark.parametrize("target", ["zarr3", "zarr2", "n5", "zip"])
def test_a_tensor_of_any_name_is_copied_or_refused(tmp_path, target):
    path, options = (
        (tmp_path / "b.zip", {}) if target == "zip" else (tmp_path / "b", {"format": target})
    )
    copied = []
    for name in NAMES:
        safetensors.numpy.save_file({name: DATA, "w": DATA}, tmp_path / "m.safetensors")
        shutil.rmtree(path, ignore_errors=True)
        try:
            copy(tmp_path / "m.safetensors", path, overwrite=True, **options)
        except (ValueError, OSError):
            continue
        assert tl.diff(tmp_path / "m.safetensors", path)["equal"], name
        copied.append(name)
    assert {"a?b#c%41", " a", "c/0"} <= set(copied)
