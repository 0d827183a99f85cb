"""What copy, verify, diff and pyramid make of checkpoints, whole and damaged."""

import json
import shutil

import numpy as np
import pytest
import tensorlith as tl
from copies import copy, step
from support import assert_same_bits, create, files, ramp

TREE = {
    "layers": [{"w": ramp(512, 512), "odd name/ü": np.zeros(3, "f4")}],
    "x.__lock": np.float32(2),
    "empty": np.zeros((0, 4), "f4"),
    "step": 7,
}


def assert_loads(path):
    tree = tl.load(path)
    assert tree.keys() == TREE.keys()
    assert (tree["step"], tree["x.__lock"], tree["empty"].shape) == (7, 2, (0, 4))
    for name, values in TREE["layers"][0].items():
        assert_same_bits(tree["layers"][0][name], values)


@pytest.fixture
def saved(tmp_path):
    tl.save(TREE, tmp_path / "run/m", context=tl.Context({"file_io_sync": False}))
    (tmp_path / "run/zarr.json").write_text('{"zarr_format": 3, "node_type": "group"}')
    shutil.copytree(tmp_path / "run", tmp_path / "whole")
    return tmp_path / "run/m"


def lose_inner_chunk(tensor):
    tl.open(tensor).result()[:256].write(0).result()


DAMAGE = {
    "shard": lambda tensor: (tensor / "c.0.0").unlink(),
    "inner chunk": lose_inner_chunk,
    "metadata": lambda tensor: (tensor / "zarr.json").unlink(),
    "tensor": shutil.rmtree,
}


@pytest.mark.parametrize(
    ("damage", "root"),
    [(damage, root) for damage in DAMAGE for root in ("", "m", "m/layers")]
    + [("shard", "m/layers/0/w"), ("inner chunk", "m/layers/0/w")],
)
def test_a_loss_is_damage_from_any_root(tmp_path, saved, damage, root):
    source, whole = tmp_path / "run" / root, tmp_path / "whole" / root
    assert tl.verify(source)["ok"]
    DAMAGE[damage](saved / "layers/0/w")
    with pytest.raises(ValueError, match="DATA_LOSS"):
        tl.load(saved)
    report = tl.verify(source, record=True)
    assert (report["ok"], report["recorded"]) == (False, False)
    name = "m/layers/0/w".removeprefix(root).lstrip("/")
    name = name.replace("/", ".") if root else name  # A checkpoint's tensors have dotted names.
    assert {finding["array"] for finding in report["damaged"]} == {name}
    for job in (
        lambda: copy(source, tmp_path / "b.zarr"),
        lambda: copy(source, tmp_path / "b.safetensors"),
        lambda: tl.diff(source, whole),
        lambda: tl.diff(whole, source),
    ):
        with pytest.raises(ValueError, match=r"DATA_LOSS.*checkpoint is damaged"):
            job()
    assert not (tmp_path / "b.safetensors").exists()
    assert not (tmp_path / "b.zarr/zarr.json").exists()


def test_a_lost_chunk_has_its_region(saved):
    lose_inner_chunk(saved / "layers/0/w")
    (finding,) = tl.verify(saved)["damaged"]
    assert (finding["key"], finding["region"]) == ("layers/0/w/c.0.0", [[0, 256], [0, 512]])


def test_a_tensor_is_known_through_a_link_and_a_view(tmp_path, saved):
    (saved / "layers/0/w/c.0.0").unlink()
    (tmp_path / "link").symlink_to(saved / "layers/0/w")
    for source in (tmp_path / "link", tl.open(saved / "layers/0/w").result().astype("int32")):
        with pytest.raises(ValueError, match="DATA_LOSS"):
            copy(source, tmp_path / "b.npy")
    with pytest.raises(ValueError, match="DATA_LOSS"):
        tl.pyramid(tmp_path / "link", tmp_path / "p.zarr", axes="yx")


def test_other_arrays_in_its_folder_may_be_sparse(tmp_path, saved):
    create(saved / "mask", [8, 8], [4, 4])[0, 0] = 1
    assert tl.verify(saved)["ok"]
    assert tl.verify(saved / "mask")["ok"]
    copy(saved, tmp_path / "b")
    assert_loads(tmp_path / "b")
    assert files(tmp_path / "b/mask") == ["c/0/0", "zarr.json"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("b.zarr", {}), ("b.zarr", {"chunks": 100, "codec": "gzip"}), ("b.safetensors", {})],
)
def test_a_copy_loads(tmp_path, saved, name, options):
    copy(saved, tmp_path / name, **options)
    assert_loads(tmp_path / name)
    assert tl.verify(tmp_path / name)["ok"]


def test_so_does_one_made_in_parts(tmp_path, saved):
    for part in step("begin", saved, tmp_path / "b")["parts"]:
        step("part", saved, tmp_path / "b", part=part)
    step("finish", saved, tmp_path / "b")
    assert_loads(tmp_path / "b")


def test_other_formats_keep_the_manifest_only_as_text(tmp_path, saved):
    with pytest.warns(tl.ConversionWarning, match="no checkpoint"):
        copy(saved, tmp_path / "v2", format="zarr2")
    text = tl.open_group(tmp_path / "v2").result().attrs["tensorlith"]
    assert ["step", {"value": 7}] in json.loads(text)["tree"]["dict"]
    copy(tmp_path / "v2", tmp_path / "v3", format="zarr3")
    assert_loads(tmp_path / "v3")


def test_a_save_replaces_all_of_a_copy(tmp_path, saved):
    copy(saved, tmp_path / "b", chunks=256)
    tl.save({"layers": [{"w": np.ones(2)}]}, tmp_path / "b")
    assert files(tmp_path / "b/layers/0") == ["w/c.0", "w/zarr.json", "zarr.json"]
