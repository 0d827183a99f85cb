"""Jobs that meet at one target. tests/c/ops/output_test.c stops them at each change."""

import concurrent.futures
import itertools
import json
import shutil
import subprocess
import tempfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorlith as tl
import tensorlith.dask
import zarr
from copies import WORK, contents, copy, stage_of, step
from mocks import Proxy
from schedulers import through_pickles
from support import COMMAND, assert_same_bits, create, files, python_command, ramp
from trees import bare

pytestmark = pytest.mark.filterwarnings("ignore::tensorlith.ConversionWarning")


def values(version):
    """Each version lacks a chunk that the others have."""
    data = np.full([5, 4], version, "uint16")
    data[version] = 0
    return data


@pytest.fixture
def sources(tmp_path):
    for version in 1, 2, 3:
        create(tmp_path / f"v{version}", [5, 4], [1, 3])[...] = values(version)
    return {version: tmp_path / f"v{version}" for version in (1, 2, 3)}


@pytest.fixture
def pool():
    threads = concurrent.futures.ThreadPoolExecutor()
    yield threads
    threads.shutdown(wait=False)


class Pausing(Proxy):
    """Lets `changes` changes through, and from the next one holds all requests until `go`."""

    def __init__(self, host, changes):
        self.count, self.changes, self.lock = itertools.count(), changes, threading.Lock()
        self.paused, self.go = threading.Event(), threading.Event()
        super().__init__(host)

    def respond(self, request):
        is_change = request.method not in ("GET", "HEAD") and "__lock" not in request.target
        with self.lock:  # So nothing is on its way once it has paused.
            if is_change and next(self.count) == self.changes:
                self.paused.set()
            if not self.paused.is_set():
                return super().respond(request)
        self.go.wait(20)
        return super().respond(request)

    def __exit__(self, *args):
        self.go.set()
        super().__exit__(*args)

    def pause(self, pool, job):
        """Returns the job's future, or None if it has succeeded with fewer changes."""
        future = pool.submit(job)
        while not self.paused.wait(0.005):
            if future.done():
                future.result()
                return None
        return future


def keys_of(kvstore):
    return sorted(key.decode() for key in tl.KvStore.open(kvstore).result().list().result())


def at(service, name, via=None):
    return service.spec(via, path=f"{service.path}{name}/")


def respelled(kvstore):
    """The saves of one process wait for each other if their paths are spelled alike."""
    return kvstore | {"path": kvstore["path"].removesuffix("/")}


def array_at(service, name, via=None):
    return {"driver": "zarr3", "kvstore": at(service, name, via)}


@pytest.mark.parametrize(
    ("service", "replacing", "first_point", "stride"),
    [("gcs", False, 0, 2), ("gcs", True, 0, 6), ("minio", True, 4, 7)],
    indirect=["service"],
)
def test_a_displaced_copy_leaves_a_bucket_alone(
    sources, service, serve, pool, replacing, first_point, stride
):
    copy(sources[3], array_at(service, "expected"))
    outcomes = set()
    for n in itertools.count(first_point, stride):
        if replacing:
            copy(sources[1], array_at(service, n))
        server = serve(service.host, n, kind=Pausing)
        target = array_at(service, n, server)
        first = server.pause(pool, lambda t=target: copy(sources[2], t, overwrite=replacing))
        if not first:
            break
        try:
            copy(sources[3], array_at(service, n), overwrite=True)
            winner = 3
        except ValueError as error:
            assert "cannot interrupt safely" in str(error)
            winner = 2
        finally:
            server.go.set()
        if first.exception():
            assert winner == 3
            assert str(first.exception()).startswith(("ABORTED", "ALREADY_EXISTS"))
        elif n == 0:
            winner = 2  # It had not begun, and came second.
        outcomes.add((winner, bool(first.exception())))
        assert_same_bits(tl.open(array_at(service, n)).result().np[...], values(winner))
        if winner == 3:
            assert keys_of(at(service, n)) == keys_of(at(service, "expected"))
    assert {(3, True), (2, False)} <= outcomes


@pytest.mark.parametrize("service", ["gcs", "minio"], indirect=True)
@pytest.mark.parametrize("lands_after", [2, 5])
def test_late_chunks_do_not_enter_a_running_successor(sources, service, serve, pool, lands_after):
    one, two = serve(service.host, 1, kind=Pausing), serve(service.host, lands_after, kind=Pausing)
    target = array_at(service, "a", one)
    first = one.pause(pool, lambda: copy(sources[2], target))
    target = array_at(service, "a", two)
    second = two.pause(pool, lambda: copy(sources[3], target, overwrite=True))
    one.go.set()
    assert "ABORTED" in str(first.exception())
    two.go.set()
    second.result()
    assert_same_bits(tl.open(array_at(service, "a")).result().np[...], values(3))
    assert not [key for key in keys_of(at(service, "a")) if key.startswith((WORK, "c/3/"))]


