"""Pipelines on Beam's direct runner."""

import apache_beam as beam
import numpy as np
import pytest
import tensorlith as tl
from apache_beam.testing.util import assert_that, equal_to
from support import assert_same_bits, create, ramp, sharded
from tensorlith.beam import ReadChunks, WriteChunks


def pipeline():
    """The direct runner by its full name. Its short one would download another runner."""
    return beam.Pipeline("BundleBasedDirectRunner", argv=[])


def test_blocks_follow_the_chunks_of_a_view(tmp_path):
    array, data = create(tmp_path, (10, 6), (4, 3)), ramp(10, 6)
    array[...] = data
    spans = [(0, 3, 4), (1, 4, 8), (5, 8, 10)]
    with pipeline() as p:
        blocks = p | ReadChunks(array[3:], (1, -1))
        lists = blocks | beam.MapTuple(lambda offset, values: (offset, values.tolist()))
        assert_that(lists, equal_to([((at, 0), data[a:b].tolist()) for at, a, b in spans]))
        assert_that(p | "Empty" >> ReadChunks(array[:0]), equal_to([]), "NoBlocks")


@pytest.mark.parametrize("chunks", [(7, 9), (35, 27), None])
def test_a_conversion_writes_each_shard_once(tmp_path, chunks):
    source, data = create(tmp_path / "a", (45, 35), (7, 9)), ramp(45, 35)
    source[...] = data
    target = create(tmp_path / "b", (50, 40), (10, 8), sharded((5, 4), ["zstd"]), "uint32")
    expected = np.zeros((50, 40), "uint32")
    expected[3:48, 5:] = 2 * data

    def writes():
        found = tl.experimental_collect_matching_metrics("/tensorstore/kvstore/file/write", True)
        return found[0]["values"][0]["value"]

    before = writes()
    for times in 1, 2:
        with pipeline() as p:
            blocks = p | ReadChunks(tmp_path / "a", chunks)
            doubled = blocks | beam.MapTuple(lambda offset, values: (offset, 2 * values))
            doubled | WriteChunks(target[3:48, 5:])
        assert writes() - before == 25 * times
        assert_same_bits(target.read().result(), expected)


def test_one_commit_publishes_all_blocks(tmp_path):
    source, data = create(tmp_path / "a", (45, 35), (7, 9)), ramp(45, 35)
    source[...] = data
    layout, url = tl.ChunkLayout(chunk_shape=[4, 4]), f"{tmp_path}/repo|icechunk:b"
    target = tl.create(url, dtype="uint16", shape=data.shape, chunk_layout=layout).result()
    with pipeline() as p:
        p | ReadChunks(source, (7, 9)) | WriteChunks(target, message="Blocks")
    assert_same_bits(target.read().result(), data)
    assert len(list((tmp_path / "repo/snapshots").iterdir())) == 3


def test_what_no_block_covers_is_kept(tmp_path):
    array = create(tmp_path, (8,), (4,))
    array[...] = 9
    ones = np.ones(2, "uint8")
    with pipeline() as p:
        p | beam.Create([((0,), ones), ((0,), ones), ((3,), 2 * ones)]) | WriteChunks(array)
    assert array.read().result().tolist() == [1, 1, 9, 2, 2, 9, 9, 9]


def test_a_scalar(tmp_path):
    array = create(tmp_path, (), ())
    with pipeline() as p:
        p | ReadChunks(tl.array(np.uint16(5))) | WriteChunks(array)
    assert array.read().result() == 5


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (((6,), ramp(3)), "leaves the array"),
        (((-1,), ramp(1)), "leaves the array"),
        (((0, 0), ramp(3)), "must have 1 dimensions"),
        (((0,), np.ones(3)), "does not convert safely"),
    ],
)
def test_bad_blocks(tmp_path, block, message):
    array = create(tmp_path, (8,), (4,))
    with pytest.raises(Exception, match=message), pipeline() as p:
        p | beam.Create([block]) | WriteChunks(array)
    assert not array.read().result().any()
