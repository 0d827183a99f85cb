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
static const tl_json *predictor_of(tl_arena *arena, const tl_tiff_array *a, int predictor)
{
    const tl_tiff_geometry *g = &a->geometry;
    const bool is_float = predictor == PREDICTOR_FLOATINGPOINT;
    const int64_t shape[] = {g->piece_height, g->piece_width, g->piece_samples};
    tl_json *codec = tl_json_object(arena);
    tl_json_set_str(arena, codec, "id", is_float ? "imagecodecs_floatpred" : "imagecodecs_delta");
    tl_json_set(arena, codec, "shape", tl_json_ints(arena, 3, shape));
    tl_json_set_str(arena, codec, "dtype",
                    tl_arena_printf(arena, "%c%c%d", a->big_endian ? '>' : '<',
                                    is_float ? 'f' : 'u', a->dtype->size));
    tl_plain_set_int(arena, codec, "axis", -2);
    return codec;
}

static tl_code describe_coding(const tl_tiff_array *a, tl_chunk_lister *lister, tl_error *err)
{
    tl_arena *arena = lister->arena;
    const tl_tiff_coding *first = tl_tiff_coding_at(a, 0);
    for (int64_t page = 1; page < a->pages; page++) {
        const tl_tiff_coding *other = tl_tiff_coding_at(a, page);
        if (other->way != first->way || other->compression != first->compression ||
            other->predictor != first->predictor)
            return tl_fail(err, TL_UNIMPLEMENTED, "Its pages differ in their compression");
    }
    lister->byte_order.big_endian = a->big_endian;
    if (first->way == TL_TIFF_RAW) return TL_OK;
    if (a->geometry.bits != 8 * (int64_t)a->dtype->size ||
        (a->big_endian && first->predictor > PREDICTOR_NONE))
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "Its samples are packed, or predicted and big-endian");
    for (size_t i = 0; i < TL_COUNT(codecs); i++) {
        if (codecs[i].compression != first->compression) continue;
        tl_json *list = tl_json_array(arena), *codec = tl_json_object(arena);
        if (first->predictor > PREDICTOR_NONE)
            tl_json_push(arena, list, predictor_of(arena, a, first->predictor));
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
    const tl_tiff_geometry *g = &a->geometry;
    TL_TRY(describe_coding(a, lister, err));
    int64_t *rows = &lister->shape[a->chunk.rank - 3];
    if (a->is_flat) *rows = tl_divisor_near(g->height, *rows);
    const int64_t raw_size = *rows * tl_tiff_row_bytes(g), planes = g->samples / g->piece_samples;
    const int64_t down = tl_ceil_div(g->height, *rows),
                  across = tl_ceil_div(g->width, g->piece_width);
    for (int64_t i = 0; i < a->pages * planes * down * across; i++) {
        const int64_t plane = i / across / down, y = i / across % down;
        const int64_t cell[] = {plane / planes, y, i % across, plane % planes};
        tl_reference piece = tl_reference_table_at(
            &a->pieces, a->is_flat ? plane * tl_ceil_div(g->height, g->piece_height) : i);
        if (a->is_flat)
            piece = (tl_reference){.offset = piece.offset + y * raw_size, .size = raw_size};
        if (!piece.size) continue;
        if (!lister->codecs) piece.size = piece.size < raw_size ? -1 : raw_size;
        if (!g->is_tiled && (y + 1) * *rows > g->height) piece.size = -1;
        TL_TRY(lister->found(lister, cell + 4 - a->chunk.rank, piece.offset, piece.size, err));
    }
    return TL_OK;
}