@pytest.mark.parametrize("service", ["gcs"], indirect=True)
def test_a_live_job_on_a_bucket_keeps_others_off(sources, service, serve, pool):
    server = serve(service.host, 2, kind=Pausing)
    target = respelled(at(service, "a", server))
    first = server.pause(pool, lambda: tl.save({"w": values(1), "x": values(2)}, target))
    try:
        for job in tl.copy, tl.pyramid, lambda _, place: tl.save({"w": 1}, place["kvstore"]):
            with pytest.raises(ValueError, match=r"ALREADY_EXISTS.*Another (job|save) is writing"):
                job(sources[1], array_at(service, "a"))
    finally:
        server.go.set()
    first.result()
    assert_same_bits(tl.load(at(service, "a"))["x"], values(2))


@pytest.mark.parametrize("service", ["gcs"], indirect=True)
def test_a_displaced_save_does_not_clean_up_after_its_successor(service, serve, pool):
    for n in range(1, 7):
        server = serve(service.host, n, kind=Pausing)
        target = respelled(at(service, n, server))
        first = server.pause(pool, lambda t=target: tl.save({"w": values(1), "x": values(1)}, t))
        tl.KvStore.open(at(service, n)).result().delete_range(tl.KvStore.KeyRange()).result()
        tl.save({"w": values(2)}, at(service, n))
        server.go.set()
        assert "ABORTED" in str(first.exception())
        assert_same_bits(tl.load(at(service, n))["w"], values(2))
        assert keys_of(at(service, n)) == ["w/c.0.0", "w/zarr.json", "zarr.json"]


@pytest.mark.parametrize("service", ["gcs"], indirect=True)
def test_a_killed_save_on_a_bucket_can_be_run_again(service, serve):
    server = serve(service.host, 3, kind=Pausing)
    script = "import json, sys, numpy, tensorlith; tensorlith.save(%s, json.loads(sys.argv[1]))"
    command = python_command(
        script % "{n: numpy.ones(3) for n in 'abc'}", json.dumps(at(service, "m", server))
    )
    with subprocess.Popen(command) as process:
        assert server.paused.wait(60)
        process.kill()
    server.forward = lambda request: None
    server.go.set()
    tl.save({"w": values(2)}, at(service, "m"))
    assert keys_of(at(service, "m")) == ["w/c.0.0", "w/zarr.json", "zarr.json"]


@pytest.mark.parametrize("service", ["gcs"], indirect=True)
def test_fencing_costs_a_fresh_copy_no_request_for_each_chunk(tmp_path, service, proxy):
    create(tmp_path / "a", [200, 8], [1, 8])[...] = ramp(200, 8) + 1
    copy(tmp_path / "a", array_at(service, "a", proxy))
    assert (
        sum("%2Fc%2F" in request.target or "/c/" in request.target for request in proxy.log) == 200
    )


@pytest.mark.parametrize("service", ["gcs"], indirect=True)
@pytest.mark.parametrize("name", ["a.npy", "a.safetensors", "a.zip"])
def test_a_file_that_was_replaced_meanwhile_stays(sources, service, serve, pool, name):
    def file(via=None):
        service.spec(via)
        return f"gs://bucket/{service.path}{name}"

    copy(sources[1], file())
    server = serve(service.host, 0, kind=Pausing)
    target = file(server)
    first = server.pause(pool, lambda: copy(sources[2], target, overwrite=True))
    copy(sources[3], file(), overwrite=True)
    server.go.set()
    assert "ABORTED" in str(first.exception())
    tensor = "|safetensors:data" * name.endswith("tensors")
    assert_same_bits(tl.open(file() + tensor).result().np[...], values(3))


@pytest.mark.parametrize("form", ["{}/t", "{}/db|ocdbt:t/", "memory://t/"])
def test_a_failed_copy_keeps_the_old_array(tmp_path, sources, form):
    target, context = form.format(tmp_path), tl.Context({"file_io_sync": False})
    tl.copy(sources[1], target, context=context)
    tl.open(sources[2]).result()[4] = 300
    with pytest.raises((ValueError, IndexError), match="OUT_OF_RANGE"):
        tl.copy(sources[2], target, dtype="uint8", overwrite=True, context=context)
    assert_same_bits(tl.open(target, context=context).result().np[...], values(1))
    tl.copy(sources[3], target, overwrite=True, context=context)
    made = tl.open(target, context=context).result()
    assert_same_bits(made.np[...], values(3))
    assert len(made.kvstore.list().result()) == 4 * 2 + 1


