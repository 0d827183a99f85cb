"""OME-TIFF and the stacks of ImageJ and MetaMorph, compared with tifffile."""

import itertools
import os
import random
import struct
import uuid

import numpy as np
import pytest
import tensorlith as tl
import tifffile
from numpy.testing import assert_array_equal
from support import bytes_read
from terminals import output

SEEDS = int(os.environ.get("TENSORLITH_TIFF_SEEDS", "1"))
GRAY = {"photometric": "minisblack"}
LAYOUTS = [
    {},
    {"rowsperstrip": 3},
    {"rowsperstrip": 1, "compression": "lzw"},
    {"rowsperstrip": 4, "compression": "zlib", "predictor": True},
    {"rowsperstrip": 5, "compression": "zstd"},
    {"tile": (16, 16)},
    {"tile": (16, 32), "compression": "zlib"},
]


def noise(shape, dtype="u2", seed=0):
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def opened(path, **members):
    return tl.open({"kvstore": f"file://{path}", **members} if members else path).result()


def steps(array):
    """The step and the unit of each axis that has one."""
    pairs = zip(array.domain.labels, array.dimension_units, strict=True)
    return {name: (pytest.approx(unit.multiplier), unit.base_unit) for name, unit in pairs if unit}


def check_against_tifffile(array, file, series=0, level=0):
    with tifffile.TiffFile(file) as written:
        theirs = written.series[series].levels[level]
        expected, axes = theirs.asarray(), theirs.axes.lower()
    assert "".join(array.domain.labels) == (axes if "c" in axes else axes.replace("s", "c"))
    got = array.read().result()
    assert got.dtype == expected.dtype
    assert_array_equal(got, expected)
    chooser = random.Random(array.size)
    window = tuple(slice(chooser.randrange(n), None, chooser.randint(1, 3)) for n in array.shape)
    assert_array_equal(array.np[window], expected[window])
    assert_array_equal(tl.open(array.spec()).result(), expected)


def random_stack(chooser, order):
    """Values, and the options with which tifffile writes them."""
    sizes = {axis: chooser.randint(1, 4) for axis in "TCZ"} | {"S": 3}
    sizes |= {axis: chooser.randint(17, 40) for axis in "YX"}
    dtype = "u1" if "S" in order else chooser.choice(["u1", "u2", "f4"])
    options = {"metadata": {"axes": order}, "byteorder": chooser.choice("<>")} | GRAY
    if "S" in order:
        options |= {"photometric": "rgb", "planarconfig": 1 if order[-1] == "S" else 2}
    return noise([sizes[axis] for axis in order], dtype, chooser.randrange(99)), options


def orders(*planes):
    leading = (order for n in range(4) for order in itertools.permutations("TCZ", n))
    return ["".join(order) + plane for order in leading for plane in planes]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_ome_tiff_in_every_axis_order(tmp_path, seed):
    for order in orders("YX", "YXS", "SYX"):
        chooser = random.Random(f"{seed}{order}")
        values, options = random_stack(chooser, order)
        options |= chooser.choice(LAYOUTS) | {"bigtiff": chooser.random() < 0.5}
        tifffile.imwrite(file := tmp_path / f"{order}.tif", values, ome=True, **options)
        check_against_tifffile(opened(file), file)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_imagej_in_every_axis_order(tmp_path, seed):
    for order in orders("YX", "YXS"):
        if [axis for axis in "TZC" if axis in order] != list(order[: order.index("Y")]):
            continue
        chooser = random.Random(f"{seed}{order}")
        values, options = random_stack(chooser, order)
        options |= chooser.choice([{"truncate": True}, {}, {"compression": "zlib"}])
        tifffile.imwrite(file := tmp_path / f"{order}.tif", values, imagej=True, **options)
        check_against_tifffile(opened(file), file)
    for order in map("".join, itertools.permutations("czt")):
        text = f"ImageJ=1.54f\nimages=24\nchannels=2\nslices=3\nframes=4\norder={order}\n"
        file = tmp_path / f"{order}.tiff"
        tifffile.imwrite(file, noise((24, 5, 6)), description=text, metadata=None, **GRAY)
        check_against_tifffile(opened(file), file)


