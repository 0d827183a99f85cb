/* Names, metadata and chunks of the Zarr group that stands for a safetensors model. */
#include "formats/safetensors/virtual_zarr.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "dtype/scalar.h"

/* Of two factors, the smaller is sought only this far. */
enum { LARGEST_TRIED = 1 << 14 };

static double misfit(int64_t extent, int64_t wanted)
{
    return (double)tl_max(extent, wanted) / (double)tl_min(extent, wanted);
}

static int64_t divisor_near(int64_t number, int64_t wanted)
{
    int64_t best = number;
    for (int64_t low = 1; low <= tl_min(number / low, LARGEST_TRIED) && number > wanted; low++) {
        if (number % low) continue;
        if (misfit(low, wanted) < misfit(best, wanted)) best = low;
        if (misfit(number / low, wanted) < misfit(best, wanted)) best = number / low;
    }
    return best;
}

static bool is_packed(const tl_tensor *tensor)
{
    return tensor->type->bits < 8;
}

/* Zarr has no packed types, so those show as their bytes: in rows, if each ends with a byte. */
static void take_shape(const tl_tensor *tensor, tl_virtual_array *out)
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

tl_code tl_virtual_array_of(tl_model *model, const tl_weight *weight, tl_virtual_array *out,
                            tl_error *err)
{
    TL_TRY(tl_model_tensor(model, weight, &out->file, &out->tensor, err));
    take_shape(out->tensor, out);
    out->chunk_size = tl_ceil_div(out->tensor->type->bits, 8);
    bool cut = !out->tensor->size;
    for (int d = out->rank; d-- > 0;) {
        const int64_t wanted = tl_max(TL_SLAB_BYTES / out->chunk_size, 1);
        out->chunk[d] = cut ? 1 : divisor_near(out->shape[d], wanted);
        out->chunk_size *= out->chunk[d];
        cut |= out->chunk[d] != out->shape[d];
    }
    out->chunk_count = out->tensor->size / out->chunk_size;
    return TL_OK;
}

const char *tl_virtual_name(tl_arena *arena, const char *tensor)
{
    tl_builder name = {0};
    const bool reserved =
        *tensor == '.' || tl_starts_with(tensor, "__") || tl_streq(tensor, TL_VIRTUAL_METADATA);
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

const tl_weight *tl_virtual_find(tl_arena *arena, const tl_model *model, const char *name)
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
    return weight && tl_streq(tl_virtual_name(arena, weight->name), name) ? weight : NULL;
}

tl_code tl_virtual_group_metadata(tl_arena *arena, tl_model *model, const char **out, tl_error *err)
{
    const tl_json *attributes;
    TL_TRY(tl_model_attributes(model, arena, &attributes, err));
    *out = tl_arena_printf(arena, "{\"zarr_format\":3,\"node_type\":\"group\",\"attributes\":%s}",
                           tl_json_spell(arena, attributes));
    return tl_arena_check(arena, TL_OK, err);
}

const char *tl_virtual_array_metadata(tl_arena *arena, const tl_virtual_array *array)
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

tl_virtual_key tl_virtual_chunk_key(const tl_virtual_array *array, int64_t index)
{
    tl_virtual_key key = {"c"};
    int64_t below = array->chunk_count;
    for (int d = 0, used = 1; d < array->rank; d++) {
        below /= array->shape[d] / array->chunk[d];
        used +=
            snprintf(key.text + used, sizeof key.text - (size_t)used, "/%" PRId64, index / below);
        index %= below;
    }
    return key;
}

int64_t tl_virtual_chunk_index(const tl_virtual_array *array, const char *key)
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
    return tl_streq(tl_virtual_chunk_key(array, index).text, key) ? index : -1;
}
