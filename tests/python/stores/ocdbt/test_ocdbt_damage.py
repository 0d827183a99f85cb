"""Damaged and hostile OCDBT databases, built here byte by byte, end in an error that says where."""

import struct

import pytest
import tensorlith as tl
import tensorstore as ts
from databases import SMALL, content, spec_of, store


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def numbers(*values):
    out = bytearray()
    for value in values:
        groups = [value >> shift & 127 for shift in range(0, value.bit_length() or 1, 7)]
        out += bytes([group | 128 for group in groups[:-1]] + groups[-1:])
    return bytes(out)


def record(body, compressed=False):
    head = b"\x0c\xdb\x20\xde" + struct.pack("<QBB", len(body) + 18, 0, compressed) + body
    return head + struct.pack("<I", crc32c(head))


def start(height, path, keys):
    """A node with one data file, up to its keys."""
    lengths = numbers(len(keys), *[0] * (len(keys) - 1), *map(len, keys))
    return bytes([height]) + numbers(1, len(path), 0) + path + lengths


def leaf(size=3, path=b"value", offset=0):
    return record(start(0, path, [b"a"]) + b"a" + numbers(size, 1, 0, offset))


def interior(height, child, size, keys=(b"a",)):
    """Each key is the prefix of the same child."""
    columns = [value for value in (0, 0, size, 1, 1, 1) for _ in keys]
    prefixes = numbers(*map(len, keys)) + b"".join(keys)
    return record(start(height, child, keys) + prefixes + numbers(*columns))


def database(folder, nodes, height=0, size=None):
    """Its root is the last node."""
    for index, node in enumerate(nodes):
        (folder / f"n{index}").write_bytes(node)
    (folder / "value").write_bytes(b"abc")
    totals = {"num_keys": 1, "num_tree_bytes": 1, "num_indirect_value_bytes": 1}
    root = {"location": f"btreenode::n{index}:0:{size or len(node)}", "statistics": totals}
    version = {"commit_time": 1, "generation_number": 1, "root_height": height, "root": root}
    manifest = {"config": {}, "versions": [version], "version_tree_nodes": []}
    (folder / "manifest.ocdbt").write_bytes(tl.ocdbt.undump_manifest(manifest))
    return store(tl, spec_of(folder))


def test_these_databases_are_sound_until_they_are_bent(tmp_path):
    kv = database(tmp_path, [leaf(), interior(1, b"n0", len(leaf()), [b"a", b"b"])], height=1)
    assert content(kv) == content(store(ts, spec_of(tmp_path))) == {b"aa": b"abc", b"ba": b"abc"}


ITSELF = interior(1, b"n0", len(interior(1, b"n0", 1)), [b""])
ZSTD_OF_A_TERABYTE = b"\x28\xb5\x2f\xfd\xe0" + struct.pack("<Q", 1 << 40) + b"\x01\0\0"
# Each key is one byte longer than the one before.
GROWING = numbers(0, 0, 50_000, *range(1, 50_000), *[1] * 50_000) + b"a" * 50_000


@pytest.mark.parametrize(
    ("node", "options", "message"),
    [
        (leaf(size=4), {}, "value.*holds only 3 bytes"),
        (leaf(size=1 << 60), {}, "value.*holds only 3 bytes"),
        (leaf(offset=(1 << 63) - 2), {}, "n0.*impossible range"),
        (leaf(path=b"../value"), {}, "outside the database's folder"),
        (leaf(path=b"/value"), {}, "outside the database's folder"),
        (leaf(path=b"gone"), {}, "gone.*missing"),
        (leaf(), {"size": 1 << 50}, "n0.*holds only"),
        (leaf(), {"height": 1}, "n0.*height is 0"),
        (leaf(), {"height": 200}, "manifest.ocdbt.*200 levels"),
        (ITSELF, {"height": 1}, "n0"),
        (record(numbers(0, 0, 1 << 62)), {}, "n0.*ends too soon"),
        (record(numbers(0, 1 << 62)), {}, "n0.*ends too soon"),
        (record(ZSTD_OF_A_TERABYTE, compressed=True), {}, "n0"),
        (record(GROWING), {}, "n0.*more than 1 GiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hostile_node_is_refused(tmp_path, node, options, message):
    kv = database(tmp_path, [node], **options)
    with pytest.raises(ValueError, match=f"DATA_LOSS: .*{message}"):
        kv.read("a").result()


def test_a_few_nodes_cannot_stand_for_endless_keys(tmp_path):
    nodes = [leaf()]
    for height in range(1, 61):
        nodes.append(interior(height, b"n%d" % (height - 1), len(nodes[-1]), [b"a", b"b"]))
    kv = database(tmp_path, nodes, height=60)
    assert kv["b" * 60 + "a"] == b"abc"
    for call in kv.list().result, lambda: tl.ocdbt.gc(tmp_path, keep=1, grace=0):
        with pytest.raises(ValueError, match=r"DATA_LOSS: .*over and over"):
            call()


def test_each_kind_of_record_fails_its_checksum_by_name(tmp_path):
    spec = spec_of(tmp_path, config=SMALL)
    for i in range(9):
        store(ts, spec)[f"key{i}"] = "x"
    manifest = ts.ocdbt.dump(store(ts, spec).base).result()
    for location, version in [
        (manifest["versions"][-1]["root"]["location"], 10),
        (manifest["version_tree_nodes"][0]["location"], 2),
        ("::manifest.ocdbt:0:0", 10),
    ]:
        name, offset = location.split(":")[2:4]
        sound = (tmp_path / name).read_bytes()
        damaged = bytearray(sound)
        damaged[int(offset) + 20] ^= 1
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(ValueError, match=f"DATA_LOSS: .*{name}.*checksum"):
            store(tl, spec, version=version).read("key0").result()
        (tmp_path / name).write_bytes(sound)
