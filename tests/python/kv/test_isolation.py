"""One read of a view, or through a kvstack, never sees half an atomic commit."""

import threading

import numpy as np
import pytest
import tensorlith as tl
from support import BYTES, grid, run_python

COMMITS = 40


def store_spec(kind, tmp_path):
    folder = {"driver": "file", "path": f"{tmp_path}/"}
    kinds = {"memory": {"driver": "memory"}, "ocdbt": {"driver": "ocdbt", "base": folder}}
    return kinds.get(kind, folder)


@pytest.fixture
def context():
    return tl.Context({"file_io_sync": False})


@pytest.fixture(params=["file", "memory", "ocdbt"])
def root(request, tmp_path, context):
    return tl.KvStore.open(store_spec(request.param, tmp_path), context=context).result()


def create_in(store, shape, chunk):
    spec = {"driver": "zarr3", "metadata": {"chunk_grid": grid(*chunk), "codecs": [BYTES]}}
    return tl.create(spec, kvstore=store, shape=shape, dtype="uint8").result()


def assert_never_torn(view, arrays):
    def commit_all():
        for value in range(1, COMMITS + 1):
            with tl.Transaction(atomic=True) as transaction:
                for array in arrays:
                    array.with_transaction(transaction)[...] = value

    writer = threading.Thread(target=commit_all)
    writer.start()
    torn = []
    while writer.is_alive():
        seen = view.read().result()
        if seen.min() != seen.max():
            torn.append(np.unique(seen))
    assert not torn
    assert (view.read().result() == COMMITS).all()


@pytest.mark.parametrize(
    "join",
    [
        lambda arrays: tl.concat(arrays, 0),
        lambda arrays: tl.stack([tl.concat(arrays[:4], 0), tl.concat(arrays[4:], 0)]),
        lambda arrays: tl.overlay([a.translate_by[i] for i, a in enumerate(arrays)]),
    ],
    ids=["concat", "nested", "overlay"],
)
def test_layers_are_read_from_one_state(root, join):
    arrays = [create_in(root / f"{i}/", [2], [1]) for i in range(8)]
    assert_never_torn(join(arrays), arrays)


def test_a_kvstack_is_read_from_one_state(root, context):
    array = create_in(root / "a/", [4, 4], [1, 1])
    layers = [
        {"base": (root / "a/").spec().to_json()},
        {"base": (root / "a/c/3/").spec().to_json(), "prefix": "c/3/"},
    ]
    spec = {"driver": "zarr3", "kvstore": {"driver": "kvstack", "layers": layers}}
    assert_never_torn(tl.open(spec, context=context).result(), [array])


@pytest.mark.parametrize(
    "wrap",
    [lambda array: tl.cast(array, "int32"), lambda array: tl.downsample(array, [1, 2], "max")],
    ids=["cast", "downsample"],
)
def test_a_view_that_reads_in_blocks_reads_one_state(root, wrap):
    array = create_in(root / "a/", [4, 1 << 19], [1, 1 << 19])
    assert_never_torn(wrap(array), [array])


def test_more_layers_than_descriptors_can_be_read(tmp_path):
    done = run_python(
        """
        import resource, sys, tensorlith as tl
        context = tl.Context({"file_io_sync": False})
        paths = [f"{sys.argv[1]}/{i}" for i in range(150)]
        arrays = [tl.create(p, shape=[1], dtype="uint8", context=context).result() for p in paths]
        for array in arrays:
            array[...] = 1
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        assert tl.concat(arrays, 0).read().result().all()
        """,
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