def test_units_and_channels_of_ome_tiff(tmp_path):
    metadata = {
        "axes": "TCZYX",
        "PhysicalSizeX": 0.325,
        "PhysicalSizeY": 325,
        "PhysicalSizeYUnit": "nm",
        "PhysicalSizeZ": 2,
        "TimeIncrement": 50,
        "TimeIncrementUnit": "ms",
        "Channel": {"Name": ["DAPI", "β-tubulin"], "Color": [65535, -16776961]},
    }
    values = noise((3, 2, 5, 8, 9))
    tifffile.imwrite(file := tmp_path / "a.ome.tif", values, metadata=metadata, **GRAY)
    array = opened(file)
    assert array.spec().to_json()["driver"] == "ome_tiff"
    assert steps(array) == {"t": (50, "ms"), "z": (2, "um"), "y": (325, "nm"), "x": (0.325, "um")}
    assert array.attrs["channel_names"] == ["DAPI", "β-tubulin"]
    assert_array_equal(opened(file, driver="tiff"), values.reshape(30, 8, 9, 1))
    tl.pyramid(file, tmp_path / "b", levels=2)
    image = tl.open_group(tmp_path / "b").result().attrs["ome"]
    assert [(c["label"], c["color"]) for c in image["omero"]["channels"]] == [
        ("DAPI", "0000FF"),
        ("β-tubulin", "FF0000"),
    ]
    scale = image["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"]
    assert scale == [50, 1, 2, 325, 0.325]


