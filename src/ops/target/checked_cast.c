/* Converts values to another type, noticing each that changes. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "dtype/real.h"
#include "dtype/scalar.h"
#include "kernel/convert.h"
#include "ops/target/target.h"
#include "tensorlith/cast.h"
#include "view/view.h"

enum { RUN = 512 };

static bool is_integer(const tl_dtype *dtype)
{
    return dtype->kind <= TL_KIND_UINT;
}

static tl_code convert_run(const tl_dtype *to, void *converted, const tl_dtype *from,
                           const void *elements, int64_t count, tl_error *err)
{
    const tl_buffer out = tl_buffer_dense(converted, to, 1, &count, TL_ORDER_C),
                    in = tl_buffer_dense((void *)elements, from, 1, &count, TL_ORDER_C);
    return tl_buffer_convert(&out, &in, err);
}

typedef struct number {
    tl_real real;
    double imaginary;
} number;

/* Loads up to RUN numbers. */
static void load(const tl_dtype *dtype, const char *elements, int64_t count, number *out)
{
    union {
        int64_t i[RUN];
        uint64_t u[RUN];
        double f[2 * RUN];
    } wide;
    const tl_dtype_kind kind = dtype->kind;
    const char *name = kind == TL_KIND_COMPLEX ? "complex128"
                       : kind == TL_KIND_FLOAT ? "float64"
                       : kind == TL_KIND_INT   ? "int64"
                                               : "uint64";
    convert_run(tl_dtype_find(name), &wide, dtype, elements, count, NULL);
    for (int64_t i = 0; i < count; i++)
        out[i] = kind == TL_KIND_COMPLEX
                     ? (number){.real = tl_real_of(wide.f[2 * i]), .imaginary = wide.f[2 * i + 1]}
                 : kind == TL_KIND_FLOAT ? (number){.real = tl_real_of(wide.f[i])}
                 : kind == TL_KIND_INT   ? (number){.real = tl_real_of_int(wide.i[i])}
                                         : (number){.real = tl_real_of_uint(wide.u[i])};
}

static bool same(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

/* Rounds and clamps. Not a number becomes 0. */
static void store_integers(const tl_dtype *to, char *converted, const number *numbers,
                           int64_t count)
{
    uint64_t wide[RUN];
    const bool is_signed = to->kind == TL_KIND_INT;
    for (int64_t i = 0; i < count; i++)
        wide[i] =
            isnan(numbers[i].real.nearest) ? 0 : tl_real_bits(tl_real_clamp(to, numbers[i].real));
    convert_run(to, converted, tl_dtype_find(is_signed ? "int64" : "uint64"), wide, count, NULL);
}

/* A quick test: true if converting back gives the same bytes. That would miss only an integer that
 * saturates and a change of sign, so those are ruled out too. */
static bool survives(const tl_dtype *to, const char *converted, const tl_dtype *from,
                     const char *elements, int64_t count)
{
    _Alignas(TL_MAX_SCALAR) char back[RUN * TL_MAX_SCALAR];
    if (from->kind == TL_KIND_COMPLEX || to->kind == TL_KIND_COMPLEX ||
        (is_integer(to) != is_integer(from) && (is_integer(to) ? to : from)->size > 2) ||
        (is_integer(to) != is_integer(from) && (is_integer(to) ? from : to)->size < 4) ||
        convert_run(from, back, to, converted, count, NULL) ||
        memcmp(back, elements, (size_t)(count * from->size)) != 0)
        return false;
    if (!is_integer(to) || !is_integer(from) || to->kind == from->kind) return true;
    const tl_dtype *dtype = to->kind == TL_KIND_INT ? to : from;
    const char *last = (to->kind == TL_KIND_INT ? converted : elements) + dtype->size - 1;
    int signs = dtype->bits < 8 ? 0x80 : 0;
    for (int64_t i = 0; i < count; i++) signs |= last[i * dtype->size];
    return !(signs & 0x80);
}

/* A quick test of 64-bit integers: true if the significand of the float type has room for all. */
static bool fit_significand(const tl_dtype *to, const tl_dtype *from, const char *elements,
                            int64_t count)
{
    if (!is_integer(from) || from->size != 8 || to->kind != TL_KIND_FLOAT || to->size < 4)
        return false;
    const int digits = to->size == 8 ? DBL_MANT_DIG : FLT_MANT_DIG;
    const bool is_signed = from->kind == TL_KIND_INT;
    const uint64_t shift = (uint64_t)is_signed << digits;
    uint64_t bits = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t element;
        memcpy(&element, elements + 8 * i, 8);
        bits |= element + shift;
    }
    return bits >> (digits + is_signed) == 0;
}

