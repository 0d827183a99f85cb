/* Spells single values. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "dtype/scalar.h"
#include "ops/inspect/cat.h"
#include "platform/checked.h"

/* Rounds to the fewest digits, from six on, that still read back as the same narrow float. */
static double shortened(const tl_dtype *dtype, double value)
{
    for (int digits = 6; dtype->size < 8 && digits <= 9; digits++) {
        char text[32], stored[sizeof(double)];
        snprintf(text, sizeof text, "%.*g", digits, value);
        const double rounded = strtod(text, NULL);
        tl_float_store(dtype, rounded, stored);
        if (tl_float_load(dtype, stored) == value) return rounded;
    }
    return value;
}

static void put_float(tl_builder *out, const tl_dtype *dtype, double value, bool as_json)
{
    char text[32];
    if (isnan(value)) {
        tl_builder_put(out, as_json ? "\"NaN\"" : "nan");
    } else if (isinf(value) && value > 0) {
        tl_builder_put(out, as_json ? "\"Infinity\"" : "inf");
    } else if (isinf(value)) {
        tl_builder_put(out, as_json ? "\"-Infinity\"" : "-inf");
    } else {
        tl_format_double(shortened(dtype, value), text);
        tl_builder_put(out, text);
        if (!strpbrk(text, ".e")) tl_builder_put(out, ".0");
    }
}

static void put_complex(tl_builder *out, const tl_dtype *part, const char *element, bool as_json)
{
    const double imaginary = tl_float_load(part, element + part->size);
    if (as_json) tl_builder_put(out, "[");
    put_float(out, part, tl_float_load(part, element), as_json);
    tl_builder_put(out, as_json ? "," : signbit(imaginary) && !isnan(imaginary) ? "" : "+");
    put_float(out, part, imaginary, as_json);
    tl_builder_put(out, as_json ? "]" : "j");
}

static void put_integer(tl_builder *out, const tl_dtype *dtype, const char *element)
{
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)dtype->size);
    const int spare = 64 - dtype->bits;
    const int64_t extended = (int64_t)(bits << spare) >> spare;
    const bool is_negative = dtype->kind == TL_KIND_INT && extended < 0;
    char text[24], *const end = text + sizeof text, *at = end;
    uint64_t rest = is_negative ? -(uint64_t)extended : bits << spare >> spare;
    do *--at = (char)('0' + rest % 10);
    while (rest /= 10);
    if (is_negative) *--at = '-';
    tl_builder_add(out, at, (size_t)(end - at));
}

/* Positions in tl_time_units. */
enum { YEARS, MONTHS, WEEKS, DAYS, HOURS, MINUTES, SECONDS };

/* As NumPy prints it. False if the year is out of the calendar's reach. */
static bool format_date(int unit, int64_t count, char text[static 64])
{
    static const int64_t seconds_in[] = {0, 0, 7 * 86400, 86400, 3600, 60, 1};
    static const int length_after_year[] = {0, 3, 6, 6, 9, 12, 15};
    int64_t per_second = 1, seconds = 0, months = 0;
    for (int finer = SECONDS; finer < unit; finer++) per_second *= 1000;
    const int coarse = unit < SECONDS ? unit : SECONDS;
    if (unit <= MONTHS ? !tl_mul(count, unit == YEARS ? 12 : 1, &months)
                       : !tl_mul(tl_floor_div(count, per_second), seconds_in[coarse], &seconds))
        return false;
    struct tm t;
    if (!gmtime_r(&(time_t){seconds}, &t)) return false;
    int at = snprintf(text, 24, "%04" PRId64, tl_floor_div(months, 12) + t.tm_year + 1900);
    snprintf(text + at, 20, "-%02hhu-%02hhuT%02hhu:%02hhu:%02hhu",
             (unsigned char)((months % 12 + 12) % 12 + t.tm_mon + 1), (unsigned char)t.tm_mday,
             (unsigned char)t.tm_hour, (unsigned char)t.tm_min, (unsigned char)t.tm_sec);
    at += length_after_year[coarse];
    text[at] = '\0';
    if (unit <= SECONDS) return true;
    /* The leading 1 keeps the fraction's zeros, and becomes the point. */
    snprintf(text + at, 22, "%" PRId64,
             per_second + (count % per_second + per_second) % per_second);
    text[at] = '.';
    return true;
}

static void put_time(tl_builder *out, const tl_dtype *dtype, const char *element, bool as_json)
{
    int64_t count, units;
    char text[64] = "NaT";
    memcpy(&count, element, sizeof count);
    if (count == TL_NOT_A_TIME ||
        (dtype->letter == 'M' && dtype->unit != TL_GENERIC_TIME &&
         tl_mul(count, dtype->multiple, &units) && format_date(dtype->unit, units, text)))
        tl_builder_printf(out, as_json ? "\"%s\"" : "%s", text);
    else
        tl_builder_printf(out, "%" PRId64, count);
}

static void put_nested(tl_builder *out, const tl_dtype *dtype, int rank, const int64_t *shape,
                       const char *data)
{
    if (!rank) {
        tl_put_element(out, dtype, data, true);
        return;
    }
    const int64_t stride = tl_product(rank - 1, shape + 1, dtype->size);
    tl_builder_put(out, "[");
    for (int64_t i = 0; stride && i < shape[0]; i++) {
        if (i) tl_builder_put(out, ",");
        put_nested(out, dtype, rank - 1, shape + 1, data + i * stride);
    }
    tl_builder_put(out, "]");
}

static void put_struct(tl_builder *out, const tl_dtype *dtype, const char *element)
{
    tl_builder_put(out, "{");
    for (const tl_field *f = dtype->fields; f < dtype->fields + dtype->field_count; f++) {
        if (f > dtype->fields) tl_builder_put(out, ",");
        tl_json_print(out, &(tl_json){TL_JSON_STRING, 0, strlen(f->name), {f->name}});
        tl_builder_put(out, ":");
        put_nested(out, f->dtype, f->rank, f->shape, element + f->offset);
    }
    tl_builder_put(out, "}");
}

static void put_text(tl_builder *out, const tl_dtype *dtype, const char *element)
{
    tl_arena arena = {0};
    const tl_json *json = tl_scalar_spell(&arena, dtype, element, TL_SPELL_PLAIN), *parsed;
    if (dtype->kind == TL_KIND_JSON && tl_json_str(json))
        json = tl_json_parse(&arena, json->text, json->length, &parsed, NULL) ? NULL : parsed;
    out->failed |= arena.failed;
    if (!arena.failed) tl_json_print(out, json);
    tl_arena_free(&arena);
}

void tl_put_element(tl_builder *out, const tl_dtype *dtype, const char *element, bool as_json)
{
    switch (dtype->kind) {
    case TL_KIND_BOOL: tl_builder_put(out, *element ? "true" : "false"); break;
    case TL_KIND_INT:
    case TL_KIND_UINT: put_integer(out, dtype, element); break;
    case TL_KIND_FLOAT: put_float(out, dtype, tl_float_load(dtype, element), as_json); break;
    case TL_KIND_COMPLEX: put_complex(out, tl_dtype_part(dtype), element, as_json); break;
    case TL_KIND_TIME: put_time(out, dtype, element, as_json); break;
    case TL_KIND_STRUCT: put_struct(out, dtype, element); break;
    default: put_text(out, dtype, element);
    }
}
