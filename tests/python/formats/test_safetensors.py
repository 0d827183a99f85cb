"""The safetensors driver, beside the safetensors library."""

import json
import pickle
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors
import tensorlith as tl
from mocks import Proxy, ranged
from safetensors.numpy import save, save_file
from support import assert_same_bits, ramp
from weights import NAMES, TYPES, entry, random_bits, raw_file, write_shards


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.safetensors"


def group(spec, **options):
    return tl.open_group(spec, **options).result()


def tensor(kvstore, name, **options):
    spec = {"driver": "safetensors", "kvstore": str(kvstore), "tensor": name}
    return tl.open(spec, **options).result()


def test_every_type_that_the_library_writes(file):
    shapes = {"matrix": (5, 3), "scalar": (), "empty": (2, 0, 3)}
    tensors = {f"{t}.{kind}": random_bits(t, s) for t in TYPES for kind, s in shapes.items()}
    save_file(tensors, file, {"format": "np", "é": "\0"})
    model = group(file)
    assert (model.driver, list(model)) == ("safetensors", sorted(tensors))
    assert dict(model.attrs) == {"format": "np", "é": "\0"}
    for name, values in tensors.items():
        assert_same_bits(model[name].read().result(), values)
    assert "other" not in model and 3 not in model and "\ud800" not in model
    assert dict(model["int8.matrix"].attrs) == {}


def test_the_librarys_packed_floats(file):
    pairs = np.array([[0x21, 0xF7], [0x80, 0x35]], "uint8")
    spec = safetensors.TensorSpec(
        dtype="float4_e2m1fn_x2", shape=pairs.shape, data_ptr=pairs.ctypes.data, data_len=4
    )
    safetensors.serialize_file({"w": spec}, file)
    got = group(file)["w"].read().result()
    assert got.dtype == ml_dtypes.float4_e2m1fn
    assert got.astype("float32").tolist() == [[0.5, 1, 6, -6], [0, -0.0, 3, 1.5]]


@pytest.mark.parametrize(
    ("code", "name", "bits"),
    [("F4", "float4_e2m1fn", 4), ("F6_E2M3", "float6_e2m3fn", 6), ("F6_E3M2", "float6_e3m2fn", 6)],
)
def test_packed_slices_that_start_inside_a_byte(file, code, name, bits):
    codes = np.random.default_rng(2).integers(0, 1 << bits, (12, 35), "uint8")
    stream = np.unpackbits(codes.reshape(-1, 1), axis=1, count=bits, bitorder="little")
    data = np.packbits(stream, bitorder="little").tobytes()
    file.write_bytes(raw_file({"w": entry(code, codes.shape, (0, len(data)))}, data))
    assert safetensors.deserialize(file.read_bytes())[0][1]["dtype"] == code
    array, values = tensor(file, "w"), codes.view(getattr(ml_dtypes, name))
    for index in [..., (1, slice(2, 9)), (slice(None, None, -3), 34), ([7, 1], slice(1, None, 2))]:
        assert_same_bits(array.np[index], values[index])
    assert_same_bits(array.astype("float32").read().result(), values.astype("float32"))
    narrowed = tl.array(np.linspace(-30, 30, 999, dtype="float32"))
    assert_same_bits(
        narrowed.astype(name).read().result(), narrowed.read().result().astype(values.dtype)
    )


def test_views_across_slabs(file):
    values = ramp(5, 900, 1100)
    save_file({"first": ramp(3, dtype="uint64"), "w": values}, file)
    array, rows = group(file)["w"], [899, 3, 3, 450]
    for index in [
        ...,
        slice(1, 4),
        (..., slice(100, 250)),
        (slice(None, None, -2), rows),
        (..., 7),
    ]:
        assert_same_bits(array.np[index], values[index])
    assert_same_bits(array.T.read().result(), values.T)
    assert_same_bits(
        array.vindex[[4, 0], [1, 899], [5, 6]].read().result(), values[[4, 0], [1, 899], [5, 6]]
    )
    thinned = tl.downsample(array, [1, 100, 100], "stride")
    assert_same_bits(thinned.read().result(), values[:, ::100, ::100])


