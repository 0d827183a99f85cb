/* Parses and checks the header of a safetensors file. */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/safetensors/safetensors.h"

enum { SIZE_BYTES = 8, SNIFFED_BYTES = 64 };

static int by_place(const void *a, const void *b)
{
    const tl_tensor *x = a, *y = b;
    if (x->offset != y->offset) return x->offset < y->offset ? -1 : 1;
    return (x->size > y->size) - (x->size < y->size);
}

/* The format takes neither 1.0 nor 1e0. */
static tl_code parse_counts(const tl_json *entry, const char *key, int *count, int64_t *out,
                            tl_error *err)
{
    const tl_json *list = tl_json_get(entry, key);
    tl_code rc = tl_json_need_ints(list, 0, TL_INF - 1, count, out, err);
    for (size_t i = 0; !rc && i < list->length; i++)
        if (strpbrk(tl_json_at(list, i)->text, "-.eE"))
            rc = tl_json_expected(tl_json_at(list, i), "plain integer", err);
    return tl_json_in(key, rc, err);
}

static tl_code parse_tensor(tl_arena *arena, const tl_json *entry, int64_t start, tl_tensor *out,
                            tl_error *err)
{
    int64_t shape[TL_MAX_RANK], offsets[2];
    TL_TRY(tl_json_require(entry, TL_NAMES("dtype", "shape", "data_offsets"), err));
    const tl_json *type = tl_json_get(entry, "dtype");
    out->type = tl_tensor_type_named(tl_json_str(type));
    if (!out->type) return tl_invalid(err, "Unsupported data type: %s", tl_json_show(type).text);
    out->rank = -1;
    TL_TRY(parse_counts(entry, "shape", &out->rank, shape, err));
    TL_TRY(parse_counts(entry, "data_offsets", &(int){2}, offsets, err));
    TL_TRY(tl_tensor_size(out->type, out->rank, shape, &out->size, err));
    if (offsets[1] - offsets[0] != out->size)
        return tl_invalid(err, "%s of shape %s takes %" PRId64 " bytes, but its offsets are %s",
                          out->type->name, tl_show_shape(out->rank, shape).text, out->size,
                          tl_show_shape(2, offsets).text);
    out->offset = start + offsets[0];
    int64_t *kept = tl_arena_array(arena, (size_t)out->rank + 1, sizeof *kept);
    if (!kept) return tl_no_memory(err);
    out->shape = memcpy(kept, shape, (size_t)out->rank * sizeof *kept);
    return TL_OK;
}

static tl_code parse_metadata(tl_arena *arena, const tl_json *json, const tl_json **out,
                              tl_error *err)
{
    if (!tl_json_given(json)) return TL_OK;
    if (json->kind != TL_JSON_OBJECT) return tl_json_expected(json, "object", err);
    for (size_t i = 0; i < json->length; i++) {
        TL_TRY(tl_check_utf8(json->items[i].key, err));
        TL_TRY(tl_check_utf8(json->items[i].value, err));
    }
    *out = tl_json_copy(arena, json, false);
    return TL_OK;
}

static tl_code cut_short(int64_t size, int64_t needed, tl_error *err)
{
    return tl_fail(err, TL_DATA_LOSS,
                   "It is truncated, as after an incomplete download: it has %" PRId64
                   " bytes, but needs at least %" PRId64,
                   size, needed);
}

/* Every byte belongs to exactly one tensor, so that nothing can hide in the file. */
static tl_code check_coverage(tl_tensor *tensors, size_t count, int64_t start, int64_t file_size,
                              tl_error *err)
{
    qsort(tensors, count, sizeof *tensors, by_place);
    int64_t end = start;
    for (const tl_tensor *t = tensors; t < tensors + count; end += t++->size) {
        if (t->offset < end)
            return tl_invalid(err, "Tensor %s overlaps %s", tl_tensor_name_show(t->name).text,
                              tl_tensor_name_show(t[-1].name).text);
        if (t->offset > end)
            return tl_invalid(err, "There is a hole of %" PRId64 " bytes before tensor %s",
                              t->offset - end, tl_tensor_name_show(t->name).text);
    }
    if (end > file_size) return cut_short(file_size, end, err);
    return end == file_size
               ? TL_OK
               : tl_invalid(err, "The last %" PRId64 " bytes belong to no tensor", file_size - end);
}

