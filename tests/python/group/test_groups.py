"""Groups, attributes, consolidated metadata and appending, beside zarr-python and xarray."""

import json
import pickle
import subprocess

import numpy as np
import pytest
import tensorlith as tl
import tensorstore
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import files, python_command, ramp

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
VERSIONS = {"zarr": 2, "zarr3": 3}
every_zarr = pytest.mark.parametrize("driver", VERSIONS)
every_format = pytest.mark.parametrize("driver", [*VERSIONS, "n5"])


def new_group(path, driver):
    context = tl.Context({"file_io_sync": False})
    return tl.open_group(path, create=True, driver=driver, context=context).result()


def file_reads(metric="read"):
    (metric,) = tl.experimental_collect_matching_metrics(
        f"/tensorstore/kvstore/file/{metric}", True
    )[:1]
    return metric["values"][0]["value"]


def tree(group):
    """What a group of either library holds."""
    members = group.items() if isinstance(group, tl.Group) else group.members()
    return dict(group.attrs), {
        name: (dict(node.attrs), np.asarray(node).tolist())
        if hasattr(node, "dtype")
        else tree(node)
        for name, node in members
    }


def weather(path, driver, steps=3):
    rain = np.arange(steps * 6.0).reshape(steps, 2, 3)
    made = xr.Dataset({"rain": (("time", "y", "x"), rain)}, {"time": np.arange(steps)}, {"by": "é"})
    made.to_zarr(path, zarr_format=VERSIONS[driver], encoding={"rain": {"chunks": (2, 2, 3)}})
    return made


@every_format
def test_a_group_is_a_mapping(path, driver):
    root = new_group(path, driver)
    root.create_array("a/b/deep", dtype="uint16", shape=[2, 3], attrs={"k": 1})[...] = ramp(2, 3)
    root.create_group("a-z").attrs["note"] = "empty"
    (path / "README").write_text("Not a member")
    again = tl.open_group(path).result()
    assert again.driver == driver
    assert tree(again) == (
        {},
        {
            "a": ({}, {"b": ({}, {"deep": ({"k": 1}, ramp(2, 3).tolist())})}),
            "a-z": ({"note": "empty"}, {}),
        },
    )
    assert (list(again), len(again), again.get("b")) == (["a", "a-z"], 2, None)
    assert again["a/b/deep"].shape == again["a"]["b/deep"].shape == (2, 3)
    for name in "", "/a", "a/", "..", "a/../a", "a\0", 3, "README", "a/b/deep/0", "a/b/deep/c":
        assert name not in again
    assert tree(pickle.loads(pickle.dumps(again["a"]))) == tree(again["a"])


@every_format
def test_mistakes_create_nothing(path, driver):
    root = new_group(path, driver)
    root.create_array("a", dtype="int8", shape=[2])
    root.create_group("g")
    before = files(path.parent)
    for name in "../out", "/abs", "x//y", "", "x.__lock", "a", "g", "a/inside":
        with pytest.raises(ValueError, match=r"cannot be the name|ALREADY_EXISTS"):
            root.create_array(name, dtype="int8", shape=[2])
        with pytest.raises(ValueError, match=r"cannot be the name|ALREADY_EXISTS"):
            root.create_group(name)
    with pytest.raises(ValueError, match="must be specified"):
        root.create_array("new/b", dtype="int8")
    with pytest.raises(TypeError):
        root.create_array("b", dtype="int8", shape=[2], attrs={"k": object()})
    readable = tl.open_group(path, read=True).result()
    for change in (
        lambda: readable.create_group("h"),
        lambda: readable.attrs.update(k=1),
        lambda: readable["a"].attrs.update(k=1),
        lambda: readable["a"].append(np.int8([1])).result(),
    ):
        with pytest.raises(ValueError, match="read-only"):
            change()
    with pytest.raises(ValueError, match="is an array, not a group"):
        tl.open_group(path / "a").result()
    with pytest.raises(FileNotFoundError, match="no group"):
        tl.open_group(path / "nothing").result()
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        tl.open_group(path, True, driver="zarr" if driver != "zarr" else "zarr3").result()
    assert files(path.parent) == before


