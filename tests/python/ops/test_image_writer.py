"""Recordings, beside pyramids of the same frames, and as other tools and later readers see them."""

import gc
import json
import math
import os
import signal
import subprocess
import time
import warnings

import numpy as np
import pytest
import tensorlith as tl
import zarr
from services import Service
from support import assert_same_bits, files, python_command, run_python

UNSYNCED = tl.Context({"file_io_sync": False})
SMALL = {"dtype": "uint16", "axes": "tyx", "shape": [None, 20, 24], "chunks": [1, 8, 8]}
SMALL |= {"shards": [4, 16, 16], "levels": 2}


def noise(*shape, dtype="uint16"):
    return np.random.default_rng(5).integers(1, 100, shape).astype(dtype)


def level(path, index=0):
    return tl.open(f"{path}/{index}").result()


def await_frames(path, count, index=0):
    deadline = time.monotonic() + 60
    while level(path, index).shape[0] < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def random_case(random):
    outer = "".join(random.permutation(list("tcz"))[: random.integers(1, 4)])
    frame = ["yx", "yx", "xy", "yxc", "yxz"][random.integers(5)]
    axes = outer + "".join(name for name in frame if name not in outer)
    shape = [int(random.integers(2, {"t": 5, "c": 4, "z": 12}.get(name, 22))) for name in axes]
    chunks = [int(random.integers(1, 4)) + 4 * (name in "yx") for name in axes]
    shards = [chunk * int(random.integers(1, 4)) for chunk in chunks]
    return (
        axes,
        shape,
        {
            "chunks": chunks,
            "shards": shards if random.integers(5) else "none",
            "levels": int(random.integers(1, 4)),
            "method": random.choice(
                ["mean", "mean", "mode", "median", "min", "max", "stride"]
            ).item(),
            "voxel_size": [int(random.choice([1, 2])) if name == "z" else 1 for name in axes],
            "context": UNSYNCED,
        },
    )


@pytest.mark.filterwarnings("ignore:The source is too small")
@pytest.mark.parametrize("seed", range(int(os.environ.get("TENSORLITH_RECORDINGS", "25"))))
def test_levels_are_those_of_a_pyramid(tmp_path, path, seed):
    random = np.random.default_rng(seed)
    axes, shape, options = random_case(random)
    shape[0] += 4 * (axes[0] == "z")  # So that a pyramid halves it as often as a recording.
    values = noise(*shape, dtype=random.choice(["uint8", "int16", "float32", "float16"]))
    if values.dtype.kind == "f":
        values[values < 20] = np.nan
    frames = values.reshape(-1, *shape[min(map(axes.index, "yx")) :])
    given = [None if seed % 2 else shape[0], *shape[1:]]
    with tl.ImageWriter(path, dtype=values.dtype, axes=axes, shape=given, **options) as writer:
        for part in np.split(frames, np.sort(random.integers(0, len(frames), 3))):
            writer.append(part)
    report = writer.close()
    expected = tl.pyramid(values, tmp_path / "p", axes=axes, **options)["levels"]
    assert report["frames"] == len(frames)
    for index, (ours, theirs) in enumerate(zip(report["levels"], expected, strict=True)):
        assert ours["shape"] == theirs["shape"]
        stored = level(tmp_path / "p", index).read().result()
        assert_same_bits(level(path, index).read().result(), stored)


def test_it_is_valid_ome_zarr(path):
    import ome_zarr_models.v05

    values = noise(3, 2, 5, 600, 70)
    with tl.ImageWriter(
        path,
        dtype="uint16",
        axes="tczyx",
        shape=[None, 2, 5, 600, 70],
        channels=["DAPI", "GFP"],
        voxel_size=["30s", None, "2um", "0.5um", "0.5um"],
        context=UNSYNCED,
    ) as writer:
        for stack in values:
            writer.append(stack)
    group = zarr.open_group(path, mode="r")
    with warnings.catch_warnings(action="error"):
        image = ome_zarr_models.v05.Image.from_zarr(group).attributes.ome.multiscales[0]
    assert [axis.unit for axis in image.axes] == ["second", None, *["micrometer"] * 3]
    assert group["0"].shards is not None
    assert [one["label"] for one in group.attrs["ome"]["omero"]["channels"]] == ["DAPI", "GFP"]
    smaller = tl.downsample(tl.array(values), [1, 1, 1, 2, 2], "mean").read().result()
    assert image.datasets[1].coordinateTransformations[0].scale == [30, 1, 2, 1, 1]
    assert np.array_equal(group["0"][:], values)
    assert np.array_equal(group["1"][:], smaller)


