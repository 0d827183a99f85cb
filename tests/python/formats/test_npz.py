"""NumPy's .npz files."""

import numpy as np
import pytest
import tensorlith as tl
from sites import Site
from support import assert_same_bits, ramp
from weight_files import assert_same_tree

ARRAYS = {
    "a": ramp(300, 200),
    "a.b/c": np.asfortranarray(ramp(3, 4)),
    "big": ramp(4).astype(">f8"),
    "empty": np.zeros((0, 2)),
    "scalar": np.float32(2),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_all_arrays_read(tmp_path, serve, save):
    save(tmp_path / "w.npz", **ARRAYS)
    (tmp_path / "unnamed").write_bytes((tmp_path / "w.npz").read_bytes())
    for place in tmp_path / "w.npz", tmp_path / "unnamed", f"{Site(tmp_path, serve).url}/w.npz":
        assert_same_tree(tl.load(place), ARRAYS)
        array = tl.open_group(place).result()["a"]
        assert_same_bits(tl.open(array.url).result().np[5:9, ::3], ARRAYS["a"][5:9, ::3])


def test_one_array_is_a_checkpoint_too(tmp_path):
    np.savez(tmp_path / "w.npz", w=ramp(3))
    tl.copy(tmp_path / "w.npz", tmp_path / "w.safetensors")
    assert_same_tree(tl.load(tmp_path / "w.safetensors"), {"w": ramp(3)})


def test_objects_are_named_and_never_loaded(tmp_path):
    np.savez(tmp_path / "w.npz", w=ramp(3), config=np.array({"a": 1}))
    with pytest.raises(ValueError, match=r'"config".*pickled Python objects'):
        tl.load(tmp_path / "w.npz")
    assert_same_tree(tl.load(tmp_path / "w.npz", keys=["w"]), {"w": ramp(3)})


def test_a_changed_byte_is_found(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.zeros(50000, "u1"))
    data = bytearray((tmp_path / "w.npz").read_bytes())
    data[30000] = 1
    (tmp_path / "w.npz").write_bytes(data)
    with pytest.raises(ValueError, match=r"DATA_LOSS.*CRC"):
        tl.load(tmp_path / "w.npz")
