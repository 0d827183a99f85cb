/* The filters that keep a number's value or fail: Zarr's cast_value and scale_offset. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "compress/filters/filter.h"
#include "dtype/real.h"
#include "dtype/scalar.h"
#include "kernel/convert.h"

enum { NEAREST_EVEN, TOWARDS_ZERO, TOWARDS_POSITIVE, TOWARDS_NEGATIVE, NEAREST_AWAY };
enum { REFUSE, CLAMP, WRAP };
enum { MAX_PAIRS = 256 };

static tl_code out_of_range(const tl_dtype *dtype, double value, tl_error *err)
{
    return tl_invalid(err, "The value %.17g does not fit in %s", value, dtype->name);
}

/* The value is whole, or not finite. */
static tl_code store_integer(const tl_dtype *dtype, tl_real value, int overflow, void *element,
                             tl_error *err)
{
    const tl_real held = tl_real_clamp(dtype, value);
    if (!tl_real_equal(held, value) &&
        (overflow == REFUSE || isnan(value.nearest) || (overflow == WRAP && isinf(value.nearest))))
        return out_of_range(dtype, value.nearest, err);
    const uint64_t bits =
        tl_real_bits(overflow == WRAP ? value : held) & UINT64_MAX >> (64 - dtype->bits);
    memcpy(element, &bits, (size_t)dtype->size);
    return TL_OK;
}

/* ---- cast_value ---- */

typedef struct pair {
    tl_real from;
    char to[TL_MAX_SCALAR];
} pair;

typedef struct cast {
    int rounding, overflow;
    struct {
        size_t count;
        pair *pairs;
    } maps[2]; /* For decoding, and for encoding. */
} cast;

static double round_to_integer(double value, int rounding)
{
    switch (rounding) {
    case TOWARDS_ZERO: return trunc(value);
    case TOWARDS_POSITIVE: return ceil(value);
    case TOWARDS_NEGATIVE: return floor(value);
    case NEAREST_AWAY: return round(value);
    default: return rint(value);
    }
}

/* For an integer that no double holds. All that rounding needs of it is the last bit that stays,
 * the first that goes, and whether any follows. */
static double round_long_integer(tl_real value, int digits, int rounding)
{
    const double sign = value.nearest < 0 ? -1 : 1;
    const uint64_t size = tl_real_bits(sign < 0 ? tl_real_negated(value) : value);
    const int step = 64 - __builtin_clzll(size) - digits;
    const uint64_t halves = size >> (step - 1);
    const double tail = 0.5 * (double)(halves & 3) + (halves << (step - 1) == size ? 0 : 0.25);
    return ldexp(sign * (double)(halves >> 2 << 1) + round_to_integer(sign * tail, rounding), step);
}

/* Rounds to a whole number of the steps that the type has near the value. */
static tl_code store_float(const tl_dtype *dtype, tl_real exact, const cast *c, void *element,
                           tl_error *err)
{
    const int digits = dtype->size == 8   ? DBL_MANT_DIG
                       : dtype->size == 4 ? FLT_MANT_DIG
                                          : dtype->mini.mantissa_bits + 1;
    const int least = dtype->size == 8   ? DBL_MIN_EXP
                      : dtype->size == 4 ? FLT_MIN_EXP
                                         : 2 - dtype->mini.bias;
    const double value = exact.nearest;
    double rounded = value;
    if (exact.rest != 0) {
        rounded = round_long_integer(exact, digits, c->rounding);
    } else if (isfinite(value)) {
        int exponent;
        frexp(value, &exponent);
        const int step = (int)tl_max(exponent, least) - digits;
        rounded = ldexp(round_to_integer(ldexp(value, -step), c->rounding), step);
        if (isinf(rounded)) rounded = copysign(DBL_MAX, value); /* Beyond any narrower type. */
    }
    tl_float_store(dtype, rounded, element);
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
        (*out)[i].from = tl_real_load(from, key);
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
        const tl_real value = tl_real_load(r->from_type, r->from + i * r->from_type->size);
        const tl_real whole = {.nearest = round_to_integer(value.nearest, c->rounding),
                               .rest = value.rest};
        char *to = r->to + i * r->to_type->size;
        const pair *p = first;
        while (p < end && !tl_real_same(p->from, value)) p++;
        if (p < end)
            memcpy(to, p->to, (size_t)r->to_type->size);
        else if (!exact && r->to_type->kind == TL_KIND_FLOAT)
            TL_TRY(store_float(r->to_type, value, c, to, err));
        else if (!exact)
            TL_TRY(store_integer(r->to_type, whole, c->overflow, to, err));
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
    tl_real *exact = tl_arena_array(arena, 2, sizeof *exact);
    if (!exact) return tl_no_memory(err);
    for (int i = OFFSET; i <= SCALE; i++) {
        const char *key = i == SCALE ? "scale" : "offset";
        const tl_json *json = tl_json_get(options, key);
        char element[TL_MAX_SCALAR];
        if (json)
            TL_TRY(
                tl_json_in(key, tl_scalar_from_json(self->decoded.dtype, json, element, err), err));
        exact[i] = json ? tl_real_load(self->decoded.dtype, element) : tl_real_of(i == SCALE);
    }
    self->detail = exact;
    self->offset = exact[OFFSET].nearest;
    self->scale = exact[SCALE].nearest;
    return self->scale != 0 && isfinite(self->scale) && isfinite(self->offset)
               ? TL_OK
               : tl_invalid(err, "\"offset\" and \"scale\" must be finite, and the second not 0");
}

static __int128 whole_of(tl_real x)
{
    return (__int128)x.nearest + (int64_t)x.rest;
}

static tl_code store_whole(const tl_dtype *dtype, __int128 value, void *element, tl_error *err)
{
    if (value < INT64_MIN || value > UINT64_MAX) return out_of_range(dtype, (double)value, err);
    return store_integer(
        dtype, value < 0 ? tl_real_of_int((int64_t)value) : tl_real_of_uint((uint64_t)value),
        REFUSE, element, err);
}

static tl_code run_scale(tl_filter_run *r, tl_error *err)
{
    const tl_dtype *dtype = r->to_type;
    const tl_real *exact = r->filter->detail;
    if (dtype->kind == TL_KIND_FLOAT) {
        tl_scale_numbers(r, dtype, false);
        return TL_OK;
    }
    const __int128 offset = whole_of(exact[OFFSET]), scale = whole_of(exact[SCALE]);
    for (int64_t i = 0; i < r->count; i++) {
        const tl_real value = tl_real_load(dtype, r->from + i * dtype->size);
        const __int128 x = whole_of(value);
        const double product = (value.nearest - exact[OFFSET].nearest) * exact[SCALE].nearest;
        if (r->encoding && fabs(product) > 0x1p100) return out_of_range(dtype, product, err);
        if (!r->encoding && x % scale)
            return tl_invalid(err, "The value %s%" PRIu64 " is no multiple of the scale",
                              x < 0 ? "-" : "", (uint64_t)(x < 0 ? -x : x));
        TL_TRY(store_whole(dtype, r->encoding ? (x - offset) * scale : x / scale + offset,
                           r->to + i * dtype->size, err));
    }
    return TL_OK;
}

const tl_filter_ops tl_scale_offset = {
    .name = "scale_offset", .configure = configure_scale, .run = run_scale};