def test_units_and_channels_of_imagej(tmp_path):
    table = np.zeros((2, 3, 256), "u1")
    table[0, 1] = table[1, 0] = table[1, 2] = np.arange(256)
    metadata = {
        "axes": "TZCYX",
        "spacing": 1.5,
        "unit": "µm",
        "finterval": 0.25,
        "xorigin": -10,
        "Labels": ["GFP\nmore", "β 🔬"] * 12,
        "Ranges": (0.0, 100.0, 5.0, 50.0),
        "LUTs": list(table),
    }
    values = noise((3, 4, 2, 8, 9))
    for order in "<>":
        options = {"resolution": (4, 2), "metadata": metadata, "byteorder": order}
        tifffile.imwrite(file := tmp_path / "a.tif", values, imagej=True, **options)
        array = opened(file)
        assert steps(array) == {
            "t": (0.25, "s"),
            "z": (1.5, "um"),
            "y": (0.5, "um"),
            "x": (0.25, "um"),
        }
        assert array.attrs["channel_names"] == ["GFP", "β 🔬"]
    tl.pyramid(file, tmp_path / "b", levels=1)
    image = tl.open_group(tmp_path / "b").result().attrs["ome"]
    shown = [(c["color"], c["window"]["end"]) for c in image["omero"]["channels"]]
    assert shown == [("00FF00", 100), ("FF00FF", 50)]
    placed = image["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert placed[1]["translation"] == [0, 0, 0, 0, 2.5]
    metadata["Labels"] = [f"slice {n}" for n in range(24)]
    tifffile.imwrite(file, values, imagej=True, metadata=metadata)
    assert "channel_names" not in opened(file).attrs


def test_channel_names_follow_a_choice_of_channels(tmp_path):
    metadata = {"axes": "CYX", "Channel": {"Name": list("abcde")}}
    tifffile.imwrite(file := tmp_path / "a.ome.tif", noise((5, 8, 9)), metadata=metadata)
    for n, (source, select, expected) in enumerate(
        [
            (file, "c=1:5:2", ["b", "d"]),
            (opened(file)[3:0:-1], None, ["d", "c", "b"]),
            (opened(file)[1:3].T, None, ["b", "c"]),
            (opened(file)[[0, 4]], None, None),
        ]
    ):
        tl.copy(source, tmp_path / f"{n}.n5", select=select)
        assert opened(tmp_path / f"{n}.n5").attrs.get("channel_names") == expected


def test_an_imagej_description_that_no_longer_fits_is_passed_over(tmp_path):
    text = "ImageJ=1.54f\nimages=6\nchannels=2\nslices=3\n"
    for pages in 1, 4, 7:
        values = noise((pages, 5, 6))
        with tifffile.TiffWriter(file := tmp_path / "a.tif") as writer:
            for page in values:
                writer.write(page, description=text, metadata=None)
        assert_array_equal(opened(file).read().result().ravel(), values.ravel())
        assert opened(file).spec().to_json()["driver"] == "tiff"
        with pytest.raises(ValueError, match="fits its pages"):
            opened(file, driver="imagej")


def test_an_imagej_stack_of_more_than_4_gib(tmp_path):
    options = {"imagej": True, "truncate": True, "metadata": {"axes": "ZCYX"}}
    shape = (1100, 2, 1024, 1024)
    mapped = tifffile.memmap(file := tmp_path / "a.tif", shape=shape, dtype="u2", **options)
    mapped[-1, 1, -1, -3:] = 1, 2, 3
    mapped.flush()
    array = opened(file)
    assert array.shape == shape and file.stat().st_size > 2**32
    assert_array_equal(array[1099, 1, 1023, 1020:], [0, 1, 2, 3])


def test_series_and_levels(tmp_path):
    first, second = noise((2, 100, 75)), noise((20, 30, 3), "u1")
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(file := tmp_path / "a.ome.tif") as writer:
        writer.write(first, subifds=3, tile=(16, 16), metadata=metadata)
        for step in 2, 4, 16:
            writer.write(first[:, ::step, ::step], subfiletype=1, compression="zlib")
        writer.write(second, photometric="rgb")
    with pytest.raises(ValueError, match='2 series: choose one with "series"'):
        opened(file)
    group = tl.open_group(file).result()
    assert list(group) == ["0", "1"]
    check_against_tifffile(group["1"], file, series=1)
    check_against_tifffile(opened(f"{file}|ome_tiff:0"), file)
    for level, step in enumerate([1, 2, 4, 16]):
        array = opened(file, driver="ome_tiff", series=0, level=level)
        check_against_tifffile(array, file, level=level)
        assert steps(array) == {"y": (step / 2, "um"), "x": (step / 2, "um")}
    with pytest.raises(ValueError, match="no level 1: the image has 1"):
        opened(file, driver="ome_tiff", series=1, level=1)
    with pytest.raises(ValueError, match="no series 2: the file has 2"):
        opened(file, driver="ome_tiff", series=2)


@pytest.mark.parametrize("level", [0, 1])
def test_opening_reads_each_directory_about_once(tmp_path, level):
    values = noise((200, 64, 80))
    with tifffile.TiffWriter(file := tmp_path / "a.ome.tif") as writer:
        writer.write(values, subifds=1, rowsperstrip=1, compression="lzw", metadata={"axes": "ZYX"})
        writer.write(values[:, ::2], subfiletype=1, compression="lzw")
    before = bytes_read()
    opened(file, driver="ome_tiff", level=level)
    assert bytes_read() - before < (1 + level) * 200 * 4096 * 1.2


def test_axes_that_ome_folds_into_others(tmp_path):
    values = noise((2, 3, 4, 5, 6, 7))
    tifffile.imwrite(file := tmp_path / "a.ome.tif", values, metadata={"axes": "THZAYX"}, **GRAY)
    array = opened(file)
    assert array.domain.labels == ("t", "lifetime", "z", "angle", "y", "x")
    assert_array_equal(array, values)


def document(body, own=None):
    named = f' UUID="{own}"' if own else ""
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"{named}>{body}</OME>'


def image(runs, z=3, c=2, more=""):
    sizes = f'SizeX="6" SizeY="5" SizeZ="{z}" SizeC="{c}" SizeT="1"'
    pixels = f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" {sizes} {more}>'
    return f'<Image ID="Image:0">{pixels}{runs}</Pixels></Image>'


def write_described(file, values, text):
    tifffile.imwrite(file, values, description=text, metadata=None, **GRAY)


def file_set(folder, companion, names=("c0.ome.tif", "c1.ome.tif")):
    """Two channels, each in its own file."""
    values = noise((2, 3, 5, 6))
    ids = [uuid.UUID(int=n).urn for n in range(3)]
    body = image(
        "".join(
            f'<TiffData FirstC="{c}" IFD="0" PlaneCount="3">'
            f'<UUID FileName="{name}">{ids[c]}</UUID></TiffData>'
            for c, name in enumerate(names)
        )
    )
    folder.mkdir(exist_ok=True)
    if companion:
        (folder / companion).write_text(document(body, ids[2]))
        body = f'<BinaryOnly MetadataFile="{companion}" UUID="{ids[2]}"/>'
    for c in range(2):
        write_described(folder / f"c{c}.ome.tif", values[c], document(body, ids[c]))
    return values


@pytest.mark.parametrize("companion", [None, "a.companion.ome"])
def test_several_files(tmp_path, companion):
    values = file_set(folder := tmp_path / "set", companion)
    for name in os.listdir(folder):
        assert_array_equal(opened(folder / name), values)
    if not companion:
        check_against_tifffile(opened(folder / "c0.ome.tif"), folder / "c0.ome.tif")
    array = opened(folder / "c0.ome.tif")
    assert_array_equal(array[1, 2].read(copy=False).result(), values[1, 2])
    cached = tl.Context({"cache_pool": {"total_bytes_limit": 1 << 20}})
    assert_array_equal(tl.open(folder / "c0.ome.tif", context=cached).result(), values)
    assert tl.verify(folder / "c0.ome.tif")["ok"]

    (folder / "c0.ome.tif").rename(folder / "renamed.tif")
    assert_array_equal(array := opened(folder / "renamed.tif"), values)
    write_described(folder / "c1.ome.tif", values[0], document(image(""), "urn:uuid:other"))
    with pytest.raises(ValueError, match=r"c1\.ome\.tif.*changed since it was opened"):
        array.read().result()
    with pytest.raises(ValueError, match=r"c1\.ome\.tif.*belongs to another image"):
        opened(folder / "renamed.tif")
    (folder / "c1.ome.tif").unlink()
    array = opened(folder / "renamed.tif")
    assert_array_equal(array[0], values[0])
    with pytest.raises(ValueError, match=r"c1\.ome\.tif.*does not exist.*3 of 6 pages are whole"):
        array.read().result()


@pytest.mark.parametrize("way", ["../out/c1.ome.tif", "{}/out/c1.ome.tif", "link.tif"])
def test_a_name_never_leads_out_of_the_folder(tmp_path, way):
    values = file_set(tmp_path / "out", "a.companion.ome")
    file_set(tmp_path / "in", None, ["c0.ome.tif", way := way.format(tmp_path)])
    (tmp_path / "in/link.tif").symlink_to(tmp_path / "out/c1.ome.tif")
    write_described(
        tmp_path / "in/b.tif", values[0], document(f'<BinaryOnly MetadataFile="{way}"/>')
    )
    for name in "c0.ome.tif", "b.tif":
        with pytest.raises(ValueError, match="outside its folder"):
            opened(tmp_path / "in" / name)
    allowed = tl.Context({"referenced_places": {"allow": [str(tmp_path / "out")]}})
    assert_array_equal(tl.open(tmp_path / "in/c0.ome.tif", context=allowed).result(), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE OME [<!ENTITY a SYSTEM "b.txt">]>' + document(image("&a;")), "DOCTYPE"),
        (document("<a>" * 99 + "</a>" * 99), "nested too deeply"),
        (document(image("<TiffData/>"))[:-3], "Invalid XML"),
        (document(image("<TiffData/>", z=2**31 - 1, c=2**31 - 1)), "exceeds the limit"),
        (document(image("<TiffData/>", z="x")), '"x" as the SizeZ'),
        (document(image('<TiffData FirstZ="3"/>')), "beyond the image"),
        (document(image('<TiffData PlaneCount="6"/><TiffData IFD="2"/>')), "plane 0 twice"),
        (document(image("<TiffData/>")).replace('X="6"', 'X="7"'), "7 x 5 pixels"),
    ],
)
def test_bad_xml_leaves_the_pages_readable(tmp_path, text, message):
    write_described(file := tmp_path / "a.tif", values := noise((6, 5, 6)), text)
    with pytest.raises(ValueError, match=message) as caught:
        opened(file)
    assert "a.tif" in str(caught.value)
    with pytest.raises(ValueError, match=message):
        tl.copy(file, tmp_path / "b")
    assert_array_equal(opened(file, driver="tiff")[..., 0], values)


