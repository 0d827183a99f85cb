"""Copies that are interrupted, or spread over processes."""

import json
import shutil
import struct
import subprocess
import threading

import numpy as np
import pytest
import tensorlith as tl
import zarr
from copies import WORK, contents, copy, stage_of, step
from mocks import Proxy
from support import COMMAND, assert_same_bits, create, files, hold, ramp


class Stalling(Proxy):
    """Lets `allowed` chunks be written, and holds the rest."""

    def __init__(self, host, allowed):
        self.allowed, self.written, self.lock = allowed, [], threading.Lock()
        self.full, self.release = threading.Event(), threading.Event()
        super().__init__(host)

    def respond(self, request):
        name = request.query.get("name", request.path)
        if request.method in ("PUT", "POST") and "/c/" in name:
            with self.lock:
                admitted = len(self.written) < self.allowed
                self.written += [name] * admitted
            if not admitted:
                self.full.set()
                self.release.wait(60)
                return None
        return super().respond(request)


@pytest.mark.parametrize("service", ["gcs"], indirect=True)
def test_a_killed_copy_resumes_without_redoing_finished_work(tmp_path, service, serve):
    create(tmp_path / "a", [400, 8], [1, 8])[...] = ramp(400, 8)
    server = serve(service.host, 300, kind=Stalling)
    target = {"driver": "zarr3", "kvstore": service.spec(server)}
    with subprocess.Popen([COMMAND, "copy", tmp_path / "a", json.dumps(target)]) as process:
        assert server.full.wait(60)
        process.kill()
    server.release.set()
    with pytest.raises(ValueError, match="NOT_FOUND"):
        tl.open(target).result()

    again = serve(service.host, 400, kind=Stalling)
    target["kvstore"] = service.spec(again)
    report = copy(tmp_path / "a", target)
    assert len(again.written) == 400 - report["bytes_resumed"] // 16 < 400
    assert len(tl.KvStore.open(target["kvstore"]).result().list().result()) == 401
    assert tl.diff(tmp_path / "a", target)["equal"]


@pytest.fixture
def stopped(tmp_path):
    """A copy from `a` to `b` that has stopped at the last chunk, whose file was in the way."""
    create(tmp_path / "a", [64, 8], [1, 8])[...] = ramp(64, 8)
    (tmp_path / "a/c/5/0").unlink()
    step("begin", tmp_path / "a", tmp_path / "b")
    (stage_of(tmp_path / "b") / "c/63/0/x").mkdir(parents=True)
    with pytest.raises(ValueError, match="c/63/0"):
        copy(tmp_path / "a", tmp_path / "b")
    shutil.rmtree(stage_of(tmp_path / "b") / "c/63")
    return tmp_path / "a", tmp_path / "b"


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_same_copy_resumes(stopped, overwrite):
    source, target = stopped
    (stage_of(target) / "c/0/.0123456789abcdef.__lock").write_text("left by a killed process")
    kept = (stage_of(target) / "c/0/0").stat()
    report = copy(f"{source}/../a", target, chunks="1,8", memory="1G", overwrite=overwrite)
    assert report["bytes_resumed"] >= 50 * 16
    assert (target / "c/0/0").stat() == kept
    assert_same_bits(zarr.load(target), zarr.load(source))
    assert files(target) == files(source)
    assert not (target / WORK).exists()


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (lambda a: a[0, 0].write(9).result(), {}, "other chunks"),
        (lambda a: a[1].write(0).result(), {}, "other chunks"),
        (lambda a: a[5].write(1).result(), {}, "other chunks"),
        (lambda a: a.resize(exclusive_max=[60, 8]).result(), {}, "other metadata"),
        (lambda a: None, {"chunks": 4}, "other options"),
        (lambda a: None, {"select": "::-1"}, "other options"),
        (lambda a: None, {"format": "n5"}, "other options"),
    ],
)
def test_another_copy_does_not(tmp_path, stopped, change, options, reason):
    source, target = stopped
    change(tl.open(source).result())
    before = contents(target)
    with pytest.raises(ValueError, match=f"FAILED_PRECONDITION.*{reason}"):
        copy(source, target, **options)
    assert contents(target) == before
    assert not copy(source, target, overwrite=True, **options)["resumed"]
    copy(source, tmp_path / "fresh", **options)
    assert contents(target) == contents(tmp_path / "fresh")


def digest(seed, data):
    value = seed ^ 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    value = (value ^ value >> 31) * 0x9E3779B97F4A7C15 % 2**64
    return value ^ value >> 29


