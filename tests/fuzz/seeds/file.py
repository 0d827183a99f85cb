"""Files from our own writers, and pictures from those of the peers."""

import io

import imagecodecs
import netCDF4
import numpy as np
import tensorlith as ts
import tifffile

from . import bundle, files_in, ramp


def pictures():
    gray, colour = ramp(6, 5, dtype="u1"), ramp(16, 16, 3, dtype="u1")
    for kind in ("png", "jpeg8", "bmp", "webp"):
        yield getattr(imagecodecs, f"{kind}_encode")(colour)
    yield imagecodecs.bmp_encode(gray)
    for values, options in (
        (gray, {"rowsperstrip": 2}),
        (gray > 3, {"compression": "packbits", "byteorder": ">"}),
        (ramp(2, 5, 6), {"imagej": True}),
        (ramp(2, 5, 6), {"compression": "zlib", "predictor": True, "bigtiff": True}),
        (colour, {"compression": "jpeg", "tile": (16, 16)}),
        (colour.T, {"compression": "lzw", "planarconfig": "separate", "photometric": "rgb"}),
    ):
        file = io.BytesIO()
        tifffile.imwrite(file, values, **options)
        yield file.getvalue()


def classic_netcdf(file, form):
    with netCDF4.Dataset(file, "w", format=form) as dataset:
        dataset.title = "é"
        dims = dataset.createDimension("t", None), dataset.createDimension("x", 3)
        dataset.createVariable("x", "S1", dims[1:])[:] = list("abc")
        for name, dtype in ("a", "i2"), ("b", "f8"):
            dataset.createVariable(name, dtype, dims, fill_value=7)[:] = ramp(2, 3)
    return file.read_bytes()


def seeds(folder):
    tensors = {"a.b": ramp(2, 3), "c": np.ones(4, "bfloat16"), "d": np.ones((), "bool")}
    ts.save(tensors, folder / "a.safetensors", attrs={"format": "pt"})
    yield bundle(files_in(folder))
    ts.save(tensors, folder / "m/a.safetensors", max_shard_size=12)
    yield bundle(dict(sorted(files_in(folder / "m").items(), key=lambda f: "index" not in f[0])))
    for number, dtype in enumerate(("f4", "U2", "M8[ms]", [("é", "i1"), ("b", "f2")])):
        ts.copy(ts.array(ramp(2, 3).astype(dtype), dtype=np.dtype(dtype)), folder / f"{number}.npy")
        yield bundle({"a": (folder / f"{number}.npy").read_bytes()})
    ts.copy(ts.array(ramp(2, 3)), folder / "f.npy")
    yield bundle({"a": (folder / "f.npy").read_bytes().replace(b"False", b"True ")})
    yield from (bundle({"a": bytes(picture)}) for picture in pictures())
    for form in "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA":
        yield bundle({"a": classic_netcdf(folder / "a.nc", form)})
