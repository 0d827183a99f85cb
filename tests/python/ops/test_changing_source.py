"""A job gives one version of a source that changes while it runs, or fails."""

import collections
import contextlib
import functools
import hashlib
import json
import os
import re
import threading
import time
from email.utils import formatdate

import numpy as np
import pytest
import tensorlith as tl
import tifffile
from copies import copy, step
from mocks import Reply, ranged
from support import create, ramp

CHANGED = "ABORTED.*source changed while it was being read"
DATA = ramp(24, 8)


def once(action):
    """Runs the action on the first call. Other threads wait until it is done."""
    lock, done = threading.Lock(), []

    def run():
        with lock:
            if not done:
                done.append(action())

    run.done = done
    return run


def on_request(proxy, wanted, action):
    """Has the proxy run the action after the server has answered the first wanted request."""
    action = once(action)

    def intercept(request, forward):
        reply = forward()
        if wanted(request):
            action()
        return reply

    proxy.intercept = intercept
    return action


def is_chunk_upload(request):
    return request.method == "POST" and re.search(r"/c[./]\d", request.query.get("name", ""))


def is_chunk_download(request):
    return request.method == "GET" and "/c/" in request.path and not is_probe(request)


def is_probe(request):
    return request.headers["Range"] == "bytes=0-0"


def website(folder, before=lambda request: None, validator=True):
    def respond(request):
        file = folder / request.path.lstrip("/")
        data = file.read_bytes() if file.is_file() else None
        before(request)
        if data is None:
            return Reply(404)
        tag = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"'} if validator else {}
        return ranged(request, data, tag)

    return respond


def array_at(store, values=DATA):
    layout = tl.ChunkLayout(chunk_shape=[1, 8])
    spec = {"driver": "zarr3", "kvstore": store}
    array = tl.create(spec, shape=[24, 8], dtype="uint16", chunk_layout=layout).result()
    array[:20] = values[:20]
    return array


def replace(array):
    spec = array.spec(retain_context=True)
    tl.open(spec, create=True, delete_existing=True).result()[...] = 9


CHANGES = {
    "written": lambda a: a[:20].write(9).result(),
    "chunk added": lambda a: a[22].write(9).result(),
    "chunk deleted": lambda a: a[3].write(0).result(),
    "appended": lambda a: a.append(ramp(1, 8)).result(),
    "shrunk": lambda a: a.resize(exclusive_max=[10, 8]).result(),
    "replaced": replace,
}
only_gcs = pytest.mark.parametrize("service", ["gcs"], indirect=True)


@only_gcs
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("options", [{"codec": "keep"}, {"chunks": 8}], ids=["moved", "decoded"])
def test_a_copy_of_local_files_publishes_nothing(tmp_path, service, proxy, change, options):
    source = array_at(f"file://{tmp_path}/a/")
    on_request(proxy, is_chunk_upload, lambda: CHANGES[change](source))
    target = {"driver": "zarr3", "kvstore": service.spec(proxy)}
    with pytest.raises(ValueError, match=CHANGED):
        copy(tmp_path / "a", target, **options)
    with pytest.raises(ValueError, match="NOT_FOUND"):
        tl.open(target).result()
    copy(tmp_path / "a", target, **options)
    now = tl.open(tmp_path / "a").result().np[...]
    np.testing.assert_array_equal(tl.open(target).result(), now)


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_copy_whose_source_changed_can_be_run_again(tmp_path, serve, is_taken):
    source = array_at(f"file://{tmp_path}/a/")
    change = once(lambda: source[:20].write(9).result())
    server = serve(website(tmp_path, lambda request: is_chunk_download(request) and change()))
    spec = {"driver": "zarr3", "kvstore": f"{server.url}/a/"}
    with pytest.raises(ValueError, match=CHANGED):
        copy(spec, tmp_path / "b", chunks=8)
    if is_taken:
        create(tmp_path / "b", [1], [1])[...] = 5
        with pytest.raises(ValueError, match="already an array"):
            copy(spec, tmp_path / "b", chunks=8)
        assert tl.open(tmp_path / "b").result().np[0] == 5
    else:
        copy(spec, tmp_path / "b", chunks=8)
        np.testing.assert_array_equal(tl.open(tmp_path / "b").result(), source.np[...])
        assert sorted(os.listdir(tmp_path / "b")) == ["c", "zarr.json"]