@pytest.mark.parametrize(("select", "rows"), [(":", 64), (":20", 20), (":4", 4)])
def test_the_stored_fingerprint_of_a_source_keeps_its_meaning(tmp_path, select, rows):
    """A copy that an earlier release began is resumed only if this number is the same."""
    create(tmp_path / "a", [64, 8], [1, 8])[...] = ramp(64, 8)
    step("begin", tmp_path / "a", tmp_path / "b", select=select)
    total = 0
    for key in (f"c/{row}/0" for row in range(rows)):
        status = (tmp_path / "a" / key).stat()
        version = struct.pack("=2Q", status.st_ino, status.st_mtime_ns)
        total += digest(digest(status.st_size, key.encode()), version)
    work = json.loads((tmp_path / "b" / WORK / "claim.json").read_text())["work"]
    assert work["items"][0]["chunks"] == f"{total % 2**64:016x}"


def test_a_copy_that_began_with_the_first_defaults_ends_with_them(tmp_path):
    source, target, values = tmp_path / "a.npy", tmp_path / "b", ramp(30, 500, 201).astype("u2")
    np.save(source, values)
    first = {"chunks": [30, 186, 186], "codec": "zstd"}
    step("part", source, target, part=step("begin", source, target, **first)["parts"][0], **first)
    with pytest.raises(ValueError, match="other options"):
        copy(source, target)
    claim = json.loads((target / WORK / "claim.json").read_text())
    del claim["work"]["defaults"]
    (target / WORK / "claim.json").write_text(json.dumps(claim))
    with pytest.raises(ValueError, match="other options"):
        copy(source, target, codec="gzip")
    assert copy(source, target)["bytes_resumed"] > 0
    assert_same_bits(zarr.load(target), values)
    assert zarr.open(target).chunks == tuple(first["chunks"])


def test_chunks_that_were_deleted_meanwhile_are_copied_again(stopped):
    source, target = stopped
    shutil.rmtree(stage_of(target) / "c")
    (part, *_) = parts = step("begin", source, target)["parts"]
    assert len(parts) == 63
    step("part", source, target, part=part)
    assert copy(source, target)["bytes_resumed"] == 16
    assert_same_bits(zarr.load(target), zarr.load(source))


@pytest.mark.parametrize("options", [{"codec": "keep"}, {}], ids=["moved", "decoded"])
@pytest.mark.parametrize("state", ["intact", "lost one", "lost one, and has no count"])
def test_so_is_a_single_one_but_not_one_of_fill_values(tmp_path, options, state):
    source, target, values = tmp_path / "a", tmp_path / "b", ramp(64, 8)
    values[10:20] = 0
    zarr.create_array(source, data=values, chunks=(1, 8), config={"write_empty_chunks": True})
    step("begin", source, target, **options)
    (stage_of(target) / "c/63/0/x").mkdir(parents=True)
    with pytest.raises(ValueError, match="c/63/0"):
        copy(source, target, **options)
    shutil.rmtree(stage_of(target) / "c/63")
    (record,) = (target / WORK).glob("done-*")
    *ranges, _ = json.loads(record.read_text())
    done = {block for first, end in ranges for block in range(first, end)}
    if state != "intact":
        (stage_of(target) / "c/3/0").unlink()
        done -= {3} if options else {3, *range(10, 20)}
    if "no count" in state:
        record.write_text(json.dumps(ranges))
    assert copy(source, target, **options)["bytes_resumed"] == 16 * len(done)
    assert_same_bits(zarr.load(target), values)


@pytest.mark.parametrize("lost", [False, True])
def test_so_is_one_that_a_part_stored(tmp_path, lost):
    source, target, values = tmp_path / "a.npy", tmp_path / "b.zarr", ramp(8, 8)
    values[5] = 0
    np.save(source, values)
    for part in step("begin", source, target, chunks="1,8")["parts"]:
        step("part", source, target, chunks="1,8", part=part)
    if lost:
        (stage_of(target) / "c/3/0").unlink()
    assert bool(step("finish", source, target, chunks="1,8")["bytes_converted"]) == lost
    assert_same_bits(zarr.load(target), values)


def test_so_is_a_member_that_was_rechunked(tmp_path):
    data = ramp(128, 96, 128)
    zarr.create_group(tmp_path / "a")
    create(tmp_path / "a/x", data.shape, [1, 96, 128], ["zstd"])[...] = data
    zarr.create_group(tmp_path / "b")
    (tmp_path / "b/x/zarr.json/obstacle").mkdir(parents=True)
    options = {"chunks": "-1,8,8", "memory": "2M"}
    with pytest.raises(ValueError, match=r"zarr\.json"):
        copy(tmp_path / "a", tmp_path / "b", overwrite=True, **options)
    assert (tmp_path / "b/x/c/0/11/15").exists()
    shutil.rmtree(tmp_path / "b/x")
    assert copy(tmp_path / "a", tmp_path / "b", **options)["resumed"]
    assert_same_bits(tl.open(tmp_path / "b/x").result().np[...], data)


