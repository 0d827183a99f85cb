/* Parses the metadata and the table of tensors of a GGUF file. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/attributes.h"
#include "formats/cursor.h"
#include "formats/gguf/gguf.h"

enum { STRING_TYPE = 8, ARRAY_TYPE = 9, DEEPEST_ARRAY = 8, USUAL_ALIGNMENT = 32 };

typedef struct reader {
    tl_arena *arena;
    tl_cursor cursor;
    bool big_endian;
    tl_builder tensors;
} reader;

static tl_code read_number(reader *r, int width, uint64_t *out, tl_error *err)
{
    return tl_cursor_number(&r->cursor, width, r->big_endian, out, err);
}

/* A tokenizer may have bytes that are no UTF-8, which JSON's strings here hold too. */
static tl_code read_string(reader *r, const tl_json **out, tl_error *err)
{
    uint64_t size;
    const char *bytes;
    TL_TRY(read_number(r, 8, &size, err));
    TL_TRY(tl_cursor_take(&r->cursor, size, &bytes, err));
    *out = tl_json_scalar(r->arena, TL_JSON_STRING, bytes, size);
    return *out ? TL_OK : tl_no_memory(err);
}

static tl_code read_value(reader *r, uint64_t type, int depth, const tl_json **out, tl_error *err)
{
    static const char *const numbers[] = {"uint8",  "int8",    "uint16", "int16", "uint32",
                                          "int32",  "float32", "bool",   NULL,    NULL,
                                          "uint64", "int64",   "float64"};
    uint64_t bits, count;
    if (type >= TL_COUNT(numbers))
        return tl_undecodable(err, "It has the unknown type %" PRIu64, type);
    if (type == STRING_TYPE) return read_string(r, out, err);
    if (type != ARRAY_TYPE) {
        const tl_dtype *dtype = tl_dtype_find(numbers[type]);
        TL_TRY(read_number(r, dtype->size, &bits, err));
        *out = dtype->kind == TL_KIND_BOOL ? tl_json_bool(bits)
                                           : tl_attribute_number(r->arena, dtype, &bits);
        return tl_arena_check(r->arena, TL_OK, err);
    }
    if (depth == DEEPEST_ARRAY)
        return tl_undecodable(err, "Its arrays are nested over %d deep", DEEPEST_ARRAY);
    tl_json *array = tl_json_array(r->arena);
    TL_TRY(read_number(r, 4, &type, err));
    TL_TRY(read_number(r, 8, &count, err));
    if (count > (uint64_t)tl_cursor_left(&r->cursor))
        return tl_fail(err, TL_DATA_LOSS,
                       "It is truncated or damaged: an array claims %" PRIu64 " values", count);
    for (uint64_t i = 0; i < count; i++) {
        TL_TRY(read_value(r, type, depth + 1, out, err));
        tl_json_push(r->arena, array, *out);
    }
    *out = array;
    return TL_OK;
}

static tl_code read_metadata(reader *r, uint64_t count, const tl_json **out, tl_error *err)
{
    tl_json *metadata = tl_json_object(r->arena);
    for (uint64_t i = 0; i < count; i++) {
        const tl_json *key, *value;
        uint64_t type;
        TL_TRY(read_string(r, &key, err));
        TL_TRY(read_number(r, 4, &type, err));
        const tl_code rc = read_value(r, type, 0, &value, err);
        if (rc) return tl_wrap(err, rc, "In the metadata %s", tl_json_show(key).text);
        tl_json_append(r->arena, metadata, key, value);
    }
    *out = metadata;
    TL_TRY(tl_arena_check(r->arena, TL_OK, err));
    return tl_as_damage(tl_json_reject_duplicates(metadata, NULL, err), "In its metadata", err);
}

