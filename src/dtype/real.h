/* Real numbers that hold any double and any integer of 64 bits exactly. On arm64 macOS and on
 * Windows a long double does not. */
#ifndef TL_DTYPE_REAL_H
#define TL_DTYPE_REAL_H

#include <math.h>
#include <string.h>

#include "dtype/dtype.h"

/* The sum of the two. The second is 0 but for integers beyond 2^53, and for distances. */
typedef struct tl_real {
    double nearest, rest;
} tl_real;

static inline tl_real tl_real_of(double value)
{
    return (tl_real){.nearest = value};
}

static inline tl_real tl_real_negated(tl_real x)
{
    return (tl_real){.nearest = -x.nearest, .rest = -x.rest};
}

/* Knuth's error-free sum. */
static inline tl_real tl_real_sum(double a, double b)
{
    const double sum = a + b, from_b = sum - a;
    return (tl_real){.nearest = sum,
                     .rest = isfinite(from_b) ? (a - (sum - from_b)) + (b - from_b) : 0};
}

static inline tl_real tl_real_of_uint(uint64_t value)
{
    return tl_real_sum((double)(int64_t)(value >> 32) * 0x1p32, (double)(uint32_t)value);
}

static inline tl_real tl_real_of_int(int64_t value)
{
    return tl_real_sum((double)(value >> 32) * 0x1p32, (double)(uint32_t)value);
}

/* For a boolean, an integer or a float. */
static inline tl_real tl_real_load(const tl_dtype *dtype, const void *element)
{
    if (dtype->kind == TL_KIND_FLOAT) return tl_real_of(tl_float_load(dtype, element));
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)dtype->size);
    if (dtype->kind == TL_KIND_BOOL) return tl_real_of(bits != 0);
    const int spare = 64 - dtype->bits;
    bits <<= spare;
    return dtype->kind == TL_KIND_INT ? tl_real_of_int((int64_t)bits >> spare)
                                      : tl_real_of_uint(bits >> spare);
}

/* A finite whole number, modulo 2^64. */
static inline uint64_t tl_real_bits(tl_real x)
{
    const double size = fabs(x.nearest);
    const uint64_t bits = (uint64_t)(size < 0x1p64 ? size : fmod(size, 0x1p64));
    return (x.nearest < 0 ? -bits : bits) + (uint64_t)(int64_t)x.rest;
}

/* As with doubles, these two are false for NaN. */
static inline bool tl_real_equal(tl_real a, tl_real b)
{
    return a.nearest == b.nearest && a.rest == b.rest;
}

static inline bool tl_real_less(tl_real a, tl_real b)
{
    return a.nearest < b.nearest || (a.nearest == b.nearest && a.rest < b.rest);
}

/* Equal, or both NaN. */
static inline bool tl_real_same(tl_real a, tl_real b)
{
    return tl_real_equal(a, b) || (isnan(a.nearest) && isnan(b.nearest));
}

/* |a - b|, which is exact for two doubles and for two integers. */
static inline tl_real tl_real_distance(tl_real a, tl_real b)
{
    tl_real x = tl_real_sum(a.nearest, -b.nearest);
    if (a.rest != b.rest) x = tl_real_sum(x.nearest, x.rest + (a.rest - b.rest));
    return x.nearest < 0 ? tl_real_negated(x) : x;
}

/* The nearest value of a boolean or integer type, and of two the even one. NaN gives the least. */
static inline tl_real tl_real_clamp(const tl_dtype *dtype, tl_real x)
{
    const bool is_signed = dtype->kind == TL_KIND_INT;
    const uint64_t most =
        dtype->kind == TL_KIND_BOOL ? 1 : UINT64_MAX >> (64 - dtype->bits + is_signed);
    const tl_real low = tl_real_of(is_signed ? -(double)(most + 1) : 0),
                  high = tl_real_of_uint(most);
    x.nearest = rint(x.nearest);
    return !tl_real_less(low, x) ? low : tl_real_less(high, x) ? high : x;
}

#endif