def test_a_half_published_copy_whose_visible_half_was_deleted(tmp_path, sources):
    target = tmp_path / "t"
    zarr.create_group(target)
    (target / "c/4/1/obstacle").mkdir(parents=True)
    with pytest.raises(ValueError, match="c/4/1"):
        copy(sources[2], target, overwrite=True)
    (ready,) = (target / WORK).glob("ready-*")
    for name in files(ready / "c")[:-1]:  # However far the renaming had come.
        (ready / "c" / name).unlink()
    shutil.rmtree(target / "c")
    copy(sources[2], target, overwrite=True)
    assert_same_bits(zarr.load(target), values(2))


def test_a_stage_is_no_member_of_the_group_that_it_will_replace(tmp_path):
    zarr.create_group(tmp_path / "g").create_array("x", data=ramp(4))
    places = tmp_path / "g", tmp_path / "g.n5"
    copy(*places)
    step("part", *places, overwrite=True, part=step("begin", *places, overwrite=True)["parts"][0])
    assert list(tl.open_group(tmp_path / "g.n5").result()) == ["x"]
    assert tl.diff(*[place / "x" for place in places])["equal"]


def test_a_folder_of_the_target_may_be_on_another_mount(tmp_path, sources):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as far:
        (tmp_path / "t").mkdir()
        (tmp_path / "t/c").symlink_to(far)
        copy(sources[2], tmp_path / "t")
        assert len(files(Path(far))) == 4 * 2
        assert_same_bits(zarr.load(tmp_path / "t"), values(2))


@pytest.mark.parametrize("service", ["gcs"], indirect=True)
def test_a_handle_notices_at_once_that_its_process_overwrote_the_array(sources, service):
    copy(sources[1], array_at(service, "a"))
    old = tl.open(array_at(service, "a")).result()
    copy(sources[2], array_at(service, "a"), dtype="int16", overwrite=True)
    with pytest.raises(ValueError, match="FAILED_PRECONDITION"):
        old.read().result()


def test_a_dask_copy_holds_its_claim_between_tasks(tmp_path, sources):
    def with_rival(overwrite):
        def scheduler(graph, keys, **options):
            done = through_pickles(graph, keys)
            flags = ["--overwrite"] * overwrite
            words = [COMMAND, "copy", sources[3 if overwrite else 2], tmp_path / "t", *flags]
            rival = subprocess.run(words, capture_output=True, text=True)
            assert ("Another job is writing" in rival.stderr) != overwrite
            return done

        shutil.rmtree(tmp_path / "t", ignore_errors=True)
        return tensorlith.dask.copy(sources[2], tmp_path / "t", scheduler=scheduler)

    assert with_rival(overwrite=False)["finished"]
    with pytest.raises(ValueError, match="ABORTED"):
        with_rival(overwrite=True)
    assert_same_bits(zarr.load(tmp_path / "t"), values(3))


def test_a_part_of_a_displaced_copy_writes_nothing(tmp_path, sources):
    old = step("begin", sources[2], tmp_path / "t")
    step("begin", sources[3], tmp_path / "t", overwrite=True)
    before = contents(tmp_path / "t")
    with pytest.raises(ValueError, match="ABORTED"):
        step("part", sources[2], tmp_path / "t", part=old["parts"][0], claim=old["claim"])
    assert contents(tmp_path / "t") == before


def test_a_claim_from_a_host_that_fell_silent_is_taken(tmp_path, sources):
    step("begin", sources[2], tmp_path / "t")
    path = tmp_path / "t" / WORK / "claim.json"
    holder = {"host": "far", "pid": 1, "pid_space": "elsewhere", "time": 1e9}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"holder": holder}))
    assert copy(sources[2], tmp_path / "t")["resumed"]


@pytest.mark.parametrize("form", ["file://{}/t/", "file://{}/db/|ocdbt:t/"])
@pytest.mark.parametrize("resumes", [True, False])
def test_the_unfinished_copy_of_version_1(tmp_path, sources, form, resumes):
    """It has its chunks in place, and its id in the work."""
    target, begun = form.format(tmp_path), tmp_path / "begun"
    for part in step("begin", sources[2], begun)["parts"][:3]:
        step("part", sources[2], begun, part=part)
    store = tl.KvStore.open(target).result()
    claim = json.loads((begun / WORK / "claim.json").read_text())
    for name in files(stage_of(begun)):
        store[name] = (stage_of(begun) / name).read_bytes()
    for record in (begun / WORK).glob("part-*"):
        store[f"{WORK}/{record.name}"] = b""
    metadata = json.loads((sources[2] / "zarr.json").read_text())
    nodes = [{"folder": "", "driver": "zarr3", "metadata": metadata}]
    old = {"version": 1, "nonce": 7, "nodes": nodes, "work": claim["work"] | {"id": claim["id"]}}
    store[f"{WORK}/claim.json"] = json.dumps(old)
    report = copy(sources[2], target) if resumes else copy(sources[1], target, overwrite=True)
    assert bool(report["bytes_resumed"]) == resumes
    assert_same_bits(tl.open(target).result().np[...], values(1 + resumes))
    assert len(keys_of(target)) == 4 * 2 + 1