def test_readers_see_finished_shards_which_are_written_once(path):
    values, seen = noise(10, 20, 24), {}
    with tl.ImageWriter(path, **SMALL) as writer:
        assert level(path).shape == (0, 20, 24)
        for count in (4, 8):
            writer.append(values[:5] if count == 4 else values[5:9])
            await_frames(path, count)
            await_frames(path, count, 1)
            assert np.array_equal(zarr.open_array(path / "0", mode="r")[:], values[:count])
            for file in (path / "0/c").rglob("[0-9]"):
                if file.is_file():
                    seen.setdefault(file, (file.stat().st_ino, file.stat().st_mtime_ns))
        writer.append(values[9])
    assert len(seen) == 8
    assert seen == {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in seen}
    assert np.array_equal(level(path).read().result(), values)
    assert not [name for name in files(path) if "lock" in str(name)]


def test_a_full_queue_waits_and_memory_stays_bounded(path):
    done = run_python(
        """
        import re, sys, numpy as np, tensorlith as tl
        def figure(file, name):
            return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/" + file).read())[1])
        frame = np.random.default_rng(0).integers(1, 4000, (512, 512), "uint16")
        with tl.ImageWriter(sys.argv[1], dtype="uint16", axes="tyx", shape=[None, 512, 512],
                            chunks=256, codec="zstd:1", memory="8M",
                            context=tl.Context({"file_io_sync": False})) as writer:
            before = figure("status", "VmHWM")
            writer.append(np.broadcast_to(frame, (300, 512, 512)))
        print((figure("status", "VmHWM") - before) >> 10, figure("io", "wchar"))
        assert (tl.open(sys.argv[1] + "/0").result()[:, 300].read().result() == frame[300]).all()
        """,
        path,
    )
    assert done.returncode == 0, done.stderr
    growth, written = map(int, done.stdout.split())
    assert level(path).shape[0] == 300
    assert growth < 50  # Of 150 MiB.
    assert written < 1.1 * sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def test_a_killed_recording_opens(path):
    source = f"""
        import itertools, sys, numpy as np, tensorlith as tl
        writer = tl.ImageWriter(sys.argv[1], memory="1M", **{SMALL})
        print(flush=True)
        for number in itertools.count():
            writer.append(np.full((20, 24), number % 60000 + 1, "uint16"))
        """
    with subprocess.Popen(python_command(source, path), stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            await_frames(path, 12)
            await_frames(path, 12, 1)
        finally:
            process.kill()
    for array in dict(zarr.open_group(path, mode="r").arrays()).values():
        values = array[:]
        assert len(values) >= 12
        assert (values == np.arange(1, len(values) + 1)[:, None, None]).all()
    # Shards that were finished after the last change of the shape are whole too.
    shards = [file for file in (path / "0/c").glob("*/*/[0-9]")]
    cells = [list(map(int, file.parts[-3:])) for file in shards]
    shape = [4 * max(cells)[0] + 4, None, None]
    grown = level(path).resize(exclusive_max=shape, resize_metadata_only=True).result()
    for t, y, x in cells:
        assert grown[4 * t + 3, 16 * y, 16 * x].read().result() == 4 * t + 4


@pytest.mark.parametrize("driver", ["zarr3", "zarr2"])
@pytest.mark.parametrize("how", ["resize", "transaction", "append", "salvage"])
def test_a_killed_recording_grows_without_its_stray_chunks(path, driver, how):
    source = """
        import os, pathlib, sys, time, numpy as np, tensorlith as tl
        options = {"chunks": [1, 1, 8, 8], "shards": "none", "shape": [None, 2, 8, 8]}
        writer = tl.ImageWriter(sys.argv[1], dtype="uint8", axes="tcyx", **options)
        writer.append(np.full((2, 8, 8), 7, "uint8"))
        writer.append(np.full((8, 8), 9, "uint8"))
        level = pathlib.Path(sys.argv[1].split("|")[0], "0")
        while not (any(level.glob("**/1/0/0/0")) and tl.open(level).result().shape[0]):
            time.sleep(0.005)
        os._exit(0)
        """
    subprocess.run(python_command(source, f"{path}|{driver}"), check=True, timeout=60)
    array = level(path)
    assert array.shape[0] == 1 and array.attrs["unfinished_recording"]
    if how == "append":
        array.append(np.ones([2, 8, 8], "uint8")).result()
    elif how == "transaction":
        with tl.Transaction() as transaction:
            array.with_transaction(transaction).resize(exclusive_max=[2, None, None, None]).result()
    else:
        array.resize(exclusive_max=[2, 2, 8, 8], resize_metadata_only=how == "salvage").result()
    grown = zarr.open_array(path / "0", mode="r")
    added = {"append": [1, 1], "salvage": [9, 0]}.get(how, [0, 0])
    assert grown[:, :, 3, 3].tolist() == [[7, 7], added]
    assert ("unfinished_recording" in grown.attrs) == (how == "salvage")


def test_a_recording_that_ends_early(path):
    values = noise(2, 3, 8, 8)
    writer = tl.ImageWriter(path, dtype="uint16", axes="tzyx", shape=[5, 3, 8, 8], context=UNSYNCED)
    assert level(path).shape == (5, 3, 8, 8)
    writer.append(values.reshape(6, 8, 8)[:4])
    with pytest.warns(RuntimeWarning) as caught:
        assert writer.close()["frames"] == 4
    assert "after 2 of its 5" in str(caught[0].message)
    assert "lacks 2 of its 3" in str(caught[1].message)
    values[1, 1:] = 0
    assert np.array_equal(level(path).read().result(), values)
    with pytest.raises(ValueError, match="closed"):
        writer.append(values[0])


def test_frames_that_do_not_fit_change_nothing(path):
    values = noise(3, 20, 24)
    with tl.ImageWriter(path, **SMALL | {"shape": [3, 20, 24]}, context=UNSYNCED) as writer:
        writer.append(values[0].astype("uint8"))
        with pytest.raises(ValueError, match="a frame has"):
            writer.append(values[1].T)
        with pytest.raises((TypeError, ValueError), match="float"):
            writer.append(values[1] + 0.5)
        with pytest.raises(ValueError, match="room for 2 more"):
            writer.append(values)
        writer.append(np.asfortranarray(values[:0:-1])[::-1])
    assert np.array_equal(level(path).read().result(), values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already a group"),
        ({"axes": "yxt", "overwrite": True}, "none before y and x"),
        ({"axes": "tyy", "overwrite": True}, "each once"),
        ({"axes": "tzyx", "overwrite": True}, "3 extents"),
        ({"shape": [4, None, 5], "overwrite": True}, "only the first"),
        ({"shape": [2**40, 2**20, 2**20], "overwrite": True}, "too large"),
        ({"dtype": "string", "overwrite": True}, "has numbers"),
        ({"channels": ["a", "b"], "overwrite": True}, "for each channel"),
        ({"chunks": {"z": 1}, "overwrite": True}, "does not fit"),
        ({"shards": [-1, 8, 8], "overwrite": True}, "axis that grows"),
        ({"shards": [4, 12, 12], "overwrite": True}, "multiple"),
        ({"chunks": [2**20, 8, 8], "shards": None, "overwrite": True}, 'more "memory"'),
    ],
)
def test_a_refusal_leaves_the_old_image(path, options, message):
    with tl.ImageWriter(path, **SMALL, context=UNSYNCED) as writer:
        writer.append(noise(20, 24))
    with pytest.raises(ValueError, match=message):
        tl.ImageWriter(path, **SMALL | options, memory="64M")
    assert np.array_equal(level(path).read().result(), noise(1, 20, 24))


