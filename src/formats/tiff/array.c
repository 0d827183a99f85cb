/* Describes a list of pages as an array, and finds the bytes of its chunks. */
#include <inttypes.h>

#include "codec/dense.h"
#include "formats/tiff/tiff.h"

/* Strips are read and decoded in bands of about this size, however small they are. */
#define BAND_BYTES (512 * TL_KIB)

/* False if there is none. A value that the type cannot hold stands for none. */
static bool parse_fill(const char *text, const tl_dtype *dtype, char *fill)
{
    if (!text) return false;
    if (dtype->kind != TL_KIND_FLOAT && dtype->kind != TL_KIND_COMPLEX)
        return !tl_schema_fill_element(&(tl_json){TL_JSON_NUMBER, 0, strlen(text), {text}}, dtype,
                                       fill, NULL);
    tl_float_store(tl_dtype_part(dtype), tl_parse_double(text, NULL), fill);
    return true;
}

/* Strips may differ in height, and any pieces in their compression. */
static bool fits(const tl_tiff_coding *a, const tl_tiff_coding *b)
{
    tl_tiff_geometry like = b->geometry;
    if (!like.is_tiled) like.piece_height = a->geometry.piece_height;
    return a->dtype == b->dtype && memcmp(&a->geometry, &like, sizeof like) == 0;
}

/* `*tallest` is the height of the pieces that must be decoded whole, or 0 if there are none. */
static tl_code survey_pages(tl_tiff_array *a, const char *advice, int64_t *tallest, tl_error *err)
{
    *tallest = 0;
    for (const tl_tiff_page *page = a->pages; page < a->pages + a->listed; page++) {
        if (!page->coding) continue;
        if (!a->first) a->first = page->coding;
        if (!fits(a->first, page->coding))
            return tl_undecodable(err, "The pages of the TIFF differ in size, type or layout: %s",
                                  advice);
        a->whole += tl_tiff_is_whole(page);
        if (!tl_tiff_is_flat(page))
            *tallest = tl_max(*tallest, page->coding->geometry.piece_height);
    }
    a->is_flat = !*tallest;
    return a->first ? TL_OK : tl_undecodable(err, "The TIFF is cut off: no page is whole");
}

static int64_t chunk_rows(const tl_tiff_geometry *g, int64_t tallest)
{
    if (g->is_tiled) return g->piece_height;
    const int64_t unit = tl_max(tallest, 1);
    const int64_t rows = (tallest ? BAND_BYTES : TL_SLAB_BYTES) / tl_tiff_row_bytes(g);
    return tl_min(tl_max(rows / unit, 1) * unit, g->height);
}

static tl_code codec_for(tl_arena *arena, const tl_codec *like, tl_tiff_band band,
                         const tl_codec **out, tl_error *err)
{
    const tl_tiff_coding *c = band.page->coding;
    if (tl_tiff_is_flat(band.page) || (c->way == TL_TIFF_RAW && c->geometry.is_tiled))
        return tl_dense_codec(arena, like, c->big_endian, &(tl_pipeline){0}, out, err);
    return tl_tiff_codec(arena, like, band, out, err);
}

const tl_tiff_page *tl_tiff_first_page(const tl_tiff_array *a)
{
    for (int64_t i = 0; i < a->listed; i++)
        if (a->pages[i].coding) return &a->pages[i];
    return NULL;
}

