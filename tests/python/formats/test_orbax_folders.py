"""Orbax's checkpoints, as written here with TensorStore."""

import json
import shutil

import numpy as np
import pytest
import tensorlith as tl
from sites import Site
from support import assert_same_bits, ramp
from weight_files import assert_same_tree, write_orbax

TREE = {
    "params": {"dense": {"kernel": ramp(6, 5), "bias": np.zeros(5, "f4")}},
    "layers": [ramp(2), {"count": np.array(3, "i4"), "none": None}],
    "step": 7,
    "lr": 0.5,
    "name": "model",
}


@pytest.mark.parametrize("ocdbt", [True, False])
@pytest.mark.parametrize("zarr3", [True, False])
def test_an_item_loads(tmp_path, serve, ocdbt, zarr3):
    folder = write_orbax(tmp_path / "ck", TREE, ocdbt=ocdbt, zarr3=zarr3)
    for place in folder, f"{Site(tmp_path, serve).url}/ck/":
        assert_same_tree(tl.load(place), TREE)
        array = tl.open_group(place).result()["params.dense.kernel"]
        assert_same_bits(tl.open(array.spec()).result().np[1:3], ramp(6, 5)[1:3])
    assert tl.verify(folder)["ok"]
    with pytest.raises(NotImplementedError, match="cannot be recorded"):
        tl.verify(folder, record=True)


def write_step(folder, handlers, committed=1):
    content = {"item_handlers": handlers, "commit_timestamp_nsecs": committed}
    (folder / "_CHECKPOINT_METADATA").write_text(json.dumps(content))


def test_a_step_is_a_dict_of_its_items(tmp_path):
    write_orbax(tmp_path / "default", TREE)
    write_step(tmp_path, {"default": "StandardCheckpointHandler"})
    assert_same_tree(tl.load(tmp_path), TREE)
    (tmp_path / "config").mkdir()
    (tmp_path / "config/metadata").write_text('{"sizes": [1, 2.5]}')
    handlers = {"default": "a.StandardCheckpointHandler", "config": "a.JsonCheckpointHandler"}
    write_step(tmp_path, handlers | {"data": "a.IteratorHandler"})
    with pytest.raises(NotImplementedError, match=r'"data".*IteratorHandler'):
        tl.load(tmp_path)
    loaded = tl.load(tmp_path, keys=["default", "config"])
    assert_same_tree(loaded, {"default": TREE, "config": {"sizes": [1, 2.5]}})
    write_step(tmp_path, handlers, committed=None)
    with pytest.raises(ValueError, match="never finished"):
        tl.load(tmp_path)


@pytest.mark.parametrize("lose", [lambda array: (array / "0.0").unlink(), shutil.rmtree])
def test_a_loss_is_damage(tmp_path, lose):
    folder = write_orbax(tmp_path / "ck", TREE, ocdbt=False)
    lose(folder / "params.dense.kernel")
    with pytest.raises(ValueError, match="DATA_LOSS"):
        tl.load(folder)
    with pytest.raises(ValueError, match="DATA_LOSS"):
        tl.copy(folder, tmp_path / "copy")
    assert [finding["array"] for finding in tl.verify(folder)["damaged"]] == ["params.dense.kernel"]


def test_no_array_lies_outside_the_folder(tmp_path):
    metadata = write_orbax(tmp_path / "ck", {"w": ramp(2)}, ocdbt=False) / "_METADATA"
    metadata.write_text(metadata.read_text().replace('"w"', '"../w"'))
    with pytest.raises(ValueError, match="outside the folder"):
        tl.load(tmp_path / "ck")
