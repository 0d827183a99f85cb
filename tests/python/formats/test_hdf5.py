"""HDF5 files, compared with what h5py reads."""

import io
import os
import pickle
import struct
import subprocess

import h5py
import numpy as np
import pytest
import tensorlith as ts
from hdf5s import assert_agrees, assert_same_values, library_call, noise, write_random
from lockstep import Lockstep
from support import COMMAND, assert_same_bits, ramp

both_versions = pytest.mark.parametrize("libver", ["earliest", "latest"])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.h5"


def read(file, name, **options):
    return ts.open(f"{file}|hdf5:{name}", **options).result().read().result()


def compare(file):
    """h5py writes in order to read some unwritten strings, so it gets a copy in memory."""
    with h5py.File(io.BytesIO(file.read_bytes()), "r+") as peer:
        assert_agrees(ts.open_group(file).result(), peer, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HDF5_SEEDS", 16))))
def test_random_files_agree_with_h5py(tmp_path, seed):
    write_random(file := tmp_path / "unnamed", np.random.default_rng(seed))
    compare(file)


@pytest.mark.parametrize(
    ("libver", "checks"), [("earliest", False), ("v110", True), ("latest", False)]
)
def test_deep_and_paged_indexes(file, libver, checks):
    limits = {"fixed": (50, 80), "rows": (None, 90), "columns": (50, None), "tree": (None, None)}
    with h5py.File(file, "w", libver=libver) as f:
        for name, most in limits.items():
            options = {"chunks": (1, 1), "maxshape": most, "fletcher32": checks}
            dataset = f.create_dataset(name, (50, 50), "u2", fillvalue=9, **options)
            dataset[:10], dataset[30:] = ramp(10, 50), ramp(20, 50)
        sparse = f.create_dataset("far", (3 << 20,), "u2", chunks=(1,), maxshape=(None,))
        places = [0, 5, 250, 131_000, 140_000, 141_500, 600_000, (3 << 20) - 1]
        sparse[places] = values = ramp(len(places)) + 1
        expected = {name: f[name][...] for name in limits}
    group = ts.open_group(file).result()
    for name in limits:
        assert_same_bits(group[name].read().result(), expected[name])
    assert_same_bits(group["far"].np[places], values)
    assert not group["far"].np[[1, 139_000, 143_000, 2_000_000]].any()


@both_versions
def test_large_groups_and_attributes(file, libver):
    names = [f"{number:04}" + "n" * 250 for number in range(2500)]
    with h5py.File(file, "w", libver=libver) as f:
        f["d"] = ramp(3)
        for name in names:
            f[name] = f["d"]
        for name in names[::7]:
            del f[name]
        large = f.create_group("large", track_order=True)
        for name in "zay":
            large.attrs[name] = ramp(50_000)
        expected = sorted(f)
    group = ts.open_group(file).result()
    assert list(group) == expected
    assert_same_bits(group[names[-2]].read().result(), ramp(3))
    assert dict(group["large"].attrs) == dict.fromkeys("zay", ramp(50_000).tolist())


@pytest.mark.parametrize("sizes", [(8, 8), (4, 4), (4, 8)])
def test_shared_messages_committed_types_and_short_addresses(file, sizes):
    properties = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    properties.set_sizes(*sizes)
    library_call("H5Pset_shared_mesg_nindexes", properties, 2)
    library_call("H5Pset_shared_mesg_index", properties, 0, 1 << 1 | 1 << 3 | 1 << 5, 1)
    library_call("H5Pset_shared_mesg_index", properties, 1, 1 << 11 | 1 << 12, 1)
    with h5py.File(h5py.h5f.create(bytes(file), fcpl=properties)) as f:
        f["type"] = np.dtype(">i4")
        for name in "abc":
            options = {"compression": "gzip", "fillvalue": 3, "track_order": name != "a"}
            dataset = f.create_dataset(name, (5, 4), "f4" if name < "c" else f["type"], **options)
            dataset[:2] = ramp(2, 4)
            dataset.attrs.create("typed", 5, dtype=f["type"])
            dataset.attrs.update({f"n{number}": "text" for number in range(12)})
    group = ts.open_group(file).result()
    assert list(group) == ["a", "b", "c"]
    with h5py.File(file) as peer:
        for name in group:
            assert_agrees(group[name], peer[name], np.random.default_rng(0))


@both_versions
def test_chunks_that_skipped_filters(file, libver):
    with h5py.File(file, "w", libver=libver) as f:
        options = {"data": ramp(10), "chunks": (4,), "compression": "gzip", "shuffle": True}
        f.create_dataset("masked", **options).id.write_direct_chunk((4,), bytes(range(8)), 3)
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk((4,))
        library_call("H5Pset_chunk_opts", properties, 2)
        if libver == "latest":
            f.create_dataset("edges", dcpl=properties, **options)
    compare(file)


def test_types_that_need_converting(file):
    def add(name, kind, stored):
        space = h5py.h5s.create_simple(stored.shape)
        h5py.h5d.create(f.id, name, kind, space).write(space, space, stored, kind)

    with h5py.File(file, "w") as f:
        narrow = h5py.h5t.STD_I16BE.copy()
        narrow.set_precision(5)
        narrow.set_offset(7)
        add(b"narrow", narrow, ramp(600, dtype=">u2") * np.uint16(101))
        for name, padding in (b"spaces", h5py.h5t.STR_SPACEPAD), (b"ended", h5py.h5t.STR_NULLTERM):
            text = h5py.h5t.C_S1.copy()
            text.set_size(4)
            text.set_strpad(padding)
            add(name, text, np.array([b"a b ", b"    ", b"x\0yz", b"full"]))
        times = np.array(["2020-01-01", "NaT"], "M8[s]")
        f["times"] = times.astype(h5py.opaque_dtype(times.dtype))
        if hasattr(h5py.h5t, "COMPLEX_IEEE_F32BE"):
            add(b"complex", h5py.h5t.COMPLEX_IEEE_F32BE, np.array([1 + 2j, -3j], ">c8"))
    compare(file)


def test_attributes_of_every_kind(file):
    with h5py.File(file, "w") as f:
        f.attrs["record"] = np.array((1, "é"), [("n", "i2"), ("s", h5py.string_dtype())])
        f.attrs.create("ragged", [ramp(2), ramp(1)], dtype=h5py.vlen_dtype("u2"))
        f.attrs.update(fixed=np.bytes_("abc"), one=[2.5], none=h5py.Empty("f4"), z=1 + 2j)
        f.attrs.update(empty=np.zeros(0), reference=f.ref, infinite=np.float32("inf"))
        f["null"] = h5py.Empty("i2")
    group = ts.open_group(file).result()
    assert dict(group.attrs) == {
        "record": {"n": 1, "s": "é"},
        "ragged": [[1, 2], [1]],
        "fixed": "abc",
        "one": [2.5],
        "none": None,
        "z": [1, 2],
        "empty": [],
        "infinite": np.inf,
    }
    assert group["null"].read().result().shape == (0,)


def test_scales_and_labels_name_the_dimensions(file):
    with h5py.File(file, "w") as f:
        f["far/away/x"], f["y"], f["g/data"] = ramp(2), ramp(3), ramp(2, 3, 4, 5)
        for d, name in enumerate(["far/away/x", "y"]):
            f[name].make_scale("unused")
            f["g/data"].dims[d].attach_scale(f[name])
        f["g/data"].dims[3].label = "channel"
    group = ts.open_group(file).result()
    assert group["g/data"].domain.labels == ("x", "y", "", "channel")
    assert group["y"].domain.labels == ("y",)
    assert not group["y"].attrs
    assert not group["g/data"].attrs


@pytest.mark.parametrize("size", [512, 1 << 16])
def test_user_blocks(tmp_path, size):
    with h5py.File(file := tmp_path / "a.mat", "w", userblock_size=size) as f:
        f.create_dataset("x", data=ramp(4, 4), chunks=(2, 2))
    file.write_bytes(b"MATLAB 7.3 MAT-file" + file.read_bytes()[19:])
    compare(file)
    assert_same_bits(ts.load(file)["x"], ramp(4, 4))


@both_versions
def test_soft_links_and_cycles(file, tmp_path, libver):
    with h5py.File(file, "w", libver=libver) as f:
        f["a/b/data"] = ramp(3)
        f["a/relative"], f["absolute"] = h5py.SoftLink("./b//data"), h5py.SoftLink("/a/b")
        f["a/b/up"], f["a/b/root"], f["dangling"] = f["a"], h5py.SoftLink("/"), h5py.SoftLink("/no")
    group = ts.open_group(file).result()
    assert list(group) == ["a", "absolute"]
    assert list(group["a/b"]) == ["data"]
    for name in "a/relative", "absolute/data", "a/b/up/b/root/a/relative":
        assert_same_bits(read(file, name), ramp(3))
    ts.copy(file, tmp_path / "copy.zarr")
    with h5py.File(file, "a") as f:
        f["loop"] = h5py.SoftLink("loop")
    with pytest.raises(ValueError, match=r"a\.h5.*loop"):
        read(file, "loop")


def test_links_cannot_multiply_a_walk(file):
    with h5py.File(file, "w") as f:
        group = f
        for _ in range(28):
            group["b"] = group.create_group("a")
            group = group["a"]
    with pytest.raises(ValueError, match="too many paths"):
        ts.load(file)


def test_external_links_and_storage_lead_only_to_allowed_places(tmp_path, monkeypatch):
    (folder := tmp_path / "in").mkdir()
    (folder / "below").mkdir()
    monkeypatch.chdir(folder)
    for name in "below/other.h5", "../outside.h5":
        with h5py.File(name, "w") as f:
            f.create_dataset("g/d", data=ramp(6), chunks=(2,)).attrs["where"] = name
    with h5py.File(file := folder / "a.h5", "w") as f:
        f["linked"] = h5py.ExternalLink("./below/other.h5", "/g")
        f["itself"] = h5py.ExternalLink("a.h5", "/")
        f["missing"] = h5py.ExternalLink("none.h5", "/g")
        f["up"] = h5py.ExternalLink("below/../../outside.h5", "/g/d")
        f["absolute"] = h5py.ExternalLink(str(tmp_path / "outside.h5"), "/g/d")
        parts = [("one.raw", 3, 7), ("below/two.raw", 0, h5py.h5f.UNLIMITED)]
        f.create_dataset("raw", data=ramp(5, 4), external=parts)
        f.create_dataset("raw_up", data=ramp(2), external="../up.raw")
    group = ts.open_group(file).result()
    assert list(group) == ["absolute", "linked", "missing", "raw", "raw_up", "up"]
    linked = group["linked/d"]
    assert linked.attrs["where"] == "below/other.h5"
    for array in linked, pickle.loads(pickle.dumps(linked)), linked.resolve().result():
        assert_same_bits(array.read().result(), ramp(6))
    assert_same_bits(group["raw"].np[1:, ::2], ramp(5, 4)[1:, ::2])
    for name in "up", "absolute", "raw_up":
        with pytest.raises(ValueError, match="PERMISSION_DENIED"):
            group[name]
    context = ts.Context({"referenced_places": {"allow": [str(tmp_path)]}})
    for name, size in ("up", 6), ("absolute", 6), ("raw_up", 2):
        assert_same_bits(read(file, name, context=context), ramp(size))
    (folder / "none.h5").symlink_to(tmp_path / "outside.h5")
    with pytest.raises(ValueError, match="PERMISSION_DENIED"):
        read(file, "missing/d")
    (folder / "none.h5").unlink()
    with pytest.raises(ValueError, match=r"none\.h5"):
        read(file, "missing")
    for name in "linked/d", "raw":
        with pytest.raises(ValueError, match="safe mode"):
            read(file, name, safe=True)


def test_an_unsupported_dataset_hides_no_other(file):
    with h5py.File(file, "w") as f:
        f["good"] = ramp(4)
        layout = h5py.VirtualLayout((4,), "u2")
        layout[:] = h5py.VirtualSource(f["good"])
        f.create_virtual_dataset("virtual", layout)
        f.create_dataset("sequences", (2,), h5py.vlen_dtype("i4"))
        f.create_dataset("references", (2,), h5py.ref_dtype)
        f.create_dataset("strings", (2,), [("s", h5py.string_dtype())])
        f.create_dataset("filter", (2,), "u1", compression=400, allow_unknown_filter=True)
    group = ts.open_group(file).result()
    assert len(group) == 6
    assert_same_bits(group["good"].read().result(), ramp(4))
    for name in set(group) - {"good"}:
        with pytest.raises(NotImplementedError, match=rf'a\.h5.*"{name}": .*{name}'):
            group[name]


def test_safe_mode_refuses_only_compression(file):
    with h5py.File(file, "w") as f:
        f.create_dataset("plain", data=ramp(4), shuffle=True, fletcher32=True)
        f.create_dataset("packed", data=ramp(4), compression="gzip")
    group = ts.open_group(file, safe=True).result()
    assert_same_bits(group["plain"].read().result(), ramp(4))
    with pytest.raises(ValueError, match=r"safe mode.*deflate"):
        group["packed"]


def test_jobs_specs_and_pickles(file, tmp_path):
    text = noise(np.random.default_rng(0), (5,), h5py.string_dtype())
    with h5py.File(file, "w") as f:
        options = {"chunks": (4, 4), "compression": "gzip", "fillvalue": 5}
        f.create_dataset("g/sparse", (10, 10), ">i4", **options)[:3] = 1
        f["flat"] = ramp(3, 4)
        f.create_dataset("unwritten", (3,), "f4", fillvalue=2)
        sparse = f["g/sparse"][...]
    array = ts.open(f"{file}|hdf5:g/sparse").result()
    assert (array.fill_value, array.chunk_layout.read_chunk.shape) == (5, (4, 4))
    for again in pickle.loads(pickle.dumps(array)), ts.open(array.spec()).result():
        assert_same_values(again.read().result(), sparse)
    assert list(pickle.loads(pickle.dumps(ts.open_group(file).result()))["g"]) == ["sparse"]
    for verb, path, word in ("info", "|hdf5:g/sparse", "deflate"), ("ls", "", "sparse"):
        assert word in subprocess.check_output([COMMAND, verb, f"{file}{path}"], text=True)
    assert_same_bits(ts.open(f"{file}|hdf5:flat").result().read(copy=False).result(), ramp(3, 4))
    assert ts.load(file)["unwritten"].tolist() == [2, 2, 2]
    with h5py.File(file, "a") as f:
        f["text"] = text
    assert ts.verify(file)["ok"]
    ts.copy(file, copy := tmp_path / "copy.zarr")
    assert ts.diff(file, copy)["equal"]
    with h5py.File(file) as peer:
        assert_agrees(ts.open_group(copy).result(), peer, np.random.default_rng(0))


def test_a_rewritten_file_is_an_error(file):
    def write(value):
        with h5py.File(file, "w") as f:
            f["padding"] = ramp(100_000)
            for name in "ab":
                f.create_dataset(name, data=np.full(3000, value), chunks=(10,))

    write(1)
    group = ts.open_group(file).result()
    array = group["a"]
    assert array.np[0] == 1
    write(2)
    for attempt in (lambda: array.np[0], lambda: array.np[-1], lambda: group["b"].np[0]):
        with pytest.raises(ValueError, match="changed since it was opened"):
            attempt()


@both_versions
def test_truncation_is_an_error(file, libver):
    with h5py.File(file, "w", libver=libver) as f:
        f["d"] = ramp(1000)
    data = file.read_bytes()
    for size in 9, 30, 200, len(data) - 1:
        file.write_bytes(data[:size])
        with pytest.raises(ValueError, match=r"a\.h5.*truncated"):
            ts.open_group(file).result()
    file.write_bytes(b"<html>")
    with pytest.raises(ValueError, match="web page"):
        ts.open_group(file).result()


@pytest.mark.parametrize(
    "signature",
    [
        "\x89HDF",
        "OHDR",
        "FRHP",
        "FHDB",
        "FHIB",
        "BTHD",
        "BTIN",
        "BTLF",
        "FAHD",
        "FADB",
        "EAHD",
        "EAIB",
        "EASB",
        "EADB",
    ],
    ids=ascii,
)
def test_checksums_are_checked(file, signature):
    with h5py.File(file, "w", libver="latest") as f:
        for number, most in enumerate([(20, 20), (None, 20), (None, None)]):
            f.create_dataset(f"d{number}", data=ramp(20, 20), chunks=(1, 1), maxshape=most)
        f.attrs.update({f"attribute {number}": number for number in range(40)})
    data = bytearray(file.read_bytes())
    data[data.index(signature.encode("latin1")) + 13] ^= 1
    file.write_bytes(data)
    with pytest.raises(ValueError, match="fails its checksum"):
        ts.load(file)


def test_cycles_and_claims_in_old_structures(file):
    with h5py.File(file, "w", libver="earliest") as f:
        f.create_dataset("d", data=ramp(300), chunks=(1,))
        f["other"] = ramp(2)
        f["d"].attrs.update({f"a{number}": number for number in range(20)})
        header = h5py.h5o.get_info(f["d"].id).addr
    data = file.read_bytes()
    root = data.index(b"TREE\x01\x01")
    continuation = data.index(b"\x10\x00\x10\x00", header) + 8
    for offset, numbers, message in [
        (root + 48, [root], "cycle"),
        (root + 48, [1 << 50], "outside the file"),
        (root + 64, [299], "out of order"),
        (continuation, [header + 16, 256], "cycle"),
        (continuation + 8, [1 << 40], "outside the file"),
    ]:
        patch = struct.pack(f"<{len(numbers)}Q", *numbers)
        file.write_bytes(data[:offset] + patch + data[offset + len(patch) :])
        with pytest.raises(ValueError, match=rf"a\.h5.*{message}"):
            read(file, "d")
        assert list(ts.open_group(file).result()) == ["d", "other"]
        assert_same_bits(read(file, "other"), ramp(2))


@both_versions
def test_remote_reads_take_few_round_trips(file, libver):
    values = ramp(600, 4096)
    with h5py.File(file, "w", libver=libver) as f:
        f.create_dataset("d", data=values, chunks=(1, 4096), maxshape=(None, 4096))
        f.create_dataset("absent", (50,), "u1", chunks=(1,))
        for number in range(40):
            f[f"g/{number}"] = ramp(40_000)
    with Lockstep() as server:
        store = ts.KvStore.open(server.spec("a.h5")).result()
        store[""] = file.read_bytes()
        with server.rounds() as rounds:
            group = ts.open_group({"driver": "hdf5", "kvstore": server.spec("a.h5")}).result()
            assert_same_bits(group["d"].np[::10, 7], values[::10, 7])
        assert len(rounds) <= 6
        with server.rounds() as rounds:
            assert len(group["g"]) == 40
            assert not group["absent"].read().result().any()
        assert len(rounds) <= 5
        store[""] = file.read_bytes() + b"more"
        with pytest.raises(ValueError, match="changed since it was opened"):
            group["d"].np[1]
