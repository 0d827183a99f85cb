"""Each adjustable limit refuses what is past it by name, and lets it through once it is raised."""

import gzip
import json
import os
import re
import zipfile

import numpy as np
import pytest
import tensorlith as tl
from mocks import Reply, Server
from support import BYTES, ROOT, create, ramp, run_python, sharded


@pytest.fixture(autouse=True)
def usual_limits():
    limits = tl.get_limits()
    yield limits
    tl.set_limits(**limits)


def assert_needs(action, **limits):
    """`action` works with exactly this much, and with one less it names the limit."""
    ((name, value),) = limits.items()
    tl.set_limits(**{name: value - 1})
    with pytest.raises(ValueError, match=f"RESOURCE_EXHAUSTED.*{name}.*TENSORLITH_MAX_"):
        action()
    tl.set_limits(**limits)
    return action()


def test_the_manual_has_each_limit_with_its_default(usual_limits):
    rows = re.findall(
        r"^\| `(\w+)` \| ([\d,]+) ?(\w*) \|", (ROOT / "docs/reference/limits.md").read_text(), re.M
    )
    units = {"": 1, "MiB": 1 << 20, "GiB": 1 << 30}
    assert {n: int(v.replace(",", "")) * units[unit] for n, v, unit in rows} == usual_limits


def test_metadata(path):
    create(path, [4], [4]).attrs["notes"] = "x" * 5000
    size = (path / "zarr.json").stat().st_size
    assert assert_needs(lambda: tl.open(path).result().shape, metadata_bytes=size) == (4,)


def test_chunks(path):
    array = create(path, [1000], [1000], [BYTES, {"name": "zstd"}])
    array[...] = ramp(1000)
    assert assert_needs(lambda: array[7].read().result(), chunk_bytes=2000) == 8
    assert_needs(lambda: array[7].write(1).result(), chunk_bytes=2000)
    # Straight into the caller's memory, a chunk costs nothing.
    tl.set_limits(chunk_bytes=0)
    assert array.read().result()[7] == 1


def test_shard_indexes(path):
    create(path, [100], [100], sharded([1]))
    assert_needs(lambda: tl.open(path).result(), shard_index_bytes=1600)


def test_strings(path):
    array = create(path, [1], [1], [{"name": "vlen-utf8"}, {"name": "zstd"}], dtype="ustring")
    assert_needs(lambda: array.write(np.array(["x" * 1000], object)).result(), string_bytes=1008)
    assert assert_needs(lambda: array.read().result(), string_bytes=1008)[0] == "x" * 1000


