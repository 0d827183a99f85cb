"""PyTorch's distributed checkpoints, as written here with Python's own pickle."""

import numpy as np
import pytest
import tensorlith as tl
from sites import Site
from support import assert_same_bits
from weight_files import assert_same_tree, write_dcp, write_orbax

W = np.random.default_rng(0).random((700, 900), "f4")
TREE = {
    "model": {"a.w": W, "none": np.zeros((0, 2), "f4"), "count": np.array(7)},
    "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}, {"lr": 0.2}],
    "pair": (np.arange(3), "x"),
}
CUTS = {
    "whole": [((0, 0), (700, 900))],
    "rows": [((0, 0), (400, 900)), ((400, 0), (300, 900)), ((700, 0), (0, 900))],
    "bricks": [((0, 0), (100, 300)), ((0, 300), (100, 600)), ((100, 0), (600, 900))],
}


@pytest.mark.parametrize("cut", CUTS)
def test_pieces_read_as_one_tensor(tmp_path, serve, cut):
    folder = write_dcp(tmp_path / "ck", TREE, {"model.a.w": CUTS[cut]})
    for place in folder, folder / ".metadata", f"{Site(tmp_path, serve).url}/ck/":
        assert_same_tree(tl.load(place, safe=True), TREE)
        array = tl.open_group(place).result()["model.a.w"]
        for index in np.s_[90:410, 290:310], np.s_[::-7, 5], np.s_[[699, 3, 400], [1, 899, 300]]:
            assert_same_bits(array.np[index], W[index])
    assert_same_bits(tl.open(array.spec()).result().read().result(), W)


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([((0, 0), (400, 900))], "leave a gap"),
        ([((0, 0), (400, 900)), ((399, 0), (301, 900))], "overlap"),
        ([((0, 0), (700, 900)), ((700, 0), (1, 900))], "outside the tensor"),
    ],
)
def test_pieces_must_fill_the_tensor(tmp_path, pieces, message):
    with pytest.raises(ValueError, match=f"model.a.w.*{message}"):
        tl.load(write_dcp(tmp_path, TREE, {"model.a.w": pieces}))


def test_damage_names_the_file(tmp_path):
    write_dcp(tmp_path, TREE, {"model.a.w": CUTS["rows"]})
    file = tmp_path / "__1_0.distcp"
    data = file.read_bytes()
    file.write_bytes(data[:5000] + b"????" + data[5004:])
    with pytest.raises(ValueError, match=r"__1_0\.distcp.*CRC"):
        tl.load(tmp_path)
    assert [finding["array"] for finding in tl.verify(tmp_path)["damaged"]] == ["model.a.w"]
    file.write_bytes(data[:-1])
    with pytest.raises(ValueError, match=r"DATA_LOSS.*__1_0\.distcp.*truncated"):
        tl.load(tmp_path)
    file.unlink()
    with pytest.raises(ValueError, match=r"DATA_LOSS.*__1_0\.distcp.*missing"):
        tl.load(tmp_path)


def test_no_file_lies_outside_the_folder(tmp_path):
    metadata = write_dcp(tmp_path / "ck", {"w": W[0]}) / ".metadata"
    metadata.write_bytes(metadata.read_bytes().replace(b"__0_0.distcp", b"../_0.distcp"))
    with pytest.raises(ValueError, match="no name inside the folder"):
        tl.load(tmp_path / "ck")


def test_an_optimizers_state_has_the_numbers_of_its_parameters(tmp_path):
    def tree(key):
        state = {key(n): {"step": np.array(n)} for n in (1, 0)}
        optimizer = {"state": state, "param_groups": [{"params": [0, 1, 2]}]}
        named = {"state": {"0": {"step": np.array(5)}}, "param_groups": [{"params": ["0"]}]}
        return {"optimizer": optimizer, "named": named}

    assert_same_tree(tl.load(write_dcp(tmp_path, tree(str))), tree(int))


def test_a_schedulers_milestones_are_numbers(tmp_path):
    def tree(key):
        steps = {"milestones": {key(30): 1, key(80): 2}, "gamma": 0.1, "last_epoch": 4}
        return {"schedule": {"_schedulers": [steps]}, "exact": ({"1": 2},), "ids": {"007": 1}}

    assert_same_tree(tl.load(write_dcp(tmp_path, tree(str))), tree(int))


@pytest.mark.parametrize("write", [write_dcp, write_orbax])
@pytest.mark.parametrize("key", [3, -1, 0.5, 1e-5, None, True, (1, 2), "3"])
def test_a_key_of_unknown_type_is_that_of_out_or_an_error(tmp_path, write, key):
    layers = {"0": np.arange(3)}
    folder = write(tmp_path / "ck", {"layers": layers, "seen": {str(key): 5}})
    tl.copy(folder, tmp_path / "copy.safetensors")
    for path in folder, tmp_path / "copy.safetensors":
        for out in None, {"layers": layers}, {"seen": {}}:
            with pytest.raises(NotImplementedError, match=r"seen\..* key whose type was not saved"):
                tl.load(path, out=out)
        assert list(tl.load(path, keys=["layers"])["layers"]) == ["0"]
        assert list(tl.load(path, out={"layers": layers}, strict=False).tree) == ["layers"]
        out = {"seen": {key: 0}}
        for seen in tl.load(path, out=out)["seen"], out["seen"]:
            assert [(type(k), k, value) for k, value in seen.items()] == [(type(key), key, 5)]
