/* The filters that keep a number's value or fail: Zarr's cast_value and scale_offset. */
#include <float.h>
#include <math.h>

#include "compress/filters/filter.h"
#include "dtype/scalar.h"
#include "kernel/convert.h"

_Static_assert(LDBL_MANT_DIG >= 64, "A long double must hold every integer of 64 bits");

enum { NEAREST_EVEN, TOWARDS_ZERO, TOWARDS_POSITIVE, TOWARDS_NEGATIVE, NEAREST_AWAY };
enum { REFUSE, CLAMP, WRAP };
enum { MAX_PAIRS = 256 };

static long double load(const tl_dtype *dtype, const void *element)
{
    if (dtype->kind == TL_KIND_FLOAT) return tl_float_load(dtype, element);
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)dtype->size);
    const int spare = 64 - dtype->bits;
    return dtype->kind == TL_KIND_UINT ? (long double)bits
                                       : (long double)((int64_t)(bits << spare) >> spare);
}

static tl_code out_of_range(const tl_dtype *dtype, long double value, tl_error *err)
{
    return tl_invalid(err, "The value %.17Lg does not fit in %s", value, dtype->name);
}

static tl_code store_integer(const tl_dtype *dtype, long double value, int overflow, void *element,
                             tl_error *err)
{
    const uint64_t mask = UINT64_MAX >> (64 - dtype->bits);
    const long double high = dtype->kind == TL_KIND_INT ? mask >> 1 : mask, low = high - mask;
    if (!(value >= low && value <= high)) {
        if (overflow == REFUSE || isnan(value) || (overflow == WRAP && isinf(value)))
            return out_of_range(dtype, value, err);
        value = overflow == WRAP ? fmodl(value, mask + 1.0L) : value < low ? low : high;
    }
    const uint64_t bits = (value < 0 ? -(uint64_t)-value : (uint64_t)value) & mask;
    memcpy(element, &bits, (size_t)dtype->size);
    return TL_OK;
}

/* ---- cast_value ---- */

typedef struct pair {
    long double from;
    char to[TL_MAX_SCALAR];
} pair;

typedef struct cast {
    int rounding, overflow;
    struct {
        size_t count;
        pair *pairs;
    } maps[2]; /* For decoding, and for encoding. */
} cast;

static long double round_to_integer(long double value, int rounding)
{
    switch (rounding) {
    case TOWARDS_ZERO: return truncl(value);
    case TOWARDS_POSITIVE: return ceill(value);
    case TOWARDS_NEGATIVE: return floorl(value);
    case NEAREST_AWAY: return roundl(value);
    default: return rintl(value);
    }
}

/* Rounds to a whole number of the steps that the type has near the value. */
static tl_code store_float(const tl_dtype *dtype, long double value, const cast *c, void *element,
                           tl_error *err)
{
    const int digits = dtype->size == 8   ? DBL_MANT_DIG
                       : dtype->size == 4 ? FLT_MANT_DIG
                                          : dtype->mini.mantissa_bits + 1;
    const int least = dtype->size == 8   ? DBL_MIN_EXP
                      : dtype->size == 4 ? FLT_MIN_EXP
                                         : 2 - dtype->mini.bias;
    long double rounded = value;
    if (isfinite(value)) {
        int exponent;
        frexpl(value, &exponent);
        const int step = (int)tl_max(exponent, least) - digits;
        rounded = ldexpl(round_to_integer(ldexpl(value, -step), c->rounding), step);
    }
    tl_float_store(dtype, (double)rounded, element);
    const double stored = tl_float_load(dtype, element);
    const bool kept = stored == rounded || (isnan(stored) && isnan(rounded));
    return kept || (c->overflow == CLAMP && !isnan(stored) && !isnan(rounded))
               ? TL_OK
               : out_of_range(dtype, value, err);
}

static tl_code read_map(tl_arena *arena, const tl_json *list, const tl_dtype *to,
                        const tl_dtype *from, pair **out, tl_error *err)
{
    if (list && (list->kind != TL_JSON_ARRAY || list->length > MAX_PAIRS))
        return tl_json_expected(list, "a list of up to 256 pairs", err);
    *out = tl_arena_array(arena, tl_json_count(list) + 1, sizeof **out);
    if (!*out) return tl_no_memory(err);
    for (size_t i = 0; i < tl_json_count(list); i++) {
        const tl_json *entry = tl_json_at(list, i);
        char key[TL_MAX_SCALAR];
        if (entry->kind != TL_JSON_ARRAY || entry->length != 2)
            return tl_json_expected(entry, "a pair of values", err);
        TL_TRY(tl_scalar_from_json(from, tl_json_at(entry, 0), key, err));
        TL_TRY(tl_scalar_from_json(to, tl_json_at(entry, 1), (*out)[i].to, err));
        (*out)[i].from = load(from, key);
    }
    return TL_OK;
}