def test_xml_as_other_writers_spell_it(tmp_path):
    values, file = noise((6, 5, 6)), tmp_path / "a.tif"
    backwards = "".join(
        f'<TiffData IFD="{5 - n}" FirstZ="{n % 3}" FirstC="{n // 3}"/>' for n in range(6)
    )
    write_described(file, values[::-1], document(image(backwards)))
    assert_array_equal(opened(file), values.reshape(2, 3, 5, 6))
    write_described(
        file, values, document(image('<TiffData><UUID FileName="old.tif"/></TiffData>'))
    )
    assert_array_equal(opened(file), values.reshape(2, 3, 5, 6))
    text = document(image("", more='PhysicalSizeX="2" PhysicalSizeXUnit="µm"'))
    write_described(file, values, text.replace("uint16", "int16").encode("latin-1"))
    assert (steps(opened(file)), opened(file).dtype) == ({"x": (2, "um")}, tl.int16)
    write_described(file, values[:2], document(image('<TiffData FirstC="1" PlaneCount="2"/>')))
    assert_array_equal(opened(file)[1, :2], values[:2])
    assert not opened(file)[0].read().result().any()
    assert opened(file)[0].storage_statistics(query_not_stored=True).result().not_stored


def stk(values, distance, milliseconds, wavelengths=None):
    planes, height, width = values.shape
    data = bytearray(b"II*\0" + bytes(4) + values.astype("<u2").tobytes())

    def put(form, *numbers):
        data.extend(struct.pack(f"<{form}", *numbers))
        return len(data) - struct.calcsize(f"<{form}")

    records = [(distance, 10, 2450000, n * milliseconds, 2450000, 0) for n in range(planes)]
    uic2 = put(f"{6 * planes}I", *itertools.chain(*records))
    settings = [3, 1, 4, put("2I", 1, 4), 5, put("2I", 1, 2), 6, put("I4s", 3, b"um")]
    tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (259, 3, 1, 1)]
    tags += [(262, 3, 1, 1), (273, 4, 1, 8), (277, 3, 1, 1), (278, 4, 1, height)]
    tags += [(279, 4, 1, values[0].nbytes), (33628, 4, 4, put("8I", *settings))]
    tags += [(33629, 5, planes, uic2)]
    if wavelengths:
        fractions = (n for length in wavelengths for n in (length, 1))
        tags += [(33630, 5, planes, put(f"{2 * planes}I", *fractions))]
    data[4:8] = struct.pack("<I", put("H", len(tags)))
    return data + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)