static bool saturates(const tl_dtype *dtype)
{
    return dtype->size == 1 && dtype->mini.style == TL_MINI_FINITE;
}

#define ANY_HAS_BITS(type)                                                                         \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type element;                                                                              \
        memcpy(&element, converted + i * (int64_t)sizeof element, sizeof element);                 \
        found |= (element & (type)overflow) == (type)overflow;                                     \
    }

/* A quick test of rounded floats: false if all are surely finite. */
static bool may_have_overflowed(const tl_dtype *to, const char *converted, int64_t count)
{
    uint32_t overflow = 0;
    int found = 0;
    if (to->kind != TL_KIND_FLOAT || saturates(to)) return true;
    if (to->size == 8) return false;
    tl_float_store(to, INFINITY, &overflow);
    if (to->size == 1) ANY_HAS_BITS(uint8_t)
    if (to->size == 2) ANY_HAS_BITS(uint16_t)
    if (to->size == 4) ANY_HAS_BITS(uint32_t)
    return found;
}

/* Whether a conversion to a float type did no more than round. */
static bool is_rounding(const tl_dtype *to, double before, double after)
{
    if (!isfinite(before) || !isfinite(after)) return false;
    return !saturates(to) || fabs(before) <= 1 ||
           fabs(before - after) <= ldexp(1, ilogb(after) - to->mini.mantissa_bits - 1);
}

/* Converts up to RUN numbers. Counts those that change against the rule, and gives the first. */
static int64_t convert_numbers(const tl_dtype *to, char *converted, const tl_dtype *from,
                               const char *elements, int64_t count, tl_cast_rule rule,
                               int64_t *first)
{
    number before[RUN], after[RUN];
    int64_t changed = 0;
    const bool rounds = rule == TL_CAST_ROUND_FLOATS && !is_integer(to) && !is_integer(from);
    convert_run(to, converted, from, elements, count, NULL);
    if (rounds ? from->kind == TL_KIND_FLOAT && !may_have_overflowed(to, converted, count)
               : fit_significand(to, from, elements, count) ||
                     survives(to, converted, from, elements, count))
        return 0;
    load(from, elements, count, before);
    if (is_integer(to)) store_integers(to, converted, before, count);
    load(to, converted, count, after);
    for (int64_t i = count; i-- > 0;) {
        const number old = before[i], new = after[i];
        if ((tl_real_same(old.real, new.real) ||
             (rounds && is_rounding(to, old.real.nearest, new.real.nearest))) &&
            (same(old.imaginary, new.imaginary) || (rounds && to->kind == TL_KIND_COMPLEX &&
                                                    is_rounding(to, old.imaginary, new.imaginary))))
            continue;
        changed++;
        *first = i;
    }
    return changed;
}

/* As text, a float has only six digits. */
static bool survives_as_text(const tl_dtype *dtype, const char *element)
{
    const tl_dtype *part = tl_dtype_part(dtype);
    for (int64_t at = 0; at < dtype->size; at += part->size) {
        _Alignas(double) char back[sizeof(double)];
        char text[32];
        const double value = tl_float_load(part, element + at);
        tl_format_rounded(value, text);
        tl_float_store(part, tl_parse_double(text, NULL), back);
        if (!same(value, tl_float_load(part, back))) return false;
    }
    return true;
}

