/* The `virtual_zarr` store: a model as a Zarr v3 group, whose chunks are ranges of its files. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "dtype/scalar.h"
#include "formats/safetensors/model.h"

#define METADATA "zarr.json"

/* Chunks divide the array evenly, since a range cannot be padded. They follow each other in the
 * file, in C order of the grid. */
typedef struct virtual_array {
    const tl_referenced_file *file;
    const tl_tensor *tensor;
    int rank;
    int64_t shape[TL_MAX_RANK], chunk[TL_MAX_RANK];
    int64_t chunk_count, chunk_size;
} virtual_array;

/* A chunk's key within its array, as in "c/3/0". */
typedef struct chunk_key {
    char text[2 + 21 * TL_MAX_RANK];
} chunk_key;

static bool is_packed(const tl_tensor *tensor)
{
    return tensor->type->bits < 8;
}

/* Zarr has no packed types, so those show as their bytes: in rows, if each ends with a byte. */
static void take_shape(const tl_tensor *tensor, virtual_array *out)
{
    out->rank = tensor->rank;
    memcpy(out->shape, tensor->shape, (size_t)tensor->rank * sizeof *out->shape);
    if (!is_packed(tensor)) return;
    int64_t row_bits;
    if (tl_mul(out->shape[out->rank - 1], tensor->type->bits, &row_bits) && row_bits % 8 == 0) {
        out->shape[out->rank - 1] = row_bits / 8;
    } else {
        out->rank = 1;
        out->shape[0] = tensor->size;
    }
}

static tl_code array_of(tl_model *model, const tl_weight *weight, virtual_array *out, tl_error *err)
{
    TL_TRY(tl_model_tensor(model, weight, &out->file, &out->tensor, err));
    take_shape(out->tensor, out);
    out->chunk_size = tl_ceil_div(out->tensor->type->bits, 8);
    bool cut = !out->tensor->size;
    for (int d = out->rank; d-- > 0;) {
        const int64_t wanted = tl_max(TL_SLAB_BYTES / out->chunk_size, 1);
        out->chunk[d] = cut ? 1 : tl_divisor_near(out->shape[d], wanted);
        out->chunk_size *= out->chunk[d];
        cut |= out->chunk[d] != out->shape[d];
    }
    out->chunk_count = out->tensor->size / out->chunk_size;
    return TL_OK;
}

/* With percent escapes for what a Zarr name cannot have. */
static const char *array_name(tl_arena *arena, const char *tensor)
{
    tl_builder name = {0};
    const bool reserved =
        *tensor == '.' || tl_starts_with(tensor, "__") || tl_streq(tensor, METADATA);
    if (!*tensor) return "%";
    for (const char *at = tensor; *at; at++) {
        const bool is_zero = *at == '\xc0';
        const unsigned char c = is_zero ? 0 : (unsigned char)*at;
        at += is_zero;
        if (c < ' ' || strchr("%/\\\x7f", c) || (reserved && at == tensor) ||
            tl_streq(at, ".__lock"))
            tl_builder_printf(&name, "%%%02X", c);
        else
            tl_builder_add(&name, at, 1);
    }
    return tl_builder_keep(&name, arena);
}

/* The reverse. NULL if the model has no such tensor. */
static const tl_weight *weight_named(tl_arena *arena, const tl_model *model, const char *name)
{
    char *tensor = tl_arena_zeroed(arena, strlen(name) + 1), *to = tensor;
    for (const char *at = name; tensor && *at; at++) {
        if (*at != '%') {
            *to++ = *at;
        } else if (tl_hex_digit(at[1]) >= 0 && tl_hex_digit(at[2]) >= 0) {
            const char byte[] = {(char)(tl_hex_digit(at[1]) * 16 + tl_hex_digit(at[2])), 0};
            to = stpcpy(to, *byte ? byte : "\xc0\x80");
            at += 2;
        }
    }
    const tl_weight *weight = tensor ? tl_weight_find(&model->index, tensor) : NULL;
    return weight && tl_streq(array_name(arena, weight->name), name) ? weight : NULL;
}

static const char *array_metadata(tl_arena *arena, const virtual_array *array)
{
    static const char zero[TL_MAX_SCALAR];
    const tl_tensor *tensor = array->tensor;
    const tl_dtype *dtype = tl_dtype_find(is_packed(tensor) ? "uint8" : tensor->type->dtype);
    const char *attributes =
        is_packed(tensor)
            ? tl_arena_printf(
                  arena, "{\"safetensors\":{\"dtype\":\"%s\",\"shape\":%s}}", tensor->type->name,
                  tl_json_spell(arena, tl_json_ints(arena, tensor->rank, tensor->shape)))
            : "{}";
    return tl_arena_printf(
        arena,
        "{\"zarr_format\":3,\"node_type\":\"array\",\"shape\":%s,\"data_type\":\"%s\","
        "\"chunk_grid\":{\"name\":\"regular\",\"configuration\":{\"chunk_shape\":%s}},"
        "\"chunk_key_encoding\":{\"name\":\"default\",\"configuration\":{\"separator\":\"/\"}},"
        "\"fill_value\":%s,"
        "\"codecs\":[{\"name\":\"bytes\",\"configuration\":{\"endian\":\"little\"}}],"
        "\"attributes\":%s}",
        tl_json_spell(arena, tl_json_ints(arena, array->rank, array->shape)), dtype->name,
        tl_json_spell(arena, tl_json_ints(arena, array->rank, array->chunk)),
        tl_json_spell(arena, tl_scalar_to_json(arena, dtype, zero)), attributes);
}

