/* Converts single numbers to and from JSON. */
#include "dtype/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static bool parse_integer(const tl_dtype *dtype, const tl_json *value, void *element)
{
    const uint64_t mask = UINT64_MAX >> (64 - dtype->bits);
    uint64_t bits;
    if (dtype->kind == TL_KIND_INT) {
        int64_t number, max = (int64_t)(mask >> 1);
        if (!tl_json_to_int(value, &number) || number > max || number < -max - 1) return false;
        bits = (uint64_t)number & mask;
    } else if (!tl_json_to_uint(value, &bits) || bits > mask) {
        return false;
    }
    memcpy(element, &bits, (size_t)dtype->size);
    return true;
}

static bool parse_bits(const tl_dtype *dtype, const char *digits, void *element)
{
    uint64_t bits = 0;
    size_t count = strlen(digits);
    if (count == 0 || count > 2 * (size_t)dtype->size) return false;
    for (; *digits; digits++) {
        int digit = tl_hex_digit(*digits);
        if (digit < 0) return false;
        bits = bits << 4 | (uint64_t)digit;
    }
    memcpy(element, &bits, (size_t)dtype->size);
    return true;
}

static bool parse_real(const tl_dtype *dtype, const tl_json *value, void *element)
{
    const char *quoted = tl_json_str(value);
    tl_json unquoted = {.kind = TL_JSON_NUMBER, .length = 1};
    if (quoted && tl_starts_with(quoted, "0x"))
        return dtype->kind == TL_KIND_FLOAT && parse_bits(dtype, quoted + 2, element);
    if (quoted) {
        char *end;
        tl_parse_double(quoted, &end);
        if (end == quoted || *end || strpbrk(quoted, " \t\n\v\f\r")) return false;
        unquoted.text = quoted;
        unquoted.length = value->length;
        value = &unquoted;
    } else if (tl_json_is(value, TL_JSON_BOOL)) {
        unquoted.text = tl_json_is_true(value) ? "1" : "0";
        value = &unquoted;
    }
    if (dtype->kind != TL_KIND_FLOAT) return parse_integer(dtype, value, element);
    double number;
    if (!tl_json_to_double(value, &number)) return false;
    tl_float_store(dtype, number, element);
    return true;
}

static bool parse_complex(const tl_dtype *dtype, const tl_json *value, char *element)
{
    const tl_dtype *part = tl_dtype_part(dtype);
    memset(element, 0, (size_t)dtype->size);
    if (!tl_json_is(value, TL_JSON_ARRAY)) return parse_real(part, value, element);
    return value->length == 2 && parse_real(part, tl_json_at(value, 0), element) &&
           parse_real(part, tl_json_at(value, 1), element + part->size);
}

tl_code tl_scalar_from_json(const tl_dtype *dtype, const tl_json *value, void *element,
                            tl_error *err)
{
    if (dtype->kind > TL_KIND_COMPLEX)
        return tl_invalid(err, "Values of type %s are not supported here", dtype->name);
    if (dtype->kind == TL_KIND_COMPLEX ? parse_complex(dtype, value, element)
                                       : parse_real(dtype, value, element))
        return TL_OK;
    char what[64];
    snprintf(what, sizeof what, "a value of type %s", dtype->name);
    return tl_json_expected(value, what, err);
}

static const tl_json *float_to_json(tl_arena *arena, const tl_dtype *dtype, const void *element)
{
    double value = tl_float_load(dtype, element);
    if (isfinite(value)) return tl_json_double(arena, value);
    if (isinf(value)) return tl_json_string(arena, value < 0 ? "-Infinity" : "Infinity");
    uint64_t bits = 0, usual = 0;
    memcpy(&bits, element, (size_t)dtype->size);
    tl_float_store(dtype, NAN, &usual);
    if (bits == usual) return tl_json_string(arena, "NaN");
    return tl_json_string(arena, tl_arena_printf(arena, "0x%0*" PRIx64, 2 * dtype->size, bits));
}

const tl_json *tl_scalar_to_json(tl_arena *arena, const tl_dtype *dtype, const void *element)
{
    if (dtype->kind == TL_KIND_COMPLEX) {
        const tl_dtype *part = tl_dtype_part(dtype);
        tl_json *pair = tl_json_array(arena);
        tl_json_push(arena, pair, float_to_json(arena, part, element));
        tl_json_push(arena, pair, float_to_json(arena, part, (const char *)element + part->size));
        return pair;
    }
    if (dtype->kind == TL_KIND_FLOAT) return float_to_json(arena, dtype, element);
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)dtype->size);
    if (dtype->kind == TL_KIND_BOOL) return tl_json_bool(bits != 0);
    if (dtype->kind == TL_KIND_UINT) return tl_json_uint(arena, bits);
    int spare = 64 - dtype->bits;
    return tl_json_int(arena, (int64_t)(bits << spare) >> spare);
}