def test_a_group_in_memory_shares_its_store():
    root = tl.open_group("memory://", create=True).result()
    root.create_array("a", dtype="int8", shape=[1])[...] = 5
    root.consolidate()
    root["a"].append(np.int8([6])).result()
    assert tl.open_group(root.kvstore).result()["a"].read().result().tolist() == [5, 6]
    with pytest.raises(TypeError, match="memory"):
        pickle.dumps(root)


@every_format
def test_attributes(path, driver):
    array = new_group(path, driver).create_array("a", dtype="int8", shape=[4])
    array.attrs.update({"b": np.float32(0.5), "a\0é": [2**64 - 1, None]}, gone=1)
    del array.attrs["gone"]
    array[1:].astype("int16").attrs["b"] = np.arange(2)
    array = array.resize(exclusive_max=[6]).result()
    assert list(tl.open(path / "a").result().attrs.items()) == [
        ("b", [0, 1]),
        ("a\0é", [2**64 - 1, None]),
    ]
    assert tensorstore.open(array.spec().to_json()).result().shape == (6,)
    with pytest.raises(KeyError):
        del array.attrs["gone"]
    with pytest.raises(TypeError):
        array.attrs[1] = 2
    array.attrs.clear()
    assert (array.attrs, tl.open(path / "a").result().shape) == ({}, (6,))


def test_attributes_that_cannot_be(path):
    with pytest.raises(ValueError, match="part of the metadata"):
        new_group(path, "n5").create_array("a", dtype="int8", shape=[4]).attrs["dataType"] = "x"
    assert tl.array([1]).attrs == {}
    with pytest.raises(NotImplementedError):
        tl.array([1]).attrs["k"] = 1


def test_units_follow_the_attribute(path):
    array = tl.create(path, dtype="int8", shape=[4]).result()
    array.attrs["dimension_units"] = ["4 nm"]
    assert array.dimension_units == (tl.Unit("4nm"),)


def test_dimension_names_of_version_2_are_labels_only_through_a_group(path):
    weather(path, "zarr")
    root = tl.open_group(path).result()
    assert root["rain"].domain.labels == ("time", "y", "x")
    assert tl.open(path / "rain").result().domain.labels == ("", "", "")
    domain = tl.IndexDomain(shape=[2, 3], labels=["y", "x"])
    root.create_array("height", dtype="int16", domain=domain)[...] = 7
    assert xr.open_zarr(path).height.sum("x").values.tolist() == [21, 21]
    root["height"].attrs["_ARRAY_DIMENSIONS"] = ["x", "x"]
    assert root["height"].domain.labels == ("", "")


@every_zarr
def test_one_read_opens_a_consolidated_dataset(path, driver):
    weather(path, driver)
    before = file_reads()
    root = tl.open_group(path, driver=driver).result()
    found = {name: (array.shape, len(array.attrs) >= 0) for name, array in root.items()}
    assert (found, root.attrs) == ({"rain": ((3, 2, 3), True), "time": ((3,), True)}, {"by": "é"})
    assert file_reads() == before + 1


@every_zarr
def test_a_change_makes_only_its_own_groups_read_their_copies_again(path, driver):
    for folder in path, path.parent / "other":
        weather(folder, driver)
    root, other = (tl.open_group(f, driver=driver).result() for f in (path, path.parent / "other"))
    tl.open(other["time"].spec()).result().resize(exclusive_max=[7]).result()
    before = file_reads()
    assert (root["time"].shape, file_reads() - before) == ((3,), 0)
    assert (other["time"].shape, file_reads() - before) == ((7,), 1)
    with tl.Transaction() as transaction:
        root["time"].with_transaction(transaction).resize(exclusive_max=[9]).result()
        assert root["time"].shape == (3,)
    before = file_reads()
    assert (other["time"].shape, file_reads() - before) == ((7,), 0)
    assert root["time"].shape == (9,)


