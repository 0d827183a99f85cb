"""`Loader`."""

import gc
import pickle
import random
import time

import numpy as np
import pytest
import tensorlith as ts
from support import BYTES, create, ramp, run_python

ZSTD = (BYTES, "zstd")


def stored(path, values, chunk):
    array = create(path, values.shape, chunk, ZSTD, dtype=values.dtype.name)
    array[...] = values
    return array


def numbered(count, chunk):
    """Row `i` is `i`, and `reads` lists the chunks that are computed."""
    reads = []

    def fill(domain, out, parameters):
        reads.append(domain.origin[0])
        out[...] = np.array(list(domain[0])).reshape(-1, 1)

    layout = ts.ChunkLayout(chunk_shape=[chunk, 32])
    return ts.virtual_chunked(fill, dtype="int32", shape=[count, 32], chunk_layout=layout), reads


def order(loader):
    return [row for _, rows in loader for row in rows.tolist()]


def test_batches_have_the_form_of_the_arrays(tmp_path):
    x, y = ramp(50, 3, 2), np.arange(50) % 7
    a, b = stored(tmp_path, x, (8, 2, 2)), ts.array(y)
    words = np.array([f"row {i}" for i in range(50)], object)
    batch, rows = next(iter(ts.Loader({"x": a, "y": b}, 16, indices=True)))
    assert list(batch) == ["x", "y"]
    assert np.array_equal(batch["x"], x[rows])
    assert np.array_equal(batch["y"], y[rows])
    assert [len(pair[1]) for pair in ts.Loader([a, b], 16)] == [16, 16, 16, 2]
    assert np.array_equal(np.concatenate(list(ts.Loader(a, 16, shuffle=False))), x)
    loader = ts.Loader([ts.array(words, dtype="ustring"), a[:, :0]], 9, indices=True, buffer_size=1)
    for (text, empty), rows in [*loader, *loader]:
        assert text.tolist() == words[rows].tolist()
        assert empty.shape == (len(rows), 0, 2)
    assert list(ts.Loader(a[:0], 4)) == []