def test_a_writer_whose_image_was_overwritten_fails(path):
    first = tl.ImageWriter(path, **SMALL, context=UNSYNCED)
    with tl.ImageWriter(path, **SMALL, overwrite=True, context=UNSYNCED) as second:
        second.append(noise(4, 20, 24))
    first.append(noise(3, 20, 24) + 1)
    with pytest.raises(ValueError, match="Another writer"):
        first.close()
    assert np.array_equal(level(path).read().result(), noise(4, 20, 24))


def test_a_writer_that_is_left_open_stores_its_frames(tmp_path, path):
    tl.ImageWriter(path, **SMALL, context=UNSYNCED).append(noise(3, 20, 24))
    gc.collect()
    assert np.array_equal(level(path).read().result(), noise(3, 20, 24))
    source = f"""
        import os, sys, numpy as np, tensorlith as tl
        writer = tl.ImageWriter(sys.argv[1], **{SMALL})
        writer.append(np.ones((5, 20, 24), "uint16"))
        if not os.fork():
            try:
                writer.append(np.ones((20, 24), "uint16"))
            except ValueError as error:
                print(error)
        else:
            os.wait()
        """
    done = run_python(source, tmp_path / "b")
    assert (done.returncode, "parent process" in done.stdout) == (0, True), done.stderr
    assert level(tmp_path / "b").read().result().sum() == 5 * 20 * 24


