"""`tensorlith info`, `ls`, `cat` and `show`."""

import io
import json
import os

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import tensorlith as tl
import zarr
from PIL import Image
from safetensors.numpy import save_file
from support import create, grid, ramp, sharded, spec_at
from terminals import Stalling, output, run

NASTY = "é\x1b[2J\x9b\u202e\U000e0041\n"
ESCAPED = "é\\u001b[2J\\u009b\\u202e\\udb40\\udc41\\u000a"


def report(*words):
    return json.loads(output(*words, "--json"))


def stored_size(folder):
    return sum(file.stat().st_size for file in folder.rglob("c/**/*") if file.is_file())


def saved(path, data, labels=None):
    domain = tl.IndexDomain(shape=data.shape, labels=labels)
    tl.create(spec_at(path), dtype=data.dtype, domain=domain).result()[...] = data
    return path


def test_info(path):
    metadata = {
        "chunk_grid": grid(64, 64),
        "codecs": sharded([8, 16], ["zstd"]),
        "dimension_names": ["y", NASTY],
        "attributes": {NASTY: [1, {"a": None}], "long": "é" * 100},
    }
    spec = spec_at(path, metadata=metadata)
    tl.create(spec, dtype="float32", shape=[1000, 512], fill_value=np.nan).result()[900:] = 1
    size = stored_size(path)
    ratio = (1000 - 896) * 512 * 4 / size
    assert output("info", path).splitlines()[1:] == [
        "format  zarr3",
        "dtype   float32",
        "shape   1000 x 512",
        f"labels  y, {ESCAPED}",
        "size    1.95 MiB uncompressed",
        f"stored  {size / 1024:.3g} KiB in 16 objects, compression ratio {ratio:.2f}",
        "chunks  8 x 16",
        "shards  64 x 64",
        "codecs  sharding_indexed(bytes(endian=little) > zstd(checksum=false, level=3), "
        "index_location=end)",
        "fill    NaN",
        f"attrs   {ESCAPED}: [1, {{a: null}}]",
        f"        long: {'é' * 29}...",
    ]
    facts = report("info", path)
    assert facts == facts | {
        "url": f"{path.as_uri()}/",
        "labels": ["y", NASTY],
        "bytes": 2048000,
        "stored_bytes": size,
        "attributes": metadata["attributes"],
    }
    assert report("info", path, "--no-stored")["stored_bytes"] is None


def test_info_of_a_volume(path):
    spec = spec_at(path, "neuroglancer_precomputed", scale_metadata={"resolution": [4, 4, 40]})
    domain = tl.IndexDomain(inclusive_min=[-3, 0, 7, 0], shape=[20, 9, 5, 1])
    tl.create(spec, dtype="uint64", domain=domain).result()[...] = 1
    assert {
        "origin  -3, 0, 7, 0",
        "units   4 nm, 4 nm, 40 nm, -",
        "stored  7.03 KiB in 1 object, compression ratio 1.00",
        "scales  4_4_40",
    } <= set(output("info", path).splitlines())


def test_info_shows_filters(path):
    more = {"filters": [numcodecs.Delta("<u2")], "compressors": numcodecs.Zlib(2)}
    zarr.create_array(path, data=ramp(9), zarr_format=2, **more)
    assert report("info", path)["encoding"] == "delta(astype=<u2, dtype=<u2) > zlib(level=2)"


def test_info_of_a_store_that_cannot_be_listed(path, serve):
    saved(path, ramp(4))
    url = serve(Stalling(path, None)).url
    assert "\nstored  not measured" in output("info", url)
    assert run("info", url, "--stored").returncode == 1


