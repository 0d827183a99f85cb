"""Small files of h5py's and netCDF4's, each with a few of the format's structures.

Run as a program, it writes the samples in regressions/hdf5 that the C tests read.
"""

import ctypes
from pathlib import Path

import h5py
import netCDF4
import numpy as np

VALUES = np.arange(24, dtype=">i2").reshape(4, 6)
RECORD = {"names": ["a", "b"], "formats": [">i2", ("f4", 2)], "offsets": [12, 0], "itemsize": 16}


def chunks(file):
    for name, most in ("fixed", (4, 8)), ("growing", (4, None)), ("tree", (None, None)):
        options = {"chunks": (2, 2), "maxshape": most, "shuffle": name == "growing"}
        file.create_dataset(name, data=VALUES, fillvalue=7, **options)
    file.create_dataset("single", data=VALUES, chunks=(4, 6), compression="gzip")


def many_chunks(file):
    for name, most in ("fixed", (1, 1100)), ("growing", (1, None)), ("tree", (None, None)):
        dataset = file.create_dataset(name, (1, 1100), "u1", chunks=(1, 1), maxshape=most)
        dataset[0, -1] = dataset[0, : 100 if name == "tree" else 5] = 1


def types(file):
    file["type"] = np.dtype(RECORD)
    file.create_dataset("records", (2,), file["type"])[1] = (5, [1.5, 2.5])
    file.create_dataset("text", data=["é", "", "three"], dtype=h5py.string_dtype(), fillvalue="x")
    file.create_dataset("enum", data=[1], dtype=h5py.enum_dtype({"a": 1, "b": 2}, "i2"))
    file.attrs.update(flag=True, z=1j, words=["a", "b"], record=np.zeros(1, RECORD))
    file.attrs.create("ragged", [np.ones(2), np.ones(1)], dtype=h5py.vlen_dtype("f8"))


def links(file):
    file["g/flat"] = VALUES
    file["x"] = np.arange(6)
    file["x"].make_scale()
    file["g/flat"].dims[1].attach_scale(file["x"])
    for number in range(8):
        file[f"link{number}"] = h5py.SoftLink("g/flat") if number else file["/"]
        file.attrs[f"attribute{number}"] = number
    file.attrs["large"] = np.zeros(520)
    file["outside"] = h5py.ExternalLink("a.h5", "x")


def storage(file):
    compact, implicit = (h5py.h5p.create(h5py.h5p.DATASET_CREATE) for _ in range(2))
    compact.set_layout(h5py.h5d.COMPACT)
    implicit.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    file.create_dataset("compact", data=VALUES, dcpl=compact)
    file.create_dataset("implicit", data=VALUES, chunks=(3, 3), dcpl=implicit)
    file.create_dataset("external", (4,), "u2", external=[("a.h5", 0, 3), ("a.h5", 9, 5)])


def written(path, libver, *parts):
    with h5py.File(path, "w", libver=libver) as file:
        for part in parts:
            part(file)
    return path.read_bytes()


def shared(path):
    properties, library = h5py.h5p.create(h5py.h5p.FILE_CREATE), ctypes.CDLL(h5py.h5p.__file__)
    library.H5Pset_shared_mesg_nindexes(ctypes.c_int64(properties.id), 1)
    library.H5Pset_shared_mesg_index(ctypes.c_int64(properties.id), 0, 0x182A, 1)
    with h5py.File(h5py.h5f.create(bytes(path), fcpl=properties)) as file:
        for name in "ab":
            file.create_dataset(name, data=VALUES).attrs["same"] = 1
    return path.read_bytes()


def netcdf(path):
    with netCDF4.Dataset(path, "w") as dataset:
        dims = dataset.createDimension("t", None), dataset.createDimension("x", 6)
        dataset.createVariable("t", "i2", dims, chunksizes=(3, 6))[:] = VALUES
        dataset.createVariable("x", "i2", dims, chunksizes=(3, 6), fill_value=False)[:2] = 1
    return path.read_bytes()


XML = b"""<SpimData><SequenceDescription><ImageLoader><hdf5>a.h5</hdf5></ImageLoader><ViewSetups>
<ViewSetup><id>0</id><voxelSize><unit>um</unit><size>1 2 3</size></voxelSize></ViewSetup>
<ViewSetup><id>1</id><attributes><channel>1</channel><tile>1</tile></attributes></ViewSetup>
<Attributes><Channel><id>1</id><name>red</name></Channel></Attributes></ViewSetups>
<Timepoints><first>0</first><last>0</last></Timepoints>
<MissingViews><MissingView timepoint="0" setup="1"/></MissingViews></SequenceDescription>
<ViewRegistrations><ViewRegistration setup="0"><ViewTransform>
<affine>1 0 0 5 0 2 0 0 0 0 3 0</affine></ViewTransform></ViewRegistration></ViewRegistrations>
</SpimData>"""


def both_layouts(path):
    """One HDF5 file that serves as either."""
    with h5py.File(path, "w", libver="latest") as file:
        cells = VALUES.reshape(2, 3, 4)
        file.create_dataset("t00000/s00/0/cells", data=cells, chunks=(1, 2, 4), compression="gzip")
        file["s00/resolutions"] = file["s01/resolutions"] = [[1.0, 1, 1]]
        channel = "DataSet/ResolutionLevel 0/TimePoint 0/Channel 0"
        file[f"{channel}/Data"] = file["t00000/s00/0/cells"]
        for group, texts in {
            channel: {"ImageSizeX": "4", "ImageSizeY": "3", "ImageSizeZ": "2"},
            "DataSetInfo/Image": {"ExtMin0": "0", "ExtMax0": "2", "Unit": "um"},
            "DataSetInfo/Channel 0": {"Name": "red", "Color": "1 0 0", "ColorRange": "0 9"},
        }.items():
            for name, text in texts.items():
                file.require_group(group).attrs[name] = np.frombuffer(text.encode(), "S1")
    return path.read_bytes()


def seeds(folder):
    for libver in "earliest", "latest":
        for part in chunks, many_chunks, types, links, storage:
            yield written(folder / "seed", libver, part)
    yield shared(folder / "seed")
    yield netcdf(folder / "seed")
    yield b"\n--8<-- a.xml\n%s\n--8<-- a.h5\n%s" % (XML, both_layouts(folder / "seed"))


if __name__ == "__main__":
    samples = Path(__file__).parents[1] / "regressions/hdf5"
    for version in "earliest", "latest":
        written(samples / f"sample-{version}", version, chunks, types, links)
    netcdf(samples / "sample-netcdf")
    both_layouts(samples / "sample-stacks")
    (samples / "sample-bdv").write_bytes(XML)
