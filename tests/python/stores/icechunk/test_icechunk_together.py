"""Many writers of one repository: Icechunk and tensorlith in turns, and our processes at once."""

import contextlib
import json
import os
import random
import subprocess
import time

import numpy as np
import pytest
import tensorlith as tl
import zarr
from faulty_s3 import Bucket, Gateway
from repositories import Place, icechunk, in_bucket, in_folder, our_keys, soon, their_keys
from services import QUICK, Service
from support import python_command

SEEDS = int(os.environ.get("TENSORLITH_ICECHUNK_SEEDS", "1"))
NAMES = ["a", "g.b", "g/a", "g/c"]
WIDTH = 150  # A chunk of one row is too large to be inline.


class Ours:
    def __init__(self, place, branch):
        self.place, self.branch, self.transaction = place, branch, tl.Transaction()

    def open(self, name, **options):
        spec = {"driver": "zarr3", "kvstore": self.place.spec(f"{name}/", branch=self.branch)}
        return tl.open(spec, transaction=self.transaction, **options).result()

    def create(self, name, shape, chunk):
        layout = tl.ChunkLayout(chunk_shape=chunk)
        self.open(
            name, create=True, delete_existing=True, dtype="int32", shape=shape, chunk_layout=layout
        )

    def resize(self, name, shape):
        self.open(name).resize(exclusive_max=shape).result()

    def delete(self, name):
        self.open(name).kvstore.delete_range(tl.KvStore.KeyRange()).result()

    def commit(self):
        self.transaction.commit_sync()

    def label(self, kind, name):
        getattr(tl.history, kind)(self.place.spec(branch=self.branch), name)

    def delete_label(self, kind, name):
        getattr(tl.history, kind)(self.place.spec(), name, delete=True)


class Theirs:
    def __init__(self, repository, branch):
        self.repository, self.session = repository, repository.writable_session(branch)

    def open(self, name):
        return zarr.open_array(self.session.store, path=name)

    def create(self, name, shape, chunk):
        options = {"dtype": "int32", "compressors": None, "overwrite": True}
        zarr.create_array(self.session.store, name=name, shape=shape, chunks=chunk, **options)

    def resize(self, name, shape):
        self.open(name).resize(shape)

    def delete(self, name):
        zarr.core.sync.sync(self.session.store.delete_dir(name))

    def commit(self):
        self.session.commit("theirs", allow_empty=True)

    def label(self, kind, name):
        getattr(self.repository, f"create_{kind}")(name, self.session.snapshot_id)

    def delete_label(self, kind, name):
        getattr(self.repository, f"delete_{kind}")(name)


