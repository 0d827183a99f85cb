"""Kerchunk's references as a store: what it reads, and where it refuses to go."""

import base64
import json
import os
import pickle
import shutil
import subprocess

import fsspec
import h5py
import numpy as np
import pytest
import tensorlith as tl
from kerchunk.hdf import SingleHdf5ToZarr
from sites import Site
from support import COMMAND, assert_same_bits

DATA = bytes(range(256)) * 40
ARRAY = {"zarr_format": 2, "shape": [4], "chunks": [4], "dtype": "|u1", "order": "C"}
ARRAY |= {"compressor": None, "filters": None, "fill_value": 9}


@pytest.fixture
def folder(tmp_path):
    """It has the file "data", and so has the folder "private" beside it."""
    for name in "open", "open2", "private":
        (tmp_path / name).mkdir()
        (tmp_path / name / "data").write_bytes(DATA)
    return tmp_path / "open"


def store_of(folder, document, **places):
    (folder / "refs.json").write_text(json.dumps(document))
    context = tl.Context({"referenced_places": places})
    return tl.KvStore.open(f"{folder}/refs.json|kerchunk:", context=context).result()


def follow(folder, address, **places):
    return store_of(folder, {"key": [str(address), 3, 4]}, **places).read("key").result().value


def write_group(folder, address, name="refs.json"):
    refs = {".zgroup": {"zarr_format": 2}, "a/.zarray": ARRAY, "a/0": [str(address), 3, 4]}
    (folder / name).write_text(json.dumps({"version": 1, "refs": refs}, indent=1))
    return folder / name


@pytest.mark.parametrize("version", [0, 1])
def test_every_form_of_reference_agrees_with_fsspec(folder, version):
    data = str(folder / "data")
    refs = {"text": "é", "json": {"a": 1}, "none": "", "empty": [data, 5, 0], "all": [data]}
    refs |= {"d/range": [f"file://{data}", 9, 100]}
    refs |= {f"d/{n}": f"base64:{base64.b64encode(DATA[:n]).decode()}" for n in range(5)}
    document = refs
    if version:
        refs |= {"named": ["{{root}}/data", 1, 2], "called": ["{{ f(a=root, b='da') }}", 2, 2]}
        numbers = {"i": {"start": 7, "stop": -3, "step": -4}, "j": [1, 20]}
        ranges = {"key": "g/{{i}}.{{j}}", "url": "{{root}}/data", "dimensions": numbers}
        ranges |= {"offset": "{{(i + 1) * 100 - j % 3 + 9}}", "length": "{{2 + i // 2 + j}}"}
        wholes = {"key": "w{{i}}", "url": "{{root}}/data", "dimensions": {"i": {"stop": 2}}}
        templates = {"root": str(folder), "f": "{{a}}/{{b}}ta"}
        document = {"version": 1, "templates": templates, "gen": [ranges, wholes], "refs": refs}
    store = store_of(folder, document)
    peer = fsspec.filesystem(
        "reference", fo=document, simple_templates=False, remote_protocol="file"
    )
    assert sorted(store.list().result()) == sorted(key.encode() for key in peer.references)
    for key in peer.references.keys() - {"json"}:
        assert store.read(key).result().value == peer.cat_file(key), key
    assert json.loads(store["json"]) == {"a": 1}
    assert store.read("d").result().state == "missing"


