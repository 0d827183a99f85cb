"""An OME-Zarr image with everything that can be lost, and what its metadata says."""

import numpy as np
import tensorlith as tl
import zarr

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.integers(0, 4000, [3, 4, 24, 32]).astype("uint16")
CELLS = RANDOM.integers(0, 5, [4, 24, 32]).astype("uint32")


def ome_of(path):
    attributes = zarr.open_group(path, mode="r").attrs.asdict()
    return attributes.get("ome", attributes)


def geometry(path):
    datasets = ome_of(path)["multiscales"][0]["datasets"]
    return [[step[step["type"]] for step in d["coordinateTransformations"]] for d in datasets]


def channels(path):
    return [channel["label"] for channel in ome_of(path)["omero"]["channels"]]


def make_image(path, version="0.5"):
    """At a stage position, with three named channels and the label image "cells"."""
    options = {"axes": "czyx", "voxel_size": "4um,0.5um,0.5um", "chunks": "1,4,8,8"}
    options["context"] = tl.Context({"file_io_sync": False})
    tl.pyramid(tl.array(VALUES), path, format=f"ome-{version}", **options)
    ome = ome_of(path)
    for level in ome["multiscales"][0]["datasets"]:
        shift = level["coordinateTransformations"][1]
        shift["translation"] = np.add(shift["translation"], [0, 8, 100, 200]).tolist()
    window = {"min": 0, "max": 4095, "start": 5, "end": 900}
    ome["omero"] = {"channels": [{"label": n, "color": "00FF00", "window": window} for n in "abc"]}
    zarr.open_group(path).attrs.update(ome if version == "0.4" else {"ome": ome})
    tl.pyramid(tl.array(CELLS), f"{path}/labels/cells", context=options["context"])
    return path