static chunk_key key_of(const virtual_array *array, int64_t index)
{
    chunk_key key = {"c"};
    int64_t below = array->chunk_count;
    for (int d = 0, used = 1; d < array->rank; d++) {
        below /= array->shape[d] / array->chunk[d];
        used +=
            snprintf(key.text + used, sizeof key.text - (size_t)used, "/%" PRId64, index / below);
        index %= below;
    }
    return key;
}

/* The reverse. -1 for a key that is no chunk's. */
static int64_t chunk_index(const virtual_array *array, const char *key)
{
    if (*key != 'c' || !array->chunk_count) return -1;
    char *at = (char *)key + 1;
    int64_t index = 0;
    for (int d = 0; d < array->rank; d++) {
        const int64_t cells = array->shape[d] / array->chunk[d],
                      cell = *at == '/' ? strtoll(at + 1, &at, 10) : -1;
        if (cell < 0 || cell >= cells) return -1;
        index = index * cells + cell;
    }
    return tl_streq(key_of(array, index).text, key) ? index : -1;
}

static tl_code open_model(tl_arena *arena, const tl_kvstore *base, const tl_json *spec,
                          void **state, tl_error *err)
{
    tl_model *model;
    TL_TRY(tl_model_open(arena, &tl_safetensors_model, base, true, &model, err));
    *state = model;
    if (model) return TL_OK;
    tl_error_set(err, TL_NOT_FOUND, "There is no safetensors file or index at %s",
                 tl_kv_show(base, "").text);
    if (err) err->os_error = ENOENT;
    return TL_NOT_FOUND;
}

static tl_reference inline_text(const char *text)
{
    return (tl_reference){.data = {text, (int64_t)strlen(text)}};
}

static tl_code find(void *model, tl_arena *arena, const char *key, tl_reference *out, tl_error *err)
{
    if (tl_streq(key, METADATA)) {
        const tl_json *attributes;
        TL_TRY(tl_model_attributes(model, arena, &attributes, err));
        *out = inline_text(
            tl_arena_printf(arena, "{\"zarr_format\":3,\"node_type\":\"group\",\"attributes\":%s}",
                            tl_json_spell(arena, attributes)));
        return TL_OK;
    }
    const char *slash = strchr(key, '/');
    const tl_weight *weight =
        slash ? weight_named(arena, model, tl_arena_text(arena, key, (size_t)(slash - key))) : NULL;
    if (!weight) return TL_OK;
    virtual_array array;
    TL_TRY(array_of(model, weight, &array, err));
    const int64_t index = chunk_index(&array, slash + 1);
    if (index >= 0)
        *out = (tl_reference){.file = array.file,
                              .offset = array.tensor->offset + index * array.chunk_size,
                              .size = array.chunk_size};
    if (tl_streq(slash + 1, METADATA)) *out = inline_text(array_metadata(arena, &array));
    return TL_OK;
}

static tl_code list(void *state, const char *prefix, bool shallow, tl_key_taker take, void *arg,
                    tl_error *err)
{
    tl_model *model = state;
    if (!*prefix && !shallow) TL_TRY(tl_model_load_all(model, err));
    tl_code rc = take(arg, METADATA, err);
    for (size_t i = 0; !rc && i < model->index.count; i++) {
        tl_arena arena = {0};
        const tl_weight *weight = &model->index.weights[i];
        const char *folder = tl_arena_printf(&arena, "%s/", array_name(&arena, weight->name));
        virtual_array array = {0};
        if (tl_starts_with(prefix, folder) || (!shallow && tl_starts_with(folder, prefix)))
            rc = array_of(model, weight, &array, err);
        for (int64_t c = -1; !rc && c < array.chunk_count; c++) {
            const char *key =
                tl_arena_printf(&arena, "%s%s", folder, c < 0 ? METADATA : key_of(&array, c).text);
            rc = arena.failed ? tl_no_memory(err) : take(arg, key, err);
        }
        tl_arena_free(&arena);
    }
    return rc;
}

const tl_reference_provider tl_virtual_zarr_store = {
    .ops = {TL_REFERENCE_STORE("virtual_zarr"), .is_safe = true},
    .open = open_model,
    .find = find,
    .list = list,
};
