/* The codec of a tile or a band of strips. It fetches and decodes the pieces that a read needs. */
#include "compress/images/image.h"
#include "formats/derived.h"
#include "formats/tiff/tiff.h"

typedef struct band_codec {
    tl_codec base;
    int64_t strides[TL_TIFF_MAX_RANK];
    tl_tiff_band band;
} band_codec;

typedef struct reading {
    const band_codec *codec;
    int64_t first, end; /* The rows of pieces that are needed. */
    tl_tiff_decoder decoder;
    tl_scratch ranges, stored, piece, pixels;
} reading;

static tl_reference piece_at(const reading *r, int64_t row)
{
    const tl_tiff_band *band = &r->codec->band;
    return tl_tiff_piece(band->page, band->plane, row, band->column);
}

/* Reads the pieces to one place, in their order. */
static tl_code fetch(reading *r, tl_error *err)
{
    int64_t total = 0;
    int count = 0;
    for (int64_t row = r->first; row < r->end; row++)
        total = tl_add_saturated(total, piece_at(r, row).size);
    const int64_t row_bytes = r->codec->strides[r->codec->band.y_dim];
    const int64_t rows = (r->end - r->first) * r->decoder.coding->geometry.piece_height;
    TL_TRY(tl_picture_check_claim(total ? tl_mul_saturated(rows, row_bytes) : 0, total, err));
    TL_TRY(tl_scratch_reserve(&r->stored, total + 1, 0, err));
    TL_TRY(tl_scratch_reserve(&r->ranges, (r->end - r->first) * (int64_t)sizeof(tl_range), 0, err));
    tl_range *ranges = (tl_range *)r->ranges.data;
    char *to = r->stored.data;
    for (int64_t row = r->first; row < r->end; row++) {
        const tl_reference piece = piece_at(r, row);
        if (count && ranges[count - 1].offset + ranges[count - 1].size == piece.offset)
            ranges[count - 1].size += piece.size;
        else if (piece.size)
            ranges[count++] = (tl_range){.offset = piece.offset, .size = piece.size, .to = to};
        to += piece.size;
    }
    tl_object *file = r->decoder.file;
    return count ? file->ops->read(file, ranges, count, err) : TL_OK;
}

/* A piece that is neither compressed nor packed may still have its bytes in the other order. */
static tl_code copy_raw(const reading *r, tl_room stored, int64_t size, char *to, tl_error *err)
{
    const tl_tiff_coding *coding = r->decoder.coding;
    const int part = tl_dtype_part(coding->dtype)->size;
    if (stored.size < size) return tl_undecodable(err, "A strip is shorter than its rows");
    memcpy(to, stored.data, (size_t)size);
    if (coding->big_endian && part == 2) TIFFSwabArrayOfShort((uint16_t *)to, size / 2);
    if (coding->big_endian && part == 4) TIFFSwabArrayOfLong((uint32_t *)to, size / 4);
    if (coding->big_endian && part == 8) TIFFSwabArrayOfLong8((uint64_t *)to, size / 8);
    return TL_OK;
}

