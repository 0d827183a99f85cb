"""Jobs over what lies in the lower layer of an overlay, as in a container's image."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl
from support import create, files, ramp


@pytest.fixture
def merged(tmp_path: Path) -> Iterator[Path]:
    lower, upper, work, merged = (tmp_path / name for name in ["lower", "upper", "work", "merged"])
    for folder in lower / "empty", upper, work, merged:
        folder.mkdir(parents=True)
    tl.save({"w": ramp(4)}, lower / "checkpoint")
    tl.save({"w": ramp(4)}, lower / "model.safetensors")
    create(lower / "a.zarr", [4, 4], [2, 2])[...] = 9
    options = f"lowerdir={lower},upperdir={upper},workdir={work},redirect_dir=off"
    command = ["mount", "-t", "overlay", "-o", options, "overlay", merged]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("an overlay cannot be mounted here")
    yield merged
    subprocess.run(["umount", "--lazy", merged], check=True)


def test_saves(merged: Path) -> None:
    before = files(merged)
    with pytest.raises(ValueError, match=r"lower layer of an overlay.*save to a new place"):
        tl.save({"w": ramp(5)}, merged / "checkpoint")
    assert files(merged) == before
    for size, name in enumerate(["empty", "new", "new", "model.safetensors"], 5):
        tl.save({"w": ramp(size)}, merged / name)
        np.testing.assert_array_equal(tl.load(merged / name)["w"], ramp(size))
    assert not list(merged.rglob(".*"))


def test_a_copy_overwrites(merged: Path) -> None:
    tl.copy(tl.array(ramp(3, 3)), merged / "a.zarr", overwrite=True)
    np.testing.assert_array_equal(tl.open(merged / "a.zarr").result().read().result(), ramp(3, 3))
    assert files(merged / "a.zarr") == ["c/0/0", "zarr.json"]