def change(rng, writer, arrays):
    """Gives the arrays after one commit. Only rows are resized, and each is whole chunks."""
    arrays = dict(arrays)
    for name in rng.sample(NAMES, rng.randint(1, 2)):
        action = rng.choice(["write"] * 6 + ["resize"] * 2 + ["create", "delete"])
        shape = [rng.randint(1, 6), 2 * WIDTH]
        if name not in arrays or action == "create":
            writer.create(name, shape, [1, rng.choice([WIDTH, WIDTH * 2 // 3])])
            arrays[name] = np.zeros(shape, "int32")
        if action == "delete":
            writer.delete(name)
            del arrays[name]
            continue
        values = arrays[name] = arrays[name].copy()
        if action == "resize":
            writer.resize(name, shape)
            values.resize(shape, refcheck=False)
        box = tuple(slice(*sorted(rng.sample(range(extent + 1), 2))) for extent in values.shape)
        writer.open(name)[box] = values[box] = rng.choice([0, *range(1, 5)])
    writer.commit()
    return arrays


def check(place, repository, arrays, **version):
    store = place.store(**version)
    keys = our_keys(store)
    assert keys == their_keys(repository.readonly_session(**version))
    assert {name for name in NAMES if f"{name}/zarr.json" in keys} == set(arrays)
    for name, values in arrays.items():
        assert np.array_equal(tl.open(store / name).result(), values)


@pytest.mark.parametrize("kind", ["files", "minio"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_taking_turns(tmp_path, request, monkeypatch, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    place = in_folder(tmp_path)
    if kind == "minio":
        place = in_bucket(Service(kind, request.getfixturevalue(kind), monkeypatch))
    branches, tags = {"main": change(rng, Ours(place, "main"), {})}, {}
    sizes = {icechunk.ManifestSplitDimCondition.Any(): 2}
    splitting = icechunk.ManifestSplittingConfig.from_dict(
        {icechunk.ManifestSplitCondition.name_matches("a"): sizes}
    )
    config = icechunk.RepositoryConfig(manifest=icechunk.ManifestConfig(splitting=splitting))
    repository = place.repository(config=config)
    for step in range(40 if kind == "files" else 20):
        branch, name = rng.choice(sorted(branches)), f"label{step}"
        action = rng.choice(["commit"] * 8 + ["branch", "branch", "tag", "tag", "delete", "gc"])
        writer = Ours(place, branch) if rng.random() < 0.5 else Theirs(repository, branch)
        if action == "commit":
            branches[branch] = change(rng, writer, branches[branch])
        elif action in ("branch", "tag"):
            writer.label(action, name)
            (tags if action == "tag" else branches)[name] = branches[branch]
        elif action == "delete" and branch != "main":
            writer.delete_label("branch", branch)
            del branches[branch]
            continue
        elif action == "delete" and tags:
            writer.delete_label("tag", tags.popitem()[0])
        else:
            repository.expire_snapshots(soon())
            repository.garbage_collect(soon())
        check(place, repository, branches[branch], branch=branch)
    repository.garbage_collect(soon())
    assert repository.list_branches() == set(branches) == set(tl.history.branch(place.spec()))
    assert repository.list_tags() == set(tags) == set(tl.history.tag(place.spec()))
    for name, arrays in branches.items():
        check(place, repository, arrays, branch=name)
    for name, arrays in tags.items():
        check(place, repository, arrays, tag=name)


WRITERS, ROUNDS = 8, 4
WRITER = """
import json, sys
import tensorlith as tl

for line in sys.stdin:
    spec, number, rounds = json.loads(line)
    store = tl.KvStore.open(spec).result()
    shared, own = (tl.open(store / name).result() for name in ("shared", "own"))
    for step in range(rounds):
        with tl.Transaction(message=f"{number} {step}") as transaction:
            shared.with_transaction(transaction)[number, step % 100] = step + 1
            own.with_transaction(transaction)[number] = step + 1
        if rounds > 100:
            print(step, flush=True)
    print("done", flush=True)
"""


@contextlib.contextmanager
def writer_process():
    pipe = subprocess.PIPE
    with subprocess.Popen(python_command(WRITER), stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def writers():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(writer_process()) for _ in range(WRITERS)]


def create_arrays(place):
    place.create("shared", [WRITERS, 100], [WRITERS, 100])
    place.create("own", [WRITERS, WIDTH], [1, WIDTH])


def race(writers, spec):
    for number, writer in enumerate(writers):
        print(json.dumps([spec, number, ROUNDS]), file=writer.stdin, flush=True)
    assert [writer.stdout.readline() for writer in writers] == ["done\n"] * WRITERS


def check_race(place):
    assert (place.open("shared").np[:, :ROUNDS] == np.arange(1, ROUNDS + 1)).all()
    assert (place.open("own").np[:] == ROUNDS).all()
    expected = [f"{number} {step}" for number in range(WRITERS) for step in range(ROUNDS)]
    assert sorted(place.messages()[:-3]) == expected
    repository = place.repository()
    for info in repository.ancestry(branch="main"):
        assert repository.inspect_transaction_log(info.id)
    assert our_keys(place.store()) == their_keys(repository.readonly_session("main"))


def test_eight_processes_lose_nothing(writers, tmp_path):
    place = in_folder(tmp_path)
    create_arrays(place)
    race(writers, place.spec())
    check_race(place)
    assert place.repository().garbage_collect(soon()).snapshots_deleted == 0


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_commit_counts_once_on_a_faulty_network(writers, tmp_path, seed):
    def through(gateway):
        base = {"driver": "s3", "bucket": f"repository-{seed}", "endpoint": gateway.url}
        base |= {"aws_credentials": {"type": "anonymous"}, "s3_request_retries": QUICK}
        return Place(base | {"use_conditional_write": True}, None)

    bucket, copy = Bucket(), in_folder(tmp_path)
    with Gateway(bucket) as sound, Gateway(bucket, seed, rate=0.3) as faulty:
        create_arrays(through(sound))
        race(writers, through(faulty).spec())
        faulty.deliver_held()
        through(sound).store().base.experimental_copy_range_to(copy.store().base).result()
    check_race(copy)
    assert faulty.injected.total() >= 20


def test_a_killed_writer_leaves_a_whole_commit(tmp_path):
    place, rng = in_folder(tmp_path), random.Random(0)
    create_arrays(place)
    for number in range(2 * SEEDS):
        with writer_process() as writer:
            print(
                json.dumps([place.spec(), number % WRITERS, 10**6]), file=writer.stdin, flush=True
            )
            assert writer.stdout.readline() == "0\n"
            time.sleep(rng.random() / 50)
        step = int(place.messages()[0].split()[1])
        assert place.open("shared").np[number % WRITERS, step % 100] == step + 1
        assert (place.open("own").np[number % WRITERS] == step + 1).all()