def test_ls_and_info_of_a_group(tmp_path):
    group = zarr.open_group(tmp_path / "g", attributes={"k": 1})
    group.create_array("a/deep/x", data=ramp(3, 400), dimension_names=["t", None])
    group.create_array("a/日本", shape=(), dtype="bool")
    for name in "b\x1b", "broken", "odd":
        group.create_array(name, data=ramp(5))
    os.rename(tmp_path / "g/odd", os.fsencode(tmp_path) + b"/g/c\xff")
    (tmp_path / "g/broken/zarr.json").write_text('{"zarr_format": 3, "node_type": "array"}')
    lines = output("ls", "g", cwd=tmp_path).splitlines()
    assert lines.pop(6).startswith("├─ broken    cannot be opened: ")
    assert lines == [
        "g            group   4 arrays          2.36 KiB",
        "├─ a/        group   2 arrays          2.34 KiB",
        "│  ├─ deep/  group   1 array           2.34 KiB",
        "│  │  └─ x   uint16  3 x 400 (t, -)    2.34 KiB",
        "│  └─ 日本   bool    scalar              1 byte",
        "├─ b\\u001b   uint16  5                 10 bytes",
        "└─ c\\xff     uint16  5                 10 bytes",
    ]
    members = report("ls", tmp_path / "g", "--depth=1", "--stored")["members"]
    assert [(m["name"], m["kind"], m.get("bytes")) for m in members] == [
        ("", "group", None),
        ("a", "group", None),
        ("b\x1b", "array", 10),
        ("broken", "unreadable", None),
        (os.fsdecode(b"c\xff"), "array", 10),
    ]
    assert members[2]["stored_bytes"] == stored_size(tmp_path / "g/b\x1b")
    facts = report("info", tmp_path / "g")
    size = stored_size(tmp_path / "g") - stored_size(tmp_path / "g/broken")
    expected = {"arrays": 4, "groups": 2, "unreadable": 1, "bytes": 2421, "stored_bytes": size}
    assert facts == facts | expected | {"attributes": {"k": 1}}
    assert "\nmembers 4 arrays, 2 groups, and 1 that" in output("info", tmp_path / "g")


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (5,), (1, 1, 1), (2, 3, 4, 5), (3, 300, 401)])
def test_cat_gives_every_value_in_order(path, shape):
    data = ramp(*shape) if shape else np.array(7, "uint16")
    saved(path, data)
    assert report("cat", path) == (data.tolist() if data.size else [])
    text = output("cat", path)
    rows = [line.split("\t") for line in text.splitlines() if line[:1] not in "#"]
    width = shape[-1] if data.ndim > 1 else 1
    assert rows == (data.reshape(-1, width).astype(str).tolist() if data.size else [])
    assert ("\n\n# [1, 2, :, :]\n" in text) == (data.ndim == 4)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "c8", "i1", "i8", "u8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
)
def test_cat_reads_back_exactly(path, dtype):
    data = np.frombuffer(np.random.default_rng(1).bytes(8000), dtype)
    wide = {"i": "i8", "u": "u8", "c": "c16"}.get(data.dtype.kind, "f8")
    with np.errstate(invalid="ignore"):
        back = np.loadtxt(io.StringIO(output("cat", saved(path, data))), wide)
        np.testing.assert_array_equal(back.astype(dtype).astype(wide), data.astype(wide))
    json.loads(output("cat", path, "--json"), parse_constant=pytest.fail)


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "m", "s", "ms", "10us", "ns", "as"])
def test_cat_prints_times_as_numpy_does(path, unit):
    data = np.array([0, -1, 1, 1234, -777, -(2**63)]).view(f"M8[{unit}]")
    assert output("cat", saved(path, data)).split() == [str(time) for time in data]


def test_cat_quotes_text(tmp_path):
    assert output("cat", saved(tmp_path / "a", np.array([NASTY, '\t"']))).splitlines() == [
        '"é\\u001b[2J\\u009b\\u202e\\udb40\\udc41\\n"',
        '"\\u0009\\""',
    ]
    assert report("cat", tmp_path / "a") == [NASTY, '\t"']
    np.save(tmp_path / "b.npy", np.array([(1, [0.1, 2])], [("n", "i1"), ("p", "f4", 2)]))
    assert report("cat", tmp_path / "b.npy") == [{"n": 1, "p": [0.1, 2]}]


