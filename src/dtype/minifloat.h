/* Floating-point formats narrower than float32. */
#ifndef TL_DTYPE_MINIFLOAT_H
#define TL_DTYPE_MINIFLOAT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* How a format spends its special bit patterns. */
typedef enum tl_minifloat_style {
    TL_MINI_IEEE,           /* Infinities and NaNs at the top exponent. */
    TL_MINI_NAN_ALL_ONES,   /* No infinity. */
    TL_MINI_NAN_MINUS_ZERO, /* No infinity and no negative zero. */
    TL_MINI_FINITE,         /* Numbers only; too large a value saturates. */
    TL_MINI_POWER_OF_TWO    /* An exponent alone: no sign, no zero, and all ones is NaN. */
} tl_minifloat_style;

typedef struct tl_minifloat {
    int exponent_bits, mantissa_bits, bias;
    tl_minifloat_style style;
} tl_minifloat;

double tl_minifloat_decode(const tl_minifloat *format, uint32_t bits);

/* Rounds to nearest, ties to even. Overflow gives infinity, or NaN where there is none. */
uint32_t tl_minifloat_encode(const tl_minifloat *format, double value);

/* ---- The same for every style but TL_MINI_POWER_OF_TWO, in a form that loops can vectorise ----
 */

enum { TL_DOUBLE_MANTISSA = 52, TL_DOUBLE_BIAS = 1023 };

static inline int64_t tl_bits_of_double(double value)
{
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double tl_double_of_bits(int64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The bits of a double that is 2 to this power. */
static inline int64_t tl_bits_of_power(int exponent)
{
    return (int64_t)(TL_DOUBLE_BIAS + exponent) << TL_DOUBLE_MANTISSA;
}

/* A compiler keeps the branch of a `?:` whose arm may raise a floating-point exception. */
static inline int64_t tl_select_bits(bool condition, int64_t chosen, int64_t otherwise)
{
    return otherwise ^ ((chosen ^ otherwise) & -(int64_t)condition);
}

/* A subnormal number is decoded as if it had the leading 1, which is then subtracted. */
static inline double tl_minifloat_widen(tl_minifloat f, int64_t bits)
{
    const int64_t one = 1 << f.mantissa_bits, sign = one << f.exponent_bits,
                  magnitude = bits & (sign - 1), infinite = tl_bits_of_power(TL_DOUBLE_BIAS + 1),
                  infinity = f.style == TL_MINI_IEEE ? sign - one : sign,
                  last_number = f.style == TL_MINI_NAN_ALL_ONES ? sign - 2 : infinity,
                  lone_nan = f.style == TL_MINI_NAN_MINUS_ZERO ? sign : -1;
    const int64_t moved = magnitude << (TL_DOUBLE_MANTISSA - f.mantissa_bits),
                  least = tl_bits_of_power(1 - f.bias);
    int64_t wide = tl_select_bits(
        magnitude < one,
        tl_bits_of_double(tl_double_of_bits(moved + least) - tl_double_of_bits(least)),
        moved + tl_bits_of_power(-f.bias));
    wide = tl_select_bits(magnitude == infinity, infinite, wide);
    wide = tl_select_bits((magnitude > last_number) | (bits == lone_nan),
                          infinite | 1LL << (TL_DOUBLE_MANTISSA - 1), wide);
    return tl_double_of_bits(wide | tl_select_bits(bits & sign, INT64_MIN, 0));
}

/* A subnormal result is rounded by adding a number whose last bit is worth one of its steps. */
static inline int64_t tl_minifloat_narrow(tl_minifloat f, double value)
{
    const int dropped = TL_DOUBLE_MANTISSA - f.mantissa_bits;
    const int64_t one = 1 << f.mantissa_bits, top = one << f.exponent_bits,
                  wide = tl_bits_of_double(value) & INT64_MAX,
                  rounder = tl_bits_of_power(1 - f.bias + dropped),
                  largest = f.style == TL_MINI_IEEE             ? top - one
                            : f.style == TL_MINI_NAN_MINUS_ZERO ? top
                                                                : top - 1;
    const uint64_t rebased = (uint64_t)(wide - tl_bits_of_power(-f.bias)),
                   half = (uint64_t)1 << (dropped - 1);
    int64_t bits = tl_select_bits(
        wide < tl_bits_of_power(1 - f.bias),
        tl_bits_of_double(tl_double_of_bits(wide) + tl_double_of_bits(rounder)) - rounder,
        (int64_t)((rebased + half - 1 + (rebased >> dropped & 1)) >> dropped));
    bits = tl_select_bits(bits < largest, bits, largest);
    const int64_t unsigned_zero = f.style == TL_MINI_NAN_MINUS_ZERO ? 0 : -1,
                  nan_flips = f.style == TL_MINI_IEEE     ? one >> 1
                              : f.style == TL_MINI_FINITE ? top | largest
                                                          : 0;
    bits |= tl_select_bits((tl_bits_of_double(value) < 0) & (bits != unsigned_zero), top, 0);
    return bits ^ tl_select_bits(wide > tl_bits_of_power(TL_DOUBLE_BIAS + 1), nan_flips, 0);
}

#endif
