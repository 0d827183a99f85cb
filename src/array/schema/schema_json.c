/* Schemas and units as JSON. */
#include <math.h>

#include "array/schema/schema.h"

static const char SPACE[] = " \t\n\r\f\v";

/* The length of the decimal number that starts `text`, or 0. */
static size_t number_length(const char *text)
{
    static const char digits[] = "0123456789";
    const char *at = text + (*text == '-' || *text == '+');
    size_t count = strspn(at, digits);
    at += count;
    if (*at == '.') {
        count += strspn(at + 1, digits);
        at += 1 + strspn(at + 1, digits);
    }
    if (!count) return 0;
    if ((*at | 32) == 'e') {
        const char *exponent = at + 1 + (at[1] == '-' || at[1] == '+');
        if (strspn(exponent, digits)) at = exponent + strspn(exponent, digits);
    }
    return (size_t)(at - text);
}

tl_code tl_unit_from_json(tl_arena *arena, const tl_json *json, tl_unit *out, tl_error *err)
{
    const char *text = tl_json_str(json);
    *out = (tl_unit){1, ""};
    if (text) {
        text += strspn(text, SPACE);
        size_t length = number_length(text);
        if (length) out->multiplier = tl_parse_double(tl_arena_text(arena, text, length), NULL);
        text += length + strspn(text + length, SPACE);
        for (length = strlen(text); length && strchr(SPACE, text[length - 1]);) length--;
        out->base = tl_arena_text(arena, text, length);
        return TL_OK;
    }
    if (tl_json_to_double(json, &out->multiplier)) return TL_OK;
    out->base = tl_json_str(tl_json_at(json, 1));
    if (tl_json_is(json, TL_JSON_ARRAY) && json->length == 2 && out->base &&
        tl_json_to_double(tl_json_at(json, 0), &out->multiplier))
        return TL_OK;
    return tl_json_expected(json, "a unit such as \"4 nm\" or [4, \"nm\"]", err);
}

const tl_json *tl_unit_to_json(tl_arena *arena, tl_unit unit)
{
    tl_json *pair = tl_json_array(arena);
    tl_json_push(arena, pair, tl_json_double(arena, unit.multiplier));
    tl_json_push(arena, pair, tl_json_string(arena, unit.base));
    return pair;
}

const char *tl_unit_text(tl_arena *arena, tl_unit unit)
{
    char number[32];
    tl_format_double(unit.multiplier, number);
    if (unit.multiplier == 1 && *unit.base) return unit.base;
    return tl_arena_printf(arena, "%s%s%s", number, *unit.base ? " " : "", unit.base);
}

tl_code tl_schema_units_from_json(tl_arena *arena, tl_schema *into, const tl_json *json,
                                  tl_error *err)
{
    int rank = -1;
    tl_unit units[TL_MAX_RANK] = {{0}};
    TL_TRY(tl_json_need_rank(json, &rank, err));
    for (int d = 0; d < rank; d++)
        if (tl_json_given(tl_json_at(json, (size_t)d)))
            TL_TRY(tl_unit_from_json(arena, tl_json_at(json, (size_t)d), &units[d], err));
    return tl_schema_set_units(into, rank, units, err);
}

static tl_code parse_member(tl_arena *arena, tl_schema *into, const char *key, const tl_json *value,
                            tl_error *err)
{
    if (tl_streq(key, "rank")) {
        int64_t rank;
        TL_TRY(tl_json_need_int(value, 0, TL_MAX_RANK, &rank, err));
        return tl_schema_set_rank(into, (int)rank, err);
    }
    if (tl_streq(key, "dtype")) {
        const tl_dtype *dtype;
        TL_TRY(tl_dtype_from_json(value, &dtype, err));
        return tl_schema_set_dtype(into, dtype, err);
    }
    if (tl_streq(key, "domain")) {
        int rank;
        tl_dim dims[TL_MAX_RANK];
        TL_TRY(tl_domain_from_json(value, &rank, dims, err));
        return tl_schema_set_domain(into, rank, dims, err);
    }
    if (tl_streq(key, "chunk_layout")) {
        tl_layout layout = {.rank = -1};
        TL_TRY(tl_layout_from_json(&layout, value, err));
        return tl_schema_set_layout(into, &layout, err);
    }
    if (tl_streq(key, "codec")) {
        TL_TRY(tl_json_require(value, TL_NAMES("driver"), err));
        return tl_schema_set_codec(arena, into, value, err);
    }
    if (tl_streq(key, "fill_value")) return tl_schema_set_fill(into, value, err);
    return tl_schema_units_from_json(arena, into, value, err);
}

tl_code tl_schema_from_json(tl_arena *arena, tl_schema *into, const tl_json *json, tl_error *err)
{
    static const char *const keys[] = {"rank",  "dtype",      "domain",          "chunk_layout",
                                       "codec", "fill_value", "dimension_units", NULL};
    TL_TRY(tl_json_check_members(json, keys, err));
    for (const char *const *key = keys; *key; key++)
        if (tl_json_given(tl_json_get(json, *key)))
            TL_TRY(tl_json_in(*key, parse_member(arena, into, *key, tl_json_get(json, *key), err),
                              err));
    return TL_OK;
}

tl_json *tl_schema_to_json(tl_arena *arena, const tl_schema *schema)
{
    tl_json *json = tl_json_object(arena), *layout = tl_layout_to_json(arena, &schema->layout);
    tl_json_set(arena, layout, "rank", NULL);
    if (schema->rank >= 0) tl_json_set(arena, json, "rank", tl_json_int(arena, schema->rank));
    if (schema->dtype) tl_json_set_str(arena, json, "dtype", schema->dtype->name);
    if (schema->has_domain)
        tl_json_set(arena, json, "domain", tl_domain_to_json(arena, schema->rank, schema->domain));
    if (tl_json_count(layout)) tl_json_set(arena, json, "chunk_layout", layout);
    tl_json_set(arena, json, "codec", schema->codec);
    tl_json_set(arena, json, "fill_value", schema->fill);
    tl_json *units = tl_json_array(arena);
    for (int d = 0; schema->has_units && d < schema->rank; d++) {
        const tl_unit unit = schema->units[d];
        tl_json_push(arena, units, unit.base ? tl_unit_to_json(arena, unit) : &tl_json_null);
        if (unit.base) tl_json_set(arena, json, "dimension_units", units);
    }
    return json;
}
