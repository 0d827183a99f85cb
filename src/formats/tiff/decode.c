/* Decodes the strips or tiles of a TIFF. */
#include "formats/tiff/tiff.h"

/* libjbig allocates what its own header claims, and aborts if it cannot. */
static bool is_modest_jbig(const tl_tiff_decoder *d, tl_room stored)
{
    const tl_tiff_geometry *g = &d->coding->geometry;
    unsigned char head[12];
    if (stored.size < (int64_t)sizeof head) return false;
    memcpy(head, stored.data, sizeof head);
    if (tl_tiff_short(&d->tiff, TIFFTAG_FILLORDER, 0) == FILLORDER_MSB2LSB)
        TIFFReverseBits(head, sizeof head);
    return head[1] <= 6 && head[2] == 1 &&
           __builtin_bswap32(tl_load_le32(head + 4)) == g->piece_width &&
           __builtin_bswap32(tl_load_le32(head + 8)) <= g->piece_height;
}

static tl_code reopen(tl_tiff_decoder *d, tl_object *object, tl_bytes memory, tl_error *err)
{
    const tl_tiff_geometry *g = &d->coding->geometry;
    const int64_t elements = g->piece_width * g->piece_samples;
    tl_tiff_close(&d->tiff);
    d->tiff = (tl_tiff){.object = object, .memory = memory};
    return tl_tiff_open(
        &d->tiff, tl_product(2, (int64_t[]){g->piece_height, elements}, 2 * d->coding->dtype->size),
        err);
}

