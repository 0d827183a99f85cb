/* Converts single elements that are no numbers to and from JSON. */
#include <stdlib.h>

#include "dtype/scalar.h"

static const tl_string *string_at(const void *element)
{
    return *(tl_string *const *)element;
}

const tl_json *tl_bytes_to_base64(tl_arena *arena, const void *data, size_t size)
{
    tl_builder text = {0};
    tl_base64_encode(&text, data, size);
    return tl_json_string(arena, tl_builder_keep(&text, arena));
}

static const tl_json *bytes_to_json(tl_arena *arena, const char *data, size_t size, bool is_text,
                                    tl_spelling spelling)
{
    if (spelling == TL_SPELL_BASE64) return tl_bytes_to_base64(arena, data, size);
    if (is_text && tl_is_utf8(data, size)) return tl_json_scalar(arena, TL_JSON_STRING, data, size);
    tl_json *object = tl_json_object(arena);
    tl_json_set(arena, object, "base64", tl_bytes_to_base64(arena, data, size));
    return object;
}

static const tl_json *struct_to_json(tl_arena *arena, const tl_dtype *dtype, const char *element,
                                     tl_spelling spelling)
{
    tl_json *object = tl_json_object(arena);
    for (const tl_field *f = dtype->fields; f < dtype->fields + dtype->field_count; f++) {
        const char *at = element + f->offset;
        tl_json_append(arena, object, tl_json_string(arena, f->name),
                       f->rank ? bytes_to_json(arena, at, (size_t)f->size, false, spelling)
                               : tl_scalar_spell(arena, f->dtype, at, spelling));
    }
    return object;
}

const tl_json *tl_scalar_spell(tl_arena *arena, const tl_dtype *dtype, const void *element,
                               tl_spelling spelling)
{
    int64_t time;
    tl_builder text = {0};
    const tl_json *json;
    switch (dtype->kind) {
    case TL_KIND_BYTE:
        return bytes_to_json(arena, element, tl_unpadded_size(dtype, element), dtype->letter == 'S',
                             spelling);
    case TL_KIND_UTF32:
        tl_utf32_to_utf8(&text, element, tl_unpadded_size(dtype, element));
        arena->failed |= text.failed;
        json = tl_json_scalar(arena, TL_JSON_STRING, text.data ? text.data : "", text.length);
        free(text.data);
        return json;
    case TL_KIND_TIME: memcpy(&time, element, sizeof time); return tl_json_int(arena, time);
    case TL_KIND_STRUCT: return struct_to_json(arena, dtype, element, spelling);
    case TL_KIND_STRING:
    case TL_KIND_USTRING:
    case TL_KIND_JSON:
        return bytes_to_json(arena, tl_string_data(string_at(element)),
                             tl_string_size(string_at(element)), true,
                             dtype->kind == TL_KIND_STRING ? spelling : TL_SPELL_PLAIN);
    default: return tl_scalar_to_json(arena, dtype, element);
    }
}

/* Gives the bytes as a JSON string. NULL if the value spells none. */
static const tl_json *bytes_of(tl_arena *arena, const tl_json *json, tl_spelling spelling)
{
    if (tl_json_is(json, TL_JSON_ARRAY)) {
        char *data = tl_arena_zeroed(arena, json->length + 1);
        for (size_t i = 0; data && i < json->length; i++) {
            uint64_t byte;
            if (!tl_json_to_uint(tl_json_at(json, i), &byte) || byte > UINT8_MAX) return NULL;
            data[i] = (char)byte;
        }
        return data ? tl_json_scalar(arena, TL_JSON_STRING, data, json->length) : NULL;
    }
    if (spelling == TL_SPELL_PLAIN && tl_json_is(json, TL_JSON_STRING)) return json;
    const char *text = tl_json_str(json) ? json->text : tl_json_get_str(json, "base64");
    const size_t size = text ? strcspn(text, "=") * 3 / 4 : 0;
    char *data = text ? tl_arena_zeroed(arena, size + 1) : NULL;
    return data && tl_base64_decode(text, data, size)
               ? tl_json_scalar(arena, TL_JSON_STRING, data, size)
               : NULL;
}

static bool parse_bytes(tl_arena *arena, const tl_json *json, tl_spelling spelling, char *to,
                        int size, bool pads)
{
    const tl_json *bytes = bytes_of(arena, json, spelling);
    if (!bytes || (pads ? bytes->length > (size_t)size : bytes->length != (size_t)size))
        return false;
    memcpy(to, bytes->text, bytes->length);
    return true;
}

static tl_code parse(tl_arena *arena, const tl_dtype *dtype, const tl_json *json,
                     tl_spelling spelling, char *element, tl_error *err);