@every_zarr
@pytest.mark.parametrize("atomic", [False, True])
def test_a_transaction_reads_a_copy_no_more_for_many_members_than_for_few(path, driver, atomic):
    def bytes_read_to_add(names):
        before = file_reads("bytes_read")
        with tl.Transaction(atomic=atomic) as transaction:
            root = tl.open_group(path, driver=driver, transaction=transaction).result()
            for name in names:
                root.create_array(f"{name}/a", dtype="int8", shape=[3], attrs={"of": name})
        return file_reads("bytes_read") - before

    weather(path, driver)
    tl.open_group(path).result()["rain"].attrs["large"] = "x" * 100_000
    assert bytes_read_to_add("abcdefghij") < bytes_read_to_add("k") + 100_000
    copy = zarr.open_consolidated(path)
    assert [copy[f"{name}/a"].attrs["of"] for name in "abcdefghijk"] == list("abcdefghijk")


@every_zarr
def test_a_new_member_reads_the_copy_once(path, driver):
    weather(path, driver)
    root = tl.open_group(path, driver=driver).result()
    root["rain"].attrs["large"] = "x" * 100_000
    before = file_reads("bytes_read")
    root.create_array("new", dtype="int8", shape=[3])
    assert 100_000 < file_reads("bytes_read") - before < 200_000
    assert zarr.open_consolidated(path)["new"].shape == (3,)


@every_zarr
def test_a_stale_copy_can_be_ignored_and_mended(path, driver):
    weather(path, driver)
    zarr.open_array(path / "time").resize((5,))
    assert tl.open_group(path).result()["time"].shape == (3,)
    assert tl.open_group(path, consolidated=False).result()["time"].shape == (5,)
    tl.open_group(path).result().consolidate()
    assert zarr.open_consolidated(path)["time"].shape == (5,)


def test_a_damaged_copy_is_an_error_and_names_stay_inside(path):
    weather(path, "zarr")
    weather(path.parent / "other", "zarr")
    copy = json.loads((path / ".zmetadata").read_text())
    copy["metadata"]["../other/time/.zarray"] = copy["metadata"]["time/.zarray"]
    copy["metadata"]["../.zgroup"] = {"zarr_format": 2}
    (path / ".zmetadata").write_text(json.dumps(copy))
    root = tl.open_group(path).result()
    assert (list(root), "../other/time" in root) == (["rain", "time"], False)
    for damage in "{", '{"metadata": 3}':
        (path / ".zmetadata").write_text(damage)
        with pytest.raises(ValueError, match=r"\.zmetadata"):
            tl.open_group(path).result()
        tl.open_group(path, consolidated=False).result().consolidate()
        assert list(tl.open_group(path).result()) == ["rain", "time"]


@every_zarr
@pytest.mark.parametrize("way", ["group", "path", "relative", "link"])
def test_xarray_sees_what_was_appended(path, driver, way, monkeypatch):
    made = weather(path, driver)
    for name, data in ("rain", np.ones((2, 2, 3))), ("time", [3, 4]):
        monkeypatch.chdir(path / name)
        (path.parent / name).symlink_to(path / name)
        place = {"path": path / name, "relative": ".", "link": path.parent / name}.get(way)
        array = tl.open(place).result() if place else tl.open_group(path).result()[name]
        array.append(data, axis=0 if place else "time").result()
    # With a stale copy this would overwrite the steps above.
    made.isel(time=[0]).assign_coords(time=[5]).to_zarr(path, append_dim="time")
    seen = xr.open_zarr(path, consolidated=True)
    assert seen.time.values.tolist() == [0, 1, 2, 3, 4, 5]
    np.testing.assert_array_equal(seen.rain, [*made.rain.values, *np.ones((2, 2, 3)), made.rain[0]])


NAMES = st.lists(st.sampled_from(["a", "b", "a b", "é.1"]), min_size=1, max_size=3).map("/".join)
ACTIONS = st.sampled_from(["group", "array", "array", "attrs", "append", "replace", "consolidate"])