def test_a_save_and_a_copy_do_not_mix(tmp_path, sources):
    tl.save({"w": values(1)}, tmp_path / "m")
    begun = step("begin", sources[2], tmp_path / "m", overwrite=True, hold=True)
    with pytest.raises(ValueError, match="Another job is writing"):
        tl.save({"w": values(3)}, tmp_path / "m")
    step("release", sources[2], tmp_path / "m", claim=begun["claim"])
    assert stage_of(tmp_path / "m")
    tl.save({"w": values(3)}, tmp_path / "m")
    assert files(tmp_path / "m") == ["w/c.0.0", "w/zarr.json", "zarr.json"]


def save_part(path, part, run):
    piece = tl.Piece(np.full(4, run), (12,), (4 * part,))
    tl.save({"w": piece}, path, staging="step", part=part, parts=3)


@pytest.fixture(params=["file", "ocdbt", "bare"])
def place(request, tmp_path):
    forms = {"file": f"{tmp_path}/m", "ocdbt": f"{tmp_path}|ocdbt:", "bare": bare(tmp_path, "m")}
    return forms[request.param]


def test_a_dead_runs_part_is_not_joined_with_new_ones(place):
    for part in 0, 1:
        save_part(place, part, run=1)
    for part in 0, 2:
        save_part(place, part, run=2)
    with pytest.raises(ValueError, match="Part 1 may be left from an earlier run"):
        tl.finalize(place, "step")
    save_part(place, 1, run=2)
    tl.finalize(place, "step")
    assert tl.load(place)["w"].tolist() == [2] * 12


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_a_whole_second_run_is_published(place, order):
    for part in 0, 1:
        save_part(place, part, run=1)
    for part in order:
        save_part(place, part, run=2)
    tl.finalize(place, "step")
    assert tl.load(place)["w"].tolist() == [2] * 12


@pytest.mark.parametrize("kind", ["file", "bare"])
def test_a_part_that_was_paused_cannot_spoil_its_successor(tmp_path, kind):
    """Its receipt is still pending when the next attempt begins, and its chunk comes last."""
    place = tmp_path / "m" if kind == "file" else bare(tmp_path, "m")
    save_part(place, 0, run=1)
    (receipt,), (chunk,) = tmp_path.rglob("0"), tmp_path.rglob("c.0")
    written, late = json.loads(receipt.read_text()), chunk.read_bytes()
    written["pending"] = written.pop("id")
    receipt.write_text(json.dumps(written))
    for part in range(3):
        save_part(place, part, run=2)
    chunk.write_bytes(late)
    with pytest.raises(ValueError, match="An earlier attempt has overwritten it"):
        tl.finalize(place, "step")
    save_part(place, 0, run=2)
    tl.finalize(place, "step")
    assert tl.load(place)["w"].tolist() == [2] * 12


@pytest.mark.parametrize("kind", ["file", "bare"])
def test_parts_of_version_1_are_finalized(tmp_path, kind):
    """Their receipts have no history, and in place they have no claim."""
    place = tmp_path / "m" if kind == "file" else bare(tmp_path, "m")
    for part in 0, 1:
        save_part(place, part, run=1)
        (receipt,) = tmp_path.rglob(str(part))
        written = json.loads(receipt.read_text())
        del written["saved"]
        receipt.write_text(json.dumps(written))
    shutil.rmtree(tmp_path / "m" / WORK, ignore_errors=True)
    save_part(place, 2, run=1)
    tl.finalize(place, "step")
    assert tl.load(place)["w"].tolist() == [1] * 12


def test_the_stage_of_a_killed_save_of_version_1_is_cleared(tmp_path):
    (tmp_path / ".m.saving.__lock/new/data/w").mkdir(parents=True)
    (tmp_path / ".m.saving.__lock/new/data/w/c.0").write_text("half")
    tl.save({"step": 1}, tmp_path / "m")
    assert files(tmp_path) == ["m/zarr.json"]


@pytest.mark.parametrize("version", [2, 3])
def test_ozx_is_a_zip_archive_of_zarr_3(tmp_path, version):
    zarr.create_group(tmp_path / "g", zarr_format=version).create_array("a", data=ramp(4))
    copy(tmp_path / "g", tmp_path / "p.ozx")
    with zipfile.ZipFile(tmp_path / "p.ozx") as archive:
        assert "zarr.json" in archive.namelist()
    assert tl.diff(tmp_path / "g/a", f"{tmp_path}/p.ozx|zip:a")["equal"]
    assert_same_bits(tl.open_group(tmp_path / "p.ozx").result()["a"].np[...], ramp(4))