@pytest.mark.parametrize("seed", range(6))
def test_what_kerchunk_writes(folder, seed):
    random = np.random.default_rng(seed)
    with h5py.File(file := folder / "a b.h5", "w") as root:
        for name in "a", "g/b", "g/h/c":
            shape = random.integers(1, 30, random.integers(1, 4))
            dtype = random.choice(["<i2", ">f4", "<f8", "u1"])
            chunked = {"chunks": tuple(shape // 3 + 1), "compression": "gzip", "shuffle": seed % 2}
            values = random.integers(0, 99, shape).astype(dtype)
            root.create_dataset(name, data=values, **(chunked if random.integers(3) else {}))
    url = f"file://{file}" if seed % 2 else str(file)
    refs = SingleHdf5ToZarr(url, inline_threshold=40).translate()
    (folder / "index").write_text(json.dumps(refs if seed < 4 else refs["refs"]))
    group = tl.open_group(folder / "index").result()
    with h5py.File(file) as root:
        for name in "a", "g/b", "g/h/c":
            np.testing.assert_array_equal(group[name].read().result(), root[name][...])


def test_a_version_with_a_point_is_detected(folder):
    file = write_group(folder, "data")
    file.write_text(file.read_text().replace('"version": 1', '"version": 1.0'))
    assert list(tl.open_group(file).result()) == ["a"]


def test_addresses_in_the_folder_are_followed(folder):
    (folder / "sub").mkdir()
    (folder / "sub/link").symlink_to("../data")
    (folder.parent / "alias").symlink_to(folder)
    for address in "data", "./data", "sub/../data", "sub/link", folder.parent / "alias/data":
        assert follow(folder, address) == DATA[3:7]


def test_addresses_outside_need_the_place_to_be_named(folder):
    private = folder.parent / "private"
    (folder / "link").symlink_to(private / "data")
    (folder / "linked").symlink_to(private)
    outside = ["../private/data", private / "data", f"file://{folder}/../private/data"]
    for address in *outside, "link", "linked/data", f"{folder}/linked/data":
        with pytest.raises(ValueError, match=r"outside its folder.*--allow"):
            follow(folder, address)
        assert follow(folder, address, allow=[str(private)]) == DATA[3:7]
    for address in f"{folder}2/data", "../absent", "linked/../open2/data", "memory://data":
        with pytest.raises(ValueError, match="outside its folder"):
            follow(folder, address, allow=[str(private)])


def test_moved_files(folder):
    moved = {"s3://bucket/": str(folder.parent / "open2"), "s3://bucket/x": str(folder)}
    (folder / "data").write_bytes(DATA[1:])
    assert follow(folder, "s3://bucket/data", moved=moved) == DATA[3:7]
    assert follow(folder, "s3://bucket/x/data", moved=moved) == DATA[4:8]
    with pytest.raises(ValueError, match="outside its folder"):
        follow(folder, "s3://bucket/../private/data", moved=moved)


def test_the_command_the_context_and_safe_mode(folder):
    private = folder.parent / "private"
    file = write_group(folder, private / "data")
    words = [COMMAND, "cat", f"{file}|kerchunk:a"]
    assert subprocess.run(words, capture_output=True).returncode == 7
    assert subprocess.check_output([*words, "--allow", private]).split() == [b"3", b"4", b"5", b"6"]
    context = tl.Context({"referenced_places": {"allow": [str(private)]}})
    array = tl.open_group(file, context=context).result()["a"]
    assert pickle.loads(pickle.dumps(array)).np[:].tolist() == [3, 4, 5, 6]
    with pytest.raises(ValueError, match="safe mode"):
        tl.open_group(file, context=context, safe=True).result()["a"].np[:]
    assert tl.open_group(write_group(folder, "data"), safe=True).result()["a"].np[0] == 3
    with pytest.raises(ValueError, match="user or a query"):
        tl.Context({"referenced_places": {"allow": ["https://me:secret@host/"]}})


def test_remote_references_open_in_one_request_and_keep_their_credentials(folder, serve):
    site, other = Site(folder.parent, serve), Site(folder.parent, serve)
    store = {"driver": "http", "base_url": f"{site.url}/open/refs.json"}
    store["headers"] = ["Authorization: Bearer token"]

    def read(address, **places):
        write_group(folder, address)
        site.new_requests()
        group = tl.open_group(store, context=tl.Context({"referenced_places": places})).result()
        assert list(group) == ["a"]
        array = group["a"]
        assert site.new_requests() == 1
        return array.np[:].tolist()

    for address in "data", f"{site.url}/open/d%61ta":
        assert read(address) == [3, 4, 5, 6]
        assert site.new_requests() == 1
    climbing = [f"{site.url}/open/{up}private/data" for up in ("../", "%2E%2e/", "..%2F", "..\\")]
    elsewhere = f"{other.url}/open/data"
    for address in (
        *climbing,
        "../private/data",
        f"{site.url}/open2/data",
        folder / "data",
        elsewhere,
    ):
        with pytest.raises(ValueError, match="outside its folder"):
            read(address)
        assert site.new_requests() == other.new_requests() == 0
    assert read(elsewhere, allow=[other.url]) == [3, 4, 5, 6]
    assert ["Authorization" in request.headers for request in other.server.log] == [False]


def test_a_file_that_is_changed_short_or_missing_is_an_error(folder):
    array = tl.open_group(write_group(folder, "data")).result()["a"]
    assert_same_bits(array.np[:], np.arange(3, 7, dtype="u1"))
    shutil.copy(folder.parent / "private/data", folder / "new")
    os.replace(folder / "new", folder / "data")
    with pytest.raises(ValueError, match="has changed"):
        array.np[:]
    (folder / "data").write_bytes(DATA[:6])
    with pytest.raises(ValueError, match="past the end"):
        tl.open_group(folder / "refs.json").result()["a"].np[:]
    (folder / "data").unlink()
    for one in array, tl.open_group(folder / "refs.json").result()["a"]:
        with pytest.raises(FileNotFoundError, match="data"):
            one.np[:]


def generator(key="{{i}}", stop=2):
    return {"version": 1, "gen": [{"key": key, "url": "data", "dimensions": {"i": {"stop": stop}}}]}


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"version": 2, "refs": {}}, "not 1"),
        ({"a": ["data", -1, 2]}, 'reference "a"'),
        ({"a": ["data", 1]}, "offset, size"),
        ({"a": "base64:!"}, "no base64"),
        (generator(stop=10**12), "exceeds the limit"),
        (generator("{{i|upper}}"), "only names"),
        (generator("{{j}}"), "j is not defined"),
        (generator("{{1 // i}}"), "out of range"),
        (generator("{{" + "(" * 99), "too deeply"),
    ],
)
def test_bad_documents(folder, document, words):
    with pytest.raises(Exception, match=rf"refs\.json.*{words}"):
        store_of(folder, document).list().result()