/* Its offset is left counting from the start of the data. */
static tl_code read_tensor(reader *r, tl_error *err)
{
    const tl_json *name;
    uint64_t rank, number, offset;
    int64_t shape[TL_MAX_RANK];
    TL_TRY(read_string(r, &name, err));
    TL_TRY(tl_as_damage(tl_check_utf8(name, err), "In the name of a tensor", err));
    TL_TRY(read_number(r, 4, &rank, err));
    if (rank > TL_MAX_RANK)
        return tl_undecodable(err, "The tensor %s has %" PRIu64 " dimensions",
                              tl_json_show(name).text, rank);
    for (uint64_t d = rank; d-- > 0;) {
        TL_TRY(read_number(r, 8, &number, err));
        shape[d] = number < TL_INF ? (int64_t)number : TL_INF;
    }
    TL_TRY(read_number(r, 4, &number, err));
    TL_TRY(read_number(r, 8, &offset, err));
    const tl_gguf_tensor tensor = {.name = tl_tensor_name_from_json(r->arena, name),
                                   .type = (uint32_t)number,
                                   .rank = (int)rank,
                                   .shape = tl_keep_extents(r->arena, (int)rank, shape),
                                   .offset = offset < TL_INF ? (int64_t)offset : TL_INF};
    tl_builder_add(&r->tensors, &tensor, sizeof tensor);
    return r->tensors.failed ? tl_no_memory(err) : tl_arena_check(r->arena, TL_OK, err);
}

/* Tensors that shared their bytes could make a small file load as a huge one. */
static tl_code place_tensors(tl_gguf_header *header, int64_t start, tl_error *err)
{
    int64_t total = 0;
    for (size_t i = 0; i < header->count; i++) {
        tl_gguf_tensor *t = &header->tensors[i];
        const tl_gguf_type *type = tl_gguf_type_of(t->type);
        const int64_t size =
            type ? tl_mul_saturated(tl_product(t->rank, t->shape, 1) / type->elements, type->bytes)
                 : 0;
        t->offset = size || !type ? t->offset + start : 0;
        if (size > header->file_size - t->offset)
            return tl_fail(
                err, TL_DATA_LOSS,
                "It is truncated, as after an incomplete download: it lacks bytes of the tensor %s",
                tl_tensor_name_show(t->name).text);
        total += size;
        if (total > header->file_size) return tl_undecodable(err, "Its tensors overlap");
    }
    return TL_OK;
}

static tl_code read_all(reader *r, tl_gguf_header *out, tl_error *err)
{
    const char *magic;
    uint64_t version, tensor_count, metadata_count;
    int64_t alignment = USUAL_ALIGNMENT;
    TL_TRY(tl_cursor_take(&r->cursor, 4, &magic, err));
    if (memcmp(magic, "GGUF", 4) != 0) return tl_undecodable(err, "It is no GGUF file");
    TL_TRY(read_number(r, 4, &version, err));
    /* Only the version tells the byte order. */
    out->big_endian = r->big_endian = !(version & UINT16_MAX);
    if (r->big_endian) version = __builtin_bswap32((uint32_t)version);
    if (version != 2 && version != 3)
        return tl_fail(err, TL_UNIMPLEMENTED, "Version %" PRIu64 " of GGUF is not supported",
                       version);
    TL_TRY(read_number(r, 8, &tensor_count, err));
    TL_TRY(read_number(r, 8, &metadata_count, err));
    TL_TRY(read_metadata(r, metadata_count, &out->metadata, err));
    TL_TRY(tl_as_damage(
        tl_json_member_int(out->metadata, "general.alignment", 1, UINT32_MAX, &alignment, err),
        "In its metadata", err));
    for (uint64_t i = 0; i < tensor_count; i++) TL_TRY(read_tensor(r, err));
    out->tensors = (void *)r->tensors.data;
    out->count = (size_t)tensor_count;
    TL_TRY(place_tensors(out, tl_ceil_div(r->cursor.at, alignment) * alignment, err));
    return tl_sort_named(out->tensors, out->count, sizeof *out->tensors, err);
}

tl_code tl_gguf_read_header(tl_arena *arena, tl_object *file, tl_gguf_header *out, tl_error *err)
{
    reader r = {.arena = arena, .cursor = {.file = file}};
    *out = (tl_gguf_header){.file_size = file->size};
    const tl_code rc = read_all(&r, out, err);
    tl_cursor_release(&r.cursor);
    TL_TRY(tl_arena_adopt(arena, r.tensors.data, free, err));
    return tl_arena_check(arena, rc, err);
}
