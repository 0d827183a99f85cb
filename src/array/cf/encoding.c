/* Decodes the values of CF variables, to compare them and to encode them again. */
#include "array/cf/encoding.h"

#include <math.h>

#include "kernel/convert.h"
#include "platform/checked.h"
#include "util/table.h"

enum { RUN = 2048 }; /* Values that are decoded at a time. */

static bool is_number(const tl_dtype *dtype)
{
    return dtype->kind >= TL_KIND_INT && dtype->kind <= TL_KIND_FLOAT;
}

tl_cf_encoding tl_cf_plain_encoding(const tl_dtype *dtype)
{
    return (tl_cf_encoding){.dtype = dtype,
                            .packing = {.dtype = dtype,
                                        .scale = 1,
                                        .stored_range = {-INFINITY, INFINITY},
                                        .range = {-INFINITY, INFINITY}}};
}

tl_code tl_cf_encoding_read(tl_arena *arena, const tl_dtype *dtype, const tl_json *attributes,
                            const tl_json *types, const tl_json *time_attributes,
                            tl_cf_encoding *out, tl_error *err)
{
    const tl_cf_encoding plain = *out = tl_cf_plain_encoding(dtype);
    tl_cf_packing *p = &out->packing;
    if (!is_number(dtype)) return TL_OK;
    TL_TRY(tl_cf_packing_read(arena, dtype, attributes, NULL, p, err));
    memcpy(p->range, plain.packing.range, sizeof p->range);
    memcpy(p->stored_range, plain.packing.range, sizeof p->range);
    const bool single_scale = tl_streq(tl_json_get_str(types, "scale_factor"), "float32"),
               single_offset = tl_streq(tl_json_get_str(types, "add_offset"), "float32");
    if (single_scale) p->scale = (float)p->scale;
    if (single_offset) p->offset = (float)p->offset;
    out->is_single = single_scale && (single_offset || !tl_json_get(attributes, "add_offset")) &&
                     tl_conversion_is_safe(tl_dtype_find("float32"), dtype);
    out->is_time = tl_cf_time_parse(tl_json_get_str(time_attributes, "units"),
                                    tl_json_get_str(time_attributes, "calendar"), &out->time);
    return TL_OK;
}

const tl_cf_encoding *tl_cf_encoding_keep(tl_arena *arena, const tl_cf_encoding *encoding)
{
    tl_cf_encoding *kept = tl_arena_array(arena, 1, sizeof *kept);
    if (!kept) return NULL;
    const tl_cf_packing *p = &encoding->packing;
    *kept = *encoding;
    if (p->marker_count)
        kept->packing.markers =
            tl_arena_text(arena, p->markers, p->marker_count * (size_t)p->dtype->size);
    if (kept->is_time) kept->time.epoch_text = tl_arena_copy(arena, kept->time.epoch_text);
    return arena->failed ? NULL : kept;
}

static bool same_markers(const tl_cf_packing *a, const tl_cf_packing *b)
{
    const size_t size = (size_t)a->dtype->size;
    size_t shared = 0;
    for (size_t i = 0; i < a->marker_count; i++)
        for (size_t k = 0; k < b->marker_count; k++)
            shared += memcmp(a->markers + i * size, b->markers + k * size, size) == 0;
    return shared == a->marker_count && shared == b->marker_count;
}

bool tl_cf_same_encoding(const tl_cf_encoding *a, const tl_cf_encoding *b)
{
    const tl_cf_packing *p = &a->packing, *q = &b->packing;
    return a->dtype == b->dtype && p->dtype == q->dtype && p->is_packed == q->is_packed &&
           p->scale == q->scale && p->offset == q->offset && a->is_single == b->is_single &&
           same_markers(p, q) && a->is_time == b->is_time &&
           (!a->is_time || (a->time.calendar == b->time.calendar && a->time.unit == b->time.unit &&
                            a->time.epoch == b->time.epoch));
}

const tl_dtype *tl_cf_value_type(const tl_cf_encoding *e)
{
    const tl_cf_packing *p = &e->packing;
    if (p->is_packed) return tl_dtype_find(e->is_single ? "float32" : "float64");
    if (!p->marker_count || p->dtype->kind == TL_KIND_FLOAT) return p->dtype;
    return tl_dtype_find(p->dtype->size <= 2 ? "float32" : "float64");
}

const tl_dtype *tl_cf_common_type(const tl_dtype *a, const tl_dtype *b)
{
    const bool are_numbers = a->kind <= TL_KIND_COMPLEX && b->kind <= TL_KIND_COMPLEX;
    if (!are_numbers && (a->kind <= TL_KIND_COMPLEX || b->kind <= TL_KIND_COMPLEX)) return NULL;
    if (tl_conversion_is_safe(a, b)) return a;
    if (tl_conversion_is_safe(b, a)) return b;
    for (const char *const *name =
             TL_NAMES("int16", "int32", "int64", "float32", "float64", "complex64", "complex128");
         are_numbers && *name; name++) {
        const tl_dtype *wider = tl_dtype_find(*name);
        if (tl_conversion_is_safe(wider, a) && tl_conversion_is_safe(wider, b)) return wider;
    }
    return is_number(a) && is_number(b) ? tl_dtype_find("float64") : NULL;
}

