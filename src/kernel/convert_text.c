/* Converts elements to and from string, ustring and json. */
#include <stdlib.h>

#include "dtype/scalar.h"
#include "kernel/convert.h"

static const tl_string *string_at(const void *element)
{
    return *(tl_string *const *)element;
}

static tl_code check_utf8(const char *text, size_t size, tl_error *err)
{
    return tl_is_utf8(text, size) ? TL_OK : tl_invalid(err, "Invalid UTF-8 sequence encountered");
}

static const tl_json *number_to_json(tl_arena *arena, const tl_dtype *dtype, const char *element)
{
    if (dtype->kind == TL_KIND_FLOAT) return tl_json_double(arena, tl_float_load(dtype, element));
    if (dtype->kind != TL_KIND_COMPLEX) return tl_scalar_to_json(arena, dtype, element);
    tl_json *pair = tl_json_array(arena);
    for (int at = 0; at < dtype->size; at += dtype->size / 2)
        tl_json_push(arena, pair, number_to_json(arena, tl_dtype_part(dtype), element + at));
    return pair;
}

tl_code tl_element_to_json(tl_arena *arena, const tl_dtype *dtype, const void *element,
                           const tl_json **out, tl_error *err)
{
    if (dtype->kind == TL_KIND_BYTE && dtype->size == 1)
        return tl_invalid(err, "Conversion from %s to JSON is not implemented", dtype->name);
    if (!tl_dtype_is_text(dtype)) {
        *out = tl_dtype_is_plain_bytes(dtype)
                   ? tl_scalar_spell(arena, dtype, element, TL_SPELL_PLAIN)
                   : number_to_json(arena, dtype, element);
        return tl_arena_check(arena, TL_OK, err);
    }
    const char *text = tl_string_data(string_at(element));
    const size_t size = tl_string_size(string_at(element));
    *out = &tl_json_null;
    if (dtype->kind == TL_KIND_JSON)
        return size ? tl_json_parse(arena, text, size, out, err) : TL_OK;
    *out = tl_json_scalar(arena, TL_JSON_STRING, text, size);
    return tl_arena_check(arena, check_utf8(text, size, err), err);
}

tl_code tl_element_from_json(const tl_dtype *dtype, const tl_json *json, void *element,
                             tl_error *err)
{
    if (dtype->kind == TL_KIND_BOOL &&
        (tl_streq(tl_json_str(json), "true") || tl_streq(tl_json_str(json), "false")))
        json = tl_json_bool(json->text[0] == 't');
    if (dtype->kind <= TL_KIND_COMPLEX) return tl_scalar_from_json(dtype, json, element, err);
    if (tl_dtype_is_plain_bytes(dtype)) {
        tl_arena arena = {0};
        char *made;
        tl_code rc = tl_scalar_create(&arena, dtype, json, TL_SPELL_PLAIN, &made, err);
        if (!rc) memcpy(element, made, (size_t)dtype->size);
        return tl_arena_finish(&arena, rc, err);
    }
    if (dtype->kind != TL_KIND_JSON)
        return tl_json_is(json, TL_JSON_STRING)
                   ? tl_string_assign(element, json->text, json->length, err)
                   : tl_json_expected(json, "string", err);
    char *text;
    TL_TRY(tl_json_deliver(&(tl_arena){0}, TL_OK, json, &text, err));
    tl_code rc = tl_string_assign(element, text, strlen(text), err);
    free(text);
    return rc;
}

static const char *number_to_text(tl_arena *arena, const tl_dtype *dtype, const char *element)
{
    const tl_dtype *part = tl_dtype_part(dtype);
    char text[32];
    if (part != dtype)
        return tl_arena_printf(arena, "(%s,%s)", number_to_text(arena, part, element),
                               number_to_text(arena, part, element + part->size));
    if (dtype->kind != TL_KIND_FLOAT)
        return tl_arena_printf(arena, "%s",
                               tl_json_show(number_to_json(arena, dtype, element)).text);
    tl_format_rounded(tl_float_load(dtype, element), text);
    return tl_arena_copy(arena, tl_streq(text, "-nan") ? "nan" : text);
}

static tl_code convert_one(tl_arena *arena, const tl_conversion *c, char *to, const char *from)
{
    if (c->to->kind == TL_KIND_JSON || c->from->kind == TL_KIND_JSON) {
        const tl_json *json;
        TL_TRY(tl_element_to_json(arena, c->from, from, &json, c->err));
        return tl_element_from_json(c->to, json, to, c->err);
    }
    const bool is_text = tl_dtype_is_text(c->from);
    const char *text =
        is_text ? tl_string_data(string_at(from)) : number_to_text(arena, c->from, from);
    const size_t size = is_text ? tl_string_size(string_at(from)) : strlen(text);
    if (c->to->kind == TL_KIND_USTRING) TL_TRY(check_utf8(text, size, c->err));
    return tl_string_assign(to, text, size, c->err);
}

void tl_convert_text(const tl_element_op *op, char *to, const char *from, tl_line line)
{
    tl_conversion *c = (tl_conversion *)op;
    for (int64_t i = 0; i < line.count && !c->code; i++) {
        tl_arena arena = {0};
        c->code = tl_arena_finish(
            &arena, convert_one(&arena, c, to + i * line.to, from + i * line.from), c->err);
    }
}
