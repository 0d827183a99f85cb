"""Creates a large sharded array, writes a corner of it and reads a slice back."""

import sys

import numpy as np
import tensorlith as ts

path = sys.argv[1] if len(sys.argv) > 1 else "example.zarr"
sharding = {
    "name": "sharding_indexed",
    "configuration": {"chunk_shape": [100, 100], "codecs": ["zstd"]},
}
metadata = {
    "dimensions": {"y": 1_000_000, "x": 1_000_000},
    "chunks": {"y": 1000, "x": 1000},
    "codecs": [sharding],
}
image = ts.create(
    {"driver": "zarr3", "kvstore": path, "metadata": metadata}, dtype="uint16"
).result()

values = np.arange(1000, dtype="uint16")
write = image[:1500, 500:1500].write(values)  # Runs in the background, and broadcasts.
write.result()

rows = ts.open(path).result()[995:1005, 500:1500:2]  # A view: nothing has been read yet.
data = rows.read().result()
assert (data == values[::2]).all()
print(f"Read {data.shape} of {image.shape}")
