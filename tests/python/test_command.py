"""The `tensorlith` command."""

import json
import subprocess

import numpy as np
import pytest
import tensorlith as tl
import zarr
from support import BYTES, COMMAND, create, files, grid, ramp, sharded, spec_at


def run(*words):
    return subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, timeout=120)


def test_info(path):
    metadata = {
        "chunk_grid": grid(64, 64),
        "codecs": sharded([8, 16], ["zstd"]),
        "dimension_names": ["y", "\x1b[2J\x9b"],
    }
    tl.create(
        spec_at(path, metadata=metadata), dtype="float32", shape=[1024, 512], fill_value=np.nan
    ).result()
    assert run("info", path).stdout.splitlines()[1:] == [
        "format  zarr3",
        "dtype   float32",
        "shape   1024 x 512",
        "labels  y, \\u001b[2J\\u009b",
        "size    2 MiB uncompressed",
        "chunks  8 x 16",
        "shards  64 x 64",
        "codecs  sharding_indexed(bytes(endian=little) > zstd(checksum=false, level=3), "
        "index_location=end)",
        "fill    NaN",
    ]
    facts = json.loads(run("info", "--json", path).stdout)
    expected = {
        "shape": [1024, 512],
        "chunk_shape": [8, 16],
        "shard_shape": [64, 64],
        "bytes": 2**21,
    }
    assert facts == facts | expected | {
        "labels": metadata["dimension_names"],
        "url": f"{path.as_uri()}/",
    }


@pytest.mark.parametrize("suffix", ["", "|zarr2", "|zarr3"])
@pytest.mark.parametrize("version", [2, 3])
def test_copy_keeps_values_layout_and_attributes(tmp_path, version, suffix):
    more = {"shards": (20, 16), "dimension_names": ["y", "x"]} if version == 3 else {"order": "F"}
    source = zarr.create_array(
        tmp_path / "a",
        data=ramp(45, 30),
        chunks=(10, 8),
        fill_value=5,
        attributes={"k": [1]},
        zarr_format=version,
        **more,
    )
    done = run("copy", tmp_path / "a", f"{tmp_path}/b{suffix}")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    copy = zarr.open_array(tmp_path / "b")
    np.testing.assert_array_equal(copy[...], source[...], strict=True)
    assert (copy.chunks, copy.fill_value, dict(copy.attrs)) == ((10, 8), 5, {"k": [1]})
    assert copy.metadata.zarr_format == int(suffix[-1:] or version)
    if copy.metadata.zarr_format == version:
        assert copy.metadata == source.metadata


def test_copy_takes_the_layout_of_a_json_target(tmp_path):
    create(tmp_path / "a", [45, 30], [45, 1])[...] = ramp(45, 30)
    target = spec_at(
        tmp_path / "b", metadata={"chunk_grid": grid(1, 30), "codecs": [BYTES, "gzip"]}
    )
    assert run("copy", tmp_path / "a", json.dumps(target)).returncode == 0
    copy = zarr.open_array(tmp_path / "b")
    assert copy.chunks == (1, 30)
    np.testing.assert_array_equal(copy[...], ramp(45, 30))


def test_copy_never_overwrites_and_a_failed_one_is_no_array(tmp_path):
    create(tmp_path / "a", [8], [2])[...] = 1
    replacing = json.dumps(spec_at(tmp_path / "a", create=True, delete_existing=True))
    for target in tmp_path / "a", replacing:
        done = run("copy", tmp_path / "a", target)
        assert (done.returncode, "already an array" in done.stderr) == (1, True)
    assert len(files(tmp_path / "a")) == 5
    (tmp_path / "a/c/3").write_bytes(b"x")
    done = run("copy", tmp_path / "a", tmp_path / "b")
    assert (done.returncode, "a/c/3" in done.stderr) == (1, True)
    assert not (tmp_path / "b/zarr.json").exists()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "Usage"),
        (["frobnicate"], 2, "Unknown command: frobnicate"),
        (["info"], 2, "info [--json] ARRAY"),
        (["copy", "--json", "a", "b"], 2, "Unknown option: --json"),
        (["info", "no\x1bwhere"], 1, "no?where"),
    ],
)
def test_misuse(words, status, message):
    done = run(*words)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
