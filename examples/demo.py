"""Creates a sharded array of two terabytes, writes a region, reads slices back and checks them."""

import sys
import tempfile
import time

import numpy as np
import tensorlith as ts

EDGE = 10240
ORIGIN = (4096, 5120, 6144)


def report(what: str, size: int, start: float) -> None:
    seconds = time.perf_counter() - start
    print(
        f"{what:28}{size / 2**20:9.1f} MiB {seconds * 1e3:9.1f} ms",
        f"{size / seconds / 2**20:9.0f} MiB/s",
    )


def main(folder: str, shape: tuple[int, int, int]) -> None:
    sharding = {"chunk_shape": [64, 64, 64], "codecs": ["bytes", "blosc"]}
    metadata = {
        "dimensions": {"z": EDGE, "y": EDGE, "x": EDGE},
        "chunks": [256, 256, 256],
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
    spec = {"driver": "zarr3", "kvstore": folder, "metadata": metadata}
    volume = ts.create(spec, dtype="uint16").result()
    print(
        f"Created a sharded uint16 array of shape {volume.shape}: {volume.size * 2 / 1e12:.1f} TB"
    )

    values = np.random.default_rng(0).integers(0, 16, shape, dtype="uint16")
    values += np.arange(shape[2], dtype="uint16")
    region = tuple(slice(start, start + size) for start, size in zip(ORIGIN, shape, strict=True))
    start = time.perf_counter()
    volume[region].write(values).result()
    report("write a region, durably", values.nbytes, start)

    z, y, x = ORIGIN
    view = ts.open(folder).result()[region]
    for what, part, expected in [
        ("read it back", view, values),
        ("read every third voxel", view[::3, ::3, ::3], values[::3, ::3, ::3]),
        ("read one plane", view[z + 9], values[9]),
        ("read an unaligned box", view[z + 5 : z + 60, y + 7 :, x + 3 :], values[5:60, 7:, 3:]),
        ("read what was never written", volume[:64, :512, :512], np.zeros((64, 512, 512))),
    ]:
        start = time.perf_counter()
        data = part.read().result()
        report(what, data.nbytes, start)
        if not np.array_equal(data, expected):
            sys.exit(f"Wrong values: {what}")
    print("All slices match.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="demo-", dir=".") as scratch:
        main(scratch, (64, 256, 256) if "--small" in sys.argv else (256, 512, 1024))
