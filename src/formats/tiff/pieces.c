/* Lists the strips or tiles of a TIFF as chunks, with the codecs of numcodecs and imagecodecs. */
#include "formats/tiff/tiff.h"

static const struct {
    int compression;
    const char *id;
} codecs[] = {
    {COMPRESSION_ADOBE_DEFLATE, "zlib"},
    {COMPRESSION_DEFLATE, "zlib"},
    {COMPRESSION_LZMA, "lzma"},
    {COMPRESSION_LZW, "imagecodecs_lzw"},
    {COMPRESSION_PACKBITS, "imagecodecs_packbits"},
    {COMPRESSION_ZSTD, "zstd"},
};

/* Differences are those of integers, whatever the samples are. */
static const tl_json *predictor_of(tl_arena *arena, const tl_tiff_coding *c)
{
    const tl_tiff_geometry *g = &c->geometry;
    const bool is_float = c->predictor == PREDICTOR_FLOATINGPOINT;
    const int64_t shape[] = {g->piece_height, g->piece_width, g->piece_samples};
    tl_json *codec = tl_json_object(arena);
    tl_json_set_str(arena, codec, "id", is_float ? "imagecodecs_floatpred" : "imagecodecs_delta");
    tl_json_set(arena, codec, "shape", tl_json_ints(arena, 3, shape));
    tl_json_set_str(arena, codec, "dtype",
                    tl_arena_printf(arena, "%c%c%d", c->big_endian ? '>' : '<',
                                    is_float ? 'f' : 'u', c->dtype->size));
    tl_plain_set_int(arena, codec, "axis", -2);
    return codec;
}

static tl_code check_pages(const tl_tiff_array *a, tl_error *err)
{
    const tl_tiff_coding *first = a->first;
    for (int64_t i = 0; i < a->count; i++) {
        const tl_tiff_page *page = i < a->listed ? &a->pages[i] : NULL;
        if (page && !page->file) continue;
        if (page && page->file->store)
            return tl_fail(err, TL_UNIMPLEMENTED, "It does not lie in one file");
        if (!page || !page->coding) return tl_undecodable(err, "The TIFF is cut off");
        const tl_tiff_coding *other = page->coding;
        if (other->way != first->way || other->compression != first->compression ||
            other->predictor != first->predictor ||
            (!a->is_flat && other->geometry.piece_height != first->geometry.piece_height))
            return tl_fail(err, TL_UNIMPLEMENTED,
                           "Its pages differ in their compression or strips");
    }
    return TL_OK;
}

static tl_code describe_coding(const tl_tiff_coding *first, tl_chunk_lister *lister, tl_error *err)
{
    tl_arena *arena = lister->arena;
    lister->byte_order.big_endian = first->big_endian;
    if (first->way == TL_TIFF_RAW) return TL_OK;
    if (first->geometry.bits != 8 * (int64_t)first->dtype->size ||
        (first->big_endian && first->predictor > PREDICTOR_NONE))
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "Its samples are packed, or predicted and big-endian");
    for (size_t i = 0; i < TL_COUNT(codecs); i++) {
        if (codecs[i].compression != first->compression) continue;
        tl_json *list = tl_json_array(arena), *codec = tl_json_object(arena);
        if (first->predictor > PREDICTOR_NONE)
            tl_json_push(arena, list, predictor_of(arena, first));
        tl_json_set_str(arena, codec, "id", codecs[i].id);
        tl_json_push(arena, list, codec);
        lister->codecs = list;
        return TL_OK;
    }
    return tl_fail(err, TL_UNIMPLEMENTED,
                   "Its compression is none of deflate, LZMA, LZW, PackBits and zstd");
}

tl_code tl_tiff_list_pieces(const tl_description *description, tl_object *file,
                            tl_chunk_lister *lister, tl_error *err)
{
    const tl_tiff_array *a = description->detail;
    const tl_tiff_geometry *g = &a->first->geometry;
    TL_TRY(check_pages(a, err));
    TL_TRY(describe_coding(a->first, lister, err));
    int64_t *rows = &lister->shape[a->y_dim], cell[TL_TIFF_MAX_RANK];
    *rows = a->is_flat ? tl_divisor_near(g->height, *rows) : g->piece_height;
    const int64_t raw_size = *rows * tl_tiff_row_bytes(g), planes = g->samples / g->piece_samples;
    const int64_t down = tl_ceil_div(g->height, *rows),
                  across = tl_ceil_div(g->width, g->piece_width);
    for (int64_t index = 0; index < a->count; index++) {
        const tl_tiff_page *page = &a->pages[index];
        for (int64_t d = a->leading, rest = index; d-- > 0; rest /= a->dims[d].upper)
            cell[d] = rest % a->dims[d].upper;
        for (int64_t i = 0; page->file && i < planes * down * across; i++) {
            const int64_t plane = i / across / down, y = i / across % down;
            if (a->sample_dim >= 0) cell[a->sample_dim] = plane;
            cell[a->y_dim] = y;
            cell[a->y_dim + 1] = i % across;
            tl_reference piece =
                a->is_flat ? (tl_reference){.offset = page->start + i * raw_size, .size = raw_size}
                           : tl_tiff_piece(page, plane, y, i % across);
            if (!piece.size) continue;
            if (!lister->codecs) piece.size = piece.size < raw_size ? -1 : raw_size;
            if (!g->is_tiled && (y + 1) * *rows > g->height) piece.size = -1;
            TL_TRY(lister->found(lister, cell, piece.offset, piece.size, err));
        }
    }
    return TL_OK;
}
