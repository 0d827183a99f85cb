"""The manual's examples work as written, and what it points to exists."""

import os
import re

import pytest
import tensorlith as tl
from manual import PAGES, program_of
from mocks import Hub
from services import KEY_ID, SECRET
from support import COMMAND, ROOT, run_python

PRELUDE = f"""
import os, shutil, struct, sys, numpy as np, tensorlith as ts
sys.path.append({str(ROOT / "tests/python")!r})
def make(path, labels="zyx", shape=(200, 64, 64), **options):
    values = ts.array(np.arange(np.prod(shape)).astype("uint32").reshape(shape))
    ts.copy(values[ts.d[:].label[list(labels)]], path, overwrite=True, **options)
"""

# What a page takes for granted, and what shows that its last JSON block is right.
BEFORE = {
    "adapters": """
make("scans/day1")
shutil.make_archive("scans", "zip", "scans")
make("scan", "yx", (4, 6), chunks=2, shards=[4, 6])""",
    "command": """
ts.open_group("climate.zarr", create=True).result()
make("climate.zarr/tas")
make("brain.n5/s0", format="n5")""",
    "copy": 'make("scan.n5/s0"); make("days.zarr", ["time", "y", "x"])',
    "disk-cache": 'make("s3://bucket/scan.zarr", shape=(512, 32, 32))',
    "netcdf3": """
import xarray
tas = xarray.DataArray(np.ones((1, 4, 6)), dims=["time", "y", "x"])
day = xarray.Dataset({"tas": tas}, attrs={"title": "A day"})
day.to_netcdf("day.nc", format="NETCDF3_CLASSIC")""",
    "npy-and-images": """
import tifffile
tifffile.imwrite("cells.tif", shape=(5, 1600, 2600), dtype="u1")""",
    "gguf": """
from weight_files import random_blocks, write_gguf
blocks, kind = random_blocks("Q4_K", (4, 256))
write_gguf("model.gguf", {"token_embd.weight": (blocks & 15, kind)})""",
    "orbax": """
from pathlib import Path
from weight_files import write_orbax
write_orbax(Path("run/100/state").resolve(), {"params": {"dense": {"kernel": np.ones((2, 3))}}})""",
    "pytorch": """
from pathlib import Path
from weight_files import write_torch
write_torch(Path("last.pt"), {"model": {"embed.weight": np.ones((4, 3), "f4")}, "epoch": 3})""",
    "journal": 'make("data.zarr")',
    "pyramids": 'make("brain.zarr"); make("cells.npy")',
    "references": """
import xarray
os.mkdir("days")
for day in range(3):
    tas = xarray.DataArray(np.ones((1, 4, 6)), {"time": [day]}, ["time", "y", "x"])
    tas.to_dataset(name="tas").to_netcdf(f"days/{day}.nc")""",
    "versions": """
import xarray
make("scan.zarr")
os.mkdir("days")
for day in range(3):
    tas = xarray.DataArray(np.ones((1, 4, 6)), {"time": [day]}, ["time", "y", "x"])
    tas.to_dataset(name="tas").to_netcdf(f"days/{day}.nc")""",
    "remote": 'make("s3://bucket/scan.zarr", shape=(512, 32, 32))',
    "safetensors": """
shutil.copy("../hub/model.safetensors", ".")
ts.save(ts.load("model.safetensors"), "s3://bucket/model/model.safetensors")""",
    "stats": 'make("scan.zarr")',
    "tiff": """
import imagecodecs, tifffile
tifffile.imwrite("cells.ome.tif", shape=(2, 5, 8, 8), dtype="u1", metadata={
    "axes": "CZYX", "Channel": {"Name": ["DAPI", "GFP"]}})
os.mkdir("slices")
imagecodecs.imwrite("slices/z1.png", np.ones((8, 8), "u1"))
place = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0,) * 6)]
tifffile.imwrite("dem.tif", shape=(8, 8), dtype="f4", extratags=place)""",
    "verify": 'make("scan.zarr"); make("scan.n5/s0")',
    "xarray": """
import xarray
days = np.arange("2020-02-01", "2020-04-09", dtype="M8[D]").astype("M8[ns]")
xarray.Dataset({"rain": ("time", np.ones(len(days)))}, {"time": days}).to_zarr("weather.zarr")""",
}
AFTER = {
    "adapters": "ts.KvStore.Spec(_shown)",
    "checkpoints": """
manifest = ts.open_group("run/latest").result().attrs["tensorlith"]
assert manifest | {"id": _shown["id"]} == _shown""",
    "zarr": """
spec = {"driver": "zarr3", "kvstore": "memory://", "metadata": {"chunk_grid": _shown}}
ts.create(spec, dtype="int8", shape=[119, 300]).result()""",
}


@pytest.fixture
def surroundings(tmp_path, request):
    """An environment in which the command, the bucket and the Hub of the examples exist."""
    text = request.getfixturevalue("page").read_text()
    environment = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    if "s3://bucket" in text:
        environment["AWS_ENDPOINT_URL"] = f"http://{request.getfixturevalue('moto')}"
        environment |= {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    weights = tl.array([[1.0] * 80] * 4, dtype="float32").read().result()
    tensors = {"model.embed_tokens.weight": weights, "lm_head.weight": weights.copy()}
    tl.save(tensors, tmp_path / "hub/model.safetensors", attrs={"format": "pt"})
    with Hub(tmp_path / "hub") as hub:
        yield environment | {"HF_ENDPOINT": hub.url}


def name_of(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


@pytest.mark.parametrize("page", [p for p in PAGES if "\n" in program_of(p)], ids=name_of)
def test_examples(page, tmp_path, surroundings):
    (work := tmp_path / "work").mkdir()
    name = page.stem
    if name in BEFORE:
        done = run_python(PRELUDE + BEFORE[name], cwd=work, env=surroundings)
        assert done.returncode == 0, done.stderr
    done = run_python(f"{program_of(page)}\n{AFTER.get(name, '')}", cwd=work, env=surroundings)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_paths(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
    for path in re.findall(r"`((?:src|tests|scripts|cmake|bench|include)/[\w/.]+)`", text):
        assert (ROOT / path).exists(), path


def test_each_page_is_in_the_index_and_has_a_name_of_its_own():
    index = ROOT / "docs/README.md"
    pages = [page.relative_to(index.parent) for page in PAGES[2:] if page != index]
    assert [page for page in pages if f"]({page})" not in index.read_text()] == []
    parts = {"guides", "reference", "formats", "stores", "internals"}
    assert {str(page.parent) for page in pages} == parts
    names = [page.stem.removesuffix("s") for page in pages]
    assert [name for name in names if names.count(name) > 1] == []


def test_the_references_leave_nothing_out():
    c, python = [(ROOT / "docs/reference" / page).read_text() for page in ("c.md", "python.md")]
    assert [p for p in ROOT.glob("include/*/*") if f"`{p.name}`" not in c] == []
    tensorstore = pytest.importorskip("tensorstore")
    ours = [n for n in tl.__all__ if not hasattr(tensorstore, n) and not n.startswith("float")]
    assert [name for name in ours if f"`{name}`\\*" not in python] == []