static void decode(const tl_cf_encoding *e, const char *elements, int64_t count, double *values)
{
    tl_cf_packing packing = e->packing;
    packing.is_packed &= !e->is_single;
    tl_cf_unpack(&packing, elements, count, values);
    if (!e->is_single) return;
    const float scale = (float)packing.scale, offset = (float)packing.offset;
    for (int64_t i = 0; i < count; i++) values[i] = (float)values[i] * scale;
    for (int64_t i = 0; i < count; i++) values[i] = (float)values[i] + offset;
}

/* Its values are integers that a double may not hold. */
static bool is_wide(const tl_cf_encoding *e)
{
    const tl_dtype *dtype = e->packing.dtype;
    return !e->packing.is_packed && dtype->size == 8 &&
           (dtype->kind == TL_KIND_INT || dtype->kind == TL_KIND_UINT ||
            dtype->kind == TL_KIND_TIME);
}

static tl_instant wide_at(const tl_cf_encoding *e, const char *elements, int64_t index)
{
    uint64_t bits;
    memcpy(&bits, elements + 8 * index, sizeof bits);
    return e->packing.dtype->kind == TL_KIND_UINT ? (tl_instant)bits : (int64_t)bits;
}

/* `value` is the decoded element. Clears `*exists` if it is missing. */
static tl_code instant_at(const tl_cf_encoding *e, const char *elements, int64_t index,
                          double value, bool *exists, tl_instant *out, tl_error *err)
{
    const tl_instant whole = is_wide(e) ? wide_at(e, elements, index) : 0;
    *out = e->time.epoch + whole * e->time.unit;
    *exists = !isnan(value) && whole != TL_NOT_A_TIME;
    if (!*exists || is_wide(e) || tl_cf_instant(&e->time, value, out)) return TL_OK;
    return tl_fail(err, TL_OUT_OF_RANGE, "The value %g is no time", value);
}

static tl_code rebase(const tl_cf_time *to, char *converted, const tl_cf_encoding *from,
                      const char *elements, const double *values, int64_t count, tl_error *err)
{
    for (int64_t i = 0; i < count; i++) {
        bool exists;
        tl_instant instant;
        TL_TRY(instant_at(from, elements, i, values[i], &exists, &instant, err));
        const tl_instant steps = (instant - to->epoch) / to->unit;
        if (exists && (steps * to->unit + to->epoch != instant || steps <= TL_NOT_A_TIME ||
                       steps > INT64_MAX))
            return tl_fail(err, TL_OUT_OF_RANGE,
                           "The time %.17g is no integer of 64 bits in the common unit", values[i]);
        if (exists && to->calendar != from->time.calendar && instant < TL_GREGORIAN_REFORM)
            return tl_fail(err, TL_OUT_OF_RANGE,
                           "The time %.17g lies before October 1582, where the calendars differ",
                           values[i]);
        memcpy(converted + 8 * i, &(int64_t){exists ? (int64_t)steps : TL_NOT_A_TIME}, 8);
    }
    return TL_OK;
}

static tl_code convert(const tl_dtype *to, char *converted, const tl_dtype *from,
                       const char *elements, int64_t count, tl_error *err)
{
    tl_conversion conversion;
    tl_walk walk = {0};
    tl_conversion_init(&conversion, to, from, err);
    tl_walk_add(&walk, (tl_line){.count = count, .to = to->size, .from = from->size});
    tl_walk_run(&walk, converted, elements, &conversion.op);
    return conversion.code;
}

tl_code tl_cf_recode(const tl_cf_encoding *to, char *converted, const tl_cf_encoding *from,
                     const char *elements, int64_t count, tl_error *err)
{
    const tl_cf_packing *p = &from->packing;
    if (!to->is_time && !p->is_packed && !p->marker_count &&
        tl_conversion_is_safe(to->dtype, p->dtype))
        return convert(to->dtype, converted, p->dtype, elements, count, err);
    const tl_dtype *float64 = tl_dtype_find("float64");
    double values[RUN];
    for (int64_t first = 0; first < count; first += RUN) {
        const int64_t length = tl_min(RUN, count - first);
        const char *run = elements + first * from->dtype->size;
        char *out = converted + first * to->dtype->size;
        decode(from, run, length, values);
        for (int64_t i = 0; !to->is_time && is_wide(from) && i < length; i++)
            if (!isnan(values[i]) && (tl_instant)values[i] != wide_at(from, run, i))
                return tl_fail(err, TL_OUT_OF_RANGE, "An integer near %g is not exact as %s",
                               values[i], to->dtype->name);
        TL_TRY(to->is_time ? rebase(&to->time, out, from, run, values, length, err)
                           : convert(to->dtype, out, float64, (const char *)values, length, err));
    }
    return TL_OK;
}

