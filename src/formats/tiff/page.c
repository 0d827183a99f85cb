/* Finds out from a TIFF directory what its pixels are, and how its pieces are decoded. */
#include "formats/tiff/tiff.h"

/* A made-up header has one directory, which starts with the entries that differ between pieces. */
enum { DIRECTORY_AT = 8, ENTRY_BYTES = 12, VALUE_AT = 8, MOST_ENTRIES = 20 };
enum { LENGTH_ENTRY, BYTE_COUNT_ENTRY, OFFSET_ENTRY };
enum { EXTRAS_AT = 256 };

/* Tags of a codec exist only under that codec. Otherwise they would be of another C type. */
static bool is_known(const tl_tiff *tiff, uint32_t tag)
{
    const TIFFField *field = TIFFFindField(tiff->handle, tag, TIFF_ANY);
    return field && !TIFFFieldIsAnonymous(field);
}

static int compression_of(const tl_tiff *tiff)
{
    return tl_tiff_short(tiff, TIFFTAG_COMPRESSION, COMPRESSION_NONE);
}

static bool has_planes(const tl_tiff *tiff)
{
    return tl_tiff_short(tiff, TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE;
}

/* Subsampled colour is no array until it is converted. The JPEG codec does that by itself. */
static bool is_rendered(const tl_tiff *tiff)
{
    uint16_t across = 1, down = 1;
    if (compression_of(tiff) == COMPRESSION_OJPEG) return true;
    if (compression_of(tiff) == COMPRESSION_JPEG && !has_planes(tiff)) return false;
    if (tl_tiff_short(tiff, TIFFTAG_PHOTOMETRIC, 0) == PHOTOMETRIC_YCBCR)
        TIFFGetFieldDefaulted(tiff->handle, TIFFTAG_YCBCRSUBSAMPLING, &across, &down);
    return across * down != 1;
}

static const tl_dtype *dtype_of(int format, int bits)
{
    const char *kind = format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID ? "uint"
                       : format == SAMPLEFORMAT_INT                               ? "int"
                       : format == SAMPLEFORMAT_IEEEFP                            ? "float"
                       : format == SAMPLEFORMAT_COMPLEXIEEEFP                     ? "complex"
                                                                                  : "";
    if (*kind == 'u' && bits == 1) return tl_dtype_find("bool");
    /* Writers disagree about the order of the bytes in 24 bits. */
    if (*kind == 'u' && bits % 8 && bits < 32) bits = bits < 8 ? 8 : bits < 16 ? 16 : 32;
    char name[32];
    snprintf(name, sizeof name, "%s%d", kind, bits);
    return bits >= 8 ? tl_dtype_find(name) : NULL;
}

static int64_t long_tag(const tl_tiff *tiff, uint32_t tag, uint32_t otherwise)
{
    TIFFGetField(tiff->handle, tag, &otherwise);
    return otherwise;
}

static tl_code geometry_of(const tl_tiff *tiff, tl_tiff_geometry *g, const tl_dtype **dtype,
                           tl_error *err)
{
    g->height = long_tag(tiff, TIFFTAG_IMAGELENGTH, 0);
    g->width = long_tag(tiff, TIFFTAG_IMAGEWIDTH, 0);
    g->samples = tl_tiff_short(tiff, TIFFTAG_SAMPLESPERPIXEL, 1);
    g->bits = tl_tiff_short(tiff, TIFFTAG_BITSPERSAMPLE, 1);
    g->is_tiled = TIFFIsTiled(tiff->handle) != 0;
    g->piece_height = g->is_tiled
                          ? long_tag(tiff, TIFFTAG_TILELENGTH, 0)
                          : tl_min(long_tag(tiff, TIFFTAG_ROWSPERSTRIP, UINT32_MAX), g->height);
    g->piece_width = g->is_tiled ? long_tag(tiff, TIFFTAG_TILEWIDTH, 0) : g->width;
    g->piece_samples = has_planes(tiff) && !is_rendered(tiff) ? 1 : g->samples;
    if (!g->height || !g->width || !g->piece_height || !g->piece_width || !g->samples)
        return tl_undecodable(err, "The TIFF has a page without pixels");
    if (long_tag(tiff, TIFFTAG_IMAGEDEPTH, 1) != 1)
        return tl_undecodable(err, "A TIFF with an ImageDepth is not supported");
    const int format = tl_tiff_short(tiff, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
    *dtype = dtype_of(format, (int)g->bits);
    if (!*dtype || (is_rendered(tiff) && (g->bits != 8 || g->samples > 3)))
        return tl_undecodable(err, "TIFF samples of %d bits with SampleFormat %d are not supported",
                              (int)g->bits, format);
    return TL_OK;
}

static int64_t entry_at(int index)
{
    return DIRECTORY_AT + 2 + index * ENTRY_BYTES;
}

typedef struct header_maker {
    char *data;
    int entries;
    int64_t size;
} header_maker;

/* libtiff takes entries in any order, and 32 bits wherever it expects 16. */
static void add_entry(header_maker *m, uint32_t tag, TIFFDataType type, int64_t count,
                      int64_t value)
{
    const int64_t at = entry_at(m->entries++);
    tl_tiff_put_number(m->data, DIRECTORY_AT, 2, m->entries);
    tl_tiff_put_number(m->data, at, 2, tag);
    tl_tiff_put_number(m->data, at + 2, 2, type);
    tl_tiff_put_number(m->data, at + 4, 4, count);
    tl_tiff_put_number(m->data, at + VALUE_AT, 4, value);
}

static void add_number(header_maker *m, uint32_t tag, int64_t value)
{
    add_entry(m, tag, TIFF_LONG, 1, value);
}

static void add_pair(header_maker *m, uint32_t tag, int64_t first, int64_t second)
{
    add_entry(m, tag, TIFF_LONG, 2, m->size);
    tl_tiff_put_number(m->data, m->size, 4, first);
    tl_tiff_put_number(m->data, m->size + 4, 4, second);
    m->size += 8;
}

static void add_samples(header_maker *m, const tl_tiff *tiff, const tl_tiff_geometry *g)
{
    const bool whole = g->piece_samples == g->samples;
    const int photometric =
        whole ? tl_tiff_short(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK) : 0;
    uint16_t count = 0, *extras, across, down;
    add_number(m, TIFFTAG_IMAGEWIDTH, g->piece_width);
    add_number(m, TIFFTAG_BITSPERSAMPLE, g->bits);
    add_number(m, TIFFTAG_SAMPLESPERPIXEL, g->piece_samples);
    add_number(m, TIFFTAG_SAMPLEFORMAT,
               tl_tiff_short(tiff, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT));
    add_number(m, TIFFTAG_PHOTOMETRIC, photometric == PHOTOMETRIC_PALETTE ? 0 : photometric);
    if (whole && TIFFGetField(tiff->handle, TIFFTAG_EXTRASAMPLES, &count, &extras) && count == 1)
        add_number(m, TIFFTAG_EXTRASAMPLES, *extras);
    if (photometric == PHOTOMETRIC_YCBCR &&
        TIFFGetField(tiff->handle, TIFFTAG_YCBCRSUBSAMPLING, &across, &down))
        add_pair(m, TIFFTAG_YCBCRSUBSAMPLING, across, down);
}

static void add_codec(header_maker *m, const tl_tiff *tiff)
{
    uint32_t count, *parameters;
    add_number(m, TIFFTAG_COMPRESSION, compression_of(tiff));
    add_number(m, TIFFTAG_FILLORDER, tl_tiff_short(tiff, TIFFTAG_FILLORDER, FILLORDER_MSB2LSB));
    if (is_known(tiff, TIFFTAG_PREDICTOR))
        add_number(m, TIFFTAG_PREDICTOR, tl_tiff_short(tiff, TIFFTAG_PREDICTOR, PREDICTOR_NONE));
    if (compression_of(tiff) == COMPRESSION_CCITTFAX3)
        add_number(m, TIFFTAG_GROUP3OPTIONS, long_tag(tiff, TIFFTAG_GROUP3OPTIONS, 0));
    if (is_known(tiff, TIFFTAG_LERC_PARAMETERS) && compression_of(tiff) == COMPRESSION_LERC &&
        TIFFGetField(tiff->handle, TIFFTAG_LERC_PARAMETERS, &count, &parameters) && count >= 2)
        add_pair(m, TIFFTAG_LERC_PARAMETERS, parameters[0], parameters[1]);
}

static tl_code make_header(tl_arena *arena, const tl_tiff *tiff, const tl_tiff_geometry *g,
                           tl_bytes *out, tl_error *err)
{
    _Static_assert(DIRECTORY_AT + 2 + MOST_ENTRIES * ENTRY_BYTES + 4 <= EXTRAS_AT, "no room");
    uint32_t table_size = 0;
    void *tables = NULL;
    if (compression_of(tiff) == COMPRESSION_JPEG)
        TIFFGetField(tiff->handle, TIFFTAG_JPEGTABLES, &table_size, &tables);
    if (table_size > 16 * TL_KIB) return tl_undecodable(err, "The TIFF's JPEGTables are too long");
    header_maker m = {.data = tl_arena_zeroed(arena, EXTRAS_AT + 16 + table_size),
                      .entries = 0,
                      .size = EXTRAS_AT};
    if (!m.data) return tl_no_memory(err);
    m.data[0] = m.data[1] = TIFFIsBigEndian(tiff->handle) ? 'M' : 'I';
    tl_tiff_put_number(m.data, 2, 2, TIFF_VERSION_CLASSIC);
    tl_tiff_put_number(m.data, 4, 4, DIRECTORY_AT);
    add_number(&m, TIFFTAG_IMAGELENGTH, 0);
    add_number(&m, TIFFTAG_STRIPBYTECOUNTS, 0);
    add_number(&m, TIFFTAG_STRIPOFFSETS, 0);
    add_samples(&m, tiff, g);
    add_codec(&m, tiff);
    if (tables && table_size > 4) {
        add_entry(&m, TIFFTAG_JPEGTABLES, TIFF_UNDEFINED, table_size, m.size);
        memcpy(m.data + m.size, tables, table_size);
        m.size += table_size;
    }
    tl_tiff_put_number(m.data, entry_at(OFFSET_ENTRY) + VALUE_AT, 4, m.size);
    *out = (tl_bytes){m.data, m.size};
    return TL_OK;
}

void tl_tiff_fit_header(char *header, int64_t rows, int64_t size)
{
    tl_tiff_put_number(header, entry_at(LENGTH_ENTRY) + VALUE_AT, 4, rows);
    tl_tiff_put_number(header, entry_at(BYTE_COUNT_ENTRY) + VALUE_AT, 4, size);
}

/* Under some codecs libtiff would not undo a predictor, and does not tell the tag's value. */
static bool has_idle_predictor(tl_tiff *tiff)
{
    TIFF *handle = tiff->handle;
    if (!TIFFFindField(handle, TIFFTAG_PREDICTOR, TIFF_ANY) || is_known(tiff, TIFFTAG_PREDICTOR))
        return false;
    const int64_t directory = (int64_t)TIFFCurrentDirOffset(handle);
    return tl_tiff_integer(tiff, tl_tiff_find_tag(tiff, directory, TIFFTAG_PREDICTOR), 0) >
           PREDICTOR_NONE;
}

tl_code tl_tiff_coding_of(tl_arena *arena, tl_tiff *tiff, tl_tiff_coding *out, tl_error *err)
{
    const int compression = compression_of(tiff);
    const tl_tiff_geometry *g = &out->geometry;
    *out = (tl_tiff_coding){.big_endian = TIFFIsBigEndian(tiff->handle), .way = TL_TIFF_RAW};
    TL_TRY(geometry_of(tiff, &out->geometry, &out->dtype, err));
    if (!TIFFIsCODECConfigured((uint16_t)compression))
        return tl_undecodable(err, "libtiff cannot decode the TIFF's compression %d", compression);
    if (compression != COMPRESSION_NONE && has_idle_predictor(tiff))
        return tl_undecodable(err, "libtiff has no predictor for the TIFF's compression %d",
                              compression);
    TL_TRY(tl_tiff_check(tiff, true));
    if (is_rendered(tiff)) {
        out->way = TL_TIFF_RENDERED;
        out->directory = (int64_t)TIFFCurrentDirOffset(tiff->handle);
        return TL_OK;
    }
    if (compression == COMPRESSION_NONE && g->bits % 8 == 0 &&
        tl_tiff_short(tiff, TIFFTAG_FILLORDER, FILLORDER_MSB2LSB) == FILLORDER_MSB2LSB)
        return TL_OK;
    out->way = TL_TIFF_ALONE;
    if (tl_tiff_short(tiff, TIFFTAG_FILLORDER, FILLORDER_MSB2LSB) == FILLORDER_MSB2LSB) {
        out->compression = compression;
        out->predictor = is_known(tiff, TIFFTAG_PREDICTOR)
                             ? tl_tiff_short(tiff, TIFFTAG_PREDICTOR, PREDICTOR_NONE)
                             : PREDICTOR_NONE;
    }
    return make_header(arena, tiff, g, &out->header, err);
}