def test_cat_selects_and_limits(path):
    data = ramp(4, 5, 6)
    saved(path, data, ["time", "y", "x"])
    assert report("cat", path, "-s", "x=::-2,time=-1") == data[-1, :, ::-2].tolist()
    assert report("cat", path, "-s", "1:,2", "-n", "7") == [data[1, 2].tolist(), [data[2, 2, 0]]]
    assert 'Did you mean "time"?' in run("cat", path, "-s", "tme=1").stderr
    assert "has 4 dimensions" in run("cat", path, "-s", "0,0,0,0").stderr


def show(source, *words):
    facts = report("show", source, "-o", source.parent / "out.png", *words)
    return np.asarray(Image.open(source.parent / "out.png")), facts


def test_show_has_contrast_despite_outliers_and_nan(path):
    data = np.random.default_rng(1).normal(size=(5, 60, 70)).astype("f4")
    data[2, 0, :4] = 1e30, -np.inf, np.inf, np.nan
    pixels, facts = show(saved(path, data))
    low, high = facts["range"]
    assert (round(low), round(high), facts["plane"][0]["position"]) == (-3, 3, 2)
    expected = np.clip((np.nan_to_num(data[2]).astype("f8") - low) / (high - low), 0, 1) * 255
    np.testing.assert_allclose(pixels[1:, :, 0], expected[1:], atol=0.501)
    assert pixels[0, :3, 0].tolist() == [255, 0, 255]
    np.testing.assert_array_equal(pixels[..., 1], 255 * ~np.isnan(data[2]))


@pytest.mark.parametrize(
    ("shape", "labels", "words", "plane"),
    [
        ((), None, [], lambda a: a[None, None]),
        ((9,), None, [], lambda a: a[None]),
        ((7, 9, 5, 2), ["x", "y", "z", "channel"], [], lambda a: a[:, :, 2, 0].T),
        ((5, 7, 9), ["z", "y", "x"], ["-s", "x=1"], lambda a: a[:, :, 1]),
        ((5, 7, 9), ["z", "y", "x"], ["-s", "x=1:2"], lambda a: a[:, :, 1]),
        ((7, 9, 1), None, [], lambda a: a[..., 0]),
        ((7, 9, 3), None, [], lambda a: a),
        ((7, 9, 4), None, [], lambda a: a),
        ((7, 9, 3), None, ["--mode", "gray"], lambda a: a[..., 0]),
        ((3, 7, 9), ["c", "y", "x"], [], lambda a: a.transpose(1, 2, 0)),
        ((3, 7, 9), None, [], lambda a: a[1]),
        ((3, 7, 9), None, ["--mode", "rgb"], lambda a: a.transpose(1, 2, 0)),
        ((7, 100), None, ["--size", "30"], lambda a: a[::4, ::4]),
    ],
)
def test_show_finds_the_plane(path, shape, labels, words, plane):
    data = np.random.default_rng(1).integers(1, 256, shape, "uint8")
    pixels, _ = show(saved(path, np.asarray(data), labels), "--range", "0:255", *words)
    np.testing.assert_array_equal(pixels, plane(np.asarray(data)), strict=True)


@pytest.mark.parametrize(("dtype", "first"), [("uint64", 2**60), ("int32", 1), ("uint16", 1)])
def test_show_gives_each_label_a_colour(path, dtype, first):
    ids = np.array([0, *range(first, first + 29)], dtype).reshape(5, 6)
    pixels, facts = show(saved(path, ids.repeat(20, 0).repeat(20, 1)))
    colours = pixels[::20, ::20]
    np.testing.assert_array_equal(pixels, colours.repeat(20, 0).repeat(20, 1))
    assert (facts["mode"], len(np.unique(colours.reshape(-1, 3), axis=0))) == ("labels", 30)
    assert (colours.max(2) >= 192).ravel().tolist() == [False] + [True] * 29


def test_show_reduces_a_huge_plane(path):
    create(path, [10**7, 10**7], [8, 8])[0, 500000] = 9
    pixels, facts = show(path, "--size", "20")
    assert (facts["step"], pixels.shape, pixels[0, 1], pixels.sum()) == (500000, (20, 20), 255, 255)