int tl_cf_compare(tl_cf_value a, tl_cf_value b)
{
    if (a.nearest != b.nearest) return a.nearest < b.nearest ? -1 : 1;
    return (a.rest > b.rest) - (a.rest < b.rest);
}

static tl_cf_value value_of_integer(tl_instant integer)
{
    const double nearest = (double)integer;
    return (tl_cf_value){.nearest = nearest, .rest = (int64_t)(integer - (tl_instant)nearest)};
}

static void add_to_digest(tl_cf_summary *s, uint64_t word)
{
    s->digest = (s->digest ^ s->digest >> 32 ^ word) * 0x9e3779b97f4a7c15u + 1;
}

static void add_value(tl_cf_summary *s, tl_cf_value value)
{
    const bool is_missing = isnan(value.nearest);
    /* The two zeros are equal, as are all NaNs. */
    const double usual = is_missing ? NAN : value.nearest + 0.0;
    uint64_t bits;
    memcpy(&bits, &usual, sizeof bits);
    add_to_digest(s, bits ^ (uint64_t)value.rest * 0xff51afd7ed558ccdu);
    s->missing += is_missing;
    if (is_missing) return;
    if (!s->count++) s->first = s->least = s->greatest = value;
    if (tl_cf_compare(value, s->least) < 0) s->least = value;
    if (tl_cf_compare(value, s->greatest) > 0) s->greatest = value;
    s->last = value;
}

static tl_code add_numbers(const tl_cf_encoding *e, const char *elements, int64_t count,
                           tl_cf_summary *s, tl_error *err)
{
    double values[RUN];
    const bool are_wide = is_wide(e);
    decode(e, elements, count, values);
    for (int64_t i = 0; i < count; i++) {
        tl_cf_value value = {.nearest = values[i]};
        if (e->is_time) {
            bool exists;
            tl_instant instant;
            TL_TRY(instant_at(e, elements, i, values[i], &exists, &instant, err));
            if (exists) s->step = tl_common_span(s->step, instant - e->time.epoch);
            value = exists ? value_of_integer(instant) : (tl_cf_value){.nearest = NAN};
        } else if (are_wide && !isnan(values[i])) {
            value = value_of_integer(wide_at(e, elements, i));
        }
        add_value(s, value);
    }
    return TL_OK;
}

/* NumPy's times are compared as nanoseconds, unless their unit has no such length. */
static void add_native_times(const tl_cf_encoding *e, const char *elements, int64_t count,
                             tl_cf_summary *s)
{
    const tl_dtype *duration, *nanoseconds;
    int64_t length = 0;
    if (!tl_dtype_time('m', tl_time_units[e->dtype->unit], e->dtype->multiple, &duration, NULL) &&
        !tl_dtype_time('m', "ns", 1, &nanoseconds, NULL) &&
        tl_conversion_exists(nanoseconds, duration))
        convert(nanoseconds, (char *)&length, duration, (const char *)&(int64_t){1}, 1, NULL);
    for (int64_t i = 0; i < count; i++) {
        const tl_instant steps = wide_at(e, elements, i);
        add_value(s, steps == TL_NOT_A_TIME ? (tl_cf_value){.nearest = NAN}
                                            : value_of_integer(steps * tl_max(length, 1)));
    }
}

static uint64_t digest_of(const tl_dtype *dtype, const char *element)
{
    if (!tl_dtype_is_text(dtype)) {
        const bool is_padded = dtype->kind == TL_KIND_BYTE || dtype->kind == TL_KIND_UTF32;
        return tl_table_hash(element,
                             is_padded ? tl_unpadded_size(dtype, element) : (size_t)dtype->size);
    }
    const tl_string *text = *(const tl_string *const *)(const void *)element;
    return tl_table_hash(tl_string_data(text), tl_string_size(text));
}

tl_code tl_cf_summarize(const tl_cf_encoding *e, const char *elements, int64_t count,
                        tl_cf_summary *summary, tl_error *err)
{
    const int size = e->dtype->size;
    if (e->dtype->kind == TL_KIND_TIME)
        add_native_times(e, elements, count, summary);
    else if (e->dtype->kind <= TL_KIND_FLOAT)
        for (int64_t first = 0; first < count; first += RUN)
            TL_TRY(
                add_numbers(e, elements + first * size, tl_min(RUN, count - first), summary, err));
    else
        for (int64_t i = 0; i < count; i++)
            add_to_digest(summary, digest_of(e->dtype, elements + i * size));
    return TL_OK;
}