def test_ctrl_c_ends_a_long_append(path):
    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        with tl.ImageWriter(path, **SMALL, memory="1M", context=UNSYNCED) as writer:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            with pytest.raises(KeyboardInterrupt):
                writer.append(np.broadcast_to(np.uint16(7), (10**9, 20, 24)))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert level(path).shape[0] == writer.close()["frames"]
    assert (level(path).read().result() == 7).all()


def test_many_small_shards_need_few_descriptors(path):
    source = """
        import resource, sys, numpy as np, tensorlith as tl
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        with tl.ImageWriter(sys.argv[1], dtype="uint8", axes="tyx", shape=[None, 1600, 1600],
                            chunks=[1, 100, 100], shards=[2, 100, 100], levels=1,
                            context=tl.Context({"file_io_sync": False})) as writer:
            writer.append(np.ones((2, 1600, 1600), "uint8"))
        """
    done = run_python(source, path)
    assert done.returncode == 0, done.stderr
    assert level(path).read().result().all()


@pytest.mark.parametrize(
    ("axes", "shape", "chunks", "shards"),
    [
        ("tyx", [2048, 2048], [1, 512, 512], [16, 2048, 2048]),
        ("zyx", [2048, 2048], [4, 256, 256], [16, 2048, 2048]),
        ("tczyx", [2, 40, 256, 256], [1, 1, 40, 128, 128], [3, 2, 40, 256, 256]),
        ("tyx", [100, 100], [1, 100, 100], [256, 100, 100]),
    ],
)
def test_default_layouts(path, axes, shape, chunks, shards):
    writer = tl.ImageWriter(path, dtype="uint16", axes=axes, shape=[None, *shape], context=UNSYNCED)
    last = writer.close()["levels"][-1]["shape"]
    metadata = json.loads((path / "0/zarr.json").read_text())
    assert metadata["chunk_grid"]["configuration"]["chunk_shape"] == shards
    assert metadata["codecs"][0]["configuration"]["chunk_shape"] == chunks
    assert last[0] == 0
    assert math.prod(chunks[-2:]) / 4 < math.prod(last[-2:]) <= math.prod(chunks[-2:])


@pytest.mark.parametrize("store", ["memory", "ocdbt", "icechunk", "python", "minio", "version 2"])
def test_stores(tmp_path, request, monkeypatch, store):
    values, options, context = noise(9, 20, 24), SMALL, tl.Context()
    if store == "minio":
        service = Service(store, request.getfixturevalue(store), monkeypatch)
        target = {"driver": "auto", "kvstore": service.spec()}
        # The first shard is large enough to be uploaded in parts.
        values = noise(9, 2048, 2048)
        options = SMALL | {"shape": [None, 2048, 2048], "chunks": 1024, "shards": [8, 2048, 2048]}
        options |= {"codec": "none"}
    elif store == "python":
        target = zarr.storage.MemoryStore()
    elif store == "version 2":
        target, options = f"{tmp_path}/a|zarr2", SMALL | {"shards": "none"}
    else:
        target = "memory://a" if store == "memory" else f"{tmp_path}/a|{store}:"
    with tl.ImageWriter(target, **options, context=context) as writer:
        for frame in values:
            writer.append(frame)
    image = tl.open_group(target, context=context).result()
    assert np.array_equal(image["0"].read().result(), values)
    smaller = tl.downsample(tl.array(values), [1, 2, 2], "mean")
    assert np.array_equal(image["1"].read().result(), smaller.read().result())


def test_axes_in_capitals_and_one_number_as_the_voxel_size(tmp_path):
    with tl.ImageWriter(tmp_path / "a", **SMALL | {"axes": "TYX"}, voxel_size=0.5) as writer:
        writer.append(noise(20, 24))
    (image,) = zarr.open_group(tmp_path / "a", mode="r").attrs["ome"]["multiscales"]
    assert [axis["name"] for axis in image["axes"]] == list("tyx")
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 0.5, 0.5]
