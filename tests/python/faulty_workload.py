"""Operations that several processes run on one store, and what each must leave there.

Each operation writes a token that no other has. As a program, this runs one line of JSON after
another, and answers each with the outcomes of its operations.
"""

import collections
import dataclasses
import json
import random
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorlith as tl
from support import grid, ramp, sharded

WORKERS, OPERATIONS, COLUMNS = 4, 14, 2
OLD = ramp(8, 300, dtype="int32")


@dataclasses.dataclass
class Outcome:
    operation: str
    worker: int
    token: int
    error: str | None = None
    result: Any = None  # False if it gave way to another process, as it should.


class Store:
    def __init__(self, spec: dict) -> None:
        self.spec, self.is_ocdbt = spec, spec["driver"] == "ocdbt"
        self.kv = tl.KvStore.open(spec).result()

    def at(self, name: str) -> dict:
        return self.spec | {"path": f"{name}/"}

    def array_spec(self, name: str) -> dict:
        return {"driver": "zarr3", "kvstore": self.at(name)}

    def open(self, name: str) -> tl.TensorStore:
        return tl.open(self.array_spec(name)).result()

    def read(self, name: str) -> np.ndarray:
        return self.open(name).read().result()

    def create(self, name: str, shape: list, chunk: list, **metadata: Any) -> tl.TensorStore:
        spec = self.array_spec(name) | {"metadata": {"chunk_grid": grid(*chunk), **metadata}}
        return tl.open(spec, create=True, dtype="int32", shape=shape).result()


def prepare(store: Store) -> None:
    store.create("old", list(OLD.shape), [4, 300])[...] = OLD
    store.create("chunk", [WORKERS, COLUMNS], [WORKERS, COLUMNS])
    store.create("shard", [WORKERS, COLUMNS], [WORKERS, COLUMNS], codecs=sharded([1, 2]))
    store.create("rows", [WORKERS, 50], [1, 50])
    store.create("log", [0], [3])
    store.create("box", [1] * WORKERS, [1] * WORKERS)[...] = 7
    group = tl.open_group(store.at("series"), create=True).result()
    for name in "ab":
        store.create(f"series/{name}", [0], [3], dimension_names=["time"])
    group.consolidate()
    store.kv["ledger"] = store.kv["mirror"] = store.kv["register"] = b"0"


def gives_way(action: Callable[[], object], *codes: str) -> bool:
    """Whether the action fails as one should that has met another process."""
    try:
        action()
    except ValueError as error:
        if not str(error).startswith(codes) or "unknown" in str(error):
            raise
        return True
    return False


class Worker:
    """Each public method is an operation."""

    def __init__(self, store: Store, number: int) -> None:
        self.store, self.number = store, number

    def write_in_chunk(self, token: int) -> None:
        self.store.open("chunk")[self.number, token % COLUMNS] = token

    def write_in_shard(self, token: int) -> None:
        self.store.open("shard")[self.number, token % COLUMNS] = token

    def write_whole_chunk(self, token: int) -> None:
        self.store.open("rows")[self.number] = token

    def append(self, token: int) -> int:
        return self.store.open("log").append(np.full(2, token, "int32")).result().shape[0]

    def append_in_group(self, token: int) -> None:
        step = np.full(1, token, "int32")
        if self.store.is_ocdbt:
            group = tl.open_group(self.store.at("series")).result()
            group.append({"a": step, "b": step}, dim="time")
        else:
            self.store.open("series/a").append(step).result()

    def resize(self, token: int) -> None:
        ends = [token if d == self.number else None for d in range(WORKERS)]
        self.store.open("box").resize(exclusive_max=ends).result()

    def set_attribute(self, token: int) -> None:
        self.store.open("box").attrs[str(self.number)] = token

    def commit(self, token: int) -> None:
        def run() -> None:
            with tl.Transaction(atomic=True, repeatable_read=True) as transaction:
                kv = self.store.kv.with_transaction(transaction)
                kv["ledger"] = entries = kv["ledger"] + b" %d" % token
                if self.store.is_ocdbt:
                    kv["mirror"] = entries

        while gives_way(run, "ABORTED"):
            pass

    def compare_and_swap(self, token: int) -> None:
        kv = self.store.kv
        while True:
            old = kv.read("register").result()
            write = kv.write("register", old.value + b" %d" % token, if_equal=old.stamp.generation)
            if write.result().generation:
                return

    def create(self, token: int) -> bool:
        def run() -> None:
            self.store.create(f"created{token % 2}", [1], [1], attributes={"token": token})

        return not gives_way(run, "ALREADY_EXISTS")

    def copy(self, token: int) -> None:
        tl.copy(self.store.array_spec("old"), self.store.array_spec(f"copy{token}"), chunks="8,150")

    def copy_to_shared_place(self, token: int) -> bool:
        source, target = tl.array(np.full(4, token, "int32")), self.store.array_spec("copy")
        codes = "ALREADY_EXISTS", "ABORTED", "FAILED_PRECONDITION"
        return not gives_way(lambda: tl.copy(source, target, chunks="2"), *codes)

    def save(self, token: int) -> None:
        tl.save(checkpoint(token), self.store.at(place_of_save(self.store, self.number, token)))

    def save_to_shared_place(self, token: int) -> bool:
        def run() -> None:
            tl.save(checkpoint(token), self.store.at("saved"))

        return not gives_way(run, "ALREADY_EXISTS", "ABORTED")