@pytest.mark.parametrize("seed", range(40))
def test_ranks_get_equal_batches_of_any_view(seed, tmp_path):
    pick = random.Random(seed)
    count, size, world = pick.randint(1, 150), pick.randint(1, 12), pick.randint(1, 5)
    values = ramp(count + 9, 40)
    array = stored(tmp_path, values, (pick.randint(3, 60), pick.choice([16, 40])))
    key = pick.choice([np.s_[9:], np.s_[count - 1 :: -1], np.s_[3 : count + 3, ::3], "listed"])
    key = sorted(pick.sample(range(count + 9), count)) if key == "listed" else key
    labels = stored(tmp_path / "labels", np.arange(count), (pick.randint(5, 200),))
    options = {
        "drop_last": pick.random() < 0.4,
        "buffer_size": pick.choice([1, 9000, 50000, "1M"]),
        "block_size": pick.choice([None, None, 1, 7]),
        "world_size": world,
    }
    seen, sizes = [], []
    for rank in range(world):
        loader = ts.Loader([array[key], labels], size, rank=rank, **options)
        batches = list(loader)
        assert len(batches) == len(loader)
        sizes.append([len(rows) for _, rows in batches])
        for x, rows in batches:
            assert np.array_equal(x, values[key][rows])
            seen += rows.tolist()
    assert sizes == [sizes[0]] * world
    if options["drop_last"]:
        assert len(seen) == len(set(seen)) == count // (world * size) * world * size
    else:
        assert set(seen) == set(range(count))
        assert len(seen) == -(-count // world) * world


def test_an_epoch_decodes_each_chunk_once():
    (x, x_reads), (y, y_reads) = numbered(2000, 20), numbered(2000, 700)
    loader = ts.Loader([x, y[:, 0]], 64, buffer_size=60_000, indices=True)
    rows = order(loader)
    assert sorted(x_reads) == list(range(0, 2000, 20))
    assert sorted(y_reads) == [0, 700, 1400]
    assert len({row // 20 for row in rows[:64]}) > 12


def test_it_reads_one_buffer_ahead():
    x, reads = numbered(4000, 20)
    batches = iter(ts.Loader(x, 100, buffer_size=62_000))
    next(batches)
    deadline = time.monotonic() + 20
    while len(reads) < 40 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.05)
    assert len(reads) == 40  # Two buffers of 400 rows.


def test_the_order_follows_seed_and_epoch():
    def loader(**options):
        return ts.Loader(ts.array(np.arange(12)), 5, indices=True, **options)

    one = loader()
    first, second = order(one), order(one)
    assert first == [9, 7, 4, 0, 1, 10, 5, 6, 11, 8, 2, 3]  # Saved positions rely on this order.
    assert (one.epoch, first != second, first != order(loader(seed=1))) == (2, True, True)
    assert one.state_dict()["fingerprint"] == "4494e6b30b5233fb"
    one.set_epoch(1)
    assert order(one) == second


def test_rows_are_equally_likely_in_each_place(tmp_path):
    array = stored(tmp_path, np.arange(12), (12,))
    loader = ts.Loader(array, 5, rank=0, world_size=2, drop_last=True)
    counts = np.zeros((5, 12))
    for _ in range(1200):
        (rows,) = loader
        counts[range(5), rows] += 1
    assert 60 < counts.min() <= counts.max() < 140


@pytest.mark.parametrize("options", [{}, {"crop": [3, 2]}, {"crop": [3], "samples": 8}])
def test_it_resumes_after_any_batch(options, tmp_path):
    array = stored(tmp_path, ramp(90, 6), (4, 6))

    def make(**more):
        return ts.Loader(array, 4, buffer_size=9000, rank=1, world_size=2, **options, **more)

    loader = make()
    loader.set_epoch(3)
    batches, states = zip(*((batch.tolist(), loader.state_dict()) for batch in loader), strict=True)
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(state)
        resumed.set_epoch(3)
        resumed = pickle.loads(pickle.dumps(resumed))
        assert tuple(batch.tolist() for batch in resumed) == batches[done:]
    with pytest.raises(ValueError, match="another order"):
        make(seed=1).load_state_dict(states[0])


@pytest.mark.parametrize("samples", [3, None, 4000])
def test_crops_are_uniform_and_aligned(samples, tmp_path):
    image, mask = ramp(3, 11, 14), ramp(1, 11, 14)[:, ::-1]
    arrays = stored(tmp_path / "a", image, (3, 2, 3)), stored(tmp_path / "b", mask, (1, 7, 7))
    options = {"crop": [None, 3, 4], "samples": samples, "buffer_size": 30_000, "indices": True}
    loader, counts = ts.Loader(arrays, 50, **options), np.zeros((9, 11))
    while counts.sum() < 3000:
        before = counts.sum()
        for (a, b), corners in loader:
            np.add.at(counts, tuple(corners.T[1:]), 1)
            _, y, x = corners[-1]
            assert np.array_equal(a[-1], image[:, y : y + 3, x : x + 4])
            assert np.array_equal(b[-1], mask[:, y : y + 3, x : x + 4])
        assert counts.sum() - before == (samples or 16)
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 150  # χ², with 98 degrees.


def test_few_crops_of_a_vast_array_start_at_once(tmp_path):
    array = create(tmp_path, (10**6,) * 3, (32,) * 3)
    assert [b.shape for b in ts.Loader(array, 4, crop=[8] * 3, samples=8)] == [(4, 8, 8, 8)] * 2


def test_damage_is_an_error_and_loses_no_batch(tmp_path):
    array = stored(tmp_path, np.arange(400), (10,))
    chunk = tmp_path / "c/17"
    good = chunk.read_bytes()
    chunk.write_bytes(good[:9])
    loader, rows = ts.Loader(array, 10, buffer_size=9000), []
    with pytest.raises(ValueError, match=r"Array 0: .*c/17"):
        rows.extend(loader)
    chunk.write_bytes(good)
    assert sorted(np.concatenate([*rows, *loader])) == list(range(400))


def test_growing_and_transactions(tmp_path):
    array = stored(tmp_path, np.arange(20), (8,))
    loader = ts.Loader(array, 30, shuffle=False)
    array.append(np.arange(5)).result()
    assert [batch.tolist() for batch in loader] == [list(range(20))]
    pending = array.with_transaction(ts.Transaction())
    pending[3] = 99
    assert next(iter(ts.Loader(pending, 5, shuffle=False))).tolist() == [0, 1, 2, 99, 4]
    array.resize(exclusive_max=[10]).result()
    with pytest.raises(ValueError, match="shrunk"):
        list(loader)


def test_two_loops_do_not_share_batches():
    loader = ts.Loader(numbered(200, 10)[0], 8, buffer_size=9000)
    first = iter(loader)
    kept = next(first)
    copy, second = kept.copy(), iter(loader)
    next(second)
    with pytest.raises(RuntimeError, match="another loop"):
        next(first)
    del loader, first, second
    gc.collect()
    assert np.array_equal(kept, copy)


def test_the_exit_does_not_wait_for_the_rest():
    done = run_python("""
import tensorlith as ts, time
def fill(domain, out, parameters):
    time.sleep(0.001)
    out[...] = 1
layout = ts.ChunkLayout(chunk_shape=[1])
slow = ts.virtual_chunked(fill, dtype="u1", shape=[10**6], chunk_layout=layout)
batches = iter(ts.Loader(slow, 100, buffer_size=9000))
assert next(batches).sum() == 100
""")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ([], {}, "At least one array"),
        ([(4,), (5,)], {}, "Array 1: Dimension 0 has extent 5, but 4 in array 0"),
        ([()], {}, "It has 0 dimensions, but needs 1"),
        ([(4, 4)], {"crop": [2, 5]}, "Dimension 1 has extent 4, but the crop has 5"),
        ([(4,)], {"crop": [0]}, "crop"),
        ([(4,)], {"crop": [2], "shuffle": False}, "for rows"),
        ([(4,)], {"samples": 3}, 'needs "crop"'),
        ([(4,)], {"world_size": 2}, 'needs "rank"'),
        ([(4,)], {"world_size": 2, "rank": 2}, "rank"),
        ([(4,)], {"buffer_size": "much"}, "buffer_size"),
        ([(4,)], {"framework": "other"}, "framework"),
    ],
)
def test_bad_arguments(arrays, options, message):
    with pytest.raises(ValueError, match=message):
        ts.Loader([ts.array(np.zeros(shape)) for shape in arrays], 2, **options)


def test_a_window_too_large_for_the_cache():
    """Its rows are streamed, and start anywhere in a cache line."""
    values = np.arange(8400 * 1001, dtype="uint32").reshape(8400, 1001)
    layout = ts.ChunkLayout(chunk_shape=[100, 1001])
    spec = {"driver": "zarr3", "kvstore": "memory://"}
    array = ts.open(spec, create=True, dtype="uint32", shape=values.shape, chunk_layout=layout)
    array.result().write(values).result()
    seen = 0
    for batch, rows in ts.Loader(array.result(), 500, indices=True):
        assert np.array_equal(batch, values[rows.ravel()])
        seen += len(batch)
    assert seen == len(values)
