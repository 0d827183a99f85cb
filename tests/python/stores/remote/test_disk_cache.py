"""The disk cache: what it spares, what it notices, and what may happen to its folder."""

import gzip
import hashlib
import json
import os
import random
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl
from mocks import Reply, Server, ranged
from support import COMMAND, files, python_command, run_python

MIB = 1 << 20


class Files(Server):
    """Serves a folder, with the digest of a file as its ETag. `sent` has the bodies' sizes."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.sent = folder, []

    def headers_for(self, data):
        return {"ETag": f'"{hashlib.sha256(data).hexdigest()[:20]}"'}

    def respond(self, request):
        file = self.folder / request.path.lstrip("/")
        if not file.is_file():
            return Reply(404)
        data = file.read_bytes()
        headers = self.headers_for(data)
        if request.headers.get("If-None-Match", "") == headers.get("ETag"):
            return Reply(304, b"", headers)
        reply = ranged(request, data, headers)
        self.sent.append(len(reply.body))
        return reply

    def reset(self):
        self.log.clear()
        self.sent.clear()

    def data_requests(self):
        return [r.path for r in self.log if not r.path.endswith(("zarr.json", "manifest.ocdbt"))]


@pytest.fixture
def site(tmp_path, serve):
    (tmp_path / "site").mkdir()
    return serve(tmp_path / "site", kind=Files)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def cache(folder, **more):
    return tl.Context({"disk_cache": {"path": str(folder), **more}})


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(1, 60000, shape, "uint16")


def store(place, values, chunk=(64, 100), shard=None):
    layout = tl.ChunkLayout(read_chunk_shape=chunk, write_chunk_shape=shard or chunk)
    options = {"shape": values.shape, "dtype": values.dtype, "chunk_layout": layout}
    array = tl.create(f"file://{place}|zarr3", delete_existing=True, **options).result()
    array.write(values).result()


def publish(site, kind, values):
    """Stores the values in one of several ways, and returns the spec that reads them."""
    root = site.folder
    if kind == "safetensors":
        (root / "m.safetensors").unlink(missing_ok=True)
        tl.save({"w": values, "b": values[0]}, root / "m.safetensors")
        return f"{site.url}/m.safetensors|safetensors:w"
    if kind == "ocdbt":
        store(f"{root}/db/|ocdbt:", values)
        return f"{site.url}/db/|ocdbt:|zarr3"
    store(root / "a", values, shard=(128, 300) if kind == "shards" else None)
    if kind != "zip":
        return f"{site.url}/a/|zarr3"
    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        for name in files(root / "a"):
            archive.write(root / "a" / name, name)
    return f"{site.url}/a.zip|zip:|zarr3"


def segments(folder):
    return sorted(folder.glob("tensorlith-1-*/??/*"))


def room(folder):
    return sum(file.stat().st_blocks * 512 for file in segments(folder))


KINDS = ["chunks", "shards", "safetensors", "zip", "ocdbt"]
PARTS = [np.s_[3:70, 110:190], np.s_[200:], np.s_[:]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_epoch_transfers_nothing(site, folder, kind):
    values = noise(256, 300)
    spec = publish(site, kind, values)
    for epoch in range(2):
        site.reset()
        array = tl.open(spec, context=cache(folder)).result()
        for part in PARTS:
            np.testing.assert_array_equal(array.np[part], values[part])
        assert sum(site.sent) == 0 if epoch else sum(site.sent) >= values.nbytes
    if kind == "ocdbt":
        assert not [path for path in site.data_requests()[3:] if "/d/" in path]


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_shows_by_default(site, folder, kind):
    spec = publish(site, kind, noise(256, 300))
    array = tl.open(spec, context=cache(folder)).result()
    for part in PARTS:
        array.np[part]
    values = noise(256, 300, seed=1)
    publish(site, kind, values)
    if kind == "safetensors":
        with pytest.raises(ValueError, match="changed since it was opened"):
            array.np[PARTS[0]]
        array = tl.open(spec, context=cache(folder)).result()
    for part in PARTS:
        np.testing.assert_array_equal(array.np[part], values[part])


@pytest.mark.parametrize("kind", KINDS)
def test_another_process_reads_without_requests(site, folder, kind):
    values = noise(256, 300)
    spec = publish(site, kind, values)
    source = """
        import sys, tensorlith as tl
        context = tl.Context({"disk_cache": {"path": sys.argv[2]}})
        print(tl.open(sys.argv[1], context=context).result().np[:].sum())"""
    assert run_python(source, spec, folder).stdout == f"{values.sum()}\n"
    array = tl.open(spec, context=cache(folder), recheck_cached_data=False).result()
    site.reset()
    for part in PARTS:
        np.testing.assert_array_equal(array.np[part], values[part])
    # The metadata is rechecked each second. In these two it lies in the one file.
    assert len(site.data_requests()) <= (2 if kind in ("zip", "safetensors") else 0)
    assert not site.sent


def test_staleness_bounds(site, folder):
    old, new = noise(64, 200), noise(64, 200, seed=1)
    spec = publish(site, "chunks", old)

    def opened(bound):
        return tl.open(spec, context=cache(folder), recheck_cached_data=bound).result()

    before = time.time() - 1
    since_open = opened("open")
    since_open.np[:]
    publish(site, "chunks", new)
    for array in since_open, opened(False), opened(before):
        np.testing.assert_array_equal(array.np[:], old)
    for array in opened(time.time()), opened("open"), opened(False):
        np.testing.assert_array_equal(array.np[:], new)


def test_absence_is_cached_and_a_replaced_array_is_not_mixed_up(site, folder):
    values = noise(64, 200)
    values[:, 100:] = 0
    spec = publish(site, "chunks", values)
    for expected in 2, 0:
        array = tl.open(spec, context=cache(folder), recheck_cached_data=False).result()
        site.reset()
        np.testing.assert_array_equal(array.np[:], values)
        assert len(site.data_requests()) == expected
    other = -noise(64, 200, seed=1).astype("int16")
    publish(site, "chunks", other)
    array = tl.open(spec, context=cache(folder), recheck_cached_data=False).result()
    np.testing.assert_array_equal(array.np[:], other)


def test_old_chunks_do_not_pass_for_new_in_the_read_cache(site, folder):
    spec = publish(site, "chunks", noise(64, 100))
    tl.open(spec, context=cache(folder)).result().np[:]
    publish(site, "chunks", new := noise(64, 100, seed=1))
    context = tl.Context({"cache_pool": {"total_bytes_limit": MIB}}, parent=cache(folder))
    recent = tl.open(spec, context=context, recheck_cached_data="open").result()
    tl.open(spec, context=context, recheck_cached_data=False).result().np[:]
    np.testing.assert_array_equal(recent.np[:], new)


def test_own_writes_and_deletions_show(service, folder):
    layout = tl.ChunkLayout(chunk_shape=[32, 100])
    spec = {"driver": "zarr3", "kvstore": service.spec()}
    options = {"context": cache(folder), "recheck_cached_data": False, "chunk_layout": layout}
    values = noise(64, 200)
    array = tl.create(spec, shape=values.shape, dtype="uint16", **options).result()
    assert not array.np[:].any()
    for part, number in (np.s_[:], values.copy()), (np.s_[5:40, 7], 9), (np.s_[:32], 0):
        array[part] = values[part] = number
        np.testing.assert_array_equal(array.np[:], values)
    assert segments(folder)
    array.kvstore.delete_range(tl.KvStore.KeyRange("c/", "c0")).result()
    assert not array.np[:].any()


def test_ranges_of_a_large_value(site, folder):
    data = random.Random(0).randbytes(17 * MIB + 5)
    (site.folder / "v").write_bytes(data)
    site.headers_for = lambda data: {"ETag": '"1"'}
    values = tl.KvStore.open(f"{site.url}/", context=cache(folder)).result()
    spans = [(1, 2), (8191, 8193), (8 * MIB - 9000, 8 * MIB + 70000), (-100, None), (0, 8192)]
    for epoch in range(2):
        site.reset()
        for span in map(lambda span: slice(*span), spans):
            assert values.read("v", byte_range=span).result().value == data[span]
        assert sum(site.sent) <= (0 if epoch else 150_000)
    assert room(folder) < MIB
    assert values["v"] == data
    site.reset()
    assert values["v"] == data
    assert not site.sent


@pytest.mark.parametrize("headers", [{}, {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}])
def test_servers_without_etags(site, folder, headers):
    site.headers_for = lambda data: headers and headers | {"Date": "Tue, 02 Jan 2024 00:00:00 GMT"}
    (site.folder / "v").write_bytes(data := bytes(range(256)) * 100)
    values = tl.KvStore.open(f"{site.url}/", context=cache(folder)).result()
    assert values["v"] == values["v"] == data
    assert site.sent == [len(data), 1 if headers else len(data)]
    assert bool(segments(folder)) == bool(headers)


def test_a_value_that_the_server_holds_compressed(serve, folder):
    data = random.Random(0).randbytes(50_000)
    headers = {"ETag": '"1"', "Content-Encoding": "gzip"}

    def respond(request):
        if request.headers.get("If-None-Match") == '"1"':
            return Reply(304, b"", headers)
        return ranged(request, gzip.compress(data, mtime=0), headers)

    values = tl.KvStore.open(f"{serve(respond).url}/", context=cache(folder)).result()
    assert values["v"] == values["v"] == data
    os.truncate(segments(folder)[0], 20_000)
    assert values.read("v", byte_range=slice(30_000, 30_010)).result().value == data[30_000:30_010]
    assert values["v"] == data


def test_values_that_shrink_empty_and_go(site, folder):
    values = tl.KvStore.open(f"{site.url}/", context=cache(folder)).result()
    for data in b"a" * 30_000, b"b" * 9000, b"", b"c" * 30_000:
        (site.folder / "v").write_bytes(data)
        assert values["v"] == values["v"] == data
        stamp = values.read("v").result().stamp
        assert values.read("v", if_not_equal=stamp.generation).result().state == "unspecified"
    (site.folder / "v").unlink()
    assert "v" not in values
    assert not segments(folder)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "header": lambda data: flip(data, 9),
    "check": lambda data: flip(data, 177),
    "block": lambda data: flip(data, len(data) - 9),
    "zeros": lambda data: data[:176] + bytes(len(data) - 176),
    "version": lambda data: b"TLCACHE2" + data[8:],
}


@pytest.mark.parametrize("damage", [*DAMAGE, "swapped"])
def test_damage_is_mended(site, folder, damage):
    values = noise(256, 300)
    array = tl.open(
        publish(site, "shards", values), context=cache(folder), recheck_cached_data=False
    ).result()
    array.np[:]
    found = segments(folder)
    contents = [file.read_bytes() for file in found]
    for i, file in enumerate(found):
        file.write_bytes(contents[i - 1] if damage == "swapped" else DAMAGE[damage](contents[i]))
    for usage in folder.glob("*/usage"):
        usage.write_bytes(b"nonsense")
    for mended in False, True:
        site.reset()
        np.testing.assert_array_equal(array.np[:], values)
        assert bool(site.data_requests()) != mended


def test_a_folder_that_cannot_be_written(site, folder, tmp_path):
    values = noise(256, 300)
    spec = publish(site, "chunks", values)
    (tmp_path / "file").write_text("mine")
    for path in tmp_path / "file", tmp_path / "file/below":
        np.testing.assert_array_equal(tl.open(spec, context=cache(path)).result().np[:], values)
    assert (tmp_path / "file").read_text() == "mine"
    source = """
        import resource, sys, tensorlith as tl
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        array = tl.open(sys.argv[1], context=tl.Context({"disk_cache": {"path": sys.argv[2]}}))
        print(array.result().np[:].sum(), array.result().np[:].sum())"""
    assert run_python(source, spec, folder).stdout.split() == [str(values.sum())] * 2


def test_a_read_only_cache_serves_what_is_current(site):
    spec = publish(site, "chunks", old := noise(64, 200))
    source = """
        import os, sys, tensorlith as tl
        context = tl.Context({"disk_cache": {"path": sys.argv[2]}})
        tl.open(sys.argv[1]).result()  # Loads the libraries.
        if os.geteuid() == 0:  # Permissions do not bind root.
            os.chown(sys.argv[2], 65534, 65534)
            os.seteuid(65534)
        print(tl.open(sys.argv[1], context=context).result().read().result().sum())"""
    with tempfile.TemporaryDirectory() as folder:
        assert run_python(source, spec, folder).stdout == f"{old.sum()}\n"
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
        before = [file.read_bytes() for file in segments(Path(folder))]
        site.reset()
        assert run_python(source, spec, folder).stdout == f"{old.sum()}\n"
        assert site.sent == [(site.folder / "a/zarr.json").stat().st_size]  # The first open.
        publish(site, "chunks", new := noise(64, 200, seed=1))
        assert run_python(source, spec, folder).stdout == f"{new.sum()}\n"
        assert [file.read_bytes() for file in segments(Path(folder))] == before


def test_the_limit_evicts_the_oldest_and_spares_other_files(site, folder, tmp_path):
    for i in range(40):
        (site.folder / str(i)).write_bytes(bytes([i]) * 100_000)
    values = tl.KvStore.open(f"{site.url}/", context=cache(folder, total_bytes_limit=MIB)).result()
    values["0"]
    (first,) = segments(folder)
    others = [folder / "a", first.parent.parent / "b", first.parent / "c", tmp_path / "target"]
    for other in others:
        other.write_bytes(b"mine")
        os.utime(other, (0, 0))
    (link := first.with_name(first.name[:-1] + "7")).symlink_to(others[-1])
    for i in range(1, 40):
        assert values[str(i)] == bytes([i]) * 100_000
        assert room(folder) <= MIB + 8192
    assert not first.exists()
    site.reset()
    values["39"], values["38"]
    assert not site.sent
    assert [other.read_bytes() for other in [*others, link]] == [b"mine"] * 5


def test_processes_share_a_small_cache(site, folder):
    values = noise(512, 600)
    spec = publish(site, "shards", values)
    np.save(site.folder / "v.npy", values)
    source = """
        import sys, numpy as np, tensorlith as tl
        context = tl.Context({"disk_cache": {"path": sys.argv[2], "total_bytes_limit": 400_000}})
        array, values = tl.open(sys.argv[1], context=context).result(), np.load(sys.argv[3])
        for y, x in np.random.default_rng().integers(0, 450, (40, 2)):
            part = np.s_[y : y + 150, x : x + 150]
            assert (array.np[part] == values[part]).all()"""
    command = python_command(source, spec, folder, site.folder / "v.npy")
    readers = [subprocess.Popen(command) for _ in range(3)]
    assert [reader.wait(120) for reader in readers] == [0] * 3
    assert 0 < room(folder) < values.nbytes


def test_files_are_private_and_hold_no_secrets(site, folder):
    (site.folder / "name").write_bytes(b"value")
    for token in "first-secret", "second-secret":
        spec = {"driver": "http", "base_url": f"{site.url}/?sig={token}"}
        spec["headers"] = [f"Authorization: Bearer {token}"]
        assert tl.KvStore.open(spec, context=cache(folder)).result()["name"] == b"value"
    assert len(segments(folder)) == 2
    for path in folder.rglob("*"):
        assert not path.stat().st_mode & 0o077
        assert path.is_dir() or not any(w in path.read_bytes() for w in (b"secret", b"127.0.0.1"))
    source = """
        import json, sys, tensorlith as tl
        context = tl.Context({"disk_cache": {"path": sys.argv[2]}})
        print(tl.KvStore.open(json.loads(sys.argv[1]), context=context).result()["name"])"""
    site.reset()
    assert run_python(source, json.dumps(spec), folder).stdout == "b'value'\n"
    assert not site.sent


def test_specs_safe_mode_and_the_command(site, folder):
    spec = publish(site, "chunks", noise(64, 200))
    assert "disk_cache" not in str(tl.open(spec).result().spec(retain_context=True).to_json())
    tl.open(spec, context=cache(folder), safe=True).result().np[:]
    assert not folder.exists()
    with pytest.raises(ValueError, match="must be a local folder"):
        cache("s3://bucket/cache")
    for target in "first.zarr", "second.zarr":
        site.reset()
        command = [COMMAND, "copy", spec, folder.parent / target, "--cache", folder]
        subprocess.run(command, check=True, capture_output=True)
        np.testing.assert_array_equal(
            tl.open(folder.parent / target).result().np[:], noise(64, 200)
        )
    assert not site.sent