def bytes_read():
    return tl.experimental_collect_matching_metrics("/tensorstore/kvstore/file/bytes_read")[0][
        "values"
    ][0]["value"]


def test_a_member_costs_no_reading_and_rows_only_their_bytes(file):
    save_file({f"layer{i}": ramp(300, 400) for i in range(5)}, file)
    model, before = group(file), bytes_read()
    arrays = list(model.values())
    assert bytes_read() == before
    arrays[2][10:20].read().result()
    assert bytes_read() - before == 10 * 400 * 2


def test_names_are_any_text(file):
    save_file({name: np.array(i) for i, name in enumerate(NAMES)}, file)
    model = pickle.loads(pickle.dumps(group(file)))
    assert list(model) == sorted(NAMES)
    for i, name in enumerate(NAMES):
        ways = [model[name], tensor(file, name), pickle.loads(pickle.dumps(model[name]))]
        ways += [tl.open(model[name].url).result()] if name else []
        assert [way.read().result() for way in ways] == [i] * len(ways)
        assert model[name].spec().to_json()["tensor"] == name


def test_sharded_models(tmp_path):
    a, b = ramp(4, 3), ramp(7, dtype="float32")
    index = write_shards(tmp_path / "m", [{"a": a}, {"b": b}], {"total_size": 52, "format": "x"})
    with zipfile.ZipFile(tmp_path / "m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for part in index.parent.iterdir():
            archive.write(part, f"m/{part.name}")
    inside = f"{tmp_path}/m.zip/m/{index.name}"
    for place in [index, index.parent, f"{index.parent}/", tmp_path / "m.zip", inside]:
        model = group(place)
        assert list(model) == ["a", "b"]
        assert dict(model.attrs) == {"format": "np", "total_size": 52}
        assert_same_bits(model["b"].read().result(), b)
    for place in [index, index.parent]:
        assert_same_bits(tl.open(f"{place}|safetensors:a").result().read().result(), a)
        with pytest.raises(ValueError, match=r'is a group.* "a", "b"'):
            tl.open(place).result()

    model = group(index)
    (index.parent / "model-00002-of-00002.safetensors").unlink()
    assert model["a"].shape == (4, 3)
    with pytest.raises(FileNotFoundError, match=r"00002.* missing, as after an incomplete"):
        model["b"]
    index.unlink()
    with pytest.raises(ValueError, match="is a shard, but its folder has no index"):
        group(index.parent)


def test_a_group_never_mixes_two_versions(tmp_path):
    index = write_shards(tmp_path, [{"a": ramp(4)}, {"b": ramp(4)}])
    model = group(index)
    first = model["a"]
    write_shards(tmp_path, [{"c": ramp(9), "a": ramp(4) + 1}, {"b": ramp(4) + 1}])
    for attempt in [lambda: first.read().result(), lambda: model["b"]]:
        with pytest.raises(ValueError, match="changed since it was opened"):
            attempt()


def test_rechecking_follows_a_replaced_file(file):
    save_file({"w": ramp(4)}, file)
    array = tensor(file, "w", recheck_cached_metadata=True)
    save_file({"before": ramp(9, dtype="int64"), "w": ramp(4) + 1}, file)
    assert_same_bits(array.read().result(), ramp(4) + 1)


def test_finding_a_model(tmp_path):
    save_file({"weight": ramp(2)}, tmp_path / "lora.safetensors")
    (tmp_path / "unnamed").write_bytes(save({"v": ramp(2)}))
    assert (list(group(tmp_path)), list(group(tmp_path / "unnamed"))) == (["weight"], ["v"])
    with pytest.raises(ValueError, match=r'no tensor "wieght".*Did you mean "weight"'):
        tensor(tmp_path, "wieght")
    with pytest.raises(FileNotFoundError):
        tensor(tmp_path / "absent.safetensors", "w")
    for options in [{"write": True}, {"create": True}]:
        with pytest.raises(ValueError, match="only read"):
            group(tmp_path / "lora.safetensors", **options)
        with pytest.raises(ValueError, match="only read"):
            tensor(tmp_path, "weight", **options)
    with pytest.raises(ValueError, match="read-only"):
        group(tmp_path).attrs["a"] = 1
    save_file({}, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="holds 2 models"):
        group(tmp_path)
    assert len(group(tmp_path / "other.safetensors")) == 0


GOOD = raw_file({"a": entry("U16", [50], [0, 100])}, bytes(100))
PICKLE = pickle.dumps({"w": list(range(40))})
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
BAD = {
    "over the limit of 100 MB": struct.pack("<Q", 100_000_001) + b"{}",
    "overlaps": raw_file({"a": entry(), "b": entry()}, b"1"),
    "hole of 1 bytes": raw_file({"a": entry(offsets=[1, 2])}, b"12"),
    "last 1 bytes belong to no tensor": GOOD + b"x",
    "takes 2 bytes": raw_file({"a": entry("U16")}, b"1"),
    "takes 1 bytes": raw_file({"a": entry(offsets=[1, 0])}, b"1"),
    "overflows": raw_file({"a": entry(shape=[2**40, 2**40, 0], offsets=[0, 0])}),
    "end inside a byte": raw_file({"a": entry("F4")}, b"1"),
    "Unsupported data type": raw_file({"a": entry("U3")}, b"1"),
    "plain integer": raw_file({"a": entry(shape=[1.0])}, b"1"),
    "integer in the range": raw_file({"a": entry(shape=[-1])}, b"1"),
    '"shape" is missing': raw_file({"a": {"dtype": "U8"}}),
    "__metadata__.*string": raw_file({"__metadata__": {"a": 1}}),
    "valid UTF-8, but": raw_file({"\ud800": entry()}, b"1"),
    "not valid UTF-8": raw_file(b'{"\xff": 1}'),
    "byte-order mark": raw_file(b"\xef\xbb\xbf{}"),
    "Expected object": raw_file(b"[]"),
    "Invalid JSON": raw_file(b"{}\0"),
    "incomplete download: it has 0 bytes": b"",
    "incomplete download: it has 20 bytes": GOOD[:20],
    f"incomplete download.*at least {len(GOOD)}": GOOD[:-1],
    "zeros, as after an incomplete download": bytes(500),
    "Git LFS pointer": POINTER,
    "is a pickle": PICKLE,
    "web page": b"<!DOCTYPE html><html></html>",
}


@pytest.mark.parametrize("message", BAD)
def test_what_the_library_refuses(file, message):
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(BAD[message])
    file.write_bytes(BAD[message])
    for attempt in [lambda: group(file), lambda: tensor(file, "a"), tl.open(file).result]:
        with pytest.raises(ValueError, match=rf"m\.safetensors.*{message}"):
            attempt()


def test_duplicate_names(file):
    text = json.dumps({"a": entry(), "b": entry(offsets=[1, 2])}).replace('"b"', '"\\u0061"')
    file.write_bytes(raw_file(text.encode(), b"12"))
    with pytest.raises(ValueError, match='"a" is given twice'):
        group(file)


def test_what_the_library_accepts(file):
    header = {"__metadata__": None, "z": entry(shape=[0], offsets=[0, 0]), "a": entry() | {"x": 1}}
    for size in [128 + 256 * 2, 0x4B50]:  # Sizes that start as a pickle and a zip archive do.
        file.write_bytes(raw_file(f"\n{json.dumps(header)}".ljust(size).encode(), b"\7"))
        assert len(safetensors.deserialize(file.read_bytes())) == 2
        assert group(file)["a"].read().result() == [7]


def test_an_empty_index(tmp_path):
    (tmp_path / "model.safetensors.index.json").touch()
    with pytest.raises(ValueError, match="It is empty, as after an incomplete download"):
        tl.load(tmp_path)


def test_other_files_are_named_for_what_they_are(tmp_path):
    (tmp_path / "old.bin").write_bytes(PICKLE)
    (tmp_path / "model.safetensors.index.json").write_bytes(POINTER)
    cases = {"old.bin": "pickle", "model.safetensors.index.json": "Git LFS"}
    for name, message in cases.items():
        for opener in [tl.open, tl.open_group]:
            with pytest.raises(ValueError, match=f"{name}.*{message}"):
                opener(tmp_path / name).result()


@pytest.mark.parametrize("name", ["../m.safetensors", "/etc/m", "a//b", "..\\m", "", 5, "a\0"])
def test_an_index_never_leads_outside(tmp_path, name):
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": name}}))
    with pytest.raises(ValueError, match="no name inside the folder"):
        group(tmp_path)


def asked_bytes(requests):
    spans = [s.split("-") for r in requests for s in r.headers["Range"][6:].split(",")]
    return sum(int(last) + 1 - int(first) for first, last in spans)


@pytest.mark.parametrize("others", [0, 1500], ids=["small header", "large header"])
def test_three_requests_with_multiple_ranges(nginx, serve, others):
    values = ramp(300, 20000)
    nginx.folder.mkdir(exist_ok=True)
    tensors = {"w": values} | {f"model.layers.{i}.bias": ramp(1) for i in range(others)}
    name = f"{others}.safetensors"
    (nginx.folder / name).write_bytes(save(tensors))
    proxy = serve(nginx.host, kind=Proxy)
    rows = np.random.default_rng(3).permutation(300)[:200]
    for index in [(..., slice(500, 564)), (rows, slice(0, 5000)), (slice(7, 9),)]:
        for opener in [lambda url: tensor(url, "w"), lambda url: group(url)["w"]]:
            proxy.log.clear()
            array = opener(f"{proxy.url}/{name}")
            opening = len(proxy.log)
            assert_same_bits(array.np[index], values[index])
            assert (opening, len(proxy.log)) == (1 + bool(others), 2 + bool(others))
            assert asked_bytes(proxy.log[opening:]) <= values[index].nbytes * 1.5
    for index in [..., (..., slice(None, None, 1500)), (rows, slice(None, None, -1))]:
        assert_same_bits(array.np[index], values[index])


def test_nearby_ranges_merge_without_multiple_ranges(serve):
    values = ramp(300, 4000)
    served = {"data": save({"w": values}), "tag": '"1"'}
    server = serve(lambda request: ranged(request, served["data"], {"ETag": served["tag"]}))
    array = tensor(f"{server.url}/m.safetensors", "w")
    for most in [3, 1]:  # It learns what the server cannot do.
        assert_same_bits(array[:, 5:25].read().result(), values[:, 5:25])
        assert len(server.log) <= most
        server.log.clear()
    served.update(data=save({"w": values + 1}), tag='"2"')
    with pytest.raises(ValueError, match="changed since it was opened"):
        array[3].read().result()


def test_any_store(service):
    context, values = tl.Context(), ramp(40, 50000)
    for spec in [service.spec(), {"driver": "memory"}, {"driver": "ocdbt", "base": "memory://db/"}]:
        folder = tl.KvStore.open(spec, context=context).result() / "folder/"
        folder["lora.safetensors"] = save({"w": values})
        array = group(folder)["w"]
        with tl.Batch() as batch:
            columns = [array[:, i : i + 3].read(batch=batch) for i in (0, 49000)]
        assert_same_bits(columns[1].result(), values[:, 49000:49003])
        assert_same_bits(array[::7, 5:].read().result(), values[::7, 5:])