/* Beyond numbers, only floats as text and times in another unit can change without an error. */
static tl_code convert_checked(const tl_dtype *to, char *converted, const tl_dtype *from,
                               const char *elements, int64_t count, tl_cast_rule rule,
                               int64_t *changed, int64_t *first, tl_error *err)
{
    int64_t back[RUN];
    *changed = 0;
    if (to->kind <= TL_KIND_COMPLEX && from->kind <= TL_KIND_COMPLEX) {
        *changed = convert_numbers(to, converted, from, elements, count, rule, first);
        return TL_OK;
    }
    TL_TRY(convert_run(to, converted, from, elements, count, err));
    const bool prints = tl_dtype_is_text(to) && to->kind != TL_KIND_JSON &&
                        (from->kind == TL_KIND_FLOAT || from->kind == TL_KIND_COMPLEX);
    for (int64_t i = count; prints && i-- > 0;) {
        if (survives_as_text(from, elements + i * from->size)) continue;
        ++*changed;
        *first = i;
    }
    if (to->kind != TL_KIND_TIME || from->kind != TL_KIND_TIME) return TL_OK;
    TL_TRY(convert_run(from, back, to, converted, count, err));
    for (int64_t i = count; i-- > 0;) {
        if (memcmp(&back[i], elements + 8 * i, 8) == 0) continue;
        ++*changed;
        *first = i;
    }
    return TL_OK;
}

bool tl_convert_exactly(const tl_dtype *to, void *converted, const tl_dtype *from,
                        const void *element)
{
    int64_t changed, first;
    return tl_conversion_exists(to, from) &&
           !convert_checked(to, converted, from, element, 1, TL_CAST_EXACT, &changed, &first,
                            NULL) &&
           !changed;
}

typedef struct policy {
    tl_cast_rule rule;
    _Atomic int64_t *changed;  /* Counts the values that break the rule. NULL makes them errors. */
    const char *name, *advice; /* For those errors. Either may be NULL. */
    const tl_missing *missing; /* Optional, with `changed`. */
} policy;

typedef struct cast {
    tl_driver base;
    tl_driver *inner;
    policy policy;
} cast;

typedef struct reading {
    const cast *self;
    char *buffer;
} reading;

static tl_code refuse(const policy *p, const tl_dtype *to, const tl_dtype *from,
                      const char *element, tl_error *err)
{
    tl_arena arena = {0};
    tl_error_set(err, TL_OUT_OF_RANGE, "%s has the value %s, which %s cannot hold%s",
                 p->name ? p->name : "The source",
                 tl_json_show(tl_scalar_spell(&arena, from, element, TL_SPELL_PLAIN)).text,
                 to->name, p->advice ? p->advice : "");
    return tl_arena_finish(&arena, TL_OUT_OF_RANGE, err);
}

static tl_code convert_all(const policy *p, const tl_dtype *to, char *converted,
                           const tl_dtype *from, const char *elements, int64_t total, tl_error *err)
{
    for (int64_t at = 0; at < total; at += RUN) {
        const char *run = elements + at * from->size;
        int64_t changed, first = 0;
        TL_TRY(convert_checked(to, converted + at * to->size, from, run, tl_min(RUN, total - at),
                               p->rule, &changed, &first, err));
        if (changed && !p->changed) return refuse(p, to, from, run + first * from->size, err);
        if (p->missing)
            TL_TRY(tl_missing_correct(p->missing, converted + at * to->size, run,
                                      tl_min(RUN, total - at), &changed, err));
        if (changed) *p->changed += changed;
    }
    return TL_OK;
}

static tl_code check_types(const tl_dtype *to, const tl_dtype *from, tl_error *err)
{
    if (!to || !from) return tl_invalid(err, "dtype must be specified");
    if (tl_conversion_exists(to, from)) return TL_OK;
    return tl_invalid(err, "Cannot convert %s to %s", from->name, to->name);
}

tl_code tl_cast_checked(const tl_dtype *to, void *converted, const tl_dtype *from,
                        const void *elements, int64_t count, tl_cast_rule rule, tl_error *err)
{
    TL_TRY(check_types(to, from, err));
    if (count > 0 && tl_conversion_is_safe(to, from))
        return convert_run(to, converted, from, elements, count, err);
    return convert_all(&(policy){.rule = rule}, to, converted, from, elements, count, err);
}