def test_metamorph(tmp_path):
    values, file = noise((3, 6, 7)), tmp_path / "a.stk"
    plane = {"y": (0.5, "um"), "x": (0.25, "um")}
    for distance, axis in (15, {"z": (1.5, "um")}), (0, {"t": (0.04, "s")}):
        file.write_bytes(stk(values, distance, 40))
        check_against_tifffile(opened(file), file)
        assert steps(opened(file)) == axis | plane
    assert_array_equal(opened(file, driver="tiff")[..., 0], values)
    file.write_bytes(stk(values, 0, 0, [405, 488, 561]))
    assert opened(file).attrs["channel_names"] == ["405 nm", "488 nm", "561 nm"]
    file.write_bytes(stk(values, 0, 0))
    assert opened(file).domain.labels == ("plane", "y", "x")


@pytest.mark.parametrize("height", [20, 700])
def test_pages_may_differ_in_strips(tmp_path, height):
    values = noise((6, height, 500))
    layouts = [{"rowsperstrip": rows, "compression": "zlib"} for rows in (7, 11, 333)]
    layouts += [{}, {"rowsperstrip": 2}, {"rowsperstrip": 1, "compression": "packbits"}]
    with tifffile.TiffWriter(file := tmp_path / "a.tif") as writer:
        for page, layout in zip(values, layouts, strict=True):
            writer.write(page, metadata=None, **layout)
    assert_array_equal(opened(file)[..., 0], values)
    window = np.s_[:, height * 2 // 5 :: 3, 9]
    assert_array_equal(opened(file)[..., 0].np[window], values[window])


@pytest.mark.parametrize("order", "<>")
def test_uncompressed_strips_in_any_order(tmp_path, order):
    values = noise((12, 5), "f4")
    tifffile.imwrite(file := tmp_path / "a.tif", values, rowsperstrip=4, byteorder=order)
    with tifffile.TiffFile(file, mode="r+") as written:
        offsets = written.pages[0].tags["StripOffsets"]
        offsets.overwrite(offsets.value[::-1])
    assert_array_equal(opened(file)[..., 0], values.reshape(3, 4, 5)[::-1].reshape(12, 5))


@pytest.mark.parametrize("dialect", ["plain", "imagej", "ome"])
def test_a_recording_that_was_cut_off_anywhere(tmp_path, dialect):
    values, file = noise((6, 5, 6)), tmp_path / "a.tif"
    if dialect == "imagej":
        tifffile.imwrite(file, values, imagej=True, metadata={"axes": "ZYX"})
    else:
        with tifffile.TiffWriter(file) as writer:
            text = document(image("<TiffData/>", z=6, c=1)) if dialect == "ome" else None
            for page in values:
                writer.write(page, description=text, metadata=None, rowsperstrip=2)
                text = None
    with tifffile.TiffFile(file) as written:
        ends = [page.dataoffsets[-1] + page.databytecounts[-1] for page in written.pages]
    for size in range(file.stat().st_size - 1, ends[1], -23):
        os.truncate(file, size)
        whole = sum(end <= size for end in ends)
        if whole < 6:
            with pytest.raises(ValueError, match=rf"{whole} (whole pages|of \d pages are whole)"):
                tl.copy(file, tmp_path / str(size))
        array = opened(file, driver="tiff", pages=whole)[..., 0]
        assert_array_equal(array, values[:whole])
        if dialect != "plain":
            assert_array_equal(opened(file)[:whole], values[:whole])


def test_info_says_how_many_pages_are_whole(tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", noise((6, 50, 60)), imagej=True)
    os.truncate(file, file.stat().st_size * 3 // 5)
    assert "cut off after 3 whole pages" in output("info", file)