def test_zip_entries(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "abc":
            archive.writestr(name, name)

    def keys():
        return tl.KvStore.open(f"{tmp_path}/a.zip|zip:").result().list().result()

    assert assert_needs(keys, zip_entries=3) == [b"a", b"b", b"c"]


def test_replies():
    def respond(request):
        if request.path == "/packed":
            return Reply(200, gzip.compress(bytes(5000)), {"Content-Encoding": "gzip"})
        if request.path == "/endless":
            return Reply(200, b"xx", {"Content-Length": 1 << 50}, cut=True)
        left = int(request.path[1:])
        return Reply(302, headers={"Location": f"/{left - 1}"}) if left else Reply(200, b"here")

    with Server(respond) as server:
        store = tl.KvStore.open(f"{server.url}/").result()
        assert assert_needs(lambda: store["packed"], inflated_bytes=5000) == bytes(5000)
        assert assert_needs(lambda: store["15"], redirects=15) == b"here"
        with pytest.raises(ValueError, match="chunk_bytes"):
            store["endless"]


def test_listings():
    def respond(request):
        page = int(request.query.get("continuation-token", 1))
        token = f"<NextContinuationToken>{page + 1}</NextContinuationToken>"
        more = f"<IsTruncated>true</IsTruncated>{token}"
        entry = f"<Contents><Key>{page}</Key></Contents>"
        return Reply(200, f"<ListBucketResult>{entry}{more if page < 5 else ''}</ListBucketResult>")

    with Server(respond) as server:
        spec = {"driver": "s3", "bucket": "b", "endpoint": server.url}
        store = tl.KvStore.open({**spec, "aws_credentials": {"type": "anonymous"}}).result()
        assert len(assert_needs(lambda: store.list().result(), listing_pages=5)) == 5


def test_bad_settings_change_nothing(usual_limits):
    with pytest.raises(ValueError, match='Did you mean "chunk_bytes"'):
        tl.set_limits(chunk_byte=1)
    for value in (-1, 1 << 41):
        with pytest.raises(ValueError, match="from 0 to 2"):
            tl.set_limits(redirects=value)
    assert tl.get_limits() == usual_limits


@pytest.mark.parametrize(
    ("text", "printed"),
    [("12", "12"), ("16G", str(16 << 30)), ("", str(4 << 30))]
    + [(bad, "must be a number") for bad in ("lots", "-1", "1.5G", "2T", "9" * 30)],
)
def test_variables(text, printed):
    source = "import tensorlith as tl; print(tl.get_limits()['chunk_bytes'])"
    done = run_python(source, env={**os.environ, "TENSORLITH_MAX_CHUNK_BYTES": text})
    assert printed in done.stdout + done.stderr


def test_the_deepest_stack_opens():
    spec = {"driver": "array", "array": [1, 2], "dtype": "int32"}
    for _ in range(60):
        spec = {"driver": "stack", "layers": [spec]}
    assert tl.open(spec).result().read().result().tolist() == [1, 2]


def test_a_huge_prime_shard_gets_chunks():
    prime = 2**61 - 1
    layout = tl.ChunkLayout(write_chunk_shape=[prime], read_chunk_elements=2**40)
    spec = {"driver": "zarr3", "kvstore": "memory://"}
    with pytest.raises(ValueError, match=r"shard|large"):
        tl.open(spec, create=True, dtype="int8", shape=[prime], chunk_layout=layout).result()


def test_wide_objects_are_compared_in_any_order():
    context, wide = tl.Context(), {str(i): i for i in range(100_000)}

    def open_with(members, **mode):
        metadata = {"shape": [1], "data_type": "int8", "attributes": {"wide": members}}
        spec = {"driver": "zarr3", "kvstore": "memory://", "metadata": metadata}
        return tl.open(spec, context=context, **mode).result()

    open_with(wide, create=True)
    backwards = dict(reversed(wide.items()))
    assert open_with(backwards).shape == (1,)
    with pytest.raises(ValueError, match="attributes"):
        open_with({**backwards, "7": 8})


def test_wide_metadata_opens(tmp_path):
    create(tmp_path, [2], [2])
    metadata = json.loads((tmp_path / "zarr.json").read_text())
    metadata |= {f"x{i}": {"must_understand": False} for i in range(200_000)}
    (tmp_path / "zarr.json").write_text(json.dumps(metadata))
    assert tl.open(tmp_path).result().shape == (2,)


def test_a_huge_element_has_no_fill_value_for_each_byte(tmp_path):
    metadata = {"shape": [1], "chunks": [1], "dtype": "|S16777216", "fill_value": "YQ=="}
    metadata |= {"zarr_format": 2, "order": "C", "compressor": None, "filters": None}
    (tmp_path / ".zarray").write_text(json.dumps(metadata))
    array = tl.open({"driver": "zarr", "kvstore": str(tmp_path), "open_as_void": True}).result()
    assert array.fill_value is None
    assert array[0, :2].read().result().tobytes() == b"a\0"


def test_databases_nest_four_deep():
    store = tl.KvStore.open("memory://" + "|ocdbt:a/" * 4).result()
    store["key"] = b"value"
    assert store["key"] == b"value"
    with pytest.raises(ValueError, match="nested deeper than the limit of 4"):
        tl.KvStore.open("memory://" + "|ocdbt:a/" * 5).result()
