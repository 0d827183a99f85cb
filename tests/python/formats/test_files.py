"""Plain files as arrays, compared with NumPy, Pillow, tifffile and TensorStore."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tensorlith as tl
import tensorstore as ts
import tifffile
from PIL import Image
from support import assert_same_bits, bytes_read, run_python

NUMBERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def noise(shape, dtype="u1"):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 50000, shape)
    return (values + 1j * (values % 7) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def spec_of(file, **more):
    return {"driver": file.suffix[1:], "kvstore": {"driver": "file", "path": str(file)}, **more}


def check(file, expected, **more):
    """Reads the file whole, and through windows, strides and points."""
    expected = np.asarray(expected)
    expected = expected.astype(expected.dtype.newbyteorder("="))
    array = tl.open(spec_of(file, **more) if more else file).result()
    assert_same_bits(array.read().result(), expected)
    assert_same_bits(array.read(order="F").result(), expected)
    random = np.random.default_rng(1)
    for _ in range(4 if expected.size and expected.ndim else 0):
        starts = random.integers(0, expected.shape)
        window = tuple(slice(s, None, random.choice([1, 1, 3, -2])) for s in starts)
        points = tuple(random.integers(0, n, 5) for n in expected.shape)
        for index in window, points:
            assert_same_bits(array.np[index], expected[index])
    return array


def pixels(file):
    """As Pillow reads them, with a dimension for channels."""
    with Image.open(file) as image:
        values = np.atleast_3d(np.asarray(image))
    return values.view("u1") != 0 if values.dtype == bool else values


# .npy


@pytest.mark.parametrize("dtype", NUMBERS)
def test_npy_types_orders_and_versions(tmp_path, dtype):
    for i, (endian, order) in enumerate(["<C", ">C", "<F", ">F"]):
        values = noise((5, 6, 7), dtype).astype(np.dtype(dtype).newbyteorder(endian), order=order)
        with open(file := tmp_path / f"{i}.npy", "wb") as stream:
            np.lib.format.write_array(stream, values, version=(i % 3 + 1, 0))
        array = check(file, values)
        assert array.chunk_layout.inner_order == ((0, 1, 2) if order == "C" else (2, 1, 0))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2_500_000,), (2, 1100, 1000), (700, 3000)])
@pytest.mark.parametrize("order", "CF")
def test_npy_shapes(tmp_path, shape, order):
    values = np.arange(np.prod(shape), dtype="u4").reshape(shape, order=order)
    np.save(tmp_path / "a.npy", values)
    check(tmp_path / "a.npy", values)


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize(
    "dtype",
    [
        *["S1", "S40", "V3", "<U5", ">U5", "<M8[ns]", ">m8[10ms]"],
        [("a", ">i2"), ('it\'s "é"\\\n', "<f4", (2, 3)), ("c", [("d", ">U2", (1,)), ("e", "S3")])],
        [("温度", "<f8")],
        [(f"field {i}", "u1") for i in range(4000)],
    ],
    ids=range(10),
)
def test_npy_of_strings_times_and_structs(tmp_path, dtype):
    values = np.arange(12).reshape(3, 4).astype(dtype if dtype != "V3" else "S3").view(dtype)
    np.save(tmp_path / "a.npy", values)
    check(tmp_path / "a.npy", values)


def test_npy_of_terabytes_is_read_only_where_asked(tmp_path):
    big = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u2", (4096, 8192, 16384))
    big[4000, 8000:8003, 5:9] = 7
    del big
    before = bytes_read()
    got = tl.open(tmp_path / "a.npy").result()[4000, 7999:8003, 5:9].read().result()
    assert got.tolist() == [[0] * 4] + [[7] * 4] * 3
    assert bytes_read() - before < 20_000


def test_npy_of_objects_is_refused(tmp_path):
    for values in np.array([{}, 1], object), np.zeros(2, [("a", "i4"), ("b", "O")]):
        np.save(tmp_path / "a.npy", values)
        with pytest.raises(ValueError, match=r"a\.npy.*pickle"):
            tl.open(tmp_path / "a.npy").result()


def test_a_file_is_only_read_and_must_stay_the_same(tmp_path):
    np.save(file := tmp_path / "a.npy", np.arange(6))
    array = tl.open(file).result()
    assert (array.mode, array.url) == ("r", f"file://{file}|npy:")
    with pytest.raises(ValueError, match="only reads"):
        tl.open(spec_of(file), write=True).result()
    with pytest.raises(FileNotFoundError, match=r"b\.npy"):
        tl.open(spec_of(tmp_path / "b.npy")).result()
    with pytest.raises(ValueError, match="no codecs"):
        tl.open(spec_of(file, schema={"codec": {"driver": "npy"}})).result()
    np.save(file, np.arange(12.0))
    with pytest.raises(ValueError, match="changed since"):
        array.read().result()


# Pictures


def picture(mode):
    values = noise((37, 45, 4))
    if mode == "I;16":
        return Image.fromarray(noise((37, 45), "u2"))
    return Image.fromarray(values if mode == "RGBA" else values[..., :3]).convert(mode)


@pytest.mark.parametrize(
    "kind",
    [
        "png:L",
        "png:LA",
        "png:P",
        "png:RGB",
        "png:RGBA",
        "jpeg:L",
        "jpeg:RGB",
        "webp:RGB",
        "webp:RGBA",
        "bmp:L",
        "bmp:RGB",
        "bmp:RGBA",
        "tiff:L",
        "tiff:RGB",
    ],
)
def test_pictures_are_as_in_tensorstore(tmp_path, kind):
    driver, mode = kind.split(":")
    picture(mode).save(file := tmp_path / f"a.{driver}")
    theirs = ts.open(f"file://{file}|{driver}").result()
    ours = check(file, theirs.read().result())
    assert ours.schema.to_json() == theirs.schema.to_json()
    assert ours.spec().to_json() == theirs.spec().to_json()
    assert (ours.url, ours.mode) == (theirs.url, theirs.mode)
    assert tl.open(theirs.spec().to_json(include_defaults=True)).result().shape == theirs.shape


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.png", "1", {}),
        ("a.png", "I;16", {}),
        ("a.png", "P", {"bits": 4}),
        ("a.png", "RGB", {"icc_profile": noise(99999).tobytes()}),
        ("a.jpeg", "RGB", {"progressive": True, "icc_profile": bytes(99999)}),
        ("a.webp", "RGBA", {"lossless": True}),
        ("a.webp", "RGB", {"icc_profile": bytes(99999)}),
        ("a.bmp", "1", {}),
        ("a.bmp", "P", {}),
        *[("a.tiff", mode, {}) for mode in ["1", "P", "LA", "RGBA", "CMYK", "I;16", "I", "F"]],
        *[("a.tiff", "1", {"compression": c}) for c in ["group3", "group4", "tiff_ccitt"]],
        *[("a.tiff", m, {"compression": "jpeg", "strip_size": 999}) for m in ["RGB", "L"]],
        ("a.tiff", "P", {"compression": "tiff_lzw", "tiffinfo": {266: 2}}),
    ],
)
def test_pictures_are_as_in_pillow(tmp_path, name, mode, options):
    picture(mode).save(file := tmp_path / name, **options)
    check(file, pixels(file))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_of_16_bits(tmp_path, channels):
    values = noise((9, 11, channels), "u2")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    check(tmp_path / "a.png", values)


def png(width, height, bits, rows, interlaced=False):
    header = struct.pack(">IIBBBBB", width, height, bits, 0, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c))
        for c in [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    )


def test_png_made_by_hand(tmp_path):
    file = tmp_path / "a.png"
    file.write_bytes(png(3, 1, 4, b"\0\x1f\x20"))
    check(file, ts.open(spec_of(file)).result().read().result())
    file.write_bytes(png(2, 2, 8, b"\0a\0b\0cd", interlaced=True))
    check(file, pixels(file))
    file.write_bytes(png(10**6, 10**6, 8, b""))
    with pytest.raises(ValueError, match="claim to hold"):
        tl.open(file).result()


@pytest.mark.parametrize(
    ("height", "bits", "method", "table", "data"),
    [
        (-2, 24, 0, b"", noise(32).tobytes()),
        (2, 16, 0, b"", noise(24).tobytes()),
        (2, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), noise(24).tobytes()),
        (2, 4, 0, noise(64).tobytes(), noise(8).tobytes()),
        (2, 8, 1, noise(1024).tobytes(), b"\2\7\0\3abc\0\0\0\5z\0\1"),
        (2, 4, 2, noise(64).tobytes(), b"\1\x70\0\4\x12\x34\0\0\5\xab\0\1"),
    ],
    ids=["top-down", "555", "565", "4 bits", "runs of 8", "runs of 4"],
)
def test_bmp_made_by_hand(tmp_path, height, bits, method, table, data):
    start = struct.pack("<2sIII", b"BM", 0, 0, 54 + len(table))
    info = struct.pack("<IiiHHI20x", 40, 5, height, 1, bits, method)
    (file := tmp_path / "a.bmp").write_bytes(start + info + table + data)
    check(file, pixels(file))


# TIFF


@pytest.mark.parametrize("dtype", NUMBERS)
def test_tiff_types_and_layouts(tmp_path, dtype):
    values = noise((2, 37, 45, 1 if dtype == "?" else 3), dtype)
    random = np.random.default_rng(NUMBERS.index(dtype))
    for i in range(12):
        planar = dtype != "?" and random.random() < 0.5
        compression = [None, "zlib", None, "lzw", "zstd", "packbits"][i // 2]
        predicts = compression in ("zlib", "lzw") and dtype[0] in "iuf"
        tifffile.imwrite(
            file := tmp_path / f"{i}.tiff",
            values[..., 0] if dtype == "?" else np.moveaxis(values, 3, 1 if planar else 3),
            photometric="minisblack",
            planarconfig=None if dtype == "?" else "separate" if planar else "contig",
            byteorder="<>"[random.integers(2)],
            bigtiff=random.random() < 0.5,
            compression=compression,
            predictor=predicts and dtype not in ("i8", "u8"),
            **({"tile": (16, 32)} if i % 2 else {"rowsperstrip": int(random.integers(1, 40))}),
        )
        check(file, values)
        check(file, values[1], page=1)


@pytest.mark.parametrize("compression", ["lzma", "deflate", "webp", "lerc", "jpeg"])
@pytest.mark.parametrize("layout", [{"tile": (16, 32)}, {"rowsperstrip": 16}])
def test_tiff_compressions(tmp_path, compression, layout):
    file = tmp_path / "a.tiff"
    tifffile.imwrite(file, noise((37, 45, 3)), compression=compression, **layout)
    check(file, tifffile.imread(file))


@pytest.mark.parametrize("bits", [2, 4, 10, 12, 14])
def test_tiff_of_packed_samples(tmp_path, bits):
    values = noise((9, 11), "u1" if bits < 8 else "u2") % 2**bits
    tifffile.imwrite(tmp_path / "a.tiff", values, bitspersample=bits, rowsperstrip=4)
    check(tmp_path / "a.tiff", values[..., None])


def tiff(width, height, data, tags):
    """One strip, which starts at byte 8."""
    tags = {256: width, 257: height, 258: 8, 262: 1, 273: 8, 279: len(data), **tags}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return struct.pack("<2sHI", b"II", 42, 8 + len(data)) + data + directory


def test_tiff_with_harmless_faults(tmp_path):
    values = noise((4, 6, 1))
    tags = {259: 32773, 317: 1, 274: 0, 296: 77, 65000: 1}
    (file := tmp_path / "a.tiff").write_bytes(tiff(6, 4, b"\x17" + values.tobytes(), tags))
    check(file, values)


def test_tiff_whose_last_strip_is_padded(tmp_path):
    values = np.tile(noise((1, 6)), (32, 1))
    tifffile.imwrite(file := tmp_path / "a.tiff", values, rowsperstrip=16, compression="zlib")
    with tifffile.TiffFile(file, mode="r+") as written:
        written.pages[0].tags["ImageLength"].overwrite(20)
    check(file, values[:20, :, None])


def test_tiff_of_subsampled_colour(tmp_path):
    file = tmp_path / "a.tiff"
    file.write_bytes(tiff(6, 4, noise(36).tobytes(), {262: 6, 277: 3, 259: 1}))
    packed = tiff(6, 4, zlib.compress(noise(36).tobytes()), {262: 6, 277: 3, 259: 8})
    check(file, pixels(io.BytesIO(packed)))
    picture("RGB").save(stream := io.BytesIO(), "jpeg")
    old_style = {259: 6, 262: 6, 277: 3, 513: 8, 514: stream.tell()}
    file.write_bytes(tiff(45, 37, stream.getvalue(), old_style))
    check(file, pixels(file))


@pytest.mark.parametrize("options", [{"imagej": True}, {"photometric": "minisblack"}])
def test_tiff_with_one_directory_for_many_pages(tmp_path, options):
    values = noise((2, 3, 4, 20, 30), "u2")
    tifffile.imwrite(file := tmp_path / "a.tiff", values, truncate=True, byteorder=">", **options)
    with tifffile.TiffFile(file) as written:
        assert len(written.pages) == 1
    pages = values.reshape(24, 20, 30, 1)
    check(file, pages, driver="tiff")
    check(file, pages[23], page=23)
    assert_same_bits(tl.open_group(f"{file}|tiff").result()["23"].read().result(), pages[23])
    file.write_bytes(file.read_bytes()[:-2000])
    with pytest.raises(ValueError, match="cut off after 22 whole pages"):
        tl.open(f"{file}|tiff").result()


def test_tiff_pages(tmp_path):
    values = noise((2, 20, 30, 1))
    with tifffile.TiffWriter(file := tmp_path / "a.tiff") as writer:
        writer.write(values[0])
        writer.write(values[0, ::2, ::2], subfiletype=1)
        writer.write(values[1], compression="lzw")
    check(file, values)
    second = check(file, ts.open(spec_of(file, page=2)).result().read().result(), page=2)
    assert_same_bits(tl.open(second.spec()).result().read().result(), values[1])
    with pytest.raises(ValueError, match="no page 3: the TIFF has 3"):
        tl.open(spec_of(file, page=3)).result()
    tifffile.imwrite(file, values[0, 1:], append=True)
    with pytest.raises(ValueError, match='choose one with "page"'):
        tl.open(file).result()
    check(file, values[0, 1:], page=3)


def test_tiff_is_a_group_of_its_pages(tmp_path):
    pages = [noise((5 + n, 7, 1)) for n in range(12)]
    with tifffile.TiffWriter(file := tmp_path / "a.tiff") as writer:
        for n, page in enumerate(pages):
            writer.write(page, compression="lzw" if n % 2 else None, rowsperstrip=2)
    group = tl.open_group(file).result()
    assert list(group) == sorted(map(str, range(12)))
    assert "12" not in group and "01" not in group
    for n, page in enumerate(pages):
        assert_same_bits(group[str(n)].read().result(), page)
    assert group["3"].spec().to_json()["page"] == 3
    assert group["3"].url.endswith("a.tiff|tiff:3")
    assert_same_bits(tl.open(group["3"].url).result().read().result(), pages[3])
    tl.copy(file, tmp_path / "a.zarr")
    assert_same_bits(tl.open(tmp_path / "a.zarr/11").result().read().result(), pages[11])
    with pytest.raises(ValueError, match="safe mode"):
        tl.open_group(file, safe=True).result()
    tifffile.imwrite(file, pages[0])
    with pytest.raises(ValueError, match="changed since it was opened"):
        group["0"]


@pytest.mark.parametrize(("dtype", "no_data"), [("i2", "-9999"), ("f4", "nan"), ("u1", "0")])
def test_tiff_with_tiles_left_out(tmp_path, dtype, no_data):
    tiles = iter([noise((16, 16), dtype), None, None, noise((16, 16), dtype)])
    options = {"shape": (32, 32), "dtype": dtype, "tile": (16, 16), "compression": "zlib"}
    file = tmp_path / "a.tiff"
    tifffile.imwrite(file, tiles, extratags=[(42113, "s", 0, no_data)], **options)
    check(file, tifffile.imread(file)[..., None])


@pytest.mark.parametrize(
    "options",
    [{"tile": (64, 64), "compression": "zstd"}, {"rowsperstrip": 2, "compression": "zstd"}, {}],
)
def test_a_window_of_a_tiff_reads_little(tmp_path, options):
    values = noise((2100, 1200), "u2")
    tifffile.imwrite(file := tmp_path / "a.tiff", values, **options)
    before = bytes_read()
    window = tl.open(file).result()[1000:1010, 600:650, 0].read().result()
    assert bytes_read() - before < 100_000
    assert_same_bits(window, values[1000:1010, 600:650])
    check(file, values[..., None])


def test_damage_is_an_error_and_prints_nothing(tmp_path):
    for driver in "png", "jpeg", "webp", "bmp", "tiff":
        picture("RGB").save(file := tmp_path / f"cut.{driver}")
        file.write_bytes(file.read_bytes()[:-200])
    picture("RGB").save(stream := io.BytesIO(), "jpeg")
    for name, data, tags in [
        ("jpeg", stream.getvalue()[:-200], {259: 7, 262: 6, 277: 3}),
        ("lzw", imagecodecs.lzw_encode(bytes(1000)), {259: 5}),
        ("few strips", bytes(45 * 37), {278: 10}),
        ("unknown", bytes(45 * 37), {259: 12345}),
        ("predictor", imagecodecs.packbits_encode(bytes(45 * 37)), {259: 32773, 317: 2}),
    ]:
        (tmp_path / f"{name}.tiff").write_bytes(tiff(45, 37, data, tags))
    source = """
        import pathlib, sys, tensorlith as tl
        for file in pathlib.Path(sys.argv[1]).iterdir():
            try:
                tl.open(file).result().read().result()
            except ValueError as error:
                print(file.name if file.name in str(error) else error)
        """
    done = run_python(source, tmp_path)
    assert done.stderr == ""
    assert sorted(done.stdout.splitlines()) == sorted(f.name for f in tmp_path.iterdir())
