"""Arrays of every format and type, groups, and pyramids."""

import tensorlith as ts

from . import bundle, chunk, files_in, ramp, stored


def seeds(folder):
    yield from chunk.seeds(folder)
    for driver in ("zarr", "zarr3"):
        for dtype in ("c8", "M8[s]", "S3", "V2", "f2", [("a", "i1"), ("b", [("c", "f8")])]):
            values = ramp(4, dtype="u1").astype(dtype)
            yield bundle(stored({"driver": driver}, values, dtype=values.dtype))
    uneven = {"kind": "inline", "chunk_shapes": [[1, [2, 2]], 3]}
    metadata = {"chunk_grid": chunk.codec("rectilinear", **uneven), "dimension_names": ["y", None]}
    metadata["attributes"] = {"dimension_units": ["4 nm", None]}
    yield bundle(stored({"driver": "zarr3", "metadata": metadata}, ramp(5, 3), dtype="uint16"))

    for kind in ("zarr2", "zarr3", "n5"):
        group = ts.open_group(f"{folder}/{kind}|{kind}", create=True).result()
        array = group.create_array("a/b", dtype="uint8", shape=[4])
        array.attrs["_ARRAY_DIMENSIONS"] = ["x"]
        yield bundle(files_in(folder / kind))
        if kind != "n5":
            group.consolidate()
            yield bundle(files_in(folder / kind))
    for kind in ("ome-0.4", "ome-0.5", "precomputed"):
        ts.pyramid(
            ts.array(ramp(4, 4, 4)),
            folder / kind,
            format=kind,
            levels=2,
            axes="zyx",
            voxel_size="1nm,1nm,1nm",
        )
        yield bundle(files_in(folder / kind))
