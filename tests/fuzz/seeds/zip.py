"""An archive of our own, and one for each method that Python has."""

import io
import struct
import zipfile

import tensorlith as ts

from . import ramp


def widened(archive):
    """With the records at the end that an archive of over 4 GiB has."""
    body, (count, size, offset) = archive[:-22], struct.unpack("<HII", archive[-12:-2])
    record = b"PK\6\6" + struct.pack("<QIQQQQQ", 44, 45, 0, count, count, size, offset)
    return body + record + b"PK\6\7" + struct.pack("<IQI", 0, len(body), 1) + archive[-22:]


def seeds(folder):
    ts.copy(ts.array(ramp(4, 4)), folder / "a.zip")
    yield (folder / "a.zip").read_bytes()
    yield widened((folder / "a.zip").read_bytes())
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", method) as archive:
            archive.writestr("./a/b", ramp(9000).tobytes())
            with archive.open("wide", "w", force_zip64=True) as entry:
                entry.write(b"value")
            archive.comment = b"comment"
        yield file.getvalue()
