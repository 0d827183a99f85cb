/* A TIFF as an array of (page,) y, x and sample, with a chunk for each strip or tile. */
#include "formats/file.h"

#ifdef TL_WITH_IMAGES

#include "formats/tiff/tiff.h"

typedef struct contents {
    tl_tiff_geometry geometry;
    int64_t pages, piece_count;
    tl_tiff_piece *pieces;
    tl_tiff_coding *codings;
    bool big_endian;
    /* Every plane is uncompressed and in one range, so it is cut up whatever its strips are. */
    bool is_flat;
    tl_codec chunk;
    char fill[TL_MAX_SCALAR];
} contents;

static void *unpacked(tl_arena *arena, const tl_json *object, const char *key, int64_t size)
{
    void *data = tl_arena_zeroed(arena, (size_t)size + 1);
    const char *text = tl_json_get_str(object, key);
    return data && text && tl_base64_decode(text, data, (size_t)size) ? data : NULL;
}

static tl_code parse(tl_arena *arena, const tl_json *header, contents *c, tl_error *err)
{
    const tl_json *codings = tl_json_get(header, "codings");
    const tl_tiff_geometry *geometry = unpacked(arena, header, "geometry", sizeof *geometry);
    if (!geometry) return tl_no_memory(err);
    c->geometry = *geometry;
    c->pages = tl_plain_int(header, "pages");
    c->big_endian = tl_json_is_true(tl_json_get(header, "big_endian"));
    c->piece_count = c->pages * tl_tiff_pieces_per_page(geometry);
    c->pieces = unpacked(arena, header, "pieces", c->piece_count * (int64_t)sizeof *c->pieces);
    c->codings = tl_arena_array(arena, tl_json_count(codings), sizeof *c->codings);
    if (!c->pieces || !c->codings) return tl_no_memory(err);
    for (size_t i = 0; i < tl_json_count(codings); i++) {
        const tl_json *coding = tl_json_at(codings, i);
        const int64_t size = tl_plain_int(coding, "header_size");
        c->codings[i] = (tl_tiff_coding){(unsigned)tl_plain_int(coding, "way"),
                                         {unpacked(arena, coding, "header", size), size},
                                         tl_plain_int(coding, "directory")};
    }
    return tl_arena_check(arena, TL_OK, err);
}

static bool is_flat(const contents *c)
{
    const tl_tiff_geometry *g = &c->geometry;
    const int64_t strips = tl_ceil_div(g->height, g->piece_height), row = tl_tiff_row_bytes(g);
    for (int64_t i = 0; i < c->piece_count; i++) {
        const tl_tiff_piece *piece = &c->pieces[i];
        const int64_t y = i % strips * g->piece_height;
        if (g->is_tiled || c->codings[piece->coding].way != TL_TIFF_RAW ||
            piece->size / row < tl_min(g->piece_height, g->height - y) ||
            (y && piece->offset - piece[-1].offset != g->piece_height * row))
            return false;
    }
    return true;
}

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

static tl_code codec_for(tl_arena *arena, const contents *c, const tl_codec *like,
                         const tl_tiff_piece *piece, int64_t y, int64_t x, const tl_codec **out,
                         tl_error *err)
{
    const tl_tiff_coding *coding = &c->codings[piece->coding];
    if (coding->way == TL_TIFF_RAW)
        return tl_dense_codec(arena, like, c->big_endian, &(tl_pipeline){0}, out, err);
    return tl_tiff_codec(arena, like, &c->geometry, coding, y, x, out, err);
}

static tl_code describe(tl_description *description, tl_error *err)
{
    tl_arena *arena = &description->arena;
    const tl_json *header = description->stored;
    const tl_dtype *dtype;
    contents *c = tl_arena_zeroed(arena, sizeof *c);
    if (!c) return tl_no_memory(err);
    description->detail = c;
    TL_TRY(parse(arena, header, c, err));
    TL_TRY(tl_dtype_from_json(tl_json_get(header, "dtype"), &dtype, err));
    description->fill_is_marker = parse_fill(tl_json_get_str(header, "no_data"), dtype, c->fill);
    c->is_flat = is_flat(c);

    const tl_tiff_geometry *g = &c->geometry;
    const int64_t rows =
        c->is_flat ? tl_clamp(TL_SLAB_BYTES / tl_tiff_row_bytes(g), 1, g->height) : g->piece_height;
    const int64_t shape[] = {c->pages, g->height, g->width, g->samples};
    const int64_t chunk[] = {1, rows, g->piece_width, g->piece_samples};
    const int rank = c->pages > 1 ? 4 : 3;
    c->chunk = tl_plain_chunk(dtype, rank);
    c->chunk.fill = c->fill;
    memcpy(c->chunk.shape, chunk + 4 - rank, (size_t)rank * sizeof *chunk);
    TL_TRY(tl_plain_describe(description, &c->chunk, shape + 4 - rank, err));
    tl_json *metadata = tl_json_object(arena);
    tl_json_set(arena, metadata, "shape", tl_json_ints(arena, rank, shape + 4 - rank));
    tl_json_set(arena, metadata, "chunks", tl_json_ints(arena, rank, c->chunk.shape));
    description->metadata = metadata;
    return codec_for(arena, c, &c->chunk, c->pieces, 0, 0, &description->codec, err);
}

static tl_code locate(const tl_description *description, const int64_t *cell, tl_location *out,
                      tl_error *err)
{
    const contents *c = description->detail;
    const tl_tiff_geometry *g = &c->geometry;
    tl_codec like = c->chunk;
    const int64_t page = like.rank == 4 ? *cell++ : 0;
    int64_t *rows = &like.shape[like.rank - 3];
    const int64_t y = cell[0] * *rows, plane = page * (g->samples / g->piece_samples) + cell[2];
    const int64_t piece_row =
        plane * tl_ceil_div(g->height, g->piece_height) + (c->is_flat ? 0 : cell[0]);
    const tl_tiff_piece *piece =
        &c->pieces[piece_row * tl_ceil_div(g->width, g->piece_width) + cell[1]];
    const bool is_raw = c->codings[piece->coding].way == TL_TIFF_RAW;
    if (is_raw && !g->is_tiled) *rows = tl_min(*rows, g->height - y);
    TL_TRY(codec_for(&out->arena, c, &like, piece, y, cell[1] * g->piece_width, &out->codec, err));
    out->is_range = true;
    out->offset = piece->offset + (c->is_flat ? y * tl_tiff_row_bytes(g) : 0);
    out->size = c->is_flat ? out->codec->bytes
                : is_raw   ? tl_min(piece->size, out->codec->bytes)
                           : piece->size;
    return TL_OK;
}

static bool recognizes(tl_bytes head)
{
    for (const char *mark = "II*\0II+\0MM\0*MM\0+"; *mark; mark += 4)
        if (tl_bytes_have(head, 0, mark, 4)) return true;
    return false;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    return tl_json_member_int(spec, "page", 0, INT32_MAX, &(int64_t){0}, err);
}

const tl_format tl_tiff_format = {
    .name = "tiff",
    .scheme = "tiff",
    .metadata_key = "",
    .members = TL_NAMES("page"),
    .defaults = "{}",
    .changing = TL_NAMES(NULL),
    .is_picture = true,
    .recognizes = recognizes,
    .load = tl_tiff_load,
    .normalize = normalize,
    .normalize_codec = tl_plain_no_codec,
    .constrain = tl_plain_constrain,
    .describe = describe,
    .locate = locate,
};

#endif