/* Puts the rows that a piece has of the band in their place. */
static tl_code place_piece(reading *r, const tl_chunk_options *options, int64_t row, tl_room stored,
                           char *pixels, tl_error *err)
{
    const tl_codec *base = &r->codec->base;
    const tl_tiff_band *band = &r->codec->band;
    const tl_tiff_geometry *g = &r->decoder.coding->geometry;
    const int64_t bytes = r->codec->strides[band->y_dim], y = row * g->piece_height;
    const int64_t top = tl_max(y, band->y);
    const int64_t rows = tl_min(y + g->piece_height, band->y + band->rows) - top;
    char *to = pixels + (top - band->y) * bytes;
    if (!stored.size) {
        tl_box box = {.rank = base->rank};
        tl_selection all;
        memcpy(box.shape, base->shape, sizeof box.shape);
        box.shape[band->y_dim] = rows;
        tl_selection_of_box(&box, r->codec->strides, &all);
        return tl_codec_read_absent(base, options, &all, to, err);
    }
    if (r->decoder.coding->way == TL_TIFF_RAW) {
        const int64_t skipped = tl_min((top - y) * bytes, stored.size);
        return copy_raw(r, (tl_room){stored.data + skipped, stored.size - skipped}, rows * bytes,
                        to, err);
    }
    const int64_t x = band->column * g->piece_width;
    if (rows == g->piece_height) return tl_tiff_decode(&r->decoder, stored, y, x, to, err);
    TL_TRY(tl_scratch_reserve_chunk(&r->piece, tl_mul_saturated(g->piece_height, bytes), err));
    TL_TRY(tl_tiff_decode(&r->decoder, stored, y, x, r->piece.data, err));
    memcpy(to, r->piece.data + (top - y) * bytes, (size_t)(rows * bytes));
    return TL_OK;
}

static tl_code read_rows(reading *r, const tl_chunk_options *options, const tl_selection *selection,
                         char *buffer, tl_error *err)
{
    const tl_codec *base = &r->codec->base;
    char *whole = tl_plain_verbatim(base, r->codec->strides, selection, buffer);
    if ((uintptr_t)whole % (uintptr_t)tl_min(base->dtype->size, 8)) whole = NULL;
    TL_TRY(fetch(r, err));
    if (!whole) TL_TRY(tl_scratch_reserve_chunk(&r->pixels, base->bytes, err));
    tl_room stored = {.data = r->stored.data};
    for (int64_t row = r->first; row < r->end; row++, stored.data += stored.size) {
        stored.size = piece_at(r, row).size;
        TL_TRY(place_piece(r, options, row, stored, whole ? whole : r->pixels.data, err));
    }
    const tl_element_op copy = tl_op_copy(base->dtype);
    if (!whole)
        tl_selection_load(selection, buffer,
                          (tl_block){.data = r->pixels.data, .strides = r->codec->strides}, &copy);
    return TL_OK;
}

static tl_code read_band(const tl_codec *base, const tl_chunk_options *options, tl_stored stored,
                         const tl_selection *selection, char *buffer, tl_error *err)
{
    const band_codec *codec = (const band_codec *)base;
    const tl_tiff_band *band = &codec->band;
    const int64_t height = band->page->coding->geometry.piece_height;
    tl_box box;
    tl_selection_bounds(selection, &box);
    const int64_t top = band->y + box.origin[band->y_dim];
    reading r = {.codec = codec,
                 .first = top / height,
                 .end = tl_ceil_div(top + box.shape[band->y_dim], height),
                 .decoder = {.coding = band->page->coding, .file = stored.object}};
    const tl_code rc = read_rows(&r, options, selection, buffer, err);
    tl_tiff_decoder_end(&r.decoder);
    tl_scratch_release(&r.ranges);
    tl_scratch_release(&r.stored);
    tl_scratch_release(&r.piece);
    tl_scratch_release(&r.pixels);
    return rc;
}

tl_code tl_tiff_codec(tl_arena *arena, const tl_codec *like, tl_tiff_band band,
                      const tl_codec **out, tl_error *err)
{
    /* One piece can come with the request that opens the file. Of several, few may be needed. */
    static const tl_codec_ops of_one = {.read = read_band},
                              of_many = {.read = read_band,
                                         .is_scattered = tl_codec_never_scattered};
    band_codec *codec = tl_arena_array(arena, 1, sizeof *codec);
    if (!codec) return tl_no_memory(err);
    *codec = (band_codec){.base = *like, .band = band};
    const bool has_many = band.rows > band.page->coding->geometry.piece_height;
    tl_plain_codec(&codec->base, has_many ? &of_many : &of_one, codec->strides);
    *out = &codec->base;
    return TL_OK;
}