/* Fields mostly come in order, and a search for each would take long in a wide struct. */
static const tl_json *member_at(const tl_json *object, size_t index, const char *name)
{
    return tl_streq(tl_json_key(object, index), name) ? tl_json_at(object, index)
                                                      : tl_json_get(object, name);
}

static tl_code parse_fields(tl_arena *arena, const tl_dtype *dtype, const tl_json *json,
                            tl_spelling spelling, char *element, tl_error *err)
{
    if (json->length != (size_t)dtype->field_count)
        return tl_json_expected(json, "a value for each field", err);
    for (size_t i = 0; i < json->length; i++) {
        const tl_field *f = &dtype->fields[i];
        const tl_json *value = member_at(json, i, f->name);
        tl_code rc = TL_OK;
        if (!value)
            rc = tl_json_expected(json, "a value for each field", err);
        else if (!f->rank)
            rc = parse(arena, f->dtype, value, spelling, element + f->offset, err);
        else if (!parse_bytes(arena, value, TL_SPELL_BASE64, element + f->offset, f->size, false))
            rc = tl_json_expected(value, "the field's bytes in base64", err);
        TL_TRY(tl_json_in(f->name, rc, err));
    }
    return TL_OK;
}

static bool parse_time(const tl_json *json, char *element)
{
    int64_t time = TL_NOT_A_TIME;
    if (json && !tl_streq(tl_json_str(json), "NaT") && !tl_json_to_int(json, &time)) return false;
    memcpy(element, &time, sizeof time);
    return true;
}

/* `element` starts as zeros. */
static tl_code parse(tl_arena *arena, const tl_dtype *dtype, const tl_json *json,
                     tl_spelling spelling, char *element, tl_error *err)
{
    int64_t number;
    bool valid = false;
    if (dtype->kind == TL_KIND_TIME) {
        valid = parse_time(json, element);
    } else if (dtype->kind <= TL_KIND_COMPLEX && json) {
        return tl_scalar_from_json(dtype, json, element, err);
    } else if (!json || (tl_json_to_int(json, &number) && number == 0)) {
        return TL_OK;
    } else if (dtype->kind == TL_KIND_STRUCT && json->kind == TL_JSON_OBJECT) {
        return parse_fields(arena, dtype, json, spelling, element, err);
    } else if (dtype->kind == TL_KIND_STRUCT) {
        valid = parse_bytes(arena, json, TL_SPELL_BASE64, element, dtype->size, false);
    } else if (dtype->kind == TL_KIND_BYTE) {
        valid = parse_bytes(arena, json, spelling, element, dtype->size, dtype->letter == 'S');
    } else if (dtype->kind == TL_KIND_UTF32) {
        valid = json->kind == TL_JSON_STRING &&
                tl_utf32_from_utf8(element, (size_t)dtype->size, json->text, json->length);
    } else {
        const tl_json *bytes =
            dtype->kind == TL_KIND_STRING ? bytes_of(arena, json, spelling) : json;
        if (tl_json_is(bytes, TL_JSON_STRING) && dtype->kind != TL_KIND_JSON)
            return tl_string_assign(element, bytes->text, bytes->length, err);
    }
    if (valid) return TL_OK;
    const bool base64 = spelling == TL_SPELL_BASE64 &&
                        (dtype->kind == TL_KIND_BYTE || dtype->kind == TL_KIND_STRING);
    return tl_json_expected(
        json,
        tl_arena_printf(arena, "a value of type %s%s", dtype->name, base64 ? " in base64" : ""),
        err);
}

static void release_string(void *element)
{
    tl_string_release(*(tl_string **)element);
}

tl_code tl_scalar_create(tl_arena *arena, const tl_dtype *dtype, const tl_json *value,
                         tl_spelling spelling, char **out, tl_error *err)
{
    *out = tl_arena_zeroed(arena, (size_t)dtype->size);
    if (!*out) return tl_no_memory(err);
    if (tl_dtype_is_text(dtype)) TL_TRY(tl_arena_adopt(arena, *out, release_string, err));
    return tl_arena_check(arena, parse(arena, dtype, value, spelling, *out, err), err);
}

bool tl_scalar_equal(const tl_dtype *dtype, const void *a, const void *b)
{
    if (!tl_dtype_is_text(dtype)) return memcmp(a, b, (size_t)dtype->size) == 0;
    const tl_string *x = string_at(a), *y = string_at(b);
    return tl_string_size(x) == tl_string_size(y) &&
           memcmp(tl_string_data(x), tl_string_data(y), tl_string_size(x)) == 0;
}