static tl_code parse_header(tl_arena *arena, const tl_json *json, int64_t start,
                            tl_tensor_header *out, tl_error *err)
{
    if (json->kind != TL_JSON_OBJECT) return tl_json_expected(json, "object", err);
    TL_TRY(tl_json_reject_duplicates(json, NULL, err));
    tl_tensor *tensors = tl_arena_array(arena, json->length + 1, sizeof *tensors);
    if (!tensors) return tl_no_memory(err);
    for (size_t i = 0; i < json->length; i++) {
        const tl_json_item *item = &json->items[i];
        TL_TRY(tl_check_utf8(item->key, err));
        if (tl_streq(tl_json_str(item->key), TL_SAFETENSORS_METADATA)) {
            TL_TRY(tl_json_in(TL_SAFETENSORS_METADATA,
                              parse_metadata(arena, item->value, &out->metadata, err), err));
            continue;
        }
        tl_tensor *tensor = &tensors[out->count++];
        tensor->name = tl_tensor_name_from_json(arena, item->key);
        const tl_code rc = parse_tensor(arena, item->value, start, tensor, err);
        if (rc) return tl_wrap(err, rc, "Tensor %s", tl_json_show(item->key).text);
    }
    TL_TRY(check_coverage(tensors, out->count, start, out->file_size, err));
    qsort(tensors, out->count, sizeof *tensors, tl_compare_names);
    out->tensors = tensors;
    return TL_OK;
}

/* A size may happen to look like another format's mark, so those count only where no header
 * follows. */
static tl_code read_size(tl_object *file, int64_t *out, tl_error *err)
{
    char head[SNIFFED_BYTES] = {0};
    const int64_t have = tl_min(file->size, sizeof head);
    uint64_t size;
    if (have) TL_TRY(tl_object_read(file, 0, have, head, err));
    memcpy(&size, head, sizeof size);
    const bool plausible = size <= TL_SAFETENSORS_MAX_HEADER && head[SIZE_BYTES] &&
                           strchr("{ \t\r\n", head[SIZE_BYTES]);
    const char *other = plausible ? NULL : tl_impostor((tl_bytes){head, have});
    if (other) return tl_undecodable(err, "%s", other);
    if (have < SIZE_BYTES) return cut_short(have, SIZE_BYTES, err);
    if (size > TL_SAFETENSORS_MAX_HEADER)
        return tl_undecodable(err,
                              "It is not a safetensors file: its header would have %" PRIu64
                              " bytes, over the limit of 100 MB",
                              size);
    *out = (int64_t)size;
    return *out > file->size - SIZE_BYTES ? cut_short(file->size, SIZE_BYTES + *out, err) : TL_OK;
}

static tl_code read_json(tl_arena *arena, tl_object *file, int64_t size, const tl_json **out,
                         tl_error *err)
{
    char *text = tl_arena_zeroed(arena, (size_t)size + 1);
    if (!text) return tl_no_memory(err);
    if (size) TL_TRY(tl_object_read(file, SIZE_BYTES, size, text, err));
    if (!tl_is_utf8(text, (size_t)size)) return tl_invalid(err, "It is not valid UTF-8");
    if (tl_starts_with(text, "\xef\xbb\xbf")) return tl_invalid(err, "It has a byte-order mark");
    return tl_json_parse(arena, text, (size_t)size, out, err);
}

tl_code tl_tensor_header_read(tl_arena *arena, tl_object *file, tl_tensor_header *out,
                              tl_error *err)
{
    *out = (tl_tensor_header){.file_size = file->size};
    int64_t size;
    TL_TRY(read_size(file, &size, err));
    tl_arena passing = {0};
    const tl_json *json;
    tl_code rc = read_json(&passing, file, size, &json, err);
    if (!rc)
        rc = tl_arena_check(arena, parse_header(arena, json, SIZE_BYTES + size, out, err), err);
    return tl_arena_finish(&passing, tl_as_damage(rc, "In its header", err), err);
}

const tl_tensor *tl_tensor_find(const tl_tensor_header *header, const char *name)
{
    return bsearch(&name, header->tensors, header->count, sizeof(tl_tensor), tl_compare_names);
}