static tl_code configure_cast(tl_arena *arena, tl_filter *self, const tl_json *options,
                              tl_error *err)
{
    cast *c = tl_arena_zeroed(arena, sizeof *c);
    if (!c) return tl_no_memory(err);
    self->detail = c;
    TL_TRY(tl_json_member_choice(options, "rounding",
                                 TL_NAMES("nearest-even", "towards-zero", "towards-positive",
                                          "towards-negative", "nearest-away"),
                                 &c->rounding, err));
    TL_TRY(tl_json_member_choice(options, "out_of_range", TL_NAMES("error", "clamp", "wrap"),
                                 &c->overflow, err));
    const tl_json *maps = tl_json_get(options, "scalar_map");
    const tl_dtype *types[] = {self->decoded.dtype, self->encoded.dtype};
    if (maps) TL_TRY(tl_json_check_members(maps, TL_NAMES("encode", "decode"), err));
    for (int encoding = 0; encoding < 2; encoding++) {
        const tl_json *list = tl_json_get(maps, encoding ? "encode" : "decode");
        c->maps[encoding].count = tl_json_count(list);
        TL_TRY(tl_json_in(
            "scalar_map",
            read_map(arena, list, types[encoding], types[!encoding], &c->maps[encoding].pairs, err),
            err));
    }
    return TL_OK;
}

static tl_code run_cast(tl_filter_run *r, tl_error *err)
{
    const cast *c = r->filter->detail;
    const pair *first = c->maps[r->encoding].pairs, *end = first + c->maps[r->encoding].count;
    const bool exact = tl_conversion_is_safe(r->to_type, r->from_type);
    if (exact) tl_convert_numbers(r->to_type, r->to, r->from_type, r->from, r->count);
    for (int64_t i = 0; i < r->count && (!exact || first < end); i++) {
        const long double value = load(r->from_type, r->from + i * r->from_type->size);
        char *to = r->to + i * r->to_type->size;
        const pair *p = first;
        while (p < end && p->from != value && !(isnan(value) && isnan(p->from))) p++;
        if (p < end)
            memcpy(to, p->to, (size_t)r->to_type->size);
        else if (!exact && r->to_type->kind == TL_KIND_FLOAT)
            TL_TRY(store_float(r->to_type, value, c, to, err));
        else if (!exact)
            TL_TRY(store_integer(r->to_type, round_to_integer(value, c->rounding), c->overflow, to,
                                 err));
    }
    return TL_OK;
}

const tl_filter_ops tl_cast_value = {
    .name = "cast_value", .configure = configure_cast, .run = run_cast};

/* ---- scale_offset ---- */

enum { OFFSET, SCALE };

static tl_code configure_scale(tl_arena *arena, tl_filter *self, const tl_json *options,
                               tl_error *err)
{
    long double *exact = tl_arena_array(arena, 2, sizeof *exact);
    if (!exact) return tl_no_memory(err);
    for (int i = OFFSET; i <= SCALE; i++) {
        const char *key = i == SCALE ? "scale" : "offset";
        const tl_json *json = tl_json_get(options, key);
        char element[TL_MAX_SCALAR];
        if (json)
            TL_TRY(
                tl_json_in(key, tl_scalar_from_json(self->decoded.dtype, json, element, err), err));
        exact[i] = json ? load(self->decoded.dtype, element) : i == SCALE;
    }
    self->detail = exact;
    self->offset = (double)exact[OFFSET];
    self->scale = (double)exact[SCALE];
    return self->scale != 0 && isfinite(self->scale) && isfinite(self->offset)
               ? TL_OK
               : tl_invalid(err, "\"offset\" and \"scale\" must be finite, and the second not 0");
}

static tl_code run_scale(tl_filter_run *r, tl_error *err)
{
    const tl_dtype *dtype = r->to_type;
    const long double *exact = r->filter->detail;
    if (dtype->kind == TL_KIND_FLOAT) {
        tl_scale_numbers(r, dtype, false);
        return TL_OK;
    }
    for (int64_t i = 0; i < r->count; i++) {
        const long double x = load(dtype, r->from + i * dtype->size);
        if (!r->encoding && fmodl(x, exact[SCALE]) != 0)
            return tl_invalid(err, "The value %.20Lg is no multiple of the scale", x);
        TL_TRY(store_integer(dtype,
                             r->encoding ? (x - exact[OFFSET]) * exact[SCALE]
                                         : x / exact[SCALE] + exact[OFFSET],
                             REFUSE, r->to + i * dtype->size, err));
    }
    return TL_OK;
}

const tl_filter_ops tl_scale_offset = {
    .name = "scale_offset", .configure = configure_scale, .run = run_scale};
