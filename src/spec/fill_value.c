/* Converts a schema's fill value between JSON text and elements in memory. */
#include "dtype/scalar.h"
#include "kernel/convert.h"
#include "memory/buffer.h"
#include "tensorlith/spec.h"
#include "view/view.h"

/* NaN and the infinities are bare, so that they are numbers in a schema without a data type too. */
static const tl_json *unquote_floats(tl_arena *arena, const tl_json *json)
{
    const char *text = tl_json_str(json);
    if (text && !tl_starts_with(text, "0x"))
        return tl_json_scalar(arena, TL_JSON_NUMBER, text, json->length);
    if (!tl_json_is(json, TL_JSON_ARRAY)) return json;
    tl_json *pair = tl_json_array(arena);
    for (size_t i = 0; i < json->length; i++)
        tl_json_push(arena, pair, unquote_floats(arena, tl_json_at(json, i)));
    return pair;
}

static tl_code spell_element(tl_arena *arena, const tl_dtype *dtype, const char *element,
                             const tl_json **out, tl_error *err)
{
    if (dtype->kind == TL_KIND_JSON) return tl_element_to_json(arena, dtype, element, out, err);
    *out = tl_scalar_spell(arena, dtype, element, TL_SPELL_PLAIN);
    if (dtype->kind <= TL_KIND_COMPLEX) *out = unquote_floats(arena, *out);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    if (dtype->kind != TL_KIND_UTF32 && dtype->kind != TL_KIND_STRUCT) return TL_OK;
    /* The spelling replaces what is no character, which would change the value. */
    char *parsed;
    TL_TRY(tl_scalar_create(arena, dtype, *out, TL_SPELL_PLAIN, &parsed, err));
    return tl_scalar_equal(dtype, element, parsed)
               ? TL_OK
               : tl_invalid(err, "It is no valid value of type %s", dtype->name);
}

/* `nested` says whether a dimension before `d` has made a list. */
static tl_code spell_from(tl_arena *arena, const tl_buffer *values, int d, const char *at,
                          bool nested, const tl_json **out, tl_error *err)
{
    if (d == values->rank) return spell_element(arena, values->dtype, at, out, err);
    const int64_t count = values->shape[d];
    if (count == 1 && !nested) return spell_from(arena, values, d + 1, at, false, out, err);
    tl_json *list = tl_json_array(arena);
    *out = list;
    for (int64_t i = 0; i < count; i++) {
        const tl_json *entry;
        TL_TRY(spell_from(arena, values, d + 1, at + i * values->strides[d], true, &entry, err));
        tl_json_push(arena, list, entry);
    }
    return TL_OK;
}

tl_code tl_fill_value_json(const tl_buffer *values, char **out, tl_error *err)
{
    tl_arena arena = {0};
    const tl_json *json = NULL;
    tl_code rc = tl_buffer_check(values, err);
    if (!rc) rc = spell_from(&arena, values, 0, values->data, false, &json, err);
    if (rc) tl_wrap(err, rc, "Invalid fill_value");
    return tl_json_deliver(&arena, rc, json, out, err);
}

static tl_code parse_element(tl_arena *arena, const tl_dtype *dtype, const tl_json *json,
                             char *element, tl_error *err)
{
    if (dtype->kind != TL_KIND_STRING && dtype->kind != TL_KIND_USTRING)
        return tl_element_from_json(dtype, json, element, err);
    char *parsed;
    TL_TRY(tl_scalar_create(arena, dtype, json, TL_SPELL_PLAIN, &parsed, err));
    const tl_string *text = *(tl_string **)(void *)parsed;
    return tl_string_assign(element, tl_string_data(text), tl_string_size(text), err);
}

tl_code tl_fill_value_parse(const char *text, const tl_dtype *dtype, tl_buffer **out, tl_error *err)
{
    *out = NULL;
    if (!text || !dtype) return tl_invalid(err, "A fill value needs JSON text and a data type");
    tl_arena arena = {0};
    const tl_json *json, *leaves;
    int rank = -1;
    int64_t shape[TL_MAX_RANK];
    tl_buffer *values = NULL;
    tl_code rc = tl_json_parse_strict(&arena, text, &json, err);
    if (!rc) rc = tl_json_array_shape(&arena, json, dtype, &rank, shape, &leaves, err);
    if (!rc) rc = tl_buffer_create(dtype, rank, shape, TL_ORDER_C, &values, err);
    for (size_t i = 0; !rc && i < leaves->length; i++)
        rc = parse_element(&arena, dtype, tl_json_at(leaves, i),
                           (char *)values->data + i * (size_t)dtype->size, err);
    rc = tl_arena_finish(&arena, rc, err);
    if (rc) {
        tl_buffer_destroy(values);
        return tl_wrap(err, rc, "Invalid fill_value");
    }
    *out = values;
    return TL_OK;
}