/* Opens a TIFF that has just this piece. */
static tl_code open_alone(tl_tiff_decoder *d, tl_room stored, int64_t rows, tl_error *err)
{
    const tl_bytes header = d->coding->header;
    tl_tiff *tiff = &d->tiff;
    TL_TRY(tl_scratch_reserve(&d->memory, header.size + stored.size, 0, err));
    memcpy(d->memory.data + header.size, stored.data, (size_t)stored.size);
    tl_tiff_fit_header(memcpy(d->memory.data, header.data, (size_t)header.size), rows, stored.size);
    TL_TRY(reopen(d, NULL, (tl_bytes){d->memory.data, header.size + stored.size}, err));
    TL_TRY(tl_tiff_check(tiff, TIFFReadDirectory(tiff->handle)));
    const int compression = tl_tiff_short(tiff, TIFFTAG_COMPRESSION, 0);
    if (compression == COMPRESSION_JPEG)
        TIFFSetField(tiff->handle, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    if (compression == COMPRESSION_JBIG) TL_TRY(tl_tiff_check(tiff, is_modest_jbig(d, stored)));
    if (compression == COMPRESSION_SGILOG || compression == COMPRESSION_SGILOG24)
        TIFFSetField(tiff->handle, TIFFTAG_SGILOGDATAFMT, SGILOGDATAFMT_16BIT);
    tiff->is_decoding = true;
    return tl_tiff_check(tiff, TIFFStripSize(tiff->handle) ==
                                   rows * tl_tiff_row_bytes(&d->coding->geometry));
}

/* These know nothing of pictures, so one handle serves any number of pieces. */
static bool compresses_bytes(int compression)
{
    return compression == COMPRESSION_LZW || compression == COMPRESSION_PACKBITS ||
           compression == COMPRESSION_DEFLATE || compression == COMPRESSION_ADOBE_DEFLATE ||
           compression == COMPRESSION_ZSTD;
}

static tl_code decode_strip(tl_tiff_decoder *d, tl_room stored, int64_t rows, char *to,
                            tl_error *err)
{
    const int64_t size = rows * tl_tiff_row_bytes(&d->coding->geometry);
    const bool goes_on = d->open_rows == rows;
    d->open_rows = 0;
    if (!goes_on) TL_TRY(open_alone(d, stored, rows, err));
    /* Some codecs leave out what a piece does not mention. */
    memset(to, 0, (size_t)size);
    TIFF *handle = d->tiff.handle;
    TL_TRY(tl_tiff_check(
        &d->tiff, goes_on ? TIFFReadFromUserBuffer(handle, 0, stored.data, stored.size, to, size)
                          : TIFFReadEncodedStrip(handle, 0, to, size) == size));
    if (compresses_bytes(d->coding->compression)) d->open_rows = rows;
    return TL_OK;
}

/* Samples run from the top bit down in either byte order, and each row starts a byte. */
static void unpack(const tl_tiff_coding *coding, int64_t rows, const unsigned char *from, char *to)
{
    const tl_tiff_geometry *g = &coding->geometry;
    const int size = coding->dtype->size;
    for (int64_t y = 0; y < rows; y++) {
        uint64_t held = 0;
        int64_t count = 0;
        for (int64_t i = g->piece_width * g->piece_samples; i-- > 0;) {
            for (; count < g->bits; count += 8) held = held << 8 | *from++;
            count -= g->bits;
            const uint64_t sample = held >> count & (((uint64_t)1 << g->bits) - 1);
            for (int b = 0; b < size; b++) *to++ = (char)(sample >> 8 * b);
        }
    }
}

static tl_code decode_alone(tl_tiff_decoder *d, tl_room stored, int64_t rows, char *to,
                            tl_error *err)
{
    const tl_tiff_geometry *g = &d->coding->geometry;
    if (stored.size > UINT32_MAX)
        return tl_undecodable(err, "A coded strip or tile of over 4 GiB is not supported");
    if (g->bits % 8 == 0) return decode_strip(d, stored, rows, to, err);
    TL_TRY(tl_scratch_reserve(&d->packed, rows * tl_tiff_row_bytes(g), 0, err));
    TL_TRY(decode_strip(d, stored, rows, d->packed.data, err));
    unpack(d->coding, rows, (const unsigned char *)d->packed.data, to);
    return TL_OK;
}

static tl_code render(tl_tiff_decoder *d, int64_t top, int64_t left, char *to, tl_error *err)
{
    const tl_tiff_geometry *g = &d->coding->geometry;
    const int64_t rows = tl_min(g->piece_height, g->height - top);
    const int64_t columns = tl_min(g->piece_width, g->width - left);
    tl_tiff *tiff = &d->tiff;
    tl_scratch *raster = &d->memory;
    TIFFRGBAImage image;
    char reason[1024];
    TL_TRY(tl_scratch_reserve(raster, rows * columns * 4, 0, err));
    TL_TRY(reopen(d, d->file, (tl_bytes){0}, err));
    TL_TRY(tl_tiff_enter(tiff, d->coding->directory));
    if (!TIFFRGBAImageBegin(&image, tiff->handle, 1, reason))
        return tl_undecodable(err, "The TIFF cannot be read: %s", reason);
    image.req_orientation = image.orientation;
    image.row_offset = (int)top;
    image.col_offset = (int)left;
    tiff->is_decoding = true;
    const bool done =
        TIFFRGBAImageGet(&image, (uint32_t *)raster->data, (uint32_t)columns, (uint32_t)rows);
    TIFFRGBAImageEnd(&image);
    TL_TRY(tl_tiff_check(tiff, done));
    for (int64_t y = 0; y < rows; y++)
        for (int64_t x = 0; x < columns; x++)
            memcpy(to + (y * g->piece_width + x) * g->samples, raster->data + (y * columns + x) * 4,
                   (size_t)g->samples);
    return TL_OK;
}

/* Turns the differences along a row into values. The sum stays in a register. */
#define ADD_UP(type)                                                                               \
    for (int64_t sample = 0; sample < samples; sample++) {                                         \
        type sum = 0, difference;                                                                  \
        for (int64_t i = sample; i < count; i += samples) {                                        \
            memcpy(&difference, row + i * size, sizeof sum);                                       \
            sum = (type)(sum + difference);                                                        \
            memcpy(row + i * size, &sum, sizeof sum);                                              \
        }                                                                                          \
    }

static void undo_predictor(char *row, int64_t count, int64_t samples, int size)
{
    if (size == 1) ADD_UP(uint8_t)
    if (size == 2) ADD_UP(uint16_t)
    if (size == 4) ADD_UP(uint32_t)
}

/* The commonest pieces need neither a handle nor a buffer between. False leaves the piece to
 * libtiff, which is more lenient, and words the error. */
static bool decode_directly(const tl_tiff_coding *c, tl_room stored, int64_t rows, char *to)
{
    const tl_tiff_geometry *g = &c->geometry;
    const int size = c->dtype->size;
    const int64_t row = tl_tiff_row_bytes(g);
    const tl_compressor_ops *ops = c->compression == COMPRESSION_ZSTD            ? &tl_zstd
                                   : c->compression == COMPRESSION_ADOBE_DEFLATE ? &tl_zlib
                                                                                 : NULL;
    const bool is_predicted = c->predictor == PREDICTOR_HORIZONTAL && size <= 4;
    tl_room room = {to, g->piece_height * row};
    if (!ops || g->bits != 8 * (int64_t)size || (c->big_endian && size > 1) ||
        (c->predictor != PREDICTOR_NONE && !is_predicted) ||
        ops->decode((tl_bytes){stored.data, stored.size}, &room, NULL) || room.size < rows * row)
        return false;
    for (int64_t y = 0; is_predicted && y < rows; y++)
        undo_predictor(to + y * row, row / size, g->piece_samples, size);
    return true;
}

/* Some writers pad the last strip to the height of the others, and given less room than that,
 * libtiff's deflate silently drops the last few rows. So the full height is tried first. */
tl_code tl_tiff_decode(tl_tiff_decoder *d, tl_room stored, int64_t y, int64_t x, char *to,
                       tl_error *err)
{
    const tl_tiff_geometry *g = &d->coding->geometry;
    if (d->coding->way == TL_TIFF_RENDERED) return render(d, y, x, to, err);
    const int64_t rows = g->is_tiled ? g->piece_height : tl_min(g->piece_height, g->height - y);
    if (decode_directly(d->coding, stored, rows, to)) return TL_OK;
    const tl_code rc = decode_alone(d, stored, g->piece_height, to, err);
    return rc == TL_FAILED_PRECONDITION && rows < g->piece_height
               ? decode_alone(d, stored, rows, to, err)
               : rc;
}

void tl_tiff_decoder_end(tl_tiff_decoder *d)
{
    tl_tiff_close(&d->tiff);
    tl_scratch_release(&d->memory);
    tl_scratch_release(&d->packed);
}
