/* Compares runs of bytes in a common type, and looks at single elements only where those differ. */
#include "kernel/compare.h"

#include <math.h>

#include "dtype/scalar.h"
#include "kernel/convert.h"
#include "memory/buffer.h"
#include "platform/checked.h"

enum { RUN = 256 };

static bool is_number(const tl_dtype *dtype)
{
    return dtype->kind <= TL_KIND_COMPLEX;
}

/* A type that holds all values of both, or NULL. */
static const tl_dtype *common_type(const tl_dtype *a, const tl_dtype *b)
{
    const tl_dtype *const choices[] = {a, b, tl_dtype_find("int64"), tl_dtype_find("float64")};
    for (size_t i = 0; i < (is_number(a) ? TL_COUNT(choices) : 2); i++)
        if (tl_conversion_is_safe(choices[i], a) && tl_conversion_is_safe(choices[i], b))
            return choices[i];
    return NULL;
}

bool tl_comparison_exists(const tl_dtype *a, const tl_dtype *b)
{
    return is_number(a) || is_number(b) ? is_number(a) && is_number(b) : common_type(a, b) != NULL;
}

typedef struct number {
    tl_real real;
    double imaginary;
} number;

static number load(const tl_dtype *dtype, const char *element)
{
    const tl_dtype *part = tl_dtype_part(dtype);
    return (number){.real = tl_real_load(part, element),
                    .imaginary = part == dtype ? 0 : tl_float_load(part, element + part->size)};
}

static tl_real gap(tl_real a, tl_real b)
{
    return tl_real_same(a, b) ? tl_real_of(0) : tl_real_distance(a, b);
}

static double length(double real, double imaginary)
{
    return imaginary == 0 ? fabs(real) : hypot(real, imaginary);
}

/* `*distance` is NaN where only one of them is. */
static bool numbers_agree(const tl_comparison *c, number a, number b, tl_real *distance)
{
    const double aside = gap(tl_real_of(a.imaginary), tl_real_of(b.imaginary)).nearest;
    *distance = gap(a.real, b.real);
    if (aside != 0) *distance = tl_real_of(length(distance->nearest, aside));
    if (distance->nearest == 0) return true;
    const double relative =
        c->rtol == 0 ? 0 : length(c->rtol * b.real.nearest, c->rtol * b.imaginary);
    return isfinite(distance->nearest) && !isnan(relative) &&
           !tl_real_less(tl_real_sum(c->atol, relative), *distance);
}

static bool elements_agree(const tl_comparison *c, const tl_dtype *dtype, const char *a,
                           const char *b)
{
    if (is_number(dtype)) return numbers_agree(c, load(dtype, a), load(dtype, b), &(tl_real){0});
    if (dtype->kind != TL_KIND_STRUCT) return tl_scalar_equal(dtype, a, b);
    for (const tl_field *f = dtype->fields; f < dtype->fields + dtype->field_count; f++)
        for (int at = f->offset; at < f->offset + f->size; at += f->dtype->size)
            if (!elements_agree(c, f->dtype, a + at, b + at)) return false;
    return true;
}

static void compare_run(const tl_buffer *a, const tl_buffer *b, int64_t first, int64_t end,
                        tl_comparison *c)
{
    for (int64_t i = first; i < end; i++) {
        const char *x = (const char *)a->data + i * a->dtype->size,
                   *y = (const char *)b->data + i * b->dtype->size;
        tl_real distance = {0};
        if (is_number(a->dtype) ? numbers_agree(c, load(a->dtype, x), load(b->dtype, y), &distance)
                                : elements_agree(c, a->dtype, x, y))
            continue;
        if (c->different < c->room) c->first[c->different] = i;
        c->different++;
        if (!tl_real_less(c->largest, distance)) continue;
        c->largest = distance;
        c->largest_at = i;
    }
}

static tl_code bring_to(const tl_dtype *dtype, const tl_buffer **buffer, tl_temporary *space,
                        tl_error *err)
{
    const tl_buffer *from = *buffer;
    if (!dtype || dtype == from->dtype) return TL_OK;
    TL_TRY(tl_temporary_create(space, dtype, from->rank, from->shape, err));
    *buffer = &space->buffer;
    return tl_buffer_convert(*buffer, from, err);
}

tl_code tl_compare(const tl_buffer *a, const tl_buffer *b, tl_comparison *comparison, tl_error *err)
{
    const tl_dtype *common = common_type(a->dtype, b->dtype);
    const int64_t count = tl_product(a->rank, a->shape, 1);
    tl_temporary spaces[2] = {0};
    tl_code rc = bring_to(common, &a, &spaces[0], err);
    if (!rc) rc = bring_to(common, &b, &spaces[1], err);
    comparison->different = comparison->largest_at = 0;
    comparison->largest = tl_real_of(0);
    for (int64_t first = 0; !rc && first < count; first += RUN) {
        const int64_t end = tl_min(first + RUN, count), size = a->dtype->size;
        if (!common ||
            memcmp((const char *)a->data + first * size, (const char *)b->data + first * size,
                   (size_t)((end - first) * size)) != 0)
            compare_run(a, b, first, end, comparison);
    }
    tl_temporary_release(&spaces[0]);
    tl_temporary_release(&spaces[1]);
    return rc;
}
