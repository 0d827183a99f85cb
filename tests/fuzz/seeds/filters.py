"""A chunk that libhdf5 wrote with each filter."""

import h5py
import hdf5plugin
import numpy as np

from . import ramp


def narrow(dtype, precision, offset):
    kind = h5py.h5t.py_create(np.dtype(dtype)).copy()
    kind.set_precision(precision)
    kind.set_offset(offset)
    return kind


def datasets(file):
    options = [{"compression": "szip"}, {"compression": "lzf"}, {"scaleoffset": 0}]
    options += [hdf5plugin.LZ4(nbytes=200), hdf5plugin.Zfp(precision=30)]
    options += [hdf5plugin.Bitshuffle(16, cname=name) for name in ("none", "lz4", "zstd")]
    for option in options:
        for dtype in ("i4", "f8") if "compression_opts" in option else (">u2", "f4"):
            yield file.create_dataset(None, data=ramp(7, 19, dtype=dtype), chunks=(7, 19), **option)
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 10)
    record.insert(b"a", 0, h5py.h5t.array_create(narrow("u2", 9, 2), (3,)))
    record.insert(b"b", 6, h5py.h5t.py_create(np.dtype("S3")))
    for kind in (narrow(">i4", 13, 3), record):
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_chunk((20,))
        creation.set_filter(h5py.h5z.FILTER_NBIT)
        made = h5py.Dataset(
            h5py.h5d.create(file.id, None, kind, h5py.h5s.create_simple((20,)), creation)
        )
        made[...] = np.ones(20, made.dtype)
        yield made


def seeds(folder):
    with h5py.File(folder / "filters.h5", "w", libver="latest") as file:
        for dataset in datasets(file):
            number, _, values, _ = dataset.id.get_create_plist().get_filter(0)
            head = [number, dataset.dtype.itemsize, dataset.nbytes, len(values), *values]
            file.flush()
            place = dataset.id.get_chunk_info(0)
            chunk = file.id.get_file_image()[place.byte_offset :][: place.size]
            yield np.array(head, "<u4").tobytes() + chunk
