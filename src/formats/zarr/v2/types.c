/* Zarr v2's data types and fill values, which are spelled as NumPy spells them. */
#include <math.h>

#include "dtype/scalar.h"
#include "formats/zarr/zarr.h"

/* NumPy's letter for each kind of number. */
static const char kind_letters[] = {[TL_KIND_BOOL] = 'b',
                                    [TL_KIND_INT] = 'i',
                                    [TL_KIND_UINT] = 'u',
                                    [TL_KIND_FLOAT] = 'f',
                                    [TL_KIND_COMPLEX] = 'c'};

/* Types that NumPy lacks go by their bare name. */
static const char *type_text(tl_arena *arena, const tl_dtype *dtype, bool big_endian)
{
    const int mark = dtype->size == 1 || dtype->kind == TL_KIND_BYTE ? '|' : big_endian ? '>' : '<';
    if (tl_dtype_is_text(dtype)) return "|O";
    if (dtype->kind == TL_KIND_TIME)
        return tl_arena_printf(arena, "%c%c8%s", mark, dtype->letter,
                               dtype->name + strcspn(dtype->name, "["));
    if (dtype->letter)
        return tl_arena_printf(arena, "%c%c%d", mark, dtype->letter,
                               dtype->size / (dtype->kind == TL_KIND_UTF32 ? 4 : 1));
    const bool standard =
        dtype->kind == TL_KIND_BOOL ||
        (dtype->kind == TL_KIND_FLOAT ? dtype->size >= 4 || tl_streq(dtype->name, "float16")
                                      : dtype->kind <= TL_KIND_COMPLEX && dtype->bits >= 8);
    return standard ? tl_arena_printf(arena, "%c%c%d", mark, kind_letters[dtype->kind], dtype->size)
                    : dtype->name;
}

const tl_json *tl_zarr2_type_to_json(tl_arena *arena, tl_zarr_type type)
{
    if (type.dtype->kind != TL_KIND_STRUCT)
        return tl_json_string(arena, type_text(arena, type.dtype, type.order.big_endian));
    tl_json *list = tl_json_array(arena);
    for (int i = 0; i < type.dtype->field_count; i++) {
        const tl_field *field = &type.dtype->fields[i];
        const tl_zarr_type own = {.dtype = field->dtype, .order = tl_field_order(type.order, i)};
        tl_json_push(arena, list,
                     tl_field_to_json(arena, field, tl_zarr2_type_to_json(arena, own)));
    }
    return list;
}

static tl_code parse_struct(tl_arena *arena, const tl_json *list, tl_zarr_type *out, tl_error *err)
{
    tl_field *fields = tl_arena_array(arena, list->length, sizeof *fields);
    tl_byte_order *orders = tl_arena_array(arena, list->length, sizeof *orders);
    if (!fields || !orders) return tl_no_memory(err);
    out->order.fields = orders;
    for (size_t i = 0; i < list->length; i++) {
        tl_zarr_type own;
        TL_TRY(tl_field_from_json(arena, tl_json_at(list, i), &fields[i], err));
        TL_TRY(tl_zarr2_type_from_json(arena, tl_json_at(tl_json_at(list, i), 1), &own, err));
        fields[i].dtype = own.dtype;
        orders[i] = own.order;
        out->order.big_endian |= own.order.big_endian;
    }
    return tl_dtype_struct(fields, list->length, &out->dtype, err);
}

tl_code tl_zarr2_type_from_json(tl_arena *arena, const tl_json *json, tl_zarr_type *out,
                                tl_error *err)
{
    const char *text = tl_json_str(json);
    const bool marked = text && *text && strchr("<>|=", *text);
    *out = (tl_zarr_type){0};
    if (tl_json_is(json, TL_JSON_ARRAY)) return parse_struct(arena, json, out, err);
    if (marked) TL_TRY(tl_dtype_of_code(text + 1, &out->dtype, err));
    const tl_dtype *dtype;
    for (size_t i = 0; text && !out->dtype && (dtype = tl_dtype_at(i))->kind <= TL_KIND_COMPLEX;
         i++) {
        const char *own = type_text(arena, dtype, false);
        if (!*own) return tl_no_memory(err);
        if (own == dtype->name ? tl_streq(own, text) : marked && tl_streq(own + 1, text + 1))
            out->dtype = dtype;
    }
    if (out->dtype) {
        out->order.big_endian =
            marked && *text == '>' && out->dtype->size > 1 && out->dtype->kind != TL_KIND_BYTE;
        return TL_OK;
    }
    const tl_dtype *meant = tl_dtype_find(text);
    return tl_invalid(
        err, "Unsupported zarr dtype: %s%s", tl_json_show(json).text,
        meant ? tl_guess_hint(&(tl_guess){.best = type_text(arena, meant, false)}).text : "");
}