def checkpoint(token: int) -> dict:
    return {"w": np.full(60, token, "int32"), "b": np.full(3, token, "int32")}


def place_of_save(store: Store, worker: int, token: int) -> str:
    """Only OCDBT can replace a checkpoint."""
    return f"saved{worker if store.is_ocdbt else token}"


def work(spec: dict, seed: int, number: int) -> list[Outcome]:
    """Tokens come in no order, so resizes shrink as well as grow."""
    choice, worker = random.Random(f"{seed} {number}"), Worker(Store(spec), number)
    names = [name for name in vars(Worker) if not name.startswith("_")]
    names += ["append", "commit", "compare_and_swap"] * 2
    outcomes = []
    for token in choice.sample(range(100 * (number + 1), 100 * (number + 2)), OPERATIONS):
        outcome = Outcome(choice.choice(names), number, token)
        try:
            outcome.result = getattr(worker, outcome.operation)(token)
        except (ValueError, OSError) as error:
            outcome.error = str(error)
        outcomes.append(outcome)
    return outcomes


def check_latest(found: Iterable[int], initial: int, outcomes: list[Outcome]) -> None:
    """One process's writes to one place: its last success is there, or one that failed."""
    successes = [initial] + [o.token for o in outcomes if not o.error]
    allowed = {successes[-1]} | {o.token for o in outcomes if o.error}
    assert len(set(found)) == 1 and set(found) <= allowed, (found, outcomes)


def check_once_each(found: list[int], outcomes: list[Outcome]) -> None:
    """Each success is there once. A failure may be, or may have left a step of zeros."""
    failures = {o.token for o in outcomes if o.error}
    expected = collections.Counter(o.token for o in outcomes if not o.error)
    expected.update(failures & set(found))
    assert collections.Counter(filter(None, found)) == expected, (found, outcomes)
    assert len(found) <= len(outcomes), (found, outcomes)


def check_one_winner(read: Callable[[], int], outcomes: list[Outcome]) -> None:
    winners = [o.token for o in outcomes if o.result]
    if winners or (outcomes and not any(o.error for o in outcomes)):
        assert winners and winners == [read()], outcomes


def only_value(*arrays: np.ndarray) -> int:
    (value,) = np.unique(np.concatenate(arrays))
    return int(value)


def check(store: Store, outcomes: list[Outcome]) -> None:
    def of(operation: str, worker: int | None = None) -> list[Outcome]:
        return [o for o in outcomes if o.operation == operation and worker in (None, o.worker)]

    def load(name: str) -> int:
        return only_value(*tl.load(store.at(name)).values())

    def entries(key: str) -> list[int]:
        first, *rest = map(int, store.kv[key].split())
        assert first == 0
        return rest

    np.testing.assert_array_equal(store.read("old"), OLD)
    box, rows = store.open("box"), store.read("rows")
    assert box[(0,) * WORKERS].read().result() == 7
    for w in range(WORKERS):
        check_latest(rows[w], 0, of("write_whole_chunk", w))
        check_latest([box.shape[w]], 1, of("resize", w))
        check_latest([box.attrs.get(str(w), 0)], 0, of("set_attribute", w))
    for name in "chunk", "shard":
        for (w, column), value in np.ndenumerate(store.read(name)):
            writes = [o for o in of(f"write_in_{name}", w) if o.token % COLUMNS == column]
            check_latest([value], 0, writes)

    log = store.read("log")
    check_once_each(log.reshape(-1, 2).max(axis=1).tolist(), of("append"))
    assert all(
        only_value(log[o.result - 2 : o.result]) == o.token for o in of("append") if o.result
    )
    series = store.read("series/a").tolist()
    check_once_each(series, of("append_in_group"))
    check_once_each(entries("ledger"), of("commit"))
    check_once_each(entries("register"), of("compare_and_swap"))
    if store.is_ocdbt:
        assert store.read("series/b").tolist() == series and entries("mirror") == entries("ledger")
    if not any(o.error for o in of("append_in_group")):
        copies = json.loads(store.kv["series/zarr.json"])["consolidated_metadata"]["metadata"]
        assert copies["a"]["shape"] == [len(series)]

    for n in range(2):
        rivals = [o for o in of("create") if o.token % 2 == n]
        check_one_winner(lambda n=n: store.open(f"created{n}").attrs["token"], rivals)
    for o in of("copy"):
        assert o.error or np.array_equal(store.read(f"copy{o.token}"), OLD)
    check_one_winner(lambda: only_value(store.read("copy")), of("copy_to_shared_place"))
    places = collections.defaultdict(list)
    for o in of("save"):
        places[place_of_save(store, o.worker, o.token)].append(o)
    for place, saves in places.items():
        if not all(o.error for o in saves):
            check_latest([load(place)], 0, saves)
    rivals = of("save_to_shared_place")
    if not store.is_ocdbt:
        check_one_winner(lambda: load("saved"), rivals)
    elif any(o.result for o in rivals):
        latest = {o.worker: o.token for o in rivals if o.result}
        assert load("saved") in [*latest.values(), *(o.token for o in rivals if o.error)], rivals


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps([dataclasses.asdict(o) for o in work(**json.loads(line))]), flush=True)
