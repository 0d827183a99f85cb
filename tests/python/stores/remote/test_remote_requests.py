"""How many requests a read takes, and that saving some never gives stale or mixed data."""

import threading

import numpy as np
import pytest
import tensorlith as tl
import zarr
from sites import Site, noise
from support import create, ramp, sharded


@pytest.fixture
def site(path, serve):
    return Site(path, serve)


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize("codecs", [["bytes"], ["zstd"], ["blosc"]])
def test_a_chunk_of_a_shard_takes_two_requests_cold_and_one_warm(site, codecs, location):
    data = noise(2048, 1024)
    create(
        site.folder, data.shape, data.shape, sharded((512, 512), codecs, index_location=location)
    )[...] = data
    array = site.open()
    for region, requests in (np.s_[:512, :512], 2), (np.s_[1024:1536:5, 600], 1), (np.s_[:], 1):
        np.testing.assert_array_equal(array[region], data[region])
        assert site.new_requests() == requests


def test_a_cached_index_is_never_stale(site):
    local = create(site.folder, (8, 8), (8, 8), sharded((2, 2), ["zstd"]))
    local[4:, 4:] = 1
    array = site.open()
    for region, value in (np.s_[:2, :2], 5), (np.s_[6:, 6:], 7), (np.s_[:2, :2], 0), (np.s_[:], 0):
        for _ in range(2):
            array[6:, 6:].read().result()
            local[region] = value
            np.testing.assert_array_equal(array[region], local[region])


@pytest.mark.parametrize("in_batch", [False, True])
def test_a_read_starts_again_if_its_shard_is_replaced(site, in_batch):
    local = create(site.folder, (8, 8), (8, 8), sharded((2, 2), ["zstd"]))
    local[...] = ramp(8, 8)
    array, replacements = site.open(), [3]

    def replace(request):
        if not request.headers["Range"].startswith("bytes=-") and replacements:
            local[...] = replacements.pop()

    site.before = replace
    read = array[:2, :4].read(batch=tl.Batch() if in_batch else None)
    assert (read.result() == 3).all()
    assert site.new_requests() == 4


def test_reads_in_a_batch_share_requests(site):
    data = noise(64, 64)
    create(site.folder, data.shape, (64, 32), sharded((4, 4), ["zstd"]))[...] = data
    array, store = site.open(), tl.KvStore.open(f"{site.url}/").result()
    regions = [np.s_[y : y + 4, x : x + 4] for y in range(0, 24, 4) for x in (0, 40)]
    # A busy machine can outlast the batch's patience, so the best of several tries counts.
    counts = []
    for _ in range(5):
        with tl.Batch() as batch:
            reads = [array[region].read(batch=batch) for region in regions]
            keys = [store.read("zarr.json", batch=batch) for _ in range(3)]
        for region, read in zip(regions, reads, strict=True):
            np.testing.assert_array_equal(read.result(), data[region])
        assert {key.result().value for key in keys} == {(site.folder / "zarr.json").read_bytes()}
        counts.append(site.new_requests())
    assert min(counts) == 2 * 2 + 1


def test_a_batch_hides_no_write_and_no_failure(site):
    local = create(site.folder, (4,), (2,))
    array = site.open()
    with tl.Batch() as batch:
        for value in 1, 2:
            local[...] = value
            assert array.read(batch=batch).result().tolist() == [value] * 4
    (site.folder / "c/1").write_bytes(b"cut")
    with tl.Batch() as batch:
        cancelled, good, bad = (array[i].read(batch=batch) for i in (0, 1, 2))
        cancelled.cancel()
    assert good.result() == 2
    with pytest.raises(ValueError, match=r"c/1.*truncated"):
        bad.result()


def test_formats_are_probed_side_by_side(site):
    zarr.create_array(site.folder, data=ramp(3), zarr_format=2)
    together = threading.Barrier(3, timeout=60)
    site.before = (
        lambda request: request.path.endswith(("zarr.json", "attributes.json", "info"))
        and together.wait()
    )
    assert tl.open(site.url).result().shape == (3,)
    assert site.new_requests() == 5


@pytest.mark.parametrize(("driver", "requests"), [("zarr3", 1), ("zarr", 2)])
def test_a_consolidated_dataset_opens_without_listing(site, driver, requests):
    root = tl.open_group(site.folder, create=True, driver=driver).result()
    root.create_array("deep/a", dtype="int8", shape=[3], attrs={"k": 1})
    root.consolidate()
    found = tl.open_group(site.url).result()["deep"]
    assert [(name, dict(array.attrs)) for name, array in found.items()] == [("a", {"k": 1})]
    assert site.new_requests() == requests


def test_a_window_of_a_large_file_takes_few_requests(site):
    data = noise(2000, 1000)
    site.folder.mkdir()
    np.save(site.folder / "a.npy", data)
    array = tl.open(f"{site.url}/a.npy|npy").result()
    site.new_requests()
    np.testing.assert_array_equal(array[100:400:9, 5:9], data[100:400:9, 5:9])
    assert site.new_requests() <= 2


def test_groups_and_appending_work_on_object_stores(service):
    root = tl.open_group(service.spec(), create=True).result()
    array = root.create_array("deep/a", dtype="int8", shape=[0], attrs={"k": 1})
    root.consolidate()
    handles = [array, root["deep/a"], root["deep"]["a"]]
    for grown in [handle.append(np.int8([n, n])) for n, handle in enumerate(handles, 1)]:
        grown.result()
    again = tl.open_group(service.spec()).result()["deep/a"]
    assert (again.attrs, sorted(again.np[:])) == ({"k": 1}, [1, 1, 2, 2, 3, 3])