/* A struct's fill value is its bytes as they are stored. This turns them either way. */
static char *reordered(tl_arena *arena, tl_zarr_type type, const char *element)
{
    char *copy = tl_arena_array(arena, 1, (size_t)type.dtype->size);
    const tl_element_op op = tl_op_store_in(type.dtype, type.order);
    if (copy) tl_walk_run(&(tl_walk){0}, copy, element, &op);
    return copy;
}

/* Version 2 has no spelling for a NaN's payload. TensorStore spells float4 as base64, and refuses
 * bytes that are not written out in full. */
const tl_json *tl_zarr2_fill_to_json(tl_arena *arena, tl_zarr_type type, const char *fill)
{
    const tl_dtype *dtype = type.dtype, *part = tl_dtype_part(dtype);
    if (dtype->kind == TL_KIND_STRUCT && !(fill = reordered(arena, type, fill))) return NULL;
    if ((dtype->kind == TL_KIND_FLOAT && dtype->bits == 4) || dtype->kind == TL_KIND_STRUCT ||
        dtype->kind == TL_KIND_BYTE)
        return tl_bytes_to_base64(arena, fill, (size_t)dtype->size);
    if (part->kind != TL_KIND_FLOAT) return tl_scalar_spell(arena, dtype, fill, TL_SPELL_BASE64);
    char plain[TL_MAX_SCALAR];
    memcpy(plain, fill, (size_t)dtype->size);
    for (int at = 0; at < dtype->size; at += part->size)
        if (isnan(tl_float_load(part, plain + at))) tl_float_store(part, NAN, plain + at);
    return tl_scalar_to_json(arena, dtype, plain);
}

/* netCDF-C stores the fill value of chars and strings as text, where Zarr has base64. A word such
 * as "none" is base64 too, but not of text, which is all that netCDF-C's default type, S128, holds.
 */
static bool is_plain_text(const tl_dtype *dtype, const char *text, bool is_base64,
                          const char *decoded)
{
    if (dtype->letter != 'S' || !text || strlen(text) > (size_t)dtype->size) return false;
    return !is_base64 || strlen(text) % 4 ||
           (dtype->size == 128 && !strchr(text, '=') &&
            !tl_is_utf8(decoded, tl_unpadded_size(dtype, decoded)));
}

tl_code tl_zarr2_fill_from_json(tl_arena *arena, tl_zarr_type type, const tl_json *json, char **out,
                                tl_error *err)
{
    const char *text = tl_json_str(json);
    /* Old writers gave strings a fill value of 0, which zarr-python reads as that text. */
    if (type.dtype->kind == TL_KIND_USTRING && tl_json_is(json, TL_JSON_NUMBER))
        json = tl_json_string(arena, json->text);
    tl_code rc = tl_scalar_create(arena, type.dtype, tl_json_given(json) ? json : NULL,
                                  TL_SPELL_BASE64, out, err);
    if (*out && is_plain_text(type.dtype, text, !rc, *out))
        return tl_scalar_create(arena, type.dtype, json, TL_SPELL_PLAIN, out, err);
    if (rc && *out && type.dtype->kind <= TL_KIND_COMPLEX && text && tl_ends_with(text, "=") &&
        !type.order.big_endian && tl_base64_decode(text, *out, (size_t)type.dtype->size))
        return TL_OK;
    if (!rc && text && type.dtype->kind == TL_KIND_STRUCT && !(*out = reordered(arena, type, *out)))
        return tl_no_memory(err);
    return rc;
}

const tl_json *tl_zarr2_spell_like(tl_arena *arena, const tl_description *made,
                                   const tl_description *model)
{
    if (!model || model->format != &tl_zarr2 || made->codec->dtype->letter != 'S')
        return made->stored;
    tl_json *stored = tl_json_edit(arena, made->stored);
    for (const char *const *key = TL_NAMES("dtype", "fill_value"); *key; key++) {
        if (!tl_json_equal(tl_json_get(made->metadata, *key), tl_json_get(model->metadata, *key)))
            break;
        tl_json_set(arena, stored, *key, tl_json_or_null(tl_json_get(model->stored, *key)));
    }
    return stored;
}
