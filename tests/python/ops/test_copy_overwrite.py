"""What `overwrite` must leave alone."""

import shutil

import pytest
import tensorlith as tl
import zarr
from copies import PRECOMPUTED, contents, copy, step, theirs
from support import assert_same_bits, create, files, ramp, spec_at

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def mirror(real, new, how):
    """Makes an array whose chunks are links to those of another."""
    new.mkdir()
    shutil.copy(real / "zarr.json", new)
    if how == "folder":
        (new / "c").symlink_to(f"../{real.name}/c")
        return
    (new / "c").mkdir()
    for chunk in (real / "c").iterdir():
        link = new / "c" / chunk.name
        link.hardlink_to(chunk) if how == "hard" else link.symlink_to(chunk)


@pytest.mark.parametrize(
    ("how", "source", "target"),
    [
        ("folder", "real", "mirror"),
        ("folder", "mirror", "real"),
        ("folder", "other", "mirror"),
        ("files", "mirror", "real"),
        ("files", "second", "mirror"),
    ],
)
def test_chunks_are_not_deleted_through_links(tmp_path, how, source, target):
    create(tmp_path / "real", [8], [2])[...] = ramp(8)
    create(tmp_path / "other", [8], [2])
    mirror(tmp_path / "real", tmp_path / "mirror", how)
    mirror(tmp_path / "mirror", tmp_path / "second", "files")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="link"):
        copy(tmp_path / source, tmp_path / target, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("how", ["files", "hard"])
def test_links_to_the_source_are_replaced(tmp_path, how):
    create(tmp_path / "real", [8], [2])[...] = ramp(8)
    mirror(tmp_path / "real", tmp_path / "mirror", how)
    before = contents(tmp_path / "real")
    copy(tmp_path / "real", tmp_path / "mirror", overwrite=True)
    assert contents(tmp_path / "real") == before
    assert_same_bits(zarr.load(tmp_path / "mirror"), ramp(8))


@pytest.mark.parametrize("name", ["1", "labels/cells"])
def test_a_pyramid_stays_out_of_its_source_image(tmp_path, name):
    create(tmp_path / "a", [8, 8], [4, 4])[...] = ramp(8, 8)
    tl.pyramid(tmp_path / "a", tmp_path / "image", levels=2)
    before = contents(tmp_path / "image")
    with pytest.raises(ValueError, match="overlaps"):
        tl.pyramid(tmp_path / "image", tmp_path / "image" / name, overwrite=True)
    assert contents(tmp_path / "image") == before


@pytest.mark.parametrize("version", [2, 3])
def test_the_members_of_a_replaced_group_leave_consolidated_metadata(tmp_path, version):
    for name, member in ("outer", "g/old/x"), ("new", "y"):
        group = zarr.create_group(tmp_path / name, zarr_format=version)
        group.create_array(member, data=ramp(4))
        group.create_array("g2", data=ramp(4))
    zarr.consolidate_metadata(tmp_path / "outer")
    copy(tmp_path / "new", tmp_path / "outer/g", overwrite=True)
    outer = zarr.open_consolidated(tmp_path / "outer", mode="r")
    assert sorted(name for name, _ in outer.members(max_depth=None)) == ["g", "g/g2", "g/y", "g2"]


def scale(tmp_path, key):
    return spec_at(tmp_path / "volume", PRECOMPUTED, scale_metadata={"key": key})


@pytest.fixture
def cube(tmp_path):
    create(tmp_path / "a", [8, 8, 8], [4, 4, 4])[...] = ramp(8, 8, 8)
    copy(tmp_path / "a", scale(tmp_path, "first"))
    return tmp_path / "a"


@pytest.mark.parametrize("key", ["second", "third"])
def test_starting_a_scale_again_spares_the_others(tmp_path, cube, key):
    before = contents(tmp_path / "volume/first")
    for part in step("begin", cube, scale(tmp_path, "second"))["parts"][:2]:
        step("part", cube, scale(tmp_path, "second"), part=part)
    with pytest.raises(ValueError, match='Use "overwrite"'):
        copy(cube, scale(tmp_path, key), chunks=8)
    copy(cube, scale(tmp_path, key), chunks=8, overwrite=True)
    assert contents(tmp_path / "volume/first") == before
    rest = [name for name in files(tmp_path / "volume") if not name.startswith("first/")]
    assert rest == ["info", f"{key}/0-8_0-8_0-8"]
    for index in 0, 1:
        made = theirs(tmp_path / "volume", scale_index=index)
        assert_same_bits(made.read().result(), ramp(8, 8, 8, 1))


def test_a_scale_is_replaced_only_if_it_is_the_whole_volume(tmp_path, cube):
    copy(cube, scale(tmp_path, "first"), chunks=8, overwrite=True)
    assert files(tmp_path / "volume") == ["first/0-8_0-8_0-8", "info"]
    copy(cube, scale(tmp_path, "second"), overwrite=True)
    before = contents(tmp_path / "volume")
    assert "first/0-8_0-8_0-8" in before
    with pytest.raises(ValueError, match="ALREADY_EXISTS"):
        copy(cube, scale(tmp_path, "second"), overwrite=True)
    assert contents(tmp_path / "volume") == before


def test_a_new_scale_takes_no_folder_that_is_in_use(tmp_path, cube):
    copy(cube, tmp_path / "volume/inner", format="precomputed", select="::-1")
    before = contents(tmp_path / "volume")
    with pytest.raises(ValueError, match="never overwritten"):
        copy(cube, scale(tmp_path, "inner/1_1_1"))
    assert contents(tmp_path / "volume") == before


@pytest.mark.parametrize("service", ["minio"], indirect=True)
@pytest.mark.parametrize("member", ["", "x"])
def test_a_source_under_another_endpoint_is_not_deleted(service, proxy, member):
    target = {"driver": "zarr3", "kvstore": service.spec()}
    group = tl.open_group(target, create=True).result()
    group.create_array("x", shape=[4], dtype="uint8")[...] = 7
    store = tl.KvStore.open(service.spec()).result()
    keys = store.list().result()
    source = {"driver": "zarr3", "kvstore": service.spec(proxy), "path": member}
    with pytest.raises(ValueError, match="under another name"):
        copy(source, target, overwrite=True)
    assert store.list().result() == keys
    assert group["x"].read().result().tolist() == [7] * 4