@every_zarr
@settings(max_examples=25)
@given(
    steps=st.lists(st.tuples(ACTIONS, NAMES), min_size=4, max_size=14), theirs_first=st.booleans()
)
def test_every_copy_stays_true(tmp_path_factory, driver, steps, theirs_first):
    path = tmp_path_factory.mktemp("group")
    if theirs_first:
        made = zarr.open_group(path, zarr_format=VERSIONS[driver], attributes={"n": float("inf")})
        made.create_array("a/b", data=ramp(3), attributes={"k": [1]})
        zarr.consolidate_metadata(path)
    root = new_group(path, driver)
    consolidated = {path}
    if not theirs_first:
        root.consolidate()
    for number, (action, name) in enumerate(steps):
        node = root.get(name)
        parents = [root.get(name[:i]) for i, letter in enumerate(name) if letter == "/"]
        if any(isinstance(parent, tl.TensorStore) for parent in parents):
            continue
        if node is None and action == "group":
            root.create_group(name)
        elif node is None:
            root.create_array(name, dtype="uint16", shape=[2])[...] = number
        elif isinstance(node, tl.Group) and action == "consolidate":
            node.consolidate()
            consolidated.add(path / name)
        elif isinstance(node, tl.Group) or action == "attrs":
            node.attrs[action] = number
        elif action == "replace":
            tl.create(path / name, dtype="uint16", shape=[1], delete_existing=True).result()
        else:
            tl.open(path / name).result().append(ramp(2)).result()
    for folder in consolidated:
        expected = tree(zarr.open_group(folder, use_consolidated=False))
        assert tree(zarr.open_group(folder, use_consolidated=True)) == expected
        assert tree(tl.open_group(folder).result()) == expected
    assert tree(root) == tree(tl.open_group(path, consolidated=False).result())


@every_format
def test_append(path, driver):
    array = new_group(path, driver).create_array("a", dtype="uint16", shape=[2, 0])
    futures = [array.append(ramp(2, 3), -1), array.append([7, 8], 1), array.T.append(ramp(0, 2))]
    assert [future.result().shape for future in futures] == [(2, 3), (2, 4), (4, 2)]
    array.astype("float32").append(np.float32([[9, 9, 9, 9]])).result()
    expected = [[1, 2, 3, 7], [4, 5, 6, 8], [9, 9, 9, 9]]
    for view, data, axis, message in (
        (array, ramp(1, 5), 0, "extent 5 in dimension 1"),
        (array, ramp(1, 1, 4), 0, "rank 3"),
        (array, ramp(1, 4), 2, "outside valid range"),
        (array[:2], ramp(1, 4), 0, "whole array"),
        (array[:, 1], ramp(1), 0, "whole array"),
        (array[:, :3], ramp(1, 3), 0, "does not span"),
    ):
        with pytest.raises(ValueError, match=message):
            view.append(data, axis).result()
    with pytest.raises(TypeError):
        array.append(np.ones((1, 4)))
    assert tl.open(path / "a").result().read().result().tolist() == expected


@every_zarr
def test_processes_append_and_set_attributes_at_once(path, driver):
    root = new_group(path, driver)
    root.create_array(
        "a", dtype="int32", shape=[0, 2], chunk_layout=tl.ChunkLayout(chunk_shape=[7, 2])
    )
    root.consolidate()
    source = """
        import sys, tensorlith as tl
        array = tl.open(sys.argv[1], context=tl.Context({"file_io_sync": False})).result()
        me = int(sys.argv[2])
        print(flush=True), input()
        for step in range(15):
            grown = array.append([[me, step]] * 3).result()
            assert grown.np[-3:].tolist() == [[me, step]] * 3
            array.attrs[f"{me} {step}"] = step
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen(python_command(source, path / "a", me), **pipes) for me in (1, 2, 3)
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.close()
    assert [writer.wait(120) for writer in writers] == [0, 0, 0]
    seen = zarr.open_consolidated(path)["a"]
    assert sorted(seen[:].tolist()) == [
        [me, step] for me in (1, 2, 3) for step in range(15) for _ in range(3)
    ]
    assert len(seen.attrs) == 45
