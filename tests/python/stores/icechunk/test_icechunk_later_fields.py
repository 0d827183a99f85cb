"""Fields that a later version of Icechunk adds to `repo` outlast our changes."""

import struct

import pytest
import tensorlith as tl
import zarr
from repositories import in_folder, payload_of, with_payload
from support import files

GROUP = b'{"zarr_format": 3, "node_type": "group"}'
TAGS, BRANCHES, SNAPSHOTS, STATUS, METADATA, UPDATES = 1, 2, 4, 5, 6, 7
TEXT, NUMBER = 20, 22  # The slots of the new fields.


class Repo:
    """The FlatBuffer of a repository. A table is its position."""

    def __init__(self, folder):
        self.path = folder / "repo"
        self.data = payload_of(self.path.read_bytes())
        self.root = self.follow(0)

    def save(self):
        self.path.write_bytes(with_payload(self.path.read_bytes(), self.data))

    def get(self, code, at):
        return struct.unpack_from(f"<{code}", self.data, at)[0]

    def follow(self, at):
        return at + self.get("I", at)

    def vtable(self, table):
        at = table - self.get("i", table)
        return list(struct.unpack_from(f"<{self.get('H', at) // 2}H", self.data, at))

    def field(self, table, slot):
        offset = (self.vtable(table) + [0] * 32)[2 + slot]
        return table + offset if offset else None

    def child(self, table, slot):
        return self.follow(self.field(table, slot))

    def items(self, slot):
        at = self.child(self.root, slot)
        return [self.follow(at + 4 + 4 * i) for i in range(self.get("I", at))]

    def tables(self, kind):
        if kind in ("root", "status"):
            return [self.root if kind == "root" else self.child(self.root, STATUS)]
        if kind == "details":
            return [self.child(table, 1) for table in self.items(UPDATES)]
        slots = {"tags": TAGS, "branches": BRANCHES, "snapshots": SNAPSHOTS, "metadata": METADATA}
        return self.items(slots.get(kind, UPDATES))

    def extend(self, table, text):
        """Adds a string, and a number that looks like an offset, at the end of the buffer."""
        self.data += bytes(-len(self.data) % 8)
        vtable, at = self.vtable(table), len(self.data)
        vtable += [0] * (2 + TEXT - len(vtable)) + [at + 8 - table, 0, at - table]
        self.data += struct.pack("<QII", 8, 4, len(text)) + text + bytes(2 - len(text) % 2)
        struct.pack_into("<i", self.data, table, table - len(self.data))
        self.data += struct.pack(f"<{len(vtable)}H", 2 * len(vtable), at + 12 - table, *vtable[2:])

    def added(self, kind):
        found = []
        for table in self.tables(kind):
            if number := self.field(table, NUMBER):
                assert number % 8 == 0 and self.get("Q", number) == 8
                at = self.child(table, TEXT)
                found.append(bytes(self.data[at + 4 : at + 4 + self.get("I", at)]))
        return found


KINDS = ["root", "status", "metadata", "tags", "branches", "snapshots", "updates", "details"]


@pytest.fixture
def place(tmp_path):
    made = in_folder(tmp_path)
    repository = made.repository()
    repository.set_metadata({"owner": "me"})
    for number in range(4):
        repository.create_tag(f"t{number}", repository.lookup_branch("main"))
        with repository.transaction("main", message=f"{number}", metadata={"n": number}) as store:
            zarr.create_group(store, path=f"g{number}")
    return made


def state(place):
    repository = place.repository()
    tags = {name: repository.lookup_tag(name) for name in ("t0", "t1", "t2", "t3")}
    commits = [(c.id, c.parent_id, c.metadata) for c in repository.ancestry(branch="main")]
    log = [repr(update.kind) for update in repository.ops_log()]
    return tags, repository.get_metadata(), commits[-5:], log[-10:]


@pytest.mark.parametrize("kinds", [[kind] for kind in KINDS] + [KINDS], ids="+".join)
def test_unknown_fields_are_kept_and_do_not_pile_up(place, tmp_path, kinds):
    before, repo = state(place), Repo(tmp_path)
    for kind in kinds:
        for number, table in enumerate(repo.tables(kind)):
            repo.extend(table, f"{kind} {number}".encode())
    repo.save()
    added, brought = {kind: repo.added(kind) for kind in kinds}, len(repo.data)
    for number in range(20):
        place.store()[f"h{number}/zarr.json"] = GROUP
        if number % 8 == 0:
            tl.history.tag(tmp_path, f"new{number}")
        repo = Repo(tmp_path)
        assert {kind: repo.added(kind) for kind in kinds} == added and all(added.values())
    # The tables that refer to the first snapshot may each need a copy.
    assert len(repo.data) < 7 * brought + 20 * 300
    assert state(place) == before and len(place.messages()) == 25
    with place.repository().transaction("main", message="Theirs") as store:
        zarr.create_group(store, path="theirs")
    assert len(place.store().list().result()) == 26


def test_an_unknown_kind_of_operation_is_kept(place, tmp_path):
    repo = Repo(tmp_path)
    repo.data[repo.field(repo.items(UPDATES)[0], 0)] = 99
    repo.extend(repo.tables("details")[0], b"new")
    repo.save()
    for number in range(2):
        place.store()[f"h{number}/zarr.json"] = GROUP
    repo = Repo(tmp_path)
    assert repo.data[repo.field(repo.items(UPDATES)[2], 0)] == 99
    assert repo.added("details") == [b"new"]
    assert repo.data[repo.child(repo.tables("details")[2], 0) :].startswith(b"\4\0\0\0main")


def test_a_field_that_cannot_be_kept_is_refused(place, tmp_path):
    repo = Repo(tmp_path)
    repo.extend(repo.items(UPDATES)[0], b"far")
    repo.data[:0] = struct.pack("<I4s", repo.root + 65536, b"Ichk").ljust(65536, b"\0")
    repo.save()
    before = files(tmp_path)
    with pytest.raises(NotImplementedError, match="fields of a later version"):
        place.store()["h/zarr.json"] = GROUP
    assert files(tmp_path) == before and len(place.messages()) == 5