JOBS = {
    "zarr": lambda source, out: copy(source, out / "b.zarr", chunks=8),
    "npy": lambda source, out: copy(source, out / "b.npy"),
    "safetensors": lambda source, out: copy(source, out / "b.safetensors"),
    "zip": lambda source, out: copy(source, out / "b.zip"),
    "pyramid": lambda source, out: tl.pyramid(source, out / "b.zarr", axes="yx"),
    "diff": lambda source, out: tl.diff(tl.array(DATA), source),
    "verify": lambda source, out: tl.verify(source, record=True, manifest=out / "sums"),
}


@only_gcs
@pytest.mark.parametrize("job", JOBS)
def test_every_job_notices_a_write_to_a_bucket(tmp_path, service, proxy, job):
    source = array_at(service.spec())
    lock, values = threading.Lock(), [8, 9]

    def intercept(request, forward):
        """The first download of a stored chunk sees neither the first version nor the last."""
        is_absent = re.search(r"/c/2\d/", request.path)
        with lock:
            if is_absent or not (values and is_chunk_download(request)):
                return forward()
            source[:20] = values.pop()
            reply = forward()
            source[:20] = values.pop()
            return reply

    proxy.intercept = intercept
    with pytest.raises(ValueError, match=CHANGED):
        JOBS[job]({"driver": "zarr3", "kvstore": service.spec(proxy)}, tmp_path)
    assert not [p for p in tmp_path.glob("*") if p.is_file() or (p / "zarr.json").exists()]


@only_gcs
@pytest.mark.parametrize("job", ["zarr", "verify"])
def test_a_chunk_that_comes_after_the_listing(tmp_path, service, proxy, job):
    source = array_at(service.spec())
    on_request(proxy, is_chunk_download, lambda: CHANGES["chunk added"](source))
    with pytest.raises(ValueError, match=CHANGED):
        JOBS[job]({"driver": "zarr3", "kvstore": service.spec(proxy)}, tmp_path)


@pytest.mark.parametrize("job", ["npy", "diff", "verify"])
def test_one_listing_validates_all_chunks_of_a_bucket(tmp_path, service, proxy, job):
    array_at(service.spec())
    JOBS[job]({"driver": "zarr3", "kvstore": service.spec(proxy)}, tmp_path)
    paths = [request.path for request in proxy.log if "/c/" in request.path]
    assert 20 <= len(paths) == len(set(paths))