tl_code tl_tiff_describe(tl_description *description, tl_tiff_array *a, const char *advice,
                         tl_error *err)
{
    tl_arena *arena = &description->arena;
    int64_t tallest, shape[TL_TIFF_MAX_RANK];
    TL_TRY(survey_pages(a, advice, &tallest, err));
    const tl_tiff_geometry *g = &a->first->geometry;
    const tl_dtype *dtype = a->dtype ? a->dtype : a->first->dtype;
    description->detail = a;
    description->fill_is_marker = parse_fill(a->no_data, dtype, a->fill);
    a->chunk = tl_plain_chunk(dtype, a->rank);
    a->chunk.fill = a->fill;
    for (int d = 0; d < a->rank; d++) {
        shape[d] = a->dims[d].upper;
        a->chunk.shape[d] = d < a->leading       ? 1
                            : d == a->sample_dim ? g->piece_samples
                            : d == a->y_dim      ? chunk_rows(g, tallest)
                                                 : g->piece_width;
    }
    tl_json *metadata = tl_json_object(arena);
    tl_json_set(arena, metadata, "shape", tl_json_ints(arena, a->rank, shape));
    tl_json_set(arena, metadata, "chunks", tl_json_ints(arena, a->rank, a->chunk.shape));
    if (a->whole < a->count) tl_plain_set_int(arena, metadata, "whole_pages", a->whole);
    TL_TRY(tl_plain_describe(description, metadata, &a->chunk, shape, err));
    TL_TRY(tl_schema_set_domain(&description->schema, a->rank, a->dims, err));
    const tl_tiff_band band = {
        .page = tl_tiff_first_page(a), .rows = a->chunk.shape[a->y_dim], .y_dim = a->y_dim};
    return codec_for(arena, &a->chunk, band, &description->codec, err);
}

static tl_code fail_lost(const tl_tiff_array *a, const tl_tiff_page *page, int64_t index,
                         tl_error *err)
{
    const bool is_missing = page && page->file->size < 0;
    return tl_undecodable(
        err, "%s, so page %" PRId64 " is lost: %" PRId64 " of %" PRId64 " pages are whole",
        is_missing ? "It does not exist" : "It is cut off", index, a->whole, a->count);
}

/* Sets the location's range to one that holds the band's pieces. */
static void find_range(tl_tiff_band band, tl_location *out)
{
    const tl_tiff_geometry *g = &band.page->coding->geometry;
    if (tl_tiff_is_flat(band.page)) {
        out->offset = band.page->start + (band.plane * g->height + band.y) * tl_tiff_row_bytes(g);
        out->size = out->codec->bytes;
        return;
    }
    int64_t start = TL_INF, end = 0;
    for (int64_t row = band.y / g->piece_height; row * g->piece_height < band.y + band.rows;
         row++) {
        const tl_reference piece = tl_tiff_piece(band.page, band.plane, row, band.column);
        if (!piece.size) continue;
        start = tl_min(start, piece.offset);
        end = tl_max(end, piece.offset + piece.size);
    }
    out->offset = tl_min(start, end);
    out->size = end - out->offset;
    if (tl_dense_of(out->codec)) out->size = tl_min(out->size, out->codec->bytes);
}

tl_code tl_tiff_locate(const tl_description *description, const int64_t *cell, tl_location *out,
                       tl_error *err)
{
    const tl_tiff_array *a = description->detail;
    const tl_tiff_geometry *g = &a->first->geometry;
    int64_t index = 0;
    for (int d = 0; d < a->leading; d++) index = index * a->dims[d].upper + cell[d];
    const tl_tiff_page *page = index < a->listed ? &a->pages[index] : NULL;
    out->is_range = true;
    out->offset = out->size = 0;
    out->codec = description->codec;
    if (page && !page->file) return TL_OK;
    if (page && page->file->store) out->file = page->file;
    if (!page || !page->coding) return fail_lost(a, page, index, err);

    tl_codec like = a->chunk;
    int64_t *rows = &like.shape[a->y_dim];
    const int64_t y = cell[a->y_dim] * *rows;
    if (!g->is_tiled) *rows = tl_min(*rows, g->height - y);
    const tl_tiff_band band = {.page = page,
                               .plane = a->sample_dim < 0 ? 0 : cell[a->sample_dim],
                               .y = y,
                               .rows = *rows,
                               .column = cell[a->y_dim + 1],
                               .y_dim = a->y_dim};
    TL_TRY(codec_for(&out->arena, &like, band, &out->codec, err));
    find_range(band, out);
    out->object_size = page->file->size;
    return out->size > out->object_size - out->offset ? fail_lost(a, page, index, err) : TL_OK;
}
