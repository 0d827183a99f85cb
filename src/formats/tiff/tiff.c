/* A TIFF as an array of (page,) y, x and sample, with a chunk for each strip or tile. It is also
 * a container, whose members are its pages under their numbers. */
#include <stdlib.h>

#include "formats/tiff/tiff.h"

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

static tl_code codec_for(tl_arena *arena, const tl_tiff_array *a, const tl_codec *like,
                         int64_t page, int64_t y, int64_t x, const tl_codec **out, tl_error *err)
{
    const tl_tiff_coding *coding = tl_tiff_coding_at(a, page);
    if (coding->way == TL_TIFF_RAW)
        return tl_dense_codec(arena, like, a->big_endian, &(tl_pipeline){0}, out, err);
    return tl_tiff_codec(arena, like, &a->geometry, coding, y, x, out, err);
}

static tl_code describe(tl_description *description, tl_object *file, int64_t page,
                        int64_t directory, tl_error *err)
{
    tl_arena *arena = &description->arena;
    tl_tiff_array *a;
    TL_TRY(tl_tiff_load(arena, file, page, directory, &a, err));
    description->detail = a;
    description->fill_is_marker = parse_fill(a->no_data, a->dtype, a->fill);

    const tl_tiff_geometry *g = &a->geometry;
    const int64_t rows =
        a->is_flat ? tl_clamp(TL_SLAB_BYTES / tl_tiff_row_bytes(g), 1, g->height) : g->piece_height;
    const int64_t shape[] = {a->pages, g->height, g->width, g->samples};
    const int64_t chunk[] = {1, rows, g->piece_width, g->piece_samples};
    const int rank = a->pages > 1 ? 4 : 3;
    a->chunk = tl_plain_chunk(a->dtype, rank);
    a->chunk.fill = a->fill;
    memcpy(a->chunk.shape, chunk + 4 - rank, (size_t)rank * sizeof *chunk);
    tl_json *metadata = tl_json_object(arena), *stack = tl_json_object(arena);
    tl_json_set(arena, metadata, "shape", tl_json_ints(arena, rank, shape + 4 - rank));
    tl_json_set(arena, metadata, "chunks", tl_json_ints(arena, rank, a->chunk.shape));
    TL_TRY(tl_plain_describe(description, metadata, &a->chunk, shape + 4 - rank, err));
    tl_plain_set_int(arena, stack, "pages", a->pages);
    if (a->channels > 1) tl_plain_set_int(arena, stack, "channels", a->channels);
    if (a->frames > 1) tl_plain_set_int(arena, stack, "frames", a->frames);
    description->stored = stack;
    return codec_for(arena, a, &a->chunk, 0, 0, 0, &description->codec, err);
}

static tl_code load(tl_description *description, tl_object *file, tl_error *err)
{
    int64_t page = -1;
    tl_json_to_int(tl_json_get(description->spec, "page"), &page);
    return describe(description, file, page, 0, err);
}

static tl_code locate(const tl_description *description, const int64_t *cell, tl_location *out,
                      tl_error *err)
{
    const tl_tiff_array *a = description->detail;
    const tl_tiff_geometry *g = &a->geometry;
    tl_codec like = a->chunk;
    const int64_t page = like.rank == 4 ? *cell++ : 0;
    int64_t *rows = &like.shape[like.rank - 3];
    const int64_t y = cell[0] * *rows, plane = page * (g->samples / g->piece_samples) + cell[2];
    const int64_t piece_row =
        plane * tl_ceil_div(g->height, g->piece_height) + (a->is_flat ? 0 : cell[0]);
    const tl_reference piece = tl_reference_table_at(
        &a->pieces, piece_row * tl_ceil_div(g->width, g->piece_width) + cell[1]);
    const bool is_raw = tl_tiff_coding_at(a, page)->way == TL_TIFF_RAW;
    if (is_raw && !g->is_tiled) *rows = tl_min(*rows, g->height - y);
    TL_TRY(codec_for(&out->arena, a, &like, page, y, cell[1] * g->piece_width, &out->codec, err));
    out->is_range = true;
    out->offset = piece.offset + (a->is_flat ? y * tl_tiff_row_bytes(g) : 0);
    out->size = a->is_flat ? out->codec->bytes
                : is_raw   ? tl_min(piece.size, out->codec->bytes)
                           : piece.size;
    return TL_OK;
}

static bool recognizes(tl_bytes head)
{
    for (const char *mark = "II*\0II+\0MM\0*MM\0+"; *mark; mark += 4)
        if (tl_bytes_have(head, 0, mark, 4)) return true;
    return false;
}

/* The page that a member's name stands for, or -1. */
static int64_t page_named(const char *name)
{
    const size_t digits = strspn(name, "0123456789");
    return digits && !name[digits] && (*name != '0' || digits == 1) ? strtoll(name, NULL, 10) : -1;
}

static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    const char *name = tl_json_get_str(spec, "page");
    if (name && page_named(name) >= 0) tl_plain_set_int(arena, spec, "page", page_named(name));
    return tl_json_member_int(spec, "page", 0, INT32_MAX, &(int64_t){0}, err);
}

typedef struct page_list {
    tl_referenced_file file;
    size_t count;
    const int64_t *directories;
} page_list;

static tl_code parse(tl_container *container, tl_object *file, tl_error *err)
{
    tl_builder directories = {0};
    page_list *pages = container->state = tl_arena_array(&container->arena, 1, sizeof *pages);
    if (!pages) return tl_no_memory(err);
    const tl_code rc = tl_tiff_find_pages(file, &directories, err);
    *pages = (page_list){
        .file = {.store = container->store, .generation = file->generation, .size = file->size},
        .count = directories.length / sizeof(int64_t),
        .directories = (const int64_t *)directories.data};
    TL_TRY(tl_arena_adopt(&container->arena, directories.data, free, err));
    return rc;
}

static tl_code list(const tl_container *container, tl_arena *arena, const char *folder,
                    tl_key_list *out, tl_error *err)
{
    const size_t count = ((const page_list *)container->state)->count;
    const char **names = tl_arena_array(arena, count, sizeof *names);
    if (!names) return tl_no_memory(err);
    for (size_t i = 0; i < count; i++) names[i] = tl_arena_printf(arena, "%zu", i);
    qsort((void *)names, count, sizeof *names, tl_compare_names);
    *out = (tl_key_list){.count = count, .keys = names};
    return tl_arena_check(arena, TL_OK, err);
}

static tl_code find(const tl_container *container, const char *path, tl_container_member *out,
                    tl_error *err)
{
    const page_list *pages = container->state;
    const int64_t page = page_named(path);
    if (page < 0 || (size_t)page >= pages->count) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    tl_object *file;
    TL_TRY(tl_reference_open(&(tl_reference){.file = &pages->file, .size = pages->file.size},
                             (tl_access){.size = TL_HEAD_BYTES}, &file, err));
    out->kind = TL_ARRAY_NODE;
    const tl_code rc = describe(out->description, file, page, pages->directories[page], err);
    tl_object_release(file);
    return rc;
}

static const tl_container_ops container = {.noun = "TIFF",
                                           .is_array = true,
                                           .parse = parse,
                                           .list = list,
                                           .find = find,
                                           .list_chunks = tl_tiff_list_pieces};

const tl_format tl_tiff_format = {
    TL_CONTAINER_FORMAT("tiff", "page", &container),
    .suffixes = TL_NAMES(".tif", ".tiff"),
    .is_picture = true,
    .recognizes = recognizes,
    .load = load,
    .normalize = normalize,
    .locate = locate,
};