@pytest.mark.parametrize(("chunks", "is_view"), [(4, False), (24, False), (24, True)])
def test_a_copy_asks_a_bucket_for_each_chunk_once(tmp_path, service, proxy, chunks, is_view):
    layout = tl.ChunkLayout(chunk_shape=[24 // chunks, 8])
    spec = {"driver": "zarr3", "kvstore": service.spec()}
    tl.create(spec, shape=[24, 8], dtype="uint16", chunk_layout=layout).result()[...] = DATA
    spec["kvstore"] = service.spec(proxy)
    copy({"driver": "cast", "dtype": "int32", "base": spec} if is_view else spec, tmp_path / "b")
    assert sum("/c/" in request.path for request in proxy.log) == chunks
    np.testing.assert_array_equal(tl.open(tmp_path / "b").result(), DATA)


@only_gcs
@pytest.mark.parametrize("changes", [False, True])
def test_a_listing_may_spell_versions_in_its_own_way(tmp_path, service, proxy, changes):
    source = array_at(service.spec())
    change = once(lambda: changes and source[:20].write(9).result())

    def intercept(request, forward):
        reply = forward()
        if request.path.endswith("/o"):
            listing = json.loads(reply.body)
            for item in listing.get("items", []):
                item["generation"] = f"7{item['generation']}"
            return Reply(200, listing)
        if is_chunk_download(request):
            change()
        return reply

    proxy.intercept = intercept
    with pytest.raises(ValueError, match=CHANGED) if changes else contextlib.nullcontext():
        copy({"driver": "zarr3", "kvstore": service.spec(proxy)}, tmp_path / "b")
        np.testing.assert_array_equal(tl.open(tmp_path / "b").result(), source.np[...])


@pytest.mark.parametrize("validator", [True, False], ids=["etag", "no etag"])
def test_on_a_web_server(tmp_path, serve, validator):
    source = array_at(f"file://{tmp_path}/a/")
    change = once(lambda: source[0].write(9).result())
    quiet = serve(website(tmp_path, validator=validator))
    copy(f"{quiet.url}/a", tmp_path / "quiet.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "quiet.npy"), source.read().result())
    busy = serve(website(tmp_path, lambda r: r.path == "/a/c/0/0" and change(), validator))
    with pytest.raises(ValueError, match=f"{CHANGED}.*a/c/0/0"):
        copy(f"{busy.url}/a", tmp_path / "busy.npy")


@pytest.mark.parametrize("name", ["folder", "one.safetensors", "sharded.safetensors"])
def test_a_checkpoint_loads_from_a_server_that_names_no_versions(tmp_path, serve, name):
    tree = {"a": DATA, "b": DATA + 1}
    options = {"max_shard_size": DATA.nbytes} if "sharded" in name else {}
    tl.save(tree, tmp_path / name, **options)
    server = serve(website(tmp_path, validator=False))
    np.testing.assert_equal(tl.load(f"{server.url}/{name}"), tree)


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.zip", "a.safetensors"])
def test_a_file_is_read_from_a_server_that_names_no_versions(tmp_path, serve, name):
    if name == "a.tif":
        tifffile.imwrite(tmp_path / name, DATA)
    elif name == "a.safetensors":
        tl.save({"x": DATA}, tmp_path / name)
    else:
        tl.copy(tl.array(DATA), tmp_path / name)
    url = f"{serve(website(tmp_path, validator=False)).url}/{name}"
    array = tl.open(f"{url}|safetensors:x" if name == "a.safetensors" else url).result()
    np.testing.assert_array_equal(array[3].read().result().squeeze(), DATA[3])
    np.testing.assert_array_equal(array.read().result().squeeze(), DATA)


def dated_website(folder, before=lambda request: None):
    """The files that are there now are an hour old."""
    for file in folder.rglob("*"):
        os.utime(file, (time.time() - 3600,) * 2)
    plain = website(folder)

    def respond(request):
        file, reply = folder / request.path.lstrip("/"), before(request) or plain(request)
        if reply.status < 300:
            reply.headers["Last-Modified"] = formatdate(file.stat().st_mtime, usegmt=True)
            reply.headers["Date"] = formatdate(usegmt=True)
        return reply

    return respond


def chunk_requests(server):
    return collections.Counter(request.path for request in server.log if "/c/" in request.path)


@pytest.mark.parametrize("name", ["b", "b.zip", "b.npy"])
@pytest.mark.parametrize("options", [{}, {"dtype": "u4", "overwrite": True}], ids=str)
def test_a_web_server_is_asked_once_for_each_chunk(tmp_path, serve, name, options):
    source = array_at(f"file://{tmp_path}/a/")
    source[...] = DATA
    server = serve(dated_website(tmp_path))
    copy(f"{server.url}/a", tmp_path / name, **options)
    assert chunk_requests(server) == {f"/a/c/{row}/0": 1 for row in range(24)}
    np.testing.assert_array_equal(tl.open(tmp_path / name).result(), source)


def test_a_web_server_that_gives_no_times_is_asked_twice(tmp_path, serve):
    array_at(f"file://{tmp_path}/a/")
    server = serve(website(tmp_path))
    copy(f"{server.url}/a", tmp_path / "b")
    assert chunk_requests(server) == {f"/a/c/{row}/0": 2 for row in range(24)}


def test_a_bucket_that_may_not_be_listed_is_asked_once_for_each_chunk(tmp_path, serve):
    source = array_at(f"file://{tmp_path}/box/a/")
    source[...] = DATA
    server = serve(dated_website(tmp_path, lambda r: Reply(403) if "comp" in r.query else None))
    store = {"driver": "azure", "container": "box", "endpoint": server.url, "path": "a/"}
    copy({"driver": "zarr3", "kvstore": store}, tmp_path / "b")
    asked = chunk_requests(server)
    assert asked == {f"/box/a/c/{row}/0": 1 for row in range(24)}
    np.testing.assert_array_equal(tl.open(tmp_path / "b").result(), source)


@pytest.mark.parametrize("value", [9, 0], ids=["newer", "deleted"])
def test_a_chunk_of_no_proven_age_has_the_others_checked(tmp_path, serve, value):
    source, first_was_read = array_at(f"file://{tmp_path}/a/"), threading.Event()
    source[...] = DATA
    change, dated = once(lambda: source[:20].write(value).result()), dated_website(tmp_path)

    def respond(request):
        if request.path == "/a/c/19/0" and first_was_read.wait(60):
            change()
        reply = dated(request)
        if request.path == "/a/c/0/0":
            first_was_read.set()
        return reply

    with pytest.raises(ValueError, match=CHANGED):
        copy(f"{serve(respond).url}/a", tmp_path / "b")


@pytest.fixture
def stopped_download(tmp_path, serve):
    """A copy from a web server can fail at the last of 600 chunks. The first is absent."""
    source, is_broken = create(tmp_path / "a", [600, 8], [1, 8]), threading.Event()
    source[1:] = ramp(599, 8) + 1

    def refuse(request):
        is_last = request.path == "/a/c/599/0" and is_chunk_download(request)
        return Reply(403) if is_broken.is_set() and is_last else None

    server = serve(dated_website(tmp_path, refuse))

    def stop(run=copy):
        is_broken.set()
        with pytest.raises(ValueError, match="HTTP 403"):
            run(f"{server.url}/a", tmp_path / "b")
        is_broken.clear()
        server.log.clear()

    return source, server, stop


@pytest.mark.parametrize("history", ["stopped twice", "scanned", "finished in steps"])
def test_a_copy_from_a_web_server_resumes(tmp_path, stopped_download, history):
    source, server, stop = stopped_download
    if history == "scanned":
        step("begin", f"{server.url}/a", tmp_path / "b")
    stop()
    if history == "stopped twice":
        stop()
    finish = functools.partial(step, "finish") if history == "finished in steps" else copy
    assert finish(f"{server.url}/a", tmp_path / "b")["bytes_resumed"] > 300 * 16
    assert sum(map(bool, map(is_chunk_download, server.log))) < 300
    np.testing.assert_array_equal(tl.open(tmp_path / "b").result(), source)
    assert sorted(os.listdir(tmp_path / "b")) == ["c", "zarr.json"]


@pytest.mark.parametrize(
    ("row", "value"), [(0, 9), (1, 9), (1, 0)], ids=["added", "written", "deleted"]
)
def test_it_does_not_if_a_chunk_that_it_has_read_is_another(tmp_path, stopped_download, row, value):
    source, server, stop = stopped_download
    stop()
    source[row] = value
    with pytest.raises(ValueError, match="its source had other chunks"):
        copy(f"{server.url}/a", tmp_path / "b")
    assert copy(f"{server.url}/a", tmp_path / "b", overwrite=True)["bytes_resumed"] == 0
    np.testing.assert_array_equal(tl.open(tmp_path / "b").result(), source)


def test_a_finishing_step_keeps_the_log(tmp_path, stopped_download):
    source, server, stop = stopped_download
    stop()
    stop(functools.partial(step, "finish"))
    source[1] = 9
    with pytest.raises(ValueError, match="its source had other chunks"):
        copy(f"{server.url}/a", tmp_path / "b")


@pytest.mark.parametrize("text", [None, '[["c/0/0", -1, 0]]', "[3]"])
def test_it_does_not_without_its_log(tmp_path, stopped_download, text):
    _, server, stop = stopped_download
    stop()
    (log,) = (tmp_path / "b").glob(".*/read-*-0")
    log.write_text(text) if text else log.unlink()
    with pytest.raises(ValueError, match=f"DATA_LOSS.*{log.name}"):
        copy(f"{server.url}/a", tmp_path / "b")


def test_an_etag_that_depends_on_the_request_is_no_change(tmp_path, serve):
    """Apache adds a suffix when it compresses, which it does not do for a range."""
    create(tmp_path / "a", [24, 8], [1, 8])[...] = DATA
    plain = website(tmp_path)

    def respond(request):
        reply = plain(request)
        if reply.status == 200:
            reply.headers["ETag"] = reply.headers["ETag"][:-1] + '-gzip"'
        return reply

    url = f"{serve(respond).url}/a"
    copy(url, tmp_path / "b")
    assert tl.diff(url, tmp_path / "b")["equal"]


def test_chunks_that_a_server_holds_only_compressed_are_not_absent(tmp_path, serve):
    create(tmp_path / "a", [24, 8], [1, 8])[...] = DATA
    plain = website(tmp_path)

    def respond(request):
        hidden = "/c/" in request.path and "gzip" not in request.headers["Accept-Encoding"]
        return Reply(404) if hidden else plain(request)

    copy(f"{serve(respond).url}/a", tmp_path / "b")
    np.testing.assert_array_equal(tl.open(tmp_path / "b").result(), DATA)


@only_gcs
def test_a_change_outside_the_selection_does_no_harm(tmp_path, service, proxy):
    source = create(tmp_path / "a", [60, 8], [1, 8])
    source[:30] = ramp(30, 8)
    change = on_request(proxy, is_chunk_upload, lambda: source[24:].write(9).result())
    target = {"driver": "zarr3", "kvstore": service.spec(proxy)}
    copy(tmp_path / "a", target, select=":24")
    assert change.done
    np.testing.assert_array_equal(tl.open(target).result(), DATA)


def as_group(folder):
    group = tl.open_group(folder / "g", create=True).result()
    create(folder / "g/x", [24, 8], [1, 8])[...] = DATA
    return folder / "g", lambda: group.create_array("y", shape=[1], dtype="uint8")


def with_attributes(folder):
    create(folder / "a", [24, 8], [1, 8])[...] = DATA
    copy(folder / "a", folder / "v2", format="zarr2")
    return folder / "v2", lambda: (folder / "v2/.zattrs").write_text('{"scale": 2}')


def as_checkpoint(name, **options):
    def make(folder):
        tl.save({"v": DATA, "w": DATA.copy()}, folder / name, **options)
        root = folder / (f"{name}.index.json" if options else name)
        return root, lambda: tl.save({"v": DATA + 1, "w": DATA + 1}, folder / name, **options)

    return make


def as_file_changed_in_place(folder):
    np.save(folder / "a.npy", DATA)
    os.utime(folder / "a.npy", (0, 0))

    def change():
        with (folder / "a.npy").open("r+b") as file:
            file.seek(-2, os.SEEK_END)
            file.write(b"\0\0")

    return folder / "a.npy", change


def as_archive(folder):
    copy(tl.array(DATA), folder / "a.zip", chunks="1,8")
    return folder / "a.zip", lambda: copy(tl.array(DATA + 1), folder / "a.zip", overwrite=True)


def as_view(folder):
    halves = [create(folder / name, [24, 8], [1, 8]) for name in "ab"]
    for half in halves:
        half[...] = DATA
    return tl.concat(halves, 0).astype("int32"), lambda: halves[1][0].write(9).result()


@only_gcs
@pytest.mark.parametrize(
    "make",
    [
        as_group,
        with_attributes,
        pytest.param(as_checkpoint("m"), id="zarr"),
        pytest.param(as_checkpoint("m.safetensors"), id="safetensors"),
        pytest.param(as_checkpoint("m.safetensors", max_shard_size=400), id="sharded"),
        as_file_changed_in_place,
        as_archive,
        as_view,
    ],
)
def test_every_kind_of_source(tmp_path, service, proxy, make):
    source, change = make(tmp_path)
    on_request(proxy, is_chunk_upload, change)
    with pytest.raises(ValueError, match=CHANGED):
        copy(source, {"driver": "zarr3", "kvstore": service.spec(proxy)}, chunks="48,8")


@only_gcs
def test_a_database_is_read_at_one_version(tmp_path, service, proxy):
    store = {"driver": "ocdbt", "base": f"file://{tmp_path}/db/"}
    source = array_at(store)
    before = source.read().result()
    change = on_request(proxy, is_chunk_upload, lambda: replace(source))
    target = {"driver": "zarr3", "kvstore": service.spec(proxy)}
    copy({"driver": "zarr3", "kvstore": store}, target, memory="1M")
    assert change.done
    np.testing.assert_array_equal(tl.open(target).result(), before)


@pytest.mark.parametrize("on_web", [False, True], ids=["files", "web"])
@pytest.mark.parametrize("is_view", [False, True], ids=["array", "view"])
def test_parts_are_not_joined_across_versions(tmp_path, serve, on_web, is_view):
    array = create(tmp_path / "a", [24, 8], [1, 8])
    array[...] = DATA
    root = serve(website(tmp_path)).url if on_web else f"file://{tmp_path}"
    source = {"driver": "zarr3", "kvstore": f"{root}/a/"}
    if is_view:
        source = {"driver": "cast", "dtype": "int32", "base": source}
    part = step("begin", source, tmp_path / "b")["parts"][0]
    step("part", source, tmp_path / "b", part=part)
    assert step("begin", source, tmp_path / "b")["resumed"]
    array[...] = 9
    with pytest.raises(ValueError, match="other chunks"):
        step("finish", source, tmp_path / "b")


@only_gcs
def test_load_starts_again_if_a_tensor_is_written_in_place(service, proxy):
    tl.save({"w": DATA, "v": DATA.copy()}, service.spec())
    specs = [{"driver": "zarr3", "kvstore": service.spec(), "path": name} for name in "vw"]
    tensors = [tl.open(spec).result() for spec in specs]
    change = once(lambda: [tensor.write(9).result() for tensor in tensors])

    def intercept(request, forward):
        if request.path.endswith("w/c.0.0"):
            assert first.wait(60)
            change()
        reply = forward()
        if request.path.endswith("v/c.0.0"):
            first.set()
        return reply

    first = threading.Event()
    proxy.intercept = intercept
    loaded = tl.load(service.spec(proxy))
    assert (loaded["v"] == 9).all()
    assert (loaded["w"] == 9).all()