static tl_code read_part(void *arg, const int64_t *cell, const tl_selection *part, tl_error *err)
{
    const reading *r = arg;
    tl_driver *inner = r->self->inner;
    const tl_dtype *dtype = r->self->base.dtype;
    tl_arena arena = {0};
    tl_packing packing;
    tl_temporary raw = {0}, converted = {0};
    tl_conversion copy;
    tl_code rc = tl_selection_pack(part, inner->dtype->size, &arena, &packing, err);
    if (!rc) rc = tl_temporary_create(&raw, inner->dtype, part->axis_count, packing.shape, err);
    if (!rc) rc = tl_temporary_create(&converted, dtype, part->axis_count, packing.shape, err);
    if (!rc) rc = inner->ops->read(inner, &packing.array, raw.buffer.data, err);
    if (!rc)
        rc = convert_all(&r->self->policy, dtype, converted.buffer.data, inner->dtype,
                         raw.buffer.data, tl_product(raw.buffer.rank, raw.buffer.shape, 1), err);
    if (!rc) {
        tl_conversion_init(&copy, dtype, dtype, err);
        tl_selection_load(
            &packing.buffer, r->buffer,
            (tl_block){.data = converted.buffer.data, .strides = converted.buffer.strides},
            &copy.op);
    }
    tl_temporary_release(&converted);
    tl_temporary_release(&raw);
    tl_arena_free(&arena);
    return rc;
}

static tl_code read_cast(tl_driver *driver, const tl_selection *selection, char *buffer,
                         tl_error *err)
{
    const cast *self = (const cast *)driver;
    return tl_for_each_block(selection, &driver->read_grid,
                             driver->dtype->size + self->inner->dtype->size, driver->working_set,
                             read_part, &(reading){.self = self, .buffer = buffer}, err);
}

static tl_code get_bounds(tl_driver *driver, tl_dim *dims, tl_error *err)
{
    tl_driver *inner = ((cast *)driver)->inner;
    return inner->ops->bounds(inner, dims, err);
}

static tl_code get_schema(tl_driver *driver, tl_arena *arena, tl_schema *out, tl_error *err)
{
    tl_driver *inner = ((cast *)driver)->inner;
    TL_TRY(inner->ops->schema(inner, arena, out, err));
    tl_cast_schema(arena, out, driver->dtype);
    return TL_OK;
}

static bool shares_with(const tl_driver *driver, const tl_driver *other)
{
    return tl_drivers_share(((const cast *)driver)->inner, other);
}

static tl_code create_view(const tl_array *base, const tl_dtype *dtype, policy p, tl_array **out,
                           tl_error *err)
{
    static const tl_driver_ops ops = {
        .bounds = get_bounds, .read = read_cast, .schema = get_schema, .shares_with = shares_with};
    tl_driver *inner = base->driver;
    *out = NULL;
    TL_TRY(check_types(dtype, inner->dtype, err));
    cast *self = tl_driver_create(&ops, "cast", sizeof *self);
    if (!self) return tl_no_memory(err);
    tl_driver *driver = &self->base;
    self->inner = inner;
    self->policy = p;
    if (p.name) self->policy.name = tl_arena_copy(&driver->arena, p.name);
    driver->dtype = dtype;
    driver->rank = inner->rank;
    driver->read_grid = inner->read_grid;
    driver->moves_positions = inner->moves_positions;
    tl_code rc = tl_arena_check(&driver->arena, tl_view_adopt_base(driver, base, err), err);
    if (!rc) rc = tl_array_create(driver, base->transform, TL_READ, out, err);
    tl_driver_release(driver);
    return rc;
}

tl_code tl_array_cast_checked(const tl_array *base, const tl_dtype *dtype, tl_cast_rule rule,
                              const char *name, tl_array **out, tl_error *err)
{
    *out = NULL;
    TL_TRY(tl_array_require(base, TL_READ, err));
    return tl_array_bind(create_view(base, dtype, (policy){.rule = rule, .name = name}, out, err),
                         out, base->transaction);
}

tl_code tl_checked_cast(tl_arena *arena, const tl_array *base, const tl_dtype *dtype,
                        const tl_missing *missing, _Atomic int64_t *changed, const tl_array **out,
                        tl_error *err)
{
    const policy p = {.changed = changed,
                      .missing = missing,
                      .advice = ". Use \"lossy\" to take the nearest one"};
    tl_array *view;
    *out = base;
    if (dtype == base->driver->dtype) return TL_OK;
    TL_TRY(tl_array_keep(arena, create_view(base, dtype, p, &view, err), &view, err));
    *out = view;
    return TL_OK;
}