@pytest.mark.parametrize("shards", [None, [20, 40]])
@pytest.mark.parametrize("stored", [0, 12, 1500])
def test_show_of_a_sparse_array_has_every_stored_pixel(path, shards, stored):
    layout = tl.ChunkLayout(read_chunk_shape=[10, 20], write_chunk_shape=shards or [10, 20])
    domain = tl.IndexDomain(shape=[900, 1200], labels=["x", "y"])
    options = {"fill_value": 7, "context": tl.Context({"file_io_sync": False})}
    array = tl.create(path, dtype="uint8", domain=domain, chunk_layout=layout, **options).result()
    rng, data = np.random.default_rng(stored), np.full((900, 1200), 7, "uint8")
    for x, y in rng.integers(0, (890, 1190), (stored, 2)):
        data[x : x + 9, y : y + 9] = rng.integers(0, 256, (9, 9))
    array[...] = data
    pixels, _ = show(path, "--size", "400", "--range", "0:255", "--select", "x=5:,y=::-1")
    assert pixels.tolist() == data[5::3, ::-3].T.tolist()


def test_show_takes_the_level_of_an_image_that_fits(path):
    levels = [{"path": str(i)} for i in range(3)]
    group = zarr.open_group(path, attributes={"ome": {"multiscales": [{"datasets": levels}]}})
    for i in range(3):
        group.create_array(str(i), data=ramp(64 >> i, 64 >> i))
    assert [show(path, "--size", size)[1]["array"] for size in (64, 40, 4)] == ["0", "1", "2"]
    assert show(path, "--size", "4", "-s", ":8,:8")[1]["array"] == "0"


def test_show_destroys_nothing(tmp_path, path):
    show(saved(path, ramp(4, 4)))
    picture = tmp_path / "out.png"
    (tmp_path / "link").symlink_to(tmp_path)
    before = picture.read_bytes(), (path / "zarr.json").read_bytes()
    assert "belongs to the source" in run("show", picture, "-o", tmp_path / "link/out.png").stderr
    assert run("show", path, "-o", path / "zarr.json").returncode == 4
    assert run("show", path, "-o", path).returncode != 0
    assert "range" in run("show", path, "-o", picture, "--range", "1:1").stderr
    assert (picture.read_bytes(), (path / "zarr.json").read_bytes()) == before


def test_safetensors_and_safe_mode(tmp_path):
    tensors = {"embed.weight": ramp(6, 5, dtype="float32"), "b\x1b/ias": ramp(3, dtype="int8")}
    save_file(tensors, model := tmp_path / "m.safetensors", {"by": "me"})
    assert [
        line.split() for line in output("ls", model, "--stored", "--safe").splitlines()[1:]
    ] == [
        ["├─", "b\\u001b/ias", "int8", "3", "3", "bytes", "3", "bytes", "stored"],
        ["└─", "embed.weight", "float32", "6", "x", "5", "120", "bytes", "120", "bytes", "stored"],
    ]
    assert report("info", model)["attributes"] == {"by": "me"}
    tensor = f"{model}|safetensors:embed.weight"
    assert report("cat", tensor, "--safe") == tensors["embed.weight"].tolist()
    assert "embed.weight" in run("cat", model).stderr
    assert "embed.weight/zarr.json" in json.loads(output("refs", model))["refs"]
    create(tmp_path / "z", [4], [4], ["zstd"])[...] = 1
    done = run("cat", tmp_path / "z", "--safe")
    assert (done.returncode != 0, done.stdout, "safe" in done.stderr) == (True, "", True)
    (tmp_path / "spec.json").write_text(json.dumps({"driver": "npy", "kvstore": "elsewhere.npy"}))
    np.save(tmp_path / "elsewhere.npy", [7])
    assert output("cat", "spec.json", cwd=tmp_path) == "7\n"
    assert run("cat", "spec.json", "--safe", cwd=tmp_path).stdout == ""
