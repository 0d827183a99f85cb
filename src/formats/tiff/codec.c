/* Decodes one strip or tile of a TIFF through libtiff. */
#include "compress/images/image.h"
#include "formats/tiff/tiff.h"

typedef struct piece_codec {
    tl_codec base;
    int64_t strides[4];
    const tl_tiff_geometry *geometry;
    const tl_tiff_coding *coding;
    int64_t y, x, rows;
} piece_codec;

/* libjbig allocates what its own header claims, and aborts if it cannot. */
static bool is_modest_jbig(const piece_codec *codec, const tl_tiff *tiff)
{
    const int64_t start = codec->coding->header.size;
    unsigned char head[12];
    if (tiff->memory.size - start < (int64_t)sizeof head) return false;
    memcpy(head, tiff->memory.data + start, sizeof head);
    if (tl_tiff_short(tiff, TIFFTAG_FILLORDER, 0) == FILLORDER_MSB2LSB)
        TIFFReverseBits(head, sizeof head);
    return head[1] <= 6 && head[2] == 1 &&
           __builtin_bswap32(tl_load_le32(head + 4)) == codec->geometry->piece_width &&
           __builtin_bswap32(tl_load_le32(head + 8)) <= codec->geometry->piece_height;
}

static tl_code decode_strip(const piece_codec *codec, tl_tiff *tiff, char *to, tl_error *err)
{
    const int64_t size = codec->rows * tl_tiff_row_bytes(codec->geometry);
    TL_TRY(tl_tiff_open(tiff, codec->base.working_set, err));
    TL_TRY(tl_tiff_check(tiff, TIFFReadDirectory(tiff->handle)));
    const int compression = tl_tiff_short(tiff, TIFFTAG_COMPRESSION, 0);
    if (compression == COMPRESSION_JPEG)
        TIFFSetField(tiff->handle, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    if (compression == COMPRESSION_JBIG) TL_TRY(tl_tiff_check(tiff, is_modest_jbig(codec, tiff)));
    if (compression == COMPRESSION_SGILOG || compression == COMPRESSION_SGILOG24)
        TIFFSetField(tiff->handle, TIFFTAG_SGILOGDATAFMT, SGILOGDATAFMT_16BIT);
    TL_TRY(tl_tiff_check(tiff, TIFFStripSize(tiff->handle) == size));
    /* Some codecs leave out what a piece does not mention. */
    memset(to, 0, (size_t)size);
    tiff->is_decoding = true;
    return tl_tiff_check(tiff, TIFFReadEncodedStrip(tiff->handle, 0, to, size) == size);
}

/* Samples run from the top bit down in either byte order, and each row starts a byte. */
static void unpack(const piece_codec *codec, const unsigned char *from, char *to)
{
    const tl_tiff_geometry *g = codec->geometry;
    const int size = codec->base.dtype->size;
    for (int64_t y = 0; y < codec->rows; y++) {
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

static tl_code decode_alone(const piece_codec *codec, tl_stored stored, tl_tiff *tiff,
                            tl_scratch space[static 2], char *to, tl_error *err)
{
    const tl_bytes header = codec->coding->header;
    const bool is_packed = codec->geometry->bits % 8;
    if (stored.size > UINT32_MAX)
        return tl_undecodable(err, "A coded strip or tile of over 4 GiB is not supported");
    TL_TRY(tl_scratch_reserve(&space[0], header.size + stored.size, 0, err));
    TL_TRY(tl_object_read(stored.object, stored.offset, stored.size, space[0].data + header.size,
                          err));
    tl_tiff_fit_header(memcpy(space[0].data, header.data, (size_t)header.size), codec->rows,
                       stored.size);
    tiff->memory = (tl_bytes){space[0].data, header.size + stored.size};
    if (!is_packed) return decode_strip(codec, tiff, to, err);
    TL_TRY(tl_scratch_reserve(&space[1], codec->rows * tl_tiff_row_bytes(codec->geometry), 0, err));
    TL_TRY(decode_strip(codec, tiff, space[1].data, err));
    unpack(codec, (const unsigned char *)space[1].data, to);
    return TL_OK;
}

static tl_code render(const piece_codec *codec, tl_tiff *tiff, tl_scratch *raster, char *to,
                      tl_error *err)
{
    const tl_tiff_geometry *g = codec->geometry;
    const int64_t rows = tl_min(codec->rows, g->height - codec->y);
    const int64_t columns = tl_min(g->piece_width, g->width - codec->x);
    TIFFRGBAImage image;
    char reason[1024];
    TL_TRY(tl_scratch_reserve(raster, rows * columns * 4, 0, err));
    TL_TRY(tl_tiff_open(tiff, codec->base.working_set, err));
    TL_TRY(
        tl_tiff_check(tiff, TIFFSetSubDirectory(tiff->handle, (uint64_t)codec->coding->directory)));
    if (!TIFFRGBAImageBegin(&image, tiff->handle, 1, reason))
        return tl_undecodable(err, "The TIFF cannot be read: %s", reason);
    image.req_orientation = image.orientation;
    image.row_offset = (int)codec->y;
    image.col_offset = (int)codec->x;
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

static tl_code decode(const piece_codec *codec, tl_stored stored, char *to, tl_error *err)
{
    const bool alone = codec->coding->way == TL_TIFF_ALONE;
    tl_scratch space[2] = {{0}};
    tl_tiff tiff = {.object = alone ? NULL : stored.object};
    const tl_code rc = alone ? decode_alone(codec, stored, &tiff, space, to, err)
                             : render(codec, &tiff, &space[0], to, err);
    tl_tiff_close(&tiff);
    tl_scratch_release(&space[0]);
    tl_scratch_release(&space[1]);
    return rc;
}

/* Some writers pad the last strip to the height of the others, and given less room than that,
 * libtiff's deflate silently drops the last few rows. So the full height is tried first. */
static tl_code decode_padded(const piece_codec *codec, tl_stored stored, char *to, tl_error *err)
{
    piece_codec fitted = *codec;
    fitted.rows = tl_min(codec->rows, codec->geometry->height - codec->y);
    const bool may_be_short = !codec->geometry->is_tiled && fitted.rows < codec->rows;
    const tl_code rc = decode(codec, stored, to, err);
    return rc == TL_FAILED_PRECONDITION && may_be_short ? decode(&fitted, stored, to, err) : rc;
}

static tl_code read_piece(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                          const tl_selection *selection, char *buffer, tl_error *err)
{
    const piece_codec *codec = (const piece_codec *)base;
    TL_TRY(tl_picture_check_claim(base->bytes, stored.size, err));
    char *whole = tl_plain_verbatim(base, codec->strides, selection, buffer);
    if (whole) return decode_padded(codec, stored, whole, err);
    const tl_element_op copy = tl_op_copy(base->dtype);
    tl_scratch piece = {0};
    tl_code rc = tl_scratch_reserve_chunk(&piece, base->bytes, err);
    if (!rc) rc = decode_padded(codec, stored, piece.data, err);
    if (!rc)
        tl_selection_load(selection, buffer,
                          (tl_block){.data = piece.data, .offset = 0, .strides = codec->strides},
                          &copy);
    tl_scratch_release(&piece);
    return rc;
}

tl_code tl_tiff_codec(tl_arena *arena, const tl_codec *like, const tl_tiff_geometry *g,
                      const tl_tiff_coding *coding, int64_t y, int64_t x, const tl_codec **out,
                      tl_error *err)
{
    static const tl_codec_ops ops = {.read = read_piece};
    piece_codec *codec = tl_arena_array(arena, 1, sizeof *codec);
    if (!codec) return tl_no_memory(err);
    *codec = (piece_codec){.base = *like,
                           .strides = {0},
                           .geometry = g,
                           .coding = coding,
                           .y = y,
                           .x = x,
                           .rows = g->piece_height};
    tl_plain_codec(&codec->base, &ops, codec->strides);
    *out = &codec->base;
    return TL_OK;
}