def test_a_newer_state_is_left_alone(stopped):
    source, target = stopped
    (target / WORK / "claim.json").write_text('{"version": 3}')
    with pytest.raises(ValueError, match="newer tensorlith"):
        copy(source, target, overwrite=True)


def test_an_array_made_meanwhile_is_not_taken_for_the_copy(stopped):
    source, target = stopped
    create(target, [64, 8], [1, 8])
    with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*already an array"):
        copy(source, target)


@pytest.mark.parametrize("lose_temporary", [False, True])
def test_rechunking_resumes_from_its_temporary_files(tmp_path, lose_temporary):
    data = ramp(128, 96, 128)
    create(tmp_path / "a", data.shape, [1, 96, 128], ["zstd"])[...] = data
    create(tmp_path / "b", [1], [1])
    options = {"chunks": "-1,8,8", "memory": "2M", "temporary": tmp_path / "t", "overwrite": True}
    (tmp_path / "t").write_text("no folder")
    with pytest.raises((ValueError, OSError)):
        copy(tmp_path / "a", tmp_path / "b", **options)
    (tmp_path / "t").unlink()
    (stage_of(tmp_path / "b") / "c/0/11/15/x").mkdir(parents=True)
    with pytest.raises(ValueError, match="c/0/11/15"):
        copy(tmp_path / "a", tmp_path / "b", **options)
    shutil.rmtree(stage_of(tmp_path / "b") / "c/0/11/15")
    if lose_temporary:
        shutil.rmtree(tmp_path / "t")
        (tmp_path / "b/zarr.json").unlink()
        with pytest.raises(ValueError, match="temporary files are gone"):
            copy(tmp_path / "a", tmp_path / "b", **options | {"overwrite": False})
    report = copy(tmp_path / "a", tmp_path / "b", **options)
    assert (report["bytes_resumed"] > data.nbytes / 2) != lose_temporary
    assert_same_bits(tl.open(tmp_path / "b").result().np[...], data)
    assert not list((tmp_path / "t").iterdir())


@pytest.mark.parametrize("name", ["b.zarr", "b.precomputed"])
@pytest.mark.filterwarnings("ignore::tensorlith.ConversionWarning")
def test_steps(tmp_path, name):
    create(tmp_path / "one", [16, 16, 16], [8, 8, 8])[...] = ramp(16, 16, 16)
    source, target = tmp_path / "a", tmp_path / name
    tl.pyramid(tmp_path / "one", source, levels=2, axes="zyx")
    with pytest.raises(ValueError, match="has been begun"):
        step("finish", source, target, chunks=8)
    begun = step("begin", source, target, chunks=8)
    assert (begun["finished"], len(begun["parts"])) == (False, 9)
    *parts, left = begun["parts"]
    for part in [*parts, parts[0]]:
        step("part", source, target, chunks=8, part=part)
    assert np.any(tl.open(begun["arrays"][0]["spec"]).result().np[...])
    with pytest.raises(ValueError, match="other options"):
        step("part", source, target, chunks=4, part=left)
    with pytest.raises(ValueError, match="not one that"):
        step("part", source, target, chunks=8, part=left | {"shape": [99] * len(left["shape"])})
    assert step("begin", source, target, chunks=8)["parts"] == [left]
    assert step("finish", source, target, chunks=8)["bytes_resumed"] == 16**3 * 2
    for late in {"name": "part", "part": left}, {"name": "finish"}:
        assert step(source=source, target=target, chunks=8, **late)["finished"]
    copy(source, tmp_path / f"whole.{name}", chunks=8)
    assert contents(target) == contents(tmp_path / f"whole.{name}")


def test_opening_an_unfinished_copy_says_so(stopped):
    with pytest.raises(FileNotFoundError, match="unfinished; run that again"):
        tl.open(stopped[1]).result()


@pytest.mark.parametrize("name", ["b.npy", "b.safetensors", "b.zip"])
def test_a_copy_to_one_file_removes_what_a_killed_one_left(tmp_path, name):
    dead, live = (tmp_path / f".0123456789abcde{digit}.__lock" for digit in "01")
    dead.write_text("half a file")
    with live.open("w") as held:
        hold(held)
        copy(tl.array(ramp(4)), tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {name, live.name}
