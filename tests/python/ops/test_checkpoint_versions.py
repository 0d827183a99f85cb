"""Checkpoints and unfinished saves in the form that the last release wrote."""

import json
import zlib

import numpy as np
import pytest
import tensorlith as ts
import zarr
from support import files
from trees import FAST, assert_same, bare

W = np.arange(6, dtype="i4")
TREE = {"dict": [["w", "tensor"], ["step", {"value": 3}]]}
RECORD = {"version": 1, "id": "5f0c2d9e81b7a644", "staging": "run", "time": 1.7e9}


def write_array(folder):
    checked = {"compressors": [zarr.codecs.Crc32cCodec()]}
    keys = {"chunk_key_encoding": {"name": "default", "separator": "."}}
    zarr.create_array(folder / "w", shape=(6,), chunks=(3,), dtype="i4", **checked, **keys)[:] = W


def write_parts(tmp_path, in_place):
    """The parts had no claim, and their receipts no history."""
    side = tmp_path / ("m/.saving" if in_place else ".m.saving.__lock/parts-run")
    write_array(tmp_path / "m" if in_place else side / "data")
    side.mkdir(exist_ok=True)
    (side / "claim").write_text(json.dumps(RECORD))
    for part, values in enumerate(np.split(W, 2)):
        piece = {"of": [6], "origin": [3 * part], "shape": [3], "crc32": zlib.crc32(values)}
        receipt = RECORD | {"parts": 2, "tree": TREE, "pieces": [piece]}
        (side / str(part)).write_text(json.dumps(receipt))
    return bare(tmp_path, "m") if in_place else tmp_path / "m"


def test_a_checkpoint_of_the_first_layout(tmp_path):
    manifest = {"version": 1, "id": RECORD["id"], "tree": TREE}
    zarr.create_group(tmp_path, attributes={"tensorlith": manifest})
    write_array(tmp_path)
    assert_same(ts.load(tmp_path), {"w": W, "step": 3})


@pytest.mark.parametrize("in_place", [False, True])
def test_unfinished_parts_are_finalized(tmp_path, in_place):
    path = write_parts(tmp_path, in_place)
    ts.recover(tmp_path)
    piece = ts.Piece(W[3:], (6,), (3,))
    ts.save({"w": piece, "step": 3}, path, staging="run", part=1, parts=2, context=FAST)
    ts.finalize(path, "run", context=FAST)
    assert_same(ts.load(path), {"w": W, "step": 3})


@pytest.mark.parametrize("has_receipts", [False, True])
def test_an_unfinished_save_to_a_bucket_is_displaced(tmp_path, has_receipts):
    path = write_parts(tmp_path, in_place=True)
    for part in () if has_receipts else "01":
        (tmp_path / "m" / ".saving" / part).unlink()
    ts.save({"w": -W}, path, context=FAST)
    assert_same(ts.load(path), {"w": -W})
    assert sorted(files(tmp_path)) == ["m/w/c.0", "m/w/zarr.json", "m/zarr.json"]
