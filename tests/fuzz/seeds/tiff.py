import io
import struct

import tifffile

from . import bundle, ramp

OME = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">{}</OME>'
SET = (
    '<Image><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="4" SizeY="3" SizeZ="2" SizeC="2" '
    'SizeT="1"><TiffData><UUID FileName="a">0</UUID></TiffData>'
    '<TiffData FirstC="1" IFD="0" PlaneCount="2"><UUID FileName="b">1</UUID></TiffData>'
    '<Plane PositionX="1" PositionXUnit="mm"/></Pixels></Image>'
)
GRAY = {"photometric": "minisblack"}


def written(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def series_and_levels():
    with tifffile.TiffWriter(file := io.BytesIO(), ome=True, bigtiff=True) as writer:
        metadata = {"axes": "CYX", "PhysicalSizeX": 2, "Channel": {"Name": ["a", "b"]}}
        writer.write(ramp(2, 4, 6), subifds=1, rowsperstrip=1, compression="lzw", metadata=metadata)
        writer.write(ramp(2, 2, 3), subfiletype=1, **GRAY)
        writer.write(ramp(2, 2, 3, 5), metadata={"axes": "ZAYX"}, **GRAY)
    return file.getvalue()


def metamorph():
    tags = [
        (33628, "I", 4, (3, 1, 4, 8)),
        (33629, "2I", 2, (1, 2) * 2),
        (33630, "2I", 2, (5, 1) * 2),
    ]
    data = written(ramp(3, 4), extratags=tags, metadata=None)
    return data + struct.pack("<12H", *range(12))


def seeds(folder):
    yield bundle({"a": series_and_levels()})
    yield bundle({"a": metamorph()})
    for body in SET, '<BinaryOnly MetadataFile="c"/>':
        options = {"metadata": None} | GRAY
        files = {
            name: written(ramp(2, 3, 4), description=OME.format(n, body), **options)
            for n, name in enumerate("ab")
        }
        yield bundle(files | {"c": OME.format(2, SET).encode()})
    metadata = {"axes": "ZCYX", "unit": "um", "Labels": ["a", "b"] * 2, "Ranges": (0.0, 1.0) * 2}
    metadata["LUTs"] = [ramp(3, 256, dtype="u1")]
    for truncate in False, True:
        data = written(ramp(2, 2, 3, 5), imagej=True, truncate=truncate, metadata=metadata)
        yield bundle({"a": data})
    keys = (1, 1, 1, 4, 1026, 34737, 2, 0, 2057, 34736, 1, 0, 3075, 0, 1, 15, 3081, 34736, 1, 1)
    tags = [(34735, "H", 20, keys), (34736, "d", 2, (6e6, 70)), (34737, "s", 0, "a|")]
    tags += [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 5, 6, 0)), (42113, "s", 0, "9")]
    tags += [(42112, "s", 0, '<G><Item sample="0" role="scale">2</Item></G>')]
    yield bundle({"a": written(ramp(3, 4), extratags=tags)})
    yield bundle({f"z{n}.tif": written(ramp(3, 4), imagej=True) for n in (9, 10)})
